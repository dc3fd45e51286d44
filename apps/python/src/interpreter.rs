//! The two events after which the runtime's threads cannot be counted on: the interpreter's exit, and a fork.

use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use dlpark::AllocationDeleter;
use parking_lot::RwLock;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// The process that has started the runtime's threads.
static PROCESS: OnceLock<u32> = OnceLock::new();
static HAS_SHUT_DOWN: RwLock<bool> = RwLock::new(false);

pub(crate) fn is_forked() -> bool {
    *PROCESS.get_or_init(std::process::id) != std::process::id()
}

/// A fork has none of its parent's threads, so it would wait for them for ever.
pub(crate) fn check_not_forked() -> PyResult<()> {
    if is_forked() {
        let cause = "this process is a fork of one that has used Wakeline: start it with multiprocessing's \"spawn\" method";
        return Err(PyRuntimeError::new_err(cause));
    }
    Ok(())
}

/// Keeps another library's array alive.
///
/// Its deleter may take the GIL. The runtime never runs it on the progress engine or a driver's thread, and every wait releases the GIL, so that is safe
/// until the interpreter exits. From then on the array is leaked.
pub(crate) struct Owner(ManuallyDrop<AllocationDeleter>);

impl Owner {
    pub(crate) fn new(deleter: AllocationDeleter) -> Self {
        Self(ManuallyDrop::new(deleter))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // This must not block, since the thread may hold the GIL that another deleter is waiting for.
        let has_shut_down = HAS_SHUT_DOWN.try_read();
        if has_shut_down.as_deref() == Some(&false) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

/// Waits for the deleters that are running, and lets no more run.
#[pyfunction]
pub(crate) fn shut_down(py: Python<'_>) {
    if !is_forked() {
        py.detach(|| *HAS_SHUT_DOWN.write() = true);
    }
}

//! Stops the runtime's threads before the process tears its drivers down.
//!
//! Drivers clean up in `atexit` handlers, and can crash if another thread calls them meanwhile. Handlers run in
//! reverse order, so ours, installed after a driver is loaded, runs before that driver's.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::backend::stop_compiling;

static RUNNING: RwLock<()> = RwLock::new(());
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// How long an exit waits for a call in progress, which may be a long host kernel.
const PATIENCE: Duration = Duration::from_secs(3);

/// Delays the process's exit, for a few seconds at most, while the guard lives. Once the exit has begun, it never returns. A thread that
/// the program does not wait for holds it while it calls a driver.
pub fn delay_exit() -> impl Sized {
    let running = RUNNING.read();
    // The exit may have run out of patience, and gone on without the lock.
    if IS_EXITING.load(SeqCst) {
        drop(running);
        loop {
            thread::park();
        }
    }
    running
}

/// Installs the handler, once for each backend.
pub(crate) fn install(backend: &'static str) {
    static INSTALLED: Mutex<Vec<&str>> = Mutex::new(Vec::new());

    extern "C" fn stop_threads() {
        static ONCE: Once = Once::new();
        IS_EXITING.store(true, SeqCst);
        stop_compiling();
        ONCE.call_once(|| std::mem::forget(RUNNING.try_write_for(PATIENCE)));
    }

    let mut installed = INSTALLED.lock();
    if !installed.contains(&backend) {
        installed.push(backend);
        // SAFETY: the handler takes no arguments, does not unwind, and uses only statics that are never dropped.
        unsafe { libc::atexit(stop_threads) };
    }
}

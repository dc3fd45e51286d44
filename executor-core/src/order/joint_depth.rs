//! Marks the time in which a thread runs a joint operation. That is the runtime's own work, though it uses the public API:
//! the program's recording must not see it, and its waits must not poll eagerly, which would starve the device's other tasks.

use std::cell::Cell;
use std::pin::pin;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// How many joint operations this thread is within. A simulation can run one from inside another.
#[inline]
pub(crate) fn get() -> u32 {
    DEPTH.get()
}

/// Runs `task` one level deeper.
pub(crate) async fn within_joint(task: impl Future<Output = ()>) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            DEPTH.set(get() - 1);
        }
    }
    let mut task = pin!(task);
    std::future::poll_fn(|cx| {
        DEPTH.set(get() + 1);
        let _leave = Leave;
        task.as_mut().poll(cx)
    })
    .await;
}

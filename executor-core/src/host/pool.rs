//! The threads on which kernels run in parallel.
//!
//! They are not rayon's global pool. A program may wait for our work on all of that pool's threads, and the work would then never run.

use std::sync::LazyLock;
use std::thread;

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::STACK_BYTES;

/// It follows `RAYON_NUM_THREADS`. If no thread can be started, work runs on its caller's.
pub(super) static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|_| "wakeline-kernel".into()).stack_size(STACK_BYTES).build().ok()
});

/// Runs `work` on Wakeline's own pool of threads, which the rayon calls within it then use.
///
/// A [`HostFn`](crate::HostFn) or a [host task](crate::Queue::host_task) that uses rayon should do so within this. On rayon's global
/// pool it would never end if all that pool's threads were waiting for it. `work` must not wait for other work of Wakeline's.
pub fn in_pool<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let mut work = Some(work);
    let mut result = None;
    run_in_pool(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

fn run_in_pool(work: &mut (dyn FnMut() + Send)) {
    let Some(pool) = &*POOL else { return work() };
    if rayon_core::current_thread_index().is_none() || pool.current_thread_index().is_some() {
        return pool.install(work);
    }
    // A thread of another pool would run that pool's jobs while it waits, and those may need the queue that it holds.
    let outcome = thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

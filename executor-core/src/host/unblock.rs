//! A thread for a slow call, such as a compiler's.

use std::future::poll_fn;
use std::thread;

use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

use super::delay_exit;
use crate::error::catch_panic;
use crate::{Error, Result};

/// Runs a blocking call on a thread of its own, so that polling for its result does not block.
pub async fn unblock<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let guarded = move || {
        let _running = delay_exit();
        call()
    };
    start_thread(guarded).await
}

/// Runs the future that `make` gives on a thread of its own, from now on. It delays the exit only while it is polled, since it may
/// wait for threads that the exit has stopped.
pub(crate) fn start_polling(
    make: impl FnOnce() -> LocalBoxFuture<'static, Result<()>> + Send + 'static,
) -> impl Future<Output = Result<()>> {
    start_thread(move || {
        let mut future = make();
        pollster::block_on(poll_fn(|context| {
            let _running = delay_exit();
            future.as_mut().poll(context)
        }))
    })
}

fn start_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, receiver) = oneshot::channel();
    let run = move || {
        // Nobody listens if the future was dropped.
        let _ = sender.send(catch_panic(call));
    };
    let failed = |why: String| Error::System(format!("the thread of a blocking call {why}"));
    let thread = thread::Builder::new().name("wakeline-blocking".into()).stack_size(16 << 20);
    let started = thread.spawn(run).map(drop);
    async move {
        started.map_err(|error| failed(format!("did not start: {error}")))?;
        receiver.await.map_err(|_| failed("ended early".into()))?.map_err(failed)?
    }
}

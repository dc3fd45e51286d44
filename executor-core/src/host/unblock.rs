//! A thread for a slow call, such as a compiler's.

use std::thread;

use futures::channel::oneshot;

use super::delay_exit;
use crate::error::catch_panic;
use crate::{Error, Result};

/// Runs a blocking call on a thread of its own, so that polling for its result does not block.
pub async fn unblock<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    start_blocking(call).await
}

/// The same, but the call starts at once and not when the future is first polled.
pub(crate) fn start_blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, receiver) = oneshot::channel();
    let run = move || {
        let _running = delay_exit();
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

//! A part of a rank that runs beside its main task.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Communicator;
use crate::error::catch_panic;
use crate::host::{self, ThreadKind};
use crate::order::Scope;
use crate::{Error, Request, Result};

impl Communicator {
    /// Runs `task` on a thread of its own, for a pipeline that must wait for results and yet keep ahead of its consumer. Call it on the
    /// [`duplicate`](Self::duplicate) that the task uses for its messages.
    ///
    /// It runs whether or not the request is awaited, and counts as a message: a rank that ends without an error waits for it, up to
    /// the timeout, and if it fails, it poisons this communicator. A panic becomes [`Error::HostTask`]. On the simulator it takes
    /// turns like a rank.
    pub fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Request<T>> {
        let runtime = self.device().runtime();
        let name = name.to_owned();
        runtime.check_unobserved("spawning a task")?;
        let label = format!("the task `{name}` of rank {}", self.rank());
        let node = runtime.submit_to_host(&[], &[], &|| label.clone())?.node;
        self.channel.traffic.enter(&node);
        let slot = Arc::new(Mutex::new(None));
        let request = Request::with_slot(node.clone(), slot.clone());

        let own = node.clone();
        let channel = self.channel.clone();
        let scope = Scope::current();
        let run = move || {
            let outcome = catch_panic(|| {
                let mut task = pin!(task);
                host::block_on(poll_fn(|cx| {
                    let _running = host::delay_exit();
                    task.as_mut().poll(cx)
                }))?
            });
            let outcome = outcome.unwrap_or_else(|reason| Err(Error::HostTask { task: name, reason }));
            let outcome = outcome.map(|value| *slot.lock() = Some(value));
            let outcome = outcome.inspect_err(|error| _ = channel.poison(error.clone()));
            // If nobody wants the value, it goes before the rank can end.
            drop((slot, channel));
            own.finish(outcome);
        };
        let body = Box::new(move || Scope::within(scope, run));
        if let Err(error) = runtime.host.spawn_thread(label, ThreadKind::Background, body) {
            node.finish(Err(Error::System(format!("the thread of a task did not start: {error}"))));
        }
        Ok(request)
    }
}

//! Work that has its place in the order, and has not been started.

use std::sync::Arc;

use super::pending_checks::Checks;
use super::{Dependencies, Failure, Mark, Node, Operation, Overrun, Runtime, Timeline, WorkKind};
use crate::Result;
use crate::host::Placement;

/// What [`Runtime::submit`] returns.
pub(crate) struct Held {
    pub(crate) node: Arc<Node>,
    pub(crate) after: Dependencies,
    /// Another queue or a message has used one of its buffers.
    pub(crate) is_shared: bool,
    /// The wait that the submitter owes who has reserved a place.
    pub(crate) overrun: Option<Overrun>,
}

impl Held {
    #[inline]
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, after: Dependencies::default(), is_shared: false, overrun: None }
    }

    /// For work on a lane: whether an observer has [taken it](super::SubmitObserver::defers), so that there is nothing to start.
    #[inline]
    pub(crate) fn is_deferred(&self) -> bool {
        self.node.timeline.is_none()
    }

    /// Starts work for the host. Once all that it follows is done, `body` gets the outcome of its inputs, and gives the work's own.
    pub(crate) fn run<F: Future<Output = Result<(), Box<Failure>>> + Send>(
        self,
        runtime: &Runtime,
        placement: Placement,
        body: impl FnOnce(Result<(), Box<Failure>>) -> F + Send + 'static,
    ) {
        runtime.spawn(placement, async move {
            // What `body` holds is dropped before anyone sees the work end.
            let outcome = body(self.after.done().await).await;
            self.node.finish_like(&outcome);
        });
    }
}

/// For work that has [reserved](super::Body::Reserved) a place on a lane. That of an ordered lane must be issued in order.
impl Held {
    fn timeline(&self) -> &Arc<Timeline> {
        self.node.timeline.as_ref().expect("it was made on a lane")
    }

    /// What it follows on other queues.
    pub(crate) fn elsewhere(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.after.nodes().filter(|earlier| !earlier.is_on(self.timeline()))
    }

    /// Whether the backend can wait for all that it follows on other queues.
    pub(crate) fn is_unblocked(&self) -> bool {
        self.elsewhere().all(|earlier| earlier.has_reached(self.timeline().requires(earlier)))
    }

    pub(crate) async fn unblocked(&self) {
        for earlier in self.elsewhere() {
            earlier.reached(self.timeline().requires(earlier)).await;
        }
    }

    /// Fails if an input is poisoned.
    pub(crate) fn inputs(&self) -> Result<()> {
        self.after.inputs().map_err(|failure| failure.error().clone())
    }

    /// Makes the backend's queue wait for all that it follows. It must be unblocked.
    pub(crate) fn wait_on_device(&self) {
        if self.elsewhere().next().is_some() {
            drop(self.timeline().wait_for(&self.after));
        }
    }

    /// Ends it behind its untracked `parts`, and fails it if one of them fails. The backend must be able to wait for all that it follows.
    pub(crate) fn issue_after(mut self, parts: &[Arc<Node>], outcome: Result<()>) {
        parts.iter().for_each(|part| self.after.add(&self.node, part, true));
        if let Err(error) = outcome {
            let failed = Node::external(WorkKind::Other);
            failed.finish(Err(error));
            self.after.add(&self.node, &failed, true);
        }
        self.timeline().issue(&self.node, &self.after, Mark::AtOnce, &Operation::Nothing, Checks::default());
    }

    /// Ends it with the work that is on the backend's queue now, which has waited for it.
    pub(crate) fn issue(self, with_marker: bool, outcome: &Result<()>) -> Arc<Node> {
        if let Err(error) = outcome {
            self.node.place(0, Err(error.clone().into()));
        }
        let mark = if with_marker { Mark::AtOnce } else { Mark::OnDemand };
        let inputs = self.after.unchecked_inputs().filter(|_| outcome.is_ok()).collect();
        let checks = Checks { inputs, ..Checks::default() };
        self.timeline().issue(&self.node, &Dependencies::default(), mark, &Operation::Nothing, checks);
        self.node
    }
}

//! Work that has its place on a queue, and that something other than the queue's lane will issue.

use std::sync::Arc;

use super::doubts::Grounds;
use super::{Dependencies, Mark, Node, Operation, Timeline};
use crate::Result;

/// From [`Lane::hold`](super::Lane::hold). Those of one lane must be issued in order.
pub(crate) struct Held {
    pub(crate) node: Arc<Node>,
    pub(super) after: Dependencies,
    /// Another queue or a message has used one of its buffers.
    pub(crate) is_shared: bool,
}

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

    /// Changes what the report of a deadlock calls it.
    pub(crate) fn describe(&self, description: impl FnOnce() -> String) {
        self.node.story.get().inspect(|story| *story.description.lock() = description());
    }

    /// Makes the backend's queue wait for all that it follows. It must be unblocked.
    pub(crate) fn wait_on_device(&self) {
        if self.elsewhere().next().is_some() {
            drop(self.timeline().wait_for(&self.after));
        }
    }

    /// Ends it with the work that is on the backend's queue now, which has waited for it.
    pub(crate) fn issue(self, with_marker: bool, outcome: &Result<()>) -> Arc<Node> {
        if let Err(error) = outcome {
            self.node.place(0, Err(error.clone().into()));
        }
        let mark = if with_marker { Mark::AtOnce } else { Mark::OnDemand };
        let inputs = self.after.doubtful_inputs().filter(|_| outcome.is_ok()).collect();
        let grounds = Grounds { inputs, is_joint: true, ..Grounds::default() };
        self.timeline().issue_with(&self.node, &Dependencies::default(), mark, &Operation::Nothing, grounds);
        self.node
    }
}

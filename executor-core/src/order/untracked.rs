//! Operations that are a part of other work, which is tracked in their place. They can wait for the work of other devices.

use std::sync::Arc;

use super::pending_checks::Checks;
use super::{Dependencies, Lane, Mark, Node, Operation, Stage, WorkKind};

impl Lane {
    /// How far `node`, of any device, must have come before an untracked operation here can follow it.
    fn requires(&self, node: &Node) -> Stage {
        let runtime = self.runtime();
        let waits_for_device = node.timeline.as_ref().is_some_and(|other| {
            runtime.capabilities.queue_waits && runtime.executor.waits_for(&*other.runtime.executor)
        });
        if waits_for_device { Stage::Issued } else { self.timeline.requires(node) }
    }

    /// Whether the backend can wait for all of `nodes`. Once true, it stays so.
    pub(crate) fn can_follow(&self, nodes: &[Arc<Node>]) -> bool {
        nodes.iter().all(|node| node.has_reached(Stage::Done) || node.has_reached(self.requires(node)))
    }

    /// Resolves when it [can follow](Self::can_follow) `nodes`.
    pub(crate) async fn followable(&self, nodes: &[Arc<Node>]) {
        for node in nodes {
            node.reached(self.requires(node)).await;
        }
    }

    /// Issues `operation` now, behind `follows` and `inputs`, which it [can follow](Self::can_follow). It fails with `inputs`. The caller keeps its
    /// memory from other work, and sees to it that the node is awaited or watched.
    pub(crate) fn issue_untracked(
        &self,
        follows: &[Arc<Node>],
        inputs: &[Arc<Node>],
        operation: &Operation<'_>,
    ) -> Arc<Node> {
        let node = Node::new(WorkKind::Other, Some(self.timeline.clone()));
        let mut after = Dependencies::default();
        follows.iter().for_each(|earlier| after.add(&node, earlier, false));
        inputs.iter().for_each(|input| after.add(&node, input, true));
        self.timeline.issue(&node, &after, Mark::OnDemand, operation, Checks::default());
        node
    }
}

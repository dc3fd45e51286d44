//! Puts the tasks of a joint recording in order, and gathers the copies that can share a launch.

use super::matching::Matched;
use crate::Result;
use crate::comm::joint_recording::kernels::COPIES;
use crate::comm::joint_recording::tasks::{Task, TaskWork, Walk, refusal};

/// One node of a graph.
pub(super) struct GraphNode {
    /// One task, or several copies.
    pub(super) tasks: Vec<usize>,
    /// Earlier nodes, none of which follows another of them.
    pub(super) follows: Vec<usize>,
}

/// Each node comes after those that it follows. Communication waits until no rank can go on without it, so that all ranks' copies come together.
pub(super) fn schedule(tasks: &[Task<Matched>]) -> Result<Vec<GraphNode>> {
    let urgency = |task: usize| match tasks[task].work {
        TaskWork::Nothing => 0,
        TaskWork::Local(..) => 1,
        TaskWork::Communication(Matched::Copy { .. }) => 2,
        TaskWork::Communication(Matched::Allreduce { .. }) => 3,
    };
    // For each task that is placed: its node or, if it does nothing, the nodes that it stands for.
    let mut nodes_of = vec![Vec::new(); tasks.len()];
    let mut graph = Graph::default();
    let mut walk = Walk::new(tasks);
    while let batch @ [first, ..] = &walk.next(urgency)[..] {
        let work = &tasks[*first].work;
        let are_copies = matches!(work, TaskWork::Communication(Matched::Copy { .. }));
        for group in batch.chunks(if are_copies { COPIES } else { 1 }) {
            let earlier =
                group.iter().flat_map(|&task| &tasks[task].follows).flat_map(|&task| &nodes_of[task]);
            let mut nodes = graph.latest_of(earlier.copied().collect());
            if !matches!(work, TaskWork::Nothing) {
                nodes = vec![graph.add(GraphNode { tasks: group.to_vec(), follows: nodes })];
            }
            group.iter().for_each(|&task| nodes_of[task] = nodes.clone());
        }
    }
    if walk.is_stuck() {
        return Err(refusal("its messages wait for each other unless a send is buffered"));
    }
    Ok(graph.nodes)
}

#[derive(Default)]
struct Graph {
    nodes: Vec<GraphNode>,
    /// For each node, a bit for each that it follows, directly or not.
    ancestors: Vec<Vec<u64>>,
}

impl Graph {
    fn add(&mut self, node: GraphNode) -> usize {
        let mut ancestors = vec![0; self.nodes.len().div_ceil(64)];
        for &earlier in &node.follows {
            ancestors.iter_mut().zip(&self.ancestors[earlier]).for_each(|(own, theirs)| *own |= theirs);
            ancestors[earlier / 64] |= 1 << (earlier % 64);
        }
        self.ancestors.push(ancestors);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Those of `nodes` that no other of them follows. An edge to any other would only cost time.
    fn latest_of(&self, mut nodes: Vec<usize>) -> Vec<usize> {
        nodes.sort_unstable();
        nodes.dedup();
        let follows =
            |later: usize, earlier: usize| self.ancestors[later][earlier / 64] >> (earlier % 64) & 1 == 1;
        let is_latest = |&(position, &node): &(usize, &usize)| {
            !nodes[position + 1..].iter().any(|&later| follows(later, node))
        };
        nodes.iter().enumerate().filter(is_latest).map(|(_, &node)| node).collect()
    }
}

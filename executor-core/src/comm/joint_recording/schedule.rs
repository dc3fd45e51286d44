//! Puts the tasks of a joint recording in order, and gathers the copies that can share a launch.

use super::kernels::COPIES;
use super::tasks::{Task, TaskWork};
use crate::{Error, Result};

/// One node of a graph.
pub(super) struct GraphNode {
    /// One task, or several copies.
    pub(super) tasks: Vec<usize>,
    /// Earlier nodes, none of which follows another of them.
    pub(super) follows: Vec<usize>,
}

/// Each node comes after those that it follows. Communication waits until no rank can go on without it, so that all ranks' copies come together.
pub(super) fn schedule(tasks: &[Task]) -> Result<Vec<GraphNode>> {
    let mut followers = vec![Vec::new(); tasks.len()];
    for (task, Task { follows, .. }) in tasks.iter().enumerate() {
        follows.iter().for_each(|&earlier| followers[earlier].push(task));
    }
    let mut missing: Vec<_> = tasks.iter().map(|task| task.follows.len()).collect();
    let mut ready: Vec<_> = (0..tasks.len()).filter(|&task| missing[task] == 0).collect();
    // For each task that is placed: its node or, if it does nothing, the nodes that it stands for.
    let mut nodes_of = vec![Vec::new(); tasks.len()];
    let mut graph = Graph::default();

    while let Some(urgency) = ready.iter().map(|&task| urgency_of(&tasks[task])).min() {
        let mut batch: Vec<_> = ready.extract_if(.., |task| urgency_of(&tasks[*task]) == urgency).collect();
        batch.sort_unstable();
        let tasks_per_node = if matches!(tasks[batch[0]].work, TaskWork::Copy { .. }) { COPIES } else { 1 };
        for group in batch.chunks(tasks_per_node) {
            let earlier =
                group.iter().flat_map(|&task| &tasks[task].follows).flat_map(|&task| &nodes_of[task]);
            let mut nodes = graph.latest_of(earlier.copied().collect());
            if !matches!(tasks[group[0]].work, TaskWork::Nothing) {
                nodes = vec![graph.add(GraphNode { tasks: group.to_vec(), follows: nodes })];
            }
            group.iter().for_each(|&task| nodes_of[task] = nodes.clone());
        }
        for &follower in batch.iter().flat_map(|&task| &followers[task]) {
            missing[follower] -= 1;
            ready.extend((missing[follower] == 0).then_some(follower));
        }
    }
    if missing.iter().any(|&count| count > 0) {
        return Err(Error::Unsupported("its messages wait for each other unless a send is buffered".into()));
    }
    Ok(graph.nodes)
}

/// The lowest goes first.
fn urgency_of(task: &Task) -> u8 {
    match task.work {
        TaskWork::Nothing => 0,
        TaskWork::Local(..) => 1,
        TaskWork::Copy { .. } => 2,
        TaskWork::Allreduce(..) => 3,
    }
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

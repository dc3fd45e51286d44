//! The one graph that stands for the recordings of all ranks.

use std::collections::HashMap;
use std::sync::Arc;

use super::kernels::{copy_kernel, launch_copies};
use super::schedule::schedule;
use super::tasks::{RankSteps, TaskWork, tasks_of};
use crate::Result;
use crate::order::{Lane, Operation, Runtime, Tally};
use crate::record::Action;

pub(super) struct Plan {
    /// Its place among the recordings of its team.
    pub(super) number: u64,
    /// It belongs to the first rank's device.
    pub(super) graph: Operation<'static>,
    /// What one launch adds to each rank's counters.
    pub(super) tallies: Vec<Tally>,
    /// They keep the ranks' kernels, and the words in which those report their checks.
    _queues: Vec<Arc<Lane>>,
}

impl Plan {
    /// It is [`Unsupported`](crate::Error::Unsupported) if one graph cannot stand for these steps.
    pub(super) async fn new(ranks: &[RankSteps]) -> Result<Self> {
        let tasks = tasks_of(ranks)?;
        let nodes = schedule(&tasks)?;
        let device = &ranks[0].channel.device;
        let first = device.runtime();

        let mut copier = None;
        let mut reducers = HashMap::new();
        let mut tallies = vec![Tally::default(); ranks.len()];
        let mut operations = Vec::<(&Arc<Runtime>, Operation<'static>)>::new();
        for node in &nodes {
            let (rank, operation) = match &tasks[node.tasks[0]].work {
                TaskWork::Local(rank, operation) => (*rank, operation.clone()),
                TaskWork::Allreduce(form, addresses, bytes) => {
                    if !reducers.contains_key(form.type_name) {
                        reducers.insert(form.type_name, form.load(device).await?);
                    }
                    (0, form.launch(first, &reducers[form.type_name], addresses, *bytes)?)
                }
                TaskWork::Copy { .. } => {
                    let kernel = match &copier {
                        Some(kernel) => kernel,
                        None => copier.insert(device.load(&copy_kernel()).await?),
                    };
                    let mut copies = Vec::new();
                    for &task in &node.tasks {
                        if let TaskWork::Copy { receiver, copy } = tasks[task].work {
                            tallies[receiver].from_peers += copy.bytes();
                            copies.push(copy);
                        }
                    }
                    (0, launch_copies(first, kernel, &copies)?)
                }
                TaskWork::Nothing => unreachable!("such a task gets no node"),
            };
            operation.add_to(&mut tallies[rank]);
            operations.push((ranks[rank].channel.device.runtime(), operation));
        }

        let follows: Vec<_> = nodes.into_iter().map(|node| node.follows).collect();
        let graph = Operation::capture_branches(first, &operations, &follows)?;
        let queues = ranks.iter().flat_map(|rank| &rank.steps).filter_map(|step| match &step.action {
            Action::Submit { lane, .. } => Some(lane.clone()),
            Action::Call(_) => None,
        });
        Ok(Self { number: 0, graph, tallies, _queues: queues.collect() })
    }
}

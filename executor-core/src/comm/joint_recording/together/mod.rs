//! Ranks that share a context replay one graph, which the first of them captures and launches for all.
//!
//! A message is a copy from buffer to buffer, and the graph's edges order it. No kernel waits for another, since the kernels of different
//! streams of one context need not run at the same time.

mod matching;
mod schedule;

use std::sync::Arc;

use parking_lot::Mutex;

use super::kernels::Kernels;
use super::launcher::Plan;
use super::tasks::{TaskWork, Tasks};
use crate::comm::channel::Channel;
use crate::comm::{Communicator, Round};
use crate::order::{Node, Operation, Tally};
use crate::record::{Action, Step};
use crate::{Error, Result};
use matching::{Matched, match_allreduces, match_messages};
use schedule::schedule;

/// What one rank has recorded.
struct RankSteps {
    channel: Arc<Channel>,
    steps: Arc<Vec<Step>>,
}

/// What the ranks hand each other. A barrier lies between each write and its readers.
pub(super) struct Team {
    /// Each rank's, while a recording is being planned.
    steps: Mutex<Vec<Option<RankSteps>>>,
    /// The outcome of that, until each rank has taken its own.
    plans: Mutex<Vec<Option<Result<Plan>>>>,
    /// What the next launch must follow, on all ranks.
    follows: Mutex<Vec<Arc<Node>>>,
    /// The latest launch, once for each rank that has not taken it.
    launched: Mutex<Vec<Arc<Node>>>,
}

impl Team {
    pub(super) fn new(ranks: usize) -> Self {
        let (plans, follows, launched) = Default::default();
        Self { steps: Mutex::new((0..ranks).map(|_| None).collect()), plans, follows, launched }
    }

    /// Lends this rank's steps to the first, which plans for all. It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn plan(&self, comm: &Communicator, steps: Arc<Vec<Step>>) -> Result<Plan> {
        self.steps.lock()[comm.rank()] = Some(RankSteps { channel: comm.channel.clone(), steps });
        comm.barrier_for("joint recording")?.await?;
        if comm.rank() == 0 {
            let ranks: Option<Vec<_>> = self.steps.lock().iter_mut().map(Option::take).collect();
            let ranks = ranks
                .ok_or_else(|| Error::Mismatch("a rank did not take part in a joint recording".into()))?;
            *self.plans.lock() = match plans_of(&ranks).await {
                Ok(plans) => plans.into_iter().map(|plan| Some(Ok(plan))).collect(),
                Err(error) => ranks.iter().map(|_| Some(Err(error.clone()))).collect(),
            };
        }
        comm.barrier_for("joint recording")?.await?;
        let plan = self.plans.lock().get_mut(comm.rank()).and_then(Option::take);
        // If there is none, the first rank has not taken the steps either.
        drop(self.steps.lock()[comm.rank()].take());
        plan.ok_or_else(|| Error::Mismatch("rank 0 did not take part in a joint recording".into()))?
    }

    /// Has the first rank launch the graph `times`, behind what the round follows on every rank. Returns this rank's wait for that.
    pub(super) async fn launch(&self, round: &mut Round<'_>, plan: &Plan, times: u64) -> Result<Arc<Node>> {
        let comm = round.comm();
        let lane = round.lane();
        self.follows.lock().extend(round.follows().cloned());
        let launch = |_: &[&[u8]]| {
            if comm.rank() == 0 {
                let follows = std::mem::take(&mut *self.follows.lock());
                *self.launched.lock() = vec![plan.launch(lane, &follows, times); comm.size()];
            }
            Ok(())
        };
        round.with_notes(&[], launch).await?;

        let launch = self.launched.lock().pop().expect("the first rank has launched it");
        lane.runtime().counts.graph_launches.add(if comm.rank() > 0 { times as usize } else { 0 });
        Ok(lane.issue_untracked(&[], &[launch], &Operation::Nothing))
    }
}

/// Each rank's plan. All have the same graph, which belongs to the first rank's device.
async fn plans_of(ranks: &[RankSteps]) -> Result<Vec<Plan>> {
    let mut tasks = Tasks::new();
    ranks.iter().try_for_each(|rank| tasks.add_rank(&rank.channel, &rank.steps))?;
    match_messages(&mut tasks)?;
    match_allreduces(&mut tasks, ranks.len())?;
    let nodes = schedule(&tasks.all)?;

    let device = &ranks[0].channel.device;
    let mut kernels = Kernels::new(device);
    let mut tallies = vec![Tally::default(); ranks.len()];
    let mut operations = Vec::new();
    for node in &nodes {
        let (rank, operation) = match &tasks.all[node.tasks[0]].work {
            TaskWork::Local(rank, operation) => (*rank, operation.clone()),
            TaskWork::Communication(Matched::Allreduce { form, inputs, outputs, bytes }) => {
                (0, kernels.allreduce(*form, inputs, outputs, *bytes).await?)
            }
            TaskWork::Communication(Matched::Copy { .. }) => {
                let mut copies = Vec::new();
                for &task in &node.tasks {
                    if let TaskWork::Communication(Matched::Copy { receiver, copy }) = tasks.all[task].work {
                        tallies[receiver].from_peers += copy.bytes();
                        copies.push(copy);
                    }
                }
                (0, kernels.copies(&copies).await?)
            }
            TaskWork::Nothing => unreachable!("such a task gets no node"),
        };
        operation.add_to(&mut tallies[rank]);
        operations.push((ranks[rank].channel.device.runtime(), operation));
    }
    let follows: Vec<_> = nodes.into_iter().map(|node| node.follows).collect();
    let graph = Operation::capture_branches(device.runtime(), &operations, &follows)?;

    // They keep the ranks' kernels, and the words in which those report their checks.
    let queues = ranks.iter().flat_map(|rank| &*rank.steps).filter_map(|step| match &step.action {
        Action::Submit { lane, .. } => Some(lane.clone()),
        Action::Call(_) => None,
    });
    let queues = Arc::new(queues.collect::<Vec<_>>());
    Ok(tallies
        .into_iter()
        .map(|tally| Plan { graph: graph.clone(), tally, watchdog: None, _kept: queues.clone() })
        .collect())
}

//! Launches the graph of a joint recording, once all ranks have submitted its replay.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::plan::Plan;
use super::tasks::RankSteps;
use crate::Result;
use crate::comm::{Joint, Round, Subject};
use crate::order::{Node, Operation};

/// What the ranks that share graphs hand each other. A barrier lies between each write and its readers.
pub(super) struct Team {
    /// Each rank's, while a recording is being planned.
    pub(super) steps: Mutex<Vec<Option<RankSteps>>>,
    /// The outcome of that, once for each rank that has not taken it.
    pub(super) planned: Mutex<Vec<Result<Arc<Plan>>>>,
    /// How many plans there have been, and those that are alive. A replay keeps its plan until it has ended.
    plans: Mutex<(u64, Vec<Weak<Plan>>)>,
    /// What the next launch must follow, on all ranks.
    follows: Mutex<Vec<Arc<Node>>>,
    /// The latest launch, once for each rank that has not taken it.
    launched: Mutex<Vec<Arc<Node>>>,
}

impl Team {
    pub(super) fn new(ranks: usize) -> Self {
        Self {
            steps: Mutex::new((0..ranks).map(|_| None).collect()),
            planned: Mutex::default(),
            plans: Mutex::default(),
            follows: Mutex::default(),
            launched: Mutex::default(),
        }
    }

    /// Gives a plan its number.
    pub(super) fn add(&self, mut plan: Plan) -> Arc<Plan> {
        let (count, plans) = &mut *self.plans.lock();
        plan.number = *count;
        *count += 1;
        let plan = Arc::new(plan);
        plans.retain(|other| other.strong_count() > 0);
        plans.push(Arc::downgrade(&plan));
        plan
    }

    fn plan(&self, number: u64) -> Arc<Plan> {
        let plans = self.plans.lock().1.clone();
        plans
            .iter()
            .filter_map(Weak::upgrade)
            .find(|plan| plan.number == number)
            .expect("its replay keeps it")
    }
}

/// A subject is the number of a plan, and how many times to launch it.
pub(super) struct Launcher(pub(super) Arc<Team>);

impl Joint for Launcher {
    fn describe(&[number, times, ..]: &Subject) -> String {
        format!("{times} replay{} of joint recording {number}", if times == 1 { "" } else { "s" })
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        let team = &*self.0;
        let &[number, times, ..] = round.subjects().next().expect("a round has a call");
        let plan = team.plan(number);
        let comm = round.comm();
        let lane = round.lane();

        team.follows.lock().extend(round.follows().cloned());
        let launch = |_: &[&[u8]]| {
            if comm.rank() > 0 {
                return Ok(());
            }
            let follows = std::mem::take(&mut *team.follows.lock());
            let mut last = lane.issue_untracked(&follows, &[], &plan.graph);
            for _ in 1..times {
                last = lane.issue_untracked(&[], &[last], &plan.graph);
            }
            *team.launched.lock() = vec![last.clone(); comm.size()];
            last.outcome()
        };
        round.with_notes(&[], launch).await?;

        let launch = team.launched.lock().pop().expect("the first rank has launched it");
        round.end_with(lane.issue_untracked(&[], &[launch], &Operation::Nothing));
        let runtime = lane.runtime();
        (0..times).for_each(|_| plan.tallies[comm.rank()].count(runtime));
        runtime.counts.graph_launches.add(if comm.rank() > 0 { times as usize } else { 0 });
        Ok(())
    }
}

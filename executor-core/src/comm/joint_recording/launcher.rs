//! Launches the graph of a joint recording, once all ranks have submitted its replay.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::apart::Watchdog;
use super::together::Team;
use crate::Result;
use crate::comm::{Joint, Round, Subject};
use crate::order::{Lane, Node, Operation, Tally};

/// What one rank needs to replay a recording as a graph.
pub(super) struct Plan {
    pub(super) graph: Operation<'static>,
    /// What one launch adds to this rank's counters.
    pub(super) tally: Tally,
    /// A graph has one if it talks to other nodes.
    pub(super) watchdog: Option<Arc<Watchdog>>,
    /// What the graph needs besides this rank's own recording.
    pub(super) _kept: Arc<dyn Send + Sync>,
}

impl Plan {
    /// Launches the graph `times`, which is not 0. The last launch fails with the earlier ones.
    pub(super) fn launch(&self, lane: &Lane, follows: &[Arc<Node>], times: u64) -> Arc<Node> {
        // A launch can block behind a group that waits, so the watch begins first.
        let watch = self.watchdog.as_ref().map(Watchdog::watch);
        let mut last = lane.issue_untracked(follows, &[], &self.graph);
        for _ in 1..times {
            last = lane.issue_untracked(&[], &[last], &self.graph);
        }
        if let Some(watch) = watch {
            // A simulation has no watch.
            let _ = watch.send(last.clone());
        }
        last
    }
}

/// One rank's plans that are alive, by number. All ranks number theirs alike. A replay keeps its plan until it has ended.
#[derive(Default)]
pub(super) struct Plans(Mutex<BTreeMap<u64, Weak<Plan>>>);

impl Plans {
    /// Returns its number.
    pub(super) fn add(&self, plan: &Arc<Plan>) -> u64 {
        let mut plans = self.0.lock();
        let number = plans.last_key_value().map_or(0, |(last, _)| last + 1);
        plans.retain(|_, other| other.strong_count() > 0);
        plans.insert(number, Arc::downgrade(plan));
        number
    }

    fn get(&self, number: u64) -> Arc<Plan> {
        self.0.lock()[&number].upgrade().expect("its replay keeps it")
    }
}

/// A subject is the number of a plan, and how many times to launch it.
pub(super) struct Launcher {
    pub(super) plans: Arc<Plans>,
    /// `None` if each rank launches a graph of its own.
    pub(super) team: Option<Arc<Team>>,
}

impl Joint for Launcher {
    fn describe(&[number, times, ..]: &Subject) -> String {
        format!("{times} replay{} of joint recording {number}", if times == 1 { "" } else { "s" })
    }

    async fn run(&mut self, round: &mut Round<'_>) -> Result<()> {
        let &[number, times, ..] = round.subjects().next().expect("a round has a call");
        let plan = self.plans.get(number);
        let lane = round.lane();
        let last = match &self.team {
            Some(team) => team.launch(round, &plan, times).await?,
            None => {
                // The meeting's queue has waited for what the round follows. No graph may wait for a peer that is still to get this far.
                round.barrier().await?;
                plan.launch(lane, &[], times)
            }
        };
        // Even if one launch has failed, earlier ones may be running, and the replay ends behind them.
        round.end_with(last.clone());
        last.outcome()?;
        (0..times).for_each(|_| plan.tally.count(lane.runtime()));
        Ok(())
    }
}

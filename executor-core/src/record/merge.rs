//! Finds the runs of recorded steps that one graph can stand for.
//!
//! A graph starts only when all its inputs are there, and its outputs appear only at its end. Neither may hold up what
//! could have gone on: a send that waits for a receive can deadlock. So a run stays on one queue, ends when another
//! queue or a message needs one of its buffers, and takes in no step that brings a new shared buffer. Work from outside
//! the recording is looked at in each replay, and if it would hold the graph, the steps are submitted singly.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Action, Step, awaited, borrowed};
use crate::Result;
use crate::backend::Access;
use crate::order::{Lane, Mark, Node, Operation, OwnedSpan, Runtime};

pub(super) struct Run {
    pub(super) steps: Range<usize>,
    lane: Arc<Lane>,
    graph: Operation<'static>,
    /// What all the steps together do to each buffer.
    uses: Vec<(OwnedSpan, Access)>,
    /// The uses that the first step does not make.
    later_uses: Vec<(OwnedSpan, Access)>,
}

impl Run {
    /// `None` if the steps must be submitted singly this time. An outer recording makes its own graphs from them.
    pub(super) fn launch(&self) -> Result<Option<Arc<Node>>> {
        let uses: SmallVec<[_; 32]> = borrowed(&self.uses).collect();
        // Singly, poison reaches only the steps that depend on it.
        if !self.lane.has_clear_way(&uses, borrowed(&self.later_uses)) {
            return Ok(None);
        }
        self.lane.submit(&uses, &[], Mark::OnDemand, &self.graph).map(Some)
    }
}

/// A run that may still grow.
struct Open {
    first: usize,
    /// Whether it writes each storage that it uses.
    writes: HashMap<usize, bool>,
}

impl Step {
    /// `None` for a message.
    fn lane(&self) -> Option<*const Lane> {
        match &self.action {
            Action::Submit { lane, .. } => Some(Arc::as_ptr(lane)),
            Action::Call(_) => None,
        }
    }

    /// Each storage that it uses, and whether it writes it.
    fn writes(&self) -> impl Iterator<Item = (usize, bool)> {
        borrowed(&self.uses).map(|(span, access)| (span.identity(), access != Access::Read))
    }
}

/// Reorders `steps` so that each run is consecutive, and makes the graphs.
pub(super) fn into_runs(runtime: &Runtime, steps: &mut [Step]) -> Result<Vec<Run>> {
    let firsts = first_steps(steps, &awaited(steps));
    steps.sort_by_key(|step| firsts[&step.number]);
    let mut runs = Vec::new();
    let mut end = 0;
    for run in steps.chunk_by(|left, right| firsts[&left.number] == firsts[&right.number]) {
        end += run.len();
        if let [Step { action: Action::Submit { lane, .. }, .. }, _, ..] = run {
            let operations = run.iter().filter_map(|step| match &step.action {
                Action::Submit { operation, .. } => Some(operation),
                Action::Call(_) => None,
            });
            let graph = Operation::capture(runtime, &operations.collect::<Vec<_>>())?;
            let uses = combined_uses(run);
            let key =
                |(span, access): &(OwnedSpan, Access)| (span.span().identity(), *access != Access::Read);
            let first: HashSet<_> =
                run[0].uses.iter().filter(|(span, _)| span.span().is_whole()).map(key).collect();
            let later_uses = uses.iter().filter(|one| !first.contains(&key(one))).cloned().collect();
            runs.push(Run { steps: end - run.len()..end, lane: lane.clone(), graph, uses, later_uses });
        }
    }
    Ok(runs)
}

/// For each step, the first of its run, both by number. Those in `awaited` have to end by themselves.
fn first_steps(steps: &[Step], awaited: &HashSet<usize>) -> HashMap<usize, usize> {
    let shared = shared_storages(steps);

    let mut open = HashMap::<*const Lane, Open>::new();
    let first_of = |step: &Step| {
        let conflicts = |run: &Open| {
            step.writes()
                .any(|(storage, writes)| run.writes.get(&storage).is_some_and(|&theirs| theirs || writes))
        };
        open.retain(|&lane, run| Some(lane) == step.lane() || !conflicts(run));
        let Action::Submit { lane, operation, .. } = &step.action else { return step.number };

        let brings_nothing = |run: &Open| {
            let mut shared_uses = step.writes().filter(|(storage, _)| shared.contains(storage));
            shared_uses
                .all(|(storage, writes)| run.writes.get(&storage).is_some_and(|&theirs| theirs || !writes))
        };
        let run = open.remove(&Arc::as_ptr(lane)).filter(brings_nothing);
        if !operation.can_be_captured() || !step.inputs.is_empty() || awaited.contains(&step.number) {
            return step.number;
        }
        let mut run = run.unwrap_or(Open { first: step.number, writes: HashMap::new() });
        step.writes().for_each(|(storage, writes)| *run.writes.entry(storage).or_default() |= writes);
        open.entry(Arc::as_ptr(lane)).or_insert(run).first
    };
    steps.iter().map(|step| step.number).zip(steps.iter().map(first_of)).collect()
}

/// The storages that are written, and used by more than one queue or by a message.
fn shared_storages(steps: &[Step]) -> HashSet<usize> {
    let mut homes = HashMap::new();
    let mut visited = HashSet::new();
    let mut written = HashSet::new();
    for step in steps {
        for (storage, writes) in step.writes() {
            visited.extend((*homes.entry(storage).or_insert(step.lane()) != step.lane()).then_some(storage));
            written.extend(writes.then_some(storage));
        }
    }
    &visited & &written
}

/// Each covers its whole storage, so that it reaches every part if that is split later.
pub(super) fn combined_uses(steps: &[Step]) -> Vec<(OwnedSpan, Access)> {
    let mut uses = Vec::<(OwnedSpan, Access)>::new();
    let mut positions = HashMap::new();
    for (span, access) in steps.iter().flat_map(|step| borrowed(&step.uses)) {
        let position = *positions.entry(span.identity()).or_insert(uses.len());
        match uses.get_mut(position) {
            None if access == Access::Overwrite && !span.is_whole() => {
                uses.push((span.whole().owned(), Access::Update))
            }
            None => uses.push((span.whole().owned(), access)),
            Some((_, so_far @ Access::Read)) if access != Access::Read => *so_far = Access::Update,
            Some(_) => {}
        }
    }
    uses
}

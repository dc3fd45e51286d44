//! Turns recorded steps into tasks that depend on each other, and leaves a place among them for each message and allreduce.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Allreduce;
use super::pattern::{self, CallId, Gather, Pattern, Side};
use crate::backend::Access;
use crate::comm::channel::Channel;
use crate::order::{Operation, OwnedSpan};
use crate::record::{Action, Step};
use crate::{Error, Result};

/// `C` is a kind of communication.
pub(super) struct Task<C> {
    pub(super) work: TaskWork<C>,
    /// The tasks that must end before it starts, by position.
    pub(super) follows: Vec<usize>,
}

pub(super) enum TaskWork<C> {
    /// It only passes dependencies on.
    Nothing,
    /// An operation of one rank.
    Local(usize, Operation<'static>),
    Communication(C),
}

/// The place of one rank's side of some communication, between two tasks that do nothing.
#[derive(Clone, Copy)]
pub(super) struct Bracket {
    pub(super) before: usize,
    after: usize,
}

/// One side of a message.
pub(super) struct End {
    pub(super) bracket: Bracket,
    pub(super) address: usize,
    pub(super) bytes: usize,
    /// For a send that gathers: the address of its list of rows, and the bytes in a row.
    pub(super) rows: Option<(usize, u32)>,
}

/// A call, with the lineage of its communicator.
pub(super) type CallKey = (Vec<u32>, CallId);

/// A call, a sender and a receiver.
pub(super) type Route = (CallKey, usize, usize);

/// One rank's call of an allreduce.
pub(super) struct Term {
    pub(super) bracket: Bracket,
    pub(super) form: Allreduce,
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) bytes: usize,
}

/// The tasks of one or more ranks, and the communication that has no tasks yet.
pub(super) struct Tasks<C> {
    pub(super) all: Vec<Task<C>>,
    pub(super) sends: BTreeMap<Route, Vec<End>>,
    pub(super) receives: BTreeMap<Route, Vec<End>>,
    /// By call and by rank, each in order.
    pub(super) allreduces: BTreeMap<CallKey, BTreeMap<usize, Vec<Term>>>,
    /// For each storage: the task that wrote it last, and those that have read it since.
    users: HashMap<usize, (Option<usize>, Vec<usize>)>,
}

/// The reason why steps cannot be planned.
pub(super) fn refusal(why: impl Into<String>) -> Error {
    Error::Unsupported(why.into())
}

pub(super) fn unmatched(from: usize, to: usize) -> Error {
    refusal(format!("the messages from rank {from} to rank {to} do not match within the recording"))
}

/// Walks through tasks in an order that their dependencies allow.
pub(super) struct Walk {
    followers: Vec<Vec<usize>>,
    missing: Vec<usize>,
    /// The tasks that could come next, in no particular order.
    ready: Vec<usize>,
}

impl Walk {
    pub(super) fn new<C>(tasks: &[Task<C>]) -> Self {
        let mut followers = vec![Vec::new(); tasks.len()];
        for (task, Task { follows, .. }) in tasks.iter().enumerate() {
            follows.iter().for_each(|&earlier| followers[earlier].push(task));
        }
        let missing: Vec<_> = tasks.iter().map(|task| task.follows.len()).collect();
        Self { followers, ready: (0..tasks.len()).filter(|&task| missing[task] == 0).collect(), missing }
    }

    /// Passes the ready tasks with the lowest `key`, and returns them in order. They are none at the end.
    pub(super) fn next<K: Ord>(&mut self, key: impl Fn(usize) -> K) -> Vec<usize> {
        let lowest = self.ready.iter().map(|&task| key(task)).min();
        let mut batch: Vec<_> = self.ready.extract_if(.., |task| Some(key(*task)) == lowest).collect();
        batch.sort_unstable();
        for &follower in batch.iter().flat_map(|&task| &self.followers[task]) {
            self.missing[follower] -= 1;
            self.ready.extend((self.missing[follower] == 0).then_some(follower));
        }
        batch
    }

    /// At the end, whether some tasks follow each other in a circle.
    pub(super) fn is_stuck(&self) -> bool {
        self.missing.iter().any(|&count| count > 0)
    }
}

fn pattern_of(step: &Step) -> Option<&Pattern> {
    if let Action::Call(call) = &step.action { call.pattern()?.downcast_ref() } else { None }
}

/// For each step that only packs a send, the position of that send, which can gather the rows by itself.
pub(super) fn packing_steps(steps: &[Step]) -> HashMap<usize, usize> {
    let packer = |position: usize| {
        let pattern::Action::Messages { send: Some((packed, _)), gather: Some(gather), .. } =
            &pattern_of(&steps[position])?.action
        else {
            return None;
        };
        let has = |step: &Step, span: &OwnedSpan| {
            step.uses.iter().any(|(own, _)| own.span().identity() == span.span().identity())
        };
        let last = steps[..position].iter().rposition(|step| has(step, packed))?;
        let step = &steps[last];
        let mut written =
            step.uses.iter().filter(|(span, access)| *access != Access::Read && span.span().bytes > 0);
        let only_packs = matches!(step.action, Action::Submit { .. })
            && step.inputs.is_empty()
            && has(step, &gather.rows)
            && step
                .uses
                .iter()
                .any(|(span, _)| Arc::ptr_eq(span.span().allocation(), gather.from.span().allocation()))
            && written.all(|(span, _)| span.span().identity() == packed.span().identity());
        only_packs.then_some((last, position))
    };
    (0..steps.len()).filter_map(packer).collect()
}

impl<C> Tasks<C> {
    pub(super) fn new() -> Self {
        let (sends, receives, allreduces, users) = Default::default();
        Self { all: Vec::new(), sends, receives, allreduces, users }
    }

    fn add(&mut self, work: TaskWork<C>, follows: Vec<usize>) -> usize {
        self.all.push(Task { work, follows });
        self.all.len() - 1
    }

    /// Has `first` follow the earlier tasks that conflict with `uses`, and later ones follow `last`.
    fn track<'a>(&mut self, uses: impl Iterator<Item = &'a (OwnedSpan, Access)>, first: usize, last: usize) {
        for (span, access) in uses.filter(|(span, _)| span.span().bytes > 0) {
            let (writer, readers) = self.users.entry(span.span().identity()).or_default();
            let follows = &mut self.all[first].follows;
            follows.extend(*writer);
            if *access == Access::Read {
                readers.push(last);
            } else {
                follows.append(readers);
                *writer = Some(last);
            }
            follows.retain(|&earlier| earlier != last);
        }
    }

    fn bracket<'a>(&mut self, uses: impl Iterator<Item = &'a (OwnedSpan, Access)>) -> Bracket {
        let before = self.add(TaskWork::Nothing, Vec::new());
        let after = self.add(TaskWork::Nothing, vec![before]);
        self.track(uses, before, after);
        Bracket { before, after }
    }

    /// Adds the steps of the rank that has `channel`. It fails with a [`refusal`] if some cannot be planned.
    pub(super) fn add_rank(&mut self, channel: &Channel, steps: &[Step]) -> Result<()> {
        let rank = channel.transport.rank();
        let packers = packing_steps(steps);
        let mut packed = HashMap::new();
        let mut last_on_lane = HashMap::new();
        // The tasks with which each step ends, by its number.
        let mut ends = HashMap::<usize, Vec<usize>>::new();
        for (position, step) in steps.iter().enumerate() {
            let reads = || step.uses.iter().filter(|(_, access)| *access == Access::Read);
            if step.uses.iter().any(|(span, _)| span.span().is_on_host()) && pattern_of(step).is_some() {
                return Err(refusal(format!("rank {rank} has a message on a host buffer")));
            }
            let own_ends = match &step.action {
                Action::Submit { .. } if packers.contains_key(&position) => {
                    let bracket = self.bracket(reads());
                    packed.insert(packers[&position], bracket);
                    vec![bracket.after]
                }
                Action::Submit { lane, operation, .. } => {
                    let work = match operation {
                        Operation::Nothing => TaskWork::Nothing,
                        _ if operation.can_be_captured() => TaskWork::Local(rank, operation.clone()),
                        _ => return Err(refusal(format!("rank {rank} has a native operation"))),
                    };
                    let inputs = step.inputs.iter().filter_map(|input| ends.get(input)).flatten();
                    let task = self.add(work, inputs.copied().collect());
                    self.all[task].follows.extend(last_on_lane.insert(Arc::as_ptr(lane), task));
                    self.track(step.uses.iter(), task, task);
                    vec![task]
                }
                Action::Call(_) => {
                    let pattern = pattern_of(step)
                        .filter(|pattern| Arc::ptr_eq(&pattern.channel.traffic, &channel.traffic));
                    let unknown = || refusal(format!("rank {rank} has a collective that cannot be planned"));
                    self.add_call(rank, step, pattern.ok_or_else(unknown)?, packed.remove(&position))
                }
            };
            ends.insert(step.number, own_ends);
        }
        Ok(())
    }

    /// Returns the tasks with which it ends. `packing` is the place of the step that packed its send, if it can gather by itself.
    fn add_call(
        &mut self,
        rank: usize,
        step: &Step,
        pattern: &Pattern,
        packing: Option<Bracket>,
    ) -> Vec<usize> {
        let call = (pattern.channel.lineage.clone(), pattern.id);
        let uses = |is_read| step.uses.iter().filter(move |(_, access)| (*access == Access::Read) == is_read);
        match &pattern.action {
            pattern::Action::Messages { send, receive, gather } => {
                let sending = packing.unwrap_or_else(|| self.bracket(uses(true)));
                for (peer, end) in ends_of(send, sending, gather.as_ref().filter(|_| packing.is_some())) {
                    self.sends.entry((call.clone(), rank, peer)).or_default().push(end);
                }
                let receiving = self.bracket(uses(false));
                for (peer, end) in ends_of(receive, receiving, None) {
                    self.receives.entry((call.clone(), peer, rank)).or_default().push(end);
                }
                vec![sending.after, receiving.after]
            }
            pattern::Action::Allreduce { form, input, output } => {
                let bracket = self.bracket(step.uses.iter());
                let bytes = input.span().bytes;
                let [input, output] = [input, output].map(|span| span.span().address());
                let term = Term { bracket, form: *form, input, output, bytes };
                self.allreduces.entry(call).or_default().entry(rank).or_default().push(term);
                vec![bracket.after]
            }
        }
    }

    /// Puts a task within all the brackets, and returns its position.
    pub(super) fn add_within(&mut self, communication: C, brackets: &[Bracket]) -> usize {
        let task = self.add(
            TaskWork::Communication(communication),
            brackets.iter().map(|bracket| bracket.before).collect(),
        );
        brackets.iter().for_each(|bracket| self.all[bracket.after].follows.push(task));
        task
    }
}

/// Each piece of a side, with its peer. With `gather`, the pieces are whole rows.
fn ends_of<'a>(
    side: &'a Option<Side>,
    bracket: Bracket,
    gather: Option<&'a Gather>,
) -> impl Iterator<Item = (usize, End)> + 'a {
    side.iter().flat_map(move |(span, pieces)| {
        pieces.iter().map(move |(peer, range)| {
            let (address, rows) = match gather {
                Some(Gather { from, rows, row_bytes }) => {
                    let first_row = rows.span().address() + range.start / row_bytes * size_of::<u32>();
                    (from.span().address(), Some((first_row, *row_bytes as u32)))
                }
                None => (span.span().address() + range.start, None),
            };
            (*peer, End { bracket, address, bytes: range.len(), rows })
        })
    })
}

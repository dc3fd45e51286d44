//! Turns the recordings of all ranks into tasks that depend on each other. Each send is matched with its receive here, once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Allreduce;
use super::kernels::MessageCopy;
use super::pattern::{self, CallId, Gather, Pattern, Side};
use crate::backend::Access;
use crate::comm::channel::Channel;
use crate::order::{Operation, OwnedSpan};
use crate::record::{Action, Step};
use crate::{Error, Result};

pub(super) struct Task {
    pub(super) work: TaskWork,
    /// The tasks that must end before it starts, by position.
    pub(super) follows: Vec<usize>,
}

pub(super) enum TaskWork {
    /// It only passes dependencies on.
    Nothing,
    /// An operation of one rank.
    Local(usize, Operation<'static>),
    Copy {
        receiver: usize,
        copy: MessageCopy,
    },
    /// With each rank's addresses of its input and its output, and their size.
    Allreduce(Allreduce, Vec<[usize; 2]>, usize),
}

/// What one rank has recorded.
pub(super) struct RankSteps {
    pub(super) steps: Vec<Step>,
    /// One of the job, to which all its messages must belong.
    pub(super) channel: Arc<Channel>,
}

/// One rank's side of some communication, which lies between two tasks that do nothing.
#[derive(Clone, Copy)]
struct Bracket {
    before: usize,
    after: usize,
}

/// One side of a message.
struct End {
    bracket: Bracket,
    address: usize,
    bytes: usize,
    rows: Option<(usize, u32)>,
}

/// The communicator, the call, the sender and the receiver.
type Route = (Vec<u32>, CallId, usize, usize);

/// One rank's call of an allreduce.
struct Term {
    bracket: Bracket,
    form: Allreduce,
    /// Of its input and its output.
    addresses: [usize; 2],
    bytes: usize,
}

#[derive(Default)]
struct Builder {
    tasks: Vec<Task>,
    sends: BTreeMap<Route, Vec<End>>,
    receives: BTreeMap<Route, Vec<End>>,
    /// By communicator and call, in order of rank.
    allreduces: BTreeMap<(Vec<u32>, CallId), Vec<Term>>,
    /// For each storage: the task that wrote it last, and those that have read it since.
    users: HashMap<usize, (Option<usize>, Vec<usize>)>,
}

fn refusal(why: String) -> Error {
    Error::Unsupported(why)
}

/// It is [`Error::Unsupported`] if one graph cannot stand for the recordings.
pub(super) fn tasks_of(ranks: &[RankSteps]) -> Result<Vec<Task>> {
    let mut builder = Builder::default();
    for (rank, own) in ranks.iter().enumerate() {
        builder.add_rank(rank, own)?;
    }
    builder.match_messages()?;
    builder.match_allreduces(ranks.len())?;
    Ok(builder.tasks)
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

impl Builder {
    fn add(&mut self, work: TaskWork, follows: Vec<usize>) -> usize {
        self.tasks.push(Task { work, follows });
        self.tasks.len() - 1
    }

    /// Has `first` follow the earlier tasks that conflict with `uses`, and later ones follow `last`.
    fn track<'a>(&mut self, uses: impl Iterator<Item = &'a (OwnedSpan, Access)>, first: usize, last: usize) {
        for (span, access) in uses.filter(|(span, _)| span.span().bytes > 0) {
            let (writer, readers) = self.users.entry(span.span().identity()).or_default();
            let follows = &mut self.tasks[first].follows;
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

    fn add_rank(&mut self, rank: usize, RankSteps { steps, channel }: &RankSteps) -> Result<()> {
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
                    self.tasks[task].follows.extend(last_on_lane.insert(Arc::as_ptr(lane), task));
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
        let lineage = &pattern.channel.lineage;
        let uses = |is_read| step.uses.iter().filter(move |(_, access)| (*access == Access::Read) == is_read);
        match &pattern.action {
            pattern::Action::Messages { send, receive, gather } => {
                let sending = packing.unwrap_or_else(|| self.bracket(uses(true)));
                for (peer, end) in ends_of(send, sending, gather.as_ref().filter(|_| packing.is_some())) {
                    self.sends.entry((lineage.clone(), pattern.id, rank, peer)).or_default().push(end);
                }
                let receiving = self.bracket(uses(false));
                for (peer, end) in ends_of(receive, receiving, None) {
                    self.receives.entry((lineage.clone(), pattern.id, peer, rank)).or_default().push(end);
                }
                vec![sending.after, receiving.after]
            }
            pattern::Action::Allreduce { form, input, output } => {
                let bracket = self.bracket(step.uses.iter());
                let addresses = [input, output].map(|span| span.span().address());
                let term = Term { bracket, form: *form, addresses, bytes: input.span().bytes };
                self.allreduces.entry((lineage.clone(), pattern.id)).or_default().push(term);
                vec![bracket.after]
            }
        }
    }

    /// Puts a task within all the brackets.
    fn add_within(&mut self, work: TaskWork, brackets: &[Bracket]) {
        let task = self.add(work, brackets.iter().map(|bracket| bracket.before).collect());
        brackets.iter().for_each(|bracket| self.tasks[bracket.after].follows.push(task));
    }

    fn match_messages(&mut self) -> Result<()> {
        let unmatched = |(_, _, from, to): &Route| {
            refusal(format!("the messages from rank {from} to rank {to} do not match within the recording"))
        };
        for (route, sends) in std::mem::take(&mut self.sends) {
            let receives = self.receives.remove(&route).unwrap_or_default();
            if !sends.iter().map(|send| send.bytes).eq(receives.iter().map(|receive| receive.bytes)) {
                return Err(unmatched(&route));
            }
            for (send, receive) in sends.into_iter().zip(receives) {
                let copy = MessageCopy::new(send.address, receive.address, send.bytes, send.rows);
                if send.bytes > 0 {
                    self.add_within(
                        TaskWork::Copy { receiver: route.3, copy },
                        &[send.bracket, receive.bracket],
                    );
                }
            }
        }
        self.receives.keys().next().map_or(Ok(()), |route| Err(unmatched(route)))
    }

    fn match_allreduces(&mut self, ranks: usize) -> Result<()> {
        for terms in std::mem::take(&mut self.allreduces).into_values() {
            let Term { form, bytes, .. } = terms[0];
            if terms.len() != ranks || terms.iter().any(|term| (term.form, term.bytes) != (form, bytes)) {
                return Err(refusal(format!("not all ranks have recorded the same {form:?}")));
            }
            let (brackets, addresses): (Vec<_>, _) =
                terms.iter().map(|term| (term.bracket, term.addresses)).unzip();
            if bytes > 0 {
                self.add_within(TaskWork::Allreduce(form, addresses, bytes), &brackets);
            }
        }
        Ok(())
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

//! Puts one rank's work in a line: each send as early as it can be, and each wait for a peer as late.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::flags::{FAILURE, Header, STRIDE, report_of};
use crate::Result;
use crate::comm::Allreduce;
use crate::comm::channel::Channel;
use crate::comm::joint_recording::tasks::{TaskWork, Tasks, Walk, refusal};
use crate::order::Operation;
use crate::record::Step;

/// Every rank gets the whole array of every other, so a larger allreduce is better done in shards.
const MAX_ALLREDUCE_BYTES: usize = 64 << 10;
/// Slots start at multiples of this, so that no two share a line of the cache.
const SLOT_ALIGN: usize = 128;

/// One side of a message. A term of an allreduce is one too.
#[derive(Clone, Copy, Default)]
pub(super) struct Half {
    /// The same on both sides, and different for the other messages between the two ranks.
    pub(super) key: u64,
    pub(super) peer: usize,
    /// Of its buffer.
    pub(super) address: usize,
    pub(super) bytes: usize,
    /// For a send that gathers.
    pub(super) rows: Option<(usize, u32)>,
    pub(super) slot: Slot,
    /// The number of this rank's signal that announces a send, or that waits for a receive.
    pub(super) signal: u32,
}

/// Where a message lies on its way, on this rank.
#[derive(Clone, Copy, Default)]
pub(super) enum Slot {
    /// A send within the node goes straight to its receive's slot.
    #[default]
    None,
    /// At this offset.
    Window(usize),
    /// At this offset in memory of the recording's own, for a message between nodes.
    Scratch(usize),
}

/// Sends and receives are given by their positions.
pub(super) enum Item {
    Local(Operation<'static>),
    /// Copies sends into their peers' slots, or into their own.
    Put(Vec<usize>),
    Signal(u32),
    /// Copies receives out of their slots.
    Get(Vec<usize>),
    /// Combines the slots of a receive from each rank, into the receives' buffer.
    Reduce(Allreduce, Range<usize>),
}

/// Each `Get` and `Reduce` has the place of its call in the program.
enum Transfer {
    Put(usize),
    Get(usize, usize),
    Reduce(usize, Allreduce, Range<usize>),
}

#[derive(Default)]
pub(super) struct Sequence {
    pub(super) items: Vec<Item>,
    pub(super) sends: Vec<Half>,
    pub(super) receives: Vec<Half>,
    /// What it needs of a window.
    pub(super) window_bytes: usize,
    /// What it needs for its messages between nodes.
    pub(super) scratch_bytes: usize,
    signals: u32,
    /// By rank: whether it is on another node.
    is_remote: Vec<bool>,
}

fn key_of(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

impl Sequence {
    /// It fails with a refusal if the steps cannot be planned.
    pub(super) fn new(channel: &Channel, is_remote: Vec<bool>, steps: &[Step]) -> Result<Self> {
        let ranks = channel.transport.size();
        let mut sequence = Self { window_bytes: size_of::<Header>(), is_remote, ..Self::default() };
        let mut tasks = Tasks::new();
        tasks.add_rank(channel, steps)?;
        sequence.add_messages(&mut tasks);
        sequence.add_allreduces(&mut tasks, ranks)?;
        sequence.line_up(&tasks);
        sequence.end_with_barrier(ranks);
        if u64::from(sequence.signals) >= STRIDE {
            return Err(refusal("it has too many messages"));
        }
        Ok(sequence)
    }

    fn add_slot(&mut self, half: &Half) -> Slot {
        let is_remote = self.is_remote[half.peer];
        let end = if is_remote { &mut self.scratch_bytes } else { &mut self.window_bytes };
        let offset = end.next_multiple_of(SLOT_ALIGN);
        *end = offset + half.bytes;
        if is_remote { Slot::Scratch(offset) } else { Slot::Window(offset) }
    }

    fn add_send(&mut self, send: Half) -> usize {
        let slot = if self.is_remote[send.peer] { self.add_slot(&send) } else { Slot::None };
        self.sends.push(Half { slot, ..send });
        self.sends.len() - 1
    }

    fn add_receive(&mut self, receive: Half) -> usize {
        let slot = self.add_slot(&receive);
        self.receives.push(Half { slot, ..receive });
        self.receives.len() - 1
    }

    fn add_messages(&mut self, tasks: &mut Tasks<Transfer>) {
        for (is_send, routes) in
            [(true, std::mem::take(&mut tasks.sends)), (false, std::mem::take(&mut tasks.receives))]
        {
            for ((call, sender, receiver), ends) in routes {
                for (position, end) in ends.into_iter().enumerate() {
                    let key = key_of((&call, position));
                    let half = Half {
                        key,
                        address: end.address,
                        bytes: end.bytes,
                        rows: end.rows,
                        ..Half::default()
                    };
                    let transfer = if is_send {
                        Transfer::Put(self.add_send(Half { peer: receiver, ..half }))
                    } else {
                        Transfer::Get(end.bracket.before, self.add_receive(Half { peer: sender, ..half }))
                    };
                    tasks.add_within(transfer, &[end.bracket]);
                }
            }
        }
    }

    /// Each rank sends its term to every rank, itself included.
    fn add_allreduces(&mut self, tasks: &mut Tasks<Transfer>, ranks: usize) -> Result<()> {
        for (call, terms) in std::mem::take(&mut tasks.allreduces) {
            for (position, term) in terms.into_values().flatten().enumerate() {
                if term.bytes > MAX_ALLREDUCE_BYTES {
                    return Err(refusal(format!(
                        "it has an allreduce of more than {MAX_ALLREDUCE_BYTES} bytes"
                    )));
                }
                let half = Half {
                    key: key_of((&call, position, format!("{:?}", term.form))),
                    bytes: term.bytes,
                    ..Half::default()
                };
                let first = self.receives.len();
                let mut puts = Vec::new();
                for peer in 0..ranks {
                    let send = self.add_send(Half { peer, address: term.input, ..half });
                    puts.push(tasks.add_within(Transfer::Put(send), &[term.bracket]));
                    self.add_receive(Half { peer, address: term.output, ..half });
                }
                let reduce = Transfer::Reduce(term.bracket.before, term.form, first..first + ranks);
                let reduce = tasks.add_within(reduce, &[term.bracket]);
                tasks.all[reduce].follows.extend(puts);
            }
        }
        Ok(())
    }

    fn line_up(&mut self, tasks: &Tasks<Transfer>) {
        let work = |task: usize| &tasks.all[task].work;
        // Waits go one call at a time, since the peers' part in a later call may need this rank's work in between.
        let urgency = |task: usize| match work(task) {
            TaskWork::Nothing => (0, 0),
            TaskWork::Communication(Transfer::Put(_)) => (1, 0),
            TaskWork::Local(..) => (2, task),
            TaskWork::Communication(Transfer::Get(place, _) | Transfer::Reduce(place, ..)) => (3, *place),
        };
        let mut walk = Walk::new(&tasks.all);
        while let batch @ [first, ..] = &walk.next(urgency)[..] {
            let halves = batch.iter().filter_map(|&task| match work(task) {
                TaskWork::Communication(Transfer::Put(half) | Transfer::Get(_, half)) => Some(*half),
                _ => None,
            });
            let halves: Vec<_> = halves.collect();
            match work(*first) {
                TaskWork::Nothing => {}
                TaskWork::Local(_, operation) => self.items.push(Item::Local(operation.clone())),
                TaskWork::Communication(Transfer::Put(_)) => {
                    self.items.push(Item::Put(halves.clone()));
                    self.announce(halves);
                }
                TaskWork::Communication(Transfer::Get(..)) => {
                    self.wait_for(halves.iter().copied());
                    self.items.push(Item::Get(halves));
                }
                TaskWork::Communication(Transfer::Reduce(_, form, receives)) => {
                    self.wait_for(receives.clone());
                    self.items.push(Item::Reduce(*form, receives.clone()));
                }
            }
        }
    }

    /// After it, every rank of the node has emptied its slots, so the next replay may fill them. Ranks on different nodes report whether they
    /// have given up on a peer, since what they have sent since then is not to be trusted.
    fn end_with_barrier(&mut self, ranks: usize) {
        let sends = (self.sends.len()..).take(ranks).collect();
        let receives = (self.receives.len()..).take(ranks);
        for peer in 0..ranks {
            let bytes = if self.is_remote[peer] { size_of::<u64>() } else { 0 };
            let half = Half { key: key_of("barrier"), peer, bytes, ..Half::default() };
            self.sends.push(Half { slot: Slot::Window(FAILURE), ..half });
            self.receives.push(Half { slot: Slot::Window(report_of(peer)), ..half });
        }
        self.announce(sends);
        self.wait_for(receives);
    }

    /// The signal at the end of the line, which is added unless there is one.
    fn last_signal(&mut self) -> u32 {
        if !matches!(self.items.last(), Some(Item::Signal(_))) {
            self.signals += 1;
            self.items.push(Item::Signal(self.signals));
        }
        self.signals
    }

    fn announce(&mut self, sends: Vec<usize>) {
        let signal = self.last_signal();
        sends.into_iter().for_each(|send| self.sends[send].signal = signal);
    }

    fn wait_for(&mut self, receives: impl IntoIterator<Item = usize>) {
        let signal = self.last_signal();
        receives.into_iter().for_each(|receive| self.receives[receive].signal = signal);
    }
}

//! Makes one rank's graph from its sequence, once the ranks have agreed.

use std::sync::Arc;

use super::agreement::{Agreement, Group};
use super::flags::{Flags, Part};
use super::sequence::{Half, Item, Sequence, Slot};
use super::{Watchdog, Windows};
use crate::backend::{FabricGroup, FabricMessage};
use crate::comm::joint_recording::kernels::{COPIES, Kernels, MAX_RANKS, MessageCopy};
use crate::comm::joint_recording::launcher::Plan;
use crate::comm::{Communicator, Window};
use crate::order::{Allocation, Operation, Tally};
use crate::{Result, Space};

/// The operations of one graph so far.
struct Line<'a> {
    windows: &'a Windows,
    sequence: &'a Sequence,
    agreement: &'a Agreement,
    flags: Flags<'a>,
    /// The address of the slots for messages between nodes.
    scratch: usize,
    kernels: Kernels<'a>,
    operations: Vec<Operation<'static>>,
    tally: Tally,
}

pub(super) async fn capture(
    comm: &Communicator,
    windows: &Windows,
    sequence: &Sequence,
    agreement: &Agreement,
    window: Arc<Window>,
) -> Result<Plan> {
    let runtime = comm.device().runtime();
    let mut headers = vec![0; comm.size()];
    for (rank, &address) in windows.topology.neighbours(comm).into_iter().zip(window.addresses()) {
        headers[rank] = address;
    }
    let scratch = Allocation::new(runtime, Space::Device, sequence.scratch_bytes)?;
    let watchdog =
        |connection| Watchdog::new(comm, peers_by_signal(sequence, agreement), connection, window.clone());
    let watchdog = windows.connection.clone().map(watchdog).transpose()?.map(Arc::new);
    let flags = Flags {
        window: &window,
        headers: &headers,
        progress: watchdog.as_deref().map_or(0, Watchdog::address),
        rank: comm.rank(),
        timeout: comm.timeout(),
        waits_on_queue: runtime.capabilities.waits_for_words,
    };
    let mut line = Line {
        windows,
        sequence,
        agreement,
        flags,
        scratch: scratch.memory.address,
        kernels: Kernels::new(comm.device()),
        operations: Vec::new(),
        tally: Tally::default(),
    };
    for item in &sequence.items {
        line.add(item).await?;
    }

    let Line { operations, mut tally, .. } = line;
    operations.iter().for_each(|operation| operation.add_to(&mut tally));
    let follows: Vec<_> =
        (0..operations.len()).map(|position| position.checked_sub(1).into_iter().collect()).collect();
    let operations: Vec<_> = operations.into_iter().map(|operation| (runtime, operation)).collect();
    let graph = Operation::capture_branches(runtime, &operations, &follows)?;
    Ok(Plan { graph, tally, watchdog, _kept: Arc::new((window, scratch)) })
}

/// For each signal that has groups: its number, and their peers in order.
fn peers_by_signal(sequence: &Sequence, agreement: &Agreement) -> Vec<(u32, Vec<usize>)> {
    let peers_of = |groups: &[Group]| {
        let sends = groups.iter().flat_map(|group| &group.sends).map(|&send| sequence.sends[send].peer);
        let receives = groups.iter().flat_map(|group| &group.receives);
        let mut peers: Vec<_> =
            sends.chain(receives.map(|&receive| sequence.receives[receive].peer)).collect();
        peers.sort_unstable();
        peers.dedup();
        (groups[0].signal, peers)
    };
    agreement.groups.chunk_by(|left, right| left.signal == right.signal).map(peers_of).collect()
}

impl Line<'_> {
    /// The address at which a message lies on its way.
    fn slot_of(&self, half: &Half) -> usize {
        let headers = self.flags.headers;
        match half.slot {
            Slot::None => headers[half.peer] + self.agreement.receive_of(half).slot as usize,
            Slot::Window(offset) => headers[self.flags.rank] + offset,
            Slot::Scratch(offset) => self.scratch + offset,
        }
    }

    async fn add(&mut self, item: &Item) -> Result<()> {
        let Sequence { sends, receives, .. } = self.sequence;
        let mut copies = Vec::new();
        match item {
            Item::Local(operation) => self.operations.push(operation.clone()),
            Item::Put(positions) => {
                for send in positions.iter().map(|&position| &sends[position]) {
                    copies.push(MessageCopy::new(send.address, self.slot_of(send), send.bytes, send.rows));
                }
            }
            Item::Get(positions) => {
                for receive in positions.iter().map(|&position| &receives[position]) {
                    copies.push(MessageCopy::new(
                        self.slot_of(receive),
                        receive.address,
                        receive.bytes,
                        None,
                    ));
                    self.tally.from_peers += receive.bytes;
                }
            }
            Item::Reduce(form, positions) => {
                let terms = &receives[positions.clone()];
                let inputs: Vec<_> = terms.iter().map(|term| self.slot_of(term)).collect();
                let Half { address, bytes, .. } = terms[0];
                self.operations.push(self.kernels.allreduce(*form, &inputs, &[address], bytes).await?);
            }
            &Item::Signal(number) => self.add_signal(number).await?,
        }
        copies.retain(|copy| copy.bytes() > 0);
        for copies in copies.chunks(COPIES) {
            self.operations.push(self.kernels.copies(copies).await?);
        }
        Ok(())
    }

    async fn add_signal(&mut self, number: u32) -> Result<()> {
        let Sequence { sends, receives, .. } = self.sequence;
        let is_on_node = |half: &&Half| half.signal == number && self.flags.headers[half.peer] != 0;
        let mut raised = sends.iter().filter(is_on_node).fold(0, |all, send| all | 1 << send.peer);
        let mut awaited = [0; MAX_RANKS];
        for receive in receives.iter().filter(is_on_node) {
            awaited[receive.peer] = self.agreement.send_of(receive).signal.max(awaited[receive.peer]);
        }

        let groups = self.agreement.groups.iter().filter(|group| group.signal == number);
        let exchanges: Vec<_> = groups.map(|group| self.exchange(group)).collect();
        let Self { flags, kernels, operations, .. } = self;
        let part = if exchanges.is_empty() { Part::Whole } else { Part::AfterGroups };
        if part == Part::AfterGroups {
            let raised = std::mem::take(&mut raised);
            operations
                .extend(flags.signal(kernels, (number, Part::BeforeGroups), raised, [0; MAX_RANKS]).await?);
            operations.extend(exchanges);
        }
        operations.extend(flags.signal(kernels, (number, part), raised, awaited).await?);
        Ok(())
    }

    fn exchange(&self, group: &Group) -> Operation<'static> {
        let messages = |positions: &[usize], halves: &[Half]| {
            let message = |half: &Half| FabricMessage {
                peer: half.peer,
                address: self.slot_of(half),
                bytes: half.bytes,
            };
            positions.iter().map(|&position| message(&halves[position])).collect()
        };
        let group = FabricGroup {
            sends: messages(&group.sends, &self.sequence.sends),
            receives: messages(&group.receives, &self.sequence.receives),
        };
        let connection = self.windows.connection.as_ref().expect("a job on several nodes has one");
        Operation::Exchange(Arc::new((connection.fabric.clone(), group)))
    }
}

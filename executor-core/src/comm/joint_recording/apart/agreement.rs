//! Compares the ranks' sequences: every send must have its receive, and no signals may wait for each other in a circle.

use std::collections::{BTreeMap, HashMap};

use bytemuck::{Pod, Zeroable};

use super::rounds::{Wait, find_rounds};
use super::sequence::{Half, Sequence, Slot};
use crate::Result;
use crate::comm::joint_recording::tasks::unmatched;
use crate::comm::{Communicator, Topology};

/// What a rank tells the others of one side of a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    key: u64,
    bytes: u64,
    /// A receive's offset in its rank's window.
    pub(super) slot: u64,
    pub(super) signal: u32,
    sender: u8,
    receiver: u8,
    is_send: u16,
}

/// The notes of all ranks, by sender, receiver and key.
pub(super) struct Agreement {
    sends: BTreeMap<(usize, usize, u64), Note>,
    receives: BTreeMap<(usize, usize, u64), Note>,
    rank: usize,
    /// This rank's, in order.
    pub(super) groups: Vec<Group>,
}

/// Messages to and from other nodes that go together, by their positions in this rank's sequence.
pub(super) struct Group {
    /// It comes between the raising of this signal's flags and its wait.
    pub(super) signal: u32,
    pub(super) sends: Vec<usize>,
    pub(super) receives: Vec<usize>,
}

impl Agreement {
    /// It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn reach(comm: &Communicator, topology: &Topology, sequence: &Sequence) -> Result<Self> {
        let rank = comm.rank();
        let note = |half: &Half, is_send: bool| {
            let [sender, receiver] =
                if is_send { [rank, half.peer] } else { [half.peer, rank] }.map(|rank| rank as u8);
            let Half { key, bytes, slot, signal, .. } = *half;
            Note {
                key,
                bytes: bytes as u64,
                slot: if let Slot::Window(offset) = slot { offset as u64 } else { 0 },
                signal,
                sender,
                receiver,
                is_send: is_send.into(),
            }
        };
        let sends = sequence.sends.iter().map(|send| note(send, true));
        let own: Vec<_> = sends.chain(sequence.receives.iter().map(|receive| note(receive, false))).collect();
        let (all, _) = comm.shuffle_values(&own.repeat(comm.size()), &vec![own.len(); comm.size()]).await?;

        let keyed = |note: Note| ((note.sender.into(), note.receiver.into(), note.key), note);
        let (sends, receives) = all.into_iter().map(keyed).partition(|(_, note)| note.is_send == 1);
        let mut agreement = Self { sends, receives, rank, groups: Vec::new() };
        agreement.check_matches()?;
        agreement.groups = agreement.schedule(sequence, topology, comm.size())?;
        Ok(agreement)
    }

    fn check_matches(&self) -> Result<()> {
        for route @ &(sender, receiver, _) in self.sends.keys().chain(self.receives.keys()) {
            let [sent, received] =
                [&self.sends, &self.receives].map(|notes| notes.get(route).map(|note| note.bytes));
            if sent != received {
                return Err(unmatched(sender, receiver));
            }
        }
        Ok(())
    }

    /// Fails with a refusal if the signals wait for each other in a circle.
    fn schedule(&self, sequence: &Sequence, topology: &Topology, ranks: usize) -> Result<Vec<Group>> {
        let routes: Vec<_> = self.receives.keys().copied().collect();
        let wait = |route @ &(sender, receiver, _): &(usize, usize, u64)| Wait {
            sender,
            receiver,
            announced: self.sends[route].signal,
            awaited: self.receives[route].signal,
            crosses_nodes: topology.node_of(sender) != topology.node_of(receiver),
        };
        let waits: Vec<_> = routes.iter().map(wait).collect();
        let positions = |halves: &[Half]| -> HashMap<_, _> {
            halves.iter().enumerate().map(|(position, half)| ((half.peer, half.key), position)).collect()
        };
        let sends = positions(&sequence.sends);
        let receives = positions(&sequence.receives);

        let mut groups = Vec::new();
        for round in find_rounds(&waits, ranks)? {
            let mut group =
                Group { signal: round.signals[self.rank], sends: Vec::new(), receives: Vec::new() };
            let moved = round.messages.iter().map(|&message| routes[message]);
            for (sender, receiver, key) in moved.filter(|route| self.sends[route].bytes > 0) {
                if sender == self.rank {
                    group.sends.push(sends[&(receiver, key)]);
                } else if receiver == self.rank {
                    group.receives.push(receives[&(sender, key)]);
                }
            }
            if !(group.sends.is_empty() && group.receives.is_empty()) {
                groups.push(group);
            }
        }
        Ok(groups)
    }

    /// The peer's side of one of this rank's sends.
    pub(super) fn receive_of(&self, send: &Half) -> Note {
        self.receives[&(self.rank, send.peer, send.key)]
    }

    /// The peer's side of one of this rank's receives.
    pub(super) fn send_of(&self, receive: &Half) -> Note {
        self.sends[&(receive.peer, self.rank, receive.key)]
    }
}

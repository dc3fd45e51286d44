//! Compares the ranks' sequences: every send must have its receive, and no signals may wait for each other in a circle.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::sequence::{Half, Sequence};
use crate::Result;
use crate::comm::Communicator;
use crate::comm::joint_recording::tasks::{refusal, unmatched};

/// What a rank tells the others of one side of a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    key: u64,
    bytes: u64,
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
}

impl Agreement {
    /// It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn reach(comm: &Communicator, sequence: &Sequence) -> Result<Self> {
        let rank = comm.rank();
        let note = |half: &Half, is_send: bool| {
            let [sender, receiver] =
                if is_send { [rank, half.peer] } else { [half.peer, rank] }.map(|rank| rank as u8);
            let Half { key, bytes, slot, signal, .. } = *half;
            Note {
                key,
                bytes: bytes as u64,
                slot: slot as u64,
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
        let agreement = Self { sends, receives, rank };
        agreement.check_matches()?;
        agreement.check_progress(comm.size())?;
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

    /// Plays the signals through. A rank raises its flags on coming to a signal, and passes it once its peers have come to those that it awaits.
    fn check_progress(&self, ranks: usize) -> Result<()> {
        let mut waits = vec![Vec::new(); ranks];
        for (route @ &(sender, receiver, _), receive) in &self.receives {
            waits[receiver].push((receive.signal, sender, self.sends[route].signal));
        }
        // The next wait of each rank is its last.
        waits.iter_mut().for_each(|own| own.sort_unstable_by(|left, right| right.cmp(left)));
        let has_come_to = |waits: &[(u32, _, _)], signal| waits.last().is_none_or(|next| next.0 >= signal);
        let can_pass = |waits: &[Vec<(u32, usize, u32)>], rank: usize| {
            waits[rank].last().is_some_and(|&(_, peer, signal)| has_come_to(&waits[peer], signal))
        };
        while let Some(rank) = (0..ranks).find(|&rank| can_pass(&waits, rank)) {
            waits[rank].pop();
        }
        if waits.iter().all(Vec::is_empty) {
            Ok(())
        } else {
            Err(refusal("its messages wait for each other unless they can arrive in any order"))
        }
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

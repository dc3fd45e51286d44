//! Plays all ranks' signals through, to see that they end and to find when the messages between nodes can go.
//!
//! A rank raises its flags on coming to a signal, and passes it once it has what it awaits there. On a node, that is the peer's coming to the signal
//! of the send. Between nodes both sides must be in a group at once. So whenever no rank can go on, all the messages that have been
//! sent go in one *round*, with each rank's group at the signal where it stands. The ranks take their groups in that order, and so never deadlock.

use crate::Result;
use crate::comm::joint_recording::tasks::refusal;

/// One message, with the signals at which its sender announces it and its receiver awaits it.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) sender: usize,
    pub(super) receiver: usize,
    pub(super) announced: u32,
    pub(super) awaited: u32,
    pub(super) crosses_nodes: bool,
}

/// Messages between nodes that go together.
pub(super) struct FabricRound {
    /// Their positions among the waits, in order.
    pub(super) messages: Vec<usize>,
    /// For each rank, the signal at which it takes part.
    pub(super) signals: Vec<u32>,
}

/// Every rank must await something at its last signal.
pub(super) fn find_rounds(waits: &[Wait], ranks: usize) -> Result<Vec<FabricRound>> {
    // The next wait of each rank is its last.
    let mut ahead = vec![Vec::new(); ranks];
    waits.iter().enumerate().for_each(|(position, wait)| ahead[wait.receiver].push(position));
    ahead.iter_mut().for_each(|own| own.sort_by_key(|&position| std::cmp::Reverse(waits[position].awaited)));
    let last_waits: Vec<_> = ahead.iter().map(|own| own[0]).collect();
    let stands_at =
        |ahead: &[Vec<usize>], rank: usize| waits[*ahead[rank].last().unwrap_or(&last_waits[rank])].awaited;

    let mut unsent: Vec<_> = (0..waits.len()).filter(|&position| waits[position].crosses_nodes).collect();
    let mut rounds = Vec::new();
    loop {
        let can_pass = |ahead: &[Vec<usize>], position: usize| {
            let Wait { sender, announced, crosses_nodes, .. } = waits[position];
            if crosses_nodes {
                unsent.binary_search(&position).is_err()
            } else {
                stands_at(ahead, sender) >= announced
            }
        };
        while let Some(rank) =
            (0..ranks).find(|&rank| ahead[rank].last().is_some_and(|&next| can_pass(&ahead, next)))
        {
            ahead[rank].pop();
        }
        if ahead.iter().all(Vec::is_empty) {
            return Ok(rounds);
        }
        let signals: Vec<_> = (0..ranks).map(|rank| stands_at(&ahead, rank)).collect();
        let is_announced =
            |position: &mut usize| signals[waits[*position].sender] >= waits[*position].announced;
        let messages: Vec<_> = unsent.extract_if(.., is_announced).collect();
        if messages.is_empty() {
            return Err(refusal("its messages wait for each other unless they can arrive in any order"));
        }
        rounds.push(FabricRound { messages, signals });
    }
}

//! Ranks of one node that each have a context replay a graph each, and the graphs meet in a [`Window`].
//!
//! Every receive has a *slot* in its rank's window. A send is a copy straight into that slot, and then a [flag](flags) for the peer. A receive
//! waits for the flag, and copies out of the slot. A graph is one [line](sequence) of work, so a kernel that waits holds up only what follows
//! it, and the ranks [check](agreement) beforehand that those waits end. A graph is launched only when all ranks are about to launch theirs.

mod agreement;
mod flags;
mod sequence;

use std::sync::Arc;

use parking_lot::Mutex;

use super::kernels::{COPIES, Kernels, MAX_RANKS, MessageCopy};
use super::launcher::Plan;
use crate::comm::{Communicator, Topology, Window};
use crate::order::{Operation, Tally};
use crate::record::Step;
use crate::{Result, Space};
use agreement::Agreement;
use flags::Flags;
pub(super) use flags::flag_kernel;
use sequence::{Half, Item, Sequence};

/// Enough for the halos and sums of most iterations.
const FIRST_WINDOW_BYTES: usize = 1 << 20;

/// The window for one recorder's next recording. Its slots hold nothing between replays, so recordings share it until one needs a larger one.
pub(super) struct Windows {
    topology: Topology,
    space: Space,
    /// With its size.
    latest: Mutex<(Arc<Window>, usize)>,
}

impl Windows {
    /// A collective. It is [`Unsupported`](crate::Error::Unsupported) on all ranks if their kernels cannot reach each other's memory.
    pub(super) async fn new(comm: &Communicator, topology: &Topology, space: Space) -> Result<Self> {
        let window = Window::in_space(comm, topology, space, FIRST_WINDOW_BYTES).await?;
        Ok(Self {
            topology: topology.clone(),
            space,
            latest: Mutex::new((Arc::new(window), FIRST_WINDOW_BYTES)),
        })
    }

    /// A collective.
    async fn with_room(&self, comm: &Communicator, bytes: usize) -> Result<Arc<Window>> {
        let bytes = comm.allgather_value(bytes).await?.into_iter().fold(0, usize::max);
        if bytes > self.latest.lock().1 {
            let window = Window::in_space(comm, &self.topology, self.space, bytes).await?;
            *self.latest.lock() = (Arc::new(window), bytes);
        }
        Ok(self.latest.lock().0.clone())
    }

    /// Plans this rank's steps. It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn plan(&self, comm: &Communicator, steps: &[Step]) -> Result<Plan> {
        let sequence = comm.agree(Sequence::new(&comm.channel, steps)).await?;
        let agreement = Agreement::reach(comm, &sequence).await?;
        let window = self.with_room(comm, sequence.window_bytes).await?;
        // Loading a kernel can wait for running ones, so it is over on all ranks before any waits for another.
        comm.agree(capture(comm, &sequence, &agreement, window).await).await
    }
}

async fn capture(
    comm: &Communicator,
    sequence: &Sequence,
    agreement: &Agreement,
    window: Arc<Window>,
) -> Result<Plan> {
    let Sequence { items, sends, receives, .. } = sequence;
    let runtime = comm.device().runtime();
    let waits_on_queue = runtime.capabilities.waits_for_words;
    let flags = Flags { window: &window, rank: comm.rank(), timeout: comm.timeout(), waits_on_queue };
    let own_slot = |receive: &Half| window.addresses()[comm.rank()] + receive.slot;
    let peers_slot = |send: &Half| window.addresses()[send.peer] + agreement.receive_of(send).slot as usize;

    let mut kernels = Kernels::new(comm.device());
    let mut tally = Tally::default();
    let mut operations = Vec::new();
    for item in items {
        let mut copies = Vec::new();
        match item {
            Item::Local(operation) => operations.push(operation.clone()),
            Item::Put(positions) => {
                for send in positions.iter().map(|&position| &sends[position]) {
                    copies.push(MessageCopy::new(send.address, peers_slot(send), send.bytes, send.rows));
                }
            }
            Item::Get(positions) => {
                for receive in positions.iter().map(|&position| &receives[position]) {
                    copies.push(MessageCopy::new(own_slot(receive), receive.address, receive.bytes, None));
                    tally.from_peers += receive.bytes;
                }
            }
            Item::Reduce(form, positions) => {
                let terms = &receives[positions.clone()];
                let inputs: Vec<_> = terms.iter().map(own_slot).collect();
                operations
                    .push(kernels.allreduce(*form, &inputs, &[terms[0].address], terms[0].bytes).await?);
            }
            &Item::Signal(number) => {
                let raised = sends
                    .iter()
                    .filter(|send| send.signal == number)
                    .fold(0, |all, send| all | 1 << send.peer);
                let mut awaited = [0; MAX_RANKS];
                for receive in receives.iter().filter(|receive| receive.signal == number) {
                    awaited[receive.peer] = agreement.send_of(receive).signal.max(awaited[receive.peer]);
                }
                operations.extend(flags.signal(&mut kernels, number, raised, awaited).await?);
            }
        }
        copies.retain(|copy| copy.bytes() > 0);
        for copies in copies.chunks(COPIES) {
            operations.push(kernels.copies(copies).await?);
        }
    }

    operations.iter().for_each(|operation| operation.add_to(&mut tally));
    let line: Vec<_> =
        (0..operations.len()).map(|position| position.checked_sub(1).into_iter().collect()).collect();
    let operations: Vec<_> = operations.into_iter().map(|operation| (runtime, operation)).collect();
    Ok(Plan { graph: Operation::capture_branches(runtime, &operations, &line)?, tally, _kept: window })
}

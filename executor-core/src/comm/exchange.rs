//! A repeated exchange with a fixed set of neighbours.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Communicator;
use super::channel::{Channel, Piece, consecutive};
use super::post::{Direction, Post};
use crate::backend::Access;
use crate::backend::bytes_of;
use crate::error::ensure;
use crate::order::{Lane, LaneRole, Span, Storage};
use crate::record::call_as_one_step;
use crate::{Element, Request, Result, View, ViewMut};

/// An all-to-all-v that talks only to the ranks it names, and owns its staging, so that it never allocates.
///
/// Starting it is a collective: every rank starts it, even one with no neighbours.
pub struct Exchange<T> {
    plan: Arc<Plan>,
    element: PhantomData<T>,
}

/// Recordings share it.
struct Plan {
    channel: Arc<Channel>,
    sends: Vec<Piece>,
    receives: Vec<Piece>,
    /// Rounds take them in turn.
    slots: Vec<Slot>,
    rounds: AtomicUsize,
}

/// The staging of one round. Rounds that share it must follow each other anyway, so its copies have queues of their
/// own, where they can wait on the device for the kernels before them and hold up nothing else.
struct Slot {
    outgoing: (Storage, Arc<Lane>),
    incoming: (Storage, Arc<Lane>),
}

impl<T: Element> Exchange<T> {
    /// Plans to send consecutive runs of elements as `sends` lists them by (rank, count), and to receive likewise.
    ///
    /// Up to `in_flight` rounds make progress at once. More can be started, and each then waits for the round that
    /// many before it.
    pub fn new(
        comm: &Communicator,
        sends: &[(usize, usize)],
        receives: &[(usize, usize)],
        in_flight: usize,
    ) -> Result<Self> {
        ensure!(in_flight > 0, "an exchange needs at least one round in flight");
        let channel = comm.channel.clone();
        let lay_out = |runs: &[(usize, usize)]| {
            runs.iter().try_for_each(|&(peer, _)| channel.check_peer(peer))?;
            let bytes = bytes_of::<T>(runs.iter().fold(0usize, |total, run| total.saturating_add(run.1)))?;
            ensure!(isize::try_from(bytes).is_ok(), "the runs {runs:?} exceed the address space");
            Ok((consecutive(runs.iter().map(|&(peer, count)| (peer, count * size_of::<T>()))), bytes))
        };
        let (sends, send_bytes) = lay_out(sends)?;
        let (receives, receive_bytes) = lay_out(receives)?;
        let half = |bytes, name| -> Result<_> {
            Ok((channel.staging(bytes)?, Lane::new(channel.device.runtime(), LaneRole::Serial, name)?))
        };
        let slot = |_| {
            Ok(Slot { outgoing: half(send_bytes, "outgoing")?, incoming: half(receive_bytes, "incoming")? })
        };
        let slots = (0..in_flight).map(slot).collect::<Result<_>>()?;
        Ok(Self {
            plan: Arc::new(Plan { channel, sends, receives, slots, rounds: AtomicUsize::new(0) }),
            element: PhantomData,
        })
    }

    /// Starts one round. The request resolves when `receive` is filled and the transport has taken the sends.
    pub fn start<'a>(
        &mut self,
        send: impl Into<View<'a, T>>,
        receive: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let send = send.into();
        let receive = receive.into().0;
        let Slot { outgoing: (outgoing, _), incoming: (incoming, _) } = &self.plan.slots[0];
        let planned = [outgoing, incoming].map(|staging| staging.span().bytes / size_of::<T>());
        let given = [send.len(), receive.len()];
        ensure!(
            given == planned,
            "an exchange planned to send and receive {planned:?} elements got {given:?}"
        );
        let uses = [(send.span, Access::Read), (receive.span, Access::Overwrite)];
        let runtime = self.plan.channel.device.runtime();
        call_as_one_step(runtime, &self.plan, uses, |plan: &Arc<Plan>, [send, receive]: [Span<'_>; 2]| {
            plan.start::<T>(send, receive)
        })
    }
}

impl Plan {
    fn start<T>(&self, send: Span<'_>, receive: Span<'_>) -> Result<Request> {
        let channel = &self.channel;
        channel.check(&[send, receive])?;
        let slot = &self.slots[self.rounds.fetch_add(1, Ordering::Relaxed) % self.slots.len()];
        let Slot { outgoing: (outgoing, outbound), incoming: (incoming, inbound) } = slot;

        let tag = channel.collective_tag("exchange", format_args!(" of {}", std::any::type_name::<T>()));
        let post = |direction, memory, pieces| {
            let mut post = Post::new(direction, memory, tag, pieces);
            post.placement = channel.device.runtime().beside_caller();
            channel.post(post)
        };
        let mut nodes = [None, None];
        if !self.sends.is_empty() {
            if !send.is_on_host() {
                outbound.copy(send, outgoing.span())?;
            }
            nodes[1] = Some(post(
                Direction::Send,
                if send.is_on_host() { send } else { outgoing.span() },
                &self.sends,
            )?);
        }
        if !self.receives.is_empty() {
            nodes[0] = Some(if receive.is_on_host() {
                post(Direction::Receive, receive, &self.receives)?
            } else {
                post(Direction::Receive, incoming.span(), &self.receives)?;
                inbound.copy(incoming.span(), receive)?
            });
        }
        Ok(Request::of(nodes.into_iter().flatten()))
    }
}

impl<T> fmt::Debug for Exchange<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange")
            .field("sends", &self.plan.sends)
            .field("receives", &self.plan.receives)
            .finish()
    }
}

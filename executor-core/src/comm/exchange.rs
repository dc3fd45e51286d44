//! A repeated exchange with a fixed set of neighbours.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Communicator;
use super::channel::{Channel, Piece, consecutive};
use super::direct::{Inlet, Rooms};
use super::joint_recording::{Gather, Pattern};
use super::post::{Direction, Post};
use crate::backend::Access;
use crate::backend::bytes_of;
use crate::error::ensure;
use crate::order::{Lane, LaneRole, Node, Span, Storage};
use crate::record::call_as_one_step;
use crate::{Element, Request, Result, View, ViewMut};

/// An all-to-all-v that talks only to the ranks it names, and owns the memory that its messages need on their way, so that its rounds take none from the device's pool.
/// Between processes, a long message does take some if it is staged or finds its buffer in use.
///
/// Starting it is a collective: every rank starts it, even one with no neighbours.
///
/// ```
/// use wakeline_core::comm::{Exchange, InProcess};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = (0..3).map(|_| wakeline_reference::open()).collect::<Result<_, _>>()?;
/// let received = InProcess::new().run(devices, async |comm| {
///     // Each rank of a ring passes one element to the next.
///     let next = (comm.rank() + 1) % 3;
///     let previous = (comm.rank() + 2) % 3;
///     let mut exchange = Exchange::new(&comm, &[(next, 1)], &[(previous, 1)], 1)?;
///
///     let queue = comm.device().queue()?;
///     let own = queue.upload_new(vec![comm.rank() as u32])?;
///     let mut halo = comm.device().alloc(1)?;
///     exchange.start(&own, &mut halo)?;
///     queue.download(&halo)?.await.map(|values| values[0])
/// })?;
/// assert_eq!(received, [2, 0, 1]);
/// # Ok(()) }
/// ```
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

/// What one round uses.
struct Slot {
    outgoing: Outgoing,
    incoming: Incoming,
}

enum Outgoing {
    /// With the latest post of this slot.
    Direct(Arc<Rooms>, Mutex<Option<Arc<Node>>>),
    Staged(Staging),
}

enum Incoming {
    Direct(Inlet),
    Staged(Staging),
}

/// Rounds that share staging must follow each other anyway, so its copies have a queue of their own, where they can wait on the
/// device for the kernels before them and hold up nothing else.
struct Staging {
    memory: Storage,
    lane: Arc<Lane>,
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
        let runtime = channel.device.runtime();
        let staging = |bytes, name| -> Result<_> {
            Ok(Staging { memory: channel.staging(bytes)?, lane: Lane::new(runtime, LaneRole::Serial, name)? })
        };
        // As many rounds again can be matched, and be waiting for their receivers' buffers.
        let waiting = in_flight.saturating_mul(2);
        let can_lend = channel.can_lend(send_bytes.saturating_mul(waiting), &sends);
        let rooms = can_lend.then(|| Rooms::new(runtime, waiting, send_bytes.max(1))).transpose()?;
        let slot = |_| {
            let outgoing = match &rooms {
                Some(rooms) => Outgoing::Direct(rooms.clone(), Mutex::default()),
                None => Outgoing::Staged(staging(send_bytes, "outgoing")?),
            };
            let incoming = if channel.is_direct(&receives) {
                Incoming::Direct(Inlet::default())
            } else {
                Incoming::Staged(staging(receive_bytes, "incoming")?)
            };
            Ok(Slot { outgoing, incoming })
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
        self.start_round(send.into(), receive.into().0, None)
    }

    /// The same for a `send` that the last work on it has filled with the listed `rows` of `from`, which have `width` elements each. In a
    /// [joint recording](super::JointRecorder) that is planned, those rows go straight into the peers' memory. That work is then left out, and
    /// `send` stays as it is.
    ///
    /// # Safety
    ///
    /// Every listed row lies within `from`, in every replay too, and nothing else reads what that work writes.
    pub unsafe fn start_gathered<'a>(
        &mut self,
        from: impl Into<View<'a, T>>,
        width: usize,
        rows: impl Into<View<'a, u32>>,
        send: impl Into<View<'a, T>>,
        receive: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let from = from.into().span;
        let rows = rows.into();
        let send = send.into();
        ensure!(
            rows.len().checked_mul(width) == Some(send.len()),
            "{} rows of {width} elements do not fill a buffer of {}",
            rows.len(),
            send.len()
        );
        self.plan.channel.check(&[from, rows.span])?;
        let row_bytes = width.saturating_mul(size_of::<T>());
        let has_whole_rows = (1..=u32::MAX as usize).contains(&row_bytes)
            && self.plan.sends.iter().all(|(_, range)| range.len().is_multiple_of(row_bytes));
        let gather = || Gather { from: from.owned(), rows: rows.span.owned(), row_bytes };
        self.start_round(send, receive.into().0, has_whole_rows.then(gather))
    }

    fn start_round(
        &mut self,
        send: View<'_, T>,
        receive: View<'_, T>,
        gather: Option<Gather>,
    ) -> Result<Request> {
        let planned = [&self.plan.sends, &self.plan.receives]
            .map(|pieces| pieces.last().map_or(0, |(_, range)| range.end / size_of::<T>()));
        let given = [send.len(), receive.len()];
        ensure!(
            given == planned,
            "an exchange planned to send and receive {planned:?} elements got {given:?}"
        );
        let uses = [(send.span, Access::Read), (receive.span, Access::Overwrite)];
        let Plan { channel, sends, receives, .. } = &*self.plan;
        let pattern = || {
            let id = channel.collective_id("exchange");
            let messages =
                Pattern::messages(channel, id, Some((send.span, sends)), Some((receive.span, receives)));
            Arc::new(messages.gathering(gather)) as _
        };
        call_as_one_step(
            channel.device.runtime(),
            &self.plan,
            uses,
            pattern,
            |plan: &Arc<Plan>, [send, receive]: [Span<'_>; 2]| plan.start::<T>(send, receive),
        )
    }
}

impl Plan {
    fn start<T>(&self, send: Span<'_>, receive: Span<'_>) -> Result<Request> {
        let channel = &self.channel;
        channel.check(&[send, receive])?;
        let slot = &self.slots[self.rounds.fetch_add(1, Ordering::Relaxed) % self.slots.len()];
        let tag = channel.collective_tag("exchange", format_args!(" of {}", std::any::type_name::<T>()));
        let placement = channel.device.runtime().beside_caller();
        let post = |direction, memory, pieces| {
            let mut post = Post::new(direction, memory, tag, pieces);
            post.placement = placement;
            channel.post(post)
        };

        let sent = match &slot.outgoing {
            _ if self.sends.is_empty() => Request::of([]),
            _ if send.is_on_host() => Request::of([post(Direction::Send, send, &self.sends)?]),
            Outgoing::Direct(rooms, latest) => {
                let earlier = latest.lock().clone();
                let nodes = channel.lend(send, earlier, Some(rooms.clone()), tag, &self.sends, placement)?;
                *latest.lock() = Some(nodes[0].clone());
                Request::of(nodes)
            }
            Outgoing::Staged(Staging { memory, lane }) => {
                channel.stage(lane, send, memory.span())?;
                Request::of([post(Direction::Send, memory.span(), &self.sends)?])
            }
        };
        let received = match &slot.incoming {
            _ if self.receives.is_empty() => return Ok(sent),
            _ if receive.is_on_host() => post(Direction::Receive, receive, &self.receives)?,
            Incoming::Direct(inlet) => {
                channel.receive_directly(receive, Some(inlet), tag, &self.receives, placement)?
            }
            Incoming::Staged(Staging { memory, lane }) => {
                post(Direction::Receive, memory.span(), &self.receives)?;
                channel.stage(lane, memory.span(), receive)?
            }
        };
        Ok(Request::of([received]).and(sent))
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

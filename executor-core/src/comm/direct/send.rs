//! The sending side of a direct message.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures::future::select;

use super::{FinishOnDrop, Parcel, Source};
use crate::backend::{Access, Place, Space};
use crate::comm::Message;
use crate::comm::channel::{Channel, Piece, Tag};
use crate::comm::post::{Direction, Half, Post};
use crate::host::Placement;
use crate::order::{Allocation, Body, Dependencies, Held, Node, Operation, Span, Stage, Work, WorkKind};
use crate::{Request, Result};

/// The unfinished sends of a rank may keep one part in this many of its device's memory. Later ones are buffered on the host.
const MEMORY_SHARE: u64 = 16;

/// The bytes of device memory that a rank's unfinished sends keep. It orders nothing.
#[derive(Clone, Default)]
pub(in crate::comm) struct Outstanding(Arc<AtomicUsize>);

/// Some of those bytes.
struct Share(Outstanding, usize);

impl Outstanding {
    fn add(&self, bytes: usize) -> Arc<Share> {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Share(self.clone(), bytes))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// Memory of the caller's in which a send is buffered. Sends that share it take turns.
#[derive(Clone)]
struct Room {
    place: Place,
    allocation: Arc<Allocation>,
    turn: Arc<FinishOnDrop>,
}

/// A send whose buffer is lent.
struct Loan {
    channel: Arc<Channel>,
    /// It stands for the send among the buffer's readers, and ends when `source` is dropped everywhere.
    node: Arc<Node>,
    source: Arc<Source>,
    parcels: Vec<Weak<Parcel>>,
    room: Option<Room>,
    /// The device has no memory to spare for sends that wait.
    is_short_of_memory: bool,
}

impl Channel {
    /// Sends pieces of a device buffer with no staging. If it must be buffered, that is in `room` if there is one, which is as large.
    pub(in crate::comm) fn lend(
        self: &Arc<Self>,
        from: Span<'_>,
        room: Option<Span<'_>>,
        tag: Tag,
        to: &[Piece],
        placement: Placement,
    ) -> Result<Request> {
        let runtime = self.device.runtime();
        let describe = || "a send".to_owned();
        let body = Body::Host { kind: WorkKind::Loan, describe: &describe };
        let Held { node, after, .. } =
            runtime.submit(&Work { uses: &[(from, Access::Read)], inputs: &[], body })?;
        let mut guards: Vec<Arc<dyn Send + Sync>> = vec![Arc::new(FinishOnDrop(node.clone()))];

        let mut earlier_turns = Dependencies::default();
        let mut take_turn = |span: Span<'_>| -> Result<Room> {
            let held = runtime.submit_to_host(&[(span, Access::Overwrite)], &[], &describe)?;
            earlier_turns = held.after;
            let turn = Arc::new(FinishOnDrop(held.node));
            guards.push(turn.clone());
            Ok(Room { place: span.place(), allocation: span.allocation().clone(), turn })
        };
        let room = room.map(&mut take_turn).transpose()?;

        let outstanding = &self.traffic.outstanding;
        let is_short_of_memory = runtime.budget(Space::Device).is_some()
            || outstanding.0.load(Ordering::Relaxed) > self.spare_bytes();
        guards.push(outstanding.add(from.bytes));
        let source = Arc::new(Source {
            place: from.place(),
            start: 0,
            writers: after.nodes().cloned().collect(),
            lane: Some(self.outbound.clone()),
            memory: from.allocation().clone(),
            _guards: guards,
        });
        let mut parcels = Vec::new();
        let mut halves = Vec::new();
        for (_, range) in to {
            let parcel = (!range.is_empty()).then(|| Parcel::new(range.start, range.len(), source.clone()));
            parcels.extend(parcel.as_ref().map(Arc::downgrade));
            halves.push(parcel.map_or(Half::Message(Message::NONE), Half::Parcel));
        }

        // The post waits for this, unless it has come already. That spares it a change of thread.
        let is_writable = earlier_turns.nodes().all(|turn| turn.has_reached(Stage::Done));
        let is_ready = is_writable && after.are_issued() && after.inputs().is_ok();
        let ready = (!is_ready).then(|| Node::external(WorkKind::Other));
        if let Some(ready) = &ready {
            runtime.describe(ready, if is_writable { &after } else { &earlier_turns }, describe);
        }
        let mut post = Post::direct(Direction::Send, halves, tag, to);
        post.inputs = ready.as_slice();
        post.placement = placement;
        let post = self.post(post)?;

        let sent = Node::external(WorkKind::Other);
        runtime.describe(&sent, &after, describe);
        self.traffic.enter(&sent);
        let request = Request::of([post.clone(), sent.clone()]);
        let loan = Loan { channel: self.clone(), node, source, parcels, room, is_short_of_memory };
        runtime.spawn(placement, async move {
            if let Some(ready) = ready {
                // An earlier turn cannot fail.
                let _ = earlier_turns.done().await;
                after.issued().await;
                ready.finish_like(&after.inputs());
            }
            let written = after.done().await.map_err(|failure| failure.error().clone());
            sent.finish(loan.end(written, &post).await);
        });
        Ok(request)
    }

    /// How much device memory the rank's sends may keep.
    fn spare_bytes(&self) -> usize {
        usize::try_from(self.device.info().capabilities.memory_bytes / MEMORY_SHARE).unwrap_or(usize::MAX)
    }

    /// The kind of memory in which a send of this size is buffered.
    pub(in crate::comm) fn buffering_space(&self, bytes: usize) -> Space {
        let fits = self.device.budget(Space::Device).is_none() && bytes <= self.spare_bytes();
        if fits { Space::Device } else { Space::Pinned }
    }
}

impl Loan {
    /// Sees to it that the buffer comes back, once the work that writes it has ended with `written`.
    async fn end(self, written: Result<()>, post: &Arc<Node>) -> Result<()> {
        let mut outcome = written;
        if outcome.is_ok() && !self.waiting().is_empty() {
            if !self.is_short_of_memory {
                // After the post, a parcel waits only if it is small and was accepted unmatched, or if its receiver's buffer is not free.
                select(post.reached(Stage::Done), self.node.wanted()).await;
            }
            outcome = self.buffer().await;
        }
        let outcome = outcome.map_err(|error| self.channel.poison(error));
        if let Err(error) = &outcome {
            self.waiting().iter().for_each(|parcel| parcel.redirect(Err(error.clone())));
        }
        let node = self.node.clone();
        drop(self);
        node.reached(Stage::Done).await;
        outcome
    }

    /// The parcels that their receivers cannot take now.
    fn waiting(&self) -> Vec<Arc<Parcel>> {
        self.parcels.iter().filter_map(Weak::upgrade).filter(|parcel| parcel.offer()).collect()
    }

    /// Copies the parcels that are still waiting aside.
    async fn buffer(&self) -> Result<()> {
        let parcels = self.waiting();
        let Some(start) = parcels.iter().map(|parcel| parcel.start).min() else { return Ok(()) };
        let bytes = parcels.iter().map(|parcel| parcel.start + parcel.bytes - start).fold(0, usize::max);
        let Channel { device, outbound, traffic, .. } = &*self.channel;
        let runtime = device.runtime();

        let (place, allocation, guard): (_, _, Arc<dyn Send + Sync>) = match self.room.clone() {
            Some(Room { place, allocation, turn }) => (place, allocation, turn),
            None => {
                let is_on_device =
                    !self.is_short_of_memory && self.channel.buffering_space(bytes) == Space::Device;
                let on_device = is_on_device.then(|| Allocation::new(runtime, Space::Device, bytes).ok());
                let allocation =
                    on_device.flatten().map_or_else(|| Allocation::new(runtime, Space::Pinned, bytes), Ok)?;
                let share =
                    traffic.outstanding.add(if allocation.space == Space::Device { bytes } else { 0 });
                (allocation.place(0), Arc::new(allocation), share)
            }
        };
        self.channel.count_staging(allocation.space, bytes);
        let copy =
            outbound.issue_untracked(&[], &[], &Operation::copy(self.source.place.plus(start), place, bytes));
        copy.reached(Stage::Done).await;
        copy.outcome()?;

        let source = Arc::new(Source {
            place,
            start,
            writers: Vec::new(),
            lane: (allocation.space == Space::Device).then(|| outbound.clone()),
            memory: allocation,
            _guards: vec![guard],
        });
        parcels.iter().for_each(|parcel| parcel.redirect(Ok(source.clone())));
        Ok(())
    }
}

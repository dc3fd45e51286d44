//! The sending side of a direct message.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::{join, select};

use super::rooms::{Room, Rooms};
use super::{FinishOnDrop, PATIENCE, Parcel, Source};
use crate::Result;
use crate::backend::{Access, Space};
use crate::comm::Message;
use crate::comm::channel::{Channel, Piece, Tag};
use crate::comm::post::{Direction, Half, Post};
use crate::host::{Placement, Timer};
use crate::order::{Body, Held, Node, Operation, Span, Stage, Work, WorkKind};

/// The unfinished messages of a rank may keep one part in this many of its device's memory. Later ones are staged.
const MEMORY_SHARE: u64 = 8;

/// The bytes of device memory that a rank's unfinished messages keep. It orders nothing.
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

/// A send whose buffer is lent.
struct Loan {
    channel: Arc<Channel>,
    /// It stands for the send among the buffer's readers, and ends when `source` is dropped everywhere.
    node: Arc<Node>,
    /// It ends with the loan. Somebody who waits for the send [wants](Node::wanted) it.
    sent: Arc<Node>,
    source: Weak<Source>,
    parcels: Vec<Weak<Parcel>>,
    rooms: Option<Arc<Rooms>>,
}

impl Channel {
    /// Whether a send of this size may keep device memory until its peer takes it. Under a budget none may, since the memory of a dropped
    /// buffer must come back with no peer's help.
    pub(in crate::comm) fn can_lend(&self, bytes: usize, to: &[Piece]) -> bool {
        self.is_direct(to) && self.can_keep(bytes)
    }

    /// Counts device memory that a message keeps, for as long as the result lives. `None` if it may keep none.
    pub(super) fn keep(&self, bytes: usize) -> Option<Arc<dyn Send + Sync>> {
        self.can_keep(bytes).then(|| self.traffic.outstanding.add(bytes) as _)
    }

    fn can_keep(&self, bytes: usize) -> bool {
        let kept = self.traffic.outstanding.0.load(Ordering::Relaxed).saturating_add(bytes);
        self.device.budget(Space::Device).is_none()
            && kept as u64 <= self.device.info().capabilities.memory_bytes / MEMORY_SHARE
    }

    /// Sends pieces of a device buffer with no staging, once `earlier` is done. If it must be buffered, that is in `rooms` if there are any.
    /// Returns its post, and a node that is done when the buffer is free.
    pub(in crate::comm) fn lend(
        self: &Arc<Self>,
        from: Span<'_>,
        earlier: Option<Arc<Node>>,
        rooms: Option<Arc<Rooms>>,
        tag: Tag,
        to: &[Piece],
        placement: Placement,
    ) -> Result<[Arc<Node>; 2]> {
        let runtime = self.device.runtime();
        let describe = || "a send".to_owned();
        let body = Body::Host { kind: WorkKind::Loan, describe: &describe };
        let Held { node, after, .. } =
            runtime.submit(&Work { uses: &[(from, Access::Read)], inputs: earlier.as_slice(), body })?;
        // An exchange may be older than the budget. It then gives the buffer back at once.
        if self.device.budget(Space::Device).is_some() {
            node.watch();
        }
        let source = Arc::new(Source {
            place: from.place(),
            start: 0,
            writers: after.nodes().cloned().collect(),
            lane: Some(self.outbound.clone()),
            memory: from.allocation().clone(),
            _guards: vec![Arc::new(FinishOnDrop(node.clone())), self.traffic.outstanding.add(from.bytes)],
        });
        let mut parcels = Vec::new();
        let mut halves = Vec::new();
        for (_, range) in to {
            let parcel = (!range.is_empty()).then(|| Parcel::new(range.start, range.len(), source.clone()));
            parcels.extend(parcel.as_ref().map(Arc::downgrade));
            halves.push(parcel.map_or(Half::Message(Message::NONE), Half::Parcel));
        }

        // The post waits for this, unless it has come already. That spares it a change of thread.
        let is_ready = after.are_issued() && after.inputs().is_ok();
        let ready = (!is_ready).then(|| Node::external(WorkKind::Other));
        if let Some(ready) = &ready {
            runtime.describe(ready, &after, describe);
        }
        let mut post = Post::direct(Direction::Send, halves, tag, to);
        post.inputs = ready.as_slice();
        post.placement = placement;
        let post = self.post(post)?;

        let sent = Node::external(WorkKind::Loan);
        runtime.describe(&sent, &after, describe);
        self.traffic.enter(&sent);
        let nodes = [post.clone(), sent.clone()];
        let loan =
            Loan { channel: self.clone(), node, sent, source: Arc::downgrade(&source), parcels, rooms };
        runtime.spawn(placement, async move {
            if let Some(ready) = ready {
                after.issued().await;
                ready.finish_like(&after.inputs());
            }
            let written = after.done().await.map_err(|failure| failure.error().clone());
            // The loan must not end before the work that it follows, even if the post has failed.
            drop(source);
            loan.sent.finish(loan.end(written, &post).await);
        });
        Ok(nodes)
    }
}

impl Loan {
    /// Sees to it that the buffer comes back, once the work that writes it has ended with `written`.
    async fn end(&self, written: Result<()>, post: &Arc<Node>) -> Result<()> {
        let mut outcome = written;
        if outcome.is_ok() && !self.waiting().is_empty() {
            // After the post, a parcel waits only if it is small and was accepted unmatched, or if its receiver's buffer is not free.
            let is_awaited = async {
                join(post.reached(Stage::Done), self.sent.wanted()).await;
                if self.waiting().iter().all(|parcel| parcel.is_about_to_be_taken()) {
                    // A simulation's order must not depend on a clock, and there all work that is running ends.
                    let is_simulated = self.channel.device.runtime().takes_turns;
                    Timer::new(Instant::now(), if is_simulated { Duration::MAX } else { PATIENCE }).await;
                }
            };
            select(pin!(is_awaited), self.node.wanted()).await;
            outcome = self.buffer().await;
        }
        let outcome = outcome.map_err(|error| self.channel.poison(error));
        if let Err(error) = &outcome {
            self.waiting().iter().for_each(|parcel| parcel.redirect(Err(error.clone())));
        }
        self.node.reached(Stage::Done).await;
        outcome
    }

    /// The parcels that their receivers cannot take now.
    fn waiting(&self) -> Vec<Arc<Parcel>> {
        self.parcels.iter().filter_map(Weak::upgrade).filter(|parcel| parcel.offer()).collect()
    }

    /// Copies the parcels that are still waiting aside.
    async fn buffer(&self) -> Result<()> {
        let parcels = self.waiting();
        let start = parcels.iter().map(|parcel| parcel.start).min();
        let Some((start, lent)) = start.zip(self.source.upgrade()) else { return Ok(()) };
        let bytes = parcels.iter().map(|parcel| parcel.start + parcel.bytes - start).fold(0, usize::max);
        let Channel { device, outbound, traffic, .. } = &*self.channel;
        let Room { place, space, owner } = match &self.rooms {
            Some(rooms) => rooms.take(bytes),
            None => Room::allocate(device.runtime(), bytes)?,
        };
        let is_on_device = space == Space::Device;
        let share = traffic.outstanding.add(if is_on_device { bytes } else { 0 });

        self.channel.count_staging(space, bytes);
        let copy = outbound.issue_untracked(&[], &[], &Operation::copy(lent.place.plus(start), place, bytes));
        copy.keep((owner.clone(), lent.memory.clone()));
        copy.reached(Stage::Done).await;
        copy.outcome()?;

        let lane = is_on_device.then(|| outbound.clone());
        let source =
            Arc::new(Source { place, start, writers: Vec::new(), lane, memory: owner, _guards: vec![share] });
        parcels.iter().for_each(|parcel| parcel.redirect(Ok(source.clone())));
        Ok(())
    }
}

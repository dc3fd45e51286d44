//! The receiving side of a direct message.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;
use std::{ptr, slice};

use futures::future::select;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::{FinishOnDrop, PATIENCE, Parcel, Source};
use crate::backend::{Access, Place};
use crate::comm::channel::{Channel, Piece, Tag};
use crate::comm::post::{Direction, Half, Post, describe};
use crate::host::{Placement, Timer};
use crate::order::{Allocation, Body, Lane, LaneRole, Node, Operation, Span, Stage, Work, WorkKind};
use crate::{Error, Result};

/// Collects the parcels of one receive, and copies each into the buffer as soon as it can.
pub(super) struct Receipt {
    lane: Arc<Lane>,
    /// No other receive uses the queue, so this one's last copy can wait there for its sender's work, and hold up nothing.
    has_own_lane: bool,
    buffer: Place,
    /// The buffer's memory and its offset there, if another process may write it. While this holds it, no queue's next allocation can.
    memory: Option<(Arc<Allocation>, usize)>,
    /// The earlier work on the buffer. It ends before any copy is issued, since a copy keeps the sender's buffer from the sender's own work.
    follows: Vec<Arc<Node>>,
    /// Taken before a parcel's lock, and held while the copies are issued.
    state: Mutex<State>,
    /// Wakes the receive's task when `arrived` is empty.
    emptied: AtomicWaker,
}

#[derive(Default)]
struct State {
    /// The parcels that are matched and not yet taken, each with its offset in the buffer.
    arrived: Vec<(usize, Arc<Parcel>)>,
    /// How many parcels with any bytes are not yet taken, matched or not.
    missing: usize,
    copies: Vec<Arc<Node>>,
    failure: Option<Error>,
    /// The receive is over, and nothing may write the buffer.
    is_closed: bool,
}

/// The part of a device buffer that one peer's message fills.
pub(in crate::comm) struct Destination {
    receipt: Arc<Receipt>,
    offset: usize,
    pub(in crate::comm) bytes: usize,
}

/// A queue that one receive at a time has to itself, with the latest that had it. The first makes it.
#[derive(Default)]
pub(in crate::comm) struct Inlet(Mutex<Option<(Arc<Lane>, Arc<Node>)>>);

impl Channel {
    /// Receives pieces that cover a device buffer, with no staging. The node is done when they have arrived there.
    ///
    /// Given an `inlet`, it is posted when the last receive through that is done. Otherwise it takes the channel's, if that is free.
    pub(in crate::comm) fn receive_directly(
        self: &Arc<Self>,
        to: Span<'_>,
        inlet: Option<&Inlet>,
        tag: Tag,
        from: &[Piece],
        placement: Placement,
    ) -> Result<Arc<Node>> {
        let runtime = self.device.runtime();
        let mut latest = inlet.unwrap_or(&self.inlet).0.lock();
        let (lane, earlier, has_own_lane) = match latest.clone() {
            None => (Lane::new(runtime, LaneRole::Staging, "incoming")?, None, true),
            Some((lane, last)) if last.has_reached(Stage::Done) => (lane, None, true),
            Some((lane, last)) if inlet.is_some() => (lane, Some(last), true),
            Some(_) => (self.inbound.clone(), None, false),
        };
        let lane = &lane;
        let describe =
            || format!("the {}", describe(Direction::Receive, tag, from.iter().map(|piece| piece.0)));
        // Another process may go on writing the buffer after the receive has failed.
        let has_link = self.link().is_some();
        let kind = if has_link { WorkKind::Receive } else { WorkKind::Other };
        let body = Body::Reserved { lane, kind, describe: &describe };
        // Its copy is not on our queue, so it must wait for the earlier work there too.
        let users = if has_link { to.users() } else { Vec::new() };
        let mut held = runtime.submit(&Work { uses: &[(to, Access::Overwrite)], inputs: &[], body })?;
        let node = held.node.clone();
        if has_own_lane {
            *latest = Some((lane.clone(), node.clone()));
        }
        drop(latest);
        let overrun = held.overrun.take();
        let missing = from.iter().filter(|(_, range)| !range.is_empty()).count();
        let receipt = Arc::new(Receipt {
            lane: lane.clone(),
            has_own_lane,
            buffer: to.place(),
            memory: has_link.then(|| (to.allocation().clone(), to.offset)),
            follows: held.after.nodes().cloned().chain(users).collect(),
            state: Mutex::new(State { missing, ..State::default() }),
            emptied: AtomicWaker::new(),
        });

        let destination = |(_, range): &Piece| {
            Half::Destination(Destination {
                receipt: receipt.clone(),
                offset: range.start,
                bytes: range.len(),
            })
        };
        let mut post = Post::direct(Direction::Receive, from.iter().map(destination).collect(), tag, from);
        post.follows = earlier;
        post.placement = placement;
        post.on_behalf_of = Some(node.clone());
        let post = self.post(post);

        // No tail stands for it when the lane is dropped.
        node.watch();
        let channel = self.clone();
        runtime.spawn(placement, async move {
            let outcome = receipt.fill(post).await.map_err(|error| channel.poison(error));
            let copies = receipt.close();
            drop(receipt);
            held.issue_after(&copies, outcome);
        });
        lane.after_submitting(overrun);
        Ok(node)
    }
}

impl Receipt {
    /// Resolves when all the copies have been issued, or with the first failure. By then the earlier work on the buffer is done.
    async fn fill(&self, post: Result<Arc<Node>>) -> Result<()> {
        self.free().await;
        let post = post?;
        post.reached(Stage::Issued).await;
        self.pull();
        post.reached(Stage::Done).await;
        post.outcome()?;
        // What is left has writers that are still running. Its sender offers it again when they have ended.
        poll_fn(|cx| {
            self.emptied.register(cx.waker());
            let state = self.state.lock();
            if state.arrived.is_empty() {
                Poll::Ready(state.failure.clone().map_or(Ok(()), Err))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// Resolves when the earlier work on the buffer is done.
    async fn free(&self) {
        for earlier in &self.follows {
            earlier.reached(Stage::Done).await;
        }
    }

    pub(super) fn is_nearly_free(&self) -> bool {
        self.lane.can_follow(&self.follows)
    }

    /// Lets go of all parcels, and returns the copies.
    fn close(&self) -> Vec<Arc<Node>> {
        let closed = State { is_closed: true, ..State::default() };
        let state = std::mem::replace(&mut *self.state.lock(), closed);
        state.copies
    }

    /// If the buffer is free, issues the copy of each parcel that has been written, and of the last if the queue may wait for that. Any thread
    /// may call it.
    pub(super) fn pull(&self) {
        if !are_done(&self.follows) {
            return;
        }
        let runtime = self.lane.runtime();
        let mut taken = Vec::new();
        let mut last_copy = None;
        let mut state = self.state.lock();
        while let Some((offset, parcel, source)) = self.take_next(&mut state) {
            match source {
                Err(error) => _ = state.failure.get_or_insert(error),
                Ok(source) => {
                    let copy =
                        Operation::copy(parcel.place_in(&source), self.buffer.plus(offset), parcel.bytes);
                    let copy = self.lane.issue_untracked(&[], &source.writers, &copy);
                    let counts = &runtime.counts;
                    if source.lane.is_some() { &counts.bytes_from_peers } else { &counts.bytes_staged }
                        .add(parcel.bytes);
                    // After a fault nothing proves that the copy has ended, and the node leaks this.
                    copy.keep(source.memory.clone());
                    state.copies.push(copy.clone());
                    last_copy = Some(copy);
                    taken.push(source);
                }
            }
        }
        let is_empty = state.arrived.is_empty();
        drop(state);

        if let Some(copy) = last_copy.filter(|copy| !copy.has_reached(Stage::Done)) {
            // The marker is recorded now, before other messages' waits can come between.
            copy.watch();
            runtime.spawn(Placement::Progress, async move {
                copy.reached(Stage::Done).await;
                drop(taken);
            });
        }
        if is_empty {
            self.emptied.wake();
        }
    }

    /// Removes a parcel whose copy can be issued, and returns it with its offset and its source.
    fn take_next(&self, state: &mut State) -> Option<(usize, Arc<Parcel>, Result<Arc<Source>>)> {
        let may_wait = self.has_own_lane && state.missing == 1;
        let is_ready = |source: &mut Result<Arc<Source>>| match source {
            Ok(source) if may_wait => self.lane.can_follow(&source.writers),
            Ok(source) => are_done(&source.writers),
            Err(_) => true,
        };
        let mut arrived = state.arrived.iter().enumerate();
        let (index, source) = arrived
            .find_map(|(index, (_, parcel))| Some((index, parcel.source.lock().take_if(is_ready)?)))?;
        let (offset, parcel) = state.arrived.remove(index);
        state.missing -= 1;
        Some((offset, parcel, source))
    }
}

fn are_done(nodes: &[Arc<Node>]) -> bool {
    nodes.iter().all(|node| node.has_reached(Stage::Done))
}

impl Destination {
    /// Takes a parcel of its size. The caller must [`pull`](Self::pull), unless it is posting the receive.
    pub(in crate::comm) fn accept(&self, parcel: Arc<Parcel>) {
        let mut state = self.receipt.state.lock();
        if !state.is_closed && parcel.bytes > 0 {
            parcel.receipt.get_or_init(|| Arc::downgrade(&self.receipt));
            state.arrived.push((self.offset, parcel));
        }
    }

    /// Issues the copies that can be issued.
    pub(in crate::comm) fn pull(&self) {
        self.receipt.pull();
    }

    /// Takes memory of its size that has been written, and copies it when the buffer is free.
    pub(super) fn deliver(&self, source: Arc<Source>) {
        self.accept(Parcel::new(0, self.bytes, source));
        self.pull();
    }

    /// Its memory and its offset there, for a sender to write, if the earlier work on the buffer has ended or soon does. The receive must
    /// not end while that sender may be writing, unless it fails.
    pub(super) async fn memory_if_free(&self) -> Option<(Arc<Allocation>, usize)> {
        let Receipt { follows, memory, .. } = &*self.receipt;
        if !are_done(follows) && self.receipt.is_nearly_free() {
            select(pin!(self.receipt.free()), Timer::new(Instant::now(), PATIENCE)).await;
        }
        memory.clone().filter(|_| are_done(follows)).map(|(memory, start)| (memory, start + self.offset))
    }

    /// Says that its sender has written it.
    pub(super) fn note_written(&self) {
        self.receipt.lane.runtime().counts.bytes_from_peers.add(self.bytes);
        let mut state = self.receipt.state.lock();
        state.missing = state.missing.saturating_sub(1);
    }

    /// Takes host memory of its size, and ends `sent` when that is no longer read. The sender does not wait for a buffer that is not free.
    ///
    /// # Safety
    ///
    /// `memory` keeps the bytes at `address`, which nothing writes until `sent` has ended.
    pub(in crate::comm) unsafe fn upload(
        &self,
        address: usize,
        memory: Arc<dyn Send + Sync>,
        sent: Arc<Node>,
    ) {
        let source = Source::on_host(address, memory, vec![Arc::new(FinishOnDrop(sent))]);
        let parcel = Parcel::new(0, self.bytes, source.clone());
        self.accept(parcel.clone());
        if parcel.offer() {
            // SAFETY: our caller vouches for the bytes, and `source` keeps `sent` from ending.
            let copy: Arc<[u8]> =
                unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), self.bytes) }.into();
            parcel.redirect(Ok(Source::on_host(
                copy.as_ptr().expose_provenance(),
                Arc::new(copy),
                Vec::new(),
            )));
        }
    }
}

//! Turns sends and receives into tracked work.
//!
//! A send is a copy into staging, then a *post* that reads the staging. A receive is a post that writes staging,
//! then a copy out of it. Posts are tasks of the device's thread. A post is *issued* when the transport has it.
//!
//! A post that fails or times out poisons the channel and aborts its transport, so that all others fail too. The
//! staging of a failed post may still be in the transport's hands, so work that would write it fails instead.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use parking_lot::Mutex;

use super::job::Traffic;
use super::{Message, Transfer, Transport};
use crate::backend::Space;
use crate::error::{catch_panic, ensure};
use crate::runtime::engine::Timer;
use crate::runtime::{Access, Dependencies, Lane, Node, Role, Span, Stage, Storage};
use crate::{Device, Error, Result};

/// Users have the tags below this, and collectives as many above. MPI promises no more than these 32,768.
pub(super) const USER_TAGS: u32 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Send,
    Receive,
}

/// When a post may start.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    Now,
    /// Now, but unless the backend is eager, on the device's thread: the caller has a kernel to launch.
    InBackground,
    /// When this is done.
    After(&'a Arc<Node>),
}

/// A peer, and the bytes of the staging that go to it or come from it.
pub(super) type Piece = (usize, Range<usize>);

/// Lays pieces of the given sizes end to end.
pub(super) fn consecutive(sizes: impl IntoIterator<Item = (usize, usize)>) -> Vec<Piece> {
    let mut end = 0;
    let piece = |(peer, bytes)| {
        end += bytes;
        (peer, end - bytes..end)
    };
    sizes.into_iter().map(piece).collect()
}

pub(super) struct Channel {
    pub(super) device: Device,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) timeout: Duration,
    pub(super) traffic: Arc<Traffic>,
    outbound: Lane,
    inbound: Lane,
    /// The latest post of each stream of messages, until it is issued.
    turns: Mutex<HashMap<(Direction, usize, u32), Arc<Node>>>,
    /// From the oldest that may be unfinished.
    sends: Mutex<VecDeque<Arc<Node>>>,
    /// Duplicates are made one at a time, in the order of the calls.
    pub(super) last_duplicate: Mutex<Option<Arc<Node>>>,
    collectives: AtomicU32,
    poison: OnceLock<Error>,
}

impl Channel {
    pub(super) fn new(
        device: Device,
        transport: Arc<dyn Transport>,
        timeout: Duration,
        traffic: Arc<Traffic>,
    ) -> Result<Arc<Self>> {
        let lane = || Lane::new(device.runtime(), Role::Staging);
        let (outbound, inbound) = (lane()?, lane()?);
        let (turns, sends, last_duplicate, collectives, poison) = Default::default();
        Ok(Arc::new(Self {
            device,
            transport,
            timeout,
            traffic,
            outbound,
            inbound,
            turns,
            sends,
            last_duplicate,
            collectives,
            poison,
        }))
    }

    /// A channel on a duplicate of the transport.
    pub(super) async fn duplicate(&self) -> Result<Arc<Self>> {
        let started = self.traffic.while_open().map(|_open| catch_panic(|| self.transport.duplicate()))?;
        let started = AssertUnwindSafe(started.map_err(transport_panic)?).catch_unwind();
        let transport = match select(started, Timer::new(Instant::now(), self.timeout)).await {
            Either::Left((transport, _)) => transport.map_err(|_| transport_panic("panicked".into()))??,
            Either::Right(_) => return Err(Error::System("duplicating a communicator timed out".into())),
        };
        Self::new(self.device.clone(), transport, self.timeout, self.traffic.clone())
    }

    /// Fails if the channel is poisoned, or if a span is not of its device. After this, a submission can fail
    /// only for want of memory or by a fault.
    pub(super) fn check(&self, spans: &[Span<'_>]) -> Result<()> {
        self.poison.get().cloned().map_or(Ok(()), Err)?;
        spans.iter().try_for_each(|span| span.check_device(self.device.runtime()))
    }

    pub(super) fn check_peer(&self, peer: usize) -> Result<()> {
        let size = self.transport.size();
        ensure!(peer < size, "there is no rank {peer} among {size}");
        Ok(())
    }

    /// The tag of the next round of a collective. Posts with one tag keep their order, so wrapping is harmless.
    pub(super) fn collective_tag(&self) -> u32 {
        USER_TAGS + self.collectives.fetch_add(1, Ordering::Relaxed) % USER_TAGS
    }

    /// The sends that may be unfinished, but for the latest `count`.
    pub(super) fn sends_before_last(&self, count: usize) -> Vec<Arc<Node>> {
        self.sends.lock().iter().rev().skip(count).cloned().collect()
    }

    /// Memory that the transport can reach.
    pub(super) fn staging(&self, bytes: usize) -> Result<Storage> {
        let space = if self.transport.reaches(self.device.info()) { Space::Device } else { Space::Pinned };
        Storage::new(self.device.runtime(), space, bytes)
    }

    /// Stages `from` and sends its pieces. The node is done when the transport has finished with them.
    pub(super) fn send(
        self: &Arc<Self>,
        from: Span<'_>,
        staging: &Storage,
        tag: u32,
        to: &[Piece],
    ) -> Result<Arc<Node>> {
        self.outbound.copy(from, staging.span())?;
        Ok(self.post(Direction::Send, staging, tag, to, Start::Now))
    }

    /// Receives pieces that cover the staging. The node is done when they have arrived in `to`.
    pub(super) fn receive(
        self: &Arc<Self>,
        to: Span<'_>,
        staging: &Storage,
        tag: u32,
        from: &[Piece],
    ) -> Result<Arc<Node>> {
        self.post(Direction::Receive, staging, tag, from, Start::Now);
        self.inbound.copy(staging.span(), to)
    }

    /// Submits the transfer of `pieces`, which also waits for the staging to be ready.
    pub(super) fn post(
        self: &Arc<Self>,
        direction: Direction,
        staging: &Storage,
        tag: u32,
        pieces: &[Piece],
        start: Start<'_>,
    ) -> Arc<Node> {
        let runtime = self.device.runtime();
        let node = Node::external(runtime.ticket());
        let mut after = Dependencies::default();
        let access = if direction == Direction::Send { Access::Read } else { Access::Overwrite };
        staging.span().track(access, &node, None, &mut after);
        if let Start::After(earlier) = start {
            after.add(&node, earlier, true);
        }

        let messages: Vec<_> = pieces
            .iter()
            .map(|(peer, range)| (*peer, Message::new(staging.span().part(range.clone()))))
            .collect();
        let mut turns = self.turns.lock();
        let ahead: Vec<_> = pieces
            .iter()
            .filter_map(|(peer, _)| turns.insert((direction, *peer, tag), node.clone()))
            .filter(|earlier| !Arc::ptr_eq(earlier, &node))
            .collect();
        drop(turns);
        if direction == Direction::Send {
            let mut sends = self.sends.lock();
            while sends.front().is_some_and(|oldest| oldest.has_reached(Stage::Done)) {
                sends.pop_front();
            }
            sends.push_back(node.clone());
        }

        let (this, post, in_flight) = (self.clone(), node.clone(), self.traffic.enter());
        let background = matches!(start, Start::InBackground) && runtime.capabilities.events;
        runtime.issuer.run(node.ticket, background, async move {
            let inputs = after.done().await;
            for earlier in ahead {
                earlier.reached(Stage::Issued).await;
            }
            let peers: Vec<_> = messages.iter().map(|(peer, _)| *peer).collect();
            let transfers = inputs.and_then(|()| this.start(direction, tag, messages));
            this.end_turn(&post, direction, tag, &peers);
            let outcome = match transfers {
                Ok(transfers) => this.complete(transfers).await,
                Err(error) => Err(error),
            };
            post.finish(outcome.map_err(|error| this.poison(error)));
            drop((this, in_flight));
        });
        node
    }

    fn start(
        &self,
        direction: Direction,
        tag: u32,
        messages: Vec<(usize, Message)>,
    ) -> Result<Vec<(usize, Transfer)>> {
        self.check(&[])?;
        let _open = self.traffic.while_open()?;
        let counts = &self.device.runtime().counts;
        let start = |(peer, message): (usize, Message)| match direction {
            Direction::Send => {
                counts.bytes_sent.add(message.len());
                counts.sends_posted.add(1);
                (peer, self.transport.send(peer, tag, message))
            }
            Direction::Receive => {
                counts.receives_posted.add(1);
                (peer, self.transport.receive(peer, tag, message))
            }
        };
        catch_panic(|| messages.into_iter().map(start).collect()).map_err(transport_panic)
    }

    fn end_turn(&self, post: &Arc<Node>, direction: Direction, tag: u32, peers: &[usize]) {
        post.mark_issued();
        let mut turns = self.turns.lock();
        for &peer in peers {
            if turns.get(&(direction, peer, tag)).is_some_and(|latest| Arc::ptr_eq(latest, post)) {
                turns.remove(&(direction, peer, tag));
            }
        }
    }

    /// Waits for all the transfers, the first failure or the deadline.
    async fn complete(&self, mut transfers: Vec<(usize, Transfer)>) -> Result<()> {
        let mut deadline = pin!(Timer::new(Instant::now(), self.timeout));
        std::future::poll_fn(|cx| {
            let mut index = 0;
            while let Some((_, transfer)) = transfers.get_mut(index) {
                match catch_panic(|| transfer.poll_unpin(cx)).map_err(transport_panic)?? {
                    Poll::Ready(_) => drop(transfers.remove(index)),
                    Poll::Pending => index += 1,
                }
            }
            let Some(&(peer, _)) = transfers.first() else { return Poll::Ready(Ok(())) };
            let late = || Error::Timeout { rank: self.transport.rank(), peer, after: self.timeout };
            deadline.as_mut().poll(cx).map(|()| Err(late()))
        })
        .await
    }

    /// Poisons the channel, and returns the first cause.
    pub(super) fn poison(&self, error: Error) -> Error {
        if self.poison.set(error.clone()).is_ok() {
            self.traffic.note_failure(&error);
            // If the transport cannot abort, its other transfers still end at their deadlines.
            let _ = catch_panic(|| self.transport.abort(&error));
        }
        self.poison.get().cloned().unwrap_or(error)
    }
}

fn transport_panic(panic: String) -> Error {
    Error::System(format!("the transport {panic}"))
}

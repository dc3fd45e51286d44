//! Turns sends and receives into tracked work.
//!
//! Where the ranks' devices reach each other, a message is [direct](super::direct). Otherwise a send is a copy into staging, then a
//! [post](super::post) that reads the staging, and a receive is a post that writes staging, then a copy out of it. A host buffer needs no staging.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use parking_lot::Mutex;

use super::Transport;
use super::direct::{Inlet, Link};
use super::job::Traffic;
use super::joint_recording::CallId;
use super::mailbox::Endpoint;
use super::post::{Direction, Post};
use crate::backend::Space;
use crate::error::{catch_panic, ensure};
use crate::host::{Placement, Timer};
use crate::order::{Backlog, Lane, LaneRole, Node, Overrun, Span, Stage, Storage, WorkKind};
use crate::{Device, Error, Request, Result};

/// Users have the tags below this, and collectives as many above. MPI promises no more than these 32,768.
pub(super) const USER_TAGS: u32 = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub(super) number: u32,
    /// The collective that it belongs to, for traces and reports.
    pub(super) collective: Option<&'static str>,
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
    /// The transport once more, if it can carry direct messages.
    pub(super) mailboxes: Option<Arc<Endpoint>>,
    pub(super) timeout: Duration,
    pub(super) traffic: Arc<Traffic>,
    pub(super) outbound: Arc<Lane>,
    pub(super) inbound: Arc<Lane>,
    pub(super) inlet: Inlet,
    /// The latest post of each stream of messages, until it is issued.
    pub(super) turns: Mutex<HashMap<(Direction, usize, u32), Arc<Node>>>,
    /// From the oldest that may be unfinished.
    sends: Mutex<(VecDeque<Arc<Node>>, Backlog)>,
    /// Duplicates are made one at a time, in the order of the calls.
    pub(super) last_duplicate: Mutex<Option<Arc<Node>>>,
    /// The numbers of the duplications that led to it, which are the same on every rank.
    pub(super) lineage: Vec<u32>,
    duplicates: AtomicU32,
    collectives: AtomicU32,
    /// How many sends and receives the program has submitted, by direction, peer and tag.
    messages: Mutex<HashMap<(Direction, usize, u32), u64>>,
    poison: OnceLock<Error>,
    /// It is done once there is poison.
    pub(super) poisoned: Arc<Node>,
}

impl Channel {
    pub(super) fn new(
        device: Device,
        transport: Arc<dyn Transport>,
        timeout: Duration,
        traffic: Arc<Traffic>,
        lineage: Vec<u32>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            outbound: Lane::new(device.runtime(), LaneRole::Staging, "outgoing")?,
            inbound: Lane::new(device.runtime(), LaneRole::Staging, "incoming")?,
            inlet: Inlet::default(),
            device,
            mailboxes: Endpoint::for_direct_messages(&transport),
            transport,
            timeout,
            traffic,
            turns: Mutex::default(),
            sends: Mutex::default(),
            last_duplicate: Mutex::default(),
            lineage,
            duplicates: AtomicU32::new(0),
            collectives: AtomicU32::new(0),
            messages: Mutex::default(),
            poison: OnceLock::new(),
            poisoned: Node::external(WorkKind::Other),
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
        let lineage = [&self.lineage[..], &[self.duplicates.fetch_add(1, Ordering::Relaxed)]].concat();
        Self::new(self.device.clone(), transport, self.timeout, self.traffic.clone(), lineage)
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
    /// The `details` are what else the ranks must agree on, other than sizes, which the transport checks.
    pub(super) fn collective_tag(&self, name: &'static str, details: fmt::Arguments<'_>) -> Tag {
        let number = self.collectives.fetch_add(1, Ordering::Relaxed);
        let tag = Tag { number: USER_TAGS + number % USER_TAGS, collective: Some(name) };
        if let Some(call_log) = &self.traffic.call_log
            && let Err(error) = call_log.enter(
                (self.lineage.clone(), number),
                self.transport.rank(),
                &format!("{name}{details}"),
            )
        {
            self.poison(error);
        }
        tag
    }

    /// The id of a collective that is being recorded.
    pub(super) fn collective_id(&self, name: &'static str) -> CallId {
        CallId::Collective { name, number: self.collectives.load(Ordering::Relaxed).into() }
    }

    /// Counts a send or a receive of the program's.
    pub(super) fn count_message(&self, direction: Direction, peer: usize, tag: Tag) {
        *self.messages.lock().entry((direction, peer, tag.number)).or_default() += 1;
    }

    /// The id of one that is being recorded.
    pub(super) fn message_id(&self, direction: Direction, peer: usize, tag: Tag) -> CallId {
        let number = self.messages.lock().get(&(direction, peer, tag.number)).copied().unwrap_or(0);
        CallId::Message { tag: tag.number, number }
    }

    pub(super) fn note_send(&self, post: &Arc<Node>) -> Option<Overrun> {
        let (sends, backlog) = &mut *self.sends.lock();
        while sends.front().is_some_and(|oldest| oldest.has_reached(Stage::Done)) {
            sends.pop_front();
        }
        sends.push_back(post.clone());
        backlog.note(post)
    }

    /// The sends that may be unfinished, but for the latest `count`.
    pub(super) fn sends_before_last(&self, count: usize) -> Vec<Arc<Node>> {
        self.sends.lock().0.iter().rev().skip(count).cloned().collect()
    }

    /// Memory that the transport can reach.
    pub(super) fn staging(&self, bytes: usize) -> Result<Storage> {
        let is_reached = self.link().is_none() && self.transport.reaches(self.device.info());
        let space = if is_reached { Space::Device } else { Space::Pinned };
        Storage::new(self.device.runtime(), space, bytes)
    }

    /// What carries all messages, if some can go directly to other processes.
    pub(super) fn link(&self) -> Option<&Arc<Link>> {
        self.traffic.link.get()
    }

    /// Whether these pieces of a device buffer are given to their peers as they are, and not staged first.
    pub(super) fn is_direct(&self, pieces: &[Piece]) -> bool {
        let has_way = self.mailboxes.is_some() || self.link().is_some_and(|link| link.carries_any(pieces));
        has_way && self.device.runtime().allows_peer_access()
    }

    /// Whether the transport adds a [latency](super::InProcess::latency), which no message may get around.
    pub(super) fn is_delayed(&self) -> bool {
        (&*self.transport as &dyn Any).downcast_ref::<Endpoint>().is_some_and(Endpoint::is_delayed)
    }

    /// Counts bytes of a message that are copied to or from memory of this kind on their way.
    pub(super) fn count_staging(&self, space: Space, bytes: usize) {
        let counts = &self.device.runtime().counts;
        if space == Space::Device { &counts.bytes_buffered } else { &counts.bytes_staged }.add(bytes);
    }

    /// Copies a message between its buffer and its staging, which is one of the two spans.
    pub(super) fn stage(&self, lane: &Arc<Lane>, from: Span<'_>, to: Span<'_>) -> Result<Arc<Node>> {
        self.count_staging(
            if from.is_on_host() || to.is_on_host() { Space::Pinned } else { Space::Device },
            to.bytes,
        );
        lane.copy(from, to)
    }

    /// The staging for these pieces of `data`, if they need any.
    pub(super) fn staging_for(
        &self,
        direction: Direction,
        data: Span<'_>,
        pieces: &[Piece],
    ) -> Result<Option<Storage>> {
        let is_direct = if direction == Direction::Send {
            self.can_lend(data.bytes, pieces)
        } else {
            self.is_direct(pieces)
        };
        (!data.is_on_host() && !is_direct).then(|| self.staging(data.bytes)).transpose()
    }

    /// Sends pieces of `from`. The request resolves when the transport has finished with them.
    pub(super) fn send(
        self: &Arc<Self>,
        from: Span<'_>,
        staging: Option<Storage>,
        tag: Tag,
        to: &[Piece],
    ) -> Result<Request> {
        if let Some(staging) = &staging {
            self.stage(&self.outbound, from, staging.span())?;
        } else if !from.is_on_host() {
            return self.lend(from, None, None, tag, to, Placement::Inline).map(Request::of);
        }
        let memory = staging.as_ref().map_or(from, Storage::span);
        Ok(Request::of([self.post(Post::new(Direction::Send, memory, tag, to))?]))
    }

    /// Receives pieces that cover `to`. The node is done when they have arrived there.
    pub(super) fn receive(
        self: &Arc<Self>,
        to: Span<'_>,
        staging: Option<Storage>,
        tag: Tag,
        from: &[Piece],
    ) -> Result<Arc<Node>> {
        if staging.is_none() && !to.is_on_host() {
            return self.receive_directly(to, None, tag, from, Placement::Inline);
        }
        let post =
            self.post(Post::new(Direction::Receive, staging.as_ref().map_or(to, Storage::span), tag, from))?;
        self.unstage(post, staging, to)
    }

    /// Copies what `post` has received into `to`, if it went into staging.
    pub(super) fn unstage(
        &self,
        post: Arc<Node>,
        staging: Option<Storage>,
        to: Span<'_>,
    ) -> Result<Arc<Node>> {
        staging.map_or(Ok(post), |staging| self.stage(&self.inbound, staging.span(), to))
    }

    /// Poisons the channel, and returns the first cause.
    pub(super) fn poison(&self, error: Error) -> Error {
        if self.poison.set(error.clone()).is_ok() {
            self.traffic.note_failure(&error);
            self.poisoned.finish(Ok(()));
            // If the transport cannot abort, its other transfers still end at their deadlines.
            let _ = catch_panic(|| self.transport.abort(&error));
        }
        self.poison.get().cloned().unwrap_or(error)
    }
}

pub(super) fn transport_panic(panic: String) -> Error {
    Error::System(format!("the transport {panic}"))
}

//! The in-process transport.
//!
//! A send or a receive waits in a mailbox until its partner is posted. Whoever comes second copies the bytes,
//! outside the lock, and completes both. A small send leaves a copy and completes at once, as in MPI.
//!
//! Either half may be that of a [direct](super::direct) message. The mailbox then only matches them, and the device copies.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::direct::{self, Destination, EAGER_BYTES, Parcel};
use super::transport::{SentLen, Truncating, check_length};
use super::{Message, Transfer, Transport};
use crate::backend::{AsyncRequest, Status};
use crate::host::Timer;
use crate::order::{Node, Reached, Stage, WorkKind};
use crate::{Error, Result};

/// The most unmatched short sends from one rank to another, so that a sender cannot fill the heap.
const EAGER_SENDS: usize = 64;

/// All the ranks of one job.
pub(super) struct Network {
    size: usize,
    latency: Duration,
    /// Small sends complete at once.
    is_eager: bool,
    /// The ranks' devices reach each other.
    is_direct: bool,
    world: Arc<Mailboxes>,
    /// Every set of mailboxes in use. Taken before the lock of any of them.
    all: Mutex<Vec<Weak<Mailboxes>>>,
}

/// The messages of one communicator.
struct Mailboxes(Mutex<State>);

#[derive(Default)]
struct State {
    /// A mailbox holds only sends or only receives, and is removed when empty.
    waiting: HashMap<Route, VecDeque<Waiting>>,
    /// Duplicates that not every rank has taken yet, by number, with how many have.
    duplicates: HashMap<u64, (Arc<Mailboxes>, usize)>,
    /// How many small sends have completed unmatched, by sender and receiver.
    copies: HashMap<(usize, usize), usize>,
    departed: Vec<usize>,
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    from: usize,
    to: usize,
    tag: u32,
}

enum Waiting {
    Send {
        bytes: Payload,
        posted: Instant,
        done: Arc<Node>,
        /// It was completed before it was matched.
        is_eager: bool,
    },
    /// It has a `sent_len` if the message may be shorter.
    Receive { target: Target, done: Arc<Node>, sent: Arc<Mutex<Option<Instant>>>, sent_len: Option<SentLen> },
}

enum Payload {
    Staged(Message),
    Copied(Box<[u8]>),
    Lent(Arc<Parcel>),
}

impl Payload {
    fn len(&self) -> usize {
        match self {
            Self::Staged(message) => message.len(),
            Self::Copied(bytes) => bytes.len(),
            Self::Lent(parcel) => parcel.bytes,
        }
    }

    /// The first byte, if it is on the host.
    fn as_ptr(&self) -> Option<*const u8> {
        match self {
            Self::Staged(message) => Some(message.as_ptr()),
            Self::Copied(bytes) => Some(bytes.as_ptr()),
            Self::Lent(_) => None,
        }
    }
}

enum Target {
    Host(Message),
    Device(Destination),
}

impl Waiting {
    fn is_send(&self) -> bool {
        matches!(self, Self::Send { .. })
    }

    fn fail(self, error: Error) {
        let (Self::Send { done, .. } | Self::Receive { done, .. }) = self;
        finish(&done, Err(error));
    }
}

impl Route {
    fn failed(self, reason: String) -> Error {
        Error::Message { from: self.from, to: self.to, reason }
    }

    /// The error for a half whose partner's rank has ended.
    fn orphaned(self, is_send: bool) -> Error {
        let (peer, part) = if is_send { (self.to, "receiving") } else { (self.from, "sending") };
        self.failed(format!("rank {peer} ended without {part} it"))
    }
}

impl Network {
    pub(super) fn new(size: usize, latency: Duration, is_eager: bool, is_direct: bool) -> Arc<Self> {
        let world = Arc::new(Mailboxes(Mutex::default()));
        Arc::new(Self {
            size,
            latency,
            is_eager,
            is_direct,
            all: Mutex::new(vec![Arc::downgrade(&world)]),
            world,
        })
    }

    pub(super) fn endpoint(self: &Arc<Self>, rank: usize) -> Endpoint {
        Endpoint { network: self.clone(), mailboxes: self.world.clone(), rank, duplicates: AtomicU64::new(0) }
    }

    /// Fails every message of the job, now and later.
    pub(super) fn fail(&self, error: &Error) {
        self.all.lock().iter().filter_map(Weak::upgrade).for_each(|mailboxes| mailboxes.fail(error));
    }

    /// Fails every message that needs `rank` to do something more.
    pub(super) fn leave(&self, rank: usize) {
        for mailboxes in self.all.lock().iter().filter_map(Weak::upgrade) {
            let mut state = mailboxes.0.lock();
            state.departed.push(rank);
            let needs_rank = |route: &Route, halves: &mut VecDeque<Waiting>| {
                rank == if halves[0].is_send() { route.to } else { route.from }
            };
            let orphans: Vec<_> = state.waiting.extract_if(needs_rank).collect();
            drop(state);
            for (route, halves) in orphans {
                let error = route.orphaned(halves[0].is_send());
                halves.into_iter().for_each(|half| half.fail(error.clone()));
            }
        }
    }

    /// New mailboxes, which know what has already happened to the job.
    fn open(all: &mut Vec<Weak<Mailboxes>>, parent: &State) -> Arc<Mailboxes> {
        let state =
            State { departed: parent.departed.clone(), failure: parent.failure.clone(), ..State::default() };
        let mailboxes = Arc::new(Mailboxes(Mutex::new(state)));
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&mailboxes));
        mailboxes
    }
}

impl Mailboxes {
    fn fail(&self, error: &Error) {
        let mut state = self.0.lock();
        let error = state.failure.get_or_insert_with(|| error.clone()).clone();
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_values().flatten().for_each(|half| half.fail(error.clone()));
    }

    fn post(&self, route: Route, mut half: Waiting, may_be_eager: bool) {
        let mut state = self.0.lock();
        let is_send = half.is_send();
        if let Some(error) = state.failure.clone() {
            drop(state);
            return half.fail(error);
        }
        if let Some(halves) = state.waiting.get_mut(&route)
            && halves[0].is_send() != is_send
        {
            let partner = halves.pop_front().expect("a mailbox is never empty");
            if halves.is_empty() {
                state.waiting.remove(&route);
            }
            if matches!(partner, Waiting::Send { is_eager: true, .. }) {
                *state.copies.entry((route.from, route.to)).or_default() -= 1;
            }
            drop(state);
            return deliver(route, half, partner);
        }
        if state.departed.contains(if is_send { &route.to } else { &route.from }) {
            drop(state);
            return half.fail(route.orphaned(is_send));
        }
        if let Waiting::Send { bytes, done, is_eager, .. } = &mut half
            && may_be_eager
            && bytes.len() <= EAGER_BYTES
            && let copies = state.copies.entry((route.from, route.to)).or_default()
            && *copies < EAGER_SENDS
        {
            *copies += 1;
            *is_eager = true;
            // The sender of a parcel makes its own copy.
            if let Payload::Staged(message) = bytes {
                // SAFETY: a posted message is initialized host memory, and nothing writes it until its send is done.
                *bytes =
                    Payload::Copied(unsafe { slice::from_raw_parts(message.as_ptr(), message.len()) }.into());
            }
            // Nobody waits on it yet, so this wakes nothing under the lock.
            done.finish(Ok(()));
        }
        state.waiting.entry(route).or_default().push_back(half);
    }
}

/// Completes a message whose `second` half has just been posted.
fn deliver(route: Route, second: Waiting, first: Waiting) {
    let is_send_second = second.is_send();
    let (
        Waiting::Send { bytes: payload, posted, done: send_done, .. },
        Waiting::Receive { target, done, sent, sent_len },
    ) = (if is_send_second { (second, first) } else { (first, second) })
    else {
        unreachable!("a send is matched with a receive")
    };
    *sent.lock() = Some(posted);
    let len = payload.len();
    let room = match &target {
        Target::Host(message) => message.len(),
        Target::Device(destination) => destination.bytes,
    };
    let may_be_short = sent_len.inspect(|sent_len| sent_len.store(len, Ordering::Relaxed)).is_some();
    if let Err(reason) = check_length(len, room, may_be_short) {
        let error = route.failed(reason);
        drop((payload, target));
        return [done, send_done].iter().for_each(|half| finish(half, Err(error.clone())));
    }

    match (payload, target) {
        (Payload::Lent(parcel), Target::Device(destination)) => {
            destination.accept(parcel);
            if is_send_second {
                destination.pull();
            }
            done.finish(Ok(()));
        }
        // SAFETY: the message has room for it, and is reserved for us until its receive is done.
        (Payload::Lent(parcel), Target::Host(message)) => unsafe {
            direct::download(&parcel, message, move |outcome| done.finish(outcome));
        },
        (payload, target) => {
            let from = payload.as_ptr().expect("it is not lent");
            match target {
                // SAFETY: as above, and a posted payload is initialized host memory that nothing writes until its send is done.
                Target::Host(message) => unsafe { message.as_ptr().copy_from_nonoverlapping(from, len) },
                Target::Device(destination) => {
                    // SAFETY: as above. Moving the payload does not move its bytes.
                    unsafe { destination.upload(from.expose_provenance(), Arc::new(payload), send_done) };
                    return done.finish(Ok(()));
                }
            }
            drop(payload);
            done.finish(Ok(()));
        }
    }
    finish(&send_done, Ok(()));
}

/// Ends a half, unless it was completed before it was matched.
fn finish(half: &Node, outcome: Result<()>) {
    if !half.has_reached(Stage::Done) {
        half.finish(outcome);
    }
}

/// One rank's end of one communicator.
pub(super) struct Endpoint {
    network: Arc<Network>,
    mailboxes: Arc<Mailboxes>,
    rank: usize,
    duplicates: AtomicU64,
}

impl Endpoint {
    /// `transport`, if it is an endpoint whose ranks' devices reach each other.
    pub(super) fn for_direct_messages(transport: &Arc<dyn Transport>) -> Option<Arc<Self>> {
        let transport: Arc<dyn Any + Send + Sync> = transport.clone();
        transport.downcast::<Self>().ok().filter(|endpoint| endpoint.network.is_direct)
    }

    pub(super) fn is_delayed(&self) -> bool {
        !self.network.latency.is_zero()
    }

    /// The transfer ends when the parcel is matched, or at once if it is small.
    pub(super) fn send_parcel(&self, to: usize, tag: u32, parcel: Arc<Parcel>) -> Transfer {
        self.post_send(to, tag, Payload::Lent(parcel), Message::NONE)
    }

    /// The transfer ends when the destination is matched.
    pub(super) fn receive_into(&self, from: usize, tag: u32, destination: Destination) -> Transfer {
        self.post_receive(from, tag, Target::Device(destination), None)
    }

    fn post_send(&self, to: usize, tag: u32, bytes: Payload, message: Message) -> Transfer {
        let done = Node::external(WorkKind::Other);
        let half = Waiting::Send { bytes, posted: Instant::now(), done: done.clone(), is_eager: false };
        self.mailboxes.post(Route { from: self.rank, to, tag }, half, self.network.is_eager);
        self.transfer(message, &done, Arc::default())
    }

    fn post_receive(&self, from: usize, tag: u32, target: Target, sent_len: Option<SentLen>) -> Transfer {
        let done = Node::external(WorkKind::Other);
        let sent = Arc::default();
        let message = if let Target::Host(message) = &target { message.clone() } else { Message::NONE };
        let half = Waiting::Receive { target, done: done.clone(), sent: Arc::clone(&sent), sent_len };
        self.mailboxes.post(Route { from, to: self.rank, tag }, half, false);
        self.transfer(message, &done, sent)
    }

    fn transfer(&self, message: Message, done: &Arc<Node>, sent: Arc<Mutex<Option<Instant>>>) -> Transfer {
        Box::new(Delivery {
            message,
            done: done.reached(Stage::Done),
            sent,
            latency: self.network.latency,
            timer: None,
        })
    }
}

// SAFETY: a message stays in its mailbox, or with `deliver`, until the copy is over, and only then is its transfer
// done. `deliver` reads a send and writes all of a receive, or fails both.
unsafe impl Transport for Endpoint {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.network.size
    }

    fn send(&self, to: usize, tag: u32, message: Message) -> Transfer {
        self.post_send(to, tag, Payload::Staged(message.clone()), message)
    }

    fn receive(&self, from: usize, tag: u32, message: Message) -> Transfer {
        self.post_receive(from, tag, Target::Host(message), None)
    }

    fn receives_shorter_messages(&self) -> bool {
        true
    }

    fn receive_up_to(&self, from: usize, tag: u32, message: Message) -> Transfer {
        let sent_len = SentLen::default();
        Box::new(Truncating(
            self.post_receive(from, tag, Target::Host(message), Some(sent_len.clone())),
            sent_len,
        ))
    }

    fn duplicate(&self) -> BoxFuture<'static, Result<Arc<dyn Transport>>> {
        let network = self.network.clone();
        let number = self.duplicates.fetch_add(1, Ordering::Relaxed);
        let mut all = network.all.lock();
        let mut state = self.mailboxes.0.lock();
        let (mailboxes, taken) =
            state.duplicates.remove(&number).unwrap_or_else(|| (Network::open(&mut all, &state), 0));
        if taken + 1 < network.size {
            state.duplicates.insert(number, (mailboxes.clone(), taken + 1));
        }
        drop((state, all));
        let endpoint = Self { network, mailboxes, rank: self.rank, duplicates: AtomicU64::new(0) };
        std::future::ready(Ok(Arc::new(endpoint) as _)).boxed()
    }

    fn abort(&self, cause: &Error) {
        self.mailboxes.fail(cause);
    }
}

/// A half of a message. A receive ends no sooner than the latency after its send was posted.
struct Delivery {
    message: Message,
    done: Reached,
    sent: Arc<Mutex<Option<Instant>>>,
    latency: Duration,
    timer: Option<Timer>,
}

impl Delivery {
    fn arrival(&self) -> Option<Timer> {
        self.sent.lock().map(|sent| Timer::new(sent, self.latency))
    }
}

impl Future for Delivery {
    type Output = Result<Message>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(self.done.poll_unpin(cx));
        if self.timer.is_none() {
            self.timer = self.arrival();
        }
        if let Some(timer) = &mut self.timer {
            ready!(timer.poll_unpin(cx));
        }
        Poll::Ready(self.done.node().outcome().map(|()| self.message.clone()))
    }
}

impl AsyncRequest for Delivery {
    fn status(&self) -> Status {
        let node = self.done.node();
        let arrived = node.has_reached(Stage::Done) && self.arrival().is_none_or(|timer| timer.is_due());
        if arrived { Poll::Ready(node.outcome()) } else { Poll::Pending }
    }
}

//! A post: messages of one direction and tag that a transport gets together.
//!
//! It is a task of the device's thread, and is *issued* when the transport has it. A post that fails or times out
//! poisons the channel and aborts its transport, so that all others fail too. The memory of a failed post may still
//! be in the transport's hands, so work that would write it fails instead.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Message;
use super::channel::{Channel, Piece, Tag, transport_panic};
use super::direct::{Destination, Parcel};
use crate::backend::Access;
use crate::error::catch_panic;
use crate::host::{Placement, Timer};
use crate::order::{Body, Node, Span, Stage, Work, WorkKind};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Send,
    Receive,
}

/// What a receive of up to some length does with the message that has arrived.
pub(super) type OnArrival = Box<dyn FnOnce(Message) -> Result<()> + Send>;

/// One rank's side of one message.
pub(super) enum Half {
    /// Memory that the transport can reach.
    Message(Message),
    /// For a job that has [direct](super::direct) messages.
    Parcel(Arc<Parcel>),
    Destination(Destination),
}

impl Half {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Message(message) => message.len(),
            Self::Parcel(parcel) => parcel.bytes,
            Self::Destination(destination) => destination.bytes,
        }
    }
}

pub(super) struct Post<'a> {
    direction: Direction,
    /// The memory of its messages, unless other work is tracked for that.
    memory: Option<Span<'a>>,
    /// One for each piece.
    halves: Vec<Half>,
    tag: Tag,
    pieces: &'a [Piece],
    /// What must be done before it starts, besides the other work on its memory.
    pub(super) inputs: &'a [Arc<Node>],
    /// More such work, whose failure is not its own.
    pub(super) follows: Option<Arc<Node>>,
    pub(super) placement: Placement,
    /// Makes it a receive of one message that may be shorter than its piece.
    pub(super) on_arrival: Option<OnArrival>,
    /// Work that waits for it, and that the report of a deadlock names in its place.
    pub(super) on_behalf_of: Option<Arc<Node>>,
}

impl<'a> Post<'a> {
    pub(super) fn new(direction: Direction, memory: Span<'a>, tag: Tag, pieces: &'a [Piece]) -> Self {
        let halves = pieces.iter().map(|(_, range)| Half::Message(Message::new(memory.part(range.clone()))));
        Self { memory: Some(memory), ..Self::direct(direction, halves.collect(), tag, pieces) }
    }

    pub(super) fn direct(direction: Direction, halves: Vec<Half>, tag: Tag, pieces: &'a [Piece]) -> Self {
        let placement = Placement::Inline;
        Self {
            direction,
            memory: None,
            halves,
            tag,
            pieces,
            inputs: &[],
            follows: None,
            placement,
            on_arrival: None,
            on_behalf_of: None,
        }
    }
}

/// One message that the transport has.
pub(super) struct Posted {
    peer: usize,
    bytes: usize,
    pub(super) transfer: BoxFuture<'static, Result<Message>>,
}

pub(super) fn describe(direction: Direction, tag: Tag, peers: impl Iterator<Item = usize>) -> String {
    let peers: Vec<_> = peers.map(|peer| peer.to_string()).collect();
    let what = if direction == Direction::Send { "send to" } else { "receive from" };
    let purpose = tag.collective.map_or_else(|| format!("tag {}", tag.number), String::from);
    format!("{what} rank{} {} ({purpose})", if peers.len() == 1 { "" } else { "s" }, peers.join(", "))
}

/// Adds the collective to a message's failure, since the program itself has sent no such message.
fn name_collective(mut error: Error, tag: Tag) -> Error {
    const ADVICE: &str = "which all ranks must call alike)";
    // A transport that has failed gives the same error to later transfers.
    if let (Error::Message { reason, .. }, Some(collective)) = (&mut error, tag.collective)
        && !reason.ends_with(ADVICE)
    {
        *reason += &format!(" (in `{collective}`, {ADVICE}");
    }
    error
}

impl Channel {
    /// Submits a post. The node is done when the transport has finished with all its messages.
    pub(super) fn post(self: &Arc<Self>, post: Post<'_>) -> Result<Arc<Node>> {
        let Post {
            direction,
            memory,
            halves,
            tag,
            pieces,
            inputs,
            follows,
            placement,
            on_arrival,
            on_behalf_of,
        } = post;
        let runtime = self.device.runtime();
        let (kind, access) = match direction {
            Direction::Send => (WorkKind::Send, Access::Read),
            Direction::Receive => (WorkKind::Receive, Access::Overwrite),
        };
        let peers: Vec<_> = pieces.iter().map(|(peer, _)| *peer).collect();
        let describe = || format!("the {}", describe(direction, tag, peers.iter().copied()));

        // Held from before it enters the order, or it could take a turn behind a post that follows it.
        let mut turns = self.turns.lock();
        let held = runtime.submit(&Work {
            uses: memory.map(|memory| (memory, access)).as_slice(),
            inputs,
            body: Body::Host { kind, describe: &describe },
        })?;
        let node = held.node.clone();
        let ahead: Vec<_> = peers
            .iter()
            .filter_map(|peer| turns.insert((direction, *peer, tag.number), node.clone()))
            .filter(|earlier| !Arc::ptr_eq(earlier, &node))
            .collect();
        drop(turns);
        let overrun = (direction == Direction::Send).then(|| self.note_send(&node)).flatten();
        self.traffic.enter(&node);

        let messages: Vec<_> = peers.iter().copied().zip(halves).collect();
        let this = self.clone();
        let own = node.clone();
        held.run(runtime, placement, move |inputs| async move {
            for earlier in ahead {
                earlier.reached(Stage::Issued).await;
            }
            if let Some(earlier) = follows {
                earlier.reached(Stage::Done).await;
            }
            let began = Instant::now();
            let inputs = inputs.map_err(|failure| failure.error().clone());
            let posted =
                inputs.and_then(|()| this.start(direction, tag.number, messages, on_arrival.is_some()));
            this.end_turn(&own, direction, tag.number, &peers);
            let outcome = match posted {
                Ok(posted) => {
                    let named = on_behalf_of.as_ref().unwrap_or(&own);
                    this.complete(named, direction, tag, posted, began, on_arrival).await
                }
                Err(error) => Err(error),
            };
            Ok(outcome.map_err(|error| this.poison(error))?)
        });
        if let Some(overrun) = overrun {
            overrun.wait();
        }
        Ok(node)
    }

    pub(super) fn start(
        self: &Arc<Self>,
        direction: Direction,
        tag: u32,
        messages: Vec<(usize, Half)>,
        may_be_short: bool,
    ) -> Result<Vec<Posted>> {
        self.check(&[])?;
        let _open = self.traffic.while_open()?;
        let runtime = self.device.runtime();
        let mailboxes =
            || self.mailboxes.as_ref().expect("only a channel with mailboxes has direct messages");
        let start = |(peer, half): (usize, Half)| {
            runtime.host.before_message()?;
            let bytes = half.len();
            let counts = &runtime.counts;
            if direction == Direction::Send {
                counts.bytes_sent.add(bytes);
                counts.sends_posted.add(1);
            } else {
                counts.receives_posted.add(1);
            }
            if let Some(link) = self.link() {
                let transfer = link.start(self, direction, (peer, tag), half, may_be_short)?;
                return Ok(Posted { peer, bytes, transfer });
            }
            let transfer: Box<dyn Future<Output = _> + Send> = match half {
                Half::Message(message) if direction == Direction::Send => {
                    self.transport.send(peer, tag, message)
                }
                Half::Message(message) if may_be_short => self.transport.receive_up_to(peer, tag, message),
                Half::Message(message) => self.transport.receive(peer, tag, message),
                Half::Parcel(parcel) => mailboxes().send_parcel(peer, tag, parcel),
                Half::Destination(destination) => mailboxes().receive_into(peer, tag, destination),
            };
            Ok(Posted { peer, bytes, transfer: Box::into_pin(transfer) })
        };
        catch_panic(|| messages.into_iter().map(start).collect()).map_err(transport_panic)?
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
    async fn complete(
        &self,
        post: &Node,
        direction: Direction,
        tag: Tag,
        mut posted: Vec<Posted>,
        began: Instant,
        mut on_arrival: Option<OnArrival>,
    ) -> Result<()> {
        let mut deadline = pin!(Timer::new(began, self.timeout));
        let observer = self.device.runtime().issue_observer.get();
        std::future::poll_fn(|cx| {
            let mut index = 0;
            while let Some(Posted { peer, bytes, transfer }) = posted.get_mut(index) {
                let state = catch_panic(|| transfer.poll_unpin(cx)).map_err(transport_panic)?;
                let Poll::Ready(message) = state.map_err(|error| name_collective(error, tag))? else {
                    index += 1;
                    continue;
                };
                if let Some(observer) = &observer {
                    let name = describe(direction, tag, [*peer].into_iter());
                    observer.host_work_ended("messages", name, began, Some(*bytes));
                }
                if let Some(on_arrival) = on_arrival.take() {
                    on_arrival(message)?;
                }
                posted.remove(index);
            }
            let Some(&Posted { peer, .. }) = posted.first() else { return Poll::Ready(Ok(())) };
            post.rename(|| {
                format!("the unmatched {}", describe(direction, tag, posted.iter().map(|posted| posted.peer)))
            });
            let late = || Error::Timeout {
                rank: self.transport.rank(),
                peer,
                after: self.timeout,
                operation: Some(describe(direction, tag, [peer].into_iter())),
            };
            deadline.as_mut().poll(cx).map(|()| Err(late()))
        })
        .await
    }
}

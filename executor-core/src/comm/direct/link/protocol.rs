//! What the two sides of a message tell each other in a job that has a link.
//!
//! Every message starts with a [`Header`] on its own communicator and tag, so messages match in order, whichever way their bytes go. A short
//! one in host memory follows its header at once. For any other, the receiver gives an [`Answer`] on the link's side transport. Then the sender
//! sends the bytes there, or writes them and says so. If it could not map the memory, it says that, and gets a second answer.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{ptr, slice};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};

use super::Link;
use super::memory::Target;
use super::tags::TagPair;
use crate::backend::Space;
use crate::comm::channel::Channel;
use crate::comm::direct::{Destination, EAGER_BYTES, Parcel, Source};
use crate::comm::post::{Direction, Half};
use crate::comm::transport::check_length;
use crate::comm::{Message, Transfer};
use crate::order::{Allocation, Stage};
use crate::{Error, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    len: u64,
    tags: u32,
    form: u32,
}

/// The bytes follow the header.
const ATTACHED: u32 = 0;
/// They are in host memory, and wait for the answer.
const ON_HOST: u32 = 1;
/// They are in a device buffer, from which the sender can write them.
const LENT: u32 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    request: u64,
    target: Target,
}

/// The length is wrong, which is the receiver's error.
const DROP: u64 = 0;
const SEND: u64 = 1;
const WRITE: u64 = 2;

/// One rank's side of one message.
struct Dialogue {
    link: Arc<Link>,
    channel: Arc<Channel>,
    peer: usize,
}

impl Link {
    /// Starts a send or a receive. It has taken its place among the messages when this returns, and goes on as it is polled.
    pub(in crate::comm) fn start(
        self: &Arc<Self>,
        channel: &Arc<Channel>,
        direction: Direction,
        (peer, tag): (usize, u32),
        half: Half,
        may_be_short: bool,
    ) -> Result<BoxFuture<'static, Result<Message>>> {
        let dialogue = Dialogue { link: self.clone(), channel: channel.clone(), peer };
        let transport = &channel.transport;
        if direction == Direction::Receive {
            let first = Message::on_heap(size_of::<Header>() + EAGER_BYTES);
            return Ok(dialogue
                .receive(transport.receive_up_to(peer, tag, first), half, may_be_short)
                .boxed());
        }
        let len = half.len() as u64;
        match half {
            Half::Message(message) if message.len() <= EAGER_BYTES => {
                let header = Header { len, tags: 0, form: ATTACHED };
                // SAFETY: a message that is posted for sending is initialized, and nothing writes it.
                let whole = Message::joining(&[bytes_of(&header), unsafe { contents(&message) }]);
                Ok(transport.send(peer, tag, whole).map(|sent| sent.map(|_| message)).boxed())
            }
            half => {
                let tags = self.tags.take(peer)?;
                let form = if matches!(half, Half::Parcel(_)) { LENT } else { ON_HOST };
                let header = Message::joining(&[bytes_of(&Header { len, tags: tags.0, form })]);
                Ok(dialogue.send(transport.send(peer, tag, header), tags, half).boxed())
            }
        }
    }
}

impl Dialogue {
    /// Awaits a transfer on the side transport, which is not aborted when the channel is poisoned.
    async fn finish(&self, transfer: Transfer) -> Result<Message> {
        match select(transfer, self.channel.poisoned.reached(Stage::Done)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => self.channel.check(&[]).map(|()| Message::NONE),
        }
    }

    async fn send(self, header: Transfer, tags: TagPair, half: Half) -> Result<Message> {
        header.await?;
        let mut answer = self.next_answer(tags).await?;
        if let (WRITE, Half::Parcel(parcel)) = (answer.request, &half)
            && !self.write(tags, parcel, &answer.target).await?
        {
            answer = self.next_answer(tags).await?;
        }
        match (answer.request, &half) {
            (SEND, Half::Message(message)) => self.send_on_side(tags.forward(), message.clone()).await?,
            (SEND, Half::Parcel(parcel)) => {
                self.send_on_side(tags.forward(), self.download(parcel).await?).await?
            }
            _ => {}
        }
        self.link.tags.give_back(self.peer, tags);
        Ok(if let Half::Message(message) = half { message } else { Message::NONE })
    }

    async fn send_on_side(&self, tag: u32, message: Message) -> Result<()> {
        self.finish(self.link.side.send(self.peer, tag, message)).await.map(drop)
    }

    async fn next_answer(&self, tags: TagPair) -> Result<Answer> {
        let answer = self.link.side.receive(self.peer, tags.back(), Message::on_heap(size_of::<Answer>()));
        let answer = self.finish(answer).await?;
        // SAFETY: the receive has filled it.
        Ok(pod_read_unaligned(unsafe { contents(&answer) }))
    }

    /// Writes the parcel unless the target cannot be mapped, and tells the peer and the caller whether it has.
    async fn write(&self, tags: TagPair, parcel: &Parcel, target: &Target) -> Result<bool> {
        // SAFETY: the peer has just offered it.
        let opened = unsafe { self.link.memory.open(self.peer, target) };
        let is_open = opened.is_ok();
        if let Ok(opened) = opened {
            // SAFETY: the peer has checked the length, and waits for the report.
            unsafe { opened.write(&self.channel.outbound, parcel.take()?) }.await?;
        }
        self.send_on_side(tags.forward(), Message::joining(&[&[is_open.into()]])).await?;
        Ok(is_open)
    }

    /// Host memory for a message on its way. The call that made the message has returned, so a budget must not fail it.
    fn staging(&self, bytes: usize) -> Message {
        let pinned = Allocation::new(self.channel.device.runtime(), Space::Pinned, bytes);
        pinned.map_or_else(|_| Message::on_heap(bytes), |pinned| Message::owning(pinned, bytes))
    }

    async fn download(&self, parcel: &Parcel) -> Result<Message> {
        let staging = self.staging(parcel.bytes);
        // SAFETY: the staging has its size, and is ours alone.
        unsafe { parcel.take()?.download(staging.clone()) }.await?;
        Ok(staging)
    }

    async fn receive(self, first: Transfer, half: Half, may_be_short: bool) -> Result<Message> {
        let first = first.await?;
        // SAFETY: the receive has filled it, as far as its length now goes.
        let (header, attached) = unsafe { contents(&first) }.split_at(size_of::<Header>());
        let Header { len, tags, form } = pod_read_unaligned(header);
        let len = len as usize;
        let tags = TagPair(tags);
        if let Err(reason) = check_length(len, half.len(), may_be_short) {
            if form != ATTACHED {
                self.answer(tags, DROP, Target::zeroed()).await?;
            }
            return Err(Error::Message { from: self.peer, to: self.channel.transport.rank(), reason });
        }

        match half {
            Half::Message(message) if form == ATTACHED => {
                // SAFETY: the message has room, and is ours to write until we hand it back.
                unsafe { message.as_ptr().copy_from_nonoverlapping(attached.as_ptr(), len) };
                Ok(message.truncated(len))
            }
            Half::Message(message) => self.ask_to_send(tags, message.truncated(len)).await,
            Half::Destination(destination) => {
                if form == ATTACHED {
                    let address = attached.as_ptr().expose_provenance();
                    destination.deliver(Source::on_host(address, Arc::new(first), Vec::new()));
                } else if !(form == LENT && self.ask_to_write(tags, &destination).await?) {
                    let staged = self.ask_to_send(tags, self.staging(len)).await?;
                    let address = staged.as_ptr().expose_provenance();
                    destination.deliver(Source::on_host(address, Arc::new(staged), Vec::new()));
                }
                Ok(Message::NONE)
            }
            Half::Parcel(_) => unreachable!("a parcel is sent"),
        }
    }

    async fn answer(&self, tags: TagPair, request: u64, target: Target) -> Result<()> {
        self.send_on_side(tags.back(), Message::joining(&[bytes_of(&Answer { request, target })])).await
    }

    /// Answers, and receives what the sender sends then. The receive is posted first, so it is ahead of any for a later use of the tags.
    async fn ask(&self, tags: TagPair, request: u64, target: Target, into: Message) -> Result<Message> {
        let last = self.link.side.receive(self.peer, tags.forward(), into);
        self.answer(tags, request, target).await?;
        self.finish(last).await
    }

    async fn ask_to_send(&self, tags: TagPair, into: Message) -> Result<Message> {
        self.ask(tags, SEND, Target::zeroed(), into).await
    }

    /// Has the sender write into the destination or, if that is in use or is the program's own memory, into memory beside it. If it returns
    /// `false`, the sender waits for another answer, and the bytes must be staged.
    async fn ask_to_write(&self, tags: TagPair, destination: &Destination) -> Result<bool> {
        let Self { link, channel, peer } = self;
        let runtime = channel.device.runtime();
        // Under a budget, memory must come back with no peer's help.
        if !link.is_near[*peer] || !runtime.allows_peer_access() || runtime.budget(Space::Device).is_some() {
            return Ok(false);
        }
        if let Some((allocation, offset)) = destination.memory_if_free().await
            && let Some(target) = link.memory.offer(*peer, &allocation, offset)
        {
            let is_written = self.wait_for_write(tags, target, allocation).await?;
            if is_written {
                destination.note_written();
            }
            return Ok(is_written);
        }

        let bytes = destination.bytes;
        let Some(share) = channel.keep(bytes) else { return Ok(false) };
        let Ok(room) = Allocation::new(runtime, Space::Device, bytes).map(Arc::new) else { return Ok(false) };
        let Some(target) = link.memory.offer(*peer, &room, 0) else { return Ok(false) };
        let is_written = self.wait_for_write(tags, target, room.clone()).await?;
        if is_written {
            channel.count_staging(Space::Device, bytes);
            destination.deliver(Source::written(
                room.place(0),
                room,
                Some(channel.inbound.clone()),
                vec![share],
            ));
        }
        Ok(is_written)
    }

    /// Returns whether the peer has written. If this fails or is dropped, it still may, so `memory` is leaked.
    async fn wait_for_write(&self, tags: TagPair, target: Target, memory: Arc<Allocation>) -> Result<bool> {
        let memory = ManuallyDrop::new(memory);
        let report = self.ask(tags, WRITE, target, Message::on_heap(1)).await?;
        drop(ManuallyDrop::into_inner(memory));
        // SAFETY: the receive has filled it.
        Ok(unsafe { contents(&report) } == [1])
    }
}

/// # Safety
///
/// The message is initialized host memory, which nothing writes while the result lives.
unsafe fn contents(message: &Message) -> &[u8] {
    let start = if message.is_empty() { ptr::dangling() } else { message.as_ptr().cast_const() };
    // SAFETY: our caller makes that promise.
    unsafe { slice::from_raw_parts(start, message.len()) }
}

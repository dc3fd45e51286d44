//! A rank's handle on its peers, and messages between two ranks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::channel::{Channel, Tag, USER_TAGS};
use super::job::Traffic;
use super::joint_recording::Pattern;
use super::post::{Direction, Post};
use super::topology::NodeRule;
use super::{Message, Transport};
use crate::backend::{Access, Space};
use crate::error::ensure;
use crate::host::Placement;
use crate::order::{Span, Storage};
use crate::record::call_as_one_step;
use crate::{Completion, Device, Element, Error, Request, Result, View, ViewMut};

/// Sends and receives the buffers of one device among a fixed set of ranks.
///
/// Every operation returns at once, and is ordered against other work by the buffers that it reads and writes. A
/// send follows the work that writes its buffer, and later work on that buffer never waits for the peer. Messages with
/// the same peer, tag and direction keep their order, and none waits for another's peer.
///
/// Between ranks of a node whose devices reach each other, a message is one copy from buffer to buffer. Between processes that holds above
/// 16 KiB, and a buffer whose receive fails can then never be written again. Other messages are staged in pinned memory. A device's [`Counters`](crate::Counters) say which way the bytes went.
///
/// A [host buffer](Device::alloc_host) is not staged. A send reads it until the transport has taken it, which may be only when the peer
/// receives. If a message on one fails, it can never be written again, since the transport may still have it. For the host's own
/// values there are [`allgather_value`](Self::allgather_value), [`allreduce_values`](Self::allreduce_values) and their like.
///
/// Every rank must submit collectives in the same order, which only a simulated [run](super::InProcess::run) checks. Clones share that order, so give each concurrent
/// pipeline its own [`duplicate`](Self::duplicate).
///
/// A message that fails or times out poisons the communicator: all that is in flight on it, or submitted later,
/// fails with the same error.
///
/// ```
/// use wakeline_core::comm::InProcess;
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let received = InProcess::new().run(devices, async |comm| {
///     let peer = 1 - comm.rank();
///     let queue = comm.device().queue()?;
///     let own = queue.upload_new(vec![10 + comm.rank() as u32])?;
///     let mut other = comm.device().alloc::<u32>(1)?;
///
///     comm.send(peer, 0, &own)?; // follows the upload
///     comm.receive(peer, 0, &mut other)?;
///     queue.download(&other)?.await.map(|values| values[0]) // follows the receive
/// })?;
/// assert_eq!(received, [11, 10]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Communicator {
    pub(super) channel: Arc<Channel>,
}

impl Communicator {
    /// The highest tag.
    pub const MAX_TAG: u32 = USER_TAGS - 1;

    /// A communicator over a transport of your own. A message fails if it takes longer than `timeout` once posted.
    pub fn new(device: Device, transport: Arc<dyn Transport>, timeout: Duration) -> Result<Self> {
        Self::of_job(device, transport, timeout, NodeRule::SHARED)
    }

    pub(super) fn of_job(
        device: Device,
        transport: Arc<dyn Transport>,
        timeout: Duration,
        node_rule: NodeRule,
    ) -> Result<Self> {
        let traffic = Traffic::new(None, node_rule);
        Ok(Self { channel: Channel::new(device, transport, timeout, traffic, Vec::new())? })
    }

    /// The only rank of a job, for code that takes a communicator to run on one device. For several, see
    /// [`InProcess`](super::InProcess).
    pub fn single(device: Device) -> Result<Self> {
        Ok(super::InProcess::new().communicators(vec![device])?.remove(0))
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.channel.transport.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.channel.transport.size()
    }

    /// The device whose buffers it carries.
    pub fn device(&self) -> &Device {
        &self.channel.device
    }

    /// How long this rank waits for a peer.
    pub fn timeout(&self) -> Duration {
        self.channel.timeout
    }

    /// A communicator among the same ranks, whose messages never meet this one's. It is a collective, and takes
    /// its place among them when it is called.
    pub fn duplicate(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        let started = self.start_duplicate();
        async move { Ok(Self { channel: started?.await? }) }
    }

    fn start_duplicate(&self) -> Result<Request<Arc<Channel>>> {
        let channel = self.channel.clone();
        let runtime = self.device().runtime();
        runtime.check_unobserved("duplicating a communicator")?;
        // The barrier names a rank that does not come. It also means that all ranks are about to call the
        // transport, which matters where one duplication holds up others.
        let barrier = self.barrier_for("duplicate")?.event();
        let mut last = channel.last_duplicate.lock();
        let inputs: Vec<_> = barrier.nodes().chain(&*last).cloned().collect();
        let held = runtime.submit_to_host(&[], &inputs, &|| "a duplicate".into())?;
        *last = Some(held.node.clone());
        drop(last);
        channel.traffic.enter(&held.node);

        let slot = Arc::new(Mutex::new(None));
        let request = Request::with_slot(held.node.clone(), slot.clone());
        held.run(runtime, Placement::Inline, move |inputs| async move {
            inputs?;
            let made = channel.duplicate().await.map_err(|error| channel.poison(error))?;
            *slot.lock() = Some(made);
            Ok(())
        });
        Ok(request)
    }

    /// Resolves once no more than the last 64 of the sends submitted so far are unfinished. Each holds memory, so
    /// await this in a loop that sends without awaiting, as you would [`Queue::ready`](crate::Queue::ready).
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        Completion::of(self.channel.sends_before_last(64))
    }

    /// Sends `data`. The request resolves when the transport has taken it, which for a large message may be only
    /// when the peer receives it.
    pub fn send<'a, T: Element>(&self, to: usize, tag: u32, data: impl Into<View<'a, T>>) -> Result<Request> {
        let tag = self.check_address(to, tag)?;
        let data = data.into().span;
        let pattern = || {
            Pattern::messages(
                &self.channel,
                self.channel.message_id(Direction::Send, to, tag),
                Some((data, &[(to, 0..data.bytes)])),
                None,
            )
        };
        self.step([(data, Access::Read)], pattern, move |Self { channel }, [data]| {
            channel.check(&[data])?;
            let pieces = [(to, 0..data.bytes)];
            let staging = channel.staging_for(Direction::Send, data, &pieces)?;
            channel.count_message(Direction::Send, to, tag);
            channel.send(data, staging, tag, &pieces)
        })
    }

    /// Receives a message that fills `data` exactly.
    ///
    /// A later send from any part of the same buffer follows this receive, so two ranks that both do that wait for each other. Receive
    /// a halo into a buffer of its own, or into a part from [`Buffer::split`](crate::Buffer::split).
    pub fn receive<'a, T: Element>(
        &self,
        from: usize,
        tag: u32,
        data: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let tag = self.check_address(from, tag)?;
        let data = data.into().0.span;
        let pattern = || {
            Pattern::messages(
                &self.channel,
                self.channel.message_id(Direction::Receive, from, tag),
                None,
                Some((data, &[(from, 0..data.bytes)])),
            )
        };
        self.step([(data, Access::Overwrite)], pattern, move |Self { channel }, [data]| {
            channel.check(&[data])?;
            let pieces = [(from, 0..data.bytes)];
            let staging = channel.staging_for(Direction::Receive, data, &pieces)?;
            channel.count_message(Direction::Receive, from, tag);
            Ok(Request::of([channel.receive(data, staging, tag, &pieces)?]))
        })
    }

    /// Receives a message of at most as many elements as `data` has into its start, and zeroes the rest. The request resolves to the
    /// number of elements. It cannot be recorded.
    pub fn receive_up_to<'a, T: Element>(
        &self,
        from: usize,
        tag: u32,
        data: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request<usize>> {
        let tag = self.check_address(from, tag)?;
        let data = data.into().0.span;
        let runtime = self.device().runtime();
        if !self.channel.transport.receives_shorter_messages() {
            return Err(Error::Unsupported("this transport has no receive of unknown length".into()));
        }
        runtime.check_unobserved("a receive of unknown length")?;
        runtime.check_not_frozen(&[(data, Access::Overwrite)])?;
        self.channel.check(&[data])?;
        let staging =
            (!data.is_on_host()).then(|| Storage::new(runtime, Space::Pinned, data.bytes)).transpose()?;
        let memory = staging.as_ref().map_or(data, Storage::span);

        let slot = Arc::new(Mutex::new(None));
        let count = slot.clone();
        let whole = Message::new(memory);
        let to = self.rank();
        let pieces = [(from, 0..data.bytes)];
        let mut post = Post::new(Direction::Receive, memory, tag, &pieces);
        post.on_arrival = Some(Box::new(move |arrived| {
            let bytes = arrived.len().min(whole.len());
            if !bytes.is_multiple_of(size_of::<T>()) {
                let reason =
                    format!("its {bytes} bytes are not a whole number of {}", std::any::type_name::<T>());
                return Err(Error::Message { from, to, reason });
            }
            // SAFETY: it is host memory that the post may write, and the transport has finished with it.
            unsafe { whole.as_ptr().add(bytes).write_bytes(0, whole.len() - bytes) };
            *count.lock() = Some(bytes / size_of::<T>());
            Ok(())
        }));
        self.channel.count_message(Direction::Receive, from, tag);
        let post = self.channel.post(post)?;
        Ok(Request::with_slot(self.channel.unstage(post, staging, data)?, slot))
    }

    /// Makes a call that a replay can make again, and that a joint recording plans from its `pattern`.
    pub(super) fn step<const N: usize>(
        &self,
        uses: [(Span<'_>, Access); N],
        pattern: impl FnOnce() -> Pattern,
        call: impl Fn(&Self, [Span<'_>; N]) -> Result<Request> + Clone + Send + Sync + 'static,
    ) -> Result<Request> {
        call_as_one_step(self.device().runtime(), self, uses, || Arc::new(pattern()), call)
    }

    fn check_address(&self, peer: usize, tag: u32) -> Result<Tag> {
        ensure!(tag <= Self::MAX_TAG, "tag {tag} is above the highest, {}", Self::MAX_TAG);
        self.channel.check_peer(peer).map(|()| Tag { number: tag, collective: None })
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {}, {:?})", self.rank(), self.size(), self.device())
    }
}

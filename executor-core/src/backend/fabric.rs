//! A network between devices, whose sends and receives are work on a queue.

use super::QueueHandle;
use crate::Result;

/// What all ranks need to [join](super::Executor::join_fabric) one fabric, such as an `ncclUniqueId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct FabricId(pub [u8; 128]);

/// One side of a message on a [`Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FabricMessage {
    /// The other side's rank.
    pub peer: usize,
    /// Where its bytes are in device memory.
    pub address: usize,
    /// How many there are, which is not 0.
    pub bytes: usize,
}

/// Sends and receives that start together, and hold their queue until all have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FabricGroup {
    /// Each ends only when its receive has started.
    pub sends: Vec<FabricMessage>,
    /// Messages have no tags: those from one rank to another match in order.
    pub receives: Vec<FabricMessage>,
}

/// One rank's end of a network such as NCCL's, which lets a [joint recording](crate::comm::JointRecorder) span nodes. Its drop must not
/// wait for other ranks.
pub trait Fabric: Send + Sync + 'static {
    /// Adds a group to the graph that `queue` is capturing.
    ///
    /// # Safety
    ///
    /// The queue is of the executor that joined. Whenever the graph runs, the memory is valid, the fabric is alive, and each message
    /// matches one of the same size.
    unsafe fn exchange(&self, queue: QueueHandle, group: &FabricGroup) -> Result<()>;

    /// Makes the groups that are waiting, and all later ones, end with their messages undelivered. It does not block.
    fn abort(&self);
}

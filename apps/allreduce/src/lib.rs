//! Allreduce, reduce-scatter, allgather, broadcast and reduce, on any backend and transport.
//!
//! A call returns at once, is ordered against other work by its buffers, and can be recorded and replayed.
//!
//! ```
//! use wakeline_allreduce::{Collectives, ReduceOp};
//! use wakeline_core::comm::InProcess;
//!
//! # fn main() -> wakeline_core::Result<()> {
//! let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
//! let means = InProcess::new().run(devices, async |comm| {
//!     let (collectives, queue) = (Collectives::new(&comm).await?, comm.device().queue()?);
//!     let mut gradient = queue.upload_new(vec![1.0, comm.rank() as f32])?;
//!     collectives.allreduce(ReduceOp::Average, &mut gradient)?;
//!     queue.download(&gradient)?.await.map(|mean| mean.to_vec())
//! })?;
//! assert_eq!(means, [[1.0, 0.5]; 2]);
//! # Ok(()) }
//! ```
//!
//! # Design choices
//!
//! - **The ranks agree first**, on the host. A rank that calls something else, or nothing, is an error that names it, and
//!   no kernel is left spinning for it.
//! - **Results repeat.** On devices of one kind, every rank gets the same bits, and so does every run with the same [`Algorithm`] and ranks.
//!   `f16` and `bf16` accumulate in `f32` and round once.
//! - **One model covers all five.** The data is cut into a shard for each rank. A collective says whose values make up a
//!   shard, and who gets the result, so each algorithm is written once.

mod algorithm;
mod call;
mod collectives;
mod combine;
mod data;
mod hierarchical;
mod messages;
#[cfg(feature = "nccl")]
mod nccl;
mod node;
mod number;
mod operands;
mod options;
mod peer;
mod plan;
mod regions;
mod scratch;
mod selector;
mod shared_memory;
mod survey;
mod worker;

pub use algorithm::Algorithm;
pub use collectives::Collectives;
pub use half::{bf16, f16};
pub use number::Number;
pub use operands::Operands;
pub use options::Options;
use wakeline_core::Kernel;
pub use wakeline_core::comm::ReduceOp;

/// The CUDA kernels that this crate may launch for `T` among this many ranks, so that a test can compile them for a card that
/// is not there. Without an `op` they are those that only move data.
#[doc(hidden)]
pub fn kernels<T: Number>(op: Option<ReduceOp>, ranks: usize) -> Vec<Kernel> {
    let reduction = op.map(|op| combine::Reduction { kind: T::KIND, op, ranks });
    let peer = peer::Method::ALL.map(|method| peer::kernel(method, reduction, ranks));
    peer.into_iter().chain([combine::kernel::<T>()]).collect()
}

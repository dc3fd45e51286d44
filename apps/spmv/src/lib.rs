//! Distributed sparse matrix-vector products, in one body for every backend and transport.
//!
//! Each rank owns some rows of a [`DistributedMatrix`], and the matching parts of the vectors. A product packs the
//! entries of `x` that other ranks need, multiplies by the columns that the rank owns while they travel, and then
//! adds the product with the *ghost* columns that it received.
//!
//! ```
//! use wakeline_core::comm::InProcess;
//! use wakeline_spmv::{DistributedMatrix, Distribution};
//!
//! # fn main() -> wakeline_core::Result<()> {
//! let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
//! let parts = InProcess::new().run(devices, async |comm| {
//!     let mut a = DistributedMatrix::<f64>::load(&comm, &"stencil7:2".parse()?, Distribution::Even).await?;
//!     let queue = comm.device().queue()?;
//!     let x = queue.upload_new(vec![1.0; a.local_cols()])?;
//!     let mut y = comm.device().alloc(a.local_rows())?;
//!     a.apply(&queue, &x, &mut y)?;
//!     queue.download(&y)?.await.map(|y| y.to_vec())
//! })?;
//! assert_eq!(parts, [[3.0; 4]; 2]); // 6 on the diagonal, and three neighbours of -1
//! # Ok(()) }
//! ```

mod assembly;
mod block;
mod csr;
mod generator;
mod host_collectives;
mod index_map;
mod matrix;
mod partition;
mod row_gatherer;
mod scalar;
mod schedule;
mod source;
mod split;
mod vector;

pub use block::Format;
pub use csr::CsrRows;
pub use generator::Generator;
pub use index_map::{Index, IndexMap};
pub use matrix::DistributedMatrix;
pub use partition::Partition;
pub use row_gatherer::{PackedRows, RowGatherer};
pub use scalar::Scalar;
pub use schedule::Schedule;
pub use source::{Distribution, MatrixSource};
pub use vector::{VectorSummary, read_vector, summarize, write_vector};
use wakeline_core::{Kernel, ensure};

/// Every kernel that this crate may launch for `T`, so that a test can compile them for a card that is not there.
#[doc(hidden)]
pub fn kernels<T: Scalar>() -> Vec<Kernel> {
    block::kernels::<T>().chain([row_gatherer::pack_kernel::<T>()]).collect()
}

//! Distributed sparse matrices, their products and iterative solvers, in one body for every backend and transport.
//!
//! Each rank owns some rows of a [`DistributedMatrix`], and the matching parts of the vectors. A product packs the
//! entries of `x` that other ranks need, multiplies by the columns that the rank owns while they travel, and then
//! adds the product with the *ghost* columns that it received.
//!
//! ```
//! use wakeline_core::comm::InProcess;
//! use wakeline_spmv::{DistributedMatrix, Distribution, Jacobi, Method, Options, Solver};
//!
//! # fn main() -> wakeline_core::Result<()> {
//! let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
//! let parts = InProcess::new().run(devices, async |comm| {
//!     let mut a = DistributedMatrix::<f64>::load(&comm, &"stencil7:8".parse()?, Distribution::Even).await?;
//!     let queue = comm.device().queue()?;
//!     let ones = queue.upload_new(vec![1.0; a.local_columns()])?;
//!     let (mut b, mut x) = (comm.device().alloc(a.local_rows())?, comm.device().alloc(a.local_columns())?);
//!     a.apply(&queue, &ones, &mut b)?;
//!
//!     let (mut solver, mut jacobi) = (Solver::new(&comm, Options::new(Method::Cg)).await?, Jacobi::new(&a).await?);
//!     solver.solve(&queue, &mut a, Some(&mut jacobi), &b, &mut x).await?.check()?;
//!     queue.download(&x)?.await.map(|x| x.to_vec())
//! })?;
//! assert!(parts.concat().iter().all(|x| (x - 1.0).abs() < 1e-7));
//! # Ok(()) }
//! ```

mod assembly;
mod auto;
mod band;
mod block;
mod columns;
mod complex;
mod construction;
mod csr;
mod device_csr;
mod fused;
mod generator;
mod guarded;
mod host;
mod index_map;
mod matrix;
mod null_space;
mod operator;
mod owners;
mod partition;
mod preconditioner;
mod preload;
mod reducer;
mod row_gatherer;
mod scalar;
mod schedule;
mod solver;
mod source;
mod sparse_matrix;
#[cfg(feature = "sprs")]
mod sprs_matrices;
mod triplets;
mod vector;

pub use assembly::{Assembly, VectorAssembly};
pub use auto::{Attempt, AutoOptions, AutoSolver, PreconditionerKind};
pub use block::Format;
pub use complex::ComplexMatrix;
pub use csr::CsrRows;
pub use generator::Generator;
pub use index_map::{Index, IndexMap};
pub use matrix::DistributedMatrix;
pub use null_space::NullSpace;
pub use operator::Operator;
pub use partition::Partition;
pub use preconditioner::{
    BlockJacobi, Chebyshev, Ilu, IluOptions, Jacobi, Level, Lu, Multigrid, MultigridOptions, Preconditioner,
    rigid_body_modes,
};
pub use row_gatherer::{PackedRows, RowGatherer};
pub use scalar::{Field, Scalar};
pub use schedule::Schedule;
pub use solver::{Method, Options, Report, Solver, Stop};
pub use source::{Distribution, MatrixSource};
pub use sparse_matrix::SparseMatrix;
pub use vector::{
    DistributedVector, Factor, Norm, VectorSummary, load_vector, load_vectors, save_vector, save_vectors,
    summarize,
};
use wakeline_core::{Kernel, Result, ensure};

/// Every kernel that this crate may launch, so that a test can compile them for a card that is not there.
///
/// In a debug build, it also has their host functions compiled once, in this crate, and not again in each that uses it.
#[doc(hidden)]
#[cfg_attr(not(debug_assertions), inline)]
pub fn kernels() -> Result<Vec<Kernel>> {
    fn of<T: Scalar>() -> Result<Vec<Kernel>> {
        Ok([
            vec![assembly::collect::<T>::definition()?],
            vector::space::kernels::<T>()?,
            band::kernels::<T>()?,
            device_csr::kernels::<T>()?,
            block::kernel_lists::all::<T>()?,
            solver::kernels::<T>()?,
            auto::kernels::<T>()?,
            preconditioner::kernels::<T>()?,
        ]
        .concat())
    }
    let untyped = vec![
        complex::spread_rows::<i32, f64>::definition()?,
        construction::narrow_offsets::<i32>::definition()?,
    ];
    Ok([
        untyped,
        reducer::kernels()?,
        device_csr::index_kernels()?,
        preconditioner::untyped_kernels()?,
        of::<f32>()?,
        of::<f64>()?,
    ]
    .concat())
}

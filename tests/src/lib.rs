//! The [conformance suite](mod@conformance) for backends, and what Wakeline's cross-backend tests and benchmarks share.
//!
//! A test that needs something that the machine lacks says so on standard error, and passes. Naming the thing in
//! `WAKELINE_REQUIRE` (`cuda`, `nvrtc`, `opencl`, `mpi`, `nccl` or `data`, with commas between) makes it fail instead.
//!
//! ```
//! wakeline_tests::on_every_device(async |device| {
//!     assert_eq!(*device.queue()?.download(&device.alloc::<u8>(2)?)?.await?, [0, 0]);
//!     Ok(())
//! });
//! ```

pub mod conformance;
mod deadline;
mod environment;
mod random;
mod rerun;
mod samples;
mod step;

pub use deadline::{Finished, eventually, run_to_end, start_together, within_deadline};
pub use environment::{
    backends, mpi_backends, mpirun, on_every_backend, on_every_device, on_ranks, seeds, skip,
};
pub use random::{Random, median};
#[cfg(feature = "mpi")]
pub use rerun::{as_rank, under_mpirun};
pub use rerun::{relaunch, rerun, role};
pub use samples::{Sample, files_of, samples};
pub use step::{Step, held_queue, pattern, read, refusal};

/// Compiles the manual's Rust as tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/collectives.md")]
#[doc = include_str!("../../docs/kmeans.md")]
#[doc = include_str!("../../docs/new-backend.md")]
#[doc = include_str!("../../docs/pipelines.md")]
#[doc = include_str!("../../docs/simulator.md")]
#[doc = include_str!("../../docs/traces.md")]
#[cfg_attr(feature = "mpi", doc = include_str!("../../docs/cluster.md"))]
struct Manual;

//! The [conformance suite](mod@conformance) for backends, and ways to run a library's tests [on every backend](on_every_backend).
//!
//! ```
//! wakeline_tests::conformance::run("empty_buffers_are_ordinary", || wakeline::open("reference"));
//! ```
//!
//! What is hidden from this documentation serves Wakeline's own tests and benchmarks, and is not a stable API. A test that needs something that the
//! machine lacks says so on standard error, and passes. Naming the thing in `WAKELINE_REQUIRE` (`cuda`, `nvrtc`, `wgpu`, `opencl`, `mpi`,
//! `nccl` or `data`, with commas between) makes it fail instead.

pub mod conformance;
mod deadline;
mod environment;
mod figures;
mod interpreted;
mod paths;
mod random;
mod rerun;
mod samples;
mod step;

pub use environment::{on_every_backend, on_every_device, on_ranks};
pub use paths::{Jobs, MessagePath, on_every_path};
#[doc(hidden)]
#[cfg(feature = "mpi")]
pub use rerun::{as_rank, as_rank_of, under_mpirun};
#[doc(hidden)]
pub use {
    deadline::{Finished, eventually, run_to_end, start_together, within_deadline},
    environment::{backends, mpi_backends, mpirun, seeds, skip},
    figures::{median, size_name},
    interpreted::{Compiled, interpreted, interpreted_into, on_every_lowering},
    random::Random,
    rerun::{mpirun_with_nccl, relaunch, rerun, role},
    samples::{Sample, files_of, samples},
    step::{Step, held_queue, idle_kernel, pattern, read, refusal},
};

/// Compiles the manual's Rust as tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/algorithms.md")]
#[doc = include_str!("../../docs/array-formulas.md")]
#[doc = include_str!("../../docs/array-functions.md")]
#[doc = include_str!("../../docs/arrays.md")]
#[doc = include_str!("../../docs/c-kernels.md")]
#[doc = include_str!("../../docs/collectives.md")]
#[doc = include_str!("../../docs/compiling.md")]
#[doc = include_str!("../../docs/formats.md")]
#[doc = include_str!("../../docs/kernels.md")]
#[doc = include_str!("../../docs/kmeans.md")]
#[doc = include_str!("../../docs/messages.md")]
#[doc = include_str!("../../docs/preconditioners.md")]
#[doc = include_str!("../../docs/sampling.md")]
#[doc = include_str!("../../docs/solvers.md")]
#[doc = include_str!("../../docs/spmv.md")]
#[doc = include_str!("../../docs/new-backend.md")]
#[doc = include_str!("../../docs/pipelines.md")]
#[doc = include_str!("../../docs/simulator.md")]
#[doc = include_str!("../../docs/traces.md")]
#[cfg_attr(all(feature = "cuda", feature = "mpi"), doc = include_str!("../../docs/interop.md"))]
#[cfg_attr(feature = "mpi", doc = include_str!("../../docs/cluster.md"))]
#[cfg_attr(feature = "wgpu", doc = include_str!("../../docs/wgpu.md"))]
struct Manual;

/// The same for the manual of the last release.
#[cfg(doctest)]
#[doc = include_str!("../released/manual.md")]
#[cfg_attr(all(feature = "cuda", feature = "mpi"), doc = include_str!("../released/manual-mpi.md"))]
struct ReleasedManual;

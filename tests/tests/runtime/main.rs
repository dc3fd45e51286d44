//! The runtime on every backend, one module to a hazard. Gates fix the orders, so no test reads a clock.

#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod app_kernels;
mod background;
mod budgets;
mod callbacks;
mod collectives;
mod conformance;
#[cfg(feature = "cuda")]
mod cuda;
mod direct_messages;
mod failures;
mod faults;
mod hazards;
mod host_data;
mod job_end;
mod joining;
mod joint_recordings;
mod messages;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod mock_cuda;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "mpi")]
mod mpi_adopted;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(feature = "opencl")]
mod opencl_limits;
mod prefetch;
mod rank_failures;
mod recordings;
#[path = "../../released/threaded_backend.rs"]
mod released;
mod reuse;
mod runs;
mod scripted;
mod traces;
#[cfg(feature = "wgpu")]
mod wgpu;
#[cfg(feature = "wgpu")]
mod wgpu_sources;

use wakeline_tests::{Step, held_queue, pattern, read, refusal};

/// Runs a test on the first device of one backend, or skips it if there is none.
#[cfg(any(feature = "opencl", feature = "wgpu"))]
fn on_backend(name: &str, test: impl AsyncFnOnce(wakeline::Device) -> wakeline::Result<()>) {
    match wakeline::open(name) {
        Ok(device) => wakeline_tests::within_deadline(|| pollster::block_on(test(device))).unwrap(),
        Err(why) => wakeline_tests::skip(name, why),
    }
}

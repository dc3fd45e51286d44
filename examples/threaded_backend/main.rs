//! Registers a new backend, and runs distributed SpMV on it unchanged. `docs/new-backend.md` is the guide.
//!
//! `cargo run --example threaded_backend`, and `cargo test --example threaded_backend` for the conformance suite.

mod events;
mod executor;

use executor::{Threaded, device_info};
use wakeline::comm::InProcess;
use wakeline::{Backend, Device, Result};
use wakeline_spmv::{DistributedMatrix, Distribution, summarize};

fn main() -> Result<()> {
    wakeline::register(Backend::new(
        "threaded",
        || Ok(vec![device_info()]),
        |_| Device::new(Threaded::new()),
    ))?;

    let devices = (0..3).map(|_| wakeline::open("threaded")).collect::<Result<_>>()?;
    let sums = InProcess::new().run(devices, async |comm| {
        let device = comm.device();
        let source = "stencil7:20".parse()?;
        let mut matrix = DistributedMatrix::<f64>::load(&comm, &source, Distribution::Even).await?;
        let queue = device.queue()?;
        let x = queue.upload_new(vec![1.0; matrix.local_columns()])?;
        let mut y = device.alloc(matrix.local_rows())?;
        matrix.apply(&queue, &x, &mut y)?;
        summarize(&comm, &y).await.map(|summary| summary.sum)
    })?;

    // A row sums to the number of neighbours that it lacks, and the cube has six faces of 20 × 20 points.
    assert_eq!(sums, [2400.0; 3]);
    println!("The Laplacian's entries add up to {}.", sums[0]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    wakeline_tests::conformance!(Device::new(Threaded::new()));

    #[test]
    fn it_registers_once_and_runs_spmv() {
        wakeline_tests::within_deadline(main).unwrap();
        assert_eq!(main().unwrap_err().to_string(), "the backend name `threaded` is taken");
        assert_ne!(wakeline::open("auto").unwrap().info().backend, "threaded");
    }
}

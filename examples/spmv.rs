//! A distributed sparse product that hides its messages: y = Ax for the 1-D Laplacian, on a ring of ranks.
//!
//! `cargo run --release --example spmv`

use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::lang::*;
use wakeline::{Output, Result};

const ROWS: usize = 100_000;

/// The block of columns that this rank owns.
#[kernel]
fn multiply_local(item: Item, x: &[f64], #[each] y: &mut f64) {
    let row = item.index();
    let left = if row > 0 { x[row - 1] } else { 0.0 };
    let right = if row + 1 < x.len() { x[row + 1] } else { 0.0 };
    *y = 2.0 * x[row] - left - right;
}

/// The block of ghost columns, which has an entry in the first row and one in the last.
#[kernel]
fn multiply_ghosts(_: Item, left: &f64, right: &f64, #[chunk(ROWS)] y: &mut [f64]) {
    y[0] -= *left;
    y[ROWS - 1] -= *right;
}

fn x_at(row: usize) -> f64 {
    (row * row % 1009) as f64
}

/// Returns this rank's part of y, and whether its local product ended while the messages were on their way.
async fn product(comm: Communicator) -> Result<(Vec<f64>, bool)> {
    let device = comm.device();
    let queue = device.queue()?;
    let local = multiply_local::load(device).await?;
    let ghosts = multiply_ghosts::load(device).await?;
    let x = queue.upload_new((0..ROWS).map(|row| x_at(comm.rank() * ROWS + row)).collect::<Vec<_>>())?;
    let mut y = device.alloc(ROWS)?;
    let mut left = device.alloc(1)?;
    let mut right = device.alloc(1)?;
    let before = (comm.rank() + comm.size() - 1) % comm.size();
    let after = (comm.rank() + 1) % comm.size();
    comm.barrier()?.await?;

    // Everything is submitted in program order, and nothing waits. Each step follows those whose buffers it uses.
    comm.send(before, 0, x.slice(..1)?)?;
    comm.send(after, 1, x.slice(ROWS - 1..)?)?;
    let halo = comm.receive(before, 1, &mut left)?.event().and(comm.receive(after, 0, &mut right)?.event());
    let local_product = local.launch(&queue, &x, Output::overwrite(&mut y))?;
    ghosts.launch(&queue, &left, &right, &mut y)?;
    let result = queue.download(&y)?;

    // Futures only observe.
    local_product.await?;
    let has_overlapped = halo.status().is_pending();
    Ok((result.await?.to_vec(), has_overlapped))
}

fn main() -> Result<()> {
    let devices = (0..3).map(|_| wakeline::open("auto")).collect::<Result<_>>()?;
    let ranks = InProcess::new().latency(Duration::from_millis(50)).run(devices, product)?;

    let len = ranks.len() * ROWS;
    for (rank, (y, has_overlapped)) in ranks.into_iter().enumerate() {
        let expected = |row| 2.0 * x_at(row) - x_at((row + len - 1) % len) - x_at((row + 1) % len);
        assert!(y.into_iter().eq((rank * ROWS..(rank + 1) * ROWS).map(expected)));
        let when =
            if has_overlapped { "while the halo was on its way" } else { "after the halo had arrived" };
        println!("Rank {rank} finished its local product {when}.");
    }
    Ok(())
}

#[test]
fn it_gives_the_serial_product() {
    wakeline_tests::within_deadline(main).unwrap();
}

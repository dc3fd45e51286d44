//! Wakeline's futures under tokio: spawned, raced in `select!`, and given up after a timeout.
//!
//! `cargo run --example tokio_timeout [--features cuda]`

use std::time::Duration;

use wakeline::{Device, Gate, Result};

async fn race(device: Device) -> Result<()> {
    // The gate stands for work that takes too long.
    let slow = device.queue()?;
    let fast = device.queue()?;
    let gate = Gate::new();
    slow.follow(&gate.event())?;
    let x = slow.upload_new(vec![1u32; 1000])?;
    let y = fast.upload_new(vec![2u32; 1000])?;

    // The loser is dropped in flight. That neither blocks nor frees the memory that it writes to.
    let first = tokio::select! {
        values = slow.download(&x)? => values?[0],
        values = fast.download(&y)? => values?[0],
    };
    assert_eq!(first, 2);

    // A timeout cancels the wait and not the work. By reference, the request can be awaited again.
    let mut late = slow.download(&x)?;
    assert!(tokio::time::timeout(Duration::from_millis(20), &mut late).await.is_err());
    gate.open();
    assert_eq!(*late.await?, [1; 1000]);
    println!("{device:?} won a race, timed out, and delivered after all.");
    Ok(())
}

#[tokio::main]
async fn on_tokio(device: Device) -> Result<()> {
    tokio::spawn(race(device)).await.expect("the task does not panic")
}

fn main() -> Result<()> {
    on_tokio(wakeline::open("auto")?)
}

#[test]
fn it_runs_on_every_backend() {
    wakeline_tests::on_every_backend(|backend| on_tokio(backend.open(0)?));
}

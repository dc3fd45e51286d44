//! k-means on points that do not stay on the device: the next batches are read and uploaded while this one is assigned.
//!
//! `cargo run --release --example kmeans_prefetch`

use std::time::Duration;

use wakeline::lang::*;
use wakeline::{Arg, Result};

const BATCHES: usize = 6;
const POINTS: usize = 30_000;
const SLOTS: usize = 2;

/// Adds each point to the sum and the count of its nearest centroid.
#[kernel]
fn assign(_: Item, centroids: &[f32], #[each] point: &f32, sums: &[Atomic<f32>]) {
    let mut nearest = 0;
    for (cluster, &centroid) in centroids.iter().enumerate() {
        if (*point - centroid).abs() < (*point - centroids[nearest]).abs() {
            nearest = cluster;
        }
    }
    sums[2 * nearest].fetch_add(*point);
    sums[2 * nearest + 1].fetch_add(1.0);
}

/// Stands for a slow disk. The points lie around 0, 10 and 20.
fn read(batch: usize, points: &mut [f32]) -> Result<()> {
    std::thread::sleep(Duration::from_millis(10));
    for (at, point) in (batch * POINTS..).zip(points) {
        *point = (at % 3 * 10 + at % 5) as f32 - 2.0;
    }
    Ok(())
}

async fn fit(mut centroids: Vec<f32>) -> Result<Vec<f32>> {
    let device = wakeline::open("auto")?;
    let [disk, link, compute] = [device.queue()?, device.queue()?, device.queue()?];
    let assign = assign::load(&device).await?;
    let mut staged = [device.alloc_host::<f32>(POINTS)?, device.alloc_host(POINTS)?];
    let mut slots = [device.alloc(POINTS)?, device.alloc(POINTS)?];

    for iteration in 1..=3 {
        let current = compute.upload_new(centroids)?;
        let mut sums = device.alloc::<f32>(2 * current.len())?;
        // A whole pass is submitted at once. A buffer is filled again only when the work that reads it has ended.
        let mut steps = Vec::new();
        for batch in 0..BATCHES {
            let staged = &mut staged[batch % SLOTS];
            let slot = &mut slots[batch % SLOTS];
            let reading = disk
                .host_task("read", [Arg::overwrite(&mut *staged)], move |args| read(batch, args.write()))?;
            link.copy(&*staged, &mut *slot)?;
            steps.push((reading, assign.launch(&compute, &current, &*slot, &mut sums)?));
        }
        let sums = compute.download(&sums)?;

        let mut overlapped = 0;
        for pair in steps.windows(2) {
            pair[0].1.clone().await?;
            overlapped += usize::from(pair[1].0.status().is_pending());
        }
        centroids = sums.await?.chunks(2).map(|cluster| cluster[0] / cluster[1]).collect();
        println!(
            "Pass {iteration}: {overlapped} of {BATCHES} batches were assigned while the next was read. {centroids:?}"
        );
    }
    Ok(centroids)
}

fn main() -> Result<()> {
    assert_eq!(pollster::block_on(fit(vec![-1.0, 6.0, 14.0]))?, [0.0, 10.0, 20.0]);
    Ok(())
}

#[test]
fn it_finds_the_three_centres() {
    wakeline_tests::within_deadline(main).unwrap();
}

//! k-means on rows that do not stay on the card, beside the card's upload rate.
//!
//! `cargo bench --features cuda --bench kmeans_streaming [-- MILLIONS_OF_ROWS [BUDGET_GIB]]`
//!
//! The defaults, 8 and 20, pin 33 GB of host memory.

use std::time::Instant;

use futures::TryStreamExt;
use wakeline::{Device, Pinned, Result};
use wakeline_kmeans::{Empty, Fit, Init, KMeans, Points, Prefetch, Prefetcher, Residency, Resources};
use wakeline_tests::median;

const DIMS: usize = 1024;
const K: usize = 2048;
const ITERATIONS: u64 = 20;

fn main() -> Result<()> {
    let mut numbers = std::env::args().skip(1).filter_map(|word| word.parse::<f64>().ok());
    let (rows, budget) = (
        (1e6 * numbers.next().unwrap_or(8.0)) as u64,
        (numbers.next().unwrap_or(20.0) * f64::from(1 << 30)) as u64,
    );
    let device = wakeline::open("cuda")?;
    pollster::block_on(async {
        let rate = upload_rate(&device).await?;
        println!("{}, which uploads {:.1} GB/s from pinned memory", device.info().name, rate / 1e9);
        let mut fits = Vec::new();
        for (name, blobs) in [("clustered", K), ("structureless", 1)] {
            let points = Points::from_pinned(generate(&device, rows, blobs).await?, DIMS)?;
            if blobs == 1 {
                streaming(&device, &points.shard(0, 4)?, rate).await?;
            }
            let lines = whole_fits(&device, &points, budget, rate).await?;
            fits.extend(lines.iter().map(|line| format!("| {name} {line}")));
        }
        println!(
            "\n| Data | What stays | Seconds | Share of {} uploads | Uploads' worth of bytes |",
            ITERATIONS + 1
        );
        println!("|---|---|--:|--:|--:|\n{}", fits.join("\n"));
        Ok(())
    })
}

/// In bytes a second.
async fn upload_rate(device: &Device) -> Result<f64> {
    let (queue, host, mut x) = (device.queue()?, device.alloc_host::<u8>(1 << 30)?, device.alloc(1 << 30)?);
    let mut rates = Vec::new();
    for _ in 0..7 {
        let start = Instant::now();
        (0..4).try_for_each(|_| queue.copy(&host, &mut x).map(drop))?;
        queue.event()?.await?;
        rates.push(4.0 * f64::from(1 << 30) / start.elapsed().as_secs_f64());
    }
    Ok(median(rates))
}

/// Blobs, made by the prefetcher's threads and brought back through the card.
async fn generate(device: &Device, rows: u64, blobs: usize) -> Result<Pinned<f32>> {
    let (queue, mut all) = (device.queue()?, device.alloc_pinned::<f32>(rows as usize * DIMS)?);
    let mut batches = Prefetcher::new(device, &Points::blobs(rows, DIMS, blobs, 1)?, Prefetch::new(1 << 15))?;
    batches.request(0..rows)?;
    while let Some(batch) = batches.try_next().await? {
        let bytes = queue.download(batch.values())?.await?;
        let to: &mut [u8] =
            &mut bytemuck::cast_slice_mut(&mut all[batch.first_row() as usize * DIMS..])[..bytes.len()];
        std::thread::scope(|scope| {
            for (to, from) in to.chunks_mut(32 << 20).zip(bytes.chunks(32 << 20)) {
                scope.spawn(|| to.copy_from_slice(from));
            }
        });
    }
    Ok(all)
}

struct Run {
    fit: Fit,
    labels: Vec<u32>,
    seconds: f64,
    /// The median of the iterations after the first.
    iteration: f64,
    uploaded: u64,
}

async fn run(
    device: &Device,
    points: &Points,
    k: usize,
    iterations: u64,
    resources: Resources,
) -> Result<Run> {
    let (mut times, mut labels) = (Vec::new(), Vec::new());
    let kmeans = KMeans::new(k)
        .init(Init::Random)
        .max_iter(iterations)
        .tol(0.0)
        .empty(Empty::Keep)
        .resources(resources);
    let kmeans = kmeans.on_iteration(|iteration| {
        times.push(iteration.seconds);
        Ok(())
    });
    let mut kmeans = kmeans.on_labels(|_, some| {
        labels.extend_from_slice(some);
        Ok(())
    });
    let (before, start) = (device.counters().bytes_uploaded, Instant::now());
    let fit = kmeans.fit(device, points).await?;
    let (seconds, uploaded) = (start.elapsed().as_secs_f64(), device.counters().bytes_uploaded - before);
    drop(kmeans);
    Ok(Run { fit, labels, seconds, iteration: median(times.split_off(1)), uploaded })
}

async fn streaming(device: &Device, pinned: &Points, rate: f64) -> Result<()> {
    let (copy, off) =
        ((pinned.rows() as usize * DIMS * 4) as f64 / rate, Resources::new().residency(Residency::Off));
    let ordinary = Points::from_vec(generate(device, pinned.rows(), 1).await?.to_vec(), DIMS)?;
    let [from_pinned, from_ordinary] =
        [run(device, pinned, K, 6, off.clone()).await?, run(device, &ordinary, K, 6, off.clone()).await?];
    assert!(from_pinned.labels == from_ordinary.labels);
    println!("\n| Memory | k | Prefetch | Milliseconds | Share of the upload rate |\n|---|--:|---|--:|--:|");
    let print = |memory, k, prefetch, run: &Run| {
        println!(
            "| {memory} | {k} | {prefetch} | {:.0} | {:.1}% |",
            1e3 * run.iteration,
            100.0 * copy / run.iteration
        );
    };
    print("pinned", K, "on", &from_pinned);
    print("ordinary", K, "on", &from_ordinary);

    // Without prefetch an iteration is the sum of the two, so that says how to change k.
    let mut k = 8 * K;
    for _ in 0..2 {
        let compute = run(device, pinned, k, 3, off.clone().prefetch(false)).await?.iteration - copy;
        k = ((k as f64 * copy / compute) as usize).next_multiple_of(256);
    }
    let (serial, overlapped) = (
        run(device, pinned, k, 5, off.clone().prefetch(false)).await?,
        run(device, pinned, k, 5, off).await?,
    );
    assert!(serial.labels == overlapped.labels);
    print("pinned", k, "on", &overlapped);
    print("pinned", k, "off", &serial);
    Ok(())
}

async fn whole_fits(device: &Device, points: &Points, budget: u64, rate: f64) -> Result<Vec<String>> {
    let (bytes, mut labels, mut lines) = ((points.rows() as usize * DIMS * 4) as f64, None, Vec::new());
    for residency in [Residency::Auto, Residency::Rows] {
        let run =
            run(device, points, K, ITERATIONS, Resources::new().device_memory(budget).residency(residency))
                .await?;
        assert!(run.fit.iterations == ITERATIONS, "it ended after {} iterations", run.fit.iterations);
        let [rows, copies] =
            [run.fit.resident_rows, run.fit.sketched_rows].map(|count| 100 * count / points.rows());
        let stays = if copies > 0 { format!("16-bit copies of {copies}%") } else { format!("{rows}%") };
        let (seconds, uploads) = (run.seconds, (ITERATIONS + 1) as f64 * bytes / rate);
        lines.push(format!(
            "| {stays} of the rows | {seconds:.2} | {:.2} | {:.2} |",
            seconds / uploads,
            run.uploaded as f64 / bytes
        ));
        assert!(*labels.get_or_insert_with(|| run.labels.clone()) == run.labels);
    }
    Ok(lines)
}

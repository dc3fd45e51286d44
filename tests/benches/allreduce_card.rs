//! Allreduce among ranks that share a card, by each algorithm, beside the floor that the card's copy bandwidth sets.
//!
//! `cargo bench --features cuda --bench allreduce_card [-- RANKS [ALGORITHM,... [KIB,...]]]`
//!
//! With `--features mpi` and under `mpirun`, pass `mpi` for RANKS.

use std::time::Instant;

use wakeline::comm::Communicator;
use wakeline::{Completion, Result, Selection};
use wakeline_allreduce::{Algorithm, Collectives, ReduceOp};
use wakeline_tests::{Random, median, on_ranks, size_name};

/// In one recording, as MSCCL++ times them.
const CALLS: usize = 20;
const SAMPLES: usize = 7;
/// Each lasts about this long.
const SAMPLE_SECONDS: f64 = 0.015;
/// The data repeats after this many elements, which is a prime.
const PERIOD: usize = 65_537;

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
    let algorithms = word(1, "auto").split(',').map(str::parse).collect::<Result<Vec<_>>>()?;
    let sizes = word(2, "1,24,48,96,192,288,384,6144,18432,24576,36864,49152").split(',');
    let sizes: Vec<_> = sizes.map(|kib| kib.parse::<usize>().expect("a size in KiB") << 10).collect();
    let (card, job) = (Selection::new("cuda")?, async |comm| table(&comm, &algorithms, &sizes).await);
    #[cfg(feature = "mpi")]
    if word(0, "") == "mpi" {
        return wakeline::comm::Mpi::init()?.run(|local_rank| card.open(local_rank), job);
    }
    on_ranks(&card, word(0, "8").parse().expect("a number of ranks"), job).map(drop)
}

async fn table(comm: &Communicator, algorithms: &[Algorithm], sizes: &[usize]) -> Result<()> {
    let (mut collectives, queue, is_first) =
        (Collectives::new(comm).await?, comm.device().queue()?, comm.rank() == 0);
    let bandwidth = if is_first { copy_bandwidth(comm).await? } else { 0.0 };
    if is_first {
        println!(
            "{} ranks on {}, which copies {:.0} GB/s (read plus write)",
            comm.size(),
            comm.device().info().name,
            bandwidth / 1e9
        );
        println!(
            "\n| Size | Algorithm | Replayed | Not replayed | Share of the floor |\n|--:|---|--:|--:|--:|"
        );
    }
    for &bytes in sizes {
        let values_of =
            |rank| Random::new((bytes + rank) as u64).values(PERIOD).into_iter().map(|value| value as f32);
        let mut sums = vec![0.0; PERIOD];
        (0..comm.size())
            .for_each(|rank| sums.iter_mut().zip(values_of(rank)).for_each(|(sum, term)| *sum += term));
        let x = queue.upload_new(values_of(comm.rank()).cycle().take(bytes / 4).collect::<Vec<_>>())?;

        for &algorithm in algorithms {
            if bytes > 2 << 20 && [Algorithm::OneShot, Algorithm::TwoShot].contains(&algorithm) {
                continue;
            }
            collectives.set_algorithm(algorithm)?;
            let mut y = comm.device().alloc(bytes / 4)?;
            let mut call = || Ok(collectives.allreduce(ReduceOp::Sum, (&x, &mut y))?.event());
            let mut calls = || (1..CALLS).try_fold(call()?, |_, _| call());
            let mut recording = comm.device().record(|| calls().map(drop))?;
            let (replayed, plain) = (time(comm, || recording.replay()).await?, time(comm, calls).await?);

            let is_right = |(got, sum): (&f32, &f32)| (got - sum).abs() < 1e-5;
            assert!(queue.download(&y)?.await?.iter().zip(sums.iter().cycle()).all(is_right));
            if is_first {
                let (name, floor) =
                    (collectives.algorithm_for(bytes), 2.0 * (comm.size() * bytes) as f64 / bandwidth);
                let share = if bytes > 1 << 20 {
                    format!("{:.0}% ", 100.0 * floor / replayed)
                } else {
                    String::new()
                };
                println!(
                    "| {} | `{name}` | {:.1} | {:.1} | {share}|",
                    size_name(bytes),
                    1e6 * replayed,
                    1e6 * plain
                );
            }
        }
    }
    Ok(())
}

/// The time of one call on the slowest rank, by the host's clock, with batches submitted back to back.
async fn time(comm: &Communicator, mut batch: impl FnMut() -> Result<Completion>) -> Result<f64> {
    let mut sample = async |batches: usize| {
        comm.barrier()?.await?;
        let start = Instant::now();
        (1..batches).try_fold(batch()?, |_, _| batch())?.wait()?;
        let all = comm.allgather_value(start.elapsed().as_secs_f64()).await?;
        Ok::<_, wakeline::Error>(all.into_iter().fold(0.0, f64::max) / batches as f64)
    };
    sample(2).await?;
    let (batches, mut samples) = ((SAMPLE_SECONDS / sample(3).await?).ceil() as usize, Vec::new());
    for _ in 0..SAMPLES {
        samples.push(sample(batches).await?);
    }
    Ok(median(samples) / CALLS as f64)
}

/// In bytes a second, over buffers far larger than the cache.
async fn copy_bandwidth(comm: &Communicator) -> Result<f64> {
    let (queue, len) = (comm.device().queue()?, 96 << 20);
    let period: Vec<_> = Random::new(0).values(1 << 20).into_iter().map(|value| value as f32).collect();
    let (from, mut to) = (queue.upload_new(period.repeat(96))?, comm.device().alloc(len)?);
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        queue.copy(&from, &mut to)?.await?;
        let start = Instant::now();
        (0..40).try_for_each(|_| queue.copy(&from, &mut to).map(drop))?;
        queue.event()?.wait()?;
        samples.push(40.0 * 8.0 * len as f64 / start.elapsed().as_secs_f64());
    }
    Ok(median(samples))
}

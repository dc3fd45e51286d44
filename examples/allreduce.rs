//! An allreduce around a ring, in chunks: while one chunk is added, others are on their way.
//!
//! `cargo run --release --example allreduce`

use std::time::{Duration, Instant};

use wakeline::comm::{Communicator, InProcess};
use wakeline::lang::*;
use wakeline::{Buffer, Result};

const CHUNKS: usize = 8;
const CHUNK_LEN: usize = 10_000;
const RANKS: usize = 3;
const LATENCY: Duration = Duration::from_millis(20);

#[kernel]
fn add(_: Item, #[each] term: &u32, #[each] sum: &mut u32) {
    *sum += *term;
}

fn value(rank: usize, at: usize) -> u32 {
    (at * (rank + 1) % 1009) as u32
}

/// Returns the sum over all ranks, and how long it took.
async fn allreduce(comm: Communicator) -> Result<(Vec<u32>, Duration)> {
    let device = comm.device();
    let add = add::load(device).await?;
    let queue = device.queue()?;
    let own =
        queue.upload_new((0..CHUNKS * CHUNK_LEN).map(|at| value(comm.rank(), at)).collect::<Vec<_>>())?;
    let before = (comm.rank() + RANKS - 1) % RANKS;
    let after = (comm.rank() + 1) % RANKS;
    comm.barrier()?.await?;
    let start = Instant::now();

    // Each chunk is tracked by itself, and has its own queue and tag, so none waits for another.
    let mut chunks = own.split(&[CHUNK_LEN; CHUNKS])?;
    for (tag, sum) in (0..).zip(&mut chunks) {
        let queue = device.queue()?;
        let mut term = device.alloc(CHUNK_LEN)?;
        queue.copy(&*sum, &mut term)?;
        // In each step a rank passes on the term that it has just added.
        for _ in 1..RANKS {
            comm.send(after, tag, &term)?;
            comm.receive(before, tag, &mut term)?;
            add.launch(&queue, &term, &mut *sum)?;
        }
    }
    let sum = queue.download(&Buffer::join(&mut chunks)?)?.await?;
    Ok((sum.to_vec(), start.elapsed()))
}

fn main() -> Result<()> {
    let devices = (0..RANKS).map(|_| wakeline::open("auto")).collect::<Result<_>>()?;
    let ranks = InProcess::new().latency(LATENCY).run(devices, allreduce)?;

    let messages = CHUNKS * (RANKS - 1);
    for (rank, (sum, time)) in ranks.into_iter().enumerate() {
        assert!(
            sum.into_iter()
                .eq((0..CHUNKS * CHUNK_LEN).map(|at| (0..RANKS).map(|rank| value(rank, at)).sum::<u32>()))
        );
        let at_once = messages as f64 * LATENCY.div_duration_f64(time);
        println!(
            "Rank {rank} got {messages} messages of {LATENCY:?} each in {time:.0?}, so {at_once:.1} were on their way at once."
        );
    }
    Ok(())
}

#[test]
fn it_gives_the_serial_sum() {
    wakeline_tests::within_deadline(main).unwrap();
}

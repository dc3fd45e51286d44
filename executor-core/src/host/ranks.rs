//! The threads of an in-process job.

use std::panic::resume_unwind;
use std::{io, thread};

use rayon_core::ThreadPoolBuilder;

use super::{STACK_BYTES, ThreadBody};

/// Does what [`Host::run_ranks`](super::Host::run_ranks) says on threads of the operating system, and calls `meanwhile` once all have
/// been started.
///
/// If the caller is a thread of a rayon pool, all that pool's threads may be waiting here. Each rank is then a pool of one thread
/// itself, so that its own parallel loops need none of them.
pub fn run_rank_threads(
    ranks: Vec<ThreadBody<'_>>,
    not_started: &(dyn Fn(usize, io::Error) + Sync),
    meanwhile: impl FnOnce(),
) {
    let is_in_pool = rayon_core::current_thread_index().is_some();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (rank, body) in ranks.into_iter().enumerate() {
            let name = move || format!("rank {rank}");
            let run = move || {
                if !is_in_pool {
                    return body();
                }
                match ThreadPoolBuilder::new()
                    .num_threads(1)
                    .thread_name(move |_| name())
                    .stack_size(STACK_BYTES)
                    .build()
                {
                    Ok(pool) => pool.install(body),
                    Err(error) => not_started(rank, io::Error::other(error)),
                }
            };
            match thread::Builder::new().name(name()).stack_size(STACK_BYTES).spawn_scoped(scope, run) {
                Ok(thread) => threads.push(thread),
                Err(error) => not_started(rank, error),
            }
        }
        meanwhile();
        // The scope alone would not wait for their thread-local values to be dropped.
        for thread in threads {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
    });
}

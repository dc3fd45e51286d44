//! The parallel algorithms beside CUB on a card, and beside rayon on the CPU. `docs/performance.md` has the results and the method.
//!
//! `cargo bench --features cuda --bench algorithms_peers -- cuda`, which needs `nvcc`, or `-- reference`

mod card;
mod cpu;

use std::time::Instant;

use wakeline::lang::*;
use wakeline_algorithms::{Predicate, Random};
use wakeline_tests::median;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 7;

/// Passes half of all values.
#[derive(Clone, Copy, Value)]
struct IsLow;

#[helper]
impl Predicate<u32> for IsLow {
    fn test(self, value: u32) -> bool {
        value < 1 << 31
    }
}

fn random<T: Send>(len: usize, make: impl Fn(Random, u64) -> T + Sync) -> Vec<T> {
    use rayon::prelude::*;
    (0..len).into_par_iter().map(|at| make(Random::new(len as u64), at as u64)).collect()
}

/// The median seconds of each of `N` contenders, which take turns.
fn race<const N: usize>(mut run: impl FnMut(usize) -> Result) -> Result<[f64; N]> {
    let mut seconds = [(); N].map(|()| Vec::new());
    for round in 0..=ROUNDS {
        for (contender, seconds) in seconds.iter_mut().enumerate() {
            let start = Instant::now();
            run(contender)?;
            seconds.extend((round > 0).then(|| start.elapsed().as_secs_f64()));
        }
    }
    Ok(seconds.map(median))
}

fn report(name: &str, len: usize, [ours, theirs]: [f64; 2]) {
    println!(
        "| {name} | 2^{} | {:.1} | {:.1} | {:.2} |",
        len.ilog2(),
        1e6 * ours,
        1e6 * theirs,
        theirs / ours
    );
}

fn main() -> Result {
    let on_card = std::env::args().any(|argument| argument == "cuda");
    println!(
        "| Work | Elements | Wakeline, µs | {}, µs | Speed-up |\n|---|--:|--:|--:|--:|",
        if on_card { "CUB" } else { "rayon" }
    );
    if on_card { pollster::block_on(card::run()) } else { pollster::block_on(cpu::run()) }
}

//! The kernel language, on every backend and on the interpreter.

mod atomics;
mod control_flow;
mod failures;
mod groups;
mod helpers;
mod loading;
mod methods;
mod operators;
mod parameters;
mod random_programs;
mod sources;

use wakeline::{Buffer, Element, Queue, Result};

async fn fetch<T: Element>(queue: &Queue, buffer: &Buffer<T>) -> Result<Vec<T>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

/// `len` numbers below `bound`.
fn numbers(seed: u64, len: usize, bound: usize) -> Vec<u32> {
    let mut random = wakeline_tests::Random::new(seed);
    (0..len).map(|_| random.below(bound) as u32).collect()
}

/// `len` floats in [−1, 1).
fn floats(seed: u64, len: usize) -> Vec<f32> {
    wakeline_tests::Random::new(seed).values(len).into_iter().map(|value| value as f32).collect()
}

//! The parallel algorithms against serial code, on every backend and on the interpreter, which takes the paths of GPUs.

mod failures;
mod indexing;
mod reductions;
mod scans;
mod sorts;

use wakeline::lang::*;
use wakeline::{Buffer, Device, Element, Queue, Result};
use wakeline_algorithms::Operator;
use wakeline_tests::Random;

async fn fetch<T: Element>(queue: &Queue, buffer: &Buffer<T>) -> Result<Vec<T>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

/// The first `count` elements.
async fn fetch_counted<T: Element>(queue: &Queue, buffer: &Buffer<T>, count: &Buffer<u32>) -> Result<Vec<T>> {
    Ok(fetch(queue, buffer).await?[..fetch(queue, count).await?[0] as usize].to_vec())
}

/// Whether the device takes microseconds for each element.
fn is_slow(device: &Device) -> bool {
    device.info().backend == "interpreter" || device.info().name.contains("Oclgrind")
}

/// A length of several tiles or chunks. On a card, it is more tiles than run at once.
fn long(device: &Device) -> usize {
    match device.info().kind {
        wakeline::DeviceKind::Other if is_slow(device) => 6_500,
        _ if is_slow(device) => 16_500,
        wakeline::DeviceKind::Gpu => 9_000_001,
        _ => 70_001,
    }
}

fn lengths(device: &Device) -> [usize; 4] {
    [0, 1, 777, long(device)]
}

/// `len` numbers below `bound`.
fn numbers(seed: u64, len: usize, bound: usize) -> Vec<u32> {
    let mut random = Random::new(seed + len as u64);
    (0..len).map(|_| random.below(bound) as u32).collect()
}

/// Offsets of segments over `len` elements: many short or empty ones, and a long one.
fn offsets(len: usize) -> Vec<u32> {
    let mut cuts = numbers(1, len / 20 + 3, len / 4 + 1);
    cuts.extend([0, 0, (len - len / 50) as u32, len as u32, len as u32]);
    cuts.sort_unstable();
    cuts
}

/// Composes affine maps, which do not commute. A value is a factor and an addend.
#[derive(Clone, Copy, Value)]
struct Compose<const IS_EXACT: bool>;

#[helper]
impl<const IS_EXACT: bool> Operator<[u32; 2]> for Compose<IS_EXACT> {
    const IS_EXACT: bool = IS_EXACT;

    fn identity(self) -> [u32; 2] {
        [1, 0]
    }

    fn combine(self, earlier: [u32; 2], later: [u32; 2]) -> [u32; 2] {
        [earlier[0] * later[0], earlier[1] * later[0] + later[1]]
    }
}

fn maps(len: usize) -> Vec<[u32; 2]> {
    numbers(2, len, 1 << 30).into_iter().map(|value| [value | 1, value >> 3]).collect()
}

fn composed(maps: &[[u32; 2]]) -> [u32; 2] {
    maps.iter().fold([1, 0], |total, map| {
        [total[0].wrapping_mul(map[0]), total[1].wrapping_mul(map[0]).wrapping_add(map[1])]
    })
}

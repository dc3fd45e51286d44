//! The product in `f32` on hardware that flushes subnormal numbers.
//!
//! To check each term would take several times as long as to make it. So one pass finds the least exponent in each matrix. Those tell
//! whether a subnormal number can arise, and so which of two launches does the work: the plain one, or one that checks.

use wakeline_algorithms::Fill;
use wakeline_core::lang::*;
use wakeline_core::{Kernel, Result, View, ViewMut};

use super::Product;
use super::gemm::{Entry, LANES, multiply_tile};
use crate::Number;
use crate::devices::Shard;

/// Lowers `least[0]` to the least exponent field among the numbers of a stack of matrices, zeros aside. Lengths count words.
#[kernel]
fn find_least_exponent(
    item: Item<2>,
    words: &[u32],
    rows: usize,
    stride: usize,
    pitch: usize,
    least: &[Atomic<u32>],
) {
    let [line, column] = item.position();
    let unsigned = words[line / rows * stride + line % rows * pitch + column] << 1;
    if unsigned != 0 && unsigned >> 24 < least[0].load() {
        least[0].fetch_min(unsigned >> 24);
    }
}

/// A number with the exponent field e is a multiple of 2^(e − 150). If all terms are multiples of 2⁻¹²⁶, then so is every sum of them.
#[helper]
fn can_be_subnormal(least: &[u32]) -> bool {
    least[0].min(least[1]) == 0 || least[0] + least[1] < 174 || least[2] < 24
}

/// [`gemm`](super::gemm::gemm), if the `least` exponents of A, B and C suit it.
///
/// # Safety
///
/// Each buffer has the span of its matrix.
#[kernel]
unsafe fn gemm_if<
    T: Entry,
    const ROWS: usize,
    const WIDTH: usize,
    const A_RUNS: usize,
    const CHECKS: bool,
>(
    group: Group<LANES>,
    a: &[T],
    b: &[T],
    c: &[Relaxed<T>],
    product: Product,
    least: &[u32],
) {
    if can_be_subnormal(least) == CHECKS {
        // SAFETY: our caller vouches for the spans.
        unsafe { multiply_tile::<T, ROWS, WIDTH, A_RUNS>(group, a, b, c, product) }
    }
}

/// # Safety
///
/// Each view is the span of its matrix.
pub(super) async unsafe fn multiply<
    T: Entry + Number,
    const ROWS: usize,
    const WIDTH: usize,
    const A_RUNS: usize,
>(
    shard: &Shard,
    product: Product,
    [a, b]: [View<'_, u8>; 2],
    mut c: ViewMut<'_, u8>,
) -> Result<()> {
    let device = shard.device();
    let queue = &shard.queue;
    // SAFETY: the tuning replaces no code.
    let load =
        unsafe { gemm_if::<T, ROWS, WIDTH, A_RUNS, false>::load_tuned(device, Kernel::may_flush_subnormals) };
    let plain = shard.kernel(load).await?;
    let checking = shard.kernel(gemm_if::<T, 1, 1, LANES, true>::load(device)).await?;
    let find = shard.kernel(find_least_exponent::load(device)).await?;

    let mut least = queue.alloc(3)?;
    shard.kernel(Fill::<u32>::load(device)).await?.run(queue, 255, &mut least)?;
    let words = size_of::<T>() / 4;
    let matrices = [a, b, View::from(&c)].into_iter().zip(product.shapes());
    for (at, (matrix, [rows, columns])) in matrices.take(2 + product.adds as usize).enumerate() {
        let shape = [(product.count * rows) as usize, columns as usize * words];
        let [stride, pitch] =
            [product.strides[at], product.pitches[at]].map(|elements| elements as usize * words);
        find.launch(queue, shape, matrix.cast()?, rows as usize, stride, pitch, least.slice_mut(at..=at)?)?
            .check()?;
    }
    let [a, b] = [a.cast()?, b.cast()?];
    // SAFETY: our caller vouches for the spans.
    unsafe {
        plain
            .launch(queue, product.tiles(ROWS, WIDTH), a, b, ViewMut::from(&mut c).cast()?, product, &least)?
            .check()?;
        checking.launch(queue, product.tiles(1, 1), a, b, c.cast()?, product, &least)?.check()
    }
}

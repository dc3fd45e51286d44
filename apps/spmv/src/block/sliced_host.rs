//! The sliced product on the host: runs of slices across threads, and a slice's lanes across vectors.
//!
//! On one core, `stencil7:100` in `f64` took 6.1 ms, and 24 ms with the generated function.

use std::ops::Range;

use wakeline_core::HostArgs;

use super::LANES;
use super::output::Output;
use super::sliced_layout::{Head, Slice};
use crate::Scalar;
use crate::host::input;

/// Enough slices to outweigh handing them to another thread.
const GRAIN: usize = 256;

struct Product<'a, T> {
    slices: &'a [Slice],
    heads: &'a [Head],
    offsets: &'a [u16],
    values: &'a [T],
    x: &'a [T],
}

pub(super) fn multiply<T: Scalar>(args: &mut HostArgs<'_>) {
    let product = Product::<T> {
        slices: input(args),
        heads: input(args),
        offsets: input(args),
        values: input(args),
        x: input(args),
    };
    let output = Output::take(args);
    let rows = output.rows();
    output.in_parallel::<()>(
        0..product.slices.len(),
        GRAIN,
        &mut [],
        &|slice| slice * LANES,
        &|slices, _, output| {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has just said that it has AVX2.
                return unsafe { product.run_with_avx2(slices, rows, output) };
            }
            product.run(slices, rows, output);
        },
    );
}

impl<T: Scalar> Product<'_, T> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn run_with_avx2(&self, slices: Range<usize>, rows: usize, output: Output<'_, T>) {
        self.run(slices, rows, output);
    }

    #[inline(always)]
    fn run(&self, slices: Range<usize>, rows: usize, mut output: Output<'_, T>) {
        let band = output.band;
        for (index, slice) in slices.clone().zip(&self.slices[slices]) {
            for column in 0..band.count as usize {
                let sums = match (band.stride, slice.offset_bytes) {
                    (1, 0) => self.sum_diagonals(slice),
                    (1, _) => self.sum_entries(slice, |row| row),
                    _ => self.sum_entries(slice, |row| band.place(row, column)),
                };
                output.store(index * LANES, column, &sums[..LANES.min(rows - index * LANES)]);
            }
        }
    }

    #[inline(always)]
    fn sum_entries(&self, slice: &Slice, place: impl Fn(usize) -> usize) -> [T; LANES] {
        let mut sums = [T::ZERO; LANES];
        slice.for_each_entry(self.heads, self.offsets, |lane, column, at| {
            sums[lane] += self.values[at] * self.x[place(column as usize)]
        });
        sums
    }

    #[inline(always)]
    fn sum_diagonals(&self, slice: &Slice) -> [T; LANES] {
        let heads = &self.heads[slice.first_head as usize..][..slice.width.into()];
        let values = self.values[slice.first_value as usize * LANES..].as_chunks::<LANES>().0;
        let mut sums = [T::ZERO; LANES];
        for (head, values) in heads.iter().zip(values) {
            let is_in = |lane: usize| head.mask >> lane & 1 != 0;
            let factors = match self.x.get(head.base as usize..).and_then(<[T]>::first_chunk::<LANES>) {
                Some(whole) if head.mask == !0 => *whole,
                Some(whole) => std::array::from_fn(|lane| if is_in(lane) { whole[lane] } else { T::ZERO }),
                None => std::array::from_fn(|lane| {
                    if is_in(lane) { self.x[head.base.wrapping_add(lane as u32) as usize] } else { T::ZERO }
                }),
            };
            for lane in 0..LANES {
                sums[lane] += values[lane] * factors[lane];
            }
        }
        sums
    }
}

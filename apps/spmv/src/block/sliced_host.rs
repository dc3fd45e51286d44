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
        for (index, slice) in slices.clone().zip(&self.slices[slices]) {
            let first_row = index * LANES;
            let len = LANES.min(rows - first_row);
            if output.columns == 1 {
                let sums = match slice.offset_bytes {
                    0 => self.sum_diagonals(slice),
                    _ => self.sum_columns::<1>(slice, 0, 1).map(|[sum]| sum),
                };
                output.store(first_row, 0, &sums[..len]);
                continue;
            }
            let mut done = 0;
            while done < output.columns {
                done += match output.columns - done {
                    8.. => self.store_columns::<8>(slice, first_row..first_row + len, done, &mut output),
                    2.. => self.store_columns::<2>(slice, first_row..first_row + len, done, &mut output),
                    _ => self.store_columns::<1>(slice, first_row..first_row + len, done, &mut output),
                };
            }
        }
    }

    /// Multiplies `N` columns from the `first` on, and returns `N`.
    #[inline(always)]
    fn store_columns<const N: usize>(
        &self,
        slice: &Slice,
        rows: Range<usize>,
        first: usize,
        output: &mut Output<'_, T>,
    ) -> usize {
        for (row, sums) in rows.zip(&self.sum_columns::<N>(slice, first, output.columns)) {
            output.store_row(row, first, sums);
        }
        N
    }

    #[inline(always)]
    fn sum_columns<const N: usize>(&self, slice: &Slice, first: usize, stride: usize) -> [[T; N]; LANES] {
        let mut sums = [[T::ZERO; N]; LANES];
        slice.for_each_entry(self.heads, self.offsets, |lane, column, at| {
            let value = self.values[at];
            for (sum, &factor) in sums[lane].iter_mut().zip(&self.x[column as usize * stride + first..][..N])
            {
                *sum += value * factor;
            }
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

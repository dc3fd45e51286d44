//! The sliced product on the host: runs of slices across threads, and a slice's lanes across vectors.

use std::ops::Range;

use wakeline_core::HostArgs;

use super::LANES;
use super::output::Output;
use super::sliced_layout::{Head, Slice};
use crate::Scalar;

/// Enough slices to outweigh handing them to another thread.
const GRAIN: usize = 256;

struct Product<'a, T> {
    slices: &'a [Slice],
    heads: &'a [Head],
    offsets: &'a [[u16; LANES]],
    values: &'a [[T; LANES]],
    x: &'a [T],
}

pub(super) fn multiply<T: Scalar>(args: &mut HostArgs<'_>) {
    let product = Product::<T> {
        slices: args.read(),
        heads: args.read(),
        offsets: args.read(),
        values: args.read(),
        x: args.read(),
    };
    let (output, rows) = (Output::take(args), args.value::<u32>() as usize);
    output.in_parallel(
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
        for index in slices {
            let sums = self.sum_slice(&self.slices[index]);
            output.store(index * LANES, &sums[..LANES.min(rows - index * LANES)]);
        }
    }

    #[inline(always)]
    fn sum_slice(&self, slice: &Slice) -> [T; LANES] {
        let columns = slice.first_column as usize..slice.first_column as usize + slice.width as usize;
        let (offsets, mut sums) = (&self.offsets[slice.first_plane as usize..], [T::ZERO; LANES]);
        for (at, (head, values)) in self.heads[columns.clone()].iter().zip(&self.values[columns]).enumerate()
        {
            let whole = self.x.get(head.base as usize..).and_then(<[T]>::first_chunk::<LANES>);
            let factors = match (slice.planes, whole) {
                (0, Some(whole)) if head.mask == !0 => *whole,
                (0, _) => self.gather(head, |lane| lane as u32),
                (1, _) => self.gather(head, |lane| offsets[at][lane].into()),
                _ => self.gather(head, |lane| {
                    u32::from(offsets[2 * at][lane]) | u32::from(offsets[2 * at + 1][lane]) << 16
                }),
            };
            for lane in 0..LANES {
                sums[lane] += values[lane] * factors[lane];
            }
        }
        sums
    }

    /// The elements of `x` that a column multiplies, and zero in lanes without an entry.
    #[inline(always)]
    fn gather(&self, head: &Head, offset: impl Fn(usize) -> u32) -> [T; LANES] {
        let mut factors = [T::ZERO; LANES];
        for (lane, factor) in factors.iter_mut().enumerate() {
            if head.mask >> lane & 1 != 0 {
                *factor = self.x[head.base.wrapping_add(offset(lane)) as usize];
            }
        }
        factors
    }
}

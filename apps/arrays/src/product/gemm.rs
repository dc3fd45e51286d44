//! The product of matrices on a device that has no library for it.
//!
//! A group of 16 × 16 lanes makes a tile of 16·`ROWS` × 16·`WIDTH` entries, from panels of A and B that are 16 deep in shared
//! memory. The panels hold runs of `WIDTH` entries along their rows, which a GPU reads at once. Each entry is summed in blocks of
//! `LONGEST_CHAIN` terms, so its error is at most (`LONGEST_CHAIN` + k/`LONGEST_CHAIN`)·ε·Σ|a·b|.

use wakeline_core::lang::*;

use super::Product;
use crate::fused::LONGEST_CHAIN;

/// The lanes along a side of a group, and the depth of a panel.
pub(super) const SIDE: usize = 16;
pub(super) const LANES: usize = SIDE * SIDE;

/// An entry of a matrix.
#[helper]
pub(super) trait Entry: Arithmetic {
    /// `self + a * b`, with fused products.
    fn plus_product(self, a: Self, b: Self) -> Self;
}

#[helper]
impl Entry for f32 {
    fn plus_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
}

#[helper]
impl Entry for f64 {
    fn plus_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
}

#[helper]
impl<T: Float> Entry for Complex<T> {
    fn plus_product(self, a: Self, b: Self) -> Self {
        Complex::new(
            (-a.im).mul_add(b.im, a.re.mul_add(b.re, self.re)),
            a.im.mul_add(b.re, a.re.mul_add(b.im, self.im)),
        )
    }
}

/// The entries of a matrix from a row and a column on, with zeros past its ends.
///
/// # Safety
///
/// From `start` on, the buffer has the span of the matrix.
#[helper]
unsafe fn run_at<T: Entry, const WIDTH: usize>(
    matrix: &[T],
    start: usize,
    shape: [usize; 2],
    pitch: usize,
    row: usize,
    column: usize,
) -> [T; WIDTH] {
    let mut run = [T::ZERO; WIDTH];
    for nth in 0..WIDTH {
        if row < shape[0] && column + nth < shape[1] {
            // SAFETY: the entry is within the matrix.
            run[nth] = unsafe { *matrix.get_unchecked(start + row * pitch + column + nth) };
        }
    }
    run
}

/// C = AB, or C += AB. `WIDTH` divides `ROWS` and 16, and `A_RUNS` is `ROWS / WIDTH` times the number of lanes.
///
/// # Safety
///
/// Each buffer has the span of its matrix.
#[kernel(no_host)]
pub(super) unsafe fn gemm<T: Entry, const ROWS: usize, const WIDTH: usize, const A_RUNS: usize>(
    group: Group<LANES>,
    a: &[T],
    b: &[T],
    c: &[Relaxed<T>],
    product: Product,
) {
    // SAFETY: our caller vouches for the spans.
    unsafe { multiply_tile::<T, ROWS, WIDTH, A_RUNS>(group, a, b, c, product) }
}

/// What one group of [`gemm`] does.
///
/// # Safety
///
/// Each buffer has the span of its matrix.
#[helper]
pub(super) unsafe fn multiply_tile<T: Entry, const ROWS: usize, const WIDTH: usize, const A_RUNS: usize>(
    group: Group<LANES>,
    a: &[T],
    b: &[T],
    c: &[Relaxed<T>],
    product: Product,
) {
    let m = product.m as usize;
    let n = product.n as usize;
    let k = product.k as usize;
    let runs_a_row = SIDE / WIDTH;
    let across = n.div_ceil(SIDE * WIDTH).max(1);
    let down = m.div_ceil(SIDE * ROWS).max(1);
    let top = group.index() / across % down * SIDE * ROWS;
    let matrix = group.index() / across / down;
    let a_start = matrix * product.strides[0] as usize;
    let b_start = matrix * product.strides[1] as usize;
    let c_start = matrix * product.strides[2] as usize;
    let left = group.index() % across * SIDE * WIDTH;
    let mut a_panel = group.shared::<[T; WIDTH], A_RUNS>();
    let mut b_panel = group.shared::<[T; WIDTH], LANES>();
    let mut sums = group.each(|_| [[T::ZERO; WIDTH]; ROWS]);
    let mut totals = group.each(|_| [[T::ZERO; WIDTH]; ROWS]);

    for first in (0..k).step_by(SIDE) {
        // SAFETY: our caller vouches for the spans.
        group.each(|lane| unsafe {
            for turn in 0..ROWS / WIDTH {
                let at = LANES * turn + lane.index();
                let column = first + at % runs_a_row * WIDTH;
                a_panel[lane.nth(turn)] =
                    run_at(a, a_start, [m, k], product.pitches[0] as usize, top + at / runs_a_row, column);
            }
            let column = left + lane.index() % SIDE * WIDTH;
            b_panel[lane] =
                run_at(b, b_start, [k, n], product.pitches[1] as usize, first + lane.index() / SIDE, column);
        });
        group.each(|lane| {
            let y = lane.index() / SIDE;
            let x = lane.index() % SIDE;
            for run in 0..SIDE / WIDTH {
                let mut from_b = [[T::ZERO; WIDTH]; WIDTH];
                for step in 0..WIDTH {
                    from_b[step] = b_panel[SIDE * (WIDTH * run + step) + x];
                }
                for i in 0..ROWS {
                    let from_a = a_panel[(SIDE * i + y) * (SIDE / WIDTH) + run];
                    for step in 0..WIDTH {
                        for j in 0..WIDTH {
                            sums[lane][i][j] = sums[lane][i][j].plus_product(from_a[step], from_b[step][j]);
                        }
                    }
                }
            }
            if (first + SIDE) % LONGEST_CHAIN == 0 {
                for i in 0..ROWS {
                    for j in 0..WIDTH {
                        totals[lane][i][j] += sums[lane][i][j];
                        sums[lane][i][j] = T::ZERO;
                    }
                }
            }
        });
    }
    group.each(|lane| {
        for i in 0..ROWS {
            for j in 0..WIDTH {
                let row = top + SIDE * i + lane.index() / SIDE;
                let column = left + lane.index() % SIDE * WIDTH + j;
                if row < m && column < n {
                    let at = c_start + row * product.pitches[2] as usize + column;
                    // SAFETY: the entry is within C.
                    let entry = unsafe { c.get_unchecked(at) };
                    let total = totals[lane][i][j] + sums[lane][i][j];
                    entry.store(if product.adds == 1 { entry.load() + total } else { total });
                }
            }
        }
    });
}

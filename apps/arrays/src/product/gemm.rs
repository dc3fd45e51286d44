//! The product of matrices on a device that has no library for it.
//!
//! A group of 16 × 16 lanes makes a square of 16·`EACH` × 16·`EACH` entries, from panels of A and B that are 16 deep in shared
//! memory. A lane's rows and columns are 16 apart, so that neighbours meet different banks. Each entry is summed in blocks of
//! `LONGEST_CHAIN` terms, so its error is at most (`LONGEST_CHAIN` + k/`LONGEST_CHAIN`)·ε·Σ|a·b|.

use wakeline_core::lang::*;

use super::Product;
use crate::fused::LONGEST_CHAIN;

/// The lanes along a side of a group, and the depth of a panel.
pub(super) const SIDE: usize = 16;
const LANES: usize = SIDE * SIDE;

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

/// C = AB, or C += AB. `PANEL` is `EACH` times the number of lanes.
///
/// # Safety
///
/// Each buffer has the span of its matrix.
#[kernel]
pub(super) unsafe fn gemm<T: Entry, const EACH: usize, const PANEL: usize>(
    group: Group<LANES>,
    a: &[T],
    b: &[T],
    c: &[Relaxed<T>],
    product: Product,
) {
    let m = product.m as usize;
    let n = product.n as usize;
    let k = product.k as usize;
    let across = n.div_ceil(SIDE * EACH).max(1);
    let top = group.index() / across * SIDE * EACH;
    let left = group.index() % across * SIDE * EACH;
    let mut a_panel = group.shared::<T, PANEL>();
    let mut b_panel = group.shared::<T, PANEL>();
    let mut sums = group.each(|_| [[T::ZERO; EACH]; EACH]);
    let mut totals = group.each(|_| [[T::ZERO; EACH]; EACH]);

    for first in (0..k).step_by(SIDE) {
        // SAFETY: only entries within the matrices are read.
        group.each(|lane| unsafe {
            let y = lane.index() / SIDE;
            let x = lane.index() % SIDE;
            for i in 0..EACH {
                let row = top + SIDE * i + y;
                let column = left + SIDE * i + x;
                let in_a = row * product.pitches[0] as usize + first + x;
                let in_b = (first + y) * product.pitches[1] as usize + column;
                a_panel[lane.nth(i)] =
                    if row < m && first + x < k { *a.get_unchecked(in_a) } else { T::ZERO };
                b_panel[lane.nth(i)] =
                    if first + y < k && column < n { *b.get_unchecked(in_b) } else { T::ZERO };
            }
        });
        group.each(|lane| {
            let y = lane.index() / SIDE;
            let x = lane.index() % SIDE;
            for step in 0..SIDE {
                for i in 0..EACH {
                    for j in 0..EACH {
                        let from_a = a_panel[LANES * i + SIDE * y + step];
                        let from_b = b_panel[LANES * j + SIDE * step + x];
                        sums[lane][i][j] = sums[lane][i][j].plus_product(from_a, from_b);
                    }
                }
            }
            if (first + SIDE) % LONGEST_CHAIN == 0 {
                for i in 0..EACH {
                    for j in 0..EACH {
                        totals[lane][i][j] += sums[lane][i][j];
                        sums[lane][i][j] = T::ZERO;
                    }
                }
            }
        });
    }
    group.each(|lane| {
        for i in 0..EACH {
            for j in 0..EACH {
                let row = top + SIDE * i + lane.index() / SIDE;
                let column = left + SIDE * j + lane.index() % SIDE;
                if row < m && column < n {
                    // SAFETY: the entry is within C.
                    let entry = unsafe { c.get_unchecked(row * product.pitches[2] as usize + column) };
                    let total = totals[lane][i][j] + sums[lane][i][j];
                    entry.store(if product.adds == 1 { entry.load() + total } else { total });
                }
            }
        }
    });
}

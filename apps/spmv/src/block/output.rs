//! How a block's kernels index their vectors and write `y`, on a device and on the host.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::{Relaxed, Value, helper};
use wakeline_core::{Buffer, HostArgs, View, ViewMut};

use crate::Scalar;
use crate::host::{input, join, output};

/// The most columns that one pass over the matrix multiplies.
pub(super) const AT_ONCE: usize = 4;

/// What a kernel is compiled for.
#[derive(Clone, Copy, Value)]
pub(super) struct Form {
    /// 1 if the vectors have only one, and else [`AT_ONCE`].
    pub(super) columns: usize,
    /// Whether the block has only some rows of `y`, which its targets list.
    pub(super) is_targeted: bool,
}

#[helper]
impl Form {
    /// The band, as a constant if the form leaves no choice.
    pub(super) fn fix(self, band: Band) -> Band {
        if self.columns == 1 { Band { stride: 1, first: 0, count: 1 } } else { band }
    }

    /// The row of `y` that a row of the block goes to.
    ///
    /// # Safety
    ///
    /// The block has this row.
    pub(super) unsafe fn target(self, targets: &[u32], row: u32) -> usize {
        // SAFETY: a targeted block has a target for each row.
        (if self.is_targeted { unsafe { *targets.get_unchecked(row as usize) } } else { row }) as usize
    }
}

/// y = α sum + βy. With β zero, `y` is not read, so a NaN there does not survive.
#[helper]
pub(super) fn update<T: Scalar>(y: &Relaxed<T>, alpha: T, sum: T, beta: T) {
    y.store(if beta == T::ZERO { alpha * sum } else { alpha * sum + beta * y.load() });
}

/// The columns of `x` and `y` that one launch takes, of `stride` in all.
#[derive(Clone, Copy, Pod, Zeroable, Value)]
#[repr(C)]
pub(super) struct Band {
    pub(super) stride: u32,
    pub(super) first: u32,
    pub(super) count: u32,
}

#[helper]
impl Band {
    #[inline(always)]
    pub(super) fn place(self, row: usize, column: usize) -> usize {
        row * self.stride as usize + self.first as usize + column
    }
}

/// The operands of y = αAx + βy.
pub(super) struct Operands<'a, T> {
    pub(super) alpha: T,
    pub(super) x: View<'a, T>,
    pub(super) beta: T,
    pub(super) y: ViewMut<'a, T>,
    pub(super) band: Band,
    pub(super) targets: &'a Buffer<u32>,
}

impl<T: Scalar> Operands<'_, T> {
    /// `y`, with the access that a product makes.
    pub(super) fn output(&mut self) -> wakeline_core::Output<'_, T> {
        let y = ViewMut::from(&mut self.y);
        let is_overwritten = self.beta == T::ZERO && self.band.count == self.band.stride;
        if is_overwritten { wakeline_core::Output::overwrite(y) } else { y.into() }
    }
}

/// The part of `y` that one host thread writes.
pub(super) struct Output<'a, T> {
    targets: &'a [u32],
    y: &'a mut [T],
    /// The row of all of `y` that this part begins with.
    start: usize,
    alpha: T,
    beta: T,
    pub(super) band: Band,
}

impl<'a, T: Scalar> Output<'a, T> {
    /// Takes a product's arguments from `targets` to `band`.
    pub(super) fn take(args: &mut HostArgs<'a>) -> Self {
        Self {
            targets: input(args),
            y: output(args),
            start: 0,
            alpha: args.value(),
            beta: args.value(),
            band: args.value(),
        }
    }

    /// The rows of the block, if this is all of `y`.
    pub(super) fn rows(&self) -> usize {
        if self.targets.is_empty() { self.y.len() / self.band.stride as usize } else { self.targets.len() }
    }

    /// Where a row goes in this part. For the row after the last, it is the part's end.
    fn position(&self, row: usize) -> usize {
        let end = self.y.len() / self.band.stride as usize;
        match self.targets {
            [] => (row - self.start).min(end),
            targets => targets.get(row).map_or(end, |&target| target as usize - self.start),
        }
    }

    /// Stores the sums of consecutive rows, for one column of the band.
    #[inline(always)]
    pub(super) fn store(&mut self, first_row: usize, column: usize, sums: &[T]) {
        let Self { alpha, beta, band, start, .. } = *self;
        let update =
            |y: &mut T, sum: T| *y = if beta == T::ZERO { alpha * sum } else { alpha * sum + beta * *y };
        if self.targets.is_empty() && band.stride == 1 {
            let rows = &mut self.y[first_row - start..][..sums.len()];
            rows.iter_mut().zip(sums).for_each(|(y, &sum)| update(y, sum));
        } else {
            for (row, &sum) in (first_row..).zip(sums) {
                let target = self.targets.get(row).map_or(row, |&target| target as usize);
                update(&mut self.y[band.place(target - start, column)], sum);
            }
        }
    }

    /// Runs `work` over `units` in parallel, in runs of at most `grain`. Unit `u` and those after it store only rows
    /// from `first_row(u)` on, and those before it only earlier rows. `scratch` is empty, or has an element a unit.
    pub(super) fn in_parallel<S: Send>(
        self,
        units: Range<usize>,
        grain: usize,
        scratch: &mut [S],
        first_row: &(impl Fn(usize) -> usize + Sync),
        work: &(impl Fn(Range<usize>, &mut [S], Output<'_, T>) + Sync),
    ) {
        if units.len() <= grain {
            return work(units, scratch, self);
        }
        let middle = units.start + units.len() / 2;
        let cut = self.position(first_row(middle));
        let (before, after) = self.y.split_at_mut(cut * self.band.stride as usize);
        let before = Self { y: before, ..self };
        let after = Self { y: after, start: self.start + cut, ..self };
        let (early, late) = scratch.split_at_mut(scratch.len().min(units.len() / 2));
        join(
            || before.in_parallel(units.start..middle, grain, early, first_row, work),
            || after.in_parallel(middle..units.end, grain, late, first_row, work),
        );
    }
}

//! How a block's kernels index their vectors and write `y`, on a device and on the host.

use std::ops::Range;

use wakeline_core::lang::{Relaxed, Value, helper};
use wakeline_core::{Buffer, HostArgs, View, ViewMut};

use crate::Scalar;
use crate::host::{input, join, output};

/// What a kernel is compiled for.
#[derive(Clone, Copy, Value)]
pub(super) struct Form {
    /// Whether the vectors have more than one column.
    pub(super) has_columns: bool,
    /// Whether the block has only some rows of `y`, which its targets list.
    pub(super) is_targeted: bool,
}

#[helper]
impl Form {
    /// The vectors' columns, as a constant if the form leaves no choice.
    pub(super) fn fix(self, columns: u32) -> usize {
        if self.has_columns { columns as usize } else { 1 }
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

/// The operands of y = αAx + βy.
pub(super) struct Operands<'a, T> {
    pub(super) alpha: T,
    pub(super) x: View<'a, T>,
    pub(super) beta: T,
    pub(super) y: ViewMut<'a, T>,
    /// Of both vectors, which are stored by row.
    pub(super) columns: usize,
    pub(super) targets: &'a Buffer<u32>,
}

impl<T: Scalar> Operands<'_, T> {
    /// `y`, with the access that a product makes.
    pub(super) fn output(&mut self) -> wakeline_core::Output<'_, T> {
        let y = ViewMut::from(&mut self.y);
        if self.beta == T::ZERO { wakeline_core::Output::overwrite(y) } else { y.into() }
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
    pub(super) columns: usize,
}

impl<'a, T: Scalar> Output<'a, T> {
    /// Takes a product's arguments from `targets` to `columns`.
    pub(super) fn take(args: &mut HostArgs<'a>) -> Self {
        Self {
            targets: input(args),
            y: output(args),
            start: 0,
            alpha: args.value(),
            beta: args.value(),
            columns: args.value::<u32>() as usize,
        }
    }

    /// The rows of the block, if this is all of `y`.
    pub(super) fn rows(&self) -> usize {
        if self.targets.is_empty() { self.y.len() / self.columns } else { self.targets.len() }
    }

    /// Where a row goes in this part. For the row after the last, it is the part's end.
    fn position(&self, row: usize) -> usize {
        let end = self.y.len() / self.columns;
        match self.targets {
            [] => (row - self.start).min(end),
            targets => targets.get(row).map_or(end, |&target| target as usize - self.start),
        }
    }

    /// Stores the sums of consecutive rows, for one column.
    #[inline(always)]
    pub(super) fn store(&mut self, first_row: usize, column: usize, sums: &[T]) {
        if self.targets.is_empty() && self.columns == 1 {
            self.store_at(first_row - self.start, sums);
        } else {
            for (row, &sum) in (first_row..).zip(sums) {
                self.store_row(row, column, &[sum]);
            }
        }
    }

    /// Stores the sums of consecutive columns, for one row.
    #[inline(always)]
    pub(super) fn store_row(&mut self, row: usize, first_column: usize, sums: &[T]) {
        let target = self.targets.get(row).map_or(row, |&target| target as usize);
        self.store_at((target - self.start) * self.columns + first_column, sums);
    }

    #[inline(always)]
    fn store_at(&mut self, first: usize, sums: &[T]) {
        let Self { alpha, beta, .. } = *self;
        for (y, &sum) in self.y[first..][..sums.len()].iter_mut().zip(sums) {
            *y = if beta == T::ZERO { alpha * sum } else { alpha * sum + beta * *y };
        }
    }

    /// Runs `work` over `units` in parallel, in runs of at most `grain`. Unit `u` and those after it store only rows
    /// from `first_row(u)` on, and those before it only earlier rows. `scratch` has as many elements for each unit.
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
        let (before, after) = self.y.split_at_mut(cut * self.columns);
        let before = Self { y: before, ..self };
        let after = Self { y: after, start: self.start + cut, ..self };
        let (early, late) = scratch.split_at_mut(scratch.len() / units.len() * (units.len() / 2));
        join(
            || before.in_parallel(units.start..middle, grain, early, first_row, work),
            || after.in_parallel(middle..units.end, grain, late, first_row, work),
        );
    }
}

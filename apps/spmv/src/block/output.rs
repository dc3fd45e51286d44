//! How a block's kernels write `y`: the declared access, and the host's form of `kernels/output.cl`.

use std::ops::Range;

use wakeline_core::{Arg, HostArgs, Kernel, ViewMut};

use crate::Scalar;
use crate::scalar::typed;

/// Adds the definitions that `kernels/output.cl` needs.
pub(super) fn configured<T: Scalar>(kernel: Kernel, targeted: bool) -> Kernel {
    typed::<T>(kernel).define("LANES", super::LANES).define("TARGETED", u8::from(targeted))
}

pub(super) fn y_argument<T: Scalar>(y: ViewMut<'_, T>, beta: T) -> Arg<'_> {
    if beta == T::ZERO { Arg::overwrite(y) } else { y.into() }
}

/// The part of `y` that one host thread writes.
pub(super) struct Output<'a, T> {
    targets: &'a [u32],
    y: &'a mut [T],
    /// The index in all of `y` of this part's first element.
    start: usize,
    alpha: T,
    beta: T,
}

impl<'a, T: Scalar> Output<'a, T> {
    /// Takes the arguments of `OUTPUT_PARAMETERS`.
    pub(super) fn take(args: &mut HostArgs<'a>) -> Self {
        Self { targets: args.read(), y: args.write(), start: 0, alpha: args.value(), beta: args.value() }
    }

    /// Where a row goes in this part. For the row after the last, it is the part's end.
    #[inline(always)]
    fn position(&self, row: usize) -> usize {
        match self.targets {
            [] => (row - self.start).min(self.y.len()),
            targets => targets.get(row).map_or(self.y.len(), |&target| target as usize - self.start),
        }
    }

    /// Stores the sums of consecutive rows.
    #[inline(always)]
    pub(super) fn store(&mut self, first_row: usize, sums: &[T]) {
        let (alpha, beta) = (self.alpha, self.beta);
        let update =
            |y: &mut T, sum: T| *y = if beta == T::ZERO { alpha * sum } else { alpha * sum + beta * *y };
        if self.targets.is_empty() {
            let rows = &mut self.y[first_row - self.start..][..sums.len()];
            rows.iter_mut().zip(sums).for_each(|(y, &sum)| update(y, sum));
        } else {
            for (&target, &sum) in self.targets[first_row..].iter().zip(sums) {
                update(&mut self.y[target as usize - self.start], sum);
            }
        }
    }

    /// Runs `work` over `units` in parallel, in runs of at most `grain`. Unit `u` and those after it store only rows
    /// from `first_row(u)` on, and those before it only earlier rows. `scratch` is empty, or has an element a unit.
    pub(super) fn in_parallel(
        self,
        units: Range<usize>,
        grain: usize,
        scratch: &mut [T],
        first_row: &(impl Fn(usize) -> usize + Sync),
        work: &(impl Fn(Range<usize>, &mut [T], Output<'_, T>) + Sync),
    ) {
        if units.len() <= grain {
            return work(units, scratch, self);
        }
        let middle = units.start + units.len() / 2;
        let cut = self.position(first_row(middle));
        let (before, after) = self.y.split_at_mut(cut);
        let (before, after) =
            (Self { y: before, ..self }, Self { y: after, start: self.start + cut, ..self });
        let (early, late) = scratch.split_at_mut(scratch.len().min(units.len() / 2));
        rayon::join(
            || before.in_parallel(units.start..middle, grain, early, first_row, work),
            || after.in_parallel(middle..units.end, grain, late, first_row, work),
        );
    }
}

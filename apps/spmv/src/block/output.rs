//! How a block's kernels write `y`: their forms, the declared access, and the host's form of `kernels/output.cl`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wakeline_core::{Arg, Buffer, HostArgs, HostFn, Kernel, View, ViewMut, args};

use crate::Scalar;
use crate::scalar::Precision;
use crate::threads::join;

/// The most columns that one pass over the matrix multiplies.
pub(super) const AT_ONCE: usize = 4;

/// What a kernel is compiled for.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub(super) precision: Precision,
    pub(super) is_targeted: bool,
    pub(super) has_several_columns: bool,
}

impl Form {
    pub(super) fn plain(precision: Precision) -> Self {
        Self { precision, is_targeted: false, has_several_columns: false }
    }

    /// A kernel with the definitions that `kernels/output.cl` needs.
    pub(super) fn kernel(self, name: &str, source: &'static str, hosts: [HostFn; 2]) -> Kernel {
        let kernel = self
            .precision
            .kernel(name, source, hosts)
            .define("LANES", super::LANES)
            .define("AT_ONCE", AT_ONCE);
        kernel
            .define("TARGETED", u8::from(self.is_targeted))
            .define("COLUMNS", if self.has_several_columns { AT_ONCE } else { 1 })
    }
}

/// The columns of `x` and `y` that one launch takes, of `stride` in all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Band {
    pub(super) stride: u32,
    pub(super) first: u32,
    pub(super) count: u32,
}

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
    /// The arguments of `OUTPUT_PARAMETERS`.
    pub(super) fn output(&mut self) -> [Arg<'_>; 5] {
        let y = ViewMut::from(&mut self.y);
        let y = if self.beta == T::ZERO && self.band.count == self.band.stride {
            Arg::overwrite(y)
        } else {
            y.into()
        };
        args![self.targets, y, Arg::value(self.alpha), Arg::value(self.beta), Arg::value(self.band)]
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
    /// Takes the arguments of `OUTPUT_PARAMETERS`.
    pub(super) fn take(args: &mut HostArgs<'a>) -> Self {
        Self {
            targets: args.read(),
            y: args.write(),
            start: 0,
            alpha: args.value(),
            beta: args.value(),
            band: args.value(),
        }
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
        let (before, after) =
            (Self { y: before, ..self }, Self { y: after, start: self.start + cut, ..self });
        let (early, late) = scratch.split_at_mut(scratch.len().min(units.len() / 2));
        join(
            || before.in_parallel(units.start..middle, grain, early, first_row, work),
            || after.in_parallel(middle..units.end, grain, late, first_row, work),
        );
    }
}

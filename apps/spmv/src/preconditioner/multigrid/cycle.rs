//! The V-cycle.

use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::galerkin::Patterns;
use super::scaling::Weighting;
use crate::columns::Scratch;
use crate::{Chebyshev, DistributedMatrix, Lu, Operator, Preconditioner, Scalar};

/// The matrices between a level and the next coarser one.
#[derive(Debug)]
pub(super) struct Transfer<T: Scalar> {
    pub(super) restriction: DistributedMatrix<T>,
    pub(super) prolongation: DistributedMatrix<T>,
    /// The weights that are in the restriction.
    pub(super) weighting: Weighting,
    pub(super) patterns: Patterns,
}

/// The system on a level below the finest.
#[derive(Debug)]
pub(super) struct CoarseSystem<T: Scalar> {
    pub(super) a: DistributedMatrix<T>,
    b: Scratch<Buffer<T>>,
    x: Scratch<Buffer<T>>,
}

impl<T: Scalar> CoarseSystem<T> {
    pub(super) fn new(a: DistributedMatrix<T>) -> Result<Self> {
        let vector = || a.comm().device().alloc(a.local_rows()).map(Scratch::new);
        Ok(Self { b: vector()?, x: vector()?, a })
    }
}

/// All of a hierarchy that follows from the matrix's values and the transfers.
#[derive(Debug)]
pub(super) struct Cycle<T: Scalar> {
    /// For each level but an inverted one.
    pub(super) smoothers: Vec<Chebyshev<T>>,
    pub(super) coarse: Vec<CoarseSystem<T>>,
    /// That of the last level, unless that is only smoothed.
    pub(super) inverse: Option<Inverse<T>>,
}

#[derive(Debug)]
pub(super) enum Inverse<T: Scalar> {
    Dense(Box<DistributedMatrix<T>>),
    /// For a level that is too large for that, and that aggregates would not make much smaller.
    Factored(Box<Lu<T>>),
}

impl<T: Scalar> Cycle<T> {
    /// Makes it and its transfers ready for vectors with this many columns.
    pub(super) fn prepare(&mut self, transfers: &mut [Transfer<T>], columns: usize) -> Result<()> {
        for smoother in &mut self.smoothers {
            smoother.prepare_several(columns)?;
        }
        for (system, transfer) in self.coarse.iter_mut().zip(transfers) {
            system.a.prepare(columns)?;
            system.b.prepare_vector(columns)?;
            system.x.prepare_vector(columns)?;
            transfer.restriction.prepare(columns)?;
            transfer.prolongation.prepare(columns)?;
        }
        match &mut self.inverse {
            Some(Inverse::Dense(inverse)) => inverse.prepare(columns),
            Some(Inverse::Factored(factors)) => factors.prepare_several(columns).map(drop),
            None => Ok(()),
        }
    }

    /// There is a transfer for each coarse level.
    pub(super) fn run(
        &mut self,
        queue: &Queue,
        transfers: &mut [Transfer<T>],
        (a, columns): (&mut dyn Operator<T>, usize),
        b: View<'_, T>,
        x: ViewMut<'_, T>,
    ) -> Result<()> {
        let Self { smoothers, coarse, inverse } = self;
        let levels = Levels { smoothers, coarse, transfers, inverse: inverse.as_mut() };
        descend(queue, levels, (a, columns), b, x)
    }
}

/// One level and those below it.
struct Levels<'a, T: Scalar> {
    smoothers: &'a mut [Chebyshev<T>],
    coarse: &'a mut [CoarseSystem<T>],
    transfers: &'a mut [Transfer<T>],
    inverse: Option<&'a mut Inverse<T>>,
}

fn descend<T: Scalar>(
    queue: &Queue,
    mut levels: Levels<'_, T>,
    (a, columns): (&mut dyn Operator<T>, usize),
    b: View<'_, T>,
    mut x: ViewMut<'_, T>,
) -> Result<()> {
    let Some(smoother) = levels.smoothers.split_off_first_mut() else {
        return match levels.inverse.expect("a level has a smoother or an inverse") {
            Inverse::Dense(inverse) => inverse.apply_several(queue, b, x, columns),
            Inverse::Factored(factors) => factors.apply_several(queue, a, b, x, columns),
        };
    };
    smoother.smooth(queue, (a, columns), b, &mut x, true)?;
    if let Some((transfer, below)) =
        levels.transfers.split_off_first_mut().zip(levels.coarse.split_off_first_mut())
    {
        let coarse_b = below.b.get(columns)?;
        let coarse_x = below.x.get(columns)?;
        let residual = smoother.residual(queue, (a, columns), b, (&x).into())?;
        transfer.restriction.apply_several(queue, residual, coarse_b.into(), columns)?;
        descend(queue, levels, (&mut below.a, columns), (&*coarse_b).into(), coarse_x.into())?;
        let correction = (T::ONE, (&*coarse_x).into());
        transfer.prolongation.apply_to_columns(queue, correction, (T::ONE, (&mut x).into()), columns)?;
    }
    smoother.smooth(queue, (a, columns), b, &mut x, false)
}

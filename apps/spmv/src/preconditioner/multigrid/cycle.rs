//! The V-cycle.

use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::scaling::Weighting;
use crate::{Chebyshev, DistributedMatrix, Operator, Scalar};

/// The matrices between a level and the next coarser one.
#[derive(Debug)]
pub(super) struct Transfer<T: Scalar> {
    pub(super) restriction: DistributedMatrix<T>,
    pub(super) prolongation: DistributedMatrix<T>,
    /// The weights that are in the restriction.
    pub(super) weighting: Weighting,
}

/// The system on a level below the finest.
#[derive(Debug)]
pub(super) struct CoarseSystem<T: Scalar> {
    pub(super) a: DistributedMatrix<T>,
    pub(super) b: Buffer<T>,
    pub(super) x: Buffer<T>,
}

/// All of a hierarchy that follows from the matrix's values and the transfers.
#[derive(Debug)]
pub(super) struct Cycle<T: Scalar> {
    /// For each level but an inverted one.
    pub(super) smoothers: Vec<Chebyshev<T>>,
    pub(super) coarse: Vec<CoarseSystem<T>>,
    /// That of the last level, unless that is large and its rows are hardly coupled.
    pub(super) inverse: Option<DistributedMatrix<T>>,
}

impl<T: Scalar> Cycle<T> {
    /// There is a transfer for each coarse level.
    pub(super) fn run(
        &mut self,
        queue: &Queue,
        transfers: &mut [Transfer<T>],
        a: &mut dyn Operator<T>,
        b: View<'_, T>,
        x: ViewMut<'_, T>,
    ) -> Result<()> {
        let Self { smoothers, coarse, inverse } = self;
        descend(queue, Levels { smoothers, coarse, transfers, inverse: inverse.as_mut() }, a, b, x)
    }
}

/// One level and those below it.
struct Levels<'a, T: Scalar> {
    smoothers: &'a mut [Chebyshev<T>],
    coarse: &'a mut [CoarseSystem<T>],
    transfers: &'a mut [Transfer<T>],
    inverse: Option<&'a mut DistributedMatrix<T>>,
}

fn descend<T: Scalar>(
    queue: &Queue,
    mut levels: Levels<'_, T>,
    a: &mut dyn Operator<T>,
    b: View<'_, T>,
    mut x: ViewMut<'_, T>,
) -> Result<()> {
    let Some(smoother) = levels.smoothers.split_off_first_mut() else {
        levels.inverse.expect("a level has a smoother or an inverse").apply(queue, b, x)?;
        return Ok(());
    };
    smoother.smooth(queue, a, b, &mut x, true)?;
    if let Some((transfer, below)) =
        levels.transfers.split_off_first_mut().zip(levels.coarse.split_off_first_mut())
    {
        smoother.residual(queue, a, b, (&x).into())?;
        transfer.restriction.apply(queue, &smoother.product, &mut below.b)?;
        descend(queue, levels, &mut below.a, (&below.b).into(), (&mut below.x).into())?;
        transfer.prolongation.apply_scaled(queue, T::ONE, &below.x, T::ONE, &mut x)?;
    }
    smoother.smooth(queue, a, b, &mut x, false)
}

//! Smoothed-aggregation multigrid. The hierarchy is built on the ranks' hosts, and the cycle runs on their devices.

mod aggregation;
mod coarsening;
mod coarsest;
mod halo;
mod host_matrix;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut};

use super::chebyshev::MARGIN;
use super::spectrum::largest_eigenvalue;
use crate::block::read_back;
use crate::{Chebyshev, CsrRows, DistributedMatrix, Jacobi, Operator, Partition, Preconditioner, Scalar};
use coarsening::on_device;
use host_matrix::HostMatrix;

/// A level with no more rows than this is inverted.
const DENSE_ROWS: u64 = 256;
/// The smoother's terms, and the share of the spectrum that it leaves to the coarser levels.
const DEGREE: usize = 2;
const LOW_END: f64 = 0.125;

/// One V-cycle of smoothed-aggregation multigrid, with Chebyshev smoothing.
///
/// It suits scalar elliptic problems, whose smoothest error is nearly constant. Aggregates cross ranks, and if each rank has one range
/// of rows, in order, the hierarchy is the same for any number of them. Small levels move to fewer ranks.
#[derive(Debug)]
pub struct Multigrid<T: Scalar> {
    cycle: Cycle<T>,
    rows: Partition,
    levels: Vec<Level>,
}

/// The size of one level of a [`Multigrid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// Over all ranks.
    pub rows: u64,
    /// Its stored entries.
    pub nnz: u64,
}

/// The work on one level and those below it.
#[derive(Debug)]
enum Cycle<T: Scalar> {
    Inverse(Box<DistributedMatrix<T>>),
    /// With no coarser level if no rows are coupled.
    Smoothed(Box<Chebyshev<T>>, Option<Box<Coarser<T>>>),
}

#[derive(Debug)]
struct Coarser<T: Scalar> {
    restriction: DistributedMatrix<T>,
    prolongation: DistributedMatrix<T>,
    a: DistributedMatrix<T>,
    b: Buffer<T>,
    x: Buffer<T>,
    cycle: Cycle<T>,
}

impl<T: Scalar> Multigrid<T> {
    /// Builds the hierarchy from the matrix's present values. It is a collective, and works on the thread that polls it. The diagonal
    /// must have one sign and no zero.
    pub async fn new(a: &mut DistributedMatrix<T>) -> Result<Self> {
        let comm = a.comm().clone();
        let mut levels = Vec::new();
        let own = a.to_rows().await?.map(Into::into)?;
        let mass =
            read_back(&comm.device().queue()?, &a.diagonal).await?.into_iter().map(Into::into).collect();
        let cycle = Cycle::new(&comm, a, own, mass, &mut levels).await?;
        Ok(Self { cycle, rows: a.row_partition().clone(), levels })
    }

    /// The levels, from the matrix itself down.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }
}

impl<T: Scalar> Cycle<T> {
    /// `own` are this rank's rows of `a`, and `mass` its part of the level's [mass](coarsest).
    async fn new(
        comm: &Communicator,
        a: &mut DistributedMatrix<T>,
        own: CsrRows<f64>,
        mass: Vec<f64>,
        levels: &mut Vec<Level>,
    ) -> Result<Self> {
        let rows = a.row_partition().clone();
        levels.push(Level { rows: rows.len(), nnz: a.nnz() });
        let number = levels.len() - 1;
        let on_level = |error| match error {
            Error::InvalidArgument(cause) if number > 0 => Error::InvalidArgument(format!(
                "multigrid does not suit this matrix, which may be indefinite: on level {number}, {cause}"
            )),
            error => error,
        };
        let mut jacobi = Jacobi::new(a).await.map_err(on_level)?;
        if rows.len() <= DENSE_ROWS {
            let inverse = coarsest::inverse::<T>(comm, &own, &mass, &rows).await?.ok_or_else(|| {
                on_level(Error::InvalidArgument("the matrix is singular, or has a NaN".into()))
            })?;
            return Ok(Self::Inverse(Box::new(on_device(comm, &rows, &rows, &inverse).await?)));
        }

        let estimate = largest_eigenvalue(comm, a, &mut jacobi).await.map_err(on_level)?;
        let fine = HostMatrix::new(comm, own, &rows).await?;
        let high = (MARGIN * estimate).min(fine.gershgorin_bound(comm).await?);
        let smoother = Box::new(Chebyshev::on_interval(comm, jacobi, DEGREE, LOW_END * high, high).await?);
        let Some(coarse) = coarsening::coarsen::<T>(comm, fine, mass, estimate.min(high)).await? else {
            return Ok(Self::Smoothed(smoother, None));
        };

        let below = &coarse.partition;
        let len = coarse.partition.local_len(comm.rank());
        let restriction = coarse.restriction;
        let prolongation = coarse.prolongation;
        let mut a = on_device(comm, below, below, &coarse.matrix).await?;
        let cycle = Box::pin(Self::new(comm, &mut a, coarse.matrix, coarse.mass, levels)).await?;
        let b = comm.device().alloc(len)?;
        let x = comm.device().alloc(len)?;
        Ok(Self::Smoothed(smoother, Some(Box::new(Coarser { restriction, prolongation, a, b, x, cycle }))))
    }

    fn run(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        b: View<'_, T>,
        mut x: ViewMut<'_, T>,
    ) -> Result<()> {
        let (smoother, coarser) = match self {
            Self::Inverse(inverse) => return DistributedMatrix::apply(inverse, queue, b, x).map(drop),
            Self::Smoothed(smoother, coarser) => (smoother, coarser),
        };
        smoother.smooth(queue, a, b, &mut x, true)?;
        if let Some(below) = coarser.as_deref_mut() {
            smoother.residual(queue, a, b, (&x).into())?;
            below.restriction.apply(queue, &smoother.product, &mut below.b)?;
            below.cycle.run(queue, &mut below.a, (&below.b).into(), (&mut below.x).into())?;
            below.prolongation.apply_scaled(queue, T::ONE, &below.x, T::ONE, &mut x)?;
        }
        smoother.smooth(queue, a, b, &mut x, false)
    }
}

impl<T: Scalar> Preconditioner<T> for Multigrid<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(&self.rows)
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.cycle.run(queue, a, r, z)
    }
}

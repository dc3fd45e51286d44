//! `--null-space`: takes the part along the null space out of b before a solve, and out of x after it.

use wakeline::comm::Communicator;
use wakeline::{Queue, Result, View, ViewMut};
use wakeline_spmv::{DistributedMatrix, NullSpace, Options, Report, Scalar, Solver, summarize};

pub(super) struct Projection<T: Scalar> {
    space: NullSpace<T>,
    /// The share of b that lay along the null space.
    pub(super) share: f64,
    pub(super) is_x_projected: bool,
}

impl<T: Scalar> Projection<T> {
    /// Projects `b`, which has `count` columns.
    pub(super) async fn of_b(
        comm: &Communicator,
        queue: &Queue,
        mut space: NullSpace<T>,
        mut b: ViewMut<'_, T>,
        count: usize,
    ) -> Result<Self> {
        let mut original = queue.alloc(b.len())?;
        queue.copy(&b, &mut original)?;
        let along = space.norm_along(queue, &b, count).await?;
        space.project(queue, &mut b, count)?;
        let share = along / summarize(comm, &original).await?.norm2.max(f64::MIN_POSITIVE);
        Ok(Self { space, share, is_x_projected: false })
    }

    /// Projects an `x` that has converged, and measures it again. If the matrix is only nearly singular, the projection spoils the
    /// residual, and `x` then stays as it is.
    pub(super) async fn of_x(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        (b, x): (View<'_, T>, ViewMut<'_, T>),
        options: Options,
        outcomes: &mut [Report],
    ) -> Result<()> {
        if !outcomes.iter().all(|outcome| outcome.converged) {
            return Ok(());
        }
        let mut projected = queue.alloc(x.len())?;
        queue.copy(&x, &mut projected)?;
        self.space.project(queue, &mut projected, outcomes.len())?;
        let mut measurer = Solver::new(a.comm(), options.max_iter(0)).await?;
        let measured = measurer.solve_columns(queue, a, None, b, &mut projected, outcomes.len()).await?;
        self.is_x_projected = measured.iter().all(|report| report.converged);
        if self.is_x_projected {
            queue.copy(&projected, x)?;
            for (outcome, measured) in outcomes.iter_mut().zip(measured) {
                outcome.relative_residual = measured.relative_residual;
                outcome.row_scaled_residual = measured.row_scaled_residual;
            }
        }
        Ok(())
    }
}

//! Several right-hand sides, which are the columns of b.
//!
//! They make their first run together, so that each product reads the matrix once for all. That is nearly all the work. Each is then
//! checked, and refined if need be, just as a single one is.

use wakeline_core::{Result, ensure};

use super::iteration::{Progress, Run, Scale, Settings, Solver, Start};
use super::map::Types;
use super::vectors::{not_finite, power_of_two_below, squares, widened};
use super::{Columns, LinearMap, Lsqr, Solution, epsilon_of};
use crate::dtype::Rules;
use crate::math::{abs, cast, expand_dims, max_along, select, sqrt, sum, sum_along};
use crate::{Array, DType, Expr};

/// Taking a column out is a pass over all of them, so with more that would outweigh the iterations.
const MAX_COLUMNS: usize = 256;

/// Whether the arrays of a run have one right-hand side, in any shape, or one in each column.
#[derive(Clone, Copy)]
pub(super) enum Width {
    One,
    Columns,
}

impl Width {
    /// ‖x‖² of each right-hand side, in `float64`.
    pub(super) fn sum_of_squares(self, x: &Array) -> Expr {
        match self {
            Self::One => sum(squares(x)),
            Self::Columns => sum_along(squares(x), &[0]),
        }
    }

    /// A number for each right-hand side, by which to multiply an array `like` this.
    pub(super) async fn factors(self, like: &Array, numbers: &[f64]) -> Result<Expr> {
        Ok(match self {
            Self::One => numbers[0].into(),
            Self::Columns => cast(row_of(like, numbers.to_vec()).await?, like.dtype().real()),
        })
    }

    /// The same for dividing. A zero gives zeros.
    pub(super) async fn divisors(self, like: &Array, numbers: &[f64]) -> Result<Expr> {
        let divisor = |&number: &f64| if number == 0.0 { f64::INFINITY } else { number };
        self.factors(like, &numbers.iter().map(divisor).collect::<Vec<_>>()).await
    }
}

async fn row_of(like: &Array, numbers: Vec<f64>) -> Result<Array> {
    Array::from_vec(like.devices(), &[numbers.len()], numbers).await
}

/// True in the column with this index, among as many as `matrix` has.
async fn mask_of(matrix: &Array, index: usize) -> Result<Array> {
    let ones = Array::from_fn(matrix.devices(), &[matrix.shape()[1]], |at| f64::from(at == index)).await?;
    cast(ones, DType::Bool).eval_agreed().await
}

async fn column_of(matrix: &Array, mask: &Array) -> Result<Array> {
    sum_along(select(mask, matrix, 0), &[1]).eval_agreed().await
}

impl Lsqr {
    /// The map has accepted `b`, which has two axes.
    pub(super) async fn solve_columns(
        &self,
        map: &mut LinearMap<'_>,
        b: &Array,
        types: &Types,
    ) -> Result<Solution> {
        let count = b.shape()[1];
        ensure!(
            (1..=MAX_COLUMNS).contains(&count),
            "the right-hand side must have from 1 to {MAX_COLUMNS} columns, not {count}"
        );
        let mut units = vec![0.0; count];
        if b.len() > 0 {
            units = max_along(abs(widened(b)), &[0]).eval_agreed().await?.to_vec_agreed().await?;
        }
        if let Some(index) = units.iter().position(|largest: &f64| !largest.is_finite()) {
            return Err(not_finite(&format!("column {index} of the right-hand side")));
        }
        let units: Vec<_> = units.into_iter().map(power_of_two_below).collect();
        let b = cast(widened(b) / row_of(b, units.clone()).await?, types.rows).eval_agreed().await?;

        let first = column_of(&b, &mask_of(&b, 0).await?).await?;
        let epsilon = epsilon_of(types.columns);
        let columns = Columns::new(map.column_sizes(&first, epsilon).await?, types.columns.real()).await?;
        let mut solver = Solver { map, zero: columns.zeros(types.columns).await?, epsilon, iterations: 0 };
        let settings = self.first_settings(&columns, first.len()).await?;
        let (corrections, progress) = Box::pin(solver.run_together(&b, settings)).await?;

        let x = cast(select(false, &corrections, 0), types.result).eval_agreed().await?;
        let mut all = Solution {
            x,
            converged: true,
            iterations: 0,
            residual_norm: 0.0,
            residual_norms: Vec::new(),
            failure: None,
        };
        for (index, progress) in progress.into_iter().enumerate() {
            let mask = mask_of(&b, index).await?;
            solver.iterations = progress.iterations;
            let run = Run { correction: column_of(&corrections, &mask).await?, progress };
            let own_b = (&column_of(&b, &mask).await?, units[index]);
            let own = Box::pin(self.solve_one(&mut solver, &columns, own_b, types, Some(run))).await?;
            all.x = select(&mask, expand_dims(own.x, 1), &all.x).eval_agreed().await?;
            all.converged &= own.converged;
            all.iterations = all.iterations.max(own.iterations);
            all.residual_norm = all.residual_norm.hypot(own.residual_norm);
            all.residual_norms.push(own.residual_norm);
            all.failure = all.failure.or(own.failure.map(|(failure, _)| (failure, Some(index))));
        }
        Ok(all)
    }
}

impl Solver<'_, '_> {
    /// The runs from zero for all the columns of `b`, whose largest entries are about 1.
    async fn run_together(&mut self, b: &Array, mut settings: Settings) -> Result<(Array, Vec<Progress>)> {
        if let Scale::ByColumn(scales) = &mut settings.scale {
            *scales = expand_dims(&*scales, 1).eval_agreed().await?;
        }
        let gradient = (self.map.apply(b, true).await? / settings.scale.expr()).eval_agreed().await?;
        let zero = cast(select(false, &gradient, 0), self.zero.dtype()).eval_agreed().await?;
        let mut norms = [Vec::new(), Vec::new()];
        for (norms, array) in norms.iter_mut().zip([b, &gradient]) {
            *norms = sqrt(Width::Columns.sum_of_squares(array)).eval_agreed().await?.to_vec_agreed().await?;
        }
        let [norms, gradient_norms] = norms;
        if !gradient_norms.iter().all(|norm: &f64| norm.is_finite()) {
            return Err(not_finite("the operator"));
        }
        let damping = (settings.damp > 0.0).then(|| zero.clone());
        self.iterate(
            Start { rows: b.clone(), damping, gradient, norms, gradient_norms },
            zero,
            &settings,
            Width::Columns,
        )
        .await
    }
}

//! Checks a run against the true residual, and runs again from there if it falls short.

use wakeline_core::Result;

use super::iteration::{NOISE, Residual, Run, Settings, Solver};
use super::vectors::{RandomVectors, largest, norm};
use crate::Array;
use crate::math::{abs, greater};

const MAX_RUNS: usize = 4;
/// Rounding moves x by about the condition number times epsilon. Beyond this, x is not reported as the solution.
const MAX_ERROR: f64 = 1e-3;

/// Why an x is not known to be the solution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    Limit,
    Inaccurate,
    IllConditioned,
    NotShortest,
}

impl Failure {
    pub(super) fn cause(self) -> &'static str {
        match self {
            Self::Limit => "that is the limit",
            Self::Inaccurate => {
                "the true residual is not minimal, as when the adjoint does not match the map"
            }
            Self::IllConditioned => {
                "the columns are so nearly dependent that rounding decides x: centre them, drop some, or add damping"
            }
            Self::NotShortest => {
                "columns of very different sizes depend on each other, and x may not be the shortest solution: drop or rescale some"
            }
        }
    }
}

/// An x whose damped residual is no larger than that of the start, but for rounding.
pub(super) struct Attempt {
    pub(super) x: Array,
    /// ‖b − Ax‖
    pub(super) residual_norm: f64,
    pub(super) failure: Option<Failure>,
}

impl Solver<'_, '_> {
    /// With no `start`, it starts from zero. If the `first_run` from there has been made already, it is given.
    pub(super) async fn minimize(
        &mut self,
        b: &Array,
        start: Option<&Array>,
        mut first_run: Option<Run>,
        settings: &Settings,
    ) -> Result<Attempt> {
        let b_norm = norm(b).await?;
        let mut residual = self.residual(b, start, settings).await?;
        let mut x = start.unwrap_or(&self.zero).clone();
        let mut x_norm = norm(&x * settings.scale.expr()).await?;
        let mut failure = Some(Failure::Inaccurate);
        // The recurrence's estimates drift from the truth by far less than this.
        let tolerance = self.epsilon.powf(2.0 / 3.0).max(2.0 * settings.rtol);

        for _ in 0..MAX_RUNS {
            let run = match first_run.take() {
                Some(run) => run,
                None => self.run(&residual, settings).await?,
            };
            let a_norm = run.progress.estimates.a_norm();
            let next_x = (&x + run.correction).eval_agreed().await?;
            let next = self.residual(b, Some(&next_x), settings).await?;
            let is_ill_conditioned = run.progress.estimates.condition() * self.epsilon > MAX_ERROR;
            if next.norm > residual.norm + NOISE * self.epsilon * (b_norm + a_norm * x_norm) {
                if is_ill_conditioned {
                    failure = Some(Failure::IllConditioned);
                }
                break;
            }
            let has_fallen = next.norm < residual.norm * self.epsilon.powf(0.25);
            x = next_x;
            residual = next;
            x_norm = norm(&x * settings.scale.expr()).await?;

            let size = b_norm + a_norm * x_norm;
            failure = if is_ill_conditioned {
                Some(Failure::IllConditioned)
            } else if !run.progress.has_converged {
                Some(Failure::Limit)
            } else if residual.gradient_norm > tolerance * a_norm * size {
                Some(Failure::Inaccurate)
            } else {
                None
            };
            let is_consistent = residual.norm <= NOISE * self.epsilon * size;
            let goes_on = match failure {
                Some(failure) => failure == Failure::Inaccurate,
                None => is_consistent && has_fallen && self.has_swamped_rows(b, &x, &residual).await?,
            };
            if !goes_on {
                break;
            }
        }
        Ok(Attempt { x, residual_norm: norm(&residual.rows).await?, failure })
    }

    /// Whether some row's residual is large beside the row's own terms. Far larger rows hide that from a norm.
    async fn has_swamped_rows(&mut self, b: &Array, x: &Array, residual: &Residual) -> Result<bool> {
        // Random weights keep a row's terms from cancelling.
        let weighted = (RandomVectors::new(x).await?.draw() * x).eval_agreed().await?;
        let sizes = abs(self.map.apply(&weighted, false).await?) + abs(b);
        Ok(largest(greater(abs(&residual.rows), sizes * self.epsilon.sqrt())).await? > 0.0)
    }
}

//! How a solve ended.

use std::fmt;

use wakeline_core::{Error, Result};

/// Why a solver stopped. It displays as a sentence for a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The residual, recomputed from `x`, is within the tolerance.
    Converged,
    /// It has taken all the iterations that it may.
    IterationLimit,
    /// A callback said so.
    Callback,
    /// Restarts no longer reduce the residual.
    Stagnated,
    /// The residual passes, but the rounding in Ax is larger than the tolerance, so that proves nothing.
    Imprecise,
    /// The residual has grown by 10¹².
    Diverged,
    /// The method would have to divide by zero, and starting afresh does not help.
    Breakdown,
    /// CG has found that pᵀAp is zero or changes its sign.
    IndefiniteMatrix,
    /// CG or MINRES has found the same of the preconditioner.
    IndefinitePreconditioner,
    /// A NaN or an infinity arose along the way.
    NotFinite,
    /// CG or MINRES is getting nowhere, and has found that the matrix is not symmetric.
    NotSymmetric,
    /// An [`AutoSolver`](crate::AutoSolver) has found the progress too slow to go on.
    Stalled,
    /// An [`AutoSolver`](crate::AutoSolver) has found the matrix singular by factoring it, and no method has converged.
    Singular,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "it converged",
            Self::IterationLimit => "it reached the limit on iterations",
            Self::Callback => "a callback stopped it",
            Self::Stagnated => "it stagnated: the tolerance may be below what rounding allows, the matrix may be singular, or, with GMRES, the restart may be too short",
            Self::Imprecise => "the matrix is too ill-conditioned for this tolerance: the rounding in its product is larger",
            Self::Diverged => "it diverged",
            Self::Breakdown => "a breakdown: the method would divide by zero, so the matrix may be singular, or may need another method or preconditioner",
            Self::IndefiniteMatrix => "the matrix is indefinite or singular, and CG needs a symmetric positive definite one: try MINRES or GMRES",
            Self::IndefinitePreconditioner => "the preconditioner is indefinite, and CG and MINRES need a symmetric definite one: make it again if the matrix has changed since, and else try GMRES",
            Self::NotFinite => "a NaN or an infinity arose, from overflow, the operator or the preconditioner",
            Self::NotSymmetric => "the matrix is not symmetric, and CG and MINRES need one that is: try BiCGStab or GMRES",
            Self::Stalled => "it stalled",
            Self::Singular => "the matrix is singular, and no x was found that gives b: boundary conditions may be missing, or b may have a part along the null space",
        })
    }
}

/// The outcome of a solve, which is the same on all ranks.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the solver may not have converged"]
pub struct Report {
    /// Whether the recomputed residual is within the tolerance.
    pub converged: bool,
    /// Why it stopped.
    pub stop: Stop,
    /// The iterations that were run.
    pub iterations: u64,
    /// ‖b − Ax‖ / ‖b‖, recomputed from `x`. It is 0 if `b` is.
    pub relative_residual: f64,
    /// The same with each row divided by its size. It is measured only once the plain residual has passed, and only if the rows'
    /// sizes may differ by enough to matter.
    pub row_scaled_residual: Option<f64>,
    /// The relative residual at the initial guess, and then as the method reckoned it after each iteration. If it passes and the
    /// row-scaled one does not, the later figures give the small rows more weight. While several right-hand sides iterate together, the
    /// figures are for all of them.
    pub history: Vec<f64>,
}

impl Report {
    pub(super) fn new(
        stop: Stop,
        relative_residual: f64,
        row_scaled_residual: Option<f64>,
        history: Vec<f64>,
    ) -> Self {
        let converged = stop == Stop::Converged;
        let iterations = history.len() as u64 - 1;
        Self { converged, stop, iterations, relative_residual, row_scaled_residual, history }
    }

    /// The report of a solve that went on from where an `earlier` one ended.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        let Some(Self { mut history, .. }) = earlier else { return self };
        history.extend(&self.history[1..]);
        Self::new(self.stop, self.relative_residual, self.row_scaled_residual, history)
    }

    /// An error that gives the reason, unless it converged.
    pub fn check(&self) -> Result<()> {
        let Self { stop, iterations, relative_residual, .. } = self;
        if self.converged {
            return Ok(());
        }
        let row_scaled = self.row_scaled_residual.map(|norm| format!(" ({norm:.3e} with each row scaled)"));
        Err(Error::Data(format!(
            "the solver did not converge, and left a relative residual of {relative_residual:.3e}{} after {iterations} iterations: {stop}",
            row_scaled.unwrap_or_default()
        )))
    }
}

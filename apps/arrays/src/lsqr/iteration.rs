//! One run of LSQR on the matrix [A; damp·I]·S⁻¹, where the diagonal S has a scale for each column.

use wakeline_core::{Result, ensure};

use super::LinearMap;
use super::recurrence::Recurrence;
use super::vectors::{norm, not_finite, sum_of_squares};
use crate::dtype::Rules;
use crate::math::{cast, complex, greater, select, sqrt};
use crate::{Array, Complex, Expr};

/// A gradient of this many roundings is noise. A run that went on would take the noise for small singular values, and x would blow up.
pub(super) const NOISE: f64 = 16.0;

/// What the columns are divided by, so that the largest entries are about 1.
#[derive(Clone)]
pub(super) enum Scale {
    Uniform(f64),
    ByColumn(Array),
}

impl Scale {
    pub(super) fn expr(&self) -> Expr {
        match self {
            Self::Uniform(scale) => (*scale).into(),
            Self::ByColumn(scales) => scales.into(),
        }
    }
}

/// The scaled and damped problem, and when to stop.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) scale: Scale,
    pub(super) damp: f64,
    /// With 0, only rounding stops it.
    pub(super) rtol: f64,
    pub(super) max_iter: u64,
}

/// The residual of the damped problem at some x.
pub(super) struct Residual {
    /// b − Ax
    pub(super) rows: Array,
    /// −damp·x, if there is damping.
    damping: Option<Array>,
    /// The norm of both together.
    pub(super) norm: f64,
    /// The scaled matrix's adjoint times both.
    gradient: Array,
    pub(super) gradient_norm: f64,
}

/// The end of a run.
pub(super) struct Run {
    /// What to add to x.
    pub(super) correction: Array,
    /// False if the limit on iterations stopped it.
    pub(super) has_converged: bool,
    pub(super) estimates: Recurrence,
}

/// A map, and the work that has been done with it.
pub(super) struct Solver<'m, 'a> {
    pub(super) map: &'m mut LinearMap<'a>,
    /// An x of zeros, in the type of the iteration.
    pub(super) zero: Array,
    /// That type's distance from 1 to the next number.
    pub(super) epsilon: f64,
    pub(super) iterations: u64,
}

impl Solver<'_, '_> {
    /// With no `x`, it is at zero.
    pub(super) async fn residual(
        &mut self,
        b: &Array,
        x: Option<&Array>,
        settings: &Settings,
    ) -> Result<Residual> {
        let (rows, back) = match x {
            Some(x) => self.map.there_and_back(x, b, [-1.0, 1.0]).await?,
            None => (b.clone(), self.map.apply(b, true).await?),
        };
        let mut gradient = back / settings.scale.expr();
        let mut whole_norm = norm(&rows).await?;
        let mut damping = None;
        if settings.damp > 0.0 {
            let part = (x.unwrap_or(&self.zero) * -settings.damp).eval_agreed().await?;
            gradient = gradient + &part * (settings.damp / settings.scale.expr());
            whole_norm = whole_norm.hypot(norm(&part).await?);
            damping = Some(part);
        }
        let gradient = gradient.eval_agreed().await?;
        let gradient_norm = norm(&gradient).await?;
        if !(whole_norm + gradient_norm).is_finite() {
            return Err(not_finite(if x.is_some() { "the solution" } else { "the operator" }));
        }
        Ok(Residual { rows, damping, norm: whole_norm, gradient, gradient_norm })
    }

    /// Finds the correction that minimizes a residual. It waits for the devices once in each iteration.
    pub(super) async fn run(&mut self, start: &Residual, settings: &Settings) -> Result<Run> {
        if start.gradient_norm == 0.0 {
            let estimates = Recurrence::new(0.0);
            return Ok(Run { correction: self.zero.clone(), has_converged: true, estimates });
        }
        let scale = settings.scale.expr();
        let scaled_damp = settings.damp / &scale;
        // `u` and its damping's part are kept with the norm `beta`, which saves a pass over them.
        let mut u = (&start.rows / start.norm).eval_agreed().await?;
        let mut u_damping = start.damping.as_ref().map(|part| part / start.norm);
        let mut v = (&start.gradient / start.gradient_norm).eval_agreed().await?;
        let mut w = v.clone();
        let mut x = self.zero.clone();
        let mut alpha = start.gradient_norm / start.norm;
        let mut beta = 1.0;
        let mut estimates = Recurrence::new(alpha);
        let mut has_converged = false;

        for _ in 0..settings.max_iter {
            let (input, factor) = match &settings.scale {
                Scale::Uniform(scale) => (v.clone(), scale.recip()),
                Scale::ByColumn(scales) => ((&v / scales).eval_agreed().await?, 1.0),
            };
            let back;
            (u, back) = self.map.there_and_back(&input, &u, [factor, -alpha / beta]).await?;
            let mut back = back / &scale;
            let mut squares = sum_of_squares(&u);
            if let Some(before) = &u_damping {
                let part = (&v * &scaled_damp - before * (alpha / beta)).eval_agreed().await?;
                back = back + &part * &scaled_damp;
                squares = squares + sum_of_squares(&part);
                u_damping = Some(part.into());
            }
            let u_norm = sqrt(squares).eval_agreed().await?;
            let narrow_norm = cast(&u_norm, v.dtype().real());
            let next = select(greater(&narrow_norm, 0), back / &narrow_norm - &v * &narrow_norm, 0);
            let next = next.eval_agreed().await?;
            ensure!(next.shape() == v.shape(), "the adjoint gives arrays of more than one shape");
            let norms = complex(sqrt(sum_of_squares(&next)), u_norm).eval_agreed().await?;
            Complex { re: alpha, im: beta } = norms.to_vec_agreed().await?[0];
            if !(alpha + beta).is_finite() {
                return Err(not_finite("the operator"));
            }

            let [step, turn] = estimates.advance(alpha, beta);
            self.iterations += 1;
            x = (&x + &w * step).eval_agreed().await?;
            has_converged = self.can_stop(&estimates, settings.rtol);
            if has_converged {
                break;
            }
            v = (next / alpha).eval_agreed().await?;
            w = (&v - &w * turn).eval_agreed().await?;
        }
        let correction = (x * start.norm / scale).eval_agreed().await?;
        Ok(Run { correction, has_converged, estimates })
    }

    /// Nearly dependent columns pass a loose test of the gradient before x has moved along them, so x must have settled too.
    fn can_stop(&self, estimates: &Recurrence, rtol: f64) -> bool {
        let is_exact =
            estimates.residual_is_within(self.epsilon) || estimates.gradient_is_within(NOISE * self.epsilon);
        let is_near = estimates.residual_is_within(rtol) || estimates.gradient_is_within(rtol);
        is_exact || (is_near && estimates.step_is_within(rtol.sqrt()))
    }
}

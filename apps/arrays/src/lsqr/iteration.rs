//! One run of LSQR on the matrix [A; damp·I]·S⁻¹, where the diagonal S has a scale for each column.

use wakeline_core::{Result, ensure};

use super::LinearMap;
use super::recurrence::Recurrence;
use super::several::Width;
use super::vectors::{norm, not_finite};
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

/// Where a run starts, for one right-hand side or for several in columns.
pub(super) struct Start {
    pub(super) rows: Array,
    pub(super) damping: Option<Array>,
    pub(super) gradient: Array,
    /// For each right-hand side, as in a [`Residual`].
    pub(super) norms: Vec<f64>,
    pub(super) gradient_norms: Vec<f64>,
}

/// How far one right-hand side has come in a run.
#[derive(Clone)]
pub(super) struct Progress {
    pub(super) iterations: u64,
    /// False at the end if the limit on iterations stopped it.
    pub(super) has_converged: bool,
    pub(super) estimates: Recurrence,
}

/// The end of a run.
pub(super) struct Run {
    /// What to add to x.
    pub(super) correction: Array,
    pub(super) progress: Progress,
}

/// A map, and the work that has been done with it.
pub(super) struct Solver<'m, 'a> {
    pub(super) map: &'m mut LinearMap<'a>,
    /// An x of zeros, in the type of the iteration.
    pub(super) zero: Array,
    /// That type's distance from 1 to the next number.
    pub(super) epsilon: f64,
    /// Those for the present right-hand side.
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

    /// Finds the correction that minimizes a residual.
    pub(super) async fn run(&mut self, start: &Residual, settings: &Settings) -> Result<Run> {
        let start = Start {
            rows: start.rows.clone(),
            damping: start.damping.clone(),
            gradient: start.gradient.clone(),
            norms: vec![start.norm],
            gradient_norms: vec![start.gradient_norm],
        };
        let (correction, mut progress) = self.iterate(start, self.zero.clone(), settings, Width::One).await?;
        self.iterations += progress[0].iterations;
        Ok(Run { correction, progress: progress.remove(0) })
    }

    /// The iterations of a run, from an `x` of zeros. It waits for the devices once in each. Every right-hand side has a recurrence of its
    /// own, and stands still once that has converged.
    pub(super) async fn iterate(
        &mut self,
        start: Start,
        mut x: Array,
        settings: &Settings,
        width: Width,
    ) -> Result<(Array, Vec<Progress>)> {
        let ratios = start.gradient_norms.iter().zip(&start.norms);
        let mut alphas: Vec<_> =
            ratios.map(|(&above, below)| if above == 0.0 { 0.0 } else { above / below }).collect();
        let begin = |&alpha: &f64| Progress {
            iterations: 0,
            has_converged: alpha == 0.0,
            estimates: Recurrence::new(alpha),
        };
        let mut progress: Vec<_> = alphas.iter().map(begin).collect();
        if progress.iter().all(|own| own.has_converged) {
            return Ok((x, progress));
        }
        let scale = settings.scale.expr();
        let scaled_damp = settings.damp / &scale;
        let start_norms = width.divisors(&x, &start.norms).await?;
        // `u` and its damping's part are kept with the norm β, which saves a pass over them.
        let mut u = (&start.rows / &start_norms).eval_agreed().await?;
        let mut u_damping = start.damping.as_ref().map(|part| part / &start_norms);
        let mut v =
            (&start.gradient / width.divisors(&x, &start.gradient_norms).await?).eval_agreed().await?;
        let mut w = v.clone();
        // For each right-hand side, α / β, and the factors of w for x and for itself.
        let mut ratios = alphas.clone();
        let mut steps = alphas.clone();
        let mut turns = alphas.clone();

        for _ in 0..settings.max_iter {
            let (input, factor) = match &settings.scale {
                Scale::Uniform(scale) => (v.clone(), scale.recip()),
                Scale::ByColumn(scales) => ((&v / scales).eval_agreed().await?, 1.0),
            };
            let ratio = width.factors(&x, &ratios).await?;
            let back;
            (u, back) = match width {
                Width::One => self.map.there_and_back(&input, &u, [factor, -ratios[0]]).await?,
                Width::Columns => {
                    let u =
                        (self.map.apply(&input, false).await? * factor - &u * &ratio).eval_agreed().await?;
                    (u.clone(), self.map.apply(&u, true).await?)
                }
            };
            let mut back = back / &scale;
            let mut squares = width.sum_of_squares(&u);
            if let Some(before) = &u_damping {
                let part = (&v * &scaled_damp - before * &ratio).eval_agreed().await?;
                back = back + &part * &scaled_damp;
                squares = squares + width.sum_of_squares(&part);
                u_damping = Some(part.into());
            }
            let u_norm = sqrt(squares).eval_agreed().await?;
            let narrow_norm = cast(&u_norm, v.dtype().real());
            let next = select(greater(&narrow_norm, 0), back / &narrow_norm - &v * &narrow_norm, 0);
            let next = next.eval_agreed().await?;
            ensure!(next.shape() == v.shape(), "the adjoint gives arrays of more than one shape");
            let norms = complex(sqrt(width.sum_of_squares(&next)), u_norm).eval_agreed().await?;

            for (index, Complex { re: alpha, im: beta }) in
                norms.to_vec_agreed().await?.into_iter().enumerate()
            {
                let own = &mut progress[index];
                if !f64::is_finite(alpha + beta) {
                    return Err(not_finite("the operator"));
                }
                [steps[index], turns[index]] = [0.0; 2];
                if !own.has_converged {
                    [steps[index], turns[index]] = own.estimates.advance(alpha, beta);
                    own.iterations += 1;
                    own.has_converged = self.can_stop(&own.estimates, settings.rtol);
                }
                [alphas[index], ratios[index]] =
                    if own.has_converged { [0.0; 2] } else { [alpha, alpha / beta] };
            }
            x = (&x + &w * width.factors(&x, &steps).await?).eval_agreed().await?;
            if progress.iter().all(|own| own.has_converged) {
                break;
            }
            v = (next / width.divisors(&x, &alphas).await?).eval_agreed().await?;
            w = (&v - &w * width.factors(&x, &turns).await?).eval_agreed().await?;
        }
        let correction = (&x * width.factors(&x, &start.norms).await? / scale).eval_agreed().await?;
        Ok((correction, progress))
    }

    /// Nearly dependent columns pass a loose test of the gradient before x has moved along them, so x must have settled too.
    fn can_stop(&self, estimates: &Recurrence, rtol: f64) -> bool {
        let is_exact =
            estimates.residual_is_within(self.epsilon) || estimates.gradient_is_within(NOISE * self.epsilon);
        let is_near = estimates.residual_is_within(rtol) || estimates.gradient_is_within(rtol);
        is_exact || (is_near && estimates.step_is_within(rtol.sqrt()))
    }
}

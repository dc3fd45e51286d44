//! The test that decides whether an x is the answer. It is taken on the true residual, both plain and with each row scaled.

use bytemuck::Zeroable;
use wakeline_core::{Result, View};

use super::Stop;
use super::engine::{Engine, Vectors, Weights};
use super::row_scales::RowScales;
use crate::Scalar;
use crate::fused::State;
use crate::vector::space::{Reduction, Space};

/// At first, the row-scaled tolerance is the plain one to this power: 10⁻⁵ for 10⁻⁸. It is looser, so that rows whose sizes differ by a few
/// orders of magnitude cost no iterations.
const ROW_SCALED_POWER: f64 = 0.625;
/// The plain norm is blind to some rows if the row-scaled residual is this many times larger.
const BLIND_RATIO: f64 = 1e4;
/// A method that has done all that it can leaves a residual within this factor of the rounding in Ax.
const ROUNDING_FACTOR: f64 = 16.0;

/// The norms of one x's residual.
#[derive(Clone, Copy, Debug)]
pub(super) struct Norms {
    /// ‖b − Ax‖.
    pub(super) plain: f64,
    /// The norm that the method reduces: the plain one, until the rows have been given weights.
    pub(super) weighted: f64,
    /// The relative residual with each row scaled. It is measured only when the plain test alone would not settle the matter.
    pub(super) row_scaled: Option<f64>,
}

pub(super) struct StoppingTest<'a, T: Scalar> {
    space: &'a Space<T>,
    norm_of_b: f64,
    /// The size of the largest row over that of the smallest, or infinity if that is not known.
    row_size_ratio: f64,
    /// The rows' scales once they have been needed, and the norm of b under them.
    scales: Option<(RowScales<T>, f64)>,
    /// The row-scaled tolerance is the plain one to this power.
    power: f64,
}

impl<'a, T: Scalar> StoppingTest<'a, T> {
    pub(super) fn new(space: &'a Space<T>, norm_of_b: f64, row_size_ratio: f64) -> Self {
        Self { space, norm_of_b, row_size_ratio, scales: None, power: ROW_SCALED_POWER }
    }

    /// From here on, the row-scaled tolerance is the plain one.
    pub(super) fn tighten(&mut self) {
        self.power = 1.0;
    }

    /// Whether these norms, which were measured for `target`, pass.
    pub(super) fn passes(&self, norms: &Norms, target: f64) -> bool {
        norms.plain <= target && norms.row_scaled.is_none_or(|norm| norm <= self.row_scaled_tolerance(target))
    }

    /// Whether the row-scaled residual is above the plain tolerance, and the plain residual says nothing of it.
    pub(super) fn is_plain_norm_blind(&self, norms: &Norms, target: f64) -> bool {
        norms.row_scaled.is_some_and(|norm| norm * self.norm_of_b > target.max(BLIND_RATIO * norms.plain))
    }

    fn row_scaled_tolerance(&self, target: f64) -> f64 {
        (target / self.norm_of_b).powf(self.power)
    }

    /// Measures the residual of `x`. It leaves Ax in `t`, and spoils `r`.
    pub(super) async fn measure(
        &mut self,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
        target: f64,
    ) -> Result<Norms> {
        e.set_state(State { inverse_scale: 1.0, ..State::zeroed() })?;
        e.a.apply(e.queue, (&v.x).into(), (&mut v.t).into())?;
        e.take_residual(v)?;
        let plain = self.norm(e, (&v.r).into()).await?;

        // Scaling the rows raises a relative residual by at most the ratio of their sizes.
        let bound = if plain == 0.0 { 0.0 } else { plain / self.norm_of_b * self.row_size_ratio };
        if self.scales.is_none() && plain <= target && bound > self.row_scaled_tolerance(target) {
            let scales = RowScales::estimate(e).await?;
            let norm_of_b = self.norm_of_product(e, (&scales.inverse_sizes).into(), e.b).await?;
            self.scales = Some((scales, norm_of_b));
        }

        let mut norms = Norms { plain, weighted: plain, row_scaled: None };
        if let Some((scales, norm_of_b)) = &self.scales {
            let norm = self.norm_of_product(e, (&scales.inverse_sizes).into(), (&v.r).into()).await?;
            norms.row_scaled = Some(if norm == 0.0 { 0.0 } else { norm / norm_of_b });
        }
        if let Some(weights) = e.weights.clone() {
            norms.weighted = self.norm_of_product(e, (&weights.values).into(), (&v.r).into()).await?;
        }
        Ok(norms)
    }

    /// Weights under which a residual of `target` passes both tests. The rows' scales must have been measured.
    pub(super) fn weights(&self, e: &mut Engine<'_, T>, target: f64) -> Result<Weights<T>> {
        let (scales, norm_of_b) = self.scales.as_ref().expect("only the row-scaled test has failed");
        let ratio = target / (self.row_scaled_tolerance(target) * norm_of_b);
        scales.weights(e, ratio)
    }

    /// Where the terms of Ax are far larger than b, rounding alone can make the residual pass. That seldom happens to a multiple of
    /// the system too, so this tests one. It spoils `r` and `t`.
    pub(super) async fn confirm(
        &self,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
        target: f64,
    ) -> Result<Stop> {
        let factor = self.multiply_system(e, v)?;
        self.space.submit(
            e.queue,
            e.b,
            Some((factor.into(), (-1.0).into(), (&mut v.t).into())),
            None,
            None,
        )?;
        let again = self.norm(e, (&v.t).into()).await? / factor;
        let allowed = 2.0 * target + 4.0 * T::EPSILON.into() * self.norm_of_b;
        Ok(if again <= allowed { Stop::Converged } else { Stop::Imprecise })
    }

    /// Whether rounding explains the residual of `x`, which has these norms. It spoils `r` and `t`.
    pub(super) async fn is_rounding(
        &self,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
        norms: &Norms,
    ) -> Result<bool> {
        e.set_state(State { inverse_scale: 1.0, ..State::zeroed() })?;
        let factor = self.multiply_system(e, v)?;
        e.a.apply(e.queue, (&v.x).into(), (&mut v.r).into())?;
        let difference = Some((factor.into(), (-1.0).into(), (&mut v.t).into()));
        self.space.submit(e.queue, (&v.r).into(), difference, None, None)?;
        let rounding = match e.weights.clone() {
            Some(weights) => self.norm_of_product(e, (&weights.values).into(), (&v.t).into()).await?,
            None => self.norm(e, (&v.t).into()).await?,
        };
        Ok(norms.weighted <= ROUNDING_FACTOR * rounding / factor)
    }

    /// Sets `r` to a multiple of x that rounds differently, and `t` to its product. Returns the factor.
    fn multiply_system(&self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<f64> {
        let factor: f64 = T::from_f64(std::f64::consts::FRAC_1_SQRT_2).into();
        let multiple = Some((factor.into(), 0.0.into(), (&mut v.r).into()));
        self.space.submit(e.queue, (&v.x).into(), multiple, None, None)?;
        e.product(&v.r, &mut v.t)?;
        Ok(factor)
    }

    async fn norm(&self, e: &mut Engine<'_, T>, vector: View<'_, T>) -> Result<f64> {
        self.space.value(e.queue, Reduction::Two, vector, None).await
    }

    async fn norm_of_product(
        &self,
        e: &mut Engine<'_, T>,
        factors: View<'_, T>,
        vector: View<'_, T>,
    ) -> Result<f64> {
        let mut product = e.queue.device().alloc(vector.len())?;
        e.multiply(factors, vector, &mut product)?;
        self.norm(e, (&product).into()).await
    }
}

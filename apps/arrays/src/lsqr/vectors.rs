//! Norms and random vectors.

use wakeline_algorithms::Random;
use wakeline_core::{Error, Result};

use crate::dtype::Rules;
use crate::math::{abs, cast, imag, max, real, sum};
use crate::{Array, DType, Expr};

/// The same in `float64` or `complex128`.
pub(super) fn widened(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    match x.dtype() {
        Ok(dtype) => cast(x, dtype.promote(DType::F64)),
        Err(_) => x,
    }
}

/// The squared magnitudes, in `float64`.
pub(super) fn squares(x: impl Into<Expr>) -> Expr {
    let x = widened(x);
    if x.dtype().is_ok_and(DType::is_complex) { real(&x) * real(&x) + imag(&x) * imag(&x) } else { &x * &x }
}

/// Waits for a single value.
pub(super) async fn number(x: Expr) -> Result<f64> {
    Ok(cast(x, DType::F64).eval_agreed().await?.to_vec_agreed().await?[0])
}

/// The largest magnitude, which is 0 of no elements, and NaN if any is.
pub(super) async fn largest(x: impl Into<Expr>) -> Result<f64> {
    let x = widened(x);
    if x.shape()?.contains(&0) { Ok(0.0) } else { number(max(abs(x))).await }
}

/// ‖x‖, whatever the units: no square overflows.
pub(super) async fn norm(x: impl Into<Expr>) -> Result<f64> {
    let x = widened(x);
    let largest = largest(&x).await?;
    if largest == 0.0 || !largest.is_finite() {
        return Ok(largest);
    }
    Ok(largest * number(sum(squares(x / largest))).await?.sqrt())
}

pub(super) fn not_finite(what: &str) -> Error {
    Error::InvalidArgument(format!("{what} has a NaN or an infinity, or overflows"))
}

/// A source of random vectors, which do not depend on the shards.
pub(super) struct RandomVectors {
    bits: Array,
    dtype: DType,
    drawn: u64,
}

impl RandomVectors {
    /// They have the shape, the type and the division of `like`.
    pub(super) async fn new(like: &Array) -> Result<Self> {
        let bits = Array::from_fn(like.devices(), like.shape(), |at| Random::new(0).bits(at as u64) as u32);
        let bits = bits.await?.laid_out(like.shape(), like.0.layout.clone()).await?;
        Ok(Self { bits, dtype: like.dtype(), drawn: 0 })
    }

    /// Real numbers from −1 to 1.
    pub(super) fn draw(&mut self) -> Expr {
        self.drawn += 1;
        let multiplier = Random::new(1).bits(self.drawn) as u32 | 1;
        let whole = cast(&self.bits * i64::from(multiplier), DType::I32);
        cast(cast(whole, self.dtype.real()) * 0.5f64.powi(31), self.dtype)
    }
}

/// The power of two that is just below a positive number.
pub(super) fn power_of_two_below(number: f64) -> f64 {
    f64::from_bits(number.max(f64::MIN_POSITIVE).to_bits() >> 52 << 52)
}

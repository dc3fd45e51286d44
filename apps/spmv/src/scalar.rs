//! The types of a matrix's values.

use std::ops::{AddAssign, SubAssign};

use wakeline_core::lang::{Float, Number, helper};
use wakeline_core::{Device, Error, Result};
use wakeline_formats::NpyElement;

/// `f32` or `f64`. Its arithmetic, `ZERO` and `ONE` come from [`Float`].
pub trait Scalar: Float + NpyElement + AddAssign + SubAssign + Into<f64> {
    /// The type's name.
    const NAME: &str;

    /// The nearest value.
    #[inline]
    fn from_f64(value: f64) -> Self {
        value.cast()
    }
}

impl Scalar for f32 {
    const NAME: &str = "f32";
}

impl Scalar for f64 {
    const NAME: &str = "f64";
}

/// A [`Scalar`] as a value, for choosing tolerances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Precision {
    Single,
    Double,
}

impl Precision {
    pub(crate) fn of<T: Scalar>() -> Self {
        if size_of::<T>() == 4 { Self::Single } else { Self::Double }
    }
}

pub(crate) fn check_supported<T: Scalar>(device: &Device) -> Result<()> {
    if T::NAME == "f64" && !device.info().capabilities.fp64 {
        return Err(Error::Unsupported(format!("{} cannot compute in f64: use f32", device.info().name)));
    }
    Ok(())
}

/// A term of a dot product.
#[helper]
#[inline(always)]
pub(crate) fn term<T: Scalar>(left: T, right: T) -> f64 {
    left.cast::<f64>() * right.cast::<f64>()
}

/// One step of Kahan's summation, whose error does not grow with the number of terms. `excess` is what rounding has added so far.
#[helper]
pub(crate) fn add_compensated<T: Scalar>((sum, excess): (T, T), term: T) -> (T, T) {
    let corrected = term - excess;
    let next = sum + corrected;
    (next, if next.is_finite() { (next - sum) - corrected } else { T::ZERO })
}

/// Whether `T` holds the value to its full precision. It does not if the value overflows, or loses digits by underflow.
pub(crate) fn is_in_range<T: Scalar>(value: f64) -> bool {
    let narrowed: f64 = T::from_f64(value).into();
    let is_normal = (f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX)).contains(&narrowed.abs());
    narrowed == value || is_normal || value.is_nan()
}

/// The refusal of a value that is not [in range](is_in_range). `place` counts from 0.
pub(crate) fn out_of_range(value: f64, place: &str) -> String {
    format!(
        "the value {value:e} in {place}, counted from 0, is outside the range of f32: use f64 (--dtype f64)"
    )
}

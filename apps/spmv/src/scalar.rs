//! The types of a matrix's values.

use std::ops::{AddAssign, SubAssign};

use wakeline_core::lang::{Complex, Float, Number, helper};
use wakeline_core::{Device, Element, Error, Result};
use wakeline_formats::{DType, NpyElement};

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

pub(crate) mod sealed {
    /// Keeps a trait to this crate's types.
    pub trait Sealed {}
}

/// A [`Scalar`], or a [`Complex`] of one: what the vectors of a [`SparseMatrix`](crate::SparseMatrix) hold.
pub trait Field: Element + sealed::Sealed {
    /// The type of its real part.
    type Real: Scalar;

    /// The real numbers that it consists of: 1 or 2.
    const PARTS: usize;

    /// The value that is nearest to a real part and an imaginary one. A part that is missing is zero, and a real type takes only the first.
    fn from_parts(parts: &[f64]) -> Self;
}

impl<T: Scalar> sealed::Sealed for T {}

impl<T: Scalar> Field for T {
    type Real = T;
    const PARTS: usize = 1;

    fn from_parts(parts: &[f64]) -> Self {
        parts.first().map_or(T::ZERO, |&real| T::from_f64(real))
    }
}

impl<T: Scalar> sealed::Sealed for Complex<T> {}

impl<T: Scalar> Field for Complex<T> {
    type Real = T;
    const PARTS: usize = 2;

    fn from_parts(parts: &[f64]) -> Self {
        Self::new(T::from_parts(parts), T::from_parts(parts.get(1..).unwrap_or_default()))
    }
}

pub(crate) fn dtype_of<V: Field>() -> DType {
    match (Precision::of::<V::Real>(), V::PARTS) {
        (Precision::Single, 1) => DType::F32,
        (Precision::Double, 1) => DType::F64,
        (Precision::Single, _) => DType::C64,
        (Precision::Double, _) => DType::C128,
    }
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
    if T::NAME == "f64" && !device.info().capabilities.has_f64() {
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

//! Numbers of twice the precision, each the sum of a float and a far smaller one.

use wakeline_core::lang::*;

use crate::float::format::Format;

/// A constant that is the sum of two `f64`.
#[helper]
pub(super) fn constant<T: Float>(high: f64, low: f64) -> (T, T) {
    (high.cast::<T>(), (high - high.cast::<T>().cast::<f64>() + low).cast::<T>())
}

/// The rounded sum, and its error.
#[helper]
pub(super) fn exact_sum<T: Float>(a: T, b: T) -> (T, T) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// The rounded product, and its error from the products of the factors' halves.
#[helper]
pub(super) fn exact_product<T: Float>(a: T, b: T) -> (T, T) {
    let cut = Format::of::<T>().fraction / 2 + 1;
    let a_high = T::from_bits(a.to_bits() >> cut << cut);
    let b_high = T::from_bits(b.to_bits() >> cut << cut);
    let a_low = a - a_high;
    let b_low = b - b_high;
    let product = a * b;
    (product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)
}

#[helper]
pub(super) fn plus<T: Float>(a: (T, T), b: (T, T)) -> (T, T) {
    let (sum, error) = exact_sum(a.0, b.0);
    exact_sum(sum, error + (a.1 + b.1))
}

#[helper]
pub(super) fn times<T: Float>(a: (T, T), b: (T, T)) -> (T, T) {
    let (product, error) = exact_product(a.0, b.0);
    (product, error + (a.0 * b.1 + a.1 * b.0))
}

//! Logarithms, and the inverse hyperbolic functions.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E, SQRT_2};

use wakeline_core::lang::*;

use super::series::{is_double, split, terms};
use super::sums::{constant, exact_product, exact_sum, plus, times};

/// What the nearest `f64` leaves of each constant.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const LOG10_E_REST: f64 = 1.098319650216765e-17;
const TWO_THIRDS_REST: f64 = 3.700743415417188e-17;

/// A power of two and a factor from √½ to √2, whose product is `x`.
#[helper]
fn reduce<T: Float>(x: T) -> (T, T) {
    let (power, factor) = split(x);
    let is_large = factor > SQRT_2.cast::<T>();
    ((power + i32::from(is_large)).cast::<T>(), if is_large { factor * 0.5.cast::<T>() } else { factor })
}

/// 1/5 + z/7 + z²/9 and so on, for z up to 0.03.
#[helper]
fn tail<T: Float>(z: T) -> T {
    let rest = if is_double::<T>() {
        terms(z, [13.0, 15.0, 17.0, 19.0], terms(z, [21.0, 23.0, 25.0, 27.0], T::ZERO))
    } else {
        (1.0 / 13.0).cast::<T>()
    };
    terms(z, [5.0, 7.0, 9.0, 11.0], rest)
}

/// The logarithm of a reduced factor m, which is 2 atanh((m − 1) / (m + 1)).
#[helper]
fn near_one<T: Float>(factor: T) -> T {
    let excess = factor - T::ONE;
    let s = excess / (factor + T::ONE);
    let z = s * s;
    // This form of 2 s leaves the quotient's error to a small term.
    excess - s * (excess - (z + z) * ((1.0 / 3.0).cast::<T>() + z * tail(z)))
}

/// `usual`, unless the logarithm of `x` is not finite.
#[helper]
fn checked<T: Float>(x: T, usual: T) -> T {
    if x == T::ZERO {
        T::LEAST
    } else if x < T::ZERO {
        T::NAN
    } else if x.is_finite() {
        usual
    } else {
        x
    }
}

#[helper]
pub(crate) fn ln<T: Float>(x: T) -> T {
    let (power, factor) = reduce(x);
    checked(x, power * LN_2.cast::<T>() + near_one(factor))
}

#[helper]
pub(crate) fn log2<T: Float>(x: T) -> T {
    let (power, factor) = reduce(x);
    checked(x, power + near_one(factor) * LOG2_E.cast::<T>())
}

/// It is exact for the powers of ten.
#[helper]
pub(crate) fn log10<T: Float>(x: T) -> T {
    let (high, low) = times(precise_ln(x), constant::<T>(LOG10_E, LOG10_E_REST));
    checked(x, high + low)
}

/// The logarithm of a finite `x` above zero, as a sum with about twelve more bits.
#[helper]
pub(super) fn precise_ln<T: Float>(x: T) -> (T, T) {
    let (power, factor) = reduce(x);
    let excess = factor - T::ONE;
    let (divisor, divisor_error) = exact_sum(factor, T::ONE);
    let quotient = excess / divisor;
    let (product, error) = exact_product(quotient, divisor);
    let s = (quotient, (excess - product - error - quotient * divisor_error) / divisor);

    let square = times(s, s);
    let factor =
        plus(constant::<T>(2.0 / 3.0, TWO_THIRDS_REST), ((square.0 + square.0) * tail(square.0), T::ZERO));
    let series = plus((s.0 + s.0, s.1 + s.1), times(times(square, s), factor));
    plus(times(constant::<T>(LN_2, LN_2_REST), (power, T::ZERO)), series)
}

/// The second term makes up for the rounding of 1 + x.
#[helper]
pub(crate) fn ln_1p<T: Float>(x: T) -> T {
    let sum = T::ONE + x;
    let result = checked(sum, ln(sum) + (x - (sum - T::ONE)) / sum);
    if sum == T::ONE { x } else { result }
}

/// Above this, x² + 1 and x² − 1 are x² in either type.
const LARGE: f64 = 1e9;

#[helper]
pub(crate) fn asinh<T: Float>(x: T) -> T {
    let size = x.abs();
    let square = size * size;
    let is_large = size > LARGE.cast::<T>();
    let excess = if is_large { size - T::ONE } else { size + square / (T::ONE + (T::ONE + square).sqrt()) };
    let result = ln_1p(excess) + if is_large { LN_2.cast::<T>() } else { T::ZERO };
    if size < T::EPSILON { x } else { result.copysign(x) }
}

#[helper]
pub(crate) fn acosh<T: Float>(x: T) -> T {
    let excess = x - T::ONE;
    let is_large = x > LARGE.cast::<T>();
    let result = ln_1p(if is_large { excess } else { excess + (excess * (x + T::ONE)).sqrt() });
    if x < T::ONE {
        T::NAN
    } else if is_large {
        result + LN_2.cast::<T>()
    } else {
        result
    }
}

#[helper]
pub(crate) fn atanh<T: Float>(x: T) -> T {
    let size = x.abs();
    let result = (0.5.cast::<T>() * ln_1p((size + size) / (T::ONE - size))).copysign(x);
    if size < T::EPSILON { x } else { result }
}

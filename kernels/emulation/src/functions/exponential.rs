//! Exponentials, powers and the hyperbolic functions.

use std::f64::consts::{LN_2, LOG2_E};

use wakeline_core::lang::*;

use super::logarithm::precise_ln;
use super::series::{is_double, nearest, scaled, split, terms};
use super::sums::times;

/// The first part of ln 2 is so short that its multiples are exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -0.00021219444005469057;
/// Beyond this, an exponential is zero or infinite in either type.
const LIMIT: f64 = 1100.0;

#[helper]
fn limited<T: Float>(x: T) -> T {
    x.clamp((-LIMIT).cast::<T>(), LIMIT.cast::<T>())
}

/// e^r − 1, where |r| is at most about ln 2 / 2.
#[helper]
fn near_zero<T: Float>(r: T) -> T {
    let rest = if is_double::<T>() {
        terms(r, [3_628_800.0, 39_916_800.0, 479_001_600.0, 6_227_020_800.0], T::ZERO)
    } else {
        T::ZERO
    };
    r + r * r * terms(r, [2.0, 6.0, 24.0, 120.0], terms(r, [720.0, 5040.0, 40_320.0, 362_880.0], rest))
}

/// A power and an excess, where e^(x + correction) is 2^power × (1 + excess). A NaN gives a NaN excess.
#[helper]
fn reduce<T: Float>(x: T, correction: T) -> (i32, T) {
    let x = limited(x);
    let (whole, power) = nearest(x * LOG2_E.cast::<T>());
    let r = x - whole * LN_2_HIGH.cast::<T>() - (whole * LN_2_LOW.cast::<T>() - correction);
    (power, near_zero(r))
}

#[helper]
pub(crate) fn exp<T: Float>(x: T) -> T {
    let (power, excess) = reduce(x, T::ZERO);
    scaled(T::ONE + excess, power)
}

#[helper]
pub(crate) fn exp2<T: Float>(x: T) -> T {
    let x = limited(x);
    let (whole, power) = nearest(x);
    scaled(T::ONE + near_zero((x - whole) * LN_2.cast::<T>()), power)
}

#[helper]
pub(crate) fn exp_m1<T: Float>(x: T) -> T {
    let (power, excess) = reduce(x, T::ZERO);
    if x.abs() < T::EPSILON {
        x
    } else if power < -60 {
        excess - excess - T::ONE
    } else {
        scaled(excess + (T::ONE - scaled(T::ONE, -power)), power)
    }
}

#[helper]
pub(crate) fn sinh<T: Float>(x: T) -> T {
    if x.abs() < 20.0.cast::<T>() {
        let grown = exp_m1(x.abs());
        let result = ((grown + grown / (grown + T::ONE)) * 0.5.cast::<T>()).copysign(x);
        if x.abs() < T::EPSILON { x } else { result }
    } else {
        cosh(x).copysign(x)
    }
}

#[helper]
pub(crate) fn cosh<T: Float>(x: T) -> T {
    let (power, excess) = reduce(x.abs(), T::ZERO);
    let half = scaled(T::ONE + excess, power - 1);
    half + 0.25.cast::<T>() / half
}

#[helper]
pub(crate) fn tanh<T: Float>(x: T) -> T {
    let size = x.abs().clamp(T::ZERO, 20.0.cast::<T>());
    let grown = exp_m1(size + size);
    let result = (grown / (grown + 2.0.cast::<T>())).copysign(x);
    if size < T::EPSILON { x } else { result }
}

#[helper]
pub(crate) fn power<T: Float>(x: T, y: T) -> T {
    let is_whole = y == y.trunc();
    let half = y * 0.5.cast::<T>();
    let is_odd = is_whole && half != half.trunc();
    let size = x.abs();
    // Beyond this, the power of any number but 1 is zero or infinite.
    let largest = 4096.0.cast::<T>() / T::EPSILON;
    let (high, low) = times(precise_ln(size), (y.clamp(-largest, largest), T::ZERO));
    let (power, excess) = reduce(high, if high.abs() < LIMIT.cast::<T>() { low } else { T::ZERO });

    let unsigned = if size == T::ZERO || size == T::GREATEST {
        if (size == T::ZERO) == (y < T::ZERO) { T::GREATEST } else { T::ZERO }
    } else {
        scaled(T::ONE + excess, power)
    };
    if y == T::ZERO || x == T::ONE {
        T::ONE
    } else if x.is_nan() || y.is_nan() || x < T::ZERO && x.is_finite() && !is_whole {
        T::NAN
    } else if is_odd {
        unsigned.copysign(x)
    } else {
        unsigned
    }
}

/// A line gives the first guess, and each of Halley's steps triples its digits.
#[helper]
pub(crate) fn cbrt<T: Float>(x: T) -> T {
    let (power, factor) = split(x);
    let third = (power + 1200) / 3 - 400;
    let reduced = scaled(factor, power - 3 * third);
    let guess = 0.93.cast::<T>() + 0.145.cast::<T>() * reduced;
    let root = halley_step(halley_step(halley_step(guess, reduced), reduced), reduced);
    if x == T::ZERO || !x.is_finite() { x } else { scaled(root, third).copysign(x) }
}

#[helper]
fn halley_step<T: Float>(root: T, x: T) -> T {
    let cube = root * root * root;
    root + root * (x - cube) / (cube + cube + x)
}

#[helper]
pub(crate) fn hypot<T: Float>(x: T, y: T) -> T {
    let (power, _) = split(x.abs().max(y.abs()).max(T::MIN_POSITIVE));
    let first = scaled(x, -power);
    let second = scaled(y, -power);
    let length = scaled((first * first + second * second).sqrt(), power);
    if x.is_infinite() || y.is_infinite() { T::GREATEST } else { length }
}

//! Keeps subnormal `f32` on hardware that may take them for zero, or give zero for them.
//!
//! The hardware's result stands if a quick look at the bits shows that no subnormal number can have mattered. Otherwise integer
//! arithmetic makes it again.

use wakeline_core::lang::*;

use super::arithmetic;
use super::conversion::convert;
use super::format::Format;

const MAGNITUDE: u32 = u32::MAX >> 1;
const LEAST_NORMAL: u32 = f32::MIN_POSITIVE.to_bits();
const INFINITE: u32 = f32::INFINITY.to_bits();
/// 2⁻⁹⁵. No subnormal number changes a sum with a term this large, and what is left of one that cancels is normal or zero.
const LARGE_TERM: u32 = 32 << 23;
/// 2⁻⁷⁰. The same holds of a term that an unrounded product cancels, though that has twice the digits.
const LARGE_BESIDE_PRODUCT: u32 = 57 << 23;

#[helper]
fn magnitude(x: f32) -> u32 {
    x.to_bits() & MAGNITUDE
}

#[helper]
fn is_subnormal(x: f32) -> bool {
    magnitude(x) - 1 < LEAST_NORMAL - 1
}

/// Whether a result is above the least normal number. A NaN is not, since it may be infinity times a flushed factor.
#[helper]
fn is_large(result: f32) -> bool {
    // Doubling drops the sign, and a GPU does that and the subtraction as one instruction.
    result.to_bits() * 2 - 2 * (LEAST_NORMAL + 1) < 2 * (INFINITE - LEAST_NORMAL)
}

#[helper]
fn has_zero(a: f32, b: f32) -> bool {
    magnitude(a).min(magnitude(b)) == 0
}

/// What such hardware takes a number for.
#[helper]
pub(crate) fn flushed(x: f32) -> f32 {
    f32::from_bits(if is_subnormal(x) { x.to_bits() & !MAGNITUDE } else { x.to_bits() })
}

/// `a + b`, for which the hardware gave `quick`.
#[helper]
pub(crate) fn sum(a: f32, b: f32, quick: f32) -> f32 {
    if ((a.to_bits() | b.to_bits()) & MAGNITUDE) - 1 >= LARGE_TERM - 1 {
        quick
    } else {
        f32::from_bits(arithmetic::add(a.to_bits(), b.to_bits()))
    }
}

/// The same for `a * b`.
#[helper]
pub(crate) fn product(a: f32, b: f32, quick: f32) -> f32 {
    if is_large(quick) || has_zero(a, b) {
        quick
    } else {
        f32::from_bits(arithmetic::multiply(a.to_bits(), b.to_bits()))
    }
}

/// The same for `a.mul_add(b, c)`.
#[helper]
pub(crate) fn fused_product(a: f32, b: f32, c: f32, quick: f32) -> f32 {
    let takes_subnormal = is_subnormal(a) | is_subnormal(b) | is_subnormal(c);
    if !takes_subnormal && (is_large(quick) || magnitude(c) >= LARGE_BESIDE_PRODUCT || has_zero(a, b)) {
        quick
    } else {
        f32::from_bits(arithmetic::multiply_add(a.to_bits(), b.to_bits(), c.to_bits()))
    }
}

/// The same for `x as f64`. A subnormal number counts units of 2⁻¹⁴⁹.
#[helper]
pub(crate) fn widened(x: f32, quick: f64) -> f64 {
    if is_subnormal(x) {
        let size = f64::from(magnitude(x)) * f64::from_bits((1023 - 149) << 52);
        f64::from_bits(size.to_bits() | u64::from(x.to_bits() & !MAGNITUDE) << 32)
    } else {
        quick
    }
}

/// The same for `x as f32`.
#[helper]
pub(crate) fn narrowed(x: f64, quick: f32) -> f32 {
    if is_large(quick) || x.to_bits() << 1 == 0 {
        quick
    } else {
        f32::from_bits(convert(x.to_bits(), Format::of::<u64>(), Format::of::<u32>()) as u32)
    }
}

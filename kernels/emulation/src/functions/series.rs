//! The pieces that the functions share.

use wakeline_core::lang::*;

use crate::float::arithmetic::scale;
use crate::float::format::Format;

#[helper]
pub(super) fn is_double<T: Float>() -> bool {
    size_of::<T>() == 8
}

/// Four terms of a series in `z` whose coefficients are 1 over these divisors, and z⁴ times the `rest`.
#[helper]
pub(super) fn terms<T: Float>(z: T, [a, b, c, d]: [f64; 4], rest: T) -> T {
    let tail = z.mul_add(z.mul_add(rest, (1.0 / d).cast()), (1.0 / c).cast());
    z.mul_add(z.mul_add(tail, (1.0 / b).cast()), (1.0 / a).cast())
}

/// The whole number nearest to `x`, which is below 2²², as a float and as an integer.
#[helper]
pub(super) fn nearest<T: Float>(x: T) -> (T, i32) {
    // The last place of this number is 1.
    let offset = 1.5.cast::<T>() / T::EPSILON;
    let sum = x + offset;
    (sum - offset, (sum.to_bits() - offset.to_bits()).cast::<i32>())
}

/// x × 2^power.
#[helper]
pub(super) fn scaled<T: Float>(x: T, power: i32) -> T {
    T::from_bits(scale(x.to_bits(), power))
}

/// The power of two and the factor, from 1 up to 2, whose product is the size of a finite `x` that is not zero.
#[helper]
pub(super) fn split<T: Float>(x: T) -> (i32, T) {
    let format = Format::of::<T>();
    let (exponent, significand) = format.normalize(format.unsigned(x.to_bits()));
    (
        exponent + format.fraction as i32,
        T::from_bits(T::ONE.to_bits() + significand - format.unit::<T::Bits>()),
    )
}

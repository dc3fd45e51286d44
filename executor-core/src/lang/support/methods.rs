//! The language's methods, as the host runs them.
//!
//! A device picks a method by its name. So that the host cannot pick a user's trait of the same name instead, the macro calls these,
//! or those of the sealed number traits, by their paths.

use std::iter::StepBy;

use half::{bf16, f16};
use num_complex::Complex;

use super::{check, div, rem};
use crate::lang::{Arithmetic, Float, Group, Integer, Lanes, Number, Value, helper};

/// Reaches a value behind any references, as a method call does.
pub trait AsValue: Value {
    #[inline(always)]
    fn __as_kernel_value(self) -> Self {
        self
    }
}

impl<T: Value> AsValue for T {}

/// Reaches the slice in an array, in shared memory or behind references.
pub trait AsSlice {
    #[inline(always)]
    fn __as_kernel_slice(&self) -> &Self {
        self
    }

    #[inline(always)]
    fn __as_mutable_kernel_slice(&mut self) -> &mut Self {
        self
    }
}

impl<T> AsSlice for [T] {}

/// Makes `Complex::new` a helper.
#[helper(crate = crate)]
pub trait NewComplex<T: Float> {
    fn new(re: T, im: T) -> Self;
}

#[helper(crate = crate)]
impl<T: Float> NewComplex<T> for Complex<T> {
    fn new(re: T, im: T) -> Self {
        Complex { re, im }
    }
}

pub trait Half: Float {}
impl Half for f16 {}
impl Half for bf16 {}

#[diagnostic::on_unimplemented(message = "kernels convert numbers and `bool`, not `{Self}`")]
pub trait Primitive {}
#[diagnostic::do_not_recommend]
impl<T: Number> Primitive for T {}
impl Primitive for bool {}

functions! {
    abs<T: Number>(value: T) -> T = value.magnitude();
    min<T: Number>(left: T, right: T) -> T = left.lesser(right);
    max<T: Number>(left: T, right: T) -> T = left.greater(right);
    wrapping_add<T: Integer>(left: T, right: T) -> T = left.plus(right);
    wrapping_sub<T: Integer>(left: T, right: T) -> T = left.minus(right);
    wrapping_mul<T: Integer>(left: T, right: T) -> T = left.times(right);
    wrapping_neg<T: Integer>(value: T) -> T = value.negated();
    abs_diff<T: Integer>(left: T, right: T) -> T::Bits = left.greater(right).minus(left.lesser(right)).to_bits();
    from_f32<T: Half>(value: f32) -> T = value.cast();
    to_f32<T: Half>(value: T) -> f32 = value.cast();
    to_f64<T: Half>(value: T) -> f64 = value.cast();
    conj<T: Float>(value: Complex<T>) -> Complex<T> = Complex::new(value.re, -value.im);
    norm_sqr<T: Float>(value: Complex<T>) -> T = value.re * value.re + value.im * value.im;
}

#[inline(always)]
pub fn from<U: Number + From<T>, T: Primitive>(value: T) -> U {
    value.into()
}

#[inline(always)]
pub fn clamp<T: Number>(value: T, low: T, high: T) -> T {
    let raised = if value < low { low } else { value };
    if high < raised { high } else { raised }
}

#[inline(always)]
pub fn div_ceil<T: Integer>(dividend: T, divisor: T, site: &'static str) -> T {
    let remainder = rem(dividend, divisor, site);
    let rounds_up = remainder != T::ZERO && (remainder < T::ZERO) == (divisor < T::ZERO);
    div(dividend, divisor, site).plus(if rounds_up { T::ONE } else { T::ZERO })
}

#[inline(always)]
pub fn rem_euclid<T: Number>(dividend: T, divisor: T, site: &'static str) -> T {
    let remainder = rem(dividend, divisor, site);
    if remainder < T::ZERO { remainder.plus(divisor.magnitude()) } else { remainder }
}

#[inline(always)]
pub fn step_by<I: Iterator>(iterator: I, step: usize, site: &'static str) -> StepBy<I> {
    check(step != 0, site);
    iterator.step_by(step)
}

#[inline(always)]
pub fn broadcast<T: Value, const LANES: usize>(
    group: Group<LANES>,
    values: &Lanes<T, LANES>,
    index: usize,
    site: &'static str,
) -> T {
    check(index < LANES, site);
    group.broadcast(values, index)
}

/// Wraps a call that a device takes for one of the language's unsafe methods.
///
/// # Safety
///
/// That method's contract holds.
#[inline(always)]
pub unsafe fn unsafely<T>(result: T) -> T {
    result
}

/// Multiplies by repeated squaring.
#[helper(crate = crate)]
pub fn pow<T: Arithmetic>(base: T, exponent: u32) -> T {
    let mut power = if exponent & 1 == 1 { base } else { T::ONE };
    let mut square = base;
    let mut rest = exponent >> 1;
    while rest != 0 {
        square *= square;
        if rest & 1 == 1 {
            power *= square;
        }
        rest >>= 1;
    }
    power
}

#[helper(crate = crate)]
pub fn powi<T: Arithmetic>(base: T, exponent: i32) -> T {
    let power = pow(base, exponent.abs_diff(0));
    if exponent < 0 { T::ONE / power } else { power }
}

#[helper(crate = crate)]
pub fn signum<T: Number>(value: T) -> T {
    let is_negative = T::IS_SIGNED && value.to_bits() >> (T::Bits::BITS - 1) == T::Bits::ONE;
    if value != value || (!T::IS_FLOAT && value == T::ZERO) {
        value
    } else if is_negative {
        -T::ONE
    } else {
        T::ONE
    }
}

#[helper(crate = crate)]
pub fn sin_cos<T: Float>(angle: T) -> (T, T) {
    (angle.sin(), angle.cos())
}

#[helper(crate = crate)]
pub fn is_multiple_of<T: Integer>(value: T, divisor: T) -> bool {
    if divisor == T::ZERO { value == T::ZERO } else { value % divisor == T::ZERO }
}

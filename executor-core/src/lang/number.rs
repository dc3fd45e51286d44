//! The family of number traits, for generic kernels and for the code that launches them.

use std::fmt::{Debug, Display};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use half::{bf16, f16};
use num_complex::Complex;

use super::Value;
use crate::Element;

mod sealed {
    /// Kernels know the arithmetic of the built-in numbers only.
    pub trait Sealed {}
}
use sealed::Sealed;

/// A real or a complex number. In a kernel, it has `+`, `-`, `*`, `/` and `==`.
#[diagnostic::on_unimplemented(
    message = "kernels have no arithmetic on `{Self}`",
    note = "both operands must be numbers of one type, so use `as`, `cast` or `*`. An `Atomic` has `fetch_add`, and a struct needs a `#[helper]` method"
)]
pub trait Arithmetic: Value + Element + PartialEq + Debug + Default + Sealed {
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// Whether its sums and products have no rounding, as those of integers do not.
    const IS_EXACT: bool;

    /// A kernel's `+`. Integers wrap, as in the next three.
    fn plus(self, other: Self) -> Self;
    /// A kernel's `-`.
    fn minus(self, other: Self) -> Self;
    /// A kernel's `*`.
    fn times(self, other: Self) -> Self;
    /// A kernel's unary `-`.
    fn negated(self) -> Self;
    /// A kernel's `/`. It is `None` if an integer is divided by zero.
    fn over(self, divisor: Self) -> Option<Self>;
}

/// An integer or a float. In a kernel, it also has `%`, `<`, `min`, `max`, `clamp`, `abs` and `rem_euclid`.
#[diagnostic::on_unimplemented(
    message = "kernels have no such operation on `{Self}`",
    note = "both operands must be integers or floats of one type, so use `as`, `cast` or `*`"
)]
pub trait Number:
    Arithmetic
    + PartialOrd
    + Display
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
{
    /// The value that is below all others. For a float, that is minus infinity.
    const LEAST: Self;
    /// The value that is above all others. For a float, that is infinity.
    const GREATEST: Self;
    /// Whether it is a float.
    const IS_FLOAT: bool;
    /// Whether it can be negative.
    const IS_SIGNED: bool;

    /// The unsigned integer of its size.
    type Bits: Integer;

    /// Rust's `as`, for generic code. `f16` and `bf16` are reached through `f32`.
    fn cast<U: Number>(self) -> U;
    /// Its bits.
    fn to_bits(self) -> Self::Bits;
    /// The number with these bits.
    fn from_bits(bits: Self::Bits) -> Self;
    /// A kernel's `min`: a NaN loses to a number.
    fn lesser(self, other: Self) -> Self;
    /// A kernel's `max`: a NaN loses to a number.
    fn greater(self, other: Self) -> Self;
    /// A kernel's `abs`. That of the least integer is itself.
    fn magnitude(self) -> Self;
    /// A kernel's `%`. It is `None` if an integer is divided by zero.
    fn remainder(self, divisor: Self) -> Option<Self>;

    #[doc(hidden)]
    fn cast_signed_from(value: i64) -> Self;
    #[doc(hidden)]
    fn cast_unsigned_from(value: u64) -> Self;
    #[doc(hidden)]
    fn cast_float_from(value: f64) -> Self;
}

/// Declares methods of a trait, or forwards them to the type's own, or to those of `f32`.
macro_rules! methods {
    (declare $($name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("As the standard library's `", stringify!($name), "`.")]
        fn $name(self $(, $argument: $ty)*) -> $result;
    )*};
    (forward $($name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: $ty)*) -> $result {
            Self::$name(self $(, $argument)*)
        }
    )*};
    (widen $($name:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: $ty)*) -> $result {
            Self::from_f32(self.to_f32().$name($($argument.to_f32()),*))
        }
    )*};
}

macro_rules! integer_methods {
    ($how:ident) => {
        methods! { $how
            count_ones() -> u32; leading_zeros() -> u32; trailing_zeros() -> u32;
            rotate_left(distance: u32) -> Self; rotate_right(distance: u32) -> Self;
            saturating_add(other: Self) -> Self; saturating_sub(other: Self) -> Self;
        }
    };
}

macro_rules! float_methods {
    ($how:ident) => {
        methods! { $how
            sqrt() -> Self; cbrt() -> Self; recip() -> Self; hypot(other: Self) -> Self; powf(power: Self) -> Self;
            floor() -> Self; ceil() -> Self; trunc() -> Self; round() -> Self; round_ties_even() -> Self; fract() -> Self;
            exp() -> Self; exp2() -> Self; exp_m1() -> Self; ln() -> Self; ln_1p() -> Self; log2() -> Self; log10() -> Self;
            sin() -> Self; cos() -> Self; tan() -> Self; asin() -> Self; acos() -> Self; atan() -> Self;
            atan2(other: Self) -> Self; sinh() -> Self; cosh() -> Self; tanh() -> Self;
            copysign(sign: Self) -> Self; mul_add(factor: Self, addend: Self) -> Self;
        }
    };
}

macro_rules! float_tests {
    ($how:ident) => {
        methods! { $how is_nan() -> bool; is_finite() -> bool; is_infinite() -> bool; is_sign_negative() -> bool; }
    };
}

/// An integer. In a kernel, it also has `&`, `|`, `^`, `!`, `<<` and `>>`.
#[diagnostic::on_unimplemented(message = "kernels have this operation only on integers, not on `{Self}`")]
pub trait Integer:
    Number + Ord + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    /// Its size in bits.
    const BITS: u32;

    /// A kernel's `<<`. The distance counts modulo [`BITS`](Self::BITS).
    fn shifted_left(self, distance: u32) -> Self;
    /// A kernel's `>>`. The distance counts modulo [`BITS`](Self::BITS).
    fn shifted_right(self, distance: u32) -> Self;
    /// The upper half of the full product.
    fn mul_high(self, other: Self) -> Self;

    integer_methods!(declare);
}

/// A float. `f16` and `bf16` compute in `f32`, and round each result.
pub trait Float: Number + Neg<Output = Self> {
    /// The distance from 1 to the next number.
    const EPSILON: Self;
    /// The greatest finite number.
    const MAX: Self;
    /// The least positive number with full precision.
    const MIN_POSITIVE: Self;
    /// Not a number.
    const NAN: Self;

    float_methods!(declare);
    float_tests!(declare);
}

/// Implements methods whose bodies are single expressions.
macro_rules! inline {
    ($(fn $name:ident$(<$generic:ident>)?($($parameter:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name$(<$generic: Number>)?($($parameter)*) -> $result {
            $body
        }
    )*};
}

macro_rules! integers {
    ($($ty:ident: $bits:ident, $wide:ident, $cast:ident;)*) => {$(
        impl Sealed for $ty {}

        impl Arithmetic for $ty {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const IS_EXACT: bool = true;

            inline! {
                fn plus(self, other: Self) -> Self = self.wrapping_add(other);
                fn minus(self, other: Self) -> Self = self.wrapping_sub(other);
                fn times(self, other: Self) -> Self = self.wrapping_mul(other);
                fn negated(self) -> Self = self.wrapping_neg();
                fn over(self, divisor: Self) -> Option<Self> = if divisor == 0 { None } else { Some(self.wrapping_div(divisor)) };
            }
        }

        impl Number for $ty {
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;
            const IS_FLOAT: bool = false;
            const IS_SIGNED: bool = Self::MIN != 0;

            type Bits = $bits;

            inline! {
                fn cast<U>(self) -> U = U::$cast(self as _);
                fn to_bits(self) -> $bits = self as $bits;
                fn from_bits(bits: $bits) -> Self = bits as Self;
                fn lesser(self, other: Self) -> Self = if self < other { self } else { other };
                fn greater(self, other: Self) -> Self = if self < other { other } else { self };
                fn magnitude(self) -> Self = self.abs_diff(0) as Self;
                fn remainder(self, divisor: Self) -> Option<Self> = if divisor == 0 { None } else { Some(self.wrapping_rem(divisor)) };
                fn cast_signed_from(value: i64) -> Self = value as Self;
                fn cast_unsigned_from(value: u64) -> Self = value as Self;
                fn cast_float_from(value: f64) -> Self = value as Self;
            }
        }

        impl Integer for $ty {
            const BITS: u32 = Self::BITS;

            inline! {
                fn shifted_left(self, distance: u32) -> Self = self.wrapping_shl(distance);
                fn shifted_right(self, distance: u32) -> Self = self.wrapping_shr(distance);
                fn mul_high(self, other: Self) -> Self = ((self as $wide * other as $wide) >> Self::BITS) as Self;
            }
            integer_methods!(forward);
        }
    )*};
}
integers! {
    i8: u8, i32, cast_signed_from;
    i16: u16, i32, cast_signed_from;
    i32: u32, i64, cast_signed_from;
    i64: u64, i128, cast_signed_from;
    isize: usize, i128, cast_signed_from;
    u8: u8, u32, cast_unsigned_from;
    u16: u16, u32, cast_unsigned_from;
    u32: u32, u64, cast_unsigned_from;
    u64: u64, u128, cast_unsigned_from;
    usize: usize, u128, cast_unsigned_from;
}

/// A float computes as `$wide`, from which `$narrow` brings it back.
macro_rules! floats {
    ($($ty:ident: $bits:ident, $wide:ident, $narrow:path, $one:expr, $how:ident;)*) => {$(
        impl Sealed for $ty {}

        impl Arithmetic for $ty {
            const ZERO: Self = Self::from_bits(0);
            const ONE: Self = $one;
            const IS_EXACT: bool = false;

            inline! {
                fn plus(self, other: Self) -> Self = $narrow($wide::from(self) + $wide::from(other));
                fn minus(self, other: Self) -> Self = $narrow($wide::from(self) - $wide::from(other));
                fn times(self, other: Self) -> Self = $narrow($wide::from(self) * $wide::from(other));
                fn negated(self) -> Self = -self;
                fn over(self, divisor: Self) -> Option<Self> = Some($narrow($wide::from(self) / $wide::from(divisor)));
            }
        }

        impl Number for $ty {
            const LEAST: Self = Self::NEG_INFINITY;
            const GREATEST: Self = Self::INFINITY;
            const IS_FLOAT: bool = true;
            const IS_SIGNED: bool = true;

            type Bits = $bits;

            inline! {
                fn cast<U>(self) -> U = U::cast_float_from(self.into());
                fn to_bits(self) -> $bits = Self::to_bits(self);
                fn from_bits(bits: $bits) -> Self = Self::from_bits(bits);
                fn lesser(self, other: Self) -> Self = $narrow($wide::from(self).min(other.into()));
                fn greater(self, other: Self) -> Self = $narrow($wide::from(self).max(other.into()));
                fn magnitude(self) -> Self = $narrow($wide::from(self).abs());
                fn remainder(self, divisor: Self) -> Option<Self> = Some($narrow($wide::from(self) % $wide::from(divisor)));
                fn cast_signed_from(value: i64) -> Self = $narrow(value as $wide);
                fn cast_unsigned_from(value: u64) -> Self = $narrow(value as $wide);
                fn cast_float_from(value: f64) -> Self = $narrow(value as $wide);
            }
        }

        impl Float for $ty {
            const EPSILON: Self = Self::EPSILON;
            const MAX: Self = Self::MAX;
            const MIN_POSITIVE: Self = Self::MIN_POSITIVE;
            const NAN: Self = Self::NAN;

            float_methods!($how);
            float_tests!(forward);
        }
    )*};
}
floats! {
    f16: u16, f32, f16::from_f32, f16::ONE, widen;
    bf16: u16, f32, bf16::from_f32, bf16::ONE, widen;
    f32: u32, f32, std::convert::identity, 1.0, forward;
    f64: u64, f64, std::convert::identity, 1.0, forward;
}

impl<T: Float> Sealed for Complex<T> {}

impl<T: Float> Arithmetic for Complex<T> {
    const ZERO: Self = Self::new(T::ZERO, T::ZERO);
    const ONE: Self = Self::new(T::ONE, T::ZERO);
    const IS_EXACT: bool = false;

    inline! {
        fn plus(self, other: Self) -> Self = Self::new(self.re + other.re, self.im + other.im);
        fn minus(self, other: Self) -> Self = Self::new(self.re - other.re, self.im - other.im);
        fn negated(self) -> Self = Self::new(-self.re, -self.im);
        fn times(self, other: Self) -> Self =
            Self::new(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re);
    }

    /// Smith's method, which squares nothing and so overflows only near the ends of the range.
    #[inline]
    fn over(self, divisor: Self) -> Option<Self> {
        let is_flat = divisor.im.magnitude() <= divisor.re.magnitude();
        let (large, small) = if is_flat { (divisor.re, divisor.im) } else { (divisor.im, divisor.re) };
        let (first, second) = if is_flat { (self.re, self.im) } else { (self.im, self.re) };
        let ratio = small / large;
        let scale = large + small * ratio;
        let imaginary = (second - first * ratio) / scale;
        Some(Self::new((first + second * ratio) / scale, if is_flat { imaginary } else { -imaginary }))
    }
}

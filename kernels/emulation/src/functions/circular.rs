//! The circular functions, and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

use wakeline_core::lang::*;

use super::series::{is_double, nearest, terms};
use crate::float::format::Format;

/// π/2 in parts for `f32` and for `f64`. All but the last are so short that their multiples up to `MAX_SMALL` are exact.
const SINGLE_PARTS: [f64; 4] =
    [1.57080078125, -4.453584551811218e-06, -8.706138032721356e-10, 6.223372171896613e-14];
const DOUBLE_PARTS: [f64; 4] =
    [1.5707963267941523, 7.443547480488527e-13, -1.9034889620184544e-25, -8.722055577284117e-38];
const MAX_SMALL: f64 = 4096.0;
/// The bits of 2/π, whose point follows the first word.
const TWO_OVER_PI: [u64; 20] = [
    0x0000_0000_0000_0000,
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_6bab,
];

/// The number of right angles that is nearest to |x|, modulo 4, and what is left.
#[helper]
fn reduce<T: Float>(x: T) -> (u32, T) {
    let size = x.abs();
    if size.to_bits() < MAX_SMALL.cast::<T>().to_bits() {
        let (whole, angles) = nearest(size * FRAC_2_PI.cast::<T>());
        let [a, b, c, d] = if is_double::<T>() { DOUBLE_PARTS } else { SINGLE_PARTS };
        let rest = whole.mul_add((-b).cast(), whole.mul_add((-a).cast(), size));
        (angles as u32, whole.mul_add((-d).cast(), whole.mul_add((-c).cast(), rest)))
    } else {
        reduce_large(size)
    }
}

/// Payne and Hanek's method: of 2/π, only the 192 bits matter that put the product's first two bits just before its point.
#[helper]
fn reduce_large<T: Float>(size: T) -> (u32, T) {
    let (exponent, significand) = Format::of::<T>().decode(size.to_bits());
    let significand = significand.cast::<u64>();
    let first_bit = (exponent + 62) as u32;
    let mut words = [0u64; 4];
    // A GPU keeps an array in registers only if its indices are constants.
    for at in 0..17 {
        if at == (first_bit / 64) as usize {
            words = [TWO_OVER_PI[at], TWO_OVER_PI[at + 1], TWO_OVER_PI[at + 2], TWO_OVER_PI[at + 3]];
        }
    }
    let first = words[0] << first_bit | words[1] >> 1 >> !first_bit;
    let second = words[1] << first_bit | words[2] >> 1 >> !first_bit;
    let third = words[2] << first_bit | words[3] >> 1 >> !first_bit;
    let low = significand * second + significand.mul_high(third);
    let high = significand * first + significand.mul_high(second) + u64::from(low < significand * second);

    // The fraction is from −½ to ½, and is negated before it is rounded, so that nothing cancels.
    let is_negative = high >> 61 & 1 == 1;
    let flip = if is_negative { u64::MAX } else { 0 };
    let step = (1.0 / u64::MAX as f64).cast::<T>();
    let fraction = ((high << 2 | low >> 62) ^ flip).cast::<T>() + ((low << 2) ^ flip).cast::<T>() * step;
    let rest = fraction * step * FRAC_PI_2.cast::<T>();
    let rest = if is_negative { -rest } else { rest };
    ((high >> 62) as u32 + u32::from(is_negative), if size.is_finite() { rest } else { T::NAN })
}

/// The sine of some right angles and up to half another.
#[helper]
fn sine<T: Float>(angles: u32, r: T) -> T {
    let z = -(r * r);
    let value = if angles & 1 == 0 {
        let rest = if is_double::<T>() {
            terms(z, [39_916_800.0, 6_227_020_800.0, 1.307_674_368e12, 3.556_874_280_96e14], T::ZERO)
        } else {
            T::ZERO
        };
        (r * z).mul_add(terms(z, [6.0, 120.0, 5040.0, 362_880.0], rest), r)
    } else {
        let rest = if is_double::<T>() {
            terms(z, [479_001_600.0, 87_178_291_200.0, 2.092_278_988_8e13, 6.402_373_705_728e15], T::ZERO)
        } else {
            T::ZERO
        };
        z.mul_add(z.mul_add(terms(z, [24.0, 720.0, 40_320.0, 3_628_800.0], rest), 0.5.cast()), T::ONE)
    };
    negated_if(angles & 2 != 0, value)
}

#[helper]
fn negated_if<T: Float>(condition: bool, x: T) -> T {
    if condition { -x } else { x }
}

/// An odd function's `value` at |x| as its value at `x`. Near zero it is `x`, even where a subnormal number would be lost.
#[helper]
fn odd<T: Float>(x: T, value: T) -> T {
    if x.abs().to_bits() < T::EPSILON.to_bits() { x } else { negated_if(x.is_sign_negative(), value) }
}

#[helper]
pub(crate) fn sin<T: Float>(x: T) -> T {
    let (angles, r) = reduce(x);
    odd(x, sine(angles, r))
}

#[helper]
pub(crate) fn cos<T: Float>(x: T) -> T {
    let (angles, r) = reduce(x);
    sine(angles + 1, r)
}

#[helper]
pub(crate) fn tan<T: Float>(x: T) -> T {
    let (angles, r) = reduce(x);
    odd(x, sine(angles, r) / sine(angles + 1, r))
}

/// The angle whose tangent is `t`, from 0 to 1.
#[helper]
fn angle<T: Float>(t: T) -> T {
    let is_steep = t > (SQRT_2 - 1.0).cast::<T>();
    let s = if is_steep { (t - T::ONE) / (t + T::ONE) } else { t };
    let z = -(s * s);
    let rest = if is_double::<T>() {
        let last = terms(z, [27.0, 29.0, 31.0, 33.0], terms(z, [35.0, 37.0, 39.0, 41.0], T::ZERO));
        terms(z, [19.0, 21.0, 23.0, 25.0], last)
    } else {
        T::ZERO
    };
    let near_zero = s + s * z * terms(z, [3.0, 5.0, 7.0, 9.0], terms(z, [11.0, 13.0, 15.0, 17.0], rest));
    if is_steep { FRAC_PI_4.cast::<T>() + near_zero } else { odd(t, near_zero) }
}

#[helper]
pub(crate) fn atan2<T: Float>(y: T, x: T) -> T {
    let large = x.abs().max(y.abs());
    let small = x.abs().min(y.abs());
    let ratio = if small == T::ZERO {
        T::ZERO
    } else if small == large {
        T::ONE
    } else {
        small / large
    };
    let flat = angle(ratio);
    let first_quadrant = if y.abs() > x.abs() { FRAC_PI_2.cast::<T>() - flat } else { flat };
    let unsigned = if x.is_sign_negative() { PI.cast::<T>() - first_quadrant } else { first_quadrant };
    if x.is_nan() || y.is_nan() { T::NAN } else { unsigned.copysign(y) }
}

/// √(1 − x²), with no cancellation near 1.
#[helper]
pub(crate) fn other_side<T: Float>(x: T) -> T {
    ((T::ONE - x) * (T::ONE + x)).sqrt()
}

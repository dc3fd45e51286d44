//! The commonest functions of `f32`, without branches, so that their loops are vectorized. Each reduces its argument and sums a Taylor
//! series, to within 3 units in the last place. Arguments outside its range go to the system's library afterwards.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts::{FRAC_1_PI, LN_2, PI};

/// Adding this to a small `f64` rounds it to a whole number, which is then in the low bits.
pub(super) const SHIFTER: f64 = (3u64 << 51) as f64;
/// π in two parts, of which the first has so few bits that its products with the multiples that occur are exact.
const PI_HIGH: f64 = f64::from_bits(PI.to_bits() & !0xff_ffff);
const PI_LOW: f64 = (PI - PI_HIGH) + 1.224_646_799_147_353_2e-16;
const LN_2_HIGH: f32 = f32::from_bits((LN_2 as f32).to_bits() & !0xfff);
const LN_2_LOW: f32 = (LN_2 - LN_2_HIGH as f64) as f32;

#[inline(always)]
fn on_all(
    from: &[f32],
    to: &mut [f32],
    is_in_range: impl Fn(f32) -> bool,
    fast: impl Fn(f32) -> f32,
    slow: fn(f32) -> f32,
) {
    let mut outside = 0u32;
    for (to, &x) in to.iter_mut().zip(from) {
        *to = fast(x);
        outside |= u32::from(!is_in_range(x));
    }
    if outside != 0 {
        to.iter_mut().zip(from).filter(|&(_, &x)| !is_in_range(x)).for_each(|(to, &x)| *to = slow(x));
    }
}

/// From the highest power down.
#[inline(always)]
fn series<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

/// The sine of x + `turn`·π.
#[inline(always)]
fn sine(x: f32, turn: f64) -> f32 {
    let shifted = (f64::from(x) * FRAC_1_PI + turn) + SHIFTER;
    let multiple = (shifted - SHIFTER) - turn;
    let rest = ((f64::from(x) - multiple * PI_HIGH) - multiple * PI_LOW) as f32;
    let terms = [
        1.0 / 6_227_020_800.0,
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let sum = rest * series(rest * rest, terms);
    // Rounding must not take it past 1.
    let size = if sum.abs() < 1.0 { sum.abs() } else { 1.0 };
    f32::from_bits(size.copysign(sum).to_bits() ^ (shifted.to_bits() as u32) << 31)
}

#[inline(always)]
pub(super) fn sin(from: &[f32], to: &mut [f32]) {
    on_all(from, to, |x| x.abs() < 1e6, |x| sine(x, 0.0), f32::sin);
}

#[inline(always)]
pub(super) fn cos(from: &[f32], to: &mut [f32]) {
    on_all(from, to, |x| x.abs() < 1e6, |x| sine(x, 0.5), f32::cos);
}

#[inline(always)]
pub(super) fn exp(from: &[f32], to: &mut [f32]) {
    const SHIFTER: f32 = (3u32 << 22) as f32;
    let fast = |x: f32| {
        let shifted = x * LOG2_E + SHIFTER;
        let rest = (x - (shifted - SHIFTER) * LN_2_HIGH) - (shifted - SHIFTER) * LN_2_LOW;
        let sum =
            series(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
        f32::from_bits(sum.to_bits().wrapping_add(shifted.to_bits() << 23))
    };
    on_all(from, to, |x| x.abs() < 86.0, fast, f32::exp);
}

#[inline(always)]
pub(super) fn log(from: &[f32], to: &mut [f32]) {
    let fast = |x: f32| {
        // x is m·2^exponent with m from √½ to √2, and the logarithm of m is twice the inverse hyperbolic tangent of `ratio`.
        let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
        let m = f32::from_bits(x.to_bits().wrapping_sub((exponent as u32) << 23));
        let ratio = (m - 1.0) / (m + 1.0);
        let rest = ratio * series(ratio * ratio, [2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]);
        exponent as f32 * LN_2_HIGH + (exponent as f32 * LN_2_LOW + rest)
    };
    on_all(from, to, |x| (f32::MIN_POSITIVE..=f32::MAX).contains(&x), fast, f32::ln);
}

#[test]
fn each_is_within_three_units_in_the_last_place() {
    let specials = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, 1.0];
    let turns = (1..3000).map(|half| (f64::from(half) * PI / 2.0) as f32);
    let from: Vec<_> = (0..u32::MAX).step_by(9973).map(f32::from_bits).chain(specials).chain(turns).collect();
    let mut to = from.clone();
    let functions = [sin, cos, exp, log];
    for (function, exact) in functions.into_iter().zip([f64::sin, f64::cos, f64::exp, f64::ln]) {
        function(&from, &mut to);
        for (&x, &found) in from.iter().zip(&to) {
            let expected = exact(x.into()) as f32;
            assert!(
                found.to_bits().abs_diff(expected.to_bits()) <= 3 || found.is_nan() && expected.is_nan(),
                "{x:e}: {found:e}, not {expected:e}"
            );
        }
    }
}

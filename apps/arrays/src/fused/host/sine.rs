//! The sine and the cosine of `f64`, without branches, so that their loops are vectorized. They are within 2 units in the last place.
//!
//! An argument is reduced by quarter turns, and both Taylor series are summed. One that is large, or so near a zero of the function that
//! the reduction loses its digits, goes to the system's library afterwards.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::elementary::SHIFTER;

const MAX_ARGUMENT: f64 = 1e6;
const MIN_RESULT: f64 = 1e-8;
/// A quarter turn in three parts. The first two have so few bits that their products with the multiples that occur are exact.
const HIGH: f64 = f64::from_bits(FRAC_PI_2.to_bits() & !0xff_ffff);
const MIDDLE: f64 = FRAC_PI_2 - HIGH;
const LOW: f64 = 6.123_233_995_736_766e-17;

/// The coefficients of a series from this power on, two powers apart, with the first negative.
const fn coefficients(first_power: usize) -> [f64; 8] {
    let mut all = [0.0; 8];
    let mut factorial = 1.0;
    let mut power = 1;
    while power < first_power + 2 * all.len() - 1 {
        factorial *= power as f64;
        if power >= first_power && (power - first_power).is_multiple_of(2) {
            let at = (power - first_power) / 2;
            all[at] = if at.is_multiple_of(2) { -1.0 } else { 1.0 } / factorial;
        }
        power += 1;
    }
    all
}

#[inline(always)]
fn series(square: f64, coefficients: [f64; 8]) -> f64 {
    square
        * coefficients[..7].iter().rev().fold(coefficients[7], |sum, coefficient| sum * square + coefficient)
}

/// The sine of each argument plus this many quarter turns.
#[inline(always)]
fn on_all(from: &[f64], to: &mut [f64], turns: u64, slow: fn(f64) -> f64) {
    let is_good = |x: f64, result: f64| (x.abs() < MAX_ARGUMENT) & (result.abs() > MIN_RESULT);
    let mut has_bad = 0u64;
    for (to, &x) in to.iter_mut().zip(from) {
        let shifted = x * FRAC_2_PI + SHIFTER;
        let multiple = shifted - SHIFTER;
        let rest = ((x - multiple * HIGH) - multiple * MIDDLE) - multiple * LOW;
        let sine = rest + rest * series(rest * rest, const { coefficients(3) });
        let cosine = 1.0 + series(rest * rest, const { coefficients(2) });
        let quadrant = shifted.to_bits().wrapping_add(turns);
        let size = if quadrant & 1 == 0 { sine } else { cosine };
        *to = f64::from_bits(size.to_bits() ^ (quadrant & 2) << 62);
        has_bad |= u64::from(!is_good(x, *to));
    }
    if has_bad != 0 {
        to.iter_mut().zip(from).filter(|(to, x)| !is_good(**x, **to)).for_each(|(to, &x)| *to = slow(x));
    }
}

#[inline(always)]
pub(super) fn sin(from: &[f64], to: &mut [f64]) {
    on_all(from, to, 0, f64::sin);
}

#[inline(always)]
pub(super) fn cos(from: &[f64], to: &mut [f64]) {
    on_all(from, to, 1, f64::cos);
}

#[test]
fn both_are_within_two_units_in_the_last_place() {
    let specials = [0.0, -0.0, f64::INFINITY, f64::NAN, 1e300, 5e-324];
    let turns = (1..600_000)
        .step_by(97)
        .flat_map(|turn| [0.0, 2e-8, 0.78].map(|past| f64::from(turn) * FRAC_PI_2 + past));
    let from: Vec<_> =
        (-200_000..200_000).map(|at| f64::from(at).powi(3) * 1e-10).chain(turns).chain(specials).collect();
    let mut to = from.clone();
    for (function, exact) in [sin, cos].into_iter().zip([f64::sin, f64::cos]) {
        function(&from, &mut to);
        for (&x, &found) in from.iter().zip(&to) {
            let is_near = found.to_bits().abs_diff(exact(x).to_bits()) <= 2;
            assert!(is_near || found.is_nan() && exact(x).is_nan(), "{x:e}: {found:e}, not {:e}", exact(x));
        }
    }
}

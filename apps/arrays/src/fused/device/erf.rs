//! The error function, which the typed form lacks. It is within 4 units in the last place.
//!
//! Below 1 it is Taylor's series. From there on it is 1 − exp(−x²)·g(x), where g is so smooth that a short Chebyshev series in
//! 1 / (x + [`SHIFT`]) holds it. That series is interpolated when a kernel is built.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use wakeline_core::ir::{Builder, Expr, Op as Primitive};

use crate::DType;
use crate::dtype::Rules;

/// From here on, the function rounds to 1 in `f64`.
const SATURATED: f64 = 6.0;
const SHIFT: f64 = 3.0;
/// The middle of the range of 1 / (x + [`SHIFT`]), and half its width.
const MIDDLE: f64 = (1.0 / (1.0 + SHIFT) + 1.0 / (SATURATED + SHIFT)) / 2.0;
const RADIUS: f64 = 1.0 / (1.0 + SHIFT) - MIDDLE;

/// The coefficient of x²ⁿ⁺¹ in Taylor's series.
fn taylor(n: u32) -> f64 {
    FRAC_2_SQRT_PI / (1..=n).map(|factor| -f64::from(factor)).product::<f64>() / f64::from(2 * n + 1)
}

/// The coefficient of the `n`-th Chebyshev polynomial in the series of g that has `terms`.
fn chebyshev(n: u32, terms: u32) -> f64 {
    // The angle is reduced exactly, since its rounding would show in the result.
    let cosine = |multiple: u32| libm::cos(PI * f64::from(multiple % (4 * terms)) / f64::from(2 * terms));
    let term = |node: u32| {
        let x = 1.0 / (MIDDLE + RADIUS * cosine(2 * node + 1)) - SHIFT;
        libm::erfc(x) * libm::exp(x * x) * cosine(n * (2 * node + 1))
    };
    (0..terms).map(term).sum::<f64>() * if n == 0 { 1.0 } else { 2.0 } / f64::from(terms)
}

pub(super) fn erf(builder: &mut Builder, x: Expr, dtype: DType) -> Expr {
    let (taylor_terms, chebyshev_terms) = if dtype == DType::F32 { (11, 8) } else { (19, 17) };
    let number = |value: f64| Expr::from(value).cast(dtype.scalar());
    let size = Expr::op(Primitive::Min, [Expr::op(Primitive::Abs, [x.clone()]), number(SATURATED)]);
    let size = builder.bind("size", size);
    let square = builder.bind("square", size.clone() * size.clone());

    let mut near = number(taylor(taylor_terms - 1));
    for n in (0..taylor_terms - 1).rev() {
        near = builder.bind("near", near * square.clone() + number(taylor(n)));
    }

    // Clenshaw's recurrence.
    let at = (number(1.0) / (size.clone() + number(SHIFT)) - number(MIDDLE)) * number(1.0 / RADIUS);
    let at = builder.bind("at", at);
    let mut latest = [number(0.0), number(0.0)];
    for n in (0..chebyshev_terms).rev() {
        let [last, before] = latest;
        let factor = if n == 0 { at.clone() } else { at.clone() + at.clone() };
        latest = [
            builder.bind("far", factor * last.clone() - before + number(chebyshev(n, chebyshev_terms))),
            last,
        ];
    }
    let [smooth, _] = latest;
    let far = number(1.0) - Expr::op(Primitive::Exp, [-square]) * smooth;
    // A NaN is not at least 1, and so stays one.
    let is_far = number(1.0).at_most(Expr::op(Primitive::Abs, [x.clone()]));
    is_far.select(Expr::op(Primitive::Copysign, [far, x.clone()]), x * near)
}

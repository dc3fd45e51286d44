//! Complex operations in terms of real ones.
//!
//! Infinities, NaNs and the signs of zeros follow annex G of C99, as NumPy's do. No intermediate value overflows unless the result does,
//! except in products and powers.

use super::Op::{self, *};
use super::program::{Register, Value};

type Pair<'c> = (Register<'c>, Register<'c>);

/// NumPy raises to whole powers below this by multiplying.
const WHOLE_POWERS: usize = 100;
/// Above this, an exponential is taken as the square of a smaller one, so that a sine or a cosine can bring it back into range.
const LARGE_EXPONENT: usize = 64;

fn choose<'c>(condition: Register<'c>, yes: Pair<'c>, no: Pair<'c>) -> Pair<'c> {
    (condition.select(yes.0, no.0), condition.select(yes.1, no.1))
}

fn one(like: Register<'_>) -> Pair<'_> {
    (like.whole(1), like.whole(0))
}

/// 2²⁸, whose square takes any subnormal number into the normal range.
fn large_factor(like: Register<'_>) -> Register<'_> {
    let root = like.whole(1 << 14);
    root * root
}

/// 0 for a finite number.
#[expect(clippy::eq_op, reason = "an infinity less itself is NaN")]
fn nan_unless_finite(value: Register<'_>) -> Register<'_> {
    value - value
}

fn multiply<'c>((a, b): Pair<'c>, (c, d): Pair<'c>) -> Pair<'c> {
    (a * c - b * d, a * d + b * c)
}

/// Smith's method, on operands that are scaled away from both ends of the range.
fn divide<'c>((a, b): Pair<'c>, (c, d): Pair<'c>) -> Pair<'c> {
    let half = a.halves(1);
    let size = c.then(Abs).with(Max, d.then(Abs));
    let up = large_factor(a) * large_factor(a);
    let scale = size.less(half).select((size * up).less(half).select(up, a.whole(1)), half);
    let is_steep = c.then(Abs).less(d.then(Abs));
    let (major, minor) = choose(is_steep, (d, c), (c, d));
    let ratio = minor / major;
    let norm = major * scale + minor * scale * ratio;
    let p = a * scale;
    let q = b * scale;
    // Scaling up may overflow, and an infinity must not meet a ratio of 0.
    let p_part = a * ratio * scale;
    let q_part = b * ratio * scale;
    let (re, im) = choose(is_steep, (p_part + q, q_part - p), (p + q_part, q - p_part));
    choose(size.is_zero(), (a / size, b / size), (re / norm, im / norm))
}

fn exp((a, b): Pair<'_>) -> Pair<'_> {
    let is_large = a.whole(LARGE_EXPONENT).less(a);
    let size = is_large.select(a * a.halves(1), a).then(Exp);
    let rest = is_large.select(size, a.whole(1));
    let usual = (size * b.then(Cos) * rest, b.is_zero().select(b, size * b.then(Sin) * rest));
    // The angle is unknown, but the magnitude is zero or infinite.
    choose(a.is_infinite().with(And, nan_unless_finite(b).is_nan()), (size, size * a.whole(0)), usual)
}

/// (f(a)·cos b, g(a)·sin b), where f and g are sinh and cosh, or cosh and sinh.
fn hyperbolic(op: Op, (a, b): Pair<'_>) -> Pair<'_> {
    let is_large = a.whole(LARGE_EXPONENT).less(a.then(Abs));
    let reduced = is_large.select(a * a.halves(1), a);
    let sinh = reduced.then(Sinh);
    let cosh = reduced.then(Cosh);
    let rest = is_large.select(cosh * a.whole(2), a.whole(1));
    let has_no_angle = nan_unless_finite(b).is_nan();
    let is_on_axis = a.is_zero().with(And, has_no_angle);
    let (re, im) = if op == Sinh {
        let re = is_on_axis.select(a, sinh * b.then(Cos) * rest);
        (re, b.is_zero().select(b, cosh * b.then(Sin) * rest))
    } else {
        let im = is_on_axis.select(a, sinh * b.then(Sin) * rest);
        (cosh * b.then(Cos) * rest, b.is_zero().select(b * a.whole(1).with(Copysign, a), im))
    };
    (a.is_infinite().with(And, has_no_angle).select(cosh, re), im)
}

/// Kahan's formula, in which nothing cancels.
fn tanh((a, b): Pair<'_>) -> Pair<'_> {
    // Beyond this, the real part is ±1 in `f64` too.
    const SATURATED: usize = 22;
    let tan = b.then(Tan);
    let secant_squared = a.whole(1) + tan * tan;
    let sinh = a.then(Sinh);
    let norm = a.whole(1) + secant_squared * sinh * sinh;
    let near = (a.is_zero().select(a, secant_squared * a.then(Cosh) * sinh / norm), tan / norm);

    let unit = a.whole(1).with(Copysign, a);
    let decay = a.then(Abs).then(Neg).then(Exp);
    let far = (unit + nan_unless_finite(b), a.whole(4) * tan / secant_squared * decay * decay);
    let far = choose(a.is_infinite().with(And, nan_unless_finite(b).is_nan()), (unit, decay), far);
    let (re, im) = choose(a.whole(SATURATED).less(a.then(Abs)), far, near);
    (re, b.is_zero().select(b, im))
}

/// A circular function from its hyperbolic one: −i·f(iz).
fn circular<'c>(function: impl FnOnce(Pair<'c>) -> Pair<'c>, (a, b): Pair<'c>) -> Pair<'c> {
    let (re, im) = function((b.then(Neg), a));
    (im, re.then(Neg))
}

/// The magnitude is never formed, since it may overflow, or round to 1.
fn log((a, b): Pair<'_>) -> Pair<'_> {
    let one = a.whole(1);
    let half = a.halves(1);
    let major = a.then(Abs).with(Max, b.then(Abs));
    let minor = a.then(Abs).with(Min, b.then(Abs));
    let ratio = major.is_zero().select(major, minor / major);
    let is_near_one = half.less(major).with(And, major.less(a.whole(2)));
    let excess = is_near_one.select((major - one) * (major + one) + minor * minor, ratio * ratio);
    let re = is_near_one.select(one, major).then(Log) + excess.then(Log1p) * half;
    (a.is_infinite().with(Or, b.is_infinite()).select(a.infinity(), re), b.with(Atan2, a))
}

/// The larger part comes from a sum of positive numbers, and the other from that, so nothing cancels.
fn sqrt((a, b): Pair<'_>) -> Pair<'_> {
    let zero = a.whole(0);
    let half = a.halves(1);
    let is_small = (a.then(Abs) + b.then(Abs)).less(a.whole(1));
    let root = is_small.select(large_factor(a), half);
    let p = a * root * root;
    let q = b * root * root;
    let large = ((p.with(Hypot, q) + p.then(Abs)) * half).then(Sqrt) / root;
    let small = large.is_zero().select(zero, b.then(Abs) / (large + large));
    let (re, im) = choose(a.less(zero), (small, large), (large, small));
    choose(b.is_infinite(), (a.infinity(), b), (re, im.with(Copysign, b)))
}

/// By squaring, and in NumPy's order, which decides the signs of zeros and so the side of a later branch cut.
fn whole_power<'c>(base: Pair<'c>, exponent: Register<'c>) -> Pair<'c> {
    let half = exponent.halves(1);
    let mut squares = vec![base];
    while 1 << squares.len() < WHOLE_POWERS {
        let last = squares[squares.len() - 1];
        squares.push(multiply(last, last));
    }
    let mut product = one(exponent);
    let mut bits = exponent.then(Abs);
    for &square in &squares {
        let higher = (bits * half).then(Floor);
        product = choose((higher + higher).less(bits), multiply(product, square), product);
        bits = higher;
    }
    product = choose(exponent.less(exponent.whole(0)), divide(one(exponent), product), product);
    for (whole, value) in [(1, base), (2, squares[1]), (3, multiply(base, squares[1]))] {
        product = choose(exponent.with(Eq, exponent.whole(whole)), value, product);
    }
    product
}

fn power<'c>((a, b): Pair<'c>, (c, d): Pair<'c>) -> Pair<'c> {
    let zero = a.whole(0);
    let is_small = c.then(Abs).less(c.whole(WHOLE_POWERS));
    let is_whole = d.is_zero().with(And, c.then(Floor).with(Eq, c)).with(And, is_small);
    let usual = choose(is_whole, whole_power((a, b), c), exp(multiply((c, d), log((a, b)))));
    let of_zero = zero.less(c).select(zero, zero / c.whole(0));
    let result = choose(a.is_zero().with(And, b.is_zero()), (of_zero, of_zero), usual);
    choose(c.is_zero().with(And, d.is_zero()), one(a), result)
}

/// All operands are complex, but for the condition of a selection.
pub(super) fn apply<'c>(op: Op, operands: &[Value<'c>]) -> Value<'c> {
    let pair = |(re, im): Value<'c>| (re, im.expect("it is complex"));
    let (a, b) = pair(operands[usize::from(op == Select)]);
    let (c, d) = pair(operands[operands.len() - 1]);
    let (re, im) = match op {
        Real => return (a, None),
        Imag => return (b, None),
        Abs => return (a.with(Hypot, b), None),
        Eq => return (a.with(Eq, c).with(And, b.with(Eq, d)), None),
        Ne => return (a.with(Ne, c).with(Or, b.with(Ne, d)), None),
        Select => choose(operands[0].0, (a, b), (c, d)),
        Add | Sub => (a.with(op, c), b.with(op, d)),
        Neg => (a.then(Neg), b.then(Neg)),
        Mul => multiply((a, b), (c, d)),
        Div => divide((a, b), (c, d)),
        Pow => power((a, b), (c, d)),
        Exp => exp((a, b)),
        Log => log((a, b)),
        Sqrt => sqrt((a, b)),
        Sinh | Cosh => hyperbolic(op, (a, b)),
        Tanh => tanh((a, b)),
        Sin => circular(|z| hyperbolic(Sinh, z), (a, b)),
        Cos => hyperbolic(Cosh, (b.then(Neg), a)),
        Tan => circular(tanh, (a, b)),
        _ => unreachable!("`{}` takes no complex numbers", op.name()),
    };
    (re, Some(im))
}

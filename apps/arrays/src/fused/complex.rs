//! Complex operations in terms of real ones.

use super::Op::{self, *};
use super::program::{Register, Value};

type Pair<'c> = (Register<'c>, Register<'c>);

fn multiply<'c>((a, b): Pair<'c>, (c, d): Pair<'c>) -> Pair<'c> {
    (a * c - b * d, a * d + b * c)
}

/// The divisor is scaled first, so that its square cannot overflow.
fn divide<'c>((a, b): Pair<'c>, (c, d): Pair<'c>) -> Pair<'c> {
    let scale = c.then(Abs).with(Max, d.then(Abs));
    let (p, q) = (c / scale, d / scale);
    let norm = c * p + d * q;
    ((a * p + b * q) / norm, (b * p - a * q) / norm)
}

fn exp((a, b): Pair<'_>) -> Pair<'_> {
    let size = a.then(Exp);
    (size * b.then(Cos), b.with(Eq, b.halves(0)).select(b, size * b.then(Sin)))
}

fn log((a, b): Pair<'_>) -> Pair<'_> {
    (a.with(Hypot, b).then(Log), b.with(Atan2, a))
}

/// The larger part comes from a sum of positive numbers, and the other from that, so nothing cancels.
fn sqrt((a, b): Pair<'_>) -> Pair<'_> {
    let (zero, half) = (a.halves(0), a.halves(1));
    let large = (a.with(Hypot, b) * half + a.then(Abs) * half).then(Sqrt);
    let (small, is_left) = (large.with(Eq, zero).select(zero, b.then(Abs) * half / large), a.with(Lt, zero));
    (is_left.select(small, large), is_left.select(large, small).with(Copysign, b))
}

/// All operands are complex, but for the condition of a selection.
pub(super) fn apply<'c>(op: Op, operands: &[Value<'c>]) -> Value<'c> {
    let pair = |(re, im): Value<'c>| (re, im.expect("it is complex"));
    let ((a, b), (c, d)) = (pair(operands[usize::from(op == Select)]), pair(operands[operands.len() - 1]));
    let (re, im) = match op {
        Real => return (a, None),
        Imag => return (b, None),
        Abs => return (a.with(Hypot, b), None),
        Eq => return (a.with(Eq, c).with(And, b.with(Eq, d)), None),
        Ne => return (a.with(Ne, c).with(Or, b.with(Ne, d)), None),
        Select => (operands[0].0.select(a, c), operands[0].0.select(b, d)),
        Add | Sub => (a.with(op, c), b.with(op, d)),
        Neg => (a.then(Neg), b.then(Neg)),
        Mul => multiply((a, b), (c, d)),
        Div => divide((a, b), (c, d)),
        Exp => exp((a, b)),
        Log => log((a, b)),
        Sqrt => sqrt((a, b)),
        Sin => (a.then(Sin) * b.then(Cosh), a.then(Cos) * b.then(Sinh)),
        Cos => (a.then(Cos) * b.then(Cosh), (a.then(Sin) * b.then(Sinh)).then(Neg)),
        Sinh => (a.then(Sinh) * b.then(Cos), a.then(Cosh) * b.then(Sin)),
        Cosh => (a.then(Cosh) * b.then(Cos), a.then(Sinh) * b.then(Sin)),
        // The theorems of addition, whose terms stay finite.
        Tan => {
            let (p, q) = (a.then(Tan), b.then(Tanh));
            divide((p, q), (a.halves(2), (p * q).then(Neg)))
        }
        Tanh => {
            let (p, q) = (a.then(Tanh), b.then(Tan));
            divide((p, q), (a.halves(2), p * q))
        }
        Pow => {
            let (zero, (re, im)) = (a.halves(0), exp(multiply((c, d), log((a, b)))));
            let is_zero = |x: Register<'c>, y: Register<'c>| x.with(Eq, zero).with(And, y.with(Eq, zero));
            let (is_one, vanishes) = (is_zero(c, d), is_zero(a, b).with(And, zero.with(Lt, c)));
            (
                is_one.select(a.halves(2), vanishes.select(zero, re)),
                is_one.with(Or, vanishes).select(zero, im),
            )
        }
        _ => unreachable!("`{}` takes no complex numbers", op.name()),
    };
    (re, Some(im))
}

//! Functions of each element.

use wakeline_core::{Result, ensure};

use super::{equal, greater, less, not_equal, sum};
use crate::dtype::{DTypeKind, Rules};
use crate::expr::{self, ExprStep, Scalar, apply, common_type, with};
use crate::fused::Op;
use crate::{Array, DType, Expr};

/// In the least type with fractions that holds the operands. As in NumPy, the result is no plain number any more.
fn inexact<const N: usize>(op: Op, operands: [Expr; N]) -> Expr {
    let result = with(operands, |operands| {
        let is_narrow = operands.iter().all(|operand| operand.dtype.inexact() == DType::F32);
        apply(op, if is_narrow { DType::F32 } else { common_type(&operands).inexact() }, &operands)
    });
    result.dtype().map_or(result.clone(), |dtype| cast(result, dtype))
}

fn in_common_type<const N: usize>(op: Op, operands: [Expr; N]) -> Expr {
    with(operands, |operands| apply(op, common_type(&operands), &operands))
}

macro_rules! functions {
    ($($name:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(x: impl Into<Expr>) -> Expr {
            inexact(Op::$op, [x.into()])
        }
    )*};
}
functions! {
    sin Sin "The sine.",
    cos Cos "The cosine.",
    tan Tan "The tangent.",
    arcsin Asin "The inverse sine of a real number.",
    arccos Acos "The inverse cosine of a real number.",
    arctan Atan "The inverse tangent of a real number.",
    sinh Sinh "The hyperbolic sine.",
    cosh Cosh "The hyperbolic cosine.",
    tanh Tanh "The hyperbolic tangent.",
    arcsinh Asinh "The inverse hyperbolic sine of a real number.",
    arccosh Acosh "The inverse hyperbolic cosine of a real number.",
    arctanh Atanh "The inverse hyperbolic tangent of a real number.",
    exp Exp "e to the power of `x`.",
    exp2 Exp2 "2 to the power of a real number.",
    expm1 Expm1 "`exp(x) - 1` of a real number, accurate near 0.",
    log Log "The natural logarithm.",
    log2 Log2 "The logarithm to the base 2 of a real number.",
    log10 Log10 "The logarithm to the base 10 of a real number.",
    log1p Log1p "`log(1 + x)` of a real number, accurate near 0.",
    sqrt Sqrt "The square root. That of a negative real number is NaN.",
    erf Erf "The error function of a real number.",
    cbrt Cbrt "The cube root of a real number.",
}

macro_rules! roundings {
    ($($name:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(x: impl Into<Expr>) -> Expr {
            let x = x.into();
            if x.dtype().is_ok_and(DType::is_exact) { x } else { in_common_type(Op::$op, [x]) }
        }
    )*};
}
roundings! {
    floor Floor "Rounds down.",
    ceil Ceil "Rounds up.",
    trunc Trunc "Rounds towards zero.",
    round Rint "Rounds to the nearest whole number, and a half to the even one.",
}

/// `x` where the condition is not zero, and else `y`: NumPy's `where`.
pub fn select(condition: impl Into<Expr>, x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    with([condition.into(), x.into(), y.into()], |operands| {
        apply(Op::Select, common_type(&operands[1..]), &operands)
    })
}

/// Converts to another type: NumPy's `astype`. A float is cut towards zero and to an integer type's range, and NaN becomes 0.
pub fn cast(x: impl Into<Expr>, dtype: DType) -> Expr {
    with([x.into()], |[x]| {
        crate::dtype::check(dtype)?;
        let converted = expr::cast(&x, dtype).0?;
        Ok(converted.scalar().map_or(Expr::of(Ok(converted)), |value| Expr::number(value, dtype, false)))
    })
}

/// The lesser, or NaN if either is.
pub fn minimum(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    in_common_type(Op::Min, [x.into(), y.into()])
}

/// The greater, or NaN if either is.
pub fn maximum(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    in_common_type(Op::Max, [x.into(), y.into()])
}

/// `x`, kept between two bounds. A plain integer may be beyond its type.
pub fn clip(x: impl Into<Expr>, least: impl Into<Expr>, most: impl Into<Expr>) -> Expr {
    let x = x.into();
    let limits = x.dtype().ok().filter(|&dtype| dtype.is_exact() && dtype != DType::Bool).map(DType::limits);
    let bound = |bound: Expr| match (
        bound.0.as_ref().ok().filter(|node| node.is_weak()).and_then(|node| node.scalar()),
        limits,
    ) {
        (Some(Scalar::Integer(value)), Some([least, most])) => Expr::integer(value.clamp(least, most)),
        _ => bound,
    };
    minimum(maximum(x, bound(least.into())), bound(most.into()))
}

const NEGATIVE_POWER: &str = "integers cannot be raised to a negative power: use a float";

/// `x` to the power of `y`. For integers a negative exponent is an error, so `eval` waits for the least of an array of signed ones.
pub fn power(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    with([x.into(), y.into()], |mut operands| {
        let within = Some(common_type(&operands)).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I8);
        if let Some(result) = Expr::on_plain_integers(Op::Pow, &operands) {
            return Ok(result);
        }
        let base = expr::cast(&operands[0], within);
        let exponent = operands[1].clone();
        match exponent.scalar().map(Scalar::to_complex).filter(|y| y.im == 0.0).map(|y| y.re) {
            Some(2.0) => return Ok(&base * &base),
            Some(0.5) => return apply(Op::Sqrt, within, &operands[..1]),
            Some(y) => ensure!(!within.is_exact() || y >= 0.0, "{NEGATIVE_POWER}"),
            None if within.is_exact() && exponent.dtype.kind() == DTypeKind::Signed => {
                operands[1] =
                    Expr::step(ExprStep::CheckExponents, &[&exponent], &exponent.shape, exponent.dtype).0?;
            }
            None => {}
        }
        apply(Op::Pow, within, &operands)
    })
}

/// Carries out [`ExprStep::CheckExponents`].
pub(crate) async fn check_exponents(exponents: Array) -> Result<Array> {
    exponents.devices().finish_check().await?;
    let negatives = sum(less(&exponents, 0)).eval_agreed().await?.to_vec_agreed::<i64>().await?;
    ensure!(negatives == [0], "{NEGATIVE_POWER}");
    Ok(exponents)
}

/// The quotient, rounded down: Python's `//`. It is 0 for an integer divisor of 0.
pub fn floor_divide(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    x.into().divide_with_remainder(y.into())[0].clone()
}

/// The angle of the point (`x`, `y`), from −π to π.
pub fn arctan2(y: impl Into<Expr>, x: impl Into<Expr>) -> Expr {
    inexact(Op::Atan2, [y.into(), x.into()])
}

/// The distance of the point (`x`, `y`) from the origin.
pub fn hypot(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    inexact(Op::Hypot, [x.into(), y.into()])
}

/// Whether `x` is within `atol + rtol * abs(y)` of `y`, or is the same infinity.
pub fn isclose(x: impl Into<Expr>, y: impl Into<Expr>, rtol: f64, atol: f64) -> Expr {
    let x = x.into();
    let y = y.into() * 1.0;
    super::less_equal(abs(&x - &y), atol + rtol * abs(&y)) & isfinite(&y) | equal(x, y)
}

/// The magnitude of `x` with the sign of `y`.
pub fn copysign(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    inexact(Op::Copysign, [x.into(), y.into()])
}

/// Whether its sign is negative, as that of −0 is.
pub fn signbit(x: impl Into<Expr>) -> Expr {
    less(copysign(1, x), 0)
}

/// `log(exp(x) + exp(y))` of real numbers, without overflow.
pub fn logaddexp(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    let [x, y] = [x.into(), y.into()].map(|side| {
        side.dtype().map_or(side.clone(), |dtype| if dtype.is_exact() { side + 0.0 } else { side })
    });
    // Equal infinities have no difference.
    maximum(&x, &y) + log1p(exp(-abs(select(equal(&x, &y), 0, &x - &y))))
}

/// The magnitude.
pub fn abs(x: impl Into<Expr>) -> Expr {
    in_common_type(Op::Abs, [x.into()])
}

/// −1, 0, 1 or NaN, and for a complex number `x / abs(x)`.
pub fn sign(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    match x.dtype() {
        Ok(dtype) if dtype.is_complex() => direction(&x),
        Ok(dtype) => select(isnan(&x), &x, cast(greater(&x, 0), dtype) - less(&x, 0)),
        Err(_) => x,
    }
}

/// `z / abs(z)`, by way of a number whose larger part is 1. A single infinite part decides it.
fn direction(z: &Expr) -> Expr {
    let size = maximum(abs(real(z)), abs(imag(z)));
    let [re, im] = [real(z), imag(z)].map(|part| part / &size);
    let length = hypot(&re, &im);
    let unit = |part: Expr| select(isinf(&part), sign(part), 0);
    let is_on_axis = isinf(real(z)) ^ isinf(imag(z));
    let usual = select(is_on_axis, complex(unit(real(z)), unit(imag(z))), complex(re / &length, im / length));
    select(equal(z, 0), 0, usual)
}

/// Whether it is NaN.
pub fn isnan(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    not_equal(&x, &x)
}

/// Whether it, or a part of it, is infinite.
pub fn isinf(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    equal(abs(real(&x)), f32::INFINITY) | equal(abs(imag(&x)), f32::INFINITY)
}

/// Whether it is neither.
pub fn isfinite(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    !(isnan(&x) | isinf(&x))
}

fn by_kind(
    x: Expr,
    if_complex: impl FnOnce(Expr) -> Expr,
    if_real: impl FnOnce(Expr, DType) -> Expr,
) -> Expr {
    let dtype: Result<DType> = x.dtype();
    dtype.map_or(x.clone(), |dtype| if dtype.is_complex() { if_complex(x) } else { if_real(x, dtype) })
}

/// The real part.
pub fn real(x: impl Into<Expr>) -> Expr {
    by_kind(x.into(), |z| in_common_type(Op::Real, [z]), |x, _| x)
}

/// The imaginary part.
pub fn imag(x: impl Into<Expr>) -> Expr {
    by_kind(x.into(), |z| in_common_type(Op::Imag, [z]), |x, dtype| select(false, x, cast(0, dtype)))
}

/// The complex conjugate.
pub fn conj(x: impl Into<Expr>) -> Expr {
    by_kind(x.into(), |z| complex(real(&z), -imag(&z)), |x, _| x)
}

/// The angle from the positive real axis, from −π to π.
pub fn angle(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    arctan2(imag(&x), real(&x))
}

/// The complex number with these parts.
pub fn complex(real: impl Into<Expr>, imag: impl Into<Expr>) -> Expr {
    with([real.into(), imag.into()], |parts| apply(Op::Pack, common_type(&parts).inexact(), &parts))
}

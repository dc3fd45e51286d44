//! The functions and attributes of a formula, by name.

use wakeline_core::{Error, Result, ensure};

use crate::array::Shown;
use crate::dtype::Rules;
use crate::expr::{Scalar, with};
use crate::math::*;
use crate::{DType, Expr};

/// What can stand between commas.
#[derive(Clone)]
pub(super) enum Argument {
    Expr(Expr),
    Tuple(Vec<Expr>),
    Type(DType),
    None,
}

/// Its first parameters are arrays, and those after them can be left out.
pub(super) struct Function {
    pub(super) parameters: &'static [&'static str],
    pub(super) required: usize,
    /// It gets an argument for each parameter.
    pub(super) call: fn(&[Argument]) -> Result<Expr>,
}

impl Argument {
    fn expr(&self) -> Result<Expr> {
        if let Self::Expr(expr) = self {
            Ok(expr.clone())
        } else {
            Err(Error::InvalidArgument("expected an array or a number".into()))
        }
    }

    fn integers(&self) -> Result<Option<Vec<isize>>> {
        let integer = |expr: &Expr| match expr.0.clone()?.scalar() {
            Some(Scalar::Integer(value)) => Ok(value.clamp(isize::MIN as i128, isize::MAX as i128) as isize),
            _ => Err(Error::InvalidArgument("an axis or a length must be a whole number".into())),
        };
        match self {
            Self::None => Ok(None),
            Self::Tuple(all) => all.iter().map(integer).collect::<Result<_>>().map(Some),
            _ => Ok(Some(vec![integer(&self.expr()?)?])),
        }
    }
}

fn reduce(all: fn(Expr) -> Expr, along: fn(Expr, &[isize]) -> Expr, arguments: &[Argument]) -> Result<Expr> {
    let x = arguments[0].expr()?;
    let axes = arguments[1].integers()?;
    let result = axes.as_ref().map_or_else(|| all(x.clone()), |axes| along(x.clone(), axes));
    if result.shape().is_err() || arguments[2].integers()?.is_none_or(|keeps| keeps == [0]) {
        return Ok(result);
    }
    let count = x.shape()?.len() as isize;
    let is_folded =
        |axis| axes.as_ref().is_none_or(|axes| axes.contains(&axis) || axes.contains(&(axis - count)));
    Ok(reshape(
        result,
        &(0..).zip(x.shape()?).map(|(axis, &len)| if is_folded(axis) { 1 } else { len }).collect::<Vec<_>>(),
    ))
}

/// The axes are the last `count`, or all, unless they are given.
fn transform(
    function: fn(Expr, &[isize]) -> Expr,
    count: Option<isize>,
    arguments: &[Argument],
) -> Result<Expr> {
    ensure!(
        matches!(arguments[1], Argument::None),
        "a transform's length cannot be changed: name the axis, as in `axis=0`"
    );
    let x = arguments[0].expr()?;
    let axes = arguments[2].integers()?.unwrap_or((-count.unwrap_or(x.shape()?.len() as isize)..0).collect());
    Ok(function(x, &axes))
}

/// One length can be −1, for whatever is left.
fn reshaped(arguments: &[Argument]) -> Result<Expr> {
    let x = arguments[0].expr()?;
    let lens = arguments[1].integers()?.unwrap_or_default();
    let count = x.shape()?.iter().product::<usize>();
    let known = lens.iter().filter(|&&len| len != -1);
    let left = known
        .clone()
        .try_fold(count, |count, &len| count.checked_div(len.try_into().ok()?))
        .filter(|_| known.count() + 1 == lens.len());
    let shape: Option<Vec<_>> =
        lens.iter().map(|&len| if len == -1 { left } else { len.try_into().ok() }).collect();
    let shape = shape.ok_or_else(|| Error::InvalidArgument(format!("{} is not a shape", Shown(&lens))))?;
    Ok(reshape(x, &shape))
}

fn inexact(x: Expr) -> Expr {
    x.dtype().map_or(x.clone(), |dtype| cast(x, dtype.inexact()))
}

pub(super) fn function(name: &str) -> Option<Function> {
    macro_rules! table {
        (one: $($one:pat => $unary:expr),*; two: $($two:pat => $binary:expr),*; $($name:pat => $parameters:expr, $required:expr, $call:expr;)*) => {
            Some(match name {
                $($one => Function { parameters: &["x"], required: 1, call: |all| Ok($unary(all[0].expr()?)) },)*
                $($two => Function { parameters: &["x1", "x2"], required: 2, call: |all| Ok($binary(all[0].expr()?, all[1].expr()?)) },)*
                $($name => Function { parameters: $parameters, required: $required, call: $call },)*
                _ => return None,
            })
        };
    }
    const REDUCTION: &[&str] = &["a", "axis", "keepdims"];
    const TRANSFORM: [&[&str]; 2] = [&["a", "n", "axis"], &["a", "s", "axes"]];
    table! {
        one: "sin" => sin, "cos" => cos, "tan" => tan, "arcsin" | "asin" => arcsin, "arccos" | "acos" => arccos, "arctan" | "atan" => arctan,
            "sinh" => sinh, "cosh" => cosh, "tanh" => tanh, "arcsinh" | "asinh" => arcsinh, "arccosh" | "acosh" => arccosh,
            "arctanh" | "atanh" => arctanh, "exp" => exp, "exp2" => exp2, "expm1" => expm1, "log" => log, "log2" => log2, "log10" => log10,
            "log1p" => log1p, "sqrt" => sqrt, "cbrt" => cbrt, "square" => |x| power(x, 2), "floor" => floor, "ceil" => ceil, "trunc" => trunc,
            "round" => round, "rint" => |x| round(inexact(x)), "abs" | "absolute" => abs,
            "fabs" => |x| abs(inexact(x)), "sign" => sign, "negative" => |x: Expr| -x, "isnan" => isnan,
            "isinf" => isinf, "isfinite" => isfinite, "real" => real, "imag" => imag, "conj" | "conjugate" => conj, "angle" => angle,
            "transpose" => transpose, "logical_not" => |x| equal(x, 0);
        two: "minimum" => minimum, "maximum" => maximum, "power" | "pow" => power, "arctan2" | "atan2" => arctan2, "hypot" => hypot,
            "floor_divide" => floor_divide, "mod" | "remainder" => |x: Expr, y: Expr| x % y, "matmul" => matmul,
            "logical_and" => |x, y| not_equal(x, 0) & not_equal(y, 0), "logical_or" => |x, y| not_equal(x, 0) | not_equal(y, 0);
        "where" => &["condition", "x", "y"], 3, |all| Ok(select(all[0].expr()?, all[1].expr()?, all[2].expr()?));
        "clip" => &["a", "min", "max"], 1, |all| {
            let x = all[0].expr()?;
            let [least, most] = [1, 2].map(|at| all[at].expr().ok());
            Ok(match (least, most) {
                (Some(least), None) => maximum(x, least),
                (least, most) => clip(&x, least.unwrap_or(x.clone()), most.unwrap_or(x.clone())),
            })
        };
        "sum" => REDUCTION, 1, |all| reduce(sum, sum_along, all);
        "mean" => REDUCTION, 1, |all| reduce(mean, mean_along, all);
        "min" | "amin" => REDUCTION, 1, |all| reduce(min, min_along, all);
        "max" | "amax" => REDUCTION, 1, |all| reduce(max, max_along, all);
        "fft" => TRANSFORM[0], 1, |all| transform(fftn, Some(1), all);
        "ifft" => TRANSFORM[0], 1, |all| transform(ifftn, Some(1), all);
        "fft2" => TRANSFORM[1], 1, |all| transform(fftn, Some(2), all);
        "ifft2" => TRANSFORM[1], 1, |all| transform(ifftn, Some(2), all);
        "fftn" => TRANSFORM[1], 1, |all| transform(fftn, None, all);
        "ifftn" => TRANSFORM[1], 1, |all| transform(ifftn, None, all);
        "reshape" => &["a", "shape"], 2, reshaped;
        "astype" => &["x", "dtype"], 2, |all| match all[1] {
            Argument::Type(dtype) => Ok(cast(all[0].expr()?, dtype)),
            _ => Err(Error::InvalidArgument("expected a type, such as float32".into())),
        };
    }
}

pub(super) fn attribute(name: &str) -> Option<fn(Expr) -> Expr> {
    match name {
        "T" => Some(transpose),
        "real" => Some(real),
        "imag" => Some(imag),
        _ => None,
    }
}

/// What a name means unless an array has it.
pub(super) fn constant(name: &str) -> Option<Expr> {
    let numbers =
        [("pi", std::f64::consts::PI), ("e", std::f64::consts::E), ("inf", f64::INFINITY), ("nan", f64::NAN)];
    let number = numbers.into_iter().find(|(own, _)| *own == name).map(|(_, value)| value.into());
    number.or(["False", "True"].contains(&name).then(|| (name == "True").into()))
}

pub(super) fn dtype(name: &str) -> Option<DType> {
    let pythons = [("float", DType::F64), ("int", DType::I64), ("complex", DType::C128)];
    crate::dtype::all()
        .map(|dtype| (dtype.name(), dtype))
        .chain(pythons)
        .find(|(own, _)| *own == name)
        .map(|(_, dtype)| dtype)
}

/// An index that only adds axes. `marks` has `:` for an axis that is kept, `+` for a new one, and `.` for all the others.
pub(super) fn with_new_axes(x: Expr, marks: &str) -> Expr {
    with([x], |[x]| {
        let kept = marks.matches(':').count();
        let marks = if marks.contains('.') { marks.to_owned() } else { format!("{marks}.") };
        ensure!(
            kept <= x.shape.len() && marks.matches('.').count() == 1,
            "the index does not fit an array of shape {}",
            Shown(&x.shape)
        );
        let mut lens = x.shape.iter().copied();
        let marks = marks.replace('.', &":".repeat(x.shape.len() - kept));
        let shape: Vec<_> =
            marks.chars().filter_map(|mark| if mark == '+' { Some(1) } else { lens.next() }).collect();
        Ok(reshape(Expr::of(Ok(x.clone())), &shape))
    })
}

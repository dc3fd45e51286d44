//! The functions, attributes, constants and types of a formula, by name.

use wakeline_core::Result;

use super::adapters as numpy;
use super::value::{Call, Outcome, Pending, Value};
use crate::math::*;
use crate::{DType, Expr};

pub(super) struct Function {
    /// Its names, with spaces between them.
    names: &'static str,
    /// The same for its parameters. One with `=` can be left out, and is then the integer after that, or else `None`.
    parameters: &'static str,
    body: Body,
}

enum Body {
    Lazy(fn(&Call<'_>) -> Result<Expr>),
    Later(fn(&Call<'_>) -> Result<Pending>),
    Either(fn(&Call<'_>) -> Result<Outcome>),
}

impl Function {
    /// Each with its default, if it has one.
    pub(super) fn parameters(&self) -> Vec<(&'static str, Option<Value>)> {
        let default =
            |text: &str| text.parse::<i64>().map_or(Value::None, |number| Expr::from(number).into());
        let parameter = |text: &'static str| {
            text.split_once('=').map_or((text, None), |(name, value)| (name, Some(default(value))))
        };
        self.parameters.split(' ').map(parameter).collect()
    }

    pub(super) fn call(&self, call: &Call<'_>) -> Result<Outcome> {
        match self.body {
            Body::Lazy(body) => Ok(Outcome::Ready(body(call)?.into())),
            Body::Later(body) => body(call).map(Outcome::Later),
            Body::Either(body) => body(call),
        }
    }
}

macro_rules! functions {
    (one: $($one:literal $unary:expr),*; two: $($two:literal $binary:expr),*; reductions: $($reduction:literal $along:expr),*;
     lazy: $($name:literal ($parameters:literal) $body:expr),*; later: $($later:literal ($later_parameters:literal) $start:expr),*;
     either: $($either:literal ($either_parameters:literal) $outcome:expr),*;) => {
        &[
            $(Function { names: $one, parameters: "x", body: Body::Lazy(|c| Ok($unary(c.expr(0)))) },)*
            $(Function { names: $two, parameters: "x1 x2", body: Body::Lazy(|c| Ok($binary(c.expr(0), c.expr(1)))) },)*
            $(Function { names: $reduction, parameters: "a axis= keepdims=", body: Body::Lazy(|c| numpy::reduce(c, [1, 2], $along)) },)*
            $(Function { names: $name, parameters: $parameters, body: Body::Lazy($body) },)*
            $(Function { names: $later, parameters: $later_parameters, body: Body::Later($start) },)*
            $(Function { names: $either, parameters: $either_parameters, body: Body::Either($outcome) },)*
        ]
    };
}

const FUNCTIONS: &[Function] = functions! {
    one: "sin" sin, "cos" cos, "tan" tan, "arcsin asin" arcsin, "arccos acos" arccos, "arctan atan" arctan, "sinh" sinh, "cosh" cosh,
        "tanh" tanh, "arcsinh asinh" arcsinh, "arccosh acosh" arccosh, "arctanh atanh" arctanh, "exp" exp, "exp2" exp2, "expm1" expm1,
        "log" log, "log2" log2, "log10" log10, "log1p" log1p, "sqrt" sqrt, "cbrt" cbrt, "erf" erf, "square" |x| power(x, 2),
        "floor" floor, "ceil" ceil, "trunc" trunc, "rint" |x| round(numpy::inexact(x)), "abs absolute" abs,
        "fabs" |x| abs(numpy::inexact(x)), "sign" sign, "signbit" signbit, "negative" |x: Expr| -x, "positive array asarray copy" |x| x,
        "isnan" isnan, "isinf" isinf, "isfinite" isfinite, "real" real, "imag" imag, "conj conjugate" conj, "angle" angle,
        "logical_not" |x| equal(x, 0), "invert bitwise_invert" |x: Expr| !x, "ravel flatten" ravel, "matrix_transpose" matrix_transpose,
        "len" numpy::len;
    two: "add" |x: Expr, y| x + y, "subtract" |x: Expr, y| x - y, "multiply" |x: Expr, y| x * y, "divide" |x: Expr, y| x / y,
        "minimum" minimum, "maximum" maximum, "power pow" power, "arctan2 atan2" arctan2, "hypot" hypot, "copysign" copysign,
        "logaddexp" logaddexp, "floor_divide" floor_divide, "mod remainder" |x: Expr, y| x % y, "matmul" matmul, "dot" dot,
        "vecdot" vecdot, "outer" outer, "left_shift" |x: Expr, y| x << y, "right_shift" |x: Expr, y| x >> y,
        "logical_and" |x, y| not_equal(x, 0) & not_equal(y, 0), "logical_or" |x, y| not_equal(x, 0) | not_equal(y, 0),
        "logical_xor" |x, y| not_equal(x, 0) ^ not_equal(y, 0);
    reductions: "sum" sum_along, "prod" prod_along, "mean" mean_along, "min amin" min_along, "max amax" max_along, "any" any_along,
        "all" all_along, "count_nonzero" count_nonzero_along;
    lazy:
        "round"("x decimals=") numpy::round,
        "isclose"("a b rtol= atol=") numpy::is_close,
        "allclose"("a b rtol= atol=") |c| numpy::is_close(c).map(all),
        "vstack"("arrays") |c| numpy::join(c, 2, 0),
        "hstack"("arrays") |c| numpy::join(c, 1, 1),
        "clip"("a min= max=") numpy::clip,
        "astype"("x dtype") |c| Ok(cast(c.expr(0), c.values[1].dtype()?)),
        "var"("a axis= dtype= out= ddof= keepdims=") |c| numpy::spread(c, var_along),
        "std"("a axis= dtype= out= ddof= keepdims=") |c| numpy::spread(c, std_along),
        "norm"("x ord= axis= keepdims=") numpy::norm,
        "argmin"("a axis= keepdims=") |c| numpy::place(c, argmin, argmin_along),
        "argmax"("a axis= keepdims=") |c| numpy::place(c, argmax, argmax_along),
        "cumsum cumulative_sum"("a axis=") |c| numpy::along_or_flat(c, 1, cumsum),
        "cumprod cumulative_prod"("a axis=") |c| numpy::along_or_flat(c, 1, cumprod),
        "sort"("a axis=-1 kind= stable=") |c| numpy::along_or_flat(c, 1, sort),
        "argsort"("a axis=-1 kind= stable=") |c| numpy::along_or_flat(c, 1, argsort),
        "searchsorted"("a v side=") numpy::searchsorted,
        "take"("a indices axis=") |c| numpy::along_or_flat(c, 2, |x, axis| take(x, c.expr(1), axis)),
        "take_along_axis"("a indices axis=-1") |c| numpy::along_or_flat(c, 2, |x, axis| take_along_axis(x, c.expr(1), axis)),
        "reshape"("a shape") numpy::reshape,
        "expand_dims"("a axis") |c| Ok(expand_dims(c.expr(0), c.values[1].integer()?)),
        "squeeze"("a axis=") numpy::squeeze,
        "broadcast_to"("a shape") |c| Ok(Expr::full(c.devices()?, &c.values[1].shape()?, c.expr(0))),
        "transpose permute_dims"("x axes=") numpy::transpose,
        "swapaxes"("a axis1 axis2") |c| Ok(swapaxes(c.expr(0), c.values[1].integer()?, c.values[2].integer()?)),
        "moveaxis"("a source destination") |c| Ok(moveaxis(c.expr(0), c.values[1].integer()?, c.values[2].integer()?)),
        "flip"("a axis=") |c| Ok(flip(c.expr(0), &c.axes(1)?)),
        "roll"("a shift axis=") numpy::roll,
        "pad"("array pad_width mode= constant_values=") numpy::pad,
        "diff"("a n= axis=") |c| Ok(diff(c.expr(0), c.or(1, Value::count, 1)?, c.or(2, Value::integer, -1)?)),
        "concatenate concat"("arrays axis=0") numpy::concatenate,
        "stack"("arrays axis=") |c| Ok(stack(c.exprs(0)?, c.or(1, Value::integer, 0)?)),
        "repeat"("a repeats axis=") |c| c.values[1].count().and_then(|count| numpy::along_or_flat(c, 2, |x, axis| repeat(x, count, axis))),
        "tile"("a reps") |c| Ok(tile(c.expr(0), &c.values[1].shape()?)),
        "tril"("m k=") |c| Ok(tril(c.expr(0), c.or(1, Value::integer, 0)?)),
        "triu"("m k=") |c| Ok(triu(c.expr(0), c.or(1, Value::integer, 0)?)),
        "zeros"("shape dtype=") |c| Ok(zeros(c.devices()?, &c.values[0].shape()?, c.or(1, Value::dtype, DType::F64)?)),
        "ones"("shape dtype=") |c| Ok(ones(c.devices()?, &c.values[0].shape()?, c.or(1, Value::dtype, DType::F64)?)),
        "full"("shape fill_value dtype=") |c| numpy::typed(c, 2, Expr::full(c.devices()?, &c.values[0].shape()?, c.expr(1))),
        "zeros_like"("a dtype=") |c| numpy::like(c, 0.into(), 1),
        "ones_like"("a dtype=") |c| numpy::like(c, 1.into(), 1),
        "full_like"("a fill_value dtype=") |c| numpy::like(c, c.expr(1), 2),
        "eye"("N M= k= dtype=") numpy::eye,
        "arange"("start stop= step= dtype=") numpy::arange,
        "linspace"("start stop num= endpoint= dtype=") numpy::linspace,
        "uniform"("low= high= size seed dtype=") numpy::uniform,
        "normal"("loc= scale= size seed dtype=") numpy::normal,
        "integers randint"("low high= size seed") numpy::integers,
        "fft"("a n= axis=") |c| numpy::transform(c, Some(1), fftn),
        "ifft"("a n= axis=") |c| numpy::transform(c, Some(1), ifftn),
        "rfft"("a n= axis=") |c| numpy::transform(c, Some(1), rfftn),
        "irfft"("a n= axis=") |c| numpy::inverse_real(c, Some(1)),
        "fft2"("a s= axes=") |c| numpy::transform(c, Some(2), fftn),
        "ifft2"("a s= axes=") |c| numpy::transform(c, Some(2), ifftn),
        "rfft2"("a s= axes=") |c| numpy::transform(c, Some(2), rfftn),
        "irfft2"("a s= axes=") |c| numpy::inverse_real(c, Some(2)),
        "fftn"("a s= axes=") |c| numpy::transform(c, None, fftn),
        "ifftn"("a s= axes=") |c| numpy::transform(c, None, ifftn),
        "rfftn"("a s= axes=") |c| numpy::transform(c, None, rfftn),
        "irfftn"("a s= axes=") |c| numpy::inverse_real(c, None),
        "fftshift"("x axes=") |c| Ok(fftshift(c.expr(0), &c.axes(1)?)),
        "ifftshift"("x axes=") |c| Ok(ifftshift(c.expr(0), &c.axes(1)?)),
        "fftfreq"("n d=") |c| Ok(fftfreq(c.devices()?, c.values[0].count()?, c.or(1, Value::real, 1.0)?)),
        "rfftfreq"("n d=") |c| Ok(rfftfreq(c.devices()?, c.values[0].count()?, c.or(1, Value::real, 1.0)?));
    later:
        "nonzero"("a") numpy::nonzero,
        "flatnonzero"("a") numpy::flatnonzero,
        "unique unique_values"("ar return_index= return_inverse= return_counts=") numpy::unique,
        "unique_counts"("x") numpy::unique_counts,
        "bincount"("x weights= minlength=") numpy::bincount,
        "histogram"("a bins= range= weights=") numpy::histogram;
    either:
        "where"("condition x= y=") numpy::select,
        "int"("x") |c| numpy::number(c, DType::I64),
        "float"("x") |c| numpy::number(c, DType::F64);
};

fn names() -> impl Iterator<Item = (&'static str, &'static Function)> {
    FUNCTIONS.iter().flat_map(|function| function.names.split(' ').map(move |name| (name, function)))
}

/// The function of this name, or else the name that is most like it.
pub(super) fn function(name: &str) -> Result<&'static Function, &'static str> {
    if let Some((_, function)) = names().find(|(own, _)| *own == name) {
        return Ok(function);
    }
    let start: String = name.to_lowercase().chars().take(40).collect();
    let likeness =
        |own: &str| strsim::jaro_winkler(own, &start) + strsim::normalized_damerau_levenshtein(own, &start);
    Err(names()
        .map(|(own, _)| own)
        .max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
        .expect("there are functions"))
}

pub(super) fn attribute(name: &str) -> Option<fn(Expr) -> Result<Value>> {
    let attribute: fn(Expr) -> Result<Value> = match name {
        "T" => |x| Ok(transpose(x).into()),
        "mT" => |x| Ok(matrix_transpose(x).into()),
        "real" => |x| Ok(real(x).into()),
        "imag" => |x| Ok(imag(x).into()),
        "shape" => {
            |x| Ok(Value::Tuple(x.shape()?.iter().map(|&len| Expr::from(len as i64).into()).collect()))
        }
        "ndim" => |x| Ok(Expr::from(x.shape()?.len() as i64).into()),
        "size" => |x| Ok(Expr::from(x.shape()?.iter().product::<usize>() as i64).into()),
        _ => return None,
    };
    Some(attribute)
}

/// What a name means unless an array has it.
pub(super) fn constant(name: &str) -> Option<Value> {
    let number: Expr = match name {
        "None" | "newaxis" => return Some(Value::None),
        "pi" => ::std::f64::consts::PI.into(),
        "e" => ::std::f64::consts::E.into(),
        "inf" => f64::INFINITY.into(),
        "nan" => f64::NAN.into(),
        "True" | "False" => (name == "True").into(),
        _ => return None,
    };
    Some(number.into())
}

pub(super) fn dtype(name: &str) -> Option<DType> {
    let pythons = [("float", DType::F64), ("int", DType::I64), ("complex", DType::C128)];
    crate::dtype::all()
        .map(|dtype| (dtype.name(), dtype))
        .chain(pythons)
        .find(|(own, _)| *own == name)
        .map(|(_, dtype)| dtype)
}

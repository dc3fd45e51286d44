//! NumPy's forms of the functions whose arguments differ from those in [`math`].

use futures::FutureExt;
use wakeline_core::{Result, ensure};

use super::value::{Call, Outcome, Pending, Value, invalid};
use crate::array::Shown;
use crate::dtype::Rules;
use crate::expr::{Scalar, with};
use crate::math::{self, Bins, Pad, Side, cast, ravel};
use crate::{DType, Expr};

pub(super) fn inexact(x: Expr) -> Expr {
    x.dtype().map_or(x.clone(), |dtype| cast(x, dtype.inexact()))
}

pub(super) fn len(x: Expr) -> Expr {
    with([x], |[x]| {
        x.shape
            .first()
            .map(|&len| Expr::from(len as i64))
            .ok_or_else(|| invalid("an array with no axes has no length"))
    })
}

pub(super) fn round(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    let dtype = x.dtype()?;
    let decimals = c.or(1, Value::integer, 0)?.clamp(-308, 400) as i32;
    if decimals == 0 || decimals > 0 && dtype.is_exact() {
        return Ok(math::round(x));
    }
    let scale = 10f64.powi(decimals.abs());
    let rounded =
        if decimals > 0 { math::round(&x * scale) / scale } else { math::round(&x / scale) * scale };
    // Where scaling overflows, there are no digits to drop.
    Ok(math::select(math::isfinite(&rounded), cast(&rounded, dtype), x))
}

pub(super) fn is_close(c: &Call<'_>) -> Result<Expr> {
    Ok(math::isclose(c.expr(0), c.expr(1), c.or(2, Value::real, 1e-5)?, c.or(3, Value::real, 1e-8)?))
}

/// Joins arrays along an axis, after giving each at least `axes` of them. Vectors are joined along their only one.
pub(super) fn join(c: &Call<'_>, axes: usize, axis: isize) -> Result<Expr> {
    let mut arrays = Vec::new();
    for x in c.exprs(0)? {
        let shape = [&vec![1; axes.saturating_sub(x.shape()?.len())], x.shape()?].concat();
        arrays.push(Expr::full(c.devices()?, &shape, x));
    }
    let are_vectors = arrays.first().is_some_and(|first| first.shape().is_ok_and(|shape| shape.len() == 1));
    Ok(math::concatenate(arrays, if are_vectors { 0 } else { axis }))
}

pub(super) fn clip(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    Ok(match (c.optional_expr(1), c.optional_expr(2)) {
        (Some(least), None) => math::maximum(x, least),
        (least, most) => math::clip(&x, least.unwrap_or(x.clone()), most.unwrap_or(x.clone())),
    })
}

/// The arguments at these positions are `axis` and `keepdims`.
pub(super) fn reduce(
    c: &Call<'_>,
    [axis, keepdims]: [usize; 2],
    along: impl FnOnce(Expr, &[isize]) -> Expr,
) -> Result<Expr> {
    let axes = c.axes(axis)?;
    let result = along(c.expr(0), &axes);
    if c.or(keepdims, Value::integer, 0)? == 0 {
        return Ok(result);
    }
    Ok(math::reshape(result, &math::kept_shape(c.expr(0).shape()?, Some(&axes))?))
}

pub(super) fn spread(c: &Call<'_>, along: fn(Expr, &[isize], f64) -> Expr) -> Result<Expr> {
    ensure!(
        c.optional(2).or(c.optional(3)).is_none(),
        "`dtype` and `out` cannot be given: use `astype` first"
    );
    let ddof = c.or(4, Value::real, 0.0)?;
    reduce(c, [1, 5], |x, axes| along(x, axes, ddof))
}

pub(super) fn norm(c: &Call<'_>) -> Result<Expr> {
    let order = match c.optional(1) {
        Some(Value::Text(name)) if name == "fro" => None,
        given => given.map(Value::real).transpose()?,
    };
    ensure!(
        order.is_none() || c.axes(2)?.len() == 1,
        "only a vector's norm can have an `ord`: a matrix has the Frobenius norm"
    );
    ensure!(
        order.is_none_or(|order| [0.0, 1.0, 2.0].contains(&order) || order.is_infinite()),
        "`ord` can be 0, 1, 2, inf or -inf"
    );
    let dtype = c.expr(0).dtype()?.averaged();
    let sizes = math::abs(cast(c.expr(0), dtype));
    reduce(c, [2, 3], |x, axes| match order {
        Some(0.0) => cast(math::count_nonzero_along(x, axes), dtype.real()),
        Some(1.0) => math::sum_along(sizes, axes),
        Some(f64::INFINITY) => math::max_along(sizes, axes),
        Some(f64::NEG_INFINITY) => math::min_along(sizes, axes),
        _ => math::norm_along(x, axes),
    })
}

pub(super) fn place(c: &Call<'_>, in_all: fn(Expr) -> Expr, along: fn(Expr, isize) -> Expr) -> Result<Expr> {
    let axis = c.optional(1).map(Value::integer).transpose()?;
    reduce(c, [1, 2], |x, _| axis.map_or_else(|| in_all(x.clone()), |axis| along(x.clone(), axis)))
}

/// Along the axis at this position, or, if that is `None`, along all elements in C order.
pub(super) fn along_or_flat(
    c: &Call<'_>,
    axis: usize,
    along: impl FnOnce(Expr, isize) -> Expr,
) -> Result<Expr> {
    Ok(match c.optional(axis) {
        Some(axis) => along(c.expr(0), axis.integer()?),
        None => along(ravel(c.expr(0)), 0),
    })
}

pub(super) fn searchsorted(c: &Call<'_>) -> Result<Expr> {
    let side = match c.or(2, Value::text, "left")? {
        "left" => Side::Left,
        "right" => Side::Right,
        _ => return Err(invalid("`side` can be 'left' or 'right'")),
    };
    Ok(math::searchsorted(c.expr(0), c.expr(1), side))
}

/// One length can be −1, for whatever is left.
pub(super) fn reshape(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    let lens = c.values[1].integers()?;
    let count = x.shape()?.iter().product::<usize>();
    let known = lens.iter().filter(|&&len| len != -1);
    let left = known
        .clone()
        .try_fold(count, |count, &len| count.checked_div(len.try_into().ok()?))
        .filter(|_| known.clone().count() + 1 == lens.len());
    let divides =
        |left: usize| known.clone().try_fold(left, |all, &len| all.checked_mul(len as usize)) == Some(count);
    ensure!(
        left.is_none_or(divides),
        "an array of shape {} cannot be reshaped to {}",
        Shown(x.shape()?),
        Shown(&lens)
    );
    let shape: Option<Vec<_>> =
        lens.iter().map(|&len| if len == -1 { left } else { len.try_into().ok() }).collect();
    Ok(math::reshape(x, &shape.ok_or_else(|| invalid(format!("{} is not a shape", Shown(&lens))))?))
}

pub(super) fn squeeze(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    let short = (0..).zip(x.shape()?).filter(|(_, len)| **len == 1).map(|(axis, _)| axis).collect();
    Ok(math::squeeze(&x, &c.or(1, Value::integers, short)?))
}

pub(super) fn transpose(c: &Call<'_>) -> Result<Expr> {
    Ok(match c.optional(1) {
        Some(axes) => math::permute_dims(c.expr(0), &axes.integers()?),
        None => math::transpose(c.expr(0)),
    })
}

pub(super) fn roll(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    let shifts = c.values[1].integers()?;
    let axes = c.or(2, Value::integers, vec![0])?;
    let count = if shifts.len() == 1 { axes.len() } else { shifts.len() };
    ensure!([1, count].contains(&axes.len()), "{} shifts do not match {} axes", shifts.len(), axes.len());
    let start = if c.optional(2).is_some() { x.clone() } else { ravel(&x) };
    let pairs = shifts.iter().cycle().zip(axes.iter().cycle()).take(count);
    Ok(math::reshape(
        pairs.fold(start, |rolled, (&shift, &axis)| math::roll(rolled, shift, axis)),
        x.shape()?,
    ))
}

pub(super) fn pad(c: &Call<'_>) -> Result<Expr> {
    let pair = |widths: &Value| match widths.items().iter().map(Value::count).collect::<Result<Vec<_>>>()?[..]
    {
        [both] => Ok([both; 2]),
        [before, after] => Ok([before, after]),
        _ => Err(invalid("a width is one number, or a pair for before and after")),
    };
    let widths = &c.values[1];
    let is_nested = widths.items().iter().all(|item| matches!(item, Value::Tuple(_) | Value::List(_)));
    let widths =
        if is_nested { widths.items().iter().map(pair).collect::<Result<_>>()? } else { vec![pair(widths)?] };
    let mode = match c.or(2, Value::text, "constant")? {
        "constant" if c.values[3].items().len() != 1 => {
            return Err(invalid("`constant_values` is one number for all sides"));
        }
        "constant" => Pad::Constant(c.optional_expr(3).unwrap_or(0.into())),
        _ if c.optional(3).is_some() => {
            return Err(invalid("only the mode 'constant' takes `constant_values`"));
        }
        "edge" => Pad::Edge,
        "reflect" => Pad::Reflect,
        "symmetric" => Pad::Symmetric,
        "wrap" => Pad::Wrap,
        _ => return Err(invalid("`mode` can be 'constant', 'edge', 'reflect', 'symmetric' or 'wrap'")),
    };
    Ok(math::pad(c.expr(0), &widths, mode))
}

pub(super) fn concatenate(c: &Call<'_>) -> Result<Expr> {
    Ok(match c.optional(1) {
        Some(axis) => math::concatenate(c.exprs(0)?, axis.integer()?),
        None => math::concatenate(c.exprs(0)?.into_iter().map(ravel), 0),
    })
}

/// `x` in the type at this position, if that is given.
pub(super) fn typed(c: &Call<'_>, dtype: usize, x: Expr) -> Result<Expr> {
    Ok(cast(&x, c.or(dtype, Value::dtype, x.dtype()?)?))
}

pub(super) fn like(c: &Call<'_>, value: Expr, dtype: usize) -> Result<Expr> {
    let x = c.expr(0);
    Ok(Expr::full(c.devices()?, x.shape()?, cast(value, c.or(dtype, Value::dtype, x.dtype()?)?)))
}

pub(super) fn eye(c: &Call<'_>) -> Result<Expr> {
    let rows = c.values[0].count()?;
    let ones =
        math::ones(c.devices()?, &[rows, c.or(1, Value::count, rows)?], c.or(3, Value::dtype, DType::F64)?);
    let diagonal = c.or(2, Value::integer, 0)?;
    Ok(math::tril(math::triu(ones, diagonal), diagonal))
}

pub(super) fn arange(c: &Call<'_>) -> Result<Expr> {
    let [start, stop] = c.optional_expr(1).map_or([0.into(), c.expr(0)], |stop| [c.expr(0), stop]);
    typed(c, 3, math::arange(c.devices()?, start, stop, c.optional_expr(2).unwrap_or(1.into())))
}

pub(super) fn linspace(c: &Call<'_>) -> Result<Expr> {
    let count = c.or(2, Value::count, 50)?;
    let left_out = usize::from(c.or(3, Value::integer, 1)? == 0);
    let points = math::linspace(c.devices()?, c.values[0].real()?, c.values[1].real()?, count + left_out);
    let points = math::resized(points, count, 0);
    typed(c, 4, if c.or(4, Value::dtype, DType::F64)?.is_exact() { math::floor(points) } else { points })
}

fn seed(value: &Value) -> Result<u64> {
    value.whole()?.try_into().map_err(|_| invalid("a seed is a whole number from 0 up to 2**64"))
}

pub(super) fn uniform(c: &Call<'_>) -> Result<Expr> {
    let [low, high] = [c.or(0, Value::real, 0.0)?, c.or(1, Value::real, 1.0)?];
    let unit = math::random_uniform(
        c.devices()?,
        &c.values[2].shape()?,
        c.or(4, Value::dtype, DType::F64)?,
        seed(&c.values[3])?,
    );
    Ok(unit * (high - low) + low)
}

pub(super) fn normal(c: &Call<'_>) -> Result<Expr> {
    let unit = math::random_normal(
        c.devices()?,
        &c.values[2].shape()?,
        c.or(4, Value::dtype, DType::F64)?,
        seed(&c.values[3])?,
    );
    Ok(unit * c.or(1, Value::real, 1.0)? + c.or(0, Value::real, 0.0)?)
}

pub(super) fn integers(c: &Call<'_>) -> Result<Expr> {
    let first = c.values[0].integer()? as i64;
    let range = c.optional(1).map(Value::integer).transpose()?.map_or(0..first, |high| first..high as i64);
    Ok(math::random_integers(c.devices()?, &c.values[2].shape()?, range, seed(&c.values[3])?))
}

/// A transform's axes, which unless they are given are the last `count`, and its length along each, if those are given.
fn axes_and_lens(c: &Call<'_>, count: Option<usize>) -> Result<(Vec<isize>, Vec<usize>)> {
    let lens = c.or(1, Value::shape, Vec::new())?;
    let count = count.or(c.optional(1).map(|_| lens.len())).unwrap_or(c.expr(0).shape()?.len());
    let axes = c.or(2, Value::integers, (-(count as isize)..0).collect())?;
    ensure!(
        lens.is_empty() || lens.len() == axes.len(),
        "{} lengths do not match {} axes",
        lens.len(),
        axes.len()
    );
    Ok((axes, lens))
}

fn resized(x: Expr, axes: &[isize], lens: &[usize]) -> Expr {
    axes.iter().zip(lens).fold(x, |x, (&axis, &len)| math::resized(x, len, axis))
}

pub(super) fn transform(
    c: &Call<'_>,
    count: Option<usize>,
    function: fn(Expr, &[isize]) -> Expr,
) -> Result<Expr> {
    let (axes, lens) = axes_and_lens(c, count)?;
    Ok(function(resized(c.expr(0), &axes, &lens), &axes))
}

pub(super) fn inverse_real(c: &Call<'_>, count: Option<usize>) -> Result<Expr> {
    let x = c.expr(0);
    let (axes, mut lens) = axes_and_lens(c, count)?;
    let last = math::axis_in(x.shape()?, axes.last().copied().unwrap_or(-1))?;
    let len = lens.pop().unwrap_or(2 * x.shape()?[last].saturating_sub(1));
    Ok(math::irfftn(resized(x, &axes, &lens), len, &axes))
}

/// The first argument as an array. It is a mistake here, and not when the work runs, so that its error gets a column.
fn operand(c: &Call<'_>) -> Result<Expr> {
    let x = c.expr(0);
    Ok(if x.0.clone()?.devices.is_some() { x } else { Expr::full(c.devices()?, &[], x) })
}

pub(super) fn nonzero(c: &Call<'_>) -> Result<Pending> {
    let x = operand(c)?;
    Ok(async move { Ok(Value::Tuple(math::nonzero(x).await?.into_iter().map(Value::from).collect())) }
        .boxed())
}

/// With the condition alone, it is `nonzero`.
pub(super) fn select(c: &Call<'_>) -> Result<Outcome> {
    match [1, 2].map(|at| c.optional_expr(at)) {
        [Some(x), Some(y)] => Ok(Outcome::Ready(math::select(c.expr(0), x, y).into())),
        [None, None] => nonzero(c).map(Outcome::Later),
        _ => Err(invalid("`where` needs both `x` and `y`, or neither")),
    }
}

/// Python's `int` or `float`: a plain number from an array with no axes.
pub(super) fn number(c: &Call<'_>, dtype: DType) -> Result<Outcome> {
    let x = c.expr(0);
    ensure!(x.shape()?.is_empty() && !x.dtype()?.is_complex(), "only a real array with no axes is a number");
    let plain = move |value: Scalar| {
        let real = value.to_complex().re;
        ensure!(dtype == DType::F64 || real.abs() < 2f64.powi(126), "{real} is not an integer");
        Ok(Value::from(match value {
            _ if dtype == DType::F64 => Expr::from(real),
            Scalar::Integer(whole) => Expr::integer(whole),
            Scalar::Inexact(_) => Expr::integer(real as i128),
        }))
    };
    if let Some(value) = x.0.clone()?.scalar() {
        return plain(value).map(Outcome::Ready);
    }
    Ok(Outcome::Later(async move { plain(x.eval().await?.to_scalars().await?[0]) }.boxed()))
}

pub(super) fn flatnonzero(c: &Call<'_>) -> Result<Pending> {
    let x = ravel(operand(c)?);
    Ok(async move { Ok(math::nonzero(x).await?.remove(0).into()) }.boxed())
}

pub(super) fn unique(c: &Call<'_>) -> Result<Pending> {
    ensure!(
        c.or(1, Value::integer, 0)? | c.or(2, Value::integer, 0)? == 0,
        "`unique` gives no indices: use `searchsorted` in its result"
    );
    if c.or(3, Value::integer, 0)? != 0 {
        return unique_counts(c);
    }
    let x = operand(c)?;
    Ok(async move { Ok(math::unique(x).await?.into()) }.boxed())
}

pub(super) fn unique_counts(c: &Call<'_>) -> Result<Pending> {
    let x = operand(c)?;
    Ok(async move {
        math::unique_counts(x).await.map(|(values, counts)| Value::Tuple(vec![values.into(), counts.into()]))
    }
    .boxed())
}

pub(super) fn bincount(c: &Call<'_>) -> Result<Pending> {
    let counts = math::bincount(operand(c)?, c.optional_expr(1), c.or(2, Value::count, 0)?);
    Ok(async move { Ok(counts.await?.into()) }.boxed())
}

pub(super) fn histogram(c: &Call<'_>) -> Result<Pending> {
    let has_edges = c.optional_expr(1).is_some_and(|bins| bins.devices().is_some());
    let bins = match c.optional(2).map(Value::items) {
        _ if has_edges => Bins::Edges(c.expr(1)),
        Some([low, high]) => Bins::Between(c.or(1, Value::count, 10)?, [low.real()?, high.real()?]),
        Some(_) => return Err(invalid("`range` is a pair of numbers")),
        None => Bins::Count(c.or(1, Value::count, 10)?),
    };
    let both = math::histogram(operand(c)?, bins, c.optional_expr(3));
    Ok(async move { both.await.map(|(counts, edges)| Value::Tuple(vec![counts.into(), edges.into()])) }
        .boxed())
}

//! The spread of an array's elements, and the places of its extremes.

use std::sync::Arc;

use wakeline_core::{Result, ensure};

use super::reductions::average;
use super::{
    all_axes, axis_in, cast, conj, equal, isnan, kept_shape, max_along, min_along, real, reshape, select,
    sqrt, sum_along,
};
use crate::dtype::{DTypeKind, Rules};
use crate::expr::{Node, apply, no_devices, with};
use crate::fused::Op;
use crate::{DType, Expr};

/// The variance in the type that it is computed in, and the type of the result.
fn variance(x: &Arc<Node>, axes: &[isize], ddof: f64) -> Result<(Expr, DType)> {
    let dtype = x.dtype.averaged();
    let values = cast(x, dtype.computed());
    let kept = kept_shape(&x.shape, Some(axes))?;
    let count = x.shape.iter().product::<usize>() / kept.iter().product::<usize>().max(1);
    let deviations = &values - reshape(average(values.clone(), Some(axes)), &kept);
    let squares = sum_along(real(&deviations * conj(&deviations)), axes);
    Ok((squares / (count as f64 - ddof).max(0.0), dtype.real()))
}

/// The variance of all elements: the sum of their squared distances from the mean, over their number less `ddof`.
pub fn var(x: impl Into<Expr>, ddof: f64) -> Expr {
    with([x.into()], |[x]| Ok(var_along(&x, &all_axes(&x.shape), ddof)))
}

/// [`var`] along some axes, which the result lacks.
pub fn var_along(x: impl Into<Expr>, axes: &[isize], ddof: f64) -> Expr {
    with([x.into()], |[x]| variance(&x, axes, ddof).map(|(variance, dtype)| cast(variance, dtype)))
}

/// The standard deviation: the square root of [`var`].
pub fn std(x: impl Into<Expr>, ddof: f64) -> Expr {
    with([x.into()], |[x]| Ok(std_along(&x, &all_axes(&x.shape), ddof)))
}

/// [`std`](std()) along some axes, which the result lacks.
pub fn std_along(x: impl Into<Expr>, axes: &[isize], ddof: f64) -> Expr {
    with([x.into()], |[x]| variance(&x, axes, ddof).map(|(variance, dtype)| cast(sqrt(variance), dtype)))
}

/// An `int32` that is greatest where an element of up to four bytes is the extreme. A NaN is beyond all numbers.
fn rank_of(x: &Arc<Node>, is_max: bool) -> Result<Expr> {
    if x.dtype.kind() == DTypeKind::Float {
        let value = cast(x, DType::F32);
        return apply(Op::Rank, DType::F32, &[if is_max { value } else { -value }.0?]);
    }
    let signed = cast(x, DType::I32);
    let rank = if x.dtype == DType::U32 { signed ^ i32::MIN } else { signed };
    Ok(if is_max { rank } else { !rank })
}

/// Along one axis, or in C order.
fn place_of_extreme(x: Expr, axis: Option<isize>, is_max: bool) -> Expr {
    with([x], |[x]| {
        ensure!(!x.dtype.is_complex(), "{} has no least or greatest", x.dtype);
        let devices = x.devices.as_ref().ok_or_else(no_devices)?;
        let (places, axes) = match axis {
            Some(axis) => (Expr::coordinates(devices, &x.shape, axis_in(&x.shape, axis)?), vec![axis]),
            None => (Expr::positions(devices, &x.shape), all_axes(&x.shape)),
        };
        let last_place = i64::from(u32::MAX);
        if x.dtype.size() <= 4 && places.shape()?.iter().product::<usize>() as i64 <= last_place {
            // One word holds an element's rank above its place, so one pass finds both.
            let keys = apply(Op::Join, DType::I64, &[rank_of(&x, is_max)?.0?, places.0?])?;
            return Ok(last_place - (max_along(keys, &axes) & last_place));
        }
        let extreme = if is_max { max_along(&x, &axes) } else { min_along(&x, &axes) };
        let is_extreme = equal(&x, reshape(extreme, &kept_shape(&x.shape, Some(&axes))?)) | isnan(&x);
        Ok(min_along(select(is_extreme, places, i64::MAX), &axes))
    })
}

/// The position in C order of the first greatest element, or of the first NaN.
pub fn argmax(x: impl Into<Expr>) -> Expr {
    place_of_extreme(x.into(), None, true)
}

/// [`argmax`] of each line along an axis.
pub fn argmax_along(x: impl Into<Expr>, axis: isize) -> Expr {
    place_of_extreme(x.into(), Some(axis), true)
}

/// The position in C order of the first least element, or of the first NaN.
pub fn argmin(x: impl Into<Expr>) -> Expr {
    place_of_extreme(x.into(), None, false)
}

/// [`argmin`] of each line along an axis.
pub fn argmin_along(x: impl Into<Expr>, axis: isize) -> Expr {
    place_of_extreme(x.into(), Some(axis), false)
}

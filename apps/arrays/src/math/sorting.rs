//! Sorts and searches. They take the two zeros as equal, and put NaNs last.

use std::sync::Arc;

use wakeline_core::{Result, ensure};

use super::{Side, axis_in, cast, reshape, stack, swapaxes, zeros};
use crate::array::Shown;
use crate::dtype::Rules;
use crate::expr::{ExprStep, Node, common_type, no_devices, with};
use crate::{DType, Expr, Index};

/// The elements in one of the few types that are sorted, in the same order.
fn to_keys(x: Expr) -> Result<Arc<Node>> {
    let dtype = x.dtype()?;
    ensure!(!dtype.is_complex(), "{dtype} has no order");
    match dtype {
        DType::U64 => cast(x, DType::I64) ^ i64::MIN,
        DType::U32 | DType::I64 => cast(x, DType::I64),
        _ if dtype.is_exact() => cast(x, DType::I32),
        _ => cast(x, dtype.computed()),
    }
    .0
}

/// Along the last axis. Lines that are longer than a block are sorted one by one, as vectors.
fn sorted_lines(keys: &Arc<Node>, gives_indices: bool) -> Result<Expr> {
    let devices = keys.devices.as_ref().ok_or_else(no_devices)?;
    let len = keys.shape[keys.shape.len() - 1];
    if len == 1 || keys.shape.contains(&0) {
        return Ok(if gives_indices { zeros(devices, &keys.shape, DType::I64) } else { keys.into() });
    }
    if keys.shape.len() == 1 || len <= devices.block_len() {
        let dtype = if gives_indices { DType::I64 } else { keys.dtype };
        return Ok(Expr::step(ExprStep::Sort { gives_indices }, &[keys], &keys.shape, dtype));
    }
    let count = keys.shape.iter().product::<usize>() / len;
    let lines = reshape(keys, &[count, len]);
    let sorted = (0..count).map(|line| sorted_lines(&lines.slice([Index::from(line)]).0?, gives_indices));
    Ok(reshape(stack(sorted.collect::<Result<Vec<_>>>()?, 0), &keys.shape))
}

fn sorted(x: &Arc<Node>, axis: isize, gives_indices: bool) -> Result<Expr> {
    axis_in(&x.shape, axis)?;
    let keys = swapaxes(&to_keys(x.into())?, axis, -1).0?;
    Ok(swapaxes(sorted_lines(&keys, gives_indices)?, axis, -1))
}

/// The elements of each line along an axis in rising order.
pub fn sort(x: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into()], |[x]| {
        let keys = sorted(&x, axis, false)?;
        Ok(cast(if x.dtype == DType::U64 { keys ^ i64::MIN } else { keys }, x.dtype))
    })
}

/// The indices that [`sort`] each line. Equal elements keep their order.
pub fn argsort(x: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into()], |[x]| sorted(&x, axis, true))
}

/// For each of `keys`, the index at which it would go into a vector that is in rising order. Every shard gets a copy of that.
pub fn searchsorted(sorted: impl Into<Expr>, keys: impl Into<Expr>, side: Side) -> Expr {
    with([sorted.into(), keys.into()], |[sorted, keys]| {
        ensure!(
            sorted.shape.len() == 1,
            "only a vector can be searched, and not an array of shape {}",
            Shown(&sorted.shape)
        );
        let devices = sorted.devices.as_ref().ok_or_else(no_devices)?;
        let keys = if keys.devices.is_some() { keys } else { Expr::full(devices, &[], &keys).0? };
        let dtype = common_type(&[sorted.clone(), keys.clone()]);
        let operands = [to_keys(cast(&sorted, dtype))?, to_keys(cast(&keys, dtype))?];
        Ok(Expr::step(ExprStep::Search(side), &operands.each_ref(), &keys.shape, DType::I64))
    })
}

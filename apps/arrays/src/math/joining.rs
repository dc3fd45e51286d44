//! Arrays that are put together from views of others. They are fused into the kernel that reads them.

use std::sync::Arc;

use wakeline_core::{Result, ensure};

use super::{axis_in, broadcast_to, cast, expand_dims, not_equal};
use crate::array::{Shown, count_of};
use crate::expr::{ExprStep, Node, check_fits, common_type, join, no_devices, view_along, with, with_all};
use crate::{DType, Expr};

/// The most copies of an array that padding may lay along an axis.
const MAX_REPEATS: usize = 1024;

/// What [`pad`] puts around an array. With `a b c` along an axis, two more on the right are:
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pad {
    /// This value, twice.
    Constant(Expr),
    /// `c c`
    Edge,
    /// `b a`
    Reflect,
    /// `c b`
    Symmetric,
    /// `a b`
    Wrap,
}

/// Some arrays one after another along an axis, in their common type.
pub fn concatenate(arrays: impl IntoIterator<Item = impl Into<Expr>>, axis: isize) -> Expr {
    with_all(arrays.into_iter().map(Into::into).collect(), |nodes| {
        ensure!(!nodes.is_empty(), "there are no arrays to join");
        let first = &nodes[0].shape;
        let axis = axis_in(first, axis)?;
        let dtype = common_type(&nodes);
        let mut converted = Vec::new();
        for node in &nodes {
            let matches = node.shape.len() == first.len()
                && (0..first.len()).all(|at| at == axis || node.shape[at] == first[at]);
            ensure!(
                matches,
                "the shapes {} and {} cannot be joined along axis {axis}",
                Shown(first),
                Shown(&node.shape)
            );
            converted.push(cast(node, dtype).0?);
        }
        join(axis, &converted)
    })
}

/// Some arrays of one shape along a new axis, which is at this position in the result.
pub fn stack(arrays: impl IntoIterator<Item = impl Into<Expr>>, axis: isize) -> Expr {
    with_all(arrays.into_iter().map(Into::into).collect(), |nodes| {
        let devices = nodes.iter().find_map(|node| node.devices.as_ref());
        let mut layers = Vec::new();
        for node in &nodes {
            ensure!(
                node.shape == nodes[0].shape,
                "the shapes {} and {} cannot be stacked",
                Shown(&nodes[0].shape),
                Shown(&node.shape)
            );
            let layer = if node.devices.is_some() {
                node.into()
            } else {
                Expr::full(devices.ok_or_else(no_devices)?, &[], node)
            };
            layers.push(expand_dims(layer, axis));
        }
        Ok(concatenate(layers, axis))
    })
}

/// Moves the elements `shift` places up an axis. Those that pass its end come back at its start.
pub fn roll(x: impl Into<Expr>, shift: isize, axis: isize) -> Expr {
    with([x.into()], |[x]| {
        let axis = axis_in(&x.shape, axis)?;
        let len = x.shape[axis];
        let wrapped = shift.rem_euclid(len.max(1) as isize) as usize;
        if wrapped == 0 {
            return Ok(Expr::from(&x));
        }
        join(
            axis,
            &[
                view_along(&x, axis, len - wrapped, 1, wrapped)?.0?,
                view_along(&x, axis, 0, 1, len - wrapped)?.0?,
            ],
        )
    })
}

/// The differences of neighbours along an axis, taken `order` times. For booleans it is whether they differ.
pub fn diff(x: impl Into<Expr>, order: usize, axis: isize) -> Expr {
    with([x.into()], |[mut x]| {
        let axis = axis_in(&x.shape, axis)?;
        for len in (0..x.shape[axis]).rev().take(order) {
            let [later, earlier] = [len.min(1), 0].map(|start| view_along(&x, axis, start, 1, len));
            x = if x.dtype == DType::Bool { not_equal(later?, earlier?) } else { later? - earlier? }.0?;
        }
        Ok(Expr::from(&x))
    })
}

/// Adds elements before and after each axis. `widths` has those two numbers for each axis, or once for all.
pub fn pad(x: impl Into<Expr>, widths: &[[usize; 2]], mode: Pad) -> Expr {
    with([x.into()], |[mut x]| {
        let axes = x.shape.len();
        ensure!(
            widths.len() == 1 || widths.len() == axes,
            "{} pairs of widths do not suit an array of shape {}",
            widths.len(),
            Shown(&x.shape)
        );
        let constant = if let Pad::Constant(value) = &mode { Some(constant_like(&x, value)?) } else { None };
        for (axis, &[before, after]) in
            widths.iter().cycle().take(axes).enumerate().filter(|(_, widths)| **widths != [0, 0])
        {
            let mut shape = x.shape.clone();
            shape[axis] = shape[axis].saturating_add(before).saturating_add(after);
            count_of(&shape)?;
            let parts = match &constant {
                Some(constant) => {
                    let mut side = |len| {
                        shape[axis] = len;
                        broadcast_to(constant, &shape).0
                    };
                    vec![side(before)?, x.clone(), side(after)?]
                }
                None => extended(&x, axis, before, after, &mode)?,
            };
            x = join(axis, &parts)?.0?;
        }
        Ok(Expr::from(&x))
    })
}

/// The value as an array with no axes. A kernel reads that as it does `x`, so one kernel serves all the edges.
fn constant_like(x: &Node, value: &Expr) -> Result<Expr> {
    check_fits(&*value.0.clone()?, x.dtype)?;
    let single = Expr::full(x.devices.as_ref().ok_or_else(no_devices)?, &[], cast(value, x.dtype)).0?;
    Ok(Expr::step(ExprStep::Keep, &[&single], &[], x.dtype))
}

/// The views of `x` that make up an axis whose padding repeats its elements.
fn extended(x: &Arc<Node>, axis: usize, before: usize, after: usize, mode: &Pad) -> Result<Vec<Arc<Node>>> {
    let len = x.shape[axis] as isize;
    ensure!(len > 0, "axis {axis} is empty, and so can be padded only with a constant");
    let end = len + after as isize;
    let mut at = -(before as isize);
    let mut parts = Vec::new();
    while at < end {
        ensure!(
            parts.len() < MAX_REPEATS,
            "the padding repeats axis {axis} more than the limit of {MAX_REPEATS} times"
        );
        let period = match mode {
            _ if len == 1 => None,
            Pad::Wrap => Some(len),
            Pad::Reflect => Some(2 * len - 2),
            Pad::Symmetric => Some(2 * len),
            Pad::Edge | Pad::Constant(_) => None,
        };
        let (start, step, count) = match period.map(|period| (at.rem_euclid(period), period)) {
            Some((phase, _)) if phase < len => (phase, 1, len - phase),
            Some((phase, period)) => (period - phase - isize::from(period == 2 * len), -1, period - phase),
            None if at < 0 => (0, 0, -at),
            None if at == 0 => (0, 1, len),
            None => (len - 1, 0, end - at),
        };
        let count = count.min(end - at);
        parts.push(view_along(x, axis, start as usize, step, count as usize)?.0?);
        at += count;
    }
    Ok(parts)
}

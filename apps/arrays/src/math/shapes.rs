//! The same elements in another shape or order. All but [`reshape`] and what is built on it are views.

use wakeline_core::{Result, ensure};

use super::{all_axes, axis_in, marked};
use crate::array::{Shape, Shown, count_of};
use crate::expr::{ExprStep, broadcast, no_devices, view, with};
use crate::walk::{Along, Mapping, mapping_of, whole};
use crate::{Expr, Index};

/// The same elements, in C order, in another shape. Nothing moves if each shard has whole rows of it. If only axes of length 1 come or
/// go, it is a view.
pub fn reshape(x: impl Into<Expr>, shape: &[usize]) -> Expr {
    with([x.into()], |[x]| {
        let is_as_many = count_of(shape)? == x.shape.iter().product::<usize>();
        ensure!(is_as_many, "an array of shape {} cannot be reshaped to {}", Shown(&x.shape), Shown(shape));
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let along = |&len: &usize| match len {
            1 => Some(Along::fixed(0)),
            _ => long_axes.next().filter(|&axis| shape[axis] == len).map(|axis| Along::new(0, 1, axis, len)),
        };
        match x.shape.iter().map(along).collect::<Option<Mapping>>() {
            Some(mapping) => view(&x, mapping, shape),
            None => Ok(Expr::step(ExprStep::Reshape, &[&x], shape, x.dtype)),
        }
    })
}

/// All elements along one axis, in C order.
pub fn ravel(x: impl Into<Expr>) -> Expr {
    with([x.into()], |[x]| Ok(reshape(&x, &[x.shape.iter().product()])))
}

/// Adds an axis of length 1, which is at this position in the result.
pub fn expand_dims(x: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into()], |[x]| {
        let mut shape = [&x.shape[..], &[1]].concat();
        let at = axis_in(&shape, axis)?;
        shape[at..].rotate_right(1);
        Ok(reshape(&x, &shape))
    })
}

/// Drops some axes of length 1.
pub fn squeeze(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        let mut shape = Shape::new();
        for (axis, (&len, is_dropped)) in x.shape.iter().zip(marked(&x.shape, Some(axes))?).enumerate() {
            ensure!(len == 1 || !is_dropped, "axis {axis} has length {len}, and so cannot be dropped");
            shape.extend((!is_dropped).then_some(len));
        }
        Ok(reshape(&x, &shape))
    })
}

/// Repeats the elements along the axes of length 1, and along new first axes.
pub fn broadcast_to(x: impl Into<Expr>, shape: &[usize]) -> Expr {
    with([x.into()], |[x]| {
        let fits = broadcast(&x.shape, shape).is_ok_and(|both| both[..] == *shape);
        ensure!(fits, "the shape {} cannot be broadcast to {}", Shown(&x.shape), Shown(shape));
        let axes = (shape.len() - x.shape.len()..).zip(&x.shape);
        view(&x, axes.map(|(axis, &len)| Along::new(0, 1, axis, len)).collect(), shape)
    })
}

/// Reorders the axes: axis `i` of the result is `axes[i]` of `x`.
pub fn permute_dims(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        marked(&x.shape, Some(axes))?;
        ensure!(
            axes.len() == x.shape.len(),
            "{} are not all the axes of an array of shape {}",
            Shown(axes),
            Shown(&x.shape)
        );
        let mut mapping = mapping_of(&whole(&x.shape));
        let mut shape = Shape::new();
        for (at, &axis) in axes.iter().enumerate() {
            let axis = axis_in(&x.shape, axis)?;
            mapping[axis] = Along::new(0, 1, at, x.shape[axis]);
            shape.push(x.shape[axis]);
        }
        let streams = x.devices.as_ref().is_some_and(|devices| {
            devices.working_bytes().is_some() && shape.iter().product::<usize>() > devices.block_len()
        });
        let moves_outer_axes =
            (0..shape.len().saturating_sub(2)).any(|axis| axis_in(&x.shape, axes[axis]) != Ok(axis));
        if streams && moves_outer_axes {
            return by_transposes(Expr::from(&x), axes);
        }
        view(&x, mapping, &shape)
    })
}

/// The same by transposes of matrices, each of which rotates the axes from one on. Those read the host's memory in tiles, where a
/// view would upload most of the array for each piece of its result.
fn by_transposes(mut x: Expr, axes: &[isize]) -> Result<Expr> {
    let original = Shape::from_slice(x.shape()?);
    let mut order: Vec<_> = (0..axes.len()).collect();
    for (at, &axis) in axes.iter().enumerate() {
        let axis = axis_in(&original, axis)?;
        let from = order.iter().position(|&own| own == axis).expect("the axes have been checked");
        if from > at {
            let lens = [0..at, at..from, from..order.len()]
                .map(|part| order[part].iter().map(|&own| original[own]).product());
            x = matrix_transpose(reshape(x, &lens[usize::from(at == 0)..]));
            order[at..].rotate_left(from - at);
        }
    }
    Ok(reshape(x, &order.iter().map(|&axis| original[axis]).collect::<Shape>()))
}

/// [`permute_dims`] with the order that `reorder` makes of the axes of a shape.
fn reordered(x: Expr, reorder: impl FnOnce(&mut Vec<isize>, &[usize]) -> Result<()>) -> Expr {
    with([x], |[x]| {
        let mut axes = all_axes(&x.shape);
        reorder(&mut axes, &x.shape)?;
        Ok(permute_dims(&x, &axes))
    })
}

/// Reverses the order of the axes.
pub fn transpose(x: impl Into<Expr>) -> Expr {
    reordered(x.into(), |axes, _| {
        axes.reverse();
        Ok(())
    })
}

/// Exchanges two axes.
pub fn swapaxes(x: impl Into<Expr>, first: isize, second: isize) -> Expr {
    reordered(x.into(), |axes, shape| {
        axes.swap(axis_in(shape, first)?, axis_in(shape, second)?);
        Ok(())
    })
}

/// Transposes each of a stack of matrices.
pub fn matrix_transpose(x: impl Into<Expr>) -> Expr {
    swapaxes(x, -2, -1)
}

/// Moves one axis, and keeps the order of the others.
pub fn moveaxis(x: impl Into<Expr>, from: isize, to: isize) -> Expr {
    reordered(x.into(), |axes, shape| {
        let moved = axes.remove(axis_in(shape, from)?);
        axes.insert(axis_in(shape, to)?, moved);
        Ok(())
    })
}

/// Reverses the elements along some axes.
pub fn flip(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        let range = |is_reversed| Index::range(None, None, if is_reversed { -1 } else { 1 });
        Ok(Expr::from(&x).slice(marked(&x.shape, Some(axes))?.into_iter().map(range).collect::<Vec<_>>()))
    })
}

/// Repeats each element `count` times along an axis.
pub fn repeat(x: impl Into<Expr>, count: usize, axis: isize) -> Expr {
    with([x.into()], |[x]| Ok(repeated(Expr::from(&x), axis_in(&x.shape, axis)?, count, 1)))
}

/// Repeats the whole array along each of its last axes, and along new first axes if there are more `counts` than axes.
pub fn tile(x: impl Into<Expr>, counts: &[usize]) -> Expr {
    with([x.into()], |[x]| {
        let axes = x.shape.len().max(counts.len());
        let padded = reshape(&x, &[&vec![1; axes - x.shape.len()], &x.shape[..]].concat());
        let repeats = (axes - counts.len()..).zip(counts).filter(|(_, count)| **count != 1);
        Ok(repeats.fold(padded, |tiled, (axis, &count)| repeated(tiled, axis, count, 0)))
    })
}

/// Merges `axis` with a new one of length `count`, which is `offset` after it.
fn repeated(x: Expr, axis: usize, count: usize, offset: usize) -> Expr {
    with([x], |[x]| {
        let mut spread = x.shape.clone();
        spread.insert(axis + offset, count);
        let mut shape = x.shape.clone();
        shape[axis] = shape[axis].saturating_mul(count);
        Ok(reshape(broadcast_to(expand_dims(&x, (axis + offset) as isize), &spread), &shape))
    })
}

/// The elements at some indices along an axis.
pub fn take(x: impl Into<Expr>, indices: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into(), indices.into()], |[x, indices]| {
        let mut all = vec![Index::from(..); axis_in(&x.shape, axis)?];
        all.push(Expr::from(&indices).into());
        Ok(Expr::from(&x).slice(all))
    })
}

/// For each line along an axis, its elements at the indices in that line of `indices`, as [`argsort`](super::argsort) gives them.
pub fn take_along_axis(x: impl Into<Expr>, indices: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into(), indices.into()], |[x, indices]| {
        let axis = axis_in(&x.shape, axis)?;
        let devices = x.devices.as_ref().ok_or_else(no_devices)?;
        ensure!(
            indices.shape.len() == x.shape.len(),
            "indices of shape {} lack the axes of an array of shape {}",
            Shown(&indices.shape),
            Shown(&x.shape)
        );
        let index = |own| {
            Index::from(if own == axis {
                Expr::from(&indices)
            } else {
                Expr::coordinates(devices, &x.shape, own)
            })
        };
        Ok(Expr::from(&x).slice((0..x.shape.len()).map(index).collect::<Vec<_>>()))
    })
}

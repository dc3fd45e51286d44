//! Functions that combine or rearrange elements from different places.

use wakeline_core::{Result, ensure};

use super::{axis_in, cast, sum_along};
use crate::Expr;
use crate::array::{Shown, count_of};
use crate::dtype::Rules;
use crate::expr::{ExprStep, broadcast, with};

/// The same elements, in C order, in another shape. Nothing moves if each shard has whole rows of it.
pub fn reshape(x: impl Into<Expr>, shape: &[usize]) -> Expr {
    with([x.into()], |[x]| {
        let is_as_many = count_of(shape)? == x.shape.iter().product::<usize>();
        ensure!(is_as_many, "an array of shape {} cannot be reshaped to {}", Shown(&x.shape), Shown(shape));
        Ok(if x.shape[..] == *shape {
            Expr::of(Ok(x))
        } else {
            Expr::step(ExprStep::Reshape, &[&x], shape, x.dtype)
        })
    })
}

/// Adds an axis of length 1, which is at this position in the result.
pub fn expand_dims(x: impl Into<Expr>, axis: isize) -> Expr {
    with([x.into()], |[x]| {
        let mut shape = [&x.shape[..], &[1]].concat();
        let at = axis_in(&shape, axis)?;
        shape[at..].rotate_right(1);
        Ok(reshape(Expr::of(Ok(x)), &shape))
    })
}

/// The transpose of a matrix, by an all-to-all. With fewer axes, it changes nothing.
pub fn transpose(x: impl Into<Expr>) -> Expr {
    with([x.into()], |[x]| {
        ensure!(
            x.shape.len() <= 2,
            "only a matrix can be transposed, and not an array of shape {}",
            Shown(&x.shape)
        );
        Ok(if let [rows, columns] = x.shape[..] {
            Expr::step(ExprStep::Transpose, &[&x], &[columns, rows], x.dtype)
        } else {
            Expr::of(Ok(x))
        })
    })
}

/// The matrix product: Python's `@`, with its rules for vectors and for stacks of matrices.
///
/// Each shard computes the rows that it has of `a`, and gets the other shards' rows of `b` in panels. With a vector on either side, only
/// vectors move. Integers, and a stack as `b`, go through a fused sum of products, which is far slower than the tuned routines.
pub fn matmul(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    with([a.into(), b.into()], |[left, right]| {
        let dtype = left.dtype.promote(right.dtype);
        let [a_axes, b_axes] = [&left, &right].map(|side| side.shape.len());
        let stacks = [&left, &right].map(|side| &side.shape[..side.shape.len().saturating_sub(2)]);
        ensure!(
            a_axes > 0
                && b_axes > 0
                && left.shape[a_axes - 1] == right.shape[stacks[1].len()]
                && broadcast(stacks[0], stacks[1]).is_ok(),
            "the shapes {} and {} do not match for a matrix product",
            Shown(&left.shape),
            Shown(&right.shape)
        );
        let [a, b] = [&left, &right].map(|side| Expr::of(Ok(side.clone())));
        let summed = match (a_axes, b_axes) {
            (_, 1) => sum_along(a * b, &[-1]),
            (1, _) => sum_along(expand_dims(a, 1) * b, &[-2]),
            (_, 2) if !dtype.is_exact() => {
                let rows = &left.shape[..a_axes - 1];
                let [inner, columns] = [right.shape[0], right.shape[1]];
                let a = reshape(cast(a, dtype), &[rows.iter().product(), inner]).0?;
                let b = cast(b, dtype).0?;
                reshape(
                    Expr::step(ExprStep::Product, &[&a, &b], &[a.shape[0], columns], dtype),
                    &[rows, &[columns]].concat(),
                )
            }
            (_, 2) => sum_along(expand_dims(a, -1) * b, &[-2]),
            _ => sum_along(expand_dims(a, -1) * expand_dims(b, -3), &[-2]),
        };
        Ok(cast(summed, dtype))
    })
}

fn transform(x: Expr, axes: &[isize], is_inverse: bool) -> Expr {
    with([x], |[x]| {
        let dtype = if x.dtype.is_exact() { crate::DType::C128 } else { x.dtype.complex() };
        let mut result = cast(Expr::of(Ok(x.clone())), dtype).0?;
        let mut count = 1.0;
        let mut axes = axes.iter().map(|&axis| axis_in(&x.shape, axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        for &axis in &axes {
            ensure!(
                x.shape[axis] > 0,
                "axis {axis} of an array of shape {} has nothing to transform",
                Shown(&x.shape)
            );
            count *= x.shape[axis] as f64;
        }
        for run in axes.chunk_by(|axis, next| axis + 1 == *next) {
            result = Expr::step(
                ExprStep::Fft { axes: run[0]..run[0] + run.len(), is_inverse },
                &[&result],
                &x.shape,
                dtype,
            )
            .0?;
        }
        Ok(if is_inverse { Expr::of(Ok(result)) * count.recip() } else { Expr::of(Ok(result)) })
    })
}

/// The discrete Fourier transform along each of some axes, of any lengths. It is not scaled. `float32` gives `complex64`.
///
/// Along the first axis, the shards swap their rows for slabs of columns and back. Along the others nothing moves.
pub fn fftn(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    transform(x.into(), axes, false)
}

/// The inverse of [`fftn`], which divides by the lengths.
pub fn ifftn(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    transform(x.into(), axes, true)
}

/// [`fftn`] along the last axis.
pub fn fft(x: impl Into<Expr>) -> Expr {
    fftn(x, &[-1])
}

/// [`ifftn`] along the last axis.
pub fn ifft(x: impl Into<Expr>) -> Expr {
    ifftn(x, &[-1])
}

/// [`fftn`] along the last two axes.
pub fn fft2(x: impl Into<Expr>) -> Expr {
    fftn(x, &[-2, -1])
}

/// [`ifftn`] along the last two axes.
pub fn ifft2(x: impl Into<Expr>) -> Expr {
    ifftn(x, &[-2, -1])
}

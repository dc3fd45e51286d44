//! Products and norms.

use wakeline_core::{Result, ensure};
use wakeline_spmv::{Operator, Scalar};

use super::{
    abs, all_axes, broadcast_to, cast, conj, expand_dims, greater, isfinite, kept_shape, max_along, moveaxis,
    power, ravel, reshape, select, sqrt, sum_along,
};
use crate::array::Shown;
use crate::bridge::Bridge;
use crate::devices::{Arguments, Aspect};
use crate::dtype::Rules;
use crate::expr::{ExprStep, broadcast, with};
use crate::{Array, Expr, Number};

/// A stack of products with fewer entries each is a fused sum, since most of a routine's tile would be empty.
const MIN_STACKED_ENTRIES: usize = 64;

/// The matrix product: Python's `@`, with its rules for vectors and for stacks of matrices.
///
/// Each shard computes the rows that it has of `a`, and gets the other shards' rows of `b` in panels. With a vector on either side, only
/// vectors move. Of two stacks, each shard multiplies its own matrices. Integers go through a fused sum of products, which is far slower
/// than the tuned routines.
pub fn matmul(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    with([a.into(), b.into()], |[left, right]| {
        let result = left.dtype.promote(right.dtype);
        let dtype = result.computed();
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
        let [a, b] = [&left, &right].map(|side| cast(side, side.dtype.computed()));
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
            _ if !dtype.is_exact()
                && left.shape[a_axes - 2].saturating_mul(right.shape[b_axes - 1]) >= MIN_STACKED_ENTRIES =>
            {
                stacked([cast(a, dtype), cast(b, dtype)], &broadcast(stacks[0], stacks[1])?)?
            }
            _ => sum_along(expand_dims(a, -1) * expand_dims(b, -3), &[-2]),
        };
        Ok(cast(summed, result))
    })
}

/// The products of two stacks of one type. A factor with one matrix is not repeated.
fn stacked(factors: [Expr; 2], stack: &[usize]) -> Result<Expr> {
    let count = stack.iter().product();
    let flattened = |factor: Expr| {
        let node = factor.0?;
        let (own, matrix) = node.shape.split_at(node.shape.len() - 2);
        if own.iter().all(|&len| len == 1) {
            return reshape(&node, &[&[1], matrix].concat()).0;
        }
        reshape(broadcast_to(&node, &[stack, matrix].concat()), &[&[count], matrix].concat()).0
    };
    let [a, b] = factors.map(flattened);
    let [a, b] = [a?, b?];
    let products = Expr::step(ExprStep::Product, &[&a, &b], &[count, a.shape[1], b.shape[2]], a.dtype);
    Ok(reshape(products, &[stack, &[a.shape[1], b.shape[2]]].concat()))
}

/// The sums of products over the last axis of `a` and the last but one of `b`, or its only one. With a single number it is `a * b`.
pub fn dot(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    with([a.into(), b.into()], |[a, b]| {
        if a.shape.is_empty() || b.shape.is_empty() {
            return Ok(Expr::from(&a) * &b);
        }
        let [ref stack @ .., _, inner, _] = b.shape[..] else { return Ok(matmul(&a, &b)) };
        ensure!(
            a.shape.last() == Some(&inner),
            "the shapes {} and {} do not match for `dot`",
            Shown(&a.shape),
            Shown(&b.shape)
        );
        let columns = [&b.shape[..=stack.len()], &b.shape[stack.len() + 2..]].concat();
        let product = matmul(&a, reshape(moveaxis(&b, -2, 0), &[inner, columns.iter().product()]));
        Ok(reshape(product, &[&a.shape[..a.shape.len() - 1], &columns].concat()))
    })
}

/// The sum of `conj(a) * b` along the last axis.
pub fn vecdot(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    with([a.into(), b.into()], |[a, b]| {
        ensure!(
            a.shape.last() == b.shape.last(),
            "the shapes {} and {} differ in their last axis",
            Shown(&a.shape),
            Shown(&b.shape)
        );
        let [left, right] = [&a, &b].map(|side| cast(side, side.dtype.computed()));
        Ok(cast(sum_along(conj(left) * right, &[-1]), a.dtype.promote(b.dtype)))
    })
}

/// The matrix of the product of each element of `a` with each of `b`.
pub fn outer(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    expand_dims(ravel(a), 1) * ravel(b)
}

/// The Euclidean norm of all elements. It reads them twice, and neither overflows nor underflows unless the result does.
pub fn norm(x: impl Into<Expr>) -> Expr {
    with([x.into()], |[x]| Ok(norm_along(&x, &all_axes(&x.shape))))
}

/// [`norm`] along some axes, which the result lacks.
pub fn norm_along(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        let dtype = x.dtype.averaged();
        let sizes = abs(cast(&x, dtype.computed()));
        if x.shape.contains(&0) {
            return Ok(cast(sum_along(sizes, axes), dtype.real()));
        }
        let largest = max_along(&sizes, axes);
        let scale = select(isfinite(&largest) & greater(&largest, 0), &largest, 1);
        let squares = power(sizes / reshape(&scale, &kept_shape(&x.shape, Some(axes))?), 2);
        Ok(cast(sqrt(sum_along(squares, axes)) * scale, dtype.real()))
    })
}

/// A sparse matrix, or any of the solvers' operators, times a vector or a matrix, which is converted to its type.
///
/// The operator has the ranks of the arrays, or else one rank, on the first device. Each rank owns one range of its rows and one of its
/// columns, in order. The result is divided like its rows, and an `x` that is divided like its columns is used as it lies.
pub async fn sparse_matmul<T: Scalar + Number>(
    matrix: &mut impl Operator<T>,
    x: impl Into<Expr>,
) -> Result<Array> {
    let x = x.into();
    let mut bridge = Bridge::new(matrix);
    let describe = |arguments: &mut Arguments| {
        arguments.add(Aspect::Types, T::DTYPE);
        for partition in &bridge.partitions {
            arguments.add(Aspect::Shapes, partition.ranges().collect::<Vec<_>>());
        }
    };
    x.check_call("sparse_matmul", describe).await?;
    bridge.check_order()?;
    let shape = [1, 0].map(|side| bridge.partitions[side].len() as usize);
    ensure!(
        matches!(*x.shape()?, [rows] | [rows, _] if rows == shape[1]) && x.shape()?.get(1) != Some(&0),
        "the shapes {} and {} do not match for a matrix product",
        Shown(&shape),
        Shown(x.shape()?)
    );
    ensure!(!x.dtype()?.is_complex(), "a real matrix cannot multiply an array of {}", x.dtype()?);
    bridge.run(&cast(x, T::DTYPE).eval_agreed().await?).await
}

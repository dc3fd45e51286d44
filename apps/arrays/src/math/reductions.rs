//! Functions of many elements. Each is fused with the elementwise operations under it.

use wakeline_core::ensure;

use super::{axis_in, cast};
use crate::array::Shown;
use crate::dtype::{DTypeKind, Rules};
use crate::expr::{ExprStep, with};
use crate::fused::Op;
use crate::{DType, Expr};

/// Along some axes, or all. Integers are widened to 64 bits.
fn fold(op: Op, x: Expr, axes: Option<&[isize]>) -> Expr {
    with([x], |[x]| {
        ensure!(op.takes(x.dtype) || op == Op::Add, "{} has no least or greatest", x.dtype);
        let mut is_folded = vec![axes.is_none(); x.shape.len()];
        for &axis in axes.unwrap_or_default() {
            ensure!(
                !std::mem::replace(&mut is_folded[axis_in(&x.shape, axis)?], true),
                "axis {axis} is given twice"
            );
        }
        let is_empty = x.shape.iter().zip(&is_folded).any(|(&len, &is_folded)| is_folded && len == 0);
        ensure!(
            op == Op::Add || !is_empty,
            "there is no least or greatest of no elements, in an array of shape {}",
            Shown(&x.shape)
        );
        let wide = match x.dtype.kind() {
            DTypeKind::Unsigned => DType::U64,
            DTypeKind::Bool | DTypeKind::Signed => DType::I64,
            DTypeKind::Float | DTypeKind::Complex => x.dtype,
        };

        // One step for each run of neighbouring axes, the last first.
        let mut result = cast(Expr::of(Ok(x.clone())), wide).0?;
        let mut end = x.shape.len();
        for run in is_folded.chunk_by(|left, right| left == right).rev() {
            let axes = end - run.len()..end;
            end = axes.start;
            if run[0] {
                let shape = [&result.shape[..axes.start], &result.shape[axes.end..]].concat();
                result = Expr::step(ExprStep::Fold(op, axes), &[&result], &shape, wide).0?;
            }
        }
        Ok(cast(Expr::of(Ok(result)), if op == Op::Add { wide } else { x.dtype }))
    })
}

fn average(x: Expr, axes: Option<&[isize]>) -> Expr {
    with([x], |[x]| {
        let total = fold(
            Op::Add,
            cast(Expr::of(Ok(x.clone())), if x.dtype.is_exact() { DType::F64 } else { x.dtype }),
            axes,
        );
        let count = x.shape.iter().product::<usize>() / total.shape()?.iter().product::<usize>().max(1);
        Ok(total / count as f64)
    })
}

macro_rules! reductions {
    ($($all:ident, $along:ident, $function:expr, $doc:literal;)*) => {$(
        #[doc = concat!("The ", $doc)]
        pub fn $all(x: impl Into<Expr>) -> Expr {
            ($function)(x.into(), None)
        }

        #[doc = concat!("[`", stringify!($all), "`] along some axes, which the result lacks.")]
        pub fn $along(x: impl Into<Expr>, axes: &[isize]) -> Expr {
            ($function)(x.into(), Some(axes))
        }
    )*};
}
reductions! {
    sum, sum_along, |x, axes| fold(Op::Add, x, axes), "sum of all elements. That of integers or booleans has 64 bits.";
    mean, mean_along, average, "mean of all elements. That of integers or booleans is `float64`.";
    min, min_along, |x, axes| fold(Op::Min, x, axes), "least of all elements, or NaN if any is.";
    max, max_along, |x, axes| fold(Op::Max, x, axes), "greatest of all elements, or NaN if any is.";
}

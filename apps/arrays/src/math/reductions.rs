//! Functions of many elements. Each is fused with the elementwise operations under it.

use wakeline_core::ensure;

use super::{axis_in, cast, equal, marked, not_equal};
use crate::array::Shown;
use crate::dtype::{DTypeKind, Rules};
use crate::expr::{ExprStep, with};
use crate::fused::Op;
use crate::{DType, Expr};

/// The type that elements are summed in, and that of their sum. Integers are widened to 64 bits.
fn total_types(dtype: DType) -> [DType; 2] {
    match dtype.kind() {
        DTypeKind::Unsigned => [DType::U64; 2],
        DTypeKind::Bool | DTypeKind::Signed => [DType::I64; 2],
        DTypeKind::Float | DTypeKind::Complex => [dtype.computed(), dtype],
    }
}

/// Along some axes, or all.
fn fold(op: Op, x: Expr, axes: Option<&[isize]>) -> Expr {
    with([x], |[x]| {
        let is_total = matches!(op, Op::Add | Op::Mul);
        ensure!(op.takes(x.dtype) || is_total, "{} has no least or greatest", x.dtype);
        let is_folded = marked(&x.shape, axes)?;
        let is_empty = x.shape.iter().zip(&is_folded).any(|(&len, &is_folded)| is_folded && len == 0);
        ensure!(
            is_total || !is_empty,
            "there is no least or greatest of no elements, in an array of shape {}",
            Shown(&x.shape)
        );
        let [wide, total] = total_types(x.dtype);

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
        Ok(cast(Expr::of(Ok(result)), if is_total { total } else { x.dtype }))
    })
}

pub(super) fn average(x: Expr, axes: Option<&[isize]>) -> Expr {
    with([x], |[x]| {
        let dtype = x.dtype.averaged();
        let total = fold(Op::Add, cast(&x, dtype.computed()), axes);
        let count = x.shape.iter().product::<usize>() / total.shape()?.iter().product::<usize>().max(1);
        Ok(cast(total / count as f64, dtype))
    })
}

fn count_true(x: Expr, axes: Option<&[isize]>) -> Expr {
    fold(Op::Add, cast(x, DType::Bool), axes)
}

fn running(op: Op, x: Expr, axis: isize) -> Expr {
    with([x], |[x]| {
        let [wide, total] = total_types(x.dtype);
        let step = ExprStep::Scan(op, axis_in(&x.shape, axis)?);
        Ok(cast(Expr::step(step, &[&cast(&x, wide).0?], &x.shape, wide), total))
    })
}

/// The running sum along an axis. That of integers or booleans has 64 bits.
pub fn cumsum(x: impl Into<Expr>, axis: isize) -> Expr {
    running(Op::Add, x.into(), axis)
}

/// The running product along an axis. That of integers or booleans has 64 bits.
pub fn cumprod(x: impl Into<Expr>, axis: isize) -> Expr {
    running(Op::Mul, x.into(), axis)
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
    prod, prod_along, |x, axes| fold(Op::Mul, x, axes), "product of all elements. That of integers or booleans has 64 bits.";
    count_nonzero, count_nonzero_along, count_true, "number of elements that are not zero.";
    any, any_along, |x, axes| not_equal(count_true(x, axes), 0), "truth of \"some element is not zero\".";
    all, all_along, |x, axes| equal(count_true(equal(x, 0), axes), 0), "truth of \"no element is zero\".";
    mean, mean_along, average, "mean of all elements. That of integers or booleans is `float64`.";
    min, min_along, |x, axes| fold(Op::Min, x, axes), "least of all elements, or NaN if any is.";
    max, max_along, |x, axes| fold(Op::Max, x, axes), "greatest of all elements, or NaN if any is.";
}

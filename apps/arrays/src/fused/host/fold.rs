//! Folds a program's values. A split is a run of rows, so each task reads one run of flat positions.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use wakeline_core::lang::Arithmetic;

use super::super::Op;
use super::super::launch::Sizes;
use super::evaluator::{Evaluator, Work};
use super::{BLOCK, TASK, in_tasks};
use crate::DType;
use crate::storage::runs;

/// Independent totals, which fill the vector units.
const LANES: usize = 16;

pub(super) fn run(work: &Work<'_>, op: Op, sizes: Sizes, out: &mut [u8]) {
    macro_rules! by_op {
        ($least:expr, $most:expr, $add:expr, $multiply:expr, $is_nan:expr) => {
            match op {
                Op::Min => fold(work, sizes, out, $most, |a, b| if a < b || $is_nan(a) { a } else { b }),
                Op::Max => fold(work, sizes, out, $least, |a, b| if a > b || $is_nan(a) { a } else { b }),
                Op::Mul => fold(work, sizes, out, Arithmetic::ONE, $multiply),
                _ => fold(work, sizes, out, Arithmetic::ZERO, $add),
            }
        };
    }
    match work.dtype() {
        DType::U64 => by_op!(u64::MIN, u64::MAX, u64::wrapping_add, u64::wrapping_mul, |_| false),
        DType::I64 => by_op!(i64::MIN, i64::MAX, i64::wrapping_add, i64::wrapping_mul, |_| false),
        DType::F32 => by_op!(f32::NEG_INFINITY, f32::INFINITY, f32::plus, f32::times, f32::is_nan),
        DType::F64 => by_op!(f64::NEG_INFINITY, f64::INFINITY, f64::plus, f64::times, f64::is_nan),
        DType::C64 if op == Op::Mul => fold(work, sizes, out, Complex::<f32>::ONE, |a, b| a * b),
        DType::C128 if op == Op::Mul => fold(work, sizes, out, Complex::<f64>::ONE, |a, b| a * b),
        DType::C64 => fold(work, sizes, out, Complex::<f32>::ZERO, |a, b| a + b),
        DType::C128 => fold(work, sizes, out, Complex::<f64>::ZERO, |a, b| a + b),
        dtype => unreachable!("{dtype} is widened before it is folded"),
    }
}

fn fold<T: Pod>(
    work: &Work<'_>,
    sizes: Sizes,
    out: &mut [u8],
    neutral: T,
    combine: impl Fn(T, T) -> T + Sync,
) {
    // Earlier totals are added last, as one term, so that they do not lengthen the chain.
    let earlier: Vec<T> = if sizes.continues == 0 { Vec::new() } else { cast_slice(out).to_vec() };
    cast_slice_mut(out).fill(neutral);
    let along = |values: &[u8], len: usize, out: &mut [u8]| {
        for (row, out) in cast_slice::<_, T>(values).chunks(len).zip(cast_slice_mut::<_, T>(out)) {
            let (whole, rest) = row.as_chunks::<LANES>();
            let lanes = whole
                .iter()
                .copied()
                .reduce(|totals, next| std::array::from_fn(|lane| combine(totals[lane], next[lane])));
            let total = lanes.map_or(*out, |lanes| {
                combine(*out, lanes[1..].iter().fold(lanes[0], |total, &lane| combine(total, lane)))
            });
            *out = rest.iter().fold(total, |total, &value| combine(total, value));
        }
    };
    let across = |values: &[u8], out: &mut [u8]| {
        let out = cast_slice_mut::<_, T>(out);
        for row in cast_slice::<_, T>(values).chunks(out.len()) {
            out.iter_mut().zip(row).for_each(|(out, &value)| *out = combine(*out, value));
        }
    };
    walk(work, sizes, out, &along, &across);
    for (total, earlier) in cast_slice_mut::<_, T>(out).iter_mut().zip(earlier) {
        *total = combine(earlier, *total);
    }
}

/// Folds each row of this length into one element.
type Along<'a> = &'a (dyn Fn(&[u8], usize, &mut [u8]) + Sync);
/// Folds all rows into one.
type Across<'a> = &'a (dyn Fn(&[u8], &mut [u8]) + Sync);

/// It is apart from the types, so that it is compiled once.
fn walk(work: &Work<'_>, sizes: Sizes, out: &mut [u8], along: Along<'_>, across: Across<'_>) {
    let [len, inner, splits, split] =
        [sizes.len, sizes.inner, sizes.splits, sizes.team].map(|size| size as usize);
    let size = work.dtype().size();
    // The rows that a line of the output stands for.
    let rows_of = |line: usize| {
        let start = line / splits * len;
        let first = line % splits * split;
        start + first..start + len.min(first + split)
    };
    let task = |evaluator: &mut Evaluator<'_>, mut first: usize, mut out: &mut [u8]| {
        while !out.is_empty() {
            let rows = rows_of(first / inner);
            let column = first % inner;
            let left = out.len() / size;
            let count =
                if inner == 1 && splits == 1 { (BLOCK / len).max(1) } else { (inner - column).min(BLOCK) }
                    .min(left);
            let own = out.split_off_mut(..count * size).expect("it is no longer");
            if inner == 1 {
                runs(count * rows.len(), BLOCK)
                    .for_each(|run| along(evaluator.values(rows.start + run.start, run.len()), len, own));
            } else {
                for run in runs(rows.len(), if count == inner { BLOCK / inner } else { 1 }) {
                    across(
                        evaluator.values((rows.start + run.start) * inner + column, run.len() * count),
                        own,
                    );
                }
            }
            first += count;
        }
    };
    let cells = (TASK / len.min(split)).max(inner.min(BLOCK));
    in_tasks(work, out.chunks_mut(cells * size).enumerate().collect(), |evaluator, (number, out)| {
        task(evaluator, number * cells, out)
    });
}

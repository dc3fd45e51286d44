//! Gaussian elimination row by row that drops small entries: Saad's ILUT, with columns exchanged where a pivot is too small.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::host_matrix::{HostMatrix, Ordering};

/// A row of a factor keeps at most its own entries in the matrix, and this many times the mean.
const MAX_FILL: usize = 12;
/// A pivot below this share of its row's largest entry gives way to that.
const PIVOT_SHARE: f64 = 0.02;
/// What stands in for a pivot that is nearly zero, as a share of its row's norm, besides the drop tolerance.
const LEAST_PIVOT: f64 = 1e-10;

/// LU is near the matrix with its rows in the given order and its columns in that of `columns`. Both are without their diagonals.
pub(super) struct Factors {
    /// Its diagonal is 1.
    pub(super) lower: HostMatrix,
    pub(super) upper: HostMatrix,
    pub(super) pivots: Vec<f64>,
    pub(super) columns: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Pivoting {
    ByColumns,
    /// All pivots must be positive, after this has been added to the diagonal.
    None {
        shift: f64,
    },
}

/// The row that is being eliminated, by the matrix's own columns.
struct WorkRow {
    values: Vec<f64>,
    is_present: Vec<bool>,
    /// The places left of the diagonal that are still to be eliminated, and the columns from the diagonal on.
    left: BinaryHeap<Reverse<usize>>,
    right: Vec<usize>,
}

impl WorkRow {
    #[inline]
    fn add(&mut self, column: usize, term: f64, places: &[usize], diagonal: usize) {
        if !self.is_present[column] {
            self.is_present[column] = true;
            if places[column] < diagonal {
                self.left.push(Reverse(places[column]));
            } else {
                self.right.push(column);
            }
        }
        self.values[column] += term;
    }

    fn take(&mut self, column: usize) -> f64 {
        self.is_present[column] = false;
        std::mem::take(&mut self.values[column])
    }
}

/// Drops what is below `tolerance` times its row's largest magnitude. `None` if a pivot must be positive and is not, or if the
/// entries overflow.
pub(super) fn factor(
    a: &HostMatrix,
    order: &Ordering,
    tolerance: f64,
    pivoting: Pivoting,
) -> Option<Factors> {
    let len = a.len();
    let mut columns = order.rows.clone();
    let mut places = order.places.clone();
    let mut work = WorkRow {
        values: vec![0.0; len],
        is_present: vec![false; len],
        left: BinaryHeap::new(),
        right: Vec::new(),
    };
    let mut lower = HostMatrix::empty();
    let mut upper = HostMatrix::empty();
    let mut pivots = Vec::<f64>::with_capacity(len);
    let mut kept = Vec::new();
    for (place, &row) in order.rows.iter().enumerate() {
        let size = a
            .row(row)
            .map(|(_, value)| value.abs())
            .reduce(f64::max)
            .filter(|&size| size > 0.0)
            .unwrap_or(1.0);
        let threshold = tolerance * size;
        let max_len = if tolerance == 0.0 {
            len
        } else {
            a.row(row).count() + MAX_FILL * a.columns.len().div_ceil(len)
        };
        for (column, value) in a.row(row) {
            work.add(column, value, &places, place);
        }

        while let Some(Reverse(earlier)) = work.left.pop() {
            let entry = work.take(columns[earlier]);
            let multiplier = entry / pivots[earlier];
            if entry.abs().max(multiplier.abs()) > threshold {
                for (column, value) in upper.row(earlier) {
                    work.add(column, -multiplier * value, &places, place);
                }
                kept.push((earlier, multiplier));
            }
        }
        lower.push_row(largest(&mut kept, max_len));

        let mut pivot = work.take(columns[place]);
        while let Some(column) = work.right.pop() {
            let value = work.take(column);
            if value.abs() > threshold {
                kept.push((column, value));
            }
        }
        if let Pivoting::None { shift } = pivoting {
            pivot += shift;
            if pivot <= LEAST_PIVOT * size {
                return None;
            }
        } else if let Some(best) =
            kept.iter_mut().max_by(|left, right| left.1.abs().total_cmp(&right.1.abs()))
            && pivot.abs() < PIVOT_SHARE * best.1.abs()
        {
            let (column, value) = std::mem::replace(best, (columns[place], pivot));
            pivot = value;
            columns.swap(place, places[column]);
            places.swap(column, best.0);
        } else if pivot.abs() <= LEAST_PIVOT * size {
            pivot = (tolerance + LEAST_PIVOT) * size;
        }
        pivots.push(pivot);
        upper.push_row(largest(&mut kept, max_len));
    }
    for column in &mut upper.columns {
        *column = places[*column];
    }
    let is_finite =
        [&lower.values, &upper.values, &pivots].into_iter().flatten().all(|value| value.is_finite());
    is_finite.then_some(Factors { lower, upper, pivots, columns })
}

/// Empties `entries`, and gives the `max_len` of them that are largest.
fn largest(entries: &mut Vec<(usize, f64)>, max_len: usize) -> impl Iterator<Item = (usize, f64)> {
    if entries.len() > max_len {
        entries.select_nth_unstable_by(max_len, |left, right| right.1.abs().total_cmp(&left.1.abs()));
    }
    entries.drain(..).take(max_len)
}

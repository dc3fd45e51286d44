//! Matrices that are computed row by row, so that each rank makes only its own.

use rayon::prelude::*;
use wakeline_algorithms::mix;
use wakeline_core::{Error, Result};
use wakeline_formats::host_memory::{check, filled, with_room};

use crate::{CsrRows, Partition, Scalar};

/// A square matrix given by a formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// The Laplacian on a grid with this many points a side: 6 on the diagonal, and −1 for each point that shares a
    /// face. The grid does not wrap around.
    Stencil7(u64),
    /// The same with 26 on the diagonal, and −1 for each point that shares a face, an edge or a corner.
    Stencil27(u64),
    /// Row lengths that follow a power law: more than `k` entries with probability (1 + k/8)^−1.5, which makes the
    /// mean about 16.5. A row's columns are spread evenly and at random, and its values are uniform in [−1, 1).
    PowerLaw {
        /// The number of rows.
        rows: u64,
        /// Chooses the matrix.
        seed: u64,
    },
}

impl Generator {
    /// The number of rows, which is also that of columns.
    pub fn size(&self) -> Result<u64> {
        match *self {
            Self::Stencil7(side) | Self::Stencil27(side) => side.checked_pow(3).ok_or_else(|| {
                Error::InvalidArgument(format!("a grid of {side}³ points has more than 2⁶⁴ rows"))
            }),
            Self::PowerLaw { rows, .. } => Ok(rows),
        }
    }

    /// Fails at once if one rank's even share of the rows could not fit in the host's memory.
    pub(crate) fn check_fits(&self, rows: usize) -> Result<()> {
        let typical_len = match self {
            Self::Stencil7(_) => 7,
            Self::Stencil27(_) => 27,
            Self::PowerLaw { .. } => 16,
        };
        Ok(check(rows.saturating_mul(typical_len * size_of::<(u64, f64)>()))?)
    }

    /// The rows that `rank` owns.
    pub fn rows<T: Scalar>(&self, partition: &Partition, rank: usize) -> Result<CsrRows<T>> {
        const ROWS_A_TASK: usize = 4096;
        let size = self.size()?;
        crate::ensure!(
            partition.len() == size,
            "a partition of {} rows was given for {size}",
            partition.len()
        );
        self.check_fits(partition.local_len(rank))?;
        let rows = partition.map_local(rank, |row| row)?;
        let mut offsets = with_room(rows.len() + 1)?;
        offsets.push(0);
        offsets.par_extend(rows.par_iter().map(|&row| self.row_len(row) as usize));
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);

        let entries = offsets[rows.len()];
        let mut columns = filled(0, entries)?;
        let mut values = filled(T::ZERO, entries)?;
        let mut columns_left = &mut columns[..];
        let mut values_left = &mut values[..];
        rayon::scope(|scope| {
            for (rows, first) in rows.chunks(ROWS_A_TASK).zip((0..).step_by(ROWS_A_TASK)) {
                let len = offsets[first + rows.len()] - offsets[first];
                let columns = columns_left.split_off_mut(..len);
                let values = values_left.split_off_mut(..len);
                let mut slots = columns.into_iter().flatten().zip(values.into_iter().flatten());
                let mut put = move |column, value| {
                    let slot = slots.next().expect("a row has the length that was computed for it");
                    *slot.0 = column;
                    *slot.1 = T::from_f64(value);
                };
                scope.spawn(move |_| rows.iter().for_each(|&row| self.visit_row(row, &mut put)));
            }
        });
        Ok(CsrRows { offsets, columns, values })
    }

    pub(crate) fn row_len(&self, row: u64) -> u64 {
        let reach = |side| neighbourhood(side, row).map(|along| along.end - along.start);
        match *self {
            Self::Stencil7(side) => reach(side).iter().sum::<u64>() - 2,
            Self::Stencil27(side) => reach(side).iter().product(),
            Self::PowerLaw { rows, seed } => {
                let chance = 1.0 - uniform(mix(mix(seed) ^ row));
                (1 + (8.0 * ((chance * chance).cbrt().recip() - 1.0)) as u64).min(rows)
            }
        }
    }

    /// Calls `put` with each column of a row and its value, in order.
    fn visit_row(&self, row: u64, put: &mut impl FnMut(u64, f64)) {
        match *self {
            Self::Stencil7(side) => {
                let [zs, ys, xs] = neighbourhood(side, row);
                let [z, y, x] = coordinates(side, row);
                let axes = [(zs, z, side * side), (ys, y, side), (xs, x, 1)];
                axes.iter().filter(|(near, at, _)| near.start < *at).for_each(|axis| put(row - axis.2, -1.0));
                put(row, 6.0);
                axes.iter()
                    .rev()
                    .filter(|(near, at, _)| at + 1 < near.end)
                    .for_each(|axis| put(row + axis.2, -1.0));
            }
            Self::Stencil27(side) => {
                let [zs, ys, xs] = neighbourhood(side, row);
                for line in zs.flat_map(|z| ys.clone().map(move |y| (z * side + y) * side)) {
                    xs.clone().for_each(|x| put(line + x, if line + x == row { 26.0 } else { -1.0 }));
                }
            }
            Self::PowerLaw { rows, seed } => {
                // One column from each of `len` equal stretches, so that they are distinct and sorted.
                let len = self.row_len(row);
                let key = mix(mix(mix(seed) ^ row));
                let bound = |entry| entry * (rows / len) + u64::min(entry, rows % len);
                for entry in 0..len {
                    let word = mix(key ^ entry);
                    put(
                        bound(entry) + word % (bound(entry + 1) - bound(entry)),
                        2.0 * uniform(mix(word)) - 1.0,
                    );
                }
            }
        }
    }
}

fn coordinates(side: u64, row: u64) -> [u64; 3] {
    [row / (side * side), row / side % side, row % side]
}

/// The coordinates within one step of a point, along each axis.
fn neighbourhood(side: u64, row: u64) -> [std::ops::Range<u64>; 3] {
    coordinates(side, row).map(|at| at.saturating_sub(1)..side.min(at + 2))
}

/// A random word as a number in [0, 1).
fn uniform(word: u64) -> f64 {
    (word >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(generator: Generator) -> CsrRows<f64> {
        generator.rows(&Partition::even(generator.size().unwrap(), 1).unwrap(), 0).unwrap()
    }

    #[test]
    fn stencils_couple_the_points_within_reach() {
        for side in 0..5i64 {
            for (generator, diagonal, max_axes) in
                [(Generator::Stencil7(side as u64), 6.0, 1), (Generator::Stencil27(side as u64), 26.0, 3)]
            {
                let points: Vec<_> =
                    (0..side.pow(3)).map(|i| [i % side, i / side % side, i / side / side]).collect();
                let mut expected = CsrRows { offsets: vec![0], columns: vec![], values: vec![] };
                for p in &points {
                    for (column, q) in points.iter().enumerate() {
                        let steps = [0, 1, 2].map(|axis| (p[axis] - q[axis]).abs());
                        if steps.iter().all(|&step| step <= 1) && steps.iter().sum::<i64>() <= max_axes {
                            expected.columns.push(column as u64);
                            expected.values.push(if p == q { diagonal } else { -1.0 });
                        }
                    }
                    expected.offsets.push(expected.columns.len());
                }
                assert_eq!(whole(generator), expected, "{generator:?}");
            }
        }
    }

    #[test]
    fn the_power_law_has_its_stated_tail_and_distinct_columns() {
        let rows = whole(Generator::PowerLaw { rows: 50_000, seed: 3 });

        let row = |pair: &[usize]| &rows.columns[pair[0]..pair[1]];
        for longer_than in [1, 8, 100] {
            let found = rows.offsets.windows(2).filter(|pair| row(pair).len() > longer_than).count() as f64;
            let expected = 50_000.0 * (1.0 + longer_than as f64 / 8.0).powf(-1.5);
            assert!((found - expected).abs() < 4.0 * expected.sqrt(), "{found} rows, not {expected}");
        }
        assert!(rows.offsets.windows(2).all(|pair| row(pair).is_sorted_by(|a, b| a < b && *b < 50_000)));
    }
}

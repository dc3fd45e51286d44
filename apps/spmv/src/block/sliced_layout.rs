//! The sliced format, and how rows are laid out in it.
//!
//! A *slice* is 32 consecutive rows, one to a lane, stored as columns of 32 values. Each column has a [`Head`]: a
//! mask of the lanes that have an entry, and a base. An entry's matrix column is the base plus an offset, for which
//! the slice takes the cheapest of three forms:
//!
//! | Planes | Offset | Suits |
//! |---|---|---|
//! | 0 | the lane's number, so that a column is a piece of a diagonal | stencils and bands |
//! | 1 | 16 bits | meshes, whose neighbouring rows have nearby columns |
//! | 2 | 32 bits, as a low and a high plane | anything else |

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::Result;

use super::{LANES, LocalRows};
use crate::csr::filled;
use crate::{Scalar, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slice {
    pub(super) first_column: u32,
    pub(super) width: u32,
    pub(super) first_plane: u32,
    /// Planes of offsets for each column.
    pub(super) planes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    /// A diagonal that starts left of the matrix has a base that wraps around.
    pub(super) base: u32,
    pub(super) mask: u32,
}

/// Slots that a mask leaves out hold zero.
pub(super) struct Layout<T> {
    pub(super) slices: Vec<Slice>,
    pub(super) heads: Vec<Head>,
    pub(super) offsets: Vec<[u16; LANES]>,
    pub(super) values: Vec<[T; LANES]>,
}

impl<T: Scalar> Layout<T> {
    pub(super) fn new(rows: &LocalRows<T>) -> Result<Self> {
        const SLICES_A_TASK: usize = 256;
        let shapes = (0..rows.len().div_ceil(LANES)).into_par_iter();
        let mut slices: Vec<_> =
            shapes.map_init(Vec::new, |bases, slice| shape(rows, slice, bases)).collect();
        let (mut columns, mut planes) = (0, 0);
        for slice in &mut slices {
            (slice.first_column, slice.first_plane) = (columns as u32, planes as u32);
            columns += slice.width as usize;
            planes += slice.plane_count();
        }
        ensure!(
            columns.max(planes) <= u32::MAX as usize,
            "one rank cannot hold {} entries",
            rows.columns.len()
        );

        let mut heads = filled(Head::zeroed(), columns)?;
        let (mut offsets, mut values) = (filled([0; LANES], planes)?, filled([T::ZERO; LANES], columns)?);
        let mut rest = Columns { heads: &mut heads, offsets: &mut offsets, values: &mut values };
        rayon::scope(|scope| {
            for (run, first) in slices.chunks(SLICES_A_TASK).zip((0..).step_by(SLICES_A_TASK)) {
                let (mut own, mut bases) = (rest.take(run), Vec::new());
                scope.spawn(move |_| {
                    for (index, slice) in (first..).zip(run) {
                        own.take(&[*slice]).fill(rows, index, slice, &mut bases);
                    }
                });
            }
        });
        Ok(Self { slices, heads, offsets, values })
    }
}

impl Slice {
    fn plane_count(&self) -> usize {
        self.width as usize * self.planes as usize
    }
}

/// The entries of a slice, each as its lane, its place in its row, and its index in `rows`.
fn entries<T: Scalar>(rows: &LocalRows<T>, slice: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let row = |(lane, row)| rows.entries(row).enumerate().map(move |(place, entry)| (lane, place, entry));
    rows.rows_of_slice(slice).enumerate().flat_map(row)
}

/// Sets `bases` to the sorted bases of the slice's diagonals, and says whether there are at most `most`.
fn find_diagonals<T: Scalar>(rows: &LocalRows<T>, slice: usize, most: usize, bases: &mut Vec<i64>) -> bool {
    bases.clear();
    entries(rows, slice).all(|(lane, _, entry)| {
        let base = i64::from(rows.columns[entry]) - lane as i64;
        if let Err(position) = bases.binary_search(&base) {
            bases.insert(position, base);
        }
        bases.len() <= most
    })
}

/// Sets `bases` to the least column at each place of the slice's rows, and says whether 16 bits reach the others.
fn find_bases<T: Scalar>(rows: &LocalRows<T>, slice: usize, bases: &mut Vec<i64>) -> bool {
    bases.clear();
    bases.resize(rows.slice_width(slice), i64::MAX);
    entries(rows, slice)
        .for_each(|(_, place, entry)| bases[place] = bases[place].min(rows.columns[entry].into()));
    entries(rows, slice)
        .all(|(_, place, entry)| i64::from(rows.columns[entry]) - bases[place] <= u16::MAX.into())
}

/// The cheapest form of a slice, not yet placed.
fn shape<T: Scalar>(rows: &LocalRows<T>, slice: usize, bases: &mut Vec<i64>) -> Slice {
    let width = rows.slice_width(slice);
    let as_cheap_as_one_plane = width * (size_of::<T>() + size_of::<u16>()) / size_of::<T>();
    let planes = match find_diagonals(rows, slice, as_cheap_as_one_plane, bases) {
        true => 0,
        false if find_bases(rows, slice, bases) => 1,
        false => 2,
    };
    Slice { first_column: 0, width: bases.len() as u32, first_plane: 0, planes }
}

/// The storage of some consecutive slices.
struct Columns<'a, T> {
    heads: &'a mut [Head],
    offsets: &'a mut [[u16; LANES]],
    values: &'a mut [[T; LANES]],
}

impl<T: Scalar> Columns<'_, T> {
    /// Cuts off the storage of the first slices.
    fn take(&mut self, slices: &[Slice]) -> Self {
        let columns = ..slices.iter().map(|slice| slice.width as usize).sum::<usize>();
        let planes = ..slices.iter().map(Slice::plane_count).sum::<usize>();
        Self {
            heads: self.heads.split_off_mut(columns).unwrap_or_default(),
            offsets: self.offsets.split_off_mut(planes).unwrap_or_default(),
            values: self.values.split_off_mut(columns).unwrap_or_default(),
        }
    }

    fn fill(self, rows: &LocalRows<T>, index: usize, slice: &Slice, bases: &mut Vec<i64>) {
        let planes = slice.planes as usize;
        match planes {
            0 => find_diagonals(rows, index, usize::MAX, bases),
            _ => find_bases(rows, index, bases),
        };
        for (lane, place, entry) in entries(rows, index) {
            let column = i64::from(rows.columns[entry]);
            let at =
                if planes == 0 { bases.partition_point(|&base| base < column - lane as i64) } else { place };
            self.heads[at] = Head { base: bases[at] as u32, mask: self.heads[at].mask | 1 << lane };
            self.values[at][lane] = rows.values[entry];
            for plane in 0..planes {
                self.offsets[at * planes + plane][lane] = ((column - bases[at]) >> (16 * plane)) as u16;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(column_of_row: impl Fn(u32) -> u32) -> Layout<f64> {
        let (columns, values) = ((0..32).map(column_of_row).collect(), (0..32).map(f64::from).collect());
        Layout::new(&LocalRows { offsets: (0..=32).collect(), columns, values, targets: None }).unwrap()
    }

    #[test]
    fn a_slice_takes_the_narrowest_offsets_that_reach() {
        let diagonal = layout(|row| 1_000_000 + row);
        assert_eq!((diagonal.heads, diagonal.offsets.len()), (vec![Head { base: 1_000_000, mask: !0 }], 0));

        let near = layout(|row| 7 + if row == 3 { 65_535 } else { 0 });
        assert_eq!((near.heads[0].base, near.offsets.len(), near.offsets[0][3]), (7, 1, 65_535));

        let far = layout(|row| 7 + if row == 3 { 65_536 } else { 0 });
        assert_eq!((far.offsets.len(), far.offsets[0][3], far.offsets[1][3]), (2, 0, 1));
    }
}

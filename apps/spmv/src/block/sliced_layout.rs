//! The sliced format, and how rows are laid out in it.
//!
//! A *slice* is 32 consecutive rows, one to a lane, stored by column. Each column has a [`Head`]: a mask of the lanes
//! that have an entry, and a base. An entry's matrix column is the base plus an offset, for which the slice takes the
//! cheapest of three forms:
//!
//! | Offset | A column stores | Suits |
//! |---|---|---|
//! | the lane's number, so that a column is a piece of a diagonal | all lanes, with zero where the mask has none | stencils and bands |
//! | 16 bits | only the lanes of its mask | meshes, whose neighbouring rows have nearby columns |
//! | 32 bits, from a base of 0 | the same | anything else |

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::Result;
use wakeline_core::lang::Value;
use wakeline_formats::host_memory::{filled, parts};

use super::{LANES, LocalRows};
use crate::{Scalar, ensure};

/// The longest row, which is summed as one chain. With diagonals, a slice can be half as wide again.
pub(super) const MAX_WIDTH: usize = 1 << 12;

/// Its values and its offsets each begin at a multiple of 32, and are counted in those.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Value)]
#[repr(C, align(16))]
pub(super) struct Slice {
    pub(super) first_head: u32,
    pub(super) first_value: u32,
    pub(super) first_offset: u32,
    pub(super) width: u16,
    pub(super) offset_bytes: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Value)]
#[repr(C, align(8))]
pub(super) struct Head {
    /// A diagonal that starts left of the matrix has a base that wraps around.
    pub(super) base: u32,
    pub(super) mask: u32,
}

pub(super) struct Layout<T> {
    pub(super) slices: Vec<Slice>,
    pub(super) heads: Vec<Head>,
    /// A 32-bit offset takes two, the low one first.
    pub(super) offsets: Vec<u16>,
    pub(super) values: Vec<T>,
}

impl<T: Scalar> Layout<T> {
    /// No row is longer than [`MAX_WIDTH`].
    pub(super) fn new(rows: &LocalRows<T>) -> Result<Self> {
        const SLICES_A_TASK: usize = 256;
        let shapes = (0..rows.len().div_ceil(LANES)).into_par_iter();
        let mut slices: Vec<_> =
            shapes.map_init(Vec::new, |bases, slice| shape(rows, slice, bases)).collect();
        let mut ends = [0; 3];
        let mut runs = Vec::new();
        for run in slices.chunks_mut(SLICES_A_TASK) {
            let starts = ends;
            for slice in run {
                let values = slice.first_value as usize;
                let offsets = slice.first_offset as usize;
                [slice.first_head, slice.first_value, slice.first_offset] = ends.map(|end| end as u32);
                ends = [ends[0] + usize::from(slice.width), ends[1] + values, ends[2] + offsets];
            }
            runs.push([0, 1, 2].map(|kind| ends[kind] - starts[kind]));
        }
        ensure!(
            ends.iter().all(|&end| end <= u32::MAX as usize),
            "one rank cannot hold {} entries",
            rows.columns.len()
        );

        let mut heads = filled(Head::zeroed(), ends[0])?;
        let mut values = filled(T::ZERO, ends[1] * LANES)?;
        let mut offsets = filled(0, ends[2] * LANES)?;
        let storage = (
            parts(&mut heads, runs.iter().map(|run| run[0])),
            parts(&mut values, runs.iter().map(|run| run[1] * LANES)),
            parts(&mut offsets, runs.iter().map(|run| run[2] * LANES)),
            slices.par_chunks(SLICES_A_TASK),
        );
        storage.into_par_iter().enumerate().for_each(|(task, (heads, values, offsets, run))| {
            let mut bases = Vec::new();
            for (index, slice) in (task * SLICES_A_TASK..).zip(run) {
                let heads = &mut heads[(slice.first_head - run[0].first_head) as usize..];
                let values = &mut values[(slice.first_value - run[0].first_value) as usize * LANES..];
                let offsets = &mut offsets[(slice.first_offset - run[0].first_offset) as usize * LANES..];
                match slice.offset_bytes {
                    0 => fill_diagonals(rows, index, &mut bases, heads, values),
                    bytes => fill_packed(rows, index, &mut bases, (heads, values, offsets), bytes == 4),
                }
            }
        });
        Ok(Self { slices, heads, offsets, values })
    }
}

impl Slice {
    /// Calls `visit` with each entry's lane, its column and its place among all the values, in order of column within a lane.
    #[inline(always)]
    pub(super) fn for_each_entry(
        &self,
        heads: &[Head],
        offsets: &[u16],
        mut visit: impl FnMut(usize, u32, usize),
    ) {
        let offsets = &offsets[self.first_offset as usize * LANES..];
        let first = self.first_value as usize * LANES;
        let mut at = 0;
        for (index, head) in heads[self.first_head as usize..][..self.width.into()].iter().enumerate() {
            let mut mask = head.mask;
            while mask != 0 {
                let lane = mask.trailing_zeros() as usize % LANES;
                match self.offset_bytes {
                    0 => visit(lane, head.base.wrapping_add(lane as u32), first + index * LANES + lane),
                    2 => visit(lane, head.base + u32::from(offsets[at]), first + at),
                    _ => visit(
                        lane,
                        u32::from(offsets[2 * at]) | u32::from(offsets[2 * at + 1]) << 16,
                        first + at,
                    ),
                }
                mask = mask & (mask - 1);
                at += 1;
            }
        }
    }
}

/// The entries of a slice, each as its lane, its place in its row, and its index in `rows`.
fn entries<T>(rows: &LocalRows<T>, slice: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let row = |(lane, row)| rows.entries(row).enumerate().map(move |(place, entry)| (lane, place, entry));
    rows.rows_of_slice(slice).enumerate().flat_map(row)
}

/// Where `base` is among the sorted `bases`, or belongs. In most slices that is the entry's place in its row.
fn search(bases: &[i64], base: i64, place: usize) -> Result<usize, usize> {
    if bases.get(place) == Some(&base) { Ok(place) } else { bases.binary_search(&base) }
}

/// Sets `bases` to the sorted bases of the slice's diagonals, and says whether there are at most `most`.
fn find_diagonals<T>(rows: &LocalRows<T>, slice: usize, most: usize, bases: &mut Vec<i64>) -> bool {
    bases.clear();
    entries(rows, slice).all(|(lane, place, entry)| {
        let base = i64::from(rows.columns[entry]) - lane as i64;
        if let Err(position) = search(bases, base, place) {
            bases.insert(position, base);
        }
        bases.len() <= most
    })
}

/// Sets `bases` to the least column at each place of the slice's rows.
fn find_bases<T>(rows: &LocalRows<T>, slice: usize, bases: &mut Vec<i64>) {
    bases.clear();
    bases.resize(rows.slice_width(slice), i64::MAX);
    entries(rows, slice)
        .for_each(|(_, place, entry)| bases[place] = bases[place].min(rows.columns[entry].into()));
}

/// The cheapest form of a slice. It is not placed yet, and has the lengths of its values and offsets where their starts will be.
fn shape<T>(rows: &LocalRows<T>, slice: usize, bases: &mut Vec<i64>) -> Slice {
    let own = rows.rows_of_slice(slice);
    let count = rows.offsets[own.end] - rows.offsets[own.start];
    let as_cheap_as_packed = count * (size_of::<T>() + size_of::<u16>()) / (LANES * size_of::<T>());
    let (offset_bytes, values) = if find_diagonals(rows, slice, as_cheap_as_packed, bases) {
        (0, bases.len())
    } else {
        find_bases(rows, slice, bases);
        let is_near = |(_, place, entry): (usize, usize, usize)| {
            i64::from(rows.columns[entry]) - bases[place] <= u16::MAX.into()
        };
        (if entries(rows, slice).all(is_near) { 2 } else { 4 }, count.div_ceil(LANES))
    };
    let first_value = values as u32;
    let first_offset = (values * usize::from(offset_bytes) / 2) as u32;
    Slice { first_head: 0, first_value, first_offset, width: bases.len() as u16, offset_bytes }
}

fn fill_diagonals<T: Copy>(
    rows: &LocalRows<T>,
    slice: usize,
    bases: &mut Vec<i64>,
    heads: &mut [Head],
    values: &mut [T],
) {
    find_diagonals(rows, slice, usize::MAX, bases);
    entries(rows, slice).for_each(|(lane, place, entry)| {
        let at = search(bases, i64::from(rows.columns[entry]) - lane as i64, place)
            .expect("it has just been found");
        heads[at] = Head { base: bases[at] as u32, mask: heads[at].mask | 1 << lane };
        values[at * LANES + lane] = rows.values[entry];
    });
}

fn fill_packed<T: Copy>(
    rows: &LocalRows<T>,
    slice: usize,
    bases: &mut Vec<i64>,
    (heads, values, offsets): (&mut [Head], &mut [T], &mut [u16]),
    is_wide: bool,
) {
    find_bases(rows, slice, bases);
    let mut at = 0;
    for (place, (head, &base)) in heads.iter_mut().zip(&*bases).enumerate() {
        head.base = if is_wide { 0 } else { base as u32 };
        for (lane, row) in rows.rows_of_slice(slice).enumerate() {
            let Some(entry) = rows.entries(row).nth(place) else { continue };
            let offset = rows.columns[entry] - head.base;
            if is_wide {
                [offsets[2 * at], offsets[2 * at + 1]] = [offset as u16, (offset >> 16) as u16]
            } else {
                offsets[at] = offset as u16
            }
            head.mask |= 1 << lane;
            values[at] = rows.values[entry];
            at += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(column_of_row: impl Fn(u32) -> u32) -> Layout<f64> {
        let columns = (0..32).map(column_of_row).collect();
        let values = (0..32).map(f64::from).collect();
        Layout::new(&LocalRows { offsets: (0..=32).collect(), columns, values, targets: None }).unwrap()
    }

    #[test]
    fn a_slice_takes_the_narrowest_offsets_that_reach() {
        let diagonal = layout(|row| 1_000_000 + row);
        assert_eq!((diagonal.heads, diagonal.offsets.len()), (vec![Head { base: 1_000_000, mask: !0 }], 0));

        let near = layout(|row| 7 + if row == 3 { 65_535 } else { 0 });
        assert_eq!((near.heads[0].base, near.offsets.len(), near.offsets[3]), (7, 32, 65_535));

        let far = layout(|row| 7 + if row == 3 { 65_536 } else { 0 });
        assert_eq!((far.offsets.len(), &far.offsets[6..8]), (64, &[7, 1][..]));
    }

    #[test]
    fn rows_of_different_lengths_are_packed() {
        let columns = vec![5, 90, 300, 7, 80];
        let values = vec![1.0, 2.0, 3.0, 4.0, 5.0];

        let layout =
            Layout::new(&LocalRows { offsets: vec![0, 3, 3, 5], columns, values, targets: None }).unwrap();

        assert_eq!(layout.heads.iter().map(|head| head.mask).collect::<Vec<_>>(), [0b101, 0b101, 0b001]);
        assert_eq!(
            (&layout.values[..6], &layout.offsets[..5]),
            (&[1.0, 4.0, 2.0, 5.0, 3.0, 0.0][..], &[0, 2, 10, 0, 0][..])
        );
    }
}

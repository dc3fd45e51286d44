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
use wakeline_core::lang::{Group, Relaxed, Value, helper, kernel};
use wakeline_core::{Buffer, Result};

use super::{LANES, Spans};
use crate::device_csr::SetUp;

/// The longest row, which is summed as one chain. With diagonals, a slice can be half as wide again.
pub(super) const MAX_WIDTH: u32 = 1 << 12;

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

/// All of the format but the values.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) slices: Buffer<Slice>,
    pub(super) heads: Buffer<Head>,
    /// A 32-bit offset takes two, the low one first.
    pub(super) offsets: Buffer<u16>,
    /// The number of values, padding included.
    pub(super) places: usize,
}

impl Layout {
    /// No row is longer than [`MAX_WIDTH`].
    pub(super) async fn new(set_up: &SetUp, rows: &Spans<'_>, value_bytes: usize) -> Result<Self> {
        let queue = &set_up.queue;
        let Spans { columns, first_column, firsts, ends, .. } = rows;
        let count = rows.len().div_ceil(LANES);
        let mut sizes = queue.alloc(3 * count)?;
        let measure = measure_slices::load(set_up.device()).await?;
        measure.launch(
            queue,
            count,
            value_bytes as u32,
            *first_column,
            firsts,
            ends,
            *columns,
            &mut sizes,
        )?;
        let (starts, offsets_end) = set_up.offsets_of(&sizes).await?;
        let heads_end = set_up.read(&starts, count).await? as usize;
        let values_end = set_up.read(&starts, 2 * count).await? as usize;

        let mut slices = queue.alloc(count)?;
        let mut heads = queue.alloc(heads_end)?;
        let mut offsets = queue.alloc((offsets_end - values_end) * LANES)?;
        let fill = fill_slices::load(set_up.device()).await?;
        fill.launch(
            queue,
            *first_column,
            firsts,
            ends,
            *columns,
            &starts,
            &mut slices,
            &mut heads,
            &mut offsets,
        )?;
        Ok(Self { slices, heads, offsets, places: (values_end - heads_end) * LANES })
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

/// The entries that a lane's row has left, from `next` to `end`.
#[derive(Clone, Copy, Value)]
struct Rest {
    next: u32,
    end: u32,
}

#[helper]
impl Rest {
    #[inline(always)]
    fn of(row: usize, firsts: &[u32], ends: &[u32]) -> Rest {
        if row < firsts.len() { Rest { next: firsts[row], end: ends[row] } } else { Rest { next: 0, end: 0 } }
    }

    /// The column of the entry that is `skipped` after the next, or `u32::MAX` if there is none.
    #[inline(always)]
    fn column(self, skipped: u32, first_column: u32, columns: &[u32]) -> u32 {
        if self.next + skipped < self.end {
            columns[(self.next + skipped) as usize] - first_column
        } else {
            u32::MAX
        }
    }

    /// The base of the next entry's diagonal plus 32, which cannot wrap around, or `u32::MAX` if there is none.
    #[inline(always)]
    fn diagonal(self, lane: usize, first_column: u32, columns: &[u32]) -> u32 {
        self.column(0, first_column, columns).saturating_add((LANES - lane) as u32)
    }
}

/// A group chooses the cheapest form of a slice. `sizes` gets all slices' widths, then their values, and then their offsets, both in 32s.
#[kernel]
pub(super) fn measure_slices(
    group: Group<LANES>,
    value_bytes: u32,
    first_column: u32,
    firsts: &[u32],
    ends: &[u32],
    columns: &[u32],
    sizes: &[Relaxed<u32>],
) {
    let whole = group.each(|lane| Rest::of(group.index() * LANES + lane.index(), firsts, ends));
    let lens = group.each(|lane| whole[lane].end - whole[lane].next);
    let entries = group.sum(&lens);
    let longest = group.max(&lens);
    let as_cheap_as_packed = entries * (value_bytes + 2) / (LANES as u32 * value_bytes);

    let mut rests = group.each(|lane| whole[lane]);
    let mut keys = group.each(|lane| rests[lane].diagonal(lane.index(), first_column, columns));
    let mut diagonals = if longest > as_cheap_as_packed { longest } else { 0 };
    while diagonals <= as_cheap_as_packed {
        let leftmost = group.min(&keys);
        if leftmost == u32::MAX {
            break;
        }
        group.each(|lane| {
            if keys[lane] == leftmost {
                rests[lane].next += 1;
                keys[lane] = rests[lane].diagonal(lane.index(), first_column, columns);
            }
        });
        diagonals += 1;
    }

    let mut own_sizes = [diagonals, diagonals, 0];
    if diagonals > as_cheap_as_packed {
        let mut reaches = group.each(|_| 0u32);
        for place in 0..longest {
            let own = group.each(|lane| whole[lane].column(place, first_column, columns));
            let base = group.min(&own);
            group.each(|lane| {
                if own[lane] != u32::MAX {
                    reaches[lane] = reaches[lane].max(own[lane] - base);
                }
            });
        }
        let reach = group.max(&reaches);
        let values = entries.div_ceil(LANES as u32);
        own_sizes = [longest, values, if reach > u16::MAX as u32 { 2 * values } else { values }];
    }
    group.each(|lane| {
        if lane.index() < 3 {
            sizes[lane.index() * group.count() + group.index()].store(own_sizes[lane.index()]);
        }
    });
}

/// A group writes a slice, with its heads and offsets. `starts` are the offsets of the sizes that [`measure_slices`] gave.
#[kernel]
pub(super) fn fill_slices(
    group: Group<LANES>,
    first_column: u32,
    firsts: &[u32],
    ends: &[u32],
    columns: &[u32],
    starts: &[u32],
    #[each] slice: &mut Slice,
    heads: &[Relaxed<Head>],
    offsets: &[Relaxed<u16>],
) {
    let index = group.index();
    let count = group.count();
    let first_head = starts[index];
    let width = starts[index + 1] - first_head;
    let values = starts[count + index + 1] - starts[count + index];
    let offset_bytes = 2 * (starts[2 * count + index + 1] - starts[2 * count + index]) / values.max(1);
    let first_offset = starts[2 * count + index] - starts[2 * count];
    *slice = Slice {
        first_head,
        first_value: starts[count + index] - starts[count],
        first_offset,
        width: width as u16,
        offset_bytes: offset_bytes as u16,
    };

    let mut rests = group.each(|lane| Rest::of(index * LANES + lane.index(), firsts, ends));
    let mut start = 0;
    for head in first_head..first_head + width {
        let keys = group.each(|lane| {
            if offset_bytes == 0 {
                rests[lane].diagonal(lane.index(), first_column, columns)
            } else {
                rests[lane].column(0, first_column, columns)
            }
        });
        let least = group.min(&keys);
        let bits = group.each(|lane| {
            let is_in = if offset_bytes == 0 { keys[lane] == least } else { keys[lane] != u32::MAX };
            rests[lane].next += u32::from(is_in);
            u32::from(is_in) << lane.index() as u32
        });
        let mask = group.sum(&bits);
        let base = match offset_bytes {
            0 => least - LANES as u32,
            2 => least,
            _ => 0,
        };
        group.each(|lane| {
            if lane.index() == 0 {
                heads[head as usize].store(Head { base, mask });
            }
            if offset_bytes > 0 && bits[lane] != 0 {
                let place = start + (mask & (bits[lane] - 1)).count_ones();
                let at = first_offset as usize * LANES + (place * offset_bytes / 2) as usize;
                offsets[at].store((keys[lane] - base) as u16);
                if offset_bytes == 4 {
                    offsets[at + 1].store((keys[lane] >> 16) as u16);
                }
            }
        });
        start += mask.count_ones();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::{Origin, Sliced, on_the_host, read_back};

    fn heads_and_offsets(rows: impl Iterator<Item = Vec<u32>>) -> (Vec<Head>, Vec<u16>) {
        on_the_host(rows, async |set_up, rows| {
            let layout = Layout::new(set_up, &rows, 8).await?;
            Ok((
                read_back(&set_up.queue, &layout.heads).await?,
                read_back(&set_up.queue, &layout.offsets).await?,
            ))
        })
    }

    #[test]
    fn a_slice_takes_the_narrowest_offsets_that_reach() {
        let diagonal = heads_and_offsets((0..32).map(|row| vec![1_000_000 + row]));
        assert_eq!(diagonal, (vec![Head { base: 1_000_000, mask: !0 }], vec![]));

        let (heads, offsets) =
            heads_and_offsets((0..32).map(|row| vec![if row == 3 { 7 + 65_535 } else { 7 }]));
        assert_eq!((heads[0].base, offsets.len(), offsets[3]), (7, 32, 65_535));

        let (_, offsets) = heads_and_offsets((0..32).map(|row| vec![if row == 3 { 7 + 65_536 } else { 7 }]));
        assert_eq!((offsets.len(), &offsets[6..8]), (64, &[7, 1][..]));
    }

    #[test]
    fn rows_of_different_lengths_are_packed() {
        let rows = || [vec![5, 90, 300], vec![], vec![7, 80]].into_iter();
        let (heads, offsets) = heads_and_offsets(rows());
        let values = on_the_host(rows(), async |set_up, rows| {
            let queue = &set_up.queue;
            let mut block = Sliced::<f64>::new(set_up, &rows).await?;
            let origin = Origin { firsts: rows.firsts, first_column: 0 };
            block.pack(queue, &origin, (&queue.upload_new(vec![1.0, 2.0, 3.0, 4.0, 5.0])?).into())?;
            read_back(queue, &block.values).await
        });

        assert_eq!(heads.iter().map(|head| head.mask).collect::<Vec<_>>(), [0b101, 0b101, 0b001]);
        assert_eq!(offsets[..5], [0, 2, 10, 0, 0]);
        assert_eq!(values[..6], [1.0, 4.0, 2.0, 5.0, 3.0, 0.0]);
    }
}

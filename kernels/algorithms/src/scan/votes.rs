//! A tile of a scan that only counts, as a selection does. It needs no shared memory for its elements.
//!
//! Each subgroup has a stretch of consecutive elements, in rows of 32. A ballot over a row tells each lane how many elements before
//! its own count there.

use wakeline_core::lang::*;

use super::job::{Job, Words};
use super::look_back::WINDOW;
use super::tiles::{Inputs, LANES, LOOKS_BACK, MAX_RUN, Outputs, Results, Tile, join_tiles};

/// The position within the tile of a lane's element in `row`.
#[helper]
fn position(lane: Lane, row: usize) -> usize {
    lane.index() / WINDOW * (MAX_RUN * WINDOW) + lane.index() % WINDOW + row * WINDOW
}

/// Fetches a lane's elements, with a bit for each that counts. A tile that `is_full` needs no tests.
///
/// # Safety
///
/// As for the kernel.
#[helper]
unsafe fn load_rows<J: Job>(
    lane: Lane,
    job: J,
    tile: Tile,
    is_full: bool,
    inputs: Inputs<'_, J>,
    first_out: &[Relaxed<J::FirstOut>],
) -> ([J::Element; MAX_RUN], u32) {
    let mut elements = [J::Element::from_words([]); MAX_RUN];
    let mut counting = 0;
    for row in 0..MAX_RUN {
        if is_full || (position(lane, row) as u32) < tile.own_len {
            let at = tile.start + position(lane, row);
            // SAFETY: the position is below `len`.
            elements[row] = unsafe { job.fetch(at, tile.len, inputs, first_out) };
            counting |= job.partial(elements[row]).to_words::<1>()[0] << row;
        }
    }
    (elements, counting)
}

/// # Safety
///
/// As for the kernel, whose tiles look back. The job counts.
#[helper]
pub(super) unsafe fn count_tile<J: Job>(
    group: Group<LANES>,
    job: J,
    tile: Tile,
    inputs: Inputs<'_, J>,
    outputs: Outputs<'_, J>,
    results: Results<'_>,
) {
    // SAFETY: positions are tested against the tile's length, and no lane branches around a subgroup operation.
    unsafe {
        let before_tile = group.shared_uninit::<Relaxed<Words>, 1>();
        let own = group.each(|lane| {
            if tile.own_len as usize == MAX_RUN * LANES {
                load_rows(lane, job, tile, true, inputs, outputs.0)
            } else {
                load_rows(lane, job, tile, false, inputs, outputs.0)
            }
        });
        let mut counts = group.each(|lane| own[lane].1.count_ones());
        let total = J::Partial::from_words([group.prefix_sum(&mut counts)]);
        join_tiles(group, job, (tile, total), (LOOKS_BACK, 1), results, outputs.0, &before_tile[0]);
        group.each(|lane| {
            let (elements, counting) = own[lane];
            let earlier_lanes = (1 << (lane.index() % WINDOW)) - 1u32;
            let mut before_row = before_tile[0].load()[0] + lane.shuffle(counts[lane], 0);
            for row in 0..MAX_RUN {
                let counts = counting & (1 << row) != 0;
                let votes = lane.ballot(counts) as u32;
                if counts || (position(lane, row) as u32) < tile.own_len {
                    let own = J::Partial::from_words([u32::from(counts)]);
                    let before = J::Partial::from_words([before_row + (votes & earlier_lanes).count_ones()]);
                    job.emit(tile.start + position(lane, row), elements[row], own, before, outputs);
                }
                before_row += votes.count_ones();
            }
        });
    }
}

//! Decoupled look-back, after Merrill and Garland: a tile learns the combination of all earlier tiles in the one pass over the data.
//!
//! A tile publishes its own total at once, and its inclusive prefix when it knows that. Each 32-bit word of a value shares an atomic
//! element with a flag, so no fence is needed.

use wakeline_core::lang::*;

use super::job::{Job, MAX_WORDS};

/// The lanes of the subgroup that looks back, each at one tile.
pub(super) const WINDOW: usize = 32;

/// The waits before the first look and before each later one, which keep needless loads away from the states. On an H200 they
/// make a long scan 10% faster. The first tiles have no backlog to wait for.
const FIRST_NANOSECONDS: u32 = 1500;
const RETRY_NANOSECONDS: u32 = 350;
const EARLY_TILES: usize = 512;

/// The flags. A tile's state starts as zeros.
const UNKNOWN: u32 = 0;
const TOTAL: u32 = 1;
const PREFIX: u32 = 2;

/// # Safety
///
/// `states` has `words` elements for this tile.
#[helper]
unsafe fn publish<P: Value>(states: &[Atomic<u64>], words: usize, tile: usize, flag: u32, value: P) {
    let value = value.to_words::<MAX_WORDS>();
    for word in 0..words {
        let tagged = u64::from(flag) << 32 | u64::from(value[word.min(MAX_WORDS - 1)]);
        // SAFETY: our caller vouches for the tile.
        unsafe { states.get_unchecked(tile * words + word) }.store(tagged);
    }
}

/// Waits until the `WINDOW` tiles before `end` have published, and gives each lane one, the earliest to lane 0. Before tile 0 there
/// are only prefixes of nothing.
///
/// # Safety
///
/// The whole subgroup calls it, and those tiles have states and have started.
#[helper]
unsafe fn read_window<J: Job>(
    lane: Lane,
    job: J,
    states: &[Atomic<u64>],
    words: usize,
    end: usize,
) -> (u32, J::Partial) {
    let mut flag = PREFIX;
    let mut value = job.identity();
    loop {
        if end + lane.index() >= WINDOW {
            let tile = end + lane.index() - WINDOW;
            let mut parts = [0; MAX_WORDS];
            for word in 0..words {
                // SAFETY: our caller vouches for the tile.
                let tagged = unsafe { states.get_unchecked(tile * words + word) }.load();
                parts[word.min(MAX_WORDS - 1)] = tagged as u32;
                // Flags differ while a prefix replaces a total.
                flag =
                    if word == 0 || flag == (tagged >> 32) as u32 { (tagged >> 32) as u32 } else { UNKNOWN };
            }
            value = J::Partial::from_words(parts);
        }
        // SAFETY: all lanes leave the loop together.
        if unsafe { lane.ballot(flag == UNKNOWN) } == 0 {
            break;
        }
        lane.pause(RETRY_NANOSECONDS);
    }
    (flag, value)
}

/// Publishes this tile's `total`, and returns the combination of all tiles before it.
///
/// # Safety
///
/// The group's first subgroup, of `WINDOW` lanes, calls it together. `states` started as zeros, and has `words` elements for each
/// tile. Every earlier tile has started, and makes this call.
#[helper]
pub(super) unsafe fn look_back<J: Job>(
    lane: Lane,
    job: J,
    states: &[Atomic<u64>],
    words: usize,
    tile: usize,
    total: J::Partial,
) -> J::Partial {
    // SAFETY: all lanes take the same branches, except around `publish`. The rest is our caller's promise.
    unsafe {
        if lane.index() == 0 {
            publish(states, words, tile, TOTAL, total);
        }
        if tile >= EARLY_TILES {
            lane.pause(FIRST_NANOSECONDS);
        }
        let mut end = tile;
        let mut before = job.identity();
        let mut is_returning = false;
        loop {
            let (flag, mut value) = read_window(lane, job, states, words, end);
            let prefixes = lane.ballot(flag == PREFIX) as u32;
            // The lane with the latest prefix, or else lane 0.
            let first = 31 - (prefixes | 1).leading_zeros() as usize;
            if J::IS_EXACT {
                value = if lane.index() < first { job.identity() } else { value };
                for level in 0..5 {
                    let later = lane.shuffle(value, lane.index() + (1 << level));
                    if lane.index() + (1 << level) < WINDOW {
                        value = job.combine(value, later);
                    }
                }
                before = job.combine(lane.shuffle(value, 0), before);
                if prefixes != 0 {
                    break;
                }
            } else if prefixes != 0 || is_returning {
                // Going forward one tile at a time gives the same bits from whichever prefix it starts.
                for source in 0..WINDOW {
                    let next = lane.shuffle(value, source);
                    let restarts = source <= first && prefixes != 0;
                    before = if restarts { next } else { job.combine(before, next) };
                }
                if end == tile {
                    break;
                }
                is_returning = true;
            }
            end = if is_returning { end + WINDOW } else { end - WINDOW };
        }
        if lane.index() == 0 {
            publish(states, words, tile, PREFIX, job.combine(before, total));
        }
        before
    }
}

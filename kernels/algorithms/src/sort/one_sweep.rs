//! Onesweep, after Adinets and Merrill: one pass counts all digits, and then each digit takes one read and one write of the data.
//!
//! Each subgroup of a tile has a stretch of consecutive keys, in rows of 32. Ballots find the lanes of a row that share a digit,
//! which ranks the keys in their order. The tile is sorted in shared memory, so that its writes come in runs. For each digit, one
//! lane looks back over earlier tiles to learn where that run starts.

use wakeline_core::Element;
use wakeline_core::lang::*;

use super::digit::{DIGIT_BITS, DIGITS, Digit};
use crate::counted::counted_len;

pub(super) const LANES: usize = 384;
const WIDTH: usize = 32;
const SUBGROUPS: usize = LANES / WIDTH;
/// The rows of a tile whose keys and values have one word each. Wider ones have fewer.
pub(super) const MAX_ROWS: usize = 20;
/// The most words in a value.
pub(super) const MAX_WORDS: usize = 16;
const MAX_PASSES: usize = 8;

/// A tile's state for a digit is a count with one of two flags, or zero until it is published.
const TOTAL: u32 = 1 << 30;
const PREFIX: u32 = 1 << 31;
/// The most keys that those counts allow.
pub(super) const MAX_LEN: usize = TOTAL as usize - 1;

pub(super) const COUNTING_LANES: usize = 256;
pub(super) const COUNTING_ROWS: usize = 16;

/// Adds the counts of all passes' digits to the start of `states`.
///
/// # Safety
///
/// `states` has a row of `DIGITS` for each pass that keys of `key_bits` need.
#[kernel(no_host)]
pub(super) unsafe fn count_all_digits<K: Number>(
    group: Group<COUNTING_LANES>,
    #[constant] is_descending: bool,
    key_bits: u32,
    limit: &[u32],
    keys: &[K],
    states: &[Atomic<u32>],
) {
    let len = counted_len(keys.len(), limit);
    let passes = key_bits.div_ceil(DIGIT_BITS) as usize;
    let counts = group.shared::<Atomic<u32>, { MAX_PASSES * DIGITS }>();
    group.each(|lane| {
        let mut start = group.index() * COUNTING_ROWS * COUNTING_LANES;
        while start < len {
            let own_len = (len - start).min(COUNTING_ROWS * COUNTING_LANES) as u32;
            let mut own = [K::ZERO; COUNTING_ROWS];
            for row in 0..COUNTING_ROWS {
                if (lane.nth(row).index() as u32) < own_len {
                    // SAFETY: the position is below `len`.
                    own[row] = unsafe { *keys.get_unchecked(start + lane.nth(row).index()) };
                }
            }
            for pass in 0..size_of::<K>() {
                let digit = Digit::for_pass(pass as u32, key_bits);
                for row in 0..COUNTING_ROWS {
                    if pass < passes && (lane.nth(row).index() as u32) < own_len {
                        counts[pass * DIGITS + digit.of(own[row], is_descending)].fetch_add(1);
                    }
                }
            }
            start += group.count() * COUNTING_ROWS * COUNTING_LANES;
        }
    });
    group.each(|lane| {
        for pass in 0..size_of::<K>() {
            let count = counts[lane.nth(pass)].load();
            if count > 0 {
                // SAFETY: only the passes that are needed have counted anything.
                unsafe { states.get_unchecked(lane.nth(pass).index()) }.fetch_add(count);
            }
        }
    });
}

/// The exchange has a plane for each of a value's `words`.
///
/// # Safety
///
/// `at` is below `tile_len`, and that many planes fit.
#[helper]
unsafe fn put<T: Value>(exchange: &[Relaxed<u32>], tile_len: usize, at: u32, value: T) {
    let value = value.to_words::<MAX_WORDS>();
    for word in 0..size_of::<T>().div_ceil(4).min(MAX_WORDS) {
        // SAFETY: our caller vouches for the position.
        unsafe { exchange.get_unchecked(word * tile_len + at as usize) }.store(value[word]);
    }
}

/// # Safety
///
/// As for `put`, which an earlier phase has called for this position.
#[helper]
unsafe fn get<T: Value>(exchange: &[Relaxed<u32>], tile_len: usize, at: usize) -> T {
    let mut value = [0; MAX_WORDS];
    for word in 0..size_of::<T>().div_ceil(4).min(MAX_WORDS) {
        // SAFETY: our caller vouches for the position.
        value[word] = unsafe { exchange.get_unchecked(word * tile_len + at) }.load();
    }
    T::from_words(value)
}

/// The position within the tile of a lane's key in `row`, before it is sorted.
#[helper]
fn position(lane: Lane, rows: usize, row: usize) -> u32 {
    let lane = lane.index() as u32;
    lane / WIDTH as u32 * (rows * WIDTH) as u32 + (row * WIDTH) as u32 + lane % WIDTH as u32
}

/// Counts a row's keys in `counts`, and returns how many keys of the subgroup with this `digit` come before this lane's.
///
/// # Safety
///
/// The whole subgroup calls it, and `counts` has its `DIGITS` counts from `start` on.
#[helper]
unsafe fn rank(lane: Lane, counts: &[Atomic<u32>], start: usize, digit: u32) -> u32 {
    // SAFETY: no lane branches around a subgroup operation, and the digit is in range.
    unsafe {
        let mut peers = u32::MAX;
        for bit in 0..DIGIT_BITS {
            let is_set = digit & (1 << bit) != 0;
            let set = lane.ballot(is_set) as u32;
            peers &= if is_set { set } else { !set };
        }
        let position = lane.index() as u32 % WIDTH as u32;
        let earlier = (peers & ((1 << position) - 1)).count_ones();
        let last = 31 - peers.leading_zeros();
        let mut before = 0;
        if position == last {
            before = counts.get_unchecked(start + digit as usize).fetch_add(earlier + 1);
        }
        lane.shuffle(before, last as usize) + earlier
    }
}

/// Returns where this tile's keys with one digit start in the output. `column` is that digit's state in tile 0.
///
/// # Safety
///
/// `tile` is not 0, and every earlier tile has a state and has started.
#[helper]
unsafe fn look_back(states: &[Atomic<u32>], column: usize, tile: usize) -> u32 {
    let mut start = 0;
    let mut earlier = tile - 1;
    loop {
        // SAFETY: tile 0 publishes only a prefix, so the search ends there at the latest.
        let state = unsafe { states.get_unchecked(column + earlier * DIGITS) }.load();
        start += state & (TOTAL - 1);
        if state >= PREFIX {
            break;
        }
        earlier -= usize::from(state != 0);
    }
    start
}

/// Sorts by one digit. `rows` is the rows of a tile. If `has_values` is false, only keys are moved.
///
/// # Safety
///
/// Subgroups have 32 lanes, groups start in order, and there is one for each tile. A tile's keys fit in the exchange, and so do its
/// values. All four buffers that are used have the same length, at most `MAX_LEN`. `states` has this digit's counts from `totals`
/// on, and from `columns` on a zeroed row for each tile.
#[kernel(no_host)]
pub(super) unsafe fn sweep<K: Number, V: Value + Element>(
    group: Group<LANES>,
    #[constant] is_descending: bool,
    #[constant] has_values: bool,
    #[constant] rows: usize,
    digit: Digit,
    totals: usize,
    columns: usize,
    limit: &[u32],
    keys: &[K],
    values: &[V],
    keys_out: &[Relaxed<K>],
    values_out: &[Relaxed<V>],
    states: &[Atomic<u32>],
) {
    let len = counted_len(keys.len(), limit);
    let tile = group.index();
    let tile_len = rows * LANES;
    let start = tile * tile_len;
    if start >= len {
        return;
    }
    let own_len = (len - start).min(tile_len) as u32;

    // SAFETY: positions are tested against `own_len`. The ranks of a tile are a permutation of its positions, in which the padding
    // comes last. A place in the output is cut to `len`, since a replay on another thread can change the keys after they have been
    // counted.
    unsafe {
        let counts = group.shared::<Atomic<u32>, { SUBGROUPS * DIGITS }>();
        let exchange = group.shared_uninit::<Relaxed<u32>, { MAX_ROWS * LANES }>();
        let shifts = group.shared_uninit::<Relaxed<u32>, DIGITS>();
        let own_keys = group.each(|lane| {
            let mut own = [K::ZERO; MAX_ROWS];
            for row in 0..rows {
                if position(lane, rows, row) < own_len {
                    *own.get_unchecked_mut(row) =
                        *keys.get_unchecked(start + position(lane, rows, row) as usize);
                }
            }
            own
        });
        // Each has its key's digit in its low bits.
        let mut ranks = group.each(|lane| {
            let mut ranks = [0u32; MAX_ROWS];
            for row in 0..rows {
                let is_padding = position(lane, rows, row) >= own_len;
                let own = if is_padding {
                    DIGITS - 1
                } else {
                    digit.of(*own_keys[lane].get_unchecked(row), is_descending)
                } as u32;
                *ranks.get_unchecked_mut(row) =
                    rank(lane, &counts, lane.index() / WIDTH * DIGITS, own) << DIGIT_BITS | own;
            }
            ranks
        });

        let own_totals = group.each(|lane| {
            let mut total = 0;
            if lane.index() < DIGITS {
                for subgroup in 0..SUBGROUPS {
                    total += counts.get_unchecked(subgroup * DIGITS + lane.index()).load();
                }
                if tile > 0 {
                    states.get_unchecked(columns + tile * DIGITS + lane.index()).store(TOTAL | total);
                }
            }
            total
        });
        let mut own_starts = group.each(|lane| own_totals[lane]);
        group.prefix_sum(&mut own_starts);
        let mut starts = group.each(|_| 0u32);
        if tile == 0 {
            starts = group.each(|lane| {
                if lane.index() < DIGITS { states.get_unchecked(totals + lane.index()).load() } else { 0 }
            });
            group.prefix_sum(&mut starts);
        }
        group.each(|lane| {
            if lane.index() < DIGITS {
                let mut next = own_starts[lane];
                for subgroup in 0..SUBGROUPS {
                    let count = counts.get_unchecked(subgroup * DIGITS + lane.index());
                    let own = count.load();
                    count.store(next);
                    next += own;
                }
            }
        });

        group.each(|lane| {
            for row in 0..rows {
                let rank = ranks[lane].get_unchecked_mut(row);
                let own = *rank as usize % DIGITS;
                *rank =
                    (*rank >> DIGIT_BITS) + counts.get_unchecked(lane.index() / WIDTH * DIGITS + own).load();
                put(&exchange, tile_len, *rank, *own_keys[lane].get_unchecked(row));
            }
            if lane.index() < DIGITS {
                let first =
                    if tile == 0 { starts[lane] } else { look_back(states, columns + lane.index(), tile) };
                // The padding of the last tile can take this past its bits, but no tile reads that one's state.
                states
                    .get_unchecked(columns + tile * DIGITS + lane.index())
                    .store(PREFIX | (first + own_totals[lane]));
                shifts.get_unchecked(lane).store(first - own_starts[lane]);
            }
        });
        let own_values = group.each(|lane| {
            let mut own = [V::from_words([]); MAX_ROWS];
            for row in 0..rows {
                if has_values && position(lane, rows, row) < own_len {
                    *own.get_unchecked_mut(row) =
                        *values.get_unchecked(start + position(lane, rows, row) as usize);
                }
            }
            own
        });
        let places = group.each(|lane| {
            let mut places = [0u32; MAX_ROWS];
            for row in 0..rows {
                let at = lane.nth(row).index();
                if (at as u32) < own_len {
                    let key: K = get(&exchange, tile_len, at);
                    let place = (shifts[digit.of(key, is_descending)].load() + at as u32).min(len as u32 - 1);
                    keys_out.get_unchecked(place as usize).store(key);
                    *places.get_unchecked_mut(row) = place;
                }
            }
            places
        });
        if has_values {
            group.each(|lane| {
                for row in 0..rows {
                    put(
                        &exchange,
                        tile_len,
                        *ranks[lane].get_unchecked(row),
                        *own_values[lane].get_unchecked(row),
                    );
                }
            });
            group.each(|lane| {
                for row in 0..rows {
                    let at = lane.nth(row).index();
                    if (at as u32) < own_len {
                        values_out
                            .get_unchecked(*places[lane].get_unchecked(row) as usize)
                            .store(get(&exchange, tile_len, at));
                    }
                }
            });
        }
    }
}

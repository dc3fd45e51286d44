//! A scan on a GPU.
//!
//! A group loads a tile with neighbouring lanes on neighbouring elements, and turns it in shared memory so that each lane has a run
//! of consecutive ones. The lanes scan their runs, the group scans the runs' totals, and the results go back the same way. A run's
//! length is odd, so the turn has no bank conflicts.

use wakeline_core::lang::*;

use super::job::{Job, MAX_WORDS, Words};
use super::look_back::{WINDOW, look_back};
use super::votes::count_tile;
use crate::counted::counted_len;

pub(super) const LANES: usize = 256;
/// The run of a lane whose partial results have one word.
pub(super) const MAX_RUN: usize = 23;

/// Where a tile or a chunk gets the combination of those before it.
pub(super) const LOOKS_BACK: u32 = 0;
/// It only writes its total.
pub(super) const WRITES_TOTAL: u32 = 1;
/// It reads its prefix, or starts from the identity if there are no prefixes.
pub(super) const READS_PREFIX: u32 = 2;

/// The length of a lane's run, for partial results of this many words.
#[helper]
pub(super) fn run_len(words: usize) -> usize {
    (MAX_RUN / words.max(1) - 1) | 1
}

/// The exchange has a plane for each word of a value.
///
/// # Safety
///
/// `at` is within the tile.
#[helper]
unsafe fn put<P: Value>(exchange: &[Relaxed<u32>], words: usize, at: usize, value: P) {
    let value = value.to_words::<MAX_WORDS>();
    for word in 0..words {
        // SAFETY: the planes of a tile fit in the exchange.
        unsafe { exchange.get_unchecked(word * run_len(words) * LANES + at) }
            .store(value[word.min(MAX_WORDS - 1)]);
    }
}

/// # Safety
///
/// As for `put`, which an earlier phase has called for this position.
#[helper]
unsafe fn get<P: Value>(exchange: &[Relaxed<u32>], words: usize, at: usize) -> P {
    let mut value = [0; MAX_WORDS];
    for word in 0..words {
        // SAFETY: the planes of a tile fit in the exchange.
        let bits = unsafe { exchange.get_unchecked(word * run_len(words) * LANES + at) }.load();
        value[word.min(MAX_WORDS - 1)] = bits;
    }
    P::from_words(value)
}

/// # Safety
///
/// The buffers suit the job for `room` elements, and there is a group for each tile of those. `words` is the size of a partial
/// result. `states` is as [`look_back`] needs if the tiles look back, and `prefixes` has an element for each tile if they write
/// their totals.
#[kernel(no_host)]
pub(super) unsafe fn scan_tiles<J: Job>(
    group: Group<LANES>,
    #[constant] pass: u32,
    #[constant] words: usize,
    job: J,
    room: usize,
    limit: &[u32],
    first: &[J::First],
    second: &[J::Second],
    first_out: &[Relaxed<J::FirstOut>],
    second_out: &[Relaxed<J::SecondOut>],
    count: &[Relaxed<u32>],
    states: &[Atomic<u64>],
    prefixes: &[Relaxed<Words>],
) {
    let run = run_len(words);
    let len = counted_len(room, limit);
    let start = group.index() * run * LANES;
    if start >= len && group.index() > 0 && pass != WRITES_TOTAL {
        return;
    }
    let tile = Tile { start, own_len: len.saturating_sub(start).min(run * LANES) as u32, len };
    let inputs = (first, second);
    let outputs = (first_out, second_out);
    let results = (count, states, prefixes);
    // SAFETY: our caller makes the same promises.
    unsafe {
        if J::IS_COUNT && pass == LOOKS_BACK {
            count_tile(group, job, tile, inputs, outputs, results);
        } else {
            scan_tile(group, job, tile, (pass, words), inputs, outputs, results);
        }
    }
}

/// The elements of one group, out of `len`.
#[derive(Clone, Copy, Value)]
pub(super) struct Tile {
    pub(super) start: usize,
    pub(super) own_len: u32,
    pub(super) len: usize,
}

pub(super) type Inputs<'a, J> = (&'a [<J as Job>::First], &'a [<J as Job>::Second]);
pub(super) type Outputs<'a, J> = (&'a [Relaxed<<J as Job>::FirstOut>], &'a [Relaxed<<J as Job>::SecondOut>]);
/// The kernel's `count`, `states` and `prefixes`.
pub(super) type Results<'a> = (&'a [Relaxed<u32>], &'a [Atomic<u64>], &'a [Relaxed<Words>]);

/// Passes on the tile's `total`, and puts the combination of all earlier tiles in `before_tile`. The last tile finishes the job.
///
/// # Safety
///
/// As for the kernel.
#[helper]
pub(super) unsafe fn join_tiles<J: Job>(
    group: Group<LANES>,
    job: J,
    (tile, total): (Tile, J::Partial),
    (pass, words): (u32, usize),
    (count, states, prefixes): Results<'_>,
    first_out: &[Relaxed<J::FirstOut>],
    before_tile: &Relaxed<Words>,
) {
    // SAFETY: only the first subgroup looks back, and does so together. Each tile has its state or its prefix.
    group.each(|lane| unsafe {
        let mut before = job.identity();
        if pass == LOOKS_BACK {
            if lane.index() < WINDOW {
                before = look_back(lane, job, states, words, group.index(), total);
            }
        } else if pass == READS_PREFIX && !prefixes.is_empty() {
            before = J::Partial::from_words(prefixes.get_unchecked(group.index()).load());
        }
        if lane.index() == 0 {
            if pass == WRITES_TOTAL {
                prefixes.get_unchecked(group.index()).store(total.to_words());
            } else {
                before_tile.store(before.to_words());
                if tile.len - tile.start <= run_len(words) * LANES {
                    let results = job.finish(tile.len, job.combine(before, total), first_out);
                    for count in count {
                        count.store(results);
                    }
                }
            }
        }
    });
}

/// Fetches a lane's elements, and puts their partial results in the exchange. A tile that `is_full` needs no tests.
///
/// # Safety
///
/// As for the kernel.
#[helper]
unsafe fn load_rows<J: Job>(
    lane: Lane,
    job: J,
    tile: Tile,
    (words, is_full): (usize, bool),
    (inputs, first_out): (Inputs<'_, J>, &[Relaxed<J::FirstOut>]),
    exchange: &[Relaxed<u32>],
) -> [J::Element; MAX_RUN] {
    let mut elements = [J::Element::from_words([]); MAX_RUN];
    // SAFETY: positions in the buffers are below `len`, and those in the exchange are within the tile.
    unsafe {
        for row in 0..run_len(words) {
            let at = lane.nth(row).index();
            if is_full || (at as u32) < tile.own_len {
                elements[row] = job.fetch(tile.start + at, tile.len, inputs, first_out);
            }
        }
        for row in 0..run_len(words) {
            let at = lane.nth(row).index();
            let is_present = is_full || (at as u32) < tile.own_len;
            put(exchange, words, at, if is_present { job.partial(elements[row]) } else { job.identity() });
        }
    }
    elements
}

/// # Safety
///
/// As for the kernel. The exchange has the settled results of the whole tile.
#[helper]
unsafe fn emit_rows<J: Job>(
    lane: Lane,
    job: J,
    tile: Tile,
    (words, is_full): (usize, bool),
    elements: [J::Element; MAX_RUN],
    outputs: Outputs<'_, J>,
    exchange: &[Relaxed<u32>],
) {
    for row in 0..run_len(words) {
        let at = lane.nth(row).index();
        let element = elements[row];
        if is_full || (at as u32) < tile.own_len {
            // SAFETY: the position is within the tile, and below `len`.
            unsafe {
                job.emit(tile.start + at, element, job.partial(element), get(exchange, words, at), outputs)
            };
        }
    }
}

/// # Safety
///
/// As for the kernel.
#[helper]
unsafe fn scan_tile<J: Job>(
    group: Group<LANES>,
    job: J,
    tile: Tile,
    (pass, words): (u32, usize),
    inputs: Inputs<'_, J>,
    outputs: Outputs<'_, J>,
    results: Results<'_>,
) {
    let run = run_len(words);
    let is_full = tile.own_len as usize == run * LANES;
    // SAFETY: positions in the exchange are within the tile, all of which the first phase writes.
    unsafe {
        let exchange = group.shared_uninit::<Relaxed<u32>, { MAX_RUN * LANES }>();
        let before_tile = group.shared_uninit::<Relaxed<Words>, 1>();
        let elements = group.each(|lane| {
            if is_full {
                load_rows(lane, job, tile, (words, true), (inputs, outputs.0), &exchange)
            } else {
                load_rows(lane, job, tile, (words, false), (inputs, outputs.0), &exchange)
            }
        });
        let mut totals = group.each(|lane| {
            let mut total = get(&exchange, words, lane.index() * run);
            for step in 1..run {
                total = job.combine(total, get(&exchange, words, lane.index() * run + step));
            }
            total
        });
        let total = group.scan(&mut totals, job.identity(), |earlier, later| job.combine(earlier, later));
        join_tiles(group, job, (tile, total), (pass, words), results, outputs.0, &before_tile[0]);
        if pass != WRITES_TOTAL {
            group.each(|lane| {
                let mut before = job.combine(J::Partial::from_words(before_tile[0].load()), totals[lane]);
                for step in 0..run {
                    let through = job.combine(before, get(&exchange, words, lane.index() * run + step));
                    put(&exchange, words, lane.index() * run + step, job.settle(before, through));
                    before = through;
                }
            });
            group.each(|lane| {
                if is_full {
                    emit_rows(lane, job, tile, (words, true), elements[lane], outputs, &exchange);
                } else {
                    emit_rows(lane, job, tile, (words, false), elements[lane], outputs, &exchange);
                }
            });
        }
    }
}

/// One group replaces the totals of all tiles or chunks with the combinations of those before them.
#[kernel]
pub(super) fn scan_totals<J: Job>(group: Group<64>, job: J, totals: &[Relaxed<Words>]) {
    let run = totals.len().div_ceil(64);
    let mut before = group.each(|lane| {
        let mut total = job.identity();
        for one in
            &totals[(lane.index() * run).min(totals.len())..(lane.index() * run + run).min(totals.len())]
        {
            total = job.combine(total, J::Partial::from_words(one.load()));
        }
        total
    });
    group.scan(&mut before, job.identity(), |earlier, later| job.combine(earlier, later));
    group.each(|lane| {
        for one in
            &totals[(lane.index() * run).min(totals.len())..(lane.index() * run + run).min(totals.len())]
        {
            let total = J::Partial::from_words(one.load());
            one.store(before[lane].to_words());
            before[lane] = job.combine(before[lane], total);
        }
    });
}

//! A scan on a GPU.
//!
//! A group loads a tile with neighbouring lanes on neighbouring elements, and turns it in shared memory so that each lane has a run
//! of consecutive ones. The lanes scan their runs, the group scans the runs' totals, and the results go back the same way. A run's
//! length is odd, so the turn has no bank conflicts.

use wakeline_core::lang::*;

use super::job::{Job, MAX_WORDS, Words};
use super::look_back::{WINDOW, look_back};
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
        value[word.min(MAX_WORDS - 1)] =
            unsafe { exchange.get_unchecked(word * run_len(words) * LANES + at) }.load();
    }
    P::from_words(value)
}

/// # Safety
///
/// The buffers suit the job for `room` elements, and there is a group for each tile of those. `words` is the size of a partial
/// result. `states` is as [`look_back`] needs if the tiles look back, and `prefixes` has an element for each tile if they write
/// their totals.
#[kernel]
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
    let (run, len) = (run_len(words), counted_len(room, limit));
    let start = group.index() * run * LANES;
    if start >= len && group.index() > 0 && pass != WRITES_TOTAL {
        return;
    }
    let own_len = len.saturating_sub(start).min(run * LANES) as u32;

    // SAFETY: positions in the buffers are below `len`, and those in the exchange are within the tile, all of which the first phase
    // writes. Only the first subgroup looks back, and does so together.
    unsafe {
        let exchange = group.shared_uninit::<Relaxed<u32>, { MAX_RUN * LANES }>();
        let before_tile = group.shared_uninit::<Relaxed<Words>, 1>();
        let elements = group.each(|lane| {
            let mut elements = [J::Element::from_words([]); MAX_RUN];
            for row in 0..run {
                let at = lane.nth(row).index();
                if (at as u32) < own_len {
                    *elements.get_unchecked_mut(row) = job.fetch(start + at, len, (first, second), first_out);
                }
            }
            for row in 0..run {
                let at = lane.nth(row).index();
                let partial = if (at as u32) < own_len {
                    job.partial(*elements.get_unchecked(row))
                } else {
                    job.identity()
                };
                put(&exchange, words, at, partial);
            }
            elements
        });

        let mut totals = group.each(|lane| {
            let mut total = get(&exchange, words, lane.index() * run);
            for step in 1..run {
                total = job.combine(total, get(&exchange, words, lane.index() * run + step));
            }
            total
        });
        let total = group.scan(&mut totals, job.identity(), |earlier, later| job.combine(earlier, later));

        group.each(|lane| {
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
                    before_tile[0].store(before.to_words());
                    if len - start <= run * LANES {
                        let results = job.finish(len, job.combine(before, total), first_out);
                        for count in count {
                            count.store(results);
                        }
                    }
                }
            }
        });
        if pass == WRITES_TOTAL {
            return;
        }

        group.each(|lane| {
            let mut before = job.combine(J::Partial::from_words(before_tile[0].load()), totals[lane]);
            for step in 0..run {
                let own = get(&exchange, words, lane.index() * run + step);
                put(&exchange, words, lane.index() * run + step, before);
                before = job.combine(before, own);
            }
        });
        group.each(|lane| {
            for row in 0..run {
                let at = lane.nth(row).index();
                if (at as u32) < own_len {
                    job.emit(
                        start + at,
                        *elements[lane].get_unchecked(row),
                        get(&exchange, words, at),
                        (first_out, second_out),
                    );
                }
            }
        });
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

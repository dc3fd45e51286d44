//! A sample sort, for wide keys on a CPU, where a pass over memory for each byte is too slow.
//!
//! A sample of the keys gives splitters, and one [pass](super::chunks) moves the keys into the buckets between those. A core then sorts
//! a whole bucket in its cache: by as many leading digits as tell most keys apart, and then the few that are left by insertion.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, View};

use super::chunks::Chunks;
use super::digit::{DIGIT_BITS, DIGITS, Digit};
use super::side::Side;
use crate::counted::counted_len;
use crate::mix;
use crate::order::order_bits;
use crate::scratch::Scratch;

/// With fewer bits, a pass for each digit is faster.
pub(super) const MIN_KEY_BITS: u32 = 33;
const MAX_SAMPLES: usize = 4 * DIGITS;
/// Sorting the samples then costs a few steps for each key at most.
const KEYS_PER_SAMPLE: usize = 64;
/// A run up to this long is sorted by insertion.
const SHORT_RUN: usize = 32;

/// Turns a key into its rank: an integer that ascends as the sorted keys do.
#[derive(Clone, Copy, Value)]
struct Ranking {
    flipped: u64,
    compared: u64,
}

#[helper]
impl Ranking {
    fn rank<K: Number>(self, key: K) -> u64 {
        (order_bits(key).cast::<u64>() ^ self.flipped) & self.compared
    }
}

/// Bucket `b` gets the ranks above `splitters[b - 1]` and up to `splitters[b]`.
#[kernel]
fn choose_splitters<K: Number>(
    _: Item,
    ranking: Ranking,
    limit: &[u32],
    keys: &[K],
    #[chunk(DIGITS)] splitters: &mut [u64],
    #[chunk(MAX_SAMPLES)] samples: &mut [u64],
) {
    let len = counted_len(keys.len(), limit);
    let count = len.div_ceil(KEYS_PER_SAMPLE).min(MAX_SAMPLES);
    for sample in 0..count {
        let rank = ranking.rank(keys[mix(sample as u64) as usize % len]);
        let mut place = sample;
        while place > 0 && samples[place - 1] > rank {
            samples[place] = samples[place - 1];
            place -= 1;
        }
        samples[place] = rank;
    }
    for bucket in 0..DIGITS {
        splitters[bucket] = if count == 0 { 0 } else { samples[bucket * count / DIGITS] };
        // A frequent key gets a bucket to itself, which needs no sorting.
        if bucket > 0 && splitters[bucket - 1] == splitters[bucket] {
            splitters[bucket - 1] = splitters[bucket].saturating_sub(1);
        }
    }
}

#[kernel]
fn find_buckets<K: Number>(
    _: Item,
    ranking: Ranking,
    splitters: &[u64],
    #[each] key: &K,
    #[each] bucket: &mut u8,
) {
    let rank = ranking.rank(*key);
    let mut found = 0;
    for level in (0..DIGIT_BITS).rev() {
        found += usize::from(splitters[..DIGITS][(found + (1 << level) - 1) % DIGITS] < rank) << level;
    }
    *bucket = found as u8;
}

/// The keys from `start` to `end`, and the bits of their ranks by which they are sorted.
#[derive(Clone, Copy, Value)]
struct Run {
    start: usize,
    end: usize,
    ranking: Ranking,
    /// The least rank, from which the others are counted so that no digit is wasted.
    least: u64,
    /// The lowest bit that the passes sort by.
    shift: u32,
    passes: u32,
}

#[helper]
impl Run {
    /// Plans up to `max_passes` over the leading digits in which the keys differ.
    fn plan<K: Number>(
        keys: &[Relaxed<K>],
        start: usize,
        end: usize,
        ranking: Ranking,
        max_passes: u32,
    ) -> Self {
        let mut least = u64::MAX;
        let mut greatest = 0;
        for key in &keys[start..end] {
            let rank = ranking.rank(key.load());
            least = least.min(rank);
            greatest = rank.max(greatest);
        }
        let bits = u64::BITS - greatest.saturating_sub(least).leading_zeros();
        let passes = bits.div_ceil(DIGIT_BITS).min(max_passes);
        Self { start, end, ranking, least, shift: bits.saturating_sub(passes * DIGIT_BITS), passes }
    }

    /// The digits of `key` that the passes sort by.
    fn prefix<K: Number>(self, key: K) -> u64 {
        (self.ranking.rank(key) - self.least) >> self.shift
    }

    fn digit<K: Number>(self, key: K, pass: u32) -> usize {
        (self.prefix(key) >> (pass * DIGIT_BITS)) as usize % DIGITS
    }
}

#[helper]
fn sort_by_digit<K: Number, V: Value + Element>(
    run: Run,
    pass: u32,
    keys: &[Relaxed<K>],
    values: &[Relaxed<V>],
    keys_out: &[Relaxed<K>],
    values_out: &[Relaxed<V>],
) {
    let mut next = [0u32; DIGITS];
    for key in &keys[run.start..run.end] {
        next[run.digit(key.load(), pass)] += 1;
    }
    let mut total = run.start as u32;
    for place in next.iter_mut() {
        let count = *place;
        *place = total;
        total += count;
    }
    for at in run.start..run.end {
        let key = keys[at].load();
        let place = &mut next[run.digit(key, pass)];
        keys_out[*place as usize].store(key);
        if !values.is_empty() {
            values_out[*place as usize].store(values[at].load());
        }
        *place += 1;
    }
}

/// Makes the passes of `run`, which starts in the spare buffers if `starts_in_spare`, and ends in the others.
#[helper]
fn sort_by_prefix<K: Number, V: Value + Element>(
    run: Run,
    starts_in_spare: bool,
    keys: &[Relaxed<K>],
    values: &[Relaxed<V>],
    spare_keys: &[Relaxed<K>],
    spare_values: &[Relaxed<V>],
) {
    let mut is_in_spare = starts_in_spare;
    for pass in 0..run.passes {
        if is_in_spare {
            sort_by_digit(run, pass, spare_keys, spare_values, keys, values);
        } else {
            sort_by_digit(run, pass, keys, values, spare_keys, spare_values);
        }
        is_in_spare = !is_in_spare;
    }
    if is_in_spare {
        for at in run.start..run.end {
            keys[at].store(spare_keys[at].load());
            if !values.is_empty() {
                values[at].store(spare_values[at].load());
            }
        }
    }
}

#[helper]
fn sort_by_insertion<K: Number, V: Value + Element>(run: Run, keys: &[Relaxed<K>], values: &[Relaxed<V>]) {
    for at in run.start + 1..run.end {
        let key = keys[at].load();
        let mut place = at;
        while place > run.start && run.ranking.rank(keys[place - 1].load()) > run.ranking.rank(key) {
            keys[place].store(keys[place - 1].load());
            if !values.is_empty() {
                let value = values[place].load();
                values[place].store(values[place - 1].load());
                values[place - 1].store(value);
            }
            place -= 1;
        }
        keys[place].store(key);
    }
}

/// Sorts each bucket from the spare buffers into the others. `places` has a row for each bucket, which starts with the bucket's start.
#[kernel]
fn sort_buckets<K: Number, V: Value + Element>(
    item: Item,
    ranking: Ranking,
    row_len: usize,
    limit: &[u32],
    #[chunk(row_len)] row: &[u32],
    places: &[u32],
    keys: &[Relaxed<K>],
    values: &[Relaxed<V>],
    spare_keys: &[Relaxed<K>],
    spare_values: &[Relaxed<V>],
) {
    let start = row[0] as usize;
    let next_row = (item.index() + 1) * row_len;
    let end =
        if next_row < places.len() { places[next_row] as usize } else { counted_len(keys.len(), limit) };
    // These passes leave about one key with each prefix, if the keys are spread evenly.
    let max_passes = (u64::BITS - ((end - start) as u64 / 4).leading_zeros()).div_ceil(DIGIT_BITS).max(1);
    let bucket = Run::plan(spare_keys, start, end, ranking, max_passes);
    sort_by_prefix(bucket, true, keys, values, spare_keys, spare_values);
    if bucket.shift == 0 {
        return;
    }

    // Short runs with one prefix are sorted together, since no key then moves beyond its own run.
    let mut unsorted = start;
    let mut at = start;
    while at + SHORT_RUN < end {
        let prefix = bucket.prefix(keys[at].load());
        let mut run_end = at + SHORT_RUN / 2;
        if bucket.prefix(keys[run_end].load()) != prefix {
            at = run_end;
            continue;
        }
        while at > unsorted && bucket.prefix(keys[at - 1].load()) == prefix {
            at -= 1;
        }
        while run_end < end && bucket.prefix(keys[run_end].load()) == prefix {
            run_end += 1;
        }
        if run_end - at > SHORT_RUN {
            sort_by_insertion(Run { start: unsorted, end: at, ..bucket }, keys, values);
            let run = Run::plan(keys, at, run_end, ranking, u32::MAX);
            sort_by_prefix(run, false, keys, values, spare_keys, spare_values);
            unsorted = run_end;
        }
        at = run_end;
    }
    sort_by_insertion(Run { start: unsorted, end, ..bucket }, keys, values);
}

pub(super) struct SampleSort<K: Number, V: Value + Element> {
    choose_splitters: choose_splitters<K>,
    find_buckets: find_buckets<K>,
    sort_buckets: sort_buckets<K, V>,
    is_descending: bool,
    samples: Scratch<u64>,
    splitters: Scratch<u64>,
    buckets: Scratch<u8>,
}

impl<K: Number, V: Value + Element> SampleSort<K, V> {
    pub(super) fn free_scratch(&mut self) {
        (self.samples, self.splitters, self.buckets) = Default::default();
    }

    pub(super) async fn load(device: &Device, is_descending: bool) -> Result<Self> {
        Ok(Self {
            choose_splitters: choose_splitters::load(device).await?,
            find_buckets: find_buckets::load(device).await?,
            sort_buckets: sort_buckets::load(device).await?,
            is_descending,
            samples: Scratch::default(),
            splitters: Scratch::default(),
            buckets: Scratch::default(),
        })
    }

    /// Sorts `data` in place. It is not empty.
    pub(super) fn run(
        &mut self,
        queue: &Queue,
        chunks: &mut Chunks<K, V>,
        key_bits: u32,
        limit: View<'_, u32>,
        data: &mut Side<'_, K, V>,
        spare: &mut Side<'_, K, V>,
    ) -> Result<Completion> {
        let device = queue.device();
        let keys = View::from(&data.keys.view);
        let flipped = if self.is_descending { u64::MAX } else { 0 };
        let ranking = Ranking { flipped, compared: u64::MAX >> (u64::BITS - key_bits) };
        let samples = Output::overwrite(self.samples.sized(device, MAX_SAMPLES)?);
        let splitters = self.splitters.sized(device, DIGITS)?;
        let buckets = self.buckets.sized(device, keys.len())?;

        self.choose_splitters.launch(
            queue,
            ranking,
            limit,
            keys,
            Output::overwrite(&mut *splitters),
            samples,
        )?;
        self.find_buckets.launch(queue, ranking, &*splitters, keys, Output::overwrite(&mut *buckets))?;
        let (_, places) =
            chunks.pass(queue, Digit::for_pass(0, key_bits), Some(buckets), limit, data, spare)?;
        self.sort_buckets.launch(
            queue,
            ranking,
            places.len() / DIGITS,
            limit,
            places,
            places,
            &mut data.keys.view,
            &mut data.values.view,
            &mut spare.keys.view,
            &mut spare.values.view,
        )
    }
}

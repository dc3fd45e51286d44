//! A pass of the sort that needs nothing special of a device: each item counts the digits of a chunk, a scan turns the counts into
//! places, and each item moves its chunk there in order.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Device, Element, Output, Queue, Result, View};

use super::digit::{DIGITS, Digit};
use super::side::Side;
use crate::counted::counted_len;
use crate::scratch::{Nothing, Scratch, is_cpu};
use crate::{Scan, Sum};

/// The chunks for each core of a CPU, and the fewest keys in one.
const CHUNKS_PER_CORE: usize = 4;
const MIN_CPU_CHUNK: usize = 1 << 14;
/// The keys in a chunk on a GPU. It has `DIGITS` counts to write.
const GPU_CHUNK: usize = 512;

/// The digit of the key at `at`, or its bucket if there are any.
#[helper]
fn digit_or_bucket<K: Number>(key: K, at: usize, digit: Digit, is_descending: bool, buckets: &[u8]) -> usize {
    if buckets.is_empty() { digit.of(key, is_descending) } else { buckets[at] as usize }
}

/// `counts` has a row for each digit, with an element for each chunk.
#[kernel]
fn count_digits<K: Number>(
    item: Item,
    #[constant] is_descending: bool,
    digit: Digit,
    chunk_len: usize,
    limit: &[u32],
    buckets: &[u8],
    #[chunk(chunk_len)] keys: &[K],
    counts: &[Relaxed<u32>],
) {
    let start = item.index() * chunk_len;
    let len = counted_len(usize::MAX, limit).saturating_sub(start).min(keys.len());
    let mut own = [0u32; DIGITS];
    for (offset, &key) in keys[..len].iter().enumerate() {
        own[digit_or_bucket(key, start + offset, digit, is_descending, buckets)] += 1;
    }
    for (value, &count) in own.iter().enumerate() {
        counts[value * item.count() + item.index()].store(count);
    }
}

/// `places` is the exclusive scan of those counts. If there are no values, only keys are moved.
#[kernel]
fn move_chunks<K: Number, V: Value + Element>(
    item: Item,
    #[constant] is_descending: bool,
    digit: Digit,
    chunk_len: usize,
    limit: &[u32],
    buckets: &[u8],
    places: &[u32],
    #[chunk(chunk_len)] keys: &[K],
    values: &[V],
    keys_out: &[Relaxed<K>],
    values_out: &[Relaxed<V>],
) {
    let start = item.index() * chunk_len;
    let len = counted_len(usize::MAX, limit).saturating_sub(start).min(keys.len());
    let mut next = [0u32; DIGITS];
    for (value, place) in next.iter_mut().enumerate() {
        *place = places[value * item.count() + item.index()];
    }
    for (offset, &key) in keys[..len].iter().enumerate() {
        let place = &mut next[digit_or_bucket(key, start + offset, digit, is_descending, buckets)];
        keys_out[*place as usize].store(key);
        if !values.is_empty() {
            values_out[*place as usize].store(values[start + offset]);
        }
        *place += 1;
    }
}

pub(super) struct Chunks<K: Number, V: Value + Element> {
    count_digits: count_digits<K>,
    scan: Scan<u32, Sum>,
    move_chunks: move_chunks<K, V>,
    places: Scratch<u32>,
    no_buckets: Nothing,
}

impl<K: Number, V: Value + Element> Chunks<K, V> {
    pub(super) fn free_scratch(&mut self) {
        self.places = Scratch::default();
        self.scan.free_scratch();
    }

    pub(super) async fn load(device: &Device, is_descending: bool) -> Result<Self> {
        Ok(Self {
            count_digits: count_digits::load(device, is_descending).await?,
            scan: Scan::load(device).await?,
            move_chunks: move_chunks::load(device, is_descending).await?,
            places: Scratch::default(),
            no_buckets: Nothing::new(device)?,
        })
    }

    /// Sorts by `digit`, or by the keys' `buckets` if there are any. It also returns where each chunk's keys went, in a row for each digit.
    pub(super) fn pass(
        &mut self,
        queue: &Queue,
        digit: Digit,
        buckets: Option<&Buffer<u8>>,
        limit: View<'_, u32>,
        from: &Side<'_, K, V>,
        to: &mut Side<'_, K, V>,
    ) -> Result<(Completion, &Buffer<u32>)> {
        let device = queue.device();
        let keys = View::from(&from.keys.view);
        let buckets = buckets.map_or_else(|| self.no_buckets.input(), |buckets| Ok(buckets.into()))?;
        let chunk_len = chunk_len(device, keys.len());
        let places = self.places.sized(device, keys.len().div_ceil(chunk_len) * DIGITS)?;

        self.count_digits.launch(
            queue,
            digit,
            chunk_len,
            limit,
            buckets,
            keys,
            Output::overwrite(&mut *places),
        )?;
        self.scan.exclusive_in_place(queue, Sum, &mut *places)?;
        let moved = self.move_chunks.launch(
            queue,
            digit,
            chunk_len,
            limit,
            buckets,
            &*places,
            keys,
            &from.values.view,
            to.keys.lend(),
            to.values.lend(),
        )?;
        Ok((moved, places))
    }
}

fn chunk_len(device: &Device, len: usize) -> usize {
    let cores = device.info().capabilities.compute_units.max(1) as usize;
    if is_cpu(device) { len.div_ceil(CHUNKS_PER_CORE * cores).max(MIN_CPU_CHUNK) } else { GPU_CHUNK }
}

//! A pass of the sort that needs nothing special of a device: each item counts the digits of a chunk, a scan turns the counts into
//! places, and each item moves its chunk there in order.

use wakeline_core::Element;
use wakeline_core::lang::*;

use super::digit::{DIGITS, Digit};
use crate::counted::counted_len;

/// `counts` has a row for each digit, with an element for each chunk.
#[kernel]
pub(super) fn count_digits<K: Number>(
    item: Item,
    #[constant] is_descending: bool,
    digit: Digit,
    chunk_len: usize,
    limit: &[u32],
    #[chunk(chunk_len)] keys: &[K],
    counts: &[Relaxed<u32>],
) {
    let len = counted_len(usize::MAX, limit).saturating_sub(item.index() * chunk_len).min(keys.len());
    let mut own = [0u32; DIGITS];
    for &key in &keys[..len] {
        own[digit.of(key, is_descending)] += 1;
    }
    for (value, &count) in own.iter().enumerate() {
        counts[value * item.count() + item.index()].store(count);
    }
}

/// `places` is the exclusive scan of those counts. If there are no values, only keys are moved.
#[kernel]
pub(super) fn move_chunks<K: Number, V: Value + Element>(
    item: Item,
    #[constant] is_descending: bool,
    digit: Digit,
    chunk_len: usize,
    limit: &[u32],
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
        let place = &mut next[digit.of(key, is_descending)];
        keys_out[*place as usize].store(key);
        if !values.is_empty() {
            values_out[*place as usize].store(values[start + offset]);
        }
        *place += 1;
    }
}

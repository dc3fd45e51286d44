//! Removes repeats, and numbers what is left in order of first appearance, for many batches at once.
//!
//! The known keys and then the candidates have positions from 0. A segment has its own stretch of a hash table, twice as long as
//! its keys. A slot holds the complement of a key's least position, and 0 while it is free, so it has 32 bits for keys of any width.

use futures::future::try_join3;
use wakeline_algorithms::Random;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Output, Result, View};

use super::{Segmented, Worker, check_len, segment_of};

/// What can be numbered.
#[helper]
pub(crate) trait Key: Value + Element {
    /// A word that no other key has.
    fn word(self) -> u64;
}

#[helper]
impl Key for u32 {
    fn word(self) -> u64 {
        self as u64
    }
}

#[helper]
fn key_at<K: Key>(known: &[K], candidates: &[K], position: u32) -> K {
    let old = known.len() as u32;
    if position < old { known[position as usize] } else { candidates[(position - old) as usize] }
}

#[helper]
fn segment_at(known_bounds: &[u32], runs: &[u32], old: u32, position: u32) -> usize {
    if position < old { segment_of(known_bounds, position) } else { segment_of(runs, position - old) }
}

/// Enters each position in the table, and notes each candidate's slot.
#[kernel]
pub(crate) fn insert_keys<K: Key>(
    item: Item,
    stream: Random,
    known: &[K],
    known_bounds: &[u32],
    candidates: &[K],
    runs: &[u32],
    table: &[Atomic<u32>],
    slots: &[Relaxed<u32>],
) {
    let position = item.index() as u32;
    let old = known.len() as u32;
    let key = key_at(known, candidates, position).word();
    let segment = segment_at(known_bounds, runs, old, position);
    let start = 2 * (known_bounds[segment] + runs[segment]);
    let end = 2 * (known_bounds[segment + 1] + runs[segment + 1]);
    let mut slot = start + ((stream.bits(key) >> 32) as u32).mul_high(end - start);
    loop {
        let found = table[slot as usize].compare_and_swap(0, !position);
        if found == 0 {
            break;
        }
        if key_at(known, candidates, !found).word() == key {
            if found < !position {
                table[slot as usize].fetch_max(!position);
            }
            break;
        }
        slot = if slot + 1 == end { start } else { slot + 1 };
    }
    if position >= old {
        slots[(position - old) as usize].store(slot);
    }
}

/// Turns each candidate's slot into its key's first position.
#[kernel]
pub(crate) fn find_firsts(
    item: Item,
    old: u32,
    table: &[u32],
    #[each] first: &mut u32,
    #[each] is_new: &mut u32,
) {
    let position = !table[*first as usize];
    *first = position;
    *is_new = u32::from(position == old + item.index() as u32);
}

/// Turns those positions into numbers, and lists each segment's known keys and then its new ones.
#[kernel]
pub(crate) fn number_keys<K: Key>(
    item: Item,
    known: &[K],
    known_bounds: &[u32],
    candidates: &[K],
    runs: &[u32],
    new_before: &[u32],
    numbers: &[Relaxed<u32>],
    merged: &[Relaxed<K>],
) {
    let position = item.index() as u32;
    let old = known.len() as u32;
    let segment = segment_at(known_bounds, runs, old, position);
    let earlier = new_before[runs[segment] as usize];
    let mut place = position + earlier;
    if position >= old {
        let number = &numbers[(position - old) as usize];
        let first = number.load();
        place = if first < old {
            first + earlier
        } else {
            known_bounds[segment + 1] + new_before[(first - old) as usize]
        };
        number.store(place - earlier - known_bounds[segment]);
        if first != position {
            return;
        }
    }
    merged[place as usize].store(key_at(known, candidates, position));
}

impl Worker {
    /// The kernels that [`number`](Self::number) takes.
    pub(crate) async fn numbering<K: Key>(&self) -> Result<(insert_keys<K>, find_firsts, number_keys<K>)> {
        let device = self.device();
        self.cached(try_join3(
            insert_keys::load(device),
            find_firsts::load(device),
            number_keys::load(device),
        ))
        .await
    }

    /// Adds to each segment of `known` those of its candidates that it lacks, and returns each candidate's position in its segment.
    /// `runs` are the bounds of the candidates' segments.
    pub(crate) async fn number<K: Key>(
        &self,
        known: &mut Segmented<K>,
        candidates: View<'_, K>,
        runs: &[usize],
    ) -> Result<Buffer<u32>> {
        let queue = self.queue();
        let old = known.view()?;
        let count = candidates.len();
        // So each key has a segment, whose stretch of the table never fills.
        assert!(
            runs.len() == known.bounds.len()
                && runs.is_sorted()
                && [runs[0], runs[runs.len() - 1]] == [0, count]
        );
        if count == 0 {
            return self.device().alloc(0);
        }
        let all = old.len() + count;
        check_len(all)?;
        let (insert, find, number) = self.numbering().await?;
        let bounds = self.table(known.bounds.iter().chain(runs).copied())?;
        let old_bounds = bounds.slice(..runs.len())?;
        let new_bounds = bounds.slice(runs.len()..)?;
        let mut table = self.device().alloc(2 * all)?;
        // SAFETY: the first two launches fill these.
        let (mut numbers, mut is_new) = unsafe { (self.output(count)?, self.output(count)?) };

        let slots = Output::overwrite(&mut numbers);
        insert.launch(
            queue,
            all,
            Random::new(0),
            old,
            old_bounds,
            candidates,
            new_bounds,
            &mut table,
            slots,
        )?;
        find.launch(queue, old.len() as u32, &table, &mut numbers, Output::overwrite(&mut is_new))?;
        drop(table);
        let new_before = self.offsets(&is_new)?;
        drop(is_new);
        let added = self.values_at(&new_before, runs)?;
        // SAFETY: the launch writes the part that the new bounds cover, and no other is used.
        let mut merged = unsafe { self.output(all) }?;
        number.launch(
            queue,
            all,
            old,
            old_bounds,
            candidates,
            new_bounds,
            &new_before,
            &mut numbers,
            &mut merged,
        )?;

        let bounds = known.bounds.iter().zip(added.await?).map(|(old, added)| old + added).collect();
        *known = Segmented { items: merged, bounds };
        Ok(numbers)
    }
}

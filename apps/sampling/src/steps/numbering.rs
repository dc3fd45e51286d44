//! Removes repeats, and numbers what is left in order of first appearance, for many batches at once.
//!
//! A segment's known keys and then its candidates have positions from 0. It has its own stretch of a hash table, which is twice
//! as long. A slot holds the complement of a key's least position, and 0 while it is free, so it has 32 bits for keys of any width. The
//! bits that the positions leave free hold some of the key's hash, which tells most other keys apart without reading them.

use futures::future::try_join3;
use wakeline_algorithms::mix;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Output, Result, View};

use super::{Bounds, Room, Segmented, Worker, check_len, segment_of, total_of};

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

/// On an H100, more slots for each key save less in probes than they cost to clear.
const SLOTS_A_KEY: u32 = 2;

/// Where one segment's keys are.
#[derive(Clone, Copy, Value)]
struct Segment {
    first_known: u32,
    known: u32,
    first_candidate: u32,
    /// The known keys and the candidates.
    len: u32,
}

#[helper]
impl Segment {
    /// The segment and the position of an item. The items go through one segment after another, so a stretch of the table is used only
    /// while it is in the cache. `both` are their bounds.
    fn of_item(known_bounds: &[u32], both: &[u32], item: u32) -> (Self, u32) {
        let at = segment_of(both, item);
        let start = both[at];
        let first_known = known_bounds[at];
        let known = known_bounds[at + 1] - first_known;
        (
            Self { first_known, known, first_candidate: start - first_known, len: both[at + 1] - start },
            item - start,
        )
    }

    /// The place among all the candidates of a position that is not a known key's.
    fn candidate(self, position: u32) -> usize {
        (self.first_candidate + position - self.known) as usize
    }

    /// The bits of a slot that hold a position.
    fn position_mask(self) -> u32 {
        u32::MAX >> self.len.leading_zeros()
    }
}

#[helper]
fn key_at<K: Key>(known: &[K], candidates: &[K], segment: Segment, position: u32) -> K {
    if position < segment.known {
        known[(segment.first_known + position) as usize]
    } else {
        candidates[segment.candidate(position)]
    }
}

/// Takes each candidate to be new, and none of the room after them.
#[kernel]
pub(crate) fn presume_new(item: Item, runs: &[u32], #[each] is_new: &mut u32) {
    *is_new = u32::from((item.index() as u32) < total_of(runs));
}

/// Enters each position in the table, and notes each candidate's slot. Where two have one key, the later is not new.
#[kernel]
pub(crate) fn insert_keys<K: Key>(
    item: Item,
    known: &[K],
    known_bounds: &[u32],
    candidates: &[K],
    both: &[u32],
    table: &[Atomic<u32>],
    slots: &[Relaxed<u32>],
    is_new: &[Relaxed<u32>],
) {
    if item.index() as u32 >= total_of(both) {
        return;
    }
    let (segment, position) = Segment::of_item(known_bounds, both, item.index() as u32);
    let key = key_at(known, candidates, segment, position).word();
    let hash = mix(key);
    let mask = segment.position_mask();
    let own = (hash as u32 & !mask) | (!position & mask);
    let start = SLOTS_A_KEY * (segment.first_known + segment.first_candidate);
    let end = start + SLOTS_A_KEY * segment.len;
    let mut slot = start + ((hash >> 32) as u32).mul_high(end - start);
    let mut found = table[slot as usize].compare_and_swap(0, own);
    // The inner loop has no other access, so the lanes of a subgroup compare their keys together.
    loop {
        while found != 0 && (found ^ own) > mask {
            slot = if slot + 1 == end { start } else { slot + 1 };
            found = table[slot as usize].compare_and_swap(0, own);
        }
        if found == 0 || key_at(known, candidates, segment, !found & mask).word() == key {
            break;
        }
        slot = if slot + 1 == end { start } else { slot + 1 };
        found = table[slot as usize].compare_and_swap(0, own);
    }
    if found != 0 {
        let other = if found < own { table[slot as usize].fetch_max(own) } else { found };
        is_new[segment.candidate(!other.min(own) & mask)].store(0);
    }
    if position >= segment.known {
        slots[segment.candidate(position)].store(slot);
    }
}

/// Turns each candidate's slot into its number, and lists each segment's known keys and then its new ones.
#[kernel]
pub(crate) fn number_keys<K: Key>(
    item: Item,
    known: &[K],
    known_bounds: &[u32],
    candidates: &[K],
    both: &[u32],
    table: &[u32],
    new_before: &[u32],
    numbers: &[Relaxed<u32>],
    merged: &[Relaxed<K>],
) {
    if item.index() as u32 >= total_of(both) {
        return;
    }
    let (segment, position) = Segment::of_item(known_bounds, both, item.index() as u32);
    let key = key_at(known, candidates, segment, position);
    let earlier = new_before[segment.first_candidate as usize];
    let mut number = position;
    if position >= segment.known {
        let candidate = segment.candidate(position);
        let before = new_before[candidate];
        if new_before[candidate + 1] == before {
            number = !table[numbers[candidate].load() as usize] & segment.position_mask();
            if number >= segment.known {
                number = segment.known + new_before[segment.candidate(number)] - earlier;
            }
            numbers[candidate].store(number);
            return;
        }
        number = segment.known + before - earlier;
        numbers[candidate].store(number);
    }
    merged[(segment.first_known + earlier + number) as usize].store(key);
}

impl Worker {
    /// The kernels that [`number`](Self::number) takes.
    pub(crate) async fn numbering<K: Key>(&self) -> Result<(presume_new, insert_keys<K>, number_keys<K>)> {
        let device = self.device();
        self.cached(try_join3(
            presume_new::load(device),
            insert_keys::load(device),
            number_keys::load(device),
        ))
        .await
    }

    /// Adds to each segment of `known` those of its candidates that it lacks. It returns each candidate's position in its segment, and
    /// the bounds of the keys that were added, for which there is this `room`. `runs` are the bounds of the candidates' segments.
    pub(crate) async fn number<K: Key>(
        &self,
        known: &mut Segmented<K>,
        (candidates, runs): (View<'_, K>, &Bounds),
        room: Room,
    ) -> Result<(Buffer<u32>, Bounds)> {
        let queue = self.queue();
        // So each key has a segment, whose stretch of the table never fills.
        assert!(runs.on_device.len() == known.bounds.on_device.len() && runs.room == candidates.len());
        if candidates.is_empty() {
            return Ok((self.device().alloc(0)?, runs.clone()));
        }
        let old = known.view()?;
        let all = old.len() + candidates.len();
        check_len(all)?;
        let (presume_new, insert, number) = self.numbering().await?;
        let old_bounds = &*known.bounds.on_device;
        let both = known.bounds.plus(self, runs).await?.on_device;
        let mut table = queue.alloc(SLOTS_A_KEY as usize * all)?;
        // SAFETY: the first launch fills `is_new`. The second writes each candidate's number, and no other is used.
        let (mut numbers, mut is_new) = unsafe { (self.output(runs.room)?, self.output(runs.room)?) };

        presume_new.launch(queue, &*runs.on_device, Output::overwrite(&mut is_new))?;
        insert.launch(
            queue,
            all,
            old,
            old_bounds,
            candidates,
            &*both,
            &mut table,
            &mut numbers,
            &mut is_new,
        )?;
        let (new_before, added) = self.offsets(&is_new, runs, room)?;
        drop(is_new);
        let most_added = if let Room::UpTo(room) = room { room } else { candidates.len() };
        // SAFETY: the launch writes the part that the new bounds cover, and no other is used.
        let mut merged = unsafe { self.output(old.len() + most_added) }?;
        number.launch(
            queue,
            all,
            old,
            old_bounds,
            candidates,
            &*both,
            &table,
            &new_before,
            &mut numbers,
            &mut merged,
        )?;

        let added = added.await?;
        *known = Segmented { items: merged, bounds: known.bounds.plus(self, &added).await? };
        Ok((numbers, added))
    }
}

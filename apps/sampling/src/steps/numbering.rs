//! Removes repeats, and numbers what is left in order of first appearance, for many batches at once.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::{Arg, Buffer, Element, HostArgs, Result, View, args};
use wakeline_primitives::{Random, parts};

use super::{Step, Worker, check_len};

const SOURCE: &str = include_str!("kernels/numbering.cl");
pub(super) const INSERT: Step = Step("insert_keys", SOURCE, insert_keys);
pub(super) const FIND: Step = Step("find_firsts", SOURCE, find_firsts);
pub(super) const NUMBER: Step = Step("number_keys", SOURCE, number_keys);

/// Consecutive runs of a buffer, which may go on after them with anything.
pub(crate) struct Segmented<T> {
    pub(crate) items: Buffer<T>,
    /// Where each starts, and then their total.
    pub(crate) bounds: Vec<usize>,
}

impl<T: Element> Segmented<T> {
    pub(crate) fn empty(worker: &Worker, segments: usize) -> Result<Self> {
        Ok(Self { items: worker.queue().device().alloc(0)?, bounds: vec![0; segments + 1] })
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    pub(crate) fn view(&self) -> Result<View<'_, T>> {
        self.items.slice(..self.len())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shape {
    known: u32,
    segments: u32,
    is_wide: u32,
}

impl Worker {
    /// Adds to each segment of `known` those of its candidates that it lacks, and returns each candidate's position in its segment.
    /// `runs` are the bounds of the candidates' segments.
    pub(crate) async fn number<K: Element>(
        &self,
        known: &mut Segmented<K>,
        candidates: View<'_, K>,
        runs: &[usize],
    ) -> Result<Buffer<u32>> {
        const { assert!(size_of::<K>() == align_of::<K>() && matches!(size_of::<K>(), 4 | 8)) };
        let (old, count, n) = (known.view()?, candidates.len(), known.len() + candidates.len());
        assert!(
            runs.len() == known.bounds.len()
                && runs.is_sorted()
                && [runs[0], runs[runs.len() - 1]] == [0, count]
        );
        if count == 0 {
            return self.queue().device().alloc(0);
        }
        check_len(n)?;
        let shape = Shape {
            known: old.len() as u32,
            segments: runs.len() as u32 - 1,
            is_wide: (size_of::<K>() == 8).into(),
        };
        let (bounds, mut table) = (
            self.table(known.bounds.iter().chain(runs).copied())?,
            self.queue().device().alloc::<u32>(2 * n)?,
        );
        // SAFETY: the arguments match `numbering.cl`. The bounds cover both lists, so each key has a segment, whose stretch of the table
        // never fills. Each kernel writes what the next reads, and only the part of `merged` that the new bounds cover is used.
        let (numbers, merged, added) = unsafe {
            let (mut numbers, mut new_before, mut merged) =
                (self.output(count)?, self.output(count + 1)?, self.output(n)?);
            self.each(
                &INSERT,
                n,
                args![old, candidates, &bounds, &mut table, Arg::overwrite(&mut numbers), Arg::value(shape)],
            )
            .await?;
            self.each(
                &FIND,
                count + 1,
                args![&table, &mut numbers, Arg::overwrite(&mut new_before), shape.known],
            )
            .await?;
            self.scan(&mut new_before).await?;
            let added = self.values_at(&new_before, runs)?;
            self.each(
                &NUMBER,
                n,
                args![old, candidates, &bounds, &new_before, &mut numbers, &mut merged, Arg::value(shape)],
            )
            .await?;
            (numbers, merged, added.await?)
        };
        *known = Segmented {
            items: merged,
            bounds: known.bounds.iter().zip(added).map(|(old, added)| old + added).collect(),
        };
        Ok(numbers)
    }
}

/// The leading arguments of a host function.
struct Keys<'a> {
    lists: [&'a [u32]; 2],
    bounds: [&'a [u32]; 2],
    width: usize,
}

impl<'a> Keys<'a> {
    fn take(args: &mut HostArgs<'a>) -> Self {
        let (lists, bounds): ([&[u32]; 2], &[u32]) = ([args.read(), args.read()], args.read());
        let (known, candidates) = bounds.split_at(bounds.len() / 2);
        Self {
            lists,
            bounds: [known, candidates],
            width: lists[1].len() / candidates[candidates.len() - 1] as usize,
        }
    }

    fn known(&self) -> usize {
        self.bounds[0][self.bounds[0].len() - 1] as usize
    }

    #[inline]
    fn words(&self, position: usize) -> &[u32] {
        let (list, at) = position.checked_sub(self.known()).map_or((0, position), |at| (1, at));
        &self.lists[list][at * self.width..][..self.width]
    }

    #[inline]
    fn key(&self, position: usize) -> u64 {
        let words = self.words(position);
        u64::from(words[0]) << 32 | u64::from(words[words.len() - 1])
    }

    /// A segment's known keys, and its candidates.
    fn segment(&self, index: usize) -> [std::ops::Range<usize>; 2] {
        self.bounds.map(|bounds| bounds[index] as usize..bounds[index + 1] as usize)
    }

    fn segments(&self) -> impl Iterator<Item = [std::ops::Range<usize>; 2]> {
        (0..self.bounds[0].len() - 1).map(|index| self.segment(index))
    }
}

fn insert_keys(args: &mut HostArgs<'_>) {
    let (keys, table, slots) = (Keys::take(args), args.write::<u32>(), args.write::<u32>());
    let tables =
        parts(table, keys.segments().map(|[known, candidates]| 2 * (known.len() + candidates.len())));
    let slots = parts(slots, keys.segments().map(|[_, candidates]| candidates.len()));
    (tables, slots).into_par_iter().enumerate().for_each(|(index, (table, slots))| {
        let [known, candidates] = keys.segment(index);
        let (start, stream) = (2 * (known.start + candidates.start), Random::new(0));
        let mut insert = |position: usize| {
            let key = keys.key(position);
            let mut slot = stream.below(key, table.len() as u64) as usize;
            while table[slot] != 0 && keys.key(!table[slot] as usize) != key {
                slot = if slot + 1 == table.len() { 0 } else { slot + 1 };
            }
            table[slot] = table[slot].max(!(position as u32));
            (start + slot) as u32
        };
        known.for_each(|position| _ = insert(position));
        slots.iter_mut().zip(candidates).for_each(|(slot, at)| *slot = insert(keys.known() + at));
    });
}

fn find_firsts(args: &mut HostArgs<'_>) {
    let (table, firsts, is_new, known) =
        (args.read::<u32>(), args.write::<u32>(), args.write::<u32>(), args.value::<u32>());
    is_new[firsts.len()] = 0;
    super::for_each((firsts, is_new).into_par_iter(), |(at, (first, is_new))| {
        *first = !table[*first as usize];
        *is_new = (*first == known + at as u32).into();
    });
}

fn number_keys(args: &mut HostArgs<'_>) {
    let (keys, new_before, numbers, merged) =
        (Keys::take(args), args.read::<u32>(), args.write::<u32>(), args.write::<u32>());
    let added = |candidates: std::ops::Range<usize>| {
        (new_before[candidates.end] - new_before[candidates.start]) as usize
    };
    let lists = parts(
        merged,
        keys.segments().map(|[known, candidates]| keys.width * (known.len() + added(candidates))),
    );
    let numbers = parts(numbers, keys.segments().map(|[_, candidates]| candidates.len()));
    (lists, numbers).into_par_iter().enumerate().for_each(|(index, (list, numbers))| {
        let ([known, candidates], width) = (keys.segment(index), keys.width);
        list[..width * known.len()].copy_from_slice(&keys.lists[0][width * known.start..width * known.end]);
        for (number, at) in numbers.iter_mut().zip(candidates.clone()) {
            let first = *number as usize;
            let place = first
                .checked_sub(keys.known())
                .map_or_else(|| first - known.start, |first| known.len() + added(candidates.start..first));
            if first == keys.known() + at {
                list[width * place..][..width].copy_from_slice(keys.words(first));
            }
            *number = place as u32;
        }
    });
}

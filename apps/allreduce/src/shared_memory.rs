//! Collectives on host memory within a node.
//!
//! Each rank reduces its shard straight from and to the others' buffers, if they are in its process or in
//! [regions](crate::regions). If not, chunks pass through shared memory in a pipeline. In each step a rank hands in one chunk
//! of every other shard, reduces the chunk before that of its own, and collects the results of the chunk before that. A barrier
//! ends the step, so two copies of each slot are enough.
//!
//! A small allreduce needs none of that: each rank has [brought](Round::brought) its input, and reduces them all.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use wakeline_core::Result;
use wakeline_core::comm::Round;

use crate::Options;
use crate::combine::{copy_on_host, reduce_on_host, reduce_streaming, stream_on_host};
use crate::data::Origins;
use crate::plan::{Plan, RankSet, Shards};
use crate::regions::{Place, Regions};
use crate::survey::Survey;

/// What a rank hands in at one step. It should stay in the cache of a core, beside the data that it is copied from.
const STEP_BYTES: usize = 256 << 10;
/// A staged result of this size does not fit the cache of a core, and would only push the slots out of it.
const STREAMED_BYTES: usize = 2 << 20;
const MIN_CHUNK_BYTES: usize = 8 << 10;

type Addresses = SmallVec<[usize; 16]>;

pub(crate) struct SharedMemory {
    ranks: usize,
    position: usize,
    /// `None` if all the ranks are in this process.
    chunk_bytes: Option<usize>,
    regions: Arc<Regions>,
}

impl SharedMemory {
    pub(crate) fn new(survey: &Survey, options: &Options, regions: Arc<Regions>) -> Self {
        let ranks = survey.neighbours.len();
        let usual = (STEP_BYTES / ranks).max(MIN_CHUNK_BYTES).next_multiple_of(Shards::LINE);
        let is_staged = survey.is_all_host() && !survey.is_one_process(&survey.neighbours);
        let chunk_bytes = is_staged.then(|| options.chunk_bytes.unwrap_or(usual));
        Self { ranks, position: survey.position, chunk_bytes, regions }
    }

    /// What each rank adds to the node's shared memory: twice a slot for every rank.
    pub(crate) fn bytes_each(&self) -> usize {
        2 * self.ranks * self.chunk_bytes.unwrap_or(0)
    }

    /// # Safety
    ///
    /// `own` are host buffers of the lengths that the plan needs, which nothing else uses until this resolves. All the node's
    /// ranks run the same plan.
    pub(crate) async unsafe fn run(&self, round: &mut Round<'_>, plan: &Plan, own: Place) -> Result<()> {
        if let Some(inputs) = round.brought() {
            let inputs: Addresses = inputs.map(|input| input.as_ptr().expose_provenance()).collect();
            // SAFETY: only an allreduce brings its input, so these and the output are whole arrays.
            return unsafe { deliver(plan, &inputs, &[own.origins[1]], plan.bytes()) };
        }
        let Some(chunk_bytes) = self.chunk_bytes else {
            // SAFETY: every rank lends its buffers until all have returned.
            let work =
                |notes: &[&[usize]]| unsafe { self.own_shard(plan, |rank| [notes[rank][0], notes[rank][1]]) };
            return round.with_notes(&own.origins, work).await;
        };
        let start = round.shared_memory().expose_provenance();
        let ranks = self.ranks;
        let position = self.position;
        let staging = Staging { plan, own: own.origins, start, chunk_bytes, ranks, position };

        // The barrier of the first step also tells whether the pipeline is needed, which a rank guesses from its own buffers.
        if !own.is_mapped() {
            // SAFETY: our caller vouches for the buffers, and the slots are free between calls.
            unsafe { staging.hand_in(0) };
        }
        let mut reached = None;
        let mut some_held_back = false;
        let compare = |notes: &[&[Place]]| {
            reached = self.regions.reach(notes.iter().map(|note| note[0]));
            some_held_back = notes.iter().any(|note| note[0].is_mapped());
            Ok(())
        };
        round.with_notes(&[own], compare).await?;
        if let Some(origins) = reached {
            // SAFETY: every rank lends its buffers until the barrier, and they stay mapped here even if that fails.
            unsafe { self.own_shard(plan, |rank| origins[rank]) }?;
            return round.barrier().await;
        }
        self.regions.staged.fetch_add(1, Ordering::Relaxed);
        if some_held_back {
            // SAFETY: as above, since nobody has read a slot yet.
            unsafe { staging.hand_in(0) };
            round.barrier().await?;
        }

        let chunks = plan.shards.longest().div_ceil(chunk_bytes);
        for chunk in 0..chunks {
            // SAFETY: our caller vouches for the buffers. Between two barriers, a slot is written by one rank or only read.
            unsafe {
                staging.reduce(chunk)?;
                chunk.checked_sub(1).inspect(|&earlier| staging.collect(earlier));
                staging.hand_in(chunk + 1);
            }
            round.barrier().await?;
        }
        // No barrier follows: before its first, the next call writes only slots that no other rank collects from.
        // SAFETY: as above.
        chunks.checked_sub(1).inspect(|&last| unsafe { staging.collect(last) });
        Ok(())
    }

    /// # Safety
    ///
    /// `of` gives every rank's buffers, and nothing else uses this rank's shard of them.
    unsafe fn own_shard(&self, plan: &Plan, of: impl Fn(usize) -> Origins) -> Result<()> {
        let shard = plan.shards.of(self.position);
        let addresses = |rank_set: RankSet, buffer: usize| -> Addresses {
            rank_set
                .members(self.position, self.ranks)
                .map(|rank| of(rank)[buffer].wrapping_add(shard.start))
                .collect()
        };
        // SAFETY: our caller makes the same promise.
        unsafe { deliver(plan, &addresses(plan.source, 0), &addresses(plan.target, 1), shard.len()) }
    }
}

/// # Safety
///
/// As for [`reduce_on_host`].
unsafe fn deliver(plan: &Plan, sources: &[usize], targets: &[usize], bytes: usize) -> Result<()> {
    // SAFETY: our caller makes the same promise.
    unsafe {
        match plan.reduction {
            Some(reduction) => {
                reduce_on_host(reduction.whole()?, sources, targets, bytes / reduction.kind.size())
            }
            None => targets.iter().for_each(|&target| copy_on_host(sources[0], target, bytes)),
        }
    }
    Ok(())
}

/// One call's pipeline. Each of its methods needs the slots that it uses to itself, and the buffers as for [`SharedMemory::run`].
struct Staging<'a> {
    plan: &'a Plan,
    own: Origins,
    start: usize,
    chunk_bytes: usize,
    ranks: usize,
    position: usize,
}

impl Staging<'_> {
    /// Where `from` leaves a chunk of the shard of `owner`.
    fn slot(&self, owner: usize, from: usize, chunk: usize) -> usize {
        self.start + ((owner * 2 + chunk % 2) * self.ranks + from) * self.chunk_bytes
    }

    /// Whether a result takes the place of each rank's term, or else has the owner's own slot. Then a line of the cache goes
    /// there and back where it would cross four times, which between distant cores is three times as fast.
    fn answers_in_place(&self) -> bool {
        self.plan.source == RankSet::All
    }

    /// Whether this rank's results go past the cache. They do not if what they replace has just been read.
    fn streams(&self) -> bool {
        let was_read = self.plan.source == RankSet::All && self.own[0] == self.own[1];
        self.plan.share(self.plan.target, self.position).len() >= STREAMED_BYTES && !was_read
    }

    /// The other ranks' chunks for which this rank is in `rank_set`, starting with the next rank's.
    fn others(&self, rank_set: RankSet, chunk: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let owners = (self.position + 1..self.ranks).chain(0..self.position);
        let owners = owners.filter(move |&owner| rank_set.includes(self.position, owner));
        owners.map(move |owner| (owner, self.plan.shards.chunk(owner, chunk, self.chunk_bytes)))
    }

    unsafe fn hand_in(&self, chunk: usize) {
        for (owner, range) in self.others(self.plan.source, chunk) {
            let from = self.own[0].wrapping_add(range.start);
            let to = self.slot(owner, self.position, chunk);
            // SAFETY: the range is in the input and fits the slot.
            unsafe { copy_on_host(from, to, range.len()) };
        }
    }

    unsafe fn reduce(&self, chunk: usize) -> Result<()> {
        let Plan { source, target, shards, .. } = *self.plan;
        let me = self.position;
        let range = shards.chunk(me, chunk, self.chunk_bytes);
        let [input, output] = self.own.map(|origin| origin.wrapping_add(range.start));
        let slot = |rank| self.slot(me, rank, chunk);
        let sources: Addresses =
            source.members(me, self.ranks).map(|from| if from == me { input } else { slot(from) }).collect();
        let mut targets: Addresses =
            target.members(me, self.ranks).filter(|&to| to != me).map(slot).collect();
        if !self.answers_in_place() && !targets.is_empty() {
            targets = Addresses::from_slice(&[slot(me)]);
        }
        targets.extend(target.includes(me, me).then_some(output));
        let streams = self.streams() && target.includes(me, me);
        // SAFETY: the range is in the buffers that this rank takes part with, and fits the slots.
        unsafe {
            match self.plan.reduction.filter(|_| streams) {
                Some(reduction) => reduce_streaming(
                    reduction.whole()?,
                    &sources,
                    &targets,
                    1,
                    range.len() / reduction.kind.size(),
                ),
                None => deliver(self.plan, &sources, &targets, range.len())?,
            }
        }
        Ok(())
    }

    unsafe fn collect(&self, chunk: usize) {
        let copy = if self.streams() { stream_on_host } else { copy_on_host };
        for (owner, range) in self.others(self.plan.target, chunk) {
            let from = self.slot(owner, if self.answers_in_place() { self.position } else { owner }, chunk);
            // SAFETY: the range is in the output and fits the slot.
            unsafe { copy(from, self.own[1].wrapping_add(range.start), range.len()) };
        }
    }
}

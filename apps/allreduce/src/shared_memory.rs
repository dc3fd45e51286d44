//! Collectives on host memory within a node.
//!
//! Ranks of one process read and write each other's buffers. Between processes, chunks pass through shared memory in a
//! pipeline. In each step a rank hands in one chunk of every other shard, reduces the chunk before that of its own, and
//! collects the results of the chunk before that. A barrier ends the step, so two copies of each slot are enough.

use std::ops::Range;

use smallvec::SmallVec;
use wakeline_core::Result;
use wakeline_core::comm::Round;

use crate::Options;
use crate::combine::{copy_on_host, reduce_on_host};
use crate::data::Origins;
use crate::plan::{Party, Plan, Shards};
use crate::survey::Survey;

/// What a rank hands in at one step. It should stay in the cache of a core, beside the data that it is copied from.
const STEP_BYTES: usize = 256 << 10;
const LEAST_CHUNK_BYTES: usize = 8 << 10;

type Addresses = SmallVec<[usize; 16]>;

pub(crate) struct SharedMemory {
    ranks: usize,
    position: usize,
    /// `None` if nothing is staged.
    chunk_bytes: Option<usize>,
}

impl SharedMemory {
    pub(crate) fn new(survey: &Survey, options: &Options) -> Self {
        let (neighbours, ranks) = (&survey.neighbours, survey.neighbours.len());
        let is_one_process =
            neighbours.iter().all(|&other| survey.topology.share_a_process(neighbours[0], other));
        let usual = (std::env::var("STEP").map_or(STEP_BYTES, |s| s.parse().unwrap()) / ranks)
            .max(LEAST_CHUNK_BYTES)
            .next_multiple_of(Shards::LINE);
        let chunk_bytes =
            (survey.is_all_host() && !is_one_process).then(|| options.chunk_bytes.unwrap_or(usual));
        Self { ranks, position: survey.position, chunk_bytes }
    }

    /// What each rank adds to the node's shared memory: twice a slot for every rank.
    pub(crate) fn bytes_each(&self) -> usize {
        2 * self.ranks * self.chunk_bytes.unwrap_or(0)
    }

    /// # Safety
    ///
    /// `own` are host buffers of the lengths that the plan needs, which nothing else uses until this resolves. All the node's
    /// ranks run the same plan.
    pub(crate) async unsafe fn run(&self, round: &mut Round<'_>, plan: &Plan, own: Origins) -> Result<()> {
        let Some(chunk_bytes) = self.chunk_bytes else {
            // SAFETY: every rank lends its buffers until all have returned, and uses only its own shard of them.
            return round.with_notes(&own, |notes| unsafe { self.between_threads(plan, notes) }).await;
        };
        let staging = Staging {
            plan,
            own,
            start: round.shared_memory().expose_provenance(),
            chunk_bytes,
            ranks: self.ranks,
            position: self.position,
        };
        let (chunks, collects) = (plan.shards.longest().div_ceil(chunk_bytes), plan.target != Party::Owner);
        // The last step only collects, so it needs no barrier: the next call writes no result before its first.
        for step in 0..chunks + 2 {
            // SAFETY: our caller vouches for the buffers. A slot is written in one step and read in the next, and the
            // same copy of it is written again only in the one after.
            unsafe {
                step.checked_sub(2).filter(|_| collects).inspect(|&chunk| staging.collect(chunk));
                step.checked_sub(1).map_or(Ok(()), |chunk| staging.reduce(chunk))?;
                staging.hand_in(step);
            }
            if step <= chunks {
                round.barrier().await?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `notes` are every rank's [`Origins`], and nothing else uses this rank's shard of their buffers.
    unsafe fn between_threads(&self, plan: &Plan, notes: &[&[usize]]) -> Result<()> {
        let shard = plan.shards.of(self.position);
        let of = |party: Party, buffer: usize| -> Addresses {
            let members = party.members(self.position, self.ranks);
            members.map(|rank| notes[rank][buffer].wrapping_add(shard.start)).collect()
        };
        // SAFETY: our caller makes the same promise.
        unsafe { deliver(plan, &of(plan.source, 0), &of(plan.target, 1), shard.len()) }
    }
}

/// # Safety
///
/// As for [`reduce_on_host`].
unsafe fn deliver(plan: &Plan, sources: &[usize], targets: &[usize], bytes: usize) -> Result<()> {
    match plan.reduction {
        // SAFETY: our caller makes the same promise.
        Some(reduction) => unsafe {
            reduce_on_host(reduction.whole()?, sources, targets, bytes / reduction.kind.size())
        },
        // SAFETY: as above.
        None => targets.iter().for_each(|&target| unsafe { copy_on_host(sources[0], target, bytes) }),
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
    /// Where `from` leaves a chunk of the shard of `owner`. What the owner itself leaves is the result.
    fn slot(&self, owner: usize, from: usize, chunk: usize) -> usize {
        self.start + ((owner * 2 + chunk % 2) * self.ranks + from) * self.chunk_bytes
    }

    /// The other ranks' chunks for which this rank is in `party`, starting with the next rank's.
    fn others(&self, party: Party, chunk: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let owners = (self.position + 1..self.ranks).chain(0..self.position);
        let owners = owners.filter(move |&owner| party.includes(self.position, owner));
        owners.map(move |owner| (owner, self.plan.shards.chunk(owner, chunk, self.chunk_bytes)))
    }

    unsafe fn hand_in(&self, chunk: usize) {
        for (owner, range) in self.others(self.plan.source, chunk) {
            let (from, to) = (self.own[0].wrapping_add(range.start), self.slot(owner, self.position, chunk));
            // SAFETY: the range is in the input and fits the slot.
            unsafe { copy_on_host(from, to, range.len()) };
        }
    }

    unsafe fn reduce(&self, chunk: usize) -> Result<()> {
        let (Plan { source, target, shards, .. }, me) = (*self.plan, self.position);
        let range = shards.chunk(me, chunk, self.chunk_bytes);
        let [input, output] = self.own.map(|origin| origin.wrapping_add(range.start));
        let sources: Addresses = source
            .members(me, self.ranks)
            .map(|from| if from == me { input } else { self.slot(me, from, chunk) })
            .collect();
        let (for_me, for_others) = (target.includes(me, me), target.only(me) != Some(me));
        let targets: Addresses = [for_me.then_some(output), for_others.then(|| self.slot(me, me, chunk))]
            .into_iter()
            .flatten()
            .collect();
        // SAFETY: the range is in the buffers that this rank takes part with, and fits the slots.
        unsafe { deliver(self.plan, &sources, &targets, range.len()) }
    }

    unsafe fn collect(&self, chunk: usize) {
        for (owner, range) in self.others(self.plan.target, chunk) {
            let (from, to) = (self.slot(owner, owner, chunk), self.own[1].wrapping_add(range.start));
            // SAFETY: the range is in the output and fits the slot.
            unsafe { copy_on_host(from, to, range.len()) };
        }
    }
}

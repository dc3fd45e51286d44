//! Each rank gets the terms of its shard, combines them and sends out the result, a chunk at a time.
//!
//! A rank sends twice the array's size, however many ranks there are. Unlike in a ring, all the terms of an element meet in
//! one place, so they are combined in order of rank and rounded once.

use wakeline_core::{Result, View, ViewMut};

use super::{Group, Messages, Pending, Tag};
use crate::data::Data;
use crate::plan::{Plan, RankSet, Shards};

/// About this much goes to all ranks together in one step.
const STEP_BYTES: usize = 4 << 20;
const MIN_CHUNK_BYTES: usize = 64 << 10;

/// One chunk of every shard.
#[derive(Clone, Copy)]
struct ChunkStep<'a> {
    group: Group<'a>,
    plan: &'a Plan,
    index: usize,
    chunk_bytes: usize,
}

impl ChunkStep<'_> {
    fn chunk(&self, owner: usize) -> std::ops::Range<usize> {
        self.plan.shards.chunk(owner, self.index, self.chunk_bytes)
    }

    /// Whether `to` needs the result from `owner`, which the root of a broadcast does not.
    fn delivers(&self, owner: usize, to: usize) -> bool {
        self.plan.target.includes(to, owner) && self.plan.source.only(owner) != Some(to)
    }
}

impl Messages {
    pub(super) async fn in_chunks(
        &mut self,
        group: Group<'_>,
        plan: &Plan,
        data: &mut Data<'_>,
    ) -> Result<()> {
        let usual = (STEP_BYTES / group.ranks.len()).max(MIN_CHUNK_BYTES).next_multiple_of(Shards::LINE);
        let chunk_bytes = self.chunk_bytes.unwrap_or(usual);
        let step = |index| ChunkStep { group, plan, index, chunk_bytes };

        let mut earlier = Pending::default();
        if plan.source != RankSet::All {
            let [has, needs] =
                [plan.source, plan.target].map(|rank_set| plan.share(rank_set, group.position));
            earlier.add(
                data.pass_through(&self.combiner.queue, crate::plan::overlap(&has, &needs).unwrap_or(0..0))?,
            );
        }
        let mut current = self.scatter(step(0), data)?;
        for index in 0..plan.shards.longest().div_ceil(chunk_bytes) {
            let next = self.scatter(step(index + 1), data)?;
            self.gather(step(index), data, &mut current)?;
            // This bounds the staging, and leaves two chunks in flight.
            earlier.end().await?;
            earlier = current;
            current = next;
        }
        earlier.end().await?;
        current.end().await
    }

    /// Starts the terms on their way to their owners.
    fn scatter(&mut self, step: ChunkStep<'_>, data: &Data<'_>) -> Result<Pending> {
        let ChunkStep { group, plan, .. } = step;
        let queue = &self.combiner.queue;
        let mut pending = Pending::default();
        let me = group.position;
        let bytes = step.chunk(group.position).len();
        for owner in group.others().filter(|&owner| plan.source.includes(me, owner)) {
            pending.add(group.send(owner, Tag::Inward, data.input(step.chunk(owner))?)?);
        }
        let sources = plan.source.members(me, group.ranks.len());
        let mut terms = self.terms[step.index % 2].take(queue.device(), sources.len() * bytes)?;
        for (slot, source) in sources.enumerate().filter(|_| bytes > 0) {
            let slot = ViewMut::from(&mut terms).slice(slot * bytes..(slot + 1) * bytes)?;
            if source == me {
                pending.add(queue.copy(data.input(step.chunk(me))?, slot)?)
            } else {
                pending.add(group.receive(source, Tag::Inward, slot)?)
            }
        }
        Ok(pending)
    }

    /// Combines this rank's chunk, and starts the results on their way.
    fn gather(&mut self, step: ChunkStep<'_>, data: &mut Data<'_>, pending: &mut Pending) -> Result<()> {
        let ChunkStep { group, plan, .. } = step;
        let queue = &self.combiner.queue;
        let me = group.position;
        let chunk = step.chunk(group.position);
        if !chunk.is_empty() {
            let sources = plan.source.members(me, group.ranks.len()).len();
            let mut result = self.terms[step.index % 2].take(queue.device(), sources * chunk.len())?;
            if let Some(reduction) = plan.reduction {
                let terms = std::mem::replace(
                    &mut result,
                    self.results[step.index % 2].take(queue.device(), chunk.len())?,
                );
                pending.add(self.combiner.run(
                    reduction.whole()?,
                    View::from(&terms),
                    (&mut result).into(),
                )?);
            }
            for to in group.others().filter(|&to| step.delivers(me, to)) {
                pending.add(group.send(to, Tag::Outward, View::from(&result))?);
            }
            if step.delivers(me, me) {
                pending.add(queue.copy(&result, data.output(chunk)?)?);
            }
        }
        for owner in group.others().filter(|&owner| step.delivers(owner, me)) {
            pending.add(group.receive(owner, Tag::Outward, data.output(step.chunk(owner))?)?);
        }
        Ok(())
    }
}

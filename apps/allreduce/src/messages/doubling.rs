//! In each round a rank doubles what it knows, so a small collective takes log₂(ranks) messages.

use std::ops::Range;

use wakeline_core::{Result, View, ViewMut};

use super::{Group, Messages, Pending, Tag};
use crate::combine::Reduction;
use crate::data::Data;
use crate::plan::{Plan, RankSet, overlap, pieces};

/// A longer array goes in pieces, which bounds the scratch and the staging.
const PIECE_BYTES: usize = 1 << 20;

/// One rank's part in a reduction among any number of ranks. The first few pair up, which leaves a power of two. All who
/// combine hold the totals of consecutive ranks, and put the lower first, so both sides of a swap get the same bits.
struct Rounds {
    /// For a rank that sits out: the next, which stands for both.
    deputy: Option<usize>,
    /// For that next rank: the one that it stands for.
    charge: Option<usize>,
    swaps: Vec<usize>,
}

impl Rounds {
    fn of(position: usize, ranks: usize) -> Self {
        let pairs = ranks - (1 << ranks.ilog2());
        let is_paired = position < 2 * pairs;
        if is_paired && position.is_multiple_of(2) {
            return Self { deputy: Some(position + 1), charge: None, swaps: Vec::new() };
        }
        let seat = if is_paired { position / 2 } else { position - pairs };
        let seated = |seat| if seat < pairs { 2 * seat + 1 } else { seat + pairs };
        let swaps = (0..ranks.ilog2()).map(|round| seated(seat ^ (1 << round))).collect();
        Self { deputy: None, charge: is_paired.then(|| position - 1), swaps }
    }
}

impl Messages {
    pub(super) async fn by_doubling(
        &mut self,
        group: Group<'_>,
        plan: &Plan,
        data: &mut Data<'_>,
    ) -> Result<()> {
        let rounds = Rounds::of(group.position, group.ranks.len());
        for piece in pieces(plan.bytes(), self.chunk_bytes.unwrap_or(PIECE_BYTES)) {
            let pending = match plan.reduction {
                Some(reduction) => self.reduce_piece(group, &rounds, plan, reduction, piece, data)?,
                None => self.spread_piece(group, plan, piece, data)?,
            };
            pending.end().await?;
        }
        Ok(())
    }

    /// Every rank computes all of the piece, and keeps what it is a target for.
    fn reduce_piece(
        &mut self,
        group: Group<'_>,
        rounds: &Rounds,
        plan: &Plan,
        reduction: Reduction,
        piece: Range<usize>,
        data: &mut Data<'_>,
    ) -> Result<Pending> {
        let combiner = &self.combiner;
        let bytes = reduction.widened(piece.len());
        let mut pending = Pending::default();
        let [here, there] = self.terms.each_mut().map(|terms| terms.take(combiner.queue.device(), 2 * bytes));
        let mut here = here?;
        let mut there = there?;
        let partners: Vec<_> = rounds.charge.iter().chain(&rounds.swaps).copied().collect();
        // Where the total must be for a round: beside its partner's, in order.
        let is_second = |round: usize| partners.get(round).is_some_and(|&partner| partner < group.position);
        let half = |is_second: bool| usize::from(is_second) * bytes..(usize::from(is_second) + 1) * bytes;

        let total = ViewMut::from(&mut here).slice(half(is_second(0)))?;
        pending.add(combiner.run(reduction.widen()?, data.input(piece.clone())?, total)?);
        for (round, &partner) in partners.iter().enumerate() {
            if Some(partner) != rounds.charge {
                pending.add(group.send(
                    partner,
                    Tag::Inward,
                    View::from(&here).slice(half(is_second(round)))?,
                )?);
            }
            pending.add(group.receive(
                partner,
                Tag::Inward,
                ViewMut::from(&mut here).slice(half(!is_second(round)))?,
            )?);
            let total = ViewMut::from(&mut there).slice(half(is_second(round + 1)))?;
            pending.add(combiner.run(reduction.partial().whole()?, View::from(&here), total)?);
            (here, there) = (there, here);
        }

        let mut total = here.slice(..bytes)?;
        if let Some(deputy) = rounds.deputy {
            pending.add(group.send(deputy, Tag::Inward, View::from(&total))?);
            pending.add(group.receive(deputy, Tag::Outward, (&mut total).into())?);
        }
        if let Some(charge) = rounds.charge {
            pending.add(group.send(charge, Tag::Outward, View::from(&total))?);
        }
        if let Some(kept) = overlap(&piece, &plan.share(plan.target, group.position)) {
            let [start, end] = [kept.start, kept.end].map(|at| reduction.widened(at - piece.start));
            pending.add(combiner.run(
                reduction.finish()?,
                View::from(&total).slice(start..end)?,
                data.output(kept)?,
            )?);
        }
        Ok(pending)
    }

    fn spread_piece(
        &self,
        group: Group<'_>,
        plan: &Plan,
        piece: Range<usize>,
        data: &mut Data<'_>,
    ) -> Result<Pending> {
        let me = group.position;
        let ranks = group.ranks.len();
        let mut pending = Pending::default();
        let within = |range: Range<usize>| overlap(&range, &piece).unwrap_or(0..0);
        let distances = (0..).map(|round| 1 << round).take_while(|&distance| distance < ranks);

        if plan.target != RankSet::All {
            // Each shard has one place to go.
            let between = |from, to| {
                within(overlap(&plan.share(plan.source, from), &plan.share(plan.target, to)).unwrap_or(0..0))
            };
            pending.add(data.pass_through(&self.combiner.queue, between(me, me))?);
            for other in group.others() {
                pending.add(group.send(other, Tag::Outward, data.input(between(me, other))?)?);
                pending.add(group.receive(other, Tag::Outward, data.output(between(other, me))?)?);
            }
            return Ok(pending);
        }

        pending.add(data.pass_through(&self.combiner.queue, within(plan.share(plan.source, me)))?);
        for distance in distances {
            let before = (me + ranks - distance) % ranks;
            let after = (me + distance) % ranks;
            if let RankSet::Root(root) = plan.source {
                // So far the `distance` ranks from the root on have it.
                let from_root = (me + ranks - root) % ranks;
                if from_root < distance && from_root + distance < ranks {
                    pending.add(group.send(after, Tag::Outward, data.written(piece.clone())?)?);
                } else if (distance..2 * distance).contains(&from_root) {
                    pending.add(group.receive(before, Tag::Outward, data.output(piece.clone())?)?);
                }
                continue;
            }
            // So far each rank has the `distance` shards from its own on, which may wrap around.
            let count = distance.min(ranks - distance);
            let start = |rank| plan.shards.start(rank);
            let shards_from =
                |first| [start(first)..start(first + count), 0..start((first + count).saturating_sub(ranks))];
            for range in shards_from(me) {
                pending.add(group.send(before, Tag::Outward, data.written(within(range))?)?);
            }
            for range in shards_from(after) {
                pending.add(group.receive(after, Tag::Outward, data.output(within(range))?)?);
            }
        }
        Ok(pending)
    }
}

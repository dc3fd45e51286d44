//! Collectives across nodes, so that each byte crosses between two of them about once.
//!
//! The array is cut into one *part* for each rank of the smallest node. The ranks that hold the same part on their nodes make
//! up a *lane*. A node first brings each part to its holder, the lanes then work side by side by messages, and each node
//! hands the results to its ranks.

use std::ops::Range;

use wakeline_core::comm::Round;
use wakeline_core::{Result, View, ViewMut};

use crate::Options;
use crate::data::Data;
use crate::messages::{Group, Pending, Tag};
use crate::node::Node;
use crate::plan::{Plan, RankSet, Shards, overlap, pieces};
use crate::scratch::Scratch;
use crate::survey::Survey;

/// A longer array goes in pieces with parts of this size, which bounds the scratch.
const PART_BYTES: usize = 8 << 20;

pub(crate) struct Hierarchy {
    layout: Layout,
    part_bytes: usize,
    widened: Scratch,
    totals: Scratch,
    result: Scratch,
}

struct Layout {
    everyone: Vec<usize>,
    /// The ranks of each.
    nodes: Vec<Vec<usize>>,
    lanes: usize,
    /// This rank's.
    node: usize,
    /// This rank's lane, by node. It is empty if the rank holds no part.
    lane: Vec<usize>,
}

impl Layout {
    /// The set among the nodes, and among this node's ranks if any of them is in it. Not for owners.
    fn split(&self, rank_set: RankSet) -> (RankSet, Option<RankSet>) {
        let RankSet::Root(root) = rank_set else { return (RankSet::All, Some(RankSet::All)) };
        let node = self.nodes.iter().position(|ranks| ranks.contains(&root)).expect("the root is a rank");
        (RankSet::Root(node), self.nodes[self.node].iter().position(|&rank| rank == root).map(RankSet::Root))
    }

    /// Each part of a piece, within the whole array.
    fn parts(
        &self,
        parts: Shards,
        piece: &Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let start = piece.start;
        (0..self.lanes).map(move |lane| (lane, start + parts.start(lane)..start + parts.start(lane + 1)))
    }
}

impl Hierarchy {
    pub(crate) fn new(survey: &Survey, rank: usize, options: &Options) -> Self {
        let nodes = survey.nodes();
        let lanes = nodes.iter().map(Vec::len).min().expect("there is a node");
        let lane =
            nodes.iter().filter(|_| survey.position < lanes).map(|ranks| ranks[survey.position]).collect();
        let everyone = (0..survey.sites.len()).collect();
        let node = survey.topology.node_of(rank);
        let (widened, totals, result) = Default::default();
        let layout = Layout { everyone, nodes, lanes, node, lane };
        Self { layout, part_bytes: options.chunk_bytes.unwrap_or(PART_BYTES), widened, totals, result }
    }

    /// No work uses `data` when this is called.
    pub(crate) async fn run(
        &mut self,
        node: &mut Node,
        round: &mut Round<'_>,
        plan: &Plan,
        data: &mut Data<'_>,
    ) -> Result<()> {
        if let Some(reduction) = plan.reduction {
            node.messages.combiner.load(reduction).await?;
        }
        for piece in pieces(plan.bytes(), self.part_bytes.saturating_mul(self.layout.lanes)) {
            self.run_piece(node, round, plan, piece, data).await?;
        }
        Ok(())
    }

    async fn run_piece(
        &mut self,
        node: &mut Node,
        round: &mut Round<'_>,
        plan: &Plan,
        piece: Range<usize>,
        data: &mut Data<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let comm = round.comm();
        let me = node.position;
        let device = comm.device();
        let everyone = Group { comm, ranks: &layout.everyone, position: comm.rank() };
        let widen = |bytes| plan.reduction.map_or(bytes, |reduction| reduction.widened(bytes));
        let partial = plan.reduction.map(|reduction| reduction.partial());
        let parts = Shards::new(piece.len(), layout.lanes, Shards::LINE);
        let part = piece.start + parts.start(me)..piece.start + parts.start(me + 1);
        let (source_nodes, sources) = layout.split(plan.source);
        let (target_nodes, targets) = layout.split(plan.target);
        let mut totals = self.totals.take_idle(device, widen(part.len())).await?;

        if plan.source == RankSet::Owner {
            collect_shards(layout, everyone, plan, layout.parts(parts, &piece), &part, data, &mut totals)
                .await?;
        } else if let Some(source) = sources {
            let mut input = data.input(if source.includes(me, me) { piece.clone() } else { 0..0 })?;
            let mut widened;
            if let Some(reduction) = plan.reduction.filter(|_| widen(piece.len()) > piece.len()) {
                widened = self.widened.take(device, widen(piece.len()))?;
                node.messages.combiner.run(reduction.widen()?, input, (&mut widened).into())?.await?;
                input = View::from(&widened);
            }
            let inward =
                Plan { source, target: RankSet::Owner, shards: parts.scaled(widen), reduction: partial };
            // SAFETY: all work on these has been awaited, and they are the piece and this rank's part of it.
            unsafe { node.run(round, &inward, (input, &mut totals)) }.await?;
        }

        if plan.source != RankSet::Owner && !part.is_empty() {
            let shards = Shards::new(totals.len(), layout.nodes.len(), Shards::LINE);
            let across = Plan { source: source_nodes, target: target_nodes, shards, reduction: partial };
            let lane = Group { comm, ranks: &layout.lane, position: layout.node };
            let algorithm = node.selector.by_messages(totals.len(), layout.nodes.len());
            node.messages
                .run(algorithm, lane, &across, &mut Data::new(&across, layout.node, &mut totals))
                .await?;
        }

        let Some(target) = targets else { return Ok(()) };
        let mut result = totals;
        if let Some(reduction) =
            plan.reduction.filter(|&reduction| Some(reduction) != partial && !part.is_empty())
        {
            let totals = std::mem::replace(&mut result, self.result.take(device, part.len())?);
            node.messages
                .combiner
                .run(reduction.finish()?, View::from(&totals), (&mut result).into())?
                .await?;
        }
        if plan.target == RankSet::Owner {
            return hand_out_shards(
                layout,
                everyone,
                plan,
                layout.parts(parts, &piece),
                &part,
                View::from(&result),
                data,
            )
            .await;
        }
        let outward = Plan { source: RankSet::Owner, target, shards: parts, reduction: None };
        let output = data.output(if target.includes(me, me) { piece } else { 0..0 })?;
        // SAFETY: as above.
        unsafe { node.run(round, &outward, (&result, output)) }.await
    }
}

/// Where `range` is in a buffer that holds `part`.
fn within(part: &Range<usize>, range: Range<usize>) -> Range<usize> {
    range.start - part.start..range.end - part.start
}

/// For an allgather: each rank sends its shard straight to the holders of the parts that it falls in, on all nodes.
async fn collect_shards(
    layout: &Layout,
    everyone: Group<'_>,
    plan: &Plan,
    parts: impl Iterator<Item = (usize, Range<usize>)>,
    own_part: &Range<usize>,
    data: &Data<'_>,
    collected: &mut ViewMut<'_, u8>,
) -> Result<()> {
    let mut pending = Pending::default();
    let shard = plan.shards.of(everyone.position);
    for (lane, range) in parts.filter_map(|(lane, part)| Some((lane, overlap(&part, &shard)?))) {
        for ranks in &layout.nodes {
            pending.add(everyone.send(ranks[lane], Tag::Inward, data.input(range.clone())?)?);
        }
    }
    for (rank, range) in
        layout.everyone.iter().filter_map(|&rank| Some((rank, overlap(own_part, &plan.shards.of(rank))?)))
    {
        pending.add(everyone.receive(
            rank,
            Tag::Inward,
            ViewMut::from(&mut *collected).slice(within(own_part, range))?,
        )?);
    }
    pending.end().await
}

/// For a reduce-scatter: each holder sends what it has of their shards to the ranks of its node.
async fn hand_out_shards(
    layout: &Layout,
    everyone: Group<'_>,
    plan: &Plan,
    parts: impl Iterator<Item = (usize, Range<usize>)>,
    own_part: &Range<usize>,
    result: View<'_, u8>,
    data: &mut Data<'_>,
) -> Result<()> {
    let mut pending = Pending::default();
    let shard = plan.shards.of(everyone.position);
    let neighbours = &layout.nodes[layout.node];
    for (rank, range) in
        neighbours.iter().filter_map(|&rank| Some((rank, overlap(own_part, &plan.shards.of(rank))?)))
    {
        pending.add(everyone.send(rank, Tag::Outward, result.slice(within(own_part, range))?)?);
    }
    for (lane, range) in parts.filter_map(|(lane, part)| Some((lane, overlap(&part, &shard)?))) {
        pending.add(everyone.receive(neighbours[lane], Tag::Outward, data.output(range)?)?);
    }
    pending.end().await
}

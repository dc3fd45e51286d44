//! The asker's part in a hop: turns its frontier into queries, and has their owners answer them.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::draw::{Drawn, draw};
use super::types::{Node, Query, Rule, Tree};
use crate::graph::Adjacency;
use crate::steps::{Segmented, Worker, bounds_of, check_len, lens_of, segment_of};

/// For each batch, `bounds` has its first query, `starts` where its nodes start, and `firsts` the first of those in the frontier.
#[kernel]
pub(super) fn make_queries(
    item: Item,
    stage: u64,
    bounds: &[u32],
    starts: &[u32],
    firsts: &[u32],
    nodes: &[Node],
    trees: &[Tree],
    #[each] query: &mut Query,
) {
    let batch = segment_of(bounds, item.index() as u32);
    let target = firsts[batch] + item.index() as u32 - bounds[batch];
    let Node { index, tree } = nodes[(starts[batch] + target) as usize];
    let Tree { key, time, .. } = trees[tree as usize];
    *query =
        Query { index, tree, target, batch: batch as u32, key: key.child(stage).child(index as u64), time };
}

/// The queries of each batch's nodes from `firsts` up to `ends`. `stage` keys their random numbers.
pub(super) async fn queries(
    w: &Worker,
    (nodes, trees): (&Segmented<Node>, &Buffer<Tree>),
    [firsts, ends]: [&[usize]; 2],
    stage: u64,
) -> Result<Segmented<Query>> {
    let bounds = bounds_of(firsts.iter().zip(ends).map(|(first, end)| end - first));
    let table = w.table([&bounds, &nodes.bounds, firsts].concat())?;
    // SAFETY: the launch fills it.
    let mut items = unsafe { w.output(bounds[ends.len()]) }?;
    w.cached(make_queries::load(w.device())).await?.launch(
        w.queue(),
        stage,
        table.slice(..bounds.len())?,
        table.slice(bounds.len()..2 * bounds.len())?,
        table.slice(2 * bounds.len()..)?,
        nodes.view()?,
        trees,
        Output::overwrite(&mut items),
    )?;
    Ok(Segmented { items, bounds })
}

/// For each edge in the order of the queries, finds where it is among the edges in the order in which their queries were sent.
#[kernel]
pub(super) fn unroute(
    item: Item,
    starts: &[u32],
    places: &[u32],
    sent_starts: &[u32],
    #[each] order: &mut u32,
) {
    let query = segment_of(starts, item.index() as u32);
    *order = sent_starts[places[query] as usize] + item.index() as u32 - starts[query];
}

/// The edges that the owners draw, in the order of the queries. It is a collective.
pub(super) async fn expand(
    w: &Worker,
    edges: (&Adjacency, Rule),
    queries: Segmented<Query>,
) -> Result<Drawn> {
    if w.is_alone() {
        return Ok(draw(w, edges, &queries.items, &queries.bounds).await?.0);
    }
    let route = w.route(queries.view()?, &edges.0.bounds).await?;
    let asked = w.comm.all_to_all_counts(&route.counts).await?;
    let theirs = w.exchange(&w.rows(&route.order, &queries.items, 1)?, 1, &route.counts, &asked)?;
    let (drawn, counts) = draw(w, edges, &theirs, &bounds_of(asked.clone())).await?;

    let counts = w.exchange(&counts, 1, &asked, &route.counts)?;
    let sent_starts = w.offsets(&counts)?;
    let starts = w.offsets(&w.rows(&route.places, &counts, 1)?)?;
    let by_owner = w.values_at(&sent_starts, &bounds_of(route.counts))?;
    let by_batch = w.values_at(&starts, &queries.bounds)?;
    let given = lens_of(&drawn.bounds);
    let got = lens_of(&by_owner.await?);
    let bounds = by_batch.await?;
    let total = bounds[bounds.len() - 1];
    check_len(total)?;

    let sources = w.exchange(&drawn.sources, 1, &given, &got)?;
    let picks = w.exchange(&drawn.picks, 1, &given, &got)?;
    // SAFETY: the launch fills it.
    let mut order = unsafe { w.output(total) }?;
    let kernel = w.cached(unroute::load(w.device())).await?;
    kernel.launch(w.queue(), &starts, &route.places, &sent_starts, Output::overwrite(&mut order))?;
    Ok(Drawn { sources: w.rows(&order, &sources, 1)?, picks: w.rows(&order, &picks, 1)?, bounds })
}

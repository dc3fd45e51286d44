//! The asker's part in a hop: turns its frontier into queries, and has their owners answer them.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::draw::{Drawn, draw};
use super::types::{Node, Query, Rule, Tree};
use crate::graph::Adjacency;
use crate::steps::{Bounds, Room, Segmented, Worker, bounds_of, lens_of, segment_of, total_of};

/// The nodes of one type that a hop expands: in each batch, a run that the hop before it added.
#[derive(Clone)]
pub(super) struct Frontier {
    /// The bounds of the nodes before those runs, and of the runs.
    pub(super) earlier: Bounds,
    pub(super) runs: Bounds,
}

/// `starts` are the bounds of the `nodes`.
#[kernel]
pub(super) fn make_queries(
    item: Item,
    stage: u64,
    earlier: &[u32],
    runs: &[u32],
    starts: &[u32],
    nodes: &[Node],
    trees: &[Tree],
    #[each] query: &mut Query,
) {
    let at = item.index() as u32;
    if at >= total_of(runs) {
        return;
    }
    let batch = segment_of(runs, at);
    let target = earlier[batch + 1] - earlier[batch] + at - runs[batch];
    let Node { index, tree } = nodes[(starts[batch] + target) as usize];
    let Tree { key, time, .. } = trees[tree as usize];
    *query =
        Query { index, tree, target, batch: batch as u32, key: key.child(stage).child(index as u64), time };
}

/// The queries of a frontier. `stage` keys their random numbers.
pub(super) async fn queries(
    w: &Worker,
    (nodes, trees): (&Segmented<Node>, &Buffer<Tree>),
    Frontier { earlier, runs }: &Frontier,
    stage: u64,
) -> Result<Segmented<Query>> {
    // SAFETY: the launch writes the part that the runs cover, and no other is used.
    let mut items = unsafe { w.output(runs.room) }?;
    w.cached(make_queries::load(w.device())).await?.launch(
        w.queue(),
        stage,
        &*earlier.on_device,
        &*runs.on_device,
        &*nodes.bounds.on_device,
        nodes.view()?,
        trees,
        &mut items,
    )?;
    Ok(Segmented { items, bounds: runs.clone() })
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

/// The edges that the owners draw, in the order of the queries. It is a collective, whose `room` is exact among several ranks.
pub(super) async fn expand(
    w: &Worker,
    edges: (&Adjacency, Rule),
    queries: Segmented<Query>,
    room: Room,
) -> Result<Drawn> {
    if w.is_alone() {
        return Ok(draw(w, edges, &queries, room).await?.0);
    }
    let route = w.route(queries.view()?, &edges.0.bounds).await?;
    let asked = w.comm.all_to_all_counts(&route.counts).await?;
    let theirs = Segmented {
        items: w.exchange(&w.rows(&route.order, &queries.items, 1)?, 1, &route.counts, &asked)?,
        bounds: Bounds::upload(w, bounds_of(asked.clone()))?,
    };
    let (drawn, counts) = draw(w, edges, &theirs, Room::Exact).await?;

    let counts = w.exchange(&counts, 1, &asked, &route.counts)?;
    let owners = Bounds::upload(w, bounds_of(route.counts))?;
    let (sent_starts, by_owner) = w.offsets(&counts, &owners, Room::Exact)?;
    let (starts, by_batch) = w.offsets(&w.rows(&route.places, &counts, 1)?, &queries.bounds, Room::Exact)?;
    let given = lens_of(&drawn.bounds.fetch(w.queue())?.await?);
    let got = lens_of(&by_owner.await?.fetch(w.queue())?.await?);
    let bounds = by_batch.await?;

    let sources = w.exchange(&drawn.sources, 1, &given, &got)?;
    let picks = w.exchange(&drawn.picks, 1, &given, &got)?;
    // SAFETY: the launch fills it.
    let mut order = unsafe { w.output(bounds.room) }?;
    let kernel = w.cached(unroute::load(w.device())).await?;
    kernel.launch(w.queue(), &starts, &route.places, &sent_starts, Output::overwrite(&mut order))?;
    Ok(Drawn { sources: w.rows(&order, &sources, 1)?, picks: w.rows(&order, &picks, 1)?, bounds })
}

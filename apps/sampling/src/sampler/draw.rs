//! The owner's part in a hop: draws edges for the queries about its rows. All arithmetic is on integers, so every device draws the same.

use wakeline_algorithms::{Random, upper_bound};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result, View};

use super::pinned::draw_on_host;
use super::types::*;
use super::weights::{choose_by_weight, draw_by_weight};
use crate::graph::{Adjacency, Edge, Rows};
use crate::steps::{Bounds, Room, Segmented, Worker, segment_of, total_of};
use crate::{Options, Temporal};

const TILE_EDGES: u32 = 32;

/// Edges in the order of their queries.
pub(super) struct Drawn {
    pub(super) sources: Buffer<Node>,
    pub(super) picks: Buffer<Pick>,
    /// Those of the edges of each segment of queries.
    pub(super) bounds: Bounds,
}

impl Rule {
    pub(super) fn new(edges: &Adjacency, fanout: Option<u32>, options: &Options) -> Self {
        let has_times = edges.has_times && options.temporal.is_some();
        let method = match (options.is_weighted && edges.has_weights, options.replaces) {
            (true, _) if fanout.is_none() => ALL_WEIGHTED,
            _ if fanout.is_none() => ALL,
            _ if has_times && options.temporal == Some(Temporal::Latest) => LATEST,
            (false, false) => UNIFORM,
            (false, true) => UNIFORM_REPLACING,
            (true, false) => WEIGHTED,
            (true, true) => WEIGHTED_REPLACING,
        };
        Self {
            first_row: edges.resident.first as u32,
            first_pinned_row: edges.pinned.first as u32,
            fanout: fanout.unwrap_or(u32::MAX),
            method,
            has_times,
        }
    }
}

/// The edges that a query may draw from, and how many it gets.
#[helper]
pub(super) fn span_and_count(
    rule: Rule,
    offsets: &[u32],
    times: &[i64],
    positives: &[u32],
    query: Query,
) -> (Span, u32) {
    let mut all = Span::of_row(offsets, query.index - rule.first_row);
    if rule.has_times {
        all.len = upper_bound(within(times, all), query.time) as u32;
    }
    let end = all.start + all.len;
    let choices =
        if rule.method >= WEIGHTED && all.len > 0 { positives[(end - 1) as usize] } else { all.len };
    let replaces = rule.method == UNIFORM_REPLACING || rule.method == WEIGHTED_REPLACING;
    let drawn = if replaces && choices > 0 { rule.fanout } else { rule.fanout.min(choices) };
    (if rule.method == LATEST { Span { start: end - drawn, len: drawn } } else { all }, drawn)
}

/// A query about a pinned row has its span already, and gets all of it: the edges that the host has drawn for it. `runs` are the
/// bounds of the queries, and no count is above `room`.
#[kernel]
pub(super) fn count_edges(
    item: Item,
    rule: Rule,
    room: u32,
    runs: &[u32],
    offsets: &[u32],
    times: &[i64],
    positives: &[u32],
    #[each] query: &Query,
    #[each] span: &mut Span,
    #[each] count: &mut u32,
) {
    if item.index() as u32 >= total_of(runs) {
        *count = 0;
        return;
    }
    if query.index >= rule.first_pinned_row {
        *count = span.len;
        return;
    }
    let (found, drawn) = span_and_count(rule, offsets, times, positives, *query);
    *span = found;
    *count = drawn.min(room);
}

/// One place of a Fisher-Yates shuffle of `0..len`, traced back through the swaps before it. So it needs no memory, and its cost
/// does not depend on `len`.
#[helper]
fn shuffled(key: Random, len: u32, place: u32) -> u32 {
    let mut at = place + key.below(place as u64, (len - place) as u64) as u32;
    let mut swap = place;
    while swap > 0 {
        swap -= 1;
        if at == swap + key.below(swap as u64, (len - swap) as u64) as u32 {
            at = swap;
        }
    }
    at
}

/// The place in `span` of one of a query's draws, by any method but [`WEIGHTED`].
#[helper]
pub(super) fn place_of_draw(
    rule: Rule,
    key: Random,
    span: Span,
    draw: u32,
    weights: &[u64],
    positives: &[u32],
    magnitudes: &[u32],
) -> u32 {
    if rule.method == UNIFORM && span.len > rule.fanout {
        shuffled(key, span.len, draw)
    } else if rule.method == UNIFORM_REPLACING {
        key.below(draw as u64, span.len as u64) as u32
    } else if rule.method == WEIGHTED_REPLACING {
        let totals = within(weights, span);
        draw_by_weight(totals, within(magnitudes, span), &positives[..0], totals[totals.len() - 1], key, draw)
    } else if rule.method == ALL_WEIGHTED {
        upper_bound(within(positives, span), draw) as u32
    } else {
        draw
    }
}

/// Finds the query of each tile's first edge, so that the search for any edge's is short.
#[kernel]
pub(super) fn find_askers(item: Item, starts: &[u32], #[each] asker: &mut u32) {
    *asker = segment_of(starts, item.index() as u32 * TILE_EDGES) as u32;
}

/// An item for each edge. `chosen` has those of weighted draws without replacement, and `host_edges` those from pinned rows.
#[kernel]
pub(super) fn draw_edges(
    item: Item,
    rule: Rule,
    queries: &[Query],
    spans: &[Span],
    starts: &[u32],
    tile_askers: &[u32],
    edges: &[Edge],
    weights: &[u64],
    positives: &[u32],
    magnitudes: &[u32],
    chosen: &[u32],
    host_edges: &[Edge],
    #[each] source: &mut Node,
    #[each] pick: &mut Pick,
) {
    if item.index() as u32 >= total_of(starts) {
        return;
    }
    let tile = item.index() / TILE_EDGES as usize;
    let first = tile_askers[tile] as usize;
    let asker = first + segment_of(&starts[first..tile_askers[tile + 1] as usize + 2], item.index() as u32);
    let draw = item.index() as u32 - starts[asker];
    let query = queries[asker];
    let span = spans[asker];
    let edge = if query.index >= rule.first_pinned_row {
        host_edges[(span.start + draw) as usize]
    } else if rule.method == WEIGHTED {
        edges[(span.start + chosen[item.index()]) as usize]
    } else {
        let place = place_of_draw(rule, query.key, span, draw, weights, positives, magnitudes);
        edges[(span.start + place) as usize]
    };
    *source = Node { index: edge.source, tree: query.tree };
    *pick = Pick { id: edge.id, target: query.target, batch: query.batch };
}

/// Also returns each query's number of edges. `rule` is of these edges. If any row is pinned, the queries' room is exact.
pub(super) async fn draw(
    w: &Worker,
    (edges, rule): (&Adjacency, Rule),
    Segmented { items: queries, bounds: segments }: &Segmented<Query>,
    room: Room,
) -> Result<(Drawn, Buffer<u32>)> {
    let queue = w.queue();
    let runs = &*segments.on_device;
    let (mut spans, host_edges) = match draw_on_host(w, &edges.pinned, rule, queries).await? {
        Some((spans, edges)) => (spans, Some(edges)),
        // SAFETY: with no pinned rows, every query is below the first of those, so the next launch writes its span.
        None => (unsafe { w.output(queries.len()) }?, None),
    };
    let Rows { offsets, edges, times, weights, positives, magnitudes, .. } = &edges.resident;
    // SAFETY: the launch fills it.
    let mut counts = unsafe { w.output(queries.len()) }?;
    let count = w.cached(count_edges::load(w.device())).await?;
    let to_counts = Output::overwrite(&mut counts);
    count.launch(
        queue,
        rule,
        room.limit(),
        runs,
        offsets,
        times,
        positives,
        queries,
        &mut spans,
        to_counts,
    )?;
    let (starts, bounds) = w.offsets(&counts, segments, room)?;
    let bounds = bounds.await?;

    // SAFETY: the launches write each edge's place in the last two. Of `chosen`, they read only what `choose_by_weight` has written.
    let (mut chosen, mut sources, mut picks) = unsafe {
        let weighted = if rule.method == WEIGHTED { bounds.room } else { 0 };
        (w.output(weighted)?, w.output(bounds.room)?, w.output(bounds.room)?)
    };
    if !chosen.is_empty() {
        let choose = w.cached(choose_by_weight::load(w.device())).await?;
        choose.launch(
            queue,
            rule.first_pinned_row,
            weights,
            magnitudes,
            queries,
            &spans,
            &starts,
            &mut chosen,
        )?;
    }
    // SAFETY: the launch fills it.
    let mut askers = unsafe { w.output(bounds.room.div_ceil(TILE_EDGES as usize) + 1) }?;
    w.cached(find_askers::load(w.device())).await?.launch(queue, &starts, Output::overwrite(&mut askers))?;
    w.cached(draw_edges::load(w.device())).await?.launch(
        queue,
        rule,
        queries,
        &spans,
        &starts,
        &askers,
        edges,
        weights,
        positives,
        magnitudes,
        &chosen,
        host_edges.as_ref().map_or(edges.slice(..0)?, View::from),
        &mut sources,
        &mut picks,
    )?;
    Ok((Drawn { sources, picks, bounds }, counts))
}

//! The owner's part in a hop: draws edges for the queries about its rows. All arithmetic is on integers, so every device draws the same.

use wakeline_algorithms::{Random, upper_bound};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::types::*;
use super::weights::{choose_by_weight, draw_by_weight};
use crate::graph::{Adjacency, Edge};
use crate::steps::{Worker, check_len, segment_of};
use crate::{Options, Temporal};

/// Edges in the order of their queries.
pub(super) struct Drawn {
    pub(super) sources: Buffer<Node>,
    pub(super) picks: Buffer<Pick>,
    /// Where the edges of each run of queries start, and then their number.
    pub(super) bounds: Vec<usize>,
}

impl Rule {
    pub(super) fn new(edges: &Adjacency, rank: usize, fanout: Option<u32>, options: &Options) -> Self {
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
        Self { first_row: edges.bounds[rank] as u32, fanout: fanout.unwrap_or(u32::MAX), method, has_times }
    }
}

/// Finds the edges that a query may draw from, and how many it gets.
#[kernel]
pub(super) fn count_edges(
    _: Item,
    rule: Rule,
    offsets: &[u32],
    times: &[i64],
    positives: &[u32],
    #[each] query: &Query,
    #[each] span: &mut Span,
    #[each] count: &mut u32,
) {
    let mut all = Span::of_row(offsets, query.index - rule.first_row);
    if rule.has_times {
        all.len = upper_bound(within(times, all), query.time) as u32;
    }
    let end = all.start + all.len;
    let choices =
        if rule.method >= WEIGHTED && all.len > 0 { positives[(end - 1) as usize] } else { all.len };
    let replaces = rule.method == UNIFORM_REPLACING || rule.method == WEIGHTED_REPLACING;
    let drawn = if replaces && choices > 0 { rule.fanout } else { rule.fanout.min(choices) };
    *span = if rule.method == LATEST { Span { start: end - drawn, len: drawn } } else { all };
    *count = drawn;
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

/// An item for each edge. `chosen` has those of weighted draws without replacement.
#[kernel]
pub(super) fn draw_edges(
    item: Item,
    rule: Rule,
    queries: &[Query],
    spans: &[Span],
    starts: &[u32],
    edges: &[Edge],
    weights: &[u64],
    positives: &[u32],
    magnitudes: &[u32],
    chosen: &[u32],
    #[each] source: &mut Node,
    #[each] pick: &mut Pick,
) {
    let asker = segment_of(starts, item.index() as u32);
    let draw = item.index() as u32 - starts[asker];
    let query = queries[asker];
    let span = spans[asker];
    let at = if rule.method == UNIFORM && span.len > rule.fanout {
        shuffled(query.key, span.len, draw)
    } else if rule.method == UNIFORM_REPLACING {
        query.key.below(draw as u64, span.len as u64) as u32
    } else if rule.method == WEIGHTED {
        chosen[item.index()]
    } else if rule.method == WEIGHTED_REPLACING {
        let totals = within(weights, span);
        draw_by_weight(
            totals,
            within(magnitudes, span),
            &chosen[..0],
            totals[totals.len() - 1],
            query.key,
            draw,
        )
    } else if rule.method == ALL_WEIGHTED {
        upper_bound(within(positives, span), draw) as u32
    } else {
        draw
    };
    let edge = edges[(span.start + at) as usize];
    *source = Node { index: edge.source, tree: query.tree };
    *pick = Pick { id: edge.id, target: query.target, batch: query.batch };
}

/// Also returns each query's number of edges. `rule` is of these edges, and `runs` divide all the queries.
pub(super) async fn draw(
    w: &Worker,
    (edges, rule): (&Adjacency, Rule),
    queries: &Buffer<Query>,
    runs: &[usize],
) -> Result<(Drawn, Buffer<u32>)> {
    let Adjacency { offsets, edges, times, weights, positives, magnitudes, .. } = edges;
    check_len(queries.len())?;
    // SAFETY: the launch fills them.
    let (mut spans, mut counts) = unsafe { (w.output(queries.len())?, w.output(queries.len())?) };
    let count = w.cached(count_edges::load(w.device())).await?;
    let to_spans = Output::overwrite(&mut spans);
    let to_counts = Output::overwrite(&mut counts);
    count.launch(w.queue(), rule, offsets, times, positives, queries, to_spans, to_counts)?;
    let starts = w.offsets(&counts)?;
    let bounds = w.values_at(&starts, runs)?.await?;
    let total = bounds[bounds.len() - 1];
    check_len(total)?;

    // SAFETY: the launches fill them, and `choose_by_weight` reads only what it has written.
    let (mut chosen, mut sources, mut picks) = unsafe {
        (w.output(if rule.method == WEIGHTED { total } else { 0 })?, w.output(total)?, w.output(total)?)
    };
    if !chosen.is_empty() {
        let choose = w.cached(choose_by_weight::load(w.device())).await?;
        choose.launch(w.queue(), weights, magnitudes, queries, &spans, &starts, &mut chosen)?;
    }
    w.cached(draw_edges::load(w.device())).await?.launch(
        w.queue(),
        rule,
        queries,
        &spans,
        &starts,
        edges,
        weights,
        positives,
        magnitudes,
        &chosen,
        Output::overwrite(&mut sources),
        Output::overwrite(&mut picks),
    )?;
    Ok((Drawn { sources, picks, bounds }, counts))
}

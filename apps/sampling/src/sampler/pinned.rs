//! Draws from the rows that are in pinned memory. The host runs the kernels' own helpers, so it draws the same edges, and only those
//! cross the link.

use bytemuck::Zeroable;
use wakeline_core::host::map_parallel;
use wakeline_core::{Buffer, Result};
use wakeline_formats::host_memory::{parts, with_room};

use super::draw::{place_of_draw, span_and_count};
use super::types::{Query, Rule, Span, WEIGHTED, within};
use super::weights::choose;
use crate::graph::{Edge, HostRows, Rows};
use crate::steps::{Worker, check_len};

/// Enough to be worth waking a thread for.
pub(super) const QUERIES_A_TASK: usize = 1024;

/// For each query its span in a list of drawn edges, which is empty unless its row is pinned, and that list. `None` if no row is.
pub(super) async fn draw_on_host(
    w: &Worker,
    pinned: &Rows,
    rule: Rule,
    queries: &Buffer<Query>,
) -> Result<Option<(Buffer<Span>, Buffer<Edge>)>> {
    if pinned.targets() == 0 {
        return Ok(None);
    }
    let queue = w.queue();
    let queries = queue.download(queries)?.await?;
    let (spans, edges) = pinned.on_host(queue, "draw", move |rows| draw_all(rows, rule, &queries))?.await?;
    Ok(Some((queue.upload_new(spans)?, queue.upload_new(edges)?)))
}

fn draw_all(rows: HostRows<'_>, rule: Rule, queries: &[Query]) -> Result<(Vec<Span>, Vec<Edge>)> {
    let rule = Rule { first_row: rows.first, ..rule };
    let count = |&query: &Query| span_and_count(rule, rows.offsets, rows.times, rows.positives, query);
    let counted =
        map_parallel(queries.chunks(QUERIES_A_TASK), |task| task.iter().map(count).collect::<Vec<_>>());
    let task_lens: Vec<usize> =
        counted.iter().map(|task| task.iter().map(|&(_, count)| count as usize).sum()).collect();
    let total = task_lens.iter().sum();
    check_len(total)?;

    let mut edges = with_room(total)?;
    edges.resize(total, Edge::zeroed());
    let tasks = queries.chunks(QUERIES_A_TASK).zip(&counted).zip(parts(&mut edges, task_lens.into_iter()));
    map_parallel(tasks, |((queries, counted), edges)| {
        let outputs = parts(edges, counted.iter().map(|&(_, count)| count as usize));
        let mut places = Vec::new();
        for ((query, &(span, _)), out) in queries.iter().zip(counted).zip(outputs) {
            places.resize(out.len(), 0);
            draw_places(rows, rule, query, span, &mut places);
            for (edge, &place) in out.iter_mut().zip(&places) {
                *edge = rows.edges[(span.start + place) as usize];
            }
        }
    });

    let mut spans = Vec::with_capacity(queries.len());
    let mut start = 0;
    for &(_, len) in counted.iter().flatten() {
        spans.push(Span { start, len });
        start += len;
    }
    Ok((spans, edges))
}

/// Fills `places` with those in `span` of a query's draws.
fn draw_places(rows: HostRows<'_>, rule: Rule, query: &Query, span: Span, places: &mut [u32]) {
    let HostRows { weights, positives, magnitudes, .. } = rows;
    if rule.method != WEIGHTED {
        for (draw, place) in (0..).zip(places) {
            *place = place_of_draw(rule, query.key, span, draw, weights, positives, magnitudes);
        }
    } else if !places.is_empty() {
        choose(within(weights, span), within(magnitudes, span), query.key, places);
    }
}

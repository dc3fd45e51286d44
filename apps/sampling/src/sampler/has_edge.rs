//! Asks the owners whether pairs of nodes are edges.

use wakeline_core::host::map_parallel;
use wakeline_core::lang::*;
use wakeline_core::{Output, Result};

use super::pinned::QUERIES_A_TASK;
use super::types::{Span, within};
use crate::graph::{Adjacency, Edge, HostRows, Rows};
use crate::questions::{ask, run_of};
use crate::steps::Worker;

/// Whether a pair of a source and a target is an edge of these rows.
#[helper]
fn is_edge(first_row: u32, offsets: &[u32], edges: &[Edge], pair: [u32; 2]) -> bool {
    let [source, target] = pair;
    let row = within(edges, Span::of_row(offsets, target - first_row));
    let mut low = 0;
    let mut high = row.len();
    while low < high {
        let middle = (low + high) / 2;
        if row[middle].sorted_source < source {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low < row.len() && row[low].sorted_source == source
}

#[kernel]
pub(super) fn has_edge(
    _: Item,
    first_row: u32,
    offsets: &[u32],
    edges: &[Edge],
    #[each] pair: &[u32; 2],
    #[each] answer: &mut u8,
) {
    *answer = u8::from(is_edge(first_row, offsets, edges, *pair));
}

/// For pairs of a source's index and a target's. It is a collective.
pub(crate) async fn are_edges(w: &Worker, edges: &Adjacency, pairs: Vec<[u32; 2]>) -> Result<Vec<bool>> {
    let Adjacency { bounds, resident, pinned, .. } = edges;
    let (asked, askers) =
        ask(&w.comm, pairs, |pair| run_of(&bounds[..bounds.len() - 1], pair[1] as usize)).await?;
    let for_host = (!pinned.edges.is_empty()).then(|| asked.clone());
    let asked = w.queue().upload_new(asked)?;
    // SAFETY: the launch fills it.
    let mut answers = unsafe { w.output(asked.len()) }?;
    let kernel = w.cached(has_edge::load(w.device())).await?;
    let Rows { first, offsets, edges, .. } = resident;
    kernel.launch(w.queue(), *first as u32, offsets, edges, &asked, Output::overwrite(&mut answers))?;
    let mut answers = w.queue().download(&answers)?.await?.to_vec();
    if let Some(pairs) = for_host {
        let add_pinned = move |rows: HostRows<'_>| {
            map_parallel(
                pairs.chunks(QUERIES_A_TASK).zip(answers.chunks_mut(QUERIES_A_TASK)),
                |(pairs, answers)| {
                    for (&pair, answer) in pairs.iter().zip(answers) {
                        *answer |= u8::from(is_edge(rows.first, rows.offsets, rows.edges, pair));
                    }
                },
            );
            Ok(answers)
        };
        answers = pinned.on_host(w.queue(), "look for edges", add_pinned)?.await?;
    }
    Ok(askers.reply(&w.comm, answers).await?.into_iter().map(|answer| answer != 0).collect())
}

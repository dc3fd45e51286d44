//! Asks the owners whether pairs of nodes are edges.

use wakeline_core::lang::*;
use wakeline_core::{Output, Result};

use super::types::{Span, within};
use crate::graph::{Adjacency, Edge};
use crate::questions::{ask, run_of};
use crate::steps::Worker;

#[kernel]
pub(super) fn has_edge(
    _: Item,
    first_row: u32,
    offsets: &[u32],
    edges: &[Edge],
    #[each] pair: &[u32; 2],
    #[each] answer: &mut u8,
) {
    let [source, target] = *pair;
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
    *answer = u8::from(low < row.len() && row[low].sorted_source == source);
}

/// For pairs of a source's index and a target's. It is a collective.
pub(crate) async fn are_edges(w: &Worker, edges: &Adjacency, pairs: Vec<[u32; 2]>) -> Result<Vec<bool>> {
    let Adjacency { bounds, offsets, edges, .. } = edges;
    let (asked, askers) =
        ask(&w.comm, pairs, |pair| run_of(&bounds[..bounds.len() - 1], pair[1] as usize)).await?;
    let asked = w.queue().upload_new(asked)?;
    let first_row = bounds[w.comm.rank()] as u32;
    // SAFETY: the launch fills it.
    let mut answers = unsafe { w.output(asked.len()) }?;
    let kernel = w.cached(has_edge::load(w.device())).await?;
    kernel.launch(w.queue(), first_row, offsets, edges, &asked, Output::overwrite(&mut answers))?;
    let answers = w.queue().download(&answers)?.await?.to_vec();
    Ok(askers.reply(&w.comm, answers).await?.into_iter().map(|answer| answer != 0).collect())
}

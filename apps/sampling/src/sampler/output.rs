//! Lays a group's nodes and edges out by batch, in PyG's types.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::types::{Node, Pick, Tree};
use crate::steps::{Segmented, Worker, bounds_of, lens_of};

/// One hop's edges of one type, with the positions of their sources.
pub(super) struct Hop {
    pub(super) picks: Segmented<Pick>,
    pub(super) sources: Buffer<u32>,
}

/// All batches' nodes of one type, end to end.
pub(crate) struct GroupNodes {
    pub(crate) indices: Buffer<u32>,
    /// The same, as `i64`.
    pub(crate) wide: Buffer<i64>,
    pub(crate) subgraphs: Option<Buffer<i64>>,
    /// By batch, and then by hop.
    pub(crate) counts: Vec<Vec<usize>>,
}

/// The same for edges.
pub(crate) struct GroupEdges {
    pub(crate) edge_index: Buffer<i64>,
    pub(crate) e_id: Buffer<i64>,
    pub(crate) counts: Vec<Vec<usize>>,
}

/// `subgraphs` is empty if they are not wanted.
#[kernel]
pub(super) fn write_nodes(
    item: Item,
    trees: &[Tree],
    #[each] node: &Node,
    #[each] index: &mut u32,
    #[each] n_id: &mut i64,
    subgraphs: &[Relaxed<i64>],
) {
    let node = *node;
    *index = node.index;
    *n_id = i64::from(node.index);
    if item.index() < subgraphs.len() {
        subgraphs[item.index()].store(i64::from(trees[node.tree as usize].number));
    }
}

/// `sizes` are the batches' numbers of nodes before the seeds, after them, and after each hop.
pub(super) async fn nodes(
    w: &Worker,
    nodes: Segmented<Node>,
    sizes: &[Vec<usize>],
    trees: &Buffer<Tree>,
    is_disjoint: bool,
) -> Result<GroupNodes> {
    let len = nodes.len();
    let counts = (0..sizes[0].len())
        .map(|batch| sizes.windows(2).map(|pair| pair[1][batch] - pair[0][batch]).collect())
        .collect();
    // SAFETY: the launch fills them.
    let (mut indices, mut wide, mut subgraphs) =
        unsafe { (w.output(len)?, w.output(len)?, w.output(if is_disjoint { len } else { 0 })?) };
    w.cached(write_nodes::load(w.device())).await?.launch(
        w.queue(),
        trees,
        nodes.view()?,
        Output::overwrite(&mut indices),
        Output::overwrite(&mut wide),
        Output::overwrite(&mut subgraphs),
    )?;
    Ok(GroupNodes { indices, wide, subgraphs: is_disjoint.then_some(subgraphs), counts })
}

/// Moves one hop's edges to their batches. `table` has, for each batch: how far its edges move, where it starts, and its edges.
#[kernel]
pub(super) fn write_edges(
    item: Item,
    table: &[[u64; 3]],
    #[each] pick: &Pick,
    #[each] source: &u32,
    edge_index: &[Relaxed<i64>],
    e_id: &[Relaxed<i64>],
) {
    let pick = *pick;
    let source = *source;
    let [shift, start, len] = table[pick.batch as usize];
    let at = item.index() as u64 + shift;
    e_id[at as usize].store(pick.id as i64);
    edge_index[(at + start) as usize].store(i64::from(source));
    edge_index[(at + start + len) as usize].store(i64::from(pick.target));
}

/// Every hop has this many segments, and a pick's batch is its segment.
pub(super) async fn edges(w: &Worker, hops: Vec<Hop>, batches: usize) -> Result<GroupEdges> {
    let lens: Vec<_> = hops.iter().map(|hop| lens_of(&hop.picks.bounds)).collect();
    let counts: Vec<Vec<_>> =
        (0..batches).map(|batch| lens.iter().map(|lens| lens[batch]).collect()).collect();
    let starts = bounds_of(counts.iter().map(|counts| counts.iter().sum()));
    let mut ends = starts.clone();
    // SAFETY: the tables give each edge its own place, so all hops together fill these.
    let (mut edge_index, mut e_id) = unsafe { (w.output(2 * starts[batches])?, w.output(starts[batches])?) };
    let kernel = w.cached(write_edges::load(w.device())).await?;
    for (Hop { picks, sources }, lens) in hops.iter().zip(lens) {
        let row = |batch: usize| {
            [ends[batch] - picks.bounds[batch], starts[batch], starts[batch + 1] - starts[batch]]
                .map(|word| word as u64)
        };
        let table = w.queue().upload_new((0..batches).map(row).collect::<Vec<_>>())?;
        kernel.launch(w.queue(), &table, picks.view()?, sources, &mut edge_index, &mut e_id)?;
        ends.iter_mut().zip(lens).for_each(|(end, len)| *end += len);
    }
    Ok(GroupEdges { edge_index, e_id, counts })
}

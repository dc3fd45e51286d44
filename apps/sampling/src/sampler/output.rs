//! Lays a group's nodes and edges out by batch, in PyG's types.

use rayon::prelude::*;
use wakeline_core::{Arg, Buffer, HostArgs, Result, args};

use super::source;
use super::types::{Node, Pick, Tree};
use crate::steps::{Segmented, Step, Worker, bounds_of, for_each, lens_of};

pub(super) const EDGES: Step = Step("write_edges", source!("output"), write_edges);
pub(super) const NODES: Step = Step("write_nodes", source!("output"), write_nodes);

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

/// `sizes` are the batches' numbers of nodes before the seeds, after them, and after each hop.
///
/// # Safety
///
/// Every node's tree is among `trees`.
pub(super) async unsafe fn nodes(
    w: &Worker,
    nodes: Segmented<Node>,
    sizes: &[Vec<usize>],
    trees: &Buffer<Tree>,
    is_disjoint: bool,
) -> Result<GroupNodes> {
    let (n, counts) = (
        nodes.len(),
        (0..sizes[0].len())
            .map(|batch| sizes.windows(2).map(|pair| pair[1][batch] - pair[0][batch]).collect())
            .collect(),
    );
    // SAFETY: the arguments match `output.cl`, which fills the outputs that are not empty.
    unsafe {
        let (mut indices, mut wide, mut subgraphs) =
            (w.output(n)?, w.output(n)?, w.output(if is_disjoint { n } else { 0 })?);
        let (to_indices, to_wide, to_subgraphs) =
            (Arg::overwrite(&mut indices), Arg::overwrite(&mut wide), Arg::overwrite(&mut subgraphs));
        w.each(
            &NODES,
            n,
            args![nodes.view()?, trees, to_indices, to_wide, to_subgraphs, u32::from(is_disjoint)],
        )
        .await?;
        Ok(GroupNodes { indices, wide, subgraphs: is_disjoint.then_some(subgraphs), counts })
    }
}

/// # Safety
///
/// Every hop has this many segments and a source for each pick, and a pick's batch is its segment.
pub(super) async unsafe fn edges(w: &Worker, hops: Vec<Hop>, batches: usize) -> Result<GroupEdges> {
    let lens: Vec<_> = hops.iter().map(|hop| lens_of(&hop.picks.bounds)).collect();
    let counts: Vec<Vec<_>> =
        (0..batches).map(|batch| lens.iter().map(|lens| lens[batch]).collect()).collect();
    let starts = bounds_of(counts.iter().map(|counts| counts.iter().sum()));
    // SAFETY: the arguments match `output.cl`. The tables give each edge its own place, and all hops together fill the outputs.
    unsafe {
        let (mut edge_index, mut e_id, mut ends) =
            (w.output(2 * starts[batches])?, w.output(starts[batches])?, starts.clone());
        for (Hop { picks, sources }, lens) in hops.iter().zip(lens) {
            let row = |batch: usize| {
                [ends[batch] - picks.bounds[batch], starts[batch], starts[batch + 1] - starts[batch]]
                    .map(|word| word as u64)
            };
            let table = w.queue().upload_new((0..batches).map(row).collect::<Vec<_>>())?;
            w.each(&EDGES, picks.len(), args![&picks.items, sources, &table, &mut edge_index, &mut e_id])
                .await?;
            ends.iter_mut().zip(lens).for_each(|(end, len)| *end += len);
        }
        Ok(GroupEdges { edge_index, e_id, counts })
    }
}

fn write_edges(args: &mut HostArgs<'_>) {
    let (picks, sources, table) = (args.read::<Pick>(), args.read::<u32>(), args.read::<[u64; 3]>());
    let (edge_index, e_id) = (args.write::<i64>(), args.write::<i64>());
    for (at, (pick, &source)) in picks.iter().zip(sources).enumerate() {
        let [shift, start, len] = table[pick.batch as usize].map(|word| word as usize);
        e_id[at + shift] = pick.id as i64;
        (edge_index[at + shift + start], edge_index[at + shift + start + len]) =
            (source.into(), pick.target.into());
    }
}

fn write_nodes(args: &mut HostArgs<'_>) {
    let (nodes, trees, indices, wide) =
        (args.read::<Node>(), args.read::<Tree>(), args.write::<u32>(), args.write::<i64>());
    for_each((nodes, indices, wide).into_par_iter(), |(_, (node, index, wide))| {
        (*index, *wide) = (node.index, node.index.into())
    });
    args.write::<i64>()
        .iter_mut()
        .zip(nodes)
        .for_each(|(subgraph, node)| *subgraph = trees[node.tree as usize].number.into());
}

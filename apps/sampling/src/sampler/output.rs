//! Lays a group's nodes and edges out by batch, in PyG's types.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Pinned, Request, Result};

use super::hops::{Draw, Sampled};
use super::roots::{RootBuffers, Roots};
use super::types::{Node, Pick, Tree};
use crate::Options;
use crate::graph::Store;
use crate::steps::{Worker, bounds_of, lens_of, total_on_host};

/// Each list is by type.
pub(crate) struct Group {
    pub(crate) nodes: Vec<GroupNodes>,
    pub(crate) edges: Vec<GroupEdges>,
    /// Each seed's position in its batch.
    pub(crate) seed_numbers: Vec<Request<Pinned<u32>>>,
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

/// `bounds` are those of each of the steps.
pub(super) async fn lay_out(
    w: &Worker,
    (graph, options): (&Store, &Options),
    (roots, buffers): (&Roots, &RootBuffers),
    sampled: &Sampled,
    bounds: &[Vec<usize>],
) -> Result<Group> {
    let (of_seeds, of_draws) = bounds.split_at(graph.nodes.len());
    let (of_draws, _) = of_draws.as_chunks::<2>();
    let edge_types = graph.edges.len();
    let mut group = Group { nodes: Vec::new(), edges: Vec::new(), seed_numbers: Vec::new() };
    for (node_type, list) in sampled.nodes.iter().enumerate() {
        let mut counts = vec![vec![0; 1 + options.hops()]; roots.batches];
        let is_own = |&(draw, _): &(usize, _)| graph.edges[draw % edge_types].types[0] == node_type;
        let rings = of_draws
            .iter()
            .enumerate()
            .filter(is_own)
            .map(|(draw, [_, added])| (1 + draw / edge_types, added));
        for (ring, added) in rings.chain([(0, &of_seeds[node_type])]) {
            counts.iter_mut().zip(lens_of(added)).for_each(|(own, len)| own[ring] += len);
        }
        group.nodes.push(nodes(w, list, counts, &buffers.trees, options.is_disjoint()).await?);
    }
    for edge_type in 0..edge_types {
        let all = sampled.draws.iter().zip(of_draws).map(|(draw, [edges, _])| (draw, &edges[..]));
        let hops: Vec<_> = all.skip(edge_type).step_by(edge_types).collect();
        group.edges.push(edges(w, &hops, roots.batches).await?);
    }
    for (numbers, seeds) in sampled.seed_numbers.iter().zip(&roots.seeds) {
        group.seed_numbers.push(w.queue().download(numbers.slice(..seeds.nodes.len())?)?);
    }
    Ok(group)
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

async fn nodes(
    w: &Worker,
    nodes: &Buffer<Node>,
    counts: Vec<Vec<usize>>,
    trees: &Buffer<Tree>,
    is_disjoint: bool,
) -> Result<GroupNodes> {
    let len = counts.iter().flatten().sum();
    // SAFETY: the launch fills them.
    let (mut indices, mut wide, mut subgraphs) =
        unsafe { (w.output(len)?, w.output(len)?, w.output(if is_disjoint { len } else { 0 })?) };
    w.cached(write_nodes::load(w.device())).await?.launch(
        w.queue(),
        trees,
        nodes.slice(..len)?,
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

/// Each hop's edges come with the bounds of their batches.
async fn edges(w: &Worker, hops: &[(&Draw, &[usize])], batches: usize) -> Result<GroupEdges> {
    let lens: Vec<_> = hops.iter().map(|(_, bounds)| lens_of(bounds)).collect();
    let counts: Vec<Vec<_>> =
        (0..batches).map(|batch| lens.iter().map(|lens| lens[batch]).collect()).collect();
    let starts = bounds_of(counts.iter().map(|counts| counts.iter().sum()));
    let mut ends = starts.clone();
    // SAFETY: the tables give each edge its own place, so all hops together fill these.
    let (mut edge_index, mut e_id) = unsafe { (w.output(2 * starts[batches])?, w.output(starts[batches])?) };
    let kernel = w.cached(write_edges::load(w.device())).await?;
    for ((Draw { picks, sources }, bounds), lens) in hops.iter().zip(lens) {
        let row = |batch: usize| {
            [ends[batch] - bounds[batch], starts[batch], starts[batch + 1] - starts[batch]]
                .map(|word| word as u64)
        };
        let table = w.queue().upload_new((0..batches).map(row).collect::<Vec<_>>())?;
        let len = total_on_host(bounds);
        kernel.launch(
            w.queue(),
            &table,
            picks.slice(..len)?,
            sources.slice(..len)?,
            &mut edge_index,
            &mut e_id,
        )?;
        ends.iter_mut().zip(lens).for_each(|(end, len)| *end += len);
    }
    Ok(GroupEdges { edge_index, e_id, counts })
}

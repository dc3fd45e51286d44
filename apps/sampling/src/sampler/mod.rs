//! Samples a group of batches, with one launch of each step for all of them.

mod draw;
mod frontier;
mod has_edge;
mod output;
mod types;

use wakeline_core::Result;

use crate::Options;
use crate::graph::Store;
use crate::steps::{Segmented, Step, Worker, bounds_of, lens_of};
pub(crate) use has_edge::are_edges;
use output::Hop;
pub(crate) use output::{GroupEdges, GroupNodes};
use types::Rule;
pub(crate) use types::{Node, Tree};

macro_rules! source {
    ($name:literal) => {
        concat!(include_str!("kernels/types.cl"), include_str!(concat!("kernels/", $name, ".cl")))
    };
}
use source;

pub(crate) const STEPS: [&Step; 8] = [
    &frontier::QUERIES,
    &frontier::UNROUTE,
    &draw::COUNT,
    &draw::CHOOSE,
    &draw::DRAW,
    &has_edge::HAS_EDGE,
    &output::EDGES,
    &output::NODES,
];

/// Where the batches of a group begin.
pub(crate) struct Roots {
    pub(crate) batches: usize,
    pub(crate) trees: Vec<Tree>,
    /// By node type, and then by batch. They may repeat.
    pub(crate) seeds: Vec<Vec<Vec<Node>>>,
}

/// Each list is by type.
pub(crate) struct Group {
    pub(crate) nodes: Vec<GroupNodes>,
    pub(crate) edges: Vec<GroupEdges>,
    /// Each seed's position in its batch.
    pub(crate) seed_numbers: Vec<Vec<u32>>,
}

/// Loads the steps that every group takes, so that no epoch waits for them.
pub(crate) async fn compile(w: &Worker) -> Result<()> {
    let usual = [&frontier::QUERIES, &draw::COUNT, &draw::DRAW, &output::EDGES, &output::NODES];
    futures::future::try_join_all(usual.into_iter().chain(crate::steps::NUMBERING).map(|step| w.load(step)))
        .await
        .map(drop)
}

/// It is a collective, in which the ranks may have different batches.
pub(crate) async fn sample(w: &Worker, graph: &Store, options: &Options, roots: Roots) -> Result<Group> {
    let Roots { batches, trees, seeds } = roots;
    assert!(seeds.iter().flatten().flatten().all(|seed| (seed.tree as usize) < trees.len()));
    let (trees, mut nodes, mut numbers) = (w.queue().upload_new(trees)?, Vec::new(), Vec::new());
    for seeds in seeds {
        let (mut own, all) = (Segmented::empty(w, batches)?, w.queue().upload_new(seeds.concat())?);
        numbers.push(
            w.queue().download(
                &w.number(&mut own, (&all).into(), &bounds_of(seeds.iter().map(Vec::len))).await?,
            )?,
        );
        nodes.push(own);
    }

    // A hop's frontier is what the hop before it added.
    let mut sizes: Vec<_> = nodes.iter().map(|own| vec![vec![0; batches], lens_of(&own.bounds)]).collect();
    let mut hops: Vec<Vec<Hop>> = graph.edges.iter().map(|_| Vec::new()).collect();
    for hop in 0..options.hops() {
        for (edge_type, edges) in graph.edges.iter().enumerate() {
            let ([from, to], fanout) = (edges.types, options.fanout(hop, edge_type));
            if fanout == Some(0) {
                hops[edge_type].push(Hop {
                    picks: Segmented::empty(w, batches)?,
                    sources: w.queue().device().alloc(0)?,
                });
                continue;
            }
            let (range, stage) =
                ([&sizes[to][hop][..], &sizes[to][hop + 1]], (hop as u64) << 32 | edge_type as u64);
            // SAFETY: the seeds' trees have been checked, and every other node has that of its query.
            let queries = unsafe { frontier::queries(w, (&nodes[to], &trees), range, stage) }.await?;
            let drawn =
                frontier::expand(w, (edges, Rule::new(edges, w.host.comm.rank(), fanout, options)), queries)
                    .await?;
            let sources = w.number(&mut nodes[from], (&drawn.sources).into(), &drawn.bounds).await?;
            hops[edge_type]
                .push(Hop { picks: Segmented { items: drawn.picks, bounds: drawn.bounds }, sources });
        }
        sizes.iter_mut().zip(&nodes).for_each(|(sizes, own)| sizes.push(lens_of(&own.bounds)));
    }

    let mut group = Group { nodes: Vec::new(), edges: Vec::new(), seed_numbers: Vec::new() };
    for own in hops {
        // SAFETY: a pick has the batch of its query, and the picks are in the order of the queries.
        group.edges.push(unsafe { output::edges(w, own, batches) }.await?);
    }
    for ((own, sizes), numbers) in nodes.into_iter().zip(sizes).zip(numbers) {
        // SAFETY: as for the queries.
        group.nodes.push(unsafe { output::nodes(w, own, &sizes, &trees, options.is_disjoint()) }.await?);
        group.seed_numbers.push(numbers.await?.to_vec());
    }
    Ok(group)
}

//! Samples a group of batches, with one launch of each step for all of them.

mod draw;
mod frontier;
mod has_edge;
mod output;
mod pinned;
mod types;
mod weights;

use futures::future::{try_join, try_join5};
use wakeline_core::{Kernel, Result};

use crate::Options;
use crate::graph::Store;
use crate::steps::{Segmented, Worker, bounds_of, lens_of};
pub(crate) use has_edge::are_edges;
use output::Hop;
pub(crate) use output::{GroupEdges, GroupNodes};
use types::Rule;
pub(crate) use types::{Node, Tree};

pub(crate) fn kernels() -> [Result<Kernel>; 8] {
    [
        frontier::make_queries::definition(),
        frontier::unroute::definition(),
        draw::count_edges::definition(),
        draw::draw_edges::definition(),
        weights::choose_by_weight::definition(),
        has_edge::has_edge::definition(),
        output::write_edges::definition(),
        output::write_nodes::definition(),
    ]
}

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

/// Loads the kernels that every group takes, so that no epoch waits for them.
pub(crate) async fn compile(w: &Worker) -> Result<()> {
    let usual = try_join5(
        w.cached(frontier::make_queries::load(w.device())),
        w.cached(draw::count_edges::load(w.device())),
        w.cached(draw::draw_edges::load(w.device())),
        w.cached(output::write_edges::load(w.device())),
        w.cached(output::write_nodes::load(w.device())),
    );
    try_join(usual, w.numbering::<Node>()).await?;
    if !w.is_alone() {
        try_join(w.routing(), w.cached(frontier::unroute::load(w.device()))).await?;
    }
    Ok(())
}

/// It is a collective, in which the ranks may have different batches.
pub(crate) async fn sample(w: &Worker, graph: &Store, options: &Options, roots: Roots) -> Result<Group> {
    let Roots { batches, trees, seeds } = roots;
    let trees = w.queue().upload_new(trees)?;
    let mut nodes = Vec::new();
    let mut numbers = Vec::new();
    for seeds in seeds {
        let mut own = Segmented::empty(w, batches)?;
        let all = w.queue().upload_new(seeds.concat())?;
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
            let [from, to] = edges.types;
            let fanout = options.fanout(hop, edge_type);
            if fanout == Some(0) {
                hops[edge_type].push(Hop {
                    picks: Segmented::empty(w, batches)?,
                    sources: w.queue().device().alloc(0)?,
                });
                continue;
            }
            let range = [&sizes[to][hop][..], &sizes[to][hop + 1]];
            let stage = (hop as u64) << 32 | edge_type as u64;
            let queries = frontier::queries(w, (&nodes[to], &trees), range, stage).await?;
            let drawn = frontier::expand(w, (edges, Rule::new(edges, fanout, options)), queries).await?;
            let sources = w.number(&mut nodes[from], (&drawn.sources).into(), &drawn.bounds).await?;
            hops[edge_type]
                .push(Hop { picks: Segmented { items: drawn.picks, bounds: drawn.bounds }, sources });
        }
        sizes.iter_mut().zip(&nodes).for_each(|(sizes, own)| sizes.push(lens_of(&own.bounds)));
    }

    let mut group = Group { nodes: Vec::new(), edges: Vec::new(), seed_numbers: Vec::new() };
    for own in hops {
        group.edges.push(output::edges(w, own, batches).await?);
    }
    for ((own, sizes), numbers) in nodes.into_iter().zip(sizes).zip(numbers) {
        group.nodes.push(output::nodes(w, own, &sizes, &trees, options.is_disjoint()).await?);
        group.seed_numbers.push(numbers.await?.to_vec());
    }
    Ok(group)
}

//! The steps from a group's seeds to its nodes and edges. They wait for the host only where a [`Room`] is exact.

use wakeline_core::{Buffer, Result};

use super::frontier::{self, Frontier};
use super::roots::RootBuffers;
use super::types::{Node, Pick, Rule};
use crate::Options;
use crate::graph::Store;
use crate::steps::{Bounds, Room, Segmented, Worker};

/// A group on the device, before it is laid out by batch. The lists of nodes and of seeds are by type.
pub(super) struct Sampled {
    pub(super) nodes: Vec<Buffer<Node>>,
    /// Each seed's position in its batch.
    pub(super) seed_numbers: Vec<Buffer<u32>>,
    /// In order of hop, and then of edge type.
    pub(super) draws: Vec<Draw>,
    /// The bounds of what each *step* added: the seeds of each type, and then each draw's edges and its new nodes.
    pub(super) steps: Vec<Bounds>,
}

/// One hop's edges of one type, with the positions of their sources.
pub(super) struct Draw {
    pub(super) picks: Buffer<Pick>,
    pub(super) sources: Buffer<u32>,
}

/// `room_of` takes a step's number. It is a collective, in which the ranks may have different batches.
pub(super) async fn sample(
    w: &Worker,
    (graph, options): (&Store, &Options),
    roots: &RootBuffers,
    room_of: impl Fn(usize) -> Room,
) -> Result<Sampled> {
    let none = Bounds::empty(w, roots.batches)?;
    let mut steps = Vec::new();
    let mut nodes = Vec::new();
    let mut seed_numbers = Vec::new();
    let mut frontiers = Vec::new();
    for seeds in &roots.seeds {
        let mut own = Segmented { items: w.device().alloc(0)?, bounds: none.clone() };
        let (numbers, added) =
            w.number(&mut own, (seeds.view()?, &seeds.bounds), room_of(steps.len())).await?;
        frontiers.push(Frontier { earlier: none.clone(), runs: added.clone() });
        steps.push(added);
        seed_numbers.push(numbers);
        nodes.push(own);
    }

    let mut draws = Vec::new();
    for hop in 0..options.hops() {
        let begin = |own: &Segmented<Node>| Frontier { earlier: own.bounds.clone(), runs: none.clone() };
        let mut next: Vec<_> = nodes.iter().map(begin).collect();
        for (edge_type, edges) in graph.edges.iter().enumerate() {
            let [from, to] = edges.types;
            let fanout = options.fanout(hop, edge_type);
            if fanout == Some(0) {
                draws.push(Draw { picks: w.device().alloc(0)?, sources: w.device().alloc(0)? });
                steps.extend([none.clone(), none.clone()]);
                continue;
            }
            let stage = (hop as u64) << 32 | edge_type as u64;
            let rule = Rule::new(edges, fanout, options);
            let queries = frontier::queries(w, (&nodes[to], &roots.trees), &frontiers[to], stage).await?;
            let drawn = frontier::expand(w, (edges, rule), queries, room_of(steps.len())).await?;
            let candidates = ((&drawn.sources).into(), &drawn.bounds);
            let (sources, added) = w.number(&mut nodes[from], candidates, room_of(steps.len() + 1)).await?;
            next[from].runs = next[from].runs.plus(w, &added).await?;
            draws.push(Draw { picks: drawn.picks, sources });
            steps.extend([drawn.bounds, added]);
        }
        frontiers = next;
    }
    Ok(Sampled { nodes: nodes.into_iter().map(|own| own.items).collect(), seed_numbers, draws, steps })
}

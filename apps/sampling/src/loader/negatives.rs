//! Draws pairs of nodes that are not edges.

use wakeline_algorithms::Random;
use wakeline_core::{Error, Result};

use super::seeds::Seed;
use crate::graph::Store;
use crate::sampler::are_edges;
use crate::steps::Worker;

/// Each round tries twice as many pairs for a negative that is still open, which makes 4,095 in all.
const ROUNDS: u32 = 12;

/// How many negatives each link gets, and of what kind. They are uniform among the pairs that are not edges of the links' type, at any
/// time, and do not join a node to itself. Each has its link's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Negatives {
    /// Both ends are drawn, as in PyG's binary mode.
    Pairs(usize),
    /// They keep the link's source, as in PyG's triplet mode.
    Targets(usize),
}

impl Negatives {
    pub(super) fn count(self) -> usize {
        let (Self::Pairs(count) | Self::Targets(count)) = self;
        count
    }

    /// A negative for each link here, which is the first of its stream's pairs that will do. It is a collective.
    pub(super) async fn draw(
        self,
        w: &Worker,
        graph: &Store,
        edge_type: usize,
        links: Vec<(Seed, Random)>,
    ) -> Result<Vec<Seed>> {
        let edges = &graph.edges[edge_type];
        let [sources, targets] = edges.types.map(|node_type| graph.nodes[node_type].count as u64);
        let pair = |at: usize, attempt: u64| {
            let (link, stream) = links[at];
            let source = if matches!(self, Self::Pairs(_)) {
                stream.below(2 * attempt, sources) as u32
            } else {
                link.ends[0]
            };
            [source, stream.below(2 * attempt + 1, targets) as u32]
        };
        let (mut found, mut open): (Vec<_>, Vec<_>) =
            links.iter().enumerate().map(|(at, link)| (link.0, at)).unzip();
        for round in 0..ROUNDS {
            let attempts = 1 << round;
            let mut pairs = Vec::new();
            for &at in &open {
                pairs.extend((attempts..2 * attempts).map(|attempt| pair(at, attempt as u64)));
            }
            let are_true = are_edges(w, edges, pairs.clone()).await?;
            let mut tried = pairs.chunks(attempts).zip(are_true.chunks(attempts));
            open.retain(|&at| {
                let (pairs, are_true) = tried.next().expect("each has been tried");
                let will_do = |&(pair, &is_true): &(&[u32; 2], &bool)| {
                    !is_true && (pair[0] != pair[1] || edges.types[0] != edges.types[1])
                };
                pairs.iter().zip(are_true).find(will_do).map(|(&pair, _)| found[at].ends = pair).is_none()
            });
            if if w.is_alone() {
                open.is_empty()
            } else {
                w.comm.least_value(open.first().map(|_| 0)).await?.is_none()
            } {
                return Ok(found);
            }
        }
        let attempts = (1 << ROUNDS) - 1;
        Err(Error::Data(format!(
            "no negative was found for a link in {attempts} draws: nearly every pair that it could have is an edge"
        )))
    }
}

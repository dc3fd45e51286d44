//! Building a graph: in one piece or many, from the host, the device or a file, and with rows in pinned memory.

use wakeline::Result;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline_sampling::{Edges, Graph, Loader, Negatives, Nodes, Options, Seeds, Temporal};
use wakeline_tests::Random;

use crate::{epoch, on_the_cpu, share};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    /// With ids that are in no order, and repeat.
    Weighted,
    Temporal,
    /// With ids of nodes that have gaps, some small and some large.
    Gapped,
}

/// The hashes of each kind's batches. A training run is to repeat after an upgrade.
const HASHES: [(Kind, u64); 4] = [
    (Kind::Plain, 0x03da_ce8a_f40d_1d54),
    (Kind::Weighted, 0x05f3_a4ff_af23_9a32),
    (Kind::Temporal, 0x038d_fffd_5950_9a6d),
    (Kind::Gapped, 0x040e_4765_5f04_0355),
];

/// A skewed graph with repeated edges, in which one node has over a third of them.
struct Lists {
    kind: Kind,
    nodes: Vec<u64>,
    sources: Vec<u64>,
    targets: Vec<u64>,
    ids: Vec<u64>,
    weights: Vec<f64>,
    times: Vec<i64>,
}

impl Lists {
    fn new(kind: Kind, seed: u64, edges: usize) -> Self {
        let random = &mut Random::new(seed);
        let id = |index: u64| match kind {
            Kind::Gapped if index < 200 => 3 * index + 1,
            Kind::Gapped => index << 54,
            _ => index,
        };
        let nodes: Vec<_> = (0..300).map(id).collect();
        // The first half of the edges have only the first 200 nodes.
        let mut node = |edge: usize| {
            nodes[random.below(if 2 * edge < edges { 200 } else { 300 }).min(random.below(400))]
        };
        let sources = (0..edges).map(&mut node).collect();
        let targets = (0..edges).map(|edge| if edge % 8 < 3 { nodes[77] } else { node(edge) }).collect();
        let ids =
            (0..edges as u64).map(|edge| if kind == Kind::Weighted { random.bits() % 5 << 40 } else { edge });
        let ids = ids.collect();
        let mut weight = || {
            [0.0, -0.0, 1e-310, 1.0 / 3.0, 0.7, 1.0, 1e3][random.below(7)] * (1 + random.below(999)) as f64
        };
        let weights = (0..edges).map(|_| weight()).collect();
        let times = (0..edges).map(|_| (random.below(41) as i64 - 20) << 50).collect();
        Self { kind, nodes, sources, targets, ids, weights, times }
    }

    fn edges(&self, comm: &Communicator) -> Edges {
        let edges = Edges::new(share(&self.sources, comm), share(&self.targets, comm));
        match self.kind {
            Kind::Weighted => edges.ids(share(&self.ids, comm)).weights(share(&self.weights, comm)),
            Kind::Temporal => edges.times(share(&self.times, comm)),
            _ => edges,
        }
    }

    async fn graph(&self, comm: &Communicator, edges: Edges) -> Result<Graph> {
        let nodes = if self.kind == Kind::Gapped {
            Nodes::Listed(share(&self.nodes, comm))
        } else {
            Nodes::Count(300)
        };
        Graph::new(comm, vec![nodes], vec![edges]).await
    }

    /// A hash of the batches of all ranks, for some links and their negatives, in each way to draw that suits the kind.
    async fn hash(&self, comm: &Communicator, graph: &Graph) -> Result<u64> {
        let plain = Options::new([4, 2]).batch_size(4).group_batches(2).seed(3);
        let all = Options::new([-1]).batch_size(4).group_batches(2);
        let ways = match self.kind {
            Kind::Weighted => {
                vec![plain.clone().weighted(true), plain.weighted(true).replace(true), all.weighted(true)]
            }
            Kind::Temporal => vec![plain.clone().temporal(Temporal::Any), plain.temporal(Temporal::Latest)],
            Kind::Plain => vec![plain.clone(), plain.replace(true)],
            Kind::Gapped => vec![plain, all],
        };
        let mut sum = 0u64;
        for options in ways {
            let links = Seeds::links(0, share(&self.sources[..16], comm), share(&self.targets[..16], comm));
            let mut seeds = links.negatives(Negatives::Targets(1));
            if self.kind == Kind::Temporal {
                seeds = seeds.times(share(&self.times[..16], comm));
            }
            let batches = epoch(comm, &mut Loader::new(graph, seeds, options).await?, 0).await?;
            for batch in batches.iter().filter(|batch| batch.number.is_some()) {
                // FNV-1a, cut short so that the sum does not overflow.
                let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
                sum += format!("{batch:?}").bytes().fold(0xcbf2_9ce4_8422_2325, step) >> 8;
            }
        }
        Ok(comm.allreduce_values(ReduceOp::Sum, &[sum]).await?[0])
    }
}

fn usual(kind: Kind) -> Lists {
    Lists::new(kind, 7, 3000)
}

#[test]
fn each_kind_of_graph_gives_the_batches_that_it_always_has() {
    for (kind, expected) in HASHES {
        let lists = usual(kind);
        for ranks in [1, 3] {
            let job = async |comm: &Communicator| {
                lists.hash(comm, &lists.graph(comm, lists.edges(comm)).await?).await
            };
            assert_eq!(on_the_cpu(ranks, job)[0], expected, "{kind:?} on {ranks} ranks");
        }
    }
}

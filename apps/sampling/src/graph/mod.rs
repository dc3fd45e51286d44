//! A graph whose edges are divided among ranks by their targets.

mod adjacency;
mod build;
mod column;
mod input;
mod node_ids;
mod source;

use std::sync::Arc;

use futures::FutureExt;
use wakeline_algorithms::mix;
use wakeline_core::Result;
use wakeline_core::comm::Communicator;

pub(crate) use adjacency::{Adjacency, Edge, HostRows, Rows};
pub(crate) use build::kernels;
pub use input::{Edges, Nodes};
pub(crate) use node_ids::{NO_NODE, NodeIds};
pub use source::GraphSource;

/// A directed graph with any number of node and edge types, which are known by their positions. No rank holds all of it.
///
/// It never changes, and its counts need no collective. Clones are cheap.
///
/// ```
/// use wakeline_sampling::{Edges, Graph, Nodes};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// // Authors are the nodes of type 0, and papers those of type 1.
/// let nodes = vec![Nodes::Count(2), Nodes::Count(3)];
/// let writes = Edges::new(vec![0, 0, 1], vec![0, 1, 2]).between(0, 1);
/// let cites = Edges::new(vec![2], vec![0]).between(1, 1);
///
/// let graph = Graph::new(&comm, nodes, vec![writes, cites]).await?;
///
/// assert_eq!(graph.node_counts(), [2, 3]);
/// assert_eq!(graph.edge_counts(), [3, 1]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Graph(pub(crate) Arc<Store>);

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) comm: Communicator,
    pub(crate) nodes: Vec<NodeIds>,
    pub(crate) edges: Vec<Adjacency>,
}

impl Graph {
    /// Takes this rank's nodes and edges of each type. The devices number the nodes, send each edge to the owner of its target, and
    /// sort the edges. It is a collective. All ranks give the same types, and if one has bad input, all fail.
    pub fn new(
        comm: &Communicator,
        nodes: Vec<Nodes>,
        edges: Vec<Edges>,
    ) -> impl Future<Output = Result<Self>> + Send {
        async move {
            let counts =
                nodes.iter().map(|nodes| if let Nodes::Count(count) = nodes { *count } else { u64::MAX });
            let shape = counts
                .chain(edges.iter().flat_map(Edges::shape))
                .fold(nodes.len() as u64, |hash, word| mix(hash ^ word));
            comm.check_same("node counts, types, or kinds of data on their edges", shape).await?;
            let check = |(edge_type, own): (usize, &Edges)| own.check(edge_type, nodes.len(), comm.device());
            comm.agree_on_arguments(edges.iter().enumerate().try_for_each(check)).await?;
            let (nodes, edges) = build::build(comm, nodes, edges).await?;
            Ok(Self(Arc::new(Store { comm: comm.clone(), nodes, edges })))
        }
        .boxed()
    }

    /// The number of nodes of each type, over all ranks.
    pub fn node_counts(&self) -> Vec<u64> {
        self.0.nodes.iter().map(|nodes| nodes.count as u64).collect()
    }

    /// The number of edges of each type, over all ranks.
    pub fn edge_counts(&self) -> Vec<u64> {
        self.0.edges.iter().map(|edges| edges.count).collect()
    }

    /// How many edges of each type this rank holds.
    pub fn local_edge_counts(&self) -> Vec<u64> {
        self.0.edges.iter().map(|own| (own.resident.edges.len() + own.pinned.edges.len()) as u64).collect()
    }

    /// How many of those are on its device. The others are in pinned memory.
    pub fn resident_edge_counts(&self) -> Vec<u64> {
        self.0.edges.iter().map(|own| own.resident.edges.len() as u64).collect()
    }
}

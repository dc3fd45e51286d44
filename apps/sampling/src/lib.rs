//! Neighbor sampling for graph learning, over ranks that each hold a part of the graph and of its features.
//!
//! A [`Loader`] yields minibatches in PyG's form, and samples the next ones while you train on these. A batch follows from the
//! seed, the epoch and its number alone, so it is the same for any number of ranks and on any backend.
//!
//! ```
//! use futures::TryStreamExt;
//! use wakeline_core::comm::InProcess;
//! use wakeline_sampling::{Edges, FeatureStore, Graph, Loader, Nodes, Options, Seeds};
//!
//! # fn main() -> wakeline_core::Result<()> {
//! let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
//! let rows = InProcess::new().run(devices, async |comm| {
//!     // Each rank puts in two edges of the ring 0 → 1 → 2 → 3 → 0, and two rows of features.
//!     let own = [0, 1].map(|step| 2 * comm.rank() as u64 + step);
//!     let edges = Edges::new(own.to_vec(), own.map(|node| (node + 1) % 4).to_vec());
//!     let graph = Graph::new(&comm, vec![Nodes::Count(4)], vec![edges]).await?;
//!     let features = FeatureStore::new(&comm, own.map(|node| 10.0 * node as f32).to_vec(), 1, None).await?;
//!
//!     let mut loader = Loader::new(&graph, Seeds::all_nodes(0), Options::new([5]).batch_size(2)).await?;
//!     let (x, queue) = (loader.node_features(0, &features)?, comm.device().queue()?);
//!     let (mut epoch, mut rows) = (loader.epoch(0)?, Vec::new());
//!     while let Some(batch) = epoch.try_next().await? {
//!         rows.extend_from_slice(&queue.download(batch.feature(x)?)?.await?);
//!     }
//!     Ok::<_, wakeline_core::Error>(rows)
//! })?;
//! assert_eq!(rows, [[0.0, 10.0, 30.0], [20.0, 30.0, 10.0]]); // two seeds, and then their one new neighbour
//! # Ok(()) }
//! ```

mod batch;
mod features;
mod graph;
mod loader;
mod options;
mod questions;
mod sampler;
mod steps;

pub use batch::{Batch, Feature, SampledEdges, SampledNodes};
pub use features::FeatureStore;
pub use graph::{Edges, Graph, GraphSource, Nodes};
pub use loader::{Epoch, Loader, Negatives, Seeds};
pub use options::{Options, Temporal};

/// The kernels of this crate, so that a test can compile them for a card that is not there.
#[doc(hidden)]
pub fn kernels() -> Vec<wakeline_core::Kernel> {
    let all = steps::kernels::<sampler::Node>().into_iter().chain(sampler::kernels()).chain(graph::kernels());
    all.map(|kernel| kernel.expect("our kernels are valid")).collect()
}

//! What a loader yields.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use wakeline_core::{Buffer, Element, Error, Result};

/// One minibatch, on the device, under PyG's names. Its memory is shared with its group's, and goes when all of those have.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Its number within the epoch, over all ranks. Rank `r` of `n` gets `r`, `r + n` and so on. If they run out before the last step,
    /// this is `None` and the batch is empty, so that the rank can still take part in that step's collectives.
    pub number: Option<u64>,
    /// The positions of its seeds among those of all ranks.
    pub input_id: Vec<u64>,
    /// Where each seed is in the `n_id` of its type. Unless some repeat, nodes are at 0, 1 and so on.
    ///
    /// For links it is PyG's `edge_label_index`: all sources and then all targets. In each half the links of `input_id` come first, and
    /// then the negatives of each in turn.
    pub seed_index: Vec<i64>,
    /// By node type.
    pub nodes: Vec<SampledNodes>,
    /// By edge type.
    pub edges: Vec<SampledEdges>,
    /// Each with the serial number of its [`Feature`].
    pub(crate) features: Vec<(u64, Arc<dyn Any + Send + Sync>)>,
}

/// A batch's nodes of one type.
#[derive(Debug)]
#[non_exhaustive]
pub struct SampledNodes {
    /// Their ids: the seeds, and then the others in order of their first edge. None repeats within a subgraph.
    pub n_id: Buffer<i64>,
    /// If the subgraphs are disjoint, the seed or link, from 0, whose subgraph each is in.
    pub batch: Option<Buffer<i64>>,
    /// How many are seeds, and how many each hop added.
    pub num_sampled: Vec<usize>,
}

/// A batch's edges of one type, in order of hop and of target.
#[derive(Debug)]
#[non_exhaustive]
pub struct SampledEdges {
    /// The positions in `n_id` of all sources, and then those of all targets.
    pub edge_index: Buffer<i64>,
    /// Their ids.
    pub e_id: Buffer<i64>,
    /// How many each hop added.
    pub num_sampled: Vec<usize>,
}

/// Names the rows that a loader gathers from one store, for [`Batch::feature`].
#[derive(Clone, Copy, Debug)]
pub struct Feature<T> {
    pub(crate) serial: u64,
    pub(crate) element: PhantomData<T>,
}

impl Batch {
    /// A row for each of its nodes or edges of that feature's type. It fails if its loader was not gathering the feature.
    pub fn feature<T: Element>(&self, feature: Feature<T>) -> Result<&Buffer<T>> {
        self.rows_of(feature)?.downcast_ref().ok_or_else(foreign_feature)
    }

    /// The same rows, which outlive the batch and are not copied. An array or k-means can take them as they lie.
    pub fn shared_feature<T: Element>(&self, feature: Feature<T>) -> Result<Arc<Buffer<T>>> {
        self.rows_of(feature)?.clone().downcast().map_err(|_| foreign_feature())
    }

    fn rows_of<T>(&self, feature: Feature<T>) -> Result<&Arc<dyn Any + Send + Sync>> {
        let found = self.features.iter().find(|(serial, _)| *serial == feature.serial);
        found.map(|(_, rows)| rows).ok_or_else(foreign_feature)
    }
}

fn foreign_feature() -> Error {
    Error::InvalidArgument(
        "this batch is from another loader than that feature, or from before it was added".into(),
    )
}

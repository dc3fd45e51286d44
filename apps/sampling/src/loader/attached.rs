//! The features that a loader gathers for its batches.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::{Element, Error, Result, View};

use crate::features::Shard;
use crate::sampler::Group;
use crate::steps::Worker;

type Parts = Vec<Arc<dyn Any + Send + Sync>>;

/// A [`Shard`] of any type.
pub(super) trait Rows: Send + Sync {
    fn count(&self) -> usize;

    fn max_count_on_a_rank(&self) -> usize;

    fn row_bytes(&self) -> usize;

    /// Whether all this rank's rows are on its device.
    fn is_resident(&self) -> bool;

    /// Gathers, and cuts the result into parts of these numbers of rows.
    fn gather_parts<'a>(
        &'a self,
        w: &'a Worker,
        rows: View<'a, u32>,
        lens: &'a [usize],
    ) -> BoxFuture<'a, Result<Parts>>;
}

impl<T: Element> Rows for Shard<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn max_count_on_a_rank(&self) -> usize {
        self.bounds.windows(2).map(|pair| pair[1] - pair[0]).fold(0, usize::max)
    }

    fn row_bytes(&self) -> usize {
        self.width * size_of::<T>()
    }

    fn is_resident(&self) -> bool {
        self.on_host.is_empty()
    }

    fn gather_parts<'a>(
        &'a self,
        w: &'a Worker,
        rows: View<'a, u32>,
        lens: &'a [usize],
    ) -> BoxFuture<'a, Result<Parts>> {
        let lens: Vec<_> = lens.iter().map(|len| len * self.width).collect();
        async move {
            Ok(self
                .gather(w, rows)
                .await?
                .split(&lens)?
                .into_iter()
                .map(|part| Arc::new(part) as _)
                .collect())
        }
        .boxed()
    }
}

/// With a node type or an edge type.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(super) enum Of {
    Nodes(usize),
    Edges(usize),
}

#[derive(Clone)]
pub(super) struct Attached {
    pub(super) serial: u64,
    pub(super) of: Of,
    pub(super) rows: Arc<dyn Rows>,
}

/// Each batch's total.
pub(super) fn totals(counts: &[Vec<usize>]) -> Vec<usize> {
    counts.iter().map(|counts| counts.iter().sum()).collect()
}

impl Attached {
    /// A buffer for each batch. It is a collective.
    pub(super) async fn gather(&self, w: &Worker, group: &Group) -> Result<Parts> {
        let edge_type = match self.of {
            Of::Nodes(node_type) => {
                let nodes = &group.nodes[node_type];
                return self.rows.gather_parts(w, (&nodes.indices).into(), &totals(&nodes.counts)).await;
            }
            Of::Edges(edge_type) => edge_type,
        };
        let edges = &group.edges[edge_type];
        let count = self.rows.count();
        let (rows, first_bad) = w.narrow((&edges.e_id).into(), count as u32).await?;
        let parts = self.rows.gather_parts(w, (&rows).into(), &totals(&edges.counts)).await?;
        let Some(at) = first_bad.await? else { return Ok(parts) };
        let id = w.queue().download(edges.e_id.slice(at..=at)?)?.await?[0];
        Err(Error::InvalidArgument(format!(
            "an edge of type {edge_type} has the id {id}, but its features have only {count} rows"
        )))
    }
}

impl Debug for Attached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes for {:?}", self.rows.row_bytes(), self.of)
    }
}

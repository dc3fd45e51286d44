//! A graph and its features, and epochs of batches from them.

mod epoch;

use std::sync::Arc;

use dlpark::ffi::DLDataType;
pub(crate) use epoch::Epoch;
use pyo3::prelude::*;
use wakeline::{Result, ensure};
use wakeline_sampling::{self as sampling, FeatureStore, Nodes};

use crate::rank::Rank;
use crate::tensor::Tensor;

/// `Edges` in `loader/_graph.py`: this rank's edges of one type.
#[derive(FromPyObject)]
struct Edges {
    node_types: (usize, usize),
    sources: Tensor,
    targets: Tensor,
    weights: Option<Tensor>,
    times: Option<Tensor>,
}

impl Edges {
    fn on_device(&self) -> Result<sampling::Edges> {
        let (source_type, target_type) = self.node_types;
        let mut edges = sampling::Edges::from_buffers(self.sources.buffer()?, self.targets.buffer()?)
            .between(source_type, target_type);
        if let Some(weights) = &self.weights {
            edges = edges.weight_buffer(weights.buffer()?);
        }
        if let Some(times) = &self.times {
            edges = edges.time_buffer(times.buffer()?);
        }
        Ok(edges)
    }
}

/// A graph on a rank.
#[pyclass(frozen, module = "wakeline._native")]
pub(crate) struct Graph {
    graph: sampling::Graph,
    rank: Rank,
}

#[pymethods]
impl Graph {
    #[new]
    fn of(py: Python<'_>, rank: &Rank, node_counts: Vec<u64>, edges: Vec<Edges>) -> PyResult<Self> {
        let graph = rank.run(py, async move |comm, _| {
            let edges = comm.agree(edges.iter().map(Edges::on_device).collect()).await?;
            sampling::Graph::new(&comm, node_counts.into_iter().map(Nodes::Count).collect(), edges).await
        })?;
        Ok(Self { graph, rank: rank.clone() })
    }
}

/// A tensor whose first axis is divided among the ranks. Its rows are stored as bytes, so they may have any type.
#[pyclass(frozen, from_py_object, module = "wakeline._native")]
#[derive(Clone)]
pub(crate) struct Features {
    store: Arc<FeatureStore<u8>>,
    dtype: DLDataType,
    row_shape: Vec<usize>,
}

#[pymethods]
impl Features {
    /// Of rows on the host, only the first `device_bytes` go to the device, if that is given.
    #[new]
    fn of(py: Python<'_>, rank: &Rank, rows: Tensor, device_bytes: Option<u64>) -> PyResult<Self> {
        rank.run(py, async move |comm, _| {
            ensure!(!rows.shape.is_empty(), "features need an axis");
            let row_shape = rows.shape[1..].to_vec();
            let row_bytes = row_shape.iter().product::<usize>() * rows.dtype.element_size();
            let is_beyond = |bytes| (rows.shape[0] * row_bytes) as u64 > bytes;
            let spills = !rows.is_in_place() && device_bytes.is_some_and(is_beyond);
            // The two ways have different collectives, so all ranks take the same.
            let store = if comm.allgather_value(u8::from(spills)).await?.contains(&1) {
                FeatureStore::new(&comm, comm.agree(rows.to_bytes()).await?, row_bytes, device_bytes).await?
            } else {
                let buffer = comm.agree(rows.byte_buffer()).await?;
                // The caller may change rows on the host once this has returned.
                comm.agree(if rows.is_in_place() { Ok(()) } else { buffer.idle().await }).await?;
                FeatureStore::from_buffer(&comm, buffer, row_bytes).await?
            };
            Ok(Self { store: Arc::new(store), dtype: rows.dtype, row_shape })
        })
    }
}

//! One pass over some seeds, whose batches are lent as they come.

use futures::TryStreamExt;
use futures::lock::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wakeline::Result;
use wakeline_sampling::{self as sampling, Batch, Feature, Loader, Negatives, Temporal};

use super::{Features, Graph};
use crate::device::Device;
use crate::errors::raise;
use crate::export::Consumer;
use crate::tensor::Tensor;
use crate::waiting::wait;

/// `Seeds` in `loader/_base.py`. Its tensors are on the host.
#[derive(FromPyObject)]
struct Seeds {
    /// A node type, or an edge type if there are targets.
    type_number: usize,
    ids: Tensor,
    targets: Option<Tensor>,
    times: Option<Tensor>,
    negatives: usize,
    keeps_sources: bool,
}

impl Seeds {
    fn for_loader(&self) -> Result<sampling::Seeds> {
        let ids = |tensor: &Tensor| tensor.to_vec::<i64>().map(bytemuck::cast_vec);
        let mut seeds = match &self.targets {
            Some(targets) => sampling::Seeds::links(self.type_number, ids(&self.ids)?, ids(targets)?),
            None => sampling::Seeds::nodes(self.type_number, ids(&self.ids)?),
        };
        if let Some(times) = &self.times {
            seeds = seeds.times(times.to_vec()?);
        }
        if self.negatives > 0 {
            let kind = if self.keeps_sources { Negatives::Targets } else { Negatives::Pairs };
            seeds = seeds.negatives(kind(self.negatives));
        }
        Ok(seeds)
    }
}

/// `Options` in `loader/_base.py`.
#[derive(FromPyObject)]
struct Options {
    /// By edge type, and then by hop.
    fanouts: Vec<Vec<i64>>,
    batch_size: usize,
    seed: u64,
    shuffles: bool,
    drops_last: bool,
    replaces: bool,
    is_weighted: bool,
    is_disjoint: bool,
    is_temporal: bool,
    takes_latest: bool,
}

impl Options {
    fn for_loader(self) -> sampling::Options {
        let mut options = sampling::Options::new(self.fanouts.first().cloned().unwrap_or_default())
            .batch_size(self.batch_size)
            .seed(self.seed)
            .shuffle(self.shuffles)
            .drop_last(self.drops_last)
            .replace(self.replaces)
            .weighted(self.is_weighted)
            .disjoint(self.is_disjoint);
        for (edge_type, fanout) in self.fanouts.into_iter().enumerate().skip(1) {
            options = options.fanout_of(edge_type, fanout);
        }
        if self.is_temporal {
            options = options.temporal(if self.takes_latest { Temporal::Latest } else { Temporal::Any });
        }
        options
    }
}

/// Features to gather: whether they are of edges, the node or edge type, and the store.
type Attribute = (bool, usize, Features);

type Capsule<'py> = Bound<'py, PyAny>;

/// `Batch` in `_native.pyi`.
#[derive(IntoPyObject)]
struct LentBatch<'py> {
    size: usize,
    /// `input_id`, and then `seed_index`.
    seeds: Capsule<'py>,
    nodes: Vec<(Capsule<'py>, Option<Capsule<'py>>, Vec<usize>)>,
    edges: Vec<(Capsule<'py>, Capsule<'py>, Vec<usize>)>,
    features: Vec<Capsule<'py>>,
}

/// An epoch that is being sampled.
#[pyclass(frozen, weakref, module = "wakeline._native")]
pub(crate) struct Epoch {
    /// `None` once closed.
    batches: Mutex<Option<sampling::Epoch<'static>>>,
    features: Vec<(Feature<u8>, Features)>,
    device: Device,
}

#[pymethods]
impl Epoch {
    /// Checks the seeds and the options, and gives the number of steps.
    #[staticmethod]
    fn steps(py: Python<'_>, graph: &Graph, seeds: Seeds, options: Options) -> PyResult<u64> {
        let own = graph.graph.clone();
        graph.rank.run(py, async move |_, _| {
            Ok(Loader::new(&own, seeds.for_loader()?, options.for_loader()).await?.steps())
        })
    }

    #[new]
    fn start(
        py: Python<'_>,
        graph: &Graph,
        seeds: Seeds,
        options: Options,
        attributes: Vec<Attribute>,
    ) -> PyResult<Self> {
        let own = graph.graph.clone();
        let device = graph.rank.device.clone();
        graph.rank.run(py, async move |_, _| {
            let mut loader = Loader::new(&own, seeds.for_loader()?, options.for_loader()).await?;
            let mut features = Vec::new();
            for (is_of_edges, type_number, rows) in attributes {
                let attach = if is_of_edges { Loader::edge_features } else { Loader::node_features };
                features.push((attach(&mut loader, type_number, &rows.store)?, rows));
            }
            Ok(Self { batches: Some(loader.into_epoch(0)?).into(), features, device })
        })
    }

    /// The next batch, for use on a CUDA `stream` that outlives its tensors.
    fn next<'py>(&self, py: Python<'py>, stream: usize) -> PyResult<Option<LentBatch<'py>>> {
        let mut batches = wait(py, self.batches.lock())?;
        let batches = batches.as_mut().ok_or_else(|| PyRuntimeError::new_err("the epoch has been closed"))?;
        // SAFETY: the Python side passes PyTorch's current stream of this card, and PyTorch never destroys its streams.
        let consumer = unsafe { Consumer::new(&self.device, stream) }.map_err(raise)?;
        let Some(batch) = wait(py, batches.try_next())?.map_err(raise)? else { return Ok(None) };
        self.lend(py, &consumer, batch).map(Some)
    }

    /// Stops the sampling. It does nothing while another thread is waiting for a batch.
    fn close(&self) {
        if let Some(mut batches) = self.batches.try_lock() {
            *batches = None;
        }
    }
}

impl Epoch {
    fn lend<'py>(&self, py: Python<'py>, consumer: &Consumer, batch: Batch) -> PyResult<LentBatch<'py>> {
        let mut features = Vec::new();
        for (feature, Features { store, dtype, row_shape }) in &self.features {
            let rows = batch.shared_feature(*feature).map_err(raise)?;
            let shape = [&[rows.len() / store.dims()], &row_shape[..]].concat();
            features.push(consumer.lend(py, rows, *dtype, &shape)?);
        }
        let mut nodes = Vec::new();
        for own in batch.nodes {
            let shape = [own.n_id.len()];
            let subgraphs =
                own.batch.map(|subgraphs| consumer.lend_indices(py, subgraphs, &shape)).transpose()?;
            nodes.push((consumer.lend_indices(py, own.n_id, &shape)?, subgraphs, own.num_sampled));
        }
        let mut edges = Vec::new();
        for own in batch.edges {
            let len = own.e_id.len();
            let edge_index = consumer.lend_indices(py, own.edge_index, &[2, len])?;
            edges.push((edge_index, consumer.lend_indices(py, own.e_id, &[len])?, own.num_sampled));
        }
        let seeds = [bytemuck::cast_slice(&batch.input_id), &batch.seed_index[..]].concat();
        let uploaded = wait(py, consumer.upload(&seeds))?.map_err(raise)?;
        let seeds = consumer.lend_indices(py, uploaded, &[seeds.len()])?;
        Ok(LentBatch { size: batch.input_id.len(), seeds, nodes, edges, features })
    }
}

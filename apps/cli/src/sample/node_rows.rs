//! The rows that a batch has for each of its nodes: features and labels.

use wakeline::comm::{Communicator, ReduceOp};
use wakeline::{Error, Queue, Result};
use wakeline_formats::{DType, Error as FileError, RowFile};
use wakeline_sampling::{Batch, Feature, FeatureStore, Loader};

use super::batch_file::{Array, Values};
use super::blame;

/// Larger whole numbers may have been rounded when they were read.
const EXACT_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// The values that are read at a time, to learn whether all are whole.
const SCANNED_VALUES: usize = 1 << 16;

/// A table that the loader gathers rows of, by the type that they are written in.
#[derive(Clone, Copy)]
enum Gathered {
    F32(Feature<f32>),
    F64(Feature<f64>),
    Whole(Feature<f64>),
}

pub(super) struct NodeRows {
    name: &'static str,
    gathered: Gathered,
    /// The axes after that of the nodes.
    row_shape: Vec<usize>,
}

impl NodeRows {
    /// Has the loader gather `x`. It is a collective.
    pub(super) async fn features(
        comm: &Communicator,
        loader: &mut Loader,
        file: &RowFile,
        budget: Option<u64>,
    ) -> Result<Self> {
        let gathered = if file.dtype() == DType::F64 {
            loader.node_features(0, &FeatureStore::<f64>::load(comm, file, budget).await?).map(Gathered::F64)
        } else {
            loader.node_features(0, &FeatureStore::<f32>::load(comm, file, budget).await?).map(Gathered::F32)
        };
        let gathered = gathered.map_err(|error| blame(Some(file.path()), error))?;
        Ok(Self { name: "x", gathered, row_shape: vec![file.dims()] })
    }

    /// Has the loader gather `y`, as integers if all labels are. It is a collective.
    pub(super) async fn labels(comm: &Communicator, loader: &mut Loader, file: &RowFile) -> Result<Self> {
        let store = FeatureStore::<f64>::load(comm, file, None).await?;
        let feature = loader.node_features(0, &store).map_err(|error| {
            let about_labels = error.to_string().replacen("the features", "the labels", 1);
            blame(Some(file.path()), Error::InvalidArgument(about_labels))
        })?;
        let is_own_whole = comm.agree_on_file(is_share_whole(comm, file), FileError::line).await?;
        let are_whole = comm.allreduce_values(ReduceOp::Min, &[u64::from(is_own_whole)]).await?[0] == 1;
        Ok(Self {
            name: "y",
            gathered: if are_whole { Gathered::Whole(feature) } else { Gathered::F64(feature) },
            row_shape: if file.dims() == 1 { Vec::new() } else { vec![file.dims()] },
        })
    }

    pub(super) async fn download(&self, queue: &Queue, batch: &Batch) -> Result<Array> {
        let values = match self.gathered {
            Gathered::F32(rows) => Values::F32(Box::new(queue.download(batch.feature(rows)?)?.await?)),
            Gathered::F64(rows) => Values::F64(Box::new(queue.download(batch.feature(rows)?)?.await?)),
            Gathered::Whole(rows) => {
                let labels = queue.download(batch.feature(rows)?)?.await?;
                Values::I64(labels.iter().map(|&label| label as i64).collect())
            }
        };
        let shape = [&[batch.nodes[0].n_id.len()], &self.row_shape[..]].concat();
        Ok(Array { name: self.name, shape, values })
    }
}

/// Whether this rank's turns at the file hold only whole numbers.
fn is_share_whole(comm: &Communicator, file: &RowFile) -> Result<bool, FileError> {
    let run = SCANNED_VALUES.div_ceil(file.dims());
    for first in (0..file.rows()).step_by(run).skip(comm.rank()).step_by(comm.size()) {
        let rows = (file.rows() - first).min(run as u64) as usize;
        let mut bytes = vec![0; rows * file.dims() * file.dtype().size()];
        let mut values = Vec::new();
        file.read(first, &mut bytes)?;
        file.dtype().widen(&bytes, &mut values);
        if !values.iter().all(|value| value.fract() == 0.0 && value.abs() < EXACT_LIMIT) {
            return Ok(false);
        }
    }
    Ok(true)
}

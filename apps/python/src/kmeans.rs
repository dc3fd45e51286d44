//! k-means on an array or a file.

use std::path::PathBuf;

use pyo3::prelude::*;
use wakeline::lang::f16;
use wakeline::{Error, Result, ensure};
use wakeline_kmeans::{self as kmeans, DType, Init, Metric, Number, Resources, Source};

use crate::device::Device;
use crate::errors::raise;
use crate::rank::Rank;
use crate::tensor::{Tensor, Typed};
use crate::waiting::wait;

/// After a call on rows that take more than one part in this many of a device, its cached memory goes back for other libraries to use.
const CACHED_SHARE: u64 = 16;

/// Rows on the host that are not packed.
struct StridedRows {
    tensor: Tensor,
    dtype: DType,
}

impl Source for StridedRows {
    fn rows(&self) -> u64 {
        self.tensor.shape[0] as u64
    }

    fn dims(&self) -> usize {
        self.tensor.shape[1]
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        self.tensor.read_rows(first_row as usize, bytes)
    }
}

async fn points_of(tensor: Tensor) -> Result<kmeans::Points> {
    async fn of_type<T: Number + Typed>(tensor: Tensor, dtype: DType) -> Result<kmeans::Points> {
        let dims = tensor.shape[1];
        if tensor.is_in_place() || !tensor.is_on_host() {
            kmeans::Points::from_buffer(tensor.buffer::<T>()?, dims).await
        } else if tensor.is_packed() {
            kmeans::Points::from_host(tensor.into_slice::<T>()?, dims)
        } else {
            kmeans::Points::new(StridedRows { tensor, dtype })
        }
    }

    ensure!(tensor.shape.len() == 2, "the rows must have two axes");
    match tensor.dtype {
        f32::DTYPE => of_type::<f32>(tensor, DType::F32).await,
        f64::DTYPE => of_type::<f64>(tensor, DType::F64).await,
        f16::DTYPE => of_type::<f16>(tensor, DType::F16).await,
        u8::DTYPE => of_type::<u8>(tensor, DType::U8).await,
        i8::DTYPE => of_type::<i8>(tensor, DType::I8).await,
        _ => {
            Err(Error::InvalidArgument("the rows must hold float16, float32, float64, uint8 or int8".into()))
        }
    }
}

/// One rank's rows.
#[pyclass(frozen, module = "wakeline._native")]
pub(crate) struct Points(kmeans::Points);

#[pymethods]
impl Points {
    #[new]
    fn of(py: Python<'_>, tensor: Tensor) -> PyResult<Self> {
        wait(py, points_of(tensor))?.map(Self).map_err(raise)
    }

    #[staticmethod]
    fn open(py: Python<'_>, device: &Device, path: PathBuf) -> PyResult<Self> {
        Rank::of(device.clone(), None).run(py, async move |_, _| kmeans::Points::open(&path)).map(Self)
    }

    fn with_weights(&self, weights: Tensor) -> PyResult<Self> {
        weights.to_vec().and_then(|weights| self.0.clone().with_weights(weights)).map(Self).map_err(raise)
    }

    fn shard(&self, rank: usize, ranks: usize) -> PyResult<Self> {
        self.0.shard(rank, ranks).map(Self).map_err(raise)
    }

    #[getter]
    fn shape(&self) -> (u64, usize) {
        (self.0.rows(), self.0.dims())
    }

    /// Whether they are computed in `float64`.
    #[getter]
    fn is_double(&self) -> bool {
        self.0.dtype() == DType::F64
    }
}

fn metric(is_cosine: bool) -> Metric {
    if is_cosine { Metric::Cosine } else { Metric::L2 }
}

fn resources(device_memory: Option<u64>) -> Resources {
    device_memory.map_or_else(Resources::new, |bytes| Resources::new().device_memory(bytes))
}

/// Into an array of `float32` or `float64` on the host.
fn write_reals(out: &Tensor, first: usize, values: &[f64]) -> Result<()> {
    if out.is::<f64>() {
        out.write(first, values)
    } else {
        out.write(first, &Vec::from_iter(values.iter().map(|&value| value as f32)))
    }
}

fn trim_if_large(device: &wakeline::Device, points: &kmeans::Points) {
    let bytes = points.rows() * (points.dims() * points.dtype().size()) as u64;
    if bytes > device.info().capabilities.memory_bytes / CACHED_SHARE {
        device.trim();
    }
}

/// Centroids, and what can be done with them on one device.
#[pyclass(frozen, from_py_object, module = "wakeline._native")]
#[derive(Clone)]
pub(crate) struct Model {
    model: kmeans::Model,
    rank: Rank,
}

#[pymethods]
impl Model {
    /// The centroids are a matrix of `float64` on the host.
    #[new]
    fn of(centroids: Tensor, is_cosine: bool, device_memory: Option<u64>) -> PyResult<Self> {
        let dims = centroids.shape.last().copied().unwrap_or(0);
        let model = centroids.to_vec().and_then(|values| kmeans::Model::new(values, dims)).map_err(raise)?;
        let model = model.with_metric(metric(is_cosine)).with_resources(resources(device_memory));
        Ok(Self { model, rank: Rank::of(centroids.device, None) })
    }

    fn predict(&self, py: Python<'_>, points: &Points, labels: Tensor) -> PyResult<()> {
        let model = self.model.clone();
        let points = points.0.clone();
        self.rank.run(py, async move |comm, interrupt| {
            if labels.is_on_host() {
                let write = |first, own: &[u32]| {
                    interrupt.check()?;
                    labels.write::<i32>(first as usize, bytemuck::cast_slice(own))
                };
                model.predict_with(&comm, &points, write).await?;
            } else {
                let mut buffer = labels.output::<i32>()?.cast()?;
                model.predict_into(&comm, &points, &mut buffer, None).await?;
                labels.store::<i32>(buffer.cast()?).await?;
            }
            Ok(())
        })
    }

    fn cost(&self, py: Python<'_>, points: &Points) -> PyResult<f64> {
        let model = self.model.clone();
        let points = points.0.clone();
        self.rank.run(py, async move |comm, interrupt| {
            model.predict_with(&comm, &points, |_, _| interrupt.check()).await
        })
    }

    /// `distances` is a matrix of `float32` or `float64` on the host.
    fn transform(&self, py: Python<'_>, points: &Points, distances: Tensor) -> PyResult<()> {
        let model = self.model.clone();
        let points = points.0.clone();
        self.rank.run(py, async move |comm, interrupt| {
            let write = |first_row, own: &[f64]| {
                interrupt.check()?;
                write_reals(&distances, first_row as usize * model.k(), own)
            };
            model.transform(&comm, &points, write).await
        })
    }
}

#[derive(FromPyObject)]
enum Start {
    Named(String),
    Given(Model),
}

/// `FitOptions` in `_kmeans.py`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    k: usize,
    init: Start,
    restarts: usize,
    max_iter: u64,
    tol: f64,
    seed: u64,
    is_cosine: bool,
    is_two_level: bool,
    is_balanced: bool,
    device_memory: Option<u64>,
}

impl Options {
    fn into_kmeans<'a>(self) -> Result<kmeans::KMeans<'a>> {
        let kmeans = kmeans::KMeans::new(self.k)
            .restarts(self.restarts)
            .max_iter(self.max_iter)
            .tol(self.tol)
            .seed(self.seed)
            .metric(metric(self.is_cosine))
            .two_level(self.is_two_level)
            .balanced(self.is_balanced)
            .resources(resources(self.device_memory));
        Ok(match self.init {
            Start::Given(given) => kmeans.init(Init::Given(given.model)),
            Start::Named(name) => match name.as_str() {
                "auto" => kmeans,
                "k-means++" => kmeans.init(Init::PlusPlus),
                "k-means||" => kmeans.init(Init::Parallel),
                "random" => kmeans.init(Init::Random),
                _ => return Err(Error::InvalidArgument(format!("there is no start {name:?}"))),
            },
        })
    }
}

/// Fills `labels` and `centroids`, and gives the inertia, the iterations and the number of empty clusters.
#[pyfunction]
pub(crate) fn fit(
    py: Python<'_>,
    rank: &Rank,
    points: &Points,
    options: Options,
    labels: Tensor,
    centroids: Tensor,
) -> PyResult<(f64, u64, usize)> {
    let points = points.0.clone();
    rank.run(py, async move |comm, interrupt| {
        let buffer = labels.output::<i32>();
        let mut buffer = if comm.size() > 1 { comm.agree(buffer).await } else { buffer }?.cast::<u32>()?;
        let mut kmeans = options.into_kmeans()?.labels_into(&mut buffer).on_iteration(|_| interrupt.check());
        let fit = kmeans.fit(&comm, &points).await?;
        drop(kmeans);
        labels.store::<i32>(buffer.cast()?).await?;
        write_reals(&centroids, 0, fit.model.centroids())?;
        trim_if_large(comm.device(), &points);
        Ok((fit.inertia, fit.iterations, fit.empty_clusters))
    })
}

//! Centroids, and what can be done with them.

use std::fmt;
use std::path::{Path, PathBuf};

use wakeline_algorithms::Random;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Error, Kernel, Result, ViewMut, ensure};
use wakeline_formats::{DType, ToInputFile, read_dense, write_npy};

use crate::assign::{Assigner, Distances};
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::kernel::Form;
use crate::ranks::Ranks;
use crate::real::narrowed;
use crate::search::NearestOutputs;
use crate::{On, Points, Residency, Resources};

/// What makes a centroid near to a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The Euclidean distance. A row costs its square.
    #[default]
    L2,
    /// One minus the cosine, which is also what a row costs. Rows and centroids count as scaled to length 1.
    Cosine,
}

impl Metric {
    /// The cost for each unit of squared distance.
    pub(crate) fn cost(self) -> f64 {
        if self == Self::Cosine { 0.5 } else { 1.0 }
    }
}

/// Some centroids, with their metric.
///
/// Its methods take one pass over the points, which may be of any type and any size. On a communicator they are collectives, and
/// give each rank the results for its own rows.
///
/// ```
/// use wakeline_kmeans::{Model, Points};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// let model = Model::new(vec![0.0, 10.0], 1)?; // or the model of a fit
/// let points = Points::from_vec(vec![9.0f32, 2.0], 1)?;
///
/// assert_eq!(model.predict(&device, &points).await?, [1, 0]);
/// assert_eq!(model.cost(&device, &points).await?, 5.0);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Model {
    centroids: Vec<f64>,
    dims: usize,
    metric: Metric,
    /// Whether they are saved as `f32`, which then loses nothing.
    is_single: bool,
    resources: Resources,
    /// The file that they were loaded from.
    pub(crate) origin: Option<PathBuf>,
}

impl Model {
    /// The most centroids.
    pub const MAX_K: usize = 1 << 22;

    /// Centroids of `dims` values each, for the Euclidean distance.
    pub fn new(centroids: Vec<f64>, dims: usize) -> Result<Self> {
        let len = centroids.len();
        ensure!(dims > 0 && len.is_multiple_of(dims), "{len} values do not make whole centroids of {dims}");
        ensure!(
            (1..=Self::MAX_K).contains(&(len / dims)),
            "there must be from 1 to {} centroids, not {}",
            Self::MAX_K,
            len / dims
        );
        if let Some(at) = centroids.iter().position(|value| !value.is_finite()) {
            ensure!(false, "row {}: column {} of the centroids is {}", at / dims, at % dims, centroids[at]);
        }
        Ok(Self {
            centroids,
            dims,
            metric: Metric::L2,
            is_single: false,
            resources: Resources::new(),
            origin: None,
        })
    }

    pub(crate) fn fitted(centroids: Vec<f64>, form: &Form, resources: &Resources) -> Self {
        let is_single = form.real() == DType::F32;
        Self {
            centroids,
            dims: form.dims,
            metric: form.metric,
            is_single,
            resources: resources.clone(),
            origin: None,
        }
    }

    /// Reads centroids from a file in any dense format, one in each row. A file has no metric, so set that [anew](Self::with_metric).
    pub fn load(file: impl ToInputFile) -> Result<Self> {
        let file = file.to_input_file();
        let dense = read_dense(&file).map_err(Error::data)?;
        let about = |cause| format!("{}: {cause}", file.path().display());
        let dims = match *dense.shape() {
            [_] => 1,
            [_, dims] => dims as usize,
            ref shape => {
                return Err(Error::Data(about(format!(
                    "centroids need two axes, and its shape is {shape:?}"
                ))));
            }
        };
        let model =
            Self::new(dense.into_values(), dims).map_err(|error| Error::Data(about(error.to_string())))?;
        Ok(Self { origin: Some(file.path().to_owned()), ..model })
    }

    /// Writes the centroids as `.npy`, whole or not at all, in the type that they were computed in.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let shape = [self.k() as u64, self.dims as u64];
        let written = if self.is_single {
            write_npy(path, &shape, &narrowed::<f32>(&self.centroids)?)
        } else {
            write_npy(path, &shape, &self.centroids)
        };
        written.map_err(Error::data)
    }

    /// Sets the metric.
    #[must_use]
    pub fn with_metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// Sets what its methods may use. A fitted model has that of its fit.
    #[must_use]
    pub fn with_resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// The centroids, one after another.
    pub fn centroids(&self) -> &[f64] {
        &self.centroids
    }

    /// The number of centroids.
    pub fn k(&self) -> usize {
        self.centroids.len() / self.dims
    }

    /// The number of values in each.
    pub fn dims(&self) -> usize {
        self.dims
    }

    /// The centroids as rows of this form would be measured against them.
    pub(crate) fn centroids_for(&self, form: &Form) -> Result<Vec<f64>> {
        ensure!(
            self.dims == form.dims,
            "the centroids have {} values each, and the rows have {}",
            self.dims,
            form.dims
        );
        let mut all = self.centroids.clone();
        for (number, centroid) in all.chunks_mut(self.dims).enumerate() {
            let peak = centroid.iter().fold(0.0, |peak, value| value.abs().max(peak));
            let limit = form.limit();
            ensure!(
                peak <= limit,
                "centroid {number} has a value of {peak:e}, and distances overflow beyond {limit:.1e}"
            );
            let length = centroid.iter().map(|value| value * value).sum::<f64>().sqrt();
            ensure!(
                length > 0.0 || !form.is_cosine(),
                "centroid {number} is all zeros, so it has no cosine with anything"
            );
            // One that was fitted stays as it is, so that it gives the labels of its fit.
            if form.is_cosine() && (length - 1.0).abs() > if form.real() == DType::F32 { 1e-7 } else { 1e-14 }
            {
                centroid.iter_mut().for_each(|value| *value /= length);
            }
        }
        Ok(all)
    }

    /// Each row's nearest centroid. Ties go to the lowest index.
    pub async fn predict<'a>(&self, on: impl Into<On<'a>>, points: &Points) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        self.predict_with(on, points, |_, labels| {
            all.extend_from_slice(labels);
            Ok(())
        })
        .await?;
        Ok(all)
    }

    /// The same for more labels than memory holds. `sink` gets them in order, with the number of the first row of each call. It
    /// returns the [`cost`](Self::cost).
    pub async fn predict_with<'a>(
        &self,
        on: impl Into<On<'a>>,
        points: &Points,
        mut sink: impl FnMut(u64, &[u32]) -> Result<()> + Send,
    ) -> Result<f64> {
        let ranks = self.join(on.into(), false).await?;
        let mut cost = 0.0;
        let mut each = |first, labels: &[u32], distances: &[f64]| {
            cost += weighted_sum(points, first, distances);
            sink(first, labels)
        };
        self.find_nearest(Rows::new(&ranks, points, self.metric).await?, NearestOutputs::on_host(&mut each))
            .await?;
        Ok(self.metric.cost() * ranks.gather(cost).await?.iter().sum::<f64>())
    }

    /// Leaves each row's label in a buffer on this rank's device, and its distance to that centroid, by the metric, in another if one
    /// is given. Each must have an element for each of this rank's rows. If a row is bad, what they then hold is of no use.
    pub async fn predict_into<'a, 'b>(
        &self,
        on: impl Into<On<'a>>,
        points: &Points,
        labels: impl Into<ViewMut<'b, u32>>,
        distances: Option<&mut Buffer<f64>>,
    ) -> Result<()> {
        let mut labels = labels.into();
        let mut distances = distances.map(ViewMut::from);
        let ranks = self.join(on.into(), false).await?;
        let rows = Rows::new(&ranks, points, self.metric).await?;
        let checked = check_buffer("labels", &labels, rows).and_then(|()| {
            distances.iter().try_for_each(|distances| check_buffer("distances", distances, rows))
        });
        ranks.agree_on_arguments(checked).await?;

        let outputs = NearestOutputs {
            sink: None,
            labels: Some((&mut labels).into()),
            distances: distances.as_mut().map(Into::into),
        };
        self.find_nearest(rows, outputs).await?;
        if let Some(squares) = distances {
            let kernel = to_metric::load(ranks.device()).await?;
            kernel.launch(&ranks.queue, self.metric == Metric::Cosine, squares)?.await?;
        }
        Ok(())
    }

    /// The inertia: the weighted sum, over the rows of all ranks, of what each costs at its nearest centroid.
    pub async fn cost<'a>(&self, on: impl Into<On<'a>>, points: &Points) -> Result<f64> {
        self.predict_with(on, points, |_, _| Ok(())).await
    }

    /// Each row's distance to every centroid, by the metric. `sink` gets whole rows of them in order, with the number of the first.
    pub async fn transform<'a>(
        &self,
        on: impl Into<On<'a>>,
        points: &Points,
        mut sink: impl FnMut(u64, &[f64]) -> Result<()> + Send,
    ) -> Result<()> {
        let ranks = self.join(on.into(), true).await?;
        let (mut dataset, centroids) = self.stream(Rows::new(&ranks, points, self.metric).await?).await?;
        let mut each = |first, squares: &mut [f64]| {
            let is_cosine = self.metric == Metric::Cosine;
            squares.iter_mut().for_each(|square| *square = by_metric(is_cosine, *square));
            sink(first, squares)
        };
        dataset.find_distances(&Distances::new(&dataset, self.k()).await?, &centroids, &mut each).await?;
        dataset.close().await
    }

    /// For ranks to compare.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.centroids.iter().fold(self.dims as u64, |hash, value| Random::new(hash).bits(value.to_bits()))
    }

    /// Fails unless all ranks have the same centroids, and all ask for distances or all for labels.
    async fn join(&self, on: On<'_>, wants_distances: bool) -> Result<Ranks> {
        let ranks = Ranks::join(on).await?;
        if ranks.count > 1 {
            let all = ranks.gather([self.fingerprint(), wants_distances.into()]).await?;
            if let Some(other) = all.iter().position(|theirs| *theirs != all[0]) {
                return Err(Error::Mismatch(format!(
                    "ranks 0 and {other} have different centroids, or made different calls"
                )));
            }
        }
        Ok(ranks)
    }

    pub(crate) async fn find_nearest(&self, rows: Rows<'_>, outputs: NearestOutputs<'_, '_>) -> Result<()> {
        let (mut dataset, centroids) = self.stream(rows).await?;
        let mut assigner = Assigner::new(&dataset, self.k()).await?;
        dataset.find_nearest(&mut assigner, &centroids, None, outputs).await?;
        dataset.close().await
    }

    /// The rows for a single pass, and the centroids on the device.
    async fn stream<'a>(&self, rows: Rows<'a>) -> Result<(Dataset<'a>, Buffer<u8>)> {
        let centroids = self.centroids_for(&rows.form)?;
        let dataset = Dataset::new(rows, self.k(), &self.resources.clone().residency(Residency::Off)).await?;
        let centroids = dataset.upload(&centroids)?;
        Ok((dataset, centroids))
    }
}

/// The distance that goes with a squared difference.
#[helper]
fn by_metric(is_cosine: bool, square: f64) -> f64 {
    if is_cosine { square / 2.0 } else { square.sqrt() }
}

#[kernel]
fn to_metric(_: Item, is_cosine: bool, #[each] square: &mut f64) {
    *square = by_metric(is_cosine, *square);
}

pub(crate) fn kernel() -> Result<Kernel> {
    to_metric::definition()
}

/// Fails unless a buffer can take a result for each of this rank's rows.
pub(crate) fn check_buffer<T: Element>(name: &str, buffer: &ViewMut<'_, T>, rows: Rows<'_>) -> Result<()> {
    let len = buffer.len();
    let count = rows.points.rows();
    ensure!(len as u64 == count, "the buffer for the {name} has {len} elements, and there are {count} rows");
    ensure!(buffer.device() == rows.ranks.device(), "the buffer for the {name} is on another device");
    Ok(())
}

/// The weighted sum of values for the rows from `first` on.
pub(crate) fn weighted_sum(points: &Points, first: u64, values: &[f64]) -> f64 {
    match points.weights() {
        Some(weights) => {
            values.iter().zip(&weights[first as usize..]).map(|(value, weight)| value * weight).sum()
        }
        None => values.iter().sum(),
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} × {}, {:?})", self.k(), self.dims, self.metric)
    }
}

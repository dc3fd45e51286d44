//! Finds each row's nearest centroid, with no array of rows × centroids.

pub(crate) mod crowded;
mod exact;
mod host;
pub(crate) mod sketch;
pub(crate) mod tensor;

use crowded::SecondSearch;
pub(crate) use exact::NearestCentroid;
use exact::{OWN, TILE_ROWS, span_for};
use tensor::Tensor;
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Preload, Queue, Result, View, ViewMut};

use crate::Assignment;
use crate::block::Block;
use crate::dataset::Dataset;
use crate::kernel::Form;
use crate::real::{Real, Stored, real_of, with_real, with_stored};
use crate::squares::{find_factors, groups_for, measure, team_for};

pub(crate) fn kernels<T: Stored>() -> [Result<Kernel>; 7] {
    [
        with_real!(real_of(T::TYPE), |R| exact::nearest_earlier::<R>::definition()),
        exact::nearest::<T>::definition(OWN),
        exact::distances::<T>::definition(OWN),
        exact::nearest_listed::<T>::definition(),
        exact::choose::definition(),
        measure::<T>::definition(16),
        find_factors::<T>::definition(16),
    ]
}

/// Adds what an [`Assigner`] for `k` centroids loads.
pub(crate) fn preload(preload: Preload, form: Form, assignment: Assignment, k: usize) -> Preload {
    with_stored!(form.dtype, |T| {
        let preload = preload.with(async |device| measure::<T>::load(device, team_for(device)).await);
        if assignment.uses_tensor_cores() {
            preload
                .with_kernels(move || Ok(tensor::usual_kernels(&form, assignment).into()))
                .with(exact::nearest_listed::<T>::load)
                .with(exact::choose::load)
        } else {
            preload.with_kernels(move || {
                Ok(vec![tune_nearest::<T>(exact::nearest::<T>::definition(span_for(k))?)])
            })
        }
    })
}

fn tune_nearest<T: Stored>(kernel: Kernel) -> Kernel {
    kernel.host(host::nearest::<T::Real>)
}

/// Some centroids on the device, in the type to compute in.
#[derive(Clone, Copy)]
pub(crate) struct Centroids<'a> {
    pub(crate) values: View<'a, u8>,
    pub(crate) k: usize,
}

/// Takes the labels and the tally.
type Nearest = dyn Fn(&Queue, Block<'_>, Centroids<'_>, ViewMut<'_, u32>, &mut Buffer<f64>) -> Result<Completion>
    + Send
    + Sync;
/// Takes the labels and the distances.
type Measure = dyn Fn(&Queue, Block<'_>, Centroids<'_>, View<'_, u32>, ViewMut<'_, f64>) -> Result<Completion>
    + Send
    + Sync;
/// Takes the distances.
type AllDistances =
    dyn Fn(&Queue, Block<'_>, Centroids<'_>, ViewMut<'_, f64>) -> Result<Completion> + Send + Sync;

async fn load_nearest<T: Stored>(dataset: &Dataset<'_>, k: usize) -> Result<Box<Nearest>> {
    let device = dataset.rows.ranks.device();
    let centre = dataset.centre.clone();
    // SAFETY: the function is safe Rust, and takes the kernel's parameters.
    let kernel = unsafe { exact::nearest::<T>::load_tuned(device, span_for(k), tune_nearest::<T>) }.await?;
    Ok(Box::new(move |queue, block, centroids, labels, tally| {
        let (shape, values, factors) = block.points::<T>(centroids.k)?;
        let all = centroids.values.cast::<T::Real>()?;
        let centre = View::from(&*centre).cast::<T::Real>()?;
        // SAFETY: a block and some centroids have their shapes, and `assign` passes a label for each row.
        unsafe { kernel.launch(queue, shape, values, factors, all, Output::overwrite(labels), centre, tally) }
    }))
}

async fn load_measure<T: Stored>(dataset: &Dataset<'_>) -> Result<Box<Measure>> {
    let device = dataset.rows.ranks.device();
    let team = team_for(device);
    let kernel = measure::<T>::load(device, team).await?;
    Ok(Box::new(move |queue, block, centroids, labels, distances| {
        let (shape, values, factors) = block.points::<T>(centroids.k)?;
        let all = centroids.values.cast::<T::Real>()?;
        let groups = groups_for(block.rows, team);
        kernel.launch(queue, groups, shape, values, factors, all, labels, Output::overwrite(distances))
    }))
}

pub(crate) struct Assigner<'a> {
    queue: &'a Queue,
    /// There is either this, or `tensor`.
    nearest: Option<Box<Nearest>>,
    measure: Box<Measure>,
    pub(crate) tensor: Option<Tensor>,
    /// It is made when it is first needed.
    second_search: Option<SecondSearch>,
    /// The labels of the last batch.
    pub(crate) labels: Buffer<u32>,
    /// The rows so far that were rechecked in full precision, and those of them that were crowded.
    pub(crate) tally: Buffer<f64>,
}

impl<'a> Assigner<'a> {
    /// For up to `k` centroids.
    pub(crate) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let queue = &dataset.rows.ranks.queue;
        let form = dataset.rows.form;
        let layout = &dataset.layout;
        let (nearest, tensor) = if layout.assignment.uses_tensor_cores() {
            let frame = (dataset.centre.clone(), dataset.scale);
            (
                None,
                Some(
                    Tensor::new(
                        queue.device(),
                        (form, layout.assignment),
                        [layout.batch_rows, k],
                        frame,
                        false,
                    )
                    .await?,
                ),
            )
        } else {
            (Some(with_stored!(form.dtype, |T| load_nearest::<T>(dataset, k).await?)), None)
        };
        let measure = with_stored!(form.dtype, |T| load_measure::<T>(dataset).await?);
        let labels = queue.device().alloc(layout.batch_rows)?;
        let tally = queue.device().alloc(2)?;
        Ok(Self { queue, nearest, measure, tensor, second_search: None, labels, tally })
    }

    /// To be called whenever the centroids have changed.
    pub(crate) fn prepare(&mut self, centroids: Centroids<'_>) -> Result<()> {
        self.tensor.as_mut().map_or(Ok(()), |tensor| tensor.prepare(self.queue, centroids))
    }

    /// Submits the search, and returns the labels. On tensor cores, it waits for the first steps of a large one.
    pub(crate) async fn assign(
        &mut self,
        block: Block<'_>,
        centroids: Centroids<'_>,
    ) -> Result<View<'_, u32>> {
        let queue = self.queue;
        let Block { form, rows, .. } = block;
        let batch_rows = self.labels.len();
        let mut labels = self.labels.slice_mut(..rows)?;
        if let Some(nearest) = &self.nearest {
            nearest(queue, block, centroids, labels, &mut self.tally)?;
        } else if let Some(tensor) = &mut self.tensor {
            let sketch = block.sketch.expect("the pass asked for it");
            // SAFETY: the sketch is of this block, there is a label for each row, and the steps are in their order.
            unsafe {
                tensor.find_candidates(queue, sketch, rows, centroids.k, (&mut labels).into())?;
                let counts =
                    crowded::may_pay(form, rows, centroids.k).then(|| queue.download(&tensor.counts));
                tensor.settle(queue, block, centroids, (&mut labels).into())?;
                if let Some(counts) = counts
                    && crowded::pays(form, counts?.await?[1] as usize, centroids.k)
                {
                    let second = match self.second_search.take() {
                        Some(second) => second,
                        None => SecondSearch::new(queue, *form, batch_rows, tensor).await?,
                    };
                    self.second_search.insert(second).run(queue, tensor, (block, centroids), labels).await?;
                } else {
                    tensor.rescan(queue, block, centroids, labels)?;
                }
            }
            tensor.end_batch(queue, &mut self.tally, true)?;
        }
        self.labels.slice(..rows)
    }

    /// Submits each row's squared distance to the centroid of its label.
    pub(crate) fn measure(
        &self,
        block: Block<'_>,
        centroids: Centroids<'_>,
        labels: View<'_, u32>,
        distances: &mut Buffer<f64>,
    ) -> Result<()> {
        (self.measure)(self.queue, block, centroids, labels, distances.slice_mut(..block.rows)?)?;
        Ok(())
    }
}

/// Takes the centroids and the results.
type FindEarlier =
    dyn Fn(&Queue, Centroids<'_>, &mut Buffer<NearestCentroid>) -> Result<Completion> + Send + Sync;

/// Finds each centroid's nearest among those before it.
pub(crate) struct NearestEarlier(Box<FindEarlier>);

impl NearestEarlier {
    /// `form` is that of the rows.
    pub(crate) async fn new(device: &Device, form: Form) -> Result<Self> {
        let form = form.of_centroids();
        with_real!(form.dtype, |R| {
            let tune = |kernel: Kernel| kernel.host(host::nearest_earlier::<R>);
            // SAFETY: the function is safe Rust, and takes the kernel's parameters.
            let kernel = unsafe { exact::nearest_earlier::<R>::load_tuned(device, tune) }.await?;
            Ok(Self(Box::new(move |queue, Centroids { values, k }, results| {
                // SAFETY: some centroids have their shape, and `run` has made a result for each.
                unsafe {
                    kernel.launch(queue, form.shape(k, k), values.cast::<R>()?, Output::overwrite(results))
                }
            })))
        })
    }

    /// The first centroid's result means nothing.
    pub(crate) async fn run(&self, queue: &Queue, centroids: Centroids<'_>) -> Result<Vec<NearestCentroid>> {
        let mut results = queue.device().alloc(centroids.k)?;
        self.0(queue, centroids, &mut results)?;
        Ok(queue.download(&results)?.await?.to_vec())
    }
}

/// Computes the squared distance of every row to every centroid.
pub(crate) struct Distances(Box<AllDistances>);

impl Distances {
    pub(crate) async fn new(dataset: &Dataset<'_>, k: usize) -> Result<Self> {
        let device = dataset.rows.ranks.device();
        with_stored!(dataset.rows.form.dtype, |T| {
            let tune = |kernel: Kernel| kernel.host(host::distances::<Real<T>>);
            // SAFETY: the function is safe Rust, and takes the kernel's parameters.
            let kernel = unsafe { exact::distances::<T>::load_tuned(device, span_for(k), tune) }.await?;
            Ok(Self(Box::new(move |queue, block, centroids, into| {
                let (shape, values, factors) = block.points::<T>(centroids.k)?;
                let all = centroids.values.cast::<Real<T>>()?;
                let tiles = block.rows.div_ceil(TILE_ROWS);
                // SAFETY: a block and some centroids have their shapes, and `run` has checked the output.
                unsafe { kernel.launch(queue, tiles, shape, values, factors, all, Output::overwrite(into)) }
            })))
        })
    }

    pub(crate) fn run(
        &self,
        queue: &Queue,
        block: Block<'_>,
        centroids: Centroids<'_>,
        into: ViewMut<'_, f64>,
    ) -> Result<()> {
        assert_eq!(into.len(), block.rows * centroids.k);
        self.0(queue, block, centroids, into).map(drop)
    }
}

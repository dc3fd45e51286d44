//! Finds each row's nearest centroid, with no array of rows × centroids.

mod host;
mod lanes;
pub(crate) mod tensor;

use tensor::Tensor;
use wakeline_core::{Arg, Buffer, Kernel, LoadedKernel, Queue, Result, View, ViewMut, args};

use crate::block::Block;
use crate::dataset::Dataset;
use crate::kernel::{Form, NOT_ON_HOST, covering, is_host, load};

/// The rows of one group of `exact.cl`.
const TILE_ROWS: usize = 64;

/// One of the kernels of `exact.cl`. For few centroids, its tile is narrower.
fn exact_kernel(form: &Form, name: &str, is_listed: bool, k: usize) -> Kernel {
    let writes_all = name == "distances";
    let host = if writes_all { [host::distances::<f32>, host::distances::<f64>] } else { NOT_ON_HOST };
    form.kernel(name, include_str!("../kernels/exact.cl"), host)
        .define("WRITES_ALL", u8::from(writes_all))
        .define("IS_LISTED", u8::from(is_listed))
        .define("SPAN", if k <= 16 { 1 } else { 4 })
}

const MEASURE: &str = include_str!("../kernels/measure.cl");

fn measure_kernel(form: &Form) -> Kernel {
    form.kernel("measure", MEASURE, [host::measure::<f32>, host::measure::<f64>])
}

pub(crate) fn find_factors_kernel(form: &Form) -> Kernel {
    form.kernel("find_factors", MEASURE, [host::find_factors::<f32>, host::find_factors::<f64>])
}

pub(crate) fn kernels(form: &Form, k: usize) -> [Kernel; 4] {
    [
        exact_kernel(form, "nearest", false, k),
        exact_kernel(form, "distances", false, k),
        measure_kernel(form),
        find_factors_kernel(form),
    ]
}

/// Some centroids on the device, in the type to compute in.
#[derive(Clone, Copy)]
pub(crate) struct Centroids<'a> {
    pub(crate) values: View<'a, u8>,
    pub(crate) k: usize,
}

pub(crate) struct Assigner<'a> {
    queue: &'a Queue,
    centre: std::sync::Arc<Buffer<u8>>,
    nearest: LoadedKernel,
    measure: LoadedKernel,
    pub(crate) tensor: Option<Tensor>,
    /// Of the last batch.
    pub(crate) labels: Buffer<u32>,
    /// The rows so far that were rechecked in full precision, and those of them that were against every centroid.
    pub(crate) tally: Buffer<f64>,
}

impl<'a> Assigner<'a> {
    /// For up to `k` centroids.
    pub(crate) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let (queue, form, layout) = (&dataset.rows.ranks.queue, dataset.rows.form, &dataset.layout);
        let is_tensor = layout.assignment.uses_tensor_cores();
        let nearest = if is_host(queue.device()) {
            // The host's search takes more arguments than `exact.cl` does, so it is a kernel of its own.
            form.kernel("nearest", "", [host::nearest::<f32>, host::nearest::<f64>])
        } else {
            exact_kernel(&form, "nearest", is_tensor, if is_tensor { usize::MAX } else { k })
        };
        let [nearest, measure] = load(queue.device(), [nearest, measure_kernel(&form)]).await?;
        let tensor = if is_tensor { Some(Tensor::new(dataset, k).await?) } else { None };
        let (labels, tally) = (queue.device().alloc(layout.batch_rows)?, queue.device().alloc(2)?);
        Ok(Self { queue, centre: dataset.centre.clone(), nearest, measure, tensor, labels, tally })
    }

    /// To be called whenever the centroids have changed.
    pub(crate) fn prepare(&mut self, centroids: Centroids<'_>) -> Result<()> {
        self.tensor.as_mut().map_or(Ok(()), |tensor| tensor.prepare(self.queue, centroids))
    }

    /// Submits the search, and returns the labels.
    pub(crate) fn assign(&mut self, block: Block<'_>, centroids: Centroids<'_>) -> Result<View<'_, u32>> {
        let (queue, Block { rows, values, factors, .. }, Centroids { values: all, k }) =
            (self.queue, block, centroids);
        let (tiles, mut labels) = (rows.div_ceil(TILE_ROWS), self.labels.slice_mut(..rows)?);
        // SAFETY: the arguments match the sources, and there is a label for each row. Listed rows are those of this batch.
        unsafe {
            if let Some(tensor) = &mut self.tensor {
                tensor.find_candidates(
                    queue,
                    block.sketch.expect("the pass asked for it"),
                    rows,
                    k,
                    (&mut labels).into(),
                )?;
                tensor.settle(queue, block, centroids, (&mut labels).into())?;
                tensor.rescan(queue, &self.nearest, block, centroids, labels)?;
                tensor.end_batch(queue, &mut self.tally, true)?;
            } else if is_host(queue.device()) {
                let args = args![
                    block.shape(k),
                    values,
                    factors,
                    all,
                    Arg::overwrite(labels),
                    &*self.centre,
                    &mut self.tally
                ];
                queue.launch(&self.nearest, covering(rows), args)?;
            } else {
                queue.launch(
                    &self.nearest,
                    covering(256 * tiles),
                    args![block.shape(k), values, factors, all, Arg::overwrite(labels)],
                )?;
            }
        }
        self.labels.slice(..rows)
    }

    /// Submits the squared distance of each row of the last batch to the centroid that it was assigned.
    pub(crate) fn measure(
        &self,
        block: Block<'_>,
        centroids: Centroids<'_>,
        distances: &mut Buffer<f64>,
    ) -> Result<()> {
        let distances = Arg::overwrite(distances.slice_mut(..block.rows)?);
        let args = args![
            block.shape(centroids.k),
            block.values,
            block.factors,
            centroids.values,
            &self.labels,
            distances
        ];
        // SAFETY: the arguments match the source, and `assign` gives every row a label below `k`.
        unsafe { self.queue.launch(&self.measure, covering(16 * block.rows), args) }.map(drop)
    }
}

/// Computes the squared distance of every row to every centroid.
pub(crate) struct Distances(LoadedKernel);

impl Distances {
    pub(crate) async fn new(dataset: &Dataset<'_>, k: usize) -> Result<Self> {
        dataset
            .rows
            .ranks
            .device()
            .load(&exact_kernel(&dataset.rows.form, "distances", false, k))
            .await
            .map(Self)
    }

    pub(crate) fn run(
        &self,
        queue: &Queue,
        block: Block<'_>,
        centroids: Centroids<'_>,
        into: ViewMut<'_, f64>,
    ) -> Result<()> {
        assert_eq!(into.len(), block.rows * centroids.k);
        let args = args![
            block.shape(centroids.k),
            block.values,
            block.factors,
            centroids.values,
            Arg::overwrite(into)
        ];
        // SAFETY: the arguments match the source, and the length was just checked.
        unsafe { queue.launch(&self.0, covering(256 * block.rows.div_ceil(TILE_ROWS)), args) }.map(drop)
    }
}

//! Turns the clusters' sums into centroids.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Kernel, Output, Queue, Result, View, ViewMut};

use crate::dataset::Dataset;
use crate::real::{Real, with_stored};

/// A mean can be off by this share of the values in it, from rounding in its sum. A centroid does not move by so little, or two on
/// one point could trade its rows for ever.
pub(super) const NOISE: f64 = 1e-14;

const LANES: usize = 64;

pub(super) fn kernels<R: Float>() -> [Result<Kernel>; 2] {
    [merge_sums::definition(), move_centroids::<R>::definition()]
}

#[kernel]
fn merge_sums(_: Item, #[each] from: &f64, #[each] to: &mut f64) {
    *to += *from;
}

/// What a pass has found of one cluster, over all ranks.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cluster {
    /// The centroid's squared move.
    pub(super) shift: f64,
    /// What the old centroid adds to the inertia, beyond its rows' squared distances to the centre.
    pub(super) gain: f64,
    pub(super) weight: f64,
    /// The number of its rows that have any weight, up to `u32::MAX`.
    pub(super) rows: u32,
    /// The binary logarithm of the old centroid's squared length plus the centre's, which could overflow the type.
    pub(super) log_squares: f32,
}

/// A group moves one centroid to the mean of its rows.
#[kernel]
fn move_centroids<R: Float>(
    group: Group<LANES>,
    is_cosine: bool,
    dims: usize,
    all_sums: &[f64],
    centre: &[R],
    #[chunk(dims)] old: &[R],
    #[chunk(dims)] moved: &mut [R],
    #[each] report: &mut Cluster,
) {
    let sums = &all_sums[group.index() * (dims + 2)..];
    let weight = sums[dims];
    let count = sums[dims + 1];
    let squares = group.each(|lane| {
        let mut squares = 0.0;
        for column in (lane.index()..if is_cosine { dims } else { 0 }).step_by(LANES) {
            let mean = centre[column].cast::<f64>() + sums[column] / weight;
            squares += mean * mean;
        }
        squares
    });
    let squares: f64 = group.sum(&squares);
    let length = if is_cosine { squares.sqrt() } else { 1.0 };
    let may_move = count > 0.0 && weight > 0.0 && length > 0.0;

    let parts = group.each(|lane| {
        let mut shift = 0.0;
        let mut inertia = 0.0;
        let mut squares = 0.0;
        for turn in 0..dims.saturating_sub(lane.index()).div_ceil(LANES) {
            let column = lane.nth(turn).index();
            let was = old[column].cast::<f64>();
            let middle = centre[column].cast::<f64>();
            let mean = (middle + sums[column] / weight) / length;
            let moves = may_move && (mean - was).abs() > NOISE * (was.abs() + middle.abs());
            let value = if moves { mean.cast() } else { old[column] };
            moved[lane.nth(turn)] = value;
            let step = value.cast::<f64>() - was;
            let centred = was - middle;
            shift += step * step;
            inertia += centred * (weight * centred - 2.0 * sums[column]);
            squares += was * was + middle * middle;
        }
        (shift, inertia, squares)
    });
    let (shift, inertia, squares) =
        group.reduce(&parts, |left, right| (left.0 + right.0, left.1 + right.1, left.2 + right.2));
    let gain = if count > 0.0 { inertia } else { 0.0 };
    *report = Cluster { shift, gain, weight, rows: count as u32, log_squares: squares.log2() as f32 };
}

/// What one pass has found, over all ranks.
pub(super) struct Summary {
    /// The sum of the centroids' squared moves.
    pub(super) shift: f64,
    /// What the old centroids add to the rows' [`inertia`](crate::inspect::Spread::inertia) about the centre. It is negative.
    pub(super) gain: f64,
    pub(super) clusters: Vec<Cluster>,
}

impl Summary {
    /// The clusters' weights. What rounding has left in an empty one does not count.
    pub(super) fn weights(&self) -> Vec<f64> {
        self.clusters.iter().map(|cluster| if cluster.rows > 0 { cluster.weight } else { 0.0 }).collect()
    }
}

/// Takes the sums, the old centroids, the moved ones and the reports.
type Move<'a> = dyn Fn(&Buffer<f64>, View<'_, u8>, ViewMut<'_, u8>, &mut Buffer<Cluster>) -> Result<Completion>
    + Send
    + Sync
    + 'a;

pub(super) struct Means<'a> {
    queue: &'a Queue,
    merge: merge_sums,
    move_all: Box<Move<'a>>,
    reports: Buffer<Cluster>,
}

impl<'a> Means<'a> {
    pub(super) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let queue = &dataset.rows.ranks.queue;
        let form = dataset.rows.form;
        let centre = dataset.centre.clone();
        let device = queue.device();
        let move_all: Box<Move<'a>> = with_stored!(form.dtype, |T| {
            let kernel = move_centroids::<Real<T>>::load(device).await?;
            Box::new(move |sums, old, moved, reports| {
                let centre = View::from(&*centre).cast::<Real<T>>()?;
                let old = old.cast::<Real<T>>()?;
                let moved = Output::overwrite(moved.cast()?);
                let reports = Output::overwrite(reports);
                kernel.launch(queue, form.is_cosine(), form.dims, sums, centre, old, moved, reports)
            })
        });
        Ok(Self { queue, merge: merge_sums::load(device).await?, move_all, reports: device.alloc(k)? })
    }

    /// Adds `from` to `to`.
    pub(super) fn merge(&self, to: &mut Buffer<f64>, from: &Buffer<f64>) -> Result<()> {
        self.merge.launch(self.queue, from, to).map(drop)
    }

    /// A cluster with no weight keeps its centroid.
    pub(super) async fn compute(
        &mut self,
        sums: &Buffer<f64>,
        old: &Buffer<u8>,
        moved: &mut Buffer<u8>,
    ) -> Result<Summary> {
        (self.move_all)(sums, old.into(), moved.into(), &mut self.reports)?;
        let clusters = self.queue.download(&self.reports)?.await?.to_vec();
        Ok(Summary {
            shift: clusters.iter().map(|cluster| cluster.shift).sum(),
            gain: clusters.iter().map(|cluster| cluster.gain).sum(),
            clusters,
        })
    }
}

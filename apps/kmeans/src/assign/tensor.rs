//! Candidates from tensor cores, on 16-bit copies of the rows and the centroids. `candidates.cu` has the bound.

use std::sync::Arc;

use futures::future::try_join;
use wakeline_core::{
    Arg, Buffer, Completion, Device, Grid, Kernel, LoadedKernel, Queue, Result, Variant, View, ViewMut, args,
};

use super::Centroids;
use super::exact::{NearestCentroid, choose, nearest_listed};
use super::sketch::{ROW_TILE, Sketch, Sketcher, sketch_kernel};
use crate::Assignment;
use crate::block::Block;
use crate::kernel::{Form, load};
use crate::real::{Real, with_stored};

/// A row, its number of candidates, and up to thirty of those.
pub(crate) const RECORD_WORDS: usize = 32;
/// The blocks of the wgmma kernel that share the centroids' tiles.
const CLUSTER: usize = 2;

/// A kernel for CUDA alone, compiled for the length of a row.
pub(super) fn cuda_kernel(form: &Form, name: &str, source: &str) -> Kernel {
    form.cuda_kernel(name, source).define("DIMS", form.dims).define("RECORD_WORDS", RECORD_WORDS)
}

/// One of the kernels of `settle.cu`. With `is_serial`, a distance has the same bits as in a rescan.
pub(crate) fn settling_kernel(form: &Form, name: &str, is_serial: bool) -> Kernel {
    cuda_kernel(form, name, include_str!("../kernels/settle.cu")).define("IS_SERIAL", u8::from(is_serial))
}

fn candidates_kernel(form: &Form, assignment: Assignment) -> Kernel {
    let shared = [include_str!("../kernels/points.cu"), include_str!("../kernels/candidates.cu")].concat();
    let variant = match assignment {
        Assignment::Wgmma => {
            Variant::cuda(shared + include_str!("../kernels/candidates_wgmma.cu")).exactly(90)
        }
        _ => Variant::cuda(shared + include_str!("../kernels/candidates_mma.cu")).at_least(80),
    };
    // Turns need the ring to hold two products' stages.
    let takes_turns = form.dims <= 128;
    cuda_kernel(form, "candidates", "")
        .variant(variant)
        .define("CLUSTER", CLUSTER)
        .define("TAKES_TURNS", u8::from(takes_turns))
}

/// Those that every fit on tensor cores loads.
pub(super) fn usual_kernels(form: &Form, assignment: Assignment) -> [Kernel; 5] {
    [
        candidates_kernel(form, assignment),
        sketch_kernel(form, false),
        sketch_kernel(&form.of_centroids(), true),
        settling_kernel(form, "settle", false),
        settling_kernel(form, "tally", false),
    ]
}

pub(crate) fn kernels(form: &Form, assignment: Assignment) -> impl Iterator<Item = Kernel> {
    usual_kernels(form, assignment).into_iter().chain([settling_kernel(form, "settle", true)])
}

/// Takes the number of groups, the list, its count and the winners.
type NearestListed = dyn Fn(
        &Queue,
        Block<'_>,
        Centroids<'_>,
        usize,
        [View<'_, u32>; 2],
        ViewMut<'_, NearestCentroid>,
    ) -> Result<Completion>
    + Send
    + Sync;

pub(crate) struct Tensor {
    pub(super) assignment: Assignment,
    /// The device's multiprocessors.
    units: usize,
    candidates: LoadedKernel,
    settle: LoadedKernel,
    tally: LoadedKernel,
    nearest_listed: Box<NearestListed>,
    choose: choose,
    pub(super) sketcher: Sketcher,
    pub(super) max_centroids: usize,
    of_centroids: Option<Sketch>,
    no_weights: Buffer<f64>,
    pub(crate) records: Buffer<u32>,
    /// The rows with more candidates than a record holds.
    overflows: Buffer<u32>,
    /// The numbers of records and of overflows.
    pub(crate) counts: Buffer<u32>,
}

impl Tensor {
    /// For up to `max_rows` rows at a time, whose sketches have this centre and scale. `is_serial` is as for [`settling_kernel`].
    pub(super) async fn new(
        device: &Device,
        (form, assignment): (Form, Assignment),
        [max_rows, max_centroids]: [usize; 2],
        frame: (Arc<Buffer<u8>>, f64),
        is_serial: bool,
    ) -> Result<Self> {
        let candidates = candidates_kernel(&form, assignment);
        let settle = settling_kernel(&form, "settle", is_serial);
        let tally = settling_kernel(&form, "tally", false);
        let sketcher = Sketcher::new(device, form.of_centroids(), true, frame);
        let (sketcher, [candidates, settle, tally]) =
            try_join(sketcher, load(device, [candidates, settle, tally])).await?;
        let nearest_listed: Box<NearestListed> = with_stored!(form.dtype, |T| {
            let kernel = nearest_listed::<T>::load(device).await?;
            Box::new(move |queue, block, centroids, groups, [list, count], winners| {
                let (shape, values, factors) = block.points::<T>(centroids.k)?;
                let all = centroids.values.cast::<Real<T>>()?;
                // SAFETY: `rescan` passes the overflows of this block, and a record has room for eight winners.
                unsafe { kernel.launch(queue, groups, shape, values, factors, all, list, count, winners) }
            })
        });
        Ok(Self {
            assignment,
            units: device.info().capabilities.compute_units as usize,
            candidates,
            settle,
            tally,
            nearest_listed,
            choose: choose::load(device).await?,
            sketcher,
            max_centroids,
            of_centroids: None,
            no_weights: device.alloc(0)?,
            records: device.alloc(max_rows * RECORD_WORDS)?,
            overflows: device.alloc(max_rows)?,
            counts: device.alloc(2)?,
        })
    }

    pub(super) fn prepare(&mut self, queue: &Queue, Centroids { values, .. }: Centroids<'_>) -> Result<()> {
        let block = Block::plain(&self.sketcher.form, values, &self.no_weights)?;
        self.sketcher.run(queue, block, &mut self.of_centroids, self.max_centroids).map(drop)
    }

    /// Labels the rows that have one candidate, and lists the others. [`end_batch`](Self::end_batch) must follow.
    ///
    /// # Safety
    ///
    /// `sketch` is of `rows` rows, no more than a batch, and there are as many `labels`. The `k` centroids have been prepared.
    pub(crate) unsafe fn find_candidates(
        &mut self,
        queue: &Queue,
        sketch: &Sketch,
        rows: usize,
        k: usize,
        labels: ViewMut<'_, u32>,
    ) -> Result<()> {
        let tiles = rows.div_ceil(ROW_TILE);
        let of_centroids = self.of_centroids.as_ref().expect("they have been prepared");
        let grid = match self.assignment {
            Assignment::Wgmma => Grid::new(
                [tiles.next_multiple_of(CLUSTER).min(self.units / CLUSTER * CLUSTER), 1, 1],
                [384, 1, 1],
            )
            .with_shared_bytes(4 * (48 << 10) + 1024)
            .with_cluster([CLUSTER as u32, 1, 1]),
            _ => Grid::new([tiles, 1, 1], [128, 1, 1]).with_shared_bytes(64 << 10),
        };
        let args = args![
            rows as u32,
            k as u32,
            &sketch.tiles,
            &sketch.norms,
            &of_centroids.tiles,
            &of_centroids.norms,
            Arg::overwrite(labels),
            &mut self.records,
            &mut self.overflows,
            &mut self.counts,
        ];
        // SAFETY: the arguments match the source, our caller vouches for the sizes, and the counts start at zero.
        unsafe { queue.launch(&self.candidates, grid, args) }.map(drop)
    }

    /// The grid of a kernel that goes through the records of this many rows.
    pub(crate) fn over_records(&self, rows: usize) -> Grid {
        Grid::new([rows.div_ceil(8).min(16 * self.units), 1, 1], [256, 1, 1])
    }

    /// # Safety
    ///
    /// The candidates of this block have just been found, among these centroids.
    pub(super) unsafe fn settle(
        &self,
        queue: &Queue,
        block: Block<'_>,
        centroids: Centroids<'_>,
        labels: ViewMut<'_, u32>,
    ) -> Result<()> {
        let args = args![
            block.shape(centroids.k),
            block.values,
            block.factors,
            centroids.values,
            &self.records,
            &self.counts,
            labels
        ];
        // SAFETY: the arguments match the source, and the records have only rows and centroids that exist.
        unsafe { queue.launch(&self.settle, self.over_records(block.rows), args) }.map(drop)
    }

    /// Takes the rows with too many candidates through all the centroids.
    ///
    /// # Safety
    ///
    /// This block has just been settled, so that the memory of its records is free.
    pub(super) unsafe fn rescan(
        &mut self,
        queue: &Queue,
        block: Block<'_>,
        centroids: Centroids<'_>,
        labels: ViewMut<'_, u32>,
    ) -> Result<()> {
        let groups = 4 * self.units;
        let list = View::from(&self.overflows);
        let count = self.counts.slice(1..)?;
        let mut winners = ViewMut::from(&mut self.records).cast::<NearestCentroid>()?;
        (self.nearest_listed)(queue, block, centroids, groups, [list, count], (&mut winners).into())?;
        let shape = block.form.shape(block.rows, centroids.k);
        self.choose.launch(queue, 64 * groups, shape, groups as u32, list, count, &winners, labels).map(drop)
    }

    /// Clears the counts, after adding them to the tally if the rows were `rechecked`.
    pub(crate) fn end_batch(
        &mut self,
        queue: &Queue,
        tally: &mut Buffer<f64>,
        rechecked: bool,
    ) -> Result<()> {
        assert_eq!(tally.len(), 2);
        // SAFETY: the arguments match the source, and both buffers have two elements.
        unsafe {
            queue.launch(
                &self.tally,
                Grid::covering(1, 1),
                args![&mut self.counts, tally, u32::from(rechecked)],
            )
        }
        .map(drop)
    }
}

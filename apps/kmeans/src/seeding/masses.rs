//! Each row's *mass*, which is its weight times its squared distance to the nearest centroid so far, and the passes that use it.
//!
//! No result depends on how the rows are divided into ranks or batches: a row's draw follows from its global number, and gains are
//! summed as whole numbers.

use bytemuck::{Pod, Zeroable};
use wakeline_algorithms::{Random, Reduce, Sum};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Kernel, Queue, Result, View, ViewMut};

use crate::assign::Assigner;
use crate::dataset::{Dataset, Pass};

/// The whole mass is from one to two times this many units of gain, so that `f64` adds them exactly.
const GAIN_UNITS: f64 = (1u64 << 50) as f64;

pub(super) fn kernels() -> [Result<Kernel>; 4] {
    [lower_masses::definition(), add_gains::definition(), join_gains::definition(), draw_rows::definition()]
}

/// `weights` is empty if all are 1.
#[helper]
fn weighted(weights: &[f64], row: usize, distance: f64) -> f64 {
    if weights.is_empty() { distance } else { weights[row] * distance }
}

#[kernel]
fn lower_masses(item: Item, is_first: bool, weights: &[f64], #[each] distance: &f64, #[each] mass: &mut f64) {
    let new = weighted(weights, item.index(), *distance);
    *mass = if is_first { new } else { new.min(*mass) };
}

/// Credits each row's nearest candidate with the mass that it would take from that row. `whole` is a power of two. A gain has a
/// low and a high word, since not every device has wider atomics.
#[kernel]
fn add_gains(
    item: Item,
    whole: f64,
    weights: &[f64],
    #[each] label: &u32,
    #[each] distance: &f64,
    #[each] mass: &f64,
    gains: &[Atomic<u32>],
) {
    let gain = ((*mass - weighted(weights, item.index(), *distance)) / whole * GAIN_UNITS) as u64;
    if gain > 0 {
        let at = 2 * *label as usize;
        let high = (gain + u64::from(gains[at].fetch_add(gain as u32))) >> 32;
        if high > 0 {
            gains[at + 1].fetch_add(high as u32);
        }
    }
}

#[kernel]
fn join_gains(item: Item, words: &[u32], #[each] gain: &mut f64) {
    *gain = (u64::from(words[2 * item.index() + 1]) << 32 | u64::from(words[2 * item.index()])) as f64;
}

#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
struct DrawnRow {
    /// Its global number.
    row: u64,
    mass: f64,
}

/// Lists each row with a chance of its mass over `step`, in any order. It counts those that find no room too.
#[kernel]
fn draw_rows(
    item: Item,
    stream: Random,
    first_row: u64,
    step: f64,
    #[each] mass: &f64,
    count: &Atomic<u32>,
    list: &[Relaxed<DrawnRow>],
) {
    let row = first_row + item.index() as u64;
    if stream.uniform::<f64>(row) * step < *mass {
        let place = count.fetch_add(1) as usize;
        if place < list.len() {
            list[place].store(DrawnRow { row, mass: *mass });
        }
    }
}

/// A row that may become a centroid.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    /// Its global number.
    pub(super) row: u64,
    /// Its squared distance to the nearest centroid so far.
    pub(super) distance: f64,
}

/// Where the masses are between passes.
struct Store {
    all: Buffer<f64>,
    /// Room for one batch's, if the device's budget has none for all and they are in pinned memory.
    staged: Option<Buffer<f64>>,
}

impl Store {
    /// Brings some rows' masses to the device.
    fn load(&mut self, queue: &Queue, first: usize, rows: usize) -> Result<ViewMut<'_, f64>> {
        let Some(staged) = &mut self.staged else { return self.all.slice_mut(first..first + rows) };
        queue.copy(self.all.slice(first..first + rows)?, staged.slice_mut(..rows)?)?;
        staged.slice_mut(..rows)
    }

    /// Keeps the changes to the masses that were loaded last.
    fn save(&mut self, queue: &Queue, first: usize, rows: usize) -> Result<()> {
        if let Some(staged) = &self.staged {
            queue.copy(staged.slice(..rows)?, self.all.slice_mut(first..first + rows)?)?;
        }
        Ok(())
    }
}

/// Its async methods are collectives.
pub(super) struct Masses<'a> {
    assigner: Assigner<'a>,
    lower: lower_masses,
    add_gains: add_gains,
    join_gains: join_gains,
    draw: draw_rows,
    sum: Reduce<f64, Sum>,
    store: Store,
    /// Those of one batch.
    distances: Buffer<f64>,
    /// The mass of all ranks' rows.
    pub(super) total: f64,
}

impl<'a> Masses<'a> {
    /// For passes with up to this many centroids or candidates.
    pub(super) async fn new(dataset: &Dataset<'a>, max_centroids: usize) -> Result<Self> {
        let device = dataset.rows.ranks.device();
        let layout = &dataset.layout;
        let rows = layout.rows as usize;
        let store = if layout.batches() <= 1 || rows * size_of::<f64>() <= layout.spare_bytes {
            Store { all: device.alloc(rows)?, staged: None }
        } else {
            Store { all: device.alloc_pinned(rows)?.into(), staged: Some(device.alloc(layout.batch_rows)?) }
        };
        Ok(Self {
            assigner: Assigner::new(dataset, max_centroids).await?,
            lower: lower_masses::load(device).await?,
            add_gains: add_gains::load(device).await?,
            join_gains: join_gains::load(device).await?,
            draw: draw_rows::load(device).await?,
            sum: Reduce::load(device).await?,
            store,
            distances: device.alloc(layout.batch_rows)?,
            total: 0.0,
        })
    }

    /// A pass that takes in some more centroids. With `is_first` it forgets any earlier ones.
    pub(super) async fn add_centroids(
        &mut self,
        dataset: &mut Dataset<'_>,
        centroids: &Buffer<u8>,
        is_first: bool,
    ) -> Result<()> {
        let ranks = dataset.rows.ranks;
        let queue = &ranks.queue;
        let batch_rows = dataset.layout.batch_rows;
        let centroids = dataset.centroids(centroids);
        let mut totals = queue.device().alloc::<f64>(dataset.layout.batches() as usize)?;
        self.assigner.prepare(centroids)?;
        dataset.begin(Pass { is_whole: true, needs_sketches: true })?;
        while let Some((batch, block)) = dataset.next().await? {
            let batch = batch as usize;
            self.assigner.assign(block, centroids).await?;
            self.assigner.measure(block, centroids, (&self.assigner.labels).into(), &mut self.distances)?;
            let mut masses = self.store.load(queue, batch * batch_rows, block.rows)?;
            self.lower.launch(
                queue,
                is_first,
                block.weights,
                self.distances.slice(..block.rows)?,
                &mut masses,
            )?;
            self.sum.run(queue, Sum, View::from(&masses), totals.slice_mut(batch..=batch)?)?;
            self.store.save(queue, batch * batch_rows, block.rows)?;
        }
        let own: f64 = queue.download(&totals)?.await?.iter().sum();
        self.total = ranks.gather(own).await?.iter().sum();
        Ok(())
    }

    /// A pass that finds how much mass each candidate would take from the rows to which it is the nearest candidate.
    pub(super) async fn gains(
        &mut self,
        dataset: &mut Dataset<'_>,
        candidates: &Buffer<u8>,
    ) -> Result<Vec<f64>> {
        let ranks = dataset.rows.ranks;
        let queue = &ranks.queue;
        let batch_rows = dataset.layout.batch_rows;
        let candidates = dataset.centroids(candidates);
        let whole = self.total.log2().floor().exp2();
        let mut words = queue.device().alloc(2 * candidates.k)?;
        self.assigner.prepare(candidates)?;
        dataset.begin(Pass { is_whole: true, needs_sketches: true })?;
        while let Some((batch, block)) = dataset.next().await? {
            self.assigner.assign(block, candidates).await?;
            let labels = self.assigner.labels.slice(..block.rows)?;
            self.assigner.measure(block, candidates, labels, &mut self.distances)?;
            let distances = self.distances.slice(..block.rows)?;
            let masses = self.store.load(queue, batch as usize * batch_rows, block.rows)?;
            self.add_gains.launch(
                queue,
                whole,
                block.weights,
                labels,
                distances,
                View::from(&masses),
                &mut words,
            )?;
        }
        let mut gains = queue.device().alloc(candidates.k)?;
        self.join_gains.launch(queue, &words, &mut gains)?;
        drop(words);
        ranks.sum_on_device(&mut gains)?;
        Ok(queue.download(&gains)?.await?.iter().map(|units| units / GAIN_UNITS * whole).collect())
    }

    /// Draws rows by mass, each by itself, so that at most `expected` come up on average. They are in order of row. If more than
    /// `limit` come up, it returns none.
    pub(super) async fn draw(
        &mut self,
        dataset: &Dataset<'_>,
        stream: Random,
        expected: usize,
        limit: usize,
    ) -> Result<Vec<Candidate>> {
        let rows = dataset.rows;
        let queue = &rows.ranks.queue;
        let step = self.total / expected as f64;
        let mut count = queue.device().alloc(1)?;
        let mut list = queue.device().alloc(limit)?;
        for range in (0..dataset.layout.batches()).map(|batch| dataset.layout.rows_of(batch)) {
            let masses = self.store.load(queue, range.start as usize, (range.end - range.start) as usize)?;
            let first_row = rows.first + range.start;
            self.draw.launch(queue, stream, first_row, step, View::from(&masses), &mut count, &mut list)?;
        }
        let count = queue.download(&count)?;
        let mut list = queue.download(&list)?.await?.to_vec();
        let count = u64::from(count.await?[0]);
        if rows.ranks.place(count).await?.1 > limit as u64 {
            return Ok(Vec::new());
        }

        list.truncate(count as usize);
        list.sort_unstable_by_key(|drawn| drawn.row);
        let own = list
            .iter()
            .flat_map(|drawn| [drawn.row as f64, drawn.mass / rows.points.weight(drawn.row - rows.first)]);
        let all = rows.ranks.concatenate(&own.collect::<Vec<_>>()).await?;
        Ok(all.as_chunks().0.iter().map(|&[row, distance]| Candidate { row: row as u64, distance }).collect())
    }
}

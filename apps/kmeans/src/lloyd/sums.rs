//! Each cluster's sum of its rows, in `f64`, with no atomics and in the same order on every run.
//!
//! A cluster has its weighted, centred values, then its weight, then its number of rows that have any weight. Given a batch's
//! previous labels, only the rows whose label has changed are read.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Kernel, Queue, Result, View};

use super::changes::{Changes, REMOVES};
use crate::block::Block;
use crate::dataset::Dataset;
use crate::kernel::{IN_FLIGHT, Shape, is_host, value_unchecked};
use crate::real::{Stored, with_stored};

/// The entries that one item adds up.
const SPAN_ENTRIES: u32 = 64;
/// The most items for each multiprocessor.
const ITEMS_PER_UNIT: usize = 32 * 256;

pub(super) fn kernels<T: Stored>() -> [Result<Kernel>; 2] {
    [add_entries::<T>::definition(), add_carries::definition()]
}

/// A row's weight, which is negative if the entry takes it away, and what that adds to the number of rows.
#[helper]
fn with_sign(entry: u32, weight: f64) -> (f64, i32) {
    let signed = if entry & REMOVES == 0 { weight } else { -weight };
    (signed, i32::from(signed > 0.0) - i32::from(signed < 0.0))
}

/// The host's form: an item goes through one cluster's entries, a whole row at a time.
#[kernel]
fn add_by_cluster<T: Stored>(
    _: Item,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    weights: &[f64],
    centre: &[T::Real],
    starts: &[u32],
    #[rows(starts)] entries: &[u32],
    width: usize,
    #[chunk(width)] sums: &mut [f64],
) {
    let dims = width - 2;
    for &entry in entries {
        let row = (entry & !REMOVES) as usize;
        let factor = if shape.is_cosine != 0 { factors[row] } else { T::Real::ONE };
        let (weight, count) = with_sign(entry, if shape.is_weighted != 0 { weights[row] } else { 1.0 });
        for ((sum, &value), &middle) in sums.iter_mut().zip(&values[row * dims..(row + 1) * dims]).zip(centre)
        {
            *sum += weight * ((value.cast::<T::Real>() * factor).cast::<f64>() - middle.cast::<f64>());
        }
        sums[dims] += weight;
        sums[dims + 1] += f64::from(count);
    }
}

/// What one column of consecutive entries of one cluster adds up to.
#[derive(Clone, Copy, Value)]
struct Run {
    cluster: u32,
    /// It goes on from the span before.
    is_carry: bool,
    sum: f64,
    weight: f64,
    count: i32,
}

#[helper]
impl Run {
    fn new(cluster: u32, is_carry: bool) -> Self {
        Self { cluster, is_carry, sum: 0.0, weight: 0.0, count: 0 }
    }

    /// Adds it to its cluster, or makes it the span's carry. Column 0 also sees to the weight and the count.
    ///
    /// # Safety
    ///
    /// `sums` has its cluster and `carries` its span, with `dims + 2` numbers each, and `column` is below `dims`.
    unsafe fn put(
        self,
        dims: usize,
        span: u32,
        column: u32,
        sums: &[Relaxed<f64>],
        carries: &[Relaxed<f64>],
    ) {
        let numbers = [(column as usize, self.sum), (dims, self.weight), (dims + 1, f64::from(self.count))];
        for nth in 0..3 {
            let (at, number) = numbers[nth];
            if nth > 0 && column > 0 {
                break;
            }
            // SAFETY: our caller vouches for both rows.
            unsafe {
                if self.is_carry {
                    carries.get_unchecked(span as usize * (dims + 2) + at).store(number);
                } else {
                    let sum = sums.get_unchecked(self.cluster as usize * (dims + 2) + at);
                    sum.store(sum.load() + number);
                }
            }
        }
    }
}

/// A GPU's form: an item takes one column of a span of entries at a time. It adds the runs that start there to the sums itself, and
/// leaves a carry to `add_carries`.
///
/// # Safety
///
/// The points, the centre and the sums have this shape. The first `count` entries are of those rows and clusters, and there is a
/// carry for each span of them.
#[kernel(no_host)]
unsafe fn add_entries<T: Stored>(
    item: Item,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    weights: &[f64],
    centre: &[T::Real],
    count: &u32,
    entries: &[u32],
    clusters: &[u32],
    sums: &[Relaxed<f64>],
    carries: &[Relaxed<f64>],
) {
    let count = *count;
    let dims = shape.dims as usize;
    let mut task = item.index();
    while task < count.div_ceil(SPAN_ENTRIES) as usize * dims {
        let span = (task / dims.max(1)) as u32;
        let column = (task % dims.max(1)) as u32;
        let first = span * SPAN_ENTRIES;
        let end = count.min(first + SPAN_ENTRIES);
        // SAFETY: positions are below the count, and the column is below `dims`.
        unsafe {
            let middle: f64 = (*centre.get_unchecked(column as usize)).cast();
            let cluster = *clusters.get_unchecked(first as usize);
            let mut run =
                Run::new(cluster, first > 0 && *clusters.get_unchecked((first - 1) as usize) == cluster);
            let mut start = first;
            while start < end {
                let mut loaded = [(0u32, 0u32, T::Real::ZERO); IN_FLIGHT];
                for nth in 0..IN_FLIGHT {
                    let at = (start + nth as u32).min(end - 1) as usize;
                    let entry = *entries.get_unchecked(at);
                    let value = value_unchecked((shape, values, factors), entry & !REMOVES, column);
                    loaded[nth] = (entry, *clusters.get_unchecked(at), value);
                }
                for nth in 0..IN_FLIGHT {
                    if start + nth as u32 >= end {
                        break;
                    }
                    let (entry, cluster, value) = loaded[nth];
                    if cluster != run.cluster {
                        run.put(dims, span, column, sums, carries);
                        run = Run::new(cluster, false);
                    }
                    let row = (entry & !REMOVES) as usize;
                    let weight = if shape.is_weighted != 0 { *weights.get_unchecked(row) } else { 1.0 };
                    let (weight, count) = with_sign(entry, weight);
                    run.sum = weight.mul_add(value.cast::<f64>() - middle, run.sum);
                    run.weight += weight;
                    run.count += count;
                }
                start += IN_FLIGHT as u32;
            }
            run.put(dims, span, column, sums, carries);
        }
        task += item.count();
    }
}

/// Adds a cluster's carries to one of its numbers, in order.
#[kernel(no_host)]
fn add_carries(item: Item, width: usize, starts: &[u32], carries: &[f64], #[each] sum: &mut f64) {
    let cluster = item.index() / width;
    let column = item.index() % width;
    let first = (starts[cluster] / SPAN_ENTRIES + 1) as usize;
    let end = starts[cluster + 1].div_ceil(SPAN_ENTRIES) as usize;
    if first < end {
        let mut total = *sum;
        for &carry in carries[first * width + column..end * width].iter().step_by(width) {
            total += carry;
        }
        *sum = total;
    }
}

/// Adds the entries of a block to the sums.
type Add<'a> = dyn FnMut(Block<'_>, &Changes, &mut Buffer<f64>) -> Result<Completion> + Send + Sync + 'a;

pub(super) struct Adder<'a> {
    queue: &'a Queue,
    changes: Changes,
    add: Box<Add<'a>>,
}

impl<'a> Adder<'a> {
    pub(super) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let queue = &dataset.rows.ranks.queue;
        let changes = Changes::new(queue, dataset.layout.batch_rows, k).await?;
        Ok(Self {
            queue,
            changes,
            add: with_stored!(dataset.rows.form.dtype, |T| load::<T>(dataset, k).await?),
        })
    }

    /// Adds each row to the cluster of its label, and takes it from that of its previous one.
    ///
    /// # Safety
    ///
    /// Both have a label below `k` for each row.
    pub(super) unsafe fn add(
        &mut self,
        block: Block<'_>,
        labels: View<'_, u32>,
        previous: Option<View<'_, u32>>,
        sums: &mut Buffer<f64>,
    ) -> Result<()> {
        assert_eq!(sums.len(), (self.changes.starts.len() - 1) * (block.form.dims + 2));
        self.changes.find(self.queue, labels, previous)?;
        (self.add)(block, &self.changes, sums).map(drop)
    }
}

async fn load<'a, T: Stored>(dataset: &Dataset<'a>, k: usize) -> Result<Box<Add<'a>>> {
    let queue = &dataset.rows.ranks.queue;
    let centre = dataset.centre.clone();
    let device = queue.device();
    let dims = dataset.rows.form.dims;
    if is_host(device) {
        let kernel = add_by_cluster::<T>::load(device).await?;
        return Ok(Box::new(move |block, Changes { starts, entries, .. }, sums| {
            let (shape, values, factors) = block.points::<T>(k)?;
            let centre = View::from(&*centre).cast::<T::Real>()?;
            kernel.launch(
                queue,
                shape,
                values,
                factors,
                block.weights,
                centre,
                starts,
                entries,
                dims + 2,
                sums,
            )
        }));
    }
    let add = add_entries::<T>::load(device).await?;
    let add_carries = add_carries::load(device).await?;
    let spans = |entries: usize| entries.div_ceil(SPAN_ENTRIES as usize);
    let mut carries = device.alloc(spans(2 * dataset.layout.batch_rows) * (dims + 2))?;
    let max_items = ITEMS_PER_UNIT * device.info().capabilities.compute_units as usize;
    Ok(Box::new(move |block, Changes { starts, entries, clusters, .. }, sums| {
        let (shape, values, factors) = block.points::<T>(k)?;
        let centre = View::from(&*centre).cast::<T::Real>()?;
        // SAFETY: `Adder::add` has checked the sums and vouches for the labels, and a row makes at most two entries.
        unsafe {
            add.launch(
                queue,
                (spans(block.rows) * dims).min(max_items),
                shape,
                values,
                factors,
                block.weights,
                centre,
                starts.slice(k..)?,
                entries,
                clusters,
                &mut *sums,
                &mut carries,
            )
        }?;
        add_carries.launch(queue, dims + 2, starts, &carries, sums)
    }))
}

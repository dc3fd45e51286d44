//! Each cluster's sum of its rows, in `f64` and in the same order on every run.
//!
//! A cluster has its weighted, centred values, then its weight, then its number of rows that have any weight. Given a batch's
//! previous labels, only the rows whose label has changed are read.

use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::{Buffer, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View, args};

use crate::block::Block;
use crate::dataset::Dataset;
use crate::kernel::{Form, HostRows, NOT_ON_HOST, covering, is_host, load};
use crate::real::Real;

/// The entries that one work-item adds up.
const SPAN_ENTRIES: usize = 64;

/// How many chunks a batch is sorted in. Each has a count for every label.
pub(crate) fn chunks_for(rows: usize, k: usize) -> usize {
    (rows / k.max(1024)).clamp(1, 1024)
}

pub(super) fn kernels(form: &Form) -> [Kernel; 6] {
    let sort = |name| Kernel::new(name, include_str!("../kernels/sort.cl"), NOT_ON_HOST[0]);
    let sums = |form: &Form, name| {
        form.kernel(name, include_str!("../kernels/sums.cl"), NOT_ON_HOST)
            .define("SPAN_ENTRIES", SPAN_ENTRIES)
    };
    [
        sort("count_changes"),
        sort("scan_chunks"),
        sort("scan_labels"),
        sort("place_changes"),
        sums(form, "add_entries"),
        sums(&form.of_centroids(), "add_carries"),
    ]
}

pub(super) struct Adder<'a> {
    queue: &'a Queue,
    centre: Arc<Buffer<u8>>,
    k: usize,
    method: Method,
}

enum Method {
    OnHost(LoadedKernel),
    BySorting(Box<Sorting>),
}

struct Sorting {
    kernels: [LoadedKernel; 6],
    cursors: Buffer<u32>,
    starts: Buffer<u32>,
    entries: Buffer<[u32; 2]>,
    carries: Buffer<f64>,
}

impl<'a> Adder<'a> {
    pub(super) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let (queue, form, rows) = (&dataset.rows.ranks.queue, dataset.rows.form, dataset.layout.batch_rows);
        let device = queue.device();
        let method = match is_host(device) {
            true => Method::OnHost(
                device.load(&form.kernel("add_changes", "", [on_host::<f32>, on_host::<f64>])).await?,
            ),
            false => Method::BySorting(Box::new(Sorting {
                kernels: load(device, kernels(&form)).await?,
                cursors: device.alloc(chunks_for(rows, k) * k)?,
                starts: device.alloc(k + 1)?,
                entries: device.alloc(2 * rows)?,
                carries: device.alloc((2 * rows).div_ceil(SPAN_ENTRIES) * (form.dims + 2))?,
            })),
        };
        Ok(Self { queue, centre: dataset.centre.clone(), k, method })
    }

    /// Adds each row to the cluster of its label, and takes it from that of its previous one.
    ///
    /// # Safety
    ///
    /// Both have a label below `k` for each row, and the block is no longer than a batch.
    pub(super) unsafe fn add(
        &mut self,
        block: Block<'_>,
        labels: View<'_, u32>,
        previous: Option<View<'_, u32>>,
        sums: &mut Buffer<f64>,
    ) -> Result<()> {
        let (queue, k, centre, Block { rows, values, factors, weights, .. }) =
            (self.queue, self.k, &*self.centre, block);
        let (width, has_previous, previous) =
            (block.form.dims + 2, u32::from(previous.is_some()), previous.unwrap_or(labels));
        assert_eq!(sums.len(), k * width);
        let Sorting { kernels, cursors, starts, entries, carries } = match &mut self.method {
            Method::BySorting(sorting) => &mut **sorting,
            Method::OnHost(kernel) => {
                let args = args![
                    block.shape(k),
                    values,
                    factors,
                    weights,
                    centre,
                    labels,
                    previous,
                    has_previous,
                    sums
                ];
                // SAFETY: the arguments match the function.
                return unsafe { queue.launch(kernel, covering(1), args) }.map(drop);
            }
        };
        let [count, scan_chunks, scan_labels, place, add_entries, add_carries] = &*kernels;
        let chunk_rows = rows.div_ceil(chunks_for(rows, k)).next_multiple_of(256);
        let (chunks, [rows32, chunk32, k32]) =
            (rows.div_ceil(chunk_rows), [rows, chunk_rows, k].map(|count| count as u32));
        let groups = (rows.div_ceil(SPAN_ENTRIES) * block.form.dims).div_ceil(256);
        let units = queue.device().info().capabilities.compute_units as usize;
        // SAFETY: the arguments match the sources. Our caller vouches for the labels, and a row makes at most two entries.
        unsafe {
            queue.launch(
                count,
                covering(256 * chunks),
                args![labels, previous, has_previous, rows32, chunk32, k32, &mut *cursors],
            )?;
            queue.launch(
                scan_chunks,
                covering(16 * k),
                args![&mut *cursors, chunks as u32, k32, &mut *starts],
            )?;
            queue.launch(scan_labels, covering(1), args![&mut *starts, k32])?;
            let args =
                args![labels, previous, has_previous, rows32, chunk32, k32, cursors, &*starts, &mut *entries];
            queue.launch(place, covering(256 * chunks), args)?;
            let args = args![
                block.shape(k),
                values,
                factors,
                weights,
                centre,
                &*starts,
                &*entries,
                &mut *sums,
                &mut *carries
            ];
            queue.launch(add_entries, Grid::new([groups.min(32 * units), 1, 1], [256, 1, 1]), args)?;
            queue.launch(
                add_carries,
                covering(k * width),
                args![k32, width as u32, &*starts, &*carries, sums],
            )?;
        }
        Ok(())
    }
}

/// Each task has some of the clusters, and goes through the rows in order.
fn on_host<R: Real>(args: &mut HostArgs<'_>) {
    let (rows, weights, centre) = (HostRows::<R>::take(args), args.read::<f64>(), args.read::<R>());
    let (labels, previous, has_previous) = (args.read::<u32>(), args.read::<u32>(), args.value::<u32>() != 0);
    let (each, width) = ((rows.shape.k as usize).div_ceil(rayon::current_num_threads()), rows.dims + 2);
    args.write::<f64>().par_chunks_mut(each * width).enumerate().for_each(|(task, sums)| {
        let mut values = rows.new_row();
        let mut add = |row: usize, label: u32, sign: f64| {
            let Some(own) = (label as usize).checked_sub(task * each).filter(|&own| own < each) else {
                return;
            };
            let (sums, weight) =
                (&mut sums[own * width..][..width], sign * weights.get(row).copied().unwrap_or(1.0));
            rows.read(row, &mut values);
            sums.iter_mut()
                .zip(&values)
                .zip(centre)
                .for_each(|((sum, &value), &middle)| *sum += weight * (value.into() - middle.into()));
            sums[rows.dims] += weight;
            sums[rows.dims + 1] += if weight == 0.0 { 0.0 } else { sign };
        };
        for (row, (&label, &old)) in
            labels.iter().zip(previous).enumerate().filter(|(_, (label, old))| !has_previous || label != old)
        {
            add(row, label, 1.0);
            if has_previous {
                add(row, old, -1.0);
            }
        }
    });
}

//! Turns the clusters' sums into centroids.

use wakeline_core::{Arg, Buffer, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, args};

use crate::dataset::Dataset;
use crate::kernel::{Form, Shape, covering, load};
use crate::real::Real;

/// A mean can be off by this share of the values in it, from rounding in its sum. A centroid does not move by so little, or two on
/// one point could trade its rows for ever.
pub(super) const NOISE: f64 = 1e-14;

pub(super) fn kernels(form: &Form) -> [Kernel; 2] {
    let kernel = |name, host| {
        form.of_centroids()
            .kernel(name, include_str!("../kernels/means.cl"), host)
            .define("NOISE", format!("{NOISE:e}"))
    };
    [
        kernel("merge_sums", [merge; 2]),
        kernel("move_centroids", [move_centroids::<f32>, move_centroids::<f64>]),
    ]
}

/// What one pass has found, over all ranks.
pub(super) struct Summary {
    /// The sum of the centroids' squared moves.
    pub(super) shift: f64,
    /// What the old centroids add to the rows' [`inertia`](crate::inspect::Spread::inertia) about the centre. It is negative.
    pub(super) gain: f64,
    pub(super) empty: Vec<usize>,
}

pub(super) struct Means<'a> {
    queue: &'a Queue,
    kernels: [LoadedKernel; 2],
    reports: Buffer<[f64; 3]>,
}

impl<'a> Means<'a> {
    pub(super) async fn new(dataset: &Dataset<'a>, k: usize) -> Result<Self> {
        let queue = &dataset.rows.ranks.queue;
        Ok(Self {
            queue,
            kernels: load(queue.device(), kernels(&dataset.rows.form)).await?,
            reports: queue.device().alloc(k)?,
        })
    }

    /// Adds `from` to `to`, or without it sets that to zero.
    pub(super) fn merge(&self, to: &mut Buffer<f64>, from: Option<&Buffer<f64>>) -> Result<()> {
        let len = to.len();
        assert!(from.is_none_or(|from| from.len() == len));
        let (adds, from) = (u32::from(from.is_some()), from.map_or(Arg::from(&self.reports), Arg::from));
        // SAFETY: the arguments match the source, and `from` is read only if it is as long.
        unsafe { self.queue.launch(&self.kernels[0], covering(len), args![to, from, len as u64, adds]) }
            .map(drop)
    }

    /// A cluster with no weight keeps its centroid.
    pub(super) async fn compute(
        &mut self,
        dataset: &Dataset<'_>,
        sums: &Buffer<f64>,
        old: &Buffer<u8>,
        moved: &mut Buffer<u8>,
    ) -> Result<Summary> {
        let (form, k) = (dataset.rows.form, self.reports.len());
        let bytes = k * form.of_centroids().row_bytes();
        assert_eq!([sums.len(), old.len(), moved.len()], [k * (form.dims + 2), bytes, bytes]);
        let args = args![
            Arg::value(form.shape(0, k)),
            sums,
            &*dataset.centre,
            old,
            Arg::overwrite(moved),
            Arg::overwrite(&mut self.reports)
        ];
        // SAFETY: the arguments match the source, and the lengths were just checked.
        unsafe { self.queue.launch(&self.kernels[1], Grid::covering(64 * k, 64), args) }?;
        let reports = self.queue.download(&self.reports)?.await?;
        let total = |field: usize| reports.iter().map(|report| report[field]).sum();
        Ok(Summary {
            shift: total(0),
            gain: total(1),
            empty: (0..k).filter(|&cluster| reports[cluster][2] <= 0.0).collect(),
        })
    }
}

fn merge(args: &mut HostArgs<'_>) {
    let (to, from, _) = (args.write::<f64>(), args.read::<f64>(), args.value::<u64>());
    match args.value::<u32>() {
        0 => to.fill(0.0),
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to += from),
    }
}

fn move_centroids<R: Real>(args: &mut HostArgs<'_>) {
    let (shape, sums, centre, old) =
        (args.value::<Shape>(), args.read::<f64>(), args.read::<R>(), args.read::<R>());
    let (dims, moved, reports) = (shape.dims as usize, args.write::<R>(), args.write::<[f64; 3]>());
    for (((sums, old), moved), report) in
        sums.chunks(dims + 2).zip(old.chunks(dims)).zip(moved.chunks_mut(dims)).zip(reports)
    {
        let (weight, count) = (sums[dims], sums[dims + 1]);
        let mean = |column: usize| centre[column].into() + sums[column] / weight;
        let length = if shape.is_cosine != 0 {
            (0..dims).map(|column| mean(column).powi(2)).sum::<f64>().sqrt()
        } else {
            1.0
        };
        *report = [0.0, 0.0, count];
        for column in 0..dims {
            let (was, middle): (f64, f64) = (old[column].into(), centre[column].into());
            let is_real = (mean(column) / length - was).abs() > NOISE * (was.abs() + middle.abs());
            moved[column] = if count > 0.0 && weight > 0.0 && length > 0.0 && is_real {
                R::of(mean(column) / length)
            } else {
                old[column]
            };
            let centred = was - middle;
            report[0] += (moved[column].into() - was).powi(2);
            report[1] += if count > 0.0 { centred * (weight * centred - 2.0 * sums[column]) } else { 0.0 };
        }
    }
}

//! A second search on tensor cores, for rows that are *crowded*: they have more candidates than a record holds.
//!
//! The error of a 16-bit copy grows with its distance from the centre, so far from there it cannot tell the centroids of a tight
//! cluster apart. A few of the crowded rows become *pivots*. The rows around each are searched again with that pivot for the centre,
//! which makes the error as small as the cluster. Only rows that are still crowded then go through all the centroids in full precision.
//!
//! Whether a row is searched again depends on its batch. Both ways add its squares in one order, so its label does not.

use std::sync::Arc;

use wakeline_algorithms::Scatter;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::Centroids;
use super::sketch::{CENTROID_TILE, ROW_TILE, Sketch, Sketcher, sketch_bytes};
use super::tensor::{RECORD_WORDS, Tensor};
use crate::block::Block;
use crate::copier::{CopyRows, load_copy_rows};
use crate::kernel::Form;
use crate::real::to_f64;

/// In rows × centroids × values. From the first on, a batch is long enough to wait for its number of crowded rows. From the second on,
/// those would take milliseconds without tensor cores.
const MIN_BATCH_WORK: u128 = 1 << 37;
const MIN_CROWDED_WORK: u128 = 1 << 35;
/// A search takes as long for a few rows as for a tile on each multiprocessor, so a pivot needs this many rows on average to gain.
const ROWS_A_PIVOT: usize = 2048;
const MAX_PIVOTS: usize = 64;
/// A row needs no pivot of its own if one is nearer than the first share of its distance from the centre. The second share will do if
/// no other row of the sample is much nearer, since both are then likely in one cluster that is not very tight.
const CLOSE: f64 = 1.0 / 16.0;
const FAIRLY_CLOSE: f64 = 1.0 / 2.0;
/// The label of a row that has none yet, as in `points.cu`.
const NO_LABEL: u32 = u32::MAX;

fn work(form: &Form, rows: usize, k: usize) -> u128 {
    rows as u128 * k as u128 * form.dims as u128
}

/// Whether a batch is large enough for its crowded rows to be counted.
pub(super) fn may_pay(form: &Form, rows: usize, k: usize) -> bool {
    work(form, rows, k) >= MIN_BATCH_WORK
}

/// Whether this many crowded rows are worth a second search.
pub(super) fn pays(form: &Form, rows: usize, k: usize) -> bool {
    rows >= ROWS_A_PIVOT && work(form, rows, k) >= MIN_CROWDED_WORK
}

/// The rows that are searched at a time.
fn piece_rows(batch_rows: usize) -> usize {
    batch_rows.div_ceil(8)
}

/// The most that a second search takes on the device.
pub(crate) fn scratch_bytes(form: &Form, batch_rows: usize, k: usize) -> usize {
    if !may_pay(form, batch_rows, k) {
        return 0;
    }
    let rows = piece_rows(batch_rows);
    let row_bytes = form.of_centroids().row_bytes();
    (rows + MAX_PIVOTS) * (row_bytes + 4 * RECORD_WORDS + 16)
        + sketch_bytes(rows, ROW_TILE, form.dims)
        + sketch_bytes(k, CENTROID_TILE, form.dims)
}

pub(super) struct SecondSearch {
    /// The copies of the rows have the centroids' form.
    form: Form,
    copy_rows: Box<CopyRows>,
    scatter: Scatter<u32, u32>,
    tensor: Tensor,
    sketcher: Sketcher,
    /// The centre of the first search.
    centre: Vec<f64>,
    /// These are for one piece.
    values: Buffer<u8>,
    no_weights: Buffer<f64>,
    sketch: Option<Sketch>,
    labels: Buffer<u32>,
}

impl SecondSearch {
    /// For batches of up to `batch_rows` rows of this form, after the search by `first`.
    pub(super) async fn new(
        queue: &Queue,
        rows_form: Form,
        batch_rows: usize,
        first: &Tensor,
    ) -> Result<Self> {
        let device = queue.device();
        let form = rows_form.of_centroids();
        let rows = piece_rows(batch_rows);
        let frame = (first.sketcher.centre.clone(), first.sketcher.scale);
        Ok(Self {
            form,
            copy_rows: load_copy_rows(device, rows_form).await?,
            scatter: Scatter::load(device).await?,
            centre: to_f64(form.dtype, &queue.download(&*frame.0)?.await?)?,
            tensor: Tensor::new(
                device,
                (form, first.assignment),
                [rows, first.max_centroids],
                frame.clone(),
                true,
            )
            .await?,
            sketcher: Sketcher::new(device, form, false, frame).await?,
            values: device.alloc(rows * form.row_bytes())?,
            no_weights: device.alloc(0)?,
            sketch: None,
            labels: device.alloc(rows)?,
        })
    }

    /// Labels the crowded rows.
    ///
    /// # Safety
    ///
    /// `first` has just settled this block among these centroids, into these `labels`.
    pub(super) async unsafe fn run(
        &mut self,
        queue: &Queue,
        first: &mut Tensor,
        (block, centroids): (Block<'_>, Centroids<'_>),
        mut labels: ViewMut<'_, u32>,
    ) -> Result<()> {
        let found = queue.download(View::from(&labels))?.await?;
        let crowded: Vec<_> =
            (0..).zip(&found).filter(|&(_, &label)| label == NO_LABEL).map(|(row, _)| row).collect();
        let pivots = self.choose_pivots(queue, block, &crowded).await?;
        let pivots: Vec<_> = pivots.chunks(self.form.row_bytes()).collect();

        let mut groups = vec![Vec::new(); pivots.len()];
        if pivots.len() == 1 {
            groups[0] = crowded;
        } else {
            let all = queue.upload_new(pivots.concat())?;
            // SAFETY: our caller has just settled the block, and the pivots have the centroids' form.
            unsafe {
                first.rescan(
                    queue,
                    block,
                    Centroids { values: (&all).into(), k: pivots.len() },
                    (&mut labels).into(),
                )
            }?;
            let nearest = queue.download(View::from(&labels))?.await?;
            for row in crowded {
                groups[nearest[row as usize] as usize].push(row);
            }
        }

        for (pivot, rows) in pivots.into_iter().zip(groups) {
            self.sketcher.centre = Arc::new(queue.upload_new(pivot.to_vec())?);
            self.tensor.sketcher.centre = self.sketcher.centre.clone();
            self.tensor.prepare(queue, centroids)?;
            for piece in rows.chunks(self.labels.len()) {
                self.search(queue, (block, centroids), piece, (&mut labels).into())?;
            }
        }
        Ok(())
    }

    /// The bytes of some of the crowded rows, which lie apart.
    async fn choose_pivots(&self, queue: &Queue, block: Block<'_>, crowded: &[u32]) -> Result<Vec<u8>> {
        let count = (crowded.len() / ROWS_A_PIVOT).clamp(1, MAX_PIVOTS);
        let list =
            queue.upload_new(Vec::from_iter((0..count).map(|nth| crowded[nth * crowded.len() / count])))?;
        let mut copies = queue.alloc(count * self.form.row_bytes())?;
        (self.copy_rows)(queue, [block.values, block.factors], &list, (&mut copies).into())?;
        let bytes = queue.download(&copies)?.await?;
        let apart = spaced(&to_f64(self.form.dtype, &bytes)?, &self.centre);
        let rows: Vec<_> = bytes.chunks(self.form.row_bytes()).collect();
        Ok(apart.into_iter().flat_map(|at| rows[at]).copied().collect())
    }

    /// Labels some of the block's rows, about the centre for which the centroids have been prepared.
    fn search(
        &mut self,
        queue: &Queue,
        (block, centroids): (Block<'_>, Centroids<'_>),
        rows: &[u32],
        all_labels: ViewMut<'_, u32>,
    ) -> Result<()> {
        let mut list = queue.alloc(rows.len())?;
        queue.upload_slice(rows, &mut list)?;
        let bytes = rows.len() * self.form.row_bytes();
        (self.copy_rows)(queue, [block.values, block.factors], &list, self.values.slice_mut(..bytes)?)?;
        let copies = Block::plain(&self.form, self.values.slice(..bytes)?, &self.no_weights)?;
        let sketch = self.sketcher.run(queue, copies, &mut self.sketch, self.labels.len())?;
        let mut labels = self.labels.slice_mut(..rows.len())?;
        // SAFETY: the sketch is of the copies, there is a label for each, and the steps are in their order.
        unsafe {
            self.tensor.find_candidates(queue, sketch, rows.len(), centroids.k, (&mut labels).into())?;
            self.tensor.settle(queue, copies, centroids, (&mut labels).into())?;
            self.tensor.rescan(queue, copies, centroids, (&mut labels).into())?;
        }
        queue.zero(&mut self.tensor.counts)?;
        self.scatter.run(queue, View::from(&labels), &list, all_labels)?;
        Ok(())
    }
}

/// The numbers of those rows that no earlier one of them can stand for.
fn spaced(rows: &[f64], centre: &[f64]) -> Vec<usize> {
    let distance = |one: &[f64], other: &[f64]| {
        one.iter().zip(other).map(|(one, other)| (one - other).powi(2)).sum::<f64>().sqrt()
    };
    let rows: Vec<_> = rows.chunks(centre.len()).collect();
    let mut kept: Vec<usize> = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        let to_centre = distance(row, centre);
        let to_pivot = kept.iter().map(|&pivot| distance(row, rows[pivot])).fold(f64::INFINITY, f64::min);
        let is_much_nearer = |other: usize| other != at && 1.5 * distance(row, rows[other]) < to_pivot;
        if to_pivot > CLOSE * to_centre
            && (to_pivot > FAIRLY_CLOSE * to_centre || (0..rows.len()).any(is_much_nearer))
        {
            kept.push(at);
        }
    }
    kept
}

#[test]
fn each_cluster_gets_one_pivot() {
    let tight = [[110.0, 0.0], [10.0, 50.0], [112.0, 3.0], [10.0, 51.0], [110.0, 20.0], [110.0, 21.0]];
    assert_eq!(spaced(tight.as_flattened(), &[10.0, 0.0]), [0, 1, 4]);

    let loose = [[100.0, 10.0, 0.0], [100.0, -10.0, 0.0], [100.0, 0.0, 17.0], [-100.0, 0.0, 0.0]];
    assert_eq!(spaced(loose.as_flattened(), &[0.0; 3]), [0, 3]);
}

//! An iteration on rows of which only the 16-bit copy is on the device.
//!
//! The copy proves for most rows that their label stands. The others are fetched, a batch of them at a time, and assigned and added
//! like any batch. So the labels are those that the whole rows would give.

use std::collections::VecDeque;
use std::sync::Arc;

use wakeline_core::{Arg, Buffer, Device, Kernel, LoadedKernel, Pinned, Request, Result, args};

use super::Lloyd;
use crate::assign::tensor::settling_kernel;
use crate::kernel::{Form, covering, load};
use crate::layout::DEPTH;

/// This many batches are screened ahead of the host, so that the device has work while the host waits for an upload.
const AHEAD: usize = 12;

pub(crate) fn kernels(form: &Form) -> [Kernel; 3] {
    ["confirm", "flag_changes", "exchange_labels"].map(|name| settling_kernel(form, name, false))
}

pub(super) struct Screen {
    kernels: [LoadedKernel; 3],
    flags: Buffer<u8>,
    /// The numbers of a batch of fetched rows, and the labels that they had.
    places: Buffer<u32>,
    previous: Buffer<u32>,
}

impl Screen {
    pub(super) async fn new(device: &Device, form: &Form, rows: usize) -> Result<Self> {
        let kernels = load(device, kernels(form)).await?;
        Ok(Self {
            kernels,
            flags: device.alloc(rows)?,
            places: device.alloc(rows)?,
            previous: device.alloc(rows)?,
        })
    }
}

impl Lloyd<'_> {
    pub(super) async fn update_sketched(&mut self) -> Result<()> {
        let layout = self.dataset.layout.clone();
        // Half a batch, so that the last fetch, which nothing overlaps, is shorter.
        let most = layout.batch_rows.div_ceil(2);
        let mut screened = VecDeque::new();
        let mut wanted = Vec::new();
        let mut fetching = VecDeque::<Arc<[u64]>>::new();
        for batch in 0..layout.sketched {
            for next in (batch + screened.len() as u64..layout.sketched).take(AHEAD - screened.len()) {
                screened.push_back(self.screen(next)?);
            }
            let flags = screened.pop_front().expect("it was submitted").await?;
            wanted.extend(
                layout.rows_of(batch).zip(flags.iter()).filter(|(_, flag)| **flag != 0).map(|(row, _)| row),
            );
            while wanted.len() >= most || (batch + 1 == layout.sketched && !wanted.is_empty()) {
                if fetching.len() == DEPTH {
                    self.reassign(&fetching.pop_front().expect("there are some")).await?;
                }
                fetching.push_back(wanted.drain(..most.min(wanted.len())).collect());
                self.dataset.gather(fetching[fetching.len() - 1].clone())?;
            }
        }
        for rows in fetching {
            self.reassign(&rows).await?;
        }
        Ok(())
    }

    /// Flags each row of a batch whose label may have changed.
    fn screen(&mut self, batch: u64) -> Result<Request<Pinned<u8>>> {
        let dataset = &self.dataset;
        let queue = &self.dataset.rows.ranks.queue;
        let range = self.dataset.layout.rows_of(batch);
        let (tensor, screen) = self
            .assigner
            .tensor
            .as_mut()
            .zip(self.screen.as_mut())
            .expect("only tensor cores work from copies");
        let rows = (range.end - range.start) as usize;
        let sketch = dataset.sketch_of(batch);
        let [confirm, flag, _] = &screen.kernels;
        let labels = &mut self.assigner.labels;
        let previous = self.labels.slice(range.start as usize..range.end as usize)?;
        // SAFETY: the arguments match the sources. The sketch is of this batch, the centroids have been prepared, and the previous
        // labels are those of an earlier pass.
        unsafe {
            tensor.find_candidates(queue, sketch, rows, self.k, labels.slice_mut(..rows)?)?;
            let centre = &*dataset.centre;
            let records = &tensor.records;
            let args = args![
                &sketch.tiles,
                &sketch.norms,
                centre,
                dataset.scale,
                &self.centroids,
                previous,
                records,
                &tensor.counts,
                &mut *labels
            ];
            queue.launch(confirm, tensor.over_records(rows), args)?;
            queue.launch(
                flag,
                covering(rows),
                args![rows as u32, &*labels, previous, Arg::overwrite(screen.flags.slice_mut(..rows)?)],
            )?;
        }
        tensor.end_batch(queue, &mut self.assigner.tally, false)?;
        queue.download(screen.flags.slice(..rows)?)
    }

    /// Takes the next batch of fetched rows, which are these.
    async fn reassign(&mut self, rows: &[u64]) -> Result<()> {
        let queue = &self.dataset.rows.ranks.queue;
        let centroids = self.dataset.centroids(&self.centroids);
        let screen = self.screen.as_mut().expect("there are copies");
        let mut places = queue.device().alloc_pinned(rows.len())?;
        places.iter_mut().zip(rows).for_each(|(place, &row)| *place = row as u32);
        queue.upload(places, screen.places.slice_mut(..rows.len())?)?;

        let block = self.dataset.next_gathered(rows, true).await?;
        let labels = self.assigner.assign(block, centroids).await?;
        let args = args![rows.len() as u32, &screen.places, labels, &mut self.labels, &mut screen.previous];
        // SAFETY: the arguments match the source. The places differ, and are those of rows that have labels below `k`.
        unsafe {
            queue.launch(&screen.kernels[2], covering(rows.len()), args)?;
            self.adder.add(block, labels, Some(screen.previous.slice(..rows.len())?), &mut self.kept_sums)
        }
    }
}

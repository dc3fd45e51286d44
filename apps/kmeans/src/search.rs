//! Passes that hand each row's results to the host: its nearest centroid, or its distance to every one.

use wakeline_core::{Buffer, Result};

use crate::assign::{Assigner, Centroids, Distances};
use crate::dataset::{Dataset, Pass};
use crate::real::narrow;

/// Gets the first row of some, with their labels and their squared distances.
pub(crate) type NearestSink<'a> = dyn FnMut(u64, &[u32], &[f64]) -> Result<()> + Send + 'a;
/// Gets the first row of some, with each one's squared distances.
pub(crate) type DistanceSink<'a> = dyn FnMut(u64, &mut [f64]) -> Result<()> + Send + 'a;

impl Dataset<'_> {
    /// Rounds centroids to the type to compute in, and puts them on the device.
    pub(crate) fn upload(&self, centroids: &[f64]) -> Result<Buffer<u8>> {
        self.rows.ranks.queue.upload_new(narrow(self.rows.form.real(), centroids))
    }

    pub(crate) fn centroids<'b>(&self, values: &'b Buffer<u8>) -> Centroids<'b> {
        Centroids { values: values.into(), k: values.len() / self.rows.form.of_centroids().row_bytes() }
    }

    /// One pass, in order of row.
    pub(crate) async fn find_nearest(
        &mut self,
        assigner: &mut Assigner<'_>,
        centroids: &Buffer<u8>,
        sink: &mut NearestSink<'_>,
    ) -> Result<()> {
        let queue = &self.rows.ranks.queue;
        let centroids = self.centroids(centroids);
        let layout = self.layout.clone();
        let mut distances = queue.device().alloc(layout.batch_rows)?;
        let mut earlier = None;
        assigner.prepare(centroids)?;
        self.begin(Pass { is_whole: true, needs_sketches: true })?;
        loop {
            let mut latest = None;
            if let Some((batch, block)) = self.next().await? {
                let labels = queue.download(assigner.assign(block, centroids)?)?;
                assigner.measure(block, centroids, &mut distances)?;
                latest = Some((
                    layout.rows_of(batch).start,
                    labels,
                    queue.download(distances.slice(..block.rows)?)?,
                ));
            }
            // One batch behind, so that the device has work meanwhile.
            if let Some((first, labels, distances)) = std::mem::replace(&mut earlier, latest) {
                sink(first, &labels.await?, &distances.await?)?;
            }
            if earlier.is_none() {
                return Ok(());
            }
        }
    }

    /// One pass, in order of row.
    pub(crate) async fn find_distances(
        &mut self,
        kernel: &Distances,
        centroids: &Buffer<u8>,
        sink: &mut DistanceSink<'_>,
    ) -> Result<()> {
        let queue = &self.rows.ranks.queue;
        let centroids = self.centroids(centroids);
        let layout = self.layout.clone();
        // They take the room that the layout leaves for labels and for sums, and some of what is spare.
        let step = ((3 * layout.batch_rows + layout.spare_bytes / 16) / centroids.k + self.rows.form.dims)
            .min(layout.batch_rows);
        let mut distances = queue.device().alloc(step * centroids.k)?;
        self.begin(Pass { is_whole: true, needs_sketches: false })?;
        while let Some((batch, block)) = self.next().await? {
            for start in (0..block.rows).step_by(step) {
                let part = block.part(start, step.min(block.rows - start))?;
                kernel.run(queue, part, centroids, distances.slice_mut(..part.rows * centroids.k)?)?;
                let mut found = queue.download(distances.slice(..part.rows * centroids.k)?)?.await?;
                sink(layout.rows_of(batch).start + start as u64, &mut found)?;
            }
        }
        Ok(())
    }
}

//! Passes that give each row's results: its nearest centroid, or its distance to every one.

use wakeline_core::{Buffer, Result, View, ViewMut};

use crate::assign::{Assigner, Centroids, Distances};
use crate::dataset::{Dataset, Pass};
use crate::real::narrow;

/// Gets the first row of some, with their labels and their squared distances.
pub(crate) type NearestSink<'a> = dyn FnMut(u64, &[u32], &[f64]) -> Result<()> + Send + 'a;
/// Gets the first row of some, with each one's squared distances.
pub(crate) type DistanceSink<'a> = dyn FnMut(u64, &mut [f64]) -> Result<()> + Send + 'a;

/// Where a pass puts each row's label and squared distance.
#[derive(Default)]
pub(crate) struct NearestOutputs<'a, 'b> {
    pub(crate) sink: Option<&'a mut NearestSink<'b>>,
    /// These two have an element for each of this rank's rows.
    pub(crate) labels: Option<ViewMut<'a, u32>>,
    pub(crate) distances: Option<ViewMut<'a, f64>>,
}

impl<'a, 'b> NearestOutputs<'a, 'b> {
    pub(crate) fn on_host(sink: &'a mut NearestSink<'b>) -> Self {
        Self { sink: Some(sink), ..Self::default() }
    }
}

impl Dataset<'_> {
    /// Rounds centroids to the type to compute in, and puts them on the device.
    pub(crate) fn upload(&self, centroids: &[f64]) -> Result<Buffer<u8>> {
        self.rows.ranks.queue.upload_new(narrow(self.rows.form.real(), centroids)?)
    }

    pub(crate) fn centroids<'b>(&self, values: &'b Buffer<u8>) -> Centroids<'b> {
        Centroids { values: values.into(), k: values.len() / self.rows.form.of_centroids().row_bytes() }
    }

    /// One pass, in order of row. If the labels of all the rows are `known`, it only measures their distances.
    pub(crate) async fn find_nearest(
        &mut self,
        assigner: &mut Assigner<'_>,
        centroids: &Buffer<u8>,
        known: Option<&Buffer<u32>>,
        mut outputs: NearestOutputs<'_, '_>,
    ) -> Result<()> {
        let queue = &self.rows.ranks.queue;
        let centroids = self.centroids(centroids);
        let layout = self.layout.clone();
        let mut distances = queue.device().alloc(layout.batch_rows)?;
        let mut earlier = None;
        assigner.prepare(centroids)?;
        self.begin(Pass { is_whole: true, needs_sketches: known.is_none() })?;
        while let Some((batch, block)) = self.next().await? {
            let first = layout.rows_of(batch).start;
            let range = first as usize..first as usize + block.rows;
            let labels: View<'_, u32> = match known {
                Some(known) => known.slice(range.clone())?,
                None => {
                    assigner.assign(block, centroids).await?;
                    assigner.labels.slice(..block.rows)?
                }
            };
            if let Some(all) = &mut outputs.labels {
                queue.copy(labels, ViewMut::from(all).slice(range.clone())?)?;
            }
            if outputs.sink.is_some() || outputs.distances.is_some() {
                assigner.measure(block, centroids, labels, &mut distances)?;
            }
            let distances = distances.slice(..block.rows)?;
            if let Some(all) = &mut outputs.distances {
                queue.copy(distances, ViewMut::from(all).slice(range)?)?;
            }
            let Some(sink) = &mut outputs.sink else { continue };
            let latest = (first, queue.download(labels)?, queue.download(distances)?);
            // One batch behind, so that the device has work meanwhile.
            if let Some((first, labels, distances)) = earlier.replace(latest) {
                sink(first, &labels.await?, &distances.await?)?;
            }
        }
        match earlier.zip(outputs.sink) {
            Some(((first, labels, distances), sink)) => sink(first, &labels.await?, &distances.await?),
            None => Ok(()),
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

//! What the final pass gives: the labels, the inertia and the clusters' sizes.

use wakeline_core::{Buffer, Queue, Result, ViewMut};

use crate::frame::Rows;
use crate::layout::Layout;
use crate::model::weighted_sum;

/// Gets the first row of some, with their labels.
pub(crate) type LabelSink<'a> = dyn FnMut(u64, &[u32]) -> Result<()> + Send + 'a;

/// Where the final labels of this rank's rows go.
#[derive(Default)]
pub(crate) struct LabelOutputs<'a, 'b> {
    pub(crate) sink: Option<&'a mut LabelSink<'b>>,
    pub(crate) buffer: Option<ViewMut<'a, u32>>,
}

impl LabelOutputs<'_, '_> {
    pub(crate) fn are_wanted(&self) -> bool {
        self.sink.is_some() || self.buffer.is_some()
    }

    /// Hands over labels that are on the device for all the rows.
    pub(super) async fn give(&mut self, queue: &Queue, layout: &Layout, labels: &Buffer<u32>) -> Result<()> {
        if let Some(buffer) = &mut self.buffer {
            queue.copy(labels.slice(..buffer.len())?, buffer)?;
        }
        if let Some(sink) = &mut self.sink {
            for range in (0..layout.batches()).map(|batch| layout.rows_of(batch)) {
                let some = labels.slice(range.start as usize..range.end as usize)?;
                sink(range.start, &queue.download(some)?.await?)?;
            }
        }
        Ok(())
    }
}

/// The fields of a [`Fit`](crate::Fit) that follow from the final labels.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) inertia: f64,
    pub(crate) empty_clusters: usize,
    pub(crate) imbalance: f64,
}

impl Outcome {
    /// From the clusters' weights.
    pub(super) fn new(inertia: f64, weights: &[f64]) -> Self {
        let total: f64 = weights.iter().sum();
        let squares: f64 = weights.iter().map(|weight| (weight / total).powi(2)).sum();
        let empty_clusters = weights.iter().filter(|&&weight| weight == 0.0).count();
        Self { inertia, empty_clusters, imbalance: weights.len() as f64 * squares }
    }
}

/// The inertia and the clusters' weights, from rows' labels and distances on the host.
pub(crate) struct Totals<'a> {
    rows: Rows<'a>,
    /// The weight of each cluster, and then the sum of squared distances.
    sums: Vec<f64>,
}

impl<'a> Totals<'a> {
    pub(crate) fn new(rows: Rows<'a>, k: usize) -> Self {
        Self { rows, sums: vec![0.0; k + 1] }
    }

    pub(crate) fn take(
        &mut self,
        first: u64,
        labels: &[u32],
        distances: &[f64],
        sink: Option<&mut LabelSink<'_>>,
    ) -> Result<()> {
        let (inertia, counts) = self.sums.split_last_mut().expect("there is one more");
        *inertia += weighted_sum(self.rows.points, first, distances);
        (first..)
            .zip(labels)
            .for_each(|(row, &label)| counts[label as usize] += self.rows.points.weight(row));
        sink.map_or(Ok(()), |sink| sink(first, labels))
    }

    /// A collective.
    pub(crate) async fn finish(mut self) -> Result<Outcome> {
        self.rows.ranks.sum(&mut self.sums).await?;
        let inertia = self.sums.pop().expect("there is one more") * self.rows.form.metric.cost();
        Ok(Outcome::new(inertia, &self.sums))
    }
}

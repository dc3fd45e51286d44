//! Gives each empty cluster one of the rows that are farthest from their centroids, as scikit-learn does.

use wakeline_core::Result;

use super::Lloyd;
use super::means::{Cluster, NOISE};
use crate::DType;
use crate::real::to_f64;
use crate::search::NearestOutputs;
use crate::seeding::reservoir::Reservoir;

impl Lloyd<'_> {
    /// Moves those rows in this pass's sums, and says whether there were any. If a cluster is empty it takes a pass, and is a collective.
    pub(super) async fn refill(&mut self, clusters: &[Cluster]) -> Result<bool> {
        let empty = Vec::from_iter((0..clusters.len()).filter(|&cluster| clusters[cluster].rows == 0));
        if empty.is_empty() {
            return Ok(false);
        }
        let rows = self.dataset.rows;
        let mut reservoir = Reservoir::new(empty.len());
        let centre = to_f64(rows.form.real(), &rows.ranks.queue.download(&*self.dataset.centre)?.await?)?;
        // A row that is off its centroid only by rounding would be split off again and again.
        let noise = if rows.form.is_cosine() && rows.form.real() == DType::F32 {
            2.0 * f64::from(f32::EPSILON)
        } else {
            100.0 * NOISE
        };
        let floors: Vec<_> =
            clusters.iter().map(|cluster| noise * noise * f64::from(cluster.log_squares).exp2()).collect();
        let mut take = |first: u64, labels: &[u32], distances: &[f64]| {
            for (row, (&label, &distance)) in (first..).zip(labels.iter().zip(distances)) {
                if distance > floors[label as usize] && rows.points.weight(row) > 0.0 {
                    reservoir.enter(distance.recip(), rows.first + row, label);
                }
            }
            Ok(())
        };
        self.find_nearest(true, NearestOutputs::on_host(&mut take)).await?;
        let farthest = reservoir.finish(rows.ranks).await?;
        if farthest.is_empty() {
            return Ok(false);
        }

        let own = |row: u64| row.checked_sub(rows.first).filter(|&row| row < rows.points.rows());
        let mut weights: Vec<_> =
            farthest.iter().map(|&(row, _)| own(row).map_or(0.0, |row| rows.points.weight(row))).collect();
        rows.ranks.sum(&mut weights).await?;
        let values = rows.fetch(farthest.iter().map(|&(row, _)| Some(row))).await?;
        let queue = &rows.ranks.queue;
        let dims = rows.form.dims;
        for (((values, weight), (_, donor)), cluster) in
            values.chunks(dims).zip(weights).zip(farthest).zip(empty)
        {
            let share: Vec<_> = values
                .iter()
                .zip(&centre)
                .map(|(value, middle)| weight * (value - middle))
                .chain([weight, 1.0])
                .collect();
            let of = |cluster: usize| cluster * (dims + 2)..(cluster + 1) * (dims + 2);
            let mut rest = queue.download(self.sums.slice(of(donor as usize))?)?.await?;
            rest.iter_mut().zip(&share).for_each(|(sum, share)| *sum -= share);
            queue.upload(rest, self.sums.slice_mut(of(donor as usize))?)?;
            queue.upload(share, self.sums.slice_mut(of(cluster))?)?;
        }
        Ok(true)
    }
}

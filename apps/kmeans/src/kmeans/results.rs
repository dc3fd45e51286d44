//! What a fit reports, as it goes and at its end.

use std::fmt;

use wakeline_core::Result;

use crate::lloyd::Lloyd;
use crate::{Assignment, Model, Resources};

/// What [`KMeans::on_iteration`](crate::KMeans::on_iteration) is told.
#[non_exhaustive]
pub struct Iteration<'a> {
    /// From 0.
    pub restart: usize,
    /// From 1.
    pub number: u64,
    /// At the centroids that the iteration began with. It comes from the clusters' sums, so it is off by about 10⁻¹⁵ of the inertia
    /// that a single centroid would have.
    pub inertia: f64,
    /// The sum of the centroids' squared moves.
    pub shift: f64,
    /// How long it took.
    pub seconds: f64,
    pub(super) lloyd: &'a Lloyd<'a>,
    pub(super) resources: &'a Resources,
}

impl Iteration<'_> {
    /// The centroids that it ended with. It blocks while they are downloaded.
    pub fn model(&self) -> Result<Model> {
        Ok(Model::fitted(self.lloyd.wait_for_centroids()?, &self.lloyd.dataset.rows.form, self.resources))
    }
}

/// The result of a fit. It is the same on all ranks, but for the time, where this rank's rows were and how it assigned them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The final centroids.
    pub model: Model,
    /// The [cost](Model::cost) of all the rows at those.
    pub inertia: f64,
    /// The iterations of the best restart, counted as scikit-learn does.
    pub iterations: u64,
    /// Whether that ended by the tolerance, and not by the limit on iterations. A two-level or balanced fit has only one iteration on
    /// all its centroids, so this is usually false for it.
    pub converged: bool,
    /// The centroids that no row is nearest to. There must be some if there are fewer distinct rows than centroids.
    pub empty_clusters: usize,
    /// The mean squared size of a cluster, over the squared mean size. It is 1 if all are equal, and says how many times more rows a
    /// search of one cluster then scans. Rows count by their weights.
    pub imbalance: f64,
    /// How long it took to find the first centroids of all restarts. That includes the two levels of a
    /// [two-level fit](crate::KMeans::two_level).
    pub seeding_seconds: f64,
    /// The share of assignments that were close calls, and were settled in full precision.
    pub rechecked: f64,
    /// How this rank assigned its rows.
    pub assignment: Assignment,
    /// The batches in one of its passes.
    pub batches: u64,
    /// Its rows that stayed on the device.
    pub resident_rows: u64,
    /// Its rows of which only a 16-bit copy stayed.
    pub sketched_rows: u64,
}

impl fmt::Debug for Iteration<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iteration")
            .field("number", &self.number)
            .field("inertia", &self.inertia)
            .finish_non_exhaustive()
    }
}

//! The options of a fit.

mod check;
mod fit;
mod results;

use std::fmt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
pub use results::{Fit, Iteration};
use wakeline_core::{Result, ViewMut};

use crate::lloyd::{LabelSink, Rules};
use crate::{Metric, Model, Resources};

/// Where the centroids start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Init {
    /// Greedy k-means++, with many centroids to a round. It works on a
    /// [sample](KMeans::seeding_rows) of many rows, to which it adds the distant rows that the sample has missed.
    #[default]
    PlusPlus,
    /// k-means‖, which takes five passes over all the rows.
    Parallel,
    /// Different rows, drawn by weight.
    Random,
    /// These, such as the ones that an unfinished fit has saved.
    Given(Model),
}

/// What becomes of a cluster that has no rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Empty {
    /// It splits off the row that is farthest from its centroid, as in scikit-learn. Finding that takes one more pass.
    #[default]
    Split,
    /// It keeps its centroid, as in cuVS.
    Keep,
}

type Observer<'a> = dyn FnMut(&Iteration<'_>) -> Result<()> + Send + 'a;

/// The options of a fit. All ranks must give the same, but for their [`Resources`] and callbacks.
///
/// ```
/// use wakeline_kmeans::{KMeans, Points, Resources};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// let points = Points::from_vec(vec![0.0f32, 2.0, 10.0, 12.0], 1)?;
/// let resources = Resources::new().device_memory(64 << 20);
///
/// let fit = KMeans::new(2).seed(7).restarts(2).resources(resources).fit(&device, &points).await?;
///
/// assert!(fit.converged);
/// assert_eq!(fit.inertia, 4.0); // each point is 1 from its centroid
/// # Ok(()) }) }
/// ```
pub struct KMeans<'a> {
    k: usize,
    init: Option<Init>,
    is_two_level: bool,
    rules: Rules,
    metric: Metric,
    seed: u64,
    restarts: usize,
    train_rows: Option<u64>,
    seeding_rows: Option<u64>,
    resources: Resources,
    centroids_path: Option<PathBuf>,
    labels_path: Option<PathBuf>,
    labels_buffer: Option<ViewMut<'a, u32>>,
    /// The locks are never taken. They make it `Sync`, so that a fit is `Send`.
    on_iteration: Option<Mutex<Box<Observer<'a>>>>,
    on_labels: Option<Mutex<Box<LabelSink<'a>>>>,
}

macro_rules! options {
    ($($(#[$doc:meta])* fn $name:ident($value:ident: $type:ty) $($field:ident).+ = $stored:expr;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $value: $type) -> Self {
            self.$($field).+ = $stored;
            self
        }
    )*};
}

impl<'a> KMeans<'a> {
    /// For `k` clusters, with the defaults.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            init: None,
            is_two_level: false,
            rules: Rules { max_iter: 300, tol: 1e-4, empty: Empty::Split, is_balanced: false },
            metric: Metric::L2,
            seed: 0,
            restarts: 1,
            train_rows: None,
            seeding_rows: None,
            resources: Resources::new(),
            centroids_path: None,
            labels_path: None,
            labels_buffer: None,
            on_iteration: None,
            on_labels: None,
        }
    }

    options! {
        /// Sets where the centroids start. The default is [`Init::PlusPlus`], or [`Init::Random`] for a balanced fit.
        fn init(init: Init) init = Some(init);
        /// Fits a large k in less time, for a slightly higher inertia. It divides the first centroids and their rows into up to 32
        /// groups, and clusters each by itself in up to 20 iterations. One iteration on all the centroids follows, which is the one
        /// that is reported. The labels are exact. The host keeps about 20 bytes for each row that is trained on, outside its budget.
        ///
        /// [Given](Init::Given) centroids take the place of the groups, and get [all the iterations](Self::max_iter).
        fn two_level(is_on: bool) is_two_level = is_on;
        /// Makes clusters of about equal weight, as the lists of a vector index should be. It is a [two-level](Self::two_level) fit, in
        /// which the lightest clusters give up their centroids to split the heaviest. That replaces the [rule](Self::empty) for empty
        /// clusters. Each row's label is still its nearest centroid, so equal rows stay together however many they are.
        fn balanced(is_on: bool) rules.is_balanced = is_on;
        /// Limits the iterations, by default to 300. With 0 it only assigns.
        fn max_iter(limit: u64) rules.max_iter = limit;
        /// It stops when the centroids' squared moves add up to no more than this times the mean variance of the columns, or
        /// times 100 times that within the clusters if that is less. The default is 10⁻⁴. With 0 it runs until no label changes.
        fn tol(tolerance: f64) rules.tol = tolerance;
        /// Sets what becomes of an empty cluster.
        fn empty(rule: Empty) rules.empty = rule;
        /// Sets the metric.
        fn metric(metric: Metric) metric = metric;
        /// Sets the seed, which is 0 by default.
        fn seed(seed: u64) seed = seed;
        /// Fits this many times from different starts, and keeps the lowest inertia. Given centroids are run once.
        fn restarts(count: usize) restarts = count;
        /// Trains on this many of all ranks' rows, drawn by weight. The labels and the inertia are still those of all.
        fn train_rows(rows: u64) train_rows = Some(rows);
        /// Sets the size of the sample for k-means++. The default is 32 rows for each centroid and at least 32,768, or all
        /// the rows if they are at most twice that. If the device has no room for a number for each, the host keeps those, outside its budget.
        fn seeding_rows(rows: u64) seeding_rows = Some(rows);
        /// Sets what this rank may use.
        fn resources(resources: Resources) resources = resources;
        /// Has rank 0 write the centroids to this `.npy` file as it goes, for up to a twentieth of the time, and at the end. The
        /// file is always whole, so [`Init::Given`] can resume from it. After the first restart, it has the best so far.
        ///
        /// An earlier file is replaced before the end only if the fit started from it by [`Model::load`]. If not, the unfinished centroids go
        /// to its [`unfinished_path`](wakeline_formats::unfinished_path), `NAME.partial.npy`, which is removed at the end.
        fn save_centroids(path: impl Into<PathBuf>) centroids_path = Some(path.into());
        /// Has rank 0 write the final labels of all ranks to this `.npy` file as `int64`, whole or not at all.
        fn save_labels(path: impl Into<PathBuf>) labels_path = Some(path.into());
        /// Leaves the final labels of this rank's rows in a buffer on its device, which must have an element for each.
        fn labels_into(buffer: impl Into<ViewMut<'a, u32>>) labels_buffer = Some(buffer.into());
        /// Calls this after each iteration. An error from it ends the fit.
        fn on_iteration(callback: impl FnMut(&Iteration<'_>) -> Result<()> + Send + 'a) on_iteration = Some(Mutex::new(Box::new(callback)));
        /// Gives this the final labels of this rank's rows in order, with the number of the first row of each call.
        fn on_labels(sink: impl FnMut(u64, &[u32]) -> Result<()> + Send + 'a) on_labels = Some(Mutex::new(Box::new(sink)));
    }

    /// Where the centroids start, by default too.
    fn chosen_init(&self) -> &Init {
        self.init.as_ref().unwrap_or(if self.rules.is_balanced { &Init::Random } else { &Init::PlusPlus })
    }

    /// The file of the first centroids.
    fn start_path(&self) -> Option<&Path> {
        if let Init::Given(model) = self.chosen_init() { model.origin.as_deref() } else { None }
    }
}

impl fmt::Debug for KMeans<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KMeans").field("k", &self.k).field("init", self.chosen_init()).finish_non_exhaustive()
    }
}

//! A whole fit: seeding, iterations, restarts and the final pass.

use std::fmt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use wakeline_algorithms::Random;
use wakeline_core::{Error, Result, ensure};

use crate::frame::Rows;
use crate::labels::LabelFile;
use crate::layout::Tier;
use crate::lloyd::{LabelSink, Lloyd, LloydStep, Rules, Totals};
use crate::outputs::{self, CentroidFile};
use crate::ranks::Ranks;
use crate::{Assignment, Metric, Model, On, Points, Resources, seeding};

/// Where the centroids start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Init {
    /// Greedy k-means++, as in scikit-learn. It takes a pass for each centroid, so it works on a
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

/// What [`KMeans::on_iteration`] is told.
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
    lloyd: &'a Lloyd<'a>,
    resources: &'a Resources,
}

impl Iteration<'_> {
    /// The centroids that it ended with. It blocks while they are downloaded.
    pub fn model(&self) -> Result<Model> {
        Ok(Model::fitted(self.lloyd.wait_for_centroids()?, &self.lloyd.dataset.rows.form, self.resources))
    }
}

/// The result of a fit. It is the same on all ranks, but for where this rank's rows were and how it assigned them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The final centroids.
    pub model: Model,
    /// The [cost](Model::cost) of all the rows at those.
    pub inertia: f64,
    /// The iterations of the best restart, counted as scikit-learn does.
    pub iterations: u64,
    /// Whether that ended by the tolerance, and not by the limit on iterations.
    pub converged: bool,
    /// The centroids that no row is nearest to. There must be some if there are fewer distinct rows than centroids.
    pub empty_clusters: usize,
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

type Observer<'a> = dyn FnMut(&Iteration<'_>) -> Result<()> + Send + 'a;

/// The options of a fit. See the [crate](crate) for an example. All ranks must give the same, but for their [`Resources`] and callbacks.
pub struct KMeans<'a> {
    k: usize,
    init: Init,
    rules: Rules,
    metric: Metric,
    seed: u64,
    restarts: usize,
    train_rows: Option<u64>,
    seeding_rows: Option<u64>,
    resources: Resources,
    centroids_path: Option<PathBuf>,
    labels_path: Option<PathBuf>,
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
            init: Init::PlusPlus,
            rules: Rules { max_iter: 300, tol: 1e-4, empty: Empty::Split },
            metric: Metric::L2,
            seed: 0,
            restarts: 1,
            train_rows: None,
            seeding_rows: None,
            resources: Resources::new(),
            centroids_path: None,
            labels_path: None,
            on_iteration: None,
            on_labels: None,
        }
    }

    options! {
        /// Sets where the centroids start.
        fn init(init: Init) init = init;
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
        /// Sets the size of the sample for k-means++. The default is 32 rows for each centroid, and at least 32,768. The host
        /// keeps 4 + ln k numbers for each, outside its budget.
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
        /// Calls this after each iteration. An error from it ends the fit.
        fn on_iteration(callback: impl FnMut(&Iteration<'_>) -> Result<()> + Send + 'a) on_iteration = Some(Mutex::new(Box::new(callback)));
        /// Gives this the final labels of this rank's rows in order, with the number of the first row of each call.
        fn on_labels(sink: impl FnMut(u64, &[u32]) -> Result<()> + Send + 'a) on_labels = Some(Mutex::new(Box::new(sink)));
    }

    /// Clusters the points. On a communicator it is a collective, and each rank passes its own.
    ///
    /// Bad options and bad rows fail it on all ranks. An error from a source, a callback or a device is one rank's, and leaves the
    /// others waiting until that rank ends, so return it from the rank.
    pub async fn fit<'b>(&mut self, on: impl Into<On<'b>>, points: &Points) -> Result<Fit> {
        let ranks = Ranks::join(on.into()).await?;
        let all = Rows::new(&ranks, points, self.metric).await?;
        self.check(all).await?;
        let mut file = match &self.labels_path {
            Some(path) => Some(LabelFile::create(all, path).await?),
            None => None,
        };
        let sample = match self.train_rows.filter(|&size| size < all.all) {
            Some(size) => Some(points.sample(&ranks, size, Random::new(self.seed).child(0)).await?),
            None => None,
        };
        let training = Rows::new(&ranks, sample.as_ref().unwrap_or(points), self.metric).await?;
        let (starts, lloyd) = self.starts(training).await?;
        let centroids_path = self.centroids_path.as_deref().filter(|_| ranks.rank == 0);
        let mut centroid_file = centroids_path.map(|path| CentroidFile::new(path, self.start_path()));

        let wants_labels = file.is_some() || self.on_labels.is_some();
        let mut on_labels = self.on_labels.take();
        let mut sink = |first, labels: &[u32]| {
            file.as_mut().map_or(Ok(()), |file| file.append(labels))?;
            on_labels.as_mut().map_or(Ok(()), |sink| sink.get_mut()(first, labels))
        };
        let mut sink = wants_labels.then_some(&mut sink as &mut LabelSink<'_>);
        let outcome = async {
            let mut fit = self
                .iterate(lloyd, &starts, &mut centroid_file, sink.as_deref_mut().filter(|_| sample.is_none()))
                .await?;
            if sample.is_some() {
                let mut totals = Totals::new(all, self.k);
                fit.model
                    .find_nearest(all, &mut |first, labels, distances| {
                        totals.take(first, labels, distances, sink.as_deref_mut())
                    })
                    .await?;
                (fit.inertia, fit.empty_clusters) = totals.finish().await?;
            }
            Ok::<_, Error>(fit)
        };
        let outcome = outcome.await;
        self.on_labels = on_labels;
        let fit = outcome?;

        // The labels are the likelier to fail, and then neither file is replaced.
        if let Some(file) = file {
            file.finish(all).await?;
        }
        if self.centroids_path.is_some() {
            ranks.agree(centroid_file.map_or(Ok(()), |file| file.finish(&fit.model))).await?;
        }
        Ok(fit)
    }

    async fn check(&self, rows: Rows<'_>) -> Result<()> {
        let Self { k, rules, restarts, .. } = self;
        let ranks = rows.ranks;
        let init = match &self.init {
            Init::PlusPlus => 0,
            Init::Parallel => 1,
            Init::Random => 2,
            Init::Given(model) => model.fingerprint(),
        };
        let paths = u64::from(self.centroids_path.is_some()) + 2 * u64::from(self.labels_path.is_some());
        let train_rows = self.train_rows.unwrap_or(u64::MAX);
        let seeding_rows = self.seeding_rows.unwrap_or(u64::MAX);
        let own = [
            *k as u64,
            init,
            rules.max_iter,
            rules.tol.to_bits(),
            rules.empty as u64,
            self.seed,
            *restarts as u64,
            train_rows,
            seeding_rows,
            paths,
        ];
        let all = ranks.gather(own).await?;
        if let Some(other) = all.iter().position(|&theirs| theirs != all[0]) {
            return Err(Error::Mismatch(format!(
                "ranks 0 and {other} were given different options for k-means"
            )));
        }

        ensure!((1..=Model::MAX_K).contains(k), "k must be from 1 to {}, not {k}", Model::MAX_K);
        ensure!(
            rules.tol >= 0.0 && rules.tol.is_finite(),
            "the tolerance must be a number from 0 up, not {}",
            rules.tol
        );
        ensure!((1..=10_000).contains(restarts), "there must be from 1 to 10000 restarts, not {restarts}");
        let only_assigns = matches!(self.init, Init::Given(_)) && rules.max_iter == 0;
        ensure!(
            *k as u64 <= rows.all || (only_assigns && rows.all > 0),
            "k is {k}, and there are only {} rows",
            rows.all
        );
        ensure!(*k as u64 <= train_rows, "k is {k}, and there are only {train_rows} rows to train on");
        ensure!(*k as u64 <= seeding_rows, "k is {k}, and there are only {seeding_rows} rows to seed from");
        if let Init::Given(model) = &self.init {
            ensure!(model.k() == *k, "k is {k}, and {} centroids were given", model.k());
        }
        let has_weight =
            rows.points.weights().is_none_or(|weights| weights.iter().any(|&weight| weight > 0.0));
        ensure!(ranks.gather(u8::from(has_weight)).await?.contains(&1), "no row has a weight above 0");
        let centroids = self.centroids_path.as_deref();
        let labels = self.labels_path.as_deref();
        let check = || outputs::check(centroids, labels, rows.points.path(), self.start_path());
        if paths == 0 { Ok(()) } else { ranks.agree(if ranks.rank == 0 { check() } else { Ok(()) }).await }
    }

    /// The file of the first centroids.
    fn start_path(&self) -> Option<&Path> {
        if let Init::Given(model) = &self.init { model.origin.as_deref() } else { None }
    }

    /// The first centroids of each restart, and Lloyd's algorithm to run from them.
    async fn starts<'r>(&self, rows: Rows<'r>) -> Result<(Vec<Vec<f64>>, Lloyd<'r>)> {
        let k = self.k;
        let stream = Random::new(self.seed);
        let streams: Vec<_> = (0..self.restarts as u64).map(|restart| stream.child(2 + restart)).collect();
        let size = self.seeding_rows.unwrap_or((32 * k as u64).max(1 << 15));
        let starts = match &self.init {
            Init::Given(model) => vec![model.centroids_for(&rows.form)?],
            Init::Parallel => seeding::parallel(rows, k, &streams, &self.resources).await?,
            Init::Random => {
                let mut starts = Vec::new();
                for stream in streams {
                    starts.push(seeding::random(rows, k, stream).await?);
                }
                starts
            }
            Init::PlusPlus if size < rows.all => {
                return seeding::from_sample(rows, k, (size, stream.child(1)), &streams, &self.resources)
                    .await;
            }
            Init::PlusPlus => seeding::plus_plus(rows, k, &streams, &self.resources).await?.0,
        };
        Ok((starts, Lloyd::new(rows, k, &self.resources).await?))
    }

    /// Runs Lloyd's algorithm from each start, and gives `sink` the labels of the best.
    async fn iterate(
        &mut self,
        mut lloyd: Lloyd<'_>,
        starts: &[Vec<f64>],
        file: &mut Option<CentroidFile>,
        mut sink: Option<&mut LabelSink<'_>>,
    ) -> Result<Fit> {
        let rows = lloyd.dataset.rows;
        let resources = &self.resources;
        let mut best = None::<Fit>;
        for (restart, start) in starts.iter().enumerate() {
            let mut observe = |LloydStep { number, inertia, shift, seconds, lloyd }: LloydStep<'_>| {
                let iteration = Iteration { restart, number, inertia, shift, seconds, lloyd, resources };
                if let Some(file) = file.as_mut().filter(|_| restart == 0) {
                    file.save_if_due(|| iteration.model())?;
                }
                self.on_iteration.as_mut().map_or(Ok(()), |callback| callback.get_mut()(&iteration))
            };
            let (iterations, converged) = lloyd.run(start, self.rules, &mut observe).await?;
            let (inertia, empty_clusters) = lloyd.finish(sink.take_if(|_| starts.len() == 1)).await?;
            // The margin keeps the choice between two orders of the same clusters from depending on rounding.
            if best.as_ref().is_none_or(|best| inertia < (1.0 - 1e-9) * best.inertia) {
                let model = Model::fitted(lloyd.centroids().await?, &rows.form, resources);
                let layout = &lloyd.dataset.layout;
                let assignment = layout.assignment;
                let batches = layout.batches();
                let [resident_rows, sketched_rows] =
                    [Tier::Resident, Tier::Sketched].map(|tier| layout.rows_in(tier));
                let rechecked = 0.0;
                file.as_mut()
                    .filter(|_| restart + 1 < starts.len())
                    .map_or(Ok(()), |file| file.save(&model))?;
                best = Some(Fit {
                    model,
                    inertia,
                    iterations,
                    converged,
                    empty_clusters,
                    rechecked,
                    assignment,
                    batches,
                    resident_rows,
                    sketched_rows,
                });
            }
        }
        let best = best.expect("there is a start");
        // The ranks need not agree on having a sink, but must on making a pass.
        if starts.len() > 1 && rows.ranks.gather(u8::from(sink.is_some())).await?.contains(&1) {
            lloyd.start(best.model.centroids())?;
            lloyd.finish(sink).await?;
        }
        let rechecked = lloyd.rechecked().await?;
        lloyd.close().await.map(|()| Fit { rechecked, ..best })
    }
}

impl fmt::Debug for KMeans<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KMeans").field("k", &self.k).field("init", &self.init).finish_non_exhaustive()
    }
}

impl fmt::Debug for Iteration<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iteration")
            .field("number", &self.number)
            .field("inertia", &self.inertia)
            .finish_non_exhaustive()
    }
}

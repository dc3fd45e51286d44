//! A whole fit: seeding, iterations, restarts and the final pass.

use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_algorithms::Random;
use wakeline_core::{Preload, Result};

use super::{Fit, Init, Iteration, KMeans};
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::labels::LabelFile;
use crate::layout::Tier;
use crate::lloyd::{LabelOutputs, LabelSink, Lloyd, LloydStep, Outcome, Rules, Totals};
use crate::outputs::CentroidFile;
use crate::ranks::Ranks;
use crate::real::with_stored;
use crate::search::NearestOutputs;
use crate::seeding::Seeding;
use crate::{Model, On, Points, assign, inspect, lloyd, seeding};

/// What seeding hands to the iterations.
struct Starts<'a> {
    /// Those of each restart.
    centroids: Vec<Vec<f64>>,
    lloyd: Lloyd<'a>,
    rules: Rules,
    seconds: f64,
}

impl KMeans<'_> {
    /// Clusters the points. On a communicator it is a collective, and each rank passes its own.
    ///
    /// Bad options and bad rows fail it on all ranks. An error from a source, a callback or a device is one rank's, and leaves the
    /// others waiting until that rank ends, so return it from the rank.
    pub async fn fit<'b>(&mut self, on: impl Into<On<'b>>, points: &Points) -> Result<Fit> {
        self.fit_on(on.into(), points).await
    }

    fn fit_on<'f>(&'f mut self, on: On<'f>, points: &'f Points) -> BoxFuture<'f, Result<Fit>> {
        async move {
            let ranks = Ranks::join(on).await?;
            let all = Rows::new(&ranks, points, self.metric).await?;
            self.check(all).await?;
            let mut file = match &self.labels_path {
                Some(path) => Some(LabelFile::create(all, path).await?),
                None => None,
            };
            let centroids_path = self.centroids_path.as_deref().filter(|_| ranks.rank == 0);
            let mut centroid_file = centroids_path.map(|path| CentroidFile::new(path, self.start_path()));

            let has_sink = file.is_some() || self.on_labels.is_some();
            let mut on_labels = self.on_labels.take();
            let mut buffer = self.labels_buffer.take();
            let mut sink = |first, labels: &[u32]| {
                file.as_mut().map_or(Ok(()), |file| file.append(labels))?;
                on_labels.as_mut().map_or(Ok(()), |sink| sink.get_mut()(first, labels))
            };
            let outputs = LabelOutputs {
                sink: has_sink.then_some(&mut sink as &mut LabelSink<'_>),
                buffer: buffer.as_mut().map(Into::into),
            };
            self.preload(all).await;
            let outcome = self.train_and_label(all, &mut centroid_file, outputs).await;
            self.on_labels = on_labels;
            self.labels_buffer = buffer;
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
        .boxed()
    }

    /// Loads nearly all the kernels of a fit side by side.
    fn preload(&self, rows: Rows<'_>) -> Preload {
        let mut preload = rows.ranks.device().preload();
        // Training on a sample can fit where all the rows would not, and any other fit reports this error itself.
        if let Ok(layout) = Dataset::own_layout(rows, self.k, &self.resources) {
            preload = assign::preload(preload, rows.form, layout.assignment, self.k);
        }
        with_stored!(rows.form.dtype, |T| {
            preload =
                lloyd::preload::<T>(preload).with_kernels(|| inspect::kernels::<T>().into_iter().collect());
            if matches!(self.chosen_init(), Init::PlusPlus) {
                seeding::preload::<T>(preload, rows.form)
            } else {
                preload
            }
        })
    }

    async fn train_and_label(
        &mut self,
        all: Rows<'_>,
        file: &mut Option<CentroidFile>,
        outputs: LabelOutputs<'_, '_>,
    ) -> Result<Fit> {
        let Some(size) = self.train_rows.filter(|&size| size < all.all) else {
            return self.iterate(self.starts(all).await?, file, outputs).await;
        };
        let sample = all.points.sample(all.ranks, size, Random::new(self.seed).child(0)).await?;
        let starts = self.starts(Rows::new(all.ranks, &sample, self.metric).await?).await?;
        let fit = self.iterate(starts, file, LabelOutputs::default()).await?;

        let LabelOutputs { mut sink, mut buffer } = outputs;
        let mut totals = Totals::new(all, self.k);
        let mut take = |first, labels: &[u32], distances: &[f64]| {
            totals.take(first, labels, distances, sink.as_deref_mut())
        };
        let outputs =
            NearestOutputs { labels: buffer.as_mut().map(Into::into), ..NearestOutputs::on_host(&mut take) };
        fit.model.find_nearest(all, outputs).await?;
        let Outcome { inertia, empty_clusters, imbalance } = totals.finish().await?;
        Ok(Fit { inertia, empty_clusters, imbalance, ..fit })
    }

    async fn starts<'r>(&self, rows: Rows<'r>) -> Result<Starts<'r>> {
        let began = Instant::now();
        let init = self.chosen_init();
        let seeding = Seeding { init, sample_rows: self.seeding_rows, resources: &self.resources };
        let stream = Random::new(self.seed);
        let mut rules = self.rules;
        let (centroids, lloyd) =
            if (self.is_two_level || rules.is_balanced) && !matches!(init, Init::Given(_)) {
                rules.max_iter = rules.max_iter.min(1);
                seeding.two_level_starts(rows, self.k, self.rules, stream, self.restarts).await?
            } else {
                seeding.starts(rows, self.k, stream, self.restarts).await?
            };
        let seconds = began.elapsed().saturating_sub(lloyd.first_pass_time()).as_secs_f64();
        Ok(Starts { centroids, lloyd, rules, seconds })
    }

    /// Runs Lloyd's algorithm from each start, and gives `outputs` the labels of the best.
    async fn iterate(
        &mut self,
        starts: Starts<'_>,
        file: &mut Option<CentroidFile>,
        mut outputs: LabelOutputs<'_, '_>,
    ) -> Result<Fit> {
        let Starts { centroids: starts, mut lloyd, rules, seconds: seeding_seconds } = starts;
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
            let (iterations, converged) = lloyd.run(start, rules, &mut observe).await?;
            let Outcome { inertia, empty_clusters, imbalance } = if starts.len() == 1 {
                lloyd.finish(&mut outputs).await?
            } else {
                lloyd.finish(&mut LabelOutputs::default()).await?
            };
            // The margin keeps the choice between two orders of the same clusters from depending on rounding.
            if best.as_ref().is_some_and(|best| inertia >= (1.0 - 1e-9) * best.inertia) {
                continue;
            }
            let model = Model::fitted(lloyd.centroids().await?, &rows.form, resources);
            if let Some(file) = file.as_mut().filter(|_| restart + 1 < starts.len()) {
                file.save(&model)?;
            }
            let layout = &lloyd.dataset.layout;
            best = Some(Fit {
                model,
                inertia,
                iterations,
                converged,
                empty_clusters,
                imbalance,
                seeding_seconds,
                rechecked: 0.0,
                assignment: layout.assignment,
                batches: layout.batches(),
                resident_rows: if layout.is_in_place { layout.rows } else { layout.rows_in(Tier::Resident) },
                sketched_rows: layout.rows_in(Tier::Sketched),
            });
        }
        let best = best.expect("there is a start");
        // The ranks need not agree on wanting labels, but must on making a pass.
        if starts.len() > 1 && rows.ranks.gather(u8::from(outputs.are_wanted())).await?.contains(&1) {
            lloyd.start(best.model.centroids())?;
            lloyd.finish(&mut outputs).await?;
        }
        let rechecked = lloyd.rechecked().await?;
        lloyd.close().await.map(|()| Fit { rechecked, ..best })
    }
}

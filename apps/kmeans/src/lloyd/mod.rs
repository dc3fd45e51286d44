//! Lloyd's algorithm: assign every row, sum each cluster, and move its centroid to the mean.
//!
//! Rows that stay on the device keep their labels, and their sums are only corrected for those that change. Streamed rows keep
//! nothing, so memory does not grow with them. If no label changes, the sums have the same bits and no centroid moves, so the move
//! alone says when to stop.

mod balance;
mod changes;
mod empty;
mod means;
mod range;
pub(crate) mod screen;
mod sums;
mod totals;

use std::time::{Duration, Instant};

use means::{Means, Summary};
use screen::Screen;
use sums::Adder;
pub(crate) use totals::{LabelOutputs, LabelSink, Outcome, Totals};
use wakeline_core::{Buffer, Kernel, Preload, Result};

use crate::assign::Assigner;
use crate::dataset::{Dataset, Pass};
use crate::frame::Rows;
use crate::layout::Tier;
use crate::real::{Stored, to_f64};
use crate::search::{NearestOutputs, NearestSink};
use crate::{Empty, Resources};

/// The inertia follows from the sums, with no need for the rows, if no more of it cancels than leaves this share.
const MIN_INERTIA_SHARE: f64 = 1e-6;

/// The tolerance is relative to the variance, but to no more than this times the variance within clusters. A few distant rows would
/// otherwise end the fit while the other centroids are still on their way.
const MAX_VARIANCE_RATIO: f64 = 100.0;

pub(crate) fn kernels<T: Stored>() -> impl Iterator<Item = Result<Kernel>> {
    let changes = [changes::count_entries::definition(), changes::list_entries::definition()];
    [changes, sums::kernels::<T>(), means::kernels::<T::Real>()]
        .into_iter()
        .flatten()
        .chain([balance::kernel::<T::Real>()])
}

/// Adds what sums the clusters and moves their centroids.
pub(crate) fn preload<T: Stored>(preload: Preload) -> Preload {
    changes::preload(preload)
        .with_kernels(|| sums::kernels::<T>().into_iter().collect())
        .with_kernels(|| means::kernels::<T::Real>().into_iter().collect())
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) max_iter: u64,
    /// The tolerance, relative to the variance.
    pub(crate) tol: f64,
    pub(crate) empty: Empty,
    /// Whether light and empty clusters move to split heavy ones, in place of the rule for empty ones.
    pub(crate) is_balanced: bool,
}

/// One iteration, as it has just ended.
#[derive(Clone, Copy)]
pub(crate) struct LloydStep<'a> {
    /// Iterations count from 1.
    pub(crate) number: u64,
    pub(crate) inertia: f64,
    pub(crate) shift: f64,
    pub(crate) seconds: f64,
    pub(crate) lloyd: &'a Lloyd<'a>,
}

/// Its async methods are collectives.
pub(crate) struct Lloyd<'a> {
    pub(crate) dataset: Dataset<'a>,
    k: usize,
    assigner: Assigner<'a>,
    adder: Adder<'a>,
    means: Means<'a>,
    screen: Option<Screen>,
    centroids: Buffer<u8>,
    moved: Buffer<u8>,
    /// The labels of the rows that stay on the device, and their sums. Both are valid if `has_labels`.
    labels: Buffer<u32>,
    kept_sums: Buffer<f64>,
    has_labels: bool,
    /// Whether a pass only corrects the kept sums, which is known after the first. If not, each sums all its rows anew.
    corrects_sums: Option<bool>,
    /// The sums of the streamed rows, and at the end of a pass of all rows on all ranks.
    sums: Buffer<f64>,
    /// The number of iterations' passes so far.
    passes: u64,
    /// The assignments that this rank has made, in those and in other passes.
    assigned_rows: u64,
    /// The last pass's inertia, as a share of the inertia about the mean.
    inertia_share: f64,
    /// The first pass of the next run, if [`try_start`](Self::try_start) has made it, and how long it took.
    first_pass: Option<(f64, Summary, Duration)>,
}

impl<'a> Lloyd<'a> {
    pub(crate) async fn new(rows: Rows<'a>, k: usize, resources: &Resources) -> Result<Self> {
        Self::on(Dataset::new(rows, k, resources).await?, k).await
    }

    /// On a dataset that has room for `k` centroids, and may have made passes.
    pub(crate) async fn on(dataset: Dataset<'a>, k: usize) -> Result<Self> {
        let device = dataset.rows.ranks.device();
        let form = dataset.rows.form;
        let layout = &dataset.layout;
        let sums = || device.alloc(k * (form.dims + 2));
        Ok(Self {
            k,
            assigner: Assigner::new(&dataset, k).await?,
            adder: Adder::new(&dataset, k).await?,
            means: Means::new(&dataset, k).await?,
            screen: if layout.sketched > 0 {
                Some(Screen::new(device, &form, layout.batch_rows).await?)
            } else {
                None
            },
            centroids: device.alloc(k * form.of_centroids().row_bytes())?,
            moved: device.alloc(k * form.of_centroids().row_bytes())?,
            labels: device.alloc((layout.resident + layout.sketched) as usize * layout.batch_rows)?,
            kept_sums: sums()?,
            has_labels: false,
            corrects_sums: None,
            sums: sums()?,
            passes: 0,
            assigned_rows: 0,
            inertia_share: 0.0,
            first_pass: None,
            dataset,
        })
    }

    /// Starts again from these centroids.
    pub(crate) fn start(&mut self, centroids: &[f64]) -> Result<()> {
        let rows = self.dataset.rows;
        self.has_labels = false;
        self.inertia_share = 0.0;
        rows.ranks
            .queue
            .upload(crate::real::narrow(rows.form.real(), centroids)?, &mut self.centroids)
            .map(drop)
    }

    /// Makes the first pass of the next run, which must be from these centroids, and returns their inertia.
    pub(crate) async fn try_start(&mut self, centroids: &[f64]) -> Result<f64> {
        let began = Instant::now();
        self.start(centroids)?;
        let (inertia, summary) = self.pass().await?;
        self.first_pass = Some((inertia, summary, began.elapsed()));
        Ok(inertia)
    }

    /// Each row's nearest among the first centroids of the next run. It makes [that run's first pass](Self::try_start) too, unless
    /// that has been made.
    pub(crate) async fn find_nearest_to_start(
        &mut self,
        start: &[f64],
        sink: &mut NearestSink<'_>,
    ) -> Result<()> {
        if self.first_pass.is_none() {
            self.try_start(start).await?;
        }
        self.find_nearest(true, NearestOutputs::on_host(sink)).await
    }

    /// A pass at the present centroids. If a pass at those `has_assigned` the rows and their labels were kept, it only measures.
    async fn find_nearest(&mut self, has_assigned: bool, outputs: NearestOutputs<'_, '_>) -> Result<()> {
        let known = (has_assigned && self.dataset.layout.keeps_all_labels()).then_some(&self.labels);
        if known.is_none() {
            self.assigned_rows += self.dataset.layout.rows;
        }
        self.dataset.find_nearest(&mut self.assigner, &self.centroids, known, outputs).await
    }

    /// How long [`try_start`](Self::try_start) took, which counts as part of the first iteration.
    pub(crate) fn first_pass_time(&self) -> Duration {
        self.first_pass.as_ref().map_or(Duration::ZERO, |(_, _, time)| *time)
    }

    /// The weight of all ranks' rows, after a pass.
    pub(crate) fn total_weight(&self) -> f64 {
        self.dataset.spread.expect("a pass has ended").weight
    }

    /// Returns the number of iterations, and whether the centroids came to rest.
    pub(crate) async fn run(
        &mut self,
        start: &[f64],
        rules: Rules,
        observe: &mut (dyn FnMut(LloydStep<'_>) -> Result<()> + Send),
    ) -> Result<(u64, bool)> {
        let mut first_pass = self.first_pass.take();
        if first_pass.is_none() {
            self.start(start)?;
        }
        for number in 1..=rules.max_iter {
            let began = Instant::now();
            let (inertia, mut summary, earlier) = match first_pass.take() {
                Some(made) => made,
                None => self.pass().await.map(|(inertia, summary)| (inertia, summary, Duration::ZERO))?,
            };
            let spread = self.dataset.spread.expect("a pass has ended");
            let form = self.dataset.rows.form;
            let within = inertia / form.metric.cost() / spread.weight / form.dims as f64;
            let has_changed_sums = if rules.is_balanced {
                self.balance(&summary.clusters, within).await?
            } else {
                rules.empty == Empty::Split && self.refill(&summary.clusters).await?
            };
            if has_changed_sums {
                summary = self.means.compute(&self.sums, &self.centroids, &mut self.moved).await?;
            }
            std::mem::swap(&mut self.centroids, &mut self.moved);
            observe(LloydStep {
                number,
                inertia,
                shift: summary.shift,
                seconds: (earlier + began.elapsed()).as_secs_f64(),
                lloyd: self,
            })?;
            let is_at_rest = summary.shift <= rules.tol * spread.variance.min(MAX_VARIANCE_RATIO * within);
            if is_at_rest && !(rules.is_balanced && has_changed_sums) {
                return Ok((number, true));
            }
        }
        Ok((rules.max_iter, false))
    }

    /// Runs with no observer, closes, and returns the final centroids.
    pub(crate) async fn refine(mut self, start: &[f64], rules: Rules) -> Result<Vec<f64>> {
        self.run(start, rules, &mut |_| Ok(())).await?;
        let centroids = self.centroids().await?;
        self.close().await?;
        Ok(centroids)
    }

    /// Assigns and sums all rows, and computes where the centroids would move. Returns the inertia before that.
    async fn pass(&mut self) -> Result<(f64, Summary)> {
        let ranks = self.dataset.rows.ranks;
        self.assigner.prepare(self.dataset.centroids(&self.centroids))?;
        ranks.queue.zero(&mut self.sums)?;
        if !self.has_labels {
            ranks.queue.zero(&mut self.kept_sums)?;
        }

        if self.has_labels && self.dataset.layout.sketched > 0 {
            self.assign_batches(Pass { is_whole: false, needs_sketches: true }).await?;
            self.update_sketched().await?;
            self.dataset.look_ahead()?;
        } else {
            self.assign_batches(Pass { is_whole: true, needs_sketches: true }).await?;
        }
        self.end_assignment().await?;

        self.means.merge(&mut self.sums, &self.kept_sums)?;
        ranks.sum_on_device(&mut self.sums)?;
        let summary = self.means.compute(&self.sums, &self.centroids, &mut self.moved).await?;

        let about_the_mean = self.dataset.spread.expect("a pass has ended").inertia;
        let inertia = about_the_mean + summary.gain;
        self.inertia_share = inertia / about_the_mean;
        Ok((inertia.max(0.0) * self.dataset.rows.form.metric.cost(), summary))
    }

    /// Labels each batch as it arrives and adds it to the sums, while the next batches are on their way.
    async fn assign_batches(&mut self, pass: Pass) -> Result<()> {
        let queue = &self.dataset.rows.ranks.queue;
        let layout = self.dataset.layout.clone();
        let centroids = self.dataset.centroids(&self.centroids);
        let is_whole = pass.is_whole;
        self.dataset.begin(pass)?;
        while let Some((batch, block)) = self.dataset.next().await? {
            let labels = self.assigner.assign(block, centroids).await?;
            if layout.tier(batch) == Tier::Streamed {
                // SAFETY: `assign` gives labels below `k`.
                unsafe { self.adder.add(block, labels, None, &mut self.sums) }?;
            } else {
                let first = layout.kept_before(batch) as usize * layout.batch_rows;
                let kept = first..first + block.rows;
                let previous = self.has_labels.then(|| self.labels.slice(kept.clone())).transpose()?;
                // SAFETY: `assign` gives labels below `k`, and those that were kept came from it.
                unsafe { self.adder.add(block, labels, previous, &mut self.kept_sums) }?;
                queue.copy(labels, self.labels.slice_mut(kept)?)?;
            }
            if is_whole {
                self.dataset.look_ahead()?;
            }
        }
        Ok(())
    }

    /// Notes that every row has been assigned, and whether the next pass can start from the labels.
    async fn end_assignment(&mut self) -> Result<()> {
        if self.corrects_sums.is_none() {
            self.corrects_sums = Some(self.dataset.sums_can_be_corrected().await?);
        }
        self.has_labels = self.corrects_sums == Some(true);
        self.passes += 1;
        self.assigned_rows += self.dataset.layout.rows;
        Ok(())
    }

    /// The final pass, at the present centroids.
    pub(crate) async fn finish(&mut self, outputs: &mut LabelOutputs<'_, '_>) -> Result<Outcome> {
        let rows = self.dataset.rows;
        // If every label is kept, one more iteration's pass gives them all, and moves the fewest rows.
        let keeps_all =
            !rows.ranks.gather(u8::from(self.dataset.layout.keeps_all_labels())).await?.contains(&0);
        let makes_pass = keeps_all && self.inertia_share > MIN_INERTIA_SHARE;
        if makes_pass {
            let (inertia, summary) = self.pass().await?;
            if self.inertia_share > MIN_INERTIA_SHARE {
                outputs.give(&rows.ranks.queue, &self.dataset.layout, &self.labels).await?;
                return Ok(Outcome::new(inertia, &summary.weights()));
            }
        }
        let mut totals = Totals::new(rows, self.k);
        let LabelOutputs { sink, buffer } = outputs;
        let mut take = |first, labels: &[u32], distances: &[f64]| {
            totals.take(first, labels, distances, sink.as_deref_mut())
        };
        let outputs =
            NearestOutputs { labels: buffer.as_mut().map(Into::into), ..NearestOutputs::on_host(&mut take) };
        self.find_nearest(makes_pass, outputs).await?;
        totals.finish().await
    }

    pub(crate) async fn centroids(&self) -> Result<Vec<f64>> {
        let rows = self.dataset.rows;
        to_f64(rows.form.real(), &rows.ranks.queue.download(&self.centroids)?.await?)
    }

    /// The same for a callback. It blocks, and is no collective.
    pub(crate) fn wait_for_centroids(&self) -> Result<Vec<f64>> {
        let rows = self.dataset.rows;
        to_f64(rows.form.real(), &rows.ranks.queue.download(&self.centroids)?.wait()?)
    }

    /// The share of all assignments so far that were rechecked in full precision.
    pub(crate) async fn rechecked(&self) -> Result<f64> {
        let rows = self.dataset.rows;
        let own = rows.ranks.queue.download(&self.assigner.tally)?.await?[0];
        let mut counts = [own, self.assigned_rows as f64];
        rows.ranks.sum(&mut counts).await?;
        Ok(counts[0] / counts[1].max(1.0))
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.dataset.close().await
    }
}

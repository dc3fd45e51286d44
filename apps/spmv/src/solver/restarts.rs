//! A whole solve. A method's own residual drifts from the true one, so only the true one decides, and the method starts afresh from
//! it for as long as that helps.

use bytemuck::Zeroable;
use wakeline_core::{Error, Result, View};

use super::best::Best;
use super::engine::{Engine, Iteration, Vectors};
use super::stopping::{Norms, StoppingTest};
use super::symmetry::is_unsymmetric;
use super::watch::Watch;
use super::{Options, Report, Stop};
use crate::Scalar;
use crate::fused::{self, State};
use crate::vector::space::{Reduction, Space};

/// It gives up after this many starts in a row that have not brought the residual a tenth below its least.
const PATIENCE: u32 = 3;
const DIVERGENCE: f64 = 1e12;
/// A failed solve goes back for an iterate whose residual was this many times smaller than that of the best x that it has.
const WORTH_RETRACING: f64 = 100.0;
/// A row-scaled residual this small is accepted if the method gets no further.
const GOOD_ROW_SCALED: f64 = 1e-5;

/// `row_size_ratio` is as in [`Operator::row_size_ratio`](crate::Operator::row_size_ratio), or infinity.
pub(super) async fn solve<T: Scalar>(
    options: &Options,
    space: &Space<T>,
    row_size_ratio: f64,
    mut watch: Watch<'_>,
    method: &mut dyn Iteration<T>,
    e: &mut Engine<'_, T>,
    v: &mut Vectors<'_, T>,
) -> Result<Report> {
    let norm_of_b = space.value(e.queue, Reduction::Two, e.b, None).await?;
    let norm_of_x = space.value(e.queue, Reduction::Two, (&v.x).into(), None).await?;
    let (target, acceptable) = options.targets::<T>(norm_of_b);
    let mut test = StoppingTest::new(space, norm_of_b, row_size_ratio);
    let norms = test.measure(e, v, target).await?;
    if ![norms.plain, norm_of_x, norm_of_b].iter().all(|norm| norm.is_finite()) {
        return Err(blame(e, v).await?);
    }
    if norm_of_b == 0.0 {
        e.queue.copy(e.b, &mut v.x)?.await?;
        return Ok(Report::new(Stop::Converged, 0.0, None, vec![0.0]));
    }
    watch.norm_of_b = norm_of_b;
    watch.history.push(norms.plain / norm_of_b);

    let best = Best::new(e.queue, &v.x, norm_of_x == 0.0, norms, target)?;
    let mut solve = Solve { options, space, watch, method, test, best, norms, target, iterations: 0 };
    let mut accepted = target;
    let mut stop = solve.reach(e, v, accepted).await?;
    if !matches!(stop, Stop::Converged | Stop::Imprecise | Stop::Callback) && e.weights.is_none() {
        solve.retrace(e, v).await?;
    }
    let may_be_unsymmetric = matches!(
        stop,
        Stop::Stagnated
            | Stop::Diverged
            | Stop::Breakdown
            | Stop::IndefiniteMatrix
            | Stop::IndefinitePreconditioner
    );
    if may_be_unsymmetric
        && options.method.needs_symmetry()
        && solve.norms.plain > acceptable.max(1e-3 * norm_of_b)
    {
        solve.test.measure(e, v, accepted).await?;
        if is_unsymmetric(space, e, &v.r).await? {
            stop = Stop::NotSymmetric;
        }
    }
    if matches!(stop, Stop::Stagnated | Stop::Imprecise)
        && target < acceptable
        && solve.norms.plain <= acceptable
        && solve.test.is_rounding(e, v, &solve.norms).await?
    {
        accepted = acceptable;
        solve.norms = solve.test.measure(e, v, accepted).await?;
        stop = solve.reach(e, v, accepted).await?;
    }
    // CG reduces the error's energy, whatever the plain norm misses. The other methods reduce that norm, and so exploit its blindness.
    let is_misled =
        !options.method.needs_symmetry() && solve.test.is_plain_norm_blind(&solve.norms, accepted);
    if stop == Stop::Converged && (e.weights.is_some() || is_misled) {
        stop = solve.refine(e, v, accepted).await?;
    }
    Ok(Report::new(stop, solve.norms.plain / norm_of_b, solve.norms.row_scaled, solve.watch.history))
}

struct Solve<'a, 'w, T: Scalar> {
    options: &'a Options,
    space: &'a Space<T>,
    watch: Watch<'w>,
    method: &'a mut dyn Iteration<T>,
    test: StoppingTest<'a, T>,
    best: Best<T>,
    /// The norms of the present x.
    norms: Norms,
    /// The norm that the method aims at.
    target: f64,
    iterations: u64,
}

impl<T: Scalar> Solve<'_, '_, T> {
    /// Iterates until x passes the test at `accepted`, for which it has just been measured. If it never does, x is the best found.
    async fn reach(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>, accepted: f64) -> Result<Stop> {
        let mut progress = Progress::new(self.norms.weighted);
        let stop = loop {
            if self.test.passes(&self.norms, accepted) {
                return self.test.confirm(e, v, accepted).await;
            }
            if self.norms.plain <= accepted && e.weights.is_none() {
                // Only the row-scaled test has failed, so from here on the method must see the small rows.
                self.weigh_rows(e, v, accepted).await?;
                progress = Progress::new(self.norms.weighted);
            }
            match progress.stop.or(self.watch.stop) {
                Some(stop) => break stop,
                None if !self.norms.weighted.is_finite() => break Stop::NotFinite,
                None if self.iterations == self.options.max_iter => break Stop::IterationLimit,
                None => {}
            }
            if self.iterations > 0 && self.best.is_matched_by(&self.norms) {
                self.best.replace(e.queue, &v.x, self.norms)?;
            }

            let first = State {
                iteration: self.iterations,
                limit: self.options.max_iter,
                max_terms: self.options.max_terms() as u64,
                ..scaled::<T>(self.norms.weighted, self.target, progress.ceiling)
            };
            e.set_state(first)?;
            e.take_methods_residual(v)?;
            let end = self.watch.run(&first, self.method, self.space, e, v).await?;
            self.norms = self.test.measure(e, v, accepted).await?;
            progress.update(&first, &end, self.norms.weighted);
            self.iterations = end.iteration;
        };
        if !self.best.is_matched_by(&self.norms) {
            self.best.restore(e.queue, &mut v.x).await?;
            self.norms = self.best.norms;
        }
        Ok(stop)
    }

    /// Finds a good iterate again that the method has passed and lost, as it does where b has a part that no x can give. Keeping copies on
    /// the way would slow every solve. A method's own residual may have drifted by its lowest point, so higher ones are tried too.
    async fn retrace(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()> {
        let norm_of_b = self.watch.norm_of_b;
        let least = self.watch.history.iter().copied().fold(f64::INFINITY, f64::min);
        let mut goal = (1.5 * least * norm_of_b).max(10.0 * self.target);
        let mut spent = 0;
        // Below this, the true residual stays above the method's own because of rounding alone.
        let rounding = if size_of::<T>() == 4 { 1e-2 } else { 1e-6 } * norm_of_b;
        while rounding.max(WORTH_RETRACING * goal) < self.norms.plain && spent < self.iterations {
            let reached = self.watch.history.iter().position(|&residual| residual * norm_of_b <= goal);
            let Some(limit) = reached.map(|iteration| iteration as u64 + 1) else { break };
            self.best.replace(e.queue, &v.x, self.norms)?;
            let from = self.test.measure(e, v, self.target).await?.weighted;
            let max_terms = self.options.max_terms() as u64;
            let first = State { limit, max_terms, ..scaled::<T>(from, goal, DIVERGENCE * from) };
            e.set_state(first)?;
            e.take_methods_residual(v)?;
            self.watch.run_unseen(&first, self.method, self.space, e, v).await?;
            let norms = self.test.measure(e, v, self.target).await?;
            if self.best.is_matched_by(&norms) {
                self.norms = norms;
            } else {
                self.best.restore(e.queue, &mut v.x).await?;
            }
            spent += limit;
            goal *= WORTH_RETRACING;
        }
        Ok(())
    }

    /// Goes on from an x that has passed, where the plain norm was blind to some rows. Only the row-scaled norm speaks for those, so
    /// it is brought down to the plain tolerance too, or as near as the method gets. The plain norm stays within `accepted`.
    async fn refine(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>, accepted: f64) -> Result<Stop> {
        self.test.tighten();
        self.weigh_rows(e, v, accepted).await?;
        self.best.max_plain = accepted;
        let stop = self.reach(e, v, accepted).await?;
        if matches!(stop, Stop::Converged | Stop::Imprecise) {
            return Ok(stop);
        }
        let is_good = self.norms.row_scaled.is_some_and(|norm| norm <= GOOD_ROW_SCALED);
        if self.test.is_rounding(e, v, &self.norms).await? || is_good {
            return self.test.confirm(e, v, accepted).await;
        }
        Ok(stop)
    }

    /// Gives the small rows more weight in the method's norm, under which the present x is the best so far.
    async fn weigh_rows(
        &mut self,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
        accepted: f64,
    ) -> Result<()> {
        self.watch.replays.forget();
        let weights = self.test.weights(e, self.target)?;
        if self.options.method.needs_symmetry() {
            e.weights = Some(weights.into());
        } else {
            e.scale_rows(weights, &mut v.d)?;
        }
        self.norms = self.test.measure(e, v, accepted).await?;
        self.best.replace(e.queue, &v.x, self.norms)
    }
}

/// Whether fresh starts still help.
struct Progress {
    least: f64,
    /// A norm above this has diverged.
    ceiling: f64,
    /// The starts in a row that have gained less than a tenth.
    failures: u32,
    stop: Option<Stop>,
}

impl Progress {
    fn new(norm: f64) -> Self {
        Self { least: norm, ceiling: DIVERGENCE * norm, failures: 0, stop: None }
    }

    /// Takes the outcome of a run from the state `first` to `end`, which has left a true residual of `norm`.
    fn update(&mut self, first: &State, end: &State, norm: f64) {
        if norm < 0.9 * self.least {
            self.least = norm;
            self.failures = 0;
        } else {
            self.failures += 1;
        }
        let is_hopeless = self.failures == PATIENCE || end.iteration == first.iteration;
        self.stop = match end.status {
            fused::RUNNING | fused::LIMIT => None,
            fused::DIVERGED => Some(Stop::Diverged),
            fused::NOT_FINITE => Some(Stop::NotFinite),
            fused::INDEFINITE_MATRIX => Some(Stop::IndefiniteMatrix),
            fused::INDEFINITE_PRECONDITIONER => Some(Stop::IndefinitePreconditioner),
            fused::BREAKDOWN => is_hopeless.then_some(Stop::Breakdown),
            _ => is_hopeless.then_some(Stop::Stagnated),
        };
    }
}

/// A state in which a residual of this norm has one near 1.
fn scaled<T: Scalar>(norm: f64, target: f64, ceiling: f64) -> State {
    // Below the floor, a method's own residual means nothing, and would go on to underflow.
    let (range, floor) = if size_of::<T>() == 4 { (100.0, 1e-10) } else { (1000.0, 1e-20) };
    let scale = norm.log2().round().clamp(-range, range).exp2();
    State {
        scale,
        inverse_scale: 1.0 / scale,
        target: target.max(floor * norm) / scale,
        ceiling: ceiling / scale,
        ..State::zeroed()
    }
}

/// Finds which input makes the first residual other than finite.
async fn blame<T: Scalar>(e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<Error> {
    let comm = &e.reducer.comm;
    for (name, vector) in
        [("initial guess", View::from(&v.x)), ("matrix", (&v.t).into()), ("right-hand side", e.b)]
    {
        let first = e.queue.download(vector)?.await?.iter().position(|&value| !value.into().is_finite());
        if let Some(row) = comm
            .least_value(first.and_then(|local| e.a.row_partition().indices(comm.rank()).nth(local)))
            .await?
        {
            let or_else =
                if name == "matrix" { ", or its product with the guess overflows there" } else { "" };
            return Ok(Error::InvalidArgument(format!(
                "the {name} has a NaN or an infinity in row {row}{or_else}"
            )));
        }
    }
    Ok(Error::InvalidArgument(format!(
        "the right-hand side, the guess or the first residual is too large for {}",
        T::NAME
    )))
}

//! Damped least squares by Paige and Saunders' LSQR.

mod dependence;
mod iteration;
mod map;
mod recurrence;
mod refinement;
mod several;
mod streamed;
mod vectors;

use std::sync::OnceLock;

use futures::FutureExt;
use iteration::{NOISE, Run, Scale, Settings, Solver};
pub use map::LinearMap;
use map::Types;
use refinement::{Attempt, Failure};
use vectors::{largest, norm, not_finite, number, power_of_two_below, widened};
use wakeline_core::{Error, Result, ensure};

use crate::devices::{Arguments, Aspect};
use crate::dtype::Rules;
use crate::math::{cast, greater, maximum, min, select};
use crate::{Array, DType};

/// Columns whose sizes are within this factor of each other need no scales of their own.
const MAX_SPREAD: f64 = 64.0;

/// Finds the x that minimizes ‖Ax − b‖² + damp²·‖x‖², and of those the shortest, whatever the units of A's columns.
///
/// The devices must have `f64`. A dense or sparse matrix is multiplied in that, and any other map in its own type.
///
/// ```
/// use wakeline_arrays::{Array, Devices, LinearMap, Lsqr};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let devices = Devices::new([wakeline_reference::open()?])?;
/// let a = Array::from_vec(&devices, &[3, 2], vec![1.0, 0.0, 1.0, 1.0, 1.0, 2.0]).await?;
/// let b = Array::from_vec(&devices, &[3], vec![1.0, 3.0, 5.0]).await?;
///
/// let line = Lsqr::new().solve(&mut LinearMap::dense(&a)?, &b).await?;
/// let x = line.x.to_vec::<f64>().await?;
/// assert!(line.converged && (x[0] - 1.0).abs() + (x[1] - 2.0).abs() < 1e-12);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Lsqr {
    damp: f64,
    rtol: f64,
    max_iter: Option<u64>,
}

/// What [`Lsqr::solve`] found. All ranks have the same numbers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The solution. If it has not converged, an iterate that is no worse than zero.
    pub x: Array,
    /// Whether `x` met the tolerance, by its true residual. If not, [`check`](Self::check) says why.
    pub converged: bool,
    /// How many it took, over all runs. Of several right-hand sides, it is the most that any took.
    pub iterations: u64,
    /// ‖Ax − b‖, computed from `x`.
    pub residual_norm: f64,
    /// The same for each right-hand side.
    pub residual_norms: Vec<f64>,
    /// With the first column that has failed, if there are several.
    failure: Option<(Failure, Option<usize>)>,
}

impl Solution {
    /// An error that names the cause, unless it has converged.
    pub fn check(&self) -> Result<()> {
        let Some((failure, column)) = self.failure else { return Ok(()) };
        let column = column.map_or(String::new(), |column| format!(" for column {column}"));
        Err(Error::Data(format!(
            "LSQR did not converge{column} in {} iterations: {}",
            self.iterations,
            failure.cause()
        )))
    }
}

impl Default for Lsqr {
    fn default() -> Self {
        Self::new()
    }
}

impl Lsqr {
    /// No damping, and as accurate as rounding allows.
    pub fn new() -> Self {
        Self { damp: 0.0, rtol: 0.0, max_iter: None }
    }

    /// Sets the weight of ‖x‖.
    #[must_use]
    pub fn damp(self, damp: f64) -> Self {
        Self { damp, ..self }
    }

    /// Lets it stop early. With r for the damped residual, and with A's columns scaled, it stops at ‖r‖ ≤ rtol·(‖b‖ + ‖A‖·‖x‖) or at
    /// ‖Aᴴr‖ ≤ rtol·‖A‖·‖r‖, once a step changes x by less than √rtol of its norm. The error of x can be rtol times the square of the
    /// condition number. With 0, the default, it goes on until only rounding is left.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// Sets the limit on the iterations of a run. The default is twenty times the elements of x or of b, whichever are fewer, and at
    /// least 2,000. More runs follow one that has converged if columns or rows differ greatly in size.
    #[must_use]
    pub fn max_iter(self, iterations: u64) -> Self {
        Self { max_iter: Some(iterations), ..self }
    }

    /// Starts from zero. It waits for the devices once in each iteration. A NaN, an infinity, or a solution beyond the range of its type
    /// is an error.
    ///
    /// Unless the map is one of expressions, `b` may have up to 256 right-hand sides as its columns, and x then has as many. Each is
    /// solved as it would be alone, but a product reads the matrix once for all.
    pub fn solve<'f>(
        &'f self,
        map: &'f mut LinearMap<'_>,
        b: &'f Array,
    ) -> impl Future<Output = Result<Solution>> + Send {
        async move {
            // A shared borrow of the map would keep this future from being `Send`.
            let borrowed = &mut *map;
            let describe = move |arguments: &mut Arguments| {
                arguments.add(Aspect::Options, (self.damp.to_bits(), self.rtol.to_bits(), self.max_iter));
                arguments.add_array(b);
                borrowed.describe(arguments);
            };
            b.devices().check_call("Lsqr::solve", describe).await?;
            let solution = Box::pin(self.solve_agreed(map, b)).await;
            // A map of expressions leaves the check of its last one pending.
            b.devices().finish_check().await?;
            solution
        }
        .boxed()
    }

    async fn solve_agreed(&self, map: &mut LinearMap<'_>, b: &Array) -> Result<Solution> {
        for (name, value) in [("damping", self.damp), ("tolerance", self.rtol)] {
            ensure!(
                (0.0..f64::INFINITY).contains(&value),
                "the {name} must be a number from 0 up, not {value}"
            );
        }
        let (b, types) = map.accept(b).await?;
        if b.shape().len() == 2 && map.is_matrix() {
            return Box::pin(self.solve_columns(map, &b, &types)).await;
        }
        let b_largest = largest(&b).await?;
        if !b_largest.is_finite() {
            return Err(not_finite("the right-hand side"));
        }
        // In units of this power of two, b fits the map's type and loses no digit.
        let unit = power_of_two_below(b_largest);
        let b = cast(widened(b) / unit, types.rows).eval_agreed().await?;

        let epsilon = epsilon_of(types.columns);
        let columns = Columns::new(map.column_sizes(&b, epsilon).await?, types.columns.real()).await?;
        let mut solver = Solver { map, zero: columns.zeros(types.columns).await?, epsilon, iterations: 0 };
        Box::pin(self.solve_one(&mut solver, &columns, (&b, unit), &types, None)).await
    }

    /// Solves for `b` times its `unit`. If the `first_run` has been made already, it is given.
    async fn solve_one(
        &self,
        solver: &mut Solver<'_, '_>,
        columns: &Columns,
        (b, unit): (&Array, f64),
        types: &Types,
        first_run: Option<Run>,
    ) -> Result<Solution> {
        let mut best = Box::pin(self.shortest_minimizer(solver, columns, b, first_run)).await?;

        let mut x = cast(widened(&best.x) * unit, types.result).eval_agreed().await?;
        let rounded = cast(widened(&x) / unit, types.columns).eval_agreed().await?;
        let weights = &columns.sizes / columns.largest.max(f64::MIN_POSITIVE);
        let lost = largest((&rounded - &best.x) * &weights).await?;
        ensure!(
            lost <= epsilon_of(types.result) * largest(&best.x * &weights).await?,
            "the solution is beyond the range of {}",
            types.result
        );
        if lost > 0.0 {
            best.residual_norm = norm(solver.map.apply(&rounded, false).await? - b).await?;
        }
        // Rounding to a narrower type can undo the cancellation between nearly dependent columns.
        let b_norm = norm(b).await?;
        if best.residual_norm > b_norm * (1.0 + NOISE * epsilon_of(types.result)) {
            x = cast(&solver.zero, types.result).eval_agreed().await?;
            best.residual_norm = b_norm;
            best.failure = Some(Failure::IllConditioned);
        }
        Ok(Solution {
            x,
            converged: best.failure.is_none(),
            iterations: solver.iterations,
            residual_norm: best.residual_norm * unit,
            residual_norms: vec![best.residual_norm * unit],
            failure: best.failure.map(|failure| (failure, None)),
        })
    }

    /// Those of the first run, for a right-hand side of this many `rows`.
    async fn first_settings(&self, columns: &Columns, rows: usize) -> Result<Settings> {
        let max_iter = self.max_iter.unwrap_or((20 * rows.min(columns.sizes.len()) as u64).max(2000));
        let scale = if columns.largest <= MAX_SPREAD * columns.least.max(self.damp) {
            Scale::Uniform(columns.largest.max(self.damp).max(f64::MIN_POSITIVE))
        } else {
            Scale::ByColumn(columns.scales(&columns.sizes, self.damp).await?)
        };
        Ok(Settings { scale, damp: self.damp, rtol: self.rtol, max_iter })
    }

    async fn shortest_minimizer(
        &self,
        solver: &mut Solver<'_, '_>,
        columns: &Columns,
        b: &Array,
        first_run: Option<Run>,
    ) -> Result<Attempt> {
        let scaled = self.first_settings(columns, b.len()).await?;
        let first = solver.minimize(b, None, first_run, &scaled).await?;
        let Scale::ByColumn(own_scales) = &scaled.scale else { return Ok(first) };

        // Damping of this size fixes x in the null space too, to the square root of the tolerance.
        let tolerance = self.rtol.max(NOISE * solver.epsilon);
        let is_unique = self.damp >= columns.largest * tolerance.powf(0.25);
        if is_unique || first.failure.is_some() || solver.iterations == 0 {
            return Ok(first);
        }
        let shared = match columns.shared_sizes.get() {
            Some(known) => known,
            None => {
                let found = solver.shared_sizes(columns, 4 * solver.iterations + 100).await?;
                columns.shared_sizes.get_or_init(|| found)
            }
        };
        let Some(shared) = shared else { return Ok(first) };

        let shared_scales = columns.scales(shared, self.damp).await?;
        let spread = largest(&shared_scales / own_scales).await?;
        let shortest = solver
            .minimize(b, None, None, &Settings { scale: Scale::ByColumn(shared_scales), ..scaled })
            .await?;
        if shortest.failure.is_some() {
            return Ok(Attempt { failure: Some(Failure::NotShortest), ..first });
        }
        if spread <= MAX_SPREAD {
            return Ok(shortest);
        }
        // A shared scale may have hidden a small column. What restores that may lengthen x, so it must be slight.
        let mut polished = solver.minimize(b, Some(&shortest.x), None, &scaled).await?;
        let change = norm(&polished.x - &shortest.x).await?;
        if change > tolerance.sqrt().max(solver.epsilon.cbrt()) * norm(&polished.x).await? {
            polished.failure = Some(Failure::NotShortest);
        }
        Ok(polished)
    }
}

fn epsilon_of(dtype: DType) -> f64 {
    if dtype.real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}

/// The sizes of A's columns.
struct Columns {
    /// In `float64`, with the shape of x.
    sizes: Array,
    largest: f64,
    /// The least of the sizes that are not zero.
    least: f64,
    /// The type of a scale.
    dtype: DType,
    /// What [`Solver::shared_sizes`] has found, which holds for every right-hand side.
    shared_sizes: OnceLock<Option<Array>>,
}

impl Columns {
    async fn new(sizes: Array, dtype: DType) -> Result<Self> {
        let largest = largest(&sizes).await?;
        if !largest.is_finite() {
            return Err(not_finite("the operator"));
        }
        let least = if largest == 0.0 {
            0.0
        } else {
            number(min(select(greater(&sizes, 0), &sizes, largest))).await?
        };
        Ok(Self { sizes, largest, least, dtype, shared_sizes: OnceLock::new() })
    }

    /// An x of zeros.
    async fn zeros(&self, dtype: DType) -> Result<Array> {
        cast(select(false, &self.sizes, 0), dtype).eval_agreed().await
    }

    /// What to divide columns of these sizes by, once the damping is part of them.
    async fn scales(&self, sizes: &Array, damp: f64) -> Result<Array> {
        cast(select(greater(sizes, 0), maximum(sizes, damp), self.largest), self.dtype).eval_agreed().await
    }
}

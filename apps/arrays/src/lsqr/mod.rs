//! Damped least squares by Paige and Saunders' LSQR.

mod dependence;
mod iteration;
mod map;
mod recurrence;
mod refinement;
mod streamed;
mod vectors;

use iteration::{NOISE, Scale, Settings, Solver};
pub use map::LinearMap;
use refinement::{Attempt, Failure};
use vectors::{largest, norm, not_finite, number, widened};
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
    /// How many it took, over all runs.
    pub iterations: u64,
    /// ‖Ax − b‖, computed from `x`.
    pub residual_norm: f64,
    failure: Option<Failure>,
}

impl Solution {
    /// An error that names the cause, unless it has converged.
    pub fn check(&self) -> Result<()> {
        let Some(failure) = self.failure else { return Ok(()) };
        Err(Error::Data(format!(
            "LSQR did not converge in {} iterations: {}",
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
    pub async fn solve(&self, map: &mut LinearMap<'_>, b: &Array) -> Result<Solution> {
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

    async fn solve_agreed(&self, map: &mut LinearMap<'_>, b: &Array) -> Result<Solution> {
        for (name, value) in [("damping", self.damp), ("tolerance", self.rtol)] {
            ensure!(
                (0.0..f64::INFINITY).contains(&value),
                "the {name} must be a number from 0 up, not {value}"
            );
        }
        let (b, types) = map.accept(b).await?;
        let b_largest = largest(&b).await?;
        if !b_largest.is_finite() {
            return Err(not_finite("the right-hand side"));
        }
        // In units of this power of two, b fits the map's type and loses no digit.
        let unit = f64::from_bits(b_largest.max(f64::MIN_POSITIVE).to_bits() >> 52 << 52);
        let b = cast(widened(b) / unit, types.rows).eval_agreed().await?;

        let epsilon = epsilon_of(types.columns);
        let columns = Columns::new(map.column_sizes(&b, epsilon).await?, types.columns.real()).await?;
        let zero = cast(select(false, &columns.sizes, 0), types.columns).eval_agreed().await?;
        let mut solver = Solver { map, zero, epsilon, iterations: 0 };
        let mut best = Box::pin(self.shortest_minimizer(&mut solver, &columns, &b)).await?;

        let x = cast(widened(&best.x) * unit, types.result).eval_agreed().await?;
        let rounded = cast(widened(&x) / unit, types.columns).eval_agreed().await?;
        let weights = &columns.sizes / columns.largest.max(f64::MIN_POSITIVE);
        let lost = largest((&rounded - &best.x) * &weights).await?;
        ensure!(
            lost <= epsilon_of(types.result) * largest(&best.x * &weights).await?,
            "the solution is beyond the range of {}",
            types.result
        );
        if lost > 0.0 {
            best.residual_norm = norm(solver.map.apply(&rounded, false).await? - &b).await?;
        }
        let mut solution = Solution {
            x,
            converged: best.failure.is_none(),
            iterations: solver.iterations,
            residual_norm: best.residual_norm * unit,
            failure: best.failure,
        };
        // Rounding to a narrower type can undo the cancellation between nearly dependent columns.
        let b_norm = norm(&b).await?;
        if best.residual_norm > b_norm * (1.0 + NOISE * epsilon_of(types.result)) {
            solution.x = cast(solver.zero, types.result).eval_agreed().await?;
            solution.converged = false;
            solution.residual_norm = b_norm * unit;
            solution.failure = Some(Failure::IllConditioned);
        }
        Ok(solution)
    }

    async fn shortest_minimizer(
        &self,
        solver: &mut Solver<'_, '_>,
        columns: &Columns,
        b: &Array,
    ) -> Result<Attempt> {
        let max_iter = self.max_iter.unwrap_or((20 * b.len().min(solver.zero.len()) as u64).max(2000));
        let settings = |scale| Settings { scale, damp: self.damp, rtol: self.rtol, max_iter };
        if columns.largest <= MAX_SPREAD * columns.least.max(self.damp) {
            let scale = Scale::Uniform(columns.largest.max(self.damp).max(f64::MIN_POSITIVE));
            return solver.minimize(b, None, &settings(scale)).await;
        }

        let own_scales = columns.scales(&columns.sizes, self.damp).await?;
        let scaled = settings(Scale::ByColumn(own_scales.clone()));
        let first = solver.minimize(b, None, &scaled).await?;
        // Damping of this size fixes x in the null space too, to the square root of the tolerance.
        let tolerance = self.rtol.max(NOISE * solver.epsilon);
        let is_unique = self.damp >= columns.largest * tolerance.powf(0.25);
        if is_unique || first.failure.is_some() || solver.iterations == 0 {
            return Ok(first);
        }
        let Some(shared) = solver.shared_sizes(columns, 4 * solver.iterations + 100).await? else {
            return Ok(first);
        };

        let shared_scales = columns.scales(&shared, self.damp).await?;
        let spread = largest(&shared_scales / own_scales).await?;
        let shortest = solver.minimize(b, None, &settings(Scale::ByColumn(shared_scales))).await?;
        if shortest.failure.is_some() {
            return Ok(Attempt { failure: Some(Failure::NotShortest), ..first });
        }
        if spread <= MAX_SPREAD {
            return Ok(shortest);
        }
        // A shared scale may have hidden a small column. What restores that may lengthen x, so it must be slight.
        let mut polished = solver.minimize(b, Some(&shortest.x), &scaled).await?;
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
        Ok(Self { sizes, largest, least, dtype })
    }

    /// What to divide columns of these sizes by, once the damping is part of them.
    async fn scales(&self, sizes: &Array, damp: f64) -> Result<Array> {
        cast(select(greater(sizes, 0), maximum(sizes, damp), self.largest), self.dtype).eval_agreed().await
    }
}

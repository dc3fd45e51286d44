//! A solver that chooses its method and its preconditioner.

mod options;
mod plan;
mod properties;

use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use wakeline_core::{Error, Queue, Result, View, ViewMut};

use crate::device_csr::SetUp;
use crate::operator::check_square;
use crate::{
    BlockJacobi, Chebyshev, DistributedMatrix, Ilu, Jacobi, Level, Lu, Method, Multigrid, Preconditioner,
    Report, Scalar, Solver, Stop,
};
pub use options::{AutoOptions, PreconditionerKind};
use plan::Candidate;
use properties::Properties;
pub(crate) use properties::{definitions as kernels, is_symmetric};

/// A second try with incomplete factors divides the drop tolerance by this, and GMRES then restarts no sooner than after so many.
const THOROUGH_DIVISOR: f64 = 100.0;
const THOROUGH_RESTART: usize = 100;

/// Solves Ax = b for any square matrix, with the method and the preconditioner that suit it.
///
/// It looks at the matrix's symmetry, diagonal and size, and tries the fastest choice that may work. If that cannot be set up or
/// stalls, it goes on from the best x with the next. A choice that has worked serves the later solves, so make a new solver when the
/// matrix's values have changed much.
///
/// ```
/// use wakeline_core::comm::Communicator;
/// use wakeline_spmv::{AutoOptions, AutoSolver, DistributedMatrix, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let comm = Communicator::single(wakeline_reference::open()?)?;
/// let rows = Partition::even(2, 1)?;
/// let mut a = DistributedMatrix::from_triplets(&comm, rows.clone(), rows, [(0, 1, 2.0f64), (1, 0, 4.0)]).await?;
/// let queue = comm.device().queue()?;
/// let b = queue.upload_new(vec![6.0, 4.0])?;
/// let mut x = comm.device().alloc(2)?;
///
/// let mut solver = AutoSolver::new(&mut a, AutoOptions::default()).await?;
/// solver.solve(&queue, &mut a, &b, &mut x).await?.check()?;
///
/// let x = queue.download(&x)?.await?;
/// assert!((x[0] - 1.0).abs() + (x[1] - 3.0).abs() < 1e-12);
/// assert_eq!(solver.attempts()[0].preconditioner.to_string(), "lu");
/// # Ok(()) }) }
/// ```
pub struct AutoSolver<'a, T: Scalar> {
    options: AutoOptions<'a, T>,
    /// `None` if there was nothing to choose.
    properties: Option<Properties>,
    candidates: Vec<Candidate>,
    /// The candidate that has converged, by its index.
    proven: Option<(usize, Prepared<T>)>,
    attempts: Vec<Attempt>,
}

struct Prepared<T: Scalar> {
    solver: Solver<T>,
    preconditioner: Option<Box<dyn Preconditioner<T>>>,
    levels: Vec<Level>,
}

/// One choice that an [`AutoSolver`] has tried.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The Krylov method.
    pub method: Method,
    /// Its preconditioner.
    pub preconditioner: PreconditionerKind,
    /// Why it was chosen.
    pub reason: &'static str,
    /// Why it could not be set up or did not converge. `None` if it converged, or is still under way.
    pub failure: Option<String>,
    /// The iterations that it ran.
    pub iterations: u64,
    /// The levels, if the preconditioner is multigrid.
    pub levels: Vec<Level>,
    /// This rank's time for the set-up.
    pub set_up_time: Duration,
    /// This rank's time for the iterations.
    pub solve_time: Duration,
}

/// Gets the attempt that is under way, an iteration's number within that, and its relative residual.
type Callback<'a> = dyn FnMut(&Attempt, u64, f64) -> ControlFlow<()> + Send + 'a;

impl<'a, T: Scalar> AutoSolver<'a, T> {
    /// Looks at the matrix, which takes two products, and checks the options. It is a collective. The first solve does the set-up.
    pub async fn new(a: &mut DistributedMatrix<T>, options: AutoOptions<'a, T>) -> Result<Self> {
        check_square(a, "a solver")?;
        a.comm().check_same("methods or preconditioners", options.words()).await?;
        a.comm().agree(options.check()).await?;
        options.multigrid.into_space(&SetUp::new(a.comm())?, a.row_partition()).await?;
        let (properties, candidates) = match (options.method, options.preconditioner) {
            (Some(method), Some(preconditioner)) => (None, vec![plan::named(method, preconditioner)]),
            (method, preconditioner) => {
                let properties = Properties::of(a).await?;
                let candidates = match preconditioner {
                    Some(preconditioner) => plan::choose_methods(&properties, preconditioner),
                    None => plan::choose_preconditioners(&properties, method),
                };
                (Some(properties), candidates)
            }
        };
        Ok(Self { options, properties, candidates, proven: None, attempts: Vec::new() })
    }

    /// As [`Solver::solve`], with the matrix that it was made for. The report counts the iterations of all attempts.
    ///
    /// If no choice can even be set up, the error is that of the last.
    pub async fn solve<'v>(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        b: impl Into<View<'v, T>>,
        x: impl Into<ViewMut<'v, T>>,
    ) -> Result<Report> {
        self.run(queue, a, b.into(), x.into(), None).await
    }

    /// As [`Solver::solve_with`]. The callback also gets the attempt that is under way.
    pub async fn solve_with<'v>(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        b: impl Into<View<'v, T>>,
        x: impl Into<ViewMut<'v, T>>,
        mut callback: impl FnMut(&Attempt, u64, f64) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        self.run(queue, a, b.into(), x.into(), Some(&mut callback)).await
    }

    /// What the last solve tried, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// What it found of the matrix, as a sentence. `None` if both the method and the preconditioner were given.
    pub fn findings(&self) -> Option<String> {
        self.properties.map(|properties| format!("the matrix {}", properties.describe()))
    }

    async fn run(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        b: View<'_, T>,
        mut x: ViewMut<'_, T>,
        mut callback: Option<&mut Callback<'_>>,
    ) -> Result<Report> {
        self.attempts.clear();
        let mut outcome: Option<Result<Report>> = None;
        let mut is_indefinite = false;
        let first = self.proven.as_ref().map_or(0, |(index, _)| *index);
        for index in first..self.candidates.len() {
            let candidate = self.candidates[index];
            if is_indefinite && candidate.method == Method::Cg {
                continue;
            }
            let mut attempt = Attempt::of(candidate);
            let start = Instant::now();
            let prepared = match self.proven.take() {
                Some((_, prepared)) => Ok(prepared),
                None => self.prepare(a, candidate).await,
            };
            attempt.set_up_time = start.elapsed();
            let mut prepared = match prepared {
                Ok(prepared) => prepared,
                // All ranks get this kind of error alike. It says that the preconditioner does not suit the matrix.
                Err(Error::InvalidArgument(cause)) => {
                    self.attempts.push(Attempt { failure: Some(cause.clone()), ..attempt });
                    outcome = outcome.filter(Result::is_ok).or(Some(Err(Error::InvalidArgument(cause))));
                    if self.options.preconditioner.is_some()
                        && candidate.preconditioner != PreconditionerKind::Ilu
                    {
                        break;
                    }
                    continue;
                }
                Err(error) => return Err(error),
            };

            let earlier = outcome.take().and_then(Result::ok);
            let used = earlier.as_ref().map_or(0, |report| report.iterations);
            prepared.solver.options.max_iter = self.options.solver.max_iter - used;
            attempt.levels.clone_from(&prepared.levels);
            let report = prepared.solve(queue, a, (b, &mut x), &mut attempt, callback.as_deref_mut()).await?;
            self.attempts.push(attempt);
            let stop = report.stop;
            outcome = Some(Ok(report.after(earlier)));
            is_indefinite |= stop == Stop::IndefiniteMatrix;
            let is_unsuitable = matches!(stop, Stop::IndefiniteMatrix | Stop::NotSymmetric);
            match stop {
                Stop::Converged => self.proven = Some((index, prepared)),
                Stop::IterationLimit | Stop::Callback => {}
                _ if is_unsuitable && self.options.method.is_some() => {}
                _ => continue,
            }
            break;
        }
        outcome.expect("there is a candidate")
    }

    async fn prepare(&self, a: &mut DistributedMatrix<T>, candidate: Candidate) -> Result<Prepared<T>> {
        let comm = a.comm().clone();
        let mut options = self.options.solver.clone();
        let mut ilu = self.options.ilu;
        options.method = candidate.method;
        options.patience = candidate.patience;
        if candidate.is_thorough {
            options.restart = options.restart.max(THOROUGH_RESTART);
            ilu.drop_tolerance /= THOROUGH_DIVISOR;
        }
        let mut levels = Vec::new();
        let preconditioner: Option<Box<dyn Preconditioner<T>>> = match candidate.preconditioner {
            PreconditionerKind::None => None,
            PreconditionerKind::Jacobi => Some(Box::new(Jacobi::new(a).await?)),
            PreconditionerKind::BlockJacobi(size) => Some(Box::new(BlockJacobi::new(a, size).await?)),
            PreconditionerKind::Chebyshev(degree) => {
                let jacobi = Jacobi::new(a).await?;
                Some(Box::new(Chebyshev::new(&comm, a, jacobi, degree).await?))
            }
            PreconditionerKind::Multigrid => {
                let multigrid = Multigrid::with_options(a, self.options.multigrid).await?;
                levels = multigrid.levels().into();
                Some(Box::new(multigrid))
            }
            PreconditionerKind::Ilu if candidate.method.needs_symmetry() => {
                Some(Box::new(Ilu::cholesky(a, ilu).await?))
            }
            PreconditionerKind::Ilu => Some(Box::new(Ilu::new(a, ilu).await?)),
            PreconditionerKind::Lu => Some(Box::new(Lu::new(a).await?)),
        };
        Ok(Prepared { solver: Solver::new(&comm, options).await?, preconditioner, levels })
    }
}

impl<T: Scalar> Prepared<T> {
    /// Solves, and notes in `attempt` how that went.
    async fn solve(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        (b, x): (View<'_, T>, &mut ViewMut<'_, T>),
        attempt: &mut Attempt,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Report> {
        let start = Instant::now();
        let m = self.preconditioner.as_deref_mut();
        let report = match callback {
            Some(callback) => {
                let pass_on = |iteration, residual| callback(attempt, iteration, residual);
                self.solver.solve_with(queue, a, m, b, x, pass_on).await?
            }
            None => self.solver.solve(queue, a, m, b, x).await?,
        };
        attempt.solve_time = start.elapsed();
        attempt.iterations = report.iterations;
        attempt.failure = (!report.converged).then(|| report.stop.to_string());
        Ok(report)
    }
}

impl Attempt {
    fn of(Candidate { method, preconditioner, reason, .. }: Candidate) -> Self {
        Self {
            method,
            preconditioner,
            reason,
            failure: None,
            iterations: 0,
            levels: Vec::new(),
            set_up_time: Duration::ZERO,
            solve_time: Duration::ZERO,
        }
    }
}

impl<T: Scalar> fmt::Debug for AutoSolver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AutoSolver").field("attempts", &self.attempts).finish_non_exhaustive()
    }
}

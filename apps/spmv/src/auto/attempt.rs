//! One choice of a method and a preconditioner: its set-up, its solve, and the record of both.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use wakeline_core::{Error, Queue, Result};

use super::plan::Candidate;
use super::{AutoOptions, PreconditionerKind};
use crate::preload::add_solver;
use crate::solver::Columns;
use crate::{
    BlockJacobi, Chebyshev, DistributedMatrix, Ilu, Jacobi, Level, Lu, Method, Multigrid, Preconditioner,
    Report, Scalar, Solver, Stop,
};

/// A second try with incomplete factors divides the drop tolerance by this, and GMRES then restarts no sooner than after so many.
const THOROUGH_DIVISOR: f64 = 100.0;
const THOROUGH_RESTART: usize = 100;

/// One choice that an [`AutoSolver`](super::AutoSolver) has tried.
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
    /// The iterations that it ran, for the right-hand side that took the most.
    pub iterations: u64,
    /// The levels, if the preconditioner is multigrid.
    pub levels: Vec<Level>,
    /// This rank's time for the set-up.
    pub set_up_time: Duration,
    /// This rank's time for the iterations. `None` if it could not be set up, or is still under way.
    pub solve_time: Option<Duration>,
}

impl Attempt {
    pub(super) fn of(Candidate { method, preconditioner, reason, .. }: Candidate) -> Self {
        Self {
            method,
            preconditioner,
            reason,
            failure: None,
            iterations: 0,
            levels: Vec::new(),
            set_up_time: Duration::ZERO,
            solve_time: None,
        }
    }
}

/// Gets the attempt that is under way, an iteration's number within that, and its relative residual.
pub(super) type Callback<'a> = dyn FnMut(&Attempt, u64, f64) -> ControlFlow<()> + Send + 'a;

pub(super) struct Prepared<T: Scalar> {
    pub(super) solver: Solver<T>,
    /// At most one of these is there. Multigrid is apart, since it has levels and can take new values.
    multigrid: Option<Multigrid<T>>,
    other: Option<Box<dyn Preconditioner<T>>>,
}

impl<T: Scalar> Prepared<T> {
    /// `a` is the real form of a matrix whose values have this many `parts`. It is a collective.
    pub(super) async fn new(
        a: &mut DistributedMatrix<T>,
        parts: usize,
        given: &AutoOptions<'_, T>,
        candidate: Candidate,
    ) -> Result<Self> {
        let comm = a.comm().clone();
        let mut options = given.solver.clone();
        let mut ilu = given.ilu;
        options.method = candidate.method;
        options.patience = candidate.patience;
        if let (PreconditionerKind::Lu, Some(patience)) = (candidate.preconditioner, candidate.patience) {
            // It takes an iteration or two, so a longer basis would only take memory.
            options.restart = options.restart.min(patience as usize);
        }
        if candidate.is_thorough {
            options.restart = options.restart.max(THOROUGH_RESTART);
            ilu.drop_tolerance /= THOROUGH_DIVISOR;
        }
        let preload = add_solver::<T>(comm.device().preload(), candidate.method);
        let mut multigrid = None;
        let other: Option<Box<dyn Preconditioner<T>>> = match candidate.preconditioner {
            PreconditionerKind::None => None,
            // The diagonal of a Hermitian matrix is real, and so is that of its real form's blocks.
            PreconditionerKind::Jacobi if parts == 1 || candidate.method.needs_symmetry() => {
                Some(Box::new(Jacobi::new(a).await?))
            }
            PreconditionerKind::Jacobi => Some(Box::new(BlockJacobi::new(a, parts).await?)),
            PreconditionerKind::BlockJacobi(size) => Some(Box::new(BlockJacobi::new(a, parts * size).await?)),
            PreconditionerKind::Chebyshev(degree) => {
                let jacobi = Jacobi::new(a).await?;
                Some(Box::new(Chebyshev::new(&comm, a, jacobi, degree).await?))
            }
            PreconditionerKind::Multigrid => {
                multigrid = Some(Multigrid::for_real_form(a, parts, given.multigrid).await?);
                None
            }
            PreconditionerKind::Ilu if candidate.method.needs_symmetry() => {
                Some(Box::new(Ilu::cholesky(a, ilu).await?))
            }
            PreconditionerKind::Ilu => Some(Box::new(Ilu::new(a, ilu).await?)),
            PreconditionerKind::Lu => Some(Box::new(Lu::new(a).await?)),
        };
        preload.await;
        Ok(Self { solver: Solver::new(&comm, options).await?, multigrid, other })
    }

    /// Gives the preconditioner the matrix's new values, and says whether it could take them. It is a collective.
    pub(super) async fn update(&mut self, a: &mut DistributedMatrix<T>) -> Result<bool> {
        let Some(multigrid) = &mut self.multigrid else { return Ok(false) };
        match multigrid.update(a).await {
            // All ranks get this kind of error alike. It says that multigrid does not suit the new values.
            Err(Error::InvalidArgument(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Solves, and notes in `attempt` how that went.
    pub(super) async fn solve(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        vectors: &mut Columns<'_, T>,
        attempt: &mut Attempt,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Vec<Report>> {
        let start = Instant::now();
        attempt.levels = self.multigrid.as_ref().map_or(Vec::new(), |multigrid| multigrid.levels().into());
        let under_way = &*attempt;
        let mut pass_on =
            callback.map(|callback| move |iteration, residual| callback(under_way, iteration, residual));
        let m = match &mut self.multigrid {
            Some(multigrid) => Some(multigrid as &mut dyn Preconditioner<T>),
            None => self.other.as_deref_mut().map(|m| m as _),
        };
        let reports = self
            .solver
            .run_columns(queue, (a, m), vectors, pass_on.as_mut().map(|pass_on| pass_on as _))
            .await?;
        attempt.solve_time = Some(start.elapsed());
        attempt.iterations = reports.iter().map(|report| report.iterations).max().unwrap_or(0);
        attempt.failure = first_failure(&reports).map(|stop| stop.to_string());
        Ok(reports)
    }
}

/// Why the first right-hand side that has not converged has stopped, unless a callback has stopped any.
pub(super) fn first_failure(reports: &[Report]) -> Option<Stop> {
    let mut stops = reports.iter().map(|report| report.stop);
    stops.clone().find(|&stop| stop == Stop::Callback).or(stops.find(|&stop| stop != Stop::Converged))
}

//! A solver that chooses its method and its preconditioner.

mod attempt;
mod options;
mod plan;
mod properties;

use std::fmt;
use std::ops::ControlFlow;
use std::time::Instant;

use wakeline_core::{Error, Queue, Result, View, ViewMut};

use crate::columns::{check_columns, check_len};
use crate::complex::explain_real_form;
use crate::device_csr::SetUp;
use crate::operator::{check_square, check_square_partitions};
use crate::preconditioner::SINGULAR;
use crate::solver::Columns;
use crate::{DistributedMatrix, Field, Method, Partition, Report, Scalar, SparseMatrix, Stop, ensure};
pub use attempt::Attempt;
use attempt::{Callback, Prepared, first_failure};
pub use options::{AutoOptions, PreconditionerKind};
use plan::Candidate;
use properties::Properties;
pub(crate) use properties::{definitions as kernels, is_symmetric};

/// Solves Ax = b for any square matrix, real or [complex](crate::ComplexMatrix), with the method and the preconditioner that suit it.
///
/// It looks at the matrix's symmetry, diagonal and size, and tries the fastest choice that may work. If that cannot be set up or
/// stalls, it goes on from the best x with the next. A choice that has worked serves the later solves, so call [`update`](Self::update) when the
/// matrix has new values.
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
    /// The [parts](Field::PARTS) of the matrix's values.
    parts: usize,
    /// `None` if there was nothing to choose.
    properties: Option<Properties>,
    candidates: Vec<Candidate>,
    /// The candidate that has converged, by its index.
    proven: Option<(usize, Prepared<T>)>,
    attempts: Vec<Attempt>,
    callback: Option<Box<Callback<'a>>>,
}

impl<'a, T: Scalar> AutoSolver<'a, T> {
    /// Looks at the matrix, which takes four products, and checks the options. It is a collective. The first solve does the set-up.
    pub async fn new<M: SparseMatrix<T>>(a: &mut M, options: AutoOptions<'a, T>) -> Result<Self> {
        let (rows, columns) = a.partitions();
        check_square_partitions(rows, columns, "a solver")?;
        let rows = rows.clone();
        Self::for_real_form(a.real_form(), &rows, M::Value::PARTS, options).await
    }

    /// `rows` are those of the user's matrix.
    async fn for_real_form(
        a: &mut DistributedMatrix<T>,
        rows: &Partition,
        parts: usize,
        options: AutoOptions<'a, T>,
    ) -> Result<Self> {
        a.comm().check_same("methods or preconditioners", options.words()).await?;
        a.comm().agree(options.check()).await?;
        if let Some(PreconditionerKind::BlockJacobi(size)) = options.preconditioner {
            ensure!(parts == 1 || size <= 32, "a complex block must have from 1 to 32 rows, not {size}");
        }
        options.multigrid.check(&SetUp::new(a.comm())?, rows, parts).await?;
        let is_named = options.method.is_some() && options.preconditioner.is_some();
        let preload = options.preload(a.comm().device());
        let properties = if is_named { None } else { Some(Properties::of(a).await?) };
        preload.await;
        Ok(Self {
            options,
            parts,
            properties,
            candidates: Vec::new(),
            proven: None,
            attempts: Vec::new(),
            callback: None,
        })
    }

    /// Takes the matrix's new values, as after an [`Assembly`](crate::Assembly). It is a collective.
    ///
    /// It looks at the matrix again. Multigrid that has worked and still suits it gets an [update](crate::Multigrid::update), and
    /// any other choice is made anew by the next solve. Without this call, solves are still right, but their preconditioner is stale.
    pub async fn update<M: SparseMatrix<T>>(&mut self, a: &mut M) -> Result<()> {
        self.check_parts::<M>()?;
        let a = a.real_form();
        check_square(a, "a solver")?;
        let proven = self.proven.take();
        if self.properties.is_some() {
            self.properties = Some(Properties::of(a).await?);
        }
        let plan = self.plan(1);
        if let Some((old_index, mut prepared)) = proven
            && let Some(index) = plan.iter().position(|candidate| *candidate == self.candidates[old_index])
            && prepared.update(a).await?
        {
            self.candidates = plan;
            self.proven = Some((index, prepared));
        }
        Ok(())
    }

    fn check_parts<M: SparseMatrix<T>>(&self) -> Result<()> {
        ensure!(
            M::Value::PARTS == self.parts,
            "one of this matrix and the solver's own is complex, and the other real"
        );
        Ok(())
    }

    /// Has later solves call `callback`, as [`Solver::solve_with`](crate::Solver::solve_with) does. It gets the attempt that is under
    /// way, an iteration's number within that, and its relative residual.
    pub fn on_progress(&mut self, callback: impl FnMut(&Attempt, u64, f64) -> ControlFlow<()> + Send + 'a) {
        self.callback = Some(Box::new(callback));
    }

    /// As [`Solver::solve`](crate::Solver::solve), with the matrix that it was made for. The report counts the iterations of all attempts.
    ///
    /// If no choice can even be set up, the error is that of the last.
    pub async fn solve<'v, M: SparseMatrix<T>>(
        &mut self,
        queue: &Queue,
        a: &mut M,
        b: impl Into<View<'v, M::Value>>,
        x: impl Into<ViewMut<'v, M::Value>>,
    ) -> Result<Report> {
        Ok(self.solve_columns(queue, a, b, x, 1).await?.remove(0))
    }

    /// The same for several right-hand sides, as in [`Solver::solve_columns`](crate::Solver::solve_columns). It moves on to the next
    /// choice unless all have converged.
    pub async fn solve_columns<'v, M: SparseMatrix<T>>(
        &mut self,
        queue: &Queue,
        a: &mut M,
        b: impl Into<View<'v, M::Value>>,
        x: impl Into<ViewMut<'v, M::Value>>,
        columns: usize,
    ) -> Result<Vec<Report>> {
        let b = b.into();
        let x = x.into();
        let parts = self.parts;
        self.check_parts::<M>()?;
        let a = a.real_form();
        let owned = (a.local_rows() / parts, "rows");
        let checked = check_len("b", b.len(), owned, columns).and(check_len("x", x.len(), owned, columns));
        a.comm().check_same("numbers of right-hand sides", columns as u64).await?;
        check_columns(columns)?;
        a.comm().agree_on_arguments(checked).await?;
        self.run(queue, a, Columns { b: b.cast()?, x: x.cast()?, count: columns, parts }).await
    }

    /// What the last solve tried, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// What it found of the matrix, as a sentence. `None` if both the method and the preconditioner were given.
    pub fn findings(&self) -> Option<String> {
        let properties = self.properties?;
        let unsuited =
            self.options.method.filter(|method| method.needs_symmetry() && !properties.is_symmetric);
        let doubt = unsuited.map_or(String::new(), |method| format!(", but {method} is for symmetric ones"));
        Some(format!("the matrix {}{doubt}", properties.describe(self.parts == 2)))
    }

    /// What to try for this many right-hand sides.
    fn plan(&self, columns: usize) -> Vec<Candidate> {
        let AutoOptions { method, preconditioner, multigrid, .. } = &self.options;
        match (&self.properties, *preconditioner) {
            (Some(properties), Some(preconditioner)) => plan::choose_methods(properties, preconditioner),
            (Some(properties), None) => {
                plan::choose_preconditioners(properties, *method, columns, !multigrid.is_default())
            }
            (None, _) => {
                method.iter().zip(preconditioner).map(|(&method, &kind)| plan::named(method, kind)).collect()
            }
        }
    }

    async fn run(
        &mut self,
        queue: &Queue,
        a: &mut DistributedMatrix<T>,
        mut vectors: Columns<'_, T>,
    ) -> Result<Vec<Report>> {
        self.attempts.clear();
        if self.proven.is_none() {
            self.candidates = self.plan(vectors.count);
        }
        let mut outcome: Option<Result<Vec<Report>>> = None;
        let mut is_indefinite = false;
        let mut is_singular = false;
        let explain = if self.parts == 2 { explain_real_form } else { std::convert::identity };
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
                None => Prepared::new(a, self.parts, &self.options, candidate).await,
            };
            is_singular |= matches!(&prepared, Err(Error::InvalidArgument(cause)) if cause == SINGULAR);
            attempt.set_up_time = start.elapsed();
            let mut prepared = match prepared.map_err(explain) {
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

            let earlier = outcome.take().and_then(Result::ok).unwrap_or_default();
            let used = earlier.iter().map(|report| report.iterations).max().unwrap_or(0);
            prepared.solver.options.max_iter = self.options.solver.max_iter.saturating_sub(used);
            let solving = prepared.solve(queue, a, &mut vectors, &mut attempt, self.callback.as_deref_mut());
            let reports = solving.await.map_err(explain)?;
            self.attempts.push(attempt);
            let stop = first_failure(&reports).unwrap_or(Stop::Converged);
            let mut earlier = earlier.into_iter();
            outcome = Some(Ok(reports.into_iter().map(|report| report.after(earlier.next())).collect()));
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
        let mut reports = outcome.expect("there is a candidate")?;
        if is_singular {
            let has_no_cause =
                |stop| matches!(stop, Stop::Stalled | Stop::Stagnated | Stop::Breakdown | Stop::Diverged);
            for report in reports.iter_mut().filter(|report| has_no_cause(report.stop)) {
                report.stop = Stop::Singular;
            }
        }
        Ok(reports)
    }
}

impl<T: Scalar> fmt::Debug for AutoSolver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AutoSolver").field("attempts", &self.attempts).finish_non_exhaustive()
    }
}

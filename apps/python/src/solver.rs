//! A sparse matrix with its solver.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::lock::Mutex;
use pyo3::prelude::*;
use wakeline::comm::Communicator;
use wakeline::lang::{Complex, Integer};
use wakeline::{Buffer, Queue, Result, ensure};
use wakeline_spmv::{
    Attempt, AutoOptions, AutoSolver, ComplexMatrix, DistributedMatrix, Method, MultigridOptions, Partition,
    PreconditionerKind, Report, Scalar, SparseMatrix,
};

use crate::errors::choose;
use crate::rank::Rank;
use crate::tensor::{Tensor, Typed};
use crate::waiting::Interrupt;

/// As in the command.
const JACOBI_BLOCK_ROWS: usize = 4;
const CHEBYSHEV_TERMS: usize = 4;

/// `Csr` in `_sparse.py`: this rank's rows.
#[derive(FromPyObject)]
struct Csr {
    offsets: Tensor,
    indices: Tensor,
    values: Tensor,
    columns: u64,
}

/// `SolverOptions` in `_solve.py`.
#[derive(FromPyObject)]
struct Options {
    method: String,
    preconditioner: String,
    rtol: Option<f64>,
    atol: f64,
    maxiter: Option<u64>,
    restart: Option<usize>,
    block_size: Option<usize>,
    near_null_space: Option<Tensor>,
}

impl Options {
    fn for_solver<'a, T: Scalar>(
        &self,
        near_null_space: Option<&'a Buffer<T>>,
    ) -> Result<AutoOptions<'a, T>> {
        let mut solver = wakeline_spmv::Options::default().atol(self.atol);
        if let Some(rtol) = self.rtol {
            solver = solver.rtol(rtol);
        }
        if let Some(limit) = self.maxiter {
            solver = solver.max_iter(limit);
        }
        if let Some(restart) = self.restart {
            solver = solver.restart(restart);
        }
        let mut multigrid = MultigridOptions::default();
        if let Some(block_size) = self.block_size.filter(|_| self.preconditioner != "block-jacobi") {
            multigrid = multigrid.block_size(block_size);
        }
        if let Some((vectors, tensor)) = near_null_space.zip(self.near_null_space.as_ref()) {
            multigrid = multigrid.near_null_space(vectors, columns_of(tensor));
        }

        let mut options = AutoOptions::default().solver(solver).multigrid(multigrid);
        if self.method != "auto" {
            use Method::*;
            options = options.method(choose(
                "method",
                &self.method,
                &[Cg, PipelinedCg, Minres, BiCgStab, Gmres, FlexibleGmres],
            )?);
        }
        if self.preconditioner != "auto" {
            use PreconditionerKind as Kind;
            let block_jacobi = Kind::BlockJacobi(self.block_size.unwrap_or(JACOBI_BLOCK_ROWS));
            let all = [
                Kind::None,
                Kind::Jacobi,
                block_jacobi,
                Kind::Chebyshev(CHEBYSHEV_TERMS),
                Kind::Multigrid,
                Kind::Ilu,
                Kind::Lu,
            ];
            options = options.preconditioner(choose("preconditioner", &self.preconditioner, &all)?);
        }
        Ok(options)
    }
}

fn columns_of(vectors: &Tensor) -> usize {
    vectors.shape.get(1).copied().unwrap_or(1)
}

/// A [`Prepared`] of any type.
trait System: Send {
    fn solve(
        &mut self,
        b: Tensor,
        x: Tensor,
        interrupt: Interrupt,
    ) -> LocalBoxFuture<'_, Result<Vec<Report>>>;

    fn attempts(&self) -> &[Attempt];
}

struct Prepared<T: Scalar, M> {
    /// It borrows the near-null vectors, and is dropped before them.
    solver: AutoSolver<'static, T>,
    _near_null_space: Option<Arc<Buffer<T>>>,
    matrix: M,
    queue: Queue,
}

impl<T: Scalar + Typed, M: SparseMatrix<T, Value: Typed> + 'static> Prepared<T, M> {
    async fn boxed(comm: &Communicator, mut matrix: M, options: Options) -> Result<Box<dyn System>> {
        let vectors = options.near_null_space.as_ref().map(Tensor::buffer::<T>).transpose();
        let vectors = comm.agree(vectors).await?.map(Arc::new);
        // SAFETY: the buffer stays where it is until the solver has been dropped, here or as a field, and nothing else gets the reference.
        let borrowed = vectors.as_ref().map(|vectors| unsafe { &*Arc::as_ptr(vectors) });
        let solver = AutoSolver::new(&mut matrix, options.for_solver(borrowed)?).await?;
        Ok(Box::new(Self { queue: comm.device().queue()?, solver, _near_null_space: vectors, matrix }))
    }
}

impl<T: Scalar, M: SparseMatrix<T, Value: Typed>> System for Prepared<T, M> {
    fn solve(
        &mut self,
        b: Tensor,
        x: Tensor,
        interrupt: Interrupt,
    ) -> LocalBoxFuture<'_, Result<Vec<Report>>> {
        self.solver.on_progress(move |_, _, _| {
            interrupt.check().map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        async move {
            let buffers = b.buffer::<M::Value>().and_then(|rhs| Ok((rhs, x.writable_buffer::<M::Value>()?)));
            let comm = self.matrix.real_form().comm();
            let (rhs, mut solution) = if comm.size() > 1 { comm.agree(buffers).await } else { buffers }?;
            let solving =
                self.solver.solve_columns(&self.queue, &mut self.matrix, &rhs, &mut solution, columns_of(&b));
            let reports = solving.await?;
            x.store(solution).await?;
            Ok(reports)
        }
        .boxed_local()
    }

    fn attempts(&self) -> &[Attempt] {
        self.solver.attempts()
    }
}

async fn prepare<I: Integer + Typed>(
    comm: &Communicator,
    a: Csr,
    options: Options,
) -> Result<Box<dyn System>> {
    let rows = Partition::from_bounds(&comm.offsets(a.offsets.len().saturating_sub(1)).await?)?;
    comm.check_same("numbers of columns", a.columns).await?;
    ensure!(
        rows.len() == a.columns,
        "A must be square, but it has {} rows and {} columns",
        rows.len(),
        a.columns
    );
    let offsets = comm.agree(a.offsets.buffer::<I>()).await?;
    let indices = comm.agree(a.indices.buffer::<I>()).await?;
    macro_rules! as_matrix {
        ($matrix:ident<$real:ty>, $value:ty) => {{
            let values = comm.agree(a.values.buffer::<$value>()).await?;
            let matrix =
                $matrix::<$real>::from_csr(comm, rows.clone(), rows, &offsets, &indices, &values).await?;
            drop((offsets, indices, values));
            Prepared::boxed(comm, matrix, options).await
        }};
    }
    if a.values.is::<f32>() {
        as_matrix!(DistributedMatrix<f32>, f32)
    } else if a.values.is::<f64>() {
        as_matrix!(DistributedMatrix<f64>, f64)
    } else if a.values.is::<Complex<f32>>() {
        as_matrix!(ComplexMatrix<f32>, Complex<f32>)
    } else {
        as_matrix!(ComplexMatrix<f64>, Complex<f64>)
    }
}

/// For each right-hand side: whether it converged, why it stopped, its iterations and its relative residual.
type Outcomes = Vec<(bool, String, u64, f64)>;

/// A matrix on a rank, with what has been set up for it.
#[pyclass(frozen, module = "wakeline._native")]
pub(crate) struct Solver {
    rank: Rank,
    /// Threads take turns, and a solve waits for one that was interrupted to stop.
    system: Arc<Mutex<Box<dyn System>>>,
}

#[pymethods]
impl Solver {
    #[new]
    fn of(py: Python<'_>, rank: &Rank, a: Csr, options: Options) -> PyResult<Self> {
        let system = rank.run(py, async |comm, _| {
            comm.check_same("types of values", [a.values.dtype.code.0, a.values.dtype.bits]).await?;
            if a.indices.is::<i32>() {
                prepare::<i32>(&comm, a, options).await
            } else {
                prepare::<i64>(&comm, a, options).await
            }
        })?;
        Ok(Self { rank: rank.clone(), system: Arc::new(system.into()) })
    }

    /// Improves the guess in `x`. It also gives the last method and preconditioner that ran.
    fn solve(&self, py: Python<'_>, b: Tensor, x: Tensor) -> PyResult<(Outcomes, String, String)> {
        let system = self.system.clone();
        self.rank.run(py, async move |_, interrupt| {
            let mut system = system.lock().await;
            let reports = system.solve(b, x, interrupt).await?;
            let outcome = |report: &Report| {
                (report.converged, report.stop.to_string(), report.iterations, report.relative_residual)
            };
            let last = system.attempts().iter().rfind(|attempt| attempt.solve_time.is_some());
            let last = last.expect("some attempt has given the reports");
            Ok((
                reports.iter().map(outcome).collect(),
                last.method.to_string(),
                last.preconditioner.to_string(),
            ))
        })
    }
}

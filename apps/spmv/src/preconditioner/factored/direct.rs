//! A sparse direct solve by the faer crate, on the first rank's host.

use std::sync::Arc;

use faer::linalg::solvers::Solve;
use faer::sparse::SparseColMatRef;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::solvers::{Llt, Lu as PivotedLu};
use faer::{Mat, MatMut, Side};
use wakeline_algorithms::Random;
use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut, args};
use wakeline_formats::host_memory;

use super::host_matrix::{HostMatrix, Scales};
use super::subdomain::{Passage, Subdomain};
use crate::columns::Scratch;
use crate::operator::check_square;
use crate::{DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};

const GIB: f64 = (1u64 << 30) as f64;
/// The most that the factors may be expected to take. One core needs minutes for that many.
const MAX_BYTES: f64 = 4.0 * GIB;
/// The bytes for each entry of a Cholesky factor in the order of least degree: of that factor in its dense blocks, and of L and U,
/// whose order must leave room for any choice of pivots.
const CHOLESKY_BYTES: f64 = 12.0;
const LU_BYTES: f64 = 64.0;
/// A matrix with more entries than this is refused before it is gathered and ordered, which alone would take many seconds. Its Cholesky
/// factor is taken to have this many entries for each of its own, as that of a mesh in two dimensions has at the least.
const MAX_ENTRIES: u64 = 1 << 25;
const LEAST_FILL: f64 = 11.0;
/// A matrix is singular to working precision if, once scaled, its inverse magnifies a vector by this much over the rounding.
const MAX_GROWTH: f64 = 0.25;

pub(crate) const SINGULAR: &str = "the matrix is singular to working precision";

/// The inverse of a matrix that is small enough, by Cholesky's method if that suits it, and else by LU with partial pivoting.
///
/// The first rank factors and substitutes on its host, in `f64`. As the preconditioner of GMRES, it gives the answer in an iteration or two,
/// with the residual checked as in any solve.
///
/// ```
/// use wakeline_spmv::{Lu, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let mut lu = Lu::new(&a).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Gmres)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut lu), &b, &mut x).await?;
///
/// assert!(report.converged && report.iterations <= 2);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Lu<T: Scalar> {
    passage: Passage<T>,
    /// `None` on the ranks that have no part in them.
    factors: Option<Arc<Factors>>,
    on_host: Scratch<Buffer<T>>,
}

#[derive(Debug)]
enum Factors {
    Cholesky(Box<Llt<usize, f64>>),
    Lu(Box<PivotedLu<usize, f64>>),
}

impl<T: Scalar> Lu<T> {
    /// Factors the matrix's present values, on the thread that polls it. It is a collective.
    ///
    /// It fails on all ranks if the matrix is singular to the precision of `T`, or, before any factoring, if the factors would take more than 4 GiB
    /// or than the host has left.
    pub async fn new(a: &DistributedMatrix<T>) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        let comm = a.comm();
        let rows = a.row_partition();
        if a.nnz() > MAX_ENTRIES {
            check_fits(CHOLESKY_BYTES * LEAST_FILL * a.nnz() as f64, "at least")?;
        }
        let all = if comm.rank() == 0 { (0..rows.len()).collect() } else { Vec::new() };
        let Subdomain { globals, mut matrix } = Subdomain::new(a, all, 0).await?;
        let made =
            if globals.is_empty() { Ok(None) } else { factor(&mut matrix, T::EPSILON.into()).map(Some) };
        let (factors, (row_scales, column_scales)) = match comm.agree(made).await? {
            Some((factors, scales)) => (Some(Arc::new(factors)), scales),
            None => (None, Default::default()),
        };
        let sources = globals.iter().copied().zip(row_scales);
        let targets = globals.iter().copied().zip(column_scales).map(Some);
        let passage = Passage::new(comm, rows, sources, targets).await?;
        Ok(Self { passage, factors, on_host: Scratch::new(comm.device().alloc_host(globals.len())?) })
    }
}

fn check_fits(bytes: f64, accuracy: &str) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "the matrix is too large for a direct solve: its factors would take {accuracy} {:.1} GiB, and the limit is {} GiB",
        bytes / GIB,
        MAX_BYTES / GIB
    );
    Ok(())
}

/// A host that lacks the memory refuses in the same way, so that an [`AutoSolver`](crate::AutoSolver) goes on to its next choice.
fn check_fits_here(bytes: f64) -> Result<()> {
    check_fits(bytes, "about")?;
    host_memory::check(bytes as usize).map_err(|shortage| {
        Error::InvalidArgument(format!("the matrix is too large for a direct solve: {shortage}"))
    })
}

/// The factors of the scaled matrix, and its scales. The matrix's entries were rounded to `epsilon`.
fn factor(a: &mut HostMatrix, epsilon: f64) -> Result<(Factors, Scales)> {
    let entries = a.ordering()?.factor_entries;
    let is_mirrored = |row| a.row(row).all(|(column, value)| value == a.entry(column, row));
    let mut made = None;
    if (0..a.len()).all(|row| a.entry(row, row) > 0.0 && is_mirrored(row)) {
        check_fits_here(CHOLESKY_BYTES * entries)?;
        let scales: Vec<_> = (0..a.len()).map(|row| a.entry(row, row).sqrt().recip()).collect();
        let mut scaled = a.transposed();
        scaled.scale(&scales, &scales);
        // It fails if the matrix turns out to be indefinite.
        let factors = by_columns(&scaled).sp_cholesky(Side::Lower).ok();
        made = factors.map(|factors| (Factors::Cholesky(factors.into()), (scales.clone(), scales)));
    }
    let singular = || Error::InvalidArgument(SINGULAR.into());
    let (factors, scales) = match made {
        Some(made) => made,
        None => {
            check_fits_here(LU_BYTES * entries)?;
            let scales = a.equilibrate();
            match by_columns(&a.transposed()).sp_lu() {
                Ok(factors) => (Factors::Lu(factors.into()), scales),
                Err(LuError::SymbolicSingular { .. }) => return Err(singular()),
                Err(error) => return Err(Error::Data(format!("the matrix could not be factored: {error}"))),
            }
        }
    };
    // A pivot that is zero but for rounding shows in what it makes of a solution. It would fill x with a huge null vector.
    let mut trial: Vec<_> = (0..a.len() as u64).map(|row| 0.5 + Random::new(0).uniform::<f64>(row)).collect();
    factors.solve(MatMut::from_column_major_slice_mut(&mut trial, a.len(), 1));
    if trial.iter().all(|value| value.abs() * epsilon < MAX_GROWTH) {
        Ok((factors, scales))
    } else {
        Err(singular())
    }
}

/// The matrix whose columns are these rows.
fn by_columns(rows: &HostMatrix) -> SparseColMatRef<'_, usize, f64> {
    SparseColMatRef::new(rows.pattern_of_transpose(), &rows.values)
}

impl Factors {
    #[inline(never)]
    fn solve(&self, x: MatMut<'_, f64>) {
        match self {
            Self::Cholesky(factors) => factors.solve_in_place(x),
            Self::Lu(factors) => factors.solve_in_place(x),
        }
    }
}

impl<T: Scalar> Preconditioner<T> for Lu<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(self.passage.rows())
    }

    fn can_be_replayed(&self) -> bool {
        false
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.apply_several(queue, a, r, z, 1)
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        self.passage.prepare(columns)?;
        self.on_host.prepare(columns, |one| one.device().alloc_host(one.len() * columns))?;
        Ok(true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.passage.around(queue, (r, z, columns), |work| {
            let Some(factors) = self.factors.clone() else { return Ok(()) };
            let on_host = self.on_host.get(columns)?;
            queue.copy(&*work, &mut *on_host)?;
            queue.host_task("substitute", args![&mut *on_host], move |args| {
                let own = args.write::<T>();
                let mut x = Mat::from_fn(own.len() / columns, columns, |row, column| {
                    own[row * columns + column].into()
                });
                factors.solve(x.as_mut());
                for (at, own) in own.iter_mut().enumerate() {
                    *own = T::from_f64(x[(at / columns, at % columns)]);
                }
                Ok(())
            })?;
            queue.copy(&*on_host, work).map(drop)
        })
    }
}

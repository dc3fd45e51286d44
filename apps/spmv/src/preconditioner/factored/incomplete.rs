//! Incomplete LU and Cholesky factors of overlapping subdomains, combined by additive Schwarz.

use wakeline_core::{Error, Queue, Result, View, ViewMut};

use super::host_matrix::HostMatrix;
use super::subdomain::{Passage, Subdomain};
use super::threshold::{Factors, Pivoting, factor};
use super::triangle::Triangle;
use crate::device_csr::SetUp;
use crate::operator::check_square;
use crate::{DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};

/// What is added in turn to a unit diagonal, until an incomplete Cholesky factor exists.
const SHIFTS: [f64; 7] = [0.0, 1e-3, 4e-3, 1.6e-2, 6.4e-2, 0.25, 1.0];

/// The options of an [`Ilu`]. All ranks must give the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IluOptions {
    pub(crate) drop_tolerance: f64,
    overlap: usize,
}

impl Default for IluOptions {
    fn default() -> Self {
        Self { drop_tolerance: 1e-3, overlap: 2 }
    }
}

impl IluOptions {
    /// Drops the entries below this share of their row, after rows and columns have been scaled alike. The default is 10⁻³, and with 0
    /// the factors are complete.
    #[must_use]
    pub fn drop_tolerance(self, drop_tolerance: f64) -> Self {
        Self { drop_tolerance, ..self }
    }

    /// Gives each rank the rows within 0 to 16 couplings of its own too. The default is 2.
    #[must_use]
    pub fn overlap(self, overlap: usize) -> Self {
        Self { overlap, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { drop_tolerance, overlap } = self;
        ensure!(
            (0.0..1.0).contains(drop_tolerance),
            "the drop tolerance must be from 0 to below 1, not {drop_tolerance}"
        );
        ensure!(*overlap <= 16, "the overlap must be from 0 to 16, not {overlap}");
        Ok(())
    }
}

/// Incomplete factors with a drop threshold, for matrices that multigrid does not suit, such as those of convection.
///
/// Each rank factors its own rows and some of its neighbours' on its host, and substitutes on its device. So it grows weaker with
/// more ranks.
///
/// ```
/// use wakeline_spmv::{Ilu, IluOptions, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let mut ilu = Ilu::new(&a, IluOptions::default().drop_tolerance(0.01)).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Gmres)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut ilu), &b, &mut x).await?;
///
/// assert!(report.converged);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Ilu<T: Scalar> {
    passage: Passage<T>,
    lower: Triangle<T>,
    upper: Triangle<T>,
}

/// The factors of a subdomain whose rows and columns have been scaled by these.
struct Factorization {
    factors: Factors,
    rows: Vec<usize>,
    row_scales: Vec<f64>,
    column_scales: Vec<f64>,
}

impl<T: Scalar> Ilu<T> {
    /// Incomplete LU, for any square matrix. It is a collective, and factors on the thread that polls it.
    ///
    /// A rank keeps only its own rows of its subdomain's solution. That is *restricted* additive Schwarz, which is not symmetric.
    pub async fn new(a: &DistributedMatrix<T>, options: IluOptions) -> Result<Self> {
        Self::build(a, options, false).await
    }

    /// Incomplete Cholesky, for a symmetric definite matrix. It is symmetric and definite itself, as CG and MINRES need.
    pub async fn cholesky(a: &DistributedMatrix<T>, options: IluOptions) -> Result<Self> {
        Self::build(a, options, true).await
    }

    async fn build(a: &DistributedMatrix<T>, options: IluOptions, is_symmetric: bool) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        let comm = a.comm();
        let partition = a.row_partition();
        let words = [options.drop_tolerance.to_bits(), options.overlap as u64, is_symmetric.into()];
        comm.check_same("options for the incomplete factors", words).await?;
        options.check()?;
        let own = partition.map_local(comm.rank(), |row| row)?;
        let Subdomain { globals, matrix } = Subdomain::new(a, own, options.overlap).await?;
        let made = if is_symmetric {
            // All ranks take the sign of the first that has a row.
            let own_sign = if globals.is_empty() { 0.0 } else { matrix.entry(0, 0).signum() };
            let sign = comm.allgather_value(own_sign).await?.into_iter().find(|&sign| sign != 0.0);
            cholesky(matrix, &globals, sign.unwrap_or(1.0), options.drop_tolerance)
        } else {
            lu(matrix, options.drop_tolerance)
        };
        let checked = made.and_then(|made| {
            SetUp::check_entries(made.factors.lower.values.len().max(made.factors.upper.values.len()))?;
            Ok(made)
        });
        let Factorization { factors, rows, row_scales, column_scales } = comm.agree(checked).await?;

        let sources = rows.iter().map(|&row| (globals[row], row_scales[row]));
        let is_kept =
            |global| is_symmetric || partition.locate(global).is_some_and(|(owner, _)| owner == comm.rank());
        let target =
            |&column: &usize| is_kept(globals[column]).then(|| (globals[column], column_scales[column]));
        let passage = Passage::new(comm, partition, sources, factors.columns.iter().map(target)).await?;
        let set_up = SetUp::new(comm)?;
        let len = globals.len();
        let lower = Triangle::new(&set_up, &factors.lower, &vec![1.0; len], (0..len).collect()).await?;
        let upper = Triangle::new(&set_up, &factors.upper, &factors.pivots, (0..len).rev().collect()).await?;
        set_up.queue.event()?.await?;
        Ok(Self { passage, lower, upper })
    }
}

fn lu(mut a: HostMatrix, tolerance: f64) -> Result<Factorization> {
    let (row_scales, column_scales) = a.equilibrate();
    let order = a.ordering()?;
    let factors = factor(&a, &order, tolerance, Pivoting::ByColumns).ok_or_else(|| {
        Error::InvalidArgument("the incomplete factors overflow: try a smaller drop tolerance".into())
    })?;
    Ok(Factorization { factors, rows: order.rows, row_scales, column_scales })
}

/// It keeps U, and takes UᵀD⁻¹ for L. The diagonal's `sign` goes into the scales of the rows.
fn cholesky(mut a: HostMatrix, globals: &[u64], sign: f64, tolerance: f64) -> Result<Factorization> {
    let diagonal: Vec<_> = (0..a.len()).map(|row| a.entry(row, row)).collect();
    let bad = diagonal.iter().position(|entry| sign * entry <= 0.0);
    ensure!(
        bad.is_none(),
        "incomplete Cholesky needs a definite matrix, and the diagonal is zero or changes its sign in row {}",
        bad.map_or(0, |row| globals[row])
    );
    let column_scales: Vec<_> = diagonal.iter().map(|entry| entry.abs().sqrt().recip()).collect();
    let row_scales: Vec<_> = column_scales.iter().map(|scale| sign * scale).collect();
    a.scale(&row_scales, &column_scales);
    let order = a.ordering()?;
    let factors =
        SHIFTS.into_iter().find_map(|shift| factor(&a, &order, tolerance, Pivoting::None { shift }));
    let mut factors = factors.ok_or_else(|| {
        Error::InvalidArgument(
            "the matrix has no incomplete Cholesky factor, so it is probably indefinite".into(),
        )
    })?;
    factors.lower = factors.upper.transposed();
    let inverse_pivots: Vec<_> = factors.pivots.iter().map(|pivot| pivot.recip()).collect();
    factors.lower.scale(&vec![1.0; a.len()], &inverse_pivots);
    Ok(Factorization { factors, rows: order.rows, row_scales, column_scales })
}

impl<T: Scalar> Preconditioner<T> for Ilu<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(self.passage.rows())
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
            self.lower.solve(queue, work, columns)?;
            self.upper.solve(queue, work, columns)
        })
    }
}

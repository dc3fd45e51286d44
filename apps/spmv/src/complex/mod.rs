//! Complex matrices, which are stored as real ones of twice the size.

mod construction;

use wakeline_core::comm::Communicator;
use wakeline_core::lang::Complex;
use wakeline_core::{Buffer, Completion, Error, Queue, Result, View, ViewMut};

use crate::band::{Band, Packer};
use crate::columns::{Scratch, check_len};
use crate::{DistributedMatrix, Partition, Scalar};
pub(crate) use construction::spread_rows;

/// A sparse matrix of [`Complex`] values, whose rows are divided among ranks.
///
/// It is stored in its *real form*, in which the entry a + bi is the block `[[a, −b], [b, a]]`. A complex vector, read as real numbers
/// just as it lies in memory, is a vector of that form. So every method and preconditioner applies, and a Hermitian matrix counts as
/// symmetric. An entry takes twice the bytes that a complex format would, unless its imaginary part is zero.
///
/// ```
/// use wakeline_core::{comm::Communicator, lang::Complex};
/// use wakeline_spmv::{AutoOptions, AutoSolver, ComplexMatrix, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let comm = Communicator::single(wakeline_reference::open()?)?;
/// let rows = Partition::even(2, 1)?;
/// let entries = [(0, 0, Complex::new(0.0, 2.0)), (1, 1, Complex::new(1.0, 1.0f64))];
/// let mut a = ComplexMatrix::from_triplets(&comm, rows.clone(), rows, entries).await?;
/// let queue = comm.device().queue()?;
/// let b = queue.upload_new(vec![Complex::new(2.0, 0.0); 2])?;
/// let mut x = queue.alloc(2)?;
///
/// AutoSolver::new(&mut a, AutoOptions::default()).await?.solve(&queue, &mut a, &b, &mut x).await?.check()?;
///
/// let x = queue.download(&x)?.await?;
/// assert!((x[0] - Complex::new(0.0, -1.0)).norm() + (x[1] - Complex::new(1.0, -1.0)).norm() < 1e-12);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct ComplexMatrix<T: Scalar> {
    pub(crate) real: DistributedMatrix<T>,
    rows: Partition,
    columns: Partition,
    nnz: u64,
    /// x and y in the real form's order, which differs from the user's only if they have several columns.
    reordered: Scratch<Option<Reordered<T>>>,
}

/// The kernel that reorders a vector, and room for x and y.
type Reordered<T> = (Packer<T>, [Buffer<T>; 2]);

impl<T: Scalar> ComplexMatrix<T> {
    fn new(real: DistributedMatrix<T>, rows: Partition, columns: Partition, nnz: u64) -> Self {
        Self { real, rows, columns, nnz, reordered: Scratch::new(None) }
    }

    /// Submits y = Ax, as [`DistributedMatrix::apply`] does. [`SparseMatrix::multiply`](crate::SparseMatrix::multiply) takes several
    /// columns.
    pub fn apply<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, Complex<T>>>,
        y: impl Into<ViewMut<'a, Complex<T>>>,
    ) -> Result<Completion> {
        self.apply_to_columns(queue, x.into(), y.into(), 1)
    }

    pub(crate) fn apply_to_columns(
        &mut self,
        queue: &Queue,
        x: View<'_, Complex<T>>,
        y: ViewMut<'_, Complex<T>>,
        columns: usize,
    ) -> Result<Completion> {
        let Self { real, reordered, .. } = self;
        check_len("x", x.len(), (real.local_columns() / 2, "columns"), columns)?;
        check_len("y", y.len(), (real.local_rows() / 2, "rows"), columns)?;
        let device = real.comm().device();
        reordered.prepare(columns, |_| {
            let vectors = [device.alloc(2 * x.len())?, device.alloc(2 * y.len())?];
            Ok(Some((pollster::block_on(Packer::load(device))?, vectors)))
        })?;
        let Some((packer, [real_x, real_y])) = reordered.get(columns)? else {
            return real.apply(queue, x.cast()?, y.cast()?);
        };
        let band = Band { stride: columns, first: 0, count: columns, parts: 2 };
        packer.pack(queue, (x.cast()?, band), None, real_x)?;
        let sent =
            real.apply_to_columns(queue, (T::ONE, (&*real_x).into()), (T::ZERO, real_y.into()), columns)?;
        Ok(packer.unpack(queue, real_y, None, (y.cast()?, band))?.and(sent))
    }

    /// The conjugate transpose, as a matrix of its own. It is a collective.
    pub async fn adjoint(&self) -> Result<Self> {
        Ok(Self::new(self.real.transposed().await?, self.columns.clone(), self.rows.clone(), self.nnz))
    }

    /// The ranks that it is divided among.
    pub fn comm(&self) -> &Communicator {
        self.real.comm()
    }

    /// How the rows, and `y`, are divided.
    pub fn row_partition(&self) -> &Partition {
        &self.rows
    }

    /// How the columns, and `x`, are divided.
    pub fn column_partition(&self) -> &Partition {
        &self.columns
    }

    /// The number of complex entries on all ranks, with repeats summed and zeros kept.
    pub fn nnz(&self) -> u64 {
        self.nnz
    }
}

/// Says how to read a complaint about a real form.
pub(crate) fn explain_real_form(error: Error) -> Error {
    match error {
        Error::InvalidArgument(cause) => Error::InvalidArgument(format!(
            "{cause} (in the real form, where complex row i is rows 2i and 2i + 1, and the diagonal has only its real part)"
        )),
        error => error,
    }
}

//! What real and complex matrices have in common.

use wakeline_core::comm::Communicator;
use wakeline_core::lang::Complex;
use wakeline_core::{Completion, Queue, Result, View, ViewMut};

use crate::scalar::sealed::Sealed;
use crate::{ComplexMatrix, DistributedMatrix, Distribution, Field, MatrixSource, Partition, Scalar};

/// A [`DistributedMatrix`] or a [`ComplexMatrix`], for code that takes either, as an [`AutoSolver`](crate::AutoSolver) does.
pub trait SparseMatrix<T: Scalar>: Sealed + Send + Sized {
    /// What its vectors hold: `T`, or `Complex<T>`.
    type Value: Field<Real = T>;

    /// As [`DistributedMatrix::load`].
    fn load(
        comm: &Communicator,
        source: &MatrixSource,
        distribution: Distribution,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// How the rows are divided, and the columns.
    fn partitions(&self) -> (&Partition, &Partition);

    /// The number of stored entries on all ranks.
    fn nnz(&self) -> u64;

    /// Submits Y = AX, where both have `columns` values for each row. It is a collective, and reads the matrix once.
    ///
    /// The first product with a number of columns allocates, and may block while a kernel compiles.
    fn multiply<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, Self::Value>>,
        y: impl Into<ViewMut<'a, Self::Value>>,
        columns: usize,
    ) -> Result<Completion>;

    /// The real matrix that stands for it. That of a real one is itself.
    ///
    /// A complex vector with one column can be [cast](View::cast) to a vector of the real form. One with several cannot, since there
    /// the real parts of a row come before all its imaginary ones. [`multiply`](Self::multiply) and `AutoSolver` reorder them.
    fn real_form(&mut self) -> &mut DistributedMatrix<T>;
}

impl<T: Scalar> Sealed for DistributedMatrix<T> {}

impl<T: Scalar> SparseMatrix<T> for DistributedMatrix<T> {
    type Value = T;

    async fn load(comm: &Communicator, source: &MatrixSource, distribution: Distribution) -> Result<Self> {
        Self::load(comm, source, distribution).await
    }

    fn partitions(&self) -> (&Partition, &Partition) {
        (self.row_partition(), self.column_partition())
    }

    fn nnz(&self) -> u64 {
        self.nnz()
    }

    fn multiply<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        y: impl Into<ViewMut<'a, T>>,
        columns: usize,
    ) -> Result<Completion> {
        self.apply_to_columns(queue, (T::ONE, x.into()), (T::ZERO, y.into()), columns)
    }

    fn real_form(&mut self) -> &mut Self {
        self
    }
}

impl<T: Scalar> Sealed for ComplexMatrix<T> {}

impl<T: Scalar> SparseMatrix<T> for ComplexMatrix<T> {
    type Value = Complex<T>;

    async fn load(comm: &Communicator, source: &MatrixSource, distribution: Distribution) -> Result<Self> {
        Self::load(comm, source, distribution).await
    }

    fn partitions(&self) -> (&Partition, &Partition) {
        (self.row_partition(), self.column_partition())
    }

    fn nnz(&self) -> u64 {
        self.nnz()
    }

    fn multiply<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, Complex<T>>>,
        y: impl Into<ViewMut<'a, Complex<T>>>,
        columns: usize,
    ) -> Result<Completion> {
        self.apply_to_columns(queue, x.into(), y.into(), columns)
    }

    fn real_form(&mut self) -> &mut DistributedMatrix<T> {
        &mut self.real
    }
}

//! A system with several right-hand sides as one with a single long one: the matrix A ⊗ I, whose spectrum is that of A.

use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use crate::band::repeated;
use crate::{Operator, Partition, Preconditioner, Scalar};

pub(super) struct WideOperator<'a, T: Scalar> {
    inner: &'a mut dyn Operator<T>,
    columns: usize,
    rows: Partition,
}

impl<'a, T: Scalar> WideOperator<'a, T> {
    /// `inner` has been prepared for that many columns.
    pub(super) fn new(inner: &'a mut dyn Operator<T>, columns: usize) -> Result<Self> {
        Ok(Self { rows: inner.row_partition().scaled(columns as u64)?, inner, columns })
    }
}

impl<T: Scalar> Operator<T> for WideOperator<'_, T> {
    fn row_partition(&self) -> &Partition {
        &self.rows
    }

    fn apply(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>) -> Result<()> {
        self.inner.apply_several(queue, x, y, self.columns)
    }

    fn row_size_ratio(&self) -> Option<f64> {
        self.inner.row_size_ratio()
    }

    /// A preconditioner calls this through [`Narrowed`], and means the inner operator.
    fn apply_several(
        &mut self,
        queue: &Queue,
        x: View<'_, T>,
        y: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.inner.apply_several(queue, x, y, columns)
    }
}

/// A [`WideOperator`] as the operator that it stands for, which is what a preconditioner expects.
struct Narrowed<'a, T: Scalar> {
    wide: &'a mut dyn Operator<T>,
    rows: &'a Partition,
    columns: usize,
}

impl<T: Scalar> Operator<T> for Narrowed<'_, T> {
    fn row_partition(&self) -> &Partition {
        self.rows
    }

    fn apply(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>) -> Result<()> {
        self.wide.apply_several(queue, x, y, 1)
    }

    fn row_size_ratio(&self) -> Option<f64> {
        self.wide.row_size_ratio()
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        Ok(columns == self.columns)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        x: View<'_, T>,
        y: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.wide.apply_several(queue, x, y, columns)
    }
}

pub(super) struct WidePreconditioner<'a, T: Scalar> {
    inner: &'a mut dyn Preconditioner<T>,
    /// Those of the inner operator.
    rows: Partition,
    columns: usize,
    diagonal: Option<Buffer<T>>,
}

impl<'a, T: Scalar> WidePreconditioner<'a, T> {
    /// `inner` is a diagonal, or has been prepared for that many columns.
    pub(super) fn new(
        queue: &Queue,
        inner: &'a mut dyn Preconditioner<T>,
        rows: Partition,
        columns: usize,
    ) -> Result<Self> {
        let diagonal = inner.diagonal().map(|diagonal| repeated(queue, diagonal, columns)).transpose()?;
        Ok(Self { inner, rows, columns, diagonal })
    }
}

impl<T: Scalar> Preconditioner<T> for WidePreconditioner<'_, T> {
    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        let mut a = Narrowed { wide: a, rows: &self.rows, columns: self.columns };
        self.inner.apply_several(queue, &mut a, r, z, self.columns)
    }

    fn diagonal(&self) -> Option<View<'_, T>> {
        self.diagonal.as_ref().map(Into::into)
    }

    fn can_be_replayed(&self) -> bool {
        self.inner.can_be_replayed()
    }
}

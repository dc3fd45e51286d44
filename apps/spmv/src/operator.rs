//! What a solver multiplies by.

use wakeline_core::{Queue, Result, View, ViewMut};

use crate::{DistributedMatrix, Partition, Scalar};

/// A linear map between distributed vectors: a [`DistributedMatrix`], or your own kernels and messages.
pub trait Operator<T: Scalar>: Send {
    /// How `y` is divided among the ranks.
    fn row_partition(&self) -> &Partition;

    /// How `x` is divided. By default, like `y`.
    fn column_partition(&self) -> &Partition {
        self.row_partition()
    }

    /// Submits y = Ax on this rank's parts, without reading `y`. All ranks call it together.
    ///
    /// A solver [records](wakeline_core::Device::record) the work of one call and replays it, so every call must submit the same,
    /// and wait for nothing. If it cannot, turn [`Options::replay`](crate::Options::replay) off. A few calls may come after the
    /// solver has its answer.
    fn apply(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>) -> Result<()>;

    /// The largest row's size over the smallest's, over all ranks, if that is known. A row's size is its largest magnitude.
    ///
    /// A solver checks that no rows were too small to count in the residual. A ratio of up to about 1,000 proves that, and otherwise
    /// the check takes four more products.
    fn row_size_ratio(&self) -> Option<f64> {
        None
    }
}

macro_rules! forward {
    ($($pointer:ty),*) => {$(
        impl<T: Scalar, A: Operator<T> + ?Sized> Operator<T> for $pointer {
            fn row_partition(&self) -> &Partition {
                (**self).row_partition()
            }

            fn column_partition(&self) -> &Partition {
                (**self).column_partition()
            }

            fn apply(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>) -> Result<()> {
                (**self).apply(queue, x, y)
            }

            fn row_size_ratio(&self) -> Option<f64> {
                (**self).row_size_ratio()
            }
        }
    )*};
}
forward!(&mut A, Box<A>);

impl<T: Scalar> Operator<T> for DistributedMatrix<T> {
    fn row_partition(&self) -> &Partition {
        self.row_partition()
    }

    fn column_partition(&self) -> &Partition {
        self.column_partition()
    }

    fn apply(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>) -> Result<()> {
        DistributedMatrix::apply(self, queue, x, y).map(drop)
    }

    fn row_size_ratio(&self) -> Option<f64> {
        self.row_size_ratio
    }
}

/// Refuses an operator whose output cannot be its input. `user` is what needs that.
pub(crate) fn check_square<T: Scalar>(operator: &dyn Operator<T>, user: &str) -> Result<()> {
    let rows = operator.row_partition();
    let columns = operator.column_partition();
    crate::ensure!(
        rows.len() == columns.len(),
        "{user} needs a square matrix, and this one is {} × {}",
        rows.len(),
        columns.len()
    );
    crate::ensure!(rows == columns, "{user} needs the matrix's rows and columns to be divided alike");
    Ok(())
}

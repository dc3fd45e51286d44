//! What a solver multiplies by.

use wakeline_core::{Queue, Result, View, ViewMut};

use crate::{DistributedMatrix, Partition, Scalar, ensure};

/// A linear map between distributed vectors: a [`DistributedMatrix`], or your own kernels and messages.
///
/// ```
/// use wakeline_core::{Queue, Result, View, ViewMut};
/// use wakeline_spmv::{Method, Operator, Options, Partition, Solver};
///
/// struct Identity(Partition);
///
/// impl Operator<f64> for Identity {
///     fn row_partition(&self) -> &Partition {
///         &self.0
///     }
///
///     fn apply(&mut self, queue: &Queue, x: View<'_, f64>, y: ViewMut<'_, f64>) -> Result<()> {
///         queue.copy(x, y)?; // or launch a kernel
///         Ok(())
///     }
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let mut a = Identity(Partition::even(2, comm.size())?);
/// let b = queue.upload_new(vec![3.0, 4.0])?;
/// let mut x = comm.device().alloc(2)?;
///
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg)).await?;
/// solver.solve(&queue, &mut a, None, &b, &mut x).await?.check()?;
///
/// assert_eq!(*queue.download(&x)?.await?, [3.0, 4.0]);
/// # Ok(()) }) }
/// ```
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

    /// How many times its values have been replaced. A solver refuses ranks that differ in this, as when one has skipped an
    /// [`Assembly`](crate::Assembly).
    fn revision(&self) -> u64 {
        0
    }

    /// Makes it ready for [`apply_several`](Self::apply_several), and says whether it has that. It may allocate and block.
    ///
    /// By default it has not, and a solver then takes [several right-hand sides](crate::Solver::solve_columns) one after another.
    fn prepare_several(&mut self, _columns: usize) -> Result<bool> {
        Ok(false)
    }

    /// As [`apply`](Self::apply), for vectors that have `columns` values for each row. That number is 1, or the latest that it has been
    /// prepared for.
    fn apply_several(
        &mut self,
        queue: &Queue,
        x: View<'_, T>,
        y: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        ensure!(columns == 1, "this operator takes one vector at a time, and not {columns}");
        self.apply(queue, x, y)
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

            fn revision(&self) -> u64 {
                (**self).revision()
            }

            fn prepare_several(&mut self, columns: usize) -> Result<bool> {
                (**self).prepare_several(columns)
            }

            fn apply_several(&mut self, queue: &Queue, x: View<'_, T>, y: ViewMut<'_, T>, columns: usize) -> Result<()> {
                (**self).apply_several(queue, x, y, columns)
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

    fn revision(&self) -> u64 {
        self.revision
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        self.prepare(columns).map(|()| true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        x: View<'_, T>,
        y: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.apply_to_columns(queue, (T::ONE, x), (T::ZERO, y), columns).map(drop)
    }
}

/// Refuses an operator whose output cannot be its input. `user` is what needs that.
pub(crate) fn check_square<T: Scalar>(operator: &dyn Operator<T>, user: &str) -> Result<()> {
    check_square_partitions(operator.row_partition(), operator.column_partition(), user)
}

pub(crate) fn check_square_partitions(rows: &Partition, columns: &Partition, user: &str) -> Result<()> {
    ensure!(
        rows.len() == columns.len(),
        "{user} needs a square matrix, and this one is {} × {}",
        rows.len(),
        columns.len()
    );
    ensure!(rows == columns, "{user} needs the matrix's rows and columns to be divided alike");
    Ok(())
}

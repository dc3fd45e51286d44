//! Vectors whose rows are divided among ranks.

pub(crate) mod by_column;
mod files;
pub(crate) mod space;
mod summary;

use std::sync::Arc;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Completion, Queue, Result, View, ViewMut};

use crate::owners::check_partition;
use crate::reducer::{GROUP, Reducer};
use crate::{Partition, Scalar, ensure};
pub use files::{load_vector, load_vectors, save_vector, save_vectors};
use space::{Reduction, Space};
pub use summary::{VectorSummary, summarize};

/// One or more columns, whose rows are divided among ranks. This rank's part is stored row by row, and `&vector` and `&mut vector`
/// stand for it wherever a buffer would.
///
/// Nothing here waits. A reduction is a collective that leaves one `f64` for each column in a device buffer, with the same bits on
/// every rank and in every run, and a [`Factor`] can take it from there. All of it can be recorded and replayed.
///
/// ```
/// # use wakeline_core::comm::InProcess;
/// use wakeline_spmv::{DistributedVector, Factor, Partition};
///
/// # fn main() -> wakeline_core::Result<()> {
/// # InProcess::new().run(vec![wakeline_reference::open()?], async |comm| {
/// # let (device, queue) = (comm.device(), comm.device().queue()?);
/// let mut x = DistributedVector::<f64>::new(&comm, Partition::even(2, 1)?, 1).await?;
/// let mut y = x.zeros_like()?;
/// queue.upload(vec![1.0, 1.0], &mut x)?;
/// queue.upload(vec![4.0, 0.0], &mut y)?;
///
/// // Takes the part along x out of y.
/// let (mut xy, mut xx) = (device.alloc(1)?, device.alloc(1)?);
/// x.dot(&queue, &y, &mut xy)?;
/// x.dot(&queue, &x, &mut xx)?;
/// y.update(&queue, Factor::from(-1.0).numerators(&xy).denominators(&xx), &x, 1.0)?;
/// assert_eq!(*queue.download(&y)?.await?, [2.0, -2.0]);
/// # Ok::<_, wakeline_core::Error>(()) }).map(drop) }
/// ```
#[derive(Debug)]
pub struct DistributedVector<T: Scalar> {
    part: Buffer<T>,
    partition: Partition,
    space: Arc<Space<T>>,
}

/// A way to measure a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The sum of the magnitudes.
    One,
    /// The Euclidean norm. Its squares need not be representable.
    Two,
    /// The largest magnitude.
    Max,
}

/// What an update multiplies by: a number, perhaps times and over one for each column on the device.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    value: f64,
    above: Option<View<'a, f64>>,
    below: Option<View<'a, f64>>,
}

impl From<f64> for Factor<'_> {
    fn from(value: f64) -> Self {
        Self { value, above: None, below: None }
    }
}

impl<'a> Factor<'a> {
    /// Sets the numbers that it is multiplied by.
    #[must_use]
    pub fn numerators(self, numbers: impl Into<View<'a, f64>>) -> Self {
        Self { above: Some(numbers.into()), ..self }
    }

    /// Sets the numbers that it is divided by.
    #[must_use]
    pub fn denominators(self, numbers: impl Into<View<'a, f64>>) -> Self {
        Self { below: Some(numbers.into()), ..self }
    }
}

impl<T: Scalar> DistributedVector<T> {
    /// Zeros, in 1 to 256 columns. It is a collective and is slow, so get more of one shape from [`zeros_like`](Self::zeros_like).
    pub async fn new(comm: &Communicator, partition: Partition, columns: usize) -> Result<Self> {
        check_partition(comm, &partition).await?;
        comm.check_same("numbers of columns", columns as u64).await?;
        ensure!(
            (1..=GROUP).contains(&columns),
            "a vector must have from 1 to {GROUP} columns, not {columns}"
        );
        let space =
            Space::new(Arc::new(Reducer::new(comm).await?), partition.local_len(comm.rank()), columns)
                .await?;
        Ok(Self { part: comm.device().alloc(space.len)?, partition, space: Arc::new(space) })
    }

    /// Zeros in the same shape. It is not a collective, but all ranks must make the reductions of such kin in the same order.
    pub fn zeros_like(&self) -> Result<Self> {
        let part = self.space.reducer.comm.device().alloc(self.part.len())?;
        Ok(Self { part, partition: self.partition.clone(), space: self.space.clone() })
    }

    /// How the rows are divided.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.space.columns
    }

    /// Submits the dot product of each column with that of `other`.
    pub fn dot<'a>(
        &self,
        queue: &Queue,
        other: &Self,
        result: impl Into<ViewMut<'a, f64>>,
    ) -> Result<Completion> {
        self.space.submit(
            queue,
            self.into(),
            None,
            Some(self.alike(other)?),
            Some((Reduction::Dot, result.into())),
        )
    }

    /// Submits the norm of each column.
    pub fn norm<'a>(
        &self,
        queue: &Queue,
        norm: Norm,
        result: impl Into<ViewMut<'a, f64>>,
    ) -> Result<Completion> {
        let reduction = match norm {
            Norm::One => Reduction::One,
            Norm::Two => Reduction::Two,
            Norm::Max => Reduction::Max,
        };
        self.space.submit(queue, self.into(), None, None, Some((reduction, result.into())))
    }

    /// Submits self = a·x + b·self. Where b is zero, the old values are not read.
    pub fn update<'a>(
        &'a mut self,
        queue: &Queue,
        a: impl Into<Factor<'a>>,
        x: &Self,
        b: impl Into<Factor<'a>>,
    ) -> Result<Completion> {
        let x = self.alike(x)?;
        self.space.submit(queue, x, Some((a.into(), b.into(), (&mut self.part).into())), None, None)
    }

    /// The same, and in the same pass the dot products of the new columns with those of `other`, or with themselves.
    pub fn update_and_dot<'a>(
        &'a mut self,
        queue: &Queue,
        a: impl Into<Factor<'a>>,
        x: &Self,
        b: impl Into<Factor<'a>>,
        other: Option<&Self>,
        result: impl Into<ViewMut<'a, f64>>,
    ) -> Result<Completion> {
        let x = self.alike(x)?;
        let other = other.map(|other| self.alike(other)).transpose()?;
        let update = (a.into(), b.into(), (&mut self.part).into());
        self.space.submit(queue, x, Some(update), other, Some((Reduction::Dot, result.into())))
    }

    fn alike<'a>(&self, other: &'a Self) -> Result<View<'a, T>> {
        let [own, theirs] = [self, other].map(|vector| (vector.partition.len(), vector.columns()));
        ensure!(own == theirs, "vectors of the shapes {own:?} and {theirs:?} cannot be combined");
        ensure!(self.partition == other.partition, "the vectors' rows are divided differently");
        Ok(other.into())
    }
}

impl<'a, T: Scalar> From<&'a DistributedVector<T>> for View<'a, T> {
    fn from(vector: &'a DistributedVector<T>) -> Self {
        (&vector.part).into()
    }
}

impl<'a, T: Scalar> From<&'a mut DistributedVector<T>> for ViewMut<'a, T> {
    fn from(vector: &'a mut DistributedVector<T>) -> Self {
        (&mut vector.part).into()
    }
}

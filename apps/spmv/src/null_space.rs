//! The null space of a singular matrix.

use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Buffer, Completion, Queue, Result, View, ViewMut};

use crate::auto::is_symmetric;
use crate::block::read_back;
use crate::columns::Scratch;
use crate::operator::check_square;
use crate::scalar::Precision;
use crate::{CsrRows, DistributedMatrix, Partition, Scalar, ensure, summarize};

/// Vectors that a symmetric matrix takes to zero, as it does a constant under pure Neumann conditions.
///
/// Ax = b has a solution only if b has no part along them. [Project](Self::project) that part out of b before a solve, and out of x
/// after it. That gives the least-squares solution of least norm. The second projection moves the residual if the matrix is only nearly
/// singular, as one with rounded entries is. Solving again from that x measures it, and takes no iteration if it still passes.
///
/// ```
/// use wakeline_spmv::{DistributedMatrix, NullSpace, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let rows = Partition::even(2, comm.size())?;
/// let spring = [(0, 0, 1.0f64), (0, 1, -1.0), (1, 0, -1.0), (1, 1, 1.0)];
/// let mut a = DistributedMatrix::from_triplets(&comm, rows.clone(), rows, spring).await?;
/// let mut constants = NullSpace::new(&mut a, &[1.0, 1.0], 1).await?;
/// let mut b = queue.upload_new(vec![3.0, 1.0])?;
///
/// constants.project(&queue, &mut b, 1)?; // takes the mean out
///
/// let b = queue.download(&b)?.await?;
/// assert!((b[0] - 1.0).abs() + (b[1] + 1.0).abs() < 1e-12);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct NullSpace<T: Scalar> {
    /// Orthonormal columns, and their transpose.
    basis: DistributedMatrix<T>,
    transpose: DistributedMatrix<T>,
    parts: Scratch<Buffer<T>>,
}

impl<T: Scalar> NullSpace<T> {
    /// From 1 to 16 `vectors`, which has `count` values for each of this rank's rows. It is a collective, and fails on all ranks if they
    /// depend on each other, or if the matrix is not symmetric or does not take them to zero.
    pub async fn new(a: &mut DistributedMatrix<T>, vectors: &[T], count: usize) -> Result<Self> {
        check_square(a, "a null space")?;
        let comm = a.comm().clone();
        let rows = a.local_rows();
        comm.check_same("numbers of null vectors", count as u64).await?;
        ensure!((1..=16).contains(&count), "there must be from 1 to 16 null vectors, not {count}");
        let check = || {
            let len = vectors.len();
            ensure!(len == rows * count, "{len} values are not {count} null vectors on {rows} rows");
            Ok(())
        };
        comm.agree_on_arguments(check()).await?;
        let column = |index| vectors.iter().skip(index).step_by(count).map(|&value| value.into()).collect();
        let mut columns: Vec<Vec<f64>> = (0..count).map(column).collect();
        for (index, column) in columns.iter().enumerate() {
            check_is_null(a, column, index).await?;
        }
        ensure!(
            is_symmetric(a).await?,
            "a null space can be projected out only if the matrix is symmetric, and this one is not"
        );
        orthonormalize(&comm, &mut columns).await?;

        let own = CsrRows {
            offsets: (0..=rows).map(|row| row * count).collect(),
            columns: (0..rows * count).map(|at| (at % count) as u64).collect(),
            values: (0..rows * count).map(|at| T::from_f64(columns[at % count][at / count])).collect(),
        };
        let on_first_rank = Partition::from_ranges(&[0, count as u64], &[0], comm.size())?;
        let basis =
            DistributedMatrix::from_rows(&comm, a.row_partition().clone(), on_first_rank, own).await?;
        let transpose = basis.transposed().await?;
        Ok(Self { parts: Scratch::new(comm.device().alloc(basis.local_columns())?), basis, transpose })
    }

    /// The norm of what [`project`](Self::project) would remove from these vectors, all together. It is a collective.
    pub async fn norm_along<'a>(
        &mut self,
        queue: &Queue,
        vectors: impl Into<View<'a, T>>,
        columns: usize,
    ) -> Result<f64> {
        self.parts.prepare_vector(columns)?;
        let parts = self.parts.get(columns)?;
        self.transpose.apply_to_columns(queue, (T::ONE, vectors.into()), (T::ZERO, parts.into()), columns)?;
        Ok(summarize(self.basis.comm(), parts).await?.norm2)
    }

    /// Submits the removal from each of `vectors` of its part along the null space. They have `columns` values for each row. It is a
    /// collective.
    pub fn project<'a>(
        &mut self,
        queue: &Queue,
        vectors: impl Into<ViewMut<'a, T>>,
        columns: usize,
    ) -> Result<Completion> {
        let vectors = vectors.into();
        self.parts.prepare_vector(columns)?;
        let parts = self.parts.get(columns)?;
        self.transpose.apply_to_columns(
            queue,
            (T::ONE, (&vectors).into()),
            (T::ZERO, parts.into()),
            columns,
        )?;
        self.basis.apply_to_columns(queue, (-T::ONE, (&*parts).into()), (T::ONE, vectors), columns)
    }
}

async fn dot(comm: &Communicator, left: &[f64], right: &[f64]) -> Result<f64> {
    let own: f64 = left.iter().zip(right).map(|(left, right)| left * right).sum();
    Ok(comm.allreduce_values(ReduceOp::Sum, &[own]).await?[0])
}

/// Compares the vector's product with that of the same vector with its signs changed at random. Each row counts relative to its diagonal.
async fn check_is_null<T: Scalar>(a: &mut DistributedMatrix<T>, vector: &[f64], index: usize) -> Result<()> {
    let comm = a.comm().clone();
    let queue = comm.device().queue()?;
    let sign =
        |row| if row == 0 || (row > 1 && wakeline_algorithms::mix(row) >> 63 == 0) { 1.0 } else { -1.0 };
    let signs = a.row_partition().map_local(comm.rank(), sign)?;
    let diagonal = read_back(&queue, &a.diagonal).await?;
    let relative =
        |(value, &entry): (T, &T)| if entry == T::ZERO { value.into() } else { value.into() / entry.into() };
    let mut norms = [0.0; 2];
    for (norm, power) in norms.iter_mut().zip([0, 1]) {
        let x: Vec<_> = vector
            .iter()
            .zip(&signs)
            .map(|(value, sign)| T::from_f64(value * f64::powi(*sign, power)))
            .collect();
        let mut y = queue.alloc(x.len())?;
        a.apply(&queue, &queue.upload_new(x)?, &mut y)?;
        let y: Vec<f64> = read_back(&queue, &y).await?.into_iter().zip(&diagonal).map(relative).collect();
        *norm = dot(&comm, &y, &y).await?.sqrt();
    }
    // Entries in a file often have only six digits.
    let tolerance = if Precision::of::<T>() == Precision::Single { 1e-4 } else { 1e-5 };
    ensure!(norms[0].is_finite(), "null vector {index}, or the matrix, has a NaN or an infinity");
    ensure!(
        norms[0] <= tolerance * norms[1],
        "the matrix does not take null vector {index} to zero: it leaves {:.1e} of what it does of a random vector",
        norms[0] / norms[1]
    );
    Ok(())
}

/// By Gram and Schmidt, done twice.
async fn orthonormalize(comm: &Communicator, columns: &mut [Vec<f64>]) -> Result<()> {
    for index in 0..columns.len() {
        let (earlier, rest) = columns.split_at_mut(index);
        let own = &mut rest[0];
        let first_norm = dot(comm, own, own).await?.sqrt();
        for other in (0..2 * index).map(|step| &earlier[step % index]) {
            let part = dot(comm, own, other).await?;
            own.iter_mut().zip(other).for_each(|(own, other)| *own -= part * other);
        }
        let norm = dot(comm, own, own).await?.sqrt();
        ensure!(norm > 1e-7 * first_norm, "null vector {index} is zero, or depends on those before it");
        own.iter_mut().for_each(|own| *own /= norm);
    }
    Ok(())
}

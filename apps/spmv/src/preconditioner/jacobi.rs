//! Division by the diagonal.

use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::lang::{Atomic, Item, helper, kernel};
use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut};

use crate::block::read_back;
use crate::device_csr::SetUp;
use crate::fused::{Factors, Sweeper, kernels};
use crate::operator::check_square;
use crate::owners::check_partition;
use crate::{DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};

#[helper]
fn scale_rows<T: Scalar>(_: Factors<T>, [d, r]: [T; 2], _: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([d * r], [])
}

kernels! { sweeps: scale_rows<2, 1, 0>; }

/// The kinds of entry that a diagonal may have.
const POSITIVE: usize = 0;
const NEGATIVE: usize = 1;
const UNUSABLE: usize = 2;

/// Sets the flag for each kind of entry that it meets.
#[kernel]
pub(super) fn invert_diagonal<T: Scalar>(
    _: Item,
    #[each] entry: &T,
    #[each] inverse: &mut T,
    flags: &[Atomic<u32>],
) {
    *inverse = T::ONE / *entry;
    let kind = if !entry.is_finite() || !inverse.is_finite() {
        UNUSABLE
    } else if *entry < T::ZERO {
        NEGATIVE
    } else {
        POSITIVE
    };
    if flags[kind].load() == 0 {
        flags[kind].store(1);
    }
}

/// What a diagonal's entries are, over all ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signs {
    One,
    Both,
    /// Some entry is zero or not finite.
    Unusable,
}

/// The inverse of each entry of this rank's part of a diagonal. It is a collective.
pub(crate) async fn invert_with_signs<T: Scalar>(
    set_up: &SetUp,
    diagonal: &Buffer<T>,
) -> Result<(Buffer<T>, Signs)> {
    let SetUp { comm, queue } = set_up;
    let mut inverse = queue.alloc(diagonal.len())?;
    let mut flags = queue.alloc(3)?;
    invert_diagonal::load(comm.device()).await?.launch(queue, diagonal, &mut inverse, &mut flags)?;
    let flags = comm.allreduce_values(ReduceOp::Max, &queue.download(&flags)?.await?).await?;
    let signs = match [UNUSABLE, POSITIVE, NEGATIVE].map(|kind| flags[kind] == 1) {
        [true, ..] => Signs::Unusable,
        [_, true, true] => Signs::Both,
        _ => Signs::One,
    };
    Ok((inverse, signs))
}

/// Divides each row by its diagonal entry.
///
/// ```
/// use wakeline_spmv::{Jacobi, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let mut jacobi = Jacobi::new(&a).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut jacobi), &b, &mut x).await?;
///
/// assert!(report.converged);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Jacobi<T: Scalar> {
    pub(super) rows: Partition,
    pub(super) inverse: Buffer<T>,
    pub(super) sweeper: Sweeper<T>,
    has_both_signs: bool,
    kernels: Kernels<T>,
}

impl<T: Scalar> Jacobi<T> {
    /// From the matrix's present values. It is a collective, and fails on all ranks if a diagonal entry is zero or not finite.
    pub async fn new(a: &DistributedMatrix<T>) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        Self::invert(a.comm(), a.row_partition(), &a.diagonal).await
    }

    /// The same from this rank's part of the diagonal, for an operator with no matrix.
    pub async fn from_diagonal(comm: &Communicator, rows: &Partition, diagonal: &[T]) -> Result<Self> {
        let len = rows.local_len(comm.rank());
        check_partition(comm, rows).await?;
        let wrong_len =
            || Error::InvalidArgument(format!("a diagonal of {} was given for {len} rows", diagonal.len()));
        comm.agree_on_arguments((diagonal.len() == len).then_some(()).ok_or_else(wrong_len)).await?;
        Self::invert(comm, rows, &comm.device().queue()?.upload_new(diagonal.to_vec())?).await
    }

    async fn invert(comm: &Communicator, rows: &Partition, diagonal: &Buffer<T>) -> Result<Self> {
        let device = comm.device();
        let set_up = SetUp::new(comm)?;
        let sweeper = Sweeper::new(device, diagonal.len())?;
        let (inverse, signs) = invert_with_signs(&set_up, diagonal).await?;
        if signs == Signs::Unusable {
            return Err(blame(comm, rows, &read_back(&set_up.queue, diagonal).await?).await?);
        }
        Ok(Self {
            rows: rows.clone(),
            inverse,
            sweeper,
            has_both_signs: signs == Signs::Both,
            kernels: Kernels::load(device).await?,
        })
    }

    pub(super) fn check_one_sign(&self) -> Result<()> {
        ensure!(
            !self.has_both_signs,
            "the diagonal has both signs, so the matrix is indefinite, which Chebyshev and multigrid cannot precondition"
        );
        Ok(())
    }
}

/// A sweep would take an empty input for ones.
pub(super) fn check_input<T: Scalar>(r: View<'_, T>, len: usize) -> Result<()> {
    ensure!(r.len() == len, "a vector has {} elements, but the preconditioner was made for {len}", r.len());
    Ok(())
}

/// Names the first row whose diagonal entry cannot be inverted. It is a collective.
async fn blame<T: Scalar>(comm: &Communicator, rows: &Partition, diagonal: &[T]) -> Result<Error> {
    let first = |is_wanted: fn(T) -> bool| {
        let local = diagonal.iter().position(|&entry| is_wanted(entry));
        comm.least_value(local.and_then(|local| rows.indices(comm.rank()).nth(local)))
    };
    if let Some(row) = first(|entry| !entry.into().is_finite()).await? {
        return Ok(Error::InvalidArgument(format!(
            "the matrix has a NaN or an infinity on the diagonal, in row {row}"
        )));
    }
    let row =
        first(|entry| (T::ONE / entry).into().is_infinite()).await?.expect("some rank has flagged a row");
    Ok(Error::InvalidArgument(format!(
        "the matrix has a zero on the diagonal, in row {row}, and a Jacobi step would divide by it"
    )))
}

impl<T: Scalar> Preconditioner<T> for Jacobi<T> {
    fn apply(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        check_input(r, self.inverse.len())?;
        self.sweeper.run(queue, &self.kernels.scale_rows, [(&self.inverse).into(), r], [z], [0.0; 2], true)
    }

    fn partition(&self) -> Option<&Partition> {
        Some(&self.rows)
    }

    fn diagonal(&self) -> Option<View<'_, T>> {
        Some((&self.inverse).into())
    }
}

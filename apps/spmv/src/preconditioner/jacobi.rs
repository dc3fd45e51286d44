//! Division by the diagonal.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut};

use crate::block::read_back;
use crate::fused::{Factors, Sweeper, kernels};
use crate::operator::check_square;
use crate::owners::check_partition;
use crate::{DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};

#[helper]
fn scale_rows<T: Scalar>(_: Factors<T>, [d, r]: [T; 2], _: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([d * r], [])
}

kernels! { sweeps: scale_rows<2, 1, 0>; }

/// Divides each row by its diagonal entry.
#[derive(Debug)]
pub struct Jacobi<T: Scalar> {
    pub(super) rows: Partition,
    pub(super) inverse: Buffer<T>,
    pub(super) sweeper: Sweeper<T>,
    /// 1 or −1 if the whole diagonal has that sign.
    pub(super) sign: Option<f64>,
    kernels: Kernels<T>,
}

impl<T: Scalar> Jacobi<T> {
    /// From the matrix's present values. It is a collective, and fails on all ranks if a diagonal entry is zero or not finite.
    pub async fn new(a: &DistributedMatrix<T>) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        let diagonal = read_back(&a.comm().device().queue()?, &a.diagonal).await?;
        Self::from_diagonal(a.comm(), a.row_partition(), &diagonal).await
    }

    /// The same from this rank's part of the diagonal, for an operator with no matrix.
    pub async fn from_diagonal(comm: &Communicator, rows: &Partition, diagonal: &[T]) -> Result<Self> {
        let device = comm.device();
        let len = rows.local_len(comm.rank());
        check_partition(comm, rows).await?;
        let wrong_len =
            || Error::InvalidArgument(format!("a diagonal of {} was given for {len} rows", diagonal.len()));
        comm.agree_on_arguments((diagonal.len() == len).then_some(()).ok_or_else(wrong_len)).await?;
        let inverse: Vec<_> = diagonal.par_iter().map(|&entry| T::from_f64(1.0 / entry.into())).collect();

        let first = |all: &[T], is_wanted: fn(f64) -> bool| {
            let local = all.par_iter().position_first(|&value| is_wanted(value.into()));
            local.and_then(|local| rows.indices(comm.rank()).nth(local)).unwrap_or(u64::MAX)
        };
        let own = [
            first(diagonal, |entry| !entry.is_finite()),
            first(&inverse, f64::is_infinite),
            first(diagonal, |entry| entry < 0.0),
            first(diagonal, |entry| entry > 0.0),
        ];
        let all = comm.allgather_value(own).await?;
        let [not_finite, zero, negative, positive] =
            [0, 1, 2, 3].map(|kind| all.iter().map(|own| own[kind]).min().unwrap_or(u64::MAX));
        ensure!(
            not_finite == u64::MAX,
            "the matrix has a NaN or an infinity on the diagonal, in row {not_finite}"
        );
        ensure!(
            zero == u64::MAX,
            "the matrix has a zero on the diagonal, in row {zero}, and a Jacobi step would divide by it"
        );
        Ok(Self {
            rows: rows.clone(),
            inverse: device.queue()?.upload_new(inverse)?,
            sweeper: Sweeper::new(device, len)?,
            sign: if negative == u64::MAX { Some(1.0) } else { (positive == u64::MAX).then_some(-1.0) },
            kernels: Kernels::load(device).await?,
        })
    }

    pub(super) fn scale(&mut self, queue: &Queue, r: View<'_, T>, z: ViewMut<'_, T>) -> Result<()> {
        self.check_len(r)?;
        self.sweeper.run(queue, &self.kernels.scale_rows, [(&self.inverse).into(), r], [z], [0.0; 2], true)
    }

    /// A sweep would take an empty input for ones.
    pub(super) fn check_len(&self, r: View<'_, T>) -> Result<()> {
        let len = self.inverse.len();
        ensure!(
            r.len() == len,
            "a vector has {} elements, but the preconditioner was made for {len}",
            r.len()
        );
        Ok(())
    }
}

impl<T: Scalar> Preconditioner<T> for Jacobi<T> {
    fn apply(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.scale(queue, r, z)
    }

    fn partition(&self) -> Option<&Partition> {
        Some(&self.rows)
    }

    fn diagonal(&self) -> Option<View<'_, T>> {
        Some((&self.inverse).into())
    }
}

//! Builds the levels, from the finest down. It computes in `f64`, whatever the type of the cycle.

use wakeline_core::{Buffer, Error, Result, View};

use super::coarsest;
use super::cycle::{CoarseSystem, Cycle, Inverse, Transfer};
use super::galerkin::{Patterns, weighted_transpose};
use super::scaling::{ScaledMatrix, Weighting};
use super::tentative::NearNullSpace;
use crate::block::read_back;
use crate::device_csr::{Csr, SetUp};
use crate::preconditioner::spectrum::{MARGIN, largest_eigenvalue};
use crate::{Chebyshev, DistributedMatrix, Jacobi, Lu, Scalar};

/// A level with no more rows than this is inverted.
pub(super) const DENSE_ROWS: u64 = 256;
/// A coarse level that cannot be made smaller is factored if it has no more rows than this.
const FACTORED_ROWS: u64 = 20_000;
/// The smoother's terms, which must be even, and the share of the spectrum that it leaves to the coarser levels.
const DEGREE: usize = 2;
const LOW_END: f64 = 0.125;

/// Makes the cycle for a matrix. With a near-null `space` it makes the `transfers` too, and else it uses those that it is given.
/// It is a collective.
pub(super) async fn build<T: Scalar>(
    set_up: &SetUp,
    finest: &mut DistributedMatrix<T>,
    mut space: Option<NearNullSpace>,
    transfers: &mut Vec<Transfer<T>>,
) -> Result<Cycle<T>> {
    let mut cycle = Cycle { smoothers: Vec::new(), coarse: Vec::new(), inverse: None };
    let mut rows = in_f64(set_up, finest).await?;
    let mut mass = set_up.queue.alloc(0)?;
    loop {
        let number = cycle.coarse.len();
        let on_level = |error| name_level(number, error);
        let a = cycle.coarse.last_mut().map_or(&mut *finest, |system| &mut system.a);
        let mut jacobi = Jacobi::new(a).await.map_err(on_level)?;
        if rows.rows.len() <= DENSE_ROWS {
            cycle.inverse =
                Some(Inverse::Dense(invert(set_up, a, &rows, &mass).await.map_err(on_level)?.into()));
            return Ok(cycle);
        }
        if number > 0 {
            jacobi.check_one_sign().map_err(on_level)?;
        }

        let weighting = match transfers.get(number) {
            Some(kept) => kept.weighting,
            None if number == 0 => Weighting::choose(set_up, &rows).await?,
            None => Weighting::Signs,
        };
        let vector =
            space.as_ref().filter(|space| space.is_scalar()).and_then(|space| space.vectors.as_ref());
        let level = ScaledMatrix::new(set_up, rows, weighting, vector).await?;
        let found = level.examine(set_up).await?;
        let is_weighted_by_diagonal = weighting == Weighting::Signs;
        let largest =
            largest_eigenvalue(set_up, a, &mut jacobi, is_weighted_by_diagonal, found.spectral_bound);
        let largest = largest.await.map_err(on_level)?;
        let high = (MARGIN * largest).min(found.spectral_bound);
        cycle
            .smoothers
            .push(Chebyshev::on_interval(&set_up.comm, jacobi, DEGREE, LOW_END * high, high).await?);

        let (r, p) = if let Some(mut own) = space.take() {
            if own.vectors.is_none() {
                let uses_scales = number == 0 && found.are_scales_smoother;
                own.vectors = Some(level.default_vectors(set_up, own.block_size, uses_scales).await?);
            }
            let Some((p, next)) = level.prolongation(set_up, own, largest, found.wrong_sign).await? else {
                break;
            };
            let r = weighted_transpose(set_up, &p, &level.weights).await?;
            transfers.push(Transfer {
                restriction: lay_out(set_up, &r).await?,
                prolongation: lay_out(set_up, &p).await?,
                weighting,
                patterns: Patterns { count: next.count, offsets: None },
            });
            space = Some(next);
            (r, p)
        } else if let Some(Transfer { restriction, prolongation, .. }) = transfers.get(number) {
            (in_f64(set_up, restriction).await?, in_f64(set_up, prolongation).await?)
        } else {
            break;
        };
        (rows, mass) =
            level.galerkin_product::<T>(set_up, (r, p), mass, &mut transfers[number].patterns).await?;
        cycle.coarse.push(CoarseSystem::new(lay_out(set_up, &rows).await?)?);
    }

    // A last level that cannot be factored, as a singular one, keeps its smoother.
    if let Some(last) = cycle.coarse.last().filter(|last| last.a.row_partition().len() <= FACTORED_ROWS) {
        match Lu::new(&last.a).await {
            Ok(factors) => {
                cycle.smoothers.pop();
                cycle.inverse = Some(Inverse::Factored(factors.into()));
            }
            Err(Error::InvalidArgument(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(cycle)
}

fn name_level(number: usize, error: Error) -> Error {
    match error {
        Error::InvalidArgument(cause) if number > 0 => Error::InvalidArgument(format!(
            "multigrid does not suit this matrix, which may be indefinite: on level {number}, {cause}"
        )),
        error => error,
    }
}

async fn in_f64<T: Scalar>(set_up: &SetUp, a: &DistributedMatrix<T>) -> Result<Csr<f64>> {
    a.to_device_csr(set_up).await?.cast(set_up).await
}

async fn lay_out<T: Scalar>(set_up: &SetUp, rows: &Csr<f64>) -> Result<DistributedMatrix<T>> {
    if size_of::<T>() == size_of::<f64>() {
        return DistributedMatrix::lay_out(set_up, rows.with_values(View::from(&rows.values).cast()?)).await;
    }
    let values = set_up.converted(&rows.values).await?;
    DistributedMatrix::lay_out(set_up, rows.with_values((&values).into())).await
}

/// `mass` is empty on the finest level, whose mass is its diagonal.
async fn invert<T: Scalar>(
    set_up: &SetUp,
    level: &DistributedMatrix<T>,
    a: &Csr<f64>,
    mass: &Buffer<f64>,
) -> Result<DistributedMatrix<T>> {
    let diagonal: Vec<f64> =
        read_back(&set_up.queue, &level.diagonal).await?.into_iter().map(Into::into).collect();
    let mass = read_back(&set_up.queue, mass).await?;
    let signed = |(row, &entry): (usize, &f64)| mass.get(row).map_or(entry, |mass| mass.copysign(entry));
    let mass: Vec<_> = diagonal.iter().enumerate().map(signed).collect();
    let inverse = coarsest::inverse::<T>(&set_up.comm, &a.download(set_up).await?, &mass, &a.rows).await?;
    let singular = || Error::InvalidArgument("the matrix is singular, or has a NaN".into());
    let inverse = inverse.ok_or_else(singular)?.map(T::from_f64)?;
    DistributedMatrix::from_rows(&set_up.comm, a.rows.clone(), a.rows.clone(), inverse).await
}

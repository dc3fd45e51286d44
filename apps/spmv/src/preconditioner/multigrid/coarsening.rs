//! From one level to the next: the smoothed prolongation P, its transpose R, and the Galerkin product RAP.

use wakeline_core::Result;
use wakeline_core::comm::Communicator;

use super::aggregation::{NONE, Strength};
use super::host_matrix::HostMatrix;
use crate::triplets::transpose;
use crate::{CsrRows, DistributedMatrix, Partition, Scalar};

/// Ranks are merged until they have about this many rows each, below which messages cost more than products.
const MIN_ROWS_A_RANK: u64 = 4000;
/// The damping of the step that smooths P, over the largest eigenvalue.
const DAMPING: f64 = 1.5;
/// The most entries in a row of P. Without a limit, one row with many neighbours would make the next level dense.
const MAX_WEIGHTS: usize = 12;

pub(super) struct Coarse<T: Scalar> {
    pub(super) partition: Partition,
    pub(super) prolongation: DistributedMatrix<T>,
    pub(super) restriction: DistributedMatrix<T>,
    /// This rank's rows.
    pub(super) matrix: CsrRows<f64>,
    /// This rank's part of the level's [mass](super::coarsest).
    pub(super) mass: Vec<f64>,
}

/// `None` if aggregates would not make the level much smaller. `largest` is about the largest eigenvalue of D⁻¹A.
pub(super) async fn coarsen<T: Scalar>(
    comm: &Communicator,
    a: HostMatrix,
    mass: Vec<f64>,
    largest: f64,
) -> Result<Option<Coarse<T>>> {
    let rows = a.halo.map.partition();
    let strength = Strength::new(comm, &a).await?;
    let (aggregates, roots) = strength.aggregate(comm).await?;
    if roots.is_empty() || roots.len() > rows.len() / 4 * 3 {
        return Ok(None);
    }
    let partition = on_fewer_ranks(&roots)?;
    let damping = DAMPING / largest;

    // One Jacobi step on the aggregates' indicator vectors, with weak couplings moved to the diagonal.
    let prolongation = CsrRows::build(
        a.len(),
        || (),
        |(), row, weights| {
            let factor = -damping / a.diagonal(row);
            let terms = a.row(row).map(|entry| {
                (aggregates[if strength.is_strong(row, entry) { entry.0 } else { row }], factor * entry.1)
            });
            weights.extend(terms.chain([(aggregates[row], 1.0)]).filter(|weight| weight.0 != NONE));
            weights.sort_by_key(|weight| weight.0);
            weights.dedup_by(|later, first| (later.0 == first.0).then(|| first.1 += later.1).is_some());
            if weights.len() > MAX_WEIGHTS {
                weights.sort_by(|left, right| right.1.abs().total_cmp(&left.1.abs()));
                weights[0].1 += weights.drain(MAX_WEIGHTS..).map(|weight| weight.1).sum::<f64>();
                weights.sort_by_key(|weight| weight.0);
            }
        },
    )?;
    let restriction = transpose(comm, &prolongation, rows, &partition).await?;
    let transfers = (
        on_device(comm, rows, &partition, &prolongation).await?,
        on_device(comm, &partition, rows, &restriction).await?,
    );
    let product = a.times(comm, prolongation, &partition).await?;
    let restriction = HostMatrix::new(comm, restriction, rows).await?;
    let mut matrix = restriction.times(comm, product, &partition).await?;

    // An aggregate that is all of a part with no boundary has a diagonal of zero, but for rounding. It gets one of the size of its terms.
    let diagonals = restriction.halo.extend(comm, a.map_rows(|row| a.diagonal(row))?).await?;
    let sizes = restriction.map_rows(|row| {
        restriction.row(row).map(|(fine, weight)| weight * weight * diagonals[fine]).sum::<f64>()
    })?;
    for ((ends, row), size) in matrix.offsets.windows(2).zip(partition.indices(comm.rank())).zip(sizes) {
        if let Ok(place) = matrix.columns[ends[0]..ends[1]].binary_search(&row)
            && matrix.values[ends[0] + place].abs() <= negligible::<T>() * size.abs()
        {
            matrix.values[ends[0] + place] = size;
        }
    }

    let mass = restriction.halo.extend(comm, mass).await?;
    let mass = restriction
        .map_rows(|row| restriction.row(row).map(|(fine, weight)| weight.abs() * mass[fine]).sum())?;
    Ok(Some(Coarse { partition, prolongation: transfers.0, restriction: transfers.1, matrix, mass }))
}

/// The share of a value that rounding in `T` may have made.
fn negligible<T>() -> f64 {
    if size_of::<T>() == 4 { 1e-5 } else { 1e-10 }
}

/// A collective.
pub(super) async fn on_device<T: Scalar>(
    comm: &Communicator,
    rows: &Partition,
    columns: &Partition,
    own: &CsrRows<f64>,
) -> Result<DistributedMatrix<T>> {
    DistributedMatrix::from_rows(comm, rows.clone(), columns.clone(), own.mapped(T::from_f64)?).await
}

/// Gives the rows of each group of neighbouring ranks to its first.
fn on_fewer_ranks(rows: &Partition) -> Result<Partition> {
    let group = rows.ranks().div_ceil((rows.len() / MIN_ROWS_A_RANK).max(1) as usize);
    let mut bounds = vec![0];
    let mut owners = Vec::new();
    for (range, owner) in rows.ranges() {
        bounds.push(range.end);
        owners.push(owner - owner % group);
    }
    Partition::from_ranges(&bounds, &owners, rows.ranks())
}

//! The prolongation P: aggregates, the [tentative](super::tentative) T on them, and Jacobi steps that smooth its columns.

use wakeline_algorithms::mix;
use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Kernel, Result};

use super::aggregation::Aggregates;
use super::scaling::ScaledMatrix;
use super::tentative::NearNullSpace;
use crate::Partition;
use crate::device_csr::{Csr, CsrView, Hints, SetUp};

/// The share of a row's strongest coupling that is strong. With bilinear elements and diffusion along one axis, the couplings to the
/// corners are a quarter of the strongest or a little more, and must not count.
const STRONG: f64 = 0.35;
/// Ranks are merged until they have about this many rows each, below which messages cost more than products.
const MIN_ROWS_A_RANK: u64 = 4000;
/// The damping of the first and of the second Jacobi step, over the largest eigenvalue.
const DAMPINGS: [f64; 2] = [1.5, 1.0];
/// A P with fewer entries in a row than this, as in two dimensions, gets the second step if the couplings of the wrong sign add up to
/// more than the second number, as those of an anisotropy do. That adds a fifth to the levels' entries, and takes diffusion at an angle
/// to the grid from 45 iterations to 24. Elsewhere it would cost more than it saves.
const SPARSE_ROW: f64 = 2.6;
const WRONG_SIGN: f64 = 0.1;
/// A *hub* is a row whose neighbours' aggregates set more than this many of 64 bits by their hashes, as about 45 do. Its row of P
/// is not smoothed, since that would make the next level dense.
const HUB_BITS: u32 = 32;

impl ScaledMatrix {
    /// P and the next level's near-null space, or `None` if aggregates would not make the level much smaller. It is a collective.
    ///
    /// `space` has its vectors, and `largest` is about the largest eigenvalue of D⁻¹A. `wrong_sign` is the [examination's](super::scaling::Examination).
    pub(super) async fn prolongation(
        &self,
        set_up: &SetUp,
        space: NearNullSpace,
        largest: f64,
        wrong_sign: f64,
    ) -> Result<Option<(Csr<f64>, NearNullSpace)>> {
        let count = space.count;
        let is_scalar = space.is_scalar();
        let vectors = space.vectors.expect("the caller has made the default ones");
        let (neighbours, Aggregates { of_rows: aggregates, roots }) = if is_scalar {
            let neighbours = self.strong_neighbours(set_up, STRONG).await?;
            let aggregates = self.aggregate(set_up, &neighbours).await?;
            (neighbours, aggregates)
        } else {
            let aggregates = self.aggregate_nodes(set_up, space.block_size).await?;
            (set_up.copy_of(&self.a.columns)?, aggregates)
        };
        if roots.is_empty() || roots.len() * count as u64 > self.a.rows.len() / 4 * 3 {
            return Ok(None);
        }
        let coarse = coarse_partition(&roots, count as u64)?;
        let tentative = self.tentative(set_up, &aggregates, (&vectors, count), &coarse).await?;

        let mut next = NearNullSpace { block_size: count, count, vectors: None };
        let (tentative, vector) = if is_scalar {
            (tentative, self.halo.extend(set_up, &vectors).await?)
        } else {
            let (orthonormal, factors) = self.orthonormalize(set_up, tentative, count).await?;
            next.vectors = Some(factors);
            (orthonormal, set_up.queue.alloc(0)?)
        };
        drop(vectors);

        let mut step = JacobiStep { level: self, count, neighbours, aggregates, vector };
        let mut p = step.apply(set_up, DAMPINGS[0] / largest, tentative).await?;
        let entries: u64 = set_up.comm.allgather_value(p.columns.len() as u64).await?.iter().sum();
        if is_scalar && wrong_sign > WRONG_SIGN && (entries as f64) < SPARSE_ROW * self.a.rows.len() as f64 {
            p = step.apply(set_up, DAMPINGS[1] / largest, p).await?;
        }
        drop(step);
        p.drop_unused_ghosts(set_up).await?;
        Ok(Some((p, next)))
    }
}

/// I − ωD⁻¹A, with each weak entry moved to the diagonal so that the near-null vector's product stays as it is.
struct JacobiStep<'a> {
    level: &'a ScaledMatrix,
    /// The near-null vectors.
    count: usize,
    neighbours: Buffer<u32>,
    aggregates: Buffer<u64>,
    /// Extended by the ghosts. Empty if there are several vectors, and then all entries are strong.
    vector: Buffer<f64>,
}

impl JacobiStep<'_> {
    async fn apply(&mut self, set_up: &SetUp, damping: f64, columns: Csr<f64>) -> Result<Csr<f64>> {
        let ScaledMatrix { a, halo, weights, scales } = self.level;
        let mut values = set_up.queue.alloc(a.values.len())?;
        fill_jacobi_step::load(set_up.device()).await?.launch(
            &set_up.queue,
            damping,
            &a.offsets,
            &a.columns,
            &a.values,
            weights,
            scales,
            &self.vector,
            &self.aggregates,
            &mut self.neighbours,
            &mut values,
        )?;
        let step = CsrView { columns: &self.neighbours, ..a.with_values((&values).into()) };
        step.times_with(set_up, columns.view(), Hints { halo: Some(halo), run: self.count, ..Hints::NONE })
            .await
    }
}

#[kernel(cold)]
fn fill_jacobi_step(
    item: Item,
    damping: f64,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    vector: &[f64],
    aggregates: &[u64],
    #[rows(offsets)] neighbours: &mut [u32],
    #[rows(offsets)] step: &mut [f64],
) {
    let row = item.index();
    let mut seen = 0u64;
    if neighbours.len() > HUB_BITS as usize {
        for at in 0..neighbours.len() {
            seen |= 1u64 << (mix(aggregates[neighbours[at] as usize]) >> 58) as u32;
        }
    }
    let is_hub = seen.count_ones() > HUB_BITS;
    let factor = if is_hub { 0.0 } else { -damping * *weight * scales[row] * scales[row] };
    for at in 0..columns.len() {
        let column = columns[at] as usize;
        let mut value = factor * values[at];
        if column == row {
            value += 1.0;
        } else if neighbours[at] as usize != column && row < vector.len() && vector[row] != 0.0 {
            value *= vector[column] / vector[row];
        }
        step[at] = value;
        if is_hub {
            neighbours[at] = row as u32;
        }
    }
}

/// Gives each aggregate `count` rows, and those of each group of neighbouring ranks to its first.
fn coarse_partition(roots: &Partition, count: u64) -> Result<Partition> {
    // A row has `count` times the entries that it would have with one vector, and so counts that many times.
    let group = roots.ranks().div_ceil((roots.len() * count * count / MIN_ROWS_A_RANK).max(1) as usize);
    let mut bounds = vec![0];
    let mut owners = Vec::new();
    for (range, owner) in roots.ranges() {
        bounds.push(range.end * count);
        owners.push(owner - owner % group);
    }
    Partition::from_ranges(&bounds, &owners, roots.ranks())
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![fill_jacobi_step::definition()?])
}

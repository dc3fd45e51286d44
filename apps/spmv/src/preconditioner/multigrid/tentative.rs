//! The tentative prolongation T: the near-null vectors, cut into the aggregates.

use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Kernel, Result};

use super::aggregation::NONE;
use super::galerkin::weighted_transpose;
use super::scaling::ScaledMatrix;
use crate::Partition;
use crate::device_csr::{Csr, Hints, SetUp};

/// A vector of which less than this share of the square is left, once the earlier ones are taken out, depends on them.
const DEPENDENT: f64 = 1e-12;

/// The errors that a level's smoother leaves, and that the next level must therefore be able to represent.
pub(crate) struct NearNullSpace {
    /// The unknowns of a node.
    pub(super) block_size: usize,
    pub(super) count: usize,
    /// This rank's rows, each with `count` values. `None` for the default: one vector for each unknown of a node.
    pub(super) vectors: Option<Buffer<f64>>,
}

impl NearNullSpace {
    /// Whether there is one vector, and one unknown at a node.
    pub(super) fn is_scalar(&self) -> bool {
        self.count == 1 && self.block_size == 1
    }
}

impl ScaledMatrix {
    /// For each unknown of a node, a vector that is zero at the others. At its own it is the scale if it `uses_scales`, and else 1.
    pub(super) async fn default_vectors(
        &self,
        set_up: &SetUp,
        block_size: usize,
        uses_scales: bool,
    ) -> Result<Buffer<f64>> {
        let globals = set_up.globals(&self.a.rows, &[]).await?;
        let scales = self.scales.slice(..self.len())?;
        let mut vectors = set_up.queue.alloc(self.len() * block_size)?;
        let fill = fill_default_vectors::load(set_up.device()).await?;
        fill.launch(&set_up.queue, block_size, uses_scales, &globals, scales, &mut vectors)?;
        Ok(vectors)
    }

    /// T, with `count` columns for each aggregate, divided as `coarse` says. It is a collective.
    pub(super) async fn tentative(
        &self,
        set_up: &SetUp,
        aggregates: &Buffer<u64>,
        (vectors, count): (&Buffer<f64>, usize),
        coarse: &Partition,
    ) -> Result<Csr<f64>> {
        let queue = &set_up.queue;
        let own = aggregates.slice(..self.len())?;
        let mut lens = queue.alloc(self.len())?;
        count_tentative::load(set_up.device()).await?.launch(queue, count as u32, own, &mut lens)?;
        let (offsets, entries) = set_up.offsets_of(&lens).await?;
        let mut indices = queue.alloc(entries)?;
        let mut values = queue.alloc(entries)?;
        let fill = fill_tentative::load(set_up.device()).await?;
        fill.launch(queue, count, own, vectors, &offsets, &mut indices, &mut values)?;
        Csr::from_global(set_up, (&self.a.rows, coarse), offsets, (&indices).into(), values).await
    }

    /// Factors T as QU, where Q's columns are orthonormal under the weighted diagonal, by Cholesky's method on each aggregate's Gram
    /// matrix. Returns Q, and U's rows, which are the next level's vectors. It is a collective.
    pub(super) async fn orthonormalize(
        &self,
        set_up: &SetUp,
        tentative: Csr<f64>,
        count: usize,
    ) -> Result<(Csr<f64>, Buffer<f64>)> {
        let queue = &set_up.queue;
        let mut diagonal = set_up.copy_of(self.scales.slice(..self.len())?)?;
        undo_scales::load(set_up.device()).await?.launch(queue, &mut diagonal)?;
        let transpose = weighted_transpose(set_up, &tentative, &diagonal).await?;
        let hints = Hints { run: count, ..Hints::NONE };
        let mut gram = transpose.view().times_with(set_up, tentative.view(), hints).await?;
        drop(transpose);
        let mut factors = queue.alloc(gram.values.len())?;
        factor_gram::load(set_up.device()).await?.launch(
            queue,
            count,
            count * count,
            &mut gram.values,
            &mut factors,
        )?;
        Ok((tentative.view().times_with(set_up, gram.view(), hints).await?, factors))
    }
}

#[kernel]
fn fill_default_vectors(
    _: Item,
    block_size: usize,
    uses_scales: bool,
    #[each] global: &u64,
    #[each] scale: &f64,
    #[chunk(block_size)] vectors: &mut [f64],
) {
    vectors[(*global % block_size as u64) as usize] = if uses_scales { *scale } else { 1.0 };
}

#[kernel]
fn count_tentative(_: Item, count: u32, #[each] aggregate: &u64, #[each] len: &mut u32) {
    *len = if *aggregate == NONE { 0 } else { count };
}

#[kernel(cold)]
fn fill_tentative(
    _: Item,
    count: usize,
    #[each] aggregate: &u64,
    #[chunk(count)] vectors: &[f64],
    offsets: &[u32],
    #[rows(offsets)] indices: &mut [u64],
    #[rows(offsets)] values: &mut [f64],
) {
    for at in 0..indices.len() {
        indices[at] = *aggregate * count as u64 + at as u64;
        values[at] = vectors[at];
    }
}

/// Replaces a row's scale by its weighted diagonal entry.
#[kernel]
fn undo_scales(_: Item, #[each] scale: &mut f64) {
    *scale = 1.0 / (*scale * *scale);
}

/// Writes the Cholesky factor U of an aggregate's Gram matrix to `upper`, which is zero, and replaces that matrix by U⁻¹. A vector
/// that depends on the earlier ones, as a rotation of a single node does, gets a row of zeros in U and a column of zeros in U⁻¹.
#[kernel(cold)]
fn factor_gram(
    _: Item,
    side: usize,
    len: usize,
    #[chunk(len)] gram: &mut [f64],
    #[chunk(len)] upper: &mut [f64],
) {
    for row in 0..side {
        let mut root = 0.0f64;
        for column in row..side {
            let mut rest = gram[row * side + column];
            for earlier in 0..row {
                rest -= upper[earlier * side + row] * upper[earlier * side + column];
            }
            if column == row && rest > DEPENDENT * gram[row * side + row] {
                root = rest.sqrt();
            }
            upper[row * side + column] = if root > 0.0 { rest / root } else { 0.0 };
        }
    }
    for column in 0..side {
        for row in (0..side).rev() {
            let mut rest = if row == column { 1.0f64 } else { 0.0 };
            for later in row + 1..side {
                rest -= upper[row * side + later] * gram[later * side + column];
            }
            let pivot = upper[row * side + row];
            gram[row * side + column] = if pivot > 0.0 { rest / pivot } else { 0.0 };
        }
    }
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![
        fill_default_vectors::definition()?,
        count_tentative::definition()?,
        fill_tentative::definition()?,
        undo_scales::definition()?,
        factor_gram::definition()?,
    ])
}

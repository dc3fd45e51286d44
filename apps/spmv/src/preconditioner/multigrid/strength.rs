//! Which [couplings](super::scaling) count.
//!
//! The measure is signed: an entry with the diagonal's sign is never strong. In an anisotropic finite-element matrix such entries
//! stand across the direction of diffusion, and by their size alone they would pass for strong.

use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Buffer, Kernel, Result};

use super::scaling::ScaledMatrix;
use crate::device_csr::SetUp;

/// A row whose strongest coupling is below this is left to the smoother, as one is that a penalty holds.
const NEGLIGIBLE: f64 = 1e-6;

impl ScaledMatrix {
    /// For each entry, its column if it is strong, and else its own row. It is a collective.
    ///
    /// A coupling is strong if it is above `share` of the strongest of either row.
    pub(super) async fn strong_neighbours(&self, set_up: &SetUp, share: f64) -> Result<Buffer<u32>> {
        let Self { a, halo, weights, scales } = self;
        let queue = &set_up.queue;
        let mut thresholds = halo.alloc(set_up)?;
        let own = thresholds.slice_mut(..self.len())?;
        let find = find_thresholds::load(set_up.device()).await?;
        find.launch(queue, share, &a.offsets, &a.columns, &a.values, weights, scales, own)?;
        halo.refresh(set_up, &mut thresholds).await?;
        let mut neighbours = queue.alloc(a.columns.len())?;
        let mark = mark_strong::load(set_up.device()).await?;
        mark.launch(queue, &a.offsets, &a.columns, &a.values, weights, scales, &thresholds, &mut neighbours)?;
        Ok(neighbours)
    }
}

/// It is −1 on the diagonal.
#[helper]
#[inline(always)]
pub(super) fn coupling(weight: f64, value: f64, row_scale: f64, column_scale: f64) -> f64 {
    -(weight * value) * (row_scale * column_scale)
}

#[kernel(cold)]
fn find_thresholds(
    item: Item,
    share: f64,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    #[each] threshold: &mut f64,
) {
    let scale = scales[item.index()];
    let mut strongest = 0.0f64;
    for at in 0..columns.len() {
        strongest = strongest.max(coupling(*weight, values[at], scale, scales[columns[at] as usize]));
    }
    *threshold = if strongest < NEGLIGIBLE { 0.0 } else { share * strongest };
}

#[kernel(cold)]
fn mark_strong(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    thresholds: &[f64],
    #[rows(offsets)] neighbours: &mut [u32],
) {
    let scale = scales[item.index()];
    let threshold = thresholds[item.index()];
    for at in 0..columns.len() {
        let column = columns[at] as usize;
        let own = coupling(*weight, values[at], scale, scales[column]);
        let is_strong = threshold > 0.0 && own > threshold.min(thresholds[column]);
        neighbours[at] = if is_strong { column as u32 } else { item.index() as u32 };
    }
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![find_thresholds::definition()?, mark_strong::definition()?])
}

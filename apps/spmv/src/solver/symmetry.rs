//! Finds out whether a method that needs a symmetric matrix is failing for the lack of one.

use wakeline_core::{Buffer, Result};

use super::engine::Engine;
use crate::Scalar;
use crate::vector::space::{Reduction, Space};

/// Far above rounding in either type, and above what entries with six digits leave.
const TOLERANCE: f64 = 1e-4;

/// Whether r·A(Ar) differs from Ar·Ar. Only what the method can reach from `r` counts: rows that hold boundary values do no harm while
/// the residual is zero on them.
pub(super) async fn is_unsymmetric<T: Scalar>(
    space: &Space<T>,
    e: &mut Engine<'_, T>,
    r: &Buffer<T>,
) -> Result<bool> {
    let queue = e.queue;
    let mut once = queue.alloc(r.len())?;
    let mut twice = queue.alloc(r.len())?;
    e.product(r, &mut once)?;
    e.product(&once, &mut twice)?;
    let mixed = space.value(queue, Reduction::Dot, r.into(), Some((&twice).into())).await?;
    let mut norms = [0.0; 3];
    for (norm, vector) in norms.iter_mut().zip([r, &once, &twice]) {
        *norm = space.value(queue, Reduction::Two, vector.into(), None).await?;
    }
    Ok((mixed - norms[1] * norms[1]).abs() > TOLERANCE * norms[0] * norms[2])
}

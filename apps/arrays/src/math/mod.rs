//! Functions of arrays, expressions and numbers, under NumPy's names.
//!
//! An axis counts from 0, or from the end if it is negative.

mod comparisons;
mod creation;
mod custom;
mod elementwise;
mod fourier;
mod joining;
mod linalg;
mod reductions;
mod sets;
mod shapes;
mod sorting;
mod statistics;

pub use comparisons::*;
pub use creation::*;
pub use custom::*;
pub use elementwise::*;
pub use fourier::*;
pub use joining::*;
pub use linalg::*;
pub use reductions::*;
pub use sets::*;
pub use shapes::*;
pub use sorting::*;
pub use statistics::*;
use wakeline_core::{Result, ensure};

pub use crate::algorithms::Side;
use crate::array::Shown;

pub(crate) fn axis_in(shape: &[usize], axis: isize) -> Result<usize> {
    let at = if axis < 0 { shape.len().wrapping_add_signed(axis) } else { axis as usize };
    ensure!(at < shape.len(), "an array of shape {} has no axis {axis}", Shown(shape));
    Ok(at)
}

pub(crate) fn all_axes(shape: &[usize]) -> Vec<isize> {
    (0..shape.len() as isize).collect()
}

/// For each axis of a shape, whether it is among `axes`. Without any, all are.
fn marked(shape: &[usize], axes: Option<&[isize]>) -> Result<Vec<bool>> {
    let mut marks = vec![axes.is_none(); shape.len()];
    for &axis in axes.unwrap_or_default() {
        ensure!(!std::mem::replace(&mut marks[axis_in(shape, axis)?], true), "axis {axis} is given twice");
    }
    Ok(marks)
}

/// The shape of a reduction that keeps its axes, with a length of 1.
pub(crate) fn kept_shape(shape: &[usize], axes: Option<&[isize]>) -> Result<Vec<usize>> {
    Ok(shape
        .iter()
        .zip(marked(shape, axes)?)
        .map(|(&len, is_folded)| if is_folded { 1 } else { len })
        .collect())
}

//! Cuts a shard's part of a result into chunks that fit its device.
//!
//! A chunk has one index along each of the first axes, a range along the next, and all of the rest. So it is one run of the result.

use std::ops::Range;

use crate::array::Shape;
use crate::storage::Tile;

/// The chunks, in an order in which those that make up one piece of a fold's result follow each other.
pub(super) struct Chunks<'a> {
    shape: &'a [usize],
    steps: Shape,
    /// The axes, from the one that changes fastest.
    order: Shape,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(shape: &'a [usize], folded: &Range<usize>, mut most: usize) -> Self {
        let mut steps = Shape::from_slice(shape);
        for step in steps.iter_mut().rev() {
            let len = *step;
            *step = len.min(most).max(1);
            most = (most / len.max(1)).max(1);
        }
        Self {
            shape,
            steps,
            order: folded
                .clone()
                .rev()
                .chain((0..shape.len()).rev().filter(|axis| !folded.contains(axis)))
                .collect(),
        }
    }

    pub(super) fn count(&self, axes: Range<usize>) -> usize {
        axes.map(|axis| self.shape[axis].div_ceil(self.steps[axis])).product()
    }

    /// Where one starts, and its shape.
    pub(super) fn get(&self, mut number: usize) -> [Shape; 2] {
        let mut starts = self.steps.clone();
        let mut lens = self.steps.clone();
        for &axis in &self.order {
            let count = self.count(axis..axis + 1);
            starts[axis] = number % count * self.steps[axis];
            number /= count;
            lens[axis] = lens[axis].min(self.shape[axis] - starts[axis]);
        }
        [starts, lens]
    }

    /// A chunk's part of a result that lacks the folded axes.
    pub(super) fn tile(&self, [starts, lens]: &[Shape; 2], folded: &Range<usize>, size: usize) -> Tile {
        let axes = (0..self.shape.len()).filter(|axis| !folded.contains(axis));
        let (start, len) = axes
            .fold((0, 1), |(start, len), axis| (start * self.shape[axis] + starts[axis], len * lens[axis]));
        Tile::run(start * size..(start + len) * size)
    }
}

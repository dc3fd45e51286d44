//! Copies the elements of a walk to and from a block.

use std::ops::Range;

use crate::array::Shape;
use crate::walk::{Strides, Walk, reach};

/// The way of one operand through its span.
pub(super) struct Walker {
    walk: Walk,
    shape: Shape,
    size: usize,
    is_flat: bool,
}

/// Some elements that follow each other in C order.
pub(super) struct Block {
    pub(super) first: usize,
    pub(super) len: usize,
    /// Those of the first.
    coordinates: Shape,
}

impl Block {
    pub(super) fn new(shape: &[usize], first: usize, len: usize) -> Self {
        let mut coordinates = Shape::from_slice(shape);
        let mut rest = first;
        for coordinate in coordinates[1..].iter_mut().rev() {
            (rest, *coordinate) = (rest / *coordinate, rest % *coordinate);
        }
        coordinates[0] = rest;
        Self { first, len, coordinates }
    }
}

impl Walker {
    /// Its elements have `size` bytes.
    pub(super) fn new(shape: &[usize], strides: Strides, size: usize) -> Self {
        let is_flat = strides == Walk::packed(shape).strides;
        let walk = Walk { offset: reach(&strides, shape)[0], strides };
        Self { walk, shape: Shape::from_slice(shape), size, is_flat }
    }

    pub(super) fn is_flat(&self) -> bool {
        self.is_flat
    }

    /// Whether it stays at one element.
    pub(super) fn is_fixed(&self) -> bool {
        self.walk.strides.iter().all(|&stride| stride == 0)
    }

    /// The position of a block's first element.
    pub(super) fn position(&self, block: &Block) -> usize {
        let terms =
            block.coordinates.iter().zip(&self.walk.strides[..]).map(|(&at, &stride)| at as isize * stride);
        self.walk.offset.wrapping_add_signed(terms.sum())
    }

    /// The bytes of a block's elements, if they are neighbours.
    pub(super) fn run_of(&self, block: &Block) -> Option<Range<usize>> {
        let last = self.shape.len() - 1;
        let is_in_a_row =
            self.walk.strides[last] == 1 && block.coordinates[last] + block.len <= self.shape[last];
        let start = if self.is_flat { block.first } else { is_in_a_row.then(|| self.position(block))? };
        Some(start * self.size..(start + block.len) * self.size)
    }

    /// Visits each part of a block that is in one row, with the position of its first element, and the stride from there.
    fn each_row(&self, block: &Block, visit: &mut dyn FnMut(Range<usize>, usize, isize)) {
        let strides = &self.walk.strides[..];
        let shape = &self.shape[..];
        let last = shape.len() - 1;
        let mut coordinates = block.coordinates.clone();
        let coordinates = &mut coordinates[..];
        let mut position = self.position(block) as isize;
        let mut done = 0;
        while done < block.len {
            let end = block.len.min(done + shape[last] - coordinates[last]);
            visit(done..end, position as usize, strides[last]);
            done = end;
            position -= std::mem::take(&mut coordinates[last]) as isize * strides[last];
            for axis in (0..last).rev() {
                coordinates[axis] += 1;
                position += strides[axis];
                if coordinates[axis] < shape[axis] {
                    break;
                }
                position -= std::mem::take(&mut coordinates[axis]) as isize * strides[axis];
            }
        }
    }

    /// Fills `out` with a block's elements. `from` is the span without its first `skipped` elements.
    pub(super) fn gather(&self, block: &Block, from: &[u8], skipped: usize, out: &mut [u8]) {
        let sized = [
            Self::gather_as::<1>,
            Self::gather_as::<2>,
            Self::gather_as::<4>,
            Self::gather_as::<8>,
            Self::gather_as::<16>,
        ];
        sized[self.size.ilog2() as usize](self, block, from, skipped, out);
    }

    fn gather_as<const SIZE: usize>(&self, block: &Block, from: &[u8], skipped: usize, out: &mut [u8]) {
        let from = from.as_chunks::<SIZE>().0;
        let out = out.as_chunks_mut::<SIZE>().0;
        self.each_row(block, &mut |part, position, stride| {
            let start = position - skipped;
            let out = &mut out[part];
            match stride {
                0 => out.fill(from[start]),
                1 => out.copy_from_slice(&from[start..][..out.len()]),
                _ => (0..).zip(out).for_each(|(at, out)| *out = from[start.wrapping_add_signed(at * stride)]),
            }
        });
    }

    /// The inverse of [`gather`](Self::gather), for a walk whose positions rise.
    pub(super) fn scatter(&self, block: &Block, values: &[u8], skipped: usize, to: &mut [u8]) {
        let sized = [
            Self::scatter_as::<1>,
            Self::scatter_as::<2>,
            Self::scatter_as::<4>,
            Self::scatter_as::<8>,
            Self::scatter_as::<16>,
        ];
        sized[self.size.ilog2() as usize](self, block, values, skipped, to);
    }

    fn scatter_as<const SIZE: usize>(&self, block: &Block, values: &[u8], skipped: usize, to: &mut [u8]) {
        let values = values.as_chunks::<SIZE>().0;
        let to = to.as_chunks_mut::<SIZE>().0;
        self.each_row(block, &mut |part, position, stride| {
            for (at, &value) in values[part].iter().enumerate() {
                to[position - skipped + at * stride as usize] = value;
            }
        });
    }

    /// Fills `out` with a block's positions, plus `first`.
    pub(super) fn count(&self, block: &Block, first: i64, out: &mut [i64]) {
        self.each_row(block, &mut |part, position, stride| {
            for (at, out) in (0..).zip(&mut out[part]) {
                *out = first + position as i64 + at * stride as i64;
            }
        });
    }
}

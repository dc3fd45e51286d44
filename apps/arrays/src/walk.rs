//! How the coordinates of a view lead to those of an array, and to positions in its memory.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::array::Shape;

/// A box: a range of coordinates along each axis.
pub(crate) type Region = SmallVec<[Range<usize>; 4]>;
/// An [`Along`] for each axis of an array.
pub(crate) type Mapping = SmallVec<[Along; 4]>;
pub(crate) type Strides = SmallVec<[isize; 4]>;
/// An axis, and the first coordinate after a boundary along it.
pub(crate) type Cut = (usize, usize);

/// One coordinate of an array, as `start + step * coordinates[axis]` of a view. With a `step` of 0, `axis` means nothing.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) struct Along {
    pub(crate) start: usize,
    pub(crate) step: isize,
    pub(crate) axis: usize,
}

impl Along {
    pub(crate) fn fixed(start: usize) -> Self {
        Self { start, step: 0, axis: 0 }
    }

    /// Follows `len` coordinates of the view's `axis`. The step of a single one is dropped, so that no product of steps overflows.
    pub(crate) fn new(start: usize, step: isize, axis: usize, len: usize) -> Self {
        if len > 1 { Self { start, step, axis } } else { Self::fixed(start) }
    }

    /// The same coordinate in terms of a view of the view.
    pub(crate) fn through(self, outer: &[Along]) -> Self {
        if self.step == 0 {
            return self;
        }
        let outer = outer[self.axis];
        Self { start: self.at(outer.start), step: self.step * outer.step, axis: outer.axis }
    }

    pub(crate) fn at(self, coordinate: usize) -> usize {
        self.start.wrapping_add_signed(self.step * coordinate as isize)
    }

    /// The first coordinate of the view that is beyond the boundary between `bound - 1` and `bound`. It may be negative. The step is not 0.
    pub(crate) fn crossing(self, bound: usize) -> isize {
        let distance = bound as isize - self.start as isize;
        if self.step > 0 {
            -(-distance).div_euclid(self.step)
        } else {
            (-distance).div_euclid(-self.step) + 1
        }
    }

    /// Where a boundary cuts a view of this shape, if it does.
    pub(crate) fn cut(self, bound: usize, shape: &[usize]) -> Option<Cut> {
        let at = (self.step != 0).then(|| self.crossing(bound))?;
        (0 < at && (at as usize) < shape[self.axis]).then_some((self.axis, at as usize))
    }
}

/// The mapping of a region's coordinates, which count from its corner, to those of the whole.
pub(crate) fn mapping_of(region: &Region) -> Mapping {
    region.iter().enumerate().map(|(axis, range)| Along::new(range.start, 1, axis, range.len())).collect()
}

pub(crate) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}

pub(crate) fn lens_of(region: &Region) -> Shape {
    region.iter().map(Range::len).collect()
}

/// The regions that some cuts make of a shape. The cuts are sorted, distinct and inside it.
pub(crate) fn regions(shape: &[usize], cuts: &[Cut]) -> Vec<Region> {
    let mut all = vec![whole(shape)];
    for along in cuts.chunk_by(|cut, next| cut.0 == next.0) {
        let axis = along[0].0;
        let bounds: Vec<_> =
            [0].into_iter().chain(along.iter().map(|cut| cut.1)).chain([shape[axis]]).collect();
        for region in std::mem::take(&mut all) {
            for pair in bounds.windows(2) {
                let mut part = region.clone();
                part[axis] = pair[0]..pair[1];
                all.push(part);
            }
        }
    }
    all
}

/// Positions of elements, as `offset` plus a stride for each step along an axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Walk {
    pub(crate) offset: usize,
    pub(crate) strides: Strides,
}

impl Walk {
    /// Through all of an array of this shape, in C order.
    pub(crate) fn packed(shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { offset: 0, strides }
    }

    /// That of a view with this many axes through an array of `shape`.
    pub(crate) fn of(mapping: &[Along], shape: &[usize], axes: usize) -> Self {
        let mut walk = Self { offset: 0, strides: smallvec![0; axes] };
        for (along, stride) in mapping.iter().zip(Self::packed(shape).strides) {
            walk.offset += along.start * stride as usize;
            if along.step != 0 {
                walk.strides[along.axis] = along.step * stride;
            }
        }
        walk
    }

    /// The same from other coordinates on.
    pub(crate) fn skipping(&self, coordinates: impl IntoIterator<Item = usize>) -> Self {
        let distance =
            coordinates.into_iter().zip(&self.strides).map(|(at, stride)| at as isize * stride).sum();
        Self { offset: self.offset.wrapping_add_signed(distance), strides: self.strides.clone() }
    }

    /// From the lowest position to the highest, in a box of these lengths that is not empty.
    pub(crate) fn span(&self, lens: &[usize]) -> Range<usize> {
        let [below, above] = reach(&self.strides, lens);
        self.offset - below..self.offset + above + 1
    }

    /// The lengths without what it repeats: 1 where its stride is 0.
    pub(crate) fn distinct(&self, lens: &[usize]) -> Shape {
        lens.iter().zip(&self.strides).map(|(&len, &stride)| if stride == 0 { 1 } else { len }).collect()
    }

    /// The number of positions that it visits.
    pub(crate) fn count(&self, lens: &[usize]) -> usize {
        self.distinct(lens).iter().product()
    }

    /// Whether the two visit the same positions in the same order.
    pub(crate) fn equals_within(&self, other: &Self, lens: &[usize]) -> bool {
        self.offset == other.offset
            && (0..lens.len()).all(|axis| lens[axis] == 1 || self.strides[axis] == other.strides[axis])
    }
}

/// How far below and above its first position a walk goes.
pub(crate) fn reach(strides: &[isize], lens: &[usize]) -> [usize; 2] {
    let mut reach = [0; 2];
    for (&stride, len) in strides.iter().zip(lens) {
        reach[usize::from(stride > 0)] += stride.unsigned_abs() * (len - 1);
    }
    reach
}

#[test]
fn a_boundary_cuts_a_view_where_its_coordinate_changes_sides() {
    for (start, step, bound) in (0..9)
        .flat_map(|start| [-3, -1, 1, 2].map(|step| (start, step)))
        .flat_map(|(start, step)| (0..12).map(move |bound| (start, step, bound)))
    {
        let len = if step > 0 { 4 } else { start / isize::unsigned_abs(step) + 1 };
        let along = Along::new(start, step, 0, len);
        let change = (1..len).find(|&at| (along.at(at) < bound) != (start < bound));
        assert_eq!(along.cut(bound, &[len]), change.map(|at| (0, at)), "{along:?} at {bound}");
    }
}

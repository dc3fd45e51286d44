//! A box of one shard's result in which every input is a single walk through memory of that shard.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::program::Routine;
use crate::DType;
use crate::array::Shape;
use crate::storage::Data;
use crate::walk::Walk;

/// `len` coordinates along an axis, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) start: usize,
    pub(crate) step: usize,
    pub(crate) len: usize,
}

pub(crate) type Runs = SmallVec<[Run; 4]>;

impl Run {
    pub(crate) fn of(range: Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }

    /// How many of its coordinates are below `bound`.
    pub(super) fn count_below(self, bound: usize) -> usize {
        bound.saturating_sub(self.start).div_ceil(self.step).min(self.len)
    }
}

pub(super) enum Source {
    Data(Data),
    /// The array that is being written, at the very positions that the piece writes.
    Output,
    /// Each element is its own position.
    Positions,
}

pub(super) struct Input {
    pub(super) source: Source,
    pub(super) walk: Walk,
}

pub(super) struct Piece {
    pub(super) routine: Arc<Routine>,
    /// Its coordinates in the shard's part of the result. None is empty.
    pub(super) runs: Runs,
    pub(super) inputs: SmallVec<[Input; 4]>,
}

impl Piece {
    /// One that passes on the elements of a walk through `data`.
    pub(super) fn copying(data: &Data, dtype: DType, walk: Walk, runs: Runs) -> Self {
        let inputs = smallvec![Input { source: Source::Data(data.clone()), walk }];
        Self { routine: Arc::new(Routine::identity(dtype)), runs, inputs }
    }

    /// One that passes on all of `data`.
    pub(super) fn whole(data: &Data, dtype: DType, shape: &[usize]) -> Self {
        Self::copying(data, dtype, Walk::packed(shape), runs_of(shape))
    }

    pub(super) fn lens(&self) -> Shape {
        self.runs.iter().map(|run| run.len).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len).product()
    }
}

/// All coordinates of a shape.
pub(super) fn runs_of(shape: &[usize]) -> Runs {
    shape.iter().map(|&len| Run::of(0..len)).collect()
}

/// The way of some runs through an array of this shape.
pub(super) fn walk_of(runs: &[Run], shape: &[usize]) -> Walk {
    let mut walk = Walk::packed(shape).skipping(runs.iter().map(|run| run.start));
    for (stride, run) in walk.strides.iter_mut().zip(runs) {
        *stride *= run.step as isize;
    }
    walk
}

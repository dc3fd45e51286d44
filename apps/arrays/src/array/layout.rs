//! Shapes, and their division among shards.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use wakeline_core::{Result, ensure};

pub(crate) type Shape = SmallVec<[usize; 4]>;

const MAX_AXES: usize = 32;
/// So that no count of bytes overflows.
const MAX_ELEMENTS: u64 = 1 << 48;

/// The number of elements, if the shape is within the limits.
pub(crate) fn count_of(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_AXES, "{} axes are more than the limit of {MAX_AXES}", shape.len());
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    ensure!(
        count.is_some_and(|count| count as u64 <= MAX_ELEMENTS),
        "an array of shape {} has more than the limit of 2⁴⁸ elements",
        Shown(shape)
    );
    Ok(shape.iter().product())
}

/// A shape as Python writes it.
pub(crate) struct Shown<'a, T>(pub(crate) &'a [T]);

impl<T: ToString> fmt::Display for Shown<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lens: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", lens.join(", "), if lens.len() == 1 { "," } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Layout {
    /// Every shard has all. It is the only one for a single shard, and for an array with no axes.
    Copied,
    /// Where each shard's rows start, and then their number.
    Rows(Arc<[usize]>),
}

impl Layout {
    pub(crate) fn of_rows(rows: impl IntoIterator<Item = usize>) -> Self {
        let mut bounds = vec![0];
        rows.into_iter().for_each(|rows| bounds.push(bounds[bounds.len() - 1] + rows));
        if bounds.len() == 2 { Self::Copied } else { Self::Rows(bounds.into()) }
    }

    /// Some weight is not zero.
    pub(crate) fn by_weights(rows: usize, weights: &[u64]) -> Self {
        let total = weights.iter().map(|&weight| u128::from(weight)).sum::<u128>();
        let mut before = 0;
        let bound = |weight: u128| (rows as u128 * weight).div_ceil(total) as usize;
        Self::of_rows(weights.iter().map(|&weight| {
            let start = bound(before);
            before += u128::from(weight);
            bound(before) - start
        }))
    }

    pub(crate) fn rows(&self, shard: usize, all: usize) -> Range<usize> {
        match self {
            Self::Copied => 0..all,
            Self::Rows(bounds) => bounds[shard]..bounds[shard + 1],
        }
    }

    /// A shard's positions in C order.
    pub(crate) fn elements(&self, shard: usize, shape: &[usize]) -> Range<usize> {
        let Some((&all, rest)) = shape.split_first() else { return 0..1 };
        let rows = self.rows(shard, all);
        let row = rest.iter().product::<usize>();
        rows.start * row..rows.end * row
    }

    /// The shape of a shard's part.
    pub(crate) fn local(&self, shard: usize, shape: &[usize]) -> Shape {
        let mut local = Shape::from_slice(shape);
        local.iter_mut().take(1).for_each(|rows| *rows = self.rows(shard, *rows).len());
        local
    }
}

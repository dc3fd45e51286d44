//! What stands between the brackets of NumPy's `a[...]`.

mod selection;

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

pub(crate) use selection::Selection;
use wakeline_core::{Error, Result, ensure};

use crate::array::Shape;
use crate::devices::{Arguments, Aspect};
use crate::expr::with;
use crate::{Array, DType, Expr, algorithms};

/// Makes the [`Index`]es of a slice, with NumPy's meaning. A step follows its range after `;`.
///
/// | NumPy | Here |
/// |---|---|
/// | `a[1:-1, 3]` | `a.slice(s![1..-1, 3])` |
/// | `a[::2, 5:1:-1]` | `a.slice(s![..;2, 5..1;-1])` |
/// | `a[..., None]` | `a.slice(s![Ellipsis, NewAxis])` |
/// | `a[rows, :]` | `a.slice(s![&rows, ..])` |
/// | `a[a > 0]` | `a.index(s![greater(&a, 0)]).await?` |
///
/// ```
/// use wakeline_arrays::math::greater;
/// use wakeline_arrays::{Array, s};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let devices = wakeline_arrays::Devices::new([wakeline_reference::open()?])?;
/// let a = Array::from_vec(&devices, &[4], vec![1f32, 2.0, 3.0, 4.0]).await?;
///
/// assert_eq!(a.slice(s![..;-2]).eval().await?.to_vec::<f32>().await?, [4.0, 2.0]);
/// assert_eq!(a.index(s![greater(&a, 2)]).await?.to_vec::<f32>().await?, [3.0, 4.0]);
/// # Ok(()) }) }
/// ```
#[macro_export]
macro_rules! s {
    ($($index:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let indices: [$crate::Index; _] = [$($crate::Index::from($index)$(.step_by($step))?),*];
        indices
    }};
}

/// An index that adds an axis of length 1: NumPy's `None`.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// An index for all the axes that the others leave: NumPy's `...`.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

/// One index of a slice, which [`s!`] makes from an integer, a range, [`NewAxis`], [`Ellipsis`], or an array of integers or booleans.
///
/// A negative integer counts from the end. An integer beyond the axis is an error, while a range is cut to it.
#[derive(Clone, Debug)]
pub struct Index(pub(crate) IndexKind);

#[derive(Clone, Debug)]
pub(crate) enum IndexKind {
    At(i128),
    Range {
        start: Option<i128>,
        end: Option<i128>,
        step: i128,
    },
    NewAxis,
    Ellipsis,
    Array(Expr),
    /// The positions in C order at which a mask of this shape is true.
    Found(Expr, Shape),
}

impl Index {
    /// NumPy's `start:end:step`, where each end may be left out.
    pub fn range(start: Option<isize>, end: Option<isize>, step: isize) -> Self {
        let [start, end] = [start, end].map(|bound| bound.map(|bound| bound as i128));
        Self(IndexKind::Range { start, end, step: step as i128 })
    }

    /// The same range with a step. With a negative one, it goes down from its start.
    #[must_use]
    pub fn step_by(self, step: isize) -> Self {
        Self(match self.0 {
            IndexKind::Range { start, end, .. } => IndexKind::Range { start, end, step: step as i128 },
            _ => {
                IndexKind::Array(Expr::of(Err(Error::InvalidArgument("only a range can have a step".into()))))
            }
        })
    }

    pub(crate) fn is_mask(&self) -> bool {
        matches!(&self.0, IndexKind::Array(array) if array.dtype() == Ok(DType::Bool) && array.devices().is_some())
    }

    pub(crate) fn describe(&self, arguments: &mut Arguments) {
        arguments.add(Aspect::Operations, std::mem::discriminant(&self.0));
        match &self.0 {
            IndexKind::At(at) => arguments.add(Aspect::Operations, at),
            IndexKind::Range { start, end, step } => arguments.add(Aspect::Operations, (start, end, step)),
            IndexKind::Array(array) | IndexKind::Found(array, _) => array.describe(arguments),
            IndexKind::NewAxis | IndexKind::Ellipsis => {}
        }
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Index {
            fn from(at: $integer) -> Self {
                Self(IndexKind::At(at as i128))
            }
        }

        impl From<Range<$integer>> for Index {
            fn from(range: Range<$integer>) -> Self {
                Self(IndexKind::Range { start: Some(range.start as i128), end: Some(range.end as i128), step: 1 })
            }
        }

        impl From<RangeFrom<$integer>> for Index {
            fn from(range: RangeFrom<$integer>) -> Self {
                Self(IndexKind::Range { start: Some(range.start as i128), end: None, step: 1 })
            }
        }

        impl From<RangeTo<$integer>> for Index {
            fn from(range: RangeTo<$integer>) -> Self {
                Self(IndexKind::Range { start: None, end: Some(range.end as i128), step: 1 })
            }
        }
    )*};
}
from_integers!(i32, i64, isize, usize);

macro_rules! from_others {
    ($($other:ty: $kind:expr,)*) => {$(
        impl From<$other> for Index {
            fn from(index: $other) -> Self {
                Self($kind(index))
            }
        }
    )*};
}
from_others! {
    RangeFull: |_| IndexKind::Range { start: None, end: None, step: 1 },
    NewAxis: |_| IndexKind::NewAxis,
    Ellipsis: |_| IndexKind::Ellipsis,
    Array: array_index,
    &Array: array_index,
    Expr: array_index,
    &Expr: array_index,
}

fn array_index(array: impl Into<Expr>) -> IndexKind {
    IndexKind::Array(array.into())
}

/// The coordinate that an integer stands for.
pub(crate) fn position_along(index: i128, axis: usize, len: usize) -> Result<usize> {
    let at = if index < 0 { index + len as i128 } else { index };
    ensure!(
        (0..len as i128).contains(&at),
        "index {index} is out of bounds for axis {axis} with length {len}"
    );
    Ok(at as usize)
}

/// Replaces each mask with the positions at which it is true.
pub(crate) async fn find_masks(indices: &mut [Index]) -> Result<()> {
    for index in indices.iter_mut().filter(|index| index.is_mask()) {
        let IndexKind::Array(mask) = &index.0 else { unreachable!("it is a mask") };
        let shape = Shape::from_slice(mask.shape()?);
        ensure!(!shape.is_empty(), "a mask needs at least one axis");
        let found = algorithms::positions_of(&mask.eval_agreed().await?).await?;
        index.0 = IndexKind::Found(found.into(), shape);
    }
    Ok(())
}

impl Expr {
    /// Some of its elements: NumPy's `a[...]`, with the indices of [`s!`]. A mask needs [`index`](Self::index).
    ///
    /// Integers, ranges and new axes make a view, which is fused into the kernel that reads it. With an array of integers, the
    /// elements are gathered, and `eval` waits to check the least and the greatest of those.
    pub fn slice(&self, indices: impl AsRef<[Index]>) -> Self {
        with([self.clone()], |[node]| {
            let selection = Selection::new(&node.shape, indices.as_ref())?;
            let Some(listed) = selection.listed(&node)? else { return selection.view_of(&node) };
            Ok(listed.gathered_from(&node))
        })
    }

    /// Evaluates a [`slice`](Self::slice) whose indices may include masks, which decide the shape of the result.
    pub async fn index(&self, indices: impl AsRef<[Index]>) -> Result<Array> {
        let mut indices = indices.as_ref().to_vec();
        self.check_call("index", |arguments| indices.iter().for_each(|index| index.describe(arguments)))
            .await?;
        find_masks(&mut indices).await?;
        self.slice(indices).eval_agreed().await?.apart_from_recordings().await
    }
}

impl Array {
    /// As [`Expr::slice`].
    pub fn slice(&self, indices: impl AsRef<[Index]>) -> Expr {
        Expr::from(self).slice(indices)
    }

    /// As [`Expr::index`].
    pub async fn index(&self, indices: impl AsRef<[Index]>) -> Result<Self> {
        Expr::from(self).index(indices).await
    }
}

//! Finds where the least or the greatest element is.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Queue, Result, View, ViewMut};

use crate::fold::Fold;
use crate::reduce::Folder;
use crate::scan::SegmentFolder;
use crate::{Counted, Operator};

/// The least or the greatest element, and its index. Of equal elements it is the first, and a NaN loses to a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Value, Pod, Zeroable)]
#[repr(C)]
pub struct Extremum {
    /// The element's index in the whole input, or [`NONE`](Self::NONE) if there were no elements.
    pub index: u64,
    bits: u64,
}

#[helper]
impl Extremum {
    /// The index of the extremum of nothing.
    pub const NONE: u64 = u64::MAX;

    /// The element. `T` must be the type that was searched.
    pub fn value<T: Number>(self) -> T {
        T::from_bits(self.bits.cast())
    }
}

/// Prefers the greater if `IS_MAX`. It holds the worst value only to have its type.
#[derive(Clone, Copy, Value)]
struct Prefer<T, const IS_MAX: bool>(T);

#[helper]
impl<T: Number, const IS_MAX: bool> Operator<Extremum> for Prefer<T, IS_MAX> {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = true;

    fn identity(self) -> Extremum {
        Extremum { index: Extremum::NONE, bits: self.0.to_bits().cast() }
    }

    #[allow(clippy::eq_op, reason = "a NaN differs from itself")]
    fn combine(self, first: Extremum, second: Extremum) -> Extremum {
        let a = first.value::<T>();
        let b = second.value::<T>();
        let is_tie = a == b || (a != a && b != b);
        let is_better = a != a || if IS_MAX { b > a } else { b < a };
        if if is_tie { second.index < first.index } else { is_better } { second } else { first }
    }
}

#[helper]
impl<T: Number, const IS_MAX: bool> Fold<T> for Prefer<T, IS_MAX> {
    type Output = Extremum;
    type Operator = Self;

    fn operator(self) -> Self {
        self
    }

    fn of_one(self, element: T, index: usize) -> Extremum {
        Extremum { index: index as u64, bits: element.to_bits().cast() }
    }
}

impl<T: Number, const IS_MAX: bool> Prefer<T, IS_MAX> {
    fn new() -> Self {
        Self(match (T::IS_FLOAT, IS_MAX) {
            (true, _) => f32::NAN.cast(),
            (false, true) => T::LEAST,
            (false, false) => T::GREATEST,
        })
    }
}

/// Finds the least element.
///
/// ```
/// use wakeline_algorithms::ArgMin;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![5u32, 2, 9, 2])?;
/// let mut result = device.alloc(1)?;
///
/// let mut arg_min = ArgMin::load(&device).await?;
/// arg_min.run(&queue, &x, &mut result)?;
///
/// let least = queue.download(&result)?.await?[0];
/// assert_eq!((least.index, least.value::<u32>()), (1, 2));
/// # Ok(()) }) }
/// ```
pub type ArgMin<T> = FindExtremum<T, false>;
/// Finds the greatest element.
pub type ArgMax<T> = FindExtremum<T, true>;
/// Finds the least element of each segment.
///
/// ```
/// use wakeline_algorithms::SegmentedArgMin;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![5u32, 2, 9, 7])?;
/// let offsets = queue.upload_new(vec![0u32, 2, 4])?;
/// let mut results = device.alloc(2)?;
///
/// let mut arg_min = SegmentedArgMin::load(&device).await?;
/// arg_min.run(&queue, &x, &offsets, &mut results)?;
///
/// let least = queue.download(&results)?.await?;
/// assert_eq!([least[0].index, least[1].index], [1, 3]);
/// # Ok(()) }) }
/// ```
pub type SegmentedArgMin<T> = SegmentedExtremum<T, false>;
/// Finds the greatest element of each segment.
pub type SegmentedArgMax<T> = SegmentedExtremum<T, true>;

/// [`ArgMin`] or [`ArgMax`].
pub struct FindExtremum<T: Number, const IS_MAX: bool>(Folder<T, Prefer<T, IS_MAX>>);

impl<T: Number, const IS_MAX: bool> FindExtremum<T, IS_MAX> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Folder::load(device).await.map(Self)
    }

    /// Writes the extremum of `x` to the one element of `result`.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<Counted<'a, View<'a, T>>>,
        result: impl Into<ViewMut<'a, Extremum>>,
    ) -> Result<Completion> {
        self.0.run(queue, Prefer::new(), x.into(), result.into())
    }
}

/// [`SegmentedArgMin`] or [`SegmentedArgMax`].
pub struct SegmentedExtremum<T: Number, const IS_MAX: bool>(SegmentFolder<T, Prefer<T, IS_MAX>>);

impl<T: Number, const IS_MAX: bool> SegmentedExtremum<T, IS_MAX> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        SegmentFolder::load(device).await.map(Self)
    }

    /// Writes the extremum of each segment of `x` to `results`. `offsets` is as for [`SegmentedReduce`](crate::SegmentedReduce).
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        offsets: impl Into<View<'a, u32>>,
        results: impl Into<ViewMut<'a, Extremum>>,
    ) -> Result<Completion> {
        self.0.run(queue, Prefer::new(), x.into(), offsets.into(), results.into())
    }
}

crate::opaque_debug!(FindExtremum[T: Number, const IS_MAX: bool][T, IS_MAX]);
crate::opaque_debug!(SegmentedExtremum[T: Number, const IS_MAX: bool][T, IS_MAX]);

//! What a scan computes.

use wakeline_core::Element;
use wakeline_core::lang::*;

/// The most words in a job's partial result.
pub(super) const MAX_WORDS: usize = 20;

/// A partial result in a buffer. It may have padding, which an element may not.
pub(super) type Words = [u32; MAX_WORDS];

/// A scan with two inputs and two outputs, of which it need not use all.
///
/// In each method, `at` is below `len`, and the buffers are those whose lengths the job's owner has checked for that length.
#[helper]
pub(super) trait Job: Value {
    type First: Value + Element;
    type Second: Value + Element;
    type FirstOut: Value + Element;
    type SecondOut: Value + Element;
    /// What it reads for one position.
    type Element: Value;
    /// What it combines.
    type Partial: Value;

    /// As [`Operator::IS_EXACT`](crate::Operator::IS_EXACT).
    const IS_EXACT: bool;
    /// Whether the partial result of one element is a `u32` of 0 or 1, and they are added.
    const IS_COUNT: bool = false;

    fn identity(self) -> Self::Partial;
    fn combine(self, earlier: Self::Partial, later: Self::Partial) -> Self::Partial;
    fn partial(self, element: Self::Element) -> Self::Partial;

    /// What `emit` gets, from the combination of the elements `before` one and of those `through` it.
    fn settle(self, before: Self::Partial, through: Self::Partial) -> Self::Partial;

    /// # Safety
    ///
    /// See the trait.
    unsafe fn fetch(
        self,
        at: usize,
        len: usize,
        inputs: (&[Self::First], &[Self::Second]),
        first_out: &[Relaxed<Self::FirstOut>],
    ) -> Self::Element;

    /// Writes what follows from the element at `at`, and from its `own` partial result, and from what `settle` gave.
    ///
    /// # Safety
    ///
    /// See the trait.
    unsafe fn emit(
        self,
        at: usize,
        element: Self::Element,
        own: Self::Partial,
        settled: Self::Partial,
        outputs: Outputs<'_, Self>,
    );

    /// Writes what follows from the combination of all `len` elements, and returns the count of its results.
    fn finish(self, len: usize, total: Self::Partial, first_out: &[Relaxed<Self::FirstOut>]) -> u32;
}

/// Combines partial results that start anew at the head of each segment. The number with each is zero if it covers no head.
#[helper]
pub(super) fn combine_within_segments<T: Value, O: crate::Operator<T>>(
    operator: O,
    earlier: T,
    later: (u32, T),
) -> T {
    operator.combine(if later.0 == 0 { earlier } else { operator.identity() }, later.1)
}

/// The two buffers that a job writes.
type Outputs<'a, J> = (&'a [Relaxed<<J as Job>::FirstOut>], &'a [Relaxed<<J as Job>::SecondOut>]);

//! Scans and reductions within segments. They are one scan over all elements, so they take as long for any mix of lengths.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Device, Element, Queue, Result, View, ViewMut, ensure};

use super::job::{Job, combine_within_segments};
use super::scanner::{Buffers, Scanner};
use crate::counted::check_countable;
use crate::fold::{Fold, Plain};
use crate::scratch::{Scratch, Target};
use crate::{Fill, Operator};

/// Fails the launch unless the offset at `at` suits segments that make up `len` elements. Says whether it does.
#[helper]
pub(crate) fn check_offset(offsets: &[u32], at: usize, len: usize) -> bool {
    let next = if at + 1 < offsets.len() { offsets[at + 1] as usize } else { len };
    let least = if at + 1 < offsets.len() { 0 } else { len };
    let offset = offsets[at] as usize;
    let is_valid = least <= offset && offset <= next && next <= len && (at > 0 || offset == 0);
    assert!(is_valid, "the offsets of segments must rise from 0 to the number of elements");
    is_valid
}

/// Gives the first element of each segment that segment's number plus one.
#[kernel]
fn mark_heads(item: Item, offsets: &[u32], heads: &[Relaxed<u32>]) {
    let segment = item.index();
    if check_offset(offsets, segment, heads.len())
        && segment + 1 < offsets.len()
        && offsets[segment] < offsets[segment + 1]
    {
        heads[offsets[segment] as usize].store(segment as u32 + 1);
    }
}

struct Heads {
    mark: mark_heads,
    heads: Scratch<u32>,
}

impl Heads {
    async fn load(device: &Device) -> Result<Self> {
        Ok(Self { mark: mark_heads::load(device).await?, heads: Scratch::default() })
    }

    fn mark(&mut self, queue: &Queue, offsets: View<'_, u32>, len: usize) -> Result<&Buffer<u32>> {
        check_countable("a segmented algorithm", len.max(offsets.len()))?;
        ensure!(!offsets.is_empty(), "there must be one more offset than there are segments");
        let heads = self.heads.sized(queue.device(), len)?;
        queue.zero(&mut *heads)?;
        self.mark.launch(queue, offsets.len(), offsets, &mut *heads)?;
        Ok(heads)
    }
}

/// What is written.
const TOTALS: u32 = 0;
const INCLUSIVE: u32 = 1;
const EXCLUSIVE: u32 = 2;

#[derive(Clone, Copy, Value)]
struct WithinSegments<T, F> {
    fold: F,
    results: u32,
    element: [T; 0],
}

#[helper]
impl<T: Value + Element, F: Fold<T>> Job for WithinSegments<T, F> {
    type First = T;
    type Second = u32;
    type FirstOut = F::Output;
    type SecondOut = u8;
    /// A partial result, and whether the element is its segment's last.
    type Element = ((u32, F::Output), bool);
    /// The mark of the latest head, and the combination since that.
    type Partial = (u32, F::Output);

    const IS_EXACT: bool = F::Operator::IS_EXACT;

    fn identity(self) -> Self::Partial {
        (0, self.fold.operator().identity())
    }

    fn combine(self, earlier: Self::Partial, later: Self::Partial) -> Self::Partial {
        (earlier.0.max(later.0), combine_within_segments(self.fold.operator(), earlier.1, later))
    }

    fn partial(self, element: Self::Element) -> Self::Partial {
        element.0
    }

    fn settle(self, before: Self::Partial, _through: Self::Partial) -> Self::Partial {
        before
    }

    unsafe fn fetch(
        self,
        at: usize,
        len: usize,
        (x, heads): (&[T], &[u32]),
        _out: &[Relaxed<F::Output>],
    ) -> Self::Element {
        // SAFETY: both have `len` elements.
        unsafe {
            let is_last = at + 1 == len || *heads.get_unchecked(at + 1) != 0;
            ((*heads.get_unchecked(at), self.fold.of_one(*x.get_unchecked(at), at)), is_last)
        }
    }

    unsafe fn emit(
        self,
        at: usize,
        (own, is_last): Self::Element,
        _own: Self::Partial,
        before: Self::Partial,
        (out, _): (&[Relaxed<F::Output>], &[Relaxed<u8>]),
    ) {
        let (head, mut result) = self.combine(before, own);
        if self.results == EXCLUSIVE {
            result = if own.0 == 0 { before.1 } else { self.fold.operator().identity() };
        }
        // With offsets that have failed their check, an element may be in no segment.
        let target = if self.results == TOTALS { (head - 1) as usize } else { at };
        if (is_last || self.results != TOTALS) && target < out.len() {
            out[target].store(result);
        }
    }

    fn finish(self, _len: usize, _total: Self::Partial, _out: &[Relaxed<F::Output>]) -> u32 {
        0
    }
}

/// Runs the job over `x`, whose heads have been marked.
fn scan_segments<'a, T: Value + Element, F: Fold<T>>(
    scanner: &mut Scanner<WithinSegments<T, F>>,
    queue: &Queue,
    job: WithinSegments<T, F>,
    (x, heads): (View<'a, T>, &'a Buffer<u32>),
    out: Target<'a, F::Output>,
) -> Result<Completion> {
    let buffers = Buffers {
        first: Some(x),
        second: Some(heads.into()),
        ..Buffers::new(x.len().min(heads.len()), None, out)
    };
    // SAFETY: both inputs have that many elements, and the job checks its writes.
    unsafe { scanner.run(queue, job, buffers) }
}

/// A segmented reduction with any [`Fold`].
pub(crate) struct SegmentFolder<T: Value + Element, F: Fold<T>> {
    heads: Heads,
    fill: Fill<F::Output>,
    scanner: Scanner<WithinSegments<T, F>>,
}

impl<T: Value + Element, F: Fold<T>> SegmentFolder<T, F> {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        Ok(Self {
            heads: Heads::load(device).await?,
            fill: Fill::load(device).await?,
            scanner: Scanner::load(device).await?,
        })
    }

    pub(crate) fn run(
        &mut self,
        queue: &Queue,
        fold: F,
        x: View<'_, T>,
        offsets: View<'_, u32>,
        mut results: ViewMut<'_, F::Output>,
    ) -> Result<Completion> {
        let segments = results.len();
        ensure!(
            offsets.len() == segments + 1,
            "{segments} segments need {} offsets, not {}",
            segments + 1,
            offsets.len()
        );
        let heads = self.heads.mark(queue, offsets, x.len())?;
        self.fill.run(queue, fold.operator().identity(), &mut results)?;
        let job = WithinSegments { fold, results: TOTALS, element: [] };
        scan_segments(&mut self.scanner, queue, job, (x, heads), Target::partly(results))
    }
}

/// Combines the elements of each segment into one.
///
/// Segment `i` is `offsets[i]..offsets[i + 1]`. The offsets start at 0, never decrease, and end at the number of elements, or else
/// the run fails.
///
/// ```
/// use wakeline_algorithms::{SegmentedReduce, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![1u32, 2, 4, 8])?;
/// let offsets = queue.upload_new(vec![0u32, 3, 3, 4])?;
/// let mut sums = device.alloc(3)?;
///
/// let mut reduce = SegmentedReduce::load(&device).await?;
/// reduce.run(&queue, Sum, &x, &offsets, &mut sums)?;
///
/// assert_eq!(*queue.download(&sums)?.await?, [7, 0, 8]);
/// # Ok(()) }) }
/// ```
pub struct SegmentedReduce<T: Value + Element, O: Operator<T>>(SegmentFolder<T, Plain<O>>);

impl<T: Value + Element, O: Operator<T>> SegmentedReduce<T, O> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        SegmentFolder::load(device).await.map(Self)
    }

    /// Writes the combination of each segment of `x` to `results`. That of an empty one is the operator's identity.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<View<'a, T>>,
        offsets: impl Into<View<'a, u32>>,
        results: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.run(queue, Plain(operator), x.into(), offsets.into(), results.into())
    }
}

/// A [`Scan`](crate::Scan) that starts anew in each segment. The offsets are as for [`SegmentedReduce`].
///
/// ```
/// use wakeline_algorithms::{SegmentedScan, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![1u32, 2, 4, 8])?;
/// let offsets = queue.upload_new(vec![0u32, 2, 4])?;
/// let mut sums = device.alloc(4)?;
///
/// let mut scan = SegmentedScan::load(&device).await?;
/// scan.inclusive(&queue, Sum, &x, &offsets, &mut sums)?;
///
/// assert_eq!(*queue.download(&sums)?.await?, [1, 3, 4, 12]);
/// # Ok(()) }) }
/// ```
pub struct SegmentedScan<T: Value + Element, O: Operator<T>> {
    heads: Heads,
    scanner: Scanner<WithinSegments<T, Plain<O>>>,
}

impl<T: Value + Element, O: Operator<T>> SegmentedScan<T, O> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Ok(Self { heads: Heads::load(device).await?, scanner: Scanner::load(device).await? })
    }

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        self.heads.heads = Scratch::default();
        self.scanner.free_scratch();
    }

    /// Gives each element of `out` the combination of its segment of `x` up to its own place.
    pub fn inclusive<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<View<'a, T>>,
        offsets: impl Into<View<'a, u32>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.run(
            queue,
            WithinSegments { fold: Plain(operator), results: INCLUSIVE, element: [] },
            x.into(),
            offsets.into(),
            out.into(),
        )
    }

    /// Gives each element of `out` the combination of its segment of `x` before its own place.
    pub fn exclusive<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<View<'a, T>>,
        offsets: impl Into<View<'a, u32>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.run(
            queue,
            WithinSegments { fold: Plain(operator), results: EXCLUSIVE, element: [] },
            x.into(),
            offsets.into(),
            out.into(),
        )
    }

    fn run(
        &mut self,
        queue: &Queue,
        job: WithinSegments<T, Plain<O>>,
        x: View<'_, T>,
        offsets: View<'_, u32>,
        out: ViewMut<'_, T>,
    ) -> Result<Completion> {
        ensure!(
            out.len() == x.len(),
            "a scan of {} elements cannot fill an output of {}",
            x.len(),
            out.len()
        );
        let heads = self.heads.mark(queue, offsets, x.len())?;
        scan_segments(&mut self.scanner, queue, job, (x, heads), Target::wholly(out))
    }
}

crate::opaque_debug!(SegmentedReduce[T: Value + Element, O: Operator<T>][T, O]);
crate::opaque_debug!(SegmentedScan[T: Value + Element, O: Operator<T>][T, O]);

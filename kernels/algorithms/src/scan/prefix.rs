//! Prefix sums, with any operator.

use futures::future::try_join;
use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Queue, Result, View, ViewMut, ensure};

use super::job::Job;
use super::scanner::{Buffers, Scanner};
use crate::scratch::Target;
use crate::{Counted, Operator};

#[derive(Clone, Copy, Value)]
struct Prefixes<T, O, const IN_PLACE: bool> {
    operator: O,
    is_inclusive: bool,
    has_total: bool,
    element: [T; 0],
}

#[helper]
impl<T: Value + Element, O: Operator<T>, const IN_PLACE: bool> Job for Prefixes<T, O, IN_PLACE> {
    type First = T;
    type Second = u8;
    type FirstOut = T;
    type SecondOut = u8;
    type Element = T;
    type Partial = T;

    const IS_EXACT: bool = O::IS_EXACT;

    fn identity(self) -> T {
        self.operator.identity()
    }

    fn combine(self, earlier: T, later: T) -> T {
        self.operator.combine(earlier, later)
    }

    fn partial(self, element: T) -> T {
        element
    }

    fn settle(self, before: T, through: T) -> T {
        if self.is_inclusive { through } else { before }
    }

    unsafe fn fetch(self, at: usize, _len: usize, (x, _): (&[T], &[u8]), out: &[Relaxed<T>]) -> T {
        // SAFETY: whichever is the input has an element at `at`.
        unsafe { if IN_PLACE { out.get_unchecked(at).load() } else { *x.get_unchecked(at) } }
    }

    unsafe fn emit(
        self,
        at: usize,
        _element: T,
        _own: T,
        prefix: T,
        (out, _): (&[Relaxed<T>], &[Relaxed<u8>]),
    ) {
        // SAFETY: the output is as long as the input.
        unsafe { out.get_unchecked(at) }.store(prefix);
    }

    fn finish(self, len: usize, total: T, out: &[Relaxed<T>]) -> u32 {
        if self.has_total && len < out.len() {
            out[len].store(total);
        }
        0
    }
}

/// Gives each element the combination of those before it, or of those up to it. Elements have at most 64 bytes.
///
/// ```
/// use wakeline_algorithms::{Scan, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let lengths = queue.upload_new(vec![2u32, 0, 3])?;
/// let mut offsets = device.alloc(4)?;
///
/// let mut scan = Scan::load(&device).await?;
/// scan.exclusive(&queue, Sum, &lengths, &mut offsets)?;
///
/// assert_eq!(*queue.download(&offsets)?.await?, [0, 2, 2, 5]);
/// # Ok(()) }) }
/// ```
pub struct Scan<T: Value + Element, O: Operator<T>> {
    apart: Scanner<Prefixes<T, O, false>>,
    in_place: Scanner<Prefixes<T, O, true>>,
}

impl<T: Value + Element, O: Operator<T>> Scan<T, O> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        let (apart, in_place) = try_join(Scanner::load(device), Scanner::load(device)).await?;
        Ok(Self { apart, in_place })
    }

    /// Sets `out[i]` to the combination of `x[..=i]`.
    pub fn inclusive<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<Counted<'a, View<'a, T>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.apart(queue, operator, true, x.into(), out.into())
    }

    /// Sets `out[i]` to the combination of `x[..i]`. If `out` is one longer than `x`, the total follows the last prefix, even for a
    /// [`Counted`] input. That turns the lengths of rows into their offsets.
    pub fn exclusive<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<Counted<'a, View<'a, T>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.apart(queue, operator, false, x.into(), out.into())
    }

    /// [`inclusive`](Self::inclusive), with the results in place of the elements.
    pub fn inclusive_in_place<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<Counted<'a, ViewMut<'a, T>>>,
    ) -> Result<Completion> {
        self.in_place(queue, operator, true, x.into())
    }

    /// [`exclusive`](Self::exclusive), with the results in place of the elements.
    pub fn exclusive_in_place<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<Counted<'a, ViewMut<'a, T>>>,
    ) -> Result<Completion> {
        self.in_place(queue, operator, false, x.into())
    }

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        self.apart.free_scratch();
        self.in_place.free_scratch();
    }

    fn apart<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        is_inclusive: bool,
        x: Counted<'a, View<'a, T>>,
        out: ViewMut<'a, T>,
    ) -> Result<Completion> {
        let len = x.view.len();
        let has_total = !is_inclusive && out.len() == len + 1;
        ensure!(
            out.len() == len || has_total,
            "a scan of {len} elements cannot fill an output of {}",
            out.len()
        );
        let job = Prefixes { operator, is_inclusive, has_total, element: [] };
        let out = Target { view: out, is_overwritten: x.is_whole() };
        // SAFETY: the output is at least as long as the input.
        unsafe {
            self.apart.run(queue, job, Buffers { first: Some(x.view), ..Buffers::new(len, x.count(), out) })
        }
    }

    fn in_place<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        is_inclusive: bool,
        x: Counted<'a, ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let job = Prefixes { operator, is_inclusive, has_total: false, element: [] };
        // SAFETY: the job uses only its output, which has this length.
        unsafe {
            self.in_place.run(queue, job, Buffers::new(x.view.len(), x.count(), Target::partly(x.view)))
        }
    }
}

crate::opaque_debug!(Scan[T: Value + Element, O: Operator<T>][T, O]);

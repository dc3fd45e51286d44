//! Keeps the elements that pass a test, in their order.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Queue, Result, View, ViewMut, ensure};

use super::job::Job;
use super::scanner::{Buffers, Scanner};
use crate::counted::check_countable;
use crate::scratch::Target;
use crate::{Counted, Predicate};

/// Which of the elements in the first input pass, perhaps by those in the second.
#[helper]
trait Choice<T: Value + Element>: Value {
    type Key: Value + Element;

    /// # Safety
    ///
    /// `keys` has an element at `at`, if the choice uses them.
    unsafe fn passes(self, element: T, keys: &[Self::Key], at: usize) -> bool;
}

#[derive(Clone, Copy, Value)]
struct ByElement<P>(P);

#[helper]
impl<T: Value + Element, P: Predicate<T>> Choice<T> for ByElement<P> {
    type Key = u8;

    unsafe fn passes(self, element: T, _keys: &[u8], _at: usize) -> bool {
        self.0.test(element)
    }
}

#[derive(Clone, Copy, Value)]
struct ByKey<K, P>(P, [K; 0]);

#[helper]
impl<T: Value + Element, K: Value + Element, P: Predicate<K>> Choice<T> for ByKey<K, P> {
    type Key = K;

    unsafe fn passes(self, _element: T, keys: &[K], at: usize) -> bool {
        // SAFETY: our caller vouches for the index.
        self.0.test(unsafe { *keys.get_unchecked(at) })
    }
}

#[derive(Clone, Copy, Value)]
struct Compaction<T, C, const KEEPS_REJECTED: bool>(C, [T; 0]);

#[helper]
impl<T: Value + Element, C: Choice<T>, const KEEPS_REJECTED: bool> Job for Compaction<T, C, KEEPS_REJECTED> {
    type First = T;
    type Second = C::Key;
    type FirstOut = T;
    type SecondOut = T;
    type Element = (T, bool);
    type Partial = u32;

    const IS_EXACT: bool = true;
    const IS_COUNT: bool = true;

    fn identity(self) -> u32 {
        0
    }

    fn combine(self, earlier: u32, later: u32) -> u32 {
        earlier + later
    }

    fn partial(self, (_, passes): (T, bool)) -> u32 {
        u32::from(passes)
    }

    fn settle(self, before: u32, _through: u32) -> u32 {
        before
    }

    unsafe fn fetch(
        self,
        at: usize,
        _len: usize,
        (x, keys): (&[T], &[C::Key]),
        _out: &[Relaxed<T>],
    ) -> (T, bool) {
        // SAFETY: the inputs have elements at `at`.
        unsafe {
            let element = *x.get_unchecked(at);
            (element, self.0.passes(element, keys, at))
        }
    }

    unsafe fn emit(
        self,
        at: usize,
        (element, _): (T, bool),
        own: u32,
        before: u32,
        (kept, rejected): (&[Relaxed<T>], &[Relaxed<T>]),
    ) {
        // It counts earlier elements, unless two recordings that share the scratch memory are replayed at once.
        let before = at.min(before as usize);
        // SAFETY: both places are at most `at`, and each output that is used is as long as the input.
        unsafe {
            if own != 0 {
                kept.get_unchecked(before).store(element);
            } else if KEEPS_REJECTED {
                rejected.get_unchecked(at - before).store(element);
            }
        }
    }

    fn finish(self, _len: usize, total: u32, _out: &[Relaxed<T>]) -> u32 {
        total
    }
}

/// Runs a compaction. `keys` is `None` unless the choice uses them, and `rejected` unless it `KEEPS_REJECTED`.
fn compact<'a, T: Value + Element, C: Choice<T>, const KEEPS_REJECTED: bool>(
    scanner: &mut Scanner<Compaction<T, C, KEEPS_REJECTED>>,
    queue: &Queue,
    choice: C,
    (x, keys): (Counted<'a, View<'a, T>>, Option<View<'a, C::Key>>),
    (kept, rejected): (ViewMut<'a, T>, Option<ViewMut<'a, T>>),
    count: ViewMut<'a, u32>,
) -> Result<Completion> {
    let len = x.view.len();
    check_countable("a selection", len)?;
    ensure!(keys.is_none_or(|keys| keys.len() == len), "a selection from {len} elements needs as many keys");
    for room in rejected.iter().chain([&kept]).map(ViewMut::len) {
        ensure!(
            room >= len,
            "a selection from {len} elements needs room for them all, and an output has {room}"
        );
    }
    let first = Some(x.view);
    let second_out = rejected.map(Target::partly);
    let count = Some(count);
    let buffers = Buffers {
        first,
        second: keys,
        second_out,
        count,
        ..Buffers::new(len, x.count(), Target::partly(kept))
    };
    // SAFETY: the lengths were checked above.
    unsafe { scanner.run(queue, Compaction(choice, []), buffers) }
}

/// Keeps the elements that pass a predicate, in their order.
///
/// ```
/// use wakeline_algorithms::{NonZero, Select};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![0u32, 7, 0, 5])?;
/// let mut kept = device.alloc(4)?;
/// let mut count = device.alloc(1)?;
///
/// let mut select = Select::load(&device).await?;
/// select.run(&queue, NonZero, &x, &mut kept, &mut count)?;
///
/// assert_eq!(*queue.download(&count)?.await?, [2]);
/// assert_eq!(*queue.download(kept.slice(..2)?)?.await?, [7, 5]);
/// # Ok(()) }) }
/// ```
pub struct Select<T: Value + Element, P: Predicate<T>>(Scanner<Compaction<T, ByElement<P>, false>>);

impl<T: Value + Element, P: Predicate<T>> Select<T, P> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Scanner::load(device).await.map(Self)
    }

    /// Writes the elements of `x` that pass to the start of `kept`, which has room for all, and their number to `count`.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        predicate: P,
        x: impl Into<Counted<'a, View<'a, T>>>,
        kept: impl Into<ViewMut<'a, T>>,
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        compact(&mut self.0, queue, ByElement(predicate), (x.into(), None), (kept.into(), None), count.into())
    }
}

/// Parts the elements that pass a predicate from the others, and keeps the order of both.
///
/// ```
/// use wakeline_algorithms::{NonZero, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![7u32, 0, 5])?;
/// let mut kept = device.alloc(3)?;
/// let mut rejected = queue.upload_new(vec![1u32; 3])?;
/// let mut count = device.alloc(1)?;
///
/// let mut partition = Partition::load(&device).await?;
/// partition.run(&queue, NonZero, &x, &mut kept, &mut rejected, &mut count)?;
///
/// assert_eq!(*queue.download(&count)?.await?, [2]);
/// assert_eq!(*queue.download(kept.slice(..2)?)?.await?, [7, 5]);
/// assert_eq!(*queue.download(rejected.slice(..1)?)?.await?, [0]);
/// # Ok(()) }) }
/// ```
pub struct Partition<T: Value + Element, P: Predicate<T>>(Scanner<Compaction<T, ByElement<P>, true>>);

impl<T: Value + Element, P: Predicate<T>> Partition<T, P> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Scanner::load(device).await.map(Self)
    }

    /// As [`Select::run`], and writes the other elements to the start of `rejected`, which has room for all too.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        predicate: P,
        x: impl Into<Counted<'a, View<'a, T>>>,
        kept: impl Into<ViewMut<'a, T>>,
        rejected: impl Into<ViewMut<'a, T>>,
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        compact(
            &mut self.0,
            queue,
            ByElement(predicate),
            (x.into(), None),
            (kept.into(), Some(rejected.into())),
            count.into(),
        )
    }
}

/// Keeps the elements whose keys in another buffer pass a predicate. With [`NonZero`](crate::NonZero), the keys are flags.
///
/// ```
/// use wakeline_algorithms::{NonZero, SelectBy};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let flags = queue.upload_new(vec![1u32, 0, 1])?;
/// let x = queue.upload_new(vec![10u32, 20, 30])?;
/// let mut kept = device.alloc(3)?;
/// let mut count = device.alloc(1)?;
///
/// let mut select = SelectBy::load(&device).await?;
/// select.run(&queue, NonZero, &flags, &x, &mut kept, &mut count)?;
///
/// assert_eq!(*queue.download(&count)?.await?, [2]);
/// assert_eq!(*queue.download(kept.slice(..2)?)?.await?, [10, 30]);
/// # Ok(()) }) }
/// ```
pub struct SelectBy<T: Value + Element, K: Value + Element, P: Predicate<K>>(
    Scanner<Compaction<T, ByKey<K, P>, false>>,
);

impl<T: Value + Element, K: Value + Element, P: Predicate<K>> SelectBy<T, K, P> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Scanner::load(device).await.map(Self)
    }

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        self.0.free_scratch();
    }

    /// As [`Select::run`], with a key for each element of `x`.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        predicate: P,
        keys: impl Into<View<'a, K>>,
        x: impl Into<Counted<'a, View<'a, T>>>,
        kept: impl Into<ViewMut<'a, T>>,
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        compact(
            &mut self.0,
            queue,
            ByKey(predicate, []),
            (x.into(), Some(keys.into())),
            (kept.into(), None),
            count.into(),
        )
    }
}

crate::opaque_debug!(Select[T: Value + Element, P: Predicate<T>][T, P]);
crate::opaque_debug!(SelectBy[T: Value + Element, K: Value + Element, P: Predicate<K>][T, K, P]);
crate::opaque_debug!(Partition[T: Value + Element, P: Predicate<T>][T, P]);

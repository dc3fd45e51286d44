//! Inputs whose length may be on the device.

use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Element, Result, View, ViewMut, ensure};

use crate::scratch::Nothing;

/// The first `count` elements of a buffer, where `count` lies on the device. A plain buffer converts into all its elements.
///
/// A count above the buffer's length stands for that length. Elements of an output beyond the count stay as they were.
///
/// ```
/// use wakeline_algorithms::{Counted, Reduce, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![1u32, 2, 4, 8])?;
/// let count = queue.upload_new(vec![3u32])?; // or what a `Select` wrote
/// let mut total = device.alloc(1)?;
///
/// let mut reduce = Reduce::load(&device).await?;
/// reduce.run(&queue, Sum, Counted::new(&x, &count), &mut total)?;
///
/// assert_eq!(*queue.download(&total)?.await?, [7]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Counted<'a, V> {
    pub(crate) view: V,
    count: Option<View<'a, u32>>,
}

impl<'a, T: Element> Counted<'a, View<'a, T>> {
    /// Elements to read. `count` has one element.
    pub fn new(elements: impl Into<View<'a, T>>, count: impl Into<View<'a, u32>>) -> Self {
        Self { view: elements.into(), count: Some(count.into()) }
    }
}

impl<'a, T: Element> Counted<'a, ViewMut<'a, T>> {
    /// Elements to change in place. `count` has one element.
    pub fn new_mut(elements: impl Into<ViewMut<'a, T>>, count: impl Into<View<'a, u32>>) -> Self {
        Self { view: elements.into(), count: Some(count.into()) }
    }
}

impl<'a, V> Counted<'a, V> {
    pub(crate) fn is_whole(&self) -> bool {
        self.count.is_none()
    }

    pub(crate) fn count(&self) -> Option<View<'a, u32>> {
        self.count
    }

    /// What a kernel passes to [`counted_len`].
    pub(crate) fn limit(&self, nothing: &'a Nothing) -> Result<View<'a, u32>> {
        limit(self.count, nothing)
    }
}

pub(crate) fn limit<'a>(count: Option<View<'a, u32>>, nothing: &'a Nothing) -> Result<View<'a, u32>> {
    let Some(count) = count else { return nothing.input() };
    check_count(count.len()).map(|()| count)
}

pub(crate) fn check_count(len: usize) -> Result<()> {
    ensure!(len == 1, "a count is a buffer of one element, not of {len}");
    Ok(())
}

/// Refuses more elements than a `u32` can count.
pub(crate) fn check_countable(what: &str, len: usize) -> Result<()> {
    ensure!(len <= u32::MAX as usize, "{what} takes at most {} elements, not {len}", u32::MAX);
    Ok(())
}

/// The length of an input with `room` elements. `limit` is its count, or empty.
#[helper]
pub(crate) fn counted_len(room: usize, limit: &[u32]) -> usize {
    let mut len = room;
    for &count in limit {
        len = len.min(count as usize);
    }
    len
}

macro_rules! whole {
    ($($from:ty => $view:ident),*) => {$(
        impl<'a, T: Element> From<$from> for Counted<'a, $view<'a, T>> {
            fn from(elements: $from) -> Self {
                Self { view: elements.into(), count: None }
            }
        }
    )*};
}
whole!(View<'a, T> => View, &'a Buffer<T> => View, ViewMut<'a, T> => ViewMut, &'a mut Buffer<T> => ViewMut);

//! Binary search, in the order that an ascending [`Sort`](crate::Sort) gives.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Output, Queue, Result, View, ViewMut, ensure};

use crate::Counted;
use crate::counted::{check_countable, counted_len};
use crate::order::order_bits;
use crate::scratch::Nothing;

/// The number of elements of `sorted` that are below `key`, or not above it if `counts_equal`. No branch depends on the data.
#[helper]
fn bound<T: Number>(sorted: &[T], key: T, counts_equal: bool) -> usize {
    let key = order_bits(key);
    let mut start = 0;
    let mut len = sorted.len();
    while len > 0 {
        let half = len / 2;
        // SAFETY: `start + len` never passes the length, and `half` is below `len`.
        let middle = order_bits(unsafe { *sorted.get_unchecked(start + half) });
        start += if (middle < key) | (counts_equal & (middle == key)) { len - half } else { 0 };
        len = half;
    }
    start
}

/// The number of elements of `sorted` that are below `key`. Kernels can call it.
#[helper]
pub fn lower_bound<T: Number>(sorted: &[T], key: T) -> usize {
    bound(sorted, key, false)
}

/// The number of elements of `sorted` that are not above `key`. Kernels can call it.
#[helper]
pub fn upper_bound<T: Number>(sorted: &[T], key: T) -> usize {
    bound(sorted, key, true)
}

#[kernel]
fn search<T: Number>(
    _: Item,
    is_upper: bool,
    sorted: &[T],
    limit: &[u32],
    #[each] key: &T,
    #[each] place: &mut u32,
) {
    *place = bound(&sorted[..counted_len(sorted.len(), limit)], *key, is_upper) as u32;
}

/// Finds where each of many keys belongs in a buffer that is sorted in ascending order.
///
/// ```
/// use wakeline_algorithms::Search;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let sorted = queue.upload_new(vec![10u32, 20, 20, 30])?;
/// let keys = queue.upload_new(vec![20u32, 5, 99])?;
/// let mut places = device.alloc(3)?;
///
/// let search = Search::load(&device).await?;
/// search.lower_bounds(&queue, &sorted, &keys, &mut places)?;
///
/// assert_eq!(*queue.download(&places)?.await?, [1, 0, 4]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Search<T: Number> {
    kernel: search<T>,
    nothing: Nothing,
}

impl<T: Number> Search<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Ok(Self { kernel: search::load(device).await?, nothing: Nothing::new(device)? })
    }

    /// Writes the [`lower_bound`] of each of `keys` to `places`.
    pub fn lower_bounds<'a>(
        &self,
        queue: &Queue,
        sorted: impl Into<Counted<'a, View<'a, T>>>,
        keys: impl Into<View<'a, T>>,
        places: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        self.run(queue, false, sorted.into(), keys.into(), places.into())
    }

    /// Writes the [`upper_bound`] of each of `keys` to `places`.
    pub fn upper_bounds<'a>(
        &self,
        queue: &Queue,
        sorted: impl Into<Counted<'a, View<'a, T>>>,
        keys: impl Into<View<'a, T>>,
        places: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        self.run(queue, true, sorted.into(), keys.into(), places.into())
    }

    fn run(
        &self,
        queue: &Queue,
        is_upper: bool,
        sorted: Counted<'_, View<'_, T>>,
        keys: View<'_, T>,
        places: ViewMut<'_, u32>,
    ) -> Result<Completion> {
        check_countable("a search", sorted.view.len())?;
        ensure!(places.len() == keys.len(), "{} keys need as many places, not {}", keys.len(), places.len());
        self.kernel.launch(
            queue,
            is_upper,
            sorted.view,
            sorted.limit(&self.nothing)?,
            keys,
            Output::overwrite(places),
        )
    }
}

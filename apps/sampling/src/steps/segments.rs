//! Lists that are divided into consecutive segments, such as one for each batch.

use std::sync::Arc;

use futures::FutureExt;
use wakeline_algorithms::Operator;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Output, Queue, Result, View};

use super::{Worker, check_len};

/// Where each segment starts, and then their total. Kernels read them on the device, so the host need not know them.
#[derive(Clone)]
pub(crate) struct Bounds {
    pub(crate) on_device: Arc<Buffer<u32>>,
    /// The most that the total can be. If the host knows the bounds, it is the total.
    pub(crate) room: usize,
    pub(crate) on_host: Option<Vec<usize>>,
}

impl Bounds {
    pub(crate) fn upload(w: &Worker, bounds: Vec<usize>) -> Result<Self> {
        let room = total_on_host(&bounds);
        check_len(room)?;
        Ok(Self { on_device: w.table(bounds.iter().copied())?.into(), room, on_host: Some(bounds) })
    }

    pub(crate) fn empty(w: &Worker, segments: usize) -> Result<Self> {
        let on_device = w.queue().alloc(segments + 1)?.into();
        Ok(Self { on_device, room: 0, on_host: Some(vec![0; segments + 1]) })
    }

    /// The bounds of segments that are each as long as one of these and one of `other` together.
    pub(crate) async fn plus(&self, w: &Worker, other: &Self) -> Result<Self> {
        if self.room == 0 || other.room == 0 {
            return Ok(if self.room == 0 { other } else { self }.clone());
        }
        // SAFETY: the launch fills it.
        let mut sums = unsafe { w.output(self.on_device.len()) }?;
        let kernel = w.cached(add_bounds::load(w.device())).await?;
        kernel.launch(w.queue(), &*self.on_device, &*other.on_device, Output::overwrite(&mut sums))?;
        let both = self.on_host.as_ref().zip(other.on_host.as_ref());
        let on_host =
            both.map(|(own, theirs)| own.iter().zip(theirs).map(|(own, theirs)| own + theirs).collect());
        Ok(Self { on_device: sums.into(), room: self.room + other.room, on_host })
    }

    /// Submits their download, unless the host knows them.
    pub(crate) fn fetch(&self, queue: &Queue) -> Result<impl Future<Output = Result<Vec<usize>>> + use<>> {
        if let Some(known) = self.on_host.clone() {
            return Ok(std::future::ready(Ok(known)).left_future());
        }
        let download = queue.download(&*self.on_device)?;
        Ok(download.map(|bounds| Ok(bounds?.iter().map(|&bound| bound as usize).collect())).right_future())
    }
}

#[kernel]
pub(crate) fn add_bounds(_: Item, #[each] left: &u32, #[each] right: &u32, #[each] sum: &mut u32) {
    *sum = *left + *right;
}

/// Consecutive runs of a buffer, which may go on after them with anything.
pub(crate) struct Segmented<T> {
    pub(crate) items: Buffer<T>,
    pub(crate) bounds: Bounds,
}

impl<T: Element> Segmented<T> {
    pub(crate) fn empty(w: &Worker, segments: usize) -> Result<Self> {
        Ok(Self { items: w.device().alloc(0)?, bounds: Bounds::empty(w, segments)? })
    }

    /// All the room.
    pub(crate) fn view(&self) -> Result<View<'_, T>> {
        self.items.slice(..self.bounds.room)
    }
}

/// Adds, and stops at a limit that no operand is above.
#[derive(Clone, Copy, Debug, Value)]
pub(super) struct SumUpTo(u32);

#[helper]
impl Operator<u32> for SumUpTo {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = true;

    fn identity(self) -> u32 {
        0
    }

    fn combine(self, earlier: u32, later: u32) -> u32 {
        earlier.saturating_add(later).min(self.0)
    }
}

/// How a step learns the size of its output.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    /// The host waits for the size.
    Exact,
    /// The output has room for this many elements, and is cut off there. A total that reaches it means that some may be missing.
    UpTo(usize),
}

impl Room {
    pub(crate) fn limit(self) -> u32 {
        match self {
            Self::Exact => u32::MAX,
            Self::UpTo(room) => room as u32,
        }
    }
}

impl Worker {
    /// Lays runs of these lengths end to end. It returns where each starts with their total, and a future of the same for each of
    /// the `segments` of `lens`. No length is above the room, and any after the segments are 0.
    pub(crate) fn offsets(
        &self,
        lens: &Buffer<u32>,
        segments: &Bounds,
        room: Room,
    ) -> Result<(Buffer<u32>, impl Future<Output = Result<Bounds>> + use<>)> {
        // SAFETY: the scan writes all of it.
        let mut starts = unsafe { self.output(lens.len() + 1) }?;
        let mut scan = self.scan.lock();
        scan.exclusive(self.queue(), SumUpTo(room.limit()), lens, &mut starts)?;
        // The next length will differ, so the scratch would only hold memory.
        scan.free_scratch();

        let on_device = self.rows(&*segments.on_device, &starts, 1)?.into();
        let bounds = Bounds { on_device, room: room.limit() as usize, on_host: None };
        let fetched = matches!(room, Room::Exact).then(|| bounds.fetch(self.queue())).transpose()?;
        Ok((starts, async move {
            let Some(fetched) = fetched else { return Ok(bounds) };
            let known = fetched.await?;
            let room = total_on_host(&known);
            check_len(room)?;
            Ok(Bounds { room, on_host: Some(known), ..bounds })
        }))
    }
}

/// The total of some [`Bounds`].
#[helper]
pub(crate) fn total_of(bounds: &[u32]) -> u32 {
    bounds[bounds.len() - 1]
}

/// The last segment that starts at or before `at`. `bounds` rise from 0, and end with the total.
///
/// Each edge makes this search, so it counts in 32 bits, where `upper_bound` counts in 64.
#[helper]
pub(crate) fn segment_of(bounds: &[u32], at: u32) -> usize {
    let mut low = 0u32;
    let mut count = bounds.len().saturating_sub(1) as u32;
    while count > 1 {
        let half = count / 2;
        // SAFETY: `low + count` never passes the length, and `half` is below `count`.
        if unsafe { *bounds.get_unchecked((low + half) as usize) } <= at {
            low += half;
        }
        count -= half;
    }
    low as usize
}

/// Where each of these runs starts, and then their total.
pub(crate) fn bounds_of(lens: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut bounds = vec![0];
    lens.into_iter().for_each(|len| bounds.push(bounds[bounds.len() - 1] + len));
    bounds
}

pub(crate) fn lens_of(bounds: &[usize]) -> Vec<usize> {
    bounds.windows(2).map(|run| run[1] - run[0]).collect()
}

pub(crate) fn total_on_host(bounds: &[usize]) -> usize {
    bounds[bounds.len() - 1]
}

//! The general steps on a device that sampling and gathering are made of.

mod narrow;
mod numbering;
mod route;
mod segments;

use std::any::{Any, TypeId};
use std::collections::HashMap;

use futures::FutureExt;
use parking_lot::Mutex;
use wakeline_algorithms::{Gather, Scan};
use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Device, Element, Kernel, Preload, Queue, Result, View, ensure};

pub(crate) use numbering::Key;
use segments::SumUpTo;
pub(crate) use segments::{
    Bounds, Room, Segmented, add_bounds, bounds_of, lens_of, segment_of, total_of, total_on_host,
};

/// The most elements in one step. A hash table has twice as many slots, which 32 bits must reach.
pub(crate) const MAX_ITEMS: usize = (1 << 31) - 2;

/// The kernels of all steps, with keys of one type.
pub(crate) fn kernels<K: Key>() -> [Result<Kernel>; 7] {
    [
        narrow::narrow::definition(),
        numbering::insert_keys::<K>::definition(),
        numbering::presume_new::definition(),
        numbering::number_keys::<K>::definition(),
        route::fill_bins::definition(),
        route::join_bins::definition(),
        add_bounds::definition(),
    ]
}

/// Adds what a [`Worker`] loads, and the steps of a sampler on this many ranks.
pub(crate) fn preload<K: Key>(preload: Preload, ranks: usize) -> Preload {
    let preload = preload
        .with(Scan::<u32, SumUpTo>::load)
        .with(Gather::<u32>::load)
        .with(numbering::presume_new::load)
        .with(numbering::insert_keys::<K>::load)
        .with(numbering::number_keys::<K>::load)
        .with(add_bounds::load);
    if ranks == 1 { preload } else { preload.with(route::fill_bins::load).with(route::join_bins::load) }
}

/// One pipeline's communicator, queue and kernels.
#[derive(Debug)]
pub(crate) struct Worker {
    pub(crate) comm: Communicator,
    queue: Queue,
    /// It gives zeros for a row that does not exist.
    pub(crate) gather: Gather<u32>,
    scan: Mutex<Scan<u32, SumUpTo>>,
    kernels: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
}

impl Worker {
    /// A collective.
    pub(crate) async fn new(comm: &Communicator, queue: Queue) -> Result<Self> {
        let device = comm.device();
        let comm = comm.duplicate().await?;
        Ok(Self {
            comm,
            queue,
            gather: Gather::load(device).await?.or_zeros(),
            scan: Mutex::new(Scan::load(device).await?),
            kernels: Mutex::default(),
        })
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(crate) fn device(&self) -> &Device {
        self.queue().device()
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.comm.size() == 1
    }

    /// The kernel of this type. Only the first call runs `load`, so a job compiles just the kernels that it uses.
    pub(crate) async fn cached<K: Any + Clone + Send>(
        &self,
        load: impl Future<Output = Result<K>> + Send,
    ) -> Result<K> {
        if let Some(kernel) = self.kernels.lock().get(&TypeId::of::<K>()).and_then(|any| any.downcast_ref()) {
            return Ok(K::clone(kernel));
        }
        let kernel = load.boxed().await?;
        self.kernels.lock().insert(TypeId::of::<K>(), Box::new(kernel.clone()));
        Ok(kernel)
    }

    /// # Safety
    ///
    /// No work reads an element before other work has written it.
    pub(crate) unsafe fn output<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.device().alloc_uninit(len) }
    }

    /// A new buffer with the same elements.
    pub(crate) fn copy_of<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        // SAFETY: the upload fills it.
        let mut copy = unsafe { self.output(values.len()) }?;
        self.queue().upload_slice(values, &mut copy)?;
        Ok(copy)
    }

    /// Each must fit 32 bits.
    pub(crate) fn table(&self, numbers: impl IntoIterator<Item = usize>) -> Result<Buffer<u32>> {
        self.queue().upload_new(numbers.into_iter().map(|number| number as u32).collect::<Vec<_>>())
    }

    /// A new buffer of the listed rows of `x`.
    pub(crate) fn rows<'a, T: Element>(
        &self,
        rows: impl Into<View<'a, u32>>,
        x: impl Into<View<'a, T>>,
        width: usize,
    ) -> Result<Buffer<T>> {
        let rows = rows.into();
        // SAFETY: the next line writes all of it.
        let mut out = unsafe { self.output(rows.len().saturating_mul(width)) }?;
        self.gather.rows(self.queue(), x.into(), width, rows, &mut out).map(|_| out)
    }

    /// Sends `sent[r]` rows to each rank `r` in turn, and returns the `received[r]` that come from each. It is a collective.
    pub(crate) fn exchange<T: Element>(
        &self,
        rows: &Buffer<T>,
        width: usize,
        sent: &[usize],
        received: &[usize],
    ) -> Result<Buffer<T>> {
        let [sent, received] =
            [sent, received].map(|counts| counts.iter().map(|count| count * width).collect::<Vec<_>>());
        // SAFETY: the messages fill it, or else poison it.
        let mut out = unsafe { self.output(received.iter().sum()) }?;
        self.comm.all_to_all_v(rows, &sent, &mut out, &received).map(|_| out)
    }
}

pub(crate) fn check_len(len: usize) -> Result<()> {
    ensure!(
        len <= MAX_ITEMS,
        "one rank cannot take more than {MAX_ITEMS} nodes, edges or rows in one step: use smaller batches or fanouts"
    );
    Ok(())
}

//! The algorithms and kernels that the steps of a build share, and how much they take on at a time.

use wakeline_algorithms::{EvenBins, Histogram, Iota, Max, Reduce, Search};
use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Device, DeviceKind, Element, Queue, Result, Space, View};

use super::numbering::narrow_ids;
use super::records::{make_keys, make_records};
use super::rows::{find_disorder, place_rows, write_rows};
use super::sorter::Sorter;
use crate::steps::{Worker, lens_of};

/// A CPU sorts faster in blocks that its cache holds. A GPU's launches and waits are small beside 2²⁴ edges.
const MAX_CPU_PIECE: u64 = 1 << 20;
const MAX_GPU_PIECE: u64 = 1 << 24;
const MIN_PIECE: u64 = 256;
/// About the most memory that an edge takes while its block is sorted.
const WORK_BYTES_AN_EDGE: u64 = 128;
/// The work takes one part in this many of the device's memory.
const WORK_SHARE: u64 = 16;

/// The bytes that a device has, or may use.
pub(super) fn room_of(device: &Device) -> u64 {
    let memory = Some(device.info().capabilities.memory_bytes).filter(|&bytes| bytes > 0);
    memory.unwrap_or(u64::MAX).min(device.budget(Space::Device).unwrap_or(u64::MAX))
}

/// The edges in a piece.
pub(super) fn piece_len_of(device: &Device) -> usize {
    let most = if device.info().kind == DeviceKind::Cpu { MAX_CPU_PIECE } else { MAX_GPU_PIECE };
    (room_of(device) / WORK_SHARE / WORK_BYTES_AN_EDGE).clamp(MIN_PIECE, most) as usize
}

/// The bits that a sort must compare, if no key is above `greatest`.
pub(super) fn bits_for(greatest: u64) -> u32 {
    greatest.max(1).ilog2() + 1
}

pub(super) struct Toolkit {
    pub(super) worker: Worker,
    pub(super) piece_len: usize,
    pub(super) sorter: Sorter,
    pub(super) histogram: Histogram<u32, EvenBins<u32>>,
    max: Reduce<u64, Max>,
    search: Search<u64>,
    iota: Iota<u64>,
    pub(super) narrow_ids: narrow_ids,
    pub(super) make_records: make_records,
    pub(super) make_keys: make_keys,
    pub(super) find_disorder: find_disorder,
    pub(super) write_rows: write_rows,
    pub(super) place_rows: place_rows,
}

impl Toolkit {
    /// A collective.
    pub(super) async fn load(comm: &Communicator) -> Result<Self> {
        let device = comm.device();
        let piece_len = piece_len_of(device);
        device
            .preload()
            .with(async move |device| Sorter::load(device, piece_len).await)
            .with(Histogram::<u32, EvenBins<u32>>::load)
            .with(Reduce::<u64, Max>::load)
            .with(Search::<u64>::load)
            .with(Iota::<u64>::load)
            .with(narrow_ids::load)
            .with(make_records::load)
            .with(make_keys::load)
            .with(find_disorder::load)
            .with(write_rows::load)
            .with(place_rows::load)
            .await;
        Ok(Self {
            worker: Worker::new(comm, device.queue()?.named("graph")).await?,
            piece_len,
            sorter: Sorter::load(device, piece_len).await?,
            histogram: Histogram::load(device).await?,
            max: Reduce::load(device).await?,
            search: Search::load(device).await?,
            iota: Iota::load(device).await?,
            narrow_ids: narrow_ids::load(device).await?,
            make_records: make_records::load(device).await?,
            make_keys: make_keys::load(device).await?,
            find_disorder: find_disorder::load(device).await?,
            write_rows: write_rows::load(device).await?,
            place_rows: place_rows::load(device).await?,
        })
    }

    pub(super) fn queue(&self) -> &Queue {
        self.worker.queue()
    }

    /// A new buffer on the device with the same elements.
    pub(super) fn copy_of<T: Element>(&self, from: View<'_, T>) -> Result<Buffer<T>> {
        // SAFETY: the copy fills it.
        let mut copy = unsafe { self.queue().alloc_uninit(from.len()) }?;
        self.queue().copy(from, &mut copy)?;
        Ok(copy)
    }

    /// `len` numbers from `start` on, `step` apart.
    pub(super) fn sequence(&self, start: u64, step: u64, len: usize) -> Result<Buffer<u64>> {
        let mut numbers = self.queue().alloc(len)?;
        self.iota.run(self.queue(), start, step, &mut numbers)?;
        Ok(numbers)
    }

    /// The greatest of some words, or 0.
    pub(super) async fn greatest(&mut self, words: &Buffer<u64>) -> Result<u64> {
        let queue = self.worker.queue();
        let mut greatest = queue.alloc(1)?;
        self.max.run(queue, Max, words, &mut greatest)?;
        Ok(queue.download(&greatest)?.await?[0])
    }

    /// The first and the last of some words, if there are any.
    pub(super) async fn extremes(&self, sorted: &Buffer<u64>) -> Result<Option<[u64; 2]>> {
        let Some(last) = sorted.len().checked_sub(1) else { return Ok(None) };
        let ends = self.worker.rows(&self.worker.table([0, last])?, sorted, 1)?;
        let ends = self.queue().download(&ends)?.await?;
        Ok(Some([ends[0], ends[1]]))
    }

    /// For each of `keys`, how many of the `sorted` words are below it.
    pub(super) fn lower_bounds(&self, sorted: &Buffer<u64>, keys: &Buffer<u64>) -> Result<Buffer<u32>> {
        let mut places = self.queue().alloc(keys.len())?;
        self.search.lower_bounds(self.queue(), sorted, keys, &mut places)?;
        Ok(places)
    }

    /// The lengths of the runs of `sorted` that start at these keys. The first is 0.
    pub(super) async fn run_lens(&self, sorted: &Buffer<u64>, starts: Vec<u64>) -> Result<Vec<usize>> {
        let places = self.lower_bounds(sorted, &self.queue().upload_new(starts)?)?;
        let places = self.queue().download(&places)?.await?;
        let bounds: Vec<_> = places.iter().map(|&place| place as usize).chain([sorted.len()]).collect();
        Ok(lens_of(&bounds))
    }
}

//! The queue that a set-up runs on, and the small steps that all of it uses.

use std::any::Any;
use std::sync::Arc;

use wakeline_algorithms::{Gather, Iota, SaturatingSum, Scan};
use wakeline_core::comm::Communicator;
use wakeline_core::lang::{Item, kernel};
use wakeline_core::prefetch::StagingRing;
use wakeline_core::{Buffer, Device, DeviceKind, Dialect, Element, Error, Queue, Result, View, ViewMut};

use crate::Scalar;

/// The most entries of one matrix on one rank. Offsets have 32 bits, and the formats add some padding.
const MAX_ENTRIES: usize = 4_000_000_000;
/// From this size on, an upload to a GPU gains more from pinned memory than the pinning costs.
const MIN_STAGED_BYTES: usize = 256 << 20;

/// Each step loads its kernels where it needs them, so a set-up compiles only what it uses.
pub(crate) struct SetUp {
    pub(crate) comm: Communicator,
    pub(crate) queue: Queue,
}

impl SetUp {
    pub(crate) fn new(comm: &Communicator) -> Result<Self> {
        Ok(Self { comm: comm.clone(), queue: comm.device().queue()?.named("set-up") })
    }

    pub(crate) fn device(&self) -> &Device {
        self.comm.device()
    }

    /// Whether the host's own threads run the kernels, which changes what is fastest.
    pub(crate) fn is_on_host(&self) -> bool {
        let info = self.device().info();
        info.kind == DeviceKind::Cpu && info.capabilities.dialect == Dialect::Host
    }

    pub(crate) fn upload<E: Element>(&self, from: Vec<E>) -> Result<Buffer<E>> {
        let bytes = size_of_val(&from[..]);
        if bytes < MIN_STAGED_BYTES || self.device().info().kind != DeviceKind::Gpu {
            return self.queue.upload_new(from);
        }
        let mut buffer = self.queue.alloc(from.len())?;
        let from = Arc::new(from);
        let fill = move |start: usize, _: &[u8], chunk: &mut [u8]| {
            chunk.copy_from_slice(&bytemuck::cast_slice(&from)[start..][..chunk.len()]);
            Ok(())
        };
        let mut ring = StagingRing::new(StagingRing::FULL_SPEED_BYTES, 1, bytes);
        ring.upload(&self.queue, None, ViewMut::from(&mut buffer).into_bytes(), fill)?;
        Ok(buffer)
    }

    pub(crate) fn copy_of<'a, E: Element>(&self, from: impl Into<View<'a, E>>) -> Result<Buffer<E>> {
        let from = from.into();
        let mut copy = self.queue.alloc(from.len())?;
        self.queue.copy(from, &mut copy)?;
        Ok(copy)
    }

    /// Waits for one element.
    pub(crate) async fn read<E: Element>(&self, buffer: &Buffer<E>, at: usize) -> Result<E> {
        Ok(self.queue.download(buffer.slice(at..=at)?)?.await?[0])
    }

    /// 0, 1, 2 and so on.
    pub(crate) async fn counting(&self, len: usize) -> Result<Buffer<u32>> {
        let mut out = self.queue.alloc(len)?;
        Iota::load(self.device()).await?.run(&self.queue, 0, 1, &mut out)?;
        Ok(out)
    }

    /// The elements of `from` at these indices.
    pub(crate) async fn gather<'a, E: Element>(
        &self,
        from: impl Into<View<'a, E>>,
        indices: impl Into<View<'a, u32>>,
    ) -> Result<Buffer<E>> {
        let from = from.into();
        let indices = indices.into();
        let mut out = self.queue.alloc(indices.len())?;
        Gather::load(self.device()).await?.run(&self.queue, from, indices, &mut out)?;
        Ok(out)
    }

    /// Writes the length of each span, clamped to `min..=max`.
    pub(crate) async fn write_lens(
        &self,
        (firsts, ends): (View<'_, u32>, View<'_, u32>),
        (min, max): (u32, u32),
        lens: ViewMut<'_, u32>,
    ) -> Result<()> {
        clamp_lens::load(self.device()).await?.launch(&self.queue, min, max, firsts, ends, lens)?;
        Ok(())
    }

    /// The offsets of rows with these lengths, and their number of entries.
    pub(crate) async fn offsets_of(&self, lens: &Buffer<u32>) -> Result<(Buffer<u32>, usize)> {
        let mut offsets = self.queue.alloc(lens.len() + 1)?;
        Scan::load(self.device()).await?.exclusive(&self.queue, SaturatingSum, lens, &mut offsets)?;
        let entries = self.read(&offsets, lens.len()).await? as usize;
        Self::check_entries(entries)?;
        Ok((offsets, entries))
    }

    /// Only this rank may fail, so the error is not of the kind that all get alike for bad arguments.
    pub(crate) fn check_entries(entries: usize) -> Result<()> {
        if entries > MAX_ENTRIES {
            return Err(Error::Data(format!(
                "one rank cannot hold more than {MAX_ENTRIES} entries: use more ranks"
            )));
        }
        Ok(())
    }

    /// The same for the entries that one sort takes.
    pub(crate) fn check_sortable(entries: usize) -> Result<()> {
        if entries >= 1 << 30 {
            return Err(Error::Data(format!(
                "one rank cannot sort {entries} entries, which is 2³⁰ or more: use more ranks"
            )));
        }
        Ok(())
    }

    /// The same values in another type. If the type is the same, so is the buffer.
    pub(crate) async fn cast<T: Scalar, U: Scalar>(&self, values: Buffer<T>) -> Result<Buffer<U>> {
        let mut values = Some(values);
        if let Some(same) = (&mut values as &mut dyn Any).downcast_mut::<Option<Buffer<U>>>() {
            return Ok(same.take().expect("it has just been put there"));
        }
        self.converted(&values.expect("it has not been taken")).await
    }

    /// A copy in another type.
    pub(crate) async fn converted<'a, T: Scalar, U: Scalar>(
        &self,
        values: impl Into<View<'a, T>>,
    ) -> Result<Buffer<U>> {
        let values = values.into();
        if size_of::<T>() == size_of::<U>() {
            return self.copy_of(values.cast::<U>()?);
        }
        let mut out = self.queue.alloc(values.len())?;
        convert::load(self.device()).await?.launch(&self.queue, values, &mut out)?;
        Ok(out)
    }
}

#[kernel]
pub(super) fn clamp_lens(
    _: Item,
    min: u32,
    max: u32,
    #[each] first: &u32,
    #[each] end: &u32,
    #[each] len: &mut u32,
) {
    *len = (*end - *first).clamp(min, max);
}

#[kernel]
pub(super) fn convert<T: Scalar, U: Scalar>(_: Item, #[each] from: &T, #[each] to: &mut U) {
    *to = from.cast();
}

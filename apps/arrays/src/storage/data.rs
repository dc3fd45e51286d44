//! The bytes of one shard of an array.

use std::any::Any;
use std::sync::Arc;

use wakeline_core::prefetch::{Fetched, Piece};
use wakeline_core::{Buffer, Completion, Device, Element, Error, Queue, Result, View, ViewMut};
use wakeline_formats::ArrayFile;

use super::Tile;
use super::budget::Resident;

/// Arrays share them, so only their single holder may change them.
#[derive(Clone)]
pub(crate) struct Data {
    memory: Arc<Memory>,
    start: usize,
}

struct Memory {
    place: Place,
    /// Each recording that uses it has a clone.
    recordings: Arc<()>,
}

enum Place {
    Device(Resident),
    /// A buffer on the device that the program has too.
    Shared(Arc<dyn Bytes>),
    /// It is on the device for as long as a step needs it.
    Slot(Fetched<Wanted>),
    Pinned(Buffer<u8>),
    File(Arc<ArrayFile>),
}

/// A buffer of any type.
trait Bytes: Any + Send + Sync {
    fn bytes(&self) -> View<'_, u8>;
}

impl<T: Element> Bytes for Buffer<T> {
    fn bytes(&self) -> View<'_, u8> {
        View::from(self).into_bytes()
    }
}

impl Data {
    fn at(place: Place) -> Self {
        Self { memory: Arc::new(Memory { place, recordings: Arc::default() }), start: 0 }
    }

    pub(crate) fn shared<T: Element>(buffer: Arc<Buffer<T>>) -> Self {
        Self::at(Place::Shared(buffer))
    }

    pub(super) fn resident(memory: Resident) -> Self {
        Self::at(Place::Device(memory))
    }

    pub(super) fn in_slot(slot: Fetched<Wanted>) -> Self {
        Self::at(Place::Slot(slot))
    }

    pub(crate) fn pinned(buffer: Buffer<u8>) -> Self {
        Self::at(Place::Pinned(buffer))
    }

    pub(crate) fn in_file(file: Arc<ArrayFile>, start: usize) -> Self {
        Self { start, ..Self::at(Place::File(file)) }
    }

    /// The same without its first bytes.
    pub(crate) fn skip(&self, bytes: usize) -> Self {
        Self { memory: self.memory.clone(), start: self.start + bytes }
    }

    pub(crate) fn is_resident(&self) -> bool {
        matches!(self.memory.place, Place::Device(_) | Place::Shared(_) | Place::Slot(_))
    }

    /// How far its start is from that of `other`, in bytes, if the two have the same memory.
    pub(crate) fn distance_from(&self, other: &Self) -> Option<isize> {
        Arc::ptr_eq(&self.memory, &other.memory).then(|| self.start as isize - other.start as isize)
    }

    /// Whether it can be written in place once this many of its clones are gone.
    pub(crate) fn is_writable_without(&self, clones: usize) -> bool {
        matches!(self.memory.place, Place::Device(_)) && Arc::strong_count(&self.memory) == 1 + clones
    }

    /// Whether a replay may still read or write it.
    pub(crate) fn is_recorded(&self) -> bool {
        Arc::strong_count(&self.memory.recordings) > 1
    }

    /// If this thread is recording on `device`, notes that the recording uses it.
    pub(crate) fn note_recording(&self, device: &Device) {
        device.keep_with_recording(self.memory.recordings.clone());
    }

    /// The span of a tile, of data that [is writable](Self::is_writable_without).
    pub(crate) fn view_mut(&mut self, tile: Tile) -> Result<ViewMut<'_, u8>> {
        let Some(Memory { place: Place::Device(memory), .. }) = Arc::get_mut(&mut self.memory) else {
            unreachable!("it has been found writable")
        };
        memory.buffer.slice_mut(tile.shifted(self.start).span())
    }

    /// Whether it is all of a buffer of this many bytes, which nothing else has or can write.
    pub(crate) fn is_a_buffer_of(&self, bytes: usize) -> bool {
        let is_whole = matches!(&self.memory.place, Place::Device(memory) if memory.buffer.len() == bytes);
        is_whole && self.start == 0 && self.is_writable_without(0) && !self.is_recorded()
    }

    /// The buffer of data that [is one](Self::is_a_buffer_of).
    pub(crate) fn into_buffer(self) -> Buffer<u8> {
        let Some(Memory { place: Place::Device(memory), .. }) = Arc::into_inner(self.memory) else {
            unreachable!("it has been found to be a buffer")
        };
        memory.into_buffer()
    }

    /// The program's buffer, if it is all of one with `len` elements.
    pub(crate) fn as_shared<T: Element>(&self, len: usize) -> Option<Arc<Buffer<T>>> {
        let Place::Shared(buffer) = &self.memory.place else { return None };
        let buffer: Arc<dyn Any + Send + Sync> = buffer.clone();
        buffer.downcast::<Buffer<T>>().ok().filter(|buffer| self.start == 0 && buffer.len() == len)
    }

    /// The span of a tile, of data that is not in a file.
    pub(crate) fn view(&self, tile: Tile) -> Result<View<'_, u8>> {
        let all = match &self.memory.place {
            Place::Device(memory) => (&memory.buffer).into(),
            Place::Shared(buffer) => buffer.bytes(),
            Place::Slot(slot) => slot.view(),
            Place::Pinned(buffer) => buffer.into(),
            Place::File(_) => unreachable!("a file is read through a prefetcher"),
        };
        all.slice(tile.shifted(self.start).span())
    }
}

/// A tile of data on the host.
#[derive(Clone)]
pub(super) struct Wanted(pub(super) Data, pub(super) Tile);

impl Piece for Wanted {
    fn bytes(&self) -> usize {
        self.1.bytes()
    }

    fn read(&self, mut at: usize, mut out: &mut [u8]) -> Result<()> {
        let (Place::File(file), tile) = (&self.0.memory.place, self.1.shifted(self.0.start)) else {
            unreachable!("pinned data is copied")
        };
        let len = if tile.is_packed() { tile.bytes() } else { tile.len };
        while !out.is_empty() {
            let run = out.split_off_mut(..out.len().min(len - at % len)).expect("it is no longer");
            let first = (tile.start + at / len * tile.pitch + at % len) / file.dtype().size();
            file.read(first as u64, run).map_err(Error::data)?;
            at += run.len();
        }
        Ok(())
    }

    fn copy(&self, link: &Queue, to: ViewMut<'_, u8>) -> Option<Result<Completion>> {
        let Self(data, tile) = self;
        matches!(data.memory.place, Place::Pinned(_))
            .then(|| link.copy_2d(data.view(*tile)?, to, tile.to(tile.packed())))
    }
}

//! The bytes of one shard of an array.

use std::sync::Arc;

use wakeline_core::prefetch::{Fetched, Piece};
use wakeline_core::{Buffer, Completion, Error, Queue, Result, View, ViewMut};
use wakeline_formats::ArrayFile;

use super::Tile;
use super::budget::Resident;

/// They never change, so arrays share them.
#[derive(Clone)]
pub(crate) struct Data {
    place: Arc<Place>,
    start: usize,
}

enum Place {
    Device(Resident),
    /// It is on the device for as long as a step needs it.
    Slot(Fetched<Wanted>),
    Pinned(Buffer<u8>),
    File(Arc<ArrayFile>),
}

impl Data {
    fn at(place: Place) -> Self {
        Self { place: Arc::new(place), start: 0 }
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
        Self { place: self.place.clone(), start: self.start + bytes }
    }

    pub(crate) fn is_resident(&self) -> bool {
        matches!(*self.place, Place::Device(_) | Place::Slot(_))
    }

    /// The span of a tile, of data that is not in a file.
    pub(crate) fn view(&self, tile: Tile) -> Result<View<'_, u8>> {
        let all = match &*self.place {
            Place::Device(memory) => (&memory.buffer).into(),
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
        let (Place::File(file), tile) = (&*self.0.place, self.1.shifted(self.0.start)) else {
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
        matches!(*data.place, Place::Pinned(_))
            .then(|| link.copy_2d(data.view(*tile)?, to, tile.to(tile.packed())))
    }
}

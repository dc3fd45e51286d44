//! Gives a step its input on the device, tile by tile.

use futures::TryStreamExt;
use wakeline_core::prefetch::{Prefetcher, Slots};
use wakeline_core::{Buffer, Result, View};

use super::data::Wanted;
use super::{Data, Tile};
use crate::devices::Shard;

/// Every element's size divides it.
const UNIT: usize = 16;

pub(crate) struct Reader<'a> {
    shard: &'a Shard,
    prefetcher: Option<Prefetcher<Wanted>>,
    /// For resident tiles with gaps, of which there is one at a time.
    packed: Option<Buffer<u8>>,
}

/// A tile on the device. Drop it as soon as the work on it has been submitted, so that its slot can take the next.
pub(crate) struct Chunk {
    pub(crate) data: Data,
    pub(crate) tile: Tile,
}

impl Chunk {
    pub(crate) fn view(&self) -> Result<View<'_, u8>> {
        self.data.view(self.tile)
    }
}

impl<'a> Reader<'a> {
    /// `wanted` are the tiles that will be asked for, in order. None is empty. Those on the host come through `slots` slots of the size of
    /// the largest.
    pub(crate) fn new(shard: &'a Shard, slots: usize, wanted: &[(&Data, Tile)]) -> Result<Self> {
        let mut reader = Self { shard, prefetcher: None, packed: None };
        let wanted = wanted.iter().filter(|(data, _)| !data.is_resident());
        if let Some(bytes) = wanted.clone().map(|(_, tile)| tile.bytes()).max() {
            let slots = Slots::new(slots, bytes.div_ceil(UNIT), UNIT);
            let prefetcher =
                reader.prefetcher.insert(Prefetcher::new(shard.device().queue()?.named("upload"), slots));
            prefetcher.request(wanted.map(|&(data, tile)| Wanted(data.clone(), tile)));
        }
        Ok(reader)
    }

    /// The next of the tiles that were announced. A resident one stays where it is, with its gaps.
    pub(crate) async fn next(&mut self, data: &Data, tile: Tile) -> Result<Chunk> {
        let Some(prefetcher) = self.prefetcher.as_mut().filter(|_| !data.is_resident()) else {
            return Ok(Chunk { data: data.clone(), tile });
        };
        self.shard.uploaded.add(tile.bytes());
        let slot = prefetcher.try_next().await?.expect("it was requested");
        Ok(Chunk { data: Data::in_slot(slot), tile: tile.packed() })
    }

    /// A chunk without gaps.
    pub(crate) fn pack<'c>(&'c mut self, chunk: &'c Chunk) -> Result<View<'c, u8>> {
        let tile = chunk.tile;
        if tile.is_packed() {
            return chunk.view();
        }
        // SAFETY: only what the copy below writes is handed out.
        let fresh = || unsafe { self.shard.queue.alloc_uninit(tile.bytes()) };
        let packed =
            self.packed.take().filter(|packed| packed.len() >= tile.bytes()).map_or_else(fresh, Ok)?;
        let packed = self.packed.insert(packed);
        self.shard.queue.copy_2d(chunk.view()?, packed.slice_mut(..tile.bytes())?, tile.to(tile.packed()))?;
        packed.slice(..tile.bytes())
    }
}

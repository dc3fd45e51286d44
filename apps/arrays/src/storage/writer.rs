//! Takes a step's output on the device, tile by tile, and keeps it there if it fits.

use wakeline_core::{Buffer, Result, ViewMut};

use super::budget::Resident;
use super::{Data, Tile};
use crate::devices::Shard;

/// Before it takes this much from the pool, it waits for earlier work, which may give some back.
const MIN_AWAITED_BYTES: usize = 16 << 20;

/// Every byte must be written before [`finish`](Self::finish), and none read before it is written.
pub(crate) struct Writer<'a> {
    shard: &'a Shard,
    target: Target,
    /// A tile that cannot be written in place is made in one of these, while the one before leaves the other.
    slots: [Option<Buffer<u8>>; Writer::SLOTS],
    is_staged: bool,
}

enum Target {
    Device(Resident),
    Pinned(Buffer<u8>),
}

impl<'a> Writer<'a> {
    pub(crate) const SLOTS: usize = 2;

    fn of(shard: &'a Shard, target: Target) -> Self {
        Self { shard, target, slots: Default::default(), is_staged: false }
    }

    pub(crate) async fn new(shard: &'a Shard, bytes: usize) -> Result<Self> {
        match Self::on_device_if_it_fits(shard, bytes).await? {
            Some(writer) => Ok(writer),
            // SAFETY: copies fill it, by this type's rule.
            None => Ok(Self::of(shard, Target::Pinned(unsafe { shard.device().alloc_host_uninit(bytes) }?))),
        }
    }

    /// The same, but with no wait for earlier work if `is_one_write`. Only the shard's queue then uses the memory, so the pool can
    /// give that of an array that has just been dropped.
    pub(crate) async fn reusing(shard: &'a Shard, bytes: usize, is_one_write: bool) -> Result<Self> {
        if is_one_write && shard.budget.working_bytes().is_none() {
            // SAFETY: this type's rule is the same.
            return Ok(Self::of(shard, Target::Device(unsafe { shard.scratch(bytes) }?)));
        }
        Self::new(shard, bytes).await
    }

    /// The same for output of which some need not be written.
    pub(crate) fn zeroed(shard: &'a Shard, bytes: usize) -> Result<Self> {
        let target = if shard.budget.has_room(bytes) {
            Target::Device(shard.budget.count(shard.queue.alloc(bytes)?))
        } else {
            Target::Pinned(shard.device().alloc_host(bytes)?)
        };
        Ok(Self::of(shard, target))
    }

    pub(crate) async fn on_device_if_it_fits(shard: &'a Shard, bytes: usize) -> Result<Option<Self>> {
        Ok(if shard.budget.has_room(bytes) { Some(Self::on_device(shard, bytes).await?) } else { None })
    }

    pub(crate) async fn on_device(shard: &'a Shard, bytes: usize) -> Result<Self> {
        if bytes >= MIN_AWAITED_BYTES {
            shard.finish().await?
        } else {
            shard.queue.ready().await?
        }
        // SAFETY: this type's rule is the same.
        Ok(Self::of(shard, Target::Device(unsafe { shard.scratch(bytes) }?)))
    }

    pub(crate) fn is_resident(&self) -> bool {
        matches!(self.target, Target::Device(_))
    }

    /// Where to write a tile, without gaps. Until [`commit`](Self::commit), it is the same place again.
    pub(crate) fn target(&mut self, tile: Tile) -> Result<ViewMut<'_, u8>> {
        self.place(tile, tile.is_packed()).map(|(view, _)| view)
    }

    /// The same for a step that can leave gaps, with the bytes from one row to the next.
    pub(crate) fn pitched_target(&mut self, tile: Tile) -> Result<(ViewMut<'_, u8>, usize)> {
        self.place(tile, true)
    }

    fn place(&mut self, tile: Tile, may_be_in_place: bool) -> Result<(ViewMut<'_, u8>, usize)> {
        self.is_staged = !(may_be_in_place && self.is_resident());
        if let (Target::Device(memory), false) = (&mut self.target, self.is_staged) {
            return Ok((memory.buffer.slice_mut(tile.span())?, tile.pitch));
        }
        // SAFETY: this type's rule is the same.
        let fresh = || unsafe { self.shard.queue.alloc_uninit(tile.bytes()) };
        let slot = self.slots[0].take().filter(|slot| slot.len() >= tile.bytes()).map_or_else(fresh, Ok)?;
        Ok((self.slots[0].insert(slot).slice_mut(..tile.bytes())?, tile.len))
    }

    /// Ends the tile that was last asked for.
    pub(crate) fn commit(&mut self, tile: Tile) -> Result<()> {
        let Some(slot) = self.slots[0].as_ref().filter(|_| self.is_staged) else { return Ok(()) };
        let target = match &mut self.target {
            Target::Device(memory) => &mut memory.buffer,
            Target::Pinned(buffer) => {
                self.shard.downloaded.add(tile.bytes());
                buffer
            }
        };
        self.shard.outbound.copy_2d(
            slot.slice(..tile.bytes())?,
            target.slice_mut(tile.span())?,
            tile.packed().to(tile),
        )?;
        self.slots.rotate_left(1);
        Ok(())
    }

    pub(crate) async fn finish(self) -> Result<Data> {
        self.shard.settle().await?;
        Ok(match self.target {
            Target::Device(memory) => Data::resident(memory),
            Target::Pinned(buffer) => Data::pinned(buffer),
        })
    }
}

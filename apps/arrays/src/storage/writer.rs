//! Takes a step's output on the device, tile by tile, and keeps it there if it fits.

use wakeline_core::{Buffer, Result, ViewMut};

use super::budget::Resident;
use super::{Data, Tile};
use crate::devices::Shard;

/// Every byte must be written before [`finish`](Self::finish), and none read before it is written.
pub(crate) struct Writer<'a> {
    shard: &'a Shard,
    target: Target<'a>,
    /// A tile that cannot be written in place is made in one of these, while the one before leaves the other.
    slots: [Option<Buffer<u8>>; Writer::SLOTS],
    is_staged: bool,
}

enum Target<'a> {
    /// Data that is writable, and keeps what is not written.
    Lent(&'a mut Data),
    Device(Resident),
    Pinned(Buffer<u8>),
}

impl Target<'_> {
    fn view(&mut self, tile: Tile) -> Result<ViewMut<'_, u8>> {
        match self {
            Self::Lent(data) => data.view_mut(tile),
            Self::Device(memory) => memory.buffer.slice_mut(tile.span()),
            Self::Pinned(buffer) => buffer.slice_mut(tile.span()),
        }
    }
}

impl<'a> Writer<'a> {
    pub(crate) const SLOTS: usize = 2;

    fn of(shard: &'a Shard, target: Target<'a>) -> Self {
        Self { shard, target, slots: Default::default(), is_staged: false }
    }

    /// It changes `data`, which [is writable](Data::is_writable_without), in place.
    pub(crate) fn over(shard: &'a Shard, data: &'a mut Data) -> Self {
        Self::of(shard, Target::Lent(data))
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
        shard.pace(bytes).await?;
        // SAFETY: this type's rule is the same.
        Ok(Self::of(shard, Target::Device(unsafe { shard.scratch(bytes) }?)))
    }

    pub(crate) fn is_resident(&self) -> bool {
        !matches!(self.target, Target::Pinned(_))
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
        if !self.is_staged {
            return Ok((self.target.view(tile)?, tile.pitch));
        }
        // SAFETY: this type's rule is the same.
        let fresh = || unsafe { self.shard.queue.alloc_uninit(tile.bytes()) };
        let slot = self.slots[0].take().filter(|slot| slot.len() >= tile.bytes()).map_or_else(fresh, Ok)?;
        Ok((self.slots[0].insert(slot).slice_mut(..tile.bytes())?, tile.len))
    }

    /// Ends the tile that was last asked for.
    pub(crate) fn commit(&mut self, tile: Tile) -> Result<()> {
        let Some(slot) = self.slots[0].as_ref().filter(|_| self.is_staged) else { return Ok(()) };
        if !self.is_resident() {
            self.shard.downloaded.add(tile.bytes());
        }
        self.shard.outbound.copy_2d(
            slot.slice(..tile.bytes())?,
            self.target.view(tile)?,
            tile.packed().to(tile),
        )?;
        self.slots.rotate_left(1);
        Ok(())
    }

    pub(crate) async fn finish(self) -> Result<Data> {
        self.shard.settle().await?;
        Ok(match self.target {
            Target::Lent(data) => data.clone(),
            Target::Device(memory) => Data::resident(memory),
            Target::Pinned(buffer) => Data::pinned(buffer),
        })
    }
}

//! A shard's share of its device's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wakeline_core::{Buffer, Device, Space};

use super::{Data, GRAIN};

pub(crate) struct Budget {
    device: Device,
    /// Half the budget, if there is one.
    half: Option<usize>,
    /// What arrays have of one half, and what steps that are under way have of the other.
    resident: AtomicUsize,
    reserved: AtomicUsize,
}

/// Device memory that counts as an array's.
pub(crate) struct Resident {
    pub(crate) buffer: Buffer<u8>,
    _share: Share,
}

/// Some bytes of what arrays have, until it is dropped.
struct Share(Arc<Budget>, usize);

/// Working memory that a step keeps from those that it calls.
pub(crate) struct Reservation<'a>(&'a Budget, usize);

impl Budget {
    pub(crate) fn new(device: &Device) -> Arc<Self> {
        let left = device
            .budget(Space::Device)
            .map(|budget| budget.saturating_sub(device.counters().device_bytes_in_use));
        let half = left.map(|left| usize::try_from(left / 2).unwrap_or(usize::MAX / 2));
        Arc::new(Self { device: device.clone(), half, resident: 0.into(), reserved: 0.into() })
    }

    /// What a step may take for its slots, if there is a limit.
    pub(crate) fn working_bytes(&self) -> Option<usize> {
        self.half.map(|half| half.saturating_sub(self.reserved.load(Ordering::Relaxed)))
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Reservation<'_> {
        self.reserved.fetch_add(bytes, Ordering::Relaxed);
        Reservation(self, bytes)
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        bytes == 0
            || self.half.is_none_or(|half| {
                bytes as u64 <= self.device.info().capabilities.max_buffer_bytes
                    && self.resident.load(Ordering::Relaxed) + bytes.next_multiple_of(GRAIN) <= half
            })
    }

    pub(crate) fn count(self: &Arc<Self>, buffer: Buffer<u8>) -> Resident {
        let bytes = buffer.len().next_multiple_of(GRAIN);
        self.resident.fetch_add(bytes, Ordering::Relaxed);
        Resident { buffer, _share: Share(self.clone(), bytes) }
    }

    pub(crate) fn adopt(self: &Arc<Self>, buffer: Buffer<u8>) -> Data {
        Data::resident(self.count(buffer))
    }
}

impl Resident {
    pub(super) fn into_buffer(self) -> Buffer<u8> {
        self.buffer
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.resident.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(self.1, Ordering::Relaxed);
    }
}

//! Buffers that the host can map, through which all data passes on its way to or from the device.

use parking_lot::Mutex;
use wakeline_core::Result;
use wgpu::{Buffer, BufferUsages, MapMode};

use crate::context::{Gpu, refused};

const MIN_BYTES: usize = 4 << 10;
/// A longer copy goes in pieces.
pub(crate) const MAX_BYTES: usize = 8 << 20;
/// The most that is in use at once, and that is kept for each direction.
pub(crate) const BUDGET: usize = 64 << 20;

/// The buffers that are not in use. Those for uploads are mapped.
#[derive(Default)]
pub(crate) struct StagingPool {
    uploads: Mutex<Vec<Buffer>>,
    downloads: Mutex<Vec<Buffer>>,
}

impl StagingPool {
    fn free(&self, mode: MapMode) -> &Mutex<Vec<Buffer>> {
        if mode == MapMode::Write { &self.uploads } else { &self.downloads }
    }

    pub(crate) fn take(&self, gpu: &Gpu, mode: MapMode, bytes: usize) -> Result<Buffer> {
        let bytes = bytes.max(MIN_BYTES).next_power_of_two();
        let mut free = self.free(mode).lock();
        if let Some(at) = free.iter().rposition(|buffer| buffer.size() == bytes as u64) {
            return Ok(free.remove(at));
        }
        drop(free);
        let usage = match mode {
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        };
        gpu.buffer(bytes, usage).map_err(refused)
    }

    /// The buffer is mapped.
    pub(crate) fn give_back(&self, mode: MapMode, buffer: Buffer) {
        if mode == MapMode::Read {
            buffer.unmap();
        }
        let mut free = self.free(mode).lock();
        free.push(buffer);
        while free.iter().map(Buffer::size).sum::<u64>() > BUDGET as u64 {
            free.remove(0);
        }
    }
}

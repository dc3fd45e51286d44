//! An array's memory, to and from the program's own kernels and the other apps, without a copy.

use std::sync::Arc;

use wakeline_core::{Buffer, Error, Result, View, ViewMut, ensure};

use super::creation::{describe_new, divide};
use super::{Array, Layout};
use crate::fused::{self, check_unshared};
use crate::storage::{Data, Tile};
use crate::{Devices, Number};

impl Array {
    /// An array of buffers that are on the devices already, without a copy. Give one for each of this process's shards, with any number
    /// of whole rows in it. `row_shape` is the shape without its first axis.
    pub async fn from_buffers<T: Number>(
        devices: &Devices,
        row_shape: &[usize],
        buffers: Vec<Buffer<T>>,
    ) -> Result<Self> {
        let (shape, layout) =
            divide_like::<T>(devices, row_shape, buffers.iter().map(Buffer::len).collect()).await?;
        let parts =
            devices.own().iter().zip(buffers).map(|(shard, buffer)| shard.budget.adopt(buffer.into_bytes()));
        Ok(Self::new(devices, &shape, T::DTYPE, layout, parts.collect()))
    }

    /// The same for buffers that the program goes on reading, such as a sampled batch's features. An assignment leaves them alone, and
    /// gives the array memory of its own.
    pub async fn from_shared<T: Number>(
        devices: &Devices,
        row_shape: &[usize],
        buffers: Vec<Arc<Buffer<T>>>,
    ) -> Result<Self> {
        let lens = buffers.iter().map(|buffer| buffer.len()).collect();
        let (shape, layout) = divide_like::<T>(devices, row_shape, lens).await?;
        Ok(Self::new(devices, &shape, T::DTYPE, layout, buffers.into_iter().map(Data::shared).collect()))
    }

    /// Each of this process's shards, for a kernel or a copy on any queue of its device. It fails unless it [is resident](Self::is_resident).
    pub fn views<T: Number>(&self) -> Result<Vec<View<'_, T>>> {
        self.check_on_devices::<T>()?;
        self.note_recording();
        self.0.parts.iter().zip(self.own_tiles()).map(|(part, tile)| part.view(tile)?.cast()).collect()
    }

    /// The same to write, as a solver's x or a kernel's output. Memory that anything else shares is copied first.
    /// If every shard has the whole array, give each the same values.
    pub async fn views_mut<T: Number>(&mut self) -> Result<Vec<ViewMut<'_, T>>> {
        self.check_on_devices::<T>()?;
        self.note_recording();
        for part in &Arc::make_mut(&mut self.0).parts {
            check_unshared(part, 0)?;
        }
        self.copy_parts_unless(|part, _| part.is_writable_without(0)).await?;
        self.check_on_devices::<T>()?;
        let tiles = self.own_tiles();
        Arc::make_mut(&mut self.0)
            .parts
            .iter_mut()
            .zip(tiles)
            .map(|(part, tile)| part.view_mut(tile)?.cast())
            .collect()
    }

    /// Gives back the buffer of each of this process's shards. Memory that anything else shares is copied.
    pub async fn into_buffers<T: Number>(mut self) -> Result<Vec<Buffer<T>>> {
        self.check_on_devices::<T>()?;
        self.copy_parts_unless(Data::is_a_buffer_of).await?;
        self.check_on_devices::<T>()?;
        Arc::unwrap_or_clone(self.0).parts.into_iter().map(|part| part.into_buffer().cast()).collect()
    }

    /// The buffer of each of this process's shards, for k-means' points or anything else that keeps reading it. The array goes on as
    /// if it were made [`from_shared`](Self::from_shared). Memory that another array shares is copied first.
    pub async fn share<T: Number>(&mut self) -> Result<Vec<Arc<Buffer<T>>>> {
        self.check_on_devices::<T>()?;
        if self.0.parts.iter().any(Data::is_recorded) {
            return Err(Error::Unsupported(
                "an array that a recording uses cannot be shared: share its `copy`".into(),
            ));
        }
        let shared = |part: &Data, bytes| part.as_shared::<T>(bytes / size_of::<T>());
        self.copy_parts_unless(|part, bytes| part.is_a_buffer_of(bytes) || shared(part, bytes).is_some())
            .await?;
        self.check_on_devices::<T>()?;
        let tiles = self.own_tiles();
        let parts = &mut Arc::make_mut(&mut self.0).parts;
        let mut buffers = Vec::new();
        for (part, tile) in std::mem::take(parts).into_iter().zip(tiles) {
            let own = |part: Data| {
                Arc::new(part.into_buffer().cast().expect("an array's memory is aligned for its elements"))
            };
            buffers.push(shared(&part, tile.len).unwrap_or_else(|| own(part)));
        }
        parts.extend(buffers.iter().cloned().map(Data::shared));
        Ok(buffers)
    }

    /// The same elements in memory of their own. A clone serves as well, unless one of the two is to be [recorded](Self::assign).
    pub async fn copy(&self) -> Result<Self> {
        if self.devices().is_recording() {
            return Err(Error::Unsupported(
                "`copy` cannot be recorded, since a replay makes no new array: record `assign`".into(),
            ));
        }
        let mut copy = self.clone();
        copy.copy_parts_unless(|_, _| false).await?;
        Ok(copy)
    }

    /// Itself, or a copy if a replay could change it.
    pub(crate) async fn apart_from_recordings(mut self) -> Result<Self> {
        if self.0.parts.iter().any(Data::is_recorded) {
            self.copy_parts_unless(|part, _| !part.is_recorded()).await?;
        }
        Ok(self)
    }

    /// Gives every shard memory of its own, so that all agree on whether the array can be recorded. Under a budget it cannot be anyway.
    pub(crate) async fn unshare(&mut self) -> Result<()> {
        if self.devices().working_bytes().is_none() {
            self.copy_parts_unless(|part, _| part.is_writable_without(0)).await?;
        }
        Ok(())
    }

    /// If this thread is recording, notes that the recording uses this memory.
    pub(super) fn note_recording(&self) {
        for (part, device) in self.0.parts.iter().zip(self.devices().devices()) {
            part.note_recording(device);
        }
    }

    fn check_on_devices<T: Number>(&self) -> Result<()> {
        self.check_type::<T>()?;
        if !self.is_resident() {
            return Err(Error::Unsupported(format!(
                "{self:?} is on the host, since it does not fit the budget"
            )));
        }
        Ok(())
    }

    fn own_tiles(&self) -> Vec<Tile> {
        let shards = (self.devices().first()..).take(self.0.parts.len());
        shards.map(|shard| Tile::run(0..self.elements(shard).len() * self.dtype().size())).collect()
    }

    /// Replaces with a copy each part that is not `suitable` for its number of bytes.
    async fn copy_parts_unless(&mut self, suitable: impl Fn(&Data, usize) -> bool) -> Result<()> {
        let tiles = self.own_tiles();
        let stored = Arc::make_mut(&mut self.0);
        for ((part, shard), tile) in stored.parts.iter_mut().zip(stored.devices.own()).zip(tiles) {
            if !suitable(part, tile.len) {
                *part = fused::copy(shard, part, stored.dtype, tile.len / stored.dtype.size()).await?;
            }
        }
        Ok(())
    }
}

/// The shape and the division of an array of buffers with these lengths.
async fn divide_like<T: Number>(
    devices: &Devices,
    row_shape: &[usize],
    lens: Vec<usize>,
) -> Result<(Vec<usize>, Layout)> {
    devices
        .check_call("from_buffers", |arguments| describe_new(arguments, devices, row_shape, T::DTYPE))
        .await?;
    let shards = devices.own().len();
    ensure!(
        devices.comm().is_some() || lens.len() == shards,
        "{} buffers were given for {shards} shards",
        lens.len()
    );
    divide(devices, row_shape, lens).await
}

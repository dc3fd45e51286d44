//! New arrays, from the host, from files and from buffers.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::{Buffer, Error, Result, ensure};
use wakeline_formats::ArrayFile;
use wakeline_primitives::{FileFailure, HostCollectives};

use super::{Devices, Shard};
use crate::array::{Layout, Shown, count_of};
use crate::storage::{Data, Tile, Writer};
use crate::{Array, DType, Number};

/// Data goes up in pieces of this size, one while the next is being filled.
const PIECE_BYTES: usize = 32 << 20;
/// What one thread fills at a time.
const RUN_BYTES: usize = 1 << 20;

/// Fills some bytes with the elements from a flat position on.
type Filler<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);

// These are named for where the elements come from, and make arrays and not devices.
#[allow(clippy::wrong_self_convention)]
impl Devices {
    /// An array of these values, in C order. Every rank gives all of them, and keeps its own rows.
    pub async fn from_vec<T: Number>(&self, shape: &[usize], values: Vec<T>) -> Result<Array> {
        let count = count_of(shape)?;
        ensure!(
            values.len() == count,
            "{} values do not make an array of shape {}",
            values.len(),
            Shown(shape)
        );
        self.filled(shape, T::DTYPE, None, &|first, out| {
            out.copy_from_slice(&bytemuck::cast_slice(&values[first..])[..out.len()]);
            Ok(())
        })
        .await
    }

    /// An array of a function of the position in C order. It is called on the host, by many threads, for this process's shards alone.
    pub async fn from_fn<T: Number>(
        &self,
        shape: &[usize],
        value: impl Fn(usize) -> T + Sync,
    ) -> Result<Array> {
        self.filled(shape, T::DTYPE, None, &|first, out| {
            (first..).zip(bytemuck::cast_slice_mut(out)).for_each(|(at, out)| *out = value(at));
            Ok(())
        })
        .await
    }

    /// The array in any file that [`ArrayFile`] opens. A shard that does not fit its budget stays in the file, which must not change.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Array> {
        let (path, ranks) = (path.as_ref(), self.comm().map_or(1, |comm| comm.size()));
        let file = FileFailure::check_shareable(path, ranks).and_then(|()| Ok(ArrayFile::open(path)?));
        let file = Arc::new(self.agree(file).await?);
        let refuse = |cause: &dyn std::fmt::Display| Error::Data(format!("{}: {cause}", path.display()));
        let dtype = DType::ALL.iter().find(|dtype| dtype.in_files() == file.value_type());
        let dtype = *dtype.ok_or_else(|| refuse(&"arrays cannot hold its type of values"))?;
        let shape: Vec<_> = file.shape().iter().map(|&len| len.try_into().unwrap_or(usize::MAX)).collect();
        count_of(&shape).map_err(|error| refuse(&error))?;
        let read = |first, out: &mut [u8]| {
            file.read(first as u64, out).map_err(|error| Error::Data(error.to_string()))
        };
        self.filled(&shape, dtype, Some(&file), &read).await
    }

    /// An array of buffers that are on the devices already, without a copy. Give one for each of this process's shards, with any number
    /// of whole rows in it. `row_shape` is the shape without its first axis.
    pub async fn from_buffers<T: Number>(
        &self,
        row_shape: &[usize],
        buffers: Vec<Buffer<T>>,
    ) -> Result<Array> {
        let (row, mut lens) = (count_of(row_shape)?, buffers.iter().map(Buffer::len).collect::<Vec<_>>());
        let mut given = lens.len();
        if let Some(comm) = self.comm() {
            let all = comm.allgather_value([given, lens.iter().sum()]).await?;
            (given, lens) = (
                all.iter().map(|own| own[0]).find(|&given| given != 1).unwrap_or(1),
                all.iter().map(|own| own[1]).collect(),
            );
        }
        ensure!(given == self.own().len(), "{given} buffers were given for {} shards", self.own().len());
        let mut rows = Vec::new();
        for len in lens {
            ensure!(
                row > 0 && len.is_multiple_of(row),
                "{len} values are not whole rows of shape {}",
                Shown(row_shape)
            );
            rows.push(len / row);
        }
        let shape = [&[rows.iter().sum()], row_shape].concat();
        count_of(&shape)?;
        let parts =
            self.own().iter().zip(buffers).map(|(shard, buffer)| shard.stock.adopt(buffer.into_bytes()));
        Ok(Array::new(self, &shape, T::DTYPE, Layout::of_rows(rows), parts.collect()))
    }

    /// Passes `outcome` on if every rank's is good.
    pub(crate) async fn agree<T>(&self, outcome: Result<T, FileFailure>) -> Result<T> {
        match self.comm() {
            Some(comm) => HostCollectives::new(comm)?.agree(outcome).await,
            None => outcome.map_err(Into::into),
        }
    }

    async fn filled(
        &self,
        shape: &[usize],
        dtype: DType,
        file: Option<&Arc<ArrayFile>>,
        fill: Filler<'_>,
    ) -> Result<Array> {
        count_of(shape)?;
        let layout = self.layout(shape);
        let parts = self.on_each(|own| {
            fill_part(&self.own()[own], layout.elements(self.first() + own, shape), dtype.size(), file, fill)
        });
        let parts = parts.await?;
        Ok(Array::new(self, shape, dtype, layout, parts))
    }
}

async fn fill_part(
    shard: &Shard,
    elements: Range<usize>,
    size: usize,
    file: Option<&Arc<ArrayFile>>,
    fill: Filler<'_>,
) -> Result<Data> {
    let bytes = elements.len() * size;
    let fill = |start: usize, out: &mut [u8]| {
        out.par_chunks_mut(RUN_BYTES)
            .enumerate()
            .try_for_each(|(run, out)| fill(elements.start + (start + run * RUN_BYTES) / size, out))
    };
    let Some(mut writer) = Writer::on_device_if_it_fits(shard, bytes).await? else {
        if let Some(file) = file {
            return Ok(Data::in_file(file.clone(), elements.start * size));
        }
        let mut pinned = shard.device().alloc_pinned(bytes)?;
        return fill(0, &mut pinned).map(|()| Data::pinned(pinned.into()));
    };
    let mut before = None;
    for tile in Tile::run(0..bytes).pieces(PIECE_BYTES) {
        let mut piece = shard.device().alloc_pinned(tile.bytes())?;
        fill(tile.start, &mut piece)?;
        if let Some(upload) = before.replace(shard.queue.upload(piece, writer.target(tile)?)?) {
            upload.await?;
        }
    }
    shard.uploaded.add(bytes);
    writer.finish().await
}

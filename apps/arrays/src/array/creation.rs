//! New arrays, from the host and from files.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use rayon::prelude::*;
use wakeline_core::{Error, Result, ensure};
use wakeline_formats::check_shareable;
use wakeline_formats::{ArrayFile, ToInputFile};

use crate::array::{Layout, Shown, count_of};
use crate::devices::{Arguments, Aspect, Shard};
use crate::expr::Scalar;
use crate::storage::{Data, Tile, Writer};
use crate::{Array, DType, Devices, Number};

/// Data goes up in pieces of this size, one while the next is being filled.
const PIECE_BYTES: usize = 32 << 20;
/// What one thread fills at a time.
const RUN_BYTES: usize = 1 << 20;

/// Fills some bytes with the elements from a flat position on.
type Filler<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);

impl Array {
    /// An array of these values, in C order. Every rank gives the same values, all of them, and keeps its own rows.
    pub async fn from_vec<T: Number>(devices: &Devices, shape: &[usize], values: Vec<T>) -> Result<Self> {
        let describe = |arguments: &mut Arguments| {
            describe_new(arguments, devices, shape, T::DTYPE);
            let hashes: Vec<_> = bytemuck::cast_slice(&values).par_chunks(RUN_BYTES).map(hash_of).collect();
            arguments.add(Aspect::Numbers, hashes);
        };
        devices.check_call("from_vec", describe).await?;
        let count = count_of(shape)?;
        ensure!(
            values.len() == count,
            "{} values do not make an array of shape {}",
            values.len(),
            Shown(shape)
        );
        Self::filled(devices, shape, T::DTYPE, None, &|first, out| {
            out.copy_from_slice(&bytemuck::cast_slice(&values[first..])[..out.len()]);
            Ok(())
        })
        .await
    }

    /// An array of a function of the position in C order. It is called on the host, by many threads, for this process's shards alone.
    pub async fn from_fn<T: Number>(
        devices: &Devices,
        shape: &[usize],
        value: impl Fn(usize) -> T + Sync,
    ) -> Result<Self> {
        let describe = |arguments: &mut Arguments| {
            describe_new(arguments, devices, shape, T::DTYPE);
            // An array with no axes is the only one of which several ranks make the same element.
            if shape.is_empty() {
                arguments.add(Aspect::Numbers, bytemuck::bytes_of(&value(0)));
            }
        };
        devices.check_call("from_fn", describe).await?;
        Self::filled(devices, shape, T::DTYPE, None, &|first, out| {
            (first..).zip(bytemuck::cast_slice_mut(out)).for_each(|(at, out)| *out = value(at));
            Ok(())
        })
        .await
    }

    /// The array in any file that [`ArrayFile`] opens. A shard that does not fit its budget stays in the file, which must not change.
    pub async fn load(devices: &Devices, file: impl ToInputFile) -> Result<Self> {
        let input = file.to_input_file();
        let path = input.path();
        let ranks = devices.comm().map_or(1, |comm| comm.size());
        devices.check_call("load", |_| {}).await?;
        let file = check_shareable(path, ranks).and_then(|()| ArrayFile::open(&input));
        let file = Arc::new(devices.agree(file).await?);
        devices.check_call("load", |arguments| describe_file(arguments, devices, &file)).await?;
        let refuse = |cause: &dyn std::fmt::Display| Error::Data(format!("{}: {cause}", path.display()));
        let dtype = file.dtype();
        crate::dtype::check(dtype).map_err(|error| refuse(&error))?;
        let shape: Vec<_> = file.shape().iter().map(|&len| len.try_into().unwrap_or(usize::MAX)).collect();
        count_of(&shape).map_err(|error| refuse(&error))?;
        let read = |first, out: &mut [u8]| file.read(first as u64, out).map_err(Error::data);
        Self::filled(devices, &shape, dtype, Some(&file), &read).await
    }

    /// An array of which each rank gives only its own rows, in C order. `row_shape` is the shape without its first axis.
    /// Devices of one process divide the rows as they do any new array's.
    pub async fn from_own_rows<T: Number>(
        devices: &Devices,
        row_shape: &[usize],
        values: &[T],
    ) -> Result<Self> {
        devices
            .check_call("from_own_rows", |arguments| describe_new(arguments, devices, row_shape, T::DTYPE))
            .await?;
        let (shape, by_rank) = divide(devices, row_shape, vec![values.len()]).await?;
        let layout = if devices.comm().is_some() { by_rank } else { devices.layout(&shape) };
        let skipped = layout.elements(devices.first(), &shape).start;
        let fill = |first: usize, out: &mut [u8]| {
            out.copy_from_slice(&bytemuck::cast_slice(&values[first - skipped..])[..out.len()]);
            Ok(())
        };
        Self::filled_as(devices, &shape, T::DTYPE, layout, None, &fill).await
    }

    /// A vector of values that every rank has.
    pub(crate) async fn of_scalars(devices: &Devices, dtype: DType, values: &[Scalar]) -> Result<Self> {
        let fill = |first: usize, out: &mut [u8]| {
            for (out, value) in out.chunks_mut(dtype.size()).zip(&values[first..]) {
                out.copy_from_slice(&value.to_bits(dtype)[..dtype.size()]);
            }
            Ok(())
        };
        Self::filled(devices, &[values.len()], dtype, None, &fill).await
    }

    fn filled<'f>(
        devices: &'f Devices,
        shape: &'f [usize],
        dtype: DType,
        file: Option<&'f Arc<ArrayFile>>,
        fill: Filler<'f>,
    ) -> BoxFuture<'f, Result<Self>> {
        async move {
            count_of(shape)?;
            Self::filled_as(devices, shape, dtype, devices.layout(shape), file, fill).await
        }
        .boxed()
    }

    async fn filled_as(
        devices: &Devices,
        shape: &[usize],
        dtype: DType,
        layout: Layout,
        file: Option<&Arc<ArrayFile>>,
        fill: Filler<'_>,
    ) -> Result<Self> {
        let parts = devices.on_each(|own| {
            fill_part(
                &devices.own()[own],
                layout.elements(devices.first() + own, shape),
                dtype.size(),
                file,
                fill,
            )
        });
        let parts = parts.await?;
        Ok(Self::new(devices, shape, dtype, layout, parts))
    }
}

/// The shape and the division of an array whose parts have these numbers of values. Over ranks, each gives one.
pub(super) async fn divide(
    devices: &Devices,
    row_shape: &[usize],
    mut lens: Vec<usize>,
) -> Result<(Vec<usize>, Layout)> {
    let row = count_of(row_shape)?;
    if let Some(comm) = devices.comm() {
        let all = comm.allgather_value([lens.len(), lens.iter().sum()]).await?;
        let given = all.iter().map(|own| own[0]).find(|&given| given != 1).unwrap_or(1);
        ensure!(given == 1, "{given} buffers were given for 1 shards");
        lens = all.iter().map(|own| own[1]).collect();
    }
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
    Ok((shape, Layout::of_rows(rows)))
}

pub(super) fn describe_new(arguments: &mut Arguments, devices: &Devices, shape: &[usize], dtype: DType) {
    arguments.add(Aspect::Shapes, shape);
    arguments.add(Aspect::Types, dtype);
    arguments.add(Aspect::Weights, devices.weights());
}

/// One file can have another path on each node, and one path another file. No rank reads all of a file, so they compare samples of it.
fn describe_file(arguments: &mut Arguments, devices: &Devices, file: &ArrayFile) {
    const SAMPLES: u64 = 16;
    const SAMPLE_LEN: u64 = 64;
    arguments.add(Aspect::Files, (file.shape(), file.dtype()));
    arguments.add(Aspect::Weights, devices.weights());
    let count = file.shape().iter().fold(1, |count: u64, &len| count.saturating_mul(len));
    let len = count.min(SAMPLE_LEN);
    let mut bytes = vec![0; len as usize * file.dtype().size()];
    for sample in 0..SAMPLES {
        let is_read = file.read((count - len) / (SAMPLES - 1) * sample, &mut bytes).is_ok();
        arguments.add(Aspect::Files, (is_read, &bytes));
    }
}

fn hash_of(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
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

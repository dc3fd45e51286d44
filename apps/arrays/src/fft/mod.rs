//! Fourier transforms: cuFFT on CUDA, rustfft on the CPU, and portable kernels elsewhere.

mod host;
mod kernels;
mod long;
mod portable;

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use num_complex::Complex;
use parking_lot::Mutex;
use wakeline_core::{Dialect, Kernel, Result, View, ViewMut};

use crate::array::{Layout, Shape};
use crate::devices::Shard;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};
use crate::{Array, DType};

const READ_SLOTS: usize = 2;
/// Tables and scratch, in tiles. A convolution is up to two and a half times as long, and cuFFT asks for up to eight.
const SCRATCH_SLOTS: usize = 11;
const MAX_TABLES: usize = 8;

/// Along the middle axis of `[outer][len][inner]`. It is not scaled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Transform {
    pub(crate) dtype: DType,
    pub(crate) outer: usize,
    pub(crate) len: usize,
    pub(crate) inner: usize,
    pub(crate) is_inverse: bool,
}

/// The portable kernels' latest tables, by type and length.
#[derive(Default)]
pub(crate) struct Plans(Mutex<VecDeque<(DType, usize, Arc<portable::Tables>)>>);

/// exp(−2πi·at/len)
fn root(at: usize, len: usize) -> Complex<f64> {
    Complex::cis(-TAU * (at as f64 / len as f64))
}

/// exp(−πi·at²/len)
fn chirp(at: usize, len: usize) -> Complex<f64> {
    root(((at as u128).pow(2) % (2 * len as u128)) as usize, 2 * len)
}

/// What Bluestein's algorithm convolves with, on a circle of `padded` places, with the scale of an inverse transform of those.
fn wrapped_chirp(at: usize, len: usize, padded: usize) -> Complex<f64> {
    let distance = at.min(padded - at);
    if distance < len { chirp(distance, len).conj() / padded as f64 } else { Complex::ZERO }
}

/// One of each of the portable kernels.
pub(crate) fn kernels() -> [Result<Kernel>; 2] {
    [kernels::join::<f32, 4, 3>::definition(true), kernels::weigh::<f32>::definition()]
}

/// Along some neighbouring axes.
pub(crate) async fn transform(array: Array, axes: Range<usize>, is_inverse: bool) -> Result<Array> {
    let devices = array.devices();
    let dtype = array.dtype();
    let shape = array.shape();
    let layout = &array.0.layout;
    if array.len() == 0 {
        return Ok(array);
    }
    let needs_slabs = axes.start == 0 && *layout != Layout::Copied;
    let own_axes = usize::from(needs_slabs).max(axes.start)..axes.end;
    let parts = devices.on_each(|own| {
        along(
            &devices.own()[own],
            array.0.parts[own].clone(),
            dtype,
            layout.local(devices.first() + own, shape),
            own_axes.clone(),
            is_inverse,
        )
    });
    let mut array = Array::new(devices, shape, dtype, layout.clone(), parts.await?);
    if needs_slabs && shape[0] > 1 {
        let len = shape[0];
        let inner = array.len() / shape[0];
        let division = devices.layout(&[inner]);
        let columns = |shard| division.rows(shard, inner);
        let slabs = array.slabs(&columns).await?;
        array = Array::new(devices, shape, dtype, layout.clone(), Vec::new());
        let done = devices.on_each(|own| {
            local(
                &devices.own()[own],
                slabs[own].clone(),
                Transform { dtype, outer: 1, len, inner: columns(devices.first() + own).len(), is_inverse },
            )
        });
        let done = done.await?;
        drop(slabs);
        let back =
            |giver, taker| Some(array.slab_route(taker, columns(giver))).map(|[part, slab]| [slab, part]);
        let parts =
            devices.exchange(&done, |shard| array.elements(shard).len() * dtype.size(), &back).await?;
        array = Array::new(devices, shape, dtype, layout.clone(), parts);
    }
    Ok(array)
}

/// Along axes that one shard has whole.
async fn along(
    shard: &Arc<Shard>,
    mut data: Data,
    dtype: DType,
    shape: Shape,
    axes: Range<usize>,
    is_inverse: bool,
) -> Result<Data> {
    let count = |axes: Range<usize>| shape[axes].iter().product::<usize>();
    // cuFFT has faster kernels for two or three last axes at once.
    #[cfg(feature = "cuda")]
    if shard.dialect() == Dialect::Cuda
        && shard.budget.working_bytes().is_none()
        && axes.end == shape.len()
        && (2..=3).contains(&axes.len())
        && count(0..axes.start) > 0
        && shape[axes.clone()].iter().all(|&len| len > 1)
    {
        let all = Tile::run(0..count(0..axes.end) * dtype.size());
        let mut writer = Writer::reusing(shard, all.len, true).await?;
        let whole =
            Transform { dtype, outer: count(0..axes.start), len: count(axes.clone()), inner: 1, is_inverse };
        // SAFETY: it is a CUDA device, both views have all the elements, and the lengths multiply to that of the transform.
        unsafe { shard.cufft.run(shard, whole, &shape[axes], data.view(all)?, writer.target(all)?) }.await?;
        return writer.finish().await;
    }
    for axis in axes.rev() {
        data = local(
            shard,
            data,
            Transform {
                dtype,
                outer: count(0..axis),
                len: shape[axis],
                inner: count(axis + 1..shape.len()),
                is_inverse,
            },
        )
        .await?;
    }
    Ok(data)
}

/// On one shard, in tiles of whole transforms. It is boxed, since a long one is made of others.
fn local(shard: &Arc<Shard>, data: Data, whole: Transform) -> BoxFuture<'_, Result<Data>> {
    async move {
        let Transform { outer, len, inner, .. } = whole;
        let size = whole.dtype.size();
        if len == 1 || outer * inner == 0 {
            return Ok(data);
        }
        let slots =
            READ_SLOTS + Writer::SLOTS + 1 + if shard.dialect() == Dialect::Host { 0 } else { SCRATCH_SLOTS };
        let slot =
            shard.budget.working_bytes().map_or(usize::MAX, |working| slot_bytes(working, slots)) / size;
        if len > slot {
            return long::run(shard, data, whole, slot).await;
        }
        let most = if shard.budget.working_bytes().is_some() {
            slot.min(len.max(MAX_SLOT_BYTES / size))
        } else {
            slot
        };
        let mut tiles = Vec::new();
        for blocks in runs(outer, most / (len * inner)) {
            tiles.extend(runs(inner, most / len).map(|columns| {
                let transform = Transform { outer: blocks.len(), inner: columns.len(), ..whole };
                (Tile::of(blocks.start * len..blocks.end * len, columns, inner, size), transform)
            }));
        }

        let mut reader = Reader::new(
            shard,
            READ_SLOTS,
            &tiles.iter().map(|&(tile, _)| (&data, tile)).collect::<Vec<_>>(),
        )?;
        let mut writer = Writer::reusing(shard, outer * len * inner * size, tiles.len() == 1).await?;
        for (tile, transform) in tiles {
            let chunk = reader.next(&data, tile).await?;
            submit(shard, transform, reader.pack(&chunk)?, writer.target(tile)?).await?;
            writer.commit(tile)?;
        }
        if shard.budget.working_bytes().is_some() {
            shard.transforms.0.lock().clear();
        }
        writer.finish().await
    }
    .boxed()
}

async fn submit(shard: &Shard, transform: Transform, from: View<'_, u8>, to: ViewMut<'_, u8>) -> Result<()> {
    let Transform { dtype, outer, len, inner, .. } = transform;
    assert_eq!([from.len(), to.len()], [outer * len * inner * dtype.size(); 2]);
    shard.check_computes(dtype)?;
    match shard.dialect() {
        Dialect::Host => host::run(shard, transform, from, to).await,
        #[cfg(feature = "cuda")]
        Dialect::Cuda => {
            // SAFETY: it is a CUDA device, and the lengths have been checked.
            unsafe { shard.cufft.run(shard, transform, &[len][..], from, to).await }
        }
        #[cfg(not(feature = "cuda"))]
        Dialect::Cuda => Err(crate::devices::without_cuda("cuFFT")),
        _ => {
            let tables = {
                let mut all = shard.transforms.0.lock();
                let known =
                    all.iter().position(|own| (own.0, own.1) == (dtype, len)).and_then(|at| all.remove(at));
                let tables =
                    known.map_or_else(|| portable::Tables::new(shard, dtype, len), |known| Ok(known.2))?;
                all.push_front((dtype, len, tables.clone()));
                all.truncate(MAX_TABLES);
                tables
            };
            if dtype == DType::C64 {
                tables.run::<f32>(shard, transform, from, to).await
            } else {
                tables.run::<f64>(shard, transform, from, to).await
            }
        }
    }
}

//! Fourier transforms along one axis: cuFFT on CUDA, rustfft on the CPU, and portable kernels elsewhere.

mod host;
mod long;
mod portable;

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use num_complex::Complex;
use parking_lot::Mutex;
use wakeline_core::{Dialect, Result, View, ViewMut};

use crate::array::Layout;
use crate::devices::Shard;
use crate::storage::{Data, MOST_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};
use crate::{Array, DType};

const READ_SLOTS: usize = 2;
/// Tables and scratch, in tiles. A convolution is up to two and a half times as long, and cuFFT asks for up to eight.
const SCRATCH_SLOTS: usize = 11;
const MOST_TABLES: usize = 8;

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

pub(crate) async fn transform(array: Array, axis: usize, is_inverse: bool) -> Result<Array> {
    let (devices, dtype, shape, layout) = (array.devices(), array.dtype(), array.shape(), &array.0.layout);
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    if len == 1 || array.len() == 0 {
        return Ok(array);
    }
    let on = |own: usize, data, outer, inner| {
        local(&devices.own()[own], data, Transform { dtype, outer, len, inner, is_inverse })
    };
    let parts = if axis > 0 || *layout == Layout::Copied {
        devices
            .on_each(|own| {
                on(
                    own,
                    array.0.parts[own].clone(),
                    array.elements(devices.first() + own).len() / (len * inner),
                    inner,
                )
            })
            .await?
    } else {
        let division = devices.layout(&[inner]);
        let columns = |shard| division.rows(shard, inner);
        let slabs = array.slabs(&columns).await?;
        let done = devices
            .on_each(|own| on(own, slabs[own].clone(), 1, columns(devices.first() + own).len()))
            .await?;
        drop(slabs);
        let back =
            |giver, taker| Some(array.slab_route(taker, columns(giver))).map(|[part, slab]| [slab, part]);
        devices.exchange(&done, |shard| array.elements(shard).len() * dtype.size(), &back).await?
    };
    Ok(Array::new(devices, shape, dtype, layout.clone(), parts))
}

/// On one shard, in tiles of whole transforms. It is boxed, since a long one is made of others.
fn local(shard: &Arc<Shard>, data: Data, whole: Transform) -> BoxFuture<'_, Result<Data>> {
    async move {
        let (Transform { outer, len, inner, .. }, size) = (whole, whole.dtype.size());
        if len == 1 || outer * inner == 0 {
            return Ok(data);
        }
        let slots =
            READ_SLOTS + Writer::SLOTS + 1 + if shard.dialect() == Dialect::Host { 0 } else { SCRATCH_SLOTS };
        let slot =
            shard.stock.working_bytes().map_or(usize::MAX, |working| slot_bytes(working, slots)) / size;
        if len > slot {
            return long::run(shard, data, whole, slot).await;
        }
        let most = if shard.stock.working_bytes().is_some() {
            slot.min(len.max(MOST_SLOT_BYTES / size))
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
        if shard.stock.working_bytes().is_some() {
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
        // SAFETY: it is a CUDA device, and the lengths have been checked.
        Dialect::Cuda => unsafe { shard.cufft.run(shard, transform, from, to) }.await,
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
                all.truncate(MOST_TABLES);
                tables
            };
            tables.run(shard, transform, from, to).await
        }
    }
}

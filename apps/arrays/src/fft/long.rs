//! Transforms of which a single one does not fit a shard's budget. They are made of shorter ones, and of expressions.

use std::sync::Arc;

use num_complex::Complex;
use wakeline_core::Result;

use super::portable::smooth_len;
use super::{Transform, chirp, local, root, wrapped_chirp};
use crate::array::Layout;
use crate::devices::Shard;
use crate::math::fft;
use crate::storage::{Data, Tile, Writer};
use crate::transpose::swap;
use crate::{Array, DType, Devices};

/// `most` is the longest that fits, and at least 7.
pub(super) async fn run(shard: &Arc<Shard>, data: Data, transform: Transform, most: usize) -> Result<Data> {
    let Transform { dtype, outer, len, inner, .. } = transform;
    let devices = Devices::alone(shard);
    let rows = outer * inner;
    let size = dtype.size();
    let array = |data, shape: &[usize]| Array::new(&devices, shape, dtype, Layout::Copied, vec![data]);
    let data = swap(shard, &data, [outer, len, inner], size).await?;
    let result = match (2..=most).rev().find(|&first| len.is_multiple_of(first)) {
        // Cooley and Tukey's step: columns, twiddle factors, rows, and a transpose.
        Some(first) => {
            let second = len / first;
            let columns =
                local(shard, data, Transform { outer: rows, len: first, inner: second, ..transform }).await?;
            let factors =
                table(&devices, transform, &[first, second], |at| root(at / second * (at % second), len))
                    .await?;
            let turned = (array(columns, &[rows, first, second]) * factors).eval().await?.0.parts[0].clone();
            let done =
                local(shard, turned, Transform { outer: rows * first, len: second, inner: 1, ..transform })
                    .await?;
            swap(shard, &done, [rows, first, second], size).await?
        }
        // Bluestein's convolution, of a length that has factors.
        None => {
            let padded = smooth_len(2 * len - 1);
            let weights = table(&devices, transform, &[len], |at| chirp(at, len)).await?;
            let filter = table(&devices, transform, &[padded], |at| wrapped_chirp(at, len, padded)).await?;
            let weighed = resized(&(array(data, &[rows, len]) * &weights).eval().await?, padded).await?;
            // The filter has the scale of the inverse already.
            let spectrum = (fft(weighed) * fft(filter)).eval().await?.0.parts[0].clone();
            let convolved = local(
                shard,
                spectrum,
                Transform { outer: rows, len: padded, inner: 1, is_inverse: true, dtype },
            )
            .await?;
            (resized(&array(convolved, &[rows, padded]), len).await? * weights).eval().await?.0.parts[0]
                .clone()
        }
    };
    swap(shard, &result, [outer, inner, len], size).await
}

/// Factors for the forward transform, in the type and the direction of this one.
async fn table(
    devices: &Devices,
    transform: Transform,
    shape: &[usize],
    value: impl Fn(usize) -> Complex<f64> + Sync,
) -> Result<Array> {
    let value = |at| if transform.is_inverse { value(at).conj() } else { value(at) };
    match transform.dtype {
        DType::C64 => {
            Array::from_fn(devices, shape, |at| {
                [value(at)].map(|z| Complex::new(z.re as f32, z.im as f32))[0]
            })
            .await
        }
        _ => Array::from_fn(devices, shape, value).await,
    }
}

/// Cuts a matrix's rows, or pads them with zeros.
async fn resized(matrix: &Array, width: usize) -> Result<Array> {
    let devices = matrix.devices();
    let size = matrix.dtype().size();
    let [rows, old] = [0, 1].map(|axis| matrix.shape()[axis]);
    let tiles = [old, width].map(|own| Tile::of(0..rows, 0..old.min(width), own, size));
    let parts = devices
        .exchange_into(
            &matrix.0.parts,
            vec![Writer::zeroed(&devices.own()[0], rows * width * size)?],
            &|_, _| Some(tiles),
        )
        .await?;
    Ok(Array::new(devices, &[rows, width], matrix.dtype(), Layout::Copied, parts))
}

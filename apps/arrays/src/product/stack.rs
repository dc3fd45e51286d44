//! Products of stacks of matrices. Each shard multiplies its own, many to a launch.

use wakeline_core::Result;

use super::{Product, READ_SLOTS, routine};
use crate::array::Layout;
use crate::devices::Shard;
use crate::fused::LONGEST_CHAIN;
use crate::math::{matmul, stack, zeros};
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};
use crate::{Array, DType, Index};

/// A longer inner dimension would take more than [`LONGEST_CHAIN`] calls on some device.
const MAX_DEPTH: usize = 4 * LONGEST_CHAIN * LONGEST_CHAIN;
/// It keeps a launch's groups, and cuBLAS's count, within their limits.
const MAX_ELEMENTS: usize = 1 << 30;

/// A factor with one matrix is shared by all products.
pub(super) async fn multiply(a: &Array, b: &Array) -> Result<Array> {
    let devices = a.devices();
    let dtype = a.dtype();
    let count = if a.shape()[0] == 1 { b.shape()[0] } else { a.shape()[0] };
    let [m, k, n] = [a.shape()[1], a.shape()[2], b.shape()[2]];
    let shape = [count, m, n];
    if count == 0 || k == 0 {
        return zeros(devices, &shape, dtype).eval_agreed().await;
    }
    let slot = |working| slot_bytes(working, READ_SLOTS + Writer::SLOTS).min(MAX_SLOT_BYTES) / dtype.size();
    let per_chunk = devices.working_bytes().map_or(MAX_ELEMENTS, slot) / (m * k).max(k * n).max(m * n);
    if count == 1 || per_chunk == 0 || k > MAX_DEPTH {
        let matrix = |factor: &Array, at: usize| factor.slice([Index::from(at % factor.shape()[0])]);
        return stack((0..count).map(|at| matmul(matrix(a, at), matrix(b, at))), 0).eval_agreed().await;
    }

    let divided =
        [a, b].into_iter().filter(|factor| factor.shape()[0] == count && factor.0.layout != Layout::Copied);
    let layout = divided
        .max_by_key(|factor| factor.len())
        .map_or_else(|| devices.result_layout(&shape, dtype.size()), |largest| largest.0.layout.clone());
    let mut factors = Vec::new();
    for factor in [a, b] {
        let own = if factor.shape()[0] == 1 { Layout::Copied } else { layout.clone() };
        factors.push(factor.laid_out(factor.shape(), own).await?);
    }
    let parts = devices.on_each(|own| {
        let count = layout.rows(devices.first() + own, count).len();
        let factors = [0, 1].map(|side| (&factors[side].0.parts[own], factors[side].shape()[0] > 1));
        multiply_locally(&devices.own()[own], dtype, [count, m, k, n], factors, per_chunk)
    });
    let parts = parts.await?;
    Ok(Array::new(devices, &shape, dtype, layout, parts))
}

/// Each factor comes with whether it has a matrix for each product.
async fn multiply_locally(
    shard: &Shard,
    dtype: DType,
    [count, m, k, n]: [usize; 4],
    factors: [(&Data, bool); 2],
    per_chunk: usize,
) -> Result<Data> {
    let size = dtype.size();
    let entries = [m * k, k * n, m * n];
    let is_stacked = [factors[0].1, factors[1].1, true];
    let tile = |side: usize, chunk: &std::ops::Range<usize>| {
        let matrices = if is_stacked[side] { chunk.clone() } else { 0..1 };
        Tile::run(matrices.start * entries[side] * size..matrices.end * entries[side] * size)
    };
    let chunks = runs(count, per_chunk);
    let wanted: Vec<_> =
        chunks.clone().flat_map(|chunk| [0, 1].map(|side| (factors[side].0, tile(side, &chunk)))).collect();
    let mut reader = Reader::new(shard, READ_SLOTS, &wanted)?;
    let mut writer = Writer::reusing(shard, count * m * n * size, chunks.len() == 1).await?;
    for chunk in chunks {
        let a = reader.next(factors[0].0, tile(0, &chunk)).await?;
        let b = reader.next(factors[1].0, tile(1, &chunk)).await?;
        for inner in runs(k, routine::max_depth(shard, dtype)) {
            let product = Product {
                m: m as u64,
                n: n as u64,
                k: inner.len() as u64,
                pitches: [k, n, n].map(|pitch| pitch as u64),
                adds: (inner.start > 0).into(),
                count: chunk.len() as u64,
                strides: [0, 1, 2].map(|side| if is_stacked[side] { entries[side] as u64 } else { 0 }),
            };
            let [a_span, b_span, _] = product.spans();
            let a = a.view()?.slice(inner.start * size..(inner.start + a_span) * size)?;
            let b = b.view()?.slice(inner.start * n * size..(inner.start * n + b_span) * size)?;
            routine::multiply(shard, dtype, product, [a, b], writer.target(tile(2, &chunk))?).await?;
        }
        writer.commit(tile(2, &chunk))?;
    }
    writer.finish().await
}

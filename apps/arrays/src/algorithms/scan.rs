//! Running sums and products. Each block is scanned by itself, and then gets the total of the blocks before it.

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_algorithms::{Iota, Operator, Scan, SegmentedScan};
use wakeline_core::Result;
use wakeline_core::lang::*;

use super::lines::{Lines, blocks_along, offsets};
use super::stream::{Stream, Submit};
use crate::array::Layout;
use crate::devices::Shard;
use crate::expr::view_along;
use crate::fused::Op;
use crate::math::concatenate;
use crate::transpose::swap;
use crate::{Array, DType, Expr};

/// Sums and products share their kernels.
#[derive(Clone, Copy, Value)]
struct Accumulate {
    multiplies: bool,
}

#[helper]
impl<T: Arithmetic> Operator<T> for Accumulate {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = T::IS_EXACT;

    fn identity(self) -> T {
        if self.multiplies { T::ONE } else { T::ZERO }
    }

    fn combine(self, earlier: T, later: T) -> T {
        if self.multiplies { earlier * later } else { earlier + later }
    }
}

/// Integers have 64 bits. It is boxed, since the totals of the blocks are scanned in turn.
pub(crate) fn scan<'a>(array: Array, op: Op, axis: usize) -> BoxFuture<'a, Result<Array>> {
    async move {
        if array.len() == 0 || array.shape()[axis] == 1 {
            return Ok(array);
        }
        let layout = array.0.layout.clone();
        let blocks = blocks_along(&array, axis);
        let within = scan_blocks(array, Accumulate { multiplies: op == Op::Mul }, axis, &blocks).await?;
        if blocks.len() == 1 {
            return Ok(within);
        }

        let within = Expr::from(within).0?;
        let ends =
            blocks[..blocks.len() - 1].iter().map(|block| view_along(&within, axis, block.end - 1, 1, 1));
        let totals = concatenate(ends.collect::<Result<Vec<_>>>()?, axis as isize);
        let totals = totals.eval_as(if axis == 0 { Layout::Copied } else { layout.clone() }).await?;
        let carries = Expr::from(scan(totals, op, axis).await?).0?;
        let mut parts = vec![view_along(&within, axis, 0, 1, blocks[0].len())?];
        for (before, block) in blocks[1..].iter().enumerate() {
            let carry = view_along(&carries, axis, before, 1, 1)?;
            let own = view_along(&within, axis, block.start, 1, block.len())?;
            parts.push(if op == Op::Mul { carry * own } else { carry + own });
        }
        concatenate(parts, axis as isize).eval_as(layout).await
    }
    .boxed()
}

async fn scan_blocks(
    array: Array,
    operator: Accumulate,
    axis: usize,
    blocks: &[std::ops::Range<usize>],
) -> Result<Array> {
    let devices = array.devices();
    let dtype = array.dtype();
    let parts = devices.on_each(async |own| {
        let shard = &devices.own()[own];
        let shape = array.0.layout.local(devices.first() + own, array.shape());
        let [outer, len, inner] =
            [0..axis, axis..axis + 1, axis + 1..shape.len()].map(|axes| shape[axes].iter().product());
        let Lines { chunks, segment_len } = Lines::new(&array, devices.first() + own, axis, blocks);
        shard.check_computes(dtype)?;
        shard.pace(if segment_len.is_some() { outer * len * inner * dtype.size() } else { 0 }).await?;
        let submit = match dtype {
            DType::I64 | DType::U64 => load::<i64>(shard, operator, segment_len).await,
            DType::F32 => load::<f32>(shard, operator, segment_len).await,
            DType::F64 => load::<f64>(shard, operator, segment_len).await,
            DType::C64 => load::<Complex<f32>>(shard, operator, segment_len).await,
            _ => load::<Complex<f64>>(shard, operator, segment_len).await,
        }?;
        let lines = swap(shard, &array.0.parts[own], [outer, len, inner], dtype.size()).await?;
        let stream = Stream {
            inputs: &[(&lines, dtype.size())],
            outputs: &[dtype.size()],
            chunks: &chunks,
            results: &chunks,
        };
        let scanned = stream.run(shard, submit).await?;
        drop(lines);
        swap(shard, &scanned[0], [outer, inner, len], dtype.size()).await
    });
    Ok(Array::new(devices, array.shape(), dtype, array.0.layout.clone(), parts.await?))
}

async fn load<T: Arithmetic>(
    shard: &Shard,
    operator: Accumulate,
    segment_len: Option<usize>,
) -> Result<Submit<'_>> {
    let queue = &shard.queue;
    let Some(segment_len) = segment_len else {
        let scan = shard.algorithm(Scan::<T, Accumulate>::load(shard.device())).await?;
        return Ok(Box::new(move |_, inputs, mut outputs| {
            let mut scan = scan.lock();
            let done = scan.inclusive(queue, operator, inputs[0].cast::<T>()?, outputs.remove(0).cast()?);
            scan.free_scratch();
            done?.check()
        }));
    };
    let iota = shard.kernel(Iota::load(shard.device())).await?;
    let scan = shard.algorithm(SegmentedScan::<T, Accumulate>::load(shard.device())).await?;
    Ok(Box::new(move |chunk, inputs, mut outputs| {
        let offsets = offsets(queue, &iota, chunk.len(), segment_len)?;
        let mut scan = scan.lock();
        let done =
            scan.inclusive(queue, operator, inputs[0].cast::<T>()?, &offsets, outputs.remove(0).cast()?);
        scan.free_scratch();
        done?.check()
    }))
}

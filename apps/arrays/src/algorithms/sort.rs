//! Stable sorts along the last axis. A vector of several blocks is sorted block by block, [regrouped](super::merge), and sorted again.

use std::ops::Range;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_algorithms::{Gather, Iota, SegmentedSort, Sort, SortOrder};
use wakeline_core::lang::Number;
use wakeline_core::{Result, ViewMut};

use super::lines::{Lines, blocks_along, offsets};
use super::merge::Buckets;
use super::stream::{Stream, Submit};
use super::{INDEX_BYTES, for_key_type};
use crate::devices::Shard;
use crate::math::{cast, concatenate};
use crate::storage::Data;
use crate::{Array, DType, Expr};

/// The keys, and perhaps the indices that they came from.
type Columns = Vec<Array>;

/// Each line of an array with several axes is one block.
pub(crate) async fn sort(mut keys: Array, gives_indices: bool) -> Result<Array> {
    let axis = keys.shape().len() - 1;
    if blocks_along(&keys, axis).len() > 1 {
        keys = keys.divided().await?;
    }
    if !gives_indices {
        return Ok(sort_columns(vec![keys]).await?.remove(0));
    }
    // Indices of half the width travel with their keys, and so need no gather.
    let is_narrow = axis == 0 && u32::try_from(keys.len()).is_ok();
    let coordinates = Expr::coordinates(keys.devices(), keys.shape(), axis);
    let indices = cast(coordinates, if is_narrow { DType::U32 } else { DType::I64 });
    let indices = Expr::full(keys.devices(), keys.shape(), indices).eval_as(keys.0.layout.clone()).await?;
    let order = sort_columns(vec![keys, indices]).await?.remove(1);
    if is_narrow { cast(&order, DType::I64).eval_as(order.0.layout.clone()).await } else { Ok(order) }
}

/// It is boxed, since a bucket that is longer than a block is sorted in the same way.
fn sort_columns<'a>(mut columns: Columns) -> BoxFuture<'a, Result<Columns>> {
    async move {
        let blocks = blocks_along(&columns[0], columns[0].shape().len() - 1);
        columns = sort_blocks(columns, &blocks).await?;
        if blocks.len() == 1 {
            return Ok(columns);
        }
        let buckets = Buckets::new(&columns[0], &blocks).await?;
        for column in &mut columns {
            *column = buckets.regroup(column).await?;
        }
        let blocks = buckets.blocks();
        if blocks.iter().all(|block| block.len() <= columns[0].devices().block_len()) {
            return sort_blocks(columns, &blocks).await;
        }
        let parts = columns[0].devices().on_each(|own| sort_long_buckets(&columns, own, &blocks)).await?;
        Ok(with_parts(&columns, &parts))
    }
    .boxed()
}

/// One shard's part of each column, with each of its buckets sorted.
async fn sort_long_buckets(columns: &[Array], own: usize, buckets: &[Range<usize>]) -> Result<Vec<Data>> {
    let elements = columns[0].elements(columns[0].devices().first() + own);
    let mut sorted: Vec<_> = columns.iter().map(|column| vec![column.alone(own, 0..0)]).collect();
    for bucket in buckets.iter().filter(|bucket| elements.contains(&bucket.start)) {
        let local = bucket.start - elements.start..bucket.end - elements.start;
        let bucket =
            sort_columns(columns.iter().map(|column| column.alone(own, local.clone())).collect()).await?;
        sorted.iter_mut().zip(bucket).for_each(|(all, bucket)| all.push(bucket));
    }
    let mut parts = Vec::new();
    for buckets in sorted {
        parts.push(concatenate(buckets, 0).eval_agreed().await?.0.parts[0].clone());
    }
    Ok(parts)
}

/// Columns like these. `parts` has, for each of this process's shards, its part of each.
fn with_parts(columns: &[Array], parts: &[Vec<Data>]) -> Columns {
    let column = |(at, like): (usize, &Array)| {
        Array::new(
            like.devices(),
            like.shape(),
            like.dtype(),
            like.0.layout.clone(),
            parts.iter().map(|own| own[at].clone()).collect(),
        )
    };
    columns.iter().enumerate().map(column).collect()
}

async fn sort_blocks(columns: Columns, blocks: &[Range<usize>]) -> Result<Columns> {
    let keys = &columns[0];
    let devices = keys.devices();
    let sizes: Vec<_> = columns.iter().map(|column| column.dtype().size()).collect();
    let parts = devices.on_each(async |own| {
        let shard = &devices.own()[own];
        let Lines { chunks, segment_len } =
            Lines::new(keys, devices.first() + own, keys.shape().len() - 1, blocks);
        shard.pace(keys.elements(devices.first() + own).len() * INDEX_BYTES).await?;
        macro_rules! load {
            ($key:ty) => {
                match segment_len {
                    Some(segment_len) => load_for_segments::<$key>(shard, segment_len).await,
                    None if columns.len() == 1 => load_for_keys::<$key>(shard).await,
                    None if columns[1].dtype() == DType::U32 => load_for_pairs::<$key>(shard).await,
                    None => load_for_wide_pairs::<$key>(shard).await,
                }
            };
        }
        let submit = for_key_type!(keys.dtype(), load)?;
        let inputs: Vec<_> =
            columns.iter().map(|column| (&column.0.parts[own], column.dtype().size())).collect();
        Stream { inputs: &inputs, outputs: &sizes, chunks: &chunks, results: &chunks }
            .run(shard, submit)
            .await
    });
    Ok(with_parts(&columns, &parts.await?))
}

async fn load_for_keys<K: Number>(shard: &Shard) -> Result<Submit<'_>> {
    let sort = shard.algorithm(Sort::<K>::load(shard.device(), SortOrder::Ascending)).await?;
    Ok(Box::new(move |_, inputs, mut outputs| {
        shard.queue.copy(inputs[0], &mut outputs[0])?;
        let mut sort = sort.lock();
        let done = sort.keys(&shard.queue, outputs.remove(0).cast::<K>()?);
        sort.free_scratch();
        done?.check()
    }))
}

async fn load_for_pairs<K: Number>(shard: &Shard) -> Result<Submit<'_>> {
    let queue = &shard.queue;
    let sort = shard.algorithm(Sort::<K, u32>::load_pairs(shard.device(), SortOrder::Ascending)).await?;
    Ok(Box::new(move |_, inputs, mut outputs| {
        for (&input, output) in inputs.iter().zip(&mut outputs) {
            queue.copy(input, output)?;
        }
        let mut sort = sort.lock();
        let done = sort.pairs(queue, outputs.remove(0).cast::<K>()?, outputs.remove(0).cast::<u32>()?);
        sort.free_scratch();
        done?.check()
    }))
}

/// The keys carry their places within the chunk, which are half as wide as the indices.
async fn load_for_wide_pairs<K: Number>(shard: &Shard) -> Result<Submit<'_>> {
    let queue = &shard.queue;
    let sort = shard.algorithm(Sort::<K, u32>::load_pairs(shard.device(), SortOrder::Ascending)).await?;
    let iota = shard.kernel(Iota::<u32>::load(shard.device())).await?;
    let gather = shard.algorithm(Gather::<u32>::load(shard.device())).await?;
    Ok(Box::new(move |chunk, inputs, mut outputs| {
        let mut keys = outputs.remove(0);
        queue.copy(inputs[0], &mut keys)?;
        let mut places = queue.alloc(chunk.len())?;
        iota.run(queue, 0, 1, &mut places)?;
        let mut sort = sort.lock();
        let done = sort.pairs(queue, keys.cast::<K>()?, &mut places);
        sort.free_scratch();
        done?;
        gather.lock().run(queue, inputs[1].cast::<i64>()?, &places, outputs.remove(0).cast()?)?.check()
    }))
}

async fn load_for_segments<K: Number>(shard: &Shard, segment_len: usize) -> Result<Submit<'_>> {
    let queue = &shard.queue;
    let sort = shard.algorithm(SegmentedSort::<K>::load(shard.device(), SortOrder::Ascending)).await?;
    let iota = shard.kernel(Iota::load(shard.device())).await?;
    Ok(Box::new(move |chunk, inputs, mut outputs| {
        for (&input, output) in inputs.iter().zip(&mut outputs) {
            queue.copy(input, output)?;
        }
        let offsets = offsets(queue, &iota, chunk.len(), segment_len)?;
        let keys = outputs.remove(0).cast::<K>()?;
        let indices = outputs.pop().map(ViewMut::cast::<i64>).transpose()?;
        let mut sort = sort.lock();
        let done = match indices {
            Some(indices) => sort.pairs(queue, keys, indices, &offsets),
            None => sort.keys(queue, keys, &offsets),
        };
        sort.free_scratch();
        done?.check()
    }))
}

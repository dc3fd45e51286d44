//! Stable sorts along the last axis. A vector of several blocks is sorted block by block, [regrouped](super::merge), and sorted again.

use std::ops::Range;

use wakeline_algorithms::{Gather, Iota, SegmentedSort, Sort, SortOrder};
use wakeline_core::lang::Number;
use wakeline_core::{Result, ViewMut};

use super::lines::{Lines, blocks_along, offsets};
use super::merge::Buckets;
use super::stream::{Stream, Submit};
use super::{INDEX_BYTES, for_key_type};
use crate::devices::Shard;
use crate::{Array, Expr};

/// The keys, and perhaps the indices that they came from.
type Columns = Vec<Array>;

/// Each line of an array with several axes is one block.
pub(crate) async fn sort(keys: Array, gives_indices: bool) -> Result<Array> {
    let axis = keys.shape().len() - 1;
    let blocks = blocks_along(&keys, axis);
    let mut columns = vec![keys.clone()];
    if gives_indices {
        let indices = Expr::coordinates(keys.devices(), keys.shape(), axis);
        columns.push(Expr::full(keys.devices(), keys.shape(), indices).eval_as(keys.0.layout.clone()).await?);
    }
    drop(keys);
    columns = sort_blocks(columns, &blocks).await?;
    if blocks.len() > 1 {
        let buckets = Buckets::new(&columns[0], &blocks).await?;
        for column in &mut columns {
            *column = buckets.regroup(column).await?;
        }
        columns = sort_blocks(columns, &buckets.blocks()).await?;
    }
    Ok(columns.pop().expect("there are keys"))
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
                    None => load_for_pairs::<$key>(shard).await,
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
    let parts = parts.await?;
    let sorted = |(at, column): (usize, &Array)| {
        let parts = parts.iter().map(|own| own[at].clone()).collect();
        Array::new(devices, keys.shape(), column.dtype(), keys.0.layout.clone(), parts)
    };
    Ok(columns.iter().enumerate().map(sorted).collect())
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

/// The keys carry their places within the chunk, which are half as wide as the indices.
async fn load_for_pairs<K: Number>(shard: &Shard) -> Result<Submit<'_>> {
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

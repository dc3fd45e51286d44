//! Finds where a mask is true, and counts labels.

use wakeline_algorithms::{Histogram, Iota, Labels, NonZero, SelectBy};
use wakeline_core::Result;

use super::INDEX_BYTES;
use super::stream::{Stream, Submit, tile};
use crate::array::Layout;
use crate::math::{cast, sum, sum_along};
use crate::storage::{Data, Reader, Writer, runs};
use crate::{Array, DType};

/// A selection needs room for all of a chunk's positions, twice.
const MAX_CHUNK_LEN: usize = 1 << 25;

/// The positions in C order at which an array of booleans is true. Each shard keeps those that it finds.
pub(crate) async fn positions_of(mask: &Array) -> Result<Array> {
    let devices = mask.devices();
    let mask = &mask.divided().await?;
    let found = devices.on_each(|own| find(mask, own)).await?;
    let mut counts = vec![0; devices.shards()];
    for (count, (_, own)) in counts[devices.first()..].iter_mut().zip(&found) {
        *count = *own as i64;
    }
    let counts = devices.sum_over_ranks(counts).await?;
    let len = counts.iter().sum::<i64>() as usize;
    let layout = Layout::of_rows(counts.into_iter().map(|count| count as usize));
    Ok(Array::new(devices, &[len], DType::I64, layout, found.into_iter().map(|(part, _)| part).collect()))
}

/// One shard's positions, and their number.
async fn find(mask: &Array, own: usize) -> Result<(Data, usize)> {
    let devices = mask.devices();
    let shard = &devices.own()[own];
    let queue = &shard.queue;
    let elements = mask.elements(devices.first() + own);
    let total = sum(mask.alone(own, 0..elements.len())).eval_agreed().await?.to_vec_agreed::<i64>().await?[0]
        as usize;
    let iota = shard.kernel(Iota::<i64>::load(shard.device())).await?;
    let select = shard.algorithm(SelectBy::<i64, u8, NonZero>::load(shard.device())).await?;

    let chunks = runs(elements.len(), devices.block_len().min(MAX_CHUNK_LEN));
    let wanted: Vec<_> = chunks.clone().map(|chunk| (&mask.0.parts[own], tile(&chunk, 1))).collect();
    let mut reader = Reader::new(shard, 2, &wanted)?;
    let mut writer = Writer::new(shard, total * INDEX_BYTES).await?;
    let mut done = 0;
    for (chunk, &(data, bytes)) in chunks.zip(&wanted) {
        let flags = reader.next(data, bytes).await?;
        let mut all = queue.alloc(chunk.len())?;
        let mut kept = queue.alloc::<i64>(chunk.len())?;
        let mut count = queue.alloc(1)?;
        iota.run(queue, (elements.start + chunk.start) as i64, 1, &mut all)?;
        {
            let mut select = select.lock();
            let submitted = select.run(queue, NonZero, flags.view()?, &all, &mut kept, &mut count);
            select.free_scratch();
            submitted?;
        }
        let count = queue.download(&count)?.await?[0] as usize;
        if count > 0 {
            let found = tile(&(done..done + count), INDEX_BYTES);
            queue.copy(kept.slice(..count)?.into_bytes(), writer.target(found)?)?;
            writer.commit(found)?;
            done += count;
        }
        shard.free_scratch().await?;
    }
    Ok((writer.finish().await?, total))
}

/// How often each `int64` below `bins` occurs. There is at least one bin, and at most a block of them.
pub(crate) async fn count(labels: &Array, bins: usize) -> Result<Array> {
    let devices = labels.devices();
    let chunks_of = |shard| runs(labels.elements(shard).len(), devices.block_len());
    let parts = devices.on_each(async |own| {
        let shard = &devices.own()[own];
        let histogram = shard.algorithm(Histogram::<i64, Labels>::load(shard.device())).await?;
        let submit: Submit<'_> = Box::new(move |_, inputs, mut outputs| {
            let mut histogram = histogram.lock();
            let done =
                histogram.run(&shard.queue, Labels, inputs[0].cast::<i64>()?, outputs.remove(0).cast()?);
            histogram.free_scratch();
            done?.check()
        });
        let chunks: Vec<_> = chunks_of(devices.first() + own).collect();
        let results: Vec<_> = runs(chunks.len() * bins, bins).collect();
        let inputs = [(&labels.0.parts[own], INDEX_BYTES)];
        let stream =
            Stream { inputs: &inputs, outputs: &[size_of::<u32>()], chunks: &chunks, results: &results };
        Ok(stream.run(shard, submit).await?.remove(0))
    });
    let owners = if labels.0.layout == Layout::Copied { 1 } else { devices.shards() };
    let rows = (0..owners).map(|shard| chunks_of(shard).len());
    let counts =
        Array::new(devices, &[rows.clone().sum(), bins], DType::U32, Layout::of_rows(rows), parts.await?);
    sum_along(cast(counts, DType::I64), &[0]).eval_agreed().await
}

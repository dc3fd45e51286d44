//! Reads the rows of an array that some positions list. A *row* is any number of neighbouring elements.
//!
//! Across shards, each fetches the range of rows that its positions span. If the positions are few and far apart, they go to all
//! shards instead, and each answers those that it owns.

use std::ops::Range;

use wakeline_core::Result;
use wakeline_core::lang::*;

use super::lookup::{Launch, Lookup};
use super::{INDEX_BYTES, for_word_type};
use crate::array::Layout;
use crate::devices::Shard;
use crate::expr::{Scalar, view_along};
use crate::math::{less, reshape, select, zeros};
use crate::storage::{Data, runs};
use crate::{Array, Expr};

/// The least and the greatest of some integers.
async fn extremes(integers: &Array) -> Result<[i128; 2]> {
    let [Scalar::Integer(least), Scalar::Integer(greatest)] = integers.extremes().await? else {
        unreachable!("they are integers")
    };
    Ok([least, greatest])
}

/// Passes the indices on if all are within an axis of this length, counted from either end.
pub(crate) async fn check_indices(indices: Array, axis: usize, len: usize) -> Result<Array> {
    if indices.len() > 0 {
        for index in extremes(&indices).await? {
            crate::index::position_along(index, axis, len)?;
        }
    }
    Ok(indices)
}

/// The rows that some of one shard's positions span.
async fn span_of(positions: &Array, own: usize, chunk: Range<usize>) -> Result<Range<usize>> {
    if chunk.is_empty() {
        return Ok(0..0);
    }
    let [least, greatest] = extremes(&positions.alone(own, chunk)).await?;
    Ok(least as usize..greatest as usize + 1)
}

/// An item copies one word, if its row is in the window that starts at `first_row`.
#[kernel]
pub(super) fn gather_rows<T: Integer>(
    item: Item,
    is_first: bool,
    first_row: u64,
    rows: u64,
    width: usize,
    window: &[T],
    positions: &[i64],
    #[each] out: &mut T,
) {
    let query = item.index() / width;
    let row = positions[query] as u64 - first_row;
    if row < rows {
        *out = window[row as usize * width + (item.index() - query * width)];
    } else if is_first {
        *out = T::ZERO;
    }
}

async fn load<T: Integer>(shard: &Shard, first_row: usize, row_bytes: usize) -> Result<Launch<'_>> {
    let kernel = shard.kernel(gather_rows::<T>::load(shard.device())).await?;
    Ok(Box::new(move |probe| {
        let first = (first_row + probe.first_row) as u64;
        let rows = (probe.window.len() / row_bytes) as u64;
        let window = probe.window.cast::<T>()?;
        let positions = probe.queries.cast::<i64>()?;
        kernel
            .launch(
                &shard.queue,
                probe.is_first,
                first,
                rows,
                row_bytes / size_of::<T>(),
                window,
                positions,
                probe.answers()?,
            )?
            .check()
    }))
}

/// One shard's answers from `table`, which has these `rows` of `width` elements of `size` bytes. Other rows come out as zeros.
async fn gather_locally(
    positions: &Array,
    own: usize,
    table: &Data,
    rows: Range<usize>,
    [width, size]: [usize; 2],
) -> Result<Data> {
    let devices = positions.devices();
    let shard = &devices.own()[own];
    let row_bytes = width * size;
    let mut chunks = Vec::new();
    for chunk in runs(positions.elements(devices.first() + own).len(), devices.block_rows(row_bytes)) {
        let span =
            if table.is_resident() { rows.clone() } else { span_of(positions, own, chunk.clone()).await? };
        let [start, end] = [span.start, span.end].map(|bound| bound.clamp(rows.start, rows.end) - rows.start);
        chunks.push((chunk, start..end));
    }
    macro_rules! load {
        ($word:ty) => {
            load::<$word>(shard, rows.start, row_bytes).await
        };
    }
    let launch = for_word_type!(size, load)?;
    let queries = (&positions.0.parts[own], INDEX_BYTES);
    let window_rows = devices.block_rows(row_bytes);
    Lookup { table: (table, row_bytes), queries, answer_bytes: row_bytes, chunks, window_rows }
        .run(shard, launch)
        .await
}

/// The positions are all within the table, whose shards have whole rows of `width`. `shape` is theirs, and then that of a row.
pub(crate) async fn gather(table: &Array, positions: &Array, width: usize, shape: &[usize]) -> Result<Array> {
    let devices = table.devices();
    let dtype = table.dtype();
    if shape.contains(&0) {
        return zeros(devices, shape, dtype).eval_agreed().await;
    }
    let layout = match &positions.0.layout {
        Layout::Copied if !positions.shape().is_empty() => devices.result_layout(shape, dtype.size()),
        layout => layout.clone(),
    };
    let positions = &positions.laid_out(positions.shape(), layout.clone()).await?;
    let owned = |shard| table.elements(shard).start / width..table.elements(shard).end / width;
    let mut wanted: Vec<_> = (0..devices.shards()).map(owned).collect();
    if table.0.layout != Layout::Copied {
        let mut bounds = vec![0; 2 * devices.shards()];
        for (own, shard) in (devices.first()..).take(devices.own().len()).enumerate() {
            let span = span_of(positions, own, 0..positions.elements(shard).len()).await?;
            bounds[2 * shard..][..2].copy_from_slice(&[span.start as i64, span.end as i64]);
        }
        wanted = devices
            .sum_over_ranks(bounds)
            .await?
            .chunks(2)
            .map(|span| span[0] as usize..span[1] as usize)
            .collect();
    }

    let lacking = |(shard, span): (usize, &Range<usize>)| {
        span.len() - (span.start.max(owned(shard).start)..span.end.min(owned(shard).end)).len()
    };
    let row_bytes = width * dtype.size();
    let span_bytes = wanted.iter().enumerate().map(lacking).sum::<usize>().saturating_mul(row_bytes);
    if span_bytes > (positions.len() * (INDEX_BYTES + row_bytes)).saturating_mul(devices.shards()) {
        return ask_all_shards(table, positions, width).await?.reshaped(shape).await;
    }
    let tables = table.gather(&|shard| wanted[shard].start * width..wanted[shard].end * width).await?;
    let parts = devices.on_each(|own| {
        gather_locally(
            positions,
            own,
            &tables[own],
            wanted[devices.first() + own].clone(),
            [width, dtype.size()],
        )
    });
    Ok(Array::new(devices, shape, dtype, layout, parts.await?))
}

/// A matrix with a row for each position.
async fn ask_all_shards(table: &Array, positions: &Array, width: usize) -> Result<Array> {
    let devices = table.devices();
    let count = positions.len();
    let positions = &positions.laid_out(&[count, 1], Layout::Copied).await?;
    let owned = |shard| table.elements(shard).start / width..table.elements(shard).end / width;
    let parts = devices.on_each(|own| {
        gather_locally(
            positions,
            own,
            &table.0.parts[own],
            owned(devices.first() + own),
            [width, table.dtype().size()],
        )
    });
    let layout = Layout::of_rows(vec![1; devices.shards()]);
    let answers = Expr::from(Array::new(
        devices,
        &[devices.shards(), count, width],
        table.dtype(),
        layout,
        parts.await?,
    ))
    .0?;

    // Neighbours are merged in pairs, each with the first row that it answers for.
    let mut candidates = Vec::new();
    for shard in (0..devices.shards()).filter(|&shard| !owned(shard).is_empty()) {
        candidates.push((
            owned(shard).start as i64,
            reshape(view_along(&answers, 0, shard, 1, 1)?, &[count, width]),
        ));
    }
    while candidates.len() > 1 {
        let merge = |pair: &[(i64, Expr)]| match pair {
            [(first, low), (bound, high)] => (*first, select(less(positions, *bound), low, high)),
            _ => pair[0].clone(),
        };
        candidates = candidates.chunks(2).map(merge).collect();
    }
    candidates[0].1.eval_agreed().await
}

//! Writes or adds rows at listed positions, with the same result on every run.
//!
//! Each chunk of updates is sorted by row, stably. Of the updates to one row, the last is stored, or all are summed as a tree. Every
//! shard gets all the updates, unless they are added to a small array: then each shard sums its own, and the sums are added.

use std::ops::Range;

use wakeline_algorithms::{Sort, SortOrder, lower_bound};
use wakeline_core::lang::*;
use wakeline_core::{Output, Result, View, ViewMut};

use super::stream::tile;
use super::{INDEX_BYTES, for_word_type};
use crate::array::Layout;
use crate::devices::Shard;
use crate::dtype::Rules;
use crate::fused::{LONGEST_CHAIN, check_unshared};
use crate::math::{cast, reshape, sum_along};
use crate::storage::{Data, Reader, Writer, runs};
use crate::{Array, DType, Devices};

/// Two each for the array, the positions and the values.
const READ_SLOTS: usize = 6;
/// Rows are sorted as `u32`.
const MAX_WINDOW_ROWS: usize = 1 << 31;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Update {
    Store,
    /// Of elements of at least four bytes.
    Add,
}

/// Gives each update its row within a window, or `rows` if it is outside, and its own number.
#[kernel]
pub(super) fn find_rows(
    item: Item,
    first_row: u64,
    rows: u32,
    #[each] position: &i64,
    #[each] key: &mut u32,
    #[each] number: &mut u32,
) {
    *key = (*position as u64 - first_row).min(rows as u64) as u32;
    *number = item.index() as u32;
}

/// An item has one word of one of the sorted updates.
#[kernel]
pub(super) fn store_last<T: Integer>(
    item: Item,
    rows: u32,
    width: usize,
    keys: &[u32],
    numbers: &[u32],
    values: &[T],
    out: &[Relaxed<T>],
) {
    let at = item.index() / width;
    let column = item.index() % width;
    if keys[at] < rows && !has_key(keys, at + 1, keys[at]) {
        out[keys[at] as usize * width + column].store(values[numbers[at] as usize * width + column]);
    }
}

#[helper]
fn has_key(keys: &[u32], at: usize, key: u32) -> bool {
    at < keys.len() && keys[at] == key
}

/// One level of the trees. An item sums up to [`LONGEST_CHAIN`] terms of a run, which are `stride` apart. If those are all of the run,
/// it adds them to `out`, and otherwise leaves them in `partial` for the next level.
#[kernel]
#[allow(clippy::too_many_arguments)]
pub(super) fn add_runs<T: Number>(
    item: Item,
    rows: u32,
    width: usize,
    stride: usize,
    keys: &[u32],
    numbers: &[u32],
    values: &[T],
    partial: &[Relaxed<T>],
    out: &[Relaxed<T>],
) {
    let at = item.index() / width;
    let column = item.index() % width;
    let key = keys[at];
    let is_head = !has_key(keys, at - 1, key);
    // A term with no other at this level is complete already.
    if key >= rows || stride > 1 && !has_key(keys, at + stride, key) {
        return;
    }
    if !is_head && !(at - lower_bound(keys, key)).is_multiple_of(stride * LONGEST_CHAIN) {
        return;
    }
    let mut total = T::ZERO;
    let mut next = at;
    while next < at + stride * LONGEST_CHAIN && has_key(keys, next, key) {
        total += if stride == 1 {
            values[numbers[next] as usize * width + column]
        } else {
            partial[next * width + column].load()
        };
        next += stride;
    }
    if is_head && !has_key(keys, next, key) {
        let place = key as usize * width + column;
        out[place].store(out[place].load() + total);
    } else {
        partial[item.index()].store(total);
    }
}

/// One chunk of updates in the order of their rows, and a window of the array.
struct Sorted<'v> {
    rows: u32,
    keys: View<'v, u32>,
    numbers: View<'v, u32>,
    values: View<'v, u8>,
    out: ViewMut<'v, u8>,
}

type Apply<'a> = Box<dyn Fn(Sorted<'_>) -> Result<()> + Send + Sync + 'a>;

async fn load_store<T: Integer>(shard: &Shard) -> Result<Apply<'_>> {
    let kernel = shard.kernel(store_last::<T>::load(shard.device())).await?;
    Ok(Box::new(move |Sorted { rows, keys, numbers, values, out }| {
        let values = values.cast::<T>()?;
        kernel
            .launch(
                &shard.queue,
                values.len(),
                rows,
                values.len() / keys.len(),
                keys,
                numbers,
                values,
                out.cast::<T>()?,
            )?
            .check()
    }))
}

async fn load_add<T: Number>(shard: &Shard) -> Result<Apply<'_>> {
    let kernel = shard.kernel(add_runs::<T>::load(shard.device())).await?;
    Ok(Box::new(move |Sorted { rows, keys, numbers, values, out }| {
        let values = values.cast::<T>()?;
        let width = values.len() / keys.len();
        let mut out = out.cast::<T>()?;
        let mut partial = shard.queue.alloc::<T>(values.len())?;
        for level in 0..=(keys.len().max(2) - 1).ilog(LONGEST_CHAIN) {
            let stride = LONGEST_CHAIN.pow(level);
            kernel
                .launch(
                    &shard.queue,
                    values.len(),
                    rows,
                    width,
                    stride,
                    keys,
                    numbers,
                    values,
                    &mut partial,
                    &mut out,
                )?
                .check()?;
        }
        Ok(())
    }))
}

/// The updates that one shard has.
struct Local<'a> {
    devices: &'a Devices,
    own: usize,
    positions: &'a Array,
    values: &'a Array,
    update: Update,
}

impl Local<'_> {
    async fn load(&self) -> Result<Apply<'_>> {
        let shard = &self.devices.own()[self.own];
        let dtype = self.values.dtype();
        macro_rules! load {
            ($word:ty) => {
                load_store::<$word>(shard).await
            };
        }
        match dtype.real() {
            _ if self.update == Update::Store => for_word_type!(dtype.size(), load),
            DType::F32 => load_add::<f32>(shard).await,
            DType::F64 => load_add::<f64>(shard).await,
            DType::I32 | DType::U32 => load_add::<u32>(shard).await,
            _ => load_add::<u64>(shard).await,
        }
    }

    /// Applies those whose positions are among the `rows` that `part` has.
    async fn apply(&self, part: &mut Data, rows: Range<usize>) -> Result<()> {
        let Self { devices, own, .. } = *self;
        let shard = &devices.own()[own];
        let queue = &shard.queue;
        let row_bytes = self.values.len() / self.positions.len() * self.values.dtype().size();
        let block_rows = devices.block_rows(row_bytes);
        let chunks: Vec<_> = runs(self.positions.elements(devices.first() + own).len(), block_rows).collect();
        if rows.is_empty() || chunks.is_empty() {
            return Ok(());
        }
        let apply = self.load().await?;
        let find = shard.kernel(find_rows::load(shard.device())).await?;
        let sort =
            shard.algorithm(Sort::<u32, u32>::load_pairs(shard.device(), SortOrder::Ascending)).await?;
        shard.pace(chunks[0].len() * row_bytes).await?;

        let old = (!part.is_writable_without(0)).then(|| part.clone());
        let windows = runs(rows.len(), if old.is_some() { block_rows } else { MAX_WINDOW_ROWS });
        let [positions, values] = [self.positions, self.values].map(|array| &array.0.parts[own]);
        let mut wanted = Vec::new();
        for window in windows.clone() {
            wanted.extend(old.iter().map(|old| (old, tile(&window, row_bytes))));
            wanted.extend(
                chunks.iter().flat_map(|chunk| {
                    [(positions, tile(chunk, INDEX_BYTES)), (values, tile(chunk, row_bytes))]
                }),
            );
        }
        let mut reader = Reader::new(shard, READ_SLOTS, &wanted)?;
        let mut writer = if old.is_some() {
            Writer::new(shard, rows.len() * row_bytes).await?
        } else {
            Writer::over(shard, part)
        };
        for window in windows {
            let out = tile(&window, row_bytes);
            if let Some(old) = &old {
                queue.copy(reader.next(old, out).await?.view()?, writer.target(out)?)?;
            }
            for chunk in &chunks {
                let positions = reader.next(positions, tile(chunk, INDEX_BYTES)).await?;
                let values = reader.next(values, tile(chunk, row_bytes)).await?;
                let mut keys = queue.alloc(chunk.len())?;
                let mut numbers = queue.alloc(chunk.len())?;
                let first_row = (rows.start + window.start) as u64;
                let rows = window.len() as u32;
                find.launch(
                    queue,
                    first_row,
                    rows,
                    positions.view()?.cast::<i64>()?,
                    Output::overwrite(&mut keys),
                    Output::overwrite(&mut numbers),
                )?;
                {
                    let mut sort = sort.lock();
                    sort.set_key_bits(rows.ilog2() + 1)?;
                    let done = sort.pairs(queue, &mut keys, &mut numbers);
                    sort.free_scratch();
                    done?;
                }
                apply(Sorted {
                    rows,
                    keys: (&keys).into(),
                    numbers: (&numbers).into(),
                    values: values.view()?,
                    out: writer.target(out)?,
                })?;
                shard.free_scratch().await?;
            }
            writer.commit(out)?;
        }
        *part = writer.finish().await?;
        Ok(())
    }
}

/// The positions are within `array`, and there is at least one. `values` has the array's type, and the shape of the positions and then of a row.
pub(crate) async fn scatter(
    array: &mut Array,
    positions: Array,
    values: Array,
    update: Update,
) -> Result<()> {
    let devices = &array.devices().clone();
    let dtype = array.dtype();
    let width = values.len() / positions.len();
    let is_divided = !positions.shape().is_empty() && values.0.layout != Layout::Copied;
    let sums_apart = update == Update::Add && is_divided && array.len() * devices.shards() <= values.len();
    let layout = if sums_apart { values.0.layout.clone() } else { Layout::Copied };
    let positions = &positions.laid_out(positions.shape(), layout.clone()).await?;
    let values = &values.laid_out(values.shape(), layout).await?;
    let local = |own| Local { devices, own, positions, values, update };
    devices.finish_check().await?;

    if sums_apart {
        let len = array.len();
        let parts = devices.on_each(async |own| {
            let mut sums = Writer::zeroed(&devices.own()[own], len * dtype.size())?.finish().await?;
            local(own).apply(&mut sums, 0..len / width).await?;
            Ok(sums)
        });
        let layout = Layout::of_rows(vec![1; devices.shards()]);
        let sums = Array::new(devices, &[devices.shards(), len], dtype, layout, parts.await?);
        let total = &*array + reshape(cast(sum_along(sums, &[0]), dtype), array.shape());
        return array.assign_agreed(Vec::new(), total).await;
    }
    let rows: Vec<_> =
        (devices.first()..).take(devices.own().len()).map(|shard| array.elements(shard)).collect();
    let parts = array.parts_to_change();
    for part in &*parts {
        check_unshared(part, 0)?;
    }
    let mut each = Vec::new();
    for (own, (part, elements)) in parts.iter_mut().zip(rows).enumerate() {
        each.push(async move { local(own).apply(part, elements.start / width..elements.end / width).await });
    }
    futures::future::try_join_all(each).await?;
    Ok(())
}

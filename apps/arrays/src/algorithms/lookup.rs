//! Looks up a shard's queries in a table. A table on the host passes by each chunk of queries in windows.

use std::ops::Range;

use wakeline_algorithms::{lower_bound, upper_bound};
use wakeline_core::lang::*;
use wakeline_core::{Element, Output, Result, View, ViewMut};

use super::stream::tile;
use super::{INDEX_BYTES, for_key_type};
use crate::array::Layout;
use crate::devices::Shard;
use crate::storage::{Data, Reader, Writer, runs};
use crate::{Array, DType};

/// Two each for the queries and the table.
const READ_SLOTS: usize = 4;

/// Where [`searchsorted`](crate::math::searchsorted) puts a key among equal ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

/// One window of the table, and one chunk of queries.
pub(super) struct Probe<'v> {
    pub(super) window: View<'v, u8>,
    pub(super) first_row: usize,
    pub(super) queries: View<'v, u8>,
    answers: ViewMut<'v, u8>,
    /// Whether it is the chunk's first window, which must write every answer.
    pub(super) is_first: bool,
}

impl<'v> Probe<'v> {
    pub(super) fn answers<T: Element>(self) -> Result<Output<'v, T>> {
        let answers = self.answers.cast()?;
        Ok(if self.is_first { Output::overwrite(answers) } else { answers.into() })
    }
}

pub(super) type Launch<'a> = Box<dyn Fn(Probe<'_>) -> Result<()> + Send + Sync + 'a>;

pub(super) struct Lookup<'a> {
    /// With the bytes of a row.
    pub(super) table: (&'a Data, usize),
    /// With the bytes of one.
    pub(super) queries: (&'a Data, usize),
    pub(super) answer_bytes: usize,
    /// Chunks of queries that follow each other from 0, each with the rows that it may need.
    pub(super) chunks: Vec<(Range<usize>, Range<usize>)>,
    /// The most rows of a window, of a table that is on the host.
    pub(super) window_rows: usize,
}

impl Lookup<'_> {
    pub(super) async fn run(self, shard: &Shard, launch: Launch<'_>) -> Result<Data> {
        let (table, row_bytes) = self.table;
        let (queries, query_bytes) = self.queries;
        let window_rows = if table.is_resident() { usize::MAX } else { self.window_rows };
        let windows_of = |rows: &Range<usize>| -> Vec<_> {
            runs(rows.len(), window_rows)
                .map(|window| rows.start + window.start..rows.start + window.end)
                .collect()
        };
        let chunks: Vec<_> = self.chunks.iter().map(|(chunk, rows)| (chunk, windows_of(rows))).collect();
        let mut wanted = Vec::new();
        for (chunk, windows) in &chunks {
            wanted.push((queries, tile(chunk, query_bytes)));
            wanted.extend(windows.iter().map(|window| (table, tile(window, row_bytes))));
        }
        let mut reader = Reader::new(shard, READ_SLOTS, &wanted)?;
        let count = self.chunks.last().map_or(0, |(chunk, _)| chunk.end);
        let mut writer = Writer::reusing(shard, count * self.answer_bytes, chunks.len() == 1).await?;
        for (chunk, windows) in chunks {
            let loaded = reader.next(queries, tile(chunk, query_bytes)).await?;
            let answers = tile(chunk, self.answer_bytes);
            if windows.is_empty() {
                shard.queue.zero(writer.target(answers)?)?;
            }
            for (number, rows) in windows.iter().enumerate() {
                let window = reader.next(table, tile(rows, row_bytes)).await?;
                launch(Probe {
                    window: window.view()?,
                    first_row: rows.start,
                    queries: loaded.view()?,
                    answers: writer.target(answers)?,
                    is_first: number == 0,
                })?;
            }
            writer.commit(answers)?;
        }
        writer.finish().await
    }
}

/// Counts the elements of a window that come before a key.
#[kernel]
pub(super) fn find_places<K: Number>(
    _: Item,
    is_first: bool,
    is_right: bool,
    sorted: &[K],
    #[each] key: &K,
    #[each] place: &mut i64,
) {
    let within = if is_right { upper_bound(sorted, *key) } else { lower_bound(sorted, *key) };
    *place = within as i64 + if is_first { 0 } else { *place };
}

async fn load<K: Number>(shard: &Shard, side: Side) -> Result<Launch<'_>> {
    let kernel = shard.kernel(find_places::<K>::load(shard.device())).await?;
    Ok(Box::new(move |probe| {
        let [sorted, keys] = [probe.window.cast::<K>()?, probe.queries.cast()?];
        kernel
            .launch(&shard.queue, probe.is_first, side == Side::Right, sorted, keys, probe.answers()?)?
            .check()
    }))
}

/// The place of each of `keys` in a sorted vector of their type, of which every shard gets a copy.
pub(crate) async fn search(sorted: &Array, keys: &Array, side: Side) -> Result<Array> {
    let devices = keys.devices();
    let size = keys.dtype().size();
    let sorted = sorted.laid_out(sorted.shape(), Layout::Copied).await?;
    let parts = devices.on_each(async |own| {
        let shard = &devices.own()[own];
        macro_rules! load {
            ($key:ty) => {
                load::<$key>(shard, side).await
            };
        }
        let launch = for_key_type!(keys.dtype(), load)?;
        let chunks = runs(keys.elements(devices.first() + own).len(), devices.block_len());
        let lookup = Lookup {
            table: (&sorted.0.parts[own], size),
            queries: (&keys.0.parts[own], size),
            answer_bytes: INDEX_BYTES,
            chunks: chunks.map(|chunk| (chunk, 0..sorted.len())).collect(),
            window_rows: devices.block_len(),
        };
        lookup.run(shard, launch).await
    });
    Ok(Array::new(devices, keys.shape(), DType::I64, keys.0.layout.clone(), parts.await?))
}

//! Turns a block of records into rows. Stable sorts, from the least significant key to the most, order only the records' positions.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Result};

use super::layout::Block;
use super::records::*;
use super::toolkit::{Toolkit, bits_for};
use super::weights::running_totals;
use crate::graph::{Edge, Rows};

/// What the sorts of all blocks need to know of the keys.
#[derive(Clone, Copy)]
pub(super) struct KeyBits {
    source: u32,
    id: u32,
    /// Only edges that share an id are told apart by their weights.
    ids_may_repeat: bool,
}

impl KeyBits {
    pub(super) fn new(sources: u64, greatest_id: u64, ids_may_repeat: bool) -> Self {
        Self { source: bits_for(sources.saturating_sub(1)), id: bits_for(greatest_id), ids_may_repeat }
    }
}

/// Raises `is_disordered` unless the records are in order of id and then of weight. An item compares one with the next.
#[kernel]
pub(super) fn find_disorder(item: Item, records: &[Record], weights: &[u64], is_disordered: &[Relaxed<u32>]) {
    let at = item.index();
    let id = records[at].id;
    let next_id = records[at + 1].id;
    if id > next_id || id == next_id && !weights.is_empty() && weights[at] > weights[at + 1] {
        is_disordered[0].store(1);
    }
}

/// `key` is the one at the same place when the block is in order of row and source.
#[kernel]
pub(super) fn write_rows(
    _: Item,
    source_bits: u32,
    records: &[Record],
    #[each] position: &u32,
    #[each] key: &u64,
    #[each] edge: &mut Edge,
) {
    let record = records[*position as usize];
    let sorted_source = (*key & ((1u64 << source_bits) - 1)) as u32;
    *edge = Edge { id: record.id, source: record.source, sorted_source };
}

/// Turns the `starts` of a block's rows into offsets among all rows, and measures the rows.
#[kernel]
pub(super) fn place_rows(
    item: Item,
    first_edge: u32,
    starts: &[u32],
    #[each] offset: &mut u32,
    #[each] len: &mut u64,
) {
    let row = item.index();
    *offset = first_edge + starts[row];
    *len = if row + 1 < starts.len() { u64::from(starts[row + 1] - starts[row]) } else { 0u64 };
}

/// Replaces the records of a block with its rows, and returns the most edges in one.
pub(super) async fn sort_block(
    tools: &mut Toolkit,
    rows: &mut Rows,
    block: &Block,
    bits: KeyBits,
) -> Result<u64> {
    let places = block.edges.clone();
    let records = records_of(tools, rows, block)?;
    let first_target = block.targets.start as u32;
    let key = |by| SortKey { by, first_target, source_bits: bits.source };
    let row_bits = bits_for(block.targets.len() as u64 - 1);

    let mut order = tools.sorter.positions(&tools.worker, records.len())?;
    // Edges that come from one rank are usually in order of id already.
    if is_disordered(tools, &records).await? {
        if records.weights.is_some() && bits.ids_may_repeat {
            records.sort(tools, key(BY_WEIGHT), u64::BITS, &mut order).await?;
        }
        records.sort(tools, key(BY_ID), bits.id, &mut order).await?;
    }
    let keys = records.sort(tools, key(BY_ROW_AND_SOURCE), row_bits + bits.source, &mut order).await?;
    if records.times.is_some() {
        records.sort(tools, key(BY_TIME), u64::BITS, &mut order).await?;
        records.sort(tools, key(BY_ROW), row_bits, &mut order).await?;
    }

    let w = &tools.worker;
    let queue = w.queue();
    let starts = tools.lower_bounds(&keys, &tools.sequence(0, 1 << bits.source, block.targets.len() + 1)?)?;
    let edges = rows.edges.slice_mut(places.clone())?;
    if block.is_resident {
        tools.write_rows.launch(queue, bits.source, &records.records, &order, &keys, edges)?;
    } else {
        // A kernel cannot write a host buffer.
        let mut on_device = queue.alloc(records.len())?;
        tools.write_rows.launch(queue, bits.source, &records.records, &order, &keys, &mut on_device)?;
        queue.copy(&on_device, edges)?;
    }
    if let Some(times) = &records.times {
        queue.copy(&w.rows(&order, times, 1)?, rows.times.slice_mut(places.clone())?.cast()?)?;
    }
    if let Some(weights) = &records.weights {
        let weighed = running_totals(w, w.rows(&order, weights, 1)?, (&keys, bits.source), &starts).await?;
        queue.copy(&weighed.weights, rows.weights.slice_mut(places.clone())?)?;
        queue.copy(&weighed.positives, rows.positives.slice_mut(places.clone())?)?;
        queue.copy(&weighed.magnitudes, rows.magnitudes.slice_mut(places)?)?;
    }
    write_offsets(tools, rows, block, &starts).await
}

/// A copy of a block's records on the device.
fn records_of(tools: &Toolkit, rows: &Rows, block: &Block) -> Result<Records> {
    let places = || block.edges.clone();
    let weights = (!rows.weights.is_empty()).then(|| tools.copy_of(rows.weights.slice(places())?));
    let times = (!rows.times.is_empty()).then(|| tools.copy_of(rows.times.slice(places())?.cast()?));
    let records = tools.copy_of(rows.edges.slice(places())?.cast()?)?;
    Ok(Records { records, weights: weights.transpose()?, times: times.transpose()? })
}

async fn is_disordered(tools: &Toolkit, records: &Records) -> Result<bool> {
    let queue = tools.queue();
    let no_weights = queue.alloc(0)?;
    let weights = records.weights.as_ref().unwrap_or(&no_weights);
    let mut flag = queue.alloc(1)?;
    tools.find_disorder.launch(
        queue,
        records.len().saturating_sub(1),
        &records.records,
        weights,
        &mut flag,
    )?;
    Ok(queue.download(&flag)?.await?[0] != 0)
}

/// Returns the most edges in a row.
async fn write_offsets(
    tools: &mut Toolkit,
    rows: &mut Rows,
    block: &Block,
    starts: &Buffer<u32>,
) -> Result<u64> {
    let queue = tools.queue();
    let mut offsets = queue.alloc(starts.len())?;
    let mut lens = queue.alloc(starts.len())?;
    tools.place_rows.launch(queue, block.edges.start as u32, starts, &mut offsets, &mut lens)?;
    let first_row = block.targets.start - rows.first;
    queue.copy(&offsets, rows.offsets.slice_mut(first_row..first_row + starts.len())?)?;
    tools.greatest(&lens).await
}

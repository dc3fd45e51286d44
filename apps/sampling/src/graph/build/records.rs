//! Edges on their way to their rows: how they are ordered, divided by target, and sent to their owners.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::numbering::Numbering;
use super::pieces::Pieces;
use super::toolkit::{Toolkit, bits_for};
use crate::graph::column::Field;
use crate::steps::segment_of;

/// An edge between two indices. It is as large as an [`Edge`](crate::graph::Edge), whose place it takes until its block is sorted.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(super) struct Record {
    pub(super) id: u64,
    pub(super) source: u32,
    pub(super) target: u32,
}

/// With no `ids`, they count from `first_id`.
#[kernel]
pub(super) fn make_records(
    item: Item,
    first_id: u64,
    ids: &[u64],
    #[each] source: &u32,
    #[each] target: &u32,
    #[each] record: &mut Record,
) {
    let id = if ids.is_empty() { first_id + item.index() as u64 } else { ids[item.index()] };
    *record = Record { id, source: *source, target: *target };
}

/// What records can be sorted by.
pub(super) const BY_WEIGHT: u32 = 0;
pub(super) const BY_TIME: u32 = 1;
pub(super) const BY_ID: u32 = 2;
pub(super) const BY_ROW: u32 = 3;
pub(super) const BY_ROW_AND_SOURCE: u32 = 4;
/// By the range of targets that a record is in.
const BY_RANGE: u32 = 5;

#[derive(Clone, Copy, Value)]
pub(super) struct SortKey {
    pub(super) by: u32,
    /// The target of row 0.
    pub(super) first_target: u32,
    /// The bits below the row, in a key of a row and a source.
    pub(super) source_bits: u32,
}

/// The keys of the records in some order. `words` are their weights or times, and `bounds` those of the ranges.
#[kernel]
pub(super) fn make_keys(
    _: Item,
    rule: SortKey,
    records: &[Record],
    words: &[u64],
    bounds: &[u32],
    #[each] position: &u32,
    #[each] key: &mut u64,
) {
    let at = *position as usize;
    if rule.by == BY_WEIGHT {
        *key = words[at];
    } else if rule.by == BY_TIME {
        *key = words[at] ^ (1u64 << 63);
    } else {
        let record = records[at];
        let row = u64::from(record.target - rule.first_target);
        *key = if rule.by == BY_ID {
            record.id
        } else if rule.by == BY_ROW {
            row
        } else if rule.by == BY_ROW_AND_SOURCE {
            row << rule.source_bits | u64::from(record.source)
        } else {
            segment_of(bounds, record.target) as u64
        };
    }
}

/// Records on the device, with the bits of their weights and times.
pub(super) struct Records {
    pub(super) records: Buffer<Record>,
    pub(super) weights: Option<Buffer<u64>>,
    pub(super) times: Option<Buffer<u64>>,
}

impl Records {
    /// A piece of this rank's edges, of which the very first has `first_id` unless they were given ids.
    pub(super) fn read(
        tools: &Toolkit,
        pieces: &mut Pieces,
        piece: usize,
        [sources, targets]: [&Numbering; 2],
        first_id: u64,
    ) -> Result<Self> {
        let range = pieces.range(piece);
        let sources = sources.indices_of(tools, &*pieces.get(Field::Sources, piece)?)?;
        let targets = targets.indices_of(tools, &*pieces.get(Field::Targets, piece)?)?;
        let ids = pieces.get(Field::Ids, piece)?;
        let first_id = first_id + range.start as u64;
        // SAFETY: the launch fills it.
        let mut records = unsafe { tools.queue().alloc_uninit(range.len()) }?;
        tools.make_records.launch(
            tools.queue(),
            first_id,
            &*ids,
            &sources,
            &targets,
            Output::overwrite(&mut records),
        )?;
        let mut words = |field| {
            pieces.edges.has(field).then(|| tools.copy_of((&*pieces.get(field, piece)?).into())).transpose()
        };
        Ok(Self { records, weights: words(Field::Weights)?, times: words(Field::Times)? })
    }

    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    /// Sorts `order`, which lists the records, stably by keys of at most this many bits. It returns the keys.
    pub(super) async fn sort(
        &self,
        tools: &mut Toolkit,
        rule: SortKey,
        bits: u32,
        order: &mut Buffer<u32>,
    ) -> Result<Buffer<u64>> {
        let mut keys = self.keys(tools, rule, &[], order)?;
        tools.sorter.sort(&tools.worker, bits, &mut keys, order).await?;
        Ok(keys)
    }

    fn keys(
        &self,
        tools: &Toolkit,
        rule: SortKey,
        bounds: &[usize],
        order: &Buffer<u32>,
    ) -> Result<Buffer<u64>> {
        let queue = tools.queue();
        let no_words = queue.alloc(0)?;
        let words = if rule.by == BY_TIME { &self.times } else { &self.weights };
        let words = words.as_ref().unwrap_or(&no_words);
        let bounds = tools.worker.table(bounds.iter().copied())?;
        // SAFETY: the launch fills it.
        let mut keys = unsafe { queue.alloc_uninit(self.len()) }?;
        tools.make_keys.launch(
            queue,
            rule,
            &self.records,
            words,
            &bounds,
            order,
            Output::overwrite(&mut keys),
        )?;
        Ok(keys)
    }

    /// Groups the records by the range of their target, keeping their order within each, and says how many each range has.
    pub(super) async fn divide(self, tools: &mut Toolkit, bounds: &[usize]) -> Result<(Self, Vec<usize>)> {
        let ranges = bounds.len() - 1;
        let len = self.len();
        if ranges == 1 || len == 0 {
            return Ok((self, vec![len; ranges]));
        }
        let mut order = tools.sorter.positions(&tools.worker, len)?;
        let mut keys =
            self.keys(tools, SortKey { by: BY_RANGE, first_target: 0, source_bits: 0 }, bounds, &order)?;
        tools.sorter.sort(&tools.worker, bits_for(ranges as u64 - 1), &mut keys, &mut order).await?;
        let w = &tools.worker;
        let reorder = |words: Option<Buffer<u64>>| words.map(|words| w.rows(&order, &words, 1)).transpose();
        let divided = Self {
            records: w.rows(&order, &self.records, 1)?,
            weights: reorder(self.weights)?,
            times: reorder(self.times)?,
        };
        Ok((divided, tools.run_lens(&keys, (0..ranges as u64).collect()).await?))
    }

    /// Sends each record to the rank whose `bounds` hold its target, and returns those that arrive. It is a collective.
    pub(super) async fn send_to_owners(self, tools: &mut Toolkit, bounds: &[usize]) -> Result<Self> {
        if tools.worker.is_alone() {
            return Ok(self);
        }
        let (Self { records, weights, times }, sent) = self.divide(tools, bounds).await?;
        let w = &tools.worker;
        let received = w.comm.all_to_all_counts(&sent).await?;
        let exchange = |words: Option<Buffer<u64>>| {
            words.map(|words| w.exchange(&words, 1, &sent, &received)).transpose()
        };
        let records = w.exchange(&records, 1, &sent, &received)?;
        Ok(Self { records, weights: exchange(weights)?, times: exchange(times)? })
    }
}

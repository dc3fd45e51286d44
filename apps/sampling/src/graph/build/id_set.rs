//! Collects distinct ids on the device, and lists them in order.
//!
//! A piece of small ids only marks them in a table. Any other piece is sorted into a *run* of distinct ids, and runs of like size are merged.

use futures::future::try_join3;
use wakeline_algorithms::{NonZero, RunLengths, SelectBy, Sort, SortOrder};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Result, ensure};

use super::sorter::merged;
use super::toolkit::{Toolkit, bits_for};
use crate::features::MAX_ROWS;

/// The table has a byte for each id. It is at most this many times as long as all the ids that will be added, and as a piece.
const MARKS_AN_ID: usize = 4;
const MARKS_AN_EDGE_OF_A_PIECE: usize = 32;

#[kernel]
pub(super) fn mark_ids(_: Item, #[each] id: &u64, marks: &[Relaxed<u8>]) {
    marks[*id as usize].store(1);
}

pub(super) struct IdSet {
    mark: mark_ids,
    select: SelectBy<u64, u8, NonZero>,
    unique: RunLengths<u64>,
    /// It is loaded for the first piece that needs it.
    sort: Option<Sort<u64>>,
    marks: Buffer<u8>,
    /// No id from this one on is marked.
    marked_end: usize,
    /// Each is less than half as long as the one before.
    runs: Vec<Buffer<u64>>,
}

impl IdSet {
    /// An empty set, to which about `mentions` ids will be added, repeats included.
    pub(super) async fn new(tools: &Toolkit, mentions: usize) -> Result<Self> {
        let device = tools.worker.device();
        let loads = try_join3(mark_ids::load(device), SelectBy::load(device), RunLengths::load(device));
        let (mark, select, unique) = loads.await?;
        let marks = (MARKS_AN_ID * mentions).min(MARKS_AN_EDGE_OF_A_PIECE * tools.piece_len);
        let marks = tools.queue().alloc(marks)?;
        Ok(Self { mark, select, unique, sort: None, marks, marked_end: 0, runs: Vec::new() })
    }

    /// Adds a piece of ids, of which none is above `greatest`.
    pub(super) async fn add(&mut self, tools: &Toolkit, ids: &Buffer<u64>, greatest: u64) -> Result<()> {
        if greatest < self.marks.len() as u64 {
            self.marked_end = self.marked_end.max(greatest as usize + 1);
            self.mark.launch(tools.queue(), ids, &mut self.marks)?;
            return Ok(());
        }
        let sort = match &mut self.sort {
            Some(sort) => sort,
            none => none.insert(Sort::load(tools.worker.device(), SortOrder::Ascending).await?),
        };
        let mut sorted = tools.copy_of(ids.into())?;
        sort.set_key_bits(bits_for(greatest))?;
        sort.keys(tools.queue(), &mut sorted)?;
        let run = self.without_repeats(tools, sorted).await?;
        self.add_run(tools, run).await
    }

    /// Adds ids that are distinct and in order.
    pub(super) async fn add_run(&mut self, tools: &Toolkit, mut run: Buffer<u64>) -> Result<()> {
        while let Some(earlier) = self.runs.pop_if(|earlier| earlier.len() <= 2 * run.len()) {
            run = self.union(tools, earlier, run).await?;
        }
        self.runs.push(run);
        Ok(())
    }

    /// All the ids, in order.
    pub(super) async fn into_sorted(mut self, tools: &Toolkit) -> Result<Buffer<u64>> {
        let queue = tools.queue();
        for start in (0..self.marked_end).step_by(tools.piece_len) {
            let marks = self.marks.slice(start..self.marked_end.min(start + tools.piece_len))?;
            let ids = tools.sequence(start as u64, 1, marks.len())?;
            let mut marked = queue.alloc(ids.len())?;
            let mut count = queue.alloc(1)?;
            self.select.run(queue, NonZero, marks, &ids, &mut marked, &mut count)?;
            self.add_run(tools, counted(tools, marked, count).await?).await?;
        }
        let Some(mut all) = self.runs.pop() else { return queue.alloc(0) };
        while let Some(earlier) = self.runs.pop() {
            all = self.union(tools, earlier, all).await?;
        }
        Ok(all)
    }

    async fn union(&mut self, tools: &Toolkit, left: Buffer<u64>, right: Buffer<u64>) -> Result<Buffer<u64>> {
        ensure!(
            (left.len() + right.len()) as u64 <= MAX_ROWS,
            "one rank's edges name too many nodes of one type to number: use more ranks"
        );
        let (both, _) = merged(&tools.worker, (&left).into(), (&right).into(), false).await?;
        drop((left, right));
        self.without_repeats(tools, both).await
    }

    async fn without_repeats(&mut self, tools: &Toolkit, sorted: Buffer<u64>) -> Result<Buffer<u64>> {
        let queue = tools.queue();
        let mut distinct = queue.alloc(sorted.len())?;
        let mut count = queue.alloc(1)?;
        self.unique.unique(queue, &sorted, &mut distinct, &mut count)?;
        drop(sorted);
        counted(tools, distinct, count).await
    }
}

/// The first `count` of some ids, in a buffer of that length.
async fn counted(tools: &Toolkit, ids: Buffer<u64>, count: Buffer<u32>) -> Result<Buffer<u64>> {
    let count = tools.queue().download(&count)?.await?[0] as usize;
    if count == ids.len() { Ok(ids) } else { tools.copy_of(ids.slice(..count)?) }
}

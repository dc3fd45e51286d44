//! One shard's pass over the pieces of an expression, in chunks that fit its device.

use std::ops::Range;

use smallvec::SmallVec;
use wakeline_core::{Dialect, Result, ViewMut};

use super::chunks::Chunks;
use super::launch::{Launch, MAX_ELEMENTS};
use super::part::Part;
use super::piece::{Piece, Source};
use super::{Cascade, Op};
use crate::DType;
use crate::devices::Shard;
use crate::dtype::Rules;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Writer, slot_bytes};

/// The chunks that can be on the device at once.
const DEPTH: usize = 3;
/// A fold's partial results, of one launch and of the next.
const FOLD_SLOTS: usize = 2;
/// One of several pieces is *minor* if it has fewer elements than this, or less than this share of all. The edges of a stencil are.
const MINOR_LEN: usize = 1 << 14;
const MINOR_SHARE: usize = 16;

pub(super) struct Pass<'a> {
    /// In the order of their launches.
    pub(super) pieces: &'a [Piece],
    /// That of the shard's part, before any fold.
    pub(super) shape: &'a [usize],
    pub(super) dtype: DType,
    /// The axes to fold, which are not empty. The pieces [suit that](can_fold).
    pub(super) fold: Option<(Op, Range<usize>)>,
}

/// The chunks of a pass.
struct Schedule<'a> {
    pieces: &'a [Piece],
    chunks: Chunks<'a>,
    count: usize,
    folded: Range<usize>,
    /// A piece with fewer elements is minor.
    major_len: usize,
    /// The parts of the first chunk, which is mostly the only one.
    first: Parts<'a>,
    read_slots: usize,
    cascade_levels: usize,
}

type Parts<'a> = SmallVec<[Part<'a>; 1]>;

impl<'a> Schedule<'a> {
    /// A chunk's parts, in the order of their launches.
    fn parts_of(&self, number: usize) -> Parts<'a> {
        let chunk = self.chunks.get(number);
        let part = |piece: &'a Piece| Part::new(piece, &chunk, &self.folded, || piece.len() < self.major_len);
        let mut parts: Parts<'a> = self.pieces.iter().filter_map(part).collect();
        parts.sort_by_key(|part| !starts_its_fold(part, &self.folded));
        parts
    }
}

/// Whether each piece's share of a fold's result is one run of it.
pub(super) fn can_fold(pieces: &[Piece], shape: &[usize], folded: &Range<usize>) -> bool {
    let mut kept = (1..shape.len()).filter(|axis| !folded.contains(axis));
    kept.all(|axis| pieces.iter().all(|piece| piece.runs[axis].len == shape[axis]))
}

impl<'a> Pass<'a> {
    pub(super) fn map(pieces: &'a [Piece], shape: &'a [usize], dtype: DType) -> Self {
        Self { pieces, shape, dtype, fold: None }
    }

    /// Makes new data, which the pieces fill.
    pub(super) async fn run(self, shard: &Shard) -> Result<Data> {
        if self.shape.contains(&0) {
            return Writer::new(shard, 0).await?.finish().await;
        }
        let folded = self.folded();
        let results: usize = self.shape[..folded.start].iter().chain(&self.shape[folded.end..]).product();
        let writer = Writer::reusing(shard, results * self.dtype.size(), true).await?;
        self.submit(shard, self.schedule(shard), writer).await
    }

    /// Writes the pieces of a map into data that [is writable](Data::is_writable_without).
    pub(super) async fn run_in_place(self, shard: &Shard, data: &mut Data) -> Result<()> {
        self.submit(shard, self.schedule(shard), Writer::over(shard, data)).await?;
        Ok(())
    }

    fn folded(&self) -> Range<usize> {
        self.fold.as_ref().map_or(0..0, |(_, axes)| axes.clone())
    }

    /// Finds the largest chunks whose launches all fit.
    fn schedule(&self, shard: &Shard) -> Schedule<'a> {
        let folded = self.folded();
        let streamed = |piece: &Piece| {
            piece
                .inputs
                .iter()
                .filter(|input| matches!(&input.source, Source::Data(data) if !data.is_resident()))
                .count()
        };
        let read_slots = DEPTH * self.pieces.iter().map(streamed).max().unwrap_or(0);
        let input_types = self.pieces.iter().flat_map(|piece| piece.routine.program.types_of(Op::Input));
        let widest = input_types.fold(self.dtype.size(), |most, dtype| most.max(dtype.size()));
        let rounds = matches!(self.fold, Some((Op::Add, _))) && !self.dtype.is_exact();
        let has_minors = self.pieces.len() > 1 && shard.dialect() != Dialect::Host;
        let len: usize = self.pieces.iter().map(Piece::len).sum();
        let major_len = if has_minors { MINOR_LEN.max(len / MINOR_SHARE) } else { 0 };

        let mut cascade_levels = 0;
        let mut halvings = 0;
        loop {
            // Each level of the cascade takes a slot, which makes the chunks smaller and more.
            let slots = read_slots + Writer::SLOTS + FOLD_SLOTS + cascade_levels;
            let slot =
                shard.budget.working_bytes().map(|working| slot_bytes(working, slots).min(MAX_SLOT_BYTES));
            let chunks =
                Chunks::new(self.shape, &folded, slot.map_or(MAX_ELEMENTS, |slot| slot / widest) >> halvings);
            if rounds && Cascade::levels_for(chunks.count(folded.clone())) > cascade_levels {
                cascade_levels += 1;
                continue;
            }
            let count = chunks.count(0..self.shape.len());
            let mut schedule = Schedule {
                pieces: self.pieces,
                chunks,
                count,
                folded: folded.clone(),
                major_len,
                first: Parts::new(),
                read_slots,
                cascade_levels,
            };
            schedule.first = schedule.parts_of(0);
            let fit = |parts: &Parts<'_>| parts.iter().all(|part| part.fits(slot.unwrap_or(usize::MAX)));
            if fit(&schedule.first) && (1..count).all(|number| fit(&schedule.parts_of(number))) {
                return schedule;
            }
            halvings += 1;
        }
    }

    async fn submit(
        &self,
        shard: &Shard,
        mut schedule: Schedule<'_>,
        mut writer: Writer<'_>,
    ) -> Result<Data> {
        let mut parts = std::mem::take(&mut schedule.first);
        let Schedule { ref chunks, count, read_slots, cascade_levels, .. } = schedule;
        let folded = self.folded();
        let size = self.dtype.size();
        let turns = chunks.count(folded.clone());
        let all_parts =
            (0..if read_slots > 0 { count } else { 0 }).flat_map(|number| schedule.parts_of(number));
        let wanted: Vec<_> =
            all_parts.flat_map(|part| part.tiles).filter(|(data, _)| !data.is_resident()).collect();
        let mut reader = Reader::new(shard, read_slots, &wanted)?;
        let largest_tile = chunks.tile(&chunks.get(0), &folded, size);
        let mut cascade = Cascade::new(shard, self.dtype, cascade_levels, largest_tile.bytes())?;
        for number in 0..count {
            if number > 0 {
                parts = schedule.parts_of(number);
            }
            let tile = chunks.tile(&chunks.get(number), &folded, size);
            let turn = number % turns;
            for part in &parts {
                let mut loaded = SmallVec::<[_; 4]>::new();
                for &(data, tile) in &part.tiles {
                    loaded.push(reader.next(data, tile).await?);
                }
                let operands = part.operands(&loaded)?;
                let launch = Launch::new(&part.piece.routine, &operands, &part.geometry);
                let (target, continues) = cascade.target(turn, writer.target(tile)?, false)?;
                let out: ViewMut<'_, u8> = target.slice(part.out.start * size..part.out.end * size)?;
                let Some((op, _)) = self.fold else {
                    launch.map(shard, out).await?;
                    continue;
                };
                let sizes = [0..folded.start, folded.clone(), folded.end..self.shape.len()]
                    .map(|axes| part.lens[axes].iter().product());
                launch.fold(shard, op, sizes, continues || !starts_its_fold(part, &folded), out).await?;
            }
            cascade.carry(turn, turn + 1 == turns, writer.target(tile)?, false).await?;
            if turn + 1 == turns {
                writer.commit(tile)?;
            }
        }
        writer.finish().await
    }
}

/// Whether a part has the chunk's first terms of its results. Those parts have each result once between them.
fn starts_its_fold(part: &Part<'_>, folded: &Range<usize>) -> bool {
    part.runs[folded.clone()].iter().all(|run| run.start == 0)
}

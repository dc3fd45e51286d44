//! One shard's pass over the elements of an expression, in chunks that fit its device.
//!
//! A chunk has one index along each of the first axes, a range along the next, and all of the rest. Whatever an operand is broadcast
//! along, its part of such a chunk is one run of bytes.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use wakeline_core::Result;

use super::launch::{Launch, MAX_ELEMENTS, Masks};
use super::program::Program;
use super::{Cascade, Op};
use crate::array::Shape;
use crate::devices::Shard;
use crate::dtype::Rules;
use crate::expr::Bits;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, slot_bytes};

/// The chunks that can be on the device at once.
const DEPTH: usize = 3;
/// A fold's partial results, of one launch and of the next.
const FOLD_SLOTS: usize = 2;

pub(super) struct Pass<'a> {
    pub(super) program: &'a Arc<Program>,
    pub(super) scalars: &'a [Bits],
    pub(super) inputs: SmallVec<[&'a Data; 4]>,
    pub(super) masks: &'a Masks,
    pub(super) shape: Shape,
    /// The axes to fold, which are not empty.
    pub(super) fold: Option<(Op, Range<usize>)>,
}

/// The chunks, in an order in which those that make up one piece of a fold's result follow each other.
struct Chunks<'a> {
    shape: &'a [usize],
    steps: Shape,
    /// The axes, from the one that changes fastest.
    order: Shape,
}

impl<'a> Chunks<'a> {
    fn new(shape: &'a [usize], folded: &Range<usize>, mut most: usize) -> Self {
        let mut steps = Shape::from_slice(shape);
        for step in steps.iter_mut().rev() {
            let len = *step;
            *step = len.min(most).max(1);
            most = (most / len.max(1)).max(1);
        }
        Self {
            shape,
            steps,
            order: folded
                .clone()
                .rev()
                .chain((0..shape.len()).rev().filter(|axis| !folded.contains(axis)))
                .collect(),
        }
    }

    fn count(&self, axes: Range<usize>) -> usize {
        axes.map(|axis| self.shape[axis].div_ceil(self.steps[axis])).product()
    }

    /// Where one starts, and its shape.
    fn get(&self, mut number: usize) -> [Shape; 2] {
        let mut starts = self.steps.clone();
        let mut lens = self.steps.clone();
        for &axis in &self.order {
            let count = self.count(axis..axis + 1);
            starts[axis] = number % count * self.steps[axis];
            number /= count;
            lens[axis] = lens[axis].min(self.shape[axis] - starts[axis]);
        }
        [starts, lens]
    }

    /// A chunk's part of an array that varies along the axes of `mask`.
    fn tile(&self, [starts, lens]: &[Shape; 2], mask: u32, size: usize) -> Tile {
        let axes = (0..self.shape.len()).filter(|axis| mask >> axis & 1 == 1);
        let (start, len) = axes
            .fold((0, 1), |(start, len), axis| (start * self.shape[axis] + starts[axis], len * lens[axis]));
        Tile::run(start * size..(start + len) * size)
    }
}

impl Pass<'_> {
    pub(super) async fn run(self, shard: &Shard) -> Result<Data> {
        let folded = self.fold.as_ref().map_or(0..0, |(_, axes)| axes.clone());
        let size = self.program.dtype().size();
        let sizes: SmallVec<[_; 4]> = self.program.types_of(Op::Input).map(|dtype| dtype.size()).collect();
        let streamed = self.inputs.iter().filter(|input| !input.is_resident()).count();
        let widest = sizes.iter().fold(size, |most, &size| most.max(size));
        let rounds = matches!(self.fold, Some((Op::Add, _))) && !self.program.dtype().is_exact();
        // Each level of the cascade takes a slot, which makes the chunks smaller and more.
        let mut levels = 0;
        let chunks = loop {
            let slots = DEPTH * streamed + Writer::SLOTS + FOLD_SLOTS + levels;
            let slot = |working| slot_bytes(working, slots).min(MAX_SLOT_BYTES) / widest;
            let chunks =
                Chunks::new(&self.shape, &folded, shard.budget.working_bytes().map_or(MAX_ELEMENTS, slot));
            if !rounds || Cascade::levels_for(chunks.count(folded.clone())) <= levels {
                break chunks;
            }
            levels += 1;
        };
        let count = chunks.count(0..self.shape.len());
        let turns = chunks.count(folded.clone());
        let kept = folded.clone().fold(!0, |mask: u32, axis| mask & !(1 << axis));
        let results: usize = self.shape[..folded.start].iter().chain(&self.shape[folded.end..]).product();

        let tiles_of = |chunk: &[Shape; 2]| -> SmallVec<[_; 4]> {
            self.masks.iter().zip(&sizes).map(|(&mask, &size)| chunks.tile(chunk, mask, size)).collect()
        };
        let wanted: Vec<_> = (0..if streamed > 0 { count } else { 0 })
            .flat_map(|number| self.inputs.iter().copied().zip(tiles_of(&chunks.get(number))))
            .collect();
        let mut reader = Reader::new(shard, DEPTH * streamed, &wanted)?;
        let mut writer = Writer::reusing(shard, results * size, count == 1).await?;
        let largest_tile = chunks.tile(&chunks.get(0), kept, size);
        let mut cascade = Cascade::new(shard, self.program.dtype(), levels, largest_tile.bytes())?;
        for number in 0..count {
            let chunk = chunks.get(number);
            let mut parts = SmallVec::<[_; 4]>::new();
            for (at, tile) in tiles_of(&chunk).into_iter().enumerate() {
                parts.push(reader.next(self.inputs[at], tile).await?);
            }
            let views = parts.iter().map(|part| part.view()).collect::<Result<SmallVec<[_; 4]>>>()?;
            let lens = &chunk[1];
            let tile = chunks.tile(&chunk, kept, size);
            let launch = Launch::new(self.program, &views, self.scalars, lens, self.masks);
            match self.fold {
                None => launch.map(shard, writer.target(tile)?).await?,
                Some((op, _)) => {
                    let sizes = [0..folded.start, folded.clone(), folded.end..lens.len()]
                        .map(|axes| lens[axes].iter().product());
                    let turn = number % turns;
                    let (target, continues) = cascade.target(turn, writer.target(tile)?, false)?;
                    launch.fold(shard, op, sizes, continues, target).await?;
                    cascade.carry(turn, turn + 1 == turns, writer.target(tile)?, false).await?;
                }
            }
            if (number + 1).is_multiple_of(turns) {
                writer.commit(tile)?;
            }
        }
        writer.finish().await
    }
}

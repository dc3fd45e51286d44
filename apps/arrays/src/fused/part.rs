//! What one piece has of one chunk, which is one launch, and the tiles that it reads.

use std::ops::Range;

use smallvec::SmallVec;
use wakeline_core::Result;

use super::Op;
use super::geometry::Geometry;
use super::launch::{MAX_ELEMENTS, Operand};
use super::piece::{Piece, Run, Runs, Source, walk_of};
use crate::array::Shape;
use crate::storage::{Chunk, Data, Tile};
use crate::walk::Walk;

pub(super) struct Part<'a> {
    pub(super) piece: &'a Piece,
    /// Its coordinates within the chunk.
    pub(super) runs: Runs,
    pub(super) lens: Shape,
    /// The elements of the chunk's result from the first that it writes to the last.
    pub(super) out: Range<usize>,
    pub(super) geometry: Geometry,
    pub(super) tiles: SmallVec<[(&'a Data, Tile); 4]>,
    inputs: SmallVec<[Read; 4]>,
}

enum Read {
    /// Which of the tiles has it, and its span there, in bytes.
    Tile(usize, Range<usize>),
    Output,
    Positions(usize),
}

impl<'a> Part<'a> {
    /// `None` if the piece has nothing in the chunk. With `is_minor`, a launch that needs no kernel of its own is worth more than a fast one.
    pub(super) fn new(
        piece: &'a Piece,
        [starts, chunk_lens]: &[Shape; 2],
        folded: &Range<usize>,
        is_minor: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let mut skipped = Shape::new();
        let mut runs = Runs::new();
        for ((run, &start), &len) in piece.runs.iter().zip(starts).zip(chunk_lens) {
            let first = run.count_below(start);
            let len = run.count_below(start + len) - first;
            if len == 0 {
                return None;
            }
            skipped.push(first);
            runs.push(Run { start: run.start + first * run.step - start, step: run.step, len });
        }
        let lens: Shape = runs.iter().map(|run| run.len).collect();
        let (out_walk, out) = if folded.is_empty() {
            let walk = walk_of(&runs, chunk_lens);
            let span = walk.span(&lens);
            (walk, span)
        } else {
            let kept = || (0..lens.len()).filter(|axis| !folded.contains(axis));
            let start = kept().fold(0, |start, axis| start * chunk_lens[axis] + runs[axis].start);
            (Walk::packed(&lens), start..start + kept().map(|axis| lens[axis]).product::<usize>())
        };

        let mut tiles = SmallVec::new();
        let mut inputs = SmallVec::new();
        let mut walks = SmallVec::<[Walk; 4]>::new();
        for (input, dtype) in piece.inputs.iter().zip(piece.routine.program.types_of(Op::Input)) {
            let mut walk = input.walk.skipping(skipped.iter().copied());
            inputs.push(match &input.source {
                Source::Data(data) => {
                    let tile = tile_of(data, &mut walk, &lens, dtype.size());
                    tiles.push((data, tile));
                    Read::Tile(tiles.len() - 1, 0..tile.bytes())
                }
                Source::Output => {
                    walk = out_walk.clone();
                    Read::Output
                }
                Source::Positions => Read::Positions(walk.span(&lens).start),
            });
            walks.push(walk);
        }
        let strides: SmallVec<[_; 8]> =
            walks.iter().chain([&out_walk]).map(|walk| &walk.strides[..]).collect();
        let general = (is_minor() && !lens.is_empty()).then(|| Geometry::general(&lens, &strides));
        let geometry = general
            .filter(|general| general.fits_arguments(&piece.routine.program))
            .unwrap_or_else(|| Geometry::new(&lens, &strides));
        let mut part = Self { piece, runs, lens, out, geometry, tiles, inputs };
        part.merge_uploads();
        Some(part)
    }

    /// Makes one tile of runs that overlap on the host, as a stencil's do, so that each element is uploaded once.
    fn merge_uploads(&mut self) {
        let mut at = 0;
        while at < self.tiles.len() {
            let (data, tile) = self.tiles[at];
            let overlaps = |&(other_data, other): &(&Data, Tile)| {
                data.distance_from(other_data) == Some(0)
                    && other.rows == 1
                    && other.start < tile.span().end
                    && tile.start < other.span().end
            };
            let can_merge = !data.is_resident() && tile.rows == 1;
            let Some(earlier) = self.tiles[..at].iter().position(|other| can_merge && overlaps(other)) else {
                at += 1;
                continue;
            };
            let starts = [(earlier, self.tiles[earlier].1.start), (at, tile.start)];
            let start = starts[0].1.min(tile.start);
            self.tiles[earlier].1 = Tile::run(start..tile.span().end.max(self.tiles[earlier].1.span().end));
            self.tiles.remove(at);
            for input in &mut self.inputs {
                let Read::Tile(number, span) = input else { continue };
                if let Some((_, old_start)) = starts.iter().find(|(merged, _)| merged == number) {
                    *span = span.start + old_start - start..span.end + old_start - start;
                    *number = earlier;
                } else if *number > at {
                    *number -= 1;
                }
            }
            // The longer run may reach others.
            at = 0;
        }
    }

    /// Whether it can be launched, with slots of this size for what is on the host.
    pub(super) fn fits(&self, slot_bytes: usize) -> bool {
        self.tiles.iter().all(|(data, tile)| data.is_resident() || tile.bytes() <= slot_bytes)
            && (0..self.inputs.len()).all(|input| self.geometry.span(input) <= 2 * MAX_ELEMENTS)
            && self.geometry.fits_arguments(&self.piece.routine.program)
    }

    /// `chunks` are its tiles on the device.
    pub(super) fn operands<'c>(&self, chunks: &'c [Chunk]) -> Result<SmallVec<[Operand<'c>; 4]>> {
        let operand = |input: &Read| {
            Ok(match input {
                Read::Tile(number, span) => Operand::Buffer(chunks[*number].view()?.slice(span.clone())?),
                Read::Output => Operand::Output,
                Read::Positions(first) => Operand::Positions(*first),
            })
        };
        self.inputs.iter().map(operand).collect()
    }
}

/// The tile of `data` that holds a walk. On the host, large gaps along its longest stride are left out, and that stride shrinks to match.
fn tile_of(data: &Data, walk: &mut Walk, lens: &[usize], size: usize) -> Tile {
    let span = walk.span(lens);
    let longest =
        (0..lens.len()).filter(|&axis| lens[axis] > 1).max_by_key(|&axis| walk.strides[axis].unsigned_abs());
    if let Some(axis) = longest.filter(|_| !data.is_resident()) {
        let pitch = walk.strides[axis].unsigned_abs();
        let len = span.len() - pitch * (lens[axis] - 1);
        if 2 * len < pitch {
            walk.strides[axis] = walk.strides[axis].signum() * len as isize;
            return Tile { start: span.start * size, rows: lens[axis], len: len * size, pitch: pitch * size };
        }
    }
    Tile::run(span.start * size..span.end * size)
}

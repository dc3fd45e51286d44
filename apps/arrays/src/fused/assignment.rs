//! Writes an expression into some elements of an array.
//!
//! A shard writes in place if nothing else has its memory, and the expression reads each of its elements only where it writes that.
//! Otherwise the values are finished first, either in new memory with the rest of the array copied around them, or apart and then
//! copied in. So the result is always as if the whole right side had been computed before anything was written.

use smallvec::SmallVec;
use wakeline_core::{Error, Result};

use super::halo::InFlight;
use super::pass::Pass;
use super::piece::{Piece, Run, Runs, Source, runs_of, walk_of};
use super::plan::Plan;
use crate::array::{Layout, Shape};
use crate::devices::Shard;
use crate::expr::{Done, Node};
use crate::storage::Data;
use crate::walk::Walk;
use crate::{Array, DType};

/// An assignment whose halos are on their way. It holds memory, but no array.
pub(crate) struct Assignment {
    shards: Vec<Local>,
    halos: InFlight,
}

/// One shard's share.
struct Local {
    /// In the coordinates of `selected`.
    pieces: Vec<Piece>,
    /// The elements to write, in the shard's part of the array.
    selected: Runs,
    shape: Shape,
    dtype: DType,
}

impl Assignment {
    /// `value` has the array's type, and along each axis the length of that run of `selected`.
    pub(crate) async fn plan(array: &Array, selected: &[Run], value: &Node) -> Result<Self> {
        let devices = array.devices();
        let layout = match &array.0.layout {
            Layout::Copied => Layout::Copied,
            Layout::Rows(bounds) => {
                Layout::Rows(bounds.iter().map(|&bound| selected[0].count_below(bound)).collect())
            }
        };
        let Plan { layout, pieces, halos } =
            Plan::new(value, &Done::under(value).await?, Some(layout)).await?;
        let local = |(shard, pieces)| {
            let mut selected = Runs::from_slice(selected);
            if let Some(rows) = selected.first_mut() {
                let own = layout.rows(shard, rows.len);
                let first_row = array.0.layout.rows(shard, array.shape()[0]).start;
                *rows = Run {
                    start: (rows.start + own.start * rows.step).saturating_sub(first_row),
                    len: own.len(),
                    ..*rows
                };
            }
            Local {
                pieces,
                selected,
                shape: array.0.layout.local(shard, array.shape()),
                dtype: array.dtype(),
            }
        };
        Ok(Self { shards: (devices.first()..).zip(pieces).map(local).collect(), halos })
    }

    /// Changes the array that it was planned for.
    pub(crate) async fn write(self, array: &mut Array) -> Result<()> {
        let devices = array.devices().clone();
        let parts = array.parts_to_change();
        for (local, part) in self.shards.iter().zip(&*parts) {
            check_unshared(part, local.reads_of(part).count())?;
        }
        let each = self.shards.into_iter().zip(parts).zip(devices.own());
        let writes: Vec<_> = each.map(|((local, part), shard)| local.write(shard, part)).collect();
        let _replaced = futures::future::try_join_all(writes).await?;
        self.halos.pace(&devices).await
    }
}

/// Refuses to change memory that a recording uses, unless that can be done in place once this many of its clones are gone.
pub(crate) fn check_unshared(data: &Data, clones: usize) -> Result<()> {
    if data.is_recorded() && !data.is_writable_without(clones) {
        let cause = "an array that a recording uses is changed in place, but this one shares its memory with another array, an expression or a buffer: drop those, or record its `copy`";
        return Err(Error::Unsupported(cause.into()));
    }
    Ok(())
}

impl Local {
    /// Each input that reads the memory of `part`, with its piece, and its distance from the part's start in bytes.
    fn reads_of<'a>(&'a self, part: &'a Data) -> impl Iterator<Item = (&'a Piece, &'a Walk, isize)> {
        self.pieces.iter().flat_map(move |piece| {
            piece.inputs.iter().filter_map(move |input| {
                let Source::Data(data) = &input.source else { return None };
                Some((piece, &input.walk, data.distance_from(part)?))
            })
        })
    }

    /// A piece's coordinates in the shard's part.
    fn placed(&self, piece: &Piece) -> Runs {
        let place = |(own, all): (&Run, &Run)| Run {
            start: all.start + own.start * all.step,
            step: all.step,
            len: own.len,
        };
        piece.runs.iter().zip(&self.selected).map(place).collect()
    }

    fn place_pieces(&mut self) {
        for at in 0..self.pieces.len() {
            self.pieces[at].runs = self.placed(&self.pieces[at]);
        }
    }

    /// Gives the old memory if it has replaced that. Halos may still be read from it.
    async fn write(mut self, shard: &Shard, part: &mut Data) -> Result<Option<Data>> {
        if self.pieces.is_empty() {
            return Ok(None);
        }
        let lens: Shape = self.selected.iter().map(|run| run.len).collect();
        let is_writable = part.is_writable_without(self.reads_of(part).count());
        let reads_elsewhere = self.reads_of(part).any(|(piece, walk, distance)| {
            distance != 0 || !walk.equals_within(&walk_of(&self.placed(piece), &self.shape), &piece.lens())
        });
        let is_most = 2 * lens.iter().product::<usize>() >= self.shape.iter().product();

        if is_writable && !reads_elsewhere {
            self.place_pieces();
            for input in self.pieces.iter_mut().flat_map(|piece| &mut piece.inputs) {
                if matches!(&input.source, Source::Data(data) if data.distance_from(part).is_some()) {
                    input.source = Source::Output;
                }
            }
        } else if is_writable && (part.is_recorded() || !is_most) {
            let values = Pass::map(&self.pieces, &lens, self.dtype).run(shard).await?;
            self.pieces =
                vec![Piece::copying(&values, self.dtype, Walk::packed(&lens), self.selected.clone())];
        } else {
            self.place_pieces();
            let keep = |runs: Runs| Piece::copying(part, self.dtype, walk_of(&runs, &self.shape), runs);
            let mut pieces: Vec<_> = self.unselected().into_iter().map(keep).collect();
            pieces.append(&mut self.pieces);
            let new = Pass::map(&pieces, &self.shape, self.dtype).run(shard).await?;
            return Ok(Some(std::mem::replace(part, new)));
        }
        Pass::map(&self.pieces, &self.shape, self.dtype).run_in_place(shard, part).await?;
        Ok(None)
    }

    /// Boxes that have all the elements which are not selected. If a step leaves gaps, that is the whole part.
    fn unselected(&self) -> SmallVec<[Runs; 6]> {
        let mut rest = runs_of(&self.shape);
        if self.selected.iter().any(|run| run.step > 1) {
            return SmallVec::from_iter([rest]);
        }
        let mut boxes = SmallVec::new();
        for (axis, &run) in self.selected.iter().enumerate() {
            for side in [0..run.start, run.start + run.len..self.shape[axis]]
                .into_iter()
                .filter(|side| !side.is_empty())
            {
                rest[axis] = Run::of(side);
                boxes.push(rest.clone());
            }
            rest[axis] = run;
        }
        boxes
    }
}

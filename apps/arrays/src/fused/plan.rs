//! Divides an expression among the shards, and each shard's rows into pieces.
//!
//! The expression's own cuts make *blocks*, in each of which every input is one walk through one array. A shard's rows of a block are cut
//! again wherever such a walk passes from one shard's rows of its array to another's.

use std::sync::Arc;

use smallvec::SmallVec;
use wakeline_core::Result;

use super::halo::{self, Halos, InFlight, Need};
use super::piece::{Input, Piece, Run, Source};
use super::program::{Lowered, Routine, lower};
use crate::array::{Layout, Shape};
use crate::expr::{Done, Node};
use crate::walk::{Along, Region, Walk, lens_of, regions};
use crate::{Array, Devices};

pub(super) struct Plan {
    pub(super) layout: Layout,
    /// For each of this process's shards. Those that read no halo come first, and run while the halos arrive.
    pub(super) pieces: Vec<Vec<Piece>>,
    pub(super) halos: InFlight,
}

struct Block {
    region: Region,
    routine: Arc<Routine>,
    leaves: SmallVec<[Leaf; 4]>,
}

struct Leaf {
    /// `None` for positions.
    array: Option<Array>,
    /// The array's row, in terms of the block's coordinates.
    row: Along,
    walk: Walk,
}

impl Leaf {
    /// Its array and where each shard's rows of that start, if it is divided.
    fn divided(&self) -> Option<(&Array, &[usize])> {
        let array = self.array.as_ref()?;
        if let Layout::Rows(bounds) = &array.0.layout { Some((array, bounds)) } else { None }
    }
}

/// A piece before its inputs are there.
struct Cell<'a> {
    block: &'a Block,
    /// Within the shard's part of the result.
    region: Region,
    /// For each leaf, the shard that has its elements, and its walk through that shard's part.
    reads: SmallVec<[(usize, Walk); 4]>,
}

impl Plan {
    /// Sends for the halos too. Without a `layout`, the rows stay with those of the largest operand.
    pub(super) async fn new(node: &Node, done: &Done, layout: Option<Layout>) -> Result<Self> {
        let devices = node.devices.as_ref().expect("only a single number has none");
        let mut blocks = blocks_of(node, done);
        let layout = layout.unwrap_or_else(|| choose_layout(devices, node, &blocks));
        let mut halos = Halos::default();
        if devices.shards() > 1 {
            Box::pin(replicate_broadcasts(&mut blocks, &layout, &node.shape)).await?;
        }
        let cells: Vec<_> =
            (0..devices.shards()).map(|shard| cells_of(&blocks, &layout, &node.shape, shard)).collect();
        let is_foreign = |shard: usize, cell: &Cell<'_>| cell.reads.iter().any(|read| read.0 != shard);
        if cells.iter().enumerate().any(|(shard, cells)| cells.iter().any(|cell| is_foreign(shard, cell))) {
            let needs: Vec<_> =
                cells.iter().enumerate().map(|(shard, cells)| needs_of(shard, cells)).collect();
            halos = Box::pin(halo::fetch(devices, &needs)).await?;
        }

        let mut arrived = halos.inputs.into_iter().flatten();
        let mut pieces = Vec::new();
        for (own, cells) in cells.into_iter().skip(devices.first()).take(devices.own().len()).enumerate() {
            let shard = devices.first() + own;
            let mut interior = Vec::new();
            let mut boundary = Vec::new();
            for cell in cells {
                let group = if is_foreign(shard, &cell) { &mut boundary } else { &mut interior };
                let input = |(leaf, (giver, walk)): (&Leaf, (usize, Walk))| match &leaf.array {
                    _ if giver != shard => arrived.next().expect("each need has been met"),
                    Some(array) => Input { source: Source::Data(array.0.parts[own].clone()), walk },
                    None => Input { source: Source::Positions, walk },
                };
                group.push(Piece {
                    routine: cell.block.routine.clone(),
                    runs: cell.region.into_iter().map(Run::of).collect(),
                    inputs: cell.block.leaves.iter().zip(cell.reads).map(input).collect(),
                });
            }
            interior.append(&mut boundary);
            pieces.push(interior);
        }
        Ok(Self { layout, pieces, halos: halos.in_flight })
    }
}

fn blocks_of(node: &Node, done: &Done) -> Vec<Block> {
    if node.shape.contains(&0) {
        return Vec::new();
    }
    let block = |region: Region| {
        let Lowered { routine, inputs } = lower(node, &region);
        let leaves = inputs.iter().map(|(input, mapping)| Leaf {
            array: done.array(input).cloned(),
            row: mapping.first().copied().unwrap_or(Along::fixed(0)),
            walk: Walk::of(mapping, &input.shape, region.len()),
        });
        Block { routine: Arc::new(routine), leaves: leaves.collect(), region }
    };
    regions(&node.shape, &node.cuts).into_iter().map(block).collect()
}

/// The division of the largest operand that has as many rows, or else that which leaves the rows of a slice where they are.
fn choose_layout(devices: &Devices, node: &Node, blocks: &[Block]) -> Layout {
    let Some(&rows) = node.shape.first().filter(|_| devices.shards() > 1) else { return Layout::Copied };
    let mut best: Option<((bool, usize), _, _, _)> = None;
    for block in blocks.iter().rev() {
        for leaf in block.leaves.iter().rev() {
            let Some((array, bounds)) = leaf.divided() else { continue };
            let keeps_order = leaf.row.step > 0 && leaf.row.axis == 0;
            let is_alike = array.shape()[0] == rows
                && (keeps_order || rows == 1 && array.shape().len() == node.shape.len());
            // Its shards also get the rows before and after the block, so those must be few.
            let is_most = keeps_order && 4 * block.region[0].len() >= 3 * rows;
            let merit = (is_alike, leaf.walk.count(&lens_of(&block.region)) * array.dtype().size());
            if (is_alike || is_most) && best.as_ref().is_none_or(|(most, ..)| merit >= *most) {
                best = Some((merit, bounds, leaf.row, block.region[0].start));
            }
        }
    }
    match best {
        Some(((true, _), bounds, ..)) => Layout::Rows(bounds.into()),
        Some((_, bounds, row, first_row)) => {
            let own_bound = |&bound: &usize| match bound {
                0 => 0,
                _ if Some(&bound) == bounds.last() => rows,
                _ => first_row.saturating_add_signed(row.crossing(bound)).min(rows),
            };
            Layout::Rows(bounds.iter().map(own_bound).collect())
        }
        None if blocks.iter().flat_map(|block| &block.leaves).all(|leaf| leaf.array.is_none()) => {
            devices.layout(&node.shape)
        }
        None => devices.result_layout(&node.shape, node.dtype.size()),
    }
}

/// Gives every shard a copy of each array that all of them read whole.
async fn replicate_broadcasts(blocks: &mut [Block], layout: &Layout, shape: &[usize]) -> Result<()> {
    let mut copies: Vec<[Array; 2]> = Vec::new();
    for block in blocks {
        let lens = lens_of(&block.region);
        for leaf in &mut block.leaves {
            let Some((array, _)) = leaf.divided() else { continue };
            let is_for_all = *layout == Layout::Copied
                || leaf.walk.strides[0] == 0 && lens[0] > 1 && 2 * lens[0] > shape[0];
            if !is_for_all || leaf.walk.count(&lens) < array.len() {
                continue;
            }
            let known = copies.iter().position(|[original, _]| original.is(array));
            if known.is_none() {
                copies.push([array.clone(), array.laid_out(array.shape(), Layout::Copied).await?]);
            }
            leaf.array = Some(copies[known.unwrap_or(copies.len() - 1)][1].clone());
        }
    }
    Ok(())
}

fn cells_of<'a>(blocks: &'a [Block], layout: &Layout, shape: &[usize], shard: usize) -> Vec<Cell<'a>> {
    let own_rows = layout.rows(shard, shape.first().copied().unwrap_or(1));
    let mut cells = Vec::new();
    for block in blocks {
        let mut own = block.region.clone();
        if let Some(rows) = own.first_mut() {
            *rows = rows.start.max(own_rows.start)..rows.end.min(own_rows.end);
        }
        let lens = lens_of(&own);
        if lens.contains(&0) {
            continue;
        }
        let skipped_rows = own.first().map_or(0, |rows| rows.start - block.region[0].start);
        let mut cuts = Vec::new();
        for leaf in &block.leaves {
            let Some((_, bounds)) = leaf.divided() else { continue };
            let row =
                Along { start: leaf.row.at(if leaf.row.axis == 0 { skipped_rows } else { 0 }), ..leaf.row };
            let ends = [row.start, row.at(lens.get(row.axis).map_or(0, |len| len - 1))];
            let [first, last] = [ends[0].min(ends[1]), ends[0].max(ends[1])]
                .map(|end| bounds.partition_point(|&bound| bound <= end));
            cuts.extend(bounds[first..last].iter().filter_map(|&bound| row.cut(bound, &lens)));
        }
        cuts.sort_unstable();
        cuts.dedup();

        for mut region in regions(&lens, &cuts) {
            let mut corner: Shape = region.iter().map(|range| range.start).collect();
            corner.iter_mut().take(1).for_each(|row| *row += skipped_rows);
            let read = |leaf: &Leaf| {
                let mut walk = leaf.walk.skipping(corner.iter().copied());
                let Some((array, bounds)) = leaf.divided() else { return (shard, walk) };
                let row = walk.offset / (array.len() / array.shape()[0]);
                let giver = bounds.partition_point(|&bound| bound <= row) - 1;
                walk.offset -= array.elements(giver).start;
                (giver, walk)
            };
            let reads = block.leaves.iter().map(read).collect();
            for (axis, range) in region.iter_mut().enumerate() {
                let shift = own[axis].start - if axis == 0 { own_rows.start } else { 0 };
                *range = range.start + shift..range.end + shift;
            }
            cells.push(Cell { block, region, reads });
        }
    }
    cells
}

fn needs_of<'a>(shard: usize, cells: &[Cell<'a>]) -> Vec<Need<'a>> {
    let mut needs = Vec::new();
    for cell in cells {
        for (leaf, (giver, walk)) in
            cell.block.leaves.iter().zip(&cell.reads).filter(|(_, read)| read.0 != shard)
        {
            let array = leaf.array.as_ref().expect("every shard has the positions");
            needs.push(Need { array, giver: *giver, walk: walk.clone(), lens: lens_of(&cell.region) });
        }
    }
    needs
}

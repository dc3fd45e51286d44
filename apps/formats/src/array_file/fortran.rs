//! Copying an array from Fortran order into C order, in bounded memory.
//!
//! The array is cut into tiles that are long in its first axes, which lie together in the source, and in its
//! last, which lie together in the copy. A tile is read in runs, reordered in memory and written in runs.

use std::path::Path;

use crate::error::{Error, Result};
use crate::spool::Spool;
use crate::store::Store;

/// The most bytes in a tile, of which two are held. A square one of `f64` has runs of 8 KiB.
pub(super) const TILE_BYTES: usize = 8 << 20;

/// The most elements that are reordered at once, so that they stay in the first-level cache.
const BLOCK: usize = 1024;

/// The part of an axis that a tile covers.
#[derive(Clone, Copy)]
struct Span {
    axis: u64,
    start: u64,
    length: u64,
}

/// An axis of a block in memory, with its strides in elements.
#[derive(Clone, Copy)]
struct AxisStrides {
    length: usize,
    from: usize,
    to: usize,
}

/// Copies the elements of `size` bytes in `source`, unless both orders are the same for `shape`.
pub(super) fn to_c_order(
    path: &Path,
    source: Store,
    shape: &[u64],
    size: usize,
    tile_bytes: usize,
) -> Result<Store> {
    let shape: Vec<u64> = shape.iter().copied().filter(|&axis| axis != 1).collect();
    if shape.len() < 2 || shape.contains(&0) {
        return Ok(source);
    }
    let extents = tile_extents(&shape, (tile_bytes / size) as u64);
    let mut copy = Spool::new(path);
    let mut stored = Vec::new();
    let mut reordered = Vec::new();
    for tile in tiles(&shape, &extents) {
        let bytes = tile.iter().map(|span| span.length as usize).product::<usize>() * size;
        stored.resize(bytes, 0);
        reordered.resize(bytes, 0);

        for (first, run) in runs(&tile, &mut stored, size) {
            source.read(first, run).map_err(|fault| Error::new(path, fault.cause))?;
        }
        reorder(&tile, &stored, &mut reordered, size);
        let reversed: Vec<Span> = tile.into_iter().rev().collect();
        for (first, run) in runs(&reversed, &mut reordered, size) {
            copy.write_at(first, run)?;
        }
    }
    copy.finish()
}

/// Grows a tile from both ends of the shape, always where its runs are shorter, up to `limit` elements.
fn tile_extents(shape: &[u64], limit: u64) -> Vec<u64> {
    let mut extents = vec![1; shape.len()];
    loop {
        let is_partial = |&axis: &usize| extents[axis] < shape[axis];
        let Some(front) = (0..shape.len()).find(is_partial) else { return extents };
        let back = (0..shape.len()).rfind(is_partial).unwrap_or(front);
        let volume = |extents: &[u64]| extents.iter().product::<u64>();
        let axis = if volume(&extents[..=front]) < volume(&extents[back..]) { front } else { back };
        let room = limit / (volume(&extents) / extents[axis]);
        match shape[axis].min(2 * extents[axis]).min(room) {
            grown if grown > extents[axis] => extents[axis] = grown,
            _ => return extents,
        }
    }
}

/// All tiles, in C order.
fn tiles(shape: &[u64], extents: &[u64]) -> impl Iterator<Item = Vec<Span>> {
    let count = shape.iter().zip(extents).map(|(axis, &extent)| axis.div_ceil(extent)).product();
    (0..count).map(move |mut number: u64| {
        let mut tile = Vec::new();
        for (&axis, &extent) in shape.iter().zip(extents).rev() {
            let start = number % axis.div_ceil(extent) * extent;
            number /= axis.div_ceil(extent);
            tile.insert(0, Span { axis, start, length: extent.min(axis - start) });
        }
        tile
    })
}

/// Cuts a tile's `bytes` into the runs that lie together in the array, each with its offset there.
///
/// In both, the first axis of `tile` varies fastest.
fn runs<'a>(tile: &[Span], bytes: &'a mut [u8], size: usize) -> impl Iterator<Item = (u64, &'a mut [u8])> {
    let whole_axes = tile.iter().take_while(|span| span.length == span.axis).count();
    let length: u64 = tile.iter().take(whole_axes + 1).map(|span| span.length).product();
    (0..).zip(bytes.chunks_mut(length as usize * size)).map(move |(number, run): (u64, _)| {
        let mut index = number * length;
        let mut offset = 0;
        let mut stride = size as u64;
        for span in tile {
            offset += (span.start + index % span.length) * stride;
            index /= span.length;
            stride *= span.axis;
        }
        (offset, run)
    })
}

/// Copies a tile in Fortran order into one in C order.
fn reorder(tile: &[Span], from: &[u8], to: &mut [u8], size: usize) {
    let mut steps = Vec::new();
    let mut before = 1;
    let mut after = from.len() / size;
    for length in tile.iter().map(|span| span.length as usize) {
        after /= length;
        steps.push(AxisStrides { length, from: before, to: after });
        before *= length;
    }
    // The innermost loop is the longest.
    steps.sort_by_key(|step| step.length);
    match size {
        1 => copy_halves::<1>(&mut steps, from.as_chunks().0, to.as_chunks_mut().0),
        2 => copy_halves::<2>(&mut steps, from.as_chunks().0, to.as_chunks_mut().0),
        4 => copy_halves::<4>(&mut steps, from.as_chunks().0, to.as_chunks_mut().0),
        8 => copy_halves::<8>(&mut steps, from.as_chunks().0, to.as_chunks_mut().0),
        _ => copy_halves::<16>(&mut steps, from.as_chunks().0, to.as_chunks_mut().0),
    }
}

/// Halves the longest axis until a part is no larger than a [`BLOCK`].
fn copy_halves<const SIZE: usize>(steps: &mut [AxisStrides], from: &[[u8; SIZE]], to: &mut [[u8; SIZE]]) {
    if steps.iter().map(|step| step.length).product::<usize>() <= BLOCK {
        return copy_block(steps, from, to);
    }
    let longest = (0..steps.len()).max_by_key(|&axis| steps[axis].length).unwrap_or(0);
    let step = steps[longest];
    let half = step.length / 2;
    steps[longest].length = half;
    copy_halves(steps, from, to);
    steps[longest].length = step.length - half;
    copy_halves(steps, &from[half * step.from..], &mut to[half * step.to..]);
    steps[longest] = step;
}

fn copy_block<T: Copy>(steps: &[AxisStrides], from: &[T], to: &mut [T]) {
    let Some((step, inner)) = steps.split_first() else { return };
    if inner.is_empty() {
        (0..step.length).for_each(|at| to[at * step.to] = from[at * step.from]);
    } else {
        (0..step.length).for_each(|at| copy_block(inner, &from[at * step.from..], &mut to[at * step.to..]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_of_any_size_give_c_order() {
        for shape in [[7, 1, 1, 9], [2, 3, 4, 5], [2, 41, 1, 3], [33, 2, 2, 17], [3, 11, 13, 2]] {
            let [a, b, c, d] = shape;
            let c_index = |at| ((at % a * b + at / a % b) * c + at / (a * b) % c) * d + at / (a * b * c);
            let stored: Vec<u64> = (0..a * b * c * d).map(c_index).collect();
            for elements in (1..70).chain([500, 1500, 5000]) {
                let source = Store::Memory(bytemuck::cast_slice(&stored).to_vec());

                let copy = to_c_order(Path::new("a"), source, &shape, 8, 8 * elements).unwrap();

                let mut values = vec![0u64; stored.len()];
                assert!(copy.read(0, bytemuck::cast_slice_mut(&mut values)).is_ok());
                assert!(values.into_iter().eq(0..a * b * c * d), "{shape:?} in tiles of {elements}");
            }
        }
    }
}

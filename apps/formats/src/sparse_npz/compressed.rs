//! The `csr`, `csc` and `bsr` formats: `indptr` cuts `indices` and `data` into rows, columns or rows of blocks.
//!
//! An entry of `csr` or `csc` is read as a block of 1 x 1. A share is a range of the stored blocks.

use std::iter::once;

use super::archive::Archive;
use super::{Format, check_index};
use crate::entry::MatrixEntry;
use crate::error::Parsed;
use crate::share::Share;

pub(super) fn read<E: MatrixEntry>(
    archive: &Archive,
    format: Format,
    shape: [u64; 2],
    share: Share,
) -> Parsed<Vec<E>> {
    let data = archive.array("data")?;
    let (stored, block_shape) = if format == Format::Bsr {
        let [stored, height, width] = data.shape()?;
        (stored, [height, width])
    } else {
        let [stored] = data.shape()?;
        (stored, [1, 1])
    };
    let grid = block_grid(shape, block_shape)?;
    let major_axis = usize::from(format == Format::Csc);
    let minor_axis = 1 - major_axis;
    let indices = archive.array("indices")?;
    indices.require_shape(&[stored], "data")?;

    // SciPy ignores any blocks after the last that `indptr` points to.
    let used = read_pointers(archive, grid[major_axis], stored, |_, _| {})?;
    let [start, end] = share.bounds(used);
    let cells = block_shape[0] * block_shape[1];
    let is_fortran = data.header.fortran_order && stored > 0;
    let entries = if is_fortran {
        data.read_entries((0..cells).map(|cell| cell * stored + start..cell * stored + end))?
    } else {
        data.read_entries(once(start * cells..end * cells))?
    };

    let count = end - start;
    let strides = if is_fortran { [1, count, count * block_shape[0]] } else { [cells, block_shape[1], 1] };
    let mut blocks = Blocks { entries, shape: block_shape, strides };
    indices.read_integers(once(start..end), |block, index| {
        blocks.place(block - start, minor_axis, check_index(index, minor_axis, grid[minor_axis])?);
        Ok(())
    })?;
    read_pointers(archive, grid[major_axis], stored, |index, [first, beyond]| {
        for block in first.max(start)..beyond.min(end) {
            blocks.place(block - start, major_axis, index);
        }
    })?;
    Ok(blocks.entries)
}

/// A share's entries, in the order in which the file stores their values.
struct Blocks<E> {
    entries: Vec<E>,
    /// The rows and columns of one block.
    shape: [u64; 2],
    /// The distance in `entries` to the next block, to the next row of a block, and to its next column.
    strides: [u64; 3],
}

impl<E: MatrixEntry> Blocks<E> {
    /// Moves the share's block `block` to `index` along `axis`, counted in blocks.
    fn place(&mut self, block: u64, axis: usize, index: u64) {
        for row in 0..self.shape[0] {
            for column in 0..self.shape[1] {
                let at = block * self.strides[0] + row * self.strides[1] + column * self.strides[2];
                self.entries[at as usize].set_index(axis, index * self.shape[axis] + [row, column][axis]);
            }
        }
    }
}

/// How many blocks the matrix has along each axis.
fn block_grid([rows, columns]: [u64; 2], [height, width]: [u64; 2]) -> Parsed<[u64; 2]> {
    if rows.checked_rem(height) != Some(0) || columns.checked_rem(width) != Some(0) {
        return Err(format!("blocks of {height} x {width} do not tile a matrix of {rows} x {columns}"));
    }
    Ok([rows / height, columns / width])
}

/// Hands `take` each of the `length` indices of the major axis, with the start and end of its blocks among the
/// `stored` ones. Returns the last end.
fn read_pointers(
    archive: &Archive,
    length: u64,
    stored: u64,
    mut take: impl FnMut(u64, [u64; 2]),
) -> Parsed<u64> {
    let pointers = archive.array("indptr")?;
    let count = length.saturating_add(1);
    pointers.require_shape(&[count], "shape")?;
    let mut previous = 0;
    pointers.read_integers(once(0..count), |at, pointer| {
        if at == 0 {
            return if pointer == 0 {
                Ok(())
            } else {
                Err(format!("the pointers must start at 0, not {pointer}"))
            };
        }
        if pointer < previous.into() {
            return Err(format!("the pointers decrease from {previous} to {pointer}"));
        }
        if pointer > stored.into() {
            return Err(format!("the pointer {pointer} is beyond the {stored} elements of `indices`"));
        }
        take(at - 1, [previous, pointer as u64]);
        previous = pointer as u64;
        Ok(())
    })?;
    Ok(previous)
}

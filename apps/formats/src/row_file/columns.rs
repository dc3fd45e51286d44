//! Reading rows from a file that stores column after column.
//!
//! The rows are cut into tiles. Each column of a tile is one read, and the tile is then transposed.

use super::layout::Layout;
use crate::store::{Fault, Store};

/// The most bytes in a tile.
const TILE_BYTES: usize = 512 << 10;

/// The most rows in a tile. This leaves room for 128 bytes of each row, two cache lines. It is no power of
/// two, so that the columns do not compete for the same sets of the cache.
const TILE_ROWS: usize = 4000;

/// Fills `out`, which is one or more whole rows that the file has.
pub(super) fn read(layout: &Layout, store: &Store, first_row: u64, out: &mut [u8]) -> Result<(), Fault> {
    let Layout { rows, dims, encoding, .. } = *layout;
    let size = encoding.dtype.size();
    let row_bytes = layout.row_bytes();
    let height = TILE_ROWS.min(out.len() / row_bytes);
    let width = (TILE_BYTES / (height * size)).min(dims);
    let mut buffer = vec![0; width * height * size];
    for (top, band) in (first_row..).step_by(height).zip(out.chunks_mut(height * row_bytes)) {
        let column_bytes = band.len() / dims;
        for left in (0..dims).step_by(width) {
            let tile = &mut buffer[..width.min(dims - left) * column_bytes];
            for (index, column) in (left as u64..).zip(tile.chunks_mut(column_bytes)) {
                store.read((index * rows + top) * encoding.size as u64, encoding.stored(column))?;
                encoding.convert(column);
            }
            match size {
                1 => transpose::<1>(tile, band, dims, left),
                2 => transpose::<2>(tile, band, dims, left),
                4 => transpose::<4>(tile, band, dims, left),
                _ => transpose::<8>(tile, band, dims, left),
            }
        }
    }
    Ok(())
}

/// Copies the columns of `tile` into those of `band`, whose rows have `dims` values, from column `left` on.
fn transpose<const SIZE: usize>(tile: &[u8], band: &mut [u8], dims: usize, left: usize) {
    let tile = tile.as_chunks::<SIZE>().0;
    let band = band.as_chunks_mut::<SIZE>().0;
    let height = band.len() / dims;
    for (index, row) in band.chunks_exact_mut(dims).enumerate() {
        for (value, column) in row[left..].iter_mut().zip(tile.chunks_exact(height)) {
            *value = column[index];
        }
    }
}

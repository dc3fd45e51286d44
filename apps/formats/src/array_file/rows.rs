//! Reading flat ranges of a point set.

use super::Values;
use crate::RowFile;
use crate::error::Result;

pub(super) fn open(file: RowFile) -> (Vec<u64>, Values) {
    let shape = vec![file.rows(), file.dims() as u64];
    match file.into_packed() {
        Ok((encoding, store)) => (shape, Values::Packed(encoding, store)),
        Err(file) => (shape, Values::Rows(file)),
    }
}

/// Fills `out`, which is whole values that the file has. A part of a row passes through a buffer.
pub(super) fn read(file: &RowFile, mut first: u64, mut out: &mut [u8]) -> Result<()> {
    let dims = file.dims() as u64;
    let size = file.dtype().size();
    let row_bytes = file.dims() * size;
    while !out.is_empty() {
        let row = first / dims;
        let skipped = (first % dims) as usize * size;
        let length;
        if skipped == 0 && out.len() >= row_bytes {
            length = out.len() / row_bytes * row_bytes;
            file.read(row, &mut out[..length])?;
        } else {
            length = out.len().min(row_bytes - skipped);
            let mut whole = vec![0; row_bytes];
            file.read(row, &mut whole)?;
            out[..length].copy_from_slice(&whole[skipped..][..length]);
        }
        first += (length / size) as u64;
        out = &mut out[length..];
    }
    Ok(())
}

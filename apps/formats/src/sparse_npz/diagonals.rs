//! The `dia` format: `data[d, j]` lies in column `j` and row `j - offsets[d]`.
//!
//! A share is a range of columns. As in SciPy's conversions, zeros and values outside the matrix are left out.

use std::collections::HashSet;
use std::iter::once;

use super::archive::Archive;
use crate::entry::MatrixEntry;
use crate::error::Parsed;
use crate::scalar::Scalar;
use crate::share::{Share, append, reserve};

pub(super) fn read<E: MatrixEntry>(
    archive: &Archive,
    [rows, columns]: [u64; 2],
    share: Share,
) -> Parsed<Vec<E>> {
    let data = archive.array("data")?;
    let [diagonals, width] = data.shape()?;
    let offsets = read_offsets(archive, diagonals)?;
    let [start, end] = share.bounds(width.min(columns));
    let is_fortran = data.header.fortran_order;

    let mut entries = Vec::new();
    let take = |first: u64, values: &[E::Value]| {
        reserve(&mut entries, values.len())?;
        for (at, &value) in (first..).zip(values) {
            let diagonal = if is_fortran { at % diagonals } else { at / width };
            let column = if is_fortran { at / diagonals } else { at % width };
            if let Ok(row) = u64::try_from(i128::from(column) - offsets[diagonal as usize])
                && row < rows
                && value.parts() != [0.0; 2]
            {
                entries.push(E::new([row, column], value));
            }
        }
        Ok(())
    };
    if is_fortran {
        data.read_values(once(start * diagonals..end * diagonals), take)?;
    } else {
        data.read_values(
            (0..diagonals).map(|diagonal| diagonal * width + start..diagonal * width + end),
            take,
        )?;
    }
    Ok(entries)
}

fn read_offsets(archive: &Archive, diagonals: u64) -> Parsed<Vec<i128>> {
    let array = archive.array("offsets")?;
    array.require_shape(&[diagonals], "data")?;
    let mut offsets = Vec::new();
    let mut seen = HashSet::new();
    array.read_integers(once(0..diagonals), |_, offset| {
        if !seen.insert(offset) {
            return Err(format!("the offset {offset} is listed twice"));
        }
        append(&mut offsets, once(offset))
    })?;
    Ok(offsets)
}

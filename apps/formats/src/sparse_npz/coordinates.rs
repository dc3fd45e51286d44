//! The `coo` format: `data`, with `row` and `col` or with both as the rows of `coords`.
//!
//! A share is a range of the stored entries.

use std::iter::once;

use super::archive::Archive;
use super::check_index;
use crate::entry::MatrixEntry;
use crate::error::Parsed;
use crate::share::Share;

pub(super) fn read<E: MatrixEntry>(archive: &Archive, shape: [u64; 2], share: Share) -> Parsed<Vec<E>> {
    let data = archive.array("data")?;
    let [count] = data.shape()?;
    let [start, end] = share.bounds(count);
    let mut entries: Vec<E> = data.read_entries(once(start..end))?;
    let mut place = |entry: u64, axis: usize, index| {
        entries[(entry - start) as usize].set_index(axis, check_index(index, axis, shape[axis])?);
        Ok(())
    };

    if archive.contains("coords") {
        let coords = archive.array("coords")?;
        coords.require_shape(&[2, count], "data")?;
        if coords.header.fortran_order {
            coords.read_integers(once(2 * start..2 * end), |at, index| {
                place(at / 2, (at % 2) as usize, index)
            })?;
        } else {
            let ranges = [start..end, count + start..count + end].into_iter();
            coords.read_integers(ranges, |at, index| place(at % count, (at / count) as usize, index))?;
        }
    } else {
        for (axis, name) in ["row", "col"].into_iter().enumerate() {
            let indices = archive.array(name)?;
            indices.require_shape(&[count], "data")?;
            indices.read_integers(once(start..end), |at, index| place(at, axis, index))?;
        }
    }
    Ok(entries)
}

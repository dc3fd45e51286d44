//! Splits a rank's rows into the block of its own columns and the block of its ghosts.

use rayon::prelude::*;
use wakeline_core::Result;

use crate::block::LocalRows;
use crate::csr::with_room;
use crate::{CsrRows, Index, IndexMap, Scalar};

/// Marks a ghost among the renumbered columns.
const GHOST: u32 = 1 << 31;

/// Returns the local block, which has every row, and the ghost block, which has only rows with entries.
/// `map` must have been made from the columns of `rows`.
pub(crate) fn split<T: Scalar>(rows: CsrRows<T>, map: &IndexMap) -> Result<(LocalRows<T>, LocalRows<T>)> {
    let CsrRows { mut offsets, columns: global, mut values } = rows;
    let mut columns = with_room(global.len())?;
    columns.par_extend(global.into_par_iter().map(|column| match map.to_local(column) {
        Some(Index::Owned(local)) => local as u32,
        Some(Index::Ghost(position)) => position as u32 | GHOST,
        None => unreachable!("the map was made from these columns"),
    }));

    let mut ghost = LocalRows { offsets: vec![0], columns: Vec::new(), values: Vec::new(), targets: None };
    let mut targets = Vec::new();
    if !map.ghosts().is_empty() {
        // The local block is what stays behind, moved up in place.
        let (mut kept, mut start) = (0, 0);
        for (row, end) in offsets[1..].iter_mut().enumerate() {
            for entry in start..*end {
                if columns[entry] & GHOST == 0 {
                    (columns[kept], values[kept]) = (columns[entry], values[entry]);
                    kept += 1;
                } else {
                    ghost.columns.push(columns[entry] & !GHOST);
                    ghost.values.push(values[entry]);
                }
            }
            start = std::mem::replace(end, kept);
            if ghost.offsets.last() != Some(&ghost.columns.len()) {
                ghost.offsets.push(ghost.columns.len());
                targets.push(row as u32);
            }
        }
        columns.truncate(kept);
        values.truncate(kept);
    }
    ghost.targets = Some(targets);
    Ok((LocalRows { offsets, columns, values, targets: None }, ghost))
}

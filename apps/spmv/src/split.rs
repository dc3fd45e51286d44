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
    let CsrRows { offsets, columns: global, values } = rows;
    let mut columns = with_room(global.len())?;
    columns.par_extend(global.into_par_iter().map(|column| match map.to_local(column) {
        Some(Index::Owned(local)) => local as u32,
        Some(Index::Ghost(position)) => position as u32 | GHOST,
        None => unreachable!("the map was made from these columns"),
    }));

    let (mut local, mut ghost) =
        (LocalRows { offsets, columns, values, targets: None }, [LocalRows::sparse()]);
    if !map.ghosts().is_empty() {
        local.move_entries(&mut ghost, |column| (column & GHOST != 0).then_some((0, column & !GHOST)));
    }
    let [ghost] = ghost;
    Ok((local, ghost))
}

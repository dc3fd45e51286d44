//! Splits a rank's rows into the block of its own columns and the block of its ghosts.

use wakeline_core::Result;

use crate::block::LocalRows;
use crate::{CsrRows, IndexMap, Scalar};

/// Returns the local block, which has every row, and the ghost block, which has only rows with entries.
/// `map` must have been made from the columns of `rows`.
pub(crate) fn split<T: Scalar>(rows: CsrRows<T>, map: &IndexMap) -> Result<(LocalRows<T>, LocalRows<T>)> {
    let columns = map.renumber(&rows.columns)?;
    let owned = map.owned() as u32;
    let all = LocalRows { offsets: rows.offsets, columns, values: rows.values, targets: None };
    drop(rows.columns);
    if map.ghosts().is_empty() {
        return Ok((all, LocalRows::empty().without_empty_rows()));
    }
    let ghost = all.select(|_, column| column.checked_sub(owned))?.without_empty_rows();
    let local = all.select(|_, column| (column < owned).then_some(column))?;
    Ok((local, ghost.sorted()))
}

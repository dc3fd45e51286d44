//! Converting text to packed rows of `f64`.

use std::path::Path;

use super::layout::{Layout, Order};
use crate::encoding::Encoding;
use crate::error::{Error, Parsed, Result};
use crate::lines::Lines;
use crate::spool::Spool;
use crate::store::Store;
use crate::{DType, Entry, InputFile, MatrixMarket, dense, table};

pub(super) fn convert_table(file: &InputFile, lines: Lines) -> Result<(Layout, Store)> {
    let path = file.path();
    let mut spool = Spool::new(path);
    let dims =
        table::stream(file, lines, table::Purpose::Points, |row| spool.write(bytemuck::cast_slice(row)))?
            as u64;
    let rows = spool.length() / size_of::<f64>() as u64 / dims;
    Ok((layout(rows, dims).map_err(|cause| Error::new(path, cause))?, spool.finish()?))
}

/// The entries may come in any order, so the whole matrix passes through memory.
pub(super) fn convert_matrix(path: &Path, mut matrix: MatrixMarket) -> Result<(Layout, Store)> {
    let layout = layout(matrix.rows(), matrix.columns())
        .map_err(|cause| Error::at_line(path, matrix.size_line(), cause))?;
    matrix.require_finite();
    let values = dense::fill::<Entry>(path, matrix)?.into_values();
    if let Some(index) = values.iter().position(|value| !value.is_finite()) {
        let cause = "the sum of duplicate entries is too large for a 64-bit float";
        return Err(Error::at_row(path, (index / layout.dims) as u64, cause));
    }
    let mut spool = Spool::new(path);
    spool.write(bytemuck::cast_slice(&values))?;
    Ok((layout, spool.finish()?))
}

fn layout(rows: u64, dims: u64) -> Parsed<Layout> {
    Layout::new(rows, dims.into(), Encoding::native(DType::F64), Order::Packed)
}

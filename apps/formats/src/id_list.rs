//! Lists of ids, from whichever format a file is in.

use std::path::Path;

use crate::dense::{self, Dense};
use crate::error::{Error, Parsed, Result};
use crate::id::{Exact, parse_id};
use crate::input::Input;
use crate::npy::Elements;
use crate::share::{Share, append, reserve};
use crate::source::Source;
use crate::{DType, Entry, MatrixMarket, RowFile, ToInputFile, table};

/// Reads one row or one column of ids, from any format that [`read_dense`](crate::read_dense) reads.
///
/// An id is a whole number from 0 to 2⁶³ − 1, and is never rounded. The list keeps its order and its repeats.
/// It may be empty, and so may a text file.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("seeds.txt");
/// std::fs::write(&path, "7\n9007199254740993\n7\n")?;
///
/// assert_eq!(wakeline_formats::read_ids(&path)?, [7, (1 << 53) + 1, 7]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the file cannot be read or is invalid, has several rows and several columns, or holds booleans or a value
/// that is no id. A float so large that its type may have rounded it is no id.
pub fn read_ids(file: impl ToInputFile) -> Result<Vec<u64>> {
    let file = &file.to_input_file();
    let path = file.path();
    match Source::open(file)? {
        Source::Table(lines) => table::read_ids(file, lines),
        Source::Npy(input) => from_npy(path, input),
        Source::MatrixMarket(matrix) => from_matrix(path, matrix),
        raw @ Source::Raw(..) => {
            let file = RowFile::from_source(file, raw)?;
            require_list(&[file.rows(), file.dims() as u64]).map_err(|cause| Error::new(path, cause))?;
            from_floats(path, &dense::widen(&file)?, file.dtype())
        }
    }
}

fn from_npy(path: &Path, input: Input) -> Result<Vec<u64>> {
    let mut elements = Elements::open(input)?;
    elements.refuse_booleans()?;
    require_list(&elements.header.shape).map_err(|cause| Error::new(path, cause))?;
    let encoding = elements.header.encoding;
    let mut ids = Vec::new();
    elements.read(0..elements.count, |bytes| {
        let mut outcome = reserve(&mut ids, bytes.len() / encoding.size);
        encoding.for_each_exact(bytes, |element| {
            if outcome.is_ok() {
                outcome = element.to_id("id").map(|id| ids.push(id));
            }
        });
        outcome.map_err(|cause| Error::at_row(path, ids.len() as u64, cause))
    })?;
    elements.finish().map(|_| ids)
}

fn from_matrix(path: &Path, matrix: MatrixMarket) -> Result<Vec<u64>> {
    require_list(&[matrix.rows(), matrix.columns()])
        .map_err(|cause| Error::at_line(path, matrix.size_line(), cause))?;
    if !matrix.is_array() {
        return from_floats(path, &dense::fill::<Entry>(path, matrix)?, DType::F64);
    }
    let mut ids = Vec::new();
    matrix.read_as(
        Share::WHOLE,
        |_: Entry, origin| parse_id(origin.line.trim_ascii(), "id").map(Some),
        |task| append(&mut ids, task.iter().copied()),
    )?;
    Ok(ids)
}

fn from_floats(path: &Path, array: &Dense, stored: DType) -> Result<Vec<u64>> {
    let convert = |(row, &value)| {
        Exact::Float(value, stored).to_id("id").map_err(|cause| Error::at_row(path, row, cause))
    };
    (0..).zip(array.values()).map(convert).collect()
}

fn require_list(shape: &[u64]) -> Parsed<()> {
    if shape.iter().filter(|&&axis| axis > 1).count() > 1 {
        return Err(format!("ids must be in one row or one column, but the shape is {shape:?}"));
    }
    Ok(())
}

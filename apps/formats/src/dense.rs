//! Dense arrays, from whichever format a file is in.

use std::path::Path;

use crate::entry::MatrixEntry;
use crate::error::{Error, Result};
use crate::scalar::Scalar;
use crate::source::Source;
use crate::{ComplexEntry, Entry, MatrixMarket, RowFile, ToInputFile, host_memory, npy, table};

/// A coordinate file may always fill this many cells (1 GiB), however few entries it has.
const FREE_CELLS: u64 = 1 << 27;

/// Beyond that, it may fill this many cells for each entry.
const CELLS_PER_ENTRY: u64 = 16;

/// Bytes of a raw file that are read and converted at a time, unless one row is longer.
const BATCH_BYTES: usize = 256 << 10;

/// An array of any number of dimensions, converted to `f64`, or to `[f64; 2]` with the real part first.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense<V = f64> {
    pub(crate) shape: Vec<u64>,
    pub(crate) values: Vec<V>,
}

impl<V> Dense<V> {
    /// The length of each axis. Every format but `.npy` always has two, so a column is `[n, 1]`.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The values in C order: the last axis varies fastest.
    pub fn values(&self) -> &[V] {
        &self.values
    }

    /// Takes the values, in C order.
    pub fn into_values(self) -> Vec<V> {
        self.values
    }
}

/// Reads a whole array, plain or gzipped.
///
/// The extension marks a `.fbin`, `.u8bin`, `.i8bin`, `.fvecs` or `.bvecs` file, which is read as by
/// [`RowFile`]. Otherwise the content decides between `.npy`, Matrix Market, CSV and text.
///
/// A coordinate Matrix Market file is filled with zeros, and its duplicates are summed. Text has a row on
/// each line, and may have a header.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("points.csv");
/// std::fs::write(&path, "x,y\n0.5,2\n1.5,4\n")?;
///
/// let points = wakeline_formats::read_dense(&path)?;
///
/// assert_eq!(points.shape(), [2, 2]);
/// assert_eq!(points.values(), [0.5, 2.0, 1.5, 4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the file cannot be read, is invalid or ambiguous, holds anything but real numbers, or does not fit in
/// memory. A coordinate file of more than 2²⁷ cells is refused unless it has an entry for every 16.
pub fn read_dense(file: impl ToInputFile) -> Result<Dense> {
    let file = &file.to_input_file();
    let path = file.path();
    match Source::open(file)? {
        Source::Npy(input) => npy::read(input),
        Source::MatrixMarket(matrix) => fill::<Entry>(path, matrix),
        Source::Table(lines) => table::read(file, lines),
        raw @ Source::Raw(..) => widen(&RowFile::from_source(file, raw)?),
    }
}

/// Reads a whole array of complex values, each with its real part first.
///
/// It reads complex `.npy` and Matrix Market files, and all that [`read_dense`] does, with the imaginary part 0.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("b.mtx");
/// std::fs::write(&path, "%%MatrixMarket matrix array complex general\n2 1\n1 -2\n3 4\n")?;
///
/// assert_eq!(wakeline_formats::read_complex_dense(&path)?.values(), [[1.0, -2.0], [3.0, 4.0]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As for `read_dense`, except that the values may be complex.
pub fn read_complex_dense(file: impl ToInputFile) -> Result<Dense<[f64; 2]>> {
    let file = &file.to_input_file();
    let path = file.path();
    match Source::open(file)? {
        Source::Npy(input) => npy::read(input),
        Source::MatrixMarket(matrix) => fill::<ComplexEntry>(path, matrix),
        Source::Table(lines) => to_complex(path, table::read(file, lines)?),
        raw @ Source::Raw(..) => to_complex(path, widen(&RowFile::from_source(file, raw)?)?),
    }
}

fn to_complex(path: &Path, real: Dense) -> Result<Dense<[f64; 2]>> {
    let mut values = host_memory::with_room(real.values.len()).map_err(|cause| Error::new(path, cause))?;
    values.extend(real.values.into_iter().map(f64::parts));
    Ok(Dense { shape: real.shape, values })
}

pub(crate) fn widen(file: &RowFile) -> Result<Dense> {
    let row_bytes = file.dims() * file.dtype().size();
    let batch = BATCH_BYTES.div_ceil(row_bytes);
    let mut values = Vec::new();
    let mut bytes = Vec::new();
    for first_row in (0..file.rows()).step_by(batch) {
        let rows = (file.rows() - first_row).min(batch as u64) as usize;
        bytes.resize(rows * row_bytes, 0);
        file.read(first_row, &mut bytes)?;
        host_memory::reserve(&mut values, rows * file.dims())
            .map_err(|cause| Error::new(file.path(), cause))?;
        file.dtype().widen(&bytes, &mut values);
    }
    values.shrink_to_fit();
    Ok(Dense { shape: vec![file.rows(), file.dims() as u64], values })
}

pub(crate) fn fill<E: MatrixEntry>(path: &Path, matrix: MatrixMarket) -> Result<Dense<E::Value>> {
    let rows = matrix.rows();
    let cols = matrix.columns();
    let is_array = matrix.is_array();
    let size_line = matrix.size_line();
    let entries: Vec<E> = matrix.read_entries(0, 1)?;
    let allowed = FREE_CELLS.max(CELLS_PER_ENTRY * entries.len() as u64);
    let cells = rows.checked_mul(cols).filter(|&cells| cells <= allowed);
    let Some(cells) = cells.and_then(|cells| usize::try_from(cells).ok()) else {
        let cause = format!("a sparse matrix of {rows} x {cols} is too large to read as a dense array");
        return Err(Error::at_line(path, size_line, cause));
    };
    let mut values: Vec<E::Value> = zeros(path, cells)?;
    for entry in entries {
        let [row, column] = entry.position();
        let cell = &mut values[(row * cols + column) as usize];
        // Adding would turn an array's -0 into 0.
        *cell = if is_array { entry.value() } else { cell.plus(entry.value()) };
    }
    Ok(Dense { shape: vec![rows, cols], values })
}

pub(crate) fn zeros<V: Scalar>(path: &Path, count: usize) -> Result<Vec<V>> {
    let mut values = host_memory::with_room(count).map_err(|cause| Error::new(path, cause))?;
    values.resize(count, V::zeroed());
    Ok(values)
}

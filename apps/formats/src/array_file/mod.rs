//! Arrays of any shape that are read by flat range, in their own type.

mod fortran;
mod npy;
mod rows;

use std::fmt;
use std::path::{Path, PathBuf};

use crate::encoding::Encoding;
use crate::entry::MatrixEntry;
use crate::error::{Error, Result};
use crate::lines::Lines;
use crate::source::Source;
use crate::spool::Spool;
use crate::store::{Fault, Store};
use crate::{ComplexEntry, DType, Entry, InputFile, MatrixMarket, RowFile, ToInputFile, dense, table};

/// An array of any shape and size, from which any range of values can be read, by many threads at once.
///
/// It reads the formats that [`read_complex_dense`](crate::read_complex_dense) does.
///
/// ```
/// use wakeline_formats::{ArrayFile, DType, write_npy};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("a.npy");
/// write_npy(&path, &[2, 1, 3], &[0i64, 1, 2, 10, 11, i64::MAX])?;
///
/// let array = ArrayFile::open(&path)?;
/// assert_eq!((array.shape(), array.dtype()), (&[2, 1, 3][..], DType::I64));
///
/// let mut last_four = [0i64; 4];
/// array.read(2, bytemuck::cast_slice_mut(&mut last_four))?;
/// assert_eq!(last_four, [2, 10, 11, i64::MAX]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ArrayFile {
    path: PathBuf,
    shape: Vec<u64>,
    values: Values,
}

enum Values {
    /// Elements in C order, with nothing between them.
    Packed(Encoding, Store),
    /// Rows that each start with a count.
    Rows(RowFile),
}

impl ArrayFile {
    /// Opens a file. Of a plain binary file in C order, it reads only the header.
    ///
    /// Fortran order, text, gzip and pipes are converted now: in memory up to 1 MiB, and beyond that into a
    /// nameless file in the temporary folder (`TMPDIR`), which lasts as long as `self`. Only a Matrix Market
    /// file is held in memory as a whole on the way.
    ///
    /// # Errors
    /// If the file cannot be read, is invalid, or is longer or shorter than its shape needs. If the temporary
    /// file cannot be written.
    pub fn open(file: impl ToInputFile) -> Result<Self> {
        let file = &file.to_input_file();
        let path = file.path();
        let (shape, values) = match Source::open(file)? {
            Source::Npy(input) => npy::open(path, input)?,
            Source::MatrixMarket(matrix) if matrix.is_complex() => {
                convert_matrix::<ComplexEntry>(path, matrix, DType::C128)?
            }
            Source::MatrixMarket(matrix) => convert_matrix::<Entry>(path, matrix, DType::F64)?,
            Source::Table(lines) => convert_table(file, lines)?,
            raw @ Source::Raw(..) => rows::open(RowFile::from_source(file, raw)?),
        };
        Ok(Self { path: path.to_owned(), shape, values })
    }

    /// The file, as the caller named it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The length of each axis.
    ///
    /// As with `numpy.loadtxt`, text of one row or one column has one axis, and a single value has none.
    /// Matrix Market and the raw formats always have two.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The type of the values that [`read`](Self::read) gives.
    ///
    /// A binary file keeps its type, except that 16-bit floats are `F32`. Text and Matrix Market are `F64`,
    /// but a complex Matrix Market file is `C128`.
    pub fn dtype(&self) -> DType {
        match &self.values {
            Values::Packed(encoding, _) => encoding.dtype,
            Values::Rows(file) => file.dtype(),
        }
    }

    /// Fills `out` with the values from index `first` on, counted in C order, in native byte order.
    ///
    /// `out` need not be aligned, and may be empty.
    ///
    /// # Errors
    /// If `out` is not a whole number of values or reaches past the last, if the file cannot be read or has
    /// shrunk, or if a `.fvecs` or `.bvecs` row declares another length than the first. What `out` then holds
    /// is unspecified.
    pub fn read(&self, first: u64, out: &mut [u8]) -> Result<()> {
        let size = self.dtype().size();
        if !out.len().is_multiple_of(size) {
            let cause = format!("cannot read {} bytes, as a whole value has {size}", out.len());
            return Err(Error::new(&self.path, cause));
        }
        let count = (out.len() / size) as u64;
        let total = self.shape.iter().product::<u64>();
        if first.checked_add(count).is_none_or(|end| end > total) {
            let cause = format!("a read of {count} from index {first} on passes the end of {total} values");
            return Err(Error::new(&self.path, cause));
        }
        match &self.values {
            Values::Packed(encoding, store) => {
                let size = encoding.size as u64;
                store.read(first * size, encoding.stored(out)).map_err(|Fault { offset, cause }| {
                    let row_length: u64 = self.shape.iter().skip(1).product();
                    Error::at_row(&self.path, offset / size / row_length, cause)
                })?;
                encoding.convert(out);
                Ok(())
            }
            Values::Rows(file) => rows::read(file, first, out),
        }
    }
}

impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrayFile")
            .field("path", &self.path)
            .field("shape", &self.shape)
            .field("dtype", &self.dtype())
            .finish()
    }
}

fn convert_table(file: &InputFile, lines: Lines) -> Result<(Vec<u64>, Values)> {
    let mut spool = Spool::new(file.path());
    let width =
        table::stream(file, lines, table::Purpose::Array, |row| spool.write(bytemuck::cast_slice(row)))?
            as u64;
    let mut shape = vec![spool.length() / size_of::<f64>() as u64 / width, width];
    shape.retain(|&axis| axis != 1);
    Ok((shape, Values::Packed(Encoding::native(DType::F64), spool.finish()?)))
}

/// The entries may come in any order, so the whole matrix passes through memory.
fn convert_matrix<E: MatrixEntry>(
    path: &Path,
    matrix: MatrixMarket,
    dtype: DType,
) -> Result<(Vec<u64>, Values)> {
    let array = dense::fill::<E>(path, matrix)?;
    let mut spool = Spool::new(path);
    spool.write(bytemuck::cast_slice(&array.values))?;
    Ok((array.shape, Values::Packed(Encoding::native(dtype), spool.finish()?)))
}

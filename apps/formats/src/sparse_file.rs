//! Sparse matrices, from whichever format a file is in.

use std::fmt;

use crate::entry::MatrixEntry;
use crate::error::Result;
use crate::input::{Input, ZIP_MAGIC};
use crate::sparse_npz::SparseNpz;
use crate::{ComplexEntry, Entry, MatrixMarket, ToInputFile};

/// A real or complex sparse matrix whose header has been read.
///
/// The content decides between Matrix Market, plain or gzipped, and a file of `scipy.sparse.save_npz` in the
/// `csr`, `csc`, `coo`, `bsr` or `dia` format.
///
/// ```
/// use wakeline_formats::{ComplexEntry, SparseFile};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("a.mtx");
/// std::fs::write(&path, "%%MatrixMarket matrix coordinate complex hermitian\n2 2 1\n2 1 3 4\n")?;
///
/// let matrix = SparseFile::open(&path)?;
///
/// assert!(matrix.is_complex());
/// assert_eq!(matrix.read_complex_part(0, 1)?, [
///     ComplexEntry { row: 1, column: 0, value: [3.0, 4.0] },
///     ComplexEntry { row: 0, column: 1, value: [3.0, -4.0] },
/// ]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SparseFile {
    reader: Reader,
}

enum Reader {
    MatrixMarket(MatrixMarket),
    Npz(SparseNpz),
}

impl SparseFile {
    /// Opens a file and reads its header. A `.npz` file that comes from a pipe is copied to the temporary folder.
    ///
    /// # Errors
    /// If the file cannot be read or its header is invalid. If a `.npz` file holds anything but a sparse matrix
    /// of two axes.
    pub fn open(file: impl ToInputFile) -> Result<Self> {
        let file = file.to_input_file();
        file.allow_only(&[], "a Matrix Market or .npz file")?;
        let input = Input::open_allowing_zip(file.path())?;
        if input.has_magic(crate::npy::MAGIC) {
            let cause = "it is a dense .npy array: save the matrix with `scipy.sparse.save_npz`";
            return Err(crate::Error::new(file.path(), cause));
        }
        let reader = if input.has_magic(ZIP_MAGIC) {
            Reader::Npz(SparseNpz::open(input)?)
        } else {
            Reader::MatrixMarket(MatrixMarket::from_input(input)?)
        };
        Ok(Self { reader })
    }

    /// The number of rows that the file declares.
    pub fn rows(&self) -> u64 {
        match &self.reader {
            Reader::MatrixMarket(matrix) => matrix.rows(),
            Reader::Npz(matrix) => matrix.shape[0],
        }
    }

    /// The number of columns that the file declares.
    pub fn columns(&self) -> u64 {
        match &self.reader {
            Reader::MatrixMarket(matrix) => matrix.columns(),
            Reader::Npz(matrix) => matrix.shape[1],
        }
    }

    /// Whether the file declares complex values, even if every imaginary part is 0.
    pub fn is_complex(&self) -> bool {
        match &self.reader {
            Reader::MatrixMarket(matrix) => matrix.is_complex(),
            Reader::Npz(matrix) => matrix.is_complex,
        }
    }

    /// Reads share `part` of `parts` of a real matrix, for ranks that each open the same file.
    ///
    /// The shares are disjoint, of about equal size, and together hold the matrix. A share is not a range of rows.
    /// Each reader streams the whole file, and keeps only its share. Matrix Market is read as by
    /// [`MatrixMarket::read_part`]. Duplicates and explicit zeros are kept, except for the zeros of a `dia` matrix.
    ///
    /// # Errors
    /// If the matrix is complex, the file is damaged or inconsistent, or memory runs out. One part may succeed
    /// while another fails. It is also an error if `part >= parts`, or if several parts are to come from a pipe.
    pub fn read_part(self, part: usize, parts: usize) -> Result<Vec<Entry>> {
        self.read(part, parts)
    }

    /// Reads a share as [`read_part`](Self::read_part) does, of a complex or a real matrix.
    ///
    /// A real value gets the imaginary part 0. In a hermitian Matrix Market file, a mirror image is conjugated.
    ///
    /// # Errors
    /// As for `read_part`, except that the matrix may be complex. If the diagonal of a hermitian file is not real.
    pub fn read_complex_part(self, part: usize, parts: usize) -> Result<Vec<ComplexEntry>> {
        self.read(part, parts)
    }

    fn read<E: MatrixEntry>(self, part: usize, parts: usize) -> Result<Vec<E>> {
        match self.reader {
            Reader::MatrixMarket(matrix) => matrix.read_entries(part, parts),
            Reader::Npz(matrix) => matrix.read_entries(part, parts),
        }
    }
}

impl fmt::Debug for SparseFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SparseFile")
            .field("rows", &self.rows())
            .field("columns", &self.columns())
            .field("is_complex", &self.is_complex())
            .finish()
    }
}

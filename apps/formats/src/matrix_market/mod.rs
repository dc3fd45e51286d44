//! Matrix Market files: a header, then an entry on each line.

mod entries;
mod header;
#[cfg(test)]
mod tests;
pub(crate) mod triangles;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::entry::MatrixEntry;
use crate::error::{Error, Parsed, Result};
use crate::input::Input;
use crate::lines::Lines;
use crate::scalar::{REAL_NEEDED, Scalar};
use crate::share::{BLOCK_SIZE, Share, append};
use crate::{Entry, ToInputFile};
pub(crate) use entries::Origin;
use header::{Field, Header, Layout, Symmetry, banner_has, is_data};
use triangles::Triangles;

const LINE_LIMIT: usize = 1 << 20;

/// A Matrix Market file, plain or gzipped, whose header has been read.
///
/// Coordinate and array files are read, with a real, integer or pattern field and any symmetry.
/// A line of more than 1 MiB is refused. So is a complex file, which [`SparseFile`](crate::SparseFile) reads.
///
/// ```
/// use wakeline_formats::{Entry, MatrixMarket};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("a.mtx");
/// std::fs::write(&path, "%%MatrixMarket matrix coordinate real general\n2 3 1\n2 1 0.5\n")?;
///
/// let file = MatrixMarket::open(&path)?;
///
/// assert_eq!((file.rows(), file.columns()), (2, 3));
/// assert_eq!(file.read()?, [Entry { row: 1, column: 0, value: 0.5 }]); // indices count from 0
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct MatrixMarket {
    header: Header,
    lines: Lines,
}

impl MatrixMarket {
    /// Opens a file and reads its header.
    ///
    /// # Errors
    /// If the file cannot be read, or its header is invalid, describes a complex matrix, or declares more entries
    /// than a large file has room for.
    pub fn open(file: impl ToInputFile) -> Result<Self> {
        let file = file.to_input_file();
        file.allow_only(&[], "a Matrix Market file")?;
        let matrix = Self::from_input(Input::open(file.path())?)?;
        matrix.require_real()?;
        Ok(matrix)
    }

    /// Reads the header of a real or complex file.
    pub(crate) fn from_input(input: Input) -> Result<Self> {
        Self::from_lines(Lines::new(input, LINE_LIMIT))
    }

    pub(crate) fn from_lines(mut lines: Lines) -> Result<Self> {
        lines.set_limit(LINE_LIMIT);
        let header = Header::read(&mut lines)?;
        let room = lines.input().require_room(header.entries, header.shortest_line(), "entries");
        room.map_err(|cause| Error::at_line(lines.path(), lines.count(), cause))?;
        Ok(Self { header, lines })
    }

    /// The number of rows that the header declares.
    pub fn rows(&self) -> u64 {
        self.header.rows
    }

    /// The number of columns that the header declares.
    pub fn columns(&self) -> u64 {
        self.header.cols
    }

    /// The number of data lines that the header declares.
    pub(crate) fn entries(&self) -> u64 {
        self.header.entries
    }

    pub(crate) fn is_array(&self) -> bool {
        self.header.layout == Layout::Array
    }

    pub(crate) fn is_complex(&self) -> bool {
        self.header.field == Field::Complex
    }

    fn require_real(&self) -> Result<()> {
        if self.is_complex() {
            return Err(Error::at_line(self.lines.path(), self.header.banner_line, REAL_NEEDED));
        }
        Ok(())
    }

    /// Makes a NaN or an infinity an error at its line.
    pub(crate) fn require_finite(&mut self) {
        self.header.finite_only = true;
    }

    /// The number of the size line.
    pub(crate) fn size_line(&self) -> u64 {
        self.lines.count()
    }

    /// Reads all entries, in the file's order, on the current rayon pool.
    ///
    /// Duplicates and explicit zeros are kept. An array file gives every cell, less the diagonal if it is
    /// skew-symmetric. In a symmetric file each entry off the diagonal is followed by its mirror image,
    /// negated if skew-symmetric, whichever triangle it is in. If it lists both (i, j) and (j, i), they count
    /// once.
    ///
    /// # Errors
    /// At the first line that is invalid, missing or surplus, or when memory runs out. If a symmetric file lists
    /// both (i, j) and (j, i), and they differ.
    pub fn read(self) -> Result<Vec<Entry>> {
        self.read_part(0, 1)
    }

    /// Reads share `part` of `parts`, for ranks that each open the same file.
    ///
    /// The shares are disjoint, of about equal size, and together hold what [`read`](Self::read) gives.
    /// A share is a slice of every block of the file, not a range of rows. Each reader streams the whole
    /// file, but only counts the lines of other shares, unless its own has entries above the diagonal of a
    /// symmetric matrix.
    ///
    /// # Errors
    /// Each part reports the first error that it sees, and may succeed while another fails. The error with
    /// the lowest [line](Error::line) over all parts is the one that `read` gives. It is also an error if
    /// `part >= parts`, or if several parts are to come from a pipe.
    pub fn read_part(self, part: usize, parts: usize) -> Result<Vec<Entry>> {
        self.read_entries(part, parts)
    }

    /// As [`Self::read_part`], for real or complex entries.
    pub(crate) fn read_entries<E: MatrixEntry>(self, part: usize, parts: usize) -> Result<Vec<E>> {
        self.read_in_blocks(part, parts, BLOCK_SIZE)
    }

    fn read_in_blocks<E: MatrixEntry>(self, part: usize, parts: usize, block_size: usize) -> Result<Vec<E>> {
        let share = Share { block_size, ..Share::new(self.lines.input(), part, parts)? };
        let mut entries = Vec::new();
        let path = self.lines.path().to_owned();
        let triangles = self.read_as(
            share,
            |entry: E, _| Ok(Some(entry)),
            |task| append(&mut entries, task.iter().copied()),
        )?;
        if let Some(triangles) = triangles
            && let Some(kept) = triangles.kept(&path, entries.len(), |at| entries[at], E::value)?
        {
            triangles::retain(&mut entries, &kept);
        }
        entries.shrink_to_fit();
        Ok(entries)
    }

    /// Hands `store` what `convert` makes of the share's entries, in order. Says if some may be listed twice.
    ///
    /// A complex file is refused unless `E` is complex.
    pub(crate) fn read_as<E: MatrixEntry, T: Send>(
        self,
        share: Share,
        convert: impl Fn(E, Origin<'_>) -> Parsed<Option<T>> + Sync,
        store: impl FnMut(&[T]) -> Parsed<()>,
    ) -> Result<Option<Triangles>> {
        if !E::Value::IS_COMPLEX {
            self.require_real()?;
        }
        let size_line = self.size_line();
        let Self { header, mut lines } = self;
        let path = &lines.path().to_owned();
        // The end of the read orders these.
        let sides = [const { AtomicBool::new(false) }; 2];
        let parse = |text: &[u8], start, items: &mut _| {
            for (side, is_used) in
                sides.iter().zip(entries::parse(path, &header, text, start, &convert, items)?)
            {
                side.fetch_or(is_used, Ordering::Relaxed);
            }
            Ok(())
        };
        let end = share.read(&mut lines, is_data, parse, store)?;
        if end.entry < header.entries {
            // This lies after every line of the file, so it never ties with another part's error.
            let cause = format!("the file ends after {} of its {} entries", end.entry, header.entries);
            return Err(Error::at_line(path, end.line, cause));
        }
        let [has_lower, has_upper] = sides.map(AtomicBool::into_inner);
        Ok((has_upper && header.symmetry != Symmetry::General).then_some(Triangles {
            share,
            size_line,
            has_lower,
        }))
    }
}

/// Whether the content has a banner that declares a coordinate matrix.
pub(crate) fn declares_coordinates(input: Input) -> bool {
    banner_has(&mut Lines::new(input, LINE_LIMIT), 2, b"coordinate")
}

/// Whether the content has a banner that declares a complex matrix.
pub(crate) fn declares_complex(input: Input) -> bool {
    banner_has(&mut Lines::new(input, LINE_LIMIT), 3, b"complex")
}

impl fmt::Debug for MatrixMarket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MatrixMarket")
            .field("path", &self.lines.path())
            .field("header", &self.header)
            .finish()
    }
}

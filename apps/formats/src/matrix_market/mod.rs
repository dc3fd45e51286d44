//! Matrix Market files: a header, then an entry on each line.

mod entries;
mod header;
mod position;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::{fmt, mem};

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::error::{Error, OUT_OF_MEMORY, Result};
use crate::huge_pages;
use crate::input::Input;
use crate::lines::{Lines, line_boundary};
use header::{Header, Layout};
use position::Position;

const LINE_LIMIT: usize = 1 << 20;

/// Bytes of text that are shared out among the parts at a time. A reader holds two such blocks.
const BLOCK_SIZE: usize = 4 << 20;

/// Tasks to a block: enough for threads to even out their load.
const TASKS_PER_BLOCK: usize = 64;

/// One stored element of a matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Entry {
    /// The row, from 0.
    pub row: u64,
    /// The column, from 0.
    pub col: u64,
    /// The value; 1 in a pattern file.
    pub value: f64,
}

/// A Matrix Market file, plain or gzipped, whose header has been read.
///
/// Coordinate and array files are read, with a real, integer or pattern field and any symmetry.
/// Complex files are refused, as is a line of more than 1 MiB.
pub struct MatrixMarket {
    header: Header,
    lines: Lines,
}

impl MatrixMarket {
    /// Opens a file and reads its header.
    ///
    /// # Errors
    /// If the file cannot be read, or its header is invalid or describes a complex matrix.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_lines(Lines::new(Input::open(path.as_ref())?, LINE_LIMIT))
    }

    pub(crate) fn from_lines(mut lines: Lines) -> Result<Self> {
        lines.set_limit(LINE_LIMIT);
        Ok(Self { header: Header::read(&mut lines)?, lines })
    }

    /// The number of rows that the header declares.
    pub fn rows(&self) -> u64 {
        self.header.rows
    }

    /// The number of columns that the header declares.
    pub fn cols(&self) -> u64 {
        self.header.cols
    }

    pub(crate) fn is_array(&self) -> bool {
        self.header.layout == Layout::Array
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
    /// negated if skew-symmetric, whichever triangle it is in. So, as in SciPy, a symmetric file that lists
    /// both (i, j) and (j, i) has duplicates there.
    ///
    /// # Errors
    /// At the first line that is invalid, missing or surplus, or when memory runs out.
    pub fn read(self) -> Result<Vec<Entry>> {
        self.read_part(0, 1)
    }

    /// Reads share `part` of `parts`, for ranks that each open the same file.
    ///
    /// The shares are disjoint, of about equal size, and together hold what [`read`](Self::read) gives.
    /// A share is a slice of every block of the file, not a range of rows. Each reader streams the whole
    /// file, but only counts the lines of other shares.
    ///
    /// # Errors
    /// Each part reports the first error that it sees, and may succeed while another fails. The error with
    /// the lowest [line](Error::line) over all parts is the one that `read` gives. It is also an error if
    /// `part >= parts`, or if several parts are to come from a pipe.
    pub fn read_part(self, part: usize, parts: usize) -> Result<Vec<Entry>> {
        self.read_in_blocks(part, parts, BLOCK_SIZE)
    }

    fn read_in_blocks(self, part: usize, parts: usize, block_size: usize) -> Result<Vec<Entry>> {
        let Self { header, mut lines } = self;
        let path = &lines.path().to_owned();
        if part >= parts {
            return Err(Error::new(
                path,
                format_args!("there is no part {part} of {parts}, counting from 0"),
            ));
        }
        if parts > 1 && !lines.input().is_regular() {
            return Err(Error::new(path, "several ranks cannot read one pipe: save it to a file first"));
        }

        let mut position = Position { line: lines.count() + 1, entry: 0 };
        let (mut block, mut next_block) = (Vec::new(), Vec::new());
        let (mut entries, mut parsed, mut spare) = (Vec::new(), Vec::new(), Vec::new());
        let mut fetched = lines.next_block(&mut block, block_size);
        while fetched.is_ok() && !block.is_empty() {
            let tasks = share_out(&block, part, parts, block_size.div_ceil(TASKS_PER_BLOCK), &mut position);
            let buffers: Vec<_> = tasks.iter().map(|_| spare.pop().unwrap_or_default()).collect();
            // While the pool parses this block, this thread stores the last one and reads the next.
            let previous = mem::take(&mut parsed);
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| {
                    let parse = |((text, start), buffer)| entries::parse(path, &header, text, start, buffer);
                    parsed = tasks.into_par_iter().zip(buffers).map(parse).collect();
                });
                fetched = lines.next_block(&mut next_block, block_size);
                store(path, previous, &mut entries, &mut spare)
            })?;
            mem::swap(&mut block, &mut next_block);
        }
        store(path, parsed, &mut entries, &mut spare)?;

        fetched.map_err(|cause| Error::at_line(path, position.line, cause))?;
        if position.entry < header.entries {
            // This lies after every line of the file, so it never ties with another part's error.
            let cause = format!("the file ends after {} of its {} entries", position.entry, header.entries);
            return Err(Error::at_line(path, position.line, cause));
        }
        entries.shrink_to_fit();
        Ok(entries)
    }
}

impl fmt::Debug for MatrixMarket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MatrixMarket")
            .field("path", &self.lines.path())
            .field("header", &self.header)
            .finish()
    }
}

/// Cuts this part's piece of `block` into tasks, each with its start, and moves `position` past the block.
fn share_out<'a>(
    block: &'a [u8],
    part: usize,
    parts: usize,
    task_size: usize,
    position: &mut Position,
) -> Vec<(&'a [u8], Position)> {
    let cut =
        |part: usize| line_boundary(block, (block.len() as u128 * part as u128 / parts as u128) as usize);
    let (start, end) = (cut(part), cut(part + 1));
    position.skip(&block[..start]);
    let (mut own, mut tasks) = (&block[start..end], Vec::new());
    while !own.is_empty() {
        let (text, rest) = own.split_at(line_boundary(own, task_size));
        tasks.push((text, *position));
        position.skip(text);
        own = rest;
    }
    position.skip(&block[end..]);
    tasks
}

/// Appends the tasks' entries in order, up to the first error, and keeps their buffers in `spare`.
fn store(
    path: &Path,
    parsed: Vec<Result<Vec<Entry>>>,
    entries: &mut Vec<Entry>,
    spare: &mut Vec<Vec<Entry>>,
) -> Result<()> {
    for task in parsed {
        let mut task = task?;
        if entries.capacity() - entries.len() < task.len() {
            entries.try_reserve(task.len()).map_err(|_| Error::new(path, OUT_OF_MEMORY))?;
            huge_pages::advise(entries);
        }
        entries.append(&mut task);
        spare.push(task);
    }
    Ok(())
}

//! The error of every reader and writer.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a file could not be read or written.
///
/// It displays as one line: `PATH: line N: cause` for text (lines count from 1), `PATH: row N: cause` for
/// binary data (rows count from 0), or `PATH: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    path: PathBuf,
    place: Place,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    File,
    Line(u64),
    Row(u64),
}

impl Error {
    /// An error about a whole file, as a caller may find in what it has read.
    pub fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), place: Place::File, cause: cause.to_string() }
    }

    pub(crate) fn at_line(path: &Path, line: u64, cause: impl fmt::Display) -> Self {
        Self { place: Place::Line(line), ..Self::new(path, cause) }
    }

    pub(crate) fn at_row(path: &Path, row: u64, cause: impl fmt::Display) -> Self {
        Self { place: Place::Row(row), ..Self::new(path, cause) }
    }

    /// Adds a likely reason to the cause, if there is one.
    pub(crate) fn with_hint(mut self, hint: Option<String>) -> Self {
        self.cause.extend(hint.map(|hint| format!("; {hint}")));
        self
    }

    /// The file, as the caller named it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line at fault, from 1. For a file that ends early, it is the first line that is missing.
    ///
    /// `None` for a binary file, and where the cause is not the content, as when a file cannot be opened.
    pub fn line(&self) -> Option<u64> {
        match self.place {
            Place::Line(line) => Some(line),
            Place::File | Place::Row(_) => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.path.to_string_lossy()))?;
        match self.place {
            Place::File => {}
            Place::Line(line) => write!(f, "line {line}: ")?,
            Place::Row(row) => write!(f, "row {row}: ")?,
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// A value, or a cause to which the caller adds the file and the line.
pub(crate) type Parsed<T> = std::result::Result<T, String>;

/// Quotes a piece of a file for a message, shortened, with invisible characters spelled out.
pub(crate) fn quote(text: &[u8]) -> String {
    const SHOWN: usize = 40;
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("`{}{}`", printable(&shown), if text.len() > SHOWN { "..." } else { "" })
}

/// Spells out invisible characters, so that a message stays on one line.
pub(crate) fn printable(text: &str) -> String {
    let invisible = |c: char| c.is_control() || (c.is_whitespace() && c != ' ') || c == '\u{feff}';
    text.chars().map(|c| if invisible(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

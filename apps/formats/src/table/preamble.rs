//! The lines of a table before its first row of numbers.

use std::mem;

use super::cells::{Separator, has_empty_cells, is_blank, strip_comment};
use super::heading::{Fault, Heading};
use super::numbered::counts_columns_after_index;
use super::{TITLE_HINT, hash_rows, is_header, require_text};
use crate::error::Parsed;

#[derive(Default)]
pub(super) struct Preamble {
    /// From a `sep=` line.
    pub(super) separator: Option<Separator>,
    /// What the user has said.
    has_header: Option<bool>,
    heading: Heading,
    /// The last comment, which names the columns if `numpy.savetxt` wrote it.
    pub(super) comment: Vec<u8>,
    /// The first row of empty cells since the last line of words.
    pub(super) empty_row: Option<u64>,
    /// The first comment since the last line of words that could be a row.
    pub(super) hash_row: Option<u64>,
}

impl Preamble {
    pub(super) fn new(has_header: Option<bool>) -> Self {
        Self { has_header, heading: Heading::new(has_header), ..Self::default() }
    }

    /// Takes a line unless it is the first row.
    pub(super) fn take(&mut self, number: u64, line: &[u8]) -> Parsed<bool> {
        if is_blank(line) {
            self.heading.note_blank_row();
            self.empty_row = self
                .empty_row
                .or(has_empty_cells(line, self.separator_of(self.heading.last())).then_some(number));
            return Ok(true);
        }
        let separator = self.separator_of(self.heading.last());
        if hash_rows::fits(line, separator, separator.cells(self.heading.last()).count()) {
            if hash_rows::is_ranked_name(line, separator) {
                return Ok(false);
            }
            self.hash_row.get_or_insert(number);
            return Ok(true);
        }
        let whole = line;
        let line = match line {
            // In `#,x,y`, the mark heads a column of row numbers.
            [b'#', rest @ ..] if matches!(rest, [b',' | b';', b'A'..=b'Z' | b'a'..=b'z', ..]) => rest,
            _ if separator.fits_with_comment(line, separator.cells(self.heading.last()).count()) => line,
            _ => strip_comment(line),
        };
        if is_blank(line) {
            self.comment = whole.trim_ascii_start()[1..].to_vec();
            return Ok(true);
        }
        require_text(line)?;
        if let Some(declared) = Separator::declared_by(line) {
            self.separator = Some(declared);
            return Ok(true);
        }
        let separator = self.separator_of(line);
        let is_names = is_header(line, separator)? || counts_columns_after_index(line, separator);
        let is_taken = self.heading.take(number, line, is_names);
        if is_taken {
            self.empty_row = None;
            self.hash_row = None;
        }
        Ok(is_taken)
    }

    fn separator_of(&self, line: &[u8]) -> Separator {
        self.separator.unwrap_or_else(|| Separator::detect(line))
    }

    /// The header, if there is one.
    pub(super) fn finish(&mut self, has_rows: bool) -> Result<Option<Vec<u8>>, Fault> {
        let unexpected =
            |found: &str| format!("expected numbers after the header, found {found}: {TITLE_HINT}");
        let header = mem::take(&mut self.heading).finish(has_rows, |_| false, unexpected)?;
        if header.is_none() && self.has_header != Some(false) {
            self.empty_row = None;
        }
        Ok(header.map(|(_, header)| header))
    }
}

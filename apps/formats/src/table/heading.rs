//! The lines of words above the first row: titles, then a header.

use super::cells::Separator;
use super::{TITLE_HINT, is_name};
use crate::error::quote;

/// More lines of words than this are data, such as nodes that have names.
const MAX_TITLES: usize = 32;

/// A line and its number.
pub(crate) type Line = (u64, Vec<u8>);

/// A line's number, and what is wrong with it.
pub(crate) type Fault = (u64, String);

/// Collects lines of words. The last is the header, provided that the others cannot be a header above bad data:
/// each has fewer cells than it, or is one cell with a blank row somewhere below.
#[derive(Default)]
pub(crate) struct Heading {
    /// What the user has said.
    has_header: Option<bool>,
    last: Option<Line>,
    /// Whether `last` has a number among its words, so that it can only be a title.
    has_number: bool,
    /// Whether a blank row has come since `last`.
    after_blank: bool,
    /// How many lines came before `last`, and the most cells in one of them.
    titles: usize,
    widest_title: usize,
    /// Whether a blank row lies between those lines and `last`.
    is_set_off: bool,
    /// The second line, quoted, which is at fault if the first is no title.
    second: Option<(u64, String)>,
}

impl Heading {
    pub(crate) fn new(has_header: Option<bool>) -> Self {
        Self { has_header, ..Self::default() }
    }

    pub(crate) fn note_blank_row(&mut self) {
        self.after_blank = true;
    }

    /// The last line that it has taken, or an empty one.
    pub(super) fn last(&self) -> &[u8] {
        self.last.as_ref().map_or(&[], |(_, line)| line)
    }

    /// Takes a line unless it is the first row. Only the very first line may have numbers among its words.
    pub(crate) fn take(&mut self, number: u64, line: &[u8], is_header: bool) -> bool {
        let is_words = match self.has_header {
            Some(false) => false,
            Some(true) => is_header || self.last.is_none() || is_padded_title(self.last()),
            None => is_header || (self.last.is_none() && is_name(first_cell(line))),
        };
        if !is_words || self.titles > MAX_TITLES {
            return false;
        }
        if let Some((_, title)) = self.last.take() {
            self.titles += 1;
            self.widest_title = self.widest_title.max(width(&title));
            self.is_set_off = self.after_blank;
            self.second.get_or_insert_with(|| (number, quote(line.trim_ascii())));
        }
        self.last = Some((number, line.to_vec()));
        self.has_number = !is_header && self.has_header.is_none();
        self.after_blank = false;
        true
    }

    /// The header, if there is one.
    ///
    /// `is_known` tells a header by its names alone. `unexpected` words the cause for a line of words, quoted,
    /// where a row should be.
    pub(crate) fn finish(
        self,
        has_rows: bool,
        is_known: impl Fn(&[u8]) -> bool,
        unexpected: impl Fn(&str) -> String,
    ) -> Result<Option<Line>, Fault> {
        let Some((number, last)) = self.last else { return Ok(None) };
        if self.has_number {
            let word = quote(first_cell(&last));
            let cause = format!(
                "{word} is not a number: {TITLE_HINT}, or say with --header yes|no whether the line is a header of names"
            );
            return Err((number, cause));
        }
        if let Some((second, found)) = self.second {
            let stand_out = self.widest_title < width(&last) || (self.widest_title == 1 && self.is_set_off);
            if self.titles > MAX_TITLES || !((has_rows && stand_out) || is_known(&last)) {
                return Err((second, unexpected(&found)));
            }
        }
        Ok((!is_padded_title(&last)).then_some((number, last)))
    }
}

/// A spreadsheet pads a title with separators to the table's width.
fn is_padded_title(line: &[u8]) -> bool {
    width(line) == 1 && line.last().is_some_and(|byte| b",;|\t".contains(byte))
}

fn first_cell(line: &[u8]) -> &[u8] {
    Separator::detect(line).cells(line).next().and_then(Result::ok).unwrap_or_default()
}

/// The cells in a line of words, which blanks do not separate.
fn width(line: &[u8]) -> usize {
    match Separator::detect(line) {
        Separator::Blanks => 1,
        separator => separator.cells(line).count(),
    }
}

//! The lines of a text file before its first edge, and what they say about the rest.

use super::columns::{Columns, has_ends};
use super::rows::{Rows, Width, comment_text, is_data};
use crate::error::{Error, Parsed, Result};
use crate::lines::Lines;
use crate::number::parse_literal;
use crate::table::{Fault, Heading, Line, Separator, TITLE_HINT, is_header, require_text, strip_comment};

/// No more cells than this are taken for names.
const MAX_NAMES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Preamble {
    /// From a `sep=` line.
    separator: Option<Separator>,
    header: Option<Line>,
    /// The last comment that mentions a source and a target, as `# FromNodeId ToNodeId` does.
    comment: Option<Line>,
    /// The first data line, which is still to be read.
    pub(super) first_row: Option<Line>,
}

impl Preamble {
    /// Reads up to the first data line. Gives `None`, and stops there, at a Matrix Market banner.
    pub(super) fn read(lines: &mut Lines) -> Result<Option<Self>> {
        let (path, mut preamble) = (&lines.path().to_owned(), Self::default());
        let mut heading = Heading::default();
        for number in lines.count() + 1.. {
            let Some(line) = lines.peek_line()? else { break };
            if comment_text(line).is_some_and(is_banner) {
                return Ok(None);
            }
            preamble.take(&mut heading, number, line).map_err(|cause| Error::at_line(path, number, cause))?;
            if preamble.first_row.is_some() {
                break;
            }
            lines.next_line()?;
        }
        let is_known = |line: &[u8]| {
            has_ends(&Separator::detect(line).cells(line).take(MAX_NAMES).flatten().collect::<Vec<_>>())
        };
        let unexpected =
            |found: &str| format!("expected ids, found {found}: number the nodes, or {TITLE_HINT}");
        preamble.header = heading
            .finish(preamble.first_row.is_some(), is_known, unexpected)
            .map_err(|(line, cause)| Error::at_line(path, line, cause))?;
        Ok(Some(preamble))
    }

    fn take(&mut self, heading: &mut Heading, number: u64, line: &[u8]) -> Parsed<()> {
        require_text(line)?;
        if let Some(declared) = Separator::declared_by(line) {
            self.separator = Some(declared);
        } else if let Some(text) = comment_text(line) {
            if has_ends(&comment_words(text)) {
                self.comment = Some((number, text.to_vec()));
            }
        } else if is_data(line) {
            let line = strip_comment(line);
            let separator = self.separator.unwrap_or_else(|| separator_of(line));
            let heads = is_header(line, separator)? || numbers_columns(line);
            // Under a comment that names the columns, a word before numbers is a label, not a title.
            if (!heads && self.comment.is_some()) || !heading.take(number, line, heads) {
                self.first_row = Some((number, line.to_vec()));
            }
        } else {
            heading.note_blank_row();
        }
        Ok(())
    }

    pub(super) fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// Whether a header or a comment names the columns.
    pub(super) fn has_names(&self) -> bool {
        self.has_header() || self.comment.is_some()
    }

    /// How to read `first_row` and the rows after it, or the line and cause of why that is unclear.
    pub(super) fn rows(
        &self,
        (first_line, first_row): &Line,
        with_weights: bool,
    ) -> std::result::Result<Rows, Fault> {
        let splits = |separator: Separator, line| separator.cells(line).nth(1).is_some();
        let of_header = self.header.as_ref().map(|(_, header)| Separator::detect(header));
        let shared =
            of_header.filter(|&separator| separator != Separator::Blanks && splits(separator, first_row));
        let separator = self.separator.or(shared).unwrap_or_else(|| separator_of(first_row));

        if let (Some((line, header)), Some(own)) = (&self.header, of_header) {
            let in_header = if splits(separator, header) { separator } else { own };
            let names: Vec<_> = in_header.cells(header).take(MAX_NAMES).flatten().collect();
            let columns = Columns::of_header(&names).map_err(|cause| (*line, cause))?;
            let width = Width::of(header, in_header, usize::MAX);
            return Ok(Rows { separator, columns, with_weights, width, width_line: *line });
        }
        let mut columns = Columns::UNNAMED;
        if let Some((line, text)) = &self.comment {
            let named = Columns::of_comment(&comment_words(text), separator.cells(first_row).count());
            columns = named.map_err(|cause| (*line, cause))?.unwrap_or(columns);
        }
        let width = Width::of(first_row, separator, columns.source.max(columns.target) + 1);
        Ok(Rows { separator, columns, with_weights, width, width_line: *first_line })
    }
}

/// Whether a comment is meant as a banner, be it valid or not.
fn is_banner(comment: &[u8]) -> bool {
    let tag = comment.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
    tag.take(12).eq(*b"matrixmarket")
}

/// The words of a comment, less a lead such as `Columns:`, and arrows.
fn comment_words(text: &[u8]) -> Vec<&[u8]> {
    let text = text.iter().rposition(|&byte| byte == b':').map_or(text, |at| text[at + 1..].trim_ascii());
    let cells = Separator::detect(text).cells(text).take(MAX_NAMES).flatten();
    cells.filter(|cell| cell.is_empty() || cell.iter().any(u8::is_ascii_alphanumeric)).collect()
}

/// The separator that makes a line start with two numbers, whatever its further columns hold.
fn separator_of(line: &[u8]) -> Separator {
    use Separator::{Bar, Blanks, Comma, Semicolon, Tab};
    let fits = |separator: &Separator| {
        separator.cells(line).take(2).flatten().filter_map(parse_literal).count() == 2
    };
    [Semicolon, Tab, Bar, Comma, Blanks].into_iter().find(fits).unwrap_or_else(|| Separator::detect(line))
}

/// Whether a line is like `,0,1`, which pandas writes for an index and columns that have no names.
fn numbers_columns(line: &[u8]) -> bool {
    let cells: Vec<_> = Separator::detect(line).cells(line).take(5).flatten().collect();
    // Before a tab, nothing may be mere indentation.
    !line.starts_with(b"\t") && matches!(cells[..], [b"", b"0", b"1"] | [b"", b"0", b"1", b"2", ..])
}

//! Tables of numbers in CSV or plain text.
//!
//! The first row of numbers fixes the separator and the width. Titles and a header may come before it.

mod cells;
mod decimal_mark;
mod heading;
mod labels;

use std::mem;

use crate::dense::Dense;
use crate::error::{Error, OUT_OF_MEMORY, Parsed, Result, quote};
use crate::id::parse_id;
use crate::lines::Lines;
use crate::number::{parse_literal, require_finite};
use crate::raw_format::RawFormat;
use crate::row_file::MAX_DIMS;
pub(crate) use cells::{Separator, is_formula_error, strip_comment};
use cells::{has_bare_comma, is_blank};
pub(crate) use decimal_mark::DecimalMark;
pub(crate) use heading::{Fault, Heading, Line};
use labels::{Labels, numbers_columns};

/// Generous, because a long vector may be written as one row.
pub(crate) const LINE_LIMIT: usize = 256 << 20;

/// The bytes of a name that are looked at.
pub(crate) const NAME_BYTES: usize = 256;

/// Words that stand for a value, so that a first row of them is no header.
const NOT_NAMES: [&str; 7] = ["na", "n/a", "null", "none", "missing", "true", "false"];

const SEMICOLON_HINT: &str = "for decimal commas, make `sep=;` the first line";
pub(crate) const TITLE_HINT: &str = "start a title with `#`";

pub(crate) fn read(lines: Lines) -> Result<Dense> {
    let mut table = Table::default();
    let width = table.read(lines, |_| Ok(()))?;
    table.values.shrink_to_fit();
    Ok(Dense { shape: vec![(table.values.len() / width) as u64, width as u64], values: table.values })
}

/// Hands each row to `take` and keeps none. Returns the width.
pub(crate) fn stream(lines: Lines, mut take: impl FnMut(&[f64]) -> Result<()>) -> Result<usize> {
    Table::default().read(lines, |values| take(values).map(|()| values.clear()))
}

/// As [`stream`], for finite values and no more than [`MAX_DIMS`] to a row.
pub(crate) fn stream_points(lines: Lines, mut take: impl FnMut(&[f64]) -> Result<()>) -> Result<usize> {
    Table { holds_points: true, ..Table::default() }
        .read(lines, |values| take(values).map(|()| values.clear()))
}

/// Reads one row or one column of ids, which may be empty.
pub(crate) fn read_ids(lines: Lines) -> Result<Vec<u64>> {
    let mut table = Table { ids: Some(Vec::new()), ..Table::default() };
    table.read(lines, |_| Ok(()))?;
    Ok(table.ids.unwrap_or_default())
}

#[derive(Default)]
struct Table {
    /// Whether values must be finite, and no more than [`MAX_DIMS`] to a row.
    holds_points: bool,
    /// From a `sep=` line, or else the first row of numbers.
    separator: Option<Separator>,
    heading: Heading,
    header: Option<Vec<u8>>,
    labels: Labels,
    /// The cells in a row and the values among them, once a row of numbers has been read.
    width: Option<(usize, usize)>,
    mark: DecimalMark,
    values: Vec<f64>,
    /// The exact values, if the table must be a list of ids.
    ids: Option<Vec<u64>>,
}

impl Table {
    /// Reads all lines, and calls `after_line` with the values held. Returns the width.
    fn read(
        &mut self,
        mut lines: Lines,
        mut after_line: impl FnMut(&mut Vec<f64>) -> Result<()>,
    ) -> Result<usize> {
        let path = &lines.path().to_owned();
        let fail = |(line, cause): Fault| Error::at_line(path, line, cause);
        while let Some((number, line)) = lines.next_line()? {
            if self.width.is_none() {
                if self.take_preamble(number, line).map_err(|cause| fail((number, cause)))? {
                    continue;
                }
                self.find_header(true).map_err(fail)?;
            }
            let line = strip_comment(line);
            if !is_blank(line) {
                self.add_row(number, line).map_err(|cause| fail((number, cause)))?;
                after_line(&mut self.values)?;
            }
        }
        let Some((_, values @ 1..)) = self.width else {
            self.find_header(false).map_err(fail)?;
            let error = fail((lines.count() + 1, "the file ends without any numbers".into()));
            return if self.ids.is_some() { Ok(0) } else { Err(error) };
        };
        let doubt = self.mark.doubt().or_else(|| self.mark.doubt_of_points());
        doubt.filter(|_| self.ids.is_none()).map_or(Ok(values), |fault| Err(fail(fault)))
    }

    /// Takes a line unless it is the first row of numbers.
    fn take_preamble(&mut self, number: u64, line: &[u8]) -> Parsed<bool> {
        if is_blank(line) {
            self.heading.note_blank_row();
            return Ok(true);
        }
        // In `#,x,y`, the mark heads a column of row numbers.
        let line = match line {
            [b'#', rest @ ..] if matches!(rest, [b',' | b';', b'A'..=b'Z' | b'a'..=b'z', ..]) => rest,
            _ => strip_comment(line),
        };
        if is_blank(line) {
            return Ok(true);
        }
        require_text(line)?;
        if let Some(declared) = Separator::declared_by(line) {
            self.separator = Some(declared);
            return Ok(true);
        }
        let separator = self.separator.unwrap_or_else(|| Separator::detect(line));
        Ok(self.heading.take(number, line, is_header(line, separator)? || numbers_columns(line, separator)))
    }

    fn find_header(&mut self, has_rows: bool) -> std::result::Result<(), Fault> {
        let unexpected =
            |found: &str| format!("expected numbers after the header, found {found}: {TITLE_HINT}");
        let header = mem::take(&mut self.heading).finish(has_rows, |_| false, unexpected)?;
        self.header = header.map(|(_, header)| header);
        Ok(())
    }

    fn add_row(&mut self, number: u64, line: &[u8]) -> Parsed<()> {
        let separator = *self.separator.get_or_insert_with(|| Separator::detect(line));
        if separator == Separator::Blanks && has_bare_comma(line) {
            // Under a row `1`, the row `2,5` may be ragged or have a decimal comma.
            let found = quote(line.trim_ascii());
            return Err(format!("{found} has a comma, unlike the first row: {SEMICOLON_HINT}"));
        }
        if let (None, Some(header)) = (self.width, &self.header) {
            self.labels = Labels::find(header, line, separator);
        }

        let (start, mut found) = (self.values.len(), 0);
        for cell in separator.cells(line) {
            let cell = cell?;
            found += 1;
            if self.labels.take(found - 1, cell)? {
                continue;
            }
            if cell.is_empty() {
                return Err(format!("column {found} is empty"));
            }
            if self.width.is_none() && found > 1 && is_name(cell) {
                let hint = "labels must be the first or last column, under a header of names";
                return Err(format!("{} is not a number: {hint}", quote(cell)));
            }
            self.add_value(number, cell, separator, start)?;
        }
        if self.width.is_none() {
            self.check_header(line, separator, found)?;
        }
        let (width, _) = *self.width.get_or_insert((found, self.values.len() - start));
        if found != width {
            return Err(format!("the row's length is {found}, but that of the rows above is {width}"));
        }
        if width == 2 && self.header.is_none() && is_one_number(line, separator) {
            let hint =
                if separator == Separator::Comma { SEMICOLON_HINT } else { "for one, remove the space" };
            let found = quote(line.trim_ascii());
            return Err(format!("{found} may be one number or two: for two, add a header; {hint}"));
        }
        Ok(())
    }

    /// Adds a cell to the row that begins at `start` of the values.
    #[inline]
    fn add_value(&mut self, number: u64, cell: &[u8], separator: Separator, start: usize) -> Parsed<()> {
        let column = self.values.len() - start + 1;
        if let Some(ids) = &mut self.ids {
            if start > 0 && column > 1 {
                return Err("ids must be in one row or one column, but there are several of each".into());
            }
            ids.try_reserve(1).map_err(|_| OUT_OF_MEMORY)?;
            ids.push(parse_id(cell, "id")?);
        }
        let value = self.mark.parse(cell, separator, number)?;
        if self.holds_points {
            require_finite(value, cell)?;
            if column > MAX_DIMS {
                return Err(format!("the row has more values than the limit of {MAX_DIMS}"));
            }
        }
        self.values.try_reserve(1).map_err(|_| OUT_OF_MEMORY)?;
        self.values.push(value);
        Ok(())
    }

    /// Compares the header with the first row, which has `width` cells.
    fn check_header(&self, row: &[u8], separator: Separator, width: usize) -> Parsed<()> {
        let Some(header) = &self.header else { return Ok(()) };
        match separator.cells(header).count() {
            names if names == width => Ok(()),
            // This is how R's `write.table` and a printed pandas frame look.
            names
                if names + 1 == width
                    && (names > 1 || separator == Separator::Blanks && self.ids.is_none())
                    && matches!(separator.cells(row).next(), Some(Ok(b"0" | b"1"))) =>
            {
                Err(format!(
                    "the row's length is {width}, but that of the header is {names}, so the first column may be \
                     row labels: name it or remove it, or {TITLE_HINT}"
                ))
            }
            // Between blanks, a name may be several words, and a title may pass for the header.
            _ if separator == Separator::Blanks => Ok(()),
            1 if separator == Separator::Comma && width == 2 => {
                Err(format!("the row has two values under one name: {SEMICOLON_HINT}"))
            }
            1 => Err(format!("the row's length is {width}, but the header has one name: {TITLE_HINT}")),
            names => Err(format!("the row's length is {width}, but that of the header is {names}")),
        }
    }
}

/// Refuses a line that shows the file to be binary.
pub(crate) fn require_text(line: &[u8]) -> Parsed<()> {
    if line.contains(&0) {
        return Err(format!("the file is binary, but not .npy, nor named {}", RawFormat::extensions()));
    }
    Ok(())
}

/// Whether a line has a name and no number.
pub(crate) fn is_header(line: &[u8], separator: Separator) -> Parsed<bool> {
    let mut has_name = false;
    for cell in separator.cells(line) {
        let cell = cell?;
        if parse_literal(cell).is_some() {
            return Ok(false);
        }
        has_name |= is_name(cell);
    }
    Ok(has_name)
}

/// Whether a cell starts with a letter, so that it is neither a mistyped number nor a missing value.
fn is_name(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&cell[..cell.len().min(NAME_BYTES)]);
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_alphabetic)
        && !text.starts_with('#')
        && parse_literal(cell).is_none()
        && !NOT_NAMES.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether a line is like `1,05` or `1 000`: nobody writes a second column with such a leading zero.
fn is_one_number(line: &[u8], separator: Separator) -> bool {
    if separator == Separator::Blanks {
        return matches!(line.trim_ascii(), [b'1'..=b'9', middle @ .., b' ', b'0', b'0'..=b'9', b'0'..=b'9']
            if middle.len() <= 2 && middle.iter().all(u8::is_ascii_digit));
    }
    separator == Separator::Comma
        && !line.contains(&b'.')
        && line.windows(3).any(|bytes| matches!(bytes, [b',', b'0', b'0'..=b'9']))
}

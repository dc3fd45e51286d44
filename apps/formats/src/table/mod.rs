//! Tables of numbers in CSV or plain text.
//!
//! The first row of numbers fixes the separator and the width. One row of names may come before it.

mod cells;
mod decimal_mark;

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

/// Generous, because a long vector may be written as one row.
pub(crate) const LINE_LIMIT: usize = 256 << 20;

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
    header: Option<Vec<u8>>,
    /// The cells in a row, once a row of numbers has been read.
    width: Option<usize>,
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
        while let Some((number, line)) = lines.next_line()? {
            let line = strip_comment(line);
            if !is_blank(line) {
                self.add_line(number, line).map_err(|cause| Error::at_line(path, number, cause))?;
                after_line(&mut self.values)?;
            }
        }
        if self.ids.is_some() {
            return Ok(self.width.unwrap_or(0));
        }
        let Some(width) = self.width.filter(|&width| width > 0) else {
            return Err(Error::at_line(path, lines.count() + 1, "the file ends without any numbers"));
        };
        self.mark.doubt().map_or(Ok(width), |(line, cause)| Err(Error::at_line(path, line, cause)))
    }

    fn add_line(&mut self, number: u64, line: &[u8]) -> Parsed<()> {
        let separator = self.separator.unwrap_or_else(|| Separator::detect(line));
        if self.width.is_none() && self.take_preamble(line, separator)? {
            return Ok(());
        }
        self.separator = Some(separator);

        if separator == Separator::Blanks && has_bare_comma(line) {
            // Under a row `1`, the row `2,5` may be ragged or have a decimal comma.
            let found = quote(line.trim_ascii());
            return Err(format!("{found} has a comma, unlike the first row: {SEMICOLON_HINT}"));
        }

        let start = self.values.len();
        for cell in separator.cells(line) {
            let (cell, column) = (cell?, self.values.len() - start + 1);
            if cell.is_empty() {
                return Err(format!("column {column} is empty"));
            }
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
        }
        let found = self.values.len() - start;
        if self.width.is_none() {
            self.check_header(separator, found)?;
        }
        let width = *self.width.get_or_insert(found);
        if found != width {
            return Err(format!("the row's length is {found}, but that of the rows above is {width}"));
        }
        if separator == Separator::Comma && width == 2 && self.header.is_none() && is_one_number(line) {
            let found = quote(line.trim_ascii());
            return Err(format!("{found} may be one number or two: for two, add a header; {SEMICOLON_HINT}"));
        }
        Ok(())
    }

    /// Takes a line before the first row of numbers if it names the separator or the columns.
    fn take_preamble(&mut self, line: &[u8], separator: Separator) -> Parsed<bool> {
        require_text(line)?;
        if let Some(declared) = Separator::declared_by(line) {
            self.separator = Some(declared);
            return Ok(true);
        }
        let has_name = is_header(line, separator)?;
        if has_name && self.header.replace(line.to_vec()).is_some() {
            let found = quote(line.trim_ascii());
            return Err(format!("expected numbers after the header, found {found}: {TITLE_HINT}"));
        }
        Ok(has_name)
    }

    fn check_header(&self, separator: Separator, width: usize) -> Parsed<()> {
        // Between blanks, a name may be several words, so they cannot be counted.
        let Some(header) = self.header.as_deref().filter(|_| separator != Separator::Blanks) else {
            return Ok(());
        };
        if separator.cells(header).next() == Some(Ok(&[])) {
            return Err("the first column has no name, so it may be row labels: name it or remove it".into());
        }
        match separator.cells(header).count() {
            names if names == width => Ok(()),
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
    let text = String::from_utf8_lossy(cell);
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_alphabetic)
        && !text.starts_with('#')
        && !NOT_NAMES.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether a line is like `1,05` or `1,000`: nobody writes a second column with such a leading zero.
fn is_one_number(line: &[u8]) -> bool {
    !line.contains(&b'.') && line.windows(3).any(|bytes| matches!(bytes, [b',', b'0', b'0'..=b'9']))
}

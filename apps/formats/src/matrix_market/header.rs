//! The banner and the size line.

use crate::error::{Error, Parsed, Result, quote};
use crate::lines::Lines;
use crate::number::parse_count;

const EXAMPLE: &str = "`%%MatrixMarket matrix coordinate real general`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
    Complex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

#[derive(Debug)]
pub(super) struct Header {
    pub(super) banner_line: u64,
    pub(super) layout: Layout,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) rows: u64,
    pub(super) cols: u64,
    /// How many data lines must follow.
    pub(super) entries: u64,
    /// Whether a NaN or an infinity is refused. The caller decides this, not the file.
    pub(super) finite_only: bool,
}

impl Header {
    /// Reads up to and including the size line.
    pub(super) fn read(lines: &mut Lines) -> Result<Self> {
        let path = &lines.path().to_owned();
        let mut banner = None;
        // The line to blame if no banner comes.
        let mut first_text = None;
        while let Some((number, line)) = lines.next_line()? {
            let fail = |cause| Error::at_line(path, number, cause);
            match banner {
                Some((banner_line, banner)) if is_data(line) => {
                    return parse_size(banner_line, banner, line).map_err(fail);
                }
                Some(_) => {}
                None if is_banner(line) => banner = Some((number, parse_banner(line).map_err(fail)?)),
                None if line.trim_ascii().is_empty() => {}
                None => {
                    first_text.get_or_insert_with(|| (number, quote(line.trim_ascii())));
                    if is_data(line) {
                        break;
                    }
                }
            }
        }
        if banner.is_some() {
            return Err(Error::at_line(path, lines.count() + 1, "the file ends before its size line"));
        }
        let (line, found) = first_text.unwrap_or_else(|| (1, "an empty file".to_owned()));
        Err(Error::at_line(path, line, format_args!("expected a banner such as {EXAMPLE}, found {found}")))
    }

    /// The fewest bytes in a data line: a digit and a blank or line end for each field.
    pub(super) fn shortest_line(&self) -> u64 {
        match (self.layout, self.field) {
            (Layout::Array, Field::Complex) => 4,
            (Layout::Array, _) => 2,
            (Layout::Coordinate, Field::Complex) => 8,
            (Layout::Coordinate, Field::Pattern) => 4,
            (Layout::Coordinate, _) => 6,
        }
    }

    /// The first row that an array file stores of a column.
    pub(super) fn first_row(&self, column: u64) -> u64 {
        match self.symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric | Symmetry::Hermitian => column,
            Symmetry::Skew => column + 1,
        }
    }

    /// How many cells an array file stores before column `column`.
    fn cells_before(&self, column: u64) -> u128 {
        let rows = u128::from(self.rows);
        let column = u128::from(column);
        match self.symmetry {
            Symmetry::General => rows * column,
            Symmetry::Symmetric | Symmetry::Hermitian => {
                rows * column - column * column.saturating_sub(1) / 2
            }
            Symmetry::Skew => rows * column - column * (column + 1) / 2,
        }
    }

    /// The row and column of an array file's data line `entry`, which is less than `self.entries`.
    pub(super) fn cell(&self, entry: u64) -> (u64, u64) {
        let mut column = 0;
        let mut beyond = self.cols;
        while beyond - column > 1 {
            let middle = column + (beyond - column) / 2;
            if self.cells_before(middle) <= entry.into() {
                column = middle;
            } else {
                beyond = middle;
            }
        }
        (self.first_row(column) + (entry - self.cells_before(column) as u64), column)
    }
}

/// Whether the lines have a matrix's banner, where [`Header::read`] looks for it, whose word `index` is `expected`.
pub(super) fn banner_has(lines: &mut Lines, index: usize, expected: &[u8]) -> bool {
    while let Ok(Some((_, line))) = lines.next_line() {
        if is_banner(line) {
            let line = line.to_ascii_lowercase();
            return words(&line).nth(1) == Some(b"matrix") && words(&line).nth(index) == Some(expected);
        }
        if is_data(line) {
            break;
        }
    }
    false
}

/// Whether a line is neither blank nor a comment.
pub(super) fn is_data(line: &[u8]) -> bool {
    line.trim_ascii_start().first().is_some_and(|&first| first != b'%')
}

/// The words of a line.
pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn is_banner(line: &[u8]) -> bool {
    let is_tag = |word: &[u8]| word.eq_ignore_ascii_case(b"%MatrixMarket");
    words(line).next().is_some_and(|word| is_tag(word) || word.strip_prefix(b"%").is_some_and(is_tag))
}

fn parse_banner(line: &[u8]) -> Parsed<(Layout, Field, Symmetry)> {
    let line = line.to_ascii_lowercase();
    let [_, object, layout, field, symmetry] = words(&line).take(6).collect::<Vec<_>>()[..] else {
        return Err(format!("the banner must have five words, as in {EXAMPLE}"));
    };
    let unknown = |what, word, known| Err(format!("the {what} {} is not {known}", quote(word)));
    if object != b"matrix" {
        return unknown("object", object, "`matrix`");
    }
    let layout = match layout {
        b"coordinate" => Layout::Coordinate,
        b"array" => Layout::Array,
        _ => return unknown("format", layout, "`coordinate` or `array`"),
    };
    let field = match field {
        b"real" | b"double" => Field::Real,
        b"integer" | b"unsigned-integer" => Field::Integer,
        b"pattern" if layout == Layout::Array => return Err("an array cannot have a pattern field".into()),
        b"pattern" => Field::Pattern,
        b"complex" => Field::Complex,
        _ => return unknown("field", field, "`real`, `double`, `complex`, `integer` or `pattern`"),
    };
    let symmetry = match symmetry {
        b"general" => Symmetry::General,
        b"hermitian" if field == Field::Complex => Symmetry::Hermitian,
        b"symmetric" | b"hermitian" => Symmetry::Symmetric,
        b"skew-symmetric" => Symmetry::Skew,
        _ => return unknown("symmetry", symmetry, "`general`, `symmetric`, `skew-symmetric` or `hermitian`"),
    };
    Ok((layout, field, symmetry))
}

fn parse_size(
    banner_line: u64,
    (layout, field, symmetry): (Layout, Field, Symmetry),
    line: &[u8],
) -> Parsed<Header> {
    let expected = |form| Err(format!("expected the size line `{form}`, found {}", quote(line.trim_ascii())));
    let (rows, cols, entries) = match (layout, &words(line).take(4).collect::<Vec<_>>()[..]) {
        (Layout::Coordinate, &[rows, cols, entries]) => (rows, cols, Some(entries)),
        (Layout::Coordinate, _) => return expected("ROWS COLUMNS ENTRIES"),
        (Layout::Array, &[rows, cols]) => (rows, cols, None),
        (Layout::Array, _) => return expected("ROWS COLUMNS"),
    };
    let rows = parse_count(rows, "row count")?;
    let cols = parse_count(cols, "column count")?;
    if symmetry != Symmetry::General && rows != cols {
        let kind = if symmetry == Symmetry::Hermitian { "hermitian" } else { "symmetric or skew-symmetric" };
        return Err(format!("a {kind} matrix must be square, not {rows} x {cols}"));
    }
    let mut header =
        Header { banner_line, layout, field, symmetry, rows, cols, entries: 0, finite_only: false };
    header.entries = match entries {
        Some(entries) => parse_count(entries, "entry count")?,
        None => u64::try_from(header.cells_before(cols))
            .map_err(|_| format!("an array of {rows} x {cols} is too large"))?,
    };
    Ok(header)
}

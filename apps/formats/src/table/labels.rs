//! Columns that name or number the rows, and hold no values.

use super::cells::Separator;
use super::is_name;
use crate::error::{Parsed, quote};
use crate::number::{parse_count, parse_literal};

/// The label columns of a table with a header. The first row decides them, and every other must agree.
#[derive(Default)]
pub(super) struct Labels {
    /// The columns of text, from 0, each with its first cell, quoted.
    texts: Vec<(usize, String)>,
    /// What the first column must hold next, if it numbers the rows.
    next_number: Option<u64>,
}

impl Labels {
    /// Finds text in the first or last column of `row`, and row numbers in a first column without a name.
    pub(super) fn find(header: &[u8], row: &[u8], separator: Separator) -> Self {
        let (mut labels, width) = (Self::default(), separator.cells(row).count());
        if width < 2 || separator.cells(header).count() != width {
            return labels;
        }
        let cell = |line, column| separator.cells(line).nth(column).and_then(Result::ok).unwrap_or_default();
        for column in [0, width - 1] {
            if is_name(cell(row, column)) {
                labels.texts.push((column, quote(cell(row, column))));
            }
        }
        // The second is what pandas calls such a column after reading it as data.
        if matches!(cell(header, 0), b"" | b"Unnamed: 0") && !is_name(cell(row, 0)) {
            labels.next_number = Some(u64::from(cell(row, 0) == b"1"));
        }
        labels
    }

    /// Whether a cell is a label. Cells must come in order.
    #[inline]
    pub(super) fn take(&mut self, column: usize, cell: &[u8]) -> Parsed<bool> {
        if let (0, Some(next)) = (column, &mut self.next_number) {
            if parse_count(cell, "row") != Ok(*next) {
                return Err(
                    "the first column has no name, so it may be row labels: name it or remove it".into()
                );
            }
            *next += 1;
            return Ok(true);
        }
        match self.texts.iter().find(|&&(at, _)| at == column) {
            Some((_, first)) if parse_literal(cell).is_some() => Err(format!(
                "column {} has the number {}, but its first cell {first} is not a number",
                column + 1,
                quote(cell)
            )),
            found => Ok(found.is_some()),
        }
    }
}

/// Whether a line is like `,0,1,2`, which pandas writes for an index and columns that have no names.
pub(super) fn numbers_columns(line: &[u8], separator: Separator) -> bool {
    let mut cells = separator.cells(line);
    cells.next() == Some(Ok(&[]))
        && cells.next() == Some(Ok(b"0"))
        && cells
            .zip(1..)
            .all(|(cell, column)| cell.and_then(|cell| parse_count(cell, "column")) == Ok(column))
}

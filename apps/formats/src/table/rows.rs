//! The rows of a table, from the first row of numbers on.

use super::cells::{Separator, has_bare_comma};
use super::layout::{COLUMNS_HINT, Layout};
use super::totals::{self, Totals};
use super::{DecimalMark, Purpose, SEMICOLON_HINT, is_name};
use crate::error::{Parsed, quote};
use crate::id::parse_id;
use crate::number::require_finite;
use crate::share::reserve;

pub(super) struct Rows {
    pub(super) separator: Separator,
    pub(super) layout: Layout,
    purpose: Purpose,
    /// Nothing says that there are two columns, so a row such as `1,05` may be one number.
    may_be_one_column: bool,
    pub(super) mark: DecimalMark,
    pub(super) count: u64,
    /// The values of the last row.
    pub(super) values: Vec<f64>,
    /// The exact values of all rows, if they are ids.
    pub(super) ids: Vec<u64>,
    totals: Totals,
    /// The line and the label of a row of totals, which must be the last.
    pub(super) summary: Option<(u64, Vec<u8>)>,
    /// What the first cell must be next, for as long as it has counted the rows.
    pub(super) next_number: Option<u64>,
    /// Some value after the first row is written without a decimal mark.
    pub(super) has_bare_integer: bool,
}

impl Rows {
    pub(super) fn new(separator: Separator, layout: Layout, purpose: Purpose, is_width_sure: bool) -> Self {
        Self {
            separator,
            may_be_one_column: layout.width == 2 && !is_width_sure,
            layout,
            purpose,
            mark: DecimalMark::default(),
            count: 0,
            values: Vec::new(),
            ids: Vec::new(),
            totals: Totals::default(),
            summary: None,
            next_number: None,
            has_bare_integer: false,
        }
    }

    /// Reads a line into `values`, unless it is a row of totals. Says whether it did.
    pub(super) fn read(&mut self, number: u64, line: &[u8]) -> Parsed<bool> {
        if self.separator == Separator::Blanks && has_bare_comma(line) {
            // Under a row `1`, the row `2,5` may be ragged or have a decimal comma.
            let found = quote(line.trim_ascii());
            return Err(format!("{found} has a comma, unlike the first row: {SEMICOLON_HINT}"));
        }
        let mut cells = self.separator.split(line)?;
        let label = cells.iter().take(2).find(|cell| !cell.is_empty()).copied().unwrap_or_default();
        if totals::is_summary(label) {
            if !self.totals.are_in(&cells, &self.layout.values) {
                return Err(totals::doubt(label));
            }
            self.summary.get_or_insert((number, label.to_vec()));
            return Ok(false);
        }
        let found = cells.len();
        let width = self.layout.width;
        // Labels at the end may be empty.
        if found > width || found < width && self.layout.values.iter().any(|&column| column >= found) {
            return Err(format!("the row's length is {found}, but that of the rows above is {width}"));
        }
        cells.resize(width, b"");
        self.layout.check_labels(&cells)?;

        self.values.clear();
        for at in 0..self.layout.values.len() {
            let column = self.layout.values[at];
            self.add_value(number, column, cells[column])?;
        }
        if found < width && !line.trim_ascii_end().last().is_some_and(|&byte| self.separator.matches(byte)) {
            return Err(format!("the row's length is {found}, but that of the rows above is {width}"));
        }
        if self.may_be_one_column && is_one_number(line, self.separator) {
            let hint =
                if self.separator == Separator::Comma { SEMICOLON_HINT } else { "for one, remove the space" };
            let found = quote(line.trim_ascii());
            return Err(format!("{found} may be one number or two: for two, give --columns 1,2; {hint}"));
        }
        if cells[0].is_empty() {
            self.totals.check_unlabelled(&self.values)?;
        }
        self.totals.add(&self.values);
        let expected = if self.count == 0 { Some(u64::from(cells[0] == b"1")) } else { self.next_number };
        self.next_number =
            expected.filter(|next| cells[0] == next.to_string().as_bytes()).map(|next| next + 1);
        self.count += 1;
        Ok(true)
    }

    #[inline]
    fn add_value(&mut self, number: u64, column: usize, cell: &[u8]) -> Parsed<()> {
        if cell.is_empty() {
            let hint = if self.count == 0 && column == 0 {
                ": if the line is a header, give --header yes"
            } else {
                ""
            };
            return Err(format!("column {} is empty{hint}", column + 1));
        }
        if self.purpose == Purpose::Ids {
            if self.count > 0 && !self.values.is_empty() {
                return Err(format!(
                    "ids must be in one row or one column, but there are several of each: {COLUMNS_HINT}"
                ));
            }
            reserve(&mut self.ids, 1)?;
            self.ids.push(parse_id(cell, "id")?);
        }
        let value = self.mark.parse(cell, self.separator, number).map_err(|cause| match self.count {
            0 if column > 0 && is_name(cell) => {
                format!("{cause}: labels must be the first or last column, under a header of names, or {COLUMNS_HINT}")
            }
            0 if self.layout.width > 1 => format!("{cause}: correct it, or {COLUMNS_HINT}"),
            _ => cause,
        })?;
        if self.purpose == Purpose::Points {
            require_finite(value, cell)?;
        }
        self.has_bare_integer |=
            self.count > 0 && !self.has_bare_integer && cell.iter().all(|byte| b"-0123456789".contains(byte));
        reserve(&mut self.values, 1)?;
        self.values.push(value);
        Ok(())
    }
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

//! Telling decimal commas from thousands separators.

use super::cells::Separator;
use crate::error::{Parsed, quote};
use crate::number::parse_real;

/// What a table's numbers have shown of their decimal mark.
#[derive(Default)]
pub(crate) struct DecimalMark {
    /// The mark, and the first line that has it.
    seen: Option<(u8, u64)>,
    /// Whether some comma cannot be a thousands separator.
    proven: bool,
    /// The first cell whose comma could be one, quoted, and its line.
    doubtful: Option<(u64, String)>,
}

impl DecimalMark {
    /// Reads a cell of line `line`, with either mark, provided that the whole table keeps to it.
    pub(crate) fn parse(&mut self, cell: &[u8], separator: Separator, line: u64) -> Parsed<f64> {
        let Some(at) = cell.iter().position(|byte| b".,".contains(byte)) else { return parse_real(cell) };
        let value = if cell[at] == b'.' {
            parse_real(cell)?
        } else {
            if separator == Separator::Semicolon || !could_be_thousands(&cell[..at], &cell[at + 1..]) {
                self.proven = true;
            } else {
                self.doubtful.get_or_insert_with(|| (line, quote(cell)));
            }
            let mut with_point = cell.to_vec();
            with_point[at] = b'.';
            // The second attempt fails too, and quotes the cell as it is written.
            parse_real(&with_point).or_else(|_| parse_real(cell))?
        };
        match *self.seen.get_or_insert((cell[at], line)) {
            (mark, _) if mark == cell[at] => Ok(value),
            (mark, first) => Err(format!(
                "{} is ambiguous, as line {first} has the decimal mark `{}`: remove thousands separators",
                quote(cell),
                char::from(mark),
            )),
        }
    }

    /// At the end of a table: the line and cause, if all its commas could be thousands separators.
    pub(crate) fn doubt(&self) -> Option<(u64, String)> {
        let (line, cell) = self.doubtful.as_ref().filter(|_| !self.proven)?;
        Some((
            *line,
            format!("the comma in {cell} may mark decimals or thousands: use a point, or remove it"),
        ))
    }
}

fn could_be_thousands(before: &[u8], after: &[u8]) -> bool {
    let before = before.strip_prefix(b"-").or(before.strip_prefix(b"+")).unwrap_or(before);
    matches!(before, [b'1'..=b'9', ..]) && before.len() <= 3 && after.len() == 3
}

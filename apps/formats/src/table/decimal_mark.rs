//! Telling decimal marks from thousands separators.

use super::cells::Separator;
use crate::error::{Parsed, quote};
use crate::number::parse_real;

/// What a table's numbers have shown of their decimal mark.
#[derive(Default)]
pub(crate) struct DecimalMark {
    /// The mark, and the first line that has it.
    seen: Option<(u8, u64)>,
    /// Whether some mark cannot be a thousands separator.
    proven: bool,
    /// The first cell whose mark could be one, quoted, and its line.
    doubtful: Option<(u64, String)>,
}

impl DecimalMark {
    /// Reads a cell of line `line`, with either mark, provided that the whole table keeps to it.
    pub(crate) fn parse(&mut self, cell: &[u8], separator: Separator, line: u64) -> Parsed<f64> {
        let Some(at) = cell.iter().position(|byte| b".,".contains(byte)) else { return parse_real(cell) };
        // Where semicolons separate, commas mark decimals and points may group thousands. Elsewhere it is the reverse.
        let is_usual = (cell[at] == b',') == (separator == Separator::Semicolon);
        if is_usual || !could_be_thousands(&cell[..at], &cell[at + 1..]) {
            self.proven = true;
        } else {
            self.doubtful.get_or_insert_with(|| (line, quote(cell)));
        }
        let value = if cell[at] == b'.' {
            parse_real(cell)?
        } else {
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
        self.doubt_of(b',', "comma", "point")
    }

    /// As [`Self::doubt`], for points between semicolons.
    pub(super) fn doubt_of_points(&self) -> Option<(u64, String)> {
        self.doubt_of(b'.', "point", "comma")
    }

    fn doubt_of(&self, mark: u8, name: &str, other: &str) -> Option<(u64, String)> {
        let is_in_doubt = !self.proven && self.seen.is_some_and(|(seen, _)| seen == mark);
        let (line, cell) = self.doubtful.as_ref().filter(|_| is_in_doubt)?;
        Some((
            *line,
            format!("the {name} in {cell} may mark decimals or thousands: use a {other}, or remove it"),
        ))
    }
}

fn could_be_thousands(before: &[u8], after: &[u8]) -> bool {
    let before = before.strip_prefix(b"-").or(before.strip_prefix(b"+")).unwrap_or(before);
    matches!(before, [b'1'..=b'9', ..])
        && before.len() <= 3
        && after.len() == 3
        && after.iter().all(u8::is_ascii_digit)
}

//! Data lines.
//!
//! [`quick_line`] reads the usual spelling in one pass and declines all else. [`careful_line`] defines what
//! is valid, and words the errors.

use std::path::Path;

use memchr::memchr;

use super::Entry;
use super::header::{Field, Header, Layout, Symmetry, words};
use super::position::{Position, is_data};
use crate::error::{Error, OUT_OF_MEMORY, Parsed, Result, quote};
use crate::number::{parse_count, parse_real, require_finite};

/// Parses whole lines that begin at `start`, and expands symmetry. `entries` is an empty buffer to fill.
pub(super) fn parse(
    path: &Path,
    header: &Header,
    mut text: &[u8],
    start: Position,
    mut entries: Vec<Entry>,
) -> Result<Vec<Entry>> {
    let is_array = header.layout == Layout::Array;
    let mut remaining = header.entries.saturating_sub(start.entry);
    let mut cell = if is_array && remaining > 0 { header.cell(start.entry) } else { (0, 0) };
    for line in start.line.. {
        if text.is_empty() {
            break;
        }
        let fail = |cause| Error::at_line(path, line, cause);
        let entry = match quick_line(header, text, cell) {
            Some((entry, rest)) if remaining > 0 => {
                text = rest;
                entry
            }
            _ => {
                let content = &text[..memchr(b'\n', text).unwrap_or(text.len())];
                text = text.get(content.len() + 1..).unwrap_or_default();
                if !is_data(content) {
                    continue;
                }
                if remaining == 0 {
                    return Err(fail(format!("more entries than the {} declared", header.entries)));
                }
                careful_line(header, content, cell).map_err(fail)?
            }
        };
        remaining -= 1;

        if entries.capacity() - entries.len() < 2 {
            // A first guess of 16 bytes a line spares most tasks any regrowth.
            entries.try_reserve(2 + text.len() / 16).map_err(|_| Error::new(path, OUT_OF_MEMORY))?;
        }
        entries.push(entry);
        let Entry { row, col, value } = entry;
        match header.symmetry {
            Symmetry::Symmetric if row != col => entries.push(Entry { row: col, col: row, value }),
            Symmetry::Skew if row != col => entries.push(Entry { row: col, col: row, value: -value }),
            Symmetry::Skew if value != 0.0 => {
                return Err(fail(format!(
                    "the diagonal of a skew-symmetric matrix must be 0, not {value:?}"
                )));
            }
            _ => {}
        }
        if is_array {
            cell = if row + 1 < header.rows { (row + 1, col) } else { (header.first_row(col + 1), col + 1) };
        }
    }
    Ok(entries)
}

/// Reads a plainly written, valid line from the front of `text`. An array's entry belongs at `cell`.
#[inline]
fn quick_line<'a>(header: &Header, text: &'a [u8], cell: (u64, u64)) -> Option<(Entry, &'a [u8])> {
    let (mut row, mut col) = cell;
    let (mut value, mut text) = (1.0, skip_spaces(text));
    if header.layout == Layout::Coordinate {
        (row, text) = quick_index(text, header.rows)?;
        (col, text) = quick_index(text, header.cols)?;
    }
    if header.field != Field::Pattern {
        let length;
        (value, length) = fast_float2::parse_partial::<f64, _>(text).ok()?;
        if !value.is_finite() || (header.field == Field::Integer && value != value as i64 as f64) {
            return None;
        }
        text = skip_spaces(&text[length..]);
    }
    Some((Entry { row, col, value }, text.strip_prefix(b"\n")?))
}

/// Reads an index from 1 to `bound` and the spaces after it, and makes it count from 0.
#[inline(always)]
fn quick_index(text: &[u8], bound: u64) -> Option<(u64, &[u8])> {
    let (mut index, mut length) = leading_digits(*text.first_chunk()?)?;
    while let Some(digit @ b'0'..=b'9') = text.get(length) {
        index = index.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
        length += 1;
    }
    let ends = matches!(text.get(length)?, b' ' | b'\t' | b'\n');
    (ends && (1..=bound).contains(&index)).then(|| (index - 1, skip_spaces(&text[length..])))
}

/// The value and count of the digits that `bytes` start with, without a branch for each.
#[inline(always)]
fn leading_digits(bytes: [u8; 8]) -> Option<(u64, usize)> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = u64::from_le_bytes(bytes) ^ (EACH * b'0' as u64);
    // Adding 118 sets the top bit of a byte above 9. A carry spoils only bytes after the first such one.
    let others = (digits.wrapping_add(EACH * 118) | digits) & (EACH * 0x80);
    let count = others.trailing_zeros() / 8;
    // The shift drops what follows the digits. Then neighbours merge into pairs, fours and eights.
    let digits = digits.checked_shl(64 - 8 * count)?;
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

#[inline]
fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

#[cold]
fn careful_line(header: &Header, line: &[u8], (mut row, mut col): (u64, u64)) -> Parsed<Entry> {
    let malformed = || {
        let form = match (header.layout, header.field) {
            (Layout::Array, _) => "one value",
            (Layout::Coordinate, Field::Pattern) => "`ROW COLUMN` in a pattern file",
            (Layout::Coordinate, _) => "`ROW COLUMN VALUE`",
        };
        format!("expected {form}, found {}", quote(line.trim_ascii()))
    };
    let mut words = words(line);
    let mut word = || words.next().ok_or_else(malformed);
    if header.layout == Layout::Coordinate {
        row = careful_index(word()?, "row index", header.rows)?;
        col = careful_index(word()?, "column index", header.cols)?;
    }
    let mut value = 1.0;
    if header.field != Field::Pattern {
        let word = word()?;
        value = parse_real(word)?;
        if header.finite_only {
            require_finite(value, word)?;
        }
        if header.field == Field::Integer && value.fract() != 0.0 {
            return Err(format!("{} is not a whole number, but the banner says `integer`", quote(word)));
        }
    }
    match words.next() {
        None => Ok(Entry { row, col, value }),
        Some(_) => Err(malformed()),
    }
}

fn careful_index(word: &[u8], what: &str, bound: u64) -> Parsed<u64> {
    match parse_count(word, what)? {
        0 => Err(format!("the {what} is 0, but Matrix Market indices start at 1")),
        index if index > bound => Err(format!("the {what} {index} is beyond the declared size of {bound}")),
        index => Ok(index - 1),
    }
}

//! Data lines.
//!
//! [`quick_line`] reads the usual spelling in one pass and declines all else. [`careful_line`] defines what
//! is valid, and words the errors.

use std::path::Path;

use super::header::{Field, Header, Layout, Symmetry, is_data, words};
use crate::entry::MatrixEntry;
use crate::error::{Error, Parsed, Result, quote};
use crate::host_memory::reserve;
use crate::lines::{skip_spaces, take_line};
use crate::number::{parse_count, parse_real, quick_count, require_finite};
use crate::position::Position;
use crate::scalar::Scalar;

/// Where an entry comes from. A mirror image has the origin of its entry.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// How many data lines come before it.
    pub(crate) number: u64,
    pub(crate) line: &'a [u8],
    pub(crate) is_image: bool,
}

/// Parses whole lines that begin at `start`, expands symmetry, and appends what `convert` makes of each entry.
/// Returns whether the lines list entries below the diagonal, and whether above.
pub(super) fn parse<E: MatrixEntry, T>(
    path: &Path,
    header: &Header,
    mut text: &[u8],
    start: Position,
    convert: impl Fn(E, Origin<'_>) -> Parsed<Option<T>>,
    items: &mut Vec<T>,
) -> Result<[bool; 2]> {
    let is_array = header.layout == Layout::Array;
    let mut remaining = header.entries.saturating_sub(start.entry);
    let mut cell = if is_array && remaining > 0 { header.cell(start.entry) } else { (0, 0) };
    let mut sides = [false; 2];
    for line in start.line.. {
        if text.is_empty() {
            break;
        }
        let fail = |cause| Error::at_line(path, line, cause);
        let before = text;
        let entry: E = match quick_line(header, text, cell) {
            Some((entry, rest)) if remaining > 0 => {
                text = rest;
                entry
            }
            _ => {
                let content = take_line(&mut text);
                if !is_data(content) {
                    continue;
                }
                if remaining == 0 {
                    return Err(fail(format!("more entries than the {} declared", header.entries)));
                }
                careful_line(header, content, cell).map_err(fail)?
            }
        };
        let number = header.entries - remaining;
        let line = &before[..before.len() - text.len()];
        remaining -= 1;

        if items.capacity() - items.len() < 2 {
            // A first guess of 16 bytes a line spares most tasks any regrowth.
            reserve(items, 2 + text.len() / 16).map_err(|cause| Error::new(path, cause))?;
        }
        let mut push = |entry, is_image| {
            if let Some(item) = convert(entry, Origin { number, line, is_image }).map_err(fail)? {
                items.push(item);
            }
            Ok(())
        };
        push(entry, false)?;
        let [row, column] = entry.position();
        if header.symmetry != Symmetry::General {
            if row == column {
                check_diagonal(header, entry.value().parts()).map_err(fail)?;
            } else {
                push(E::new([column, row], mirror(header.symmetry, entry.value())), true)?;
            }
        }
        sides[0] |= row > column;
        sides[1] |= row < column;
        if is_array {
            cell = if row + 1 < header.rows {
                (row + 1, column)
            } else {
                (header.first_row(column + 1), column + 1)
            };
        }
    }
    Ok(sides)
}

/// The value on the other side of the diagonal.
#[inline(always)]
fn mirror<V: Scalar>(symmetry: Symmetry, value: V) -> V {
    let [real, imaginary] = value.parts();
    // Subtracting keeps an imaginary part of 0 from becoming -0.
    match symmetry {
        Symmetry::General | Symmetry::Symmetric => value,
        Symmetry::Skew => V::from_parts([-real, 0.0 - imaginary]),
        Symmetry::Hermitian => V::from_parts([real, 0.0 - imaginary]),
    }
}

/// Refuses a value on the diagonal that is not its own mirror image.
#[inline]
fn check_diagonal(header: &Header, [real, imaginary]: [f64; 2]) -> Parsed<()> {
    let shown = || {
        if header.field == Field::Complex { format!("{real:?}{imaginary:+?}i") } else { format!("{real:?}") }
    };
    match header.symmetry {
        Symmetry::Skew if real != 0.0 || imaginary != 0.0 => {
            Err(format!("the diagonal of a skew-symmetric matrix must be 0, not {}", shown()))
        }
        Symmetry::Hermitian if imaginary != 0.0 => {
            Err(format!("the diagonal of a hermitian matrix must be real, not {}", shown()))
        }
        _ => Ok(()),
    }
}

/// Reads a plainly written, valid line from the front of `text`. An array's entry belongs at `cell`.
#[inline(always)]
fn quick_line<'a, E: MatrixEntry>(
    header: &Header,
    text: &'a [u8],
    cell: (u64, u64),
) -> Option<(E, &'a [u8])> {
    let (mut row, mut column) = cell;
    let mut value = 1.0;
    let mut imaginary = 0.0;
    let mut text = skip_spaces(text);
    if header.layout == Layout::Coordinate {
        (row, text) = quick_index(text, header.rows)?;
        (column, text) = quick_index(text, header.cols)?;
    }
    if header.field != Field::Pattern {
        let length;
        (value, length) = fast_float2::parse_partial::<f64, _>(text).ok()?;
        if !value.is_finite() || (header.field == Field::Integer && value != value as i64 as f64) {
            return None;
        }
        text = &text[length..];
        if E::Value::IS_COMPLEX && header.field == Field::Complex {
            (imaginary, text) = quick_imaginary(text)?;
        }
        text = skip_spaces(text);
    }
    Some((E::new([row, column], Scalar::from_parts([value, imaginary])), text.strip_prefix(b"\n")?))
}

/// Reads the spaces after a real part, of which there must be some, and a finite imaginary part.
#[inline(always)]
fn quick_imaginary(text: &[u8]) -> Option<(f64, &[u8])> {
    let number = skip_spaces(text);
    let (value, length) = fast_float2::parse_partial::<f64, _>(number).ok()?;
    (number.len() < text.len() && value.is_finite()).then(|| (value, &number[length..]))
}

/// Reads an index from 1 to `bound` and the spaces after it, and makes it count from 0.
#[inline(always)]
fn quick_index(text: &[u8], bound: u64) -> Option<(u64, &[u8])> {
    let (index, rest) = quick_count(text)?;
    let ends = matches!(rest.first()?, b' ' | b'\t' | b'\n');
    (ends && (1..=bound).contains(&index)).then(|| (index - 1, skip_spaces(rest)))
}

#[cold]
fn careful_line<E: MatrixEntry>(
    header: &Header,
    line: &[u8],
    (mut row, mut column): (u64, u64),
) -> Parsed<E> {
    let malformed = || {
        let form = match (header.layout, header.field) {
            (Layout::Array, Field::Complex) => "`REAL IMAGINARY`",
            (Layout::Coordinate, Field::Complex) => "`ROW COLUMN REAL IMAGINARY`",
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
        column = careful_index(word()?, "column index", header.cols)?;
    }
    let parts = match header.field {
        Field::Pattern => [1.0, 0.0],
        Field::Real | Field::Integer => [careful_number(header, word()?)?, 0.0],
        Field::Complex => [careful_number(header, word()?)?, careful_number(header, word()?)?],
    };
    match words.next() {
        None => Ok(E::new([row, column], Scalar::from_parts(parts))),
        Some(_) => Err(malformed()),
    }
}

fn careful_number(header: &Header, word: &[u8]) -> Parsed<f64> {
    let value = parse_real(word)?;
    if header.finite_only {
        require_finite(value, word)?;
    }
    if header.field == Field::Integer && value.fract() != 0.0 {
        return Err(format!("{} is not a whole number, but the banner says `integer`", quote(word)));
    }
    Ok(value)
}

fn careful_index(word: &[u8], what: &str, bound: u64) -> Parsed<u64> {
    match parse_count(word, what)? {
        0 => Err(format!("the {what} is 0, but Matrix Market indices start at 1")),
        index if index > bound => Err(format!("the {what} {index} is beyond the declared size of {bound}")),
        index => Ok(index - 1),
    }
}

//! Cutting a line into cells.

use std::iter;

use memchr::memchr;

use crate::error::{Parsed, quote};

/// What spreadsheets write for a failed formula. As comments, these would drop a value unnoticed.
const FORMULA_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Separator {
    Semicolon,
    Tab,
    Bar,
    Comma,
    /// Any run of white space.
    Blanks,
}

impl Separator {
    /// The separator that a spreadsheet's `sep=;` line names.
    pub(crate) fn declared_by(line: &[u8]) -> Option<Self> {
        let (key, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
        // A spreadsheet that saves the line again may quote it and pad it.
        let (&separator, padding) = rest.split_first().filter(|_| key.eq_ignore_ascii_case(b"sep="))?;
        match separator {
            _ if !is_blank(padding.strip_prefix(b"\"").unwrap_or(padding)) => None,
            b';' => Some(Self::Semicolon),
            b'\t' => Some(Self::Tab),
            b'|' => Some(Self::Bar),
            b',' => Some(Self::Comma),
            _ => None,
        }
    }

    /// The separator of a row. Commas yield to the others, between which they are decimal marks.
    pub(crate) fn detect(line: &[u8]) -> Self {
        let line = line.trim_ascii();
        let has = |separator| unquoted(line).any(|(_, byte)| byte == separator);
        let has_pair = |pair: &[u8]| line.windows(2).any(|bytes| bytes == pair);
        let tab_is_padding =
            || if has(b',') { has_pair(b",\t") } else { has_pair(b" \t") || has_pair(b"\t ") };
        if has(b';') {
            Self::Semicolon
        } else if has(b'\t') && !tab_is_padding() {
            Self::Tab
        } else if has(b'|') {
            Self::Bar
        } else if has(b',') {
            Self::Comma
        } else {
            Self::Blanks
        }
    }

    #[inline]
    pub(crate) fn matches(self, byte: u8) -> bool {
        match self {
            Self::Semicolon => byte == b';',
            Self::Tab => byte == b'\t',
            Self::Bar => byte == b'|',
            Self::Comma => byte == b',',
            Self::Blanks => byte.is_ascii_whitespace(),
        }
    }

    /// The cells of a line, without padding or quotes. Separators at the end of the line add none.
    pub(crate) fn cells(self, line: &[u8]) -> impl Iterator<Item = Parsed<&[u8]>> {
        let last = line.iter().rposition(|&byte| !self.matches(byte) && !byte.is_ascii_whitespace());
        let mut rest = last.map(|last| &line[..=last]);
        iter::from_fn(move || {
            let text = if self == Self::Blanks { rest?.trim_ascii_start() } else { rest? };
            let end = unquoted(text).find(|&(_, byte)| self.matches(byte)).map(|(at, _)| at);
            rest = end.map(|end| &text[end + 1..]);
            Some(match text[..end.unwrap_or(text.len())].trim_ascii() {
                [b'"', inner @ .., b'"'] => Ok(inner.trim_ascii()),
                cell @ [b'"', ..] => Err(format!("the cell {} does not end with a quote", quote(cell))),
                cell => Ok(cell),
            })
        })
    }
}

/// The bytes outside double quotes, with their positions.
fn unquoted(line: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut quoted = false;
    line.iter().copied().enumerate().filter(move |&(_, byte)| {
        quoted ^= byte == b'"';
        !quoted
    })
}

/// Whether a line has a comma outside quotes.
pub(super) fn has_bare_comma(line: &[u8]) -> bool {
    memchr(b',', line).is_some() && unquoted(line).any(|(_, byte)| byte == b',')
}

/// Removes a comment: a `#` at the start of the line or after white space, and all that follows.
pub(crate) fn strip_comment(line: &[u8]) -> &[u8] {
    if memchr(b'#', line).is_none() {
        return line;
    }
    let starts_comment = |&(at, byte): &(usize, u8)| {
        byte == b'#'
            && line[..at].last().is_none_or(u8::is_ascii_whitespace)
            && !is_formula_error(&line[at..])
    };
    unquoted(line).find(starts_comment).map_or(line, |(at, _)| &line[..at])
}

/// Whether `text` starts with what a spreadsheet writes for a failed formula.
pub(crate) fn is_formula_error(text: &[u8]) -> bool {
    FORMULA_ERRORS.iter().any(|error| text.starts_with(error.as_bytes()))
}

/// Whether a line has nothing but separators, as a spreadsheet's empty row does.
pub(super) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| byte.is_ascii_whitespace() || b",;|".contains(byte))
}

//! Decimal numbers in text.

use std::num::{IntErrorKind, ParseIntError};

use crate::error::{Parsed, quote};

/// Reads a real number, correctly rounded: `+1`, `-.25`, `5.`, `2.5e-2`, `2.5D-02`, `inf`, `nan`.
pub(crate) fn parse_real(word: &[u8]) -> Parsed<f64> {
    match parse_literal(word) {
        Some(value) if value.is_infinite() && word.iter().any(u8::is_ascii_digit) => {
            Err(format!("{} is too large for a 64-bit float", quote(word)))
        }
        Some(value) => Ok(value),
        None if word.contains(&b',') => {
            Err(format!("{} is not a number: use a decimal point, and no commas", quote(word)))
        }
        None => Err(format!("{} is not a number", quote(word))),
    }
}

/// Refuses a NaN or an infinity, which was spelled `word`.
pub(crate) fn require_finite(value: f64, word: &[u8]) -> Parsed<()> {
    if value.is_finite() { Ok(()) } else { Err(format!("{} is not a finite number", quote(word))) }
}

/// Reads anything that is spelled as a real number; what overflows is infinite.
pub(crate) fn parse_literal(word: &[u8]) -> Option<f64> {
    let (value, length) = fast_float2::parse_partial(word).ok()?;
    match word.get(length) {
        None => Some(value),
        Some(b'd' | b'D') => fast_float2::parse([&word[..length], b"e", &word[length + 1..]].concat()).ok(),
        Some(_) => None,
    }
}

/// Reads a whole number that is not negative. `what` names it in a message.
pub(crate) fn parse_count(word: &[u8], what: &str) -> Parsed<u64> {
    String::from_utf8_lossy(word).parse().map_err(|error: ParseIntError| {
        let fault = match word {
            _ if *error.kind() == IntErrorKind::PosOverflow => "is too large",
            [b'-', b'0'..=b'9', ..] => "is negative",
            _ => "is not a whole number",
        };
        format!("the {what} {} {fault}", quote(word))
    })
}

//! The words, numbers and signs of a formula.

use num_complex::Complex;
use wakeline_core::{Error, Result};

use crate::Expr;

/// The signs of two characters come first.
const SIGNS: [&str; 24] = [
    "**", "//", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "@", "&", "|", "^", "~", "<", ">", "(", ")",
    "[", "]", ",", "=",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    Integer(i128),
    Float(f64),
    Imaginary(f64),
    Sign(&'a str),
    End,
}

impl Token<'_> {
    pub(super) fn number(self) -> Option<Expr> {
        match self {
            Self::Integer(value) => Some(Expr::integer(value)),
            Self::Float(value) => Some(value.into()),
            Self::Imaginary(value) => Some(Complex::new(0.0, value).into()),
            _ => None,
        }
    }
}

/// An error that shows the text around a byte of it.
pub(super) fn error_at(text: &str, at: usize, cause: impl std::fmt::Display) -> Error {
    const AROUND: usize = 60;
    let column = text[..at].chars().count();
    let plain = |c: char| if c.is_control() { ' ' } else { c };
    let shown: String = text
        .chars()
        .skip(column.saturating_sub(AROUND))
        .take(column.min(AROUND) + AROUND)
        .map(plain)
        .collect();
    Error::InvalidArgument(format!(
        "column {}: {cause}\n  {shown}\n  {:>width$}",
        column + 1,
        "^",
        width = column.min(AROUND) + 1
    ))
}

/// Each with its bytes in the text, and then the end.
pub(super) fn split(text: &str) -> Result<Vec<(Token<'_>, std::ops::Range<usize>)>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let (token, len) = if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit())
        {
            let mut before = ' ';
            let len = rest
                .find(|c| {
                    !(matches!((std::mem::replace(&mut before, c), c), ('e' | 'E', '+' | '-') | (_, '.'))
                        || is_in_word(c))
                })
                .unwrap_or(rest.len());
            (
                number(&rest[..len].replace('_', ""))
                    .ok_or_else(|| error_at(text, at, "this is not a number"))?,
                len,
            )
        } else if is_in_word(first) {
            let len = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
            (Token::Name(&rest[..len]), len)
        } else {
            let sign = SIGNS.into_iter().chain(["...", ".", ":"]).find(|sign| rest.starts_with(sign));
            let sign = sign.ok_or_else(|| {
                error_at(text, at, format_args!("unexpected character `{}`", first.escape_debug()))
            })?;
            (Token::Sign(sign), sign.len())
        };
        tokens.push((token, at..at + len));
        rest = rest[len..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn number(text: &str) -> Option<Token<'static>> {
    match text.strip_suffix(['j', 'J']) {
        Some(imaginary) => imaginary.parse().ok().map(Token::Imaginary),
        None => text.parse().map(Token::Integer).or_else(|_| text.parse().map(Token::Float)).ok(),
    }
}

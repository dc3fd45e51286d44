//! The words, numbers and signs of a formula.

use std::ops::Range;

use num_complex::Complex;
use wakeline_core::{Error, Result};

use crate::Expr;

/// A sign comes before those that it starts with.
const SIGNS: [&str; 30] = [
    "...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "@", "&", "|", "^", "~",
    "<", ">", "(", ")", "[", "]", ",", "=", ".", ":", ";",
];
/// The operators that can stand before the `=` of an assignment.
const UPDATES: [&str; 13] = ["**", "//", "<<", ">>", "+", "-", "*", "/", "%", "@", "&", "|", "^"];

pub(super) type Tokens<'a> = Vec<(Token<'a>, Range<usize>)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    Integer(i128),
    Float(f64),
    Imaginary(f64),
    Sign(&'a str),
    /// An operator with `=` after it.
    Update(&'a str),
    /// What stands between quotes.
    Text(&'a str),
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
    let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line =
        if start > 0 { format!("line {}, ", text[..at].matches('\n').count() + 1) } else { String::new() };
    let at = at - start;
    let text = text[start..].lines().next().unwrap_or_default();
    let at = at.min(text.len());
    let column = text[..at].chars().count();
    let plain = |c: char| if c.is_control() { ' ' } else { c };
    let shown: String = text
        .chars()
        .skip(column.saturating_sub(AROUND))
        .take(column.min(AROUND) + AROUND)
        .map(plain)
        .collect();
    Error::InvalidArgument(format!(
        "{line}column {}: {cause}\n  {shown}\n  {:>width$}",
        column + 1,
        "^",
        width = column.min(AROUND) + 1
    ))
}

/// Each with its bytes in the text, and then the end.
pub(super) fn split(text: &str) -> Result<Tokens<'_>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        if first == '#' {
            rest = rest[rest.find('\n').unwrap_or(rest.len())..].trim_start();
            continue;
        }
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
        } else if matches!(first, '\'' | '"') {
            let len = rest[1..].find(first).ok_or_else(|| error_at(text, at, "this quote is not closed"))?;
            (Token::Text(&rest[1..=len]), len + 2)
        } else if let Some(sign) = UPDATES
            .into_iter()
            .find(|sign| rest.strip_prefix(sign).is_some_and(|after| after.starts_with('=')))
        {
            (Token::Update(sign), sign.len() + 1)
        } else {
            let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
            let sign = sign.ok_or_else(|| {
                error_at(text, at, format_args!("unexpected character `{}`", first.escape_debug()))
            })?;
            (Token::Sign(sign), sign.len())
        };
        tokens.push((token, at..at + len));
        rest = rest[len..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(end_statements(text, tokens))
}

/// Puts a `;` where a line ends an assignment or a call of `add.at`. Within brackets, after an operator, or in any other expression, the next line goes on.
fn end_statements<'a>(text: &str, tokens: Tokens<'a>) -> Tokens<'a> {
    let mut ended = Tokens::new();
    let mut depth = 0usize;
    let mut is_statement = false;
    for (token, bytes) in tokens {
        if let Some((before, earlier)) = ended.last()
            && is_statement
            && depth == 0
            && text[earlier.end..bytes.start].contains('\n')
            && (matches!(before, Token::Sign(")" | "]"))
                || !matches!(before, Token::Sign(_) | Token::Update(_)))
        {
            ended.push((Token::Sign(";"), earlier.end..earlier.end));
            is_statement = false;
        }
        match token {
            Token::Sign("(" | "[") => depth += 1,
            Token::Sign(")" | "]") => depth = depth.saturating_sub(1),
            Token::Sign("=") | Token::Update(_) if depth == 0 => is_statement = true,
            Token::Name("at") if matches!(ended.last(), Some((Token::Sign("."), _))) => is_statement = true,
            Token::Sign(";") => is_statement = false,
            _ => {}
        }
        ended.push((token, bytes));
    }
    ended
}

fn number(text: &str) -> Option<Token<'static>> {
    match text.strip_suffix(['j', 'J']) {
        Some(imaginary) => imaginary.parse().ok().map(Token::Imaginary),
        None => text.parse().map(Token::Integer).or_else(|_| text.parse().map(Token::Float)).ok(),
    }
}

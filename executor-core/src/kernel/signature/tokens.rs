//! Splits C into lines of tokens, and finds the brackets and commas among them.

use std::borrow::Cow;

/// A word, a number, a quoted literal or an operator. Only `##` makes one that is not part of the source.
pub(super) type Token<'a> = Cow<'a, str>;

/// Stands for text that depends on something that only the compiler knows. No source has it as one token.
pub(super) const UNKNOWN: &str = "<unknown>";

const OPERATORS: [&str; 10] = ["...", "##", "&&", "||", "==", "!=", "<=", ">=", "<<", ">>"];

pub(super) fn join_continued_lines(text: &str) -> String {
    text.replace("\\\r\n", "").replace("\\\n", "")
}

/// The tokens of each line, without comments. A line goes on past a comment that has line breaks in it.
pub(super) fn lines(mut text: &str) -> Vec<Vec<&str>> {
    let mut lines = Vec::new();
    let mut line = Vec::new();
    while let Some(first) = text.chars().next() {
        if first == '\n' {
            lines.push(std::mem::take(&mut line));
            text = &text[1..];
        } else if first.is_whitespace() || first == '\u{feff}' {
            text = &text[first.len_utf8()..];
        } else if text.starts_with("//") {
            text = &text[text.find('\n').unwrap_or(text.len())..];
        } else if let Some(comment) = text.strip_prefix("/*") {
            text = comment.split_once("*/").map_or("", |(_, after)| after);
        } else {
            let (token, after) = text.split_at(token_len(text, first));
            line.push(token);
            text = after;
        }
    }
    lines.push(line);
    lines
}

fn token_len(text: &str, first: char) -> usize {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    if is_in_word(first) {
        return text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    }
    if first == '"' || first == '\'' {
        return quoted_len(text, first);
    }
    OPERATORS
        .iter()
        .find(|&operator| text.starts_with(operator))
        .map_or(first.len_utf8(), |found| found.len())
}

/// A literal that is never closed ends with its line.
fn quoted_len(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == '\n' {
            return at;
        }
        if c == quote && !is_escaped {
            return at + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

pub(super) fn is_identifier(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

/// The position of the first `wanted` that is outside any brackets that open within `tokens`.
pub(super) fn find_outside_brackets(tokens: &[Token<'_>], wanted: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (at, token) in tokens.iter().enumerate() {
        match &**token {
            token if depth == 0 && token == wanted => return Some(at),
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// For tokens that start with a bracket, those within it and those after its partner.
pub(super) fn bracketed<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let (open, rest) = tokens.split_first()?;
    let close = match &**open {
        "(" => ")",
        "[" => "]",
        "{" => "}",
        _ => return None,
    };
    let end = find_outside_brackets(rest, close)?;
    Some((&rest[..end], &rest[end + 1..]))
}

/// The items of a list, of which there is at least one.
pub(super) fn split_at_commas<'t, 'a>(mut tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut items = Vec::new();
    while let Some(comma) = find_outside_brackets(tokens, ",") {
        items.push(&tokens[..comma]);
        tokens = &tokens[comma + 1..];
    }
    items.push(tokens);
    items
}

//! Follows the directives of a source.
//!
//! A condition such as `__CUDA_ARCH__ >= 800` is one that only the compiler can decide. Every branch that it might take is
//! then kept, between [`UNKNOWN`] tokens, and the macros that those branches define become unknown.

use super::condition;
use super::macros::Macros;
use super::tokens::{self, Token, UNKNOWN};

/// An open `#if`. In both fields, `None` means that only the compiler knows.
struct Conditional {
    /// Whether the lines of the current branch are compiled.
    is_active: Option<bool>,
    /// Whether a later branch can still be chosen.
    is_open: Option<bool>,
}

/// The tokens that the compiler would see. The result is `None` if the text includes a file, or is malformed.
pub(super) fn run(text: &str) -> Option<Vec<Token<'_>>> {
    let mut macros = Macros::default();
    let mut conditionals: Vec<Conditional> = Vec::new();
    let mut expanded = Vec::new();
    // Lines wait here until a macro changes, since a call can span several.
    let mut pending: Vec<Token<'_>> = Vec::new();

    for line in tokens::lines(text) {
        let is_active = conditionals.last().map_or(Some(true), |innermost| innermost.is_active);
        match line[..] {
            [
                "#",
                directive @ ("if" | "ifdef" | "ifndef" | "elif" | "elifdef" | "elifndef" | "else"),
                ref rest @ ..,
            ] => {
                let is_open =
                    if directive.starts_with("if") { is_active } else { conditionals.pop()?.is_open };
                let holds = match directive {
                    _ if is_open == Some(false) => Some(false),
                    "else" => Some(true),
                    "if" | "elif" => condition::holds(rest, &macros),
                    "ifdef" | "elifdef" => macros.is_defined(rest.first()?),
                    _ => not(macros.is_defined(rest.first()?)),
                };
                let branch =
                    Conditional { is_active: and(is_open, holds), is_open: and(is_open, not(holds)) };
                if branch.is_active.is_none() {
                    pending.push(UNKNOWN.into());
                }
                conditionals.push(branch);
            }
            ["#", "endif", ..] => {
                if conditionals.pop()?.is_active.is_none() {
                    pending.push(UNKNOWN.into());
                }
            }
            _ if is_active == Some(false) => {}
            ["#", directive @ ("define" | "undef"), name, ref rest @ ..] => {
                expanded.extend(macros.expand(&std::mem::take(&mut pending))?);
                if is_active.is_none() {
                    macros.make_unknown(name);
                } else if directive == "define" {
                    macros.define(name, rest);
                } else {
                    macros.undefine(name);
                }
            }
            ["#", "include", ..] => return None,
            ["#", ..] => {}
            _ => pending.extend(line.into_iter().map(Token::from)),
        }
    }
    expanded.extend(macros.expand(&pending)?);
    Some(expanded)
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|truth| !truth)
}

fn and(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    if left == Some(false) || right == Some(false) { Some(false) } else { left.and(right) }
}

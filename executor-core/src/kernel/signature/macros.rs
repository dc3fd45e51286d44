//! The macros of a source, and their expansion.

use std::cell::Cell;
use std::collections::HashMap;

use super::tokens::{Token, UNKNOWN, bracketed, split_at_commas};

/// The most tokens that the expansion of one source may handle, since a few macros can make a text of any length.
const MAX_STEPS: usize = 1 << 21;
/// The deepest nesting of macros, which bounds the stack.
const MAX_DEPTH: usize = 64;

/// How the names start that a compiler may define by itself.
const COMPILER_PREFIXES: [&str; 10] =
    ["_", "cl_", "CL_", "CLK_", "CUDA", "FP_", "FLT_", "DBL_", "HALF_", "M_"];
/// OpenCL C's other macros, apart from limits such as `INT_MAX`.
const COMPILER_NAMES: [&str; 7] =
    ["CHAR_BIT", "HUGE_VAL", "HUGE_VALF", "INFINITY", "MAXFLOAT", "NAN", "NULL"];

enum Macro<'a> {
    Object(Vec<Token<'a>>),
    Function {
        parameters: Vec<&'a str>,
        body: Vec<&'a str>,
    },
    Undefined,
    /// It was defined or undefined under a condition that only the compiler can decide.
    Unknown,
}

#[derive(Default)]
pub(super) struct Macros<'a> {
    by_name: HashMap<&'a str, Macro<'a>>,
    steps: Cell<usize>,
}

impl<'a> Macros<'a> {
    /// `rest` is what follows `name` on the line of a `#define`.
    pub(super) fn define(&mut self, name: &'a str, rest: &[&'a str]) {
        // Both tokens are slices of one text, so their addresses tell whether there is a space between them.
        let takes_arguments = rest
            .first()
            .is_some_and(|next| *next == "(" && next.as_ptr() == name.as_bytes().as_ptr_range().end);
        let definition = match rest.iter().position(|&token| token == ")") {
            Some(close) if takes_arguments => Macro::Function {
                parameters: rest[1..close]
                    .iter()
                    .filter(|&&token| token != ",")
                    .map(|&token| if token == "..." { "__VA_ARGS__" } else { token })
                    .collect(),
                body: rest[close + 1..].to_vec(),
            },
            _ => Macro::Object(rest.iter().map(|&token| token.into()).collect()),
        };
        self.by_name.insert(name, definition);
    }

    pub(super) fn undefine(&mut self, name: &'a str) {
        self.by_name.insert(name, Macro::Undefined);
    }

    pub(super) fn make_unknown(&mut self, name: &'a str) {
        self.by_name.insert(name, Macro::Unknown);
    }

    /// The result is `None` if only the compiler knows.
    pub(super) fn is_defined(&self, name: &str) -> Option<bool> {
        match self.by_name.get(name) {
            Some(Macro::Object(_) | Macro::Function { .. }) => Some(true),
            Some(Macro::Undefined) => Some(false),
            Some(Macro::Unknown) => None,
            None if compiler_may_define(name) => None,
            None => Some(false),
        }
    }

    /// The result is `None` if the expansion is too long or too deep.
    pub(super) fn expand(&self, tokens: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
        self.expand_within(tokens, &[], 0)
    }

    /// `active` has the macros that these tokens came from, which are not expanded again.
    fn expand_within(
        &self,
        mut tokens: &[Token<'a>],
        active: &[&'a str],
        depth: usize,
    ) -> Option<Vec<Token<'a>>> {
        if depth > MAX_DEPTH {
            return None;
        }
        self.spend(tokens.len())?;
        let mut expanded: Vec<Token<'a>> = Vec::new();
        while let Some((token, rest)) = tokens.split_first() {
            // A call is found at its bracket, because its name may be the end of an earlier expansion.
            let is_call = token == "(";
            let name = if is_call { expanded.last().unwrap_or(token) } else { token };
            let found = self.by_name.get_key_value(&**name).filter(|(name, _)| !active.contains(name));
            let (name, replacement) = match found {
                Some((name, Macro::Function { parameters, body })) if is_call => {
                    let (arguments, after) = bracketed(tokens)?;
                    expanded.pop();
                    tokens = after;
                    (name, self.substitute(parameters, body, arguments, active, depth)?)
                }
                Some((name, Macro::Object(body))) if !is_call => {
                    tokens = rest;
                    (name, body.clone())
                }
                _ => {
                    let is_unknown = !is_call && matches!(found, Some((_, Macro::Unknown)));
                    expanded.push(if is_unknown { UNKNOWN.into() } else { token.clone() });
                    tokens = rest;
                    continue;
                }
            };
            let replacement = self.paste(replacement)?;
            expanded.extend(self.expand_within(&replacement, &[active, &[name]].concat(), depth + 1)?);
        }
        Some(expanded)
    }

    /// The body of a function-like macro, with the arguments of a call in place of its parameters.
    fn substitute(
        &self,
        parameters: &[&str],
        body: &[&'a str],
        list: &[Token<'a>],
        active: &[&'a str],
        depth: usize,
    ) -> Option<Vec<Token<'a>>> {
        self.spend(list.len().saturating_add(body.len().saturating_mul(parameters.len())))?;
        let mut arguments = split_at_commas(list);
        if let Some((&"__VA_ARGS__", named)) = parameters.split_last() {
            let start: usize = arguments.iter().take(named.len()).map(|argument| argument.len() + 1).sum();
            arguments.truncate(named.len());
            arguments.push(list.get(start..).unwrap_or_default());
        }
        if arguments.len() != parameters.len().max(1) {
            return Some(vec![UNKNOWN.into()]);
        }

        let mut replaced = Vec::new();
        for (at, &token) in body.iter().enumerate() {
            let Some(index) = parameters.iter().position(|&parameter| parameter == token) else {
                replaced.push(token.into());
                continue;
            };
            let is_pasted = body[..at].last() == Some(&"##") || body.get(at + 1) == Some(&"##");
            match arguments[index] {
                // An empty token keeps the place of an empty argument until `paste` has run.
                [] => replaced.push("".into()),
                argument if is_pasted => {
                    self.spend(argument.len())?;
                    replaced.extend_from_slice(argument);
                }
                argument => replaced.extend(self.expand_within(argument, active, depth + 1)?),
            }
        }
        Some(replaced)
    }

    /// Joins the tokens on both sides of each `##`.
    fn paste(&self, tokens: Vec<Token<'a>>) -> Option<Vec<Token<'a>>> {
        let mut pasted: Vec<Token<'a>> = Vec::new();
        let mut tokens = tokens.into_iter();
        while let Some(token) = tokens.next() {
            if token != "##" {
                pasted.push(token);
                continue;
            }
            let joined = format!("{}{}", pasted.pop().unwrap_or_default(), tokens.next().unwrap_or_default());
            self.spend(joined.len())?;
            // No real name is this long, and each copy of a token costs only one step.
            let is_unknown = joined.contains(UNKNOWN) || joined.len() > 256;
            pasted.push(if is_unknown { UNKNOWN.into() } else { joined.into() });
        }
        pasted.retain(|token| !token.is_empty());
        Some(pasted)
    }

    fn spend(&self, steps: usize) -> Option<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        (self.steps.get() <= MAX_STEPS).then_some(())
    }
}

fn compiler_may_define(name: &str) -> bool {
    COMPILER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || COMPILER_NAMES.contains(&name)
        || name.ends_with("_MAX")
        || name.ends_with("_MIN")
}

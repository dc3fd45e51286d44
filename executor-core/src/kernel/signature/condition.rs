//! The value of the expression in an `#if`.

use super::macros::Macros;
use super::tokens::{Token, UNKNOWN, is_identifier};

/// The deepest nesting of an expression, which bounds the stack.
const MAX_DEPTH: usize = 64;

/// From the loosest to the tightest.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// A number, or `None` for one that only the compiler knows.
type Value = Option<i64>;

/// The result is `None` if only the compiler can tell, or if the expression is malformed.
pub(super) fn holds<'a>(mut line: &[&'a str], macros: &Macros<'a>) -> Option<bool> {
    let mut tokens: Vec<Token<'a>> = Vec::new();
    loop {
        let (token, rest) = match line {
            ["defined", "(", name, ")", rest @ ..] | ["defined", name, rest @ ..] => (
                macros.is_defined(name).map_or(UNKNOWN, |is_defined| if is_defined { "1" } else { "0" }),
                rest,
            ),
            [token, rest @ ..] => (*token, rest),
            [] => break,
        };
        tokens.push(token.into());
        line = rest;
    }
    let tokens = macros.expand(&tokens)?;
    let mut parser = Parser { tokens: &tokens, macros };
    let value = parser.choice(0)?;
    value.filter(|_| parser.tokens.is_empty()).map(|value| value != 0)
}

/// Each method reads one form of expression from the front of `tokens`, and returns `None` if it is malformed.
struct Parser<'t, 'a> {
    tokens: &'t [Token<'a>],
    macros: &'t Macros<'a>,
}

impl<'t> Parser<'t, '_> {
    /// An expression that may have `? :` in it.
    fn choice(&mut self, depth: usize) -> Option<Value> {
        let condition = self.operations(0, depth)?;
        if self.tokens.first().is_none_or(|token| token != "?") {
            return Some(condition);
        }
        self.take();
        let if_true = self.choice(depth + 1)?;
        self.take().filter(|&token| token == ":")?;
        let if_false = self.choice(depth + 1)?;
        Some(condition.and_then(|condition| if condition != 0 { if_true } else { if_false }))
    }

    /// Operands joined by operators of the level `loosest` in [`PRECEDENCE`], or of tighter ones.
    fn operations(&mut self, loosest: usize, depth: usize) -> Option<Value> {
        let mut left = self.operand(depth)?;
        while let Some(level) = self.next_level().filter(|&level| level >= loosest) {
            let operator = self.take()?;
            left = apply(operator, left, self.operations(level + 1, depth + 1)?);
        }
        Some(left)
    }

    fn operand(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        Some(match self.take()? {
            "(" => {
                let value = self.choice(depth + 1)?;
                self.take().filter(|&token| token == ")")?;
                value
            }
            "!" => self.operand(depth + 1)?.map(|value| (value == 0).into()),
            "~" => self.operand(depth + 1)?.map(|value| !value),
            "-" => self.operand(depth + 1)?.and_then(i64::checked_neg),
            "+" => self.operand(depth + 1)?,
            "true" => Some(1),
            name if is_identifier(name) => self.macros.is_defined(name).map(|_| 0),
            literal => number(literal),
        })
    }

    fn next_level(&self) -> Option<usize> {
        let next = self.tokens.first()?;
        PRECEDENCE.iter().position(|operators| operators.contains(&&**next))
    }

    fn take(&mut self) -> Option<&'t str> {
        self.tokens.split_off_first().map(|token| &**token)
    }
}

fn number(literal: &str) -> Value {
    let digits = literal.trim_end_matches(['u', 'U', 'l', 'L']);
    match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16).ok(),
        None => i64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

fn apply(operator: &str, left: Value, right: Value) -> Value {
    let either_is = |truth| [left, right].iter().flatten().any(|&value| (value != 0) == truth);
    match operator {
        "&&" if either_is(false) => return Some(0),
        "||" if either_is(true) => return Some(1),
        _ => {}
    }
    let left = left?;
    let right = right?;
    match operator {
        "&&" => Some(1),
        "||" => Some(0),
        "|" => Some(left | right),
        "^" => Some(left ^ right),
        "&" => Some(left & right),
        "==" => Some((left == right).into()),
        "!=" => Some((left != right).into()),
        "<" => Some((left < right).into()),
        ">" => Some((left > right).into()),
        "<=" => Some((left <= right).into()),
        ">=" => Some((left >= right).into()),
        "<<" => left.checked_shl(right.try_into().ok()?),
        ">>" => left.checked_shr(right.try_into().ok()?),
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        _ => left.checked_rem(right),
    }
}

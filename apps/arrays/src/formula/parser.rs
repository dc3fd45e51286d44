//! Python's grammar of expressions, as far as arrays need it.

use std::ops::Range;

use wakeline_core::{Error, Result};

use super::Formula;
use super::calls::{self, Argument};
use super::tokens::{self, Token, error_at};
use crate::Expr;
use crate::math::*;

/// How tightly an operator binds, and what it does.
type Binary = (u8, fn(Expr, Expr) -> Expr);

const COMPARISON: u8 = 1;
const UNARY: u8 = 7;

fn binary(sign: &str) -> Option<Binary> {
    Some(match sign {
        "<" => (COMPARISON, less),
        "<=" => (COMPARISON, less_equal),
        ">" => (COMPARISON, greater),
        ">=" => (COMPARISON, greater_equal),
        "==" => (COMPARISON, equal),
        "!=" => (COMPARISON, not_equal),
        "|" => (2, |x, y| x | y),
        "^" => (3, |x, y| x ^ y),
        "&" => (4, |x, y| x & y),
        "+" => (5, |x, y| x + y),
        "-" => (5, |x, y| x - y),
        "*" => (6, |x, y| x * y),
        "/" => (6, |x, y| x / y),
        "//" => (6, floor_divide),
        "%" => (6, |x, y| x % y),
        "@" => (6, matmul),
        "**" => (8, power),
        _ => return None,
    })
}

/// A mistake in the text is an `Err`. One in the meaning goes on inside the expression, so that the text can be checked with no arrays.
pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token<'a>, Range<usize>)>,
    next: usize,
    depth: usize,
    lookup: &'a mut dyn FnMut(&str) -> Option<Expr>,
    /// The first mistake in the meaning, with its column.
    mistake: Option<Error>,
}

impl<'a> Parser<'a> {
    pub(super) fn run(text: &'a str, lookup: &'a mut dyn FnMut(&str) -> Option<Expr>) -> Result<Expr> {
        let mut parser =
            Self { text, tokens: tokens::split(text)?, next: 0, depth: 0, lookup, mistake: None };
        let expr = parser.expression(0)?;
        if parser.peek() != Token::End {
            return Err(parser.unexpected("an operator"));
        }
        Ok(parser.mistake.map_or(expr, |mistake| Expr::of(Err(mistake))))
    }

    fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    fn ahead(&self, count: usize) -> Token<'a> {
        self.tokens.get(self.next + count).map_or(Token::End, |token| token.0)
    }

    fn error(&self, token: usize, cause: impl std::fmt::Display) -> Error {
        error_at(self.text, self.tokens[token].1.start, cause)
    }

    fn unexpected(&self, wanted: &str) -> Error {
        match self.peek() {
            Token::End => self.error(self.next, format_args!("expected {wanted}, but the expression ends")),
            _ => self.error(
                self.next,
                format_args!(
                    "expected {wanted}, but found `{:.40}`",
                    &self.text[self.tokens[self.next].1.clone()]
                ),
            ),
        }
    }

    fn eat(&mut self, sign: &str) -> bool {
        let is_next = self.peek() == Token::Sign(sign);
        self.next += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.unexpected(&format!("`{sign}`"))) }
    }

    /// Notes where an expression first went wrong.
    fn note(&mut self, token: usize, expr: Expr) -> Expr {
        if let (Err(cause), None) = (&expr.0, &self.mistake) {
            self.mistake = Some(self.error(token, cause));
        }
        expr
    }

    /// Parses an expression of the operators that bind at least this tightly.
    fn expression(&mut self, least: u8) -> Result<Expr> {
        if self.depth > Formula::MAX_NESTING {
            return Err(self.error(
                self.next,
                format_args!(
                    "the expression is nested more than the limit of {} levels deep",
                    Formula::MAX_NESTING
                ),
            ));
        }
        self.depth += 1;
        let start = self.next;
        let mut has_compared = false;
        let mut left = match ["-", "+", "~"].into_iter().find(|sign| self.eat(sign)) {
            Some("-") => -self.expression(UNARY)?,
            Some("~") => !self.expression(UNARY)?,
            Some(_) => self.expression(UNARY)?,
            None => self.postfix()?,
        };
        left = self.note(start, left);
        while let Token::Sign(sign) = self.peek()
            && let Some((tightness, function)) = binary(sign).filter(|binary| binary.0 >= least)
        {
            if tightness == COMPARISON && std::mem::replace(&mut has_compared, true) {
                return Err(self.error(self.next, "comparisons cannot be chained: write `(a < b) & (b < c)`"));
            }
            let at = self.next;
            self.next += 1;
            let right = self.expression(UNARY.min(tightness + 1))?;
            left = self.note(at, function(left, right));
        }
        self.depth -= 1;
        Ok(left)
    }

    fn postfix(&mut self) -> Result<Expr> {
        let mut expr = self.atom()?;
        loop {
            let at = self.next;
            if self.eat("[") {
                expr = calls::with_new_axes(expr, &self.index()?);
            } else if !self.eat(".") {
                return Ok(expr);
            } else if let (Token::Name(name), Token::Sign("(")) = (self.peek(), self.ahead(1)) {
                expr = self.call(name, Some(expr))?;
            } else if let Token::Name(name) = self.peek()
                && let Some(attribute) = calls::attribute(name)
            {
                expr = attribute(expr);
                self.next += 1;
            } else {
                return Err(self.unexpected("`T`, `real`, `imag` or a call"));
            }
            expr = self.note(at, expr);
        }
    }

    /// Passes over `np.` or `np.fft.`, and says whether it was there.
    fn skip_module(&mut self) -> bool {
        let start = self.next;
        for names in [&["np", "numpy"][..], &["fft"]] {
            if matches!((self.peek(), self.ahead(1)), (Token::Name(name), Token::Sign(".")) if names.contains(&name))
            {
                self.next += 2;
            }
        }
        self.next > start
    }

    fn atom(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.expression(0)?;
            return self.expect(")").map(|()| inner);
        }
        let is_numpys = self.skip_module();
        let expr = match self.peek() {
            Token::Name(name) if self.ahead(1) == Token::Sign("(") => return self.call(name, None),
            Token::Name(name) => {
                let array = if is_numpys { None } else { (self.lookup)(name) };
                array
                    .or_else(|| calls::constant(name))
                    .ok_or_else(|| self.error(self.next, format_args!("no array is named `{name:.40}`")))?
            }
            token => token.number().ok_or_else(|| self.unexpected("a name, a number or `(`"))?,
        };
        self.next += 1;
        Ok(expr)
    }

    fn index(&mut self) -> Result<String> {
        let mut marks = String::new();
        while !self.eat("]") {
            self.skip_module();
            marks.push(match self.peek() {
                Token::Sign(":") => ':',
                Token::Sign("...") => '.',
                Token::Name("None" | "newaxis") => '+',
                _ => return Err(self.unexpected("`:`, `...` or `None`, since an index can only add axes")),
            });
            self.next += 1;
            if self.peek() != Token::Sign("]") && !self.eat(",") {
                return Err(self.unexpected("`,` or `]`, since an index can only add axes"));
            }
        }
        Ok(marks)
    }

    /// The name is next, and then the bracket. A method has its array already.
    fn call(&mut self, name: &str, own: Option<Expr>) -> Result<Expr> {
        let at = self.next;
        let function = calls::function(name);
        let function =
            function.ok_or_else(|| self.error(at, format_args!("no function is named `{name:.40}`")))?;
        let mut given = vec![None; function.parameters.len()];
        let mut position = usize::from(own.is_some());
        given[0] = own.map(Argument::Expr);
        self.next = at + 2;
        if (name, position) == ("reshape", 1) && self.peek() != Token::Sign("(") {
            given[1] = Some(Argument::Tuple(self.tuple()?));
        } else {
            while !self.eat(")") {
                let start = self.next;
                let place = if let (Token::Name(key), Token::Sign("=")) = (self.peek(), self.ahead(1)) {
                    self.next += 2;
                    let place = function.parameters.iter().position(|parameter| *parameter == key);
                    place.ok_or_else(|| {
                        self.error(start, format_args!("`{name}` has no parameter `{key:.40}`"))
                    })?
                } else {
                    (position, position += 1).0
                };
                if given.get(place).is_none_or(Option::is_some) {
                    return Err(self.error(
                        start,
                        format_args!(
                            "this is one argument too many for `{name}({})`",
                            function.parameters.join(", ")
                        ),
                    ));
                }
                given[place] = Some(self.argument(function.parameters[place])?);
                if !self.eat(",") {
                    self.expect(")")?;
                    break;
                }
            }
        }
        if let Some(missing) = given[..function.required].iter().position(Option::is_none) {
            return Err(self
                .error(at, format_args!("`{name}` lacks its argument `{}`", function.parameters[missing])));
        }
        let arguments: Vec<_> =
            given.into_iter().map(|argument| argument.unwrap_or(Argument::None)).collect();
        let result = (function.call)(&arguments).unwrap_or_else(|error| Expr::of(Err(error)));
        // NumPy's functions give its own types, even of plain numbers. Python's do not.
        let typed = result.dtype().ok().filter(|_| !["abs", "pow", "round"].contains(&name));
        Ok(self.note(at, typed.map_or(result.clone(), |dtype| cast(result, dtype))))
    }

    fn argument(&mut self, parameter: &str) -> Result<Argument> {
        if parameter == "dtype" {
            self.skip_module();
            let dtype = if let Token::Name(name) = self.peek() { calls::dtype(name) } else { None };
            let dtype = dtype.ok_or_else(|| self.unexpected("a type, such as `float32`"))?;
            self.next += 1;
            Ok(Argument::Type(dtype))
        } else if self.peek() == Token::Name("None") {
            self.next += 1;
            Ok(Argument::None)
        } else if ["axis", "axes", "shape"].contains(&parameter) && self.eat("(") {
            self.tuple().map(Argument::Tuple)
        } else {
            self.expression(0).map(Argument::Expr)
        }
    }

    /// Up to and with the closing bracket.
    fn tuple(&mut self) -> Result<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(")") {
            items.push(self.expression(0)?);
            if !self.eat(",") {
                return self.expect(")").map(|()| items);
            }
        }
        Ok(items)
    }
}

//! Python's grammar of expressions, as far as arrays need it.

use futures::FutureExt;
use wakeline_core::{Error, Result};

use super::tokens::{Token, Tokens, error_at};
use super::value::{Call, Outcome, Pending, Value, invalid};
use super::{Formula, names};
use crate::index::IndexKind;
use crate::math::*;
use crate::{Devices, Expr, Index};

pub(super) type Operator = fn(Expr, Expr) -> Expr;

const COMPARISON: u8 = 1;
const UNARY: u8 = 8;

/// How tightly an operator binds, and what it does.
pub(super) fn binary(sign: &str) -> Option<(u8, Operator)> {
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
        "<<" => (5, |x, y| x << y),
        ">>" => (5, |x, y| x >> y),
        "+" => (6, |x, y| x + y),
        "-" => (6, |x, y| x - y),
        "*" => (7, |x, y| x * y),
        "/" => (7, |x, y| x / y),
        "//" => (7, floor_divide),
        "%" => (7, |x, y| x % y),
        "@" => (7, matmul),
        "**" => (9, power),
        _ => return None,
    })
}

/// A mistake in the text is an `Err`. One in the meaning goes on inside the expression, so that the text can be checked with no arrays.
///
/// A call whose shape depends on the data is such a mistake the first time, and leaves its work `pending`. The caller awaits that, and
/// parses again with the result among the `known`.
pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: &'a Tokens<'a>,
    pub(super) next: usize,
    depth: usize,
    lookup: &'a mut dyn FnMut(&str) -> Option<Expr>,
    devices: Option<&'a Devices>,
    pub(super) known: &'a [Value],
    /// With the token of its call.
    pub(super) pending: Option<(usize, Pending)>,
    /// The first mistake in the meaning, with its column.
    pub(super) mistake: Option<Error>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(
        text: &'a str,
        tokens: &'a Tokens<'a>,
        lookup: &'a mut dyn FnMut(&str) -> Option<Expr>,
        devices: Option<&'a Devices>,
    ) -> Self {
        Self { text, tokens, next: 0, depth: 0, lookup, devices, known: &[], pending: None, mistake: None }
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub(super) fn ahead(&self, count: usize) -> Token<'a> {
        self.tokens.get(self.next + count).map_or(Token::End, |token| token.0)
    }

    pub(super) fn error(&self, token: usize, cause: impl std::fmt::Display) -> Error {
        error_at(self.text, self.tokens[token].1.start, cause)
    }

    pub(super) fn unexpected(&self, wanted: &str) -> Error {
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

    pub(super) fn eat(&mut self, sign: &str) -> bool {
        let is_next = self.peek() == Token::Sign(sign);
        self.next += usize::from(is_next);
        is_next
    }

    pub(super) fn expect(&mut self, sign: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.unexpected(&format!("`{sign}`"))) }
    }

    /// The array of this name.
    pub(super) fn find(&mut self, name: &str) -> Option<Expr> {
        (self.lookup)(name)
    }

    /// Notes where an expression first went wrong.
    fn note(&mut self, token: usize, value: impl Into<Value>) -> Value {
        let value = value.into();
        if let (Value::Expr(expr), None) = (&value, &self.mistake)
            && let Err(cause) = &expr.0
        {
            self.mistake = Some(self.error(token, cause));
        }
        value
    }

    /// A whole expression that is one array or number.
    pub(super) fn array(&mut self) -> Result<Expr> {
        let start = self.next;
        let expr = self.expression(0)?.expr(self.devices);
        self.note(start, expr.clone());
        Ok(expr)
    }

    /// Parses an expression of the operators that bind at least this tightly.
    fn expression(&mut self, least: u8) -> Result<Value> {
        if self.depth > Formula::MAX_NESTING {
            let limit = Formula::MAX_NESTING;
            return Err(self.error(
                self.next,
                format_args!("the expression is nested more than the limit of {limit} levels deep"),
            ));
        }
        self.depth += 1;
        let start = self.next;
        let mut has_compared = false;
        let mut left = match ["-", "+", "~"].into_iter().find(|sign| self.eat(sign)) {
            Some(sign) => unary(sign, self.expression(UNARY)?.expr(self.devices)),
            None => self.postfix()?,
        };
        left = self.note(start, left);
        while let Token::Sign(sign) = self.peek()
            && let Some((tightness, function)) = binary(sign).filter(|binary| binary.0 >= least)
        {
            if tightness == COMPARISON && ::std::mem::replace(&mut has_compared, true) {
                return Err(self.error(
                    self.next,
                    "comparisons cannot be chained: write `(a < b) & (b < c)`, with the brackets",
                ));
            }
            let at = self.next;
            self.next += 1;
            let right = self.expression(UNARY.min(tightness + 1))?;
            left = self.combine(at, function, [&left, &right]);
        }
        self.depth -= 1;
        Ok(left)
    }

    fn combine(&mut self, token: usize, function: Operator, operands: [&Value; 2]) -> Value {
        if operands.iter().all(|operand| matches!(operand, Value::List(_))) {
            return self.note(
                token,
                Value::failed(invalid("an operator cannot take two lists: write `array([…])`")),
            );
        }
        let [left, right] = operands.map(|operand| operand.expr(self.devices));
        self.note(token, function(left, right))
    }

    fn postfix(&mut self) -> Result<Value> {
        let mut value = self.atom()?;
        while matches!(self.peek(), Token::Sign("[" | ".")) {
            value = self.suffix(value)?;
        }
        Ok(value)
    }

    /// An index, a method or an attribute.
    fn suffix(&mut self, value: Value) -> Result<Value> {
        let at = self.next;
        if self.eat("[") {
            let indices = self.indices()?;
            return Ok(self.subscript(at, &value, indices));
        }
        self.next += 1;
        if let (Token::Name(name), Token::Sign("(")) = (self.peek(), self.ahead(1)) {
            return self.call(name, Some(value));
        }
        let attribute = if let Token::Name(name) = self.peek() { names::attribute(name) } else { None };
        let attribute = attribute
            .ok_or_else(|| self.unexpected("`T`, `mT`, `real`, `imag`, `shape`, `ndim`, `size` or a call"))?;
        self.next += 1;
        Ok(self.note(at, attribute(value.expr(self.devices)).unwrap_or_else(Value::failed)))
    }

    fn subscript(&mut self, token: usize, value: &Value, indices: Vec<Index>) -> Value {
        if let (Value::Tuple(items), [Index(IndexKind::At(at))]) = (value, &indices[..]) {
            let item = crate::index::position_along(*at, 0, items.len()).map(|at| items[at].clone());
            return self.note(token, item.unwrap_or_else(Value::failed));
        }
        let x = value.expr(self.devices);
        if x.0.is_err() || !indices.iter().any(Index::is_mask) {
            return self.note(token, x.slice(indices));
        }
        self.settle(token, Ok(Outcome::Later(async move { Ok(x.index(indices).await?.into()) }.boxed())))
    }

    /// The value of a call, which may have to be waited for.
    fn settle(&mut self, token: usize, outcome: Result<Outcome>) -> Value {
        let value = match (outcome, self.known.split_first()) {
            (Ok(Outcome::Ready(value)), _) => value,
            (Ok(Outcome::Later(_)), Some((value, rest))) => {
                self.known = rest;
                value.clone()
            }
            (Ok(Outcome::Later(work)), None) => {
                if self.mistake.is_none() {
                    self.pending = Some((token, work));
                }
                Value::failed(invalid("the shape of this depends on the data, so it needs `Formula::run`"))
            }
            (Err(error), _) => Value::failed(error),
        };
        self.note(token, value)
    }

    /// Passes over `np.`, `fft.`, `np.linalg.` and the like, and says whether one was there.
    pub(super) fn skip_module(&mut self) -> bool {
        let start = self.next;
        for names in [&["np", "numpy"][..], &["fft", "linalg", "random", "special"]] {
            if let (Token::Name(name), Token::Sign(".")) = (self.peek(), self.ahead(1))
                && names.contains(&name)
                && (self.next > start || self.find(name).is_none())
            {
                self.next += 2;
            }
        }
        self.next > start
    }

    fn atom(&mut self) -> Result<Value> {
        if self.eat("(") {
            let (mut items, is_tuple) = self.sequence(")")?;
            return Ok(if is_tuple { Value::Tuple(items) } else { items.remove(0) });
        }
        if self.eat("[") {
            return Ok(Value::List(self.sequence("]")?.0));
        }
        let is_numpys = self.skip_module();
        match self.peek() {
            Token::Name(name) if self.ahead(1) == Token::Sign("(") => self.call(name, None),
            _ => self.word(is_numpys),
        }
    }

    /// A name, a number or a text.
    fn word(&mut self, is_numpys: bool) -> Result<Value> {
        let value = match self.peek() {
            Token::Name(name) => {
                let array = if is_numpys { None } else { self.find(name) };
                let value = array.map(Value::from).or_else(|| names::constant(name));
                value.ok_or_else(|| self.error(self.next, format_args!("no array is named `{name:.40}`")))?
            }
            Token::Text(text) => Value::Text(text.into()),
            token => token.number().ok_or_else(|| self.unexpected("a name, a number or `(`"))?.into(),
        };
        self.next += 1;
        Ok(value)
    }

    /// Values between commas, up to and with the closing bracket, and whether they are anything but one value with no comma.
    fn sequence(&mut self, close: &str) -> Result<(Vec<Value>, bool)> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.expression(0)?);
            if !self.eat(",") {
                self.expect(close)?;
                let is_tuple = items.len() > 1;
                return Ok((items, is_tuple));
            }
        }
        Ok((items, true))
    }

    /// Up to and with the closing bracket.
    pub(super) fn indices(&mut self) -> Result<Vec<Index>> {
        let mut indices = Vec::new();
        while !self.eat("]") {
            indices.append(&mut self.index()?);
            if !self.eat(",") {
                self.expect("]")?;
                break;
            }
        }
        Ok(indices)
    }

    /// One index, or those of a tuple.
    pub(super) fn index(&mut self) -> Result<Vec<Index>> {
        if self.eat("...") {
            return Ok(vec![Index(IndexKind::Ellipsis)]);
        }
        let mut parts = Vec::new();
        while parts.is_empty() || parts.len() < 3 && self.eat(":") {
            let is_left_out = self.peek() == Token::Sign(":")
                || !parts.is_empty() && matches!(self.peek(), Token::Sign("," | "]"));
            parts.push(if is_left_out { Value::None } else { self.expression(0)? });
        }
        Ok(match &parts[..] {
            [Value::Tuple(items)] => items.iter().map(|item| index_of(item, self.devices)).collect(),
            [single] => vec![index_of(single, self.devices)],
            _ => vec![range_of(&parts).unwrap_or_else(|error| Expr::of(Err(error)).into())],
        })
    }

    /// The name is next, and then the bracket. A method has its array already.
    fn call(&mut self, name: &str, own: Option<Value>) -> Result<Value> {
        let at = self.next;
        let unknown = |nearest| {
            self.error(at, format_args!("no function is named `{name:.40}`: the nearest is `{nearest}`"))
        };
        let function = names::function(name).map_err(unknown)?;
        let parameters = function.parameters();
        let is_method = own.is_some();
        let mut given = vec![None; parameters.len()];
        given[0] = own;
        self.next = at + 2;
        let has_bare_lengths =
            is_method && ["reshape", "transpose"].contains(&name) && self.ahead(1) != Token::Sign("=");
        if has_bare_lengths && !matches!(self.peek(), Token::Sign(")")) {
            let (mut items, is_tuple) = self.sequence(")")?;
            given[1] = Some(if is_tuple { Value::Tuple(items) } else { items.remove(0) });
        } else {
            let mut position = usize::from(is_method);
            while !self.eat(")") {
                let place = self.place_of_argument(name, &parameters, &given, &mut position)?;
                given[place] =
                    Some(if parameters[place].0 == "dtype" { self.dtype()? } else { self.expression(0)? });
                if !self.eat(",") {
                    self.expect(")")?;
                    break;
                }
            }
        }
        self.finish_call(at, name, function, given)
    }

    /// Which parameter the next argument is for. It passes over a keyword.
    fn place_of_argument(
        &mut self,
        name: &str,
        parameters: &[(&str, Option<Value>)],
        given: &[Option<Value>],
        position: &mut usize,
    ) -> Result<usize> {
        let start = self.next;
        let place = if let (Token::Name(key), Token::Sign("=")) = (self.peek(), self.ahead(1)) {
            self.next += 2;
            let place = parameters.iter().position(|parameter| parameter.0 == key);
            place.ok_or_else(|| self.error(start, format_args!("`{name}` has no parameter `{key:.40}`")))?
        } else {
            *position += 1;
            *position - 1
        };
        if given.get(place).is_none_or(Option::is_some) {
            let all: Vec<_> = parameters.iter().map(|parameter| parameter.0).collect();
            return Err(self.error(
                start,
                format_args!("this is one argument too many for `{name}({})`", all.join(", ")),
            ));
        }
        Ok(place)
    }

    fn finish_call(
        &mut self,
        token: usize,
        name: &str,
        function: &names::Function,
        given: Vec<Option<Value>>,
    ) -> Result<Value> {
        let mut values = Vec::new();
        for (value, (parameter, default)) in given.into_iter().zip(function.parameters()) {
            let lacking = || self.error(token, format_args!("`{name}` lacks its argument `{parameter}`"));
            values.push(value.or(default).ok_or_else(lacking)?);
        }
        let outcome = function.call(&Call { values, devices: self.devices });
        Ok(match self.settle(token, outcome) {
            // NumPy's functions give its own types, even of plain numbers. Python's do not.
            Value::Expr(result) if !["abs", "pow", "round", "len", "int", "float"].contains(&name) => {
                result.dtype().map_or(result.clone(), |dtype| cast(result, dtype)).into()
            }
            value => value,
        })
    }

    fn dtype(&mut self) -> Result<Value> {
        self.skip_module();
        let dtype =
            if let Token::Name(name) | Token::Text(name) = self.peek() { names::dtype(name) } else { None };
        let dtype = dtype.ok_or_else(|| self.unexpected("a type, such as `float32`"))?;
        self.next += 1;
        Ok(Value::Type(dtype))
    }
}

fn unary(sign: &str, x: Expr) -> Value {
    Value::Expr(match sign {
        "-" => -x,
        "~" => !x,
        _ => x,
    })
}

fn index_of(value: &Value, devices: Option<&Devices>) -> Index {
    let expr = value.expr(devices);
    match (value, value.whole()) {
        (Value::None, _) => Index(IndexKind::NewAxis),
        (_, Ok(at)) if expr.dtype() != Ok(crate::DType::Bool) => Index(IndexKind::At(at)),
        _ => expr.into(),
    }
}

/// `start:end` or `start:end:step`.
fn range_of(parts: &[Value]) -> Result<Index> {
    let bound =
        |at: usize| parts.get(at).filter(|part| !matches!(part, Value::None)).map(Value::integer).transpose();
    Ok(Index::range(bound(0)?, bound(1)?, bound(2)?.unwrap_or(1)))
}

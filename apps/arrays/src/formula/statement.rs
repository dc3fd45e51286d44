//! A formula's statements: assignments, and the expression at its end.

use wakeline_core::Result;

use super::parser::{Operator, Parser, binary};
use super::tokens::Token;
use crate::{Expr, Index};

pub(super) struct Statement {
    /// The name that it assigns to, and how. Without one it is a bare expression.
    pub(super) target: Option<(String, Action)>,
    pub(super) value: Expr,
}

pub(super) enum Action {
    /// `a = value`
    Define,
    /// `a[indices] = value`
    Assign(Vec<Index>),
    /// `a[indices] += value` and its kin
    Update(Vec<Index>, Operator),
    /// `add.at(a, indices, value)`
    AddAt(Vec<Index>),
}

impl Parser<'_> {
    /// The next statement, with the `;` after it. Only the last may be a bare expression.
    pub(super) fn statement(&mut self) -> Result<Statement> {
        if let (Token::Name(_), Token::Sign(",")) = (self.peek(), self.ahead(1)) {
            return Err(self
                .error(self.next + 1, "a tuple cannot be unpacked: pick each part, as in `n = a.shape[0]`"));
        }
        let statement = if self.eat_add_at() {
            self.add_at()?
        } else if let Some(name) = self.assigned_name() {
            self.assignment(name)?
        } else {
            Statement { target: None, value: self.array()? }
        };
        if matches!(self.peek(), Token::Sign("=") | Token::Update(_)) {
            return Err(self.error(self.next, "a statement has one assignment, to `name` or `name[…]`"));
        }
        if self.peek() != Token::End && self.peek() != Token::Sign(";") {
            return Err(self.unexpected("an operator"));
        }
        let end = self.next;
        while self.eat(";") {}
        if statement.target.is_none() && self.peek() != Token::End {
            return Err(self.error(end, "only an assignment can stand before `;`"));
        }
        Ok(statement)
    }

    fn eat_add_at(&mut self) -> bool {
        let start = self.next;
        self.skip_module();
        let call = [Token::Name("add"), Token::Sign("."), Token::Name("at"), Token::Sign("(")];
        let is_next = (0..call.len()).all(|at| self.ahead(at) == call[at]);
        self.next = if is_next { self.next + call.len() } else { start };
        is_next
    }

    fn add_at(&mut self) -> Result<Statement> {
        let name = self.existing_name()?;
        self.expect(",")?;
        let indices = self.index()?;
        self.expect(",")?;
        let value = self.array()?;
        self.expect(")")?;
        Ok(Statement { target: Some((name, Action::AddAt(indices))), value })
    }

    fn existing_name(&mut self) -> Result<String> {
        let Token::Name(name) = self.peek() else { return Err(self.unexpected("the name of an array")) };
        _ = self
            .find(name)
            .ok_or_else(|| self.error(self.next, format_args!("no array is named `{name:.40}`")))?;
        self.next += 1;
        Ok(name.into())
    }

    /// The next token, if it is a name that is followed, perhaps after an index, by the sign of an assignment.
    fn assigned_name(&self) -> Option<String> {
        let Token::Name(name) = self.peek() else { return None };
        let mut after = 1;
        let mut depth = usize::from(self.ahead(1) == Token::Sign("["));
        after += depth;
        while depth > 0 {
            match self.ahead(after) {
                Token::Sign("[") => depth += 1,
                Token::Sign("]") => depth -= 1,
                Token::End => return None,
                _ => {}
            }
            after += 1;
        }
        matches!(self.ahead(after), Token::Sign("=") | Token::Update(_)).then(|| name.into())
    }

    fn assignment(&mut self, name: String) -> Result<Statement> {
        if self.ahead(1) == Token::Sign("=") {
            self.next += 2;
            return Ok(Statement { target: Some((name, Action::Define)), value: self.array()? });
        }
        self.existing_name()?;
        let indices = if self.eat("[") { self.indices()? } else { Vec::new() };
        let action = match self.peek() {
            Token::Update(sign) => Action::Update(indices, binary(sign).expect("it is an operator").1),
            _ => Action::Assign(indices),
        };
        self.next += 1;
        Ok(Statement { target: Some((name, action)), value: self.array()? })
    }
}

//! Carries out a formula's statements, on the arrays and numbers that have names.

use std::collections::HashMap;

use wakeline_core::{Error, Result, ensure};

use super::parser::Parser;
use super::statement::{Action, Statement};
use super::tokens::{self, Token, Tokens, error_at};
use super::value::{Pending, Value, invalid};
use crate::dtype::Rules;
use crate::storage::Data;
use crate::{Array, Devices, Expr};

pub(super) async fn run(text: &str, devices: &Devices, arrays: &mut HashMap<String, Array>) -> Result<Array> {
    let tokens = tokens::split(text)?;
    let mut scope = Scope { text, tokens: &tokens, devices, arrays, numbers: HashMap::new() };
    let mut next = 0;
    loop {
        let start = next;
        let Statement { target, value } = scope.statement(&mut next).await?;
        let Some((name, action)) = target else { return scope.evaluate(value).await };
        scope.assign(&name, action, value).await.map_err(|error| scope.located(start, error))?;
        if tokens[next].0 == Token::End {
            return match scope.numbers.remove(&name) {
                Some(number) => scope.evaluate(number).await,
                None => Ok(scope.arrays[&name].clone()),
            };
        }
    }
}

/// The names of a formula that runs.
struct Scope<'a> {
    text: &'a str,
    tokens: &'a Tokens<'a>,
    devices: &'a Devices,
    arrays: &'a mut HashMap<String, Array>,
    /// Single numbers that it has named. They stay plain, so that they take the type of the arrays that they meet.
    numbers: HashMap<String, Expr>,
}

/// How far the parsing of a statement has come.
enum Progress {
    /// With the token after it.
    Whole(Statement, usize),
    /// It needs the result of the call at this token.
    Waiting(usize, Pending),
}

impl Scope<'_> {
    /// The statement at the token `next`, which it moves past it. Calls whose shapes depend on the data have run by then.
    async fn statement(&self, next: &mut usize) -> Result<Statement> {
        let mut known = Vec::new();
        loop {
            match self.parse(*next, &known) {
                Ok(Progress::Whole(statement, end)) => {
                    *next = end;
                    return Ok(statement);
                }
                Ok(Progress::Waiting(token, work)) => {
                    known.push(work.await.map_err(|error| self.located(token, error))?)
                }
                // Evaluating a mistake tells the other ranks of it.
                Err(mistake) => {
                    return Ok(Statement {
                        target: None,
                        value: Expr::of(Err(mistake)).made_on(Some(self.devices)),
                    });
                }
            }
        }
    }

    fn parse(&self, start: usize, known: &[Value]) -> Result<Progress> {
        let mut find =
            |name: &str| self.numbers.get(name).cloned().or_else(|| self.arrays.get(name).map(Expr::from));
        let mut parser = Parser::new(self.text, self.tokens, &mut find, Some(self.devices));
        parser.next = start;
        parser.known = known;
        let statement = parser.statement()?;
        match parser.pending {
            Some((token, work)) => Ok(Progress::Waiting(token, work)),
            None => parser.mistake.map_or(Ok(Progress::Whole(statement, parser.next)), Err),
        }
    }

    /// Points an error in the arguments at a token.
    fn located(&self, token: usize, error: Error) -> Error {
        match error {
            Error::InvalidArgument(cause) => error_at(self.text, self.tokens[token].1.start, cause),
            other => other,
        }
    }

    async fn evaluate(&self, value: Expr) -> Result<Array> {
        if value.devices().is_some() { value.eval() } else { Expr::full(self.devices, &[], value).eval() }
            .await
    }

    async fn assign(&mut self, name: &str, action: Action, value: Expr) -> Result<()> {
        let (array, action) = match (action, self.numbers.get(name), self.arrays.get_mut(name)) {
            (Action::Update(indices, operator), Some(number), _) if indices.is_empty() => {
                return self.define(name, operator(number.clone(), value)).await;
            }
            (Action::Define, ..) => return self.define(name, value).await,
            (action, None, Some(array)) => (array, action),
            _ => return Err(invalid(format!("`{name:.40}` is a single number, and has no elements"))),
        };
        match action {
            Action::Assign(indices) => array.assign(indices, value).await,
            Action::Update(indices, operator) => array.update(indices, |old| operator(old, value)).await,
            Action::AddAt(indices) => array.add_at(indices, value).await,
            Action::Define => unreachable!("it has returned"),
        }
    }

    /// An array that keeps its shape and type keeps its memory too, so that the statement can be recorded. A plain number takes the
    /// type of an array with no axes, if it is of that kind.
    async fn define(&mut self, name: &str, value: Expr) -> Result<()> {
        let node = value.0.clone()?;
        if node.scalar().is_some() && !self.arrays.contains_key(name) {
            self.numbers.insert(name.into(), value);
            return Ok(());
        }
        self.numbers.remove(name);
        if let Some(array) = self.arrays.get_mut(name) {
            let dtype = if node.is_weak() { array.dtype().promote_weak(node.dtype) } else { node.dtype };
            if node.shape[..] == *array.shape() && dtype == array.dtype() {
                drop(node);
                return array.assign([], value).await;
            }
            ensure!(
                !array.0.parts.iter().any(Data::is_recorded),
                "a recording uses `{name:.40}`, so it must keep its shape and type"
            );
        }
        drop(node);
        ensure!(
            !self.devices.is_recording(),
            "`{name:.40}` is a new array, which a replay would not make: run the formula once before you record it"
        );
        let mut array = self.evaluate(value).await?;
        array.unshare().await?;
        self.arrays.insert(name.into(), array);
        Ok(())
    }
}

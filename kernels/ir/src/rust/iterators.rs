//! Lowers `for` loops. Every iterator has a known length and an item for each position, so it becomes one counter.

use super::lowering::{Flow, Lowering, Value, Window, dereference, peel, unit};
use super::syntax::{LabelId, Node, Pattern, Site};
use crate::{Block, Expr, Loop, Op, Scalar, Statement, Unroll};

/// A loop with at most this many rounds, and a constant number of them, is unrolled.
const MAX_UNROLLED: u64 = 32;
/// A loop with at most this many rounds ends soon enough after a failed check, and need not test for one.
const MAX_UNTESTED: u64 = 4096;

/// All its expressions are fixed.
#[derive(Clone)]
pub(super) enum Iter {
    Range {
        start: Expr,
        end: Expr,
        is_inclusive: bool,
    },
    Slice(Window),
    Copied(Box<Iter>),
    /// With the length of the inner one.
    Reversed(Box<Iter>, Expr),
    Stepped(Box<Iter>, Expr),
    Enumerated(Box<Iter>),
    Zipped(Box<[Iter; 2]>),
}

impl Iter {
    /// Its length, as a `U64`. That of a range over all 2⁶⁴ values is one short.
    fn len(&self) -> Expr {
        match self {
            Self::Range { start, end, is_inclusive } => {
                let unsigned = start.ty().scalar().map_or(Scalar::U64, Scalar::unsigned);
                let span = (end.clone() - start.clone()).cast(unsigned).cast(Scalar::U64);
                let span = if *is_inclusive {
                    Expr::op(Op::Min, [span, (u64::MAX - 1).into()]) + 1u64.into()
                } else {
                    span
                };
                if !is_inclusive && *start == Expr::zero(unsigned) {
                    return span;
                }
                start.clone().at_most(end.clone()).select(span, 0u64.into())
            }
            Self::Slice(window) => window.len.clone(),
            Self::Copied(inner) | Self::Enumerated(inner) => inner.len(),
            Self::Reversed(_, len) => len.clone(),
            Self::Stepped(inner, step) => super::numbers::div_ceil(inner.len(), step.clone()),
            Self::Zipped(both) => match both.each_ref().map(Self::len) {
                [first, second] if first == second => first,
                lens => Expr::op(Op::Min, lens),
            },
        }
    }

    /// Whether a buffer or an array limits its length.
    fn is_over_memory(&self) -> bool {
        match self {
            Self::Range { .. } => false,
            Self::Slice(_) => true,
            Self::Copied(inner)
            | Self::Reversed(inner, _)
            | Self::Stepped(inner, _)
            | Self::Enumerated(inner) => inner.is_over_memory(),
            Self::Zipped(both) => both.iter().any(Self::is_over_memory),
        }
    }
}

impl Lowering {
    fn iterate(&mut self, value: Value) -> Flow<Iter> {
        match value {
            Value::Iter(iterator) => Ok(iterator),
            // An array by value is copied first.
            Value::Data(_) => Ok(Iter::Copied(Box::new(Iter::Slice(self.as_window(value)?)))),
            _ => self.as_window(peel(value)).map(Iter::Slice),
        }
    }

    /// `iter`, or an adapter of an iterator.
    pub(super) fn adapt(&mut self, name: &str, mut arguments: Vec<Value>, site: Site) -> Flow<Value> {
        let receiver = arguments.remove(0);
        if matches!(name, "iter" | "iter_mut") {
            return self.as_window(peel(receiver)).map(|window| Value::Iter(Iter::Slice(window)));
        }
        let inner = self.iterate(receiver)?;
        Ok(Value::Iter(match (name, arguments.pop()) {
            ("zip", Some(other)) => Iter::Zipped(Box::new([inner, self.iterate(other)?])),
            ("step_by", Some(step)) => {
                let step = self.data(step)?;
                let step = self.bind("step", step);
                let is_valid = self.check(step.clone().differs(0u64.into()), site);
                Iter::Stepped(Box::new(inner), self.bind("step", is_valid.select(step, u64::MAX.into())))
            }
            ("rev", _) => Iter::Reversed(Box::new(inner.clone()), self.bind("len", inner.len())),
            ("enumerate", _) => Iter::Enumerated(Box::new(inner)),
            _ => Iter::Copied(Box::new(inner)),
        }))
    }

    /// The item at `position`, which is below the iterator's length.
    fn item(&mut self, iterator: &Iter, position: Expr) -> Flow<Value> {
        match iterator {
            Iter::Range { start, .. } => {
                Ok(Value::Data(start.clone() + position.cast(start.ty().scalar().unwrap_or(Scalar::U64))))
            }
            Iter::Slice(window) => {
                let element = self.index(Value::Slice(window.clone()), Value::Data(position), None)?;
                Ok(Value::Reference(Box::new(element)))
            }
            Iter::Copied(inner) => self.item(inner, position).and_then(|item| self.read(dereference(item))),
            Iter::Reversed(inner, len) => match &**inner {
                // Its length may be one short.
                Iter::Range { end, is_inclusive: true, .. } => {
                    Ok(Value::Data(end.clone() - position.cast(end.ty().scalar().unwrap_or(Scalar::U64))))
                }
                _ => self.item(inner, len.clone() - 1u64.into() - position),
            },
            Iter::Stepped(inner, step) => self.item(inner, position * step.clone()),
            Iter::Enumerated(inner) => {
                let item = self.item(inner, position.clone())?;
                self.tuple(vec![Value::Data(position), item])
            }
            Iter::Zipped(both) => {
                let items = vec![self.item(&both[0], position.clone())?, self.item(&both[1], position)?];
                self.tuple(items)
            }
        }
    }

    pub(super) fn for_loop(
        &mut self,
        label: LabelId,
        pattern: &Pattern,
        iterator: &Node,
        body: &Node,
    ) -> Flow<Value> {
        let iterator = self.rvalue(iterator)?;
        let iterator = self.iterate(iterator)?;
        let rounds = iterator.len();
        let (start, end, is_plain_range) = match &iterator {
            Iter::Range { start, end, is_inclusive: false } => (start.clone(), end.clone(), true),
            _ => (Expr::from(0u64), self.bind("len", rounds.clone()), false),
        };
        if rounds.as_constant() == Some(0) {
            return Ok(unit());
        }

        // The counter is fixed within a round.
        let counter = self.builder.undeclared("position", start.ty().clone(), false);
        self.builder.push(Statement::Declare(counter, start.clone()));
        let position = self.builder.place(counter).load();
        let bounds = &mut self.checks.bounds;
        let least = bounds.range(&start).0;
        let greatest = bounds.range(&end).1.saturating_sub(1);
        bounds.note_range(&position, (least.min(greatest), greatest));
        let is_bounded = iterator.is_over_memory() || bounds.range(&rounds).1.min(greatest) <= MAX_UNTESTED;

        let condition = position.clone().less(end);
        let is_short = rounds.as_constant().is_some_and(|rounds| rounds <= MAX_UNROLLED);
        let repeated = Loop {
            step: Some((counter, position.clone() + position.like(1))),
            unroll: if is_short { Unroll::Fully } else { Unroll::Auto },
            ..Loop::new(condition.clone(), Block::new())
        };
        let outcome = self.add_loop(label, repeated, is_bounded, |this| {
            this.assume(&condition);
            let item = if is_plain_range { Value::Data(position) } else { this.item(&iterator, position)? };
            this.bind_pattern(pattern, item)?;
            this.rvalue(body)
        });
        self.builder.program.variables[counter.0].is_mutable = true;
        outcome
    }
}

//! Which loops to lay out as straight code. WGSL cannot ask a driver for that, and a local array stays in registers only if its indices are constants.

use std::ops::Range;

use wakeline_core::ir::{Block, Expr, ExprKind, Loop, Op, Root, Scalar, Statement, Unroll, VariableId};

use super::Emitter;

fn assigns(statements: &[Statement], variable: VariableId) -> bool {
    let is_assignment = |statement: &Statement| match statement {
        Statement::Store(place, _) => place.root == Root::Variable(variable),
        Statement::Atomic { old: result, .. } | Statement::Subgroup(_, result) => *result == Some(variable),
        Statement::Loop(repeated) => repeated.step.as_ref().is_some_and(|(counter, _)| *counter == variable),
        _ => false,
    };
    statements.iter().any(|statement| statement.any(&is_assignment))
}

/// The counter's values in a loop that asks to be unrolled, counts up by one from a constant that `before` declares, and has no jumps.
fn fixed_rounds(before: &[Statement], repeated: &Loop) -> Option<Range<u64>> {
    let (counter, next) = repeated.step.as_ref()?;
    let ExprKind::Op(Op::Lt, sides) = repeated.condition.kind() else { return None };
    let is_counted = matches!(sides[0].kind(), ExprKind::Load(place) if place.root == Root::Variable(*counter))
        && *next == sides[0].clone() + sides[0].like(1);
    if repeated.unroll != Unroll::Fully
        || !is_counted
        || repeated.body.iter().any(Statement::jumps)
        || assigns(&repeated.body, *counter)
    {
        return None;
    }
    let declaration = before
        .iter()
        .rposition(|statement| matches!(statement, Statement::Declare(id, _) if id == counter))?;
    let Statement::Declare(_, start) = &before[declaration] else { return None };
    // Below this, the bits are the number in every type of integer.
    let end = sides[1]
        .as_constant()
        .filter(|&end| end < 128 && sides[1].ty().scalar().is_some_and(|scalar| scalar.is_integer()))?;
    let start = start.as_constant().filter(|&start| start <= end)?;
    (!assigns(&before[declaration..], *counter)).then_some(start..end)
}

/// The most copies that unrolling makes of any statement in a block.
fn copies(block: &Block, max_copies: u64) -> u64 {
    let of = |(position, statement): (usize, &Statement)| {
        let inner = statement.blocks().into_iter().map(|inner| copies(inner, max_copies)).max().unwrap_or(1);
        let Statement::Loop(repeated) = statement else { return inner };
        fixed_rounds(&block[..position], repeated)
            .map(|rounds| (rounds.end - rounds.start) * inner)
            .filter(|&all| all <= max_copies)
            .unwrap_or(inner)
    };
    block.iter().enumerate().map(of).max().unwrap_or(1).max(1)
}

impl Emitter<'_> {
    /// Emits a loop that follows `before` as straight code, if it can. Inner loops come first.
    pub(super) fn try_to_unroll(&mut self, before: &[Statement], repeated: &Loop) -> bool {
        let max_copies = self.module.max_copies;
        let fits = |rounds: &Range<u64>| {
            (rounds.end - rounds.start) * copies(&repeated.body, max_copies) <= max_copies
        };
        let Some((rounds, (counter, _))) =
            fixed_rounds(before, repeated).filter(fits).zip(repeated.step.as_ref())
        else {
            return false;
        };
        let scalar = self.program.variables[counter.0].ty.scalar().expect("it is an integer");
        for round in rounds.clone() {
            self.constants.insert(*counter, Expr::from_bits(scalar, round));
            self.line("{");
            self.indented(|this| this.block(&repeated.body));
            self.line("}");
        }
        self.constants.remove(counter);
        self.assign(*counter, super::literal(scalar, rounds.end));
        true
    }

    /// The value of an integer or a condition that depends only on constants and on the counters of unrolled loops.
    pub(super) fn constant(&self, expr: &Expr) -> Option<Expr> {
        let scalar = expr.ty().scalar().filter(|&scalar| scalar.is_integer() || scalar == Scalar::Bool)?;
        let value = match expr.kind() {
            ExprKind::Load(place) => match &place.root {
                Root::Variable(id) => self.constants.get(id)?.clone(),
                Root::Element(..) => return None,
            },
            ExprKind::Op(op, operands) => Expr::op(
                *op,
                operands.iter().map(|operand| self.constant(operand)).collect::<Option<Vec<_>>>()?,
            ),
            ExprKind::Cast(value) => self.constant(value)?.cast(scalar),
            ExprKind::Bitcast(value) => self.constant(value)?.bitcast(scalar),
            ExprKind::Select(condition, yes, no) => {
                self.constant(if self.constant(condition)?.as_constant()? == 1 { yes } else { no })?
            }
            _ => expr.clone(),
        };
        value.as_constant().map(|_| value)
    }

    /// The expression, or its value if that is [known](Self::constant).
    pub(super) fn folded(&self, expr: &Expr) -> Expr {
        self.constant(expr).unwrap_or_else(|| expr.clone())
    }
}

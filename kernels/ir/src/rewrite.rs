//! Replaces parts of expressions and statements.

use crate::{Expr, ExprKind, Place, Root, Selector, Statement, SubgroupOp};

/// What replaces an expression, whose operands have been replaced already.
type Change<'a> = &'a dyn Fn(Expr) -> Expr;

impl Place {
    fn rewritten(&self, change: Change<'_>) -> Self {
        let mut place = self.clone();
        if let Root::Element(_, index) = &mut place.root {
            *index = index.rewritten(change);
        }
        for selector in &mut place.path {
            if let Selector::Index(index) = selector {
                *index = index.rewritten(change);
            }
        }
        place
    }
}

impl Expr {
    /// The expression with `change` applied to each of its parts, from the innermost outwards.
    pub(crate) fn rewritten(&self, change: Change<'_>) -> Self {
        let all = |operands: &[Self]| operands.iter().map(|operand| operand.rewritten(change)).collect();
        let kind = match self.kind() {
            ExprKind::Load(place) => ExprKind::Load(place.rewritten(change)),
            ExprKind::Op(op, operands) => ExprKind::Op(*op, all(operands)),
            ExprKind::Compose(members) => ExprKind::Compose(all(members)),
            ExprKind::Call(routine, arguments) => ExprKind::Call(routine.clone(), all(arguments)),
            ExprKind::Cast(value) => ExprKind::Cast(value.rewritten(change)),
            ExprKind::Bitcast(value) => ExprKind::Bitcast(value.rewritten(change)),
            ExprKind::Member(whole, position) => ExprKind::Member(whole.rewritten(change), *position),
            ExprKind::Select(condition, yes, no) => {
                ExprKind::Select(condition.rewritten(change), yes.rewritten(change), no.rewritten(change))
            }
            leaf @ (ExprKind::Constant(_) | ExprKind::Zero | ExprKind::Builtin(..)) => leaf.clone(),
        };
        change(Self::new(kind, self.ty().clone()))
    }
}

impl Statement {
    /// Rewrites the expressions directly within it. A store's place goes through `change` as a load.
    pub(crate) fn rewrite(&mut self, change: Change<'_>) {
        let expressions = match self {
            Self::Declare(_, value) | Self::If(value, ..) | Self::Subgroup(SubgroupOp::Ballot(value), _) => {
                vec![value]
            }
            Self::Store(place, value) => {
                if let ExprKind::Load(changed) = place.load().rewritten(change).kind() {
                    *place = changed.clone();
                }
                vec![value]
            }
            Self::Loop(repeated) => {
                repeated.step.iter_mut().map(|(_, next)| next).chain([&mut repeated.condition]).collect()
            }
            Self::Atomic { index, operands, .. } => operands.iter_mut().chain([index]).collect(),
            Self::Subgroup(SubgroupOp::Shuffle(value, source), _) => vec![value, source],
            _ => Vec::new(),
        };
        for expr in expressions {
            *expr = expr.rewritten(change);
        }
    }

    /// The blocks directly within it.
    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::If(_, yes, no) => vec![yes, no],
            Self::Loop(repeated) => vec![&mut repeated.body],
            _ => Vec::new(),
        }
    }
}

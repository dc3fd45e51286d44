//! What is known of unsigned values, so that checks that cannot fail are left out.

use std::collections::HashMap;

use crate::{Expr, ExprKind, Op, Scalar};

/// The least and the greatest value.
pub(super) type Range = (u64, u64);

#[derive(Default)]
pub(super) struct Bounds {
    ranges: HashMap<Expr, Range>,
    /// Conditions on fixed values that hold in the current block.
    pub(super) facts: Vec<Expr>,
}

impl Bounds {
    /// `value` is fixed.
    pub(super) fn note_range(&mut self, value: &Expr, range: Range) {
        self.ranges.insert(value.clone(), range);
    }

    /// The range of an unsigned value. For any other, it is that of `u64`.
    pub(super) fn range(&self, value: &Expr) -> Range {
        let Some(scalar) = value.ty().scalar().filter(|&scalar| scalar == scalar.unsigned()) else {
            return (0, u64::MAX);
        };
        let greatest = scalar.limits().1 as u64;
        let known = self.ranges.get(value).copied().or_else(|| self.derive(value, scalar));
        known.filter(|&(_, high)| high <= greatest).unwrap_or((0, greatest))
    }

    fn derive(&self, value: &Expr, scalar: Scalar) -> Option<Range> {
        match value.kind() {
            ExprKind::Constant(bits) => Some((*bits, *bits)),
            ExprKind::Cast(inner) => Some(self.range(inner)),
            ExprKind::Select(_, yes, no) => {
                let yes = self.range(yes);
                let no = self.range(no);
                Some((yes.0.min(no.0), yes.1.max(no.1)))
            }
            ExprKind::Op(op, operands) if operands.len() == 2 => {
                let a = self.range(&operands[0]);
                let b = self.range(&operands[1]);
                match op {
                    Op::Add => Some((a.0.checked_add(b.0)?, a.1.checked_add(b.1)?)),
                    Op::Sub => Some((a.0.checked_sub(b.1)?, a.1 - b.0)),
                    Op::Mul => Some((a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?)),
                    Op::Div => Some((0, a.1 / b.0.max(1))),
                    Op::Rem if b.0 > 0 => Some((0, a.1.min(b.1 - 1))),
                    Op::And | Op::Min => Some((0, a.1.min(b.1))),
                    Op::Max => Some((a.0.max(b.0), a.1.max(b.1))),
                    Op::Shr if b.1 < scalar.bits().into() => Some((0, a.1 >> b.0)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// `condition`, or `true` if it is sure to hold.
    pub(super) fn simplify(&self, condition: Expr) -> Expr {
        let is_unsigned =
            |value: &Expr| value.ty().scalar().is_some_and(|scalar| scalar == scalar.unsigned());
        let holds = match condition.kind() {
            _ if self.facts.contains(&condition) => true,
            ExprKind::Op(Op::And, parts) => {
                return self.simplify(parts[0].clone()) & self.simplify(parts[1].clone());
            }
            ExprKind::Op(op, operands) if operands.len() == 2 && is_unsigned(&operands[0]) => {
                let a = self.range(&operands[0]);
                let b = self.range(&operands[1]);
                match op {
                    Op::Lt => a.1 < b.0,
                    Op::Le => a.1 <= b.0 || operands[0] == operands[1],
                    Op::Ne => a.1 < b.0 || b.1 < a.0,
                    _ => false,
                }
            }
            _ => false,
        };
        if holds { true.into() } else { condition }
    }
}

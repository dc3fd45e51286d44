//! Comparisons of each element. Those of integers are exact, whatever their types.

use std::sync::Arc;

use super::{cast, select};
use crate::dtype::{DTypeKind, Rules};
use crate::expr::{Node, Scalar, apply, common_type, with};
use crate::fused::Op;
use crate::{DType, Expr};

fn holds(op: Op, left: i128, right: i128) -> bool {
    match op {
        Op::Lt => left < right,
        Op::Le => left <= right,
        Op::Eq => left == right,
        _ => left != right,
    }
}

/// The outcome for all elements, if one side is an integer that the other's type cannot hold, or if both are single integers.
fn foregone(op: Op, operands: &[Arc<Node>; 2]) -> Option<bool> {
    let is_outside = |value: i128, other: &Node| {
        let [least, most] = other.dtype.limits();
        !(least..=most).contains(&value)
    };
    let [left, right] = operands;
    match (left.scalar(), right.scalar()) {
        (Some(Scalar::Integer(left)), Some(Scalar::Integer(right))) => Some(holds(op, left, right)),
        (Some(Scalar::Integer(value)), None) if right.dtype.is_exact() && is_outside(value, right) => {
            Some(holds(op, value, 0))
        }
        (None, Some(Scalar::Integer(value))) if left.dtype.is_exact() && is_outside(value, left) => {
            Some(holds(op, 0, value))
        }
        _ => None,
    }
}

fn compare(op: Op, left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| {
        let [left, right] = operands.clone().map(|node| Expr::of(Ok(node)));
        if let Some(outcome) = foregone(op, &operands) {
            return Ok(match operands.iter().find(|node| node.scalar().is_none()) {
                Some(array) => select(Expr::of(Ok(array.clone())), outcome, outcome),
                None => outcome.into(),
            });
        }
        let within = common_type(&operands);
        if within.is_exact() || !operands.iter().all(|node| node.dtype.is_exact()) {
            return apply(op, within, &operands);
        }
        // No integer type holds both a signed integer and a `uint64`.
        let (is_negative, if_negative) = if operands[0].dtype.kind() == DTypeKind::Signed {
            (less(&left, 0), holds(op, -1, 0))
        } else {
            (less(&right, 0), holds(op, 0, -1))
        };
        Ok(select(is_negative, if_negative, compare(op, cast(left, DType::U64), cast(right, DType::U64))))
    })
}

macro_rules! comparisons {
    ($($name:ident($x:ident, $y:ident) = $op:ident($left:ident, $right:ident) $doc:literal,)*) => {$(
        #[doc = concat!("Whether `x ", $doc, " y`.")]
        pub fn $name($x: impl Into<Expr>, $y: impl Into<Expr>) -> Expr {
            compare(Op::$op, $left.into(), $right.into())
        }
    )*};
}
comparisons! {
    less(x, y) = Lt(x, y) "<",
    less_equal(x, y) = Le(x, y) "<=",
    greater(x, y) = Lt(y, x) ">",
    greater_equal(x, y) = Le(y, x) ">=",
    equal(x, y) = Eq(x, y) "==",
    not_equal(x, y) = Ne(x, y) "!=",
}

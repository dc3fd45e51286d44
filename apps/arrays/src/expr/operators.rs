//! Rust's operators on arrays and expressions.

use std::ops;

use super::{Expr, Scalar, apply, common_type, with};
use crate::fused::Op;
use crate::math::{equal, less, not_equal, select};
use crate::{Array, DType};

/// In the operands' common type. Plain integers that would overflow become floats, since Python's do not wrap around.
fn arithmetic(op: Op, on_booleans: Op, left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| match common_type(&operands) {
        DType::Bool => apply(on_booleans, DType::Bool, &operands),
        _ => Expr::without_overflow(op, &operands),
    })
}

impl Expr {
    pub(crate) fn without_overflow(
        op: Op,
        operands: &[std::sync::Arc<super::Node>],
    ) -> wakeline_core::Result<Self> {
        let within = common_type(operands);
        if within.is_exact() && operands.iter().all(|operand| operand.is_weak()) {
            let rounded = apply(op, DType::F64, operands)?;
            let value = rounded
                .0
                .as_ref()
                .ok()
                .and_then(|node| node.scalar())
                .map_or(0.0, |value| value.to_complex().re);
            if value.abs() >= 2f64.powi(63) || value.fract() != 0.0 {
                return Ok(rounded);
            }
        }
        apply(op, within, operands)
    }

    /// The quotient, rounded down, and the remainder. Both are 0 for an integer divisor of 0.
    pub(crate) fn divide_with_remainder(self, divisor: Self) -> [Self; 2] {
        let mut remainder = None;
        let quotient = with([self, divisor], |operands| {
            let within =
                Some(common_type(&operands)).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I8);
            let (rest, [dividend, divisor]) =
                (apply(Op::Rem, within, &operands)?, operands.clone().map(|node| super::cast(&node, within)));
            let is_off = not_equal(&rest, 0) & not_equal(less(&rest, 0), less(&divisor, 0));
            remainder = Some(select(&is_off, &rest + &divisor, &rest));
            if within.is_exact() {
                return Ok(apply(Op::Div, within, &operands)? - is_off);
            }
            // The division is all but exact.
            let whole = with([(&dividend - rest) / &divisor], |near| apply(Op::Rint, within, &near));
            Ok(select(equal(&divisor, 0), dividend / &divisor, whole - is_off))
        });
        [quotient.clone(), remainder.unwrap_or(quotient)]
    }
}

fn divide(left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| {
        apply(
            Op::Div,
            Some(common_type(&operands)).filter(|dtype| !dtype.is_exact()).unwrap_or(DType::F64),
            &operands,
        )
    })
}

fn bitwise(op: Op, left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| apply(op, common_type(&operands), &operands))
}

fn invert(operand: Expr) -> Expr {
    with([operand], |[node]| {
        let ones = Scalar::from_bits(&Scalar::Integer(-1).to_bits(node.dtype), node.dtype);
        let ones = Expr::number(ones, node.dtype, true).0?;
        apply(Op::Xor, node.dtype, &[node, ones])
    })
}

macro_rules! operators {
    ($($operand:ty),*) => {$(
        impl ops::Neg for $operand {
            type Output = Expr;

            fn neg(self) -> Expr {
                with([self.into()], |operands| apply(Op::Neg, operands[0].dtype, &operands))
            }
        }

        impl ops::Not for $operand {
            type Output = Expr;

            fn not(self) -> Expr {
                invert(self.into())
            }
        }

        operators!(@binary $operand:
            Add add |left, right| arithmetic(Op::Add, Op::Or, left, right),
            Sub sub |left, right| arithmetic(Op::Sub, Op::Sub, left, right),
            Mul mul |left, right| arithmetic(Op::Mul, Op::And, left, right),
            Div div divide,
            Rem rem |left: Expr, right| left.divide_with_remainder(right)[1].clone(),
            BitAnd bitand |left, right| bitwise(Op::And, left, right),
            BitOr bitor |left, right| bitwise(Op::Or, left, right),
            BitXor bitxor |left, right| bitwise(Op::Xor, left, right)
        );
    )*};
    (@binary $operand:ty: $($name:ident $method:ident $function:expr),*) => {$(
        impl<T: Into<Expr>> ops::$name<T> for $operand {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                ($function)(self.into(), other.into())
            }
        }

        operators!(@numbers $operand: $name $method: i64, f64, num_complex::Complex<f64>);
    )*};
    (@numbers $operand:ty: $name:ident $method:ident: $($number:ty),*) => {$(
        impl ops::$name<$operand> for $number {
            type Output = Expr;

            fn $method(self, other: $operand) -> Expr {
                ops::$name::$method(Expr::from(self), other)
            }
        }
    )*};
}
operators!(Array, &Array, Expr, &Expr);

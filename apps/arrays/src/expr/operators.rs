//! Rust's operators on arrays and expressions.

use std::ops;
use std::sync::Arc;

use super::{Expr, Node, Scalar, apply, common_type, with};
use crate::dtype::Rules;
use crate::fused::Op;
use crate::math::{equal, less, not_equal, select};
use crate::{Array, DType};

/// In the operands' common type.
fn arithmetic(op: Op, on_booleans: Op, left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| {
        let within = common_type(&operands);
        Expr::on_plain_integers(op, &operands).map_or_else(
            || apply(if within == DType::Bool { on_booleans } else { op }, within, &operands),
            Ok,
        )
    })
}

impl Expr {
    /// A plain integer. One that no integer type holds counts as a float, except to [`on_plain_integers`](Self::on_plain_integers).
    pub(crate) fn integer(value: i128) -> Self {
        let holding = [DType::I64, DType::U64]
            .into_iter()
            .find(|dtype| (dtype.limits()[0]..=dtype.limits()[1]).contains(&value));
        Self::number(Scalar::Integer(value), holding.unwrap_or(DType::F64), true)
    }

    /// Arithmetic as on Python's own integers, which do not wrap around. `None` if the operands are anything else.
    pub(crate) fn on_plain_integers(op: Op, operands: &[Arc<Node>]) -> Option<Self> {
        let value = |node: &Arc<Node>| {
            if let (Scalar::Integer(value), true) = (node.scalar()?, node.is_weak()) {
                Some(value)
            } else {
                None
            }
        };
        let a = value(&operands[0])?;
        let b = value(operands.last()?)?;
        let exact = match op {
            Op::Add => a.checked_add(b),
            Op::Sub => a.checked_sub(b),
            Op::Mul => a.checked_mul(b),
            Op::Neg => a.checked_neg(),
            Op::Shl | Op::Shr if b < 0 => return None,
            Op::Shl => Some(a.checked_mul(2i128.checked_pow(b.try_into().ok()?)?)?),
            Op::Shr => Some(a >> b.min(127)),
            _ => b.try_into().ok().and_then(|exponent| a.checked_pow(exponent)),
        };
        Some(exact.map_or_else(
            || Self::of(apply(op, DType::F64, operands).and_then(|rounded| rounded.0)),
            Self::integer,
        ))
    }

    /// The quotient, rounded down, and the remainder. Both are 0 for an integer divisor of 0.
    pub(crate) fn divide_with_remainder(self, divisor: Self) -> [Self; 2] {
        let mut remainder = None;
        let quotient = with([self, divisor], |operands| {
            let within =
                Some(common_type(&operands)).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I8);
            let rest = apply(Op::Rem, within, &operands)?;
            let [dividend, divisor] = operands.clone().map(|node| super::cast(&node, within));
            let is_off = not_equal(&rest, 0) & not_equal(less(&rest, 0), less(&divisor, 0));
            let wrapped = select(&is_off, &rest + &divisor, &rest);
            if within.is_exact() {
                remainder = Some(wrapped);
                return Ok(apply(Op::Div, within, &operands)? - is_off);
            }
            let with_sign_of =
                |x: Expr, sign: &Expr| with([x, sign.clone()], |both| apply(Op::Copysign, within, &both));
            remainder = Some(with_sign_of(wrapped, &divisor));
            // The division is all but exact.
            let whole = with([(&dividend - rest) / &divisor], |near| apply(Op::Rint, within, &near));
            let ratio = dividend / &divisor;
            Ok(select(equal(&divisor, 0), &ratio, with_sign_of(whole - is_off, &ratio)))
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

fn shift(op: Op, left: Expr, right: Expr) -> Expr {
    with([left, right], |operands| {
        let within = Some(common_type(&operands)).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I8);
        Expr::on_plain_integers(op, &operands).map_or_else(|| apply(op, within, &operands), Ok)
    })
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
                with([self.into()], |operands| Expr::on_plain_integers(Op::Neg, &operands).map_or_else(|| apply(Op::Neg, operands[0].dtype, &operands), Ok))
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
            BitXor bitxor |left, right| bitwise(Op::Xor, left, right),
            Shl shl |left, right| shift(Op::Shl, left, right),
            Shr shr |left, right| shift(Op::Shr, left, right)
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

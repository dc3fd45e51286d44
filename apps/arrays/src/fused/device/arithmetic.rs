//! A program's operations in the typed form. A boolean is a `u8`.

use wakeline_core::ir::{Builder, Expr, Loop, Op as Primitive, Scalar, Statement};

use super::Op;
use crate::DType;
use crate::dtype::Rules;

/// The result, of type `dtype`, of an operation that has operands. They cost nothing to repeat.
pub(super) fn apply(builder: &mut Builder, op: Op, dtype: DType, operands: &[Expr]) -> Expr {
    let [a, b, c] = std::array::from_fn(|at| operands[at.min(operands.len() - 1)].clone());
    let zero = a.like(0);
    match op {
        Op::Cast => a.cast(dtype.scalar()),
        Op::Select => a.differs(zero).select(b, c),
        Op::Real => a.member(0),
        Op::Imag => a.member(1),
        Op::Pack => Expr::compose(dtype.ty(), vec![a, b]),
        Op::Min | Op::Max => combine(op, dtype, a, b),
        Op::Rem if dtype.is_exact() => b.clone().equals(zero.clone()).select(zero, a % b),
        Op::Pow if dtype.is_exact() => power(builder, a, b).cast(dtype.scalar()),
        Op::Rank => {
            let bits = a.bitcast(Scalar::I32);
            let magnitude = builder.bind("magnitude", bits.clone() & i32::MAX.into());
            let rank = bits.less(0i32.into()).select(Expr::from(0i32) - magnitude.clone(), magnitude.clone());
            Expr::from(f32::INFINITY.to_bits() as i32).less(magnitude).select(i32::MAX.into(), rank)
        }
        Op::Join => {
            let low = Expr::op(Primitive::Not, [b.cast(Scalar::U32)]).cast(Scalar::I64);
            Expr::op(Primitive::Shl, [a.clone(), a.like(32)]) | low
        }
        Op::Erf => super::erf::erf(builder, a, dtype),
        Op::Shl | Op::Shr => {
            let bits = 8 * dtype.size() as i64;
            let is_within = zero.clone().at_most(b.clone()) & b.clone().less(b.like(bits));
            let beyond = if op == Op::Shl { zero } else { a.clone() >> b.like(bits - 1) >> b.like(1) };
            is_within.select(Expr::op(primitive(op), [a, b]), beyond)
        }
        Op::Hypot => {
            // CUDA's may be a unit too large, which beside the largest number is infinite.
            let sizes = [a, b].map(|side| Expr::op(Primitive::Abs, [side]));
            let [less, greater] = [Primitive::Min, Primitive::Max].map(|op| Expr::op(op, sizes.clone()));
            let is_negligible = less.less(Expr::from(1e-9f32).cast(dtype.scalar()) * greater.clone());
            is_negligible.select(greater, Expr::op(Primitive::Hypot, operands))
        }
        _ => Expr::op(primitive(op), operands).cast(dtype.scalar()),
    }
}

/// One step of a fold. A NaN wins over any number.
pub(super) fn combine(op: Op, dtype: DType, total: Expr, term: Expr) -> Expr {
    let stays = match op {
        Op::Mul if dtype.is_complex() => {
            let product = |left, right| total.member(left) * term.member(right);
            return Expr::compose(
                dtype.ty(),
                vec![product(0, 0) - product(1, 1), product(0, 1) + product(1, 0)],
            );
        }
        _ if dtype.is_complex() => {
            return Expr::compose(
                dtype.ty(),
                [0, 1].map(|part| total.member(part) + term.member(part)).into(),
            );
        }
        Op::Min if !dtype.is_exact() => total.clone().less(term.clone()),
        Op::Max if !dtype.is_exact() => term.clone().less(total.clone()),
        _ => return Expr::op(primitive(op), [total, term]),
    };
    (stays | total.clone().differs(total.clone())).select(total, term)
}

/// What a fold starts from.
pub(super) fn neutral(op: Op, dtype: DType) -> Expr {
    // A cast to an integer saturates.
    match op {
        Op::Min => Expr::from(f64::INFINITY).cast(dtype.scalar()),
        Op::Max => Expr::from(f64::NEG_INFINITY).cast(dtype.scalar()),
        Op::Mul if dtype.is_complex() => {
            Expr::compose(dtype.ty(), [1u32, 0].map(|part| Expr::from(part).cast(dtype.scalar())).into())
        }
        Op::Mul => Expr::from(1u32).cast(dtype.scalar()),
        _ => Expr::zero(dtype.ty()),
    }
}

/// A power by squaring, modulo 2⁶⁴.
fn power(builder: &mut Builder, base: Expr, exponent: Expr) -> Expr {
    let [result, base, exponent] =
        [("result", 1u64.into()), ("base", base), ("exponent", exponent)].map(|(name, first)| {
            let variable = builder.variable(name, first.cast(Scalar::U64));
            builder.place(variable)
        });
    let round = builder.block(|builder| {
        let is_odd = (exponent.load() % 2u64.into()).differs(0u64.into());
        builder.when(is_odd, |builder| builder.store(result.clone(), result.load() * base.load()));
        builder.store(exponent.clone(), exponent.load() / 2u64.into());
        builder.store(base.clone(), base.load() * base.load());
    });
    builder.push(Statement::Loop(Loop::new(exponent.load().differs(0u64.into()), round)));
    result.load()
}

fn primitive(op: Op) -> Primitive {
    macro_rules! named_alike {
        ($($name:ident)*) => {
            match op {
                $(Op::$name => Primitive::$name,)*
                Op::Pow => Primitive::Powf,
                Op::Log => Primitive::Ln,
                Op::Log1p => Primitive::Ln1p,
                Op::Expm1 => Primitive::ExpM1,
                Op::Rint => Primitive::RoundTiesEven,
                Op::Input | Op::Scalar | Op::Halves | Op::Cast | Op::Select | Op::Real | Op::Imag | Op::Pack | Op::Rank | Op::Join | Op::Erf => {
                    unreachable!("{op:?} is no arithmetic")
                }
            }
        };
    }
    named_alike!(
        Add Sub Mul Div Rem Neg Abs Min Max And Or Xor Shl Shr Eq Ne Lt Le Floor Ceil Trunc Copysign Sqrt Cbrt Hypot
        Exp Exp2 Log2 Log10 Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh
    )
}

//! The operations on scalars.

use crate::Scalar;

/// An operation on scalars, which has a result for all operands.
///
/// Integers wrap. Floats follow IEEE 754, round each result to nearest, and are fused only by [`MulAdd`](Self::MulAdd). The
/// operands have one type, except for the distance of a shift, which is a `U32`. [`accepts`](Self::accepts) says which types those can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the rest are Rust's operators and methods of the same names")]
pub enum Op {
    Add,
    Sub,
    Mul,
    /// For integers, `x / 0` is 0, and the least value over -1 is itself.
    Div,
    /// It has the sign of the dividend. For integers, `x % 0` is `x`.
    Rem,
    Neg,
    /// The least value of a signed integer stays as it is, and so does any unsigned one.
    Abs,
    /// A NaN loses to a number. Of two zeros, either may be the result.
    Min,
    /// As [`Min`](Self::Min).
    Max,
    /// On integers and on truth values, like the next three. Both operands are evaluated.
    And,
    Or,
    Xor,
    /// It flips every bit of an integer, and turns a truth value into the other.
    Not,
    /// The distance counts modulo the width.
    Shl,
    /// The distance counts modulo the width. It is arithmetic for signed types.
    Shr,
    /// The upper half of the product of two `U32` or two `U64`.
    MulHigh,
    /// It gives a `U32`, like the next one.
    CountOnes,
    /// It counts within the operand's width, and gives that width for 0.
    LeadingZeros,
    /// It gives a `Bool`, like the next three. With a NaN, only `Ne` holds.
    Eq,
    Ne,
    Lt,
    Le,
    /// The first operand times the second, plus the third, rounded once.
    MulAdd,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Halves round away from zero.
    Round,
    RoundTiesEven,
    Copysign,
    /// This one and all below it come from the device's library, and may be a few units off in the last place.
    Exp,
    Exp2,
    ExpM1,
    Ln,
    Ln1p,
    Log2,
    Log10,
    Powf,
    Cbrt,
    Hypot,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

impl Op {
    /// Every operation.
    #[rustfmt::skip]
    pub const ALL: &[Self] = &[
        Self::Add, Self::Sub, Self::Mul, Self::Div, Self::Rem, Self::Neg, Self::Abs, Self::Min, Self::Max, Self::And,
        Self::Or, Self::Xor, Self::Not, Self::Shl, Self::Shr, Self::MulHigh, Self::CountOnes, Self::LeadingZeros,
        Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::MulAdd, Self::Sqrt, Self::Floor, Self::Ceil, Self::Trunc,
        Self::Round, Self::RoundTiesEven, Self::Copysign, Self::Exp, Self::Exp2, Self::ExpM1, Self::Ln, Self::Ln1p,
        Self::Log2, Self::Log10, Self::Powf, Self::Cbrt, Self::Hypot, Self::Sin, Self::Cos, Self::Tan, Self::Asin,
        Self::Acos, Self::Atan, Self::Atan2, Self::Sinh, Self::Cosh, Self::Tanh,
        Self::Asinh, Self::Acosh, Self::Atanh,
    ];

    /// The number of its operands.
    pub fn arity(self) -> usize {
        use Op::*;
        match self {
            MulAdd => 3,
            Add | Sub | Mul | Div | Rem | Min | Max | And | Or | Xor | Shl | Shr | MulHigh => 2,
            Eq | Ne | Lt | Le | Copysign | Powf | Hypot | Atan2 => 2,
            _ => 1,
        }
    }

    /// Whether every device gives the same result.
    pub fn is_exact(self) -> bool {
        (self as u8) < Self::Exp as u8
    }

    /// Whether its first operand may have this type.
    pub fn accepts(self, operand: Scalar) -> bool {
        use Op::*;
        match self {
            Eq | Ne => true,
            Add | Sub | Mul | Div | Rem | Neg | Abs | Min | Max | Lt | Le => operand != Scalar::Bool,
            And | Or | Xor | Not => !operand.is_float(),
            Shl | Shr | CountOnes | LeadingZeros => operand.is_integer(),
            MulHigh => matches!(operand, Scalar::U32 | Scalar::U64),
            _ => operand.is_float(),
        }
    }

    /// The type of its result, given that of its first operand.
    pub fn result(self, operand: Scalar) -> Scalar {
        match self {
            Self::Eq | Self::Ne | Self::Lt | Self::Le => Scalar::Bool,
            Self::CountOnes | Self::LeadingZeros => Scalar::U32,
            _ => operand,
        }
    }
}

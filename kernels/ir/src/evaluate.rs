//! Arithmetic on the bits of scalars, for constant folding and for the interpreter. Bits above a scalar's width are zero.

use half::{bf16, f16};

use crate::{Op, Scalar};

/// The value of an integer or a truth value.
pub(crate) fn integer(scalar: Scalar, bits: u64) -> i128 {
    let spare = 64 - scalar.bits();
    if scalar.is_signed() { ((bits << spare) as i64 >> spare).into() } else { bits.into() }
}

/// The bits of `value`, wrapped to an integer type.
pub(crate) fn wrap(scalar: Scalar, value: i128) -> u64 {
    value as u64 & (u64::MAX >> (64 - scalar.bits()))
}

/// The value of a float.
pub(crate) fn float(scalar: Scalar, bits: u64) -> f64 {
    match scalar {
        Scalar::F16 => f16::from_bits(bits as u16).to_f64(),
        Scalar::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        Scalar::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Rust's `as`. A half is rounded to `f32` first.
pub(crate) fn cast(from: Scalar, to: Scalar, bits: u64) -> u64 {
    let single = || if from.is_float() { float(from, bits) as f32 } else { integer(from, bits) as f32 };
    match to {
        Scalar::F16 => f16::from_f32(single()).to_bits().into(),
        Scalar::Bf16 => bf16::from_f32(single()).to_bits().into(),
        Scalar::F32 => single().to_bits().into(),
        Scalar::F64 if from.is_float() => float(from, bits).to_bits(),
        Scalar::F64 => (integer(from, bits) as f64).to_bits(),
        _ if from.is_float() => wrap(to, (float(from, bits) as i128).clamp(to.limits().0, to.limits().1)),
        _ => wrap(to, integer(from, bits)),
    }
}

/// The result of `op`, which accepts `scalar`. Operands beyond its arity are ignored.
pub(crate) fn apply(op: Op, scalar: Scalar, operands: [u64; 3]) -> u64 {
    match scalar {
        Scalar::F32 => apply_to_f32(op, operands.map(|bits| f32::from_bits(bits as u32))),
        Scalar::F64 => apply_to_f64(op, operands.map(f64::from_bits)),
        _ => apply_to_integers(op, scalar, operands[0], operands[1]),
    }
}

fn apply_to_integers(op: Op, scalar: Scalar, left: u64, right: u64) -> u64 {
    let a = integer(scalar, left);
    let b = integer(scalar, right);
    let distance = right as u32 % scalar.bits();
    let result = match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a.wrapping_mul(b),
        Op::Div => a.checked_div(b).unwrap_or(0),
        Op::Rem => a.checked_rem(b).unwrap_or(a),
        Op::Neg => -a,
        Op::Abs => a.abs(),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Not if scalar == Scalar::Bool => a ^ 1,
        Op::Not => !a,
        Op::Shl => a << distance,
        Op::Shr => a >> distance,
        Op::MulHigh => a.wrapping_mul(b) >> scalar.bits(),
        Op::CountOnes => left.count_ones().into(),
        Op::LeadingZeros => (left.leading_zeros() - (64 - scalar.bits())).into(),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        _ => unreachable!("{op:?} does not accept {scalar}"),
    };
    wrap(op.result(scalar), result)
}

macro_rules! apply_to_floats {
    ($name:ident, $float:ty) => {
        fn $name(op: Op, [a, b, c]: [$float; 3]) -> u64 {
            let result = match op {
                Op::Eq => return (a == b).into(),
                Op::Ne => return (a != b).into(),
                Op::Lt => return (a < b).into(),
                Op::Le => return (a <= b).into(),
                Op::Add => a + b,
                Op::Sub => a - b,
                Op::Mul => a * b,
                Op::Div => a / b,
                Op::Rem => a % b,
                Op::Neg => -a,
                Op::Abs => a.abs(),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                Op::MulAdd => a.mul_add(b, c),
                Op::Sqrt => a.sqrt(),
                Op::Floor => a.floor(),
                Op::Ceil => a.ceil(),
                Op::Trunc => a.trunc(),
                Op::Round => a.round(),
                Op::RoundTiesEven => a.round_ties_even(),
                Op::Copysign => a.copysign(b),
                Op::Exp => a.exp(),
                Op::Exp2 => a.exp2(),
                Op::ExpM1 => a.exp_m1(),
                Op::Ln => a.ln(),
                Op::Ln1p => a.ln_1p(),
                Op::Log2 => a.log2(),
                Op::Log10 => a.log10(),
                Op::Powf => a.powf(b),
                Op::Cbrt => a.cbrt(),
                Op::Hypot => a.hypot(b),
                Op::Sin => a.sin(),
                Op::Cos => a.cos(),
                Op::Tan => a.tan(),
                Op::Asin => a.asin(),
                Op::Acos => a.acos(),
                Op::Atan => a.atan(),
                Op::Atan2 => a.atan2(b),
                Op::Sinh => a.sinh(),
                Op::Cosh => a.cosh(),
                Op::Tanh => a.tanh(),
                // The standard library's overflow near the largest number, and lose digits near 1 and −1.
                Op::Asinh | Op::Acosh if a > 1e10 => a.ln() + <$float>::ln(2.0),
                Op::Asinh if a < -1e10 => -(-a).ln() - <$float>::ln(2.0),
                Op::Asinh => a.asinh(),
                Op::Acosh => (a - 1.0 + (a - 1.0).sqrt() * (a + 1.0).sqrt()).ln_1p(),
                Op::Atanh => a.abs().atanh().copysign(a),
                _ => unreachable!("{op:?} does not accept floats"),
            };
            result.to_bits().into()
        }
    };
}
apply_to_floats!(apply_to_f32, f32);
apply_to_floats!(apply_to_f64, f64);

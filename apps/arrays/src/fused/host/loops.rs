//! The loop of each operation in each type. The compiler vectorizes them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use wakeline_core::lang::f16;

use super::super::Op;
use super::super::program::Instruction;
use super::{elementary, sine};
use crate::DType;
use crate::dtype::Rules;
use crate::expr::for_real_type;

type Operands<'a> = [&'a [u8]; 3];

#[inline(always)]
fn unary<T: Pod, U: Pod>([a, ..]: Operands<'_>, out: &mut [u8], function: impl Fn(T) -> U) {
    for (out, &a) in cast_slice_mut(out).iter_mut().zip(cast_slice(a)) {
        *out = function(a);
    }
}

#[inline(always)]
fn binary<T: Pod, U: Pod>([a, b, _]: Operands<'_>, out: &mut [u8], function: impl Fn(T, T) -> U) {
    for (out, (&a, &b)) in cast_slice_mut(out).iter_mut().zip(cast_slice(a).iter().zip(cast_slice(b))) {
        *out = function(a, b);
    }
}

/// What only moves bits, in an integer of their size.
fn shuffle<T: Pod>(op: Op, all: Operands<'_>, out: &mut [u8]) {
    match op {
        Op::Real => unary(all, out, |[re, _]: [T; 2]| re),
        Op::Imag => unary(all, out, |[_, im]: [T; 2]| im),
        Op::Pack => binary(all, out, |re: T, im| [re, im]),
        _ => {
            let choices = all[0].iter().zip(cast_slice::<_, T>(all[1]).iter().zip(cast_slice(all[2])));
            for (out, (&condition, (&yes, &no))) in cast_slice_mut(out).iter_mut().zip(choices) {
                *out = if condition != 0 { yes } else { no };
            }
        }
    }
}

/// The arms that integers and floats share, and then those of their own.
macro_rules! arithmetic {
    ($number:ty, $op:ident, $all:ident, $out:ident, $($own:tt)*) => {
        match $op {
            Op::Eq => binary($all, $out, |a: $number, b| u8::from(a == b)),
            Op::Ne => binary($all, $out, |a: $number, b| u8::from(a != b)),
            Op::Lt => binary($all, $out, |a: $number, b| u8::from(a < b)),
            Op::Le => binary($all, $out, |a: $number, b| u8::from(a <= b)),
            $($own)*
            _ => unreachable!("`{}` does not take {}", $op.name(), stringify!($number)),
        }
    };
}

macro_rules! integers {
    ($($name:ident: $number:ty),*) => {$(
        fn $name(op: Op, all: Operands<'_>, out: &mut [u8]) {
            let is_negative = |a: $number| i128::from(a) < 0;
            arithmetic!($number, op, all, out,
                Op::Add => binary(all, out, <$number>::wrapping_add),
                Op::Sub => binary(all, out, <$number>::wrapping_sub),
                Op::Mul => binary(all, out, <$number>::wrapping_mul),
                Op::Div => binary(all, out, |a: $number, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                Op::Rem => binary(all, out, |a: $number, b| a.checked_rem(b).unwrap_or(0)),
                Op::Neg => unary(all, out, <$number>::wrapping_neg),
                Op::Abs => unary(all, out, |a: $number| if is_negative(a) { a.wrapping_neg() } else { a }),
                Op::Min => binary(all, out, <$number>::min),
                Op::Max => binary(all, out, <$number>::max),
                Op::And => binary(all, out, |a: $number, b| a & b),
                Op::Or => binary(all, out, |a: $number, b| a | b),
                Op::Xor => binary(all, out, |a: $number, b| a ^ b),
                Op::Shl => binary(all, out, |a: $number, b: $number| if (b as u64) < <$number>::BITS.into() { a << b } else { 0 }),
                Op::Shr => binary(all, out, |a: $number, b: $number| {
                    if (b as u64) < <$number>::BITS.into() { a >> b } else if is_negative(a) { !0 } else { 0 }
                }),
                Op::Pow => binary(all, out, |a: $number, b| power(a as u64, b as u64) as $number),
            )
        }
    )*};
}
integers!(on_u8: u8, on_u16: u16, on_u32: u32, on_u64: u64, on_i8: i8, on_i16: i16, on_i32: i32, on_i64: i64);

/// Modulo 2⁶⁴.
#[inline(never)]
fn power(base: u64, exponent: u64) -> u64 {
    base.wrapping_pow((exponent >> 32) as u32)
        .wrapping_pow(1 << 16)
        .wrapping_pow(1 << 16)
        .wrapping_mul(base.wrapping_pow(exponent as u32))
}

macro_rules! floats {
    ($($name:ident: $number:ident, $($fast:ident => $function:path),*;)*) => {$(
        #[inline(always)]
        fn $name(op: Op, all: Operands<'_>, out: &mut [u8]) {
            // These are calls into the system's library in any case, so they share one loop.
            let called: fn($number, $number) -> $number = match op {
                $(Op::$fast => return $function(cast_slice(all[0]), cast_slice_mut(out)),)*
                #[allow(unreachable_patterns)]
                Op::Sin | Op::Cos | Op::Exp | Op::Log => match op {
                    Op::Sin => |a, _| a.sin(),
                    Op::Cos => |a, _| a.cos(),
                    Op::Exp => |a, _| a.exp(),
                    _ => |a, _| a.ln(),
                },
                Op::Tan => |a, _| a.tan(),
                Op::Asin => |a, _| a.asin(),
                Op::Acos => |a, _| a.acos(),
                Op::Atan => |a, _| a.atan(),
                Op::Sinh => |a, _| a.sinh(),
                Op::Cosh => |a, _| a.cosh(),
                Op::Tanh => |a, _| a.tanh(),
                // The standard library's overflow near the largest number, and lose digits near 1 and −1.
                Op::Asinh => |a, _| if a.abs() < 1e10 { a.asinh() } else { (a.abs().ln() + $number::ln(2.0)).copysign(a) },
                Op::Acosh => |a, _| match a - 1.0 {
                    above if above < 1e10 => (above + above.sqrt() * (above + 2.0).sqrt()).ln_1p(),
                    _ => a.ln() + $number::ln(2.0),
                },
                Op::Atanh => |a, _| a.abs().atanh().copysign(a),
                Op::Exp2 => |a, _| a.exp2(),
                Op::Expm1 => |a, _| a.exp_m1(),
                Op::Log2 => |a, _| a.log2(),
                Op::Log10 => |a, _| a.log10(),
                Op::Log1p => |a, _| a.ln_1p(),
                Op::Cbrt => |a, _| a.cbrt(),
                Op::Erf => |a, _| libm::Libm::<$number>::erf(a),
                Op::Rem => |a, b| a % b,
                Op::Pow => $number::powf,
                Op::Atan2 => $number::atan2,
                Op::Hypot => $number::hypot,
                _ => return arithmetic!($number, op, all, out,
                    Op::Add => binary(all, out, |a: $number, b| a + b),
                    Op::Sub => binary(all, out, |a: $number, b| a - b),
                    Op::Mul => binary(all, out, |a: $number, b| a * b),
                    Op::Div => binary(all, out, |a: $number, b| a / b),
                    Op::Neg => unary(all, out, |a: $number| -a),
                    Op::Abs => unary(all, out, $number::abs),
                    Op::Min => binary(all, out, |a: $number, b| if a < b || a.is_nan() { a } else { b }),
                    Op::Max => binary(all, out, |a: $number, b| if a > b || a.is_nan() { a } else { b }),
                    Op::Sqrt => unary(all, out, $number::sqrt),
                    Op::Floor => unary(all, out, $number::floor),
                    Op::Ceil => unary(all, out, $number::ceil),
                    Op::Trunc => unary(all, out, $number::trunc),
                    Op::Rint => unary(all, out, $number::round_ties_even),
                    Op::Copysign => binary(all, out, $number::copysign),
                ),
            };
            binary(all, out, called);
        }
    )*};
}
floats! {
    on_f32: f32, Sin => elementary::sin, Cos => elementary::cos, Exp => elementary::exp, Log => elementary::log;
    on_f64: f64, Sin => sine::sin, Cos => sine::cos;
}

#[inline(always)]
fn on_floats(op: Op, within: DType, all: Operands<'_>, out: &mut [u8]) {
    if within == DType::F32 { on_f32(op, all, out) } else { on_f64(op, all, out) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn on_floats_with_avx2(op: Op, within: DType, all: Operands<'_>, out: &mut [u8]) {
    on_floats(op, within, all, out);
}

// Some pairs of types need no cast.
#[allow(clippy::unnecessary_cast)]
fn cast(within: DType, dtype: DType, all: Operands<'_>, out: &mut [u8]) {
    macro_rules! from {
        ($from:ty) => {{
            macro_rules! to {
                ($to:ty) => {
                    unary(all, out, |a: $from| a as $to)
                };
            }
            for_real_type!(dtype, to)
        }};
    }
    match (within, dtype) {
        (DType::F16, DType::F16) => out.copy_from_slice(all[0]),
        (DType::F16, _) => unary(all, out, f16::to_f32),
        (_, DType::F16) => unary(all, out, f16::from_f32),
        _ => for_real_type!(within, from),
    }
}

fn rank(value: f32) -> i32 {
    let magnitude = value.abs().to_bits() as i32;
    let rank = if value.is_sign_negative() { -magnitude } else { magnitude };
    if value.is_nan() { i32::MAX } else { rank }
}

pub(super) fn apply(&Instruction { op, dtype, within, .. }: &Instruction, all: Operands<'_>, out: &mut [u8]) {
    match (op, within) {
        (Op::Cast, _) => cast(within, dtype, all, out),
        (Op::Rank, _) => unary(all, out, rank),
        (Op::Join, _) => binary(all, out, |high: i64, low| high << 32 | i64::from(!(low as u32))),
        (Op::Real | Op::Imag | Op::Pack | Op::Select, _) => {
            [shuffle::<u8>, shuffle::<u16>, shuffle::<u32>, shuffle::<u64>]
                [within.real().size().ilog2() as usize](op, all, out);
        }
        (_, DType::Bool | DType::U8) => on_u8(op, all, out),
        (_, DType::U16) => on_u16(op, all, out),
        (_, DType::U32) => on_u32(op, all, out),
        (_, DType::U64) => on_u64(op, all, out),
        (_, DType::I8) => on_i8(op, all, out),
        (_, DType::I16) => on_i16(op, all, out),
        (_, DType::I32) => on_i32(op, all, out),
        (_, DType::I64) => on_i64(op, all, out),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has it.
        _ if is_x86_feature_detected!("avx2") => unsafe { on_floats_with_avx2(op, within, all, out) },
        _ => on_floats(op, within, all, out),
    }
}

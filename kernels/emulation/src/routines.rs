//! The program of each routine. It is that of a kernel for one item, whose constants choose the operation.

use std::sync::Arc;

use wakeline_core::ir::{Op, Program, Scalar};
use wakeline_core::lang::*;
use wakeline_core::{Kernel, Result};

use crate::float::format::Format;
use crate::float::order::{self, DOWN, HALVES_AWAY, HALVES_TO_EVEN, TOWARD_ZERO, UP};
use crate::float::{arithmetic, conversion, quotients, subnormals};
use crate::functions::{circular, exponential, logarithm};
use crate::integer::{Pair, upper_half};

/// The names of a routine's operands among its kernel's parameters.
pub(crate) const OPERANDS: [&str; 3] = ["a", "b", "c"];

/// The kernel language has no enums.
macro_rules! codes {
    ($($name:ident = $op:ident),*) => { $(const $name: u32 = Op::$op as u32;)* };
}
codes! {
    ADD = Add, SUB = Sub, MUL = Mul, DIV = Div, REM = Rem, NEG = Neg, ABS = Abs, MIN = Min, MAX = Max,
    AND = And, OR = Or, XOR = Xor, NOT = Not, SHL = Shl, SHR = Shr, COUNT_ONES = CountOnes,
    LEADING_ZEROS = LeadingZeros, EQ = Eq, NE = Ne, LT = Lt, MUL_ADD = MulAdd, SQRT = Sqrt, FLOOR = Floor,
    CEIL = Ceil, TRUNC = Trunc, ROUND = Round, COPYSIGN = Copysign,
    EXP = Exp, EXP2 = Exp2, EXP_M1 = ExpM1, LN = Ln, LN1P = Ln1p, LOG2 = Log2, LOG10 = Log10, POWF = Powf,
    CBRT = Cbrt, HYPOT = Hypot, SIN = Sin, COS = Cos, TAN = Tan, ASIN = Asin, ACOS = Acos, ATAN = Atan,
    ATAN2 = Atan2, SINH = Sinh, COSH = Cosh, TANH = Tanh, ASINH = Asinh, ACOSH = Acosh
}
/// The code that widens a signed `low` word.
const EXTEND: u32 = u32::MAX;

#[helper]
fn exact<U: Integer>(op: u32, a: U, b: U, c: U) -> U {
    let format = Format::of::<U>();
    let sign = format.sign::<U>();
    match op {
        ADD => arithmetic::add(a, b),
        SUB => arithmetic::add(a, b ^ sign),
        MUL => arithmetic::multiply(a, b),
        MUL_ADD => arithmetic::multiply_add(a, b, c),
        DIV => quotients::divide(a, b),
        REM => quotients::remainder(a, b),
        NEG => a ^ sign,
        ABS => format.unsigned(a),
        COPYSIGN => format.unsigned(a) | b & sign,
        MIN | MAX => order::extreme(a, b, op == MIN),
        FLOOR => order::whole(a, DOWN),
        CEIL => order::whole(a, UP),
        TRUNC => order::whole(a, TOWARD_ZERO),
        ROUND => order::whole(a, HALVES_AWAY),
        _ => order::whole(a, HALVES_TO_EVEN),
    }
}

#[helper]
fn function<T: Float>(op: u32, a: T, b: T) -> T {
    match op {
        EXP => exponential::exp(a),
        EXP2 => exponential::exp2(a),
        EXP_M1 => exponential::exp_m1(a),
        POWF => exponential::power(a, b),
        CBRT => exponential::cbrt(a),
        HYPOT => exponential::hypot(a, b),
        SINH => exponential::sinh(a),
        COSH => exponential::cosh(a),
        TANH => exponential::tanh(a),
        LN => logarithm::ln(a),
        LN1P => logarithm::ln_1p(a),
        LOG2 => logarithm::log2(a),
        LOG10 => logarithm::log10(a),
        SIN => circular::sin(a),
        COS => circular::cos(a),
        TAN => circular::tan(a),
        ASIN => circular::atan2(a, circular::other_side(a)),
        ACOS => circular::atan2(circular::other_side(a), a),
        ATAN => circular::atan2(a, T::ONE),
        ATAN2 => circular::atan2(a, b),
        ASINH => logarithm::asinh(a),
        ACOSH => logarithm::acosh(a),
        _ => logarithm::atanh(a),
    }
}

/// Any operation whose result is a float.
#[helper]
pub(crate) fn on_floats<T: Float>(op: u32, a: T, b: T, c: T) -> T {
    if op == SQRT {
        quotients::square_root(a)
    } else if op >= EXP {
        function(op, a, b)
    } else {
        T::from_bits(exact(op, a.to_bits(), b.to_bits(), c.to_bits()))
    }
}

#[kernel]
fn float_routine<T: Float>(_: Item, #[constant] op: u32, a: T, b: T, c: T, #[each] result: &mut T) {
    *result = on_floats(op, a, b, c);
}

#[kernel]
fn comparison<T: Float>(_: Item, #[constant] op: u32, a: T, b: T, #[each] result: &mut u32) {
    *result = u32::from(match op {
        EQ => order::is_equal(a.to_bits(), b.to_bits()),
        NE => !order::is_equal(a.to_bits(), b.to_bits()),
        LT => order::is_below(a.to_bits(), b.to_bits()),
        _ => order::is_at_most(a.to_bits(), b.to_bits()),
    });
}

#[kernel]
fn cast<U: Integer>(_: Item, #[constant] from: Format, #[constant] to: Format, a: U, #[each] result: &mut U) {
    *result = conversion::convert(a, from, to);
}

#[kernel]
fn guarded(_: Item, #[constant] op: u32, a: f32, b: f32, c: f32, #[each] result: &mut f32) {
    *result = match op {
        ADD => subnormals::sum(a, b, a + b),
        SUB => subnormals::sum(a, -b, a - b),
        MUL => subnormals::product(a, b, a * b),
        _ => subnormals::fused_product(a, b, c, a.mul_add(b, c)),
    };
}

#[kernel]
fn widen(_: Item, a: f32, #[each] result: &mut f64) {
    *result = subnormals::widened(a, f64::from(a));
}

#[kernel]
fn narrow(_: Item, a: f64, #[each] result: &mut f32) {
    *result = subnormals::narrowed(a, a as f32);
}

#[kernel]
fn flush(_: Item, a: f32, #[each] result: &mut f32) {
    *result = subnormals::flushed(a);
}

#[kernel]
fn mul_high<U: Integer>(_: Item, a: U, b: U, #[each] result: &mut U) {
    *result = upper_half(a, b);
}

/// A shift's distance, a count and a truth value are in the `low` word.
#[kernel]
fn pair_routine(
    _: Item,
    #[constant] op: u32,
    #[constant] is_signed: bool,
    a: Pair,
    b: Pair,
    #[each] result: &mut Pair,
) {
    *result = match op {
        ADD => a.added(b),
        SUB => a.difference(b),
        MUL => a.product(b),
        DIV => a.divided(b, is_signed).0,
        REM => a.divided(b, is_signed).1,
        NEG | ABS => a.negated_if(op == NEG || a.is_negative(is_signed)),
        MIN | MAX => {
            if a.is_below(b, is_signed) == (op == MIN) {
                a
            } else {
                b
            }
        }
        AND => Pair { low: a.low & b.low, high: a.high & b.high },
        OR => Pair { low: a.low | b.low, high: a.high | b.high },
        XOR => Pair { low: a.low ^ b.low, high: a.high ^ b.high },
        NOT => Pair { low: !a.low, high: !a.high },
        SHL => a.moved_left(b.low),
        SHR => a.moved_right(b.low, is_signed),
        EXTEND => Pair { low: a.low, high: (a.low as i32 >> 31) as u32 },
        _ => Pair::of(pair_to_word(op, is_signed, a, b)),
    };
}

#[helper]
fn pair_to_word(op: u32, is_signed: bool, a: Pair, b: Pair) -> u32 {
    match op {
        COUNT_ONES => a.low.count_ones() + a.high.count_ones(),
        LEADING_ZEROS => a.spare_bits(),
        EQ | NE => u32::from(a.is_equal(b) == (op == EQ)),
        LT => u32::from(a.is_below(b, is_signed)),
        _ => u32::from(!b.is_below(a, is_signed)),
    }
}

/// What a routine does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// An operation on floats, whose comparisons give a `U32`. Also [`Op::MulHigh`].
    Op(Op, Scalar),
    /// An operation on 64-bit integers, all of whose operands and whose result are [`Pair`]s.
    PairOp(Op, Scalar),
    /// Widens the low word of a [`Pair`] with its sign.
    Extend,
    /// A cast, between the bits of both in the [`cast_word`].
    Cast(Scalar, Scalar),
    /// The hardware's own sum, difference or product in `f32`, with the result mended if a subnormal number mattered.
    Guarded(Op),
    /// The same for a cast between `f32` and `f64`, to this one of them.
    GuardedCast(Scalar),
    /// Turns a subnormal `f32` into zero.
    Flush,
}

/// The unsigned integer that holds both sides of a cast.
pub(crate) fn cast_word(from: Scalar, to: Scalar) -> Scalar {
    if from.size().max(to.size()) == 8 { Scalar::U64 } else { Scalar::U32 }
}

pub(crate) fn format_of(scalar: Scalar) -> Format {
    let fraction = match scalar {
        Scalar::F16 => 10,
        Scalar::Bf16 => 7,
        Scalar::F32 => 23,
        Scalar::F64 => 52,
        _ => 0,
    };
    Format { bits: scalar.bits(), fraction, is_signed: scalar.is_signed() || scalar.is_float() }
}

impl Task {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Op(op, scalar) | Self::PairOp(op, scalar) => format!("{op:?}_{scalar}").to_lowercase(),
            Self::Extend => "i32_to_i64".into(),
            Self::Cast(from, to) => format!("{from}_to_{to}"),
            Self::Guarded(op) => format!("guarded_{op:?}").to_lowercase(),
            Self::GuardedCast(to) => format!("guarded_to_{to}"),
            Self::Flush => "flush".into(),
        }
    }

    pub(crate) fn arity(self) -> usize {
        match self {
            Self::Op(op, _) | Self::PairOp(op, _) | Self::Guarded(op) => op.arity(),
            Self::Extend | Self::Cast(..) | Self::GuardedCast(_) | Self::Flush => 1,
        }
    }

    pub(crate) fn kernel_program(self) -> Result<Arc<Program>> {
        Ok(self.kernel()?.program(1)?.expect("it is written in Rust"))
    }

    fn kernel(self) -> Result<Kernel> {
        match self {
            Self::Op(Op::MulHigh, Scalar::U32) => mul_high::<u32>::definition(),
            Self::Op(Op::MulHigh, _) => mul_high::<u64>::definition(),
            Self::Op(op, Scalar::F32) if op.result(Scalar::F32) == Scalar::Bool => {
                comparison::<f32>::definition(op as u32)
            }
            Self::Op(op, _) if op.result(Scalar::F64) == Scalar::Bool => {
                comparison::<f64>::definition(op as u32)
            }
            Self::Op(op, Scalar::F32) => float_routine::<f32>::definition(op as u32),
            Self::Op(op, _) => float_routine::<f64>::definition(op as u32),
            Self::PairOp(op, scalar) => pair_routine::definition(op as u32, scalar.is_signed()),
            Self::Extend => pair_routine::definition(EXTEND, true),
            Self::Cast(from, to) if cast_word(from, to) == Scalar::U32 => {
                cast::<u32>::definition(format_of(from), format_of(to))
            }
            Self::Cast(from, to) => cast::<u64>::definition(format_of(from), format_of(to)),
            Self::Guarded(op) => guarded::definition(op as u32),
            Self::GuardedCast(Scalar::F64) => widen::definition(),
            Self::GuardedCast(_) => narrow::definition(),
            Self::Flush => flush::definition(),
        }
    }
}

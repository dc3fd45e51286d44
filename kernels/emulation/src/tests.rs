//! The routines as plain Rust, against the processor and the standard library. The tests of the kernel language run them on devices.

use fastrand::Rng;
use wakeline_core::ir::{Op, Scalar};
use wakeline_core::lang::{Float, Integer, Number, bf16, f16};

use crate::float::conversion::convert;
use crate::float::order;
use crate::float::subnormals::{self, flushed};
use crate::integer::{Pair, upper_half};
use crate::routines::{format_of, on_floats};

fn rounds() -> u64 {
    20_000 * std::env::var("WAKELINE_EFFORT").map_or(1, |times| times.parse().expect("it is a number"))
}

/// Any bits, with runs of zeros or ones more often than by chance.
fn word(random: &mut Rng) -> u64 {
    let run = (u64::MAX >> random.u32(..64)).rotate_left(random.u32(..64));
    match random.u32(..5) {
        0 => random.u64(..) & run,
        1 => random.u64(..) | run,
        2 => run,
        _ => random.u64(..),
    }
}

/// A float of any kind, one of ordinary size, or one that is close to `near`.
fn float<T: Float>(random: &mut Rng, near: T) -> T {
    let special = [T::ZERO, T::ONE, T::GREATEST, T::NAN, T::MAX, T::MIN_POSITIVE, 0.5.cast(), 2.0.cast()];
    let value = match random.u32(..8) {
        0 => special[random.usize(..special.len())],
        1 => T::from_bits((near.to_bits().cast::<u64>() ^ random.u64(..8)).cast()),
        2 => T::from_bits(
            (T::ONE.to_bits().cast::<u64>() + (random.u64(..) >> random.u32(44..64)) - 64).cast(),
        ),
        3 => (random.i32(0..4000) as f64 * [0.25, std::f64::consts::FRAC_PI_2][random.usize(..2)]).cast(),
        4 | 5 => (random.f64() * 2f64.powi(random.i32(-12..11))).cast(),
        _ => T::from_bits(word(random).cast()),
    };
    // The standard library treats a signalling NaN differently.
    let value = if value.is_nan() { T::NAN } else { value };
    if random.bool() { -value } else { value }
}

fn units_apart<T: Float>(found: T, expected: T) -> u64 {
    match (found.is_nan(), expected.is_nan()) {
        (true, true) => 0,
        (false, false) => found.to_bits().cast::<u64>().abs_diff(expected.to_bits().cast()),
        _ => u64::MAX,
    }
}

fn check_exact<T: Float>() {
    let mut random = Rng::with_seed(1);
    for _ in 0..rounds() {
        let a = float(&mut random, T::ONE);
        let b = float(&mut random, a);
        let c = float(&mut random, a * b);
        for (op, expected) in [
            (Op::Add, a + b),
            (Op::Sub, a - b),
            (Op::Mul, a * b),
            (Op::Div, a / b),
            (Op::Rem, a % b),
            (Op::MulAdd, a.mul_add(b, c)),
            (Op::Sqrt, a.sqrt()),
            (Op::Floor, a.floor()),
            (Op::Ceil, a.ceil()),
            (Op::Trunc, a.trunc()),
            (Op::Round, a.round()),
            (Op::RoundTiesEven, a.round_ties_even()),
            (Op::Copysign, a.copysign(b)),
        ] {
            let found = on_floats(op as u32, a, b, c);
            assert_eq!(
                units_apart(found, expected),
                0,
                "{op:?}({a:?}, {b:?}, {c:?}) is {found:?}, not {expected:?}"
            );
        }
        let [x, y] = [a, b].map(T::to_bits);
        let order = [order::is_equal(x, y), order::is_below(x, y), order::is_at_most(x, y)];
        assert_eq!(order, [a == b, a < b, a <= b], "{a:?}, {b:?}");
        for (op, takes_second) in [(Op::Min, b < a), (Op::Max, b > a)] {
            let expected = if takes_second || a.is_nan() { b } else { a };
            assert_eq!(units_apart(on_floats(op as u32, a, b, c).magnitude(), expected.magnitude()), 0);
        }
    }
}

#[test]
fn exact_operations_have_the_processor_s_bits() {
    check_exact::<f32>();
    check_exact::<f64>();
}

#[test]
fn guards_mend_whatever_flushing_changes() {
    let mut random = Rng::with_seed(5);
    for _ in 0..10 * rounds() {
        let mut tiny = |near: f32| match random.u32(..3) {
            0 => f32::from_bits(word(&mut random) as u32 & 0x807f_ffff | random.u32(..70) << 23),
            _ => float(&mut random, near),
        };
        let a = tiny(f32::MIN_POSITIVE);
        let b = tiny(a);
        let c = tiny(a * b);
        let wide = f64::from(a) * f64::from(b);
        // Hardware may flush operands, results or both.
        let ways: [fn(f32) -> f32; 2] = [flushed, |x| x];
        let [taken, given] = [(); 2].map(|()| ways[usize::from(random.u32(..4) == 0)]);
        let [x, y, z] = [a, b, c].map(taken);
        for (found, expected) in [
            (subnormals::sum(a, b, given(x + y)), a + b),
            (subnormals::product(a, b, given(x * y)), a * b),
            (subnormals::fused_product(a, b, c, given(x.mul_add(y, z))), a.mul_add(b, c)),
            (subnormals::narrowed(wide, given(wide as f32)), wide as f32),
        ] {
            assert_eq!(units_apart(found, expected), 0, "{a:?}, {b:?}, {c:?}: {found:?} for {expected:?}");
        }
        assert_eq!(units_apart(subnormals::widened(a, x.into()), a.into()), 0, "{a:?}");
    }
}

fn check_functions<T: Float>() {
    let mut random = Rng::with_seed(2);
    for _ in 0..rounds() {
        let first = float(&mut random, T::ONE);
        let second = float(&mut random, first);
        let [a, b] = [first, second].map(T::cast::<f64>);
        // The standard library's own overflow near the largest number, and lose digits near 1.
        let log_of_double = a.abs().ln() + 2f64.ln();
        let asinh = if a.abs() > 1e10 { log_of_double.copysign(a) } else { a.asinh() };
        let acosh =
            if a > 1e10 { log_of_double } else { (a - 1.0 + (a - 1.0).sqrt() * (a + 1.0).sqrt()).ln_1p() };
        for (op, expected) in [
            (Op::Exp, a.exp()),
            (Op::Exp2, a.exp2()),
            (Op::ExpM1, a.exp_m1()),
            (Op::Ln, a.ln()),
            (Op::Ln1p, a.ln_1p()),
            (Op::Log2, a.log2()),
            (Op::Log10, a.log10()),
            (Op::Powf, a.powf(b)),
            (Op::Cbrt, a.cbrt()),
            (Op::Hypot, a.hypot(b)),
            (Op::Sin, a.sin()),
            (Op::Cos, a.cos()),
            (Op::Tan, a.tan()),
            (Op::Asin, a.asin()),
            (Op::Acos, a.acos()),
            (Op::Atan, a.atan()),
            (Op::Atan2, a.atan2(b)),
            (Op::Sinh, a.sinh()),
            (Op::Cosh, a.cosh()),
            (Op::Tanh, a.tanh()),
            (Op::Asinh, asinh),
            (Op::Acosh, acosh),
            (Op::Atanh, a.abs().atanh().copysign(a)),
        ] {
            let found = on_floats(op as u32, first, second, T::ZERO);
            let is_close = units_apart(found, expected.cast()) <= 4;
            assert!(is_close, "{op:?}({first:?}, {second:?}) is {found:?}, not {expected:?}");
        }
    }
}

#[test]
fn functions_are_within_four_units_in_the_last_place() {
    check_functions::<f32>();
    check_functions::<f64>();
}

#[test]
fn whole_powers_and_their_logarithms_are_exact() {
    for power in 0..23 {
        let large = 10f64.powi(power);
        assert_eq!(on_floats(Op::Log10 as u32, large, 0.0, 0.0), f64::from(power));
        assert_eq!(on_floats(Op::Powf as u32, 2.0, f64::from(power), 0.0), 2f64.powi(power));
        assert_eq!(on_floats(Op::Cbrt as u32, f64::from(power.pow(3)), 0.0, 0.0), f64::from(power));
    }
}

fn check_cast<A: Number, B: Number>(value: A, from: Scalar, to: Scalar) {
    fn bits_in<U: Integer, B: Number>(bits: u64, from: Scalar, to: Scalar) -> B {
        B::from_bits(convert(bits.cast::<U>(), format_of(from), format_of(to)).cast())
    }
    let convert = if from.size().max(to.size()) == 8 { bits_in::<u64, B> } else { bits_in::<u32, B> };
    let found = convert(value.to_bits().cast(), from, to);
    let expected = value.cast::<B>();
    let are_nan = found.cast::<f64>().is_nan() && expected.cast::<f64>().is_nan();
    assert!(are_nan || found.to_bits() == expected.to_bits(), "{value:?} as {to} is {found:?}");
}

#[test]
fn casts_are_rust_s() {
    use Scalar::*;
    let mut random = Rng::with_seed(3);
    for _ in 0..rounds() {
        let bits = word(&mut random) >> random.u32(..64) ^ [0, u64::MAX][random.usize(..2)];
        let single = float(&mut random, bits as f32);
        let double = float(&mut random, bits as f64);
        check_cast::<_, f16>(single, F32, F16);
        check_cast::<_, bf16>(single, F32, Bf16);
        check_cast::<_, f64>(single, F32, F64);
        check_cast::<_, i8>(single, F32, I8);
        check_cast::<_, u32>(single, F32, U32);
        check_cast::<_, i64>(single, F32, I64);
        check_cast::<_, f32>(double, F64, F32);
        check_cast::<_, u16>(double, F64, U16);
        check_cast::<_, i32>(double, F64, I32);
        check_cast::<_, u64>(double, F64, U64);
        check_cast::<_, f32>(f16::from_bits(bits as u16), F16, F32);
        check_cast::<_, f32>(bf16::from_bits(bits as u16), Bf16, F32);
        check_cast::<_, f32>(bits, U64, F32);
        check_cast::<_, f64>(bits as i64, I64, F64);
        check_cast::<_, f64>(bits as i16, I16, F64);
    }
}

#[test]
fn pairs_compute_as_64_bit_integers_do() {
    let pair = |word: u64| bytemuck::cast::<u64, Pair>(word);
    let mut random = Rng::with_seed(4);
    for _ in 0..rounds() {
        let [a, b] =
            [(); 2].map(|()| word(&mut random) >> random.u32(..64) ^ [0, u64::MAX][random.usize(..2)]);
        let [signed_a, signed_b] = [a as i64, b as i64];
        let [x, y] = [pair(a), pair(b)];
        let distance = b as u32;

        assert_eq!(
            [x.added(y), x.difference(y), x.product(y)],
            [a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b)].map(pair)
        );
        assert_eq!(upper_half(a, b), a.mul_high(b));
        assert_eq!(
            [x.moved_left(distance), x.moved_right(distance, false), x.moved_right(distance, true)],
            [a.wrapping_shl(distance), a.wrapping_shr(distance), signed_a.wrapping_shr(distance) as u64]
                .map(pair)
        );
        assert_eq!([x.is_below(y, false), x.is_below(y, true)], [a < b, signed_a < signed_b]);
        assert_eq!(
            x.divided(y, false),
            (pair(a.checked_div(b).unwrap_or(0)), pair(a.checked_rem(b).unwrap_or(a)))
        );
        if b != 0 {
            let expected = [signed_a.wrapping_div(signed_b), signed_a.wrapping_rem(signed_b)];
            assert_eq!(x.divided(y, true), expected.map(|word| pair(word as u64)).into());
        }
    }
}

//! Every operator, method and cast on edge values. Each device must agree with the host function, and the interpreter, which
//! computes in 128 bits, is among them.

use wakeline::lang::*;
use wakeline::{Buffer, Device, Element, Queue, Result};
use wakeline_tests::{Random, on_every_lowering};

use crate::fetch;

fn integer_edges<T: Integer>() -> Vec<T> {
    let mut random = Random::new(T::BITS.into());
    let small = [0i64, 1, 2, 7, 8, 31, 32, 65, -1, -2, -7, (1 << 24) + 1, (1 << 53) + 1].map(Number::cast);
    let large = [
        T::LEAST,
        T::LEAST.plus(T::ONE),
        T::GREATEST,
        T::GREATEST.minus(T::ONE),
        random.bits().cast(),
        random.bits().cast(),
    ];
    [&small[..], &large].concat()
}

fn float_edges<T: Float>() -> Vec<T> {
    let finite = [0.0, 0.1, 0.5, 0.75, 1.0, 1.5, 2.5, 88.5, 127.9, 256.0, 65_520.0, 2_147_483_648.0, 1.9e19]
        .map(f64::cast::<T>);
    let extreme = [T::MAX, T::MIN_POSITIVE, T::from_bits(3u8.cast()), T::GREATEST];
    finite.into_iter().chain(extreme).flat_map(|value| [value, -value]).chain([T::NAN]).collect()
}

/// Runs `launch` on the device and on the host for every pair of `edges`, and holds each result to `agree`.
async fn compare<T: Number, R: Element + std::fmt::Debug, const N: usize>(
    device: &Device,
    edges: Vec<T>,
    launch: impl AsyncFn(&Queue, &Buffer<T>, &mut Buffer<[R; N]>) -> Result<()>,
    agree: impl Fn(usize, R, R) -> bool,
) -> Result<()> {
    let mut results = Vec::new();
    for device in [device.clone(), wakeline::reference::open()?] {
        let (queue, mut out) = (device.queue()?, device.alloc(edges.len().pow(2))?);
        launch(&queue, &queue.upload_new(edges.clone())?, &mut out).await?;
        results.push(fetch(&queue, &out).await?);
    }
    let mut differences = Vec::new();
    for (index, (found, expected)) in results[0].iter().zip(&results[1]).enumerate() {
        for at in (0..N).filter(|&at| !agree(at, found[at], expected[at])) {
            let (a, b) = (edges[index / edges.len()], edges[index % edges.len()]);
            differences
                .push(format!("result {at} of ({a:?}, {b:?}) is {:?}, not {:?}", found[at], expected[at]));
        }
    }
    assert!(
        differences.is_empty(),
        "{} differ in {}: {:#?}",
        differences.len(),
        std::any::type_name::<T>(),
        &differences[..differences.len().min(12)]
    );
    Ok(())
}

/// Launches `$kernel` for every pair.
macro_rules! pairs {
    ($kernel:ident) => {
        async |queue, edges, out| {
            $kernel::load(queue.device()).await?.launch(queue, [edges.len(); 2], edges, out).map(drop)
        }
    };
}

fn is_same<T: Float>(found: T, expected: T) -> bool {
    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan())
}

#[kernel]
fn integer_operations<T: Integer>(item: Item<2>, edges: &[T], #[each] out: &mut [T; 32]) {
    let [row, column] = item.position();
    let (a, b) = (edges[row], edges[column]);
    let divisor = if b == T::ZERO { T::ONE } else { b };
    let order = u8::from(a < b)
        | u8::from(a <= b) << 1
        | u8::from(a > b) << 2
        | u8::from(a >= b) << 3
        | u8::from(a != b) << 4;
    let seven: T = 7u8.cast();
    *out = [
        a + b,
        a - b,
        a * b,
        a / divisor,
        a % divisor,
        a / seven,
        a % seven,
        -a,
        a & b,
        a | b,
        a ^ b,
        !a,
        a << b,
        a >> b,
        a << 3,
        a >> 3,
        a.abs(),
        a.min(b),
        a.max(b),
        a.clamp(b, seven),
        a.div_ceil(divisor),
        a.rem_euclid(divisor),
        a.mul_high(b),
        a.saturating_add(b),
        a.saturating_sub(b),
        a.rotate_left(b.cast()),
        a.rotate_right(b.cast()),
        a.count_ones().cast(),
        a.leading_zeros().cast(),
        a.trailing_zeros().cast(),
        order.cast(),
        T::from_bits(a.to_bits() >> 1)
            + ((a < b) ^ (a == seven) & !(b == seven) | (a == b)).to_words::<1>()[0].cast(),
    ];
}

#[test]
fn integers_wrap_and_shift_alike() {
    async fn check<T: Integer>(device: &Device) -> Result<()> {
        compare(device, integer_edges::<T>(), pairs!(integer_operations), |_, found, expected| {
            found == expected
        })
        .await
    }
    on_every_lowering(async |device| {
        check::<u8>(&device).await?;
        check::<i8>(&device).await?;
        check::<u16>(&device).await?;
        check::<i16>(&device).await?;
        check::<u32>(&device).await?;
        check::<i32>(&device).await?;
        check::<u64>(&device).await?;
        check::<i64>(&device).await
    });
}

#[kernel]
fn exact_float_operations<T: Float>(item: Item<2>, edges: &[T], #[each] out: &mut [T; 24]) {
    let [row, column] = item.position();
    let (a, b) = (edges[row], edges[column]);
    let order = u8::from(a < b)
        | u8::from(a <= b) << 1
        | u8::from(a > b) << 2
        | u8::from(a == b) << 3
        | u8::from(a != b) << 4;
    let class = u8::from(a.is_nan()) | u8::from(a.is_finite()) << 1 | u8::from(a.is_infinite()) << 2;
    *out = [
        a + b,
        a - b,
        a * b,
        a / b,
        a % b,
        -a,
        a * b - b * a,
        a.mul_add(b, -(a * b)),
        a.abs(),
        a.min(b).abs(),
        a.max(b).abs(),
        a.clamp(b, T::ONE),
        a.rem_euclid(b),
        a.sqrt(),
        a.recip(),
        a.fract(),
        a.floor(),
        a.ceil(),
        a.trunc(),
        a.round(),
        a.round_ties_even(),
        a.copysign(if b.is_nan() { T::ONE } else { b }),
        order.cast(),
        (class | u8::from(a.is_sign_negative() && !a.is_nan()) << 3).cast(),
    ];
}

#[test]
fn float_arithmetic_has_the_same_bits_and_is_fused_only_on_request() {
    async fn check<T: Float>(device: &Device) -> Result<()> {
        compare(device, float_edges::<T>(), pairs!(exact_float_operations), |_, found, expected| {
            is_same(found, expected)
        })
        .await
    }
    on_every_lowering(async |device| {
        check::<f16>(&device).await?;
        check::<bf16>(&device).await?;
        check::<f32>(&device).await?;
        check::<f64>(&device).await
    });
}

#[kernel]
fn library_functions<T: Float>(item: Item<2>, edges: &[T], #[each] out: &mut [T; 20]) {
    let [row, column] = item.position();
    let (a, b) = (edges[row], edges[column]);
    *out = [
        a.exp(),
        a.exp2(),
        a.exp_m1(),
        a.ln(),
        a.ln_1p(),
        a.log2(),
        a.log10(),
        a.powf(b),
        a.cbrt(),
        a.hypot(b),
        a.sin(),
        a.cos(),
        a.tan(),
        a.asin(),
        a.acos(),
        a.atan(),
        a.atan2(b),
        a.sinh(),
        a.cosh(),
        a.tanh(),
    ];
}

#[test]
fn library_functions_are_within_sixteen_units_in_the_last_place() {
    async fn check<T: Float>(device: &Device) -> Result<()> {
        let is_close = |_, found: T, expected: T| {
            let distance = found.to_bits().cast::<u64>().abs_diff(expected.to_bits().cast());
            is_same(found, expected) || (distance <= 16 && !found.is_nan() && !expected.is_nan())
        };
        compare(device, float_edges::<T>(), pairs!(library_functions), is_close).await
    }
    on_every_lowering(async |device| {
        check::<f32>(&device).await?;
        check::<f64>(&device).await
    });
}

#[helper]
fn bits_as<U: Number, T: Number>(value: T) -> u64 {
    let cast: U = value.cast();
    if cast.cast::<f64>().is_nan() { u64::MAX } else { cast.to_bits().cast() }
}

#[kernel]
fn casts<T: Number>(item: Item<2>, edges: &[T], #[each] out: &mut [u64; 12]) {
    let [row, column] = item.position();
    let a = edges[row] + edges[column];
    *out = [
        bits_as::<u8, T>(a),
        bits_as::<i8, T>(a),
        bits_as::<u16, T>(a),
        bits_as::<i16, T>(a),
        bits_as::<u32, T>(a),
        bits_as::<i32, T>(a),
        bits_as::<u64, T>(a),
        bits_as::<i64, T>(a),
        bits_as::<f16, T>(a),
        bits_as::<bf16, T>(a),
        bits_as::<f32, T>(a),
        bits_as::<f64, T>(a),
    ];
}

#[test]
fn every_cast_is_rust_s() {
    async fn check<T: Number>(device: &Device, edges: Vec<T>) -> Result<()> {
        compare(device, edges, pairs!(casts), |_, found, expected| found == expected).await
    }
    on_every_lowering(async |device| {
        check::<u8>(&device, integer_edges()).await?;
        check::<i8>(&device, integer_edges()).await?;
        check::<u16>(&device, integer_edges()).await?;
        check::<i16>(&device, integer_edges()).await?;
        check::<u32>(&device, integer_edges()).await?;
        check::<i32>(&device, integer_edges()).await?;
        check::<u64>(&device, integer_edges()).await?;
        check::<i64>(&device, integer_edges()).await?;
        check::<f16>(&device, float_edges()).await?;
        check::<bf16>(&device, float_edges()).await?;
        check::<f32>(&device, float_edges()).await?;
        check::<f64>(&device, float_edges()).await
    });
}

#[kernel]
fn concrete_methods(item: Item<2>, edges: &[i32], #[each] out: &mut [u32; 9]) {
    let [row, column] = item.position();
    let (a, b) = (edges[row], edges[column]);
    let half = f16::from_f32(a as f32);
    *out = [
        a.wrapping_add(b) as u32,
        a.wrapping_sub(b) as u32,
        a.wrapping_mul(b) as u32,
        a.wrapping_neg() as u32,
        a.abs_diff(b),
        i32::max(a, b) as u32,
        (half.to_f32() + half.to_f64() as f32).to_bits(),
        f32::from_bits(a as u32 >> 2) as u32,
        <(u8, u16)>::from_words([a as u32]).to_words::<2>()[0],
    ];
}

#[kernel]
fn complex_operations(item: Item<2>, edges: &[f64], #[each] out: &mut [Complex<f64>; 7]) {
    let [row, column] = item.position();
    let (a, b) = (Complex::new(edges[row], 0.5), Complex { re: -3.0, im: edges[column] });
    let equality = f64::from(u8::from(a == b) + 2 * u8::from(a != a.conj()));
    *out = [a + b, a - b, a * b, a / b, -a, a.conj(), Complex::new(b.norm_sqr(), equality)];
}

#[test]
fn methods_of_single_types_and_complex_numbers_agree() {
    on_every_lowering(async |device| {
        compare(&device, integer_edges(), pairs!(concrete_methods), |_, found, expected| found == expected)
            .await?;
        let agree = |_, found: Complex<f64>, expected: Complex<f64>| {
            is_same(found.re, expected.re) && is_same(found.im, expected.im)
        };
        compare(&device, float_edges(), pairs!(complex_operations), agree).await
    });
}

#[test]
fn a_complex_quotient_does_not_overflow_with_its_divisor_s_square() {
    let quotient = Complex::new(3e200, 4e200).over(Complex::new(0.0, 2e200));

    assert_eq!(quotient, Some(Complex::new(2.0, -1.5)));
}

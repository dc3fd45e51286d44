//! The two types to compute in, and conversions of stored values on the host.

use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use half::f16;
use wakeline_formats::DType;

pub(crate) trait Real:
    Pod + Send + Sync + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Into<f64>
{
    /// The most that one rounding changes a value by, relative to it.
    const ROUNDING: f64;

    fn of(value: f64) -> Self;
    fn mul_add(self, factor: Self, term: Self) -> Self;
}

macro_rules! real {
    ($($float:ty),*) => {$(
        impl Real for $float {
            const ROUNDING: f64 = Self::EPSILON as f64 / 2.0;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                self.mul_add(factor, term)
            }
        }
    )*};
}
real!(f32, f64);

/// The type that rows of `stored` are computed in.
pub(crate) fn real_of(stored: DType) -> DType {
    if stored == DType::F64 { stored } else { DType::F32 }
}

/// Converts as many values as `into` holds. The bytes need no alignment.
#[inline]
pub(crate) fn widen<R: Real>(stored: DType, bytes: &[u8], into: &mut [R]) {
    #[inline(always)]
    fn each<R: Real, const N: usize>(bytes: &[u8], into: &mut [R], convert: impl Fn([u8; N]) -> f64) {
        into.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = R::of(convert(bytes)));
    }
    match stored {
        DType::F16 => each(bytes, into, |bytes| f16::from_ne_bytes(bytes).to_f64()),
        DType::F32 => each(bytes, into, |bytes| f32::from_ne_bytes(bytes).into()),
        DType::F64 => each(bytes, into, f64::from_ne_bytes),
        DType::U8 => each(bytes, into, |[byte]| byte.into()),
        DType::I8 => each(bytes, into, |[byte]| (byte as i8).into()),
        other => unreachable!("points of {other:?} are refused"),
    }
}

/// The bytes of `values` in a type to compute in.
pub(crate) fn narrow(real: DType, values: &[f64]) -> Vec<u8> {
    match real {
        DType::F64 => bytemuck::cast_slice(values).to_vec(),
        _ => bytemuck::cast_slice(&values.iter().map(|&value| value as f32).collect::<Vec<_>>()).to_vec(),
    }
}

pub(crate) fn to_f64(stored: DType, bytes: &[u8]) -> Vec<f64> {
    let mut values = vec![0.0; bytes.len() / stored.size()];
    widen(stored, bytes, &mut values);
    values
}

//! Single numbers in an expression.

use num_complex::Complex;
use wakeline_core::lang::f16;

use crate::DType;
use crate::dtype::{DTypeKind, Rules};

/// An element's bytes, and then zeros.
pub(crate) type Bits = [u8; 16];

/// A value of some type, held in the widest of its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Integer(i128),
    Inexact(Complex<f64>),
}

/// Expands `$then!(Type)` for the Rust type of a real `DType` other than `float16`.
macro_rules! for_real_type {
    ($dtype:expr, $then:ident) => {
        match $dtype {
            DType::Bool | DType::U8 => $then!(u8),
            DType::U16 => $then!(u16),
            DType::U32 => $then!(u32),
            DType::U64 => $then!(u64),
            DType::I8 => $then!(i8),
            DType::I16 => $then!(i16),
            DType::I32 => $then!(i32),
            DType::I64 => $then!(i64),
            DType::F32 => $then!(f32),
            DType::F64 => $then!(f64),
            _ => unreachable!("types have been checked, and complex numbers split into their parts"),
        }
    };
}
pub(crate) use for_real_type;

/// By way of an `f32` that is rounded to odd, which cannot be a tie unless `value` is.
fn nearest_half(value: f64) -> f16 {
    let single = value as f32;
    if f64::from(single) == value || !single.is_finite() || single.to_bits() % 2 == 1 {
        return f16::from_f32(single);
    }
    f16::from_f32(if f64::from(single) < value { single.next_up() } else { single.next_down() })
}

impl Scalar {
    pub(crate) fn real(value: f64) -> Self {
        Self::Inexact(value.into())
    }

    pub(crate) fn to_complex(self) -> Complex<f64> {
        match self {
            Self::Integer(value) => (value as f64).into(),
            Self::Inexact(value) => value,
        }
    }

    /// It is converted as an array's element would be.
    // Some of the types need no cast.
    #[allow(clippy::unnecessary_cast)]
    pub(crate) fn to_bits(self, dtype: DType) -> Bits {
        let mut bits = [0; 16];
        let value = self.to_complex();
        if dtype == DType::F16 {
            bits[..2].copy_from_slice(&nearest_half(value.re).to_ne_bytes());
            return bits;
        }
        let (first, second) = bits[..dtype.size()].split_at_mut(dtype.real().size());
        let write = |part: Self, out: &mut [u8]| {
            macro_rules! write {
                ($number:ty) => {
                    match part {
                        Self::Integer(value) => out.copy_from_slice(&(value as $number).to_ne_bytes()),
                        Self::Inexact(value) => out.copy_from_slice(&(value.re as $number).to_ne_bytes()),
                    }
                };
            }
            for_real_type!(dtype.real(), write);
        };
        write(if dtype == DType::Bool { Self::Integer((value != 0.0.into()).into()) } else { self }, first);
        if dtype.is_complex() {
            write(Self::real(value.im), second);
        }
        bits
    }

    #[allow(clippy::unnecessary_cast)]
    pub(crate) fn from_bits(bits: &[u8], dtype: DType) -> Self {
        let (first, second) = bits[..dtype.size()].split_at(dtype.real().size());
        let read = |bytes: &[u8]| {
            macro_rules! read {
                ($number:ty) => {{
                    let value: $number = bytemuck::pod_read_unaligned(bytes);
                    if dtype.is_exact() { Self::Integer(value as i128) } else { Self::real(value as f64) }
                }};
            }
            for_real_type!(dtype.real(), read)
        };
        match dtype.kind() {
            _ if dtype == DType::F16 => Self::real(bytemuck::pod_read_unaligned::<f16>(first).to_f64()),
            DTypeKind::Complex => {
                Self::Inexact(Complex::new(read(first).to_complex().re, read(second).to_complex().re))
            }
            _ => read(first),
        }
    }
}

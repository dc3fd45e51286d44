//! The types of elements, and NumPy's rules for mixing them.

use num_complex::Complex;
use wakeline_core::ir::{Scalar, Type};
use wakeline_core::lang::{Arithmetic, Value, f16};
use wakeline_core::{Result, ensure};
use wakeline_formats::DType;

/// In the order in which one promotes to another.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum DTypeKind {
    Bool,
    Unsigned,
    Signed,
    Float,
    Complex,
}

/// The types that an array can have, with the kind of each and its [`Rules::scalar`].
const KNOWN: [(DType, DTypeKind, Scalar); 14] = [
    (DType::Bool, DTypeKind::Bool, Scalar::U8),
    (DType::U8, DTypeKind::Unsigned, Scalar::U8),
    (DType::U16, DTypeKind::Unsigned, Scalar::U16),
    (DType::U32, DTypeKind::Unsigned, Scalar::U32),
    (DType::U64, DTypeKind::Unsigned, Scalar::U64),
    (DType::I8, DTypeKind::Signed, Scalar::I8),
    (DType::I16, DTypeKind::Signed, Scalar::I16),
    (DType::I32, DTypeKind::Signed, Scalar::I32),
    (DType::I64, DTypeKind::Signed, Scalar::I64),
    (DType::F16, DTypeKind::Float, Scalar::F16),
    (DType::F32, DTypeKind::Float, Scalar::F32),
    (DType::F64, DTypeKind::Float, Scalar::F64),
    (DType::C64, DTypeKind::Complex, Scalar::F32),
    (DType::C128, DTypeKind::Complex, Scalar::F64),
];

/// The types that an array can have.
pub(crate) fn all() -> impl Iterator<Item = DType> {
    KNOWN.iter().map(|known| known.0)
}

/// Refuses any other.
pub(crate) fn check(dtype: DType) -> Result<()> {
    ensure!(all().any(|known| known == dtype), "arrays cannot hold {dtype}");
    Ok(())
}

fn of(kind: DTypeKind, size: usize) -> Option<DType> {
    all().find(|dtype| dtype.kind() == kind && dtype.size() == size)
}

/// What arrays know of a type that has passed [`check`].
pub(crate) trait Rules: Copy {
    /// Its place among [`all`].
    fn index(self) -> usize;
    fn at(index: usize) -> Self;
    fn kind(self) -> DTypeKind;
    /// What a kernel holds it in, or each of its parts if it is complex.
    fn scalar(self) -> Scalar;
    /// Its type in a kernel.
    fn ty(self) -> Type;
    fn is_complex(self) -> bool;
    /// Whether it is a boolean or an integer.
    fn is_exact(self) -> bool;
    /// The type of its real part.
    fn real(self) -> Self;
    /// The least type with fractions that holds it.
    fn inexact(self) -> Self;
    fn complex(self) -> Self;
    /// The type that it is computed in: `float32` for `float16`, and else itself.
    fn computed(self) -> Self;
    /// The type of a mean of it: `float64` for a boolean or an integer, and else itself.
    fn averaged(self) -> Self;
    /// The least type that holds both.
    fn promote(self, other: Self) -> Self;
    /// The same with a plain number, which counts only for its kind.
    fn promote_weak(self, number: Self) -> Self;
    /// The least and the greatest value of an integer type.
    fn limits(self) -> [i128; 2];
}

impl Rules for DType {
    fn index(self) -> usize {
        all().position(|known| known == self).expect("the type has been checked")
    }

    fn at(index: usize) -> Self {
        KNOWN[index].0
    }

    fn kind(self) -> DTypeKind {
        KNOWN[self.index()].1
    }

    fn scalar(self) -> Scalar {
        KNOWN[self.index()].2
    }

    fn ty(self) -> Type {
        match self {
            Self::C64 => Complex::<f32>::ty(),
            Self::C128 => Complex::<f64>::ty(),
            _ => self.scalar().into(),
        }
    }

    fn is_complex(self) -> bool {
        self.kind() == DTypeKind::Complex
    }

    fn is_exact(self) -> bool {
        self.kind() < DTypeKind::Float
    }

    fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            _ => self,
        }
    }

    fn inexact(self) -> Self {
        match (self.is_exact(), self.size()) {
            (false, _) => self,
            (true, ..=2) => Self::F32,
            (true, _) => Self::F64,
        }
    }

    fn complex(self) -> Self {
        if self.inexact().real().size() <= 4 { Self::C64 } else { Self::C128 }
    }

    fn averaged(self) -> Self {
        if self.is_exact() { Self::F64 } else { self }
    }

    fn computed(self) -> Self {
        if self == Self::F16 { Self::F32 } else { self }
    }

    fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        match (low.kind(), high.kind()) {
            (DTypeKind::Bool, _) => high,
            (left, right) if left == right => {
                if low.size() > high.size() {
                    low
                } else {
                    high
                }
            }
            (_, DTypeKind::Signed) => {
                of(DTypeKind::Signed, high.size().max(2 * low.size())).unwrap_or(Self::F64)
            }
            (_, DTypeKind::Float) if low.size() == 1 => high,
            (_, DTypeKind::Float) => low.inexact().promote(high),
            _ => low.complex().promote(high),
        }
    }

    fn promote_weak(self, number: Self) -> Self {
        match (self.kind(), number.kind()) {
            (DTypeKind::Unsigned, DTypeKind::Signed) => self,
            (own, theirs) if theirs <= own => self,
            (DTypeKind::Float, _) => self.complex(),
            _ => number,
        }
    }

    fn limits(self) -> [i128; 2] {
        self.scalar().limits().into()
    }
}

/// A Rust type for the elements of an array: an integer of up to 64 bits, `f16`, `f32`, `f64`, or a [`Complex`] of the last two. Booleans are read as `u8`.
pub trait Number: Arithmetic + sealed::Sealed {
    /// Which it is.
    const DTYPE: DType;
}

mod sealed {
    /// Keeps [`super::Number`] to the types that the kernels know.
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($number:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $number {}
        impl Number for $number {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
numbers!(u8: U8, u16: U16, u32: U32, u64: U64, i8: I8, i16: I16, i32: I32, i64: I64);
numbers!(f16: F16, f32: F32, f64: F64, Complex<f32>: C64, Complex<f64>: C128);

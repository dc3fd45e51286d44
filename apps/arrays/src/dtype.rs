//! The types of elements, and NumPy's rules for mixing them.

use std::fmt;

use num_complex::Complex;
use wakeline_core::Element;
use wakeline_formats::ValueType;

/// In the order in which one promotes to another.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $kind:ident $size:literal $source:literal,)*) => {
        /// The type of an array's elements. It is displayed as NumPy names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("NumPy's `", $name, "`.")] $variant,)*
        }

        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The bytes in one element.
            pub fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            pub(crate) fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its name in a kernel's source.
            pub(crate) fn in_c(self) -> &'static str {
                match self { $(Self::$variant => $source,)* }
            }

            pub(crate) fn in_files(self) -> ValueType {
                match self { $(Self::$variant => ValueType::$variant,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" Bool 1 "u8",
    U8 "uint8" Unsigned 1 "u8",
    U16 "uint16" Unsigned 2 "u16",
    U32 "uint32" Unsigned 4 "u32",
    U64 "uint64" Unsigned 8 "u64",
    I8 "int8" Signed 1 "i8",
    I16 "int16" Signed 2 "i16",
    I32 "int32" Signed 4 "i32",
    I64 "int64" Signed 8 "i64",
    F32 "float32" Float 4 "f32",
    F64 "float64" Float 8 "f64",
    C64 "complex64" Complex 8 "c64",
    C128 "complex128" Complex 16 "c128",
}

impl DType {
    fn of(kind: Kind, size: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.kind() == kind && dtype.size() == size)
    }

    pub(crate) fn is_complex(self) -> bool {
        self.kind() == Kind::Complex
    }

    /// Whether it is a boolean or an integer.
    pub(crate) fn is_exact(self) -> bool {
        self.kind() < Kind::Float
    }

    /// The type of its real part.
    pub(crate) fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            _ => self,
        }
    }

    /// The least type with fractions that holds it.
    pub(crate) fn inexact(self) -> Self {
        match (self.is_exact(), self.size()) {
            (false, _) => self,
            (true, ..=2) => Self::F32,
            (true, _) => Self::F64,
        }
    }

    pub(crate) fn complex(self) -> Self {
        if self.inexact().real() == Self::F32 { Self::C64 } else { Self::C128 }
    }

    /// The least type that holds both.
    pub(crate) fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        match (low.kind(), high.kind()) {
            (Kind::Bool, _) => high,
            (left, right) if left == right => {
                if low.size() > high.size() {
                    low
                } else {
                    high
                }
            }
            (_, Kind::Signed) => Self::of(Kind::Signed, high.size().max(2 * low.size())).unwrap_or(Self::F64),
            (_, Kind::Float) => low.inexact().promote(high),
            _ => low.complex().promote(high),
        }
    }

    /// The same with a plain number, which counts only for its kind.
    pub(crate) fn promote_weak(self, number: Self) -> Self {
        match (self.kind(), number.kind()) {
            (Kind::Unsigned, Kind::Signed) => self,
            (own, theirs) if theirs <= own => self,
            (Kind::Float, _) => self.complex(),
            _ => number,
        }
    }

    /// The least and the greatest value of an integer type.
    pub(crate) fn limits(self) -> [i128; 2] {
        let count = 1i128 << (8 * self.size());
        if self.kind() == Kind::Signed { [-count / 2, count / 2 - 1] } else { [0, count - 1] }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type for the elements of an array: an integer of up to 64 bits, `f32`, `f64`, or a [`Complex`] of those two. Booleans are read as `u8`.
pub trait Number: Element + sealed::Sealed {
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
numbers!(f32: F32, f64: F64, Complex<f32>: C64, Complex<f64>: C128);

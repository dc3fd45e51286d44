//! The types that collectives carry.

use half::{bf16, f16};
use wakeline_core::Element;

/// `f16`, `bf16`, `f32`, `f64`, `i8`, `u8`, `i32`, `u32`, `i64` or `u64`.
pub trait Number: Element + sealed::HasKind {
    /// The type's name, such as `bf16`.
    const NAME: &str;
}

pub(crate) use sealed::Kind;

macro_rules! numbers {
    ($($number:ident: $kind:ident),*) => {
        mod sealed {
            /// A [`Number`](super::Number) as a value, so that nothing behind the public calls is generic.
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum Kind {
                $($kind),*
            }

            /// Keeps [`Number`](super::Number) to the types that the kernels know.
            pub trait HasKind {
                /// Which it is.
                const KIND: Kind;
            }
        }

        $(
            impl sealed::HasKind for $number {
                const KIND: Kind = Kind::$kind;
            }

            impl Number for $number {
                const NAME: &str = stringify!($number);
            }
        )*

        impl Kind {
            /// In the order of their numbers.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            pub(crate) fn name(self) -> &'static str {
                [$($number::NAME),*][self as usize]
            }

            pub(crate) fn size(self) -> usize {
                [$(size_of::<$number>()),*][self as usize]
            }
        }
    };
}
numbers!(f16: F16, bf16: Bf16, f32: F32, f64: F64, i8: I8, u8: U8, i32: I32, u32: U32, i64: I64, u64: U64);

impl Kind {
    /// The widest type that it is ever accumulated in.
    pub(crate) fn widest(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::F32 => Self::F32,
            Self::F64 => Self::F64,
            Self::I8 | Self::I32 | Self::I64 => Self::I64,
            Self::U8 | Self::U32 | Self::U64 => Self::U64,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self.widest(), Self::F32 | Self::F64)
    }
}

//! The types that collectives carry.

use half::{bf16, f16};
use wakeline_core::comm::{Allreduce, ReduceOp};
use wakeline_core::lang;

/// `f16`, `bf16`, `f32`, `f64`, `i8`, `u8`, `i32`, `u32`, `i64` or `u64`.
pub trait Number: lang::Number + sealed::HasKind {
    /// The type's name, such as `bf16`.
    const NAME: &str;
}

pub(crate) use sealed::NumberType;

macro_rules! numbers {
    ($($number:ident: $kind:ident in $widest:ident),*) => {
        mod sealed {
            /// A [`Number`](super::Number) as a value, so that nothing behind the public calls is generic.
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum NumberType {
                $($kind),*
            }

            /// Keeps [`Number`](super::Number) to the types that the kernels know.
            pub trait HasKind {
                /// Which it is.
                const KIND: NumberType;
                /// The widest type that it is ever accumulated in.
                type Widest: super::Number;
            }
        }

        $(
            impl sealed::HasKind for $number {
                const KIND: NumberType = NumberType::$kind;
                type Widest = $widest;
            }

            impl Number for $number {
                const NAME: &str = stringify!($number);
            }
        )*

        impl NumberType {
            /// In the order of their numbers.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            pub(crate) fn name(self) -> &'static str {
                [$($number::NAME),*][self as usize]
            }

            pub(crate) fn size(self) -> usize {
                [$(size_of::<$number>()),*][self as usize]
            }

            /// The widest type that it is ever accumulated in.
            pub(crate) fn widest(self) -> Self {
                [$(<$widest as sealed::HasKind>::KIND),*][self as usize]
            }

            pub(crate) fn is_float(self) -> bool {
                [$(<$number as lang::Number>::IS_FLOAT),*][self as usize]
            }
        }
    };
}
numbers!(
    f16: F16 in f32, bf16: Bf16 in f32, f32: F32 in f32, f64: F64 in f64,
    i8: I8 in i64, u8: U8 in u64, i32: I32 in i64, u32: U32 in u64, i64: I64 in i64, u64: U64 in u64
);

impl NumberType {
    /// The core's own allreduce of this type, if it has one.
    pub(crate) fn allreduce(self, op: ReduceOp) -> Option<Allreduce> {
        Some(match self {
            Self::F16 | Self::Bf16 => return None,
            Self::F32 => Allreduce::of::<f32>(op),
            Self::F64 => Allreduce::of::<f64>(op),
            Self::I8 => Allreduce::of::<i8>(op),
            Self::U8 => Allreduce::of::<u8>(op),
            Self::I32 => Allreduce::of::<i32>(op),
            Self::U32 => Allreduce::of::<u32>(op),
            Self::I64 => Allreduce::of::<i64>(op),
            Self::U64 => Allreduce::of::<u64>(op),
        })
    }
}

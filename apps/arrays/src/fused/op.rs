//! The operations that a fused kernel is made of.

use crate::DType;
use crate::dtype::{DTypeKind, Rules};

/// The types that an operation takes.
#[derive(Clone, Copy)]
enum Takes {
    Any,
    /// All but booleans.
    Numbers,
    /// All but complex numbers.
    Ordered,
    Exact,
    Inexact,
    Floats,
}

macro_rules! ops {
    ($($takes:ident: $($op:ident $name:literal),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Op {
            $($($op,)*)*
        }

        impl Op {
            pub(super) const ALL: &[Self] = &[$($(Self::$op,)*)*];

            pub(crate) fn name(self) -> &'static str {
                match self { $($(Self::$op => $name,)*)* }
            }

            pub(crate) fn takes(self, dtype: DType) -> bool {
                match match self { $($(Self::$op => Takes::$takes,)*)* } {
                    Takes::Any => true,
                    Takes::Numbers => dtype != DType::Bool,
                    Takes::Ordered => !dtype.is_complex(),
                    Takes::Exact => dtype.is_exact(),
                    Takes::Inexact => !dtype.is_exact(),
                    Takes::Floats => dtype.kind() == DTypeKind::Float,
                }
            }
        }
    };
}

// The first three have a number in place of operands. `Div` and `Rem` cut towards zero, and give 0 for an integer divisor of 0.
// `Pow` of integers takes no negative exponent. A shift by the width or more, or by a negative distance, shifts all bits out.
// `Rank` gives an `int32` in the order of a `float32`, with the zeros equal and NaNs last. `Join` puts the low half of one `int64` above
// the complement of that of another.
ops! {
    Any: Input "input", Scalar "scalar", Halves "constant", Cast "astype", Select "where", Eq "==", Ne "!=", Abs "abs", Real "real", Imag "imag";
    Numbers: Add "+", Sub "-", Mul "*", Div "/", Neg "-", Pow "**";
    Ordered: Lt "<", Le "<=", Min "minimum", Max "maximum", Rem "%";
    Exact: And "&", Or "|", Xor "^", Shl "<<", Shr ">>", Join "join";
    Inexact: Sin "sin", Cos "cos", Tan "tan", Sinh "sinh", Cosh "cosh", Tanh "tanh", Exp "exp", Log "log", Sqrt "sqrt";
    Floats: Asin "arcsin", Acos "arccos", Atan "arctan", Asinh "arcsinh", Acosh "arccosh", Atanh "arctanh", Exp2 "exp2", Expm1 "expm1",
        Log2 "log2", Log10 "log10", Log1p "log1p", Cbrt "cbrt", Floor "floor", Ceil "ceil", Trunc "trunc", Rint "round", Atan2 "arctan2",
        Hypot "hypot", Copysign "copysign", Pack "complex", Erf "erf", Rank "rank";
}

impl Op {
    /// About how many times longer its code is than that of an addition.
    pub(crate) fn cost(self, within: DType) -> usize {
        match self {
            Self::Erf => 32,
            Self::Cast if within == DType::F16 => 16,
            _ if within == DType::F16 => 4,
            _ if !within.is_complex() => 1,
            Self::Pow => 64,
            Self::Div | Self::Exp | Self::Log | Self::Sqrt => 8,
            Self::Sin | Self::Cos | Self::Tan | Self::Sinh | Self::Cosh | Self::Tanh => 8,
            _ => 1,
        }
    }

    pub(crate) fn result(self, within: DType) -> DType {
        match self {
            Self::Eq | Self::Ne | Self::Lt | Self::Le => DType::Bool,
            Self::Abs | Self::Real | Self::Imag => within.real(),
            Self::Pack => within.complex(),
            Self::Rank => DType::I32,
            _ => within,
        }
    }
}

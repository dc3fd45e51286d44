//! The types of elements.

use std::fmt;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $size:literal,)*) => {
        /// The type of the elements of a file, an array or a point set. It is displayed as NumPy names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("NumPy's `", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl DType {
            /// The bytes in one element.
            pub fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            /// NumPy's name for it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

dtypes! {
    /// It takes one byte, which is 0 or 1.
    Bool "bool" 1,
    U8 "uint8" 1,
    U16 "uint16" 2,
    U32 "uint32" 4,
    U64 "uint64" 8,
    I8 "int8" 1,
    I16 "int16" 2,
    I32 "int32" 4,
    I64 "int64" 8,
    F16 "float16" 2,
    F32 "float32" 4,
    F64 "float64" 8,
    /// Two `f32`: the real part, then the imaginary.
    C64 "complex64" 8,
    /// Two `f64`, likewise.
    C128 "complex128" 16,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl DType {
    /// Appends the whole values in `bytes`, which are in native byte order.
    ///
    /// A boolean gives 0 or 1, and an integer beyond 2⁵³ is rounded. A complex value gives two numbers: its
    /// real part, then its imaginary part.
    pub fn widen(self, bytes: &[u8], values: &mut Vec<f64>) {
        fn append<const N: usize>(bytes: &[u8], values: &mut Vec<f64>, widen: impl Fn([u8; N]) -> f64) {
            values.extend(bytes.as_chunks().0.iter().map(|&value| widen(value)));
        }
        let bytes = &bytes[..bytes.len() - bytes.len() % self.size()];
        match self {
            Self::F16 => append(bytes, values, |value| widen_half(u16::from_ne_bytes(value))),
            Self::F32 | Self::C64 => append(bytes, values, |value| f32::from_ne_bytes(value).into()),
            Self::F64 | Self::C128 => append(bytes, values, f64::from_ne_bytes),
            Self::U8 => append(bytes, values, |value| u8::from_ne_bytes(value).into()),
            Self::I8 => append(bytes, values, |value| i8::from_ne_bytes(value).into()),
            Self::Bool => append(bytes, values, |[byte]| u8::from(byte != 0).into()),
            Self::I16 => append(bytes, values, |value| i16::from_ne_bytes(value).into()),
            Self::I32 => append(bytes, values, |value| i32::from_ne_bytes(value).into()),
            Self::I64 => append(bytes, values, |value| i64::from_ne_bytes(value) as f64),
            Self::U16 => append(bytes, values, |value| u16::from_ne_bytes(value).into()),
            Self::U32 => append(bytes, values, |value| u32::from_ne_bytes(value).into()),
            Self::U64 => append(bytes, values, |value| u64::from_ne_bytes(value) as f64),
        }
    }
}

/// The value of an IEEE 754 binary16.
pub(crate) fn widen_half(bits: u16) -> f64 {
    const LEAST: f64 = 1.0 / (1 << 24) as f64;
    let exponent = (bits >> 10) & 0x1f;
    let fraction = u64::from(bits & 0x3ff);
    let magnitude = match (exponent, fraction) {
        (0, _) => fraction as f64 * LEAST,
        (0x1f, 0) => f64::INFINITY,
        (0x1f, _) => f64::NAN,
        _ => ((0x400 | fraction) << (exponent - 1)) as f64 * LEAST,
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

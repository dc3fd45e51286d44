//! The types in which values are handed out.

/// The type of the values that are read or written as bytes.
///
/// A [`RowFile`](crate::RowFile) gives only `F16`, `F32`, `F64`, `U8` and `I8`. An
/// [`ArrayFile`](crate::ArrayFile) gives all but `F16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueType {
    /// An IEEE 754 binary16.
    F16,
    /// An `f32`.
    F32,
    /// An `f64`.
    F64,
    /// A `u8`.
    U8,
    /// An `i8`.
    I8,
    /// A boolean in one byte, 0 or 1.
    Bool,
    /// An `i16`.
    I16,
    /// An `i32`.
    I32,
    /// An `i64`.
    I64,
    /// A `u16`.
    U16,
    /// A `u32`.
    U32,
    /// A `u64`.
    U64,
    /// A complex number of two `f32`: the real part, then the imaginary.
    C64,
    /// A complex number of two `f64`: the real part, then the imaginary.
    C128,
}

impl ValueType {
    /// The bytes in one value.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::F16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::F64 | Self::U64 | Self::I64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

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
    let (exponent, fraction) = ((bits >> 10) & 0x1f, u64::from(bits & 0x3ff));
    let magnitude = match (exponent, fraction) {
        (0, _) => fraction as f64 * LEAST,
        (0x1f, 0) => f64::INFINITY,
        (0x1f, _) => f64::NAN,
        _ => ((0x400 | fraction) << (exponent - 1)) as f64 * LEAST,
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

//! The types in which values are handed out.

/// The type of the values that [`RowFile::read`](crate::RowFile::read) gives.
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
}

impl ValueType {
    /// The bytes in one value.
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::F16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Appends the whole values in `bytes`, which are in native byte order.
    pub fn widen(self, bytes: &[u8], values: &mut Vec<f64>) {
        fn append<const N: usize>(bytes: &[u8], values: &mut Vec<f64>, widen: impl Fn([u8; N]) -> f64) {
            values.extend(bytes.as_chunks().0.iter().map(|&value| widen(value)));
        }
        match self {
            Self::F16 => append(bytes, values, |value| widen_half(u16::from_ne_bytes(value))),
            Self::F32 => append(bytes, values, |value| f32::from_ne_bytes(value).into()),
            Self::F64 => append(bytes, values, f64::from_ne_bytes),
            Self::U8 => append(bytes, values, |value| u8::from_ne_bytes(value).into()),
            Self::I8 => append(bytes, values, |value| i8::from_ne_bytes(value).into()),
        }
    }
}

/// The value of an IEEE 754 binary16.
fn widen_half(bits: u16) -> f64 {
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

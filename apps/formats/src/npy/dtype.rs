//! The element types that can be read, and their conversion to `f64`.

use crate::error::{Parsed, quote};

/// Appends the elements in some bytes, which are big-endian if the flag is set.
type Widen = fn(&[u8], bool, &mut Vec<f64>);

pub(super) struct Dtype {
    /// Bytes to an element.
    pub(super) size: usize,
    big_endian: bool,
    widen: Widen,
}

impl Dtype {
    /// Reads a type string such as `<f8`.
    pub(super) fn parse(descr: &[u8]) -> Parsed<Self> {
        let (big_endian, code) = match descr {
            [b'<', code @ ..] => (false, code),
            [b'>', code @ ..] => (true, code),
            [b'|' | b'=', code @ ..] | code => (cfg!(target_endian = "big"), code),
        };
        macro_rules! of {
            ($stored:ty, $convert:expr) => {{
                let widen: Widen = |bytes, big_endian, values| {
                    values.extend(bytes.as_chunks().0.iter().map(|&element| match big_endian {
                        true => $convert(<$stored>::from_be_bytes(element)),
                        false => $convert(<$stored>::from_le_bytes(element)),
                    }));
                };
                Ok(Self { size: size_of::<$stored>(), big_endian, widen })
            }};
        }
        let refuse =
            |what| Err(format!("the array holds {what} (type {}), which cannot be read", quote(descr)));
        match code {
            b"b1" | b"?" => of!(u8, |byte| f64::from(byte != 0)),
            b"i1" => of!(i8, f64::from),
            b"i2" => of!(i16, f64::from),
            b"i4" => of!(i32, f64::from),
            b"i8" => of!(i64, |integer| integer as f64),
            b"u1" => of!(u8, f64::from),
            b"u2" => of!(u16, f64::from),
            b"u4" => of!(u32, f64::from),
            b"u8" => of!(u64, |integer| integer as f64),
            b"f2" => of!(u16, widen_half),
            b"f4" => of!(f32, f64::from),
            b"f8" => of!(f64, f64::from),
            // The file does not say which of several layouts these have.
            b"f12" | b"f16" => refuse("platform-dependent long doubles"),
            [b'c', ..] => refuse("complex numbers"),
            [b'O', ..] => refuse("Python objects"),
            [b'S' | b'U', ..] => refuse("strings"),
            [b'M' | b'm', ..] => refuse("dates or times"),
            _ => refuse("unknown elements"),
        }
    }

    /// Appends the whole elements in `bytes`.
    pub(super) fn widen(&self, bytes: &[u8], values: &mut Vec<f64>) {
        (self.widen)(bytes, self.big_endian, values);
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

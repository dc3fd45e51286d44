//! The types that binary files store, and their conversion to a [`DType`].

use crate::DType::{self, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use crate::dtype::widen_half;
use crate::error::{Parsed, quote};
use crate::id::Exact;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NumberKind {
    Boolean,
    Signed,
    Unsigned,
    Float,
    Complex,
}

/// Reads a NumPy type string, and so decides which types are accepted and what they are converted to.
pub(crate) type ParseEncoding = fn(&[u8]) -> Parsed<Encoding>;

#[derive(Clone, Copy)]
pub(crate) struct Encoding {
    pub(crate) kind: NumberKind,
    /// Bytes to a stored element. A converted one has at least as many.
    pub(crate) size: usize,
    pub(crate) dtype: DType,
    big_endian: bool,
    /// Converts elements of native byte order in place, unless they are values already.
    cast: Option<fn(&mut [u8])>,
}

/// The `Encoding` whose elements, of type `$element`, `$convert` turns into values of `$dtype`.
macro_rules! cast {
    ($encoding:expr, $element:ty, $dtype:expr, $convert:expr) => {{
        let cast = |bytes: &mut [u8]| {
            spread(bytes, |element| $convert(<$element>::from_ne_bytes(element)).to_ne_bytes())
        };
        Encoding { dtype: $dtype, cast: Some(cast), ..$encoding }
    }};
}

impl Encoding {
    pub(crate) fn little_endian(dtype: DType) -> Self {
        let kind = match dtype {
            Bool => NumberKind::Boolean,
            I8 | I16 | I32 | I64 => NumberKind::Signed,
            U8 | U16 | U32 | U64 => NumberKind::Unsigned,
            F16 | F32 | F64 => NumberKind::Float,
            C64 | C128 => NumberKind::Complex,
        };
        Self { kind, size: dtype.size(), dtype, big_endian: false, cast: None }
    }

    pub(crate) fn native(dtype: DType) -> Self {
        Self { big_endian: cfg!(target_endian = "big"), ..Self::little_endian(dtype) }
    }

    /// Reads a NumPy type string such as `<f8`, for real values that are floats or bytes.
    pub(crate) fn parse(descr: &[u8]) -> Parsed<Self> {
        let stored = Self::parse_stored(descr)?;
        Ok(match stored.dtype {
            Bool => cast!(stored, u8, U8, |byte| u8::from(byte != 0)),
            I16 => cast!(stored, i16, F32, f32::from),
            I32 => cast!(stored, i32, F64, f64::from),
            I64 => cast!(stored, i64, F64, |integer| integer as f64),
            U16 => cast!(stored, u16, F32, f32::from),
            U32 => cast!(stored, u32, F64, f64::from),
            U64 => cast!(stored, u64, F64, |integer| integer as f64),
            I8 | U8 | F16 | F32 | F64 => stored,
            C64 | C128 => {
                let descr = quote(descr);
                return Err(format!(
                    "the array holds complex numbers (type {descr}), but real values are needed"
                ));
            }
        })
    }

    /// Reads a NumPy type string, for values of that very type. Only `f16` is widened, to `f32`.
    pub(crate) fn parse_exact(descr: &[u8]) -> Parsed<Self> {
        let stored = Self::parse_stored(descr)?;
        Ok(match stored.dtype {
            Bool => cast!(stored, u8, Bool, |byte| u8::from(byte != 0)),
            F16 => cast!(stored, u16, F32, |bits| widen_half(bits) as f32),
            _ => stored,
        })
    }

    fn parse_stored(descr: &[u8]) -> Parsed<Self> {
        let (big_endian, code) = match descr {
            [b'<', code @ ..] => (false, code),
            [b'>', code @ ..] => (true, code),
            [b'|' | b'=', code @ ..] | code => (cfg!(target_endian = "big"), code),
        };
        let refuse = |what| Err(refusal(what, descr));
        let dtype = match code {
            b"b1" | b"?" => Bool,
            b"i1" => I8,
            b"i2" => I16,
            b"i4" => I32,
            b"i8" => I64,
            b"u1" => U8,
            b"u2" => U16,
            b"u4" => U32,
            b"u8" => U64,
            b"f2" => F16,
            b"f4" => F32,
            b"f8" => F64,
            b"c8" => C64,
            b"c16" => C128,
            // The file does not say which of several layouts these have.
            b"f12" | b"f16" => return refuse("platform-dependent long doubles"),
            [b'c', ..] => return refuse("complex numbers of platform-dependent long doubles"),
            [b'O', ..] => return refuse("Python objects"),
            [b'S' | b'U', ..] => return refuse("strings"),
            [b'M' | b'm', ..] => return refuse("dates or times"),
            _ => return refuse("unknown elements"),
        };
        Ok(Self { big_endian, ..Self::little_endian(dtype) })
    }

    pub(crate) fn is_complex(&self) -> bool {
        self.kind == NumberKind::Complex
    }

    /// The NumPy type string of the stored elements.
    pub(crate) fn descr(&self) -> String {
        let order = match self.size {
            1 => '|',
            _ if self.big_endian => '>',
            _ => '<',
        };
        let letter = match self.kind {
            NumberKind::Boolean => 'b',
            NumberKind::Signed => 'i',
            NumberKind::Unsigned => 'u',
            NumberKind::Float => 'f',
            NumberKind::Complex => 'c',
        };
        format!("{order}{letter}{}", self.size)
    }

    /// The front of `values`, where [`Self::convert`] expects the stored elements.
    pub(crate) fn stored<'a>(&self, values: &'a mut [u8]) -> &'a mut [u8] {
        let count = values.len() / self.dtype.size();
        &mut values[..count * self.size]
    }

    /// Turns the elements at the front of `values` into the values that fill it, in native byte order.
    pub(crate) fn convert(&self, values: &mut [u8]) {
        if self.big_endian != cfg!(target_endian = "big") {
            let stored = self.stored(values);
            let parts = if self.is_complex() { 2 } else { 1 };
            match self.size / parts {
                2 => swap_bytes::<2>(stored),
                4 => swap_bytes::<4>(stored),
                8 => swap_bytes::<8>(stored),
                _ => {}
            }
        }
        if let Some(cast) = self.cast {
            cast(values);
        }
    }

    /// Appends the whole elements in `bytes`, which it overwrites.
    pub(crate) fn widen(&self, bytes: &mut Vec<u8>, values: &mut Vec<f64>) {
        bytes.resize(bytes.len() / self.size * self.dtype.size(), 0);
        self.convert(bytes);
        self.dtype.widen(bytes, values);
    }

    /// Hands `take` each whole element in `bytes`, which it overwrites, without rounding.
    pub(crate) fn for_each_exact(&self, bytes: &mut Vec<u8>, mut take: impl FnMut(Exact)) {
        if self.size == 8 && self.kind != NumberKind::Float {
            for &element in bytes.as_chunks().0 {
                let bits =
                    if self.big_endian { u64::from_be_bytes(element) } else { u64::from_le_bytes(element) };
                take(Exact::Integer(if self.kind == NumberKind::Signed {
                    (bits as i64).into()
                } else {
                    bits.into()
                }));
            }
            return;
        }
        if self.size == 4 && self.kind != NumberKind::Float {
            for &element in bytes.as_chunks().0 {
                let bits =
                    if self.big_endian { u32::from_be_bytes(element) } else { u32::from_le_bytes(element) };
                take(Exact::Integer(if self.kind == NumberKind::Signed {
                    (bits as i32).into()
                } else {
                    bits.into()
                }));
            }
            return;
        }
        let mut values = Vec::new();
        self.widen(bytes, &mut values);
        for value in values {
            take(match self.kind {
                NumberKind::Float => Exact::Float(value, self.dtype),
                _ => Exact::Integer((value as i64).into()),
            });
        }
    }
}

fn refusal(what: &str, descr: &[u8]) -> String {
    format!("the array holds {what} (type {}), which cannot be read", quote(descr))
}

fn swap_bytes<const SIZE: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<SIZE>().0.iter_mut().for_each(|element| element.reverse());
}

/// Replaces elements of `FROM` bytes with values of `TO`. From the back, none is overwritten before its turn.
fn spread<const FROM: usize, const TO: usize>(bytes: &mut [u8], convert: impl Fn([u8; FROM]) -> [u8; TO]) {
    for index in (0..bytes.len() / TO).rev() {
        bytes.as_chunks_mut().0[index] = convert(bytes.as_chunks().0[index]);
    }
}

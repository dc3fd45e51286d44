//! The types that binary files store, and their conversion to a [`ValueType`].

use crate::ValueType::{self, F16, F32, F64, I8, U8};
use crate::error::{Parsed, quote};
use crate::id::Exact;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy)]
pub(crate) struct Dtype {
    pub(crate) kind: Kind,
    /// Bytes to a stored element. A converted one has at least as many.
    pub(crate) size: usize,
    pub(crate) value_type: ValueType,
    big_endian: bool,
    /// Converts elements of native byte order in place, unless they are values already.
    cast: Option<fn(&mut [u8])>,
}

impl Dtype {
    pub(crate) fn little_endian(value_type: ValueType) -> Self {
        let kind = match value_type {
            I8 => Kind::Signed,
            U8 => Kind::Unsigned,
            F16 | F32 | F64 => Kind::Float,
        };
        Self { kind, size: value_type.size(), value_type, big_endian: false, cast: None }
    }

    pub(crate) fn native(value_type: ValueType) -> Self {
        Self { big_endian: cfg!(target_endian = "big"), ..Self::little_endian(value_type) }
    }

    /// Reads a NumPy type string such as `<f8`.
    pub(crate) fn parse(descr: &[u8]) -> Parsed<Self> {
        let (big_endian, code) = match descr {
            [b'<', code @ ..] => (false, code),
            [b'>', code @ ..] => (true, code),
            [b'|' | b'=', code @ ..] | code => (cfg!(target_endian = "big"), code),
        };
        let kind = match code {
            [b'i', ..] => Kind::Signed,
            [b'u', ..] => Kind::Unsigned,
            [b'f', ..] => Kind::Float,
            _ => Kind::Boolean,
        };
        macro_rules! cast {
            ($stored:ty, $value_type:expr, $convert:expr) => {{
                let cast = |bytes: &mut [u8]| {
                    spread(bytes, |element| $convert(<$stored>::from_ne_bytes(element)).to_ne_bytes())
                };
                let size = size_of::<$stored>();
                Ok(Self { kind, size, value_type: $value_type, big_endian, cast: Some(cast) })
            }};
        }
        let keep = |value_type| Ok(Self { big_endian, ..Self::little_endian(value_type) });
        let refuse =
            |what| Err(format!("the array holds {what} (type {}), which cannot be read", quote(descr)));
        match code {
            b"b1" | b"?" => cast!(u8, U8, |byte| u8::from(byte != 0)),
            b"i1" => keep(I8),
            b"i2" => cast!(i16, F32, f32::from),
            b"i4" => cast!(i32, F64, f64::from),
            b"i8" => cast!(i64, F64, |integer| integer as f64),
            b"u1" => keep(U8),
            b"u2" => cast!(u16, F32, f32::from),
            b"u4" => cast!(u32, F64, f64::from),
            b"u8" => cast!(u64, F64, |integer| integer as f64),
            b"f2" => keep(F16),
            b"f4" => keep(F32),
            b"f8" => keep(F64),
            // The file does not say which of several layouts these have.
            b"f12" | b"f16" => refuse("platform-dependent long doubles"),
            [b'c', ..] => refuse("complex numbers"),
            [b'O', ..] => refuse("Python objects"),
            [b'S' | b'U', ..] => refuse("strings"),
            [b'M' | b'm', ..] => refuse("dates or times"),
            _ => refuse("unknown elements"),
        }
    }

    /// The front of `values`, where [`Self::convert`] expects the stored elements.
    pub(crate) fn stored<'a>(&self, values: &'a mut [u8]) -> &'a mut [u8] {
        let count = values.len() / self.value_type.size();
        &mut values[..count * self.size]
    }

    /// Turns the elements at the front of `values` into the values that fill it, in native byte order.
    pub(crate) fn convert(&self, values: &mut [u8]) {
        if self.big_endian != cfg!(target_endian = "big") {
            let stored = self.stored(values);
            match self.size {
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
        bytes.resize(bytes.len() / self.size * self.value_type.size(), 0);
        self.convert(bytes);
        self.value_type.widen(bytes, values);
    }

    /// Hands `take` each whole element in `bytes`, which it overwrites, without rounding.
    pub(crate) fn for_each_exact(&self, bytes: &mut Vec<u8>, mut take: impl FnMut(Exact)) {
        if self.size == 8 && self.kind != Kind::Float {
            for &element in bytes.as_chunks().0 {
                let bits =
                    if self.big_endian { u64::from_be_bytes(element) } else { u64::from_le_bytes(element) };
                take(Exact::Integer(if self.kind == Kind::Signed {
                    (bits as i64).into()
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
                Kind::Float => Exact::Float(value, self.value_type),
                _ => Exact::Integer((value as i64).into()),
            });
        }
    }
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

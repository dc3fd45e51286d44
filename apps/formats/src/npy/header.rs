//! The header: a magic string, a version, a length and a Python dictionary.

use py_literal::Value;

use crate::DType;
use crate::encoding::{Encoding, ParseEncoding};
use crate::error::{Parsed, quote};
use crate::number::parse_count;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest dictionary that is read. One with [`MAX_AXES`] axes needs under 2 KiB.
const MAX_DICTIONARY: usize = 1 << 16;

/// NumPy's own limit.
const MAX_AXES: usize = 64;

pub(crate) struct Header {
    pub(crate) encoding: Encoding,
    pub(crate) fortran_order: bool,
    pub(crate) shape: Vec<u64>,
    /// Where the data starts.
    pub(crate) length: u64,
}

impl Header {
    /// `append` adds a number of the file's next bytes to a buffer, or fewer at its end, and returns how many.
    pub(crate) fn read(
        mut append: impl FnMut(&mut Vec<u8>, usize) -> Parsed<usize>,
        parse_encoding: ParseEncoding,
    ) -> Parsed<Self> {
        let mut take = |count| {
            let mut bytes = Vec::new();
            let complete = append(&mut bytes, count)? == count;
            complete.then_some(bytes).ok_or_else(|| "the file ends inside its .npy header".to_owned())
        };
        let start = take(MAGIC.len() + 2)?;
        if !start.starts_with(MAGIC) {
            return Err("the array is not in the .npy format".into());
        }
        let width = match (start[MAGIC.len()], start[MAGIC.len() + 1]) {
            (1, 0) => 2,
            (2 | 3, 0) => 4,
            (major, minor) => return Err(format!(".npy version {major}.{minor} is not supported")),
        };
        let length = take(width)?.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > MAX_DICTIONARY {
            return Err(format!("the .npy header claims {length} bytes; the limit is {MAX_DICTIONARY}"));
        }
        Self::parse(&take(length)?, (start.len() + width + length) as u64, parse_encoding)
    }

    fn parse(text: &[u8], length: u64, parse_encoding: ParseEncoding) -> Parsed<Self> {
        let malformed = || format!("the .npy header is malformed: {}", quote(text.trim_ascii()));
        // Only the type of a structured array has more brackets, and the parser's time doubles with each level of them.
        if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
            return Err(if text.contains(&b'[') {
                "structured arrays cannot be read".into()
            } else {
                malformed()
            });
        }
        // Python 2 marks long integers.
        let literal = String::from_utf8_lossy(text).replace("L,", ",").replace("L)", ")");
        let Ok(Value::Dict(items)) = literal.trim().parse() else { return Err(malformed()) };
        let get = |key: &str| {
            let item = items.iter().find(|(name, _)| name.as_string().is_some_and(|name| name == key));
            item.map(|(_, value)| value).ok_or(format!("the .npy header lacks `{key}`"))
        };
        let (Value::String(descr), &Value::Boolean(fortran_order), Value::Tuple(axes), 3) =
            (get("descr")?, get("fortran_order")?, get("shape")?, items.len())
        else {
            return Err(malformed());
        };
        let shape = axes.iter().map(|axis| parse_count(axis.to_string().as_bytes(), "axis length"));
        let shape = shape.collect::<Parsed<_>>()?;
        Ok(Self { encoding: parse_encoding(descr.as_bytes())?, fortran_order, shape, length })
    }
}

/// How many elements of `size` bytes a shape has, if NumPy can represent the array.
pub(crate) fn element_count(shape: &[u64], size: usize) -> Parsed<u64> {
    if shape.len() > MAX_AXES {
        return Err(format!("the array has {} axes; the limit is {MAX_AXES}", shape.len()));
    }
    let bytes = shape.iter().try_fold(size as u64, |bytes, &axis| bytes.checked_mul(axis.max(1)));
    match bytes.map(i64::try_from) {
        Some(Ok(_)) => Ok(shape.iter().product()),
        _ => Err(format!("an array of shape {shape:?} is too large")),
    }
}

/// A version 1 header for an array in C order and native byte order, padded to a multiple of 64 bytes.
///
/// The shape has passed [`element_count`], so the length fits its field.
pub(super) fn encode(dtype: DType, shape: &[u64]) -> Vec<u8> {
    let descr = Encoding::native(dtype).descr();
    let axes = shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let dictionary = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({axes}{comma}), }}");
    let prefix = MAGIC.len() + 4;
    let length = (prefix + dictionary.len() + 1).next_multiple_of(64) - prefix;
    let padded = format!("{dictionary:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

//! The header: a magic string, a version, a length and a Python dictionary.

use crate::DType;
use crate::encoding::{Encoding, ParseEncoding};
use crate::error::{Parsed, quote};
use crate::input::Input;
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
    pub(crate) fn read(input: &mut Input, parse_encoding: ParseEncoding) -> Parsed<Self> {
        let mut take = |count| {
            let mut bytes = Vec::new();
            let complete = input.append(&mut bytes, count)? == count;
            complete.then_some(bytes).ok_or_else(|| "the file ends inside its .npy header".to_owned())
        };
        let start = take(MAGIC.len() + 2)?;
        let width = match (start[MAGIC.len()], start[MAGIC.len() + 1]) {
            (1, 0) => 2,
            (2 | 3, 0) => 4,
            (major, minor) => return Err(format!(".npy version {major}.{minor} is not supported")),
        };
        let length = take(width)?.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > MAX_DICTIONARY {
            return Err(format!("the .npy header claims {length} bytes; the limit is {MAX_DICTIONARY}"));
        }
        Self::parse(Literal(&take(length)?), (start.len() + width + length) as u64, parse_encoding)
    }

    fn parse(mut text: Literal<'_>, length: u64, parse_encoding: ParseEncoding) -> Parsed<Self> {
        let (mut encoding, mut fortran_order, mut shape) = (None, None, None);
        text.sequence("{", "}", |text| {
            let key = text.string()?;
            text.expect(":")?;
            match key {
                b"descr" if text.eat("[") => return Err("structured arrays cannot be read".into()),
                b"descr" => encoding = Some(parse_encoding(text.string()?)?),
                b"fortran_order" => fortran_order = Some(text.boolean()?),
                b"shape" => shape = Some(text.tuple()?),
                _ => return Err(format!("the .npy header has the unknown key {}", quote(key))),
            }
            Ok(())
        })?;
        if !text.0.trim_ascii().is_empty() {
            return Err(text.unexpected());
        }
        let (Some(encoding), Some(fortran_order), Some(shape)) = (encoding, fortran_order, shape) else {
            return Err("the .npy header lacks one of `descr`, `fortran_order` and `shape`".into());
        };
        Ok(Self { encoding, fortran_order, shape, length })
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

/// What is left of a Python literal.
struct Literal<'a>(&'a [u8]);

impl<'a> Literal<'a> {
    fn unexpected(&self) -> String {
        format!("the .npy header is malformed at {}", quote(self.0.trim_ascii()))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|&&byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    /// Items between brackets, separated by commas, of which the last is optional.
    fn sequence(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<()>,
    ) -> Parsed<()> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Parsed<&'a [u8]> {
        let mark = ["'", "\""].into_iter().find(|mark| self.eat(mark)).ok_or_else(|| self.unexpected())?;
        let content = self.take_while(|byte| [byte] != mark.as_bytes());
        self.expect(mark).map(|()| content)
    }

    fn boolean(&mut self) -> Parsed<bool> {
        if self.eat("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn tuple(&mut self) -> Parsed<Vec<u64>> {
        let mut axes = Vec::new();
        self.sequence("(", ")", |text| {
            axes.push(parse_count(text.take_while(|byte| !b" ,)L".contains(&byte)), "axis length")?);
            // Python 2 marks long integers.
            text.eat("L");
            Ok(())
        })?;
        Ok(axes)
    }
}

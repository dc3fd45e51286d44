//! Streaming one array of an archive.

use std::io::{self, Read};
use std::ops::Range;

use crate::encoding::{NumberKind, ParseEncoding};
use crate::entry::MatrixEntry;
use crate::error::Parsed;
use crate::id::Exact;
use crate::npy::{Header, element_count};
use crate::scalar::Scalar;
use crate::share::append;

/// Elements that are read at a time.
const BATCH: u64 = 1 << 15;

/// An array whose header has been read. Its errors start with its name.
///
/// Its readers take ascending ranges of elements, which lie within the array and count in the order of storage.
pub(super) struct Member<'a> {
    name: &'static str,
    /// It fails at its end if the checksum or the length is wrong.
    reader: Box<dyn Read + 'a>,
    pub(super) header: Header,
}

impl<'a> Member<'a> {
    /// `length` is the number of bytes that the archive's directory promises of `reader`.
    pub(super) fn open(
        name: &'static str,
        mut reader: Box<dyn Read + 'a>,
        length: u64,
        parse_encoding: ParseEncoding,
    ) -> Parsed<Self> {
        let named = |cause| format!("`{name}`: {cause}");
        let append = |bytes: &mut Vec<u8>, count| {
            (&mut reader).take(count as u64).read_to_end(bytes).map_err(describe)
        };
        let header = Header::read(append, parse_encoding).map_err(named)?;
        let size = header.encoding.size;
        let needed = element_count(&header.shape, size).map_err(named)? * size as u64;
        let stored = length.saturating_sub(header.length);
        if needed != stored {
            let shape = &header.shape;
            return Err(named(format!(
                "the shape {shape:?} needs {needed} bytes, but the archive has {stored}"
            )));
        }
        Ok(Self { name, reader, header })
    }

    /// The length of each axis, of which there must be `AXES`.
    pub(super) fn shape<const AXES: usize>(&self) -> Parsed<[u64; AXES]> {
        let shape = &self.header.shape[..];
        shape.try_into().map_err(|_| format!("`{}` must be {AXES}-D, but has the shape {shape:?}", self.name))
    }

    /// Refuses any shape but `expected`, which follows from the array named `source`.
    pub(super) fn require_shape(&self, expected: &[u64], source: &str) -> Parsed<()> {
        let shape = &self.header.shape;
        if shape == expected {
            return Ok(());
        }
        Err(format!(
            "`{}` has the shape {shape:?}, but must have {expected:?} to agree with `{source}`",
            self.name
        ))
    }

    /// Makes an entry of each value in `ranges`, with its row and column still 0.
    pub(super) fn read_entries<E: MatrixEntry>(
        self,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> Parsed<Vec<E>> {
        let mut entries = Vec::new();
        self.read_values(ranges, |_, values| {
            append(&mut entries, values.iter().map(|&value| E::new([0, 0], value)))
        })?;
        Ok(entries)
    }

    /// Hands `take` batches of the values in `ranges`, each with the index of its first.
    pub(super) fn read_values<V: Scalar>(
        self,
        ranges: impl Iterator<Item = Range<u64>>,
        mut take: impl FnMut(u64, &[V]) -> Parsed<()>,
    ) -> Parsed<()> {
        let encoding = self.header.encoding;
        let mut values = Vec::new();
        self.read_bytes(ranges, |first, bytes| {
            values.clear();
            V::decode(&encoding, bytes, &mut values);
            take(first, &values)
        })
    }

    /// Hands `take` the index and the value of each element in `ranges`. The array must be of an integer type.
    pub(super) fn read_integers(
        self,
        ranges: impl Iterator<Item = Range<u64>>,
        mut take: impl FnMut(u64, i128) -> Parsed<()>,
    ) -> Parsed<()> {
        let encoding = self.header.encoding;
        if !matches!(encoding.kind, NumberKind::Signed | NumberKind::Unsigned) {
            return Err(format!(
                "`{}` must hold integers, but has the type `{}`",
                self.name,
                encoding.descr()
            ));
        }
        let mut integers = Vec::new();
        self.read_bytes(ranges, |first, bytes| {
            encoding.for_each_exact(bytes, |element| {
                if let Exact::Integer(integer) = element {
                    integers.push(integer);
                }
            });
            for (at, integer) in (first..).zip(integers.drain(..)) {
                take(at, integer).map_err(|cause| format!("element {at}: {cause}"))?;
            }
            Ok(())
        })
    }

    /// Hands `take` batches of the elements in `ranges`, each with the index of its first, and verifies the checksum.
    pub(super) fn read_bytes(
        mut self,
        ranges: impl Iterator<Item = Range<u64>>,
        take: impl FnMut(u64, &mut Vec<u8>) -> Parsed<()>,
    ) -> Parsed<()> {
        let outcome = self.stream(ranges, take);
        // Damage explains an invalid element, so a wrong checksum is reported first.
        let verified = io::copy(&mut self.reader, &mut io::sink()).map_err(describe);
        verified.and(outcome).map_err(|cause| format!("`{}`: {cause}", self.name))
    }

    fn stream(
        &mut self,
        ranges: impl Iterator<Item = Range<u64>>,
        mut take: impl FnMut(u64, &mut Vec<u8>) -> Parsed<()>,
    ) -> Parsed<()> {
        let mut bytes = Vec::new();
        let mut next = 0;
        for range in ranges {
            while next < range.end {
                let is_wanted = next >= range.start;
                let end = if is_wanted { range.end } else { range.start };
                let count = BATCH.min(end - next);
                bytes.resize(count as usize * self.header.encoding.size, 0);
                self.reader.read_exact(&mut bytes).map_err(describe)?;
                if is_wanted {
                    take(next, &mut bytes)?;
                }
                next += count;
            }
        }
        Ok(())
    }
}

fn describe(error: io::Error) -> String {
    match error.kind() {
        // The store has worded a failure of the file itself.
        io::ErrorKind::Other => error.to_string(),
        _ => format!("the zip archive is damaged: {error}"),
    }
}

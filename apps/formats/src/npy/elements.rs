//! Streaming an array's elements in the order in which they are stored.

use std::ops::Range;

use super::header::{Header, element_count};
use crate::encoding::{Encoding, NumberKind, ParseEncoding};
use crate::error::{Error, Result};
use crate::input::Input;

/// Elements that are read at a time.
const BATCH: u64 = 1 << 15;

pub(crate) struct Elements {
    pub(crate) header: Header,
    pub(crate) count: u64,
    input: Input,
    /// How many elements have been passed.
    next: u64,
}

impl Elements {
    /// Reads the header, and refuses a plain file that is too short for it.
    pub(crate) fn open(input: Input) -> Result<Self> {
        Self::open_with(input, Encoding::parse)
    }

    /// As [`Self::open`], for the types that `parse_encoding` accepts.
    pub(crate) fn open_with(mut input: Input, parse_encoding: ParseEncoding) -> Result<Self> {
        let header = Header::read(|bytes, count| input.append(bytes, count), parse_encoding);
        let header = header.map_err(|cause| Error::new(input.path(), cause))?;
        let size = header.encoding.size;
        let count = element_count(&header.shape, size).map_err(|cause| Error::new(input.path(), cause))?;
        let stored = input.length().map(|total| total.saturating_sub(header.length) / size as u64);
        if stored.is_none() {
            input
                .require_room(count, size as u64, "values")
                .map_err(|cause| Error::new(input.path(), cause))?;
        }
        let elements = Self { header, count, input, next: 0 };
        match stored {
            Some(stored) if stored < count => Err(elements.cut_off(stored)),
            _ => Ok(elements),
        }
    }

    /// Refuses a mask, which would pass for the ids 0 and 1.
    pub(crate) fn refuse_booleans(&self) -> Result<()> {
        if self.header.encoding.kind == NumberKind::Boolean {
            let cause = "the array holds booleans, not ids: `numpy.nonzero` gives the ids of a mask";
            return Err(Error::new(self.input.path(), cause));
        }
        Ok(())
    }

    /// Hands `take` the bytes of the elements in `range`, in batches. Ranges must come in ascending order.
    pub(crate) fn read(
        &mut self,
        range: Range<u64>,
        take: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.skip_to(range.start)?;
        self.read_to(range.end, take)
    }

    /// Checks that the file ends with the array, which also verifies a gzip checksum.
    pub(crate) fn finish(mut self) -> Result<Header> {
        self.skip_to(self.count)?;
        let cause = match self.input.append(&mut Vec::new(), 1) {
            Ok(0) => return Ok(self.header),
            Ok(_) => format!("more data follows the array of shape {:?}", self.header.shape),
            Err(cause) => cause,
        };
        Err(Error::new(self.input.path(), cause))
    }

    fn skip_to(&mut self, end: u64) -> Result<()> {
        if self.input.try_skip((end - self.next) * self.header.encoding.size as u64) {
            self.next = end;
        }
        self.read_to(end, |_| Ok(()))
    }

    fn read_to(&mut self, end: u64, mut take: impl FnMut(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let size = self.header.encoding.size;
        let mut bytes = Vec::new();
        while self.next < end {
            let wanted = BATCH.min(end - self.next) as usize * size;
            bytes.clear();
            let outcome = self.input.append(&mut bytes, wanted);
            self.next += (bytes.len() / size) as u64;
            if outcome.map_err(|cause| self.lacking(self.next.min(self.count - 1), cause))? < wanted {
                return Err(self.cut_off(self.next));
            }
            take(&mut bytes)?;
        }
        Ok(())
    }

    fn cut_off(&self, present: u64) -> Error {
        self.lacking(present, format!("the file ends after {present} of its {} values", self.count))
    }

    /// An error at the first row that lacks a value, when `present` values, fewer than all, are there.
    fn lacking(&self, present: u64, cause: String) -> Error {
        let rows = self.header.shape.first().copied().unwrap_or(1);
        let row = if self.header.fortran_order {
            present.saturating_sub(self.count - rows)
        } else {
            present / (self.count / rows)
        };
        Error::at_row(self.input.path(), row, cause)
    }
}

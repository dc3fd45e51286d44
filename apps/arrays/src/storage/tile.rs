//! Rectangles of bytes.

use std::ops::Range;

use wakeline_core::Rows;

/// `rows` runs of `len` bytes, `pitch` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub(crate) start: usize,
    pub(crate) rows: usize,
    pub(crate) len: usize,
    pub(crate) pitch: usize,
}

/// Cuts `0..len` into runs of `step`, and a shorter last one.
pub(crate) fn runs(len: usize, step: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let step = step.max(1);
    (0..len).step_by(step).map(move |start| start..len.min(start.saturating_add(step)))
}

impl Tile {
    pub(crate) fn run(bytes: Range<usize>) -> Self {
        Self { start: bytes.start, rows: 1, len: bytes.len(), pitch: bytes.len() }
    }

    /// Some rows and columns of a matrix that is `width` elements of `size` bytes wide.
    pub(crate) fn of(rows: Range<usize>, columns: Range<usize>, width: usize, size: usize) -> Self {
        Self {
            start: (rows.start * width + columns.start) * size,
            rows: rows.len(),
            len: columns.len() * size,
            pitch: width * size,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.rows * self.len
    }

    /// From its first byte to its last.
    pub(crate) fn span(self) -> Range<usize> {
        self.start..self.start + self.rows.checked_sub(1).map_or(0, |before| before * self.pitch + self.len)
    }

    pub(crate) fn is_packed(self) -> bool {
        self.rows <= 1 || self.len == self.pitch
    }

    /// The same shape with no gaps, from byte 0.
    pub(crate) fn packed(self) -> Self {
        Self { start: 0, pitch: self.len, ..self }
    }

    pub(crate) fn shifted(self, bytes: usize) -> Self {
        Self { start: self.start + bytes, ..self }
    }

    /// The copy from this one to another of its shape.
    pub(crate) fn to(self, other: Self) -> Rows {
        if self.is_packed() && other.is_packed() {
            return Rows::new(1, self.bytes());
        }
        Rows::new(self.rows, self.len).with_strides(self.pitch, other.pitch)
    }

    /// Cuts it, in order, into tiles of at most `most` bytes. Tiles of one shape are cut alike.
    pub(crate) fn pieces(self, most: usize) -> impl Iterator<Item = Self> + Clone {
        runs(self.rows, most / self.len.max(1)).flat_map(move |rows| {
            runs(self.len, most).map(move |bytes| Self {
                start: self.start + rows.start * self.pitch + bytes.start,
                rows: rows.len(),
                len: bytes.len(),
                ..self
            })
        })
    }
}

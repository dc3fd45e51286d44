//! Copies of any shape. wgpu's own take only whole words between two buffers, so a kernel does the rest.

use std::ops::Range;
use std::{ptr, slice};

use wakeline_core::{Result, Rows};
use wgpu::Buffer;

use crate::batch::Command;
use crate::compiler::Kernel;
use crate::context::{Context, USAGES, refused};
use crate::interface::Slot;
use crate::launch::Argument;
use crate::staging;
use crate::wgsl::Shader;

const GROUP_SIZE: u32 = 256;
/// A piece leaves room for the parts of words at its ends.
const PIECE_BYTES: usize = staging::MAX_BYTES - 8;

/// A buffer, and a byte offset.
pub(crate) type Position<'a> = (&'a Buffer, usize);

fn is_in_words(numbers: [usize; 3]) -> bool {
    numbers.iter().all(|number| number.is_multiple_of(4))
}

/// Cuts a copy into parts that each fit a staging buffer, with the offsets of each on both sides.
fn pieces(rows: Rows) -> impl Iterator<Item = (usize, usize, Rows)> {
    let count = (PIECE_BYTES / rows.len).max(1);
    (0..rows.count).step_by(count).flat_map(move |row| {
        (0..rows.len).step_by(PIECE_BYTES).map(move |start| {
            let piece = Rows::new(count.min(rows.count - row), PIECE_BYTES.min(rows.len - start));
            (
                row * rows.from_stride + start,
                row * rows.to_stride + start,
                piece.with_strides(rows.from_stride, rows.to_stride),
            )
        })
    })
}

/// The addresses from the first of some rows to the end of the last.
fn extent(address: usize, rows: Rows, stride: usize) -> Range<usize> {
    address..address + (rows.count - 1) * stride + rows.len
}

impl Context {
    /// With no source, it clears the rows.
    pub(crate) fn copy(&self, from: Option<Position<'_>>, to: Position<'_>, rows: Rows) -> Result<()> {
        let bytes = rows.len;
        let command = match from {
            _ if rows.count > 1 || !is_in_words([from.map_or(0, |from| from.1), to.1, bytes]) => None,
            Some((buffer, _)) if buffer == to.0 => None,
            Some(from) => {
                Some(Command::Copy { from: (from.0.clone(), from.1), to: (to.0.clone(), to.1), bytes })
            }
            None => Some(Command::Clear { buffer: to.0.clone(), range: to.1..to.1 + bytes }),
        };
        match command {
            Some(command) => self.stream.push(&[], |_| command),
            None => self.move_bytes(from, to, rows),
        }
    }

    fn move_bytes(&self, from: Option<Position<'_>>, to: Position<'_>, rows: Rows) -> Result<()> {
        let kernel = self.mover.get_or_init(|| {
            let buffer = |name: &str, element: &str, is_written| Slot::Buffer {
                name: name.into(),
                element: element.into(),
                is_written,
                is_coherent: false,
            };
            let slots = vec![
                buffer("source", "u32", false),
                buffer("destination", "atomic<u32>", true),
                Slot::Value { bytes: 24 },
            ];
            Kernel::new("move_bytes", Shader::by_hand(slots, include_str!("move_bytes.wgsl")))
        });
        let words_a_row = (rows.len + 3).div_ceil(4);
        let values =
            [rows.count, rows.len, rows.from_stride, rows.to_stride, words_a_row, from.is_some().into()];
        let values = values.map(|value| (value as u32).to_ne_bytes());
        let source = from.map_or(Argument::Empty, |(buffer, offset)| Argument::Buffer(buffer, offset));
        let groups = (rows.count * words_a_row).div_ceil(GROUP_SIZE as usize) as u32;
        self.launch(
            kernel,
            [groups, 1, 1],
            [GROUP_SIZE, 1, 1],
            &[source, Argument::Buffer(to.0, to.1), Argument::Value(values.as_flattened())],
        )
    }

    /// Calls `work` with a buffer for one piece, which no other queue's commands use meanwhile.
    fn with_scratch(&self, work: impl FnOnce(&Buffer) -> Result<()>) -> Result<()> {
        let mut scratch = self.scratch.lock();
        if scratch.is_none() {
            *scratch = Some(self.gpu.buffer(staging::MAX_BYTES, USAGES).map_err(refused)?);
        }
        work(scratch.as_ref().expect("it was just made"))
    }

    /// # Safety
    ///
    /// The rows at `from` are valid, and only this context's downloads may be writing them.
    pub(crate) unsafe fn upload(&self, from: usize, (to, offset): Position<'_>, rows: Rows) -> Result<()> {
        for (start, to_start, piece) in pieces(rows) {
            let host = extent(from + start, piece, piece.from_stride);
            let bytes = piece.count * piece.len;
            let fill = |mut staged: wgpu::WriteOnly<'_, [u8]>| {
                for row in 0..piece.count {
                    // SAFETY: our caller vouches for the rows, and the stream has waited for any download.
                    let values = unsafe {
                        slice::from_raw_parts(
                            ptr::with_exposed_provenance(from + start + row * piece.from_stride),
                            piece.len,
                        )
                    };
                    staged.slice(row * piece.len..(row + 1) * piece.len).copy_from_slice(values);
                }
            };
            let to = (to, offset + to_start);
            if piece.count == 1 && is_in_words([0, to.1, bytes]) {
                self.stream.upload(host, to, bytes, fill)?;
                continue;
            }
            self.with_scratch(|scratch| {
                self.stream.upload(host, (scratch, 0), bytes.next_multiple_of(4), fill)?;
                self.move_bytes(Some((scratch, 0)), to, piece.with_strides(piece.len, piece.to_stride))
            })?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The rows at `to` are valid until the next event has passed, and nothing else uses them meanwhile.
    pub(crate) unsafe fn download(&self, (from, offset): Position<'_>, to: usize, rows: Rows) -> Result<()> {
        for (start, to_start, piece) in pieces(rows) {
            let bytes = piece.count * piece.len;
            let download = |(buffer, first): Position<'_>| {
                let skipped = first % 4;
                let deliver = move |staged: &[u8]| {
                    for (row, values) in staged[skipped..][..bytes].chunks(piece.len).enumerate() {
                        let address = to + to_start + row * piece.to_stride;
                        // SAFETY: our caller vouches for the rows, and this runs before the next event passes.
                        unsafe {
                            ptr::with_exposed_provenance_mut::<u8>(address)
                                .copy_from_nonoverlapping(values.as_ptr(), values.len())
                        };
                    }
                };
                let words = first - skipped..(first + bytes).next_multiple_of(4);
                self.stream.download(
                    buffer,
                    words,
                    extent(to + to_start, piece, piece.to_stride),
                    Box::new(deliver),
                )
            };
            let from = (from, offset + start);
            if piece.count == 1 {
                download(from)?;
                continue;
            }
            self.with_scratch(|scratch| {
                self.move_bytes(Some(from), (scratch, 0), piece.with_strides(piece.from_stride, piece.len))?;
                download((scratch, 0))
            })?;
        }
        Ok(())
    }
}

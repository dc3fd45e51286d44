//! Brings a rank's edges of one type to its device in pieces. Many threads read them through a ring of pinned memory, ahead of the
//! kernels.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_core::comm::Communicator;
use wakeline_core::prefetch::StagingRing;
use wakeline_core::{Buffer, Device, DeviceKind, Queue, Result, ViewMut};
use wakeline_formats::Error as FileError;

use super::toolkit::{piece_len_of, room_of};
use crate::graph::Edges;
use crate::graph::column::{Column, Field};

const WORD_BYTES: usize = size_of::<u64>();
/// Pieces stay on a device from one pass to the next if together they take at most one part in this many of its memory.
const KEPT_SHARE: u64 = 8;

pub(super) struct Pieces {
    pub(super) edges: Edges,
    piece_len: usize,
    /// The edges of all types share these.
    link: Arc<Queue>,
    ring: Arc<Mutex<StagingRing>>,
    /// The pieces whose upload has been submitted.
    uploaded: HashMap<(Field, usize), Arc<Buffer<u64>>>,
    /// Whether a piece stays there once it has been used. If not, each pass reads it again.
    keeps_pieces: bool,
    /// The first fault in the file, after the first edge of the read that met it.
    fault: Arc<Mutex<Option<(usize, FileError)>>>,
}

impl Pieces {
    /// The pieces of each edge type. It submits the uploads of all that will stay on the device.
    pub(super) fn start(device: &Device, edges: Vec<Edges>) -> Result<Vec<Self>> {
        let piece_len = piece_len_of(device);
        let longest = edges.iter().map(Edges::len).max().unwrap_or(0);
        let bytes: usize = edges.iter().map(|own| own.len() * own.columns().count() * WORD_BYTES).sum();
        // A CPU would gain little, and hold the edges twice.
        let has_room = device.info().kind != DeviceKind::Cpu && bytes as u64 <= room_of(device) / KEPT_SHARE;
        let link = Arc::new(device.queue()?.named("edges"));
        let piece_bytes = longest.min(piece_len) * WORD_BYTES;
        let ring_bytes = StagingRing::FULL_SPEED_BYTES.min(2 * piece_len * WORD_BYTES);
        let ring = Arc::new(Mutex::new(StagingRing::new(ring_bytes, WORD_BYTES, piece_bytes)));
        let mut all = Vec::new();
        for own in edges {
            let mut pieces = Self {
                keeps_pieces: has_room && own.device_bytes.is_none() || bytes <= piece_len * WORD_BYTES,
                edges: own,
                piece_len,
                link: link.clone(),
                ring: ring.clone(),
                uploaded: HashMap::new(),
                fault: Arc::default(),
            };
            if pieces.keeps_pieces {
                for piece in 0..pieces.count() {
                    for field in Field::ALL {
                        pieces.read_ahead(field, piece)?;
                    }
                }
            }
            all.push(pieces);
        }
        Ok(all)
    }

    pub(super) fn count(&self) -> usize {
        self.edges.len().div_ceil(self.piece_len)
    }

    /// The edges of a piece. Pieces after the last have none.
    pub(super) fn range(&self, piece: usize) -> Range<usize> {
        let len = self.edges.len();
        len.min(piece * self.piece_len)..len.min((piece + 1) * self.piece_len)
    }

    /// One field of a piece, which is empty if the edges lack that field. It starts on the same field of the next piece.
    pub(super) fn get(&mut self, field: Field, piece: usize) -> Result<Arc<Buffer<u64>>> {
        let key = (field, piece);
        let uploaded =
            if self.keeps_pieces { self.uploaded.get(&key).cloned() } else { self.uploaded.remove(&key) };
        let words = match uploaded {
            Some(words) => words,
            None => self.submit(field, piece)?.into(),
        };
        self.read_ahead(field, piece + 1)?;
        Ok(words)
    }

    fn read_ahead(&mut self, field: Field, piece: usize) -> Result<()> {
        let is_on_host = matches!(self.edges.column(field), Some(Column::Host(_)));
        if is_on_host && piece < self.count() && !self.uploaded.contains_key(&(field, piece)) {
            self.uploaded.insert((field, piece), self.submit(field, piece)?.into());
        }
        Ok(())
    }

    fn submit(&self, field: Field, piece: usize) -> Result<Buffer<u64>> {
        let range = self.range(piece);
        let Some(column) = self.edges.column(field) else { return self.link.alloc(0) };
        // SAFETY: the copy or the upload fills it, or else poisons it.
        let mut words = unsafe { self.link.alloc_uninit(range.len()) }?;
        match column.clone() {
            Column::Device(column) => self.link.copy(column.words()?.slice(range)?, &mut words)?,
            Column::Host(column) => {
                let fault = self.fault.clone();
                // A failed task would not say which fault is the first. So one is only noted, and the kernels get zeros.
                let fill = move |start: usize, _: &[u8], chunk: &mut [u8]| {
                    let first = range.start + start / WORD_BYTES;
                    if let Err(error) = column.read(field, first, bytemuck::cast_slice_mut(chunk)) {
                        chunk.fill(0);
                        let mut fault = fault.lock();
                        if fault.as_ref().is_none_or(|(earliest, _)| first < *earliest) {
                            *fault = Some((first, error));
                        }
                    }
                    Ok(())
                };
                self.ring.lock().upload(&self.link, None, ViewMut::from(&mut words).into_bytes(), fill)?
            }
        };
        Ok(words)
    }

    /// Waits for the reads so far, and fails on all ranks with the first fault that any has met. It is a collective.
    pub(super) async fn agree_on_file(&self, comm: &Communicator) -> Result<()> {
        self.link.event()?.await?;
        let fault = self.fault.lock().take();
        comm.agree_on_file(fault.map_or(Ok(()), |(_, error)| Err(error)), FileError::line).await
    }
}

//! Uploads through a ring of pinned chunks, which host tasks fill in parallel.

use std::collections::VecDeque;

use crate::error::ensure;
use crate::{Arg, Buffer, Completion, Queue, Result, View, ViewMut};

/// One thread copies about a sixth of what the link carries, so the ring has up to this many chunks.
const MAX_CHUNKS: usize = 16;
/// A shorter chunk would cost more to submit than to copy.
const MIN_CHUNK_BYTES: usize = 1 << 20;

/// Pinned memory for uploads to one device. It takes that only as it needs it.
///
/// ```
/// use wakeline_core::prefetch::StagingRing;
///
/// # fn main() -> wakeline_core::Result<()> {
/// let device = wakeline_reference::open()?;
/// let link = device.queue()?;
/// let mut x = device.alloc::<u8>(4)?;
///
/// StagingRing::new(StagingRing::FULL_SPEED_BYTES, 1, x.len()).upload(&link, None, &mut x, |start, _, out| {
///     out.iter_mut().zip(start..).for_each(|(byte, at)| *byte = at as u8);
///     Ok(())
/// })?;
///
/// assert_eq!(*link.download(&x)?.wait()?, [0, 1, 2, 3]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct StagingRing {
    /// Each chunk has a queue of its own, so that they fill at once. The next to use is at the front.
    chunks: VecDeque<(Queue, Buffer<u8>)>,
    max_chunks: usize,
    unit_bytes: usize,
    units_per_chunk: usize,
}

impl StagingRing {
    /// Enough pinned memory to fill the link.
    pub const FULL_SPEED_BYTES: usize = MAX_CHUNKS * (4 << 20);

    /// A ring of at most `max_bytes`, or of one *unit* if that is more. A unit, such as a row, is never cut between two chunks. No chunk
    /// is larger than `upload_bytes`, which is the size of the usual upload.
    pub fn new(max_bytes: usize, unit_bytes: usize, upload_bytes: usize) -> Self {
        let unit_bytes = unit_bytes.max(1);
        let units = (max_bytes / unit_bytes).max(1);
        let threads = rayon_core::current_num_threads();
        Self {
            chunks: VecDeque::new(),
            max_chunks: threads.clamp(3, MAX_CHUNKS).min(units),
            unit_bytes,
            units_per_chunk: (units / MAX_CHUNKS).min(upload_bytes.div_ceil(unit_bytes)).max(1),
        }
    }

    /// Submits the filling of `to`, whose copies go on `link`. For each chunk, a host task calls `fill` with the chunk's start in `to`,
    /// all the bytes of the host buffer `source` if there is one, and the chunk, all of which it must write.
    ///
    /// A failure reaches the event and poisons `to`, but does not fail the job if nobody sees it.
    pub fn upload<'a>(
        &mut self,
        link: &Queue,
        source: Option<View<'_, u8>>,
        to: impl Into<ViewMut<'a, u8>>,
        fill: impl Fn(usize, &[u8], &mut [u8]) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Completion> {
        let mut to = to.into();
        let len = to.len();
        ensure!(to.device() == link.device(), "a buffer belongs to another device");
        let is_own_device = self.chunks.front().is_none_or(|(_, chunk)| chunk.device() == link.device());
        ensure!(is_own_device, "a staging ring serves only the device that it was first used on");
        let even_share = len.div_ceil(self.unit_bytes).div_ceil(self.max_chunks);
        let step = self.unit_bytes
            * even_share.max(MIN_CHUNK_BYTES / self.unit_bytes).clamp(1, self.units_per_chunk);

        if len > step && to.0.span.is_whole() {
            link.clear_poison(&mut to)?;
        }
        let mut arrival = Completion::of([]);
        for start in (0..len).step_by(step) {
            let part = start..len.min(start + step);
            let (reader, chunk) = self.next_chunk(link)?;
            // The task takes the whole chunk, and so no poison from an earlier one.
            let out = Arg::overwrite(&mut *chunk);
            let fill = fill.clone();
            let fill = move |source: &[u8], chunk: &mut [u8]| {
                fill(start, source, &mut chunk[..step.min(len - start)])
            };
            match source {
                Some(source) => reader
                    .host_task("read", [source.into(), out], move |args| fill(args.read(), args.write())),
                None => reader.host_task("read", [out], move |args| fill(&[], args.write())),
            }?;
            // It fails if an earlier copy into the buffer has.
            arrival = link.copy(chunk.slice(..part.len())?, ViewMut::from(&mut to).slice(part)?)?;
        }
        Ok(arrival)
    }

    fn next_chunk(&mut self, link: &Queue) -> Result<&mut (Queue, Buffer<u8>)> {
        if self.chunks.len() < self.max_chunks {
            let device = link.device();
            let reader = device.queue()?.named("read").speculative();
            self.chunks.push_front((reader, device.alloc_host(self.units_per_chunk * self.unit_bytes)?));
        }
        self.chunks.rotate_left(1);
        Ok(self.chunks.back_mut().expect("there is one"))
    }
}

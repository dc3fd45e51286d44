//! Batches of rows on a device, ahead of their use.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::{Stream, StreamExt};
use wakeline_core::prefetch::{Fetched, Piece, Slots, StagingRing};
use wakeline_core::{Buffer, Completion, Device, Queue, Result, View, ViewMut, ensure};

use crate::Points;

/// The options of a [`Prefetcher`].
#[derive(Clone, Debug)]
pub struct Prefetch {
    batch_rows: usize,
    depth: usize,
    staging_bytes: usize,
}

impl Prefetch {
    /// Batches of up to this many rows, three deep, through up to 64 MiB of pinned memory.
    pub fn new(batch_rows: usize) -> Self {
        Self { batch_rows, depth: 3, staging_bytes: StagingRing::FULL_SPEED_BYTES }
    }

    /// Sets how many batches can be on the device at once. With 1, an upload waits for the work on the batch before.
    #[must_use]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Sets the most pinned memory that it takes, unless that is less than a row.
    #[must_use]
    pub fn staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }
}

#[derive(Clone, Debug)]
enum Rows {
    Range(Range<u64>),
    List(Arc<[u64]>),
}

#[derive(Clone, Debug)]
struct Wanted(Points, Rows);

impl Wanted {
    fn rows(&self) -> usize {
        match &self.1 {
            Rows::Range(range) => (range.end - range.start) as usize,
            Rows::List(list) => list.len(),
        }
    }
}

impl Piece for Wanted {
    fn bytes(&self) -> usize {
        self.rows().saturating_mul(self.0.row_bytes())
    }

    fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let [first, count] = [start, out.len()].map(|bytes| bytes / self.0.row_bytes());
        match &self.1 {
            Rows::Range(range) => self.0.read(range.start + first as u64, out),
            Rows::List(list) => self.0.gather(&list[first..][..count], out),
        }
    }

    fn copy(&self, link: &Queue, to: ViewMut<'_, u8>) -> Option<Result<Completion>> {
        match &self.1 {
            Rows::Range(range) => self.0.copy(link, range, to),
            Rows::List(list) => self.0.copy_listed(link, list, to),
        }
    }

    fn split_off(&mut self, bytes: usize) -> Option<Self> {
        let Rows::Range(range) = &mut self.1 else { return None };
        let cut = range.start + (bytes / self.0.row_bytes()) as u64;
        Some(Self(self.0.clone(), Rows::Range(cut..std::mem::replace(&mut range.end, cut))))
    }
}

/// Some rows on the device, packed, in the type that they are stored in.
///
/// Drop it as soon as the work on it has been submitted. Its memory then takes the next batch, once that work has ended. While
/// you hold as many as the prefetcher is deep, no other comes.
#[derive(Debug)]
pub struct Batch(Fetched<Wanted>);

impl Batch {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.piece().rows()
    }

    /// The number of its first row among the points.
    pub fn first_row(&self) -> u64 {
        match &self.0.piece().1 {
            Rows::Range(range) => range.start,
            Rows::List(list) => list[0],
        }
    }

    /// The bytes of the rows.
    pub fn values(&self) -> View<'_, u8> {
        self.0.view()
    }

    /// Takes its memory for good, and the prefetcher allocates more. It starts with the rows, and has room for a full batch.
    pub fn keep(self) -> Buffer<u8> {
        self.0.keep()
    }
}

/// A [`Stream`] of the batches that have been requested, in order, each once it has arrived. Reading, staging, uploading and the
/// caller's work all overlap. It ends whenever it has given all, and goes on after more requests. After an error,
/// later batches may fail too.
///
/// Request the next pass before this one has ended, and it runs on across the boundary.
///
/// ```
/// use futures::TryStreamExt;
/// use wakeline_kmeans::{Points, Prefetch, Prefetcher};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let (device, points) = (wakeline_reference::open()?, Points::from_vec((0..10u8).collect(), 2)?);
/// let (queue, mut batches) = (device.queue()?, Prefetcher::new(&device, &points, Prefetch::new(3))?);
/// batches.request(0..points.rows())?;
/// while let Some(batch) = batches.try_next().await? {
///     assert_eq!(queue.download(batch.values())?.await?[0], 2 * batch.first_row() as u8);
/// }
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Prefetcher {
    points: Points,
    batch_rows: usize,
    pieces: wakeline_core::prefetch::Prefetcher<Wanted>,
}

impl Prefetcher {
    /// It takes memory only as it needs it.
    pub fn new(device: &Device, points: &Points, options: Prefetch) -> Result<Self> {
        let Prefetch { batch_rows, depth, staging_bytes } = options;
        ensure!(batch_rows > 0, "a batch must have at least one row");
        ensure!((1..=1024).contains(&depth), "a prefetcher must be from 1 to 1024 batches deep, not {depth}");
        points.check_device(device)?;
        let batch_rows = batch_rows.min(points.rows().max(1).try_into().unwrap_or(usize::MAX));
        let slots = Slots::new(depth, batch_rows, points.row_bytes()).staging_bytes(staging_bytes);
        let pieces = wakeline_core::prefetch::Prefetcher::new(device.queue()?.named("upload"), slots);
        Ok(Self { points: points.clone(), batch_rows, pieces })
    }

    /// Asks for these rows, in as few batches as hold them.
    pub fn request(&mut self, rows: Range<u64>) -> Result<()> {
        let all = self.points.rows();
        ensure!(rows.start <= rows.end && rows.end <= all, "{rows:?} is not a range of {all} rows");
        self.pieces.request((!rows.is_empty()).then(|| Wanted(self.points.clone(), Rows::Range(rows))));
        Ok(())
    }

    /// Asks for scattered rows as one batch, in this order.
    pub fn request_list(&mut self, rows: impl Into<Arc<[u64]>>) -> Result<()> {
        let rows = rows.into();
        let all = self.points.rows();
        let most = self.batch_rows;
        ensure!(
            (1..=most).contains(&rows.len()),
            "a batch must have from 1 to {most} rows, not {}",
            rows.len()
        );
        ensure!(rows.iter().all(|&row| row < all), "a requested row is not among the {all}");
        self.pieces.request([Wanted(self.points.clone(), Rows::List(rows))]);
        Ok(())
    }

    /// Forgets the batches that it has not given yet. The event is for the end of those that had been started.
    pub fn cancel(&mut self) -> Result<Completion> {
        self.pieces.cancel()
    }

    /// Fills the free slots now, without waiting for the next poll or request.
    pub(crate) fn start_uploads(&mut self) {
        self.pieces.start_uploads();
    }
}

impl Stream for Prefetcher {
    type Item = Result<Batch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        self.pieces.poll_next_unpin(cx).map_ok(Batch)
    }
}

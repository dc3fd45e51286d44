//! Batches of rows on a device, ahead of their use.
//!
//! A batch is read by host tasks, a chunk on each thread, into a small ring of pinned memory, and copied from there into one of a
//! few slots on the device. Nothing here waits: a chunk follows the copy out of its place in the ring, and a copy follows the work
//! on the slot's last batch, because they use the same buffers.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::task::AtomicWaker;
use futures::{FutureExt, Stream};
use parking_lot::Mutex;
use wakeline_core::{Arg, Buffer, Completion, Device, Queue, Result, View, ensure};

use crate::Points;

/// One thread copies about a sixth of what the link carries, so the ring has up to this many chunks.
const MOST_CHUNKS: usize = 16;
/// A shorter chunk would cost more to submit than to copy.
const LEAST_CHUNK_BYTES: usize = 1 << 20;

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
        Self { batch_rows, depth: 3, staging_bytes: MOST_CHUNKS * (4 << 20) }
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

/// Where dropped batches go.
#[derive(Default)]
struct Returns {
    /// `None` for a slot that has no memory yet.
    slots: Mutex<Vec<Option<Buffer<u8>>>>,
    waker: AtomicWaker,
}

/// Some rows on the device, packed, in the type that they are stored in.
///
/// Drop it as soon as the work on it has been submitted. Its memory then takes the next batch, once that work has ended. While
/// you hold as many as the prefetcher is deep, no other comes.
pub struct Batch {
    rows: Rows,
    bytes: usize,
    buffer: Option<Buffer<u8>>,
    returns: Arc<Returns>,
}

impl Batch {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match &self.rows {
            Rows::Range(range) => (range.end - range.start) as usize,
            Rows::List(list) => list.len(),
        }
    }

    /// The number of its first row among the points.
    pub fn first_row(&self) -> u64 {
        match &self.rows {
            Rows::Range(range) => range.start,
            Rows::List(list) => list[0],
        }
    }

    /// The bytes of the rows.
    pub fn values(&self) -> View<'_, u8> {
        self.buffer
            .as_ref()
            .and_then(|buffer| buffer.slice(..self.bytes).ok())
            .expect("the slot holds the batch")
    }

    /// Takes its memory for good, and the prefetcher allocates more. It starts with the rows, and has room for a full batch.
    pub fn keep(mut self) -> Buffer<u8> {
        self.buffer.take().expect("only this takes it")
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.returns.slots.lock().push(self.buffer.take());
        self.returns.waker.wake();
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
pub struct Prefetcher {
    points: Points,
    batch_rows: usize,
    link: Queue,
    requested: VecDeque<Rows>,
    arriving: VecDeque<(Result<Completion>, Batch)>,
    returns: Arc<Returns>,
    /// Each chunk has a queue of its own, so that they fill at once. The next to use is at the front.
    ring: VecDeque<(Queue, Buffer<u8>)>,
    chunks: usize,
    chunk_rows: usize,
}

impl Prefetcher {
    /// It takes memory only as it needs it.
    pub fn new(device: &Device, points: &Points, options: Prefetch) -> Result<Self> {
        let Prefetch { batch_rows, depth, staging_bytes } = options;
        ensure!(batch_rows > 0, "a batch must have at least one row");
        ensure!((1..=1024).contains(&depth), "a prefetcher must be from 1 to 1024 batches deep, not {depth}");
        let batch_rows = batch_rows.min(points.rows().max(1).try_into().unwrap_or(usize::MAX));
        let threads = std::thread::available_parallelism().map_or(1, usize::from).clamp(3, MOST_CHUNKS);

        let staged_rows = (staging_bytes / points.row_bytes()).max(1);
        Ok(Self {
            points: points.clone(),
            batch_rows,
            link: device.queue()?.named("upload"),
            requested: VecDeque::new(),
            arriving: VecDeque::new(),
            returns: Arc::new(Returns {
                slots: Mutex::new((0..depth).map(|_| None).collect()),
                waker: AtomicWaker::new(),
            }),
            ring: VecDeque::new(),
            chunks: threads.min(staged_rows),
            chunk_rows: (staged_rows / MOST_CHUNKS).clamp(1, batch_rows),
        })
    }

    /// Asks for these rows, in as few batches as hold them.
    pub fn request(&mut self, rows: Range<u64>) -> Result<()> {
        let all = self.points.rows();
        ensure!(rows.start <= rows.end && rows.end <= all, "{rows:?} is not a range of {all} rows");
        self.requested.extend((!rows.is_empty()).then_some(Rows::Range(rows)));
        self.start_uploads();
        Ok(())
    }

    /// Asks for scattered rows as one batch, in this order.
    pub fn request_list(&mut self, rows: impl Into<Arc<[u64]>>) -> Result<()> {
        let (rows, all, most) = (rows.into(), self.points.rows(), self.batch_rows);
        ensure!(
            (1..=most).contains(&rows.len()),
            "a batch must have from 1 to {most} rows, not {}",
            rows.len()
        );
        ensure!(rows.iter().all(|&row| row < all), "a requested row is not among the {all}");
        self.requested.push_back(Rows::List(rows));
        self.start_uploads();
        Ok(())
    }

    /// Forgets the batches that it has not given yet. The event is for the end of those that had been started.
    pub fn cancel(&mut self) -> Result<Completion> {
        self.requested.clear();
        self.arriving.clear();
        self.link.event()
    }

    /// Fills the free slots now, without waiting for the next poll or request.
    pub(crate) fn start_uploads(&mut self) {
        while !self.requested.is_empty() {
            // One that has memory, if there is one.
            let mut slots = self.returns.slots.lock();
            slots.sort_by_key(Option::is_some);
            let Some(buffer) = slots.pop() else { return };
            drop(slots);

            let mut rows = self.requested.pop_front().expect("there is one");
            if let Rows::Range(range) = &mut rows
                && range.end - range.start > self.batch_rows as u64
            {
                let cut = range.start + self.batch_rows as u64;
                self.requested.push_front(Rows::Range(cut..std::mem::replace(&mut range.end, cut)));
            }
            let mut batch = Batch { rows, bytes: 0, buffer, returns: self.returns.clone() };
            batch.bytes = batch.rows() * self.points.row_bytes();
            let arrival = self.upload(&mut batch);
            self.arriving.push_back((arrival, batch));
        }
    }

    fn upload(&mut self, batch: &mut Batch) -> Result<Completion> {
        let (device, row_bytes, rows) = (self.link.device().clone(), self.points.row_bytes(), batch.rows());
        let slot = batch
            .buffer
            .take()
            .map_or_else(|| device.alloc(self.batch_rows.saturating_mul(row_bytes)), Ok)?;
        let slot = batch.buffer.insert(slot);
        if let Rows::Range(range) = &batch.rows
            && let Some(pinned) = self.points.pinned(range)
        {
            return self.link.copy(pinned?, slot.slice_mut(..batch.bytes)?);
        }

        let (step, mut arrival) =
            (rows.div_ceil(self.chunks).max(LEAST_CHUNK_BYTES / row_bytes).min(self.chunk_rows), None);
        for part in (0..rows).step_by(step).map(|start| start..rows.min(start + step)) {
            if self.ring.len() < self.chunks {
                self.ring.push_front((
                    device.queue()?.named("read"),
                    device.alloc_host(self.chunk_rows * row_bytes)?,
                ));
            }
            self.ring.rotate_left(1);
            let (reader, chunk) = self.ring.back_mut().expect("there is one");
            let (points, wanted, bytes) =
                (self.points.clone(), batch.rows.clone(), part.start * row_bytes..part.end * row_bytes);
            reader.host_task("read", [Arg::overwrite(chunk.slice_mut(..bytes.len())?)], move |args| {
                match wanted {
                    Rows::Range(range) => points.read(range.start + part.start as u64, args.write()),
                    Rows::List(list) => points.gather(&list[part], args.write()),
                }
            })?;
            // It fails if an earlier copy into the slot has.
            arrival = Some(self.link.copy(chunk.slice(..bytes.len())?, slot.slice_mut(bytes)?)?);
        }
        Ok(arrival.expect("a batch has a row"))
    }
}

impl Stream for Prefetcher {
    type Item = Result<Batch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Batch>>> {
        self.returns.waker.register(cx.waker());
        self.start_uploads();
        let outcome = match self.arriving.front_mut() {
            Some((Ok(arrival), _)) => ready!(arrival.poll_unpin(cx)),
            Some((Err(error), _)) => Err(error.clone()),
            None => return if self.requested.is_empty() { Poll::Ready(None) } else { Poll::Pending },
        };
        Poll::Ready(self.arriving.pop_front().map(|(_, batch)| outcome.map(|()| batch)))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} rows from {})", self.rows(), self.first_row())
    }
}

impl fmt::Debug for Prefetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prefetcher({:?}, {} arriving)", self.points, self.arriving.len())
    }
}

//! One rank's rows, and the gather that any rank can make of all ranks'.

use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_core::comm::Communicator;
use wakeline_core::prefetch::StagingRing;
use wakeline_core::{Buffer, Element, Result, View, ViewMut, ensure};

use crate::steps::{Bounds, Room, Segmented, Worker};

/// The most rows over all ranks. Kernels use 32-bit indices, and keep one as a marker.
pub(crate) const MAX_ROWS: u64 = u32::MAX as u64 - 1;

#[derive(Debug)]
pub(crate) struct Shard<T: Element> {
    pub(crate) width: usize,
    /// Where each rank's rows start, and then their number.
    pub(crate) bounds: Vec<usize>,
    /// The first of this rank's rows, and the rest.
    pub(super) on_device: Arc<Buffer<T>>,
    pub(crate) on_host: Buffer<T>,
    /// For the rows that are gathered on the host.
    staging: Mutex<StagingRing>,
}

impl<T: Element> Shard<T> {
    /// A collective. `rows` is a whole number of them.
    pub(crate) async fn new(
        comm: &Communicator,
        mut rows: Vec<T>,
        width: usize,
        device_bytes: Option<u64>,
    ) -> Result<Self> {
        let device = comm.device();
        let room = device_bytes.unwrap_or(u64::MAX).min(device.info().capabilities.max_buffer_bytes);
        let fitting = room / (width * size_of::<T>()) as u64;
        let resident = width * fitting.min((rows.len() / width) as u64) as usize;
        let place = async {
            let mut rest = device.alloc_pinned(rows.len() - resident)?;
            rest.copy_from_slice(&rows[resident..]);
            rows.truncate(resident);
            let queue = device.queue()?;
            let on_device = queue.upload_new(rows)?;
            queue.event()?.await.map(|()| (on_device, rest))
        };
        let (on_device, rest) = comm.agree(place.await).await?;
        Self::of_buffers(comm, on_device.into(), rest.into(), width).await
    }

    /// A collective. The rows of the host buffer follow those on the device.
    pub(crate) async fn of_buffers(
        comm: &Communicator,
        on_device: Arc<Buffer<T>>,
        on_host: Buffer<T>,
        width: usize,
    ) -> Result<Self> {
        let bounds = comm.offsets((on_device.len() + on_host.len()) / width).await?;
        let total = bounds[bounds.len() - 1];
        ensure!(total <= MAX_ROWS, "{total} rows are more than the limit of {MAX_ROWS}");
        Ok(Self {
            width,
            bounds: bounds.into_iter().map(|bound| bound as usize).collect(),
            on_device,
            staging: StagingRing::new(
                StagingRing::FULL_SPEED_BYTES,
                width * size_of::<T>(),
                on_host.len() * size_of::<T>(),
            )
            .into(),
            on_host,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    /// A collective. A row that does not exist comes out as zeros.
    pub(crate) async fn gather(&self, w: &Worker, rows: View<'_, u32>) -> Result<Buffer<T>> {
        if w.is_alone() && self.on_host.is_empty() {
            return w.rows(rows, &*self.on_device, self.width);
        }
        let mut distinct = Segmented::empty(w, 1)?;
        let all = Bounds::upload(w, vec![0, rows.len()])?;
        let (numbers, _) = w.number(&mut distinct, (rows, &all), Room::Exact).await?;
        let (fetched, places) = if w.is_alone() {
            self.read(w, distinct.view()?).await?
        } else {
            let route = w.route(distinct.view()?, &self.bounds).await?;
            let asked = w.comm.all_to_all_counts(&route.counts).await?;
            let wanted = w.exchange(&route.locals, 1, &route.counts, &asked)?;
            let packed = if self.on_host.is_empty() {
                w.rows(&wanted, &*self.on_device, self.width)?
            } else {
                let (own, places) = self.read(w, (&wanted).into()).await?;
                w.rows(&places, &own, self.width)?
            };
            (w.exchange(&packed, self.width, &asked, &route.counts)?, route.places)
        };
        w.rows(&w.rows(&numbers, &places, 1)?, &fetched, self.width)
    }

    /// Brings some of this rank's rows together on the device, and says where each is among them.
    async fn read(&self, w: &Worker, locals: View<'_, u32>) -> Result<(Buffer<T>, Buffer<u32>)> {
        let width = self.width;
        let resident = self.on_device.len() / self.width;
        let queue = w.queue();
        let route = w.route(locals, &[0, resident, resident + self.on_host.len() / width]).await?;
        let near = route.counts[0];
        let far = queue.download(route.locals.slice(route.counts[0]..)?)?;
        // SAFETY: the near rows and then the pieces fill it.
        let mut out = unsafe { w.output(locals.len().saturating_mul(width)) }?;
        let near_rows = route.locals.slice(..near)?;
        w.gather.rows(queue, &*self.on_device, width, near_rows, out.slice_mut(..near * width)?)?;

        let far = Arc::new(far.await?);
        let row_bytes = width * size_of::<T>();
        let to = ViewMut::from(&mut out).slice(near * width..(near + far.len()) * width)?.into_bytes();
        self.staging.lock().upload(
            queue,
            Some(View::from(&self.on_host).into_bytes()),
            to,
            move |start, all, out| {
                gather_on_host(&far[start / row_bytes..], all, row_bytes, out);
                Ok(())
            },
        )?;
        Ok((out, route.places))
    }
}

/// Fills `out` with the first of the listed rows of `all`. A row that does not exist comes out as zeros.
fn gather_on_host(rows: &[u32], all: &[u8], row_bytes: usize, out: &mut [u8]) {
    for (to, &row) in out.chunks_mut(row_bytes).zip(rows) {
        match all.get(row as usize * row_bytes..(row as usize + 1) * row_bytes) {
            Some(from) => to.copy_from_slice(from),
            None => to.fill(0),
        }
    }
}

//! One rank's rows, and the gather that any rank can make of all ranks'.

use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::{Arg, Buffer, Element, Result, View, args, ensure};
use wakeline_primitives::HostCollectives;

use crate::steps::{Segmented, Worker};

/// Rows on the host go up in pieces of this size, one while the next is being gathered.
const PIECE_BYTES: usize = 16 << 20;
const RING: usize = 3;
/// Less than this is not worth another thread.
const BYTES_A_THREAD: usize = 1 << 18;
/// The most rows over all ranks. Kernels use 32-bit indices, and keep one as a marker.
pub(crate) const MOST_ROWS: u64 = u32::MAX as u64 - 1;

#[derive(Debug)]
pub(crate) struct Shard<T: Element> {
    pub(crate) width: usize,
    /// Where each rank's rows start, and then their number.
    pub(crate) bounds: Vec<usize>,
    /// The first of this rank's rows, and the rest.
    pub(super) on_device: Buffer<T>,
    pub(crate) on_host: Buffer<T>,
}

impl<T: Element> Shard<T> {
    /// A collective. `rows` is a whole number of them.
    pub(crate) async fn new(
        host: &HostCollectives,
        mut rows: Vec<T>,
        width: usize,
        device_bytes: Option<u64>,
    ) -> Result<Self> {
        let (device, bounds) = (host.comm.device(), host.bounds(rows.len() / width).await?);
        let total = bounds[bounds.len() - 1];
        ensure!(total <= MOST_ROWS, "{total} rows are more than the limit of {MOST_ROWS}");
        let room = device_bytes.unwrap_or(u64::MAX).min(device.info().capabilities.max_buffer_bytes);
        let fitting = room / (width * size_of::<T>()) as u64;
        let resident = width * fitting.min((rows.len() / width) as u64) as usize;
        let mut rest = device.alloc_pinned(rows.len() - resident)?;
        rest.copy_from_slice(&rows[resident..]);
        rows.truncate(resident);
        let on_device = host.queue.upload_new(rows)?;
        host.queue.event()?.await?;
        Ok(Self {
            width,
            bounds: bounds.into_iter().map(|bound| bound as usize).collect(),
            on_device,
            on_host: rest.into(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    /// A collective. A row that does not exist comes out as zeros.
    pub(crate) async fn gather(&self, w: &Worker, rows: View<'_, u32>) -> Result<Buffer<T>> {
        if w.is_alone() && self.on_host.is_empty() {
            return w.rows(rows, &self.on_device, self.width);
        }
        let mut distinct = Segmented::empty(w, 1)?;
        let numbers = w.number(&mut distinct, rows, &[0, rows.len()]).await?;
        let (fetched, places) = if w.is_alone() {
            self.read(w, distinct.view()?).await?
        } else {
            let route = w.route(distinct.view()?, &self.bounds).await?;
            let asked = w.host.incoming(&route.counts).await?;
            let wanted = w.exchange(&route.locals, 1, &route.counts, &asked)?;
            let packed = if self.on_host.is_empty() {
                w.rows(&wanted, &self.on_device, self.width)?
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
        let (width, resident, queue) = (self.width, self.on_device.len() / self.width, w.queue());
        let route = w.route(locals, &[0, resident, resident + self.on_host.len() / width]).await?;
        let (near, far) = (route.counts[0], queue.download(route.locals.slice(route.counts[0]..)?)?);
        // SAFETY: the near rows and then the pieces fill it.
        let mut out = unsafe { w.output(locals.len().saturating_mul(width)) }?;
        let near_rows = route.locals.slice(..near)?;
        w.gather.rows(queue, &self.on_device, width, near_rows, out.slice_mut(..near * width)?)?;

        let (far, row_bytes) = (Arc::new(far.await?), width * size_of::<T>());
        let piece = (PIECE_BYTES / row_bytes).min(far.len()).max(1);
        let mut ring = w.staging.lock();
        ring.retain(|staged| staged.len() >= piece * row_bytes);
        for (turn, first) in (0..far.len()).step_by(piece).enumerate() {
            if ring.len() == turn % RING {
                ring.push(queue.device().alloc_host((piece * row_bytes).next_power_of_two())?);
            }
            let (far, len, staged) = (far.clone(), piece.min(far.len() - first), &mut ring[turn % RING]);
            let to = out.slice_mut((near + first) * width..(near + first + len) * width)?.into_bytes();
            w.tasks.host_task(
                "gather rows",
                args![&self.on_host, Arg::overwrite(staged.slice_mut(..to.len())?)],
                move |args| {
                    gather_on_host(&far[first..][..len], args.read(), row_bytes, args.write());
                    Ok(())
                },
            )?;
            queue.copy(staged.slice(..to.len())?, to)?;
        }
        Ok((out, route.places))
    }
}

/// Copies the listed rows of `all` into `out`. A row that does not exist comes out as zeros.
fn gather_on_host(rows: &[u32], all: &[u8], row_bytes: usize, out: &mut [u8]) {
    let pairs = out.par_chunks_mut(row_bytes).zip(rows).with_min_len(BYTES_A_THREAD.div_ceil(row_bytes));
    pairs.for_each(|(to, &row)| match all.get(row as usize * row_bytes..(row as usize + 1) * row_bytes) {
        Some(from) => to.copy_from_slice(from),
        None => to.fill(0),
    });
}

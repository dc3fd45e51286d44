//! Rows of features, divided among ranks.

mod shard;

use std::ops::RangeInclusive;
use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Device, Element, Error, Result, View, ensure};
use wakeline_formats::RowFile;
use wakeline_formats::host_memory::filled;
use wakeline_formats::{Error as FileError, check_shareable};

use crate::loader::share;
use crate::steps::Worker;
pub(crate) use shard::{MAX_ROWS, Shard};

/// The most bytes in a row.
const WIDEST: usize = 1 << 30;

/// A table of which each rank holds some rows, on its device or in pinned memory, and can read any.
///
/// As the features of nodes, its rows are in order of id. As those of edges, a row's number is the edge's id.
///
/// ```
/// use wakeline_sampling::FeatureStore;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let mut store = FeatureStore::new(&comm, vec![0.0f32, 0.5, 1.0, 1.5, 2.0, 2.5], 2, None).await?;
/// let wanted = queue.upload_new(vec![2i64, 0])?;
///
/// let rows = store.gather(&wanted).await?;
///
/// assert_eq!(*queue.download(&rows)?.await?, [2.0, 2.5, 0.0, 0.5]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct FeatureStore<T: Element> {
    pub(crate) shard: Arc<Shard<T>>,
    worker: Worker,
    /// A gather has begun and not ended.
    is_busy: bool,
    /// The ids that its file gave to the rows.
    pub(crate) id_range: Option<RangeInclusive<u64>>,
}

impl<T: Element> FeatureStore<T> {
    /// Takes this rank's rows, each `dims` long, which follow those of the ranks before it. It is a collective.
    ///
    /// With a budget, the first rows that fit that many bytes go to the device, and the rest stay in pinned memory.
    pub async fn new(
        comm: &Communicator,
        rows: Vec<T>,
        dims: usize,
        device_bytes: Option<u64>,
    ) -> Result<Self> {
        let worker = begin::<T>(comm, rows.len(), dims, comm.device()).await?;
        let shard = Shard::new(&worker.comm, rows, dims, device_bytes).await?;
        Ok(Self { shard: Arc::new(shard), worker, is_busy: false, id_range: None })
    }

    /// The same for rows in a buffer on the rank's device. They are read where they lie, so pass an [`Arc`] to go on reading them yourself.
    pub async fn from_buffer(
        comm: &Communicator,
        rows: impl Into<Arc<Buffer<T>>>,
        dims: usize,
    ) -> Result<Self> {
        let rows = rows.into();
        let worker = begin::<T>(comm, rows.len(), dims, rows.device()).await?;
        let shard = Shard::of_buffers(&worker.comm, rows, comm.device().alloc_host(0)?, dims).await?;
        Ok(Self { shard: Arc::new(shard), worker, is_busy: false, id_range: None })
    }

    pub(crate) fn comm(&self) -> &Communicator {
        &self.worker.comm
    }

    /// The number of rows over all ranks.
    pub fn rows(&self) -> u64 {
        self.shard.len() as u64
    }

    /// The number of values in a row.
    pub fn dims(&self) -> usize {
        self.shard.width
    }

    /// How many of this rank's rows are on its device.
    pub fn resident_rows(&self) -> usize {
        self.shard.on_device.len() / self.dims()
    }

    /// Gathers rows in any order, with repeats. It is a collective, and each distinct row travels once.
    ///
    /// It takes the numbers of rows, which are the nodes' ids only if those have no gaps. For a batch's nodes, use
    /// [`Loader::node_features`](crate::Loader::node_features).
    ///
    /// It resolves when the work has been submitted, and whatever reads the buffer follows that. A row that does not exist is an error
    /// on this rank alone. With several ranks, a gather that is dropped half-way leaves the store unable to make another.
    pub async fn gather<'a>(&mut self, rows: impl Into<View<'a, i64>>) -> Result<Buffer<T>> {
        let rows = rows.into();
        let w = &self.worker;
        ensure!(
            !self.is_busy,
            "an earlier gather failed or was dropped half-way, so the ranks are out of step"
        );
        let (narrowed, first_bad) = w.narrow(rows, self.rows() as u32).await?;
        self.is_busy = !w.is_alone();
        let out = self.shard.gather(w, (&narrowed).into()).await?;
        self.is_busy = false;
        let Some(at) = first_bad.await? else { return Ok(out) };
        let row = w.queue().download(rows.slice(at..=at)?)?.await?[0];
        Err(Error::InvalidArgument(format!(
            "row {row}, at position {at}, is not among the {} rows of features",
            self.rows()
        )))
    }
}

/// Checks the ranks' `len` values, which are for `device`, and makes the worker of their store.
async fn begin<T>(comm: &Communicator, len: usize, dims: usize, device: &Device) -> Result<Worker> {
    let worker = Worker::new(comm, comm.device().queue()?.named("features")).await?;
    let bytes = dims.saturating_mul(size_of::<T>());
    let check = || {
        ensure!(
            (1..=WIDEST).contains(&bytes),
            "a row of features must have from 1 to {WIDEST} bytes, not {bytes}"
        );
        ensure!(len.is_multiple_of(dims), "{len} values are not a whole number of rows of {dims}");
        ensure!(device == comm.device(), "the features are on another device than the rank's");
        Ok(())
    };
    worker.comm.agree_on_arguments(check()).await?;
    worker.comm.check_same("sizes of a row of features", bytes as u64).await?;
    Ok(worker)
}

macro_rules! loadable {
    ($($real:ty),*) => {$(
        impl FeatureStore<$real> {
            /// Reads an even share of the rows of an array on each rank, from any file that [`RowFile`] opens. It is a collective.
            pub async fn load(comm: &Communicator, file: &RowFile, device_bytes: Option<u64>) -> Result<Self> {
                let own = read_share(comm, file, |value| value as $real);
                let store = Self::new(comm, comm.agree_on_file(own, FileError::line).await?, file.dims(), device_bytes).await?;
                Ok(Self { id_range: file.id_range(), ..store })
            }
        }
    )*};
}
loadable!(f32, f64);

fn read_share<T: Element>(
    comm: &Communicator,
    file: &RowFile,
    convert: impl Fn(f64) -> T + Sync,
) -> Result<Vec<T>, FileError> {
    let path = file.path();
    let dims = file.dims();
    let kind = file.dtype();
    check_shareable(path, comm.size())?;
    let std::ops::Range { start: first, end } = share(file.rows(), comm);
    let mut values =
        filled(T::zeroed(), (end - first) as usize * dims).map_err(|error| FileError::new(path, error))?;
    let run = (1usize << 18).div_ceil(dims);
    values.par_chunks_mut(run * dims).enumerate().try_for_each(|(index, values)| {
        let mut bytes = vec![0; values.len() * kind.size()];
        file.read(first + (index * run) as u64, &mut bytes)?;
        let mut wide = Vec::new();
        kind.widen(&bytes, &mut wide);
        values.iter_mut().zip(wide).for_each(|(to, from)| *to = convert(from));
        Ok::<_, FileError>(())
    })?;
    Ok(values)
}

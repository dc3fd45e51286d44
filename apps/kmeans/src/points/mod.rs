//! Rows to cluster, wherever they are.

mod blobs;
mod memory;
mod on_device;
mod sample;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use memory::Number;
use on_device::OnDevice;
use wakeline_core::host::map_parallel;
use wakeline_core::{Buffer, Completion, Device, Error, Pinned, Queue, Result, View, ViewMut, ensure};
use wakeline_formats::host_memory::filled;
use wakeline_formats::{DType, RowFile, ToInputFile};

use crate::kernel::VALUE_TYPES;
use crate::ranks::Ranks;

/// Rows that can be read by position. Implement it to cluster or prefetch your own.
///
/// Its answers must not change. It is read from many threads at once, in long runs and in single rows.
///
/// ```
/// use wakeline_kmeans::{DType, Model, Points, Source};
///
/// /// Four rows, each of which holds its own number.
/// struct Ramp;
///
/// impl Source for Ramp {
///     fn rows(&self) -> u64 {
///         4
///     }
///
///     fn dims(&self) -> usize {
///         1
///     }
///
///     fn dtype(&self) -> DType {
///         DType::F32
///     }
///
///     fn read(&self, first_row: u64, bytes: &mut [u8]) -> wakeline_core::Result<()> {
///         for (row, value) in (first_row..).zip(bytes.chunks_mut(4)) {
///             value.copy_from_slice(&(row as f32).to_ne_bytes());
///         }
///         Ok(())
///     }
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// let labels = Model::new(vec![0.0, 3.0], 1)?.predict(&device, &Points::new(Ramp)?).await?;
/// assert_eq!(labels, [0, 0, 1, 1]);
/// # Ok(()) }) }
/// ```
pub trait Source: Send + Sync + 'static {
    /// The number of rows.
    fn rows(&self) -> u64;

    /// The number of values in a row.
    fn dims(&self) -> usize;

    /// The type of the values.
    fn dtype(&self) -> DType;

    /// Fills `bytes` with whole rows from `first_row` on, in native byte order. It may block.
    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()>;

    /// How an error names a row.
    fn name_of(&self, row: u64) -> String {
        format!("row {row}")
    }

    /// The file that it reads, if any, which a fit then refuses to write to.
    fn path(&self) -> Option<&Path> {
        None
    }
}

impl Source for RowFile {
    fn rows(&self) -> u64 {
        self.rows()
    }

    fn dims(&self) -> usize {
        self.dims()
    }

    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        self.read(first_row, bytes).map_err(Error::data)
    }

    fn name_of(&self, row: u64) -> String {
        format!("{}: row {row}", self.path().display())
    }

    fn path(&self) -> Option<&Path> {
        Some(self.path())
    }
}

/// One rank's rows: a range of a [`Source`], perhaps with weights. Clones are cheap, and share the data.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> {
/// let points = wakeline_kmeans::Points::from_vec(vec![0.5f32; 12], 3)?;
/// assert_eq!((points.rows(), points.dims()), (4, 3));
///
/// let own = points.shard(1, 2)?; // the rows for rank 1 of 2
/// assert_eq!(own.rows(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Points {
    source: Arc<dyn Source>,
    /// The same bytes, if a device can copy them by itself.
    pinned: Option<Arc<Buffer<u8>>>,
    /// The same rows, if they are on a device.
    on_device: Option<OnDevice>,
    range: Range<u64>,
    /// Whether it is one of several [shards](Self::shard), or a sample of one.
    pub(crate) is_shard: bool,
    /// With the source's row that the first is for.
    weights: Option<(Arc<Vec<f64>>, u64)>,
    dims: usize,
    dtype: DType,
}

impl Points {
    /// The most values in a row.
    pub const MAX_DIMS: usize = 1 << 16;

    /// All the rows of a source.
    pub fn new(source: impl Source) -> Result<Self> {
        let rows = source.rows();
        let dims = source.dims();
        let dtype = source.dtype();
        ensure!(
            (1..=Self::MAX_DIMS).contains(&dims),
            "a row must have from 1 to {} values, not {dims}",
            Self::MAX_DIMS
        );
        ensure!(rows <= 1 << 48, "{rows} rows are more than the limit of 2⁴⁸");
        ensure!(
            VALUE_TYPES.iter().any(|&(known, _)| known == dtype),
            "values of {dtype:?} are not supported"
        );
        Ok(Self {
            source: Arc::new(source),
            pinned: None,
            on_device: None,
            range: 0..rows,
            is_shard: false,
            weights: None,
            dims,
            dtype,
        })
    }

    /// A file in any format that [`RowFile`] reads. It can be larger than memory.
    pub fn open(file: impl ToInputFile) -> Result<Self> {
        Self::new(RowFile::open(file).map_err(Error::data)?)
    }

    /// Rows of `dims` values in ordinary memory.
    pub fn from_vec<T: Number>(values: Vec<T>, dims: usize) -> Result<Self> {
        Self::from_host(values, dims)
    }

    /// The same from anything that owns them, such as an `Arc<[T]>` or another language's array.
    pub fn from_host<T: Number>(
        values: impl AsRef<[T]> + Send + Sync + 'static,
        dims: usize,
    ) -> Result<Self> {
        Self::new(memory::InMemory::new::<T>(values.as_ref().len(), dims, move |bytes, at| {
            memory::stage(bytes, &bytemuck::cast_slice(values.as_ref())[at..][..bytes.len()]);
        })?)
    }

    /// Rows of `dims` values in pinned memory, which the device that it is from uploads with no staging.
    pub fn from_pinned<T: Number>(values: Pinned<T>, dims: usize) -> Result<Self> {
        let len = values.len();
        let buffer = Arc::new(Buffer::from(values).into_bytes());
        let kept = buffer.clone();
        let source = memory::InMemory::new::<T>(len, dims, move |bytes, at| {
            // SAFETY: it is initialized host memory, which nothing can write any more.
            let all = unsafe { std::slice::from_raw_parts(kept.raw().as_ptr::<u8>(), kept.len()) };
            memory::stage(bytes, &all[at..][..bytes.len()]);
        });
        Ok(Self { pinned: Some(buffer), ..Self::new(source?)? })
    }

    /// Rows of `dims` values in a buffer, for work on that buffer's device. Pass an `Arc` to go on reading the buffer yourself.
    /// It is async since it compiles the kernel that gathers samples.
    ///
    /// The rows are used where they lie. Samples and the groups of a two-level fit are copied within the device and its budget. So are
    /// all the rows of a [part](Buffer::split) of a buffer, if it starts at a less aligned address than its rows' length would give.
    ///
    /// ```
    /// use wakeline_kmeans::{KMeans, Points};
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// let device = wakeline_reference::open()?;
    /// let queue = device.queue()?;
    /// let points = Points::from_buffer(queue.upload_new(vec![0.0f32, 1.0, 10.0, 11.0])?, 1).await?;
    /// let mut labels = device.alloc(4)?;
    /// KMeans::new(2).labels_into(&mut labels).fit(&device, &points).await?;
    ///
    /// let labels = queue.download(&labels)?.await?;
    /// assert!(labels[0] == labels[1] && labels[1] != labels[2]);
    /// # Ok(()) }) }
    /// ```
    pub async fn from_buffer<T: Number>(values: impl Into<Arc<Buffer<T>>>, dims: usize) -> Result<Self> {
        let rows = OnDevice::new(values.into(), dims).await?;
        Ok(Self { on_device: Some(rows.clone()), ..Self::new(rows)? })
    }

    /// Rows of `f32` that are made as they are read. Each is one of `blobs` centres, which are uniform in [−10, 10), plus noise
    /// that is nearly normal with a deviation of 1.
    pub fn blobs(rows: u64, dims: usize, blobs: usize, seed: u64) -> Result<Self> {
        ensure!(blobs > 0, "there must be at least one blob");
        Self::new(blobs::Blobs::new(rows, dims, blobs, seed))
    }

    /// Gives each row a weight, which counts as that many copies of it. A row of weight 0 only gets a label.
    pub fn with_weights(self, weights: Vec<f64>) -> Result<Self> {
        let count = weights.len();
        let rows = self.rows();
        ensure!(count as u64 == rows, "{count} weights were given for {rows} rows");
        if let Some(row) = weights.iter().position(|weight| !(0.0..=1e15).contains(weight)) {
            ensure!(false, "the weight of row {row} is {}, and not from 0 to 1e15", weights[row]);
        }
        Ok(Self { weights: Some((Arc::new(weights), self.range.start)), ..self })
    }

    /// One of `ranks` consecutive parts, as even as can be. Only its own rows are ever read through it.
    pub fn shard(&self, rank: usize, ranks: usize) -> Result<Self> {
        ensure!(rank < ranks, "there is no rank {rank} among {ranks}");
        let start = |rank| self.range.start + (u128::from(self.rows()) * rank as u128 / ranks as u128) as u64;
        Ok(Self { range: start(rank)..start(rank + 1), is_shard: self.is_shard || ranks > 1, ..self.clone() })
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The number of values in a row.
    pub fn dims(&self) -> usize {
        self.dims
    }

    /// The type of the values. `F64` is computed in `f64`, and the others in `f32`.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.source.path()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.dims * self.dtype.size()
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    pub(crate) fn weights(&self) -> Option<&[f64]> {
        self.weights
            .as_ref()
            .map(|(all, first)| &all[(self.range.start - first) as usize..][..self.rows() as usize])
    }

    pub(crate) fn weight(&self, row: u64) -> f64 {
        self.weights().map_or(1.0, |weights| weights[row as usize])
    }

    pub(crate) fn name_of(&self, row: u64) -> String {
        self.source.name_of(self.range.start + row)
    }

    pub(crate) fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        self.source.read(self.range.start + first_row, bytes)
    }

    /// Reads these rows, with one call for each run of consecutive ones.
    pub(crate) fn gather(&self, rows: &[u64], mut bytes: &mut [u8]) -> Result<()> {
        rows.chunk_by(|row, next| row + 1 == *next).try_for_each(|run| {
            self.read(
                run[0],
                bytes.split_off_mut(..run.len() * self.row_bytes()).expect("there is room for every row"),
            )
        })
    }

    /// The bytes of these rows on the host.
    pub(crate) async fn fetch(&self, ranks: &Ranks, rows: &[u64]) -> Result<Vec<u8>> {
        /// Reading fewer is not worth another thread.
        const ROWS_A_THREAD: usize = 256;
        let mut bytes = filled(0, rows.len() * self.row_bytes())?;
        if self.on_device.is_some() {
            // A piece and its list take little of the budget.
            let piece = ((ranks.usual_budget / 8).min(8 << 20) as usize / (self.row_bytes() + 8)).max(1);
            for (rows, bytes) in rows.chunks(piece).zip(bytes.chunks_mut(piece * self.row_bytes())) {
                let mut copies = ranks.device().alloc(bytes.len())?;
                self.copy_listed(&ranks.queue, rows, (&mut copies).into()).transpose()?;
                bytes.copy_from_slice(&ranks.queue.download(&copies)?.await?);
            }
        } else {
            let parts = rows.chunks(ROWS_A_THREAD).zip(bytes.chunks_mut(ROWS_A_THREAD * self.row_bytes()));
            map_parallel(parts, |(rows, bytes)| self.gather(rows, bytes))
                .into_iter()
                .collect::<Result<()>>()?;
        }
        Ok(bytes)
    }

    /// Fails if the rows are on another device than this.
    pub(crate) fn check_device(&self, device: &Device) -> Result<()> {
        ensure!(
            self.on_device.as_ref().is_none_or(|rows| rows.device() == device),
            "the points are in a buffer of another device: each rank's must be on its own"
        );
        Ok(())
    }

    fn bytes_of(&self, rows: &Range<u64>) -> Range<usize> {
        let at = |row| (self.range.start + row) as usize * self.row_bytes();
        at(rows.start)..at(rows.end)
    }

    /// All the rows, if kernels can read them where they lie.
    pub(crate) fn in_place(&self) -> Option<View<'_, u8>> {
        let all = self.on_device.as_ref()?.whole()?;
        // The CUDA kernels load up to 16 bytes at once where the length of a row allows that.
        let alignment = 1 << self.row_bytes().trailing_zeros().min(4);
        let rows = all.slice(self.bytes_of(&(0..self.rows()))).ok()?;
        (rows.raw().offset | rows.raw().address).is_multiple_of(alignment).then_some(rows)
    }

    /// Submits the copy of some rows, if the device can fetch them by itself.
    pub(crate) fn copy(
        &self,
        queue: &Queue,
        rows: &Range<u64>,
        to: ViewMut<'_, u8>,
    ) -> Option<Result<Completion>> {
        let whole = self.pinned.as_deref().map(View::from).or_else(|| self.on_device.as_ref()?.whole());
        match whole {
            Some(all) => Some(all.slice(self.bytes_of(rows)).and_then(|from| queue.copy(from, to))),
            None => {
                Some(self.on_device.as_ref()?.copy(queue, rows.clone().map(|row| self.range.start + row), to))
            }
        }
    }

    /// The same for scattered rows.
    pub(crate) fn copy_listed(
        &self,
        queue: &Queue,
        rows: &[u64],
        to: ViewMut<'_, u8>,
    ) -> Option<Result<Completion>> {
        Some(self.on_device.as_ref()?.copy(queue, rows.iter().map(|row| self.range.start + row), to))
    }
}

/// The rows that `len` values make. It fails unless those are whole.
fn count_rows(len: usize, dims: usize) -> Result<u64> {
    ensure!(dims > 0 && len.is_multiple_of(dims), "{len} values do not make whole rows of {dims}");
    Ok((len / dims) as u64)
}

impl fmt::Debug for Points {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Points({} × {} of {:?})", self.rows(), self.dims, self.dtype)
    }
}

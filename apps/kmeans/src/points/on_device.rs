//! Rows in a buffer on a device.

use std::sync::Arc;

use wakeline_algorithms::Gather;
use wakeline_core::{Buffer, Completion, Device, Queue, Result, View, ViewMut};
use wakeline_formats::DType;

use super::{Number, Source, count_rows};

/// A buffer of any type.
trait Bytes: Send + Sync {
    fn bytes(&self) -> View<'_, u8>;
}

impl<T: Number> Bytes for Buffer<T> {
    fn bytes(&self) -> View<'_, u8> {
        View::from(self).into_bytes()
    }
}

/// The rows of a buffer, or some of them. As a [`Source`] it downloads them, which only an error's message needs.
#[derive(Clone)]
pub(super) struct OnDevice {
    buffer: Arc<dyn Bytes>,
    dims: usize,
    dtype: DType,
    gather: Arc<Gather<u64>>,
    /// For a sample, the buffer's row that each of its rows is.
    originals: Option<Arc<dyn Fn(u64) -> u64 + Send + Sync>>,
}

impl OnDevice {
    pub(super) async fn new<T: Number>(buffer: Arc<Buffer<T>>, dims: usize) -> Result<Self> {
        count_rows(buffer.len(), dims)?;
        let gather = Arc::new(Gather::load(buffer.device()).await?);
        Ok(Self { buffer, dims, dtype: T::TYPE, gather, originals: None })
    }

    pub(super) fn device(&self) -> &Device {
        self.buffer.bytes().device()
    }

    /// The rows that `original` names among these.
    pub(super) fn sample(&self, original: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Self {
        let all = self.clone();
        Self { originals: Some(Arc::new(move |row| all.original(original(row)))), ..self.clone() }
    }

    fn original(&self, row: u64) -> u64 {
        self.originals.as_ref().map_or(row, |original| original(row))
    }

    fn row_bytes(&self) -> usize {
        self.dims * self.dtype.size()
    }

    /// All the bytes, unless it is a sample.
    pub(super) fn whole(&self) -> Option<View<'_, u8>> {
        self.originals.is_none().then(|| self.buffer.bytes())
    }

    /// Submits the copy of these rows.
    pub(super) fn copy(
        &self,
        queue: &Queue,
        rows: impl Iterator<Item = u64>,
        to: ViewMut<'_, u8>,
    ) -> Result<Completion> {
        let list = queue.upload_new(Vec::from_iter(rows.map(|row| self.original(row))))?;
        self.gather.rows(queue, self.buffer.bytes(), self.row_bytes(), &list, to)
    }
}

impl Source for OnDevice {
    fn rows(&self) -> u64 {
        (self.buffer.bytes().len() / self.row_bytes()) as u64
    }

    fn dims(&self) -> usize {
        self.dims
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        let start = first_row as usize * self.row_bytes();
        let rows = self.buffer.bytes().slice(start..start + bytes.len())?;
        bytes.copy_from_slice(&self.device().queue()?.download(rows)?.wait()?);
        Ok(())
    }
}

//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use crate::backend::{Space, bytes_of};
use crate::error::ensure;
use crate::order::Storage;
use crate::{Completion, Device, Element, RawBuffer, Result, View, ViewMut};

/// An array in a device's memory, or in [pinned memory](crate::Device::alloc_host) that the device tracks.
///
/// Passing `&buffer` to an operation reads it, and `&mut buffer` writes it. The borrow ends with the call, and the
/// runtime orders the work itself. A buffer can be dropped at any time: its memory goes back to the pool when
/// the work that uses it has ended.
///
/// If work that writes a buffer fails, the buffer is *poisoned*: work that reads it fails with the same error,
/// until something overwrites all of it.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![1u32, 2, 3])?;
/// let mut y = device.alloc::<u32>(4)?;
///
/// queue.copy(x.slice(1..)?, y.slice_mut(..2)?)?;
/// drop(x); // the copy keeps the memory for as long as it needs it
///
/// assert_eq!(*queue.download(&y)?.await?, [2, 3, 0, 0]);
/// # Ok(()) }) }
/// ```
pub struct Buffer<T> {
    pub(crate) storage: Storage,
    device: Device,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// The caller must submit work that overwrites all of it before anyone else sees it.
    pub(crate) fn uninitialized(device: &Device, len: usize) -> Result<Self> {
        Ok(Self::of(device, Storage::new(device.runtime(), Space::Device, bytes_of::<T>(len)?)?))
    }

    pub(crate) fn of(device: &Device, storage: Storage) -> Self {
        Self { storage, device: device.clone(), element: PhantomData }
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        View::from(self).len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// An event for the end of all the work submitted so far that uses it. After that, other code can use its
    /// [`raw`](Self::raw) memory until the next submission.
    pub fn idle(&self) -> Completion {
        View::from(self).idle()
    }

    /// Where its elements are, as [`View::raw`] says.
    pub fn raw(&self) -> RawBuffer {
        View::from(self).raw()
    }

    /// A range to read. It is tracked as the whole buffer.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        View::from(self).slice(range)
    }

    /// A range to write. It is tracked as the whole buffer.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        ViewMut::from(self).slice(range)
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> Buffer<u8> {
        Buffer::of(&self.device, self.storage)
    }

    /// The same memory as elements of another type, as [`View::cast`] allows. If that fails, the buffer is dropped.
    pub fn cast<U: Element>(self) -> Result<Buffer<U>> {
        View::from(&self).cast::<U>()?;
        Ok(Buffer::of(&self.device, self.storage))
    }

    /// Cuts the buffer, without a copy, into consecutive parts whose lengths add up to its own. Each part is
    /// tracked by itself, so work on different parts can overlap.
    ///
    /// OpenCL does not allow one queue to write an allocation while another uses it. There, such work on two parts runs in
    /// the order in which it is issued. Held work on one part still delays no other part.
    ///
    /// ```
    /// use wakeline_core::Buffer;
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// # let device = wakeline_reference::open()?;
    /// # let queue = device.queue()?;
    /// let mut parts = device.alloc::<u32>(3)?.split(&[1, 2])?;
    /// queue.upload(vec![7, 8], &mut parts[1])?;
    ///
    /// let whole = Buffer::join(&mut parts)?;
    /// assert_eq!(*queue.download(&whole)?.await?, [0, 7, 8]);
    /// # Ok(()) }) }
    /// ```
    pub fn split(self, lens: &[usize]) -> Result<Vec<Self>> {
        let total = lens.iter().try_fold(0usize, |total, &len| total.checked_add(len));
        ensure!(
            total == Some(self.len()),
            "parts of {lens:?} elements do not make up a buffer of {}",
            self.len()
        );
        let parts = self.storage.split(lens.iter().map(|len| len * size_of::<T>()));
        Ok(parts.into_iter().map(|part| Self::of(&self.device, part)).collect())
    }

    /// Makes one buffer, without a copy, of parts that follow each other in the buffer that they were [split](Self::split) from. Work on it
    /// follows the work on all of them. It empties `parts`, unless it fails.
    pub fn join(parts: &mut Vec<Self>) -> Result<Self> {
        let storage = Storage::join(&parts.iter().map(|part| &part.storage).collect::<Vec<_>>())?;
        let whole = Self::of(&parts[0].device, storage);
        parts.clear();
        Ok(whole)
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.len())
    }
}

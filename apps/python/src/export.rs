//! Lends buffers to another library by DLPack.

use std::ptr;
use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDevice, DLManagedTensor};
use dlpark::metadata::Dynamic;
use futures::channel::oneshot;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use wakeline::{Buffer, Error, Queue, Result};

use crate::device::Device;
use crate::interpreter::is_forked;
use crate::tensor::Typed;

/// CUDA's default stream.
const DEFAULT_STREAM: usize = 0;

/// Who gets the buffers.
pub(crate) struct Consumer {
    memory: DLDevice,
    /// The queue that it will use them on.
    queue: Arc<Queue>,
    /// The streams on which it may still be using one when it lets go of that.
    streams: Vec<Arc<Queue>>,
}

/// A buffer that is lent. DLPack's deleter names no stream, so the buffer's memory is reused only after all that is on the consumer's
/// streams by then.
struct Loan {
    buffer: Arc<Buffer<u8>>,
    streams: Vec<Arc<Queue>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the closure does nothing.
        let fence =
            |stream: &Arc<Queue>| unsafe { stream.native("loan", [(&*self.buffer).into()], |_, _| Ok(())) };
        if is_forked() || self.streams.iter().any(|stream| fence(stream).is_err()) {
            std::mem::forget(self.buffer.clone());
        }
    }
}

impl Consumer {
    /// # Safety
    ///
    /// On CUDA, `stream` is one of the device's primary context, and outlives what is lent.
    pub(crate) unsafe fn new(device: &Device, stream: usize) -> Result<Self> {
        let unsupported = || Error::Unsupported(format!("the memory of {} cannot be lent", device.name()));
        let memory = device.memory().ok_or_else(unsupported)?;
        if memory == DLDevice::CPU {
            return Ok(Self { memory, queue: device.inbound.clone(), streams: Vec::new() });
        }
        let mut handles = vec![stream, DEFAULT_STREAM];
        handles.dedup();
        // SAFETY: our caller vouches for the one, and every context has the other.
        let streams: Vec<_> =
            handles.into_iter().map(|handle| unsafe { device.adopt_stream(handle) }).collect();
        Ok(Self { memory, queue: streams[0].clone(), streams })
    }

    /// Copies values into a new buffer, on the consumer's own queue. It resolves once the copy is on that, and waits for no work there.
    pub(crate) async fn upload<T: Typed>(&self, values: &[T]) -> Result<Buffer<T>> {
        // SAFETY: the upload fills it.
        let mut buffer = unsafe { self.queue.device().alloc_uninit(values.len()) }?;
        let upload = self.queue.upload_slice(values, &mut buffer)?;
        let (sender, is_issued) = oneshot::channel();
        let mut sender = Some(sender);
        let announce = move |_, _| {
            _ = sender.take().map(|sender| sender.send(()));
            Ok(())
        };
        // SAFETY: the closure puts no work on the queue.
        let announced = unsafe { self.queue.native("hand over", [(&buffer).into()], announce) }?;
        // If the upload fails, the closure never runs.
        futures::future::select(is_issued, announced).await;
        upload.check().map(|()| buffer)
    }

    /// A capsule of a buffer in C order. Its work has ended, or it is from [`upload`](Self::upload).
    pub(crate) fn lend<'py>(
        &self,
        py: Python<'py>,
        buffer: Arc<Buffer<u8>>,
        dtype: DLDataType,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        assert_eq!(shape.iter().product::<usize>() * dtype.element_size(), buffer.len());
        let data = if buffer.is_empty() { ptr::null_mut() } else { buffer.raw().as_ptr() };
        let loan = Box::new(Loan { buffer, streams: self.streams.clone() });
        let mut tensor = Dynamic::compact(shape)
            .initialize_as::<DLManagedTensor>(loan)
            .map_err(|error| PyBufferError::new_err(error.to_string()))?;
        tensor.set_data(data).set_dtype(dtype).set_device(self.memory);
        // SAFETY: the loan keeps the memory alive, which has just these elements.
        unsafe { tensor.finish() }.into_pyobject(py)
    }

    /// The same for a buffer of indices that nothing else has.
    pub(crate) fn lend_indices<'py>(
        &self,
        py: Python<'py>,
        buffer: Buffer<i64>,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        self.lend(py, Arc::new(buffer.into_bytes()), i64::DTYPE, shape)
    }
}

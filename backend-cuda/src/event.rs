//! CUDA events, polled and reused.

use std::ptr;
use std::sync::Arc;
use std::task::Poll;

use cudarc::driver::sys::{self, CUresult};
use wakeline_core::Result;
use wakeline_core::backend::{Status, StatusQuery};

use crate::context::{Context, check};

/// A recorded event. It may be recorded again as soon as it is dropped, since a wait that is already queued keeps
/// the meaning that the event had then.
pub(crate) struct CudaEvent {
    pub(crate) context: Arc<Context>,
    raw: usize,
    is_timed: bool,
}

impl CudaEvent {
    /// # Safety
    ///
    /// `stream` is a live stream of this context.
    pub(crate) unsafe fn record(
        context: &Arc<Context>,
        stream: sys::CUstream,
        is_timed: bool,
    ) -> Result<Self> {
        let mut raw = context.spare_events[usize::from(is_timed)].lock().pop().unwrap_or(ptr::null_mut());
        if raw.is_null() {
            let flags = if is_timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
            // SAFETY: the output is a local.
            context.call("cuEventCreate", || unsafe { sys::cuEventCreate(&mut raw, flags) })?;
        }
        let event = Self { context: context.clone(), raw: raw as usize, is_timed };
        // SAFETY: the event is ours, and the caller vouches for the stream.
        context.call("cuEventRecord", || unsafe { sys::cuEventRecord(raw, stream) })?;
        Ok(event)
    }

    pub(crate) fn raw(&self) -> sys::CUevent {
        self.raw as sys::CUevent
    }
}

impl StatusQuery for CudaEvent {
    fn status(&self) -> Status {
        // SAFETY: the event lives as long as its context.
        match self.context.enter(|| unsafe { sys::cuEventQuery(self.raw()) }) {
            CUresult::CUDA_ERROR_NOT_READY => Poll::Pending,
            code => Poll::Ready(check("cuEventQuery", code)),
        }
    }

    fn handle(&self) -> usize {
        self.raw
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.context.spare_events[usize::from(self.is_timed)].lock().push(self.raw());
    }
}

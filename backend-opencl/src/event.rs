//! OpenCL markers, polled.

use std::ptr;
use std::task::Poll;

use ocl::ffi::{self, cl_int};
use wakeline_core::Result;
use wakeline_core::backend::{Status, StatusQuery};

use crate::context::{check, turn};

/// The `cl_event` of a marker.
pub(crate) struct OpenClEvent(usize);

impl OpenClEvent {
    /// Queues a marker, and flushes: without that, a driver need never start the work.
    ///
    /// # Safety
    ///
    /// The queue is live.
    pub(crate) unsafe fn record(queue: ffi::cl_command_queue) -> Result<Self> {
        let _turn = turn();
        let mut raw = ptr::null_mut();
        // SAFETY: the caller vouches for the queue, and the output is a local.
        unsafe {
            check("clEnqueueMarker", ffi::clEnqueueMarkerWithWaitList(queue, 0, ptr::null(), &mut raw))?;
            let event = Self(raw as usize);
            check("clFlush", ffi::clFlush(queue)).map(|()| event)
        }
    }
}

impl StatusQuery for OpenClEvent {
    fn status(&self) -> Status {
        let _turn = turn();
        let (mut state, name): (cl_int, _) = (0, ffi::CL_EVENT_COMMAND_EXECUTION_STATUS);
        // SAFETY: we hold a reference on the event, and the output is a local of the stated size.
        check("clGetEventInfo", unsafe {
            ffi::clGetEventInfo(
                self.0 as ffi::cl_event,
                name,
                size_of::<cl_int>(),
                (&raw mut state).cast(),
                ptr::null_mut(),
            )
        })?;
        // Zero is complete, a positive state is on the way there, and a negative one is an error code.
        if state > 0 { Poll::Pending } else { Poll::Ready(check("queued work", state)) }
    }

    fn handle(&self) -> usize {
        self.0
    }
}

impl Drop for OpenClEvent {
    fn drop(&mut self) {
        let _turn = turn();
        // SAFETY: this gives up our one reference. Commands that wait for the event hold their own.
        unsafe { ffi::clReleaseEvent(self.0 as ffi::cl_event) };
    }
}

//! OpenCL events, polled.

use std::any::Any;
use std::ptr;
use std::task::Poll;

use ocl::ffi::{self, cl_int};
use wakeline_core::backend::{Stamp, Status, StatusQuery};
use wakeline_core::{Error, Result};

use crate::context::{check, turn};

/// A driver may keep a command back until a flush, and submission must be eager.
///
/// # Safety
///
/// The queue is live.
pub(crate) unsafe fn flush(queue: ffi::cl_command_queue) -> Result<()> {
    // SAFETY: our caller makes the same promise.
    check("clFlush", unsafe { ffi::clFlush(queue) }).map_err(|error| Error::DeviceFault(error.to_string()))
}

/// The `cl_event` of a marker or another command.
pub(crate) struct OpenClEvent(usize);

impl OpenClEvent {
    /// # Safety
    ///
    /// The caller gives up a reference on the event.
    pub(crate) unsafe fn from_raw(raw: ffi::cl_event) -> Self {
        Self(raw as usize)
    }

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

    /// When it ended, in the device's nanoseconds.
    fn end(&self) -> Result<u64> {
        let _turn = turn();
        let mut time = 0u64;
        let name = ffi::CL_PROFILING_COMMAND_END;
        // SAFETY: we hold a reference on the event, and the output is a local of the stated size.
        let code = unsafe {
            ffi::clGetEventProfilingInfo(self.0 as _, name, 8, (&raw mut time).cast(), ptr::null_mut())
        };
        check("clGetEventProfilingInfo", code).map(|()| time)
    }
}

impl Stamp for OpenClEvent {
    fn since(&self, earlier: &dyn Stamp) -> Result<f64> {
        let earlier: &Self =
            (earlier as &dyn Any).downcast_ref().expect("the core passes only our own stamps");
        Ok(self.end()?.wrapping_sub(earlier.end()?) as i64 as f64 / 1e9)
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

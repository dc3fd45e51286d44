//! Two-dimensional copies as one command.

use std::ptr;

use ocl::ffi;
use wakeline_core::backend::{Place, Rows};

/// Returns the driver's code, or `None` for the one shape that OpenCL refuses: two strides within one allocation.
///
/// # Safety
///
/// As for [`Executor::copy_2d`](wakeline_core::Executor::copy_2d). `event` is null, or a place for the command's event.
pub(crate) unsafe fn copy(
    queue: ffi::cl_command_queue,
    from: Place,
    to: Place,
    rows: Rows,
    event: *mut ffi::cl_event,
) -> Option<ffi::cl_int> {
    let Rows { count, len, from_stride, to_stride, .. } = rows;
    let origin = |place, stride| match place {
        Place::Device(_, offset) => [offset % stride, offset / stride, 0],
        Place::Host(_) => [0; 3],
    };
    let source = origin(from, from_stride);
    let target = origin(to, to_stride);
    let region = [len, count, 1];
    let source = source.as_ptr();
    let target = target.as_ptr();
    let region = region.as_ptr();
    let raw = ptr::with_exposed_provenance_mut;
    let waits = ptr::null();
    // SAFETY: the arrays have three elements each, and the caller vouches for the rest.
    unsafe {
        Some(match (from, to) {
            (Place::Device(from, _), Place::Device(to, _)) if from == to && from_stride != to_stride => {
                return None;
            }
            (Place::Device(from, _), Place::Device(to, _)) => ffi::clEnqueueCopyBufferRect(
                queue,
                raw(from.0),
                raw(to.0),
                source,
                target,
                region,
                from_stride,
                0,
                to_stride,
                0,
                0,
                waits,
                event,
            ),
            (Place::Host(from), Place::Device(to, _)) => ffi::clEnqueueWriteBufferRect(
                queue,
                raw(to.0),
                0,
                target,
                source,
                region,
                to_stride,
                0,
                from_stride,
                0,
                raw(from),
                0,
                waits,
                event,
            ),
            (Place::Device(from, _), Place::Host(to)) => ffi::clEnqueueReadBufferRect(
                queue,
                raw(from.0),
                0,
                source,
                target,
                region,
                from_stride,
                0,
                to_stride,
                0,
                raw(to),
                0,
                waits,
                event,
            ),
            (Place::Host(_), Place::Host(_)) => ffi::CL_INVALID_MEM_OBJECT,
        })
    }
}

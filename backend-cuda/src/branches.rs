//! Captures a graph with branches from one stream, by telling the driver what each part follows.

use std::sync::LazyLock;
use std::{ptr, slice};

use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUresult, CUstream, CUstreamCaptureStatus};
use wakeline_core::backend::QueueHandle;
use wakeline_core::{Error, Result};

use crate::context::Context;

/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const REPLACE: u32 = 1;

/// Every driver for CUDA 12 or later exports these forms, but cudarc binds them only when it is built for CUDA 12.
struct Functions {
    /// `cuStreamGetCaptureInfo_v2`: the status, the capture's id, its graph, and the nodes that the next follows.
    get: unsafe extern "C" fn(
        CUstream,
        *mut CUstreamCaptureStatus,
        *mut u64,
        *mut CUgraph,
        *mut *const CUgraphNode,
        *mut usize,
    ) -> CUresult,
    /// `cuStreamUpdateCaptureDependencies`.
    set: unsafe extern "C" fn(CUstream, *mut CUgraphNode, usize, u32) -> CUresult,
}

static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| {
    // SAFETY: the driver is loaded, and stays so. The types are those of `cuda.h`.
    unsafe {
        let driver = sys::culib();
        Some(Functions {
            get: *driver.get(b"cuStreamGetCaptureInfo_v2").ok()?,
            set: *driver.get(b"cuStreamUpdateCaptureDependencies").ok()?,
        })
    }
});

/// Calls `issue` for each part, behind the earlier parts that `follows` lists for it.
///
/// # Safety
///
/// `queue` is a stream of this context, which this thread is capturing.
pub(crate) unsafe fn issue_branches(
    context: &Context,
    queue: QueueHandle,
    follows: &[Vec<usize>],
    issue: &mut dyn FnMut(usize, QueueHandle) -> Result<()>,
) -> Result<()> {
    let missing = || Error::Unsupported("the driver cannot capture a graph with branches".into());
    let Functions { get, set } = FUNCTIONS.as_ref().ok_or_else(missing)?;
    let stream = queue.0 as CUstream;
    // For each part, the nodes with which it ends.
    let mut ends = Vec::<Vec<CUgraphNode>>::new();
    for (part, earlier) in follows.iter().enumerate() {
        let mut nodes: Vec<_> = earlier.iter().flat_map(|&earlier| &ends[earlier]).copied().collect();
        // SAFETY: the nodes are of the graph that the stream is capturing.
        context.call("cuStreamUpdateCaptureDependencies", || unsafe {
            set(stream, nodes.as_mut_ptr(), nodes.len(), REPLACE)
        })?;
        issue(part, queue)?;

        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut last = ptr::null();
        let mut count = 0;
        // SAFETY: the outputs are locals or null, which is allowed. The list is valid until the next call on the stream.
        ends.push(unsafe {
            context.call("cuStreamGetCaptureInfo", || {
                get(stream, &mut status, ptr::null_mut(), ptr::null_mut(), &mut last, &mut count)
            })?;
            if count == 0 { Vec::new() } else { slice::from_raw_parts(last, count).to_vec() }
        });
    }
    Ok(())
}

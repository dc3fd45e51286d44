//! CUDA graphs, captured from a private stream.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;
use wakeline_core::Result;
use wakeline_core::backend::{Graph, QueueHandle};

use crate::context::{Context, check};
use crate::profiler;

const MAX_ATTEMPTS: usize = 8;

pub(crate) struct CudaGraph {
    context: Arc<Context>,
    /// The `CUgraphExec`.
    raw: usize,
}

impl CudaGraph {
    /// The capture is local to this thread, so the program's other threads can go on allocating and copying. One that synchronizes the whole
    /// context spoils it all the same, and it is then made again.
    ///
    /// # Safety
    ///
    /// `queue` is an idle stream of this context that nothing else uses, and `issue` only queues work on it.
    pub(crate) unsafe fn capture(
        context: &Arc<Context>,
        queue: QueueHandle,
        issue: &mut dyn FnMut(QueueHandle) -> Result<()>,
    ) -> Result<Self> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut is_spoilt = false;
            // SAFETY: our caller makes the same promise.
            let outcome = unsafe { Self::try_capture(context, queue, issue, &mut is_spoilt) };
            if !is_spoilt || attempts == MAX_ATTEMPTS {
                return outcome;
            }
        }
    }

    /// # Safety
    ///
    /// As for [`capture`](Self::capture).
    unsafe fn try_capture(
        context: &Arc<Context>,
        queue: QueueHandle,
        issue: &mut dyn FnMut(QueueHandle) -> Result<()>,
        is_spoilt: &mut bool,
    ) -> Result<Self> {
        let stream = queue.0 as sys::CUstream;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut graph = ptr::null_mut();
        let mut raw = ptr::null_mut();
        // SAFETY: the caller vouches for the stream, the outputs are locals, and the capture is ended in every case.
        unsafe {
            context.call("cuStreamBeginCapture", || sys::cuStreamBeginCapture_v2(stream, mode))?;
            let issued = issue(queue);
            let ended = context.enter(|| sys::cuStreamEndCapture(stream, &mut graph));
            *is_spoilt = ended == sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
            let made = issued.and(check("cuStreamEndCapture", ended)).and_then(|()| {
                context.call("cuGraphInstantiate", || sys::cuGraphInstantiateWithFlags(&mut raw, graph, 0))
            });
            if !graph.is_null() {
                context.enter(|| sys::cuGraphDestroy(graph));
            }
            made.map(|()| Self { context: context.clone(), raw: raw as usize })
        }
    }
}

impl Graph for CudaGraph {
    unsafe fn launch(&self, queue: QueueHandle) -> Result<()> {
        let _range = profiler::range(|| "graph");
        // SAFETY: the graph is live, and the caller vouches for the stream and the work. The core launches a graph on one
        // queue only, and never overlaps two calls there.
        self.context.call("cuGraphLaunch", || unsafe { sys::cuGraphLaunch(self.raw as _, queue.0 as _) })
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: it is ours. The driver keeps it for as long as a launch is in flight.
        self.context.enter(|| unsafe { sys::cuGraphExecDestroy(self.raw as _) });
    }
}

//! cudarc with two streams: as it comes, or raw, with its event tracking off. Every wait is a stream synchronize.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::{Contender, GRAPHS, LEN, Result};

const ONE_GROUP: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

pub(crate) struct Cudarc {
    streams: [Arc<CudaStream>; 2],
    add: CudaFunction,
    spin: CudaFunction,
    /// The two inputs, and the sums.
    buffers: [CudaSlice<u32>; 3],
    /// None with tracking, whose events a capture cannot wait for.
    graphs: Vec<CudaGraph>,
}

impl Cudarc {
    pub(crate) fn new([add, spin]: &[Vec<u8>; 2], [a, b]: &[Vec<u32>; 2], tracks: bool) -> Result<Self> {
        let context = CudaContext::new(0)?;
        if !tracks {
            // SAFETY: all its work then goes on one stream.
            unsafe { context.disable_event_tracking() };
        }
        let streams = [context.new_stream()?, context.new_stream()?];
        let load =
            |cubin: &[u8], name| context.load_module(Ptx::from_binary(cubin.to_vec()))?.load_function(name);
        let buffers = [streams[0].clone_htod(a)?, streams[0].clone_htod(b)?, streams[0].alloc_zeros(LEN)?];
        let mut this =
            Self { add: load(add, "add")?, spin: load(spin, "spin")?, streams, buffers, graphs: Vec::new() };
        this.synchronize()?;
        for launches in GRAPHS.into_iter().filter(|_| !tracks) {
            this.streams[0].begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            (0..launches).try_for_each(|_| this.launch(false))?;
            // cudarc takes exactly one flag, and this one does nothing to a graph that does not allocate.
            let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
            this.graphs.push(this.streams[0].end_capture(flag)?.ok_or("the capture is empty")?);
        }
        Ok(this)
    }

    /// For the contenders that can take any memory. Where a buffer lies changes so short a kernel's time by a tenth.
    pub(crate) fn addresses(&self) -> [u64; 3] {
        self.buffers.each_ref().map(|buffer| buffer.device_ptr(&self.streams[0]).0)
    }
}

impl Contender for Cudarc {
    fn launch(&mut self, second: bool) -> Result {
        let [a, b, sum] = &mut self.buffers;
        let mut launch = self.streams[usize::from(second)].launch_builder(&self.add);
        // SAFETY: the arguments match, and each buffer has one element for each thread.
        unsafe { launch.arg(&*a).arg(&*b).arg(sum).launch(ONE_GROUP) }?;
        Ok(())
    }

    fn tracks(&self) -> bool {
        self.streams[0].context().is_managing_stream_synchronization()
    }

    fn launch_and_wait(&mut self) -> Result {
        self.launch(false)?;
        Ok(self.streams[0].synchronize()?)
    }

    fn replay(&mut self, graph: usize) -> Result<bool> {
        Ok(self.graphs.get(graph).map(CudaGraph::launch).transpose()?.is_some())
    }

    fn spin_and_wait(&mut self) -> Result {
        // SAFETY: the kernel has no arguments.
        unsafe { self.streams[0].launch_builder(&self.spin).launch(ONE_GROUP) }?;
        Ok(self.streams[0].synchronize()?)
    }

    fn synchronize(&mut self) -> Result {
        Ok(self.streams.iter().try_for_each(|stream| stream.synchronize())?)
    }

    fn take_sums(&mut self) -> Result<Vec<u32>> {
        let sums = self.streams[0].clone_dtoh(&self.buffers[2])?;
        self.streams[0].memset_zeros(&mut self.buffers[2])?;
        self.synchronize().map(|()| sums)
    }
}

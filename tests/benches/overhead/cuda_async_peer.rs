//! cuda-async, on plain device pointers, which is its cheapest form. A wait for one launch is an await under pollster.

use std::sync::Arc;

use cuda_async::cuda_graph::CudaGraph;
use cuda_async::device_operation::DeviceOp;
use cuda_async::launch::{AsyncKernelLaunch, AsyncKernelLaunchBuilder};
use cuda_core::{Context, Function, LaunchConfig, Stream};

use crate::{Contender, GRAPHS, LEN, Result};

pub(crate) struct CudaAsync {
    pointers: [u64; 3],
    stream: Arc<Stream>,
    add: Arc<Function>,
    spin: Arc<Function>,
    graphs: Vec<CudaGraph<()>>,
}

fn launch_of(function: &Arc<Function>, pointers: &[u64]) -> AsyncKernelLaunch<'static> {
    let mut builder = AsyncKernelLaunchBuilder::new(function.clone());
    let one_group = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the pointers match the kernel, have one element for each thread, and outlive every launch.
    unsafe {
        pointers.iter().for_each(|&pointer| _ = builder.push_device_ptr(pointer));
        builder.finalize_unchecked(one_group)
    }
}

impl CudaAsync {
    pub(crate) fn new(cubins: &[Vec<u8>; 2], pointers: [u64; 3]) -> Result<Self> {
        let context = Context::new(0)?;
        // SAFETY: the cubins are NVRTC's own.
        let load =
            |cubin, name| unsafe { context.load_module_from_bytes(cubin) }?.load_function(name).map(Arc::new);
        let (add, spin, stream) =
            (load(&cubins[0], "add")?, load(&cubins[1], "spin")?, context.new_stream()?);
        let capture = |launches| {
            CudaGraph::scope(&stream, |scope| {
                (0..launches).try_for_each(|_| scope.record(launch_of(&add, &pointers)))
            })
        };
        let graphs = GRAPHS.into_iter().map(capture).collect::<std::result::Result<_, _>>()?;
        Ok(Self { pointers, stream, add, spin, graphs })
    }
}

impl Contender for CudaAsync {
    fn launch(&mut self, _: bool) -> Result {
        // SAFETY: the stream is synchronized before the buffers are used in any other way.
        Ok(unsafe { launch_of(&self.add, &self.pointers).async_on(&self.stream) }?)
    }

    fn tracks(&self) -> bool {
        false
    }

    fn launch_and_wait(&mut self) -> Result {
        Ok(pollster::block_on(launch_of(&self.add, &self.pointers))?)
    }

    fn replay(&mut self, graph: usize) -> Result<bool> {
        // SAFETY: as in `launch`.
        Ok(unsafe { self.graphs[graph].launch().async_on(&self.stream) }.map(|()| true)?)
    }

    fn spin_and_wait(&mut self) -> Result {
        Ok(pollster::block_on(launch_of(&self.spin, &[]))?)
    }

    fn synchronize(&mut self) -> Result {
        Ok(self.stream.synchronize()?)
    }

    fn take_sums(&mut self) -> Result<Vec<u32>> {
        let mut sums = vec![0; LEN];
        // SAFETY: the buffer is idle, and has this many elements.
        unsafe {
            cudarc::driver::result::memcpy_dtoh_sync(&mut sums, self.pointers[2])?;
            cudarc::driver::result::memset_d8_async(
                self.pointers[2],
                0,
                4 * LEN,
                self.stream.cu_stream().cast(),
            )?;
        }
        self.synchronize().map(|()| sums)
    }
}

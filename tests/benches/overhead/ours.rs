//! Wakeline. A wait for one launch is an await under pollster, and one for a batch blocks, as the peers' do.

use pollster::block_on;
use wakeline::backend::Memory;
use wakeline::{Buffer, Completion, Device, Grid, LoadedKernel, Queue, Recording, args};

use crate::{Contender, GRAPHS, Kernels, LEN, Result};

pub(crate) struct Ours {
    queues: [Queue; 2],
    add: LoadedKernel,
    spin: LoadedKernel,
    inputs: [Buffer<u32>; 2],
    sum: Buffer<u32>,
    recordings: Vec<Recording>,
}

impl Ours {
    pub(crate) fn new(device: &Device, kernels: &Kernels, addresses: [u64; 3]) -> Result<Self> {
        let queues = [device.queue()?, device.queue()?];
        // SAFETY: the memory is of the same context and outlives this, and contenders take turns on it.
        let adopt = |address| unsafe { queues[0].adopt_buffer(Memory::at(address as usize), LEN, ()) };
        let mut this = Self {
            add: block_on(device.load(&kernels.add))?,
            spin: block_on(device.load(&kernels.spin))?,
            inputs: [adopt(addresses[0])?, adopt(addresses[1])?],
            sum: adopt(addresses[2])?,
            queues,
            recordings: Vec::new(),
        };
        for launches in GRAPHS {
            let recording = device.record(|| (0..launches).try_for_each(|_| this.submit(false).map(drop)))?;
            this.recordings.push(recording);
        }
        this.take_sums().map(|_| this)
    }

    fn submit(&mut self, second: bool) -> wakeline::Result<Completion> {
        let (queue, [a, b]) = (&self.queues[usize::from(second)], &self.inputs);
        // SAFETY: the arguments match, and each buffer has one element for each work-item.
        unsafe { queue.launch(&self.add, Grid::covering(LEN, LEN as u32), args![a, b, &mut self.sum]) }
    }
}

impl Contender for Ours {
    fn launch(&mut self, second: bool) -> Result {
        Ok(self.submit(second).map(drop)?)
    }

    fn tracks(&self) -> bool {
        true
    }

    fn launch_and_wait(&mut self) -> Result {
        Ok(block_on(self.submit(false)?)?)
    }

    fn replay(&mut self, graph: usize) -> Result<bool> {
        Ok(self.recordings[graph].replay().map(|_| true)?)
    }

    fn spin_and_wait(&mut self) -> Result {
        // SAFETY: the kernel has no arguments.
        Ok(block_on(unsafe { self.queues[0].launch(&self.spin, Grid::covering(1, 1), []) }?)?)
    }

    fn synchronize(&mut self) -> Result {
        Ok(self.sum.idle().wait()?)
    }

    fn take_sums(&mut self) -> Result<Vec<u32>> {
        let sums = self.queues[0].download(&self.sum)?;
        block_on(self.queues[0].upload(vec![0; LEN], &mut self.sum)?)?;
        Ok(block_on(sums)?.to_vec())
    }
}

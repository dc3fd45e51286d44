//! The runtime on every backend, one module to a hazard. Gates fix the orders, so no test reads a clock.

mod collectives;
mod failures;
mod faults;
mod kernels;
mod lifetimes;
mod messages;
#[cfg(feature = "mpi")]
mod mpi;
mod ordering;
mod programs;
mod rank_failures;
mod waking;

use wakeline::{
    Buffer, Completion, Device, Gate, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View, ViewMut,
    args,
};

/// y = 3y + x + k, wrapping. No two different orders of it give the same result.
struct Step(LoadedKernel);

impl Step {
    async fn load(device: &Device) -> Result<Self> {
        const SOURCE: &str = "
            KERNEL void mix_in(IN(u32, x), OUT(u32, y), u32 k, u64 n) {
                BIND(x);
                BIND(y);
                if (GLOBAL_ID < n) y[GLOBAL_ID] = 3 * y[GLOBAL_ID] + x[GLOBAL_ID] + k;
            }";
        let host = |args: &mut HostArgs<'_>| Self::on_host(args.read(), args.write(), args.value());
        device.load(&Kernel::new("mix_in", SOURCE, host)).await.map(Self)
    }

    fn on_host(x: &[u32], y: &mut [u32], k: u32) {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = y.wrapping_mul(3).wrapping_add(*x).wrapping_add(k));
    }

    fn apply<'a>(
        &self,
        queue: &Queue,
        x: impl Into<View<'a, u32>>,
        y: impl Into<ViewMut<'a, u32>>,
        k: u32,
    ) -> Result<Completion> {
        let (x, y) = (x.into(), y.into());
        let n = x.len().min(y.len());
        // SAFETY: the arguments match, and `n` is within both buffers.
        unsafe { queue.launch(&self.0, Grid::covering(n, 64), args![x, y, k, n as u64]) }
    }
}

/// Values that vary by position and by `salt`.
fn pattern(len: usize, salt: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 31 + salt * 1009 + 7) as u32).collect()
}

async fn read(queue: &Queue, buffer: &Buffer<u32>) -> Result<Vec<u32>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

/// A queue that does nothing until its gate opens.
fn held_queue(device: &Device) -> Result<(Queue, Gate)> {
    let (queue, gate) = (device.queue()?, Gate::new());
    queue.wait(&gate.event())?;
    Ok((queue, gate))
}

fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it should have been refused").to_string()
}

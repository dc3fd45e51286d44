//! Transforms on the CPU, by rustfft. The portable kernels took about 50 times as long there for 2048 transforms of length 2048.

use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use num_complex::Complex;
use parking_lot::Mutex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use wakeline_core::host::map_parallel;
use wakeline_core::{Arg, Grid, HostArgs, Kernel, LoadedKernel, Result, View, ViewMut, args};

use super::Transform;
use crate::DType;
use crate::devices::Shard;
use crate::transpose::turn;

/// The elements that are worth a thread.
const TASK: usize = 1 << 14;
/// A planner keeps the tables of every length, so it is replaced after this many changes of length.
const MAX_PLANS: usize = 64;

/// With the last length, and the changes so far.
type Planner<T> = LazyLock<Mutex<(FftPlanner<T>, usize, usize)>>;

/// A kernel that has only a host function.
#[derive(Clone)]
struct Rustfft(LoadedKernel);

pub(super) async fn run(
    shard: &Shard,
    transform: Transform,
    from: View<'_, u8>,
    to: ViewMut<'_, u8>,
) -> Result<()> {
    static SINGLE: Planner<f32> = LazyLock::new(|| Mutex::new((FftPlanner::new(), 0, 0)));
    static DOUBLE: Planner<f64> = LazyLock::new(|| Mutex::new((FftPlanner::new(), 0, 0)));
    let host = |args: &mut HostArgs<'_>| {
        if args.value::<u8>() == 1 { on_host(args, &SINGLE) } else { on_host(args, &DOUBLE) }
    };
    let load = async { shard.device().load(&Kernel::new("fft", "", host)).await.map(Rustfft) };
    let Rustfft(kernel) = shard.kernel(load).await?;
    let args = args![
        u8::from(transform.dtype == DType::C64),
        from,
        Arg::overwrite(to),
        transform.len as u64,
        transform.inner as u64,
        u8::from(transform.is_inverse)
    ];
    // SAFETY: only the host function runs, which checks all that it does.
    unsafe { shard.queue.launch(&kernel, Grid::covering(1, 1), args) }?.check()
}

fn plan<T: FftNum>(planner: &Planner<T>, len: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
    let (planner, last, changes) = &mut *planner.lock();
    *changes += usize::from(std::mem::replace(last, len) != len);
    if *changes > MAX_PLANS {
        *planner = FftPlanner::new();
        *changes = 0;
    }
    planner.plan_fft(len, direction)
}

fn on_host<T: FftNum + Pod>(args: &mut HostArgs<'_>, planner: &Planner<T>) {
    let from = args.read::<Complex<T>>();
    let to = args.write::<Complex<T>>();
    let [len, inner] = [(); 2].map(|()| args.value::<u64>() as usize);
    let plan = plan(
        planner,
        len,
        if args.value::<u8>() == 1 { FftDirection::Inverse } else { FftDirection::Forward },
    );
    let run = TASK.next_multiple_of(len * inner);
    map_parallel(to.chunks_mut(run).zip(from.chunks(run)), |(to, from)| {
        if inner == 1 {
            to.copy_from_slice(from);
            return plan.process(to);
        }
        let mut turned = to.to_vec();
        for (to, (from, turned)) in
            to.chunks_mut(len * inner).zip(from.chunks(len * inner).zip(turned.chunks_mut(len * inner)))
        {
            turn(from, turned, [len, inner], &|band| plan.process(band));
            turn(turned, to, [inner, len], &|_| ());
        }
    });
}

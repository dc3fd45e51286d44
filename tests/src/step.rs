//! A kernel and some data for tests of ordering.

use std::time::Duration;

use wakeline::ir::{Access, Builder, Expr, Op, Program, Scalar};
use wakeline::{
    Buffer, Completion, Device, Dialect, Gate, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View,
    ViewMut, args,
};

/// y = 3y + x + k, wrapping. No two different orders of it give the same result.
#[derive(Debug)]
pub struct Step(LoadedKernel);

impl Step {
    /// Its kernel.
    pub fn kernel() -> Kernel {
        const SOURCE: &str = "
            KERNEL void mix_in(IN(u32, x), OUT(u32, y), u32 k, u32 delay, u64 n) {
                BIND(x);
                BIND(y);
                // A xorshift never comes to 0, but the compiler cannot know that.
                u32 state = 1;
                for (u32 turn = 0; turn < delay; turn++) {
                    state ^= state << 13;
                    state ^= state >> 17;
                    state ^= state << 5;
                }
                if (GLOBAL_ID < n && state != 0) y[GLOBAL_ID] = 3 * y[GLOBAL_ID] + x[GLOBAL_ID] + k;
            }";
        Kernel::new("mix_in", SOURCE, |args: &mut HostArgs<'_>| {
            let (x, y, k) = (args.read(), args.write(), args.value());
            if args.value::<u32>() > 0 {
                std::thread::sleep(Duration::from_millis(10));
            }
            Self::on_host(x, y, k);
        })
    }

    /// The same kernel for a backend that runs no C.
    fn program() -> Program {
        // lavapipe ends a loop after 65,535 rounds.
        const TURNS_A_ROUND: u32 = 4;
        let mut builder = Builder::new("mix_in");
        let x = builder.buffer("x", Scalar::U32, Access::Read);
        let y = builder.buffer("y", Scalar::U32, Access::Write);
        let [k, delay] = ["k", "delay"].map(|name| builder.value(name, Scalar::U32));
        let n = builder.value("n", Scalar::U64);
        let state = builder.variable("state", 1u32.into());
        let state = builder.place(state);
        builder.for_range("round", 0u32.into(), delay / TURNS_A_ROUND.into(), |builder, _| {
            for _ in 0..TURNS_A_ROUND {
                for (shift, distance) in [(Op::Shl, 13u32), (Op::Shr, 17), (Op::Shl, 5)] {
                    let shifted = Expr::op(shift, [state.clone().load(), distance.into()]);
                    builder.store(state.clone(), state.clone().load() ^ shifted);
                }
            }
        });
        let id = Expr::global_id(0);
        let is_live = Expr::op(Op::Ne, [state.load(), 0u32.into()]);
        builder.when(Expr::op(Op::Lt, [id.clone(), n]) & is_live, |builder| {
            let [x, y] = [x, y].map(|buffer| builder.element(buffer, id.clone()));
            builder.store(y.clone(), Expr::from(3u32) * y.load() + x.load() + k);
        });
        builder.finish().expect("it is well typed")
    }

    /// Loads it on a device.
    pub async fn load(device: &Device) -> Result<Self> {
        let runs_c = device.info().capabilities.dialect != Dialect::Typed;
        let kernel = if runs_c { Self::kernel() } else { Kernel::from_program(Self::program()) };
        device.load(&kernel).await.map(Self)
    }

    /// What it computes.
    pub fn on_host(x: &[u32], y: &mut [u32], k: u32) {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = y.wrapping_mul(3).wrapping_add(*x).wrapping_add(k));
    }

    /// Submits it, for as many elements as both buffers have.
    pub fn apply<'a>(
        &self,
        queue: &Queue,
        x: impl Into<View<'a, u32>>,
        y: impl Into<ViewMut<'a, u32>>,
        k: u32,
    ) -> Result<Completion> {
        self.launch(queue, x.into(), y.into(), k, 0)
    }

    /// The same, but it idles for some milliseconds before it touches the buffers, so that work that fails to wait for it
    /// gets there first. They should be short.
    pub fn apply_slowly<'a>(
        &self,
        queue: &Queue,
        x: impl Into<View<'a, u32>>,
        y: impl Into<ViewMut<'a, u32>>,
        k: u32,
    ) -> Result<Completion> {
        self.launch(queue, x.into(), y.into(), k, 200_000)
    }

    fn launch(
        &self,
        queue: &Queue,
        x: View<'_, u32>,
        y: ViewMut<'_, u32>,
        k: u32,
        delay: u32,
    ) -> Result<Completion> {
        let n = x.len().min(y.len());
        // SAFETY: the arguments match, and `n` is within both buffers.
        unsafe { queue.launch(&self.0, Grid::covering(n, 64), args![x, y, k, delay, n as u64]) }
    }
}

/// Values that vary by position and by `salt`.
pub fn pattern(len: usize, salt: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 31 + salt * 1009 + 7) as u32).collect()
}

/// Downloads a buffer.
pub async fn read(queue: &Queue, buffer: &Buffer<u32>) -> Result<Vec<u32>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

/// A CUDA kernel that does nothing for 8 s. It takes one buffer of `u32`, so that other work can be made to follow it.
pub fn idle_kernel() -> wakeline::Kernel {
    const SOURCE: &str = r#"
        KERNEL void idle(OUT(u32, x)) {
            u64 start, now;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
            do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 8000000000);
        }"#;
    wakeline::Kernel::new("idle", SOURCE, |_| ())
}

/// A queue that does nothing until its gate opens.
pub fn held_queue(device: &Device) -> Result<(Queue, Gate)> {
    let (queue, gate) = (device.queue()?, Gate::new());
    queue.follow(&gate.event())?;
    Ok((queue, gate))
}

/// The message of a call that must have failed.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it should have been refused").to_string()
}

//! A sweep on the host: halves across threads, and neighbouring elements across a vector's lanes.
//!
//! On one core, a CG iteration on `stencil7:100` in `f64` took 14 ms, and 21 ms with the generated function.

use std::array::from_fn;

use wakeline_core::HostArgs;

use super::sweep::INPUTS;
use super::{RUNNING, State, SweepBody, factors};
use crate::Scalar;
use crate::host::{input, join, output};

const LANES: usize = 4;
/// Enough elements to outweigh handing them to another thread.
const GRAIN: usize = 1 << 15;

struct Vectors<'a, T, const I: usize, const O: usize> {
    inputs: [&'a [T]; I],
    outputs: [&'a mut [T]; O],
    len: usize,
}

/// Does the work of all groups as that of one.
pub(super) fn run<T: Scalar, B: SweepBody<T, I, O, S>, const I: usize, const O: usize, const S: usize>(
    args: &mut HostArgs<'_>,
) {
    let state = &args.read::<State>()[0];
    let s = factors(state, args.value());
    let len = args.value::<u64>() as usize;
    let partials = output::<f64>(args);
    let inputs: [_; INPUTS] = from_fn(|_| input(args));
    let len = if state.status == RUNNING { len } else { 0 };
    let vectors = Vectors { inputs: from_fn(|k| inputs[k]), outputs: from_fn(|_| output(args)), len };
    partials[..S].copy_from_slice(&vectors.run(&move |inputs, old| B::apply(s, inputs, old)));
}

impl<T: Scalar, const I: usize, const O: usize> Vectors<'_, T, I, O> {
    fn run<const S: usize>(
        mut self,
        body: &(impl Fn([T; I], [T; O]) -> ([T; O], [f64; S]) + Sync),
    ) -> [f64; S] {
        if self.len > GRAIN {
            let half = (self.len / 2).next_multiple_of(16);
            let inputs = from_fn(|k| self.inputs[k].split_off(..half).unwrap_or_default());
            let outputs = from_fn(|k| self.outputs[k].split_off_mut(..half).unwrap_or_default());
            self.len -= half;
            let (early, late) = join(|| Vectors { inputs, outputs, len: half }.run(body), || self.run(body));
            return from_fn(|k| early[k] + late[k]);
        }
        let mut sums = [[0.0; LANES]; S];
        let whole = self.len / LANES * LANES;
        (0..whole).step_by(LANES).for_each(|at| self.block::<LANES, S>(at, &mut sums, body));
        (whole..self.len).for_each(|at| self.block::<1, S>(at, &mut sums, body));
        sums.map(|lanes| lanes.iter().sum())
    }

    /// Works on copies, so that the compiler sees that the vectors do not overlap.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "these loops are unrolled at any level of optimization")]
    fn block<const N: usize, const S: usize>(
        &mut self,
        at: usize,
        sums: &mut [[f64; LANES]; S],
        body: &impl Fn([T; I], [T; O]) -> ([T; O], [f64; S]),
    ) {
        let mut inputs = [[T::ONE; I]; N];
        let mut outputs = [[T::ZERO; O]; N];
        for k in 0..I {
            if let Some(block) = self.inputs[k].get(at..at + N) {
                (0..N).for_each(|lane| inputs[lane][k] = block[lane]);
            }
        }
        for k in 0..O {
            let block = &self.outputs[k][at..at + N];
            (0..N).for_each(|lane| outputs[lane][k] = block[lane]);
        }
        for lane in 0..N {
            let (new, terms) = body(inputs[lane], outputs[lane]);
            outputs[lane] = new;
            (0..S).for_each(|k| sums[k][lane] += terms[k]);
        }
        for k in 0..O {
            let block = &mut self.outputs[k][at..at + N];
            (0..N).for_each(|lane| block[lane] = outputs[lane][k]);
        }
    }
}

//! A sweep on the host: halves across threads, and neighbouring elements across a vector's lanes.

use std::array::from_fn;

use wakeline_core::HostArgs;

use super::{RUNNING, State};
use crate::Scalar;
use crate::threads::join;

const LANES: usize = 4;
/// Enough elements to outweigh handing them to another thread.
const GRAIN: usize = 1 << 15;

/// The vectors of one launch, which has `S` sums.
pub(crate) struct Pass<'a, T, const I: usize, const O: usize, const S: usize> {
    partials: &'a mut [f64],
    vectors: Vectors<'a, T, I, O>,
}

struct Vectors<'a, T, const I: usize, const O: usize> {
    inputs: [&'a [T]; I],
    outputs: [&'a mut [T]; O],
    len: usize,
}

impl<'a, T: Scalar, const I: usize, const O: usize, const S: usize> Pass<'a, T, I, O, S> {
    /// Takes the arguments of `sweep.cl`.
    pub(crate) fn take(args: &mut HostArgs<'a>) -> (&'a State, [T; 2], Self) {
        let (state, values, partials) =
            (&args.read::<State>()[0], from_fn(|_| T::from_f64(args.value())), args.write());
        let (inputs, outputs, len) =
            (from_fn(|_| args.read()), from_fn(|_| args.write()), args.value::<u64>() as usize);
        (
            state,
            values,
            Self {
                partials,
                vectors: Vectors { inputs, outputs, len: if state.status == RUNNING { len } else { 0 } },
            },
        )
    }

    /// `body` takes one element of each vector and the sums so far, and gives the outputs and the new sums.
    pub(crate) fn run(self, body: impl Fn([T; I], [T; O], [f64; S]) -> ([T; O], [f64; S]) + Sync) {
        self.partials[..S].copy_from_slice(&self.vectors.run(&body));
    }
}

impl<T: Scalar, const I: usize, const O: usize> Vectors<'_, T, I, O> {
    fn run<const S: usize>(
        mut self,
        body: &(impl Fn([T; I], [T; O], [f64; S]) -> ([T; O], [f64; S]) + Sync),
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
        body: &impl Fn([T; I], [T; O], [f64; S]) -> ([T; O], [f64; S]),
    ) {
        let (mut inputs, mut outputs) = ([[T::ONE; I]; N], [[T::ZERO; O]; N]);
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
            let mut own = [0.0; S];
            (0..S).for_each(|k| own[k] = sums[k][lane]);
            (outputs[lane], own) = body(inputs[lane], outputs[lane], own);
            (0..S).for_each(|k| sums[k][lane] = own[k]);
        }
        for k in 0..O {
            let block = &mut self.outputs[k][at..at + N];
            (0..N).for_each(|lane| block[lane] = outputs[lane][k]);
        }
    }
}

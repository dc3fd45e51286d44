//! A pass over vectors, element by element, which may also sum.

use std::array::from_fn;

use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::{Group, Relaxed, helper, kernel};
use wakeline_core::{Buffer, Device, Kernel, Output, Queue, Result, View, ViewMut};

use super::{Factors, RUNNING, State, factors, sweep_host};
use crate::guarded::store_if;
use crate::reducer::{self, GROUP, Reducer, merge};
use crate::{Scalar, ensure};

/// The elements of each vector that a lane has in flight.
const STEPS: usize = 4;
/// The most inputs, outputs and sums of one sweep.
pub(super) const INPUTS: usize = 4;
const OUTPUTS: usize = 9;
pub(crate) const SUMS: usize = 3;

/// What a sweep does to one element of each of `I` inputs and `O` outputs.
#[helper]
pub(crate) trait SweepBody<T: Scalar, const I: usize, const O: usize, const S: usize>:
    'static
{
    /// Gives the outputs' new values, and a term for each of `S` sums. A device loads only those old values that are used.
    fn apply(s: Factors<T>, inputs: [T; I], old: [T; O]) -> ([T; O], [f64; S]);
}

pub(crate) type Sweep<T, B, const I: usize, const O: usize, const S: usize> = sweep<T, B, I, O, S>;

/// A group takes `STEPS` × `GROUP` consecutive elements, loads them all before it uses any, and leaves one partial result for each
/// sum. The first `I` of the `x` are the inputs, and the first `O` of the `y` the outputs.
///
/// # Safety
///
/// Each output has `len` elements, and so has each input that is not empty.
#[kernel(no_host)]
#[rustfmt::skip]
pub(crate) unsafe fn sweep<T: Scalar, B: SweepBody<T, I, O, S>, const I: usize, const O: usize, const S: usize>(
    group: Group<GROUP>, state: &State, given: [T; 2], len: usize, partials: &[Relaxed<f64>],
    x0: &[T], x1: &[T], x2: &[T], x3: &[T],
    y0: &[Relaxed<T>], y1: &[Relaxed<T>], y2: &[Relaxed<T>], y3: &[Relaxed<T>], y4: &[Relaxed<T>],
    y5: &[Relaxed<T>], y6: &[Relaxed<T>], y7: &[Relaxed<T>], y8: &[Relaxed<T>],
) {
    let s = factors(state, given);
    let end = if state.status == RUNNING { len } else { 0 };
    // SAFETY: vectors are used only below `len`, and inputs only if they are not empty.
    let shares = group.each(|lane| unsafe {
        let first = group.index() * STEPS * GROUP + lane.index();
        let mut inputs = [[T::ZERO; I]; STEPS];
        let mut old = [[T::ZERO; O]; STEPS];
        for step in 0..STEPS {
            let at = first + step * GROUP;
            if at < end {
                inputs[step] = fit([read(x0, at), read(x1, at), read(x2, at), read(x3, at)]);
                old[step] = fit([
                    load(O > 0, y0, at), load(O > 1, y1, at), load(O > 2, y2, at),
                    load(O > 3, y3, at), load(O > 4, y4, at), load(O > 5, y5, at),
                    load(O > 6, y6, at), load(O > 7, y7, at), load(O > 8, y8, at),
                ]);
            }
        }
        let mut sums = [0.0; S];
        for step in 0..STEPS {
            let at = first + step * GROUP;
            if at < end {
                let (new, terms) = B::apply(s, inputs[step], old[step]);
                let new: [T; OUTPUTS] = fit(new);
                store(O > 0, y0, at, new[0]); store(O > 1, y1, at, new[1]); store(O > 2, y2, at, new[2]);
                store(O > 3, y3, at, new[3]); store(O > 4, y4, at, new[4]); store(O > 5, y5, at, new[5]);
                store(O > 6, y6, at, new[6]); store(O > 7, y7, at, new[7]); store(O > 8, y8, at, new[8]);
                sums = merge(false, sums, terms);
            }
        }
        sums
    });
    if S > 0 {
        let sums = group.reduce(&shares, |left, right| merge(false, left, right));
        group.each(|lane| {
            for k in 0..S {
                store_if(lane.index() == 0, partials, k * group.count() + group.index(), sums[k]);
            }
        });
    }
}

#[helper]
unsafe fn read<T: Scalar>(x: &[T], at: usize) -> T {
    // SAFETY: the caller vouches for the index.
    if x.is_empty() { T::ONE } else { unsafe { *x.get_unchecked(at) } }
}

#[helper]
unsafe fn load<T: Scalar>(is_used: bool, y: &[Relaxed<T>], at: usize) -> T {
    // SAFETY: the caller vouches for the index.
    if is_used { unsafe { y.get_unchecked(at) }.load() } else { T::ZERO }
}

#[helper]
unsafe fn store<T: Scalar>(is_used: bool, y: &[Relaxed<T>], at: usize, value: T) {
    if is_used {
        // SAFETY: the caller vouches for the index.
        unsafe { y.get_unchecked(at) }.store(value);
    }
}

/// Cuts an array short, or fills it up with zeros.
#[helper]
fn fit<T: Scalar, const FROM: usize, const TO: usize>(values: [T; FROM]) -> [T; TO] {
    let mut fitted = [T::ZERO; TO];
    for k in 0..FROM.min(TO) {
        fitted[k] = values[k];
    }
    fitted
}

impl<T: Scalar, B: SweepBody<T, I, O, S>, const I: usize, const O: usize, const S: usize>
    Sweep<T, B, I, O, S>
{
    fn tune(kernel: Kernel, name: &'static str) -> Kernel {
        const { assert!(I <= INPUTS && O <= OUTPUTS && S <= SUMS) };
        kernel.named(name).host(sweep_host::run::<T, B, I, O, S>)
    }

    pub(crate) fn named_definition(name: &'static str) -> Result<Kernel> {
        Ok(Self::tune(Self::definition()?, name))
    }

    pub(crate) async fn load_named(device: &Device, name: &'static str) -> Result<Self> {
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        unsafe { Self::load_tuned(device, |kernel| Self::tune(kernel, name)) }.await
    }
}

/// Launches sweeps over vectors of one length.
#[derive(Debug)]
pub(crate) struct Sweeper<T: Scalar> {
    len: usize,
    pub(crate) groups: usize,
    pub(crate) state: Buffer<State>,
    /// For each sum of the last sweep that had any, one from each group.
    pub(crate) partials: Buffer<f64>,
    /// Empty buffers, for the parameters that a sweep does not use.
    no_partials: Buffer<f64>,
    no_input: Buffer<T>,
    no_outputs: Vec<Buffer<T>>,
}

impl<T: Scalar> Sweeper<T> {
    pub(crate) fn new(device: &Device, len: usize) -> Result<Self> {
        Self::with_groups(device, len, Self::groups_for(device, len))
    }

    pub(crate) fn groups_for(device: &Device, len: usize) -> usize {
        reducer::groups(device, len, GROUP * STEPS)
    }

    /// `groups` are those for at least `len` elements. Any that have no elements leave zeros.
    pub(crate) fn with_groups(device: &Device, len: usize, groups: usize) -> Result<Self> {
        reducer::check_fp64(device)?;
        Ok(Self {
            len,
            groups,
            state: device.alloc(1)?,
            partials: device.alloc(SUMS * groups)?,
            no_partials: device.alloc(0)?,
            no_input: device.alloc(0)?,
            no_outputs: (0..OUTPUTS).map(|_| device.alloc(0)).collect::<Result<_>>()?,
        })
    }

    /// Waits for the `S` sums of the last sweep, over all ranks. It is a collective.
    pub(crate) async fn sums<const S: usize>(&self, queue: &Queue, reducer: &Reducer) -> Result<[f64; S]> {
        let mut sums = queue.alloc(S)?;
        reducer.total(queue, ReduceOp::Sum, self.partials.slice(..S * self.groups)?, (&mut sums).into())?;
        let sums = queue.download(&sums)?.await?;
        Ok(from_fn(|k| sums[k]))
    }

    /// Submits a sweep. An input that is empty counts as all ones. It `overwrites` its outputs if it uses none of their old values,
    /// and the state cannot have stopped.
    #[rustfmt::skip]
    pub(crate) fn run<B: SweepBody<T, I, O, S>, const I: usize, const O: usize, const S: usize>(
        &mut self,
        queue: &Queue,
        sweep: &Sweep<T, B, I, O, S>,
        inputs: [View<'_, T>; I],
        mut outputs: [ViewMut<'_, T>; O],
        given: [f64; 2],
        overwrites: bool,
    ) -> Result<()> {
        let Self { len, groups, state, partials, no_partials, no_input, no_outputs } = self;
        for found in
            inputs.iter().map(View::len).filter(|&found| found > 0).chain(outputs.iter().map(ViewMut::len))
        {
            ensure!(found == *len, "a vector has {found} elements, but this rank owns {len} rows");
        }
        let partials = if S > 0 { partials.into() } else { Output::overwrite(no_partials) };
        let [x0, x1, x2, x3] = from_fn(|k| inputs.get(k).copied().unwrap_or((&*no_input).into()));
        let used = outputs.iter_mut().map(|y| if overwrites { Output::overwrite(y) } else { y.into() });
        let mut all = used.chain(no_outputs.iter_mut().map(Output::overwrite));
        let [y0, y1, y2, y3, y4, y5, y6, y7, y8] =
            from_fn(|_| all.next().expect("there are enough empty ones"));
        let given = given.map(T::from_f64);
        // SAFETY: the lengths have been checked.
        unsafe { sweep.launch(queue, *groups, state, given, *len, partials, x0, x1, x2, x3, y0, y1, y2, y3, y4, y5, y6, y7, y8) }?;
        Ok(())
    }
}

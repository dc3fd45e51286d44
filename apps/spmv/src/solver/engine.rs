//! What a method is written with.

use std::sync::Arc;

use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::row_scales::LazyKernels;
use crate::fused::{Factors, State, Step, StepBody, Sweeper, kernels};
use crate::reducer::Reducer;
use crate::scalar::term;
use crate::{Operator, Preconditioner, Scalar};

/// Submits a sweep: `pass!(engine, sweep: inputs => outputs)`, where each is a reference to a buffer or a view.
macro_rules! pass {
    ($engine:ident, $sweep:expr; $($input:expr),* => $($output:expr),*) => {
        $engine.sweeper.run($engine.queue, &$sweep, [$((&*$input).into()),*], [$((&mut *$output).into()),*], [0.0; 2], false)?
    };
}
pub(super) use pass;

#[helper]
fn take_residual<T: Scalar>(s: Factors<T>, [b, ax, w]: [T; 3], _: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([w * (b - ax) * s.inverse_scale], [])
}

#[helper]
fn multiply<T: Scalar>(_: Factors<T>, [d, r]: [T; 2], _: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([d * r], [])
}

#[helper]
fn dots<T: Scalar>(_: Factors<T>, [u, v]: [T; 2], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], [term(u, u), term(u, v)])
}

kernels! { sweeps: take_residual<3, 1, 0>, multiply<2, 1, 0>, dots<2, 0, 2>; }

/// The vectors that every method has.
pub(super) struct Vectors<'a, T: Scalar> {
    pub(super) x: ViewMut<'a, T>,
    /// The residual over the scale.
    pub(super) r: Buffer<T>,
    /// Scratch.
    pub(super) t: Buffer<T>,
    /// The preconditioner if that is a diagonal, and else empty.
    pub(super) d: Buffer<T>,
}

/// The diagonal W under which a method measures its residual, once the plain norm has proved blind to some rows.
pub(super) struct Weights<T: Scalar> {
    pub(super) values: Buffer<T>,
    pub(super) inverses: Buffer<T>,
}

/// One Krylov method. Each call only submits work.
///
/// One that [needs symmetry](crate::Method::needs_symmetry) must apply the [weights](Engine::weights) in its norms itself. Any other
/// works on WAx = Wb, with MW⁻¹ to precondition it.
pub(super) trait Iteration<T: Scalar>: Send {
    /// Begins from the residual, with all its scalars zero.
    fn start(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()>;

    /// Whether [`start`](Self::start) leaves its work to a first iteration, which does not count as one.
    fn starts_by_iterating(&self, _e: &Engine<'_, T>) -> bool {
        false
    }

    /// One iteration. It submits the same each time.
    fn iterate(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()>;

    /// The number of iterations after which it must be [renewed](Self::renew), if there is one.
    fn period(&self) -> Option<u64> {
        None
    }

    /// Follows each period.
    fn renew(&mut self, _e: &mut Engine<'_, T>, _v: &mut Vectors<'_, T>) -> Result<()> {
        Ok(())
    }

    /// Brings `x` up to date, given the state that it ended in. The status on the device is running again, and may be set to a better reason.
    fn finish(&mut self, _end: &State, _e: &mut Engine<'_, T>, _v: &mut Vectors<'_, T>) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Engine<'a, T: Scalar> {
    pub(super) queue: &'a Queue,
    pub(super) reducer: &'a Reducer,
    pub(super) common: &'a Kernels<T>,
    pub(super) row_scale_kernels: &'a LazyKernels<T>,
    pub(super) a: &'a mut dyn Operator<T>,
    /// `None` if there is none, or if it is a diagonal, which sweeps apply as they go.
    pub(super) m: Option<&'a mut dyn Preconditioner<T>>,
    pub(super) b: View<'a, T>,
    pub(super) sweeper: Sweeper<T>,
    /// `None` if every rank has as many partial results, and they are few. The ranks then add those up element by element, which spares
    /// each a kernel for each step.
    pub(super) totals: Option<Buffer<f64>>,
    /// Empty, which a sweep takes for ones.
    pub(super) ones: Buffer<T>,
    pub(super) weights: Option<Arc<Weights<T>>>,
    /// Scratch, which is there just when products, residuals and the preconditioner are those of WAx = Wb.
    pub(super) unscaled: Option<Buffer<T>>,
}

impl<T: Scalar> Engine<'_, T> {
    pub(super) fn set_state(&mut self, state: State) -> Result<()> {
        self.queue.upload(vec![state], &mut self.sweeper.state).map(drop)
    }

    /// y = Ax, with the rows as they are.
    pub(super) fn product(&mut self, x: &Buffer<T>, y: &mut Buffer<T>) -> Result<()> {
        self.a.apply(self.queue, x.into(), y.into())
    }

    /// From here on, the method works on WAx = Wb with these weights. `d` is the diagonal preconditioner, if there is one.
    pub(super) fn scale_rows(&mut self, weights: Weights<T>, d: &mut Buffer<T>) -> Result<()> {
        let mut scratch = self.queue.device().alloc(self.b.len())?;
        if !d.is_empty() {
            if let Some(earlier) = self.weights.take() {
                self.multiply((&earlier.values).into(), (&*d).into(), &mut scratch)?;
                std::mem::swap(d, &mut scratch);
            }
            self.multiply((&weights.inverses).into(), (&*d).into(), &mut scratch)?;
            std::mem::swap(d, &mut scratch);
        }
        self.weights = Some(weights.into());
        self.unscaled = Some(scratch);
        Ok(())
    }

    /// y = WAx if the rows are scaled, and else Ax.
    pub(super) fn scaled_product(&mut self, x: &Buffer<T>, y: &mut Buffer<T>) -> Result<()> {
        let (Some(weights), Some(unscaled)) = (&self.weights, &mut self.unscaled) else {
            return self.product(x, y);
        };
        self.a.apply(self.queue, x.into(), unscaled.into())?;
        pass!(self, self.common.multiply; &weights.values, unscaled => y);
        Ok(())
    }

    /// The product of two vectors, element by element.
    pub(super) fn multiply(&mut self, u: View<'_, T>, v: View<'_, T>, product: &mut Buffer<T>) -> Result<()> {
        self.sweeper.run(self.queue, &self.common.multiply, [u, v], [product.into()], [0.0; 2], false)
    }

    /// z = Mr, unless sweeps do that. It says whether it has.
    pub(super) fn precondition_if_general(&mut self, r: &Buffer<T>, z: &mut Buffer<T>) -> Result<bool> {
        let Some(m) = &mut self.m else { return Ok(false) };
        if let (Some(weights), Some(unscaled)) = (&self.weights, &mut self.unscaled) {
            pass!(self, self.common.multiply; &weights.inverses, r => unscaled);
            m.apply(self.queue, self.a, (&*unscaled).into(), z.into())?;
        } else {
            m.apply(self.queue, self.a, r.into(), z.into())?;
        }
        Ok(true)
    }

    /// z = Mr in any case.
    pub(super) fn precondition(&mut self, d: &Buffer<T>, r: &Buffer<T>, z: &mut Buffer<T>) -> Result<()> {
        if !self.precondition_if_general(r, z)? {
            pass!(self, self.common.multiply; d, r => z);
        }
        Ok(())
    }

    /// Sets `r` to b − Ax over the scale, while `t` has the product.
    pub(super) fn take_residual(&mut self, v: &mut Vectors<'_, T>) -> Result<()> {
        let inputs = [self.b, (&v.t).into(), (&self.ones).into()];
        self.sweeper.run(self.queue, &self.common.take_residual, inputs, [(&mut v.r).into()], [0.0; 2], false)
    }

    /// The same for the system that the method works on, whose rows may be scaled.
    pub(super) fn take_methods_residual(&mut self, v: &mut Vectors<'_, T>) -> Result<()> {
        let (Some(weights), Some(_)) = (&self.weights, &self.unscaled) else {
            return self.take_residual(v);
        };
        let inputs = [self.b, (&v.t).into(), (&weights.values).into()];
        self.sweeper.run(self.queue, &self.common.take_residual, inputs, [(&mut v.r).into()], [0.0; 2], false)
    }

    /// Sums u·u and u·v for the next step.
    pub(super) fn dots(&mut self, u: &Buffer<T>, v: &Buffer<T>) -> Result<()> {
        pass!(self, self.common.dots; u, v =>);
        Ok(())
    }

    /// Runs a step on the sums of the last sweep, and uses them up.
    pub(super) fn step<const S: usize>(&mut self, step: &Step<impl StepBody<S>, S>) -> Result<()> {
        self.step_after(step, |_| Ok(()))
    }

    /// The same, with other work to do while the ranks reduce. That must not sum.
    pub(super) fn step_after<const S: usize>(
        &mut self,
        step: &Step<impl StepBody<S>, S>,
        meanwhile: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let len = S * self.sweeper.groups;
        let Self { queue, reducer, sweeper: Sweeper { partials, .. }, totals, .. } = self;
        if let Some(totals) = totals {
            reducer.total(queue, ReduceOp::Sum, partials.slice(..len)?, totals.slice_mut(..S)?)?;
        } else if reducer.comm.size() > 1 {
            reducer.allreduce(ReduceOp::Sum, partials.slice_mut(..len)?)?;
        }
        meanwhile(self)?;
        let sums =
            self.totals.as_ref().map_or(self.sweeper.partials.slice(..len), |totals| totals.slice(..S))?;
        step.launch(self.queue, sums, &mut self.sweeper.state).map(drop)
    }
}

/// The weights of an engine's rows, which are ones until it has been given others.
macro_rules! weights {
    ($engine:ident) => {
        $engine.weights.as_ref().map_or(&$engine.ones, |weights| &weights.values)
    };
}
pub(super) use weights;

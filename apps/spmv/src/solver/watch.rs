//! The host's part in a run of iterations. It keeps ahead of the device, and reads the state as it was a few iterations ago.

use std::ops::ControlFlow;

use wakeline_core::Result;

use super::Stop;
use super::engine::{Engine, Iteration, Vectors};
use super::replays::Replays;
use super::symmetry::is_unsymmetric;
use crate::Scalar;
use crate::fused::{HISTORY, RUNNING, State};
use crate::vector::space::Space;

/// If a method that needs symmetry gains less than a factor of ten in this many iterations, and in the later half of its run, the matrix
/// is tested for it, once. CG often converges on a matrix that is nearly symmetric, and is left to do so.
const SYMMETRY_PATIENCE: u64 = 200;

/// Gets each iteration's number, from 1, and its relative residual.
pub(super) type Callback<'a> = dyn FnMut(u64, f64) -> ControlFlow<()> + Send + 'a;

pub(super) struct Watch<'a> {
    pub(super) every: u64,
    pub(super) replays: Replays<'a>,
    pub(super) callback: Option<&'a mut Callback<'a>>,
    /// Whether any rank has one, so that all must ask what it said.
    pub(super) has_callbacks: bool,
    pub(super) needs_symmetry: bool,
    /// As in [`Options`](super::Options).
    pub(super) patience: Option<u64>,
    /// Why the host has ended the solve, if it has.
    pub(super) stop: Option<Stop>,
    pub(super) norm_of_b: f64,
    pub(super) history: Vec<f64>,
}

impl Watch<'_> {
    /// Runs a method from `first`, which is on the device, until it stops, and returns its last state. `x` is then up to date.
    pub(super) async fn run<T: Scalar>(
        &mut self,
        first: &State,
        method: &mut dyn Iteration<T>,
        space: &Space<T>,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
    ) -> Result<State> {
        let queue = e.queue;
        let mut on_its_way = None;
        method.start(e, v)?;
        if method.starts_by_iterating(e) {
            self.replays.advance(1, || method.iterate(e, v)).await?;
        }
        let limit = first.limit - first.iteration;
        let period = method.period().unwrap_or(u64::MAX);
        let mut count = 0;
        let mut is_symmetry_open = self.needs_symmetry;
        let mut least = LeastResiduals::default();
        while count < limit {
            // As many as come before the host has anything else to do.
            let max = (self.every - count % self.every).min(period - count % period).min(limit - count);
            count += self.replays.advance(max, || method.iterate(e, v)).await?;
            if count.is_multiple_of(period) {
                method.renew(e, v)?;
            }
            if count.is_multiple_of(self.every)
                && let Some(earlier) = on_its_way.replace(queue.download(&e.sweeper.state)?)
            {
                let mut goes_on = self.look(&earlier.await?[0], e).await?;
                least.extend_to(&self.history[first.iteration as usize..]);
                if goes_on && self.patience.is_some_and(|patience| least.has_stalled(patience)) {
                    self.stop = Some(Stop::Stalled);
                    goes_on = false;
                }
                let half = (self.history.len() as u64 - first.iteration) / 2;
                if goes_on && is_symmetry_open && least.has_stalled(half.max(SYMMETRY_PATIENCE)) {
                    is_symmetry_open = false;
                    if is_unsymmetric(space, e, &v.r).await? {
                        self.stop = Some(Stop::NotSymmetric);
                        goes_on = false;
                    }
                }
                if !goes_on {
                    break;
                }
            }
        }
        if let Some(earlier) = on_its_way {
            self.look(&earlier.await?[0], e).await?;
        }
        let end = queue.download(&e.sweeper.state)?.await?[0];
        self.look(&end, e).await?;

        e.set_state(State { status: RUNNING, ..end })?;
        method.finish(&end, e, v)?;
        let status = queue.download(&e.sweeper.state)?.await?[0].status;
        Ok(if status == RUNNING { end } else { State { status, ..end } })
    }

    /// Runs a method from its iteration 0 until the device stops it, and leaves no trace in the history or with a callback.
    pub(super) async fn run_unseen<T: Scalar>(
        &mut self,
        first: &State,
        method: &mut dyn Iteration<T>,
        space: &Space<T>,
        e: &mut Engine<'_, T>,
        v: &mut Vectors<'_, T>,
    ) -> Result<()> {
        let mut unseen = Watch {
            replays: std::mem::replace(&mut self.replays, Replays::new(None)),
            callback: None,
            has_callbacks: false,
            needs_symmetry: false,
            patience: None,
            stop: None,
            history: vec![1.0],
            ..*self
        };
        let outcome = unseen.run(first, method, space, e, v).await;
        self.replays = unseen.replays;
        outcome.map(drop)
    }

    /// Takes the residuals that are new, and says whether to go on. All ranks see the same.
    async fn look<T: Scalar>(&mut self, state: &State, e: &mut Engine<'_, T>) -> Result<bool> {
        let mut stops = false;
        for iteration in self.history.len() as u64..=state.iteration {
            let residual = state.history[(iteration - 1) as usize % HISTORY] * (state.scale / self.norm_of_b);
            self.history.push(residual);
            stops |= self.callback.as_mut().is_some_and(|callback| callback(iteration, residual).is_break());
        }
        let comm = &e.reducer.comm;
        if self.has_callbacks && comm.size() > 1 {
            stops = comm.allgather_value(u8::from(stops)).await?.contains(&1);
        }
        if stops {
            self.stop = Some(Stop::Callback);
        }
        Ok(state.status == RUNNING && self.stop.is_none())
    }
}

/// For each iteration of a run, the least residual until then, since an erratic method's own says little. CG's may rise for long
/// above that of the guess, so the least is taken from the highest on.
#[derive(Default)]
struct LeastResiduals {
    least: Vec<f64>,
    highest: f64,
}

impl LeastResiduals {
    fn extend_to(&mut self, run: &[f64]) {
        let Self { least, highest } = self;
        for &residual in &run[least.len()..] {
            let earlier = least.last().filter(|_| residual <= *highest);
            least.push(earlier.map_or(residual, |earlier| earlier.min(residual)));
            *highest = highest.max(residual);
        }
    }

    /// Whether the last `patience` iterations have gained less than a factor of ten.
    fn has_stalled(&self, patience: u64) -> bool {
        let Some(before) = self.least.len().checked_sub(patience as usize + 1) else { return false };
        self.least[self.least.len() - 1] > 0.1 * self.least[before]
    }
}

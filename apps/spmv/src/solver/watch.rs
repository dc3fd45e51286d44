//! The host's part in a run of iterations. It keeps ahead of the device, and reads the state as it was a few iterations ago.

use std::ops::ControlFlow;

use wakeline_core::Result;

use super::engine::{Engine, Iteration, Vectors};
use super::replays::Replays;
use crate::Scalar;
use crate::fused::{HISTORY, RUNNING, State};

/// Gets each iteration's number, from 1, and its relative residual.
pub(super) type Callback<'a> = dyn FnMut(u64, f64) -> ControlFlow<()> + Send + 'a;

pub(super) struct Watch<'a> {
    pub(super) every: u64,
    pub(super) replays: Replays<'a>,
    pub(super) callback: Option<&'a mut Callback<'a>>,
    /// Whether any rank has one, so that all must ask what it said.
    pub(super) has_callbacks: bool,
    pub(super) is_stopped: bool,
    pub(super) norm_of_b: f64,
    pub(super) history: Vec<f64>,
}

impl Watch<'_> {
    /// Runs a method from `first`, which is on the device, until it stops, and returns its last state. `x` is then up to date.
    pub(super) async fn run<T: Scalar>(
        &mut self,
        first: &State,
        method: &mut dyn Iteration<T>,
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
        while count < limit {
            // As many as come before the host has anything else to do.
            let max = (self.every - count % self.every).min(period - count % period).min(limit - count);
            count += self.replays.advance(max, || method.iterate(e, v)).await?;
            if count.is_multiple_of(period) {
                method.renew(e, v)?;
            }
            if count.is_multiple_of(self.every)
                && let Some(earlier) = on_its_way.replace(queue.download(&e.sweeper.state)?)
                && !self.look(&earlier.await?[0], e).await?
            {
                break;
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
        self.is_stopped |= stops;
        Ok(state.status == RUNNING && !self.is_stopped)
    }
}

//! Arithmetic on a method's scalars, by one lane.

use wakeline_core::lang::{Group, helper, kernel};
use wakeline_core::{Device, Result};

use super::{RUNNING, State};
use crate::reducer::{GROUP, merge, merge_share};

/// What a step does with the `S` sums of the last sweep.
#[helper]
pub(crate) trait StepBody<const S: usize>: 'static {
    fn apply(s: &mut State, sums: [f64; S]);
}

pub(crate) type Step<B, const S: usize> = step<B, S>;

/// One group adds up each sum's run of `partials`, and its first lane runs the body.
#[kernel]
pub(crate) fn step<B: StepBody<S>, const S: usize>(
    group: Group<GROUP>,
    partials: &[f64],
    #[chunk(1)] state: &mut [State],
) {
    let shares = group.each(|lane| merge_share::<S>(lane, false, partials));
    let sums = group.reduce(&shares, |left, right| merge(false, left, right));
    group.each(|lane| {
        let own = lane.nth(0);
        if own.index() < state.len() {
            let s = &mut state[own];
            if s.status == RUNNING {
                B::apply(s, sums);
            }
        }
    });
}

impl<B: StepBody<S>, const S: usize> Step<B, S> {
    pub(crate) async fn load_named(device: &Device, name: &'static str) -> Result<Self> {
        // SAFETY: it adds no variant.
        unsafe { Self::load_tuned(device, |kernel| kernel.named(name)) }.await
    }
}

//! The faults that a test asks for, and those that the simulator finds.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use parking_lot::Mutex;
use wakeline_core::{Error, Result};

/// What [`Simulation::inject`](super::Simulation::inject) can make go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// An allocation that the pool cannot serve runs out of memory.
    Allocation,
    /// A copy, or the zeroing of a new buffer, is refused.
    Copy,
    /// The launch of a kernel, a native operation or a graph is refused.
    Launch,
    /// A send or a receive fails as it is posted.
    Message,
    /// A device faults as it comes to run a copy or a launch, and does no more work.
    Device,
}

impl Fault {
    /// Every kind, for a test that tries them all.
    pub const ALL: &[Self] = &[Self::Allocation, Self::Copy, Self::Launch, Self::Message, Self::Device];
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    plan: Mutex<Plan>,
    violation: OnceLock<Error>,
}

#[derive(Debug, Default)]
struct Plan {
    chances: HashMap<Fault, u64>,
    injected: HashSet<(Fault, u64)>,
}

impl Faults {
    pub(super) fn inject(&self, fault: Fault, nth: u64) {
        let chance = self.chances(fault).saturating_add(nth);
        self.plan.lock().injected.insert((fault, chance));
    }

    pub(super) fn chances(&self, fault: Fault) -> u64 {
        self.plan.lock().chances.get(&fault).copied().unwrap_or(0)
    }

    /// Counts a chance of `fault`, and fails if it is to come true.
    pub(super) fn pass(&self, fault: Fault) -> Result<()> {
        let Plan { chances, injected } = &mut *self.plan.lock();
        let chance = chances.entry(fault).or_default();
        *chance += 1;
        if injected.remove(&(fault, *chance)) {
            return Err(Error::System(format!("the simulator injected {fault:?} fault {chance}")));
        }
        Ok(())
    }

    /// Notes a fault that nobody asked for.
    pub(super) fn note_violation(&self, error: &Error) {
        self.violation.get_or_init(|| error.clone());
    }

    pub(super) fn violation(&self) -> Option<Error> {
        self.violation.get().cloned()
    }
}

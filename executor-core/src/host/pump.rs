//! Progress that only one thread may make, as under an MPI that takes no calls from others.
//!
//! Whenever that thread polls, tests or waits for unfinished work, it runs its pumps.

use std::cell::RefCell;
use std::sync::Weak;
use std::task::Waker;

pub(crate) trait Pump {
    /// Makes progress without blocking. It wakes `waker` when it wants to be run again.
    fn run(&self, waker: Option<&Waker>);
}

thread_local! {
    static PUMPS: RefCell<Vec<Weak<dyn Pump>>> = const { RefCell::new(Vec::new()) };
}

/// Has this thread run `pump` for as long as that lives.
#[cfg(feature = "mpi")]
pub(crate) fn install(pump: Weak<dyn Pump>) {
    PUMPS.with_borrow_mut(|pumps| {
        pumps.retain(|other| other.strong_count() > 0);
        pumps.push(pump);
    });
}

pub(crate) fn run(waker: Option<&Waker>) {
    // A thread that is ending has none.
    let _ = PUMPS.try_with(|pumps| {
        pumps.borrow().iter().filter_map(Weak::upgrade).for_each(|pump| pump.run(waker));
    });
}

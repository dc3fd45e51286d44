//! How a check fails on the host: it unwinds to the launch, which sets the status word as a device would.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

thread_local! {
    static IS_IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

/// The payload of the unwinding, with what the check says.
pub(crate) struct FailedCheck(pub(crate) &'static str);

impl FailedCheck {
    /// Runs a part of a kernel, and catches its failed check or its panic.
    pub(crate) fn catch(part: impl FnOnce()) -> Result<(), Box<dyn Any + Send>> {
        let outer = IS_IN_KERNEL.replace(true);
        let outcome = catch_unwind(AssertUnwindSafe(part));
        IS_IN_KERNEL.set(outer);
        outcome
    }
}

/// In a helper that ordinary code has called, or in a program that cannot unwind, this is an ordinary panic.
#[cold]
#[inline(never)]
pub fn fail(site: &'static str) -> ! {
    if cfg!(panic = "unwind") && IS_IN_KERNEL.get() {
        resume_unwind(Box::new(FailedCheck(site)))
    } else {
        panic!("{site}")
    }
}

/// Fails unless `condition` holds.
#[inline(always)]
pub fn check(condition: bool, site: &'static str) {
    if !condition {
        fail(site);
    }
}

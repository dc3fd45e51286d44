//! A reading of a device's clock, taken when a queue gets to it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Runtime;
use crate::backend::{self, Dialect, QueueHandle};
use crate::{Error, Result};

pub(crate) enum Stamp {
    /// A backend that runs on the host has the host's clock.
    Host(Arc<OnceLock<Instant>>),
    Device(Box<dyn backend::Stamp>),
}

impl Stamp {
    /// # Safety
    ///
    /// The queue is live, and no other call on it is in progress.
    pub(super) unsafe fn take(runtime: &Runtime, queue: QueueHandle) -> Result<Self> {
        if runtime.capabilities.dialect != Dialect::Host {
            // SAFETY: our caller makes the same promise.
            return unsafe { runtime.executor.stamp(queue) }.map(Self::Device);
        }
        let own = Arc::new(OnceLock::new());
        let theirs = own.clone();
        let read_clock = move || {
            theirs.get_or_init(Instant::now);
            Ok(())
        };
        // SAFETY: as above, and the closure touches no buffer.
        unsafe { runtime.executor.native(queue, "timestamp", &[], Box::new(read_clock)) }?;
        Ok(Self::Host(own))
    }

    /// The seconds from `earlier` to this. Both are of one device, whose queues have passed them.
    pub(crate) fn since(&self, earlier: &Self) -> Result<f64> {
        match (self, earlier, self.instant().zip(earlier.instant())) {
            (Self::Device(own), Self::Device(earlier), _) => own.since(&**earlier),
            (.., Some((own, earlier))) => Ok(seconds_between(earlier, own)),
            _ => Err(Self::never_taken()),
        }
    }

    pub(crate) fn never_taken() -> Error {
        Error::System("a timestamp was never taken".into())
    }

    pub(crate) fn instant(&self) -> Option<Instant> {
        match self {
            Self::Host(slot) => slot.get().copied(),
            Self::Device(_) => None,
        }
    }
}

/// Negative if `to` is the earlier.
pub(crate) fn seconds_between(from: Instant, to: Instant) -> f64 {
    (to - from).as_secs_f64() - (from - to).as_secs_f64()
}

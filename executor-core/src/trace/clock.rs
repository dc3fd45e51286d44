//! Places a device's timestamps on the host's clock.
//!
//! An *anchor* is a timestamp on an idle queue, whose host time is known to within its round trip. Anchors are renewed,
//! because the two clocks drift, and because CUDA gives a difference as an `f32`.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::backend::Dialect;
use crate::order::{Lane, LaneRole, Runtime, Stamp, seconds_between};
use crate::{Completion, Result};

/// Clocks drift by some microseconds in this time, which is about an anchor's own error.
const RENEWAL: Duration = Duration::from_millis(250);
/// A renewal that takes longer, because the device is busy, is given up.
const PATIENCE: Duration = Duration::from_micros(200);
/// The quickest of this many round trips is taken.
const TRIES: usize = 3;

pub(super) struct Anchor {
    stamp: Arc<OnceLock<Stamp>>,
    at: Instant,
}

/// Empty for a backend that runs on the host.
pub(super) struct Clock(Option<(Arc<Lane>, Mutex<Latest>)>);

struct Latest {
    anchor: Arc<Anchor>,
    tried: Instant,
}

impl Clock {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        if runtime.capabilities.dialect == Dialect::Host {
            return Ok(Self(None));
        }
        let lane = Lane::new(runtime, LaneRole::Serial, "clock")?;
        let anchor = measure(&lane, Duration::MAX)?.expect("it waits without a limit");
        // Reading it shows at once whether the device has timestamps.
        time_of(anchor.stamp()?, Some(&anchor))?;
        Ok(Self(Some((lane, Mutex::new(Latest { anchor: Arc::new(anchor), tried: Instant::now() })))))
    }

    /// Measures a new anchor if the last is old. No lock is held meanwhile.
    pub(super) fn renew_if_due(&self) {
        let Some((lane, latest)) = &self.0 else { return };
        let mut due = latest.lock();
        if due.tried.elapsed() <= RENEWAL {
            return;
        }
        due.tried = Instant::now();
        drop(due);
        // The old anchor is still right, only less exact.
        if let Ok(Some(anchor)) = measure(lane, PATIENCE) {
            latest.lock().anchor = Arc::new(anchor);
        }
    }

    /// The anchor for timestamps that have just been queued.
    pub(super) fn anchor(&self) -> Option<Arc<Anchor>> {
        self.0.as_ref().map(|(_, latest)| latest.lock().anchor.clone())
    }
}

impl Anchor {
    fn stamp(&self) -> Result<&Stamp> {
        self.stamp.get().ok_or_else(Stamp::never_taken)
    }
}

fn measure(lane: &Arc<Lane>, patience: Duration) -> Result<Option<Anchor>> {
    let mut best: Option<(Duration, Anchor)> = None;
    for _ in 0..TRIES {
        let start = Instant::now();
        let (stamp, node) = lane.stamp()?;
        let taken = Completion::one(node);
        while taken.status()?.is_pending() {
            if start.elapsed() > patience {
                return Ok(best.map(|(_, anchor)| anchor));
            }
            std::thread::yield_now();
        }
        let trip = start.elapsed();
        if best.as_ref().is_none_or(|(shortest, _)| trip < *shortest) {
            best = Some((trip, Anchor { stamp, at: start + trip / 2 }));
        }
    }
    Ok(best.map(|(_, anchor)| anchor))
}

/// Nanoseconds since the Unix epoch, of a stamp that its queue has passed.
pub(super) fn time_of(stamp: &Stamp, anchor: Option<&Anchor>) -> Result<u64> {
    match (anchor, stamp.instant()) {
        (Some(anchor), _) => {
            Ok(nanoseconds(anchor.at).saturating_add_signed((1e9 * stamp.since(anchor.stamp()?)?) as i64))
        }
        (None, Some(instant)) => Ok(nanoseconds(instant)),
        (None, None) => Err(Stamp::never_taken()),
    }
}

/// Since the Unix epoch. The system's clock is read once, so that setting it does not bend a trace.
pub(super) fn nanoseconds(instant: Instant) -> u64 {
    static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| {
        (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    });
    ORIGIN.1.saturating_add_signed((1e9 * seconds_between(ORIGIN.0, instant)) as i64)
}

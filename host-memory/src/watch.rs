//! The last defence, against memory that is taken without a grant: a driver's, or that of many small vectors.

use std::thread;
use std::time::Duration;

use crate::headroom::Headroom;
use crate::{caches, limits};

/// The pause between two looks is too short to fill what is free at this speed, within the bounds below.
const BYTES_PER_MICROSECOND: u64 = 50_000;
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Blocks until this process, as it grows, has used half of the reserve that grants leave free. It returns the bytes that the
/// process holds, and those that are still free. The caller should then end the process, before the system does.
///
/// It returns `None` at once on a system that does not tell.
pub fn wait_until_exhausted() -> Option<(u64, u64)> {
    let mut held_before = limits::resident_bytes()?;
    loop {
        let headroom = limits::tightest()?;
        let held = limits::resident_bytes()?;
        // A process that is small, or does not grow, is not the cause.
        if headroom.is_exhausted() && held > held_before.max(headroom.reserve() / 2) {
            caches::release_all();
            if let Some(headroom) = limits::tightest().filter(Headroom::is_exhausted) {
                return Some((limits::resident_bytes()?, headroom.free));
            }
        }
        held_before = held;
        let pause = Duration::from_micros(headroom.free / BYTES_PER_MICROSECOND);
        thread::sleep(pause.clamp(MIN_PAUSE, MAX_PAUSE));
    }
}

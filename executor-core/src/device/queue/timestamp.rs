//! Timing by the device's own clock.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Queue;
use crate::error::ensure;
use crate::order::{Runtime, Stamp};
use crate::{Completion, Result};

/// The time at which a queue got to some point, from [`Queue::timestamp`].
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let queue = wakeline_reference::open()?.queue()?;
/// let start = queue.timestamp()?;
/// queue.upload_new(vec![0u8; 1 << 20])?;
/// println!("{:?}", queue.timestamp()?.since(&start).await?);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Timestamp {
    /// Declared first, so that it goes before its executor can.
    stamp: Arc<OnceLock<Stamp>>,
    taken: Completion,
    runtime: Arc<Runtime>,
}

impl Queue {
    /// Notes the device's time when all that has been submitted here has ended. A recording leaves it out.
    pub fn timestamp(&self) -> Result<Timestamp> {
        let (stamp, node) = self.lane.stamp()?;
        Ok(Timestamp { stamp, taken: Completion::one(node), runtime: self.runtime().clone() })
    }
}

impl Timestamp {
    /// Waits for both, and gives the time from `earlier`, or zero if that was later after all. They may be from different
    /// queues of one device.
    pub async fn since(&self, earlier: &Self) -> Result<Duration> {
        ensure!(Arc::ptr_eq(&self.runtime, &earlier.runtime), "the timestamps are from different devices");
        earlier.taken.clone().and(self.taken.clone()).await?;

        let (own, earlier) = self.stamp.get().zip(earlier.stamp.get()).ok_or_else(Stamp::never_taken)?;
        Ok(Duration::try_from_secs_f64(own.since(earlier)?).unwrap_or_default())
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timestamp").field(&self.taken).finish()
    }
}

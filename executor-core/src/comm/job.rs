//! The life of one rank: run its function, then see its messages out.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock, RwLockReadGuard};

use super::Communicator;
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long a rank waits for a peer, unless its job says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The posts of one rank, on a communicator and all its duplicates.
#[derive(Default)]
pub(super) struct Traffic {
    unfinished: Mutex<usize>,
    finished_one: Condvar,
    failure: OnceLock<Error>,
    /// The rank has ended.
    closed: RwLock<bool>,
}

/// Counts one post as unfinished while it lives.
pub(super) struct InFlight(Arc<Traffic>);

impl Traffic {
    pub(super) fn enter(self: &Arc<Self>) -> InFlight {
        *self.unfinished.lock() += 1;
        InFlight(self.clone())
    }

    /// To be held while posting, so that nothing is posted once the rank has ended.
    pub(super) fn while_open(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let open = Some(self.closed.read()).filter(|closed| !**closed);
        open.ok_or_else(|| Error::System("a message was posted after its rank had ended".into()))
    }

    pub(super) fn note_failure(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    /// Blocks until every post has ended or one has failed. A posted message has a deadline of its own, which is
    /// left to pass first because it names the peer. This one is for posts that a closed gate holds.
    fn drain(&self, timeout: Duration) -> Result<()> {
        let patience = timeout.saturating_add(Duration::from_secs(1));
        let mut unfinished = self.unfinished.lock();
        while *unfinished > 0 && self.failure.get().is_none() {
            if self.finished_one.wait_for(&mut unfinished, patience).timed_out() {
                return Err(Error::System(format!(
                    "messages were still held {timeout:?} after their rank ended"
                )));
            }
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        *self.0.unfinished.lock() -= 1;
        self.0.finished_one.notify_all();
    }
}

/// Why a rank failed.
pub(super) struct Failure<E> {
    /// For the rank's own caller.
    pub(super) error: E,
    /// For its peers.
    pub(super) reason: String,
}

/// Runs one rank on this thread. It fails if `connect` or `body` fails or panics, or if any of its messages
/// failed, awaited or not.
pub(super) fn run_rank<T, E: From<Error> + Display>(
    rank: usize,
    connect: impl FnOnce() -> Result<Communicator>,
    body: impl AsyncFnOnce(Communicator) -> Result<T, E>,
) -> Result<T, Failure<E>> {
    let mut traffic = None;
    let run = || {
        let comm = connect()?;
        let (traffic, timeout) = (traffic.insert(comm.channel.traffic.clone()), comm.channel.timeout);
        let value = pollster::block_on(body(comm))?;
        traffic.drain(timeout)?;
        Ok(value)
    };
    let outcome = catch_panic(run);
    if let Some(traffic) = traffic {
        *traffic.closed.write() = true;
    }
    match outcome {
        Ok(outcome) => outcome.map_err(|error: E| Failure { reason: error.to_string(), error }),
        Err(reason) => {
            Err(Failure { error: Error::RankFailed { rank, reason: reason.clone() }.into(), reason })
        }
    }
}

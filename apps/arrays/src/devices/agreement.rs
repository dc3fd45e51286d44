//! Checks that all ranks make the same call.
//!
//! Each public `async` function hashes its arguments, and the ranks gather the hashes. Those are host values, so the check waits for
//! no device. It must have passed before a rank sends anything else, since the other ranks might not expect that.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use wakeline_core::{Error, Result};

use crate::{Array, Devices};

/// The collectives, by the names that users know. The ranks exchange a position in this list.
const FUNCTIONS: [&str; 19] = [
    "eval",
    "from_vec",
    "from_fn",
    "load",
    "from_buffers",
    "redistribute",
    "replicate",
    "to_vec",
    "save",
    "Lsqr::solve",
    "assign",
    "add_at",
    "index",
    "nonzero",
    "unique",
    "bincount",
    "histogram",
    "sparse_matmul",
    "from_own_rows",
];

/// A way in which calls of one function can differ. The error names the first that does.
#[derive(Clone, Copy)]
pub(crate) enum Aspect {
    Mistakes,
    Operations,
    Arrays,
    Files,
    Shapes,
    Types,
    Numbers,
    Weights,
    Options,
}

/// In the order of [`Aspect`].
const ASPECTS: [&str; 9] = [
    "expressions, not all of them valid",
    "operations or axes",
    "arrays",
    "files",
    "shapes",
    "types",
    "numbers",
    "weights",
    "options",
];

/// The hashes of one call's arguments.
#[derive(Default)]
pub(crate) struct Arguments([DefaultHasher; ASPECTS.len()]);

impl Arguments {
    pub(crate) fn add(&mut self, aspect: Aspect, value: impl Hash) {
        value.hash(&mut self.0[aspect as usize]);
    }

    /// Adds which array it is, and how results that are made from it are divided.
    pub(crate) fn add_array(&mut self, array: &Array) {
        self.add(Aspect::Arrays, array.0.serial);
        self.add(Aspect::Weights, array.devices().weights());
    }
}

/// The function's position in [`FUNCTIONS`], and then a hash for each aspect.
type Fingerprint = [u64; 1 + ASPECTS.len()];

/// What all clones of one `Devices` share.
#[derive(Default)]
pub(super) struct Agreement {
    /// The number of checks in the high half, and of the arrays made since the last check in the low half. Ranks that have disagreed
    /// are thus in step again at the next call.
    next_serial: AtomicU64,
    pending: Mutex<Option<BoxFuture<'static, Result<()>>>>,
}

impl Devices {
    /// Fails on all ranks unless all call `function` with the same arguments. `describe` runs only if there are other ranks.
    pub(crate) async fn check_call(
        &self,
        function: &'static str,
        describe: impl FnOnce(&mut Arguments),
    ) -> Result<()> {
        self.start_check(function, describe).await?;
        self.finish_check().await
    }

    /// Starts the same check, so that local work can overlap it.
    pub(crate) async fn start_check(
        &self,
        function: &'static str,
        describe: impl FnOnce(&mut Arguments),
    ) -> Result<()> {
        if self.is_recording() {
            // A replay would compare nothing. The other functions make an array, which a replay would not do again.
            return if function == "assign" {
                Ok(())
            } else {
                Err(Error::Unsupported(format!(
                    "`{function}` cannot be recorded, since a replay makes no new array: record `assign` or `update`"
                )))
            };
        }
        let Some(comm) = self.comm() else { return Ok(()) };
        self.finish_check().await?;
        let mut arguments = Arguments::default();
        describe(&mut arguments);
        let mut own = Fingerprint::default();
        own[0] = FUNCTIONS.iter().position(|known| *known == function).expect("it is listed") as u64;
        for (hash, hasher) in own[1..].iter_mut().zip(&arguments.0) {
            *hash = hasher.finish();
        }

        let agreement = &self.0.agreement;
        agreement.next_serial.fetch_or(u32::MAX.into(), Ordering::Relaxed);
        agreement.next_serial.fetch_add(1, Ordering::Relaxed);
        let all = comm.allgather_value(own);
        *agreement.pending.lock() = Some(async move { compare(&all.await?) }.boxed());
        Ok(())
    }

    /// Waits for the check that has been started, if there is one.
    pub(crate) async fn finish_check(&self) -> Result<()> {
        if self.comm().is_none() {
            return Ok(());
        }
        let Some(pending) = self.0.agreement.pending.lock().take() else { return Ok(()) };
        pending.await
    }

    /// A number for a new array, which is the same on all ranks.
    pub(crate) fn next_serial(&self) -> u64 {
        self.0.agreement.next_serial.fetch_add(1, Ordering::Relaxed)
    }
}

fn compare(all: &[Fingerprint]) -> Result<()> {
    let name = |rank: usize| FUNCTIONS.get(all[rank][0] as usize).unwrap_or(&"something else");
    if let Some(rank) = all.iter().position(|theirs| theirs[0] != all[0][0]) {
        return Err(Error::Mismatch(format!(
            "rank 0 called `{}`, and rank {rank} `{}`",
            name(0),
            name(rank)
        )));
    }
    for (at, aspect) in (1..).zip(ASPECTS) {
        if let Some(rank) = all.iter().position(|theirs| theirs[at] != all[0][at]) {
            return Err(Error::Mismatch(format!(
                "ranks 0 and {rank} called `{}` with different {aspect}",
                name(0)
            )));
        }
    }
    Ok(())
}

//! The simulator: a backend that defers all work, and runs it in any legal order that a seed chooses.
//!
//! It runs kernels as the reference backend does. But where that hides a missing dependency by doing everything at
//! once, this one lets queues, messages, host tasks and in-process ranks overtake each other, and gives the same order
//! again for the same seed. It also
//!
//! - fills new memory, freed memory and buffers that a kernel claims to overwrite with bytes of `0xFF`, which are NaN
//!   as floats;
//! - reports a deadlock at once, with who waits for whom, and ranks whose collectives differ;
//! - fails the Nth allocation, copy, launch or message on request.
//!
//! ```
//! use wakeline_core::comm::InProcess;
//! use wakeline_reference::sim::explore;
//!
//! // Each rank waits for its send before it receives, which works only while the sends are buffered.
//! let failure = explore(0..20, async |sim| {
//!     InProcess::new().run(vec![sim.device()?, sim.device()?], async |comm| {
//!         let (peer, mut x) = (1 - comm.rank(), comm.device().alloc::<u8>(4)?);
//!         comm.send(peer, 0, &x)?.await?;
//!         comm.receive(peer, 0, &mut x)?.await
//!     })
//! });
//! assert!(failure.unwrap_err().message.contains("rank 1 waits for the unmatched send to rank 0 (tag 0)"));
//! ```
//!
//! `docs/simulator.md` says when a seed replays.

mod executor;
mod explore;
mod fabric;
mod faults;
mod graph;
mod heap;
mod queue;
mod scheduler;
mod words;

use std::sync::Arc;
use std::time::Duration;

pub use explore::{Failure, explore};
pub use faults::Fault;
use faults::Faults;
use scheduler::Scheduler;
use wakeline_core::comm::check_unseen_failures;
use wakeline_core::{Device, DeviceInfo, Result};

/// The backend's name.
pub const NAME: &str = "sim";

/// Describes a simulated device.
pub fn device_info() -> DeviceInfo {
    let mut info = crate::device_info();
    // It checks each access against its allocation.
    info.capabilities.divisible_memory = false;
    info.backend = NAME;
    info.name = "simulator".into();
    info.capabilities.events = true;
    info.capabilities.queue_waits = true;
    info.capabilities.graphs = true;
    info.capabilities.waits_for_words = true;
    // A GPU's usual limits.
    info.capabilities.max_group_size = 1024;
    info.capabilities.max_shared_bytes = 48 << 10;
    info
}

/// Any number of simulated devices, under one seed. Clones are the same simulation.
///
/// ```
/// use wakeline_reference::sim::{Fault, Simulation};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let sim = Simulation::new(7);
/// let device = sim.device()?;
///
/// sim.run(async {
///     let queue = device.queue()?;
///     sim.inject(Fault::Allocation, 1);
///     assert!(device.alloc::<u32>(2).is_err());
///
///     let x = queue.upload_new(vec![1u32, 2])?; // only the first allocation fails
///     assert_eq!(*queue.download(&x)?.await?, [1, 2]);
///     Ok(())
/// })?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Simulation {
    seed: u64,
    scheduler: Scheduler,
    faults: Arc<Faults>,
}

impl Simulation {
    /// The simulation of this seed, with no devices yet.
    pub fn new(seed: u64) -> Self {
        let faults = Arc::new(Faults::default());
        Self { seed, scheduler: Scheduler::new(seed, faults.clone()), faults }
    }

    /// Its seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Adds a device. Such devices share a context, as ranks on one card do.
    pub fn device(&self) -> Result<Device> {
        Device::with_host(executor::SimExecutor::new(self, true), Arc::new(self.scheduler.clone()))
    }

    /// Adds a device with a context of its own, as a rank with its own card has. In a [joint recording](wakeline_core::comm::JointRecorder), such
    /// devices wait for each other's flags.
    pub fn separate_device(&self) -> Result<Device> {
        Device::with_host(executor::SimExecutor::new(self, false), Arc::new(self.scheduler.clone()))
    }

    /// Runs `test` on this thread, and then all the work that it left. It fails if `test` does, on a deadlock, and if any
    /// kernel or native operation failed, awaited or not.
    pub fn run<T>(&self, test: impl Future<Output = Result<T>>) -> Result<T> {
        let value = check_unseen_failures(|| self.scheduler.run(test)?)?;
        self.faults.violation().map_or(Ok(value), Err)
    }

    /// Makes the `nth` chance of `fault` from now come true, counting from 1 over all its devices.
    pub fn inject(&self, fault: Fault, nth: u64) {
        self.faults.inject(fault, nth);
    }

    /// How many chances `fault` has had so far.
    pub fn chances(&self, fault: Fault) -> u64 {
        self.faults.chances(fault)
    }

    /// Sets how long a thread may compute, or block on something other than Wakeline, before the simulation goes on
    /// without it. The default is a second.
    pub fn set_patience(&self, patience: Duration) {
        self.scheduler.set_patience(patience);
    }

    /// Whether the seed alone has decided the order so far. It has not if the patience ever ran out, or if anything
    /// waited for work outside the simulation.
    pub fn is_replayable(&self) -> bool {
        self.scheduler.is_replayable()
    }
}

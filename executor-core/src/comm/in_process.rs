//! Jobs whose ranks are threads of this process.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::call_log::CallLog;
use super::channel::Channel;
use super::job::{Failure, Traffic, run_rank};
use super::mailbox::Network;
use super::topology::NodeRule;
use super::{Communicator, DEFAULT_TIMEOUT, direct};
use crate::error::ensure;
use crate::host::{Host, ThreadBody};
use crate::order::Scope;
use crate::{Device, Error, Result};

/// Runs ranks as threads of this process. It needs nothing installed.
///
/// ```
/// use std::time::Duration;
/// use wakeline_core::comm::InProcess;
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let job = InProcess::new().timeout(Duration::from_secs(60));
///
/// let gathered = job.run(devices, async |comm| comm.allgather_value(10 + comm.rank() as u32).await)?;
///
/// assert_eq!(gathered, [[10, 11], [10, 11]]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct InProcess {
    timeout: Duration,
    latency: Duration,
    node_rule: NodeRule,
}

impl InProcess {
    /// The most ranks in a job. Each has two threads, and collectives connect every pair.
    pub const MAX_RANKS: usize = 512;

    /// A job with the default timeout and no added latency.
    pub fn new() -> Self {
        Self { timeout: DEFAULT_TIMEOUT, latency: Duration::ZERO, node_rule: NodeRule::SHARED }
    }

    /// Sets how long a rank waits for a peer.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Delivers every message no sooner than this after it was posted, as a network would, and through staging. It shows on one machine
    /// how well a pipeline hides its communication. On the simulator, the seed decides instead.
    #[must_use]
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// With `false`, the ranks share no memory and stage all their messages, so each counts as a [node](super::Topology) of its own.
    #[must_use]
    pub fn shared_memory(self, is_allowed: bool) -> Self {
        Self { node_rule: NodeRule { shares_memory: is_allowed, ..self.node_rule }, ..self }
    }

    /// Has each run of this many ranks count as a [node](super::Topology) of its own, so that a test takes the ways of a cluster in its
    /// collectives and joint recordings.
    #[must_use]
    pub fn ranks_per_node(self, ranks_per_node: NonZeroUsize) -> Self {
        Self { node_rule: NodeRule { ranks_per_node, ..self.node_rule }, ..self }
    }

    /// Whether messages go straight from one device to another.
    fn is_direct(&self, devices: &[Device]) -> bool {
        self.node_rule.shares_memory && self.latency.is_zero() && direct::all_reach_each_other(devices)
    }

    /// A lasting communicator for each device, in order of rank, for a program with threads or tasks of its own. Give each rank
    /// a thread, since setting up can block one. Unlike with [`run`](Self::run), a rank that fails or leaves is noticed only
    /// by its peers' timeout, and the simulator does not schedule the ranks.
    pub fn communicators(&self, devices: Vec<Device>) -> Result<Vec<Communicator>> {
        let network = Network::new(check_size(devices.len())?, self.latency, true, self.is_direct(&devices));
        let connect = |(rank, device)| {
            Communicator::of_job(device, Arc::new(network.endpoint(rank)), self.timeout, self.node_rule)
        };
        devices.into_iter().enumerate().map(connect).collect()
    }

    /// Runs `body` on one rank for each device, and blocks until all have ended, and so have their work and messages.
    ///
    /// It returns their values in order of rank, or the first failure, which may be that of [work that nobody awaited](super#the-end-of-a-job). An error or a panic on one rank fails the
    /// messages of all the others, and so ends them too. Ranks that are all on the simulator run as one simulation.
    ///
    /// If `body` only uses `?`, name its error type, as in `Ok::<_, wakeline::Error>(value)`.
    pub fn run<T: Send, E: From<Error> + Display + Send>(
        &self,
        devices: Vec<Device>,
        body: impl AsyncFn(Communicator) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let size = check_size(devices.len())?;
        let host = host_of(&devices)?;
        let call_log = host.takes_turns().then(|| Arc::new(CallLog::new(size)));
        let latency = if host.takes_turns() { Duration::ZERO } else { self.latency };
        // Any send may wait for its receive, so in some simulations all do.
        let network = Network::new(size, latency, host.toss_coin(), self.is_direct(&devices));

        let first_error = Mutex::new(None);
        let fail = |rank, Failure { error, reason }| {
            first_error.lock().get_or_insert(error);
            network.fail(&Error::RankFailed { rank, reason });
        };
        let scopes: Vec<_> = (0..size).map(|_| Scope::new()).collect();
        let run = |rank: usize, device| {
            let transport = Arc::new(network.endpoint(rank));
            let traffic = Traffic::new(call_log.clone(), self.node_rule);
            let connect = || {
                Ok(Communicator {
                    channel: Channel::new(device, transport, self.timeout, traffic, Vec::new())?,
                })
            };
            let value =
                run_rank(rank, &scopes[rank], connect, &body, |failure| fail(rank, failure), |_| ()).ok();
            network.leave(rank);
            value
        };

        let mut values: Vec<_> = (0..size).map(|_| None).collect();
        let mut ranks = Vec::<ThreadBody<'_>>::new();
        for ((rank, device), value) in devices.into_iter().enumerate().zip(&mut values) {
            let run = &run;
            ranks.push(Box::new(move || *value = run(rank, device)));
        }
        host.run_ranks(ranks, &|rank, error| {
            fail(rank, Error::System(format!("the thread of rank {rank} did not start: {error}")).into());
        });
        first_error.into_inner().map_or(Ok(()), Err)?;
        for scope in &scopes {
            scope.check()?;
        }
        call_log.map_or(Ok(()), |call_log| call_log.close())?;
        Ok(values.into_iter().flatten().collect())
    }
}

/// The host that runs the ranks' threads. They take turns only if all their devices' hosts do.
fn host_of(devices: &[Device]) -> Result<Arc<dyn Host>> {
    let hosts: Vec<_> = devices.iter().map(|device| &device.runtime().host).collect();
    if let Some(&real) = hosts.iter().find(|host| !host.takes_turns()) {
        return Ok(real.clone());
    }
    hosts[0].merge(&hosts[1..].iter().map(|host| &***host).collect::<Vec<_>>())?;
    Ok(hosts[0].clone())
}

fn check_size(size: usize) -> Result<usize> {
    let most = InProcess::MAX_RANKS;
    ensure!((1..=most).contains(&size), "a job needs from 1 to {most} ranks, not {size}");
    Ok(size)
}

impl Default for InProcess {
    fn default() -> Self {
        Self::new()
    }
}

//! Ranks that each have a context replay a graph each, and the graphs of a node meet in a [`Window`].
//!
//! Every receive has a *slot* in its rank's window. A send is a copy straight into that slot, and then a [flag](flags) for the peer. A receive
//! waits for the flag, and copies out of the slot. A graph is one [line](sequence) of work, so a kernel that waits holds up only what follows
//! it, and the ranks [check](agreement) beforehand that those waits end. A graph is launched only when all ranks are about to launch theirs.
//!
//! A message between nodes has a slot on both sides, and a [`Fabric`](crate::backend::Fabric) carries it from one to the other in [rounds].

mod agreement;
mod capture;
mod connection;
mod flags;
mod rounds;
mod sequence;
mod watchdog;

use std::sync::Arc;

use parking_lot::Mutex;

use super::launcher::Plan;
use crate::comm::{Communicator, Topology, Window};
use crate::record::Step;
use crate::{Result, Space};
use agreement::Agreement;
use capture::capture;
use connection::Connection;
pub(in crate::comm) use connection::SpareFabrics;
pub(super) use flags::flag_kernel;
use sequence::Sequence;
pub(super) use watchdog::Watchdog;

/// Enough for the halos and sums of most iterations.
const FIRST_WINDOW_BYTES: usize = 1 << 20;

/// The window for one recorder's next recording. Its slots hold nothing between replays, so recordings share it until one needs a larger one.
pub(super) struct Windows {
    topology: Topology,
    space: Space,
    /// With its size.
    latest: Mutex<(Arc<Window>, usize)>,
    /// If there are several nodes.
    connection: Option<Arc<Connection>>,
}

impl Windows {
    /// A collective. It is [`Unsupported`](crate::Error::Unsupported) on all ranks if their kernels cannot reach each other's memory.
    pub(super) async fn new(comm: &Communicator, topology: &Topology, space: Space) -> Result<Self> {
        let window = Window::in_space(comm, topology, space, FIRST_WINDOW_BYTES).await;
        // Each node has found out for itself.
        let window = comm.agree(window).await?;
        let remote: Vec<_> = (0..comm.size()).filter(|&rank| is_remote(comm, topology, rank)).collect();
        let connection = if remote.is_empty() { None } else { Some(Connection::open(comm, &remote).await?) };
        Ok(Self {
            connection: connection.map(Arc::new),
            topology: topology.clone(),
            space,
            latest: Mutex::new((Arc::new(window), FIRST_WINDOW_BYTES)),
        })
    }

    /// A collective.
    async fn with_room(&self, comm: &Communicator, bytes: usize) -> Result<Arc<Window>> {
        let bytes = comm.allgather_value(bytes).await?.into_iter().fold(0, usize::max);
        if bytes > self.latest.lock().1 {
            let window = Window::in_space(comm, &self.topology, self.space, bytes).await;
            let window = comm.agree(window).await?;
            *self.latest.lock() = (Arc::new(window), bytes);
        }
        Ok(self.latest.lock().0.clone())
    }

    /// Plans this rank's steps. It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn plan(&self, comm: &Communicator, steps: &[Step]) -> Result<Plan> {
        let remote = (0..comm.size()).map(|rank| is_remote(comm, &self.topology, rank)).collect();
        let sequence = comm.agree(Sequence::new(&comm.channel, remote, steps)).await?;
        let agreement = Agreement::reach(comm, &self.topology, &sequence).await?;
        let window = self.with_room(comm, sequence.window_bytes).await?;
        // Loading a kernel can wait for running ones, so it is over on all ranks before any waits for another.
        comm.agree(capture(comm, self, &sequence, &agreement, window).await).await
    }
}

fn is_remote(comm: &Communicator, topology: &Topology, rank: usize) -> bool {
    topology.node_of(rank) != topology.node_of(comm.rank())
}

//! A recorder's hold on a [`Fabric`]. Joining one can take seconds, so a job keeps those that its recorders have dropped.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytemuck::Zeroable;
use futures::future::{Either, select};
use parking_lot::Mutex;

use crate::backend::{Fabric, FabricId};
use crate::comm::Communicator;
use crate::comm::joint_recording::tasks::refusal;
use crate::host::{Timer, exit};
use crate::order::Runtime;
use crate::{Error, Result};

/// The fabrics of one rank that no recorder has.
#[derive(Default)]
pub(in crate::comm) struct SpareFabrics(Mutex<Vec<(FabricId, Arc<dyn Fabric>)>>);

/// Only one recorder has it, since its messages match in the order in which graphs run.
pub(super) struct Connection {
    id: FabricId,
    pub(super) fabric: Arc<dyn Fabric>,
    runtime: Arc<Runtime>,
    spares: Weak<SpareFabrics>,
}

impl Connection {
    /// Connects this rank to its `peers` on other nodes. It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn open(comm: &Communicator, peers: &[usize]) -> Result<Self> {
        let spares = &comm.channel.traffic.spare_fabrics;
        let hold = |(id, fabric)| Self {
            id,
            fabric,
            runtime: comm.device().runtime().clone(),
            spares: Arc::downgrade(spares),
        };
        let spare = {
            let mut spares = spares.0.lock();
            spares.sort_by_key(|(id, _)| id.0);
            spares.pop().map(hold)
        };
        let offered =
            comm.allgather_value(spare.as_ref().map_or(FabricId::zeroed(), |spare| spare.id)).await?;
        match spare.filter(|spare| offered.iter().all(|id| *id == spare.id)) {
            Some(spare) => Ok(spare),
            None => join(comm, peers).await.map(hold),
        }
    }
}

async fn join(comm: &Communicator, peers: &[usize]) -> Result<(FabricId, Arc<dyn Fabric>)> {
    let executor = &comm.device().runtime().executor;
    let refused = |why: Error| refusal(format!("the ranks are on several nodes, and {why}"));
    let own = if comm.rank() == 0 { executor.new_fabric() } else { Ok(FabricId::zeroed()) };
    let id = comm.allgather_value(comm.agree(own.map_err(refused)).await?).await?[0];
    let joining = pin!(executor.join_fabric(id, comm.rank(), comm.size(), peers));
    let joined = match select(joining, Timer::new(Instant::now(), comm.timeout())).await {
        Either::Left((joined, _)) => joined,
        Either::Right(_) => {
            let late = format!(
                "rank {} timed out after {:?} connecting to other nodes",
                comm.rank(),
                comm.timeout()
            );
            return Err(comm.channel.poison(Error::System(late)));
        }
    };
    // Its library has an exit handler of its own by now.
    exit::install("fabric");
    Ok((id, comm.agree(joined.map_err(refused)).await?))
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.runtime.check().is_err() {
            // Its kernels may not have ended.
            return std::mem::forget(self.fabric.clone());
        }
        self.spares.upgrade().inspect(|spares| spares.0.lock().push((self.id, self.fabric.clone())));
    }
}

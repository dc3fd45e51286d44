//! Finds out how a job's ranks can plan their recordings.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::apart::Windows;
use super::kernels::MAX_RANKS;
use super::tasks::refusal;
use super::together::Team;
use crate::comm::{Communicator, Topology};
use crate::{Dialect, Error, Result, Space};

pub(super) enum Layout {
    /// All ranks share a context.
    Together(Arc<Team>),
    /// Each has one of its own.
    Apart(Windows),
}

/// What a rank tells the others of its device.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Site {
    /// Zeros if it is not known.
    card: [u8; 16],
    has_graphs: u8,
    allows_peer_access: u8,
    /// Its work can wait for a peer's flag.
    can_wait: u8,
    /// How many ranks share its context, itself included.
    mates: u8,
    accepts_time_slices: u8,
}

impl Layout {
    /// It is a collective, and a refusal is the same on all ranks.
    pub(super) async fn find(comm: &Communicator, accepts_time_slices: bool) -> Result<(Self, Topology)> {
        let check = |holds: bool, why: &str| if holds { Ok(()) } else { Err(refusal(why)) };
        check(comm.size() > 1, "there is only one rank")?;
        check(comm.size() <= MAX_RANKS, "there are more than 64 ranks")?;
        let runtime = comm.device().runtime();
        let capabilities = &runtime.capabilities;
        // Kernels must report their failed checks straight to the host.
        let has_graphs =
            capabilities.graphs && (capabilities.maps_pinned || capabilities.dialect == Dialect::Host);
        let mut own = Site {
            card: comm.device().info().uuid.unwrap_or_default(),
            has_graphs: has_graphs.into(),
            allows_peer_access: runtime.allows_peer_access().into(),
            accepts_time_slices: accepts_time_slices.into(),
            ..Site::zeroed()
        };
        let sites = comm.allgather_value(own).await?;
        check(sites.iter().all(|site| site.has_graphs == 1), "the backend has no graphs")?;
        check(sites.iter().all(|site| site.allows_peer_access == 1), "peer access is switched off")?;
        check(!comm.channel.is_delayed(), "messages are delayed on purpose")?;
        let topology = Topology::discover(comm, 0).await?;
        if topology.nodes() > 1 {
            let on_several = |why: Error| refusal(format!("the ranks are on several nodes, and {why}"));
            let shares_memory = check(comm.channel.traffic.node_rule.shares_memory, "share no memory");
            comm.agree(shares_memory.and_then(|()| runtime.executor.check_fabric()).map_err(on_several))
                .await?;
        }

        let offers = comm.share(Arc::new((comm.device().clone(), Arc::new(Team::new(comm.size()))))).await?;
        let in_process: Vec<_> = offers.iter().flatten().collect();
        let mates =
            in_process.iter().filter(|offer| offer.0.runtime().executor.shares_context(&*runtime.executor));
        own.mates = mates.count() as u8;
        let can_wait_on_queue = capabilities.waits_for_words && in_process.len() == comm.size();
        own.can_wait = (capabilities.dialect == Dialect::Cuda || can_wait_on_queue).into();
        let sites = comm.allgather_value(own).await?;
        if topology.nodes() == 1 && sites.iter().all(|site| usize::from(site.mates) == comm.size()) {
            return Ok((Self::Together(in_process[0].1.clone()), topology));
        }

        check(
            sites.iter().all(|site| site.mates <= 1),
            "some ranks share a context, but not all do on one node",
        )?;
        check(sites.iter().all(|site| site.can_wait == 1), "the devices cannot wait for each other")?;
        let shares_card = |site: &Site| {
            site.card != [0; 16] && sites.iter().filter(|other| other.card == site.card).count() > 1
        };
        check(
            !sites.iter().any(shares_card) || sites.iter().all(|site| site.accepts_time_slices == 1),
            "the ranks take turns on a card, where a kernel that waits for a peer uses up its turn",
        )?;
        // The driver gives two contexts of one card no peer access, and IPC is only for other processes.
        let is_one_card = sites.iter().all(|site| site.card == own.card && shares_card(site));
        let space =
            if is_one_card && in_process.len() == comm.size() { Space::Pinned } else { Space::Device };
        Ok((Self::Apart(Windows::new(comm, &topology, space).await?), topology))
    }
}

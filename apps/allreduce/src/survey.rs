//! What the ranks learn of each other when collectives are set up.

use bytemuck::{Pod, Zeroable};
use wakeline_core::comm::{Communicator, Topology};
use wakeline_core::{Dialect, Error, Result};

use crate::Options;

/// One rank's device and options.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Site {
    pub(crate) context: u64,
    pub(crate) card: [u8; 16],
    /// 0 for the default.
    chunk_bytes: u64,
    flag_bits: u32,
    is_host: u32,
    is_cuda: u32,
    pub(crate) compute_units: u32,
}

pub(crate) struct Survey {
    pub(crate) topology: Topology,
    /// By rank.
    pub(crate) sites: Vec<Site>,
    /// The ranks of this node, and this rank's position among them.
    pub(crate) neighbours: Vec<usize>,
    pub(crate) position: usize,
}

impl Survey {
    pub(crate) async fn take(comm: &Communicator, options: &Options) -> Result<Self> {
        options.check()?;
        let device = comm.device();
        let topology = Topology::discover(comm, options.node).await?;
        let capabilities = &device.info().capabilities;
        let has_addresses = device.alloc::<u8>(0)?.raw().address != 0;
        let own = Site {
            context: device.raw_context() as u64,
            card: device.info().uuid.unwrap_or_default(),
            chunk_bytes: options.chunk_bytes.unwrap_or(0) as u64,
            flag_bits: options.flag_bits,
            is_host: (capabilities.dialect == Dialect::Host && has_addresses).into(),
            is_cuda: (capabilities.dialect == Dialect::Cuda && capabilities.compute_capability >= 70).into(),
            compute_units: capabilities.compute_units,
        };
        let sites = comm.allgather_value(own).await?;
        let fixed = |site: &Site| (site.chunk_bytes, site.flag_bits);
        if let Some(other) = sites.iter().position(|site| fixed(site) != fixed(&sites[0])) {
            return Err(Error::Mismatch(format!(
                "ranks 0 and {other} set up collectives with different options"
            )));
        }
        let neighbours = topology.ranks_on(topology.node_of(comm.rank()));
        Ok(Self {
            position: neighbours.partition_point(|&other| other < comm.rank()),
            neighbours,
            topology,
            sites,
        })
    }

    /// Whether every rank's buffers are plain host memory.
    pub(crate) fn is_all_host(&self) -> bool {
        self.sites.iter().all(|site| site.is_host != 0)
    }

    pub(crate) fn is_all_cuda(&self) -> bool {
        self.sites.iter().all(|site| site.is_cuda != 0)
    }

    pub(crate) fn is_one_process(&self, ranks: &[usize]) -> bool {
        ranks.iter().all(|&other| self.topology.share_a_process(ranks[0], other))
    }

    /// The ranks of each node.
    pub(crate) fn nodes(&self) -> Vec<Vec<usize>> {
        (0..self.topology.nodes()).map(|node| self.topology.ranks_on(node)).collect()
    }
}

//! Which algorithms a job can use, and which of them is fastest. `docs/performance.md` has the measurements.

use wakeline_core::{Error, Result};

use crate::Algorithm;
use crate::peer::Sharing;

/// It is the same on all ranks of a node. What it chooses for a whole call is the same on all nodes.
pub(crate) struct Selector {
    pub(crate) ranks: usize,
    pub(crate) nodes: usize,
    pub(crate) ranks_on_node: usize,
    pub(crate) is_one_process: bool,
    pub(crate) is_all_host: bool,
    pub(crate) is_all_cuda: bool,
    /// How this node's ranks share cards, or why their kernels cannot reach each other.
    pub(crate) peers: Result<Sharing>,
}

impl Selector {
    pub(crate) fn check(&self, algorithm: Algorithm) -> Result<()> {
        use Algorithm::*;
        let refuse =
            |why: &str| Err(Error::Unsupported(format!("the {algorithm} algorithm is unavailable: {why}")));
        match algorithm {
            OneShot | TwoShot | Direct | SharedMemory if self.nodes > 1 => {
                refuse(&format!("the ranks are on {} nodes", self.nodes))
            }
            OneShot | TwoShot | Direct => {
                self.peers.as_ref().map_or_else(|why| refuse(&why.to_string()), |_| Ok(()))
            }
            SharedMemory if !self.is_all_host => refuse("it needs every rank's buffers in host memory"),
            Nccl if !cfg!(feature = "nccl") => Err(Error::NotCompiledIn("nccl")),
            Nccl if !self.is_all_cuda => refuse("it needs every rank on CUDA"),
            #[cfg(feature = "nccl")]
            Nccl => crate::nccl::check(),
            _ => Ok(()),
        }
    }

    /// Whether calls on ordinary buffers are staged in memory that the ranks share.
    pub(crate) fn stages(&self) -> bool {
        let has_teams = matches!(self.peers, Ok(Sharing::Cards | Sharing::TimeSlices));
        self.nodes == 1 && (has_teams || (self.is_all_host && !self.is_one_process))
    }

    pub(crate) fn choose(&self, bytes: usize) -> Algorithm {
        match self.nodes {
            1 => self.within_node(bytes),
            nodes if nodes == self.ranks => by_messages(bytes, nodes),
            _ => Algorithm::Hierarchical,
        }
    }

    pub(crate) fn within_node(&self, bytes: usize) -> Algorithm {
        let ranks = self.ranks_on_node;
        match self.peers {
            _ if self.is_all_host => Algorithm::SharedMemory,
            Ok(_) if bytes * ranks <= 128 << 10 => Algorithm::OneShot,
            Ok(_) if bytes <= 256 << 10 => Algorithm::TwoShot,
            Ok(_) => Algorithm::Direct,
            Err(_) => by_messages(bytes, ranks),
        }
    }
}

pub(crate) fn by_messages(bytes: usize, _ranks: usize) -> Algorithm {
    if bytes <= 64 << 10 { Algorithm::RecursiveDoubling } else { Algorithm::Chunked }
}

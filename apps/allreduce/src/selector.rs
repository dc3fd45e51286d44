//! Which algorithms a job can use, and which of them is fastest. `docs/performance.md` has the measurements.

use wakeline_core::{Error, Result};

use crate::Algorithm;
use crate::peer::Sharing;

/// One shot moves the array between every pair of ranks, and wins while size × ranks² is no more than this.
const ONE_SHOT_BYTES: usize = 1280 << 10;
/// Packets save two barriers but double the traffic, and win while size × ranks is no more than this.
const TWO_SHOT_BYTES: usize = 2 << 20;
/// Up to this size, fewer messages matter more than fewer bytes.
const DOUBLING_BYTES: usize = 768 << 10;
/// The same on the host with more than two ranks, where a message costs less to start.
const HOST_DOUBLING_BYTES: usize = 192 << 10;
/// Where processes take turns on a card, a kernel that spins costs milliseconds, in which messages move this much.
const TIME_SLICED_BYTES: usize = 24 << 20;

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
            nodes if nodes == self.ranks => self.by_messages(bytes, nodes),
            _ => Algorithm::Hierarchical,
        }
    }

    pub(crate) fn within_node(&self, bytes: usize) -> Algorithm {
        let ranks = self.ranks_on_node;
        match self.peers {
            _ if self.is_all_host => Algorithm::SharedMemory,
            Err(_) => self.by_messages(bytes, ranks),
            Ok(Sharing::TimeSlices) if bytes <= TIME_SLICED_BYTES => self.by_messages(bytes, ranks),
            Ok(_) if bytes <= ONE_SHOT_BYTES / ranks / ranks => Algorithm::OneShot,
            Ok(_) if bytes <= TWO_SHOT_BYTES / ranks => Algorithm::TwoShot,
            Ok(_) => Algorithm::Direct,
        }
    }

    pub(crate) fn by_messages(&self, bytes: usize, ranks: usize) -> Algorithm {
        let most = if self.is_all_host && ranks > 2 { HOST_DOUBLING_BYTES } else { DOUBLING_BYTES };
        if bytes <= most { Algorithm::RecursiveDoubling } else { Algorithm::Chunked }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_the_size_the_ranks_and_where_they_are() {
        use Algorithm::*;
        let choices = |ranks, nodes, peers| {
            let selector = Selector {
                ranks,
                nodes,
                ranks_on_node: ranks / nodes,
                is_one_process: true,
                is_all_host: false,
                is_all_cuda: true,
                peers,
            };
            [12, 192, 3072, 49_152].map(|kib| selector.choose(kib << 10))
        };
        assert_eq!(choices(8, 1, Ok(Sharing::OneLaunch)), [OneShot, TwoShot, Direct, Direct]);
        assert_eq!(choices(2, 1, Ok(Sharing::Cards)), [OneShot, OneShot, Direct, Direct]);
        assert_eq!(
            choices(4, 1, Ok(Sharing::TimeSlices)),
            [RecursiveDoubling, RecursiveDoubling, Chunked, Direct]
        );
        assert_eq!(
            choices(4, 4, Ok(Sharing::OneLaunch)),
            [RecursiveDoubling, RecursiveDoubling, Chunked, Chunked]
        );
        assert_eq!(choices(4, 2, Ok(Sharing::Cards)), [Hierarchical; 4]);
    }
}

//! The ways to carry out a collective.

use std::fmt;
use std::str::FromStr;

use wakeline_core::Error;

/// How a collective moves its data. [`Collectives::check`](crate::Collectives::check) says which of them a job can use.
///
/// Floats are combined in order of rank, except by `RecursiveDoubling`, `Hierarchical` and `Nccl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Chooses for each call, by its size, the number of ranks and where they run.
    #[default]
    Auto,
    /// CUDA on one node: each rank writes all its data to every peer, in packets that carry their own flags.
    OneShot,
    /// CUDA on one node: packets go to the owner of each shard, which sends the result back in packets.
    TwoShot,
    /// CUDA on one node: each rank reduces its shard from its peers' memory and writes it to theirs, between two barriers.
    Direct,
    /// Host memory on one node: each rank reduces its shard from memory that they share.
    SharedMemory,
    /// Messages: pairs of ranks swap all that they have, in log₂(ranks) rounds.
    RecursiveDoubling,
    /// Messages: each rank reduces its shard a chunk at a time, while the next chunk travels.
    Chunked,
    /// Reduces within each node in the best way there, and sends messages between the nodes.
    Hierarchical,
    /// NVIDIA's library, with the `nccl` feature. It needs a card for each rank, and `Auto` never chooses it. Its min and max
    /// pass over a NaN, and its waits have no deadline.
    Nccl,
}

impl Algorithm {
    /// All of them, with `Auto` first.
    pub const ALL: &[Self] = &[
        Self::Auto,
        Self::OneShot,
        Self::TwoShot,
        Self::Direct,
        Self::SharedMemory,
        Self::RecursiveDoubling,
        Self::Chunked,
        Self::Hierarchical,
        Self::Nccl,
    ];

    /// The name that it prints as and is parsed from, such as `two-shot`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::OneShot => "one-shot",
            Self::TwoShot => "two-shot",
            Self::Direct => "direct",
            Self::SharedMemory => "shared-memory",
            Self::RecursiveDoubling => "recursive-doubling",
            Self::Chunked => "chunked",
            Self::Hierarchical => "hierarchical",
            Self::Nccl => "nccl",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|algorithm| algorithm.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|algorithm| algorithm.name()).collect();
            Error::InvalidArgument(format!(
                "there is no algorithm {name:?}: choose from {}",
                names.join(", ")
            ))
        })
    }
}

//! All that the ranks must agree on about one collective.

use std::fmt;

use wakeline_core::comm::{ReduceOp, Subject};
use wakeline_core::{Error, Result};

use crate::Algorithm;
use crate::combine::{OPERATIONS, Reduction, code_of};
use crate::number::NumberType;
use crate::plan::{Plan, RankSet, Shards};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Collective {
    Allreduce(ReduceOp),
    ReduceScatter(ReduceOp),
    Reduce(ReduceOp, usize),
    Allgather,
    Broadcast(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) collective: Collective,
    pub(crate) kind: NumberType,
    /// The length of the whole array, and not of a shard.
    pub(crate) len: usize,
    /// Never `Auto`.
    pub(crate) algorithm: Algorithm,
}

impl Call {
    pub(crate) fn bytes(&self) -> usize {
        self.len.saturating_mul(self.kind.size())
    }

    pub(crate) fn plan(&self, ranks: usize) -> Plan {
        let (source, target, op) = match self.collective {
            Collective::Allreduce(op) => (RankSet::All, RankSet::All, Some(op)),
            Collective::ReduceScatter(op) => (RankSet::All, RankSet::Owner, Some(op)),
            Collective::Reduce(op, root) => (RankSet::All, RankSet::Root(root), Some(op)),
            Collective::Allgather => (RankSet::Owner, RankSet::All, None),
            Collective::Broadcast(root) => (RankSet::Root(root), RankSet::All, None),
        };
        // Where the caller sees the shards, they are as even as can be.
        let unit = if [source, target].contains(&RankSet::Owner) { self.kind.size() } else { Shards::LINE };
        let reduction = op.map(|op| Reduction { kind: self.kind, op, ranks });
        Plan { source, target, shards: Shards::new(self.bytes(), ranks, unit), reduction }
    }

    pub(crate) fn encode(&self) -> Result<Subject> {
        let (collective, op, root) = match self.collective {
            Collective::Allreduce(op) => (0, code_of(op)?, 0),
            Collective::ReduceScatter(op) => (1, code_of(op)?, 0),
            Collective::Reduce(op, root) => (2, code_of(op)?, root),
            Collective::Allgather => (3, 0, 0),
            Collective::Broadcast(root) => (4, 0, root),
        };
        let codes = [collective, op as u8, self.kind as u8, self.algorithm as u8, 0, 0, 0, 0];
        Ok([u64::from_le_bytes(codes), self.len as u64, root as u64, 0])
    }

    pub(crate) fn decode(&[codes, len, root, _]: &Subject) -> Result<Self> {
        let [collective, op, kind, algorithm, ..] = codes.to_le_bytes().map(usize::from);
        let known = || {
            let op = OPERATIONS.get(op)?.0;
            let root = root as usize;
            let collectives = [
                Collective::Allreduce(op),
                Collective::ReduceScatter(op),
                Collective::Reduce(op, root),
                Collective::Allgather,
                Collective::Broadcast(root),
            ];
            Some(Self {
                collective: *collectives.get(collective)?,
                kind: *NumberType::ALL.get(kind)?,
                len: len as usize,
                algorithm: *Algorithm::ALL.get(algorithm)?,
            })
        };
        known().ok_or_else(|| Error::Unsupported("a collective that this version does not know".into()))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |op| code_of(op).map_or("?", |code| OPERATIONS[code as usize].1);
        match self.collective {
            Collective::Allreduce(op) => write!(f, "allreduce ({})", name(op)),
            Collective::ReduceScatter(op) => write!(f, "reduce-scatter ({})", name(op)),
            Collective::Reduce(op, root) => write!(f, "reduce ({}) to rank {root}", name(op)),
            Collective::Allgather => write!(f, "allgather"),
            Collective::Broadcast(root) => write!(f, "broadcast from rank {root}"),
        }?;
        write!(f, " of {} {} by {}", self.len, self.kind.name(), self.algorithm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_read_back_as_it_was_written() {
        for &(op, _) in OPERATIONS {
            use Collective::*;
            for collective in [Allreduce(op), ReduceScatter(op), Reduce(op, 700), Allgather, Broadcast(3)] {
                for (&kind, &algorithm) in NumberType::ALL.iter().zip(Algorithm::ALL.iter().cycle()) {
                    let call = Call { collective, kind, len: usize::MAX / 8, algorithm };
                    assert_eq!(Call::decode(&call.encode().unwrap()), Ok(call));
                }
            }
        }
        assert!(Call::decode(&[u64::MAX; 4]).is_err());
    }
}

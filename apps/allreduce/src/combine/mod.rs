//! Combines arrays element by element, on any backend.

mod combiner;
mod host;

use bytemuck::{Pod, Zeroable};
pub(crate) use combiner::{Combiner, kernel};
pub(crate) use host::{copy_on_host, reduce_on_host, reduce_streaming, stream_on_host};
use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::Value;
use wakeline_core::{Error, Result};

use crate::number::NumberType;

/// Each with its name. Its position is its code, in kernels and between ranks.
pub(crate) const OPERATIONS: &[(ReduceOp, &str)] = &[
    (ReduceOp::Sum, "sum"),
    (ReduceOp::Product, "product"),
    (ReduceOp::Min, "min"),
    (ReduceOp::Max, "max"),
    (ReduceOp::Average, "average"),
];
const SUM: u32 = 0;
const PRODUCT: u32 = 1;
const MIN: u32 = 2;
const MAX: u32 = 3;

pub(crate) fn code_of(op: ReduceOp) -> Result<u32> {
    let code = OPERATIONS.iter().position(|&(known, _)| known == op);
    code.map(|code| code as u32)
        .ok_or_else(|| Error::Unsupported(format!("collectives cannot reduce by {op:?}")))
}

/// The arithmetic of one collective.
///
/// An algorithm that sees all of an element's terms at once does it in one [`whole`](Self::whole) pass. Others must not round
/// in between, so they [`widen`](Self::widen) the terms, combine them as a [`partial`](Self::partial) reduction, and
/// [`finish`](Self::finish).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub(crate) kind: NumberType,
    pub(crate) op: ReduceOp,
    /// What an average is divided by.
    pub(crate) ranks: usize,
}

/// What one launch does.
#[derive(Clone, Copy, Pod, Value, Zeroable)]
#[repr(C)]
pub(crate) struct Pass {
    from: u32,
    to: u32,
    op: u32,
    divisor: u32,
}

impl Pass {
    fn kinds(self) -> [NumberType; 2] {
        [self.from, self.to].map(|code| NumberType::ALL[code as usize])
    }

    /// The narrower of the types of its terms and its result. The other is the same, or the widest for it.
    fn narrowest(self) -> NumberType {
        let [from, to] = self.kinds();
        if from.size() < to.size() { from } else { to }
    }
}

impl Reduction {
    pub(crate) fn partial(self) -> Self {
        let is_average = self.op == ReduceOp::Average;
        Self {
            kind: if is_average || self.kind.is_float() { self.kind.widest() } else { self.kind },
            op: if is_average { ReduceOp::Sum } else { self.op },
            ranks: self.ranks,
        }
    }

    pub(crate) fn whole(self) -> Result<Pass> {
        let divisor = if self.op == ReduceOp::Average { self.ranks as u32 } else { 1 };
        Ok(Pass { from: self.kind as u32, to: self.kind as u32, op: code_of(self.op)?, divisor })
    }

    pub(crate) fn widen(self) -> Result<Pass> {
        Ok(Pass { from: self.kind as u32, ..self.partial().whole()? })
    }

    pub(crate) fn finish(self) -> Result<Pass> {
        Ok(Pass { from: self.partial().kind as u32, ..self.whole()? })
    }

    /// The size of what takes `bytes` before it is widened.
    pub(crate) fn widened(self, bytes: usize) -> usize {
        bytes / self.kind.size() * self.partial().kind.size()
    }
}

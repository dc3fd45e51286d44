//! The kernels over peer memory, and the layouts that they share with the host.

use bytemuck::{Pod, Zeroable};
use wakeline_core::Kernel;
use wakeline_core::comm::ReduceOp;

use crate::Algorithm;
use crate::combine::{OPERATIONS, Reduction, code_of};
use crate::number::NumberType;
use crate::plan::{Plan, RankSet};

/// A thread holds one term from each rank in its registers.
pub(super) const MAX_RANKS: usize = 16;
/// The most blocks for one rank, and the most of those that can use packets.
const MAX_BLOCKS: usize = 256;
const PACKET_BLOCKS: usize = 128;
/// What precedes the packets in a window.
const COUNT_BYTES: usize = (MAX_BLOCKS + PACKET_BLOCKS) * MAX_RANKS * 8 + 128;
/// What a thread loads at once.
const PACK_BYTES: usize = 16;

/// The threads for each peer in a block that uses packets.
fn lanes(ranks: usize) -> usize {
    32 * (8 / ranks).max(1)
}

/// The size of `Window` in `peers.cu`.
pub(super) fn window_bytes(ranks: usize) -> usize {
    COUNT_BYTES + PACKET_BLOCKS * 2 * 2 * ranks * lanes(ranks) * 2 * PACK_BYTES
}

/// The kernels' argument. `peers.cu` describes it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Task {
    pub(super) inputs: [u64; MAX_RANKS],
    pub(super) outputs: [u64; MAX_RANKS],
    pub(super) windows: [u64; MAX_RANKS],
    pub(super) starts: [u64; MAX_RANKS + 1],
    pub(super) alarm: u64,
    pub(super) patience_ns: u64,
    pub(super) stage_bytes: u64,
    pub(super) sources: u32,
    pub(super) targets: u32,
    pub(super) flag_mask: u32,
    pub(super) is_apart: u32,
    pub(super) job_ranks: [u32; MAX_RANKS],
    pub(super) members: [u8; MAX_RANKS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    OneShot,
    TwoShot,
    Direct,
}

impl Method {
    pub(crate) const ALL: [Self; 3] = [Self::OneShot, Self::TwoShot, Self::Direct];

    /// `None` for an algorithm that is not over peer memory.
    pub(crate) fn of(algorithm: Algorithm) -> Option<Self> {
        match algorithm {
            Algorithm::OneShot => Some(Self::OneShot),
            Algorithm::TwoShot => Some(Self::TwoShot),
            Algorithm::Direct => Some(Self::Direct),
            _ => None,
        }
    }

    /// A reduce-scatter or an allgather is one of the two shots already.
    pub(super) fn for_plan(self, plan: &Plan) -> Self {
        let is_half = [plan.source, plan.target].contains(&RankSet::Owner);
        if self == Self::OneShot && is_half { Self::TwoShot } else { self }
    }

    pub(super) fn threads(self, ranks: usize) -> usize {
        if self == Self::Direct { 256 } else { ranks * lanes(ranks) }
    }

    /// The kernel is compiled so that a multiprocessor can hold this many of its blocks.
    pub(super) fn blocks_per_sm(self, ranks: usize) -> usize {
        if self == Self::Direct { 2 } else { 768 / self.threads(ranks) }
    }

    /// The most blocks that one rank has use for.
    pub(super) fn blocks(self, plan: &Plan, ranks: usize) -> usize {
        let packs =
            (if self == Self::OneShot { plan.bytes() } else { plan.shards.longest() }).div_ceil(PACK_BYTES);
        match self {
            Self::Direct => packs.div_ceil(self.threads(ranks) * (8 / ranks).max(1)).min(MAX_BLOCKS),
            _ => packs.div_ceil(lanes(ranks)).min(PACKET_BLOCKS),
        }
    }
}

/// Without a reduction, it only moves data. It has no form for the host.
pub(crate) fn kernel(method: Method, reduction: Option<Reduction>, ranks: usize) -> Kernel {
    let (name, source) = match method {
        Method::Direct => ("direct", include_str!("../kernels/direct.cu")),
        _ => ("packets", include_str!("../kernels/packets.cu")),
    };
    let arithmetic = reduction.unwrap_or(Reduction { kind: NumberType::U32, op: ReduceOp::Sum, ranks });
    let stored = match arithmetic.kind {
        NumberType::F16 | NumberType::Bf16 => "u16",
        kind => kind.name(),
    };
    let total = arithmetic.partial().kind;
    let unsigned = format!("u{}", 8 * total.size());
    let source =
        [include_str!("../kernels/numbers.cu"), include_str!("../kernels/peers.cu"), source].concat();
    let mut kernel = Kernel::without_host(name, source);
    for (code, (_, name)) in OPERATIONS.iter().enumerate() {
        kernel = kernel.define(&format!("OP_{}", name.to_uppercase()), code);
    }
    kernel
        .define("KIND_F16", NumberType::F16 as u32)
        .define("KIND_BF16", NumberType::Bf16 as u32)
        .define("total_t", total.name())
        .define("wrapping_t", if total.is_float() { total.name() } else { &unsigned })
        .define("stored_t", stored)
        .define("STORED_KIND", arithmetic.kind as u32)
        .define("OP", code_of(arithmetic.op).expect("the call was encoded"))
        .define("REDUCES", u8::from(reduction.is_some()))
        .define("RANKS", ranks)
        .define("SHOTS", if method == Method::OneShot { 1 } else { 2 })
        .define("MAX_RANKS", MAX_RANKS)
        .define("MAX_BLOCKS", MAX_BLOCKS)
        .define("PACKET_BLOCKS", PACKET_BLOCKS)
        .define("LANES", lanes(ranks))
        .define("THREADS", method.threads(ranks))
        .define("BLOCKS_PER_SM", method.blocks_per_sm(ranks))
}

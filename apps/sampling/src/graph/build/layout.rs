//! The second pass over the edges, which counts them by target and so decides where each row is kept.

use std::ops::Range;

use wakeline_algorithms::EvenBins;
use wakeline_core::comm::ReduceOp;
use wakeline_core::{Result, ensure};

use super::numbering::Numbering;
use super::pieces::Pieces;
use super::toolkit::Toolkit;
use crate::graph::Edge;
use crate::graph::column::Field;

/// Ranks and blocks get whole bins of targets, of which there are at most this many.
const BINS: usize = 1 << 16;

/// What [`Rows`](crate::graph::Rows) keep for a target, a weight and a time.
const TARGET_BYTES: u64 = 4;
const WEIGHT_BYTES: u64 = 16;
const TIME_BYTES: u64 = 8;

/// Consecutive rows that are sorted together.
pub(super) struct Block {
    pub(super) targets: Range<usize>,
    /// The places of their edges, among the resident edges or among the pinned ones.
    pub(super) edges: Range<usize>,
    pub(super) is_resident: bool,
}

pub(super) struct Layout {
    /// Where each rank's targets start, and then their number.
    pub(super) bounds: Vec<usize>,
    /// This rank's, with the resident ones first.
    pub(super) blocks: Vec<Block>,
}

impl Layout {
    /// A collective.
    pub(super) async fn new(tools: &mut Toolkit, pieces: &mut Pieces, targets: &Numbering) -> Result<Self> {
        let bins = Bins::count(tools, pieces, targets).await?;
        let comm = &tools.worker.comm;
        let first_bins = bins.balance(comm.size());
        for own in first_bins.windows(2) {
            let held: u64 = bins.edges[own[0]..own[1]].iter().sum();
            ensure!(
                held < u32::MAX.into(),
                "one rank would hold {held} edges of one type, and the limit is {}: use more ranks",
                u32::MAX - 1
            );
        }

        let edges = &pieces.edges;
        let edge_bytes = size_of::<Edge>() as u64
            + u64::from(edges.has(Field::Weights)) * WEIGHT_BYTES
            + u64::from(edges.has(Field::Times)) * TIME_BYTES;
        let budget = edges.device_bytes.unwrap_or(u64::MAX);
        let max_buffer_bytes = comm.device().info().capabilities.max_buffer_bytes;
        let fits = |targets: u64, edges: u64| {
            targets * TARGET_BYTES + edges * edge_bytes <= budget
                && ((targets + 1) * TARGET_BYTES).max(edges * size_of::<Edge>() as u64) <= max_buffer_bytes
        };
        let blocks = bins.blocks(first_bins[comm.rank()]..first_bins[comm.rank() + 1], tools.piece_len, fits);
        Ok(Self { bounds: first_bins.into_iter().map(|bin| bins.first_target(bin)).collect(), blocks })
    }
}

/// Runs of `width` targets.
struct Bins {
    targets: usize,
    width: usize,
    /// How many edges each has, over all ranks.
    edges: Vec<u64>,
}

impl Bins {
    /// A collective.
    async fn count(tools: &mut Toolkit, pieces: &mut Pieces, numbering: &Numbering) -> Result<Self> {
        let targets = numbering.nodes.count;
        let width = targets.div_ceil(BINS).max(1);
        let mut totals = vec![0; targets.div_ceil(width)];
        let mut counts = tools.queue().alloc(totals.len())?;
        for piece in 0..pieces.count() {
            let indices = numbering.indices_of(tools, &*pieces.get(Field::Targets, piece)?)?;
            let queue = tools.worker.queue();
            tools.histogram.run(queue, EvenBins::new(0, width as u32)?, &indices, &mut counts)?;
            for (total, &count) in totals.iter_mut().zip(&queue.download(&counts)?.await?) {
                *total += u64::from(count);
            }
        }
        let edges = tools.worker.comm.allreduce_values(ReduceOp::Sum, &totals).await?;
        Ok(Self { targets, width, edges })
    }

    fn first_target(&self, bin: usize) -> usize {
        self.targets.min(bin * self.width)
    }

    /// Each rank's first bin, and then their number. Ranks get about as many edges and targets each.
    fn balance(&self, ranks: usize) -> Vec<usize> {
        let mut loads_before = Vec::new();
        let mut total = 0;
        for &edges in &self.edges {
            loads_before.push(total);
            total += u128::from(edges) + self.width as u128;
        }
        let first_bin =
            |rank| loads_before.partition_point(|&before| before * (ranks as u128) < total * rank as u128);
        (0..=ranks).map(first_bin).collect()
    }

    /// Divides a rank's bins into blocks of at most `max_len` edges and targets, or of one bin. The first bins are resident, as long
    /// as their numbers of targets and edges fit.
    fn blocks(&self, own: Range<usize>, max_len: usize, fits: impl Fn(u64, u64) -> bool) -> Vec<Block> {
        let first_target = self.first_target(own.start);
        let mut blocks: Vec<Block> = Vec::new();
        let mut edges_so_far = 0;
        for bin in own {
            let targets = self.first_target(bin)..self.first_target(bin + 1);
            edges_so_far += self.edges[bin];
            let is_resident = fits((targets.end - first_target) as u64, edges_so_far);
            let len = self.edges[bin] as usize;
            match blocks.last_mut().filter(|last| last.is_resident == is_resident) {
                Some(last) if last.targets.len() + last.edges.len() + targets.len() + len <= max_len => {
                    last.targets.end = targets.end;
                    last.edges.end += len;
                }
                last => {
                    let start = last.map_or(0, |last| last.edges.end);
                    blocks.push(Block { targets, edges: start..start + len, is_resident });
                }
            }
        }
        blocks
    }
}

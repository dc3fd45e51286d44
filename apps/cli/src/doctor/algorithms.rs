//! Checks and times a sum by each algorithm.

use std::collections::HashSet;

use wakeline::Result;
use wakeline::comm::{Communicator, Topology};
use wakeline_allreduce::{Algorithm, Collectives};

use super::{LARGE, SMALL};
use crate::allreduce::{Case, Outcome, Trial};
use crate::job::allgather_text;

pub(super) enum Verdict {
    /// Why this job cannot use it.
    Unavailable(String),
    /// A small sum and a large one.
    Ran([Outcome; 2]),
}

impl Verdict {
    pub(super) fn wrong(&self) -> usize {
        match self {
            Self::Unavailable(_) => 0,
            Self::Ran(sums) => sums.iter().map(|sum| sum.wrong).sum(),
        }
    }
}

/// What the hierarchical algorithm does among the ranks of one node.
pub(super) struct WithinNode {
    /// For a small sum and for a large one.
    pub(super) chosen: [Algorithm; 2],
    /// Why its CUDA devices cannot use each other's memory.
    pub(super) no_peers: Option<String>,
}

/// The answer of each node's first rank.
pub(super) async fn within_nodes(
    comm: &Communicator,
    topology: &Topology,
    collectives: &Collectives,
) -> Result<Vec<WithinNode>> {
    let [small, large] = [SMALL, LARGE].map(|bytes| collectives.algorithm_within_node(bytes));
    let why = collectives.check_peers().err().filter(|_| comm.device().info().backend == "cuda");
    let own = format!("{small} {large} {}", why.map_or(String::new(), |why| why.to_string()));
    let answers = allgather_text(comm, &own).await?;
    let parse = |node| {
        let mut words = answers[topology.ranks_on(node)[0]].splitn(3, ' ');
        let mut next = || words.next().unwrap_or_default();
        let chosen = [next().parse()?, next().parse()?];
        Ok(WithinNode { chosen, no_peers: Some(next().to_owned()).filter(|why| !why.is_empty()) })
    };
    (0..topology.nodes()).map(parse).collect()
}

pub(super) async fn try_one(
    comm: &Communicator,
    collectives: &mut Collectives,
    algorithm: Algorithm,
) -> Result<Verdict> {
    // A library may load on some machines only.
    if let Err(why) = comm.agree(collectives.set_algorithm(algorithm)).await {
        return Ok(Verdict::Unavailable(why.to_string()));
    }
    // NCCL itself would say so only by failing its first call.
    if algorithm == Algorithm::Nccl {
        let cards = comm.allgather_value(comm.device().info().uuid.unwrap_or_default()).await?;
        if cards.iter().collect::<HashSet<_>>().len() < cards.len() {
            return Ok(Verdict::Unavailable("NCCL needs a card for each rank".into()));
        }
    }
    sums(comm, collectives).await.map(Verdict::Ran)
}

async fn sums(comm: &Communicator, collectives: &Collectives) -> Result<[Outcome; 2]> {
    let device = comm.device();
    let [small, large] = [SMALL, LARGE].map(|bytes| bytes / size_of::<f32>());
    let mut trial = Trial::<f32> {
        comm,
        collectives,
        case: Case::SUM,
        queue: device.queue()?,
        input: device.alloc(large)?,
        output: device.alloc(large)?,
    };
    Ok([trial.run(small, false).await?, trial.run(large, false).await?])
}

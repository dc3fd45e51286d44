//! Checks and times a sum by each algorithm.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_allreduce::{Algorithm, Collectives};

use super::{LARGE, SMALL};
use crate::allreduce::{Case, Outcome, Trial};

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

/// Each algorithm's verdict, and the two that `auto` takes for a small sum and for a large one.
pub(super) async fn try_each(comm: &Communicator) -> Result<(Vec<(Algorithm, Verdict)>, [Algorithm; 2])> {
    let mut collectives = Collectives::new(comm).await?;
    let chosen = [SMALL, LARGE].map(|bytes| collectives.algorithm_for(bytes));
    let mut verdicts = Vec::new();
    for &algorithm in Algorithm::ALL.iter().filter(|&&algorithm| algorithm != Algorithm::Auto) {
        // A library may load on some machines only.
        let verdict = match comm.agree(collectives.set_algorithm(algorithm)).await {
            Err(why) => Verdict::Unavailable(why.to_string()),
            Ok(()) => match sums(comm, &collectives).await {
                // NCCL refuses ranks that share a card only at its first call. It comes last, so no other needs the failed handle.
                Err(why) if algorithm == Algorithm::Nccl => Verdict::Unavailable(why.to_string()),
                sums => Verdict::Ran(sums?),
            },
        };
        verdicts.push((algorithm, verdict));
    }
    Ok((verdicts, chosen))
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

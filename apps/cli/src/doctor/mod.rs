//! `wakeline doctor`.

mod algorithms;
mod findings;
mod links;

use std::fmt::Display;
use std::sync::OnceLock;

use findings::Findings;
use links::Distance;
use wakeline::comm::{Communicator, JointRecorder, Topology};
use wakeline::{Error, Result};
use wakeline_allreduce::{Algorithm, Collectives};

use crate::job::Job;
use crate::report::Report;

/// The bytes of a message or a sum whose time is all latency.
const SMALL: usize = 1 << 10;
/// The bytes of one whose time is mostly bandwidth.
const LARGE: usize = 4 << 20;

pub(crate) fn run(job: &mut Job) -> Result<Report> {
    let is_mpi = job.has_other_processes();
    let options = job.options().clone();
    // A job that fails returns no value, and what was found until then is wanted most of all.
    let kept = OnceLock::new();
    let outcome = job.run(async |comm| {
        let mut findings = Findings::new(&comm, is_mpi, &options);
        let outcome = examine(&comm, &mut findings).await;
        if is_mpi || comm.rank() == 0 {
            kept.get_or_init(|| findings);
        }
        outcome
    });
    match kept.get() {
        Some(findings) => Ok(findings.report(outcome.err())),
        None => Err(outcome.expect_err("a job that succeeded has run its ranks")),
    }
}

async fn examine(comm: &Communicator, findings: &mut Findings) -> Result<()> {
    let topology = Topology::discover(comm, 0).await.map_err(during("finding where the ranks are"))?;
    findings.groups = [Distance::Machine, Distance::Node, Distance::Process]
        .map(|distance| (distance, distance.groups(&topology, comm.size())));

    findings.broken_pairs =
        links::check_every_pair(comm).await.map_err(during("sending between all ranks"))?;
    for distance in Distance::ALL {
        findings.links.extend(links::time(comm, &topology, distance).await?);
    }

    let recorder = JointRecorder::new(comm).await.map_err(during("setting up joint recordings"))?;
    findings.planned = Some(recorder.check_planned());

    let mut collectives = Collectives::new(comm).await.map_err(during("setting up collectives"))?;
    findings.chosen = Some([SMALL, LARGE].map(|bytes| collectives.algorithm_for(bytes)));
    if topology.nodes() > 1 {
        let nodes = algorithms::within_nodes(comm, &topology, &collectives).await;
        findings.within_nodes = nodes.map_err(during("asking each node for its algorithms"))?;
    }
    for &algorithm in Algorithm::ALL.iter().filter(|&&algorithm| algorithm != Algorithm::Auto) {
        let verdict = algorithms::try_one(comm, &mut collectives, algorithm).await;
        findings.algorithms.push((algorithm, verdict.map_err(during(format!("summing by {algorithm}")))?));
    }
    Ok(())
}

/// Names the step in which an error came.
fn during(step: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::Data(format!("while {step}: {error}"))
}

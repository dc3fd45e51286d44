//! Joint recordings over NCCL, with four processes on one card as two nodes.

use std::time::Duration;

use wakeline::comm::{Communicator, Mpi};
use wakeline::{Grid, Result, args};
use wakeline_tests::{
    Finished, Jobs, as_rank_of, backends, idle_kernel, mpirun_with_nccl, rerun, role, skip,
};

use super::programs::check_program;
use super::{ring, ring_serially};
use crate::read;

fn on_two_nodes(
    ranks: usize,
    timeout: Duration,
    body: impl AsyncFnOnce(Communicator) -> Result<()>,
    check: impl FnOnce(Finished),
) {
    if role().is_some() {
        let mpi = Mpi::init().unwrap().timeout(timeout).ranks_per_node((ranks / 2).try_into().unwrap());
        return as_rank_of(mpi, "cuda", body);
    }
    let card = backends().iter().find(|backend| backend.backend() == "cuda").map(drop);
    let Some(launcher) = card.and_then(|()| mpirun_with_nccl(ranks)) else { return };
    let job = rerun(Some(launcher), "cuda");
    if job.stdout.contains("libnccl.so.2 did not load") {
        return skip("nccl", "libnccl.so.2 did not load");
    }
    check(job);
}

#[test]
fn programs_and_some_hundreds_of_rounds_give_what_a_serial_loop_does() {
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
        recording.check_planned()?;
        let staged = comm.device().counters().bytes_staged;
        for _ in 0..20 {
            recording.replay_times(10)?;
        }
        assert_eq!(read(&queue, &own).await?, ring_serially(4, 201)[comm.rank()]);
        assert_eq!(comm.device().counters().bytes_staged, staged);
        drop(recording);

        for seed in 0..3 {
            check_program(&comm, seed, true).await?;
        }
        Ok(())
    };
    on_two_nodes(4, Duration::from_secs(100), body, |job| job.ends_in_order(&["passed"; 4]));
}

/// Rank 1 is there on the host, but a kernel that outlasts the timeout holds up its graph.
#[test]
fn a_group_gives_up_on_a_peer_and_names_it() {
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let idle = comm.device().load(&idle_kernel()).await?;
        let (mut recording, mut own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
        recording.check_planned()?;
        own.idle().await?;
        if comm.rank() == 1 {
            for _ in 0..3 {
                // SAFETY: it touches nothing.
                unsafe { queue.launch(&idle, Grid::covering(1, 1), args![&mut own]) }?;
            }
        }
        recording.replay_times(3)?.await
    };
    on_two_nodes(2, Duration::from_secs(8), body, |job| {
        let said = format!("{}{}", job.stdout, job.stderr);
        assert!(
            said.contains("timed out after 8s waiting for rank 1") && !said.contains("passed>"),
            "{job:#?}"
        );
    });
}

//! Joint recordings under MPI.

use std::time::Duration;

use wakeline::comm::Communicator;
use wakeline_tests::{Jobs, under_mpirun};

use super::programs::check_program;
use super::{ring, ring_serially};
use crate::read;

/// They are planned if the ranks are on CUDA.
#[test]
fn programs_and_some_hundreds_of_rounds_give_what_a_serial_loop_does() {
    let body = async |comm: Communicator| {
        let is_cuda = comm.device().info().backend == "cuda";
        for seed in 0..if is_cuda { 3 } else { 1 } {
            check_program(&comm, seed, is_cuda).await?;
        }
        let queue = comm.device().queue()?;
        let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
        let rounds = if is_cuda { 200 } else { 10 };
        for _ in 0..rounds / 10 {
            recording.replay_times(10)?;
        }
        assert_eq!(read(&queue, &own).await?, ring_serially(3, 1 + rounds)[comm.rank()]);
        Ok(())
    };
    under_mpirun(3, Duration::from_secs(100), body, |job| job.ends_in_order(&["passed"; 3]));
}

/// Rank 1 is there on the host, but a kernel that outlasts the timeout holds up its graph.
#[cfg(feature = "cuda")]
#[test]
fn a_kernel_gives_up_on_a_peer_and_names_it() {
    use wakeline::{Grid, args};
    use wakeline_tests::{as_rank, backends, idle_kernel, mpirun, rerun, role};
    if role().is_none() {
        if let Some(launcher) = backends().iter().find(|backend| backend.backend() == "cuda").and(mpirun(2)) {
            let job = rerun(Some(launcher), "cuda");
            let said = format!("{}{}", job.stdout, job.stderr);
            assert!(
                said.contains("timed out after 3s waiting for rank 1") && !said.contains("passed>"),
                "{job:#?}"
            );
        }
        return;
    }
    as_rank("cuda", Duration::from_secs(3), async |comm| {
        let queue = comm.device().queue()?;
        let idle = comm.device().load(&idle_kernel()).await?;
        let (mut recording, mut own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
        recording.check_planned()?;
        if comm.rank() == 1 {
            // SAFETY: it touches nothing.
            unsafe { queue.launch(&idle, Grid::covering(1, 1), args![&mut own]) }?;
        }
        recording.replay_times(3)?.await
    });
}

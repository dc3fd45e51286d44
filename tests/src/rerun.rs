//! Tests that run themselves again, in a process of their own or in those of an MPI job.

use std::process::Command;
use std::{env, thread};

use crate::{Finished, mpi_backends, mpirun, run_to_end};

const ROLE: &str = "WAKELINE_TEST_ROLE";

/// In a process that [`rerun`] started, what it was told. In an MPI job, that is the backend.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// Runs the present test alone in a new process, or in those of a `launcher`.
pub fn rerun(launcher: Option<Command>, role: &str) -> Finished {
    let (binary, test) = (env::current_exe().expect("the test has a binary"), thread::current());
    let mut command = match launcher {
        Some(mut launcher) => {
            launcher.arg(binary);
            launcher
        }
        None => Command::new(binary),
    };
    command.args(["--exact", test.name().expect("a test's thread has its name"), "--nocapture"]);
    run_to_end(command.env(ROLE, role).env_remove("WAKELINE_ONLY"))
}

/// Runs the present test under `mpirun` once for each backend, and checks how each job ended.
pub fn relaunch(ranks: usize, check: impl Fn(Finished)) {
    for backend in mpi_backends() {
        let Some(launcher) = mpirun(ranks) else { return };
        check(rerun(Some(launcher), backend.backend()));
    }
}

/// A launcher for processes that use NCCL on one card. NCCL refuses two ranks on one card of one host, so each process claims a host of its
/// own, and they talk over loopback.
pub fn mpirun_with_nccl(processes: usize) -> Option<Command> {
    let mut launcher = mpirun(processes)?;
    launcher.args(["sh", "-c", r#"NCCL_HOSTID=rank${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$0" "$@""#]);
    launcher.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_NET", "Socket").env("NCCL_RAS_ENABLE", "0");
    Some(launcher)
}

/// In the test's own process, this is [`relaunch`]. In a rank, it is [`as_rank`].
#[cfg(feature = "mpi")]
pub fn under_mpirun(
    ranks: usize,
    timeout: std::time::Duration,
    body: impl AsyncFnOnce(wakeline::comm::Communicator) -> wakeline::Result<()>,
    check: impl Fn(Finished),
) {
    role().map_or_else(|| relaunch(ranks, check), |backend| as_rank(&backend, timeout, body));
}

/// Runs `body` as this process's rank, and prints its outcome for [`Finished::ends_in_order`].
#[cfg(feature = "mpi")]
pub fn as_rank(
    backend: &str,
    timeout: std::time::Duration,
    body: impl AsyncFnOnce(wakeline::comm::Communicator) -> wakeline::Result<()>,
) {
    as_rank_of(wakeline::comm::Mpi::init().unwrap().timeout(timeout), backend, body);
}

/// The same in a job with other settings.
#[cfg(feature = "mpi")]
pub fn as_rank_of(
    mut mpi: wakeline::comm::Mpi,
    backend: &str,
    body: impl AsyncFnOnce(wakeline::comm::Communicator) -> wakeline::Result<()>,
) {
    let outcome = mpi.run(|local_rank| wakeline::Selection::new(backend)?.open(local_rank), body);
    println!("<{} {}>", mpi.rank(), outcome.map_or_else(|error| error.to_string(), |()| "passed".into()));
}

impl Finished {
    /// Asserts that the job ended by itself, and that each rank printed `<rank outcome>`.
    #[track_caller]
    pub fn ends_in_order(&self, outcomes: &[&str]) {
        let said = |(rank, outcome)| self.stdout.contains(&format!("<{rank} {outcome}>"));
        assert!(self.status == Some(0) && outcomes.iter().enumerate().all(said), "{self:#?}");
    }

    /// Asserts that a rank aborted the job with this message.
    #[track_caller]
    pub fn is_aborted(&self, message: &str) {
        assert!(self.status == Some(1) && self.stderr.contains(&format!("error: {message}\n")), "{self:#?}");
    }
}

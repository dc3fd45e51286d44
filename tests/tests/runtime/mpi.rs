//! The MPI transport. Each test runs itself again under `mpirun`, once for each backend.

use std::time::Duration;

use wakeline::comm::{Communicator, Mpi};
use wakeline::{Error, Result};
use wakeline_tests::{Finished, as_rank, mpirun, relaunch, rerun, role, under_mpirun};

use crate::collectives::{check_collectives, check_concurrent_duplicates};
use crate::host_data::{check_host_data, check_receives_of_unknown_length};
use crate::job_end::{checkpoint, checkpoint_taking, failing_task};
use crate::{pattern, read};

const PATIENT: Duration = Duration::from_secs(100);

#[test]
fn messages_and_collectives_work_between_processes() {
    let body = async |comm: Communicator| {
        check_collectives(&comm.duplicate().await?).await?;
        check_host_data(&comm).await?;
        check_receives_of_unknown_length(&comm).await?;
        for _ in 0..20 {
            check_concurrent_duplicates(&comm).await?;
        }
        let (queue, rank, len) = (comm.device().queue()?, comm.rank(), 3_000_000);
        let mut got = comm.device().alloc(len)?;
        comm.send((rank + 1) % 3, Communicator::MAX_TAG, &queue.upload_new(pattern(len, rank))?)?;
        comm.receive((rank + 2) % 3, Communicator::MAX_TAG, &mut got)?;
        assert!(read(&queue, &got).await? == pattern(len, (rank + 2) % 3));
        assert!(matches!(Mpi::init(), Err(Error::Unavailable { .. })));
        Ok(())
    };
    under_mpirun(3, PATIENT, body, |job| job.ends_in_order(&["passed"; 3]));
}

#[test]
fn a_rank_that_fails_while_others_wait_aborts_the_job_with_its_message() {
    let body = async |comm: Communicator| match comm.rank() {
        1 => Err(Error::Data("no disk".into())),
        _ => comm.barrier()?.await,
    };
    under_mpirun(3, PATIENT, body, |job| job.is_aborted("rank 1 failed: no disk"));
}

#[test]
fn a_rank_that_panics_aborts_the_job_with_its_message() {
    let body = async |comm: Communicator| {
        assert!(comm.rank() != 1, "no disk");
        comm.barrier()?.await
    };
    under_mpirun(2, PATIENT, body, |job| job.is_aborted("rank 1 failed: panicked: no disk"));
}

#[test]
fn a_failure_with_nothing_in_flight_reaches_every_rank_as_an_error() {
    let body = async |comm: Communicator| {
        comm.barrier()?.await?;
        if comm.rank() == 1 { Err(Error::Data("no disk".into())) } else { Ok(()) }
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["rank 1 failed: no disk", "no disk"]));
}

#[test]
fn a_timeout_names_the_peer() {
    let body = async |comm: Communicator| match comm.rank() {
        0 => comm.receive(1, 0, &mut comm.device().alloc::<u8>(1)?)?.await,
        _ => std::future::pending().await,
    };
    let message =
        "rank 0 failed: rank 0 timed out after 50ms waiting for rank 1, in the receive from rank 1 (tag 0)";
    under_mpirun(2, Duration::from_millis(50), body, |job| job.is_aborted(message));
}

async fn broadcast_of(comm: Communicator, lens: [usize; 2]) -> Result<()> {
    let copy = comm.duplicate().await?;
    let outcome = copy.broadcast(0, &mut comm.device().alloc::<u8>(lens[comm.rank()])?)?.await;
    comm.barrier()?.await.and(outcome)
}

#[test]
fn a_message_that_is_too_short_is_an_error() {
    let error = "the message from rank 0 to rank 1 failed: 3 bytes were sent where 4 were expected \
        (in `broadcast`, which all ranks must call alike)";
    let check = |job: Finished| job.ends_in_order(&[&format!("rank 1 failed: {error}"), error]);
    under_mpirun(2, PATIENT, async |comm| broadcast_of(comm, [3, 4]).await, check);
}

#[test]
fn a_message_that_is_too_long_is_an_error_and_overruns_nothing() {
    let error = "the message from rank 0 to rank 1 failed: 50000000 bytes were sent where 8192 were expected \
        (in `broadcast`, which all ranks must call alike)";
    let check = |job: Finished| job.ends_in_order(&[&format!("rank 1 failed: {error}"), error]);
    under_mpirun(2, PATIENT, async |comm| broadcast_of(comm, [50_000_000, 8192]).await, check);
}

#[test]
fn receives_of_one_tag_are_filled_in_order() {
    let body = async |comm: Communicator| {
        let (queue, peer, len) = (comm.device().queue()?, 1 - comm.rank(), |round| [3, 50_000][round % 2]);
        let mut got = (0..20).map(|round| comm.device().alloc(len(round))).collect::<Result<Vec<_>>>()?;
        got.iter_mut().try_for_each(|buffer| comm.receive(peer, 0, buffer).map(drop))?;
        (0..20).try_for_each(|round| {
            comm.send(peer, 0, &queue.upload_new(pattern(len(round), round))?).map(drop)
        })?;
        for (round, buffer) in got.iter().enumerate().rev() {
            assert!(read(&queue, buffer).await? == pattern(len(round), round));
        }
        Ok(())
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["passed"; 2]));
}

#[test]
fn a_rank_that_leaves_before_the_run_is_named_at_once() {
    if role().is_none() {
        return relaunch(2, |job| job.ends_in_order(&["rank 1 failed: it left before this run"]));
    }
    let mut mpi = Mpi::init().unwrap();
    if mpi.rank() == 0 {
        let outcome = mpi.run(|_| wakeline::open("reference"), async |comm| comm.barrier()?.await);
        println!("<0 {}>", outcome.unwrap_err());
    }
}

#[test]
fn a_message_that_nobody_received_never_reaches_a_later_communicator() {
    if role().is_none() {
        return relaunch(2, |job| job.ends_in_order(&["[222]"; 2]));
    }
    let (mut mpi, open) = (Mpi::init().unwrap(), |_| wakeline::open("reference"));
    let mut run = |value, rank_1_receives: bool| {
        mpi.run(open, async |comm| {
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(vec![if comm.rank() == 0 { value } else { 0 }])?;
            if comm.rank() == 0 || rank_1_receives {
                comm.broadcast(0, &mut x)?.await?;
            }
            read(&queue, &x).await
        })
    };
    run(111, false).unwrap();
    let got = run(222, true).unwrap();
    println!("<{} {got:?}>", mpi.rank());
}

#[test]
fn a_run_waits_for_host_tasks_and_fails_with_one_that_failed_unseen() {
    let unseen = "host task `save` failed: no disk";
    let Some(backend) = role() else {
        return relaunch(2, |job| job.ends_in_order(&[&format!("rank 1 failed: {unseen}"), unseen]));
    };
    let mut mpi = Mpi::init().unwrap();
    let disk = Default::default();

    let outcome = mpi.run(
        |_| wakeline::open(&backend),
        async |comm| {
            if comm.rank() == 1 {
                failing_task(&comm.device().queue()?, "save")?;
            }
            checkpoint(comm.device(), pattern(9, comm.rank()), &disk)
        },
    );

    assert_eq!(*disk.lock().unwrap(), [pattern(9, mpi.rank())]);
    println!("<{} {}>", mpi.rank(), outcome.unwrap_err());
}

#[test]
fn ranks_that_fail_wait_for_each_others_long_checkpoints() {
    let Some(backend) = role() else { return relaunch(2, |job| job.ends_in_order(&["diverged"; 2])) };
    let mut mpi = Mpi::init().unwrap();
    let disk = Default::default();

    let outcome = mpi.run(
        |_| wakeline::open(&backend),
        async |comm| {
            // Rank 0's takes longer than a rank that has failed waits before it aborts the job.
            let time = Duration::from_secs(if comm.rank() == 0 { 4 } else { 0 });
            checkpoint_taking(time, comm.device(), pattern(9, comm.rank()), &disk)?;
            Err::<(), _>(Error::Data("diverged".into()))
        },
    );

    assert_eq!(*disk.lock().unwrap(), [pattern(9, mpi.rank())]);
    println!("<{} {}>", mpi.rank(), outcome.unwrap_err());
}

#[test]
fn mpi_is_initialized_for_many_threads() {
    let body = async |_: Communicator| {
        assert_eq!(mpi::environment::threading_support(), mpi::Threading::Multiple);
        Ok(())
    };
    under_mpirun(1, PATIENT, body, |job| job.ends_in_order(&["passed"]));
}

/// A measure of how many communicators exist. Open MPI and MPICH both use free numbers before higher ones.
fn next_communicator_number() -> i32 {
    use mpi::traits::{AsRaw, Communicator as _};
    let communicator = mpi::topology::SimpleCommunicator::self_comm().duplicate();
    // SAFETY: the communicator is live.
    unsafe { mpi::ffi::RSMPI_Comm_c2f(communicator.as_raw()) & 0xffff }
}

#[test]
fn a_long_loop_of_duplicates_reuses_communicators_but_none_with_a_message_left_on_it() {
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let mut latest = comm.duplicate().await?;
        let mut kept_longer = Vec::new();
        for round in 0..1100 {
            // One duplicate is made from the one before, and both at once.
            let (next, beside) = futures::future::try_join(latest.duplicate(), comm.duplicate()).await?;
            latest = next;
            for copy in [&latest, &beside] {
                assert_eq!(copy.allgather_value(round + comm.rank()).await?, [round, round + 1]);
            }
            if comm.rank() == 0 && round % 100 == 0 {
                beside.broadcast(0, &mut queue.upload_new(vec![usize::MAX])?)?.await?;
            }
            if comm.rank() == round / 20 % 2 {
                kept_longer.push(beside);
            } else {
                kept_longer.clear();
            }
        }
        let number = next_communicator_number();
        assert!(number < 300, "{number} communicators for 2,200 duplicates");
        Ok(())
    };
    match role() {
        Some(backend) => as_rank(&backend, PATIENT, body),
        None => {
            mpirun(2).map_or((), |launcher| rerun(Some(launcher), "reference").ends_in_order(&["passed"; 2]))
        }
    }
}

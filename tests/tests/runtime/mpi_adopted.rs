//! Joining a program that initialized MPI itself. Each test runs itself again under `mpirun`.

use std::time::Duration;

use mpi::Threading;
use mpi::traits::{AsRaw, Communicator as _, CommunicatorCollectives};
use wakeline::comm::{Communicator, Mpi};
use wakeline::{Error, Result};

use crate::collectives::{check_collectives, check_concurrent_duplicates};
use crate::{pattern, read, refusal};
use wakeline_tests::{relaunch, role};

/// Large enough that the sender, too, has to keep calling MPI.
const LEN: usize = 300_000;

fn joins_at(level: Threading) {
    let Some(backend) = role() else {
        return relaunch(2, |job| job.ends_in_order(&["passed"; 2]));
    };
    // SAFETY: MPI is not initialized, which is refused before the handle is looked at.
    assert!(refusal(unsafe { Mpi::adopt(0) }).contains("has not initialized it"));
    let (universe, provided) = mpi::initialize_with_threading(level).unwrap();
    let world = universe.world();
    assert!(provided == level && matches!(Mpi::init(), Err(Error::Unavailable { .. })));
    // SAFETY: the world is live, the universe outlives this, and only this thread calls MPI.
    let adopt = || unsafe { Mpi::adopt(mpi::ffi::RSMPI_Comm_c2f(world.as_raw())) }.unwrap();
    let (mut joined, rank) = (adopt().timeout(Duration::from_secs(100)), world.rank() as usize);

    let lasting = joined.communicator(wakeline::open(&backend).unwrap()).unwrap();
    let body = async |comm: Communicator| {
        check_collectives(&comm).await?;
        check_concurrent_duplicates(&comm).await?;
        comm.barrier()?.wait()
    };
    let (queue, mut standing) = (lasting.device().queue().unwrap(), lasting.device().alloc(3).unwrap());
    lasting.receive(1 - rank, 1, &mut standing).unwrap();
    joined.run(|_| wakeline::open(&backend), body).unwrap();
    let sent = lasting.send(1 - rank, 1, &queue.upload_new(pattern(3, rank)).unwrap()).unwrap();
    assert_eq!(pollster::block_on(read(&queue, &standing)), Ok(pattern(3, 1 - rank)));
    sent.wait().unwrap();
    world.barrier();
    swap(&lasting, &joined, level).unwrap();
    drop(joined);

    assert!(lasting.barrier().and_then(|barrier| barrier.wait()).is_err(), "it has ended with its job");
    let failure = adopt().run(
        |_| wakeline::open("reference"),
        async |_| if rank == 1 { Err(Error::Data("no disk".into())) } else { Ok(()) },
    );
    assert!(refusal(failure).ends_with("no disk"));
    world.barrier();
    println!("<{rank} passed>");
}

/// Swaps messages under a foreign executor, and then while the program only calls `progress`, if that is needed.
fn swap(comm: &Communicator, joined: &Mpi, level: Threading) -> Result<()> {
    let (queue, rank) = (comm.device().queue()?, comm.rank());
    let (mut got, mut staged) = (comm.device().alloc(LEN)?, comm.device().alloc_host::<u32>(LEN)?);
    let mut start = |round| {
        comm.send(1 - rank, 0, &queue.upload_new(pattern(LEN, round + rank))?)?;
        comm.receive(1 - rank, 0, &mut got)?;
        queue.copy(&got, &mut staged)?;
        let (sender, result) = std::sync::mpsc::channel();
        let tell = queue.host_task("tell", wakeline::args![&staged], move |args| {
            Ok(sender.send(args.read::<u32>().to_vec()))
        });
        tell.map(|request| (request, result))
    };

    let (request, result) = start(10)?;
    pollster::block_on(request)?.unwrap();
    assert!(result.try_recv() == Ok(pattern(LEN, 11 - rank)));

    let (_, result) = start(20)?;
    wakeline_tests::eventually("the message arrived", || {
        if level != Threading::Multiple {
            joined.progress();
        }
        result.try_recv().is_ok()
    });
    assert!(pollster::block_on(read(&queue, &got))? == pattern(LEN, 21 - rank));
    Ok(())
}

#[test]
fn it_joins_a_program_without_threads() {
    joins_at(Threading::Single);
}

#[test]
fn it_joins_a_program_whose_main_thread_makes_all_calls() {
    joins_at(Threading::Funneled);
}

#[test]
fn it_joins_a_program_that_serializes_its_calls() {
    joins_at(Threading::Serialized);
}

#[test]
fn it_joins_a_program_with_full_thread_support_and_makes_progress_alone() {
    joins_at(Threading::Multiple);
}

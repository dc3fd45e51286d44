//! Direct messages under MPI. OpenCL and the simulator have none there, and must give the same results.

use std::time::Duration;

use wakeline::comm::{Communicator, Exchange, Mpi};
use wakeline::{Error, Result, Space};
use wakeline_tests::{Finished, as_rank_of, relaunch, role, under_mpirun};

use super::{BYTES, LEN, check_random_messages, ways};
use crate::{Step, held_queue, pattern, read};

const PATIENT: Duration = Duration::from_secs(100);

fn has_link(comm: &Communicator) -> bool {
    ["cuda", "reference"].contains(&comm.device().info().backend)
}

/// Runs `step`, and checks how many bytes this rank has staged, buffered and taken from peers meanwhile, if its messages can be direct.
async fn takes(
    comm: &Communicator,
    expected: [u64; 3],
    step: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    comm.barrier()?.await?;
    let before = ways(comm);
    step().await?;
    let after = ways(comm);
    let got = [0, 1, 2].map(|way| after[way] - before[way]);
    if has_link(comm) {
        assert_eq!(got, expected, "on rank {}", comm.rank());
    } else {
        assert_eq!(got[1..], [0, 0]);
    }
    comm.barrier()?.await
}

async fn check_all_to_all(comm: &Communicator, staged_peers: u64) -> Result<()> {
    let rank = comm.rank();
    let queue = comm.device().queue()?;
    let piece = |from, to| pattern(LEN, 3 * from + to);
    let sent = queue.upload_new((0..3).flat_map(|to| piece(rank, to)).collect::<Vec<_>>())?;
    let mut got = comm.device().alloc(3 * LEN)?;
    got.idle().await?;
    takes(comm, [2 * staged_peers * BYTES, 0, (3 - staged_peers) * BYTES], async || {
        comm.all_to_all_v(&sent, &[LEN; 3], &mut got, &[LEN; 3])?.await
    })
    .await?;
    assert!(read(&queue, &got).await?.into_iter().eq((0..3).flat_map(|from| piece(from, rank))));
    Ok(())
}

#[test]
fn a_long_message_is_one_copy_unless_a_rank_says_otherwise() {
    let body = async |comm: Communicator| {
        check_all_to_all(&comm, 0).await?;
        for seed in 0..4 {
            check_random_messages(&comm, seed).await?;
        }

        let staged_peers = if comm.rank() == 1 { 3 } else { 1 };
        comm.device().set_peer_access(comm.rank() != 1);
        check_all_to_all(&comm, staged_peers).await?;
        check_random_messages(&comm, 5).await?;
        comm.device().set_peer_access(true);
        comm.device().set_budget(Space::Device, (comm.rank() == 1).then_some(1 << 20));
        check_all_to_all(&comm, staged_peers).await
    };
    under_mpirun(3, PATIENT, body, |job| job.ends_in_order(&["passed"; 3]));
}

#[test]
fn a_job_on_two_nodes_takes_the_best_way_to_each_peer() {
    let Some(backend) = role() else { return relaunch(3, |job| job.ends_in_order(&["passed"; 3])) };
    let mpi = Mpi::init().unwrap().timeout(PATIENT).ranks_per_node(2.try_into().unwrap());
    as_rank_of(mpi, &backend, async |comm| {
        check_all_to_all(&comm, if comm.rank() == 2 { 3 } else { 1 }).await?;
        for seed in 0..4 {
            check_random_messages(&comm, seed).await?;
        }
        Ok(())
    });
}

#[test]
fn neither_side_waits_for_a_buffer_of_the_other() {
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let is_sender = comm.rank() == 0;
        let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;

        // The sender needs its buffer before the receive is posted.
        let expected = if is_sender { [0, BYTES, 0] } else { [0, 0, BYTES] };
        x.idle().await?;
        takes(&comm, expected, async || {
            if is_sender {
                let sent = comm.send(1, 0, &x)?;
                queue.upload(pattern(LEN, 5), &mut x)?.await?;
                return comm.barrier()?.await.and(sent.await);
            }
            comm.barrier()?.await?;
            comm.receive(0, 0, &mut x)?.await
        })
        .await?;
        assert_eq!(read(&queue, &x).await?, pattern(LEN, if is_sender { 5 } else { 0 }));

        // The receiver's buffer is in use until the send has ended.
        let mut old = comm.device().alloc(LEN)?;
        takes(&comm, if is_sender { [0; 3] } else { [0, BYTES, BYTES] }, async || {
            if is_sender {
                comm.send(1, 0, &x)?.await?;
                return comm.barrier()?.await;
            }
            let (held, gate) = held_queue(comm.device())?;
            held.copy(&x, &mut old)?;
            let received = comm.receive(0, 0, &mut x)?;
            comm.barrier()?.await?;
            gate.open();
            received.await
        })
        .await?;
        assert_eq!(read(&queue, &x).await?, pattern(LEN, 5));
        assert!(is_sender || read(&queue, &old).await? == pattern(LEN, 0));
        Ok(())
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["passed"; 2]));
}

#[test]
fn some_hundreds_of_rounds_that_nobody_awaits_give_what_a_serial_loop_does() {
    let body = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let step = Step::load(comm.device()).await?;
        let peer = [(1 - comm.rank(), LEN)];
        let mut exchange = Exchange::new(&comm, &peer, &peer, 2)?;
        let mut own = queue.upload_new(pattern(LEN, comm.rank()))?;
        let mut theirs = comm.device().alloc(LEN)?;
        let mut expected = [0, 1].map(|rank| pattern(LEN, rank));
        for round in 0..200 {
            exchange.start(&own, &mut theirs)?;
            step.apply(&queue, &theirs, &mut own, round)?;
            let old = expected.clone();
            expected
                .iter_mut()
                .zip(old.iter().rev())
                .for_each(|(own, theirs)| Step::on_host(theirs, own, round));
        }
        assert!(read(&queue, &own).await? == expected[comm.rank()]);
        Ok(())
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["passed"; 2]));
}

/// On a card the buffers add up to twice its memory, so each must really be freed, and a new one may get the address of the last.
#[test]
fn memory_that_a_peer_has_written_can_be_freed() {
    let body = async |comm: Communicator| {
        let device = comm.device();
        let queue = device.queue()?;
        let is_cuda = device.info().backend == "cuda";
        let len = if is_cuda { device.info().capabilities.memory_bytes as usize / 20 / 4 } else { 2 * LEN };
        for round in 0..40 {
            if comm.rank() == 0 {
                comm.send(1, 0, &queue.upload_new(pattern(LEN, round))?)?.await?;
                continue;
            }
            let mut large = device.alloc::<u32>(len)?;
            comm.receive(0, 0, large.slice_mut(len - LEN..)?)?;
            assert_eq!(queue.download(large.slice(len - LEN..)?)?.await?[..], pattern(LEN, round));
            large.idle().await?;
            drop(large);
            device.trim();
        }
        comm.barrier()?.await
    };
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&["passed"; 2]));
}

#[test]
fn a_long_message_of_the_wrong_length_is_the_receivers_error() {
    let body = async |comm: Communicator| {
        let mut x = comm.device().alloc::<u32>(LEN + comm.rank())?;
        let outcome = comm.duplicate().await?.broadcast(0, &mut x)?.await;
        comm.barrier()?.await.and(outcome)
    };
    let error = "the message from rank 0 to rank 1 failed: 40000 bytes were sent where 40004 were expected \
        (in `broadcast`, which all ranks must call alike)";
    under_mpirun(2, PATIENT, body, |job| job.ends_in_order(&[&format!("rank 1 failed: {error}"), error]));
}

#[test]
fn a_receive_that_times_out_names_its_peer_and_its_buffer_is_never_written_again() {
    let body = async |comm: Communicator| {
        if comm.rank() == 1 {
            return std::future::pending().await;
        }
        let mut x = comm.device().alloc::<u32>(LEN)?;
        let error = comm.receive(1, 0, &mut x)?.await.unwrap_err();
        let rewritten = comm.device().queue()?.zero(&mut x)?.await;
        assert_eq!(rewritten.is_ok(), !has_link(&comm));
        Err::<(), Error>(error)
    };
    let message =
        "rank 0 failed: rank 0 timed out after 50ms waiting for rank 1, in the receive from rank 1 (tag 0)";
    under_mpirun(2, Duration::from_millis(50), body, |job: Finished| job.is_aborted(message));
}

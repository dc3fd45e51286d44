//! A joint recording gives what its steps would, whether it is planned or not.

#[cfg(all(feature = "mpi", feature = "nccl"))]
mod between_nodes;
#[cfg(feature = "mpi")]
mod between_processes;
mod failures;
mod programs;

use std::any::type_name;

use wakeline::comm::{Communicator, Exchange, JointRecorder, JointRecording, ReduceOp, Reducible};
use wakeline::{Buffer, Error, Queue, Result};
use wakeline_tests::{Jobs, MessagePath, Random, on_every_path};

use crate::{Step, held_queue, pattern, read, refusal};

fn where_planned(test: impl Fn(&Jobs<'_>) -> Result<()>) {
    on_every_path(|jobs| if jobs.plan() { test(jobs) } else { Ok(()) });
}

/// Whether each wait of one rank's kernel for another's takes milliseconds.
fn is_time_sliced(jobs: &Jobs<'_>) -> bool {
    jobs.backend.backend() == "cuda" && !jobs.share_graphs()
}

/// Records a round in which each rank takes a step with the buffer of the rank before it. Returns the rank's own buffer too.
async fn ring(
    comm: &Communicator,
    recorder: &JointRecorder,
    queue: &Queue,
) -> Result<(JointRecording, Buffer<u32>)> {
    let step = Step::load(comm.device()).await?;
    let [next, previous] =
        [1, comm.size() - 1].map(|distance| [((comm.rank() + distance) % comm.size(), 99)]);
    let mut exchange = Exchange::new(comm, &next, &previous, 1)?;
    let mut theirs = comm.device().alloc(99)?;
    let mut own = queue.upload_new(pattern(99, comm.rank()))?;
    let round = || {
        exchange.start(&own, &mut theirs)?;
        step.apply(queue, &theirs, &mut own, 1)?;
        comm.allreduce(ReduceOp::Sum, own.slice_mut(..2)?)
    };
    Ok((recorder.record(round).await?, own))
}

fn ring_serially(ranks: usize, rounds: usize) -> Vec<Vec<u32>> {
    let mut all: Vec<_> = (0..ranks).map(|rank| pattern(99, rank)).collect();
    for _ in 0..rounds {
        let old = all.clone();
        all.iter_mut()
            .enumerate()
            .for_each(|(rank, own)| Step::on_host(&old[(rank + ranks - 1) % ranks], own, 1));
        let sums = [0, 1].map(|at| all.iter().fold(0, |sum, own| own[at].wrapping_add(sum)));
        all.iter_mut().for_each(|own| own[..2].copy_from_slice(&sums));
    }
    all
}

#[test]
fn many_rounds_post_no_message_and_stage_no_byte() {
    where_planned(|jobs| {
        let rounds = if jobs.backend.backend() == "cuda" && !is_time_sliced(jobs) { 100_000 } else { 100 };
        let got = jobs.run(4, async |comm| {
            let queue = comm.device().queue()?;
            let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
            queue.event()?.await?;
            own.idle().await?;
            comm.barrier()?.await?;
            let before = comm.device().counters();
            for _ in 0..rounds / 10 {
                recording.replay()?;
                recording.replay_times(9)?;
            }
            queue.event()?.await?;

            let after = comm.device().counters();
            // Ranks on several nodes meet by messages, once for each call.
            let meetings = if jobs.path == MessagePath::TwoNodes { rounds as u64 / 5 } else { 0 };
            let posts = meetings * if comm.rank() == 0 { 3 } else { 1 };
            assert_eq!(after.sends_posted - before.sends_posted, posts);
            assert_eq!(after.receives_posted - before.receives_posted, posts);
            assert_eq!(after.bytes_staged, before.bytes_staged);
            assert_eq!(after.graph_launches - before.graph_launches, rounds as u64);
            assert_eq!(after.bytes_from_peers - before.bytes_from_peers, rounds as u64 * 99 * 4);
            read(&queue, &own).await
        })?;
        assert_eq!(got, ring_serially(4, rounds + 1));
        Ok(())
    });
}

/// Compares the bits of each reduction of these values, when it is planned and when the host does it.
async fn compare_reductions<T: Reducible>(
    comm: &Communicator,
    recorder: &JointRecorder,
    values: &[T],
) -> Result<()> {
    use ReduceOp::*;
    let queue = comm.device().queue()?;
    let values = queue.upload_new(values.to_vec())?;
    for op in [Sum, Product, Min, Max, Average] {
        let mut x = comm.device().alloc::<T>(values.len())?;
        let reduce = || queue.copy(&values, &mut x).and_then(|_| comm.allreduce(op, &mut x));
        let mut recording = recorder.record(reduce).await?;
        recording.check_planned()?;
        queue.zero(&mut x)?;
        recording.replay()?;
        let planned = queue.download(&x)?.await?;
        queue.copy(&values, &mut x)?;
        comm.allreduce(op, &mut x)?;
        let on_host = queue.download(&x)?.await?;
        for (planned, on_host) in planned.iter().zip(on_host.iter()) {
            let are_nan = [planned, on_host].iter().all(|value| value.partial_cmp(value).is_none());
            assert!(
                are_nan || bytemuck::bytes_of(planned) == bytemuck::bytes_of(on_host),
                "{op:?} of {}",
                type_name::<T>()
            );
        }
    }
    Ok(())
}

#[test]
fn a_planned_allreduce_has_the_bits_of_the_communicators_own() {
    where_planned(|jobs| {
        jobs.run(3, async |comm| {
            let recorder = Jobs::recorder(&comm).await?;
            let mut random = Random::new(comm.rank() as u64);
            let mut reals = random.values(300);
            reals[comm.rank()] = f64::NAN;
            reals[5] = [-0.0, 0.0, -0.0][comm.rank()];
            reals[6] = -0.0;
            let bits: Vec<_> = (0..300).map(|_| random.bits()).collect();
            compare_reductions(&comm, &recorder, &reals).await?;
            compare_reductions(&comm, &recorder, &reals.iter().map(|&real| real as f32).collect::<Vec<_>>())
                .await?;
            compare_reductions(&comm, &recorder, &bits).await?;
            compare_reductions::<i64>(&comm, &recorder, bytemuck::cast_slice(&bits)).await?;
            compare_reductions::<i32>(&comm, &recorder, bytemuck::cast_slice(&bits)).await?;
            compare_reductions::<u16>(&comm, &recorder, bytemuck::cast_slice(&bits)).await?;
            compare_reductions::<i8>(&comm, &recorder, bytemuck::cast_slice(&bits)).await
        })
        .map(drop)
    });
}

#[test]
fn messages_of_any_size_and_alignment_arrive() {
    where_planned(|jobs| {
        let ranges = [0..0, 1..8, 10..12, 12..20, 24..48, 48..80, 83..1_200_001];
        let bytes = |rank| bytemuck::cast_slice::<u32, u8>(&pattern(300_001, rank)).to_vec();
        let got = jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let sent = queue.upload_new(bytes(comm.rank()))?;
            let mut got = comm.device().alloc::<u8>(sent.len())?;
            let swap = || {
                for range in &ranges {
                    comm.send(1 - comm.rank(), 0, sent.slice(range.clone())?)?;
                    comm.receive(1 - comm.rank(), 0, got.slice_mut(range.clone())?)?;
                }
                Ok(())
            };
            let mut recording = Jobs::recorder(&comm).await?.record(swap).await?;
            recording.check_planned()?;
            queue.zero(&mut got)?;
            recording.replay()?;
            Ok(queue.download(&got)?.await?.to_vec())
        })?;

        let mut expected = bytes(1);
        (0..expected.len())
            .filter(|at| !ranges.iter().any(|range| range.contains(at)))
            .for_each(|at| expected[at] = 0);
        assert!(got[0] == expected);
        Ok(())
    });
}

#[test]
fn a_replay_keeps_its_place_on_the_queues_that_it_was_recorded_on() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let (mut recording, _) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
            recording.replay()?.await?;
            let (held, gate) = held_queue(comm.device())?;
            queue.follow(&held.event()?)?;

            let replay = recording.replay()?;
            let later = queue.event()?;

            assert!((0..100).all(|_| replay.status().is_pending()));
            gate.open();
            later.await?;
            replay.await
        })
        .map(drop)
    });
}

#[test]
fn what_cannot_be_planned_is_replayed_step_by_step_and_says_why() {
    where_planned(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let recorder = Jobs::recorder(&comm).await?;
            let peer = 1 - comm.rank();
            let mut x = queue.upload_new(pattern(3, comm.rank()))?;
            let mut y = comm.device().alloc(3)?;

            let mut swap = recorder
                .record(|| comm.send(peer, 0, &x).and_then(|_| comm.receive(peer, 0, &mut x)))
                .await?;
            swap.replay_times(2)?;
            // Between contexts, every message is buffered in its slot.
            let why = Error::Unsupported("its messages wait for each other unless a send is buffered".into());
            assert_eq!(swap.check_planned(), if jobs.share_graphs() { Err(why) } else { Ok(()) });
            assert_eq!(read(&queue, &x).await?, pattern(3, peer));

            // Each receive gets what was sent in the round before.
            comm.send(peer, 1, &x)?;
            let mut lagging = recorder
                .record(|| comm.send(peer, 1, &x).and_then(|_| comm.receive(peer, 1, &mut y)))
                .await?;
            queue.upload(pattern(3, 9), &mut x)?;
            lagging.replay()?;
            assert_eq!(read(&queue, &y).await?, pattern(3, comm.rank()));
            assert!(refusal(lagging.check_planned()).ends_with("do not match within the recording"));
            comm.receive(peer, 1, &mut y)?.await?;

            // Rank 0 asks first for the message that rank 1 can send only after its answer to the other.
            let mut z = comm.device().alloc::<u32>(3)?;
            let relay = || match comm.rank() {
                0 => [comm.receive(1, 2, &mut z), comm.receive(1, 3, &mut y), comm.send(1, 4, &y)],
                _ => [comm.send(0, 3, &x), comm.receive(0, 4, &mut z), comm.send(0, 2, &z)],
            };
            let mut relayed = recorder.record(|| { relay }().into_iter().collect::<Result<Vec<_>>>()).await?;
            queue.upload(pattern(3, 11), &mut x)?;
            relayed.replay()?;
            assert_eq!(read(&queue, &z).await?, pattern(3, 11));
            assert_eq!(relayed.check_planned().is_ok(), jobs.share_graphs(), "{relayed:?}");

            let mut on_host = comm.device().alloc_host::<u32>(3)?;
            let hosted = recorder.record(|| comm.broadcast(0, &mut on_host)).await?;
            assert_eq!(refusal(hosted.check_planned()), "rank 0 has a message on a host buffer");
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn recordings_of_one_recorder_take_turns_in_any_order() {
    where_planned(|jobs| {
        let got = jobs.run(3, async |comm| {
            let queue = comm.device().queue()?;
            let recorder = Jobs::recorder(&comm).await?;
            let (mut first, x) = ring(&comm, &recorder, &queue).await?;
            let (mut second, y) = ring(&comm, &recorder, &queue).await?;
            for turn in 0..3 {
                first.replay_times(turn)?;
                second.replay_times(2)?;
            }
            drop((first, second, recorder));
            Ok([read(&queue, &x).await?, read(&queue, &y).await?])
        })?;
        assert!(got.iter().map(|own| &own[0]).eq(&ring_serially(3, 4)));
        assert!(got.iter().map(|own| &own[1]).eq(&ring_serially(3, 7)));
        Ok(())
    });
}

//! A joint recording gives what its steps would, whether it is planned or not.

use std::any::type_name;
use std::sync::Barrier;
use std::time::Duration;

use wakeline::comm::{Communicator, Exchange, JointRecorder, JointRecording, ReduceOp, Reducible};
use wakeline::{Buffer, Error, Queue, Result};
use wakeline_algorithms::Gather;
use wakeline_tests::{Jobs, Random, on_every_path, seeds};

use crate::direct_messages::look_up;
use crate::{Step, held_queue, pattern, read, refusal};

fn where_planned(test: impl Fn(&Jobs<'_>) -> Result<()>) {
    on_every_path(|jobs| if jobs.plan() { test(jobs) } else { Ok(()) });
}

/// Whether each wait of one rank's kernel for another's takes milliseconds.
fn is_time_sliced(jobs: &Jobs<'_>) -> bool {
    jobs.backend.backend() == "cuda" && !jobs.share_graphs()
}

/// The buffers of each rank, and the elements in each for each rank.
const BUFFERS: usize = 4;
const SHARE: usize = 6;

/// What every rank does from one of its buffers to another.
#[derive(Clone, Copy, Debug)]
enum Action {
    /// On one of two queues.
    Step(usize),
    /// A send to the next rank, and a receive from the one before.
    Shift,
    AllToAll,
    /// Of the first share.
    Allgather,
    Broadcast(usize),
    Allreduce,
    /// The same as a shift, but of the rows of this width in reverse.
    ShiftReversed(usize),
}

type Program = Vec<(Action, [usize; 2])>;

fn program(seed: u64, ranks: usize) -> Program {
    use Action::*;
    let mut random = Random::new(seed);
    let line = |_| {
        let others = [
            Shift,
            AllToAll,
            Allgather,
            Broadcast(random.below(ranks)),
            Allreduce,
            ShiftReversed(1 + random.below(3)),
        ];
        let action = others.get(random.below(11)).copied().unwrap_or(Step(random.below(2)));
        let from = random.below(BUFFERS);
        (action, [from, (from + 1 + random.below(BUFFERS - 1)) % BUFFERS])
    };
    (0..24).map(line).collect()
}

/// The oracle. `all` has each rank's buffers.
fn run_serially(program: &Program, all: &mut [Vec<Vec<u32>>]) {
    let ranks = all.len();
    for &(action, [from, to]) in program {
        let old = all.to_vec();
        let share = |rank: usize, share: usize| &old[rank][from][share * SHARE..][..SHARE];
        for (rank, own) in all.iter_mut().enumerate() {
            let previous = &old[(rank + ranks - 1) % ranks][from];
            let target = &mut own[to];
            match action {
                Action::Step(_) => Step::on_host(&old[rank][from], target, rank as u32),
                Action::Shift => target.clone_from(previous),
                Action::AllToAll => {
                    *target = (0..ranks).flat_map(|peer| share(peer, rank)).copied().collect()
                }
                Action::Allgather => *target = (0..ranks).flat_map(|peer| share(peer, 0)).copied().collect(),
                Action::Broadcast(root) => target.clone_from(&old[root][to]),
                Action::Allreduce => {
                    for (at, sum) in target.iter_mut().enumerate() {
                        *sum = old.iter().fold(0, |sum, theirs| theirs[to][at].wrapping_add(sum));
                    }
                }
                Action::ShiftReversed(width) => {
                    *target = previous.chunks(width).rev().flatten().copied().collect()
                }
            }
        }
    }
}

/// One rank's means to run a program.
struct Rank {
    comm: Communicator,
    queues: [Queue; 2],
    step: Step,
    gather: Gather<u32>,
    exchange: Exchange<u32>,
    buffers: Vec<Buffer<u32>>,
    packed: Buffer<u32>,
    /// For each width from 1, the rows in reverse.
    reversed: Vec<Buffer<u32>>,
}

impl Rank {
    async fn new(comm: &Communicator, buffers: &[Vec<u32>]) -> Result<Self> {
        let device = comm.device();
        let queue = device.queue()?;
        let len = SHARE * comm.size();
        let [next, previous] =
            [1, comm.size() - 1].map(|distance| [((comm.rank() + distance) % comm.size(), len)]);
        let reversed = |width| queue.upload_new((0..len as u32 / width).rev().collect::<Vec<_>>());
        Ok(Self {
            exchange: Exchange::new(&comm.duplicate().await?, &next, &previous, 2)?,
            comm: comm.clone(),
            step: Step::load(device).await?,
            gather: Gather::load(device).await?,
            buffers: buffers.iter().map(|values| queue.upload_new(values.clone())).collect::<Result<_>>()?,
            packed: device.alloc(len)?,
            reversed: (1..=3).map(reversed).collect::<Result<_>>()?,
            queues: [queue, device.queue()?],
        })
    }

    fn submit(&mut self, program: &Program) -> Result<()> {
        let Self { comm, queues, step, gather, exchange, buffers, packed, reversed } = self;
        let rank = comm.rank();
        let ranks = comm.size();
        for &(action, places) in program {
            let [from, to] = buffers.get_disjoint_mut(places).unwrap();
            let from = &*from;
            match action {
                Action::Step(queue) => _ = step.apply(&queues[queue], from, to, rank as u32)?,
                Action::Shift => {
                    comm.send((rank + 1) % ranks, 0, from)?;
                    comm.receive((rank + ranks - 1) % ranks, 0, to)?;
                }
                Action::AllToAll => {
                    _ = comm.all_to_all_v(from, &vec![SHARE; ranks], to, &vec![SHARE; ranks])?
                }
                Action::Allgather => _ = comm.allgather(from.slice(..SHARE)?, to)?,
                Action::Broadcast(root) => _ = comm.broadcast(root, to)?,
                Action::Allreduce => _ = comm.allreduce(ReduceOp::Sum, to)?,
                Action::ShiftReversed(width) => {
                    let rows = &reversed[width - 1];
                    gather.rows(&queues[1], from, width, rows, &mut *packed)?;
                    // SAFETY: the rows are those of a buffer, and nothing writes their list.
                    unsafe { exchange.start_gathered(from, width, rows, &*packed, to) }?;
                }
            }
        }
        Ok(())
    }
}

/// Replays the program of this seed among other work.
async fn check_program(comm: &Communicator, seed: u64, is_planned: bool) -> Result<()> {
    let ranks = comm.size();
    let repeated = program(seed, ranks);
    let between = program(seed + 1000, ranks)[..4].to_vec();
    let own = |rank| (0..BUFFERS).map(|buffer| pattern(SHARE * ranks, rank * BUFFERS + buffer)).collect();
    let mut expected: Vec<Vec<_>> = (0..ranks).map(own).collect();
    let mut rank = Rank::new(comm, &expected[comm.rank()]).await?;

    let mut recording = Jobs::recorder(comm).await?.record(|| rank.submit(&repeated)).await?;
    assert_eq!(recording.check_planned().is_ok(), is_planned, "{recording:?}");
    recording.replay()?;
    rank.submit(&between)?;
    recording.replay_times(2)?;
    recording.replay()?;
    drop(recording);

    for program in [&repeated, &repeated, &between, &repeated, &repeated, &repeated] {
        run_serially(program, &mut expected);
    }
    for (buffer, expected) in rank.buffers.iter().zip(&expected[comm.rank()]) {
        assert_eq!(&read(&rank.queues[0], buffer).await?, expected, "with the seed {seed}");
    }
    Ok(())
}

#[test]
fn random_programs_give_what_a_serial_loop_does_among_other_work() {
    on_every_path(|jobs| {
        for seed in seeds(if !jobs.plan() {
            1
        } else if is_time_sliced(jobs) {
            2
        } else {
            8
        }) {
            jobs.run([3, 2, 7][seed as usize % 3], async |comm| {
                check_program(&comm, seed, jobs.plan()).await
            })?;
        }
        Ok(())
    });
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
            assert_eq!(
                after.sends_posted + after.receives_posted,
                before.sends_posted + before.receives_posted
            );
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
fn ranks_that_replay_different_things_get_a_mismatch_with_both() {
    where_planned(|jobs| {
        let outcome = jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let (mut recording, _) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
            recording.replay_times(1 + comm.rank())?.await
        });
        let both =
            "rank 1 called 2 replays of joint recording 0 where rank 0 called 1 replay of joint recording 0";
        assert!(refusal(outcome).ends_with(both));
        Ok(())
    });
}

#[test]
fn a_rank_that_has_ended_or_failed_is_named_at_once() {
    where_planned(|jobs| {
        for (outcome_of_rank_1, expected) in
            [(Ok(()), "rank 1 ended without it"), (Err(Error::Data("no disk".into())), "no disk")]
        {
            let outcome = jobs.run(2, async |comm| {
                let queue = comm.device().queue()?;
                let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
                own.idle().await?;
                if comm.rank() == 0 { recording.replay()?.await } else { outcome_of_rank_1.clone() }
            });
            let message = refusal(outcome);
            assert!(message.ends_with(expected), "{message}");
        }
        Ok(())
    });
}

#[test]
fn a_late_rank_is_named_within_the_timeout_and_no_buffer_is_written() {
    where_planned(|jobs| {
        let both = Barrier::new(2);
        let outcome = jobs.run_within(
            Duration::from_secs(if jobs.backend.backend() == "cuda" { 10 } else { 2 }),
            2,
            async |comm| {
                let queue = comm.device().queue()?;
                let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
                own.idle().await?;
                let seen = if comm.rank() == 0 { recording.replay()?.await } else { Ok(()) };
                both.wait();
                if comm.rank() == 1 {
                    assert_eq!(read(&queue, &own).await?, ring_serially(2, 1)[1]);
                }
                seen
            },
        );
        assert!(matches!(outcome, Err(Error::Timeout { rank: 0, peer: 1, .. })), "{outcome:?}");
        Ok(())
    });
}

#[test]
fn a_check_that_fails_on_one_rank_fails_the_job_and_in_one_graph_the_replay_on_all() {
    where_planned(|jobs| {
        let all = Barrier::new(3);
        let outcome = jobs.run(3, async |comm| {
            let queue = comm.device().queue()?;
            let kernel = look_up::load(comm.device()).await?;
            // Rank 2's index leaves its table in the first round.
            let table = queue.upload_new(vec![if comm.rank() == 2 { 5 } else { 0 }])?;
            let mut x = comm.device().alloc(1)?;
            let recorder = Jobs::recorder(&comm).await?;
            let mut recording = recorder.record(|| kernel.launch(&queue, &table, &mut x)).await?;
            recording.replay_times(2)?;
            let seen = read(&queue, &x).await;
            all.wait();
            let has_failed = matches!(&seen, Err(Error::Kernel { kernel, .. }) if kernel == "look_up");
            assert_eq!(has_failed, jobs.share_graphs() || comm.rank() == 2, "{seen:?}");
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::Kernel { .. })), "{outcome:?}");
        Ok(())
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

#[test]
fn work_that_was_recorded_before_an_error_still_runs() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let x = queue.upload_new(pattern(5, comm.rank()))?;
            let mut y = comm.device().alloc(5)?;
            let failing = || queue.copy(&x, &mut y).and(Err::<(), _>(Error::Data("no disk".into())));

            assert_eq!(refusal(Jobs::recorder(&comm).await?.record(failing).await), "no disk");

            assert_eq!(read(&queue, &y).await?, pattern(5, comm.rank()));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn an_error_in_one_ranks_body_reaches_all() {
    where_planned(|jobs| {
        for error in [Error::Data("no disk".into()), Error::Unsupported("no tape".into())] {
            let errors = jobs.run(3, async |comm| {
                let body = || if comm.rank() == 1 { Err(error.clone()) } else { Ok(()) };
                Ok(Jobs::recorder(&comm).await?.record(body).await.err())
            })?;
            assert_eq!(errors, vec![Some(error); 3]);
        }
        Ok(())
    });
}

#[test]
fn a_collective_that_only_some_ranks_recorded_pairs_with_no_later_one() {
    where_planned(|jobs| {
        let outcome = jobs.run(2, async |comm| {
            let mut x = comm.device().queue()?.upload_new(pattern(5, comm.rank()))?;
            let body = || match comm.rank() {
                0 => comm.allreduce(ReduceOp::Sum, &mut x),
                _ => Err(Error::Data("no disk".into())),
            };
            assert_eq!(refusal(Jobs::recorder(&comm).await?.record(body).await), "no disk");
            let _ = async { comm.allreduce(ReduceOp::Sum, &mut x)?.await }.await;
            Ok(())
        });
        assert!(refusal(outcome).contains("no disk"));
        Ok(())
    });
}

#[cfg(feature = "mpi")]
mod between_processes {
    use wakeline_tests::under_mpirun;

    use super::*;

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
        use wakeline::{Grid, Kernel, args};
        use wakeline_tests::{as_rank, backends, mpirun, rerun, role};
        const IDLE: &str = r#"
            FUNCTION u64 now() { u64 t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; }
            KERNEL void idle(OUT(u32, x)) { for (const u64 start = now(); now() - start < 8000000000;) {} }"#;
        if role().is_none() {
            if let Some(launcher) =
                backends().iter().find(|backend| backend.backend() == "cuda").and(mpirun(2))
            {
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
            let idle = comm.device().load(&Kernel::new("idle", IDLE, |_| ())).await?;
            let (mut recording, mut own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
            recording.check_planned()?;
            if comm.rank() == 1 {
                // SAFETY: it touches nothing.
                unsafe { queue.launch(&idle, Grid::covering(1, 1), args![&mut own]) }?;
            }
            recording.replay_times(3)?.await
        });
    }
}

//! Random programs of kernels, messages and collectives, beside a serial loop.

use wakeline::comm::{Communicator, Exchange, ReduceOp};
use wakeline::{Buffer, Queue, Result};
use wakeline_algorithms::Gather;
use wakeline_tests::{Jobs, Random, on_every_path, seeds};

use super::is_time_sliced;
use crate::{Step, pattern, read};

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
pub(super) async fn check_program(comm: &Communicator, seed: u64, is_planned: bool) -> Result<()> {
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

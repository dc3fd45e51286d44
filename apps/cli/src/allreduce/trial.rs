//! Checks and times one collective at one size.

use std::ops::Range;
use std::time::Instant;

use wakeline::comm::Communicator;
use wakeline::{Buffer, Completion, Queue, Result};
use wakeline_allreduce::{Collectives, Operands};

use super::options::{Collective, Operation};
use super::pattern::{Pattern, Sample, count_wrong, repeat};

/// A batch has as many calls as move this much, within [`CALLS`].
const BATCH_BYTES: usize = 128 << 20;
const CALLS: [usize; 2] = [2, 20];
/// Batches are timed for about this long.
const SECONDS: f64 = 0.05;

/// What a trial runs.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(super) collective: Collective,
    pub(super) op: Operation,
    pub(super) seed: u64,
    pub(super) no_replay: bool,
}

impl Case {
    /// An allreduce that adds, timed in replays.
    pub(crate) const SUM: Self =
        Self { collective: Collective::Allreduce, op: Operation::Sum, seed: 0, no_replay: false };
}

/// Over all ranks.
pub(crate) struct Outcome {
    pub(crate) seconds: f64,
    pub(crate) wrong: usize,
}

pub(crate) struct Trial<'a, T> {
    pub(crate) comm: &'a Communicator,
    pub(crate) collectives: &'a Collectives,
    pub(crate) case: Case,
    pub(crate) queue: Queue,
    /// Long enough for every size.
    pub(crate) input: Buffer<T>,
    pub(crate) output: Buffer<T>,
}

impl<T: Sample> Trial<'_, T> {
    pub(crate) async fn run(&mut self, len: usize, in_place: bool) -> Result<Outcome> {
        let seed = self.case.seed.wrapping_add(2 * len as u64 + u64::from(in_place));
        let pattern = Pattern { op: self.case.op, ranks: self.comm.size(), seed };
        let mut values = self.comm.device().alloc_pinned(len)?;
        repeat(&pattern.input(self.comm.rank()), 0, &mut values);
        let given = if in_place { &mut self.output } else { &mut self.input };
        self.queue.upload(values, given.slice_mut(..len)?)?.await?;

        self.call(len, in_place)?.await?;
        let mut wrong = self.count_wrong(len, pattern).await?;
        let seconds = self.time(len, in_place).await?;
        if !in_place {
            // The timed calls have the same right result.
            wrong = wrong.max(self.count_wrong(len, pattern).await?);
        }
        Ok(Outcome { seconds, wrong: self.comm.allgather_value(wrong).await?.iter().sum() })
    }

    /// The parts of the whole array that this rank gives, and gets.
    fn parts(&self, len: usize) -> [Range<usize>; 2] {
        match self.case.collective {
            Collective::ReduceScatter => [0..len, self.collectives.shard(len)],
            Collective::Allgather => [self.collectives.shard(len), 0..len],
            Collective::Reduce if self.comm.rank() != 0 => [0..len, 0..0],
            _ => [0..len, 0..len],
        }
    }

    fn call(&mut self, len: usize, in_place: bool) -> Result<Completion> {
        let [gives, gets] = self.parts(len);
        let op = self.case.op.into();
        let data: Operands<'_, T> = if in_place {
            self.output.slice_mut(..len)?.into()
        } else {
            (self.input.slice(gives)?, self.output.slice_mut(gets)?).into()
        };
        let request = match self.case.collective {
            Collective::Allreduce => self.collectives.allreduce(op, data),
            Collective::ReduceScatter => self.collectives.reduce_scatter(op, data),
            Collective::Allgather => self.collectives.allgather(data),
            Collective::Broadcast => self.collectives.broadcast(0, data),
            Collective::Reduce => self.collectives.reduce(op, 0, data),
        };
        Ok(request?.event())
    }

    /// On this rank.
    async fn count_wrong(&self, len: usize, pattern: Pattern) -> Result<usize> {
        let values = self.queue.download(self.output.slice(..len)?)?.await?;
        let [_, gets] = self.parts(len);
        let wrong_in =
            |period: Vec<T>, range: Range<usize>| count_wrong(&period, range.start, &values[range]);
        Ok(match self.case.collective {
            Collective::Broadcast => wrong_in(pattern.input(0), gets),
            Collective::Allgather => {
                let shards =
                    self.comm.allgather_value([self.parts(len)[0].start, self.parts(len)[0].end]).await?;
                shards
                    .iter()
                    .enumerate()
                    .map(|(rank, &[start, end])| wrong_in(pattern.input(rank), start..end))
                    .sum()
            }
            _ => wrong_in(pattern.reduced(), gets),
        })
    }

    /// The time for one of many calls that follow each other with no wait, on the slowest rank.
    async fn time(&mut self, len: usize, in_place: bool) -> Result<f64> {
        let comm = self.comm;
        let no_replay = self.case.no_replay;
        // A simulation's order must not depend on a clock.
        let is_simulated = comm.device().info().backend == wakeline::sim::NAME;
        // Between processes that take turns on a card, a call of any size can take many milliseconds.
        let start = Instant::now();
        self.call(len, in_place)?.await?;
        let slowest =
            comm.allgather_value(start.elapsed().as_secs_f64()).await?.into_iter().fold(0.0, f64::max);
        let affordable = if is_simulated { usize::MAX } else { (SECONDS / slowest) as usize };
        let calls = (BATCH_BYTES / (len * size_of::<T>()).max(1)).min(affordable).clamp(CALLS[0], CALLS[1]);
        let mut submit = || {
            (1..calls)
                .try_for_each(|_| self.call(len, in_place).map(drop))
                .and_then(|()| self.call(len, in_place))
        };
        let mut recording = (!no_replay).then(|| comm.device().record(|| submit().map(drop))).transpose()?;
        let mut batch = || recording.as_mut().map_or_else(&mut submit, |recording| recording.replay());
        let mut time_of = async |batches: usize| {
            comm.barrier()?.await?;
            let start = Instant::now();
            (1..batches).try_for_each(|_| batch().map(drop))?;
            batch()?.wait()?;
            let all = comm.allgather_value(start.elapsed().as_secs_f64() / batches as f64).await?;
            Ok::<_, wakeline::Error>(all.into_iter().fold(0.0, f64::max))
        };
        // A replay becomes a graph the second time.
        time_of(2).await?;
        let batches = if is_simulated { 1 } else { (SECONDS / time_of(1).await?).clamp(1.0, 200.0) as usize };
        Ok(time_of(batches).await? / calls as f64)
    }
}

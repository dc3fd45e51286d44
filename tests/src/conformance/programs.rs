//! Random programs give what running them one step at a time gives.
//!
//! Every rank runs the same program on data of its own, and keeps a serial model of all the ranks beside it.

use std::ops::Range;

use wakeline::comm::{Communicator, InProcess, ReduceOp};
use wakeline::{Buffer, Gate, Queue, Recording, Result, args};

use super::Open;
use crate::{Random, Step, pattern};

const LEN: usize = 6000;
const TURNS: usize = 100;

/// A buffer, by its number in the model, and a range of it.
type Part = (usize, Range<usize>);

/// What a recording can hold.
#[derive(Clone)]
struct Operation {
    kind: Kind,
    queue: usize,
    from: Part,
    to: Part,
}

#[derive(Clone, Copy)]
enum Kind {
    Kernel(u32),
    Copy,
    /// To the next rank, with this tag.
    Shift(u32),
    Allreduce,
    Broadcast(usize),
}

struct Program {
    comm: Communicator,
    random: Random,
    step: Step,
    queues: [Queue; 3],
    /// Those that are live, with their numbers.
    buffers: Vec<(usize, Buffer<u32>)>,
    /// By number, then by rank.
    model: Vec<Vec<Vec<u32>>>,
    split: Vec<usize>,
    recordings: Vec<(Recording, Vec<Operation>)>,
    gates: Vec<Gate>,
}

impl Program {
    fn add_buffer(&mut self, buffer: Buffer<u32>, values: Vec<Vec<u32>>) {
        self.buffers.push((self.model.len(), buffer));
        self.model.push(values);
    }

    fn take_buffer(&mut self) -> (usize, Buffer<u32>) {
        self.buffers.swap_remove(self.random.below(self.buffers.len()))
    }

    fn draw(&mut self) -> Operation {
        let (random, count) = (&mut self.random, self.buffers.len());
        let to = random.below(count);
        let ends = [(to + 1 + random.below(count - 1)) % count, to].map(|index| &self.buffers[index]);
        let room = ends[0].1.len().min(ends[1].1.len());
        let len = if random.below(3) == 0 { room } else { random.below(room + 1) };
        let [from, to] = ends.map(|(number, buffer)| {
            let start = random.below(buffer.len() - len + 1);
            (*number, start..start + len)
        });
        let kind = match random.below(12) {
            0..6 => Kind::Kernel(random.below(1000) as u32),
            6..8 => Kind::Copy,
            8..10 => Kind::Shift(random.below(2) as u32),
            10 => Kind::Allreduce,
            _ => Kind::Broadcast(random.below(self.comm.size())),
        };
        // Mostly one queue, so that recordings have runs to merge.
        Operation { kind, queue: random.below(6).saturating_sub(3), from, to }
    }

    fn submit(&mut self, Operation { kind, queue, from, to }: &Operation) -> Result<()> {
        let position = |(number, _): &Part| self.buffers.iter().position(|(own, _)| own == number).unwrap();
        let positions = [position(from), position(to)];
        let [(_, x), (_, y)] = self.buffers.get_disjoint_mut(positions).unwrap();
        let (x, y, queue) = (x.slice(from.1.clone())?, y.slice_mut(to.1.clone())?, &self.queues[*queue]);
        let (comm, rank, size) = (&self.comm, self.comm.rank(), self.comm.size());
        match *kind {
            Kind::Kernel(k) => self.step.apply(queue, x, y, k).map(drop),
            Kind::Copy => queue.copy(x, y).map(drop),
            Kind::Shift(tag) => {
                comm.send((rank + 1) % size, tag, x)?;
                comm.receive((rank + size - 1) % size, tag, y).map(drop)
            }
            Kind::Allreduce => comm.allreduce(ReduceOp::Sum, y).map(drop),
            Kind::Broadcast(root) => comm.broadcast(root, y).map(drop),
        }
    }

    fn apply_to_model(&mut self, Operation { kind, from, to, .. }: &Operation) {
        let values = |(number, range): &Part| -> Vec<_> {
            self.model[*number].iter().map(|all| all[range.clone()].to_vec()).collect()
        };
        let (xs, ys, size) = (values(from), values(to), self.comm.size());
        for (rank, all) in self.model[to.0].iter_mut().enumerate() {
            let y = &mut all[to.1.clone()];
            match *kind {
                Kind::Kernel(k) => Step::on_host(&xs[rank], y, k),
                Kind::Copy => y.copy_from_slice(&xs[rank]),
                Kind::Shift(_) => y.copy_from_slice(&xs[(rank + size - 1) % size]),
                Kind::Allreduce => (0..)
                    .zip(y)
                    .for_each(|(at, y)| *y = ys.iter().fold(0, |sum, own| own[at].wrapping_add(sum))),
                Kind::Broadcast(root) => y.copy_from_slice(&ys[root]),
            }
        }
    }

    fn record(&mut self) -> Result<()> {
        let operations: Vec<_> = (0..self.random.below(10)).map(|_| self.draw()).collect();
        let recording =
            self.comm.device().clone().record(|| operations.iter().try_for_each(|one| self.submit(one)))?;
        operations.iter().for_each(|one| self.apply_to_model(one));
        self.recordings.push((recording, operations));
        Ok(())
    }

    fn replay(&mut self) -> Result<()> {
        let (recording, operations) = self.recordings.swap_remove(self.random.below(self.recordings.len()));
        let uses_split = |one: &Operation| {
            self.split.contains(&one.to.0)
                || (self.split.contains(&one.from.0)
                    && !matches!(one.kind, Kind::Allreduce | Kind::Broadcast(_)))
        };
        if operations.iter().any(uses_split) {
            assert!(recording.replay().is_err(), "a recording must not use a buffer that has been split");
            return Ok(());
        }
        recording.replay()?;
        operations.iter().for_each(|one| self.apply_to_model(one));
        if self.random.below(5) > 0 {
            self.recordings.push((recording, operations));
        }
        Ok(())
    }

    fn split(&mut self) -> Result<()> {
        let (number, buffer) = self.take_buffer();
        let (len, cut) = (buffer.len(), self.random.below(buffer.len() + 1));
        for (part, range) in buffer.split(&[cut, len - cut])?.into_iter().zip([0..cut, cut..len]) {
            self.add_buffer(part, self.model[number].iter().map(|all| all[range.clone()].to_vec()).collect());
        }
        self.split.push(number);
        Ok(())
    }

    /// Adds a buffer of zeros, or one filled by an upload or by a host task.
    fn allocate(&mut self, queue: usize, salt: usize) -> Result<()> {
        let (device, queue, rank) = (self.comm.device(), &self.queues[queue], self.comm.rank());
        let mut values: Vec<_> = (0..self.comm.size()).map(|rank| pattern(LEN, 10 * salt + rank)).collect();
        let (own, mut buffer) = (values[rank].clone(), device.alloc(LEN)?);
        match self.random.below(3) {
            0 => values.iter_mut().for_each(|values| values.fill(0)),
            1 => drop(queue.upload(own, &mut buffer)?),
            _ => {
                let mut staged = device.alloc_host::<u32>(LEN)?;
                queue.host_task("fill", args![&mut staged], move |args| {
                    args.write().copy_from_slice(&own);
                    Ok(())
                })?;
                self.queues[0].copy(&staged, &mut buffer)?;
            }
        }
        self.add_buffer(buffer, values);
        Ok(())
    }

    async fn run(mut self, seed: u64) -> Result<()> {
        let (rank, mut downloads) = (self.comm.rank(), Vec::new());
        (0..4).try_for_each(|salt| self.allocate(0, TURNS + salt))?;
        for turn in 0..TURNS {
            let queue = self.random.below(3);
            match self.random.below(20) {
                0..2 => self.record()?,
                2..6 if !self.recordings.is_empty() => self.replay()?,
                6 if self.buffers.len() < 7 => self.split()?,
                7..9 => {
                    drop(self.take_buffer());
                    self.allocate(queue, turn)?;
                }
                9..11 => {
                    let (number, buffer) = &self.buffers[self.random.below(self.buffers.len())];
                    downloads.push((self.queues[queue].download(buffer)?, self.model[*number][rank].clone()));
                }
                11 => {
                    self.gates.push(Gate::new());
                    self.queues[queue].wait(&self.gates[self.gates.len() - 1].event())?;
                }
                12..15 if !self.gates.is_empty() => {
                    self.gates.swap_remove(self.random.below(self.gates.len())).open()
                }
                15 => self.queues[queue] = self.comm.device().queue()?,
                _ => {
                    let operation = self.draw();
                    self.submit(&operation)?;
                    self.apply_to_model(&operation);
                }
            }
        }
        for (number, buffer) in self.buffers {
            downloads.push((self.queues[0].download(&buffer)?, self.model[number][rank].clone()));
        }
        self.gates.into_iter().for_each(Gate::open);
        for (download, expected) in downloads {
            assert!(*download.await? == expected, "the program of seed {seed} went wrong on rank {rank}");
        }
        Ok(())
    }
}

/// Runs the program of this seed on one to three ranks: kernels, copies, messages, collectives, host tasks, gates, splits,
/// drops and replays, over three queues. It panics if any download differs from a serial model.
pub fn check_random_program(open: Open<'_>, seed: u64) -> Result<()> {
    let devices = (0..=seed % 3).map(|_| open()).collect::<Result<_>>()?;
    let run = async |comm: Communicator| {
        let device = comm.device().clone();
        let (step, queues) =
            (Step::load(&device).await?, [device.queue()?, device.queue()?, device.side_queue()?]);
        let (buffers, model, split, recordings, gates) = Default::default();
        Program { comm, random: Random::new(seed), step, queues, buffers, model, split, recordings, gates }
            .run(seed)
            .await
    };
    InProcess::new().run(devices, run).map(drop)
}

pub(super) async fn random_programs_match_serial_execution(open: Open<'_>) -> Result<()> {
    (0..24).try_for_each(|seed| check_random_program(open, seed))
}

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

/// An allocation, by its number in the model, and a range of it.
type Part = (usize, Range<usize>);

/// What a recording can hold.
#[derive(Clone)]
struct Operation {
    kind: Kind,
    queue: usize,
    /// Of its buffers among the live ones, when it is first submitted.
    positions: [usize; 2],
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
    /// Those that are live, with what they are in the model.
    buffers: Vec<(Part, Buffer<u32>)>,
    /// By number, then by rank.
    model: Vec<Vec<Vec<u32>>>,

    recordings: Vec<(Recording, Vec<Operation>)>,
    gates: Vec<Gate>,
}

impl Program {
    fn add_buffer(&mut self, buffer: Buffer<u32>, values: Vec<Vec<u32>>) {
        self.buffers.push(((self.model.len(), 0..LEN), buffer));
        self.model.push(values);
    }

    fn take_buffer(&mut self) -> (Part, Buffer<u32>) {
        self.buffers.swap_remove(self.random.below(self.buffers.len()))
    }

    fn draw(&mut self) -> Operation {
        let (random, count) = (&mut self.random, self.buffers.len());
        let to = random.below(count);
        let positions = [(to + 1 + random.below(count - 1)) % count, to];
        let ends = positions.map(|index| &self.buffers[index]);
        let room = ends[0].1.len().min(ends[1].1.len());
        let len = if random.below(3) == 0 { room } else { random.below(room + 1) };
        let [from, to] = ends.map(|((number, whole), buffer)| {
            let start = whole.start + random.below(buffer.len() - len + 1);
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
        Operation { kind, queue: random.below(6).saturating_sub(3), positions, from, to }
    }

    fn submit(&mut self, Operation { kind, queue, positions, from, to }: &Operation) -> Result<()> {
        let [((_, x_range), x), ((_, y_range), y)] = self.buffers.get_disjoint_mut(*positions).unwrap();
        let within =
            |whole: &Range<usize>, (_, part): &Part| part.start - whole.start..part.end - whole.start;
        let (x, y, queue) =
            (x.slice(within(x_range, from))?, y.slice_mut(within(y_range, to))?, &self.queues[*queue]);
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
        let (device, count, mut operations) = (self.comm.device().clone(), self.random.below(10), Vec::new());
        let step = |_| {
            if self.buffers.len() < 7 && self.random.below(15) == 0 {
                self.split()?;
            }
            operations.push(self.draw());
            self.submit(&operations[operations.len() - 1])
        };
        let recording = device.record(|| (0..count).try_for_each(step))?;
        operations.iter().for_each(|one| self.apply_to_model(one));
        self.recordings.push((recording, operations));
        Ok(())
    }

    fn replay(&mut self) -> Result<()> {
        let (mut recording, operations) =
            self.recordings.swap_remove(self.random.below(self.recordings.len()));
        recording.replay()?;
        operations.iter().for_each(|one| self.apply_to_model(one));
        if self.random.below(5) > 0 {
            self.recordings.push((recording, operations));
        }
        Ok(())
    }

    fn split(&mut self) -> Result<()> {
        let ((number, whole), buffer) = self.take_buffer();
        let cut = self.random.below(whole.len() + 1);
        let parts = [(number, whole.start..whole.start + cut), (number, whole.start + cut..whole.end)];
        self.buffers.extend(parts.into_iter().zip(buffer.split(&[cut, whole.len() - cut])?));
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
                    let ((number, range), buffer) = &self.buffers[self.random.below(self.buffers.len())];
                    downloads.push((
                        self.queues[queue].download(buffer)?,
                        self.model[*number][rank][range.clone()].to_vec(),
                    ));
                }
                11 => {
                    self.gates.push(Gate::new());
                    self.queues[queue].follow(&self.gates[self.gates.len() - 1].event())?;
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
        for ((number, range), buffer) in self.buffers {
            downloads.push((self.queues[0].download(&buffer)?, self.model[number][rank][range].to_vec()));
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
        let (buffers, model, recordings, gates) = Default::default();
        Program { comm, random: Random::new(seed), step, queues, buffers, model, recordings, gates }
            .run(seed)
            .await
    };
    InProcess::new().run(devices, run).map(drop)
}

pub(super) async fn random_programs_match_serial_execution(open: Open<'_>) -> Result<()> {
    (0..24).try_for_each(|seed| check_random_program(open, seed))
}

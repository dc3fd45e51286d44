//! Heat flows along a rod: on one queue, on two, over ranks, on the simulator, and as a replayed recording.
//!
//! `docs/guide.md` builds this program step by step, and a test keeps the two the same.

use std::collections::BTreeSet;
use std::fs::File;

use wakeline::Selection;
use wakeline::comm::{Communicator, InProcess};
use wakeline::comm::{JointRecorder, JointRecording};
use wakeline::lang::*;
use wakeline::sim::explore;
use wakeline::{Buffer, Device, Queue, Result, View};

const CELLS: usize = 12;
const STEPS: usize = 100;

/// The temperatures at the start: cold cells between two ghost cells, of which the left is hot.
fn initial() -> Vec<f32> {
    let mut temperatures = vec![0.0; CELLS + 2];
    temperatures[0] = 100.0;
    temperatures
}

#[helper]
fn next_temperature(left: f32, here: f32, right: f32) -> f32 {
    here + 0.25 * (left - 2.0 * here + right)
}

/// The cells' temperatures after some steps of a plain loop.
fn on_the_host(steps: usize) -> Vec<f32> {
    let mut now = initial();
    for _ in 0..steps {
        let old = now.clone();
        for i in 1..=CELLS {
            now[i] = next_temperature(old[i - 1], old[i], old[i + 1]);
        }
    }
    now[1..=CELLS].to_vec()
}

#[kernel]
fn diffuse(item: Item, old: &[f32], #[each] new: &mut f32) {
    let i = item.index() + 1;
    *new = next_temperature(old[i - 1], old[i], old[i + 1]);
}

/// `len` cells on a device, between two ghost cells.
struct Rod {
    compute: Queue,
    diffuse: diffuse,
    len: usize,
    now: Buffer<f32>,
    next: Buffer<f32>,
}

impl Rod {
    async fn new(device: &Device, temperatures: &[f32]) -> Result<Self> {
        let compute = device.queue()?.named("compute");
        Ok(Self {
            diffuse: diffuse::load(device).await?,
            len: temperatures.len() - 2,
            now: compute.upload_new(temperatures.to_vec())?,
            next: compute.upload_new(temperatures.to_vec())?,
            compute,
        })
    }

    fn step(&mut self) -> Result<()> {
        let new = self.next.slice_mut(1..=self.len)?;
        self.diffuse.launch(&self.compute, &self.now, new)?;
        std::mem::swap(&mut self.now, &mut self.next);
        Ok(())
    }

    fn cells(&self) -> Result<View<'_, f32>> {
        self.now.slice(1..=self.len)
    }

    async fn read(&self) -> Result<Vec<f32>> {
        Ok(self.compute.download(self.cells()?)?.await?.to_vec())
    }
}

async fn one_queue(device: &Device) -> Result<()> {
    let mut rod = Rod::new(device, &initial()).await?;
    for _ in 0..STEPS {
        rod.step()?;
    }
    let cells = rod.read().await?;
    assert_eq!(cells, on_the_host(STEPS));
    println!("one queue: {cells:.0?}");
    Ok(())
}

async fn two_queues(device: &Device) -> Result<()> {
    let mut rod = Rod::new(device, &initial()).await?;
    let output = device.queue()?.named("output");
    let mut snapshots = Vec::new();
    for step in 1..=STEPS {
        rod.step()?;
        if step % 25 == 0 {
            snapshots.push((step, output.download(rod.cells()?)?));
        }
    }
    for (step, snapshot) in snapshots {
        let cells = snapshot.await?.to_vec();
        assert_eq!(cells, on_the_host(step));
        println!("step {step:3}: {cells:.0?}");
    }
    Ok(())
}

const RANKS: usize = 3;
const TAG: u32 = 0;

/// A rank that has the next cells to the left or to the right.
struct Neighbour {
    rank: usize,
    /// The index of our cell that it needs.
    edge: usize,
    /// The index of the ghost cell that stands for its nearest cell.
    ghost: usize,
    inbox: Buffer<f32>,
}

/// One rank's share of the rod.
struct Part {
    comm: Communicator,
    rod: Rod,
    neighbours: Vec<Neighbour>,
}

impl Part {
    async fn new(comm: &Communicator) -> Result<Self> {
        let rank = comm.rank();
        let first = CELLS * rank / comm.size();
        let len = CELLS * (rank + 1) / comm.size() - first;
        let rod = Rod::new(comm.device(), &initial()[first..first + len + 2]).await?;
        let mut neighbours = Vec::new();
        if rank > 0 {
            let inbox = comm.device().alloc(1)?;
            neighbours.push(Neighbour { rank: rank - 1, edge: 1, ghost: 0, inbox });
        }
        if rank + 1 < comm.size() {
            let inbox = comm.device().alloc(1)?;
            neighbours.push(Neighbour { rank: rank + 1, edge: len, ghost: len + 1, inbox });
        }
        Ok(Self { comm: comm.clone(), rod, neighbours })
    }

    fn step(&mut self) -> Result<()> {
        for Neighbour { rank, edge, inbox, .. } in &mut self.neighbours {
            self.comm.receive(*rank, TAG, inbox)?;
            self.comm.send(*rank, TAG, self.rod.now.slice(*edge..=*edge)?)?;
        }
        for Neighbour { ghost, inbox, .. } in &self.neighbours {
            self.rod.compute.copy(inbox, self.rod.now.slice_mut(*ghost..=*ghost)?)?;
        }
        self.rod.step()
    }
}

/// Has every rank advance its part by `STEPS` steps, checks the cells, and returns them by rank.
fn on_ranks(
    backend: &Selection,
    advance: impl AsyncFn(&mut Part) -> Result<()> + Sync,
) -> Result<Vec<Vec<f32>>> {
    let devices = (0..RANKS).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    let parts = InProcess::new().run(devices, async |comm| {
        let mut part = Part::new(&comm).await?;
        advance(&mut part).await?;
        part.rod.read().await
    })?;
    assert_eq!(parts.concat(), on_the_host(STEPS));
    Ok(parts)
}

async fn step_by_step(part: &mut Part) -> Result<()> {
    for _ in 0..STEPS {
        part.step()?;
    }
    Ok(())
}

/// This has a bug: every rank waits for its send before it receives.
async fn with_blocking_sends(part: &mut Part) -> Result<()> {
    for _ in 0..STEPS {
        for &Neighbour { rank, edge, ghost, .. } in &part.neighbours {
            part.comm.send(rank, TAG, part.rod.now.slice(edge..=edge)?)?.await?;
            part.comm.receive(rank, TAG, part.rod.now.slice_mut(ghost..=ghost)?)?.await?;
        }
        part.rod.step()?;
    }
    Ok(())
}

fn simulate() -> Result<()> {
    on_ranks(&Selection::new("reference")?, with_blocking_sends)?;
    println!("blocking sends pass on the CPU");

    let outcome = explore(0..10, async |sim| on_ranks(&sim.clone().into(), with_blocking_sends));
    assert!(outcome.unwrap_err().message.contains("deadlock"));

    explore(0..10, async |sim| on_ranks(&sim.clone().into(), step_by_step)).unwrap();
    println!("`step_by_step` passes under 10 seeds");
    Ok(())
}

/// Takes two steps, after which `now` and `next` are back in their places, and records them.
async fn record_two_steps(part: &mut Part) -> Result<JointRecording> {
    let recorder = JointRecorder::new(&part.comm).await?;
    let two_steps = || {
        part.step()?;
        part.step()
    };
    recorder.record(two_steps).await
}

async fn replayed(part: &mut Part) -> Result<()> {
    let mut recording = record_two_steps(part).await?;
    if part.comm.rank() == 0 {
        match recording.check_planned() {
            Ok(()) => println!("a replay is a graph"),
            Err(why) => println!("a replay is not a graph: {why}"),
        }
    }
    recording.replay_times(STEPS / 2 - 1)?.await
}

/// Traces the last two steps.
async fn traced(part: &mut Part, file: &File) -> Result<()> {
    let mut recording = record_two_steps(part).await?;
    recording.replay_times(STEPS / 2 - 2)?.await?;

    let tracing = part.comm.device().trace()?;
    recording.replay()?.await?;
    let own_trace = tracing.finish().await?;

    if let Some(trace) = own_trace.gather(&part.comm).await? {
        trace.write_json(file)?;
        let own_spans = trace.spans().iter().filter(|span| span.rank == 0);
        let names: BTreeSet<_> = own_spans.map(|span| &span.name).collect();
        println!("rank 0 did {names:?}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let device = wakeline::open("auto")?;
    pollster::block_on(one_queue(&device))?;
    pollster::block_on(two_queues(&device))?;
    let backend = Selection::new("auto")?;
    println!("{RANKS} ranks: {:.0?}", on_ranks(&backend, step_by_step)?);
    simulate()?;
    on_ranks(&backend, replayed)?;
    let file = File::create("heat.json")?;
    on_ranks(&backend, async |part| traced(part, &file).await)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_device_matches_the_host() {
        wakeline_tests::on_every_device(async |device| {
            one_queue(&device).await?;
            two_queues(&device).await
        });
    }

    #[test]
    fn ranks_match_the_host_and_leave_a_trace() {
        wakeline_tests::on_every_backend(|backend| {
            let file = tempfile::NamedTempFile::new().unwrap();

            on_ranks(backend, step_by_step)?;
            on_ranks(backend, async |part| traced(part, file.as_file()).await)?;

            assert!(std::fs::read_to_string(&file).unwrap().contains("rank 2"));
            Ok(())
        });
    }

    #[test]
    fn only_the_simulator_finds_the_deadlock() {
        wakeline_tests::within_deadline(simulate).unwrap();
    }

    #[test]
    fn the_simulator_plans_the_recording() {
        let planned = async |part: &mut Part| {
            let mut recording = record_two_steps(part).await?;
            recording.check_planned()?;
            recording.replay_times(STEPS / 2 - 1)?.await
        };
        let outcome = wakeline_tests::within_deadline(|| {
            explore(0..3, async |sim| on_ranks(&sim.clone().into(), planned))
        });
        outcome.unwrap();
    }

    fn code_lines(text: &str) -> Vec<&str> {
        text.lines().filter(|line| !line.is_empty() && !line.starts_with("//!")).collect()
    }

    #[test]
    fn the_guide_shows_every_line_of_this_program_once() {
        let (program, _) = include_str!("heat.rs").split_once("#[cfg(test)]").unwrap();
        let mut program = code_lines(program);
        let mut shown = Vec::new();

        for rest in include_str!("../docs/guide.md").split("```rust,ignore").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            let mut later_lines = program.iter();
            for line in code_lines(block) {
                assert!(later_lines.any(|later| *later == line), "missing or out of order here: {line}");
                shown.push(line);
            }
        }

        shown.sort_unstable();
        program.sort_unstable();
        assert_eq!(shown, program);
    }
}

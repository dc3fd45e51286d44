//! One rank's rows of the plate, and its time step.

use wakeline::comm::{Communicator, ReduceOp};
use wakeline::{Buffer, Element, Error, Queue, Result, View};
use wakeline_algorithms::{Counted, Max, Reduce, Select};

use crate::kernels::{
    COLUMNS, HasEnergy, PARTICLES, Particle, ROWS, Rows, advance, diffuse, emigrate, measure, seed,
};

/// The most particles that may cross one edge of a strip in a step.
const MIGRANTS: usize = 256;
/// Any rank may come to have all the particles. Those that arrive are put behind them.
const ROOM: usize = PARTICLES + 2 * MIGRANTS;

const UPWARD_TAG: u32 = 0;
const DOWNWARD_TAG: u32 = 1;

pub(crate) struct Strip {
    pub(crate) comm: Communicator,
    pub(crate) queue: Queue,
    rows: Rows,

    pub(crate) heat: Buffer<f32>,
    next_heat: Buffer<f32>,
    halo: Buffer<f32>,
    deposits: Buffer<u32>,

    /// The first `count` are in use.
    pub(crate) particles: Buffer<Particle>,
    pub(crate) count: Buffer<u32>,
    /// The particles within a step, with empty places among them.
    moved: Buffer<Particle>,
    outbox: Buffer<Particle>,
    outbox_taken: Buffer<u32>,
    speeds: Buffer<f32>,
    top_speed: Buffer<f32>,

    measure: measure,
    advance: advance,
    emigrate: emigrate,
    diffuse: diffuse,
    greatest: Reduce<f32, Max>,
    compact: Select<Particle, HasEnergy>,
}

impl Strip {
    /// A cold strip, with the particles that start on it.
    pub(crate) async fn new(comm: &Communicator) -> Result<Self> {
        if comm.size() > ROWS {
            return Err(Error::InvalidArgument(format!("the plate has rows for {ROWS} ranks at most")));
        }
        let device = comm.device();
        let first = ROWS * comm.rank() / comm.size();
        let rows = Rows { first, count: ROWS * (comm.rank() + 1) / comm.size() - first };
        let cells = rows.count * COLUMNS;
        let mut strip = Self {
            comm: comm.clone(),
            queue: device.queue()?,
            rows,
            heat: device.alloc(cells)?,
            next_heat: device.alloc(cells)?,
            halo: device.alloc(2 * COLUMNS)?,
            deposits: device.alloc(cells)?,
            particles: device.alloc(ROOM)?,
            count: device.alloc(1)?,
            moved: device.alloc(ROOM)?,
            outbox: device.alloc(2 * MIGRANTS)?,
            outbox_taken: device.alloc(2)?,
            speeds: device.alloc(ROOM)?,
            top_speed: device.alloc(1)?,
            measure: measure::load(device).await?,
            advance: advance::load(device).await?,
            emigrate: emigrate::load(device).await?,
            diffuse: diffuse::load(device).await?,
            greatest: Reduce::load(device).await?,
            compact: Select::load(device).await?,
        };
        seed::load(device).await?.launch(&strip.queue, rows, strip.moved.slice_mut(..PARTICLES)?)?;
        strip.compact.run(&strip.queue, HasEnergy, &strip.moved, &mut strip.particles, &mut strip.count)?;
        Ok(strip)
    }

    /// Submits one time step, and does not wait for it.
    pub(crate) fn step(&mut self) -> Result<()> {
        let Self { comm, queue, rows, heat, halo, particles, count, moved, outbox, top_speed, .. } = self;

        // The halos travel while the ranks find the fastest particle, which sets the time step.
        let edges = [heat.slice(..COLUMNS)?, heat.slice(heat.len() - COLUMNS..)?];
        swap_with_neighbours(comm, edges, halo)?;
        self.measure.launch(queue, &*particles, &mut self.speeds)?;
        self.greatest.run(queue, Max, Counted::new(&self.speeds, &*count), &mut *top_speed)?;
        comm.allreduce(ReduceOp::Max, &mut *top_speed)?;

        let deposits = &mut self.deposits;
        self.advance.launch(
            queue,
            *rows,
            &*top_speed,
            &*heat,
            &*halo,
            &*count,
            &*particles,
            &mut *moved,
            &mut *deposits,
        )?;

        // The particles that have left travel while the heat spreads.
        queue.zero(&mut *outbox)?;
        queue.zero(&mut self.outbox_taken)?;
        self.emigrate.launch(queue, *rows, &mut *moved, &mut self.outbox_taken, &mut *outbox)?;
        let leaving = [outbox.slice(..MIGRANTS)?, outbox.slice(MIGRANTS..)?];
        swap_with_neighbours(comm, leaving, moved)?;
        let shape = [rows.count, COLUMNS];
        self.diffuse.launch(queue, shape, &*top_speed, &*heat, &*halo, deposits, &mut self.next_heat)?;
        std::mem::swap(heat, &mut self.next_heat);

        self.compact.run(queue, HasEnergy, &*moved, particles, count)?;
        Ok(())
    }
}

/// Sends to the ranks above and below. What comes from above, and then from below, fills the end of `received`.
fn swap_with_neighbours<T: Element>(
    comm: &Communicator,
    [upward, downward]: [View<'_, T>; 2],
    received: &mut Buffer<T>,
) -> Result<()> {
    let above = (comm.rank() + comm.size() - 1) % comm.size();
    let below = (comm.rank() + 1) % comm.size();
    let from_below = received.len() - upward.len();
    let from_above = from_below - downward.len();
    comm.send(above, UPWARD_TAG, upward)?;
    comm.send(below, DOWNWARD_TAG, downward)?;
    comm.receive(above, DOWNWARD_TAG, received.slice_mut(from_above..from_below)?)?;
    comm.receive(below, UPWARD_TAG, received.slice_mut(from_below..)?)?;
    Ok(())
}

//! The physics. The plate is a grid of cells of size 1, whose opposite edges are joined.
//!
//! Energy is counted in whole quanta, so the order of the atomic deposits does not matter, and every backend and any number of
//! ranks give the same bits.

use bytemuck::{Pod, Zeroable};
use wakeline::lang::*;
use wakeline_algorithms::{Predicate, Random};

pub(crate) const ROWS: usize = 50;
pub(crate) const COLUMNS: usize = 64;
pub(crate) const PARTICLES: usize = 3000;

/// The heat of one quantum.
pub(crate) const QUANTUM: f32 = 1.0 / 64.0;
/// The quanta that a particle gives up in one unit of time.
pub(crate) const COOLING: f32 = 16.0;
/// How strongly a particle is pushed towards colder cells.
pub(crate) const PUSH: f32 = 0.05;
pub(crate) const DIFFUSIVITY: f32 = 0.2;

/// One with no energy is an empty place.
#[derive(Clone, Copy, Debug, Value, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Particle {
    /// Row and column on the whole plate.
    pub(crate) position: [f32; 2],
    pub(crate) velocity: [f32; 2],
    pub(crate) energy: u32,
}

/// The rows that a rank owns.
#[derive(Clone, Copy, Value)]
pub(crate) struct Rows {
    pub(crate) first: usize,
    pub(crate) count: usize,
}

#[helper]
impl Rows {
    fn hold(self, particle: Particle) -> bool {
        let row = particle.position[0] as usize % ROWS;
        self.first <= row && row < self.first + self.count
    }
}

#[derive(Clone, Copy, Value)]
pub(crate) struct HasEnergy;

#[helper]
impl Predicate<Particle> for HasEnergy {
    fn test(self, particle: Particle) -> bool {
        particle.energy > 0
    }
}

/// A particle at the start. It is a helper, so ordinary code can call it too.
#[helper]
pub(crate) fn new_particle(number: usize) -> Particle {
    let random = Random::new(1).child(number as u64);
    Particle {
        position: [random.uniform::<f32>(0) * ROWS as f32, random.uniform::<f32>(1) * COLUMNS as f32],
        velocity: [6.0 * random.uniform::<f32>(2) - 3.0, 6.0 * random.uniform::<f32>(3) - 3.0],
        energy: 1 + random.below(4, 300) as u32,
    }
}

/// The longest step in which no particle moves further than the next cell, and the heat does not oscillate.
#[helper]
fn time_step(top_speed: f32) -> f32 {
    0.9 / top_speed.max(4.0 * DIFFUSIVITY)
}

/// The heat above, below, left and right of a cell. `halo` has the row above the strip, and then the row below it.
#[helper]
fn neighbours(heat: &[f32], halo: &[f32], row: usize, column: usize) -> [f32; 4] {
    let start = row * COLUMNS;
    [
        if row == 0 { halo[column] } else { heat[start - COLUMNS + column] },
        if start + COLUMNS == heat.len() { halo[COLUMNS + column] } else { heat[start + COLUMNS + column] },
        heat[start + (column + COLUMNS - 1) % COLUMNS],
        heat[start + (column + 1) % COLUMNS],
    ]
}

/// Makes all the particles, and gives energy to those in `rows`.
#[kernel]
pub(crate) fn seed(item: Item, rows: Rows, #[each] particle: &mut Particle) {
    *particle = new_particle(item.index());
    if !rows.hold(*particle) {
        particle.energy = 0;
    }
}

/// Finds each particle's speed along its faster axis.
#[kernel]
pub(crate) fn measure(_: Item, #[each] particle: &Particle, #[each] speed: &mut f32) {
    *speed = particle.velocity[0].abs().max(particle.velocity[1].abs());
}

/// Lets each of the first `count` particles warm its cell and move on.
#[kernel]
pub(crate) fn advance(
    item: Item,
    rows: Rows,
    top_speed: &f32,
    heat: &[f32],
    halo: &[f32],
    count: &u32,
    #[each] particle: &Particle,
    #[each] moved: &mut Particle,
    deposits: &[Atomic<u32>],
) {
    if item.index() >= *count as usize {
        moved.energy = 0;
        return;
    }
    let Particle { position: [y, x], velocity, energy } = *particle;
    let row = y as usize % ROWS - rows.first;
    let column = x as usize % COLUMNS;
    let dt = time_step(*top_speed);

    let given = energy.min((COOLING * dt).ceil() as u32);
    deposits[row * COLUMNS + column].fetch_add(given);

    let [above, below, left, right] = neighbours(heat, halo, row, column);
    *moved = Particle {
        position: [
            (y + dt * velocity[0]).rem_euclid(ROWS as f32),
            (x + dt * velocity[1]).rem_euclid(COLUMNS as f32),
        ],
        velocity: [velocity[0] + dt * PUSH * (above - below), velocity[1] + dt * PUSH * (left - right)],
        energy: energy - given,
    };
}

/// Moves the particles that have left `rows` to the outbox: its first half goes up, and its second down. If a half overflows, the
/// launch fails.
#[kernel]
pub(crate) fn emigrate(
    _: Item,
    rows: Rows,
    #[each] particle: &mut Particle,
    taken: &[Atomic<u32>],
    outbox: &[Relaxed<Particle>],
) {
    if particle.energy > 0 && !rows.hold(*particle) {
        let goes_down = particle.position[0] as usize % ROWS == (rows.first + rows.count) % ROWS;
        let side = usize::from(goes_down);
        let place = taken[side].fetch_add(1) as usize;
        assert!(place < outbox.len() / 2, "too many particles leave a strip in one step");
        outbox[side * (outbox.len() / 2) + place].store(*particle);
        particle.energy = 0;
    }
}

/// One explicit step of the heat equation. It takes up the deposits, and clears them.
#[kernel]
pub(crate) fn diffuse(
    item: Item<2>,
    top_speed: &f32,
    heat: &[f32],
    halo: &[f32],
    #[each] deposit: &mut u32,
    #[each] next: &mut f32,
) {
    let [row, column] = item.position();
    let [above, below, left, right] = neighbours(heat, halo, row, column);
    let own = heat[item.index()];
    let inflow = DIFFUSIVITY * (above + below + left + right - 4.0 * own);
    *next = own + time_step(*top_speed) * inflow + QUANTUM * *deposit as f32;
    *deposit = 0;
}

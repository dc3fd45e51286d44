//! Holds the checkpoints against a serial program with no strips, kernels or messages.

use wakeline_formats::read_dense;
use wakeline_tests::{on_every_backend, on_ranks};

use crate::kernels::{COLUMNS, COOLING, DIFFUSIVITY, PARTICLES, PUSH, Particle, QUANTUM, ROWS, new_particle};
use crate::{STEPS, STEPS_PER_CHECKPOINT, checkpoint, simulate};

type Plate = [[f32; COLUMNS]; ROWS];

fn serial_step(plate: &mut Plate, particles: &mut Vec<Particle>) {
    let speeds = particles.iter().flat_map(|particle| particle.velocity).map(f32::abs);
    let dt = 0.9 / speeds.fold(4.0 * DIFFUSIVITY, f32::max);
    let old = *plate;
    let at = |row: usize, column: usize| old[row % ROWS][column % COLUMNS];
    let mut deposits = [[0; COLUMNS]; ROWS];
    for Particle { position: [y, x], velocity: [vy, vx], energy } in particles.iter_mut() {
        let row = *y as usize + ROWS;
        let column = *x as usize + COLUMNS;
        let given = u32::min(*energy, (COOLING * dt).ceil() as u32);
        deposits[row % ROWS][column % COLUMNS] += given;
        *energy -= given;
        *y = (*y + dt * *vy).rem_euclid(ROWS as f32);
        *x = (*x + dt * *vx).rem_euclid(COLUMNS as f32);
        *vy += dt * PUSH * (at(row - 1, column) - at(row + 1, column));
        *vx += dt * PUSH * (at(row, column - 1) - at(row, column + 1));
    }
    particles.retain(|particle| particle.energy > 0);
    for row in ROWS..2 * ROWS {
        for column in COLUMNS..2 * COLUMNS {
            let around =
                at(row - 1, column) + at(row + 1, column) + at(row, column - 1) + at(row, column + 1);
            let cell = &mut plate[row - ROWS][column - COLUMNS];
            *cell += dt * (DIFFUSIVITY * (around - 4.0 * *cell));
            *cell += QUANTUM * deposits[row - ROWS][column - COLUMNS] as f32;
        }
    }
}

fn serial(steps: usize) -> (Plate, Vec<Particle>) {
    let mut plate = [[0.0; COLUMNS]; ROWS];
    let mut particles = (0..PARTICLES).map(new_particle).collect();
    for _ in 0..steps {
        serial_step(&mut plate, &mut particles);
    }
    (plate, particles)
}

fn sorted(table: &[f32]) -> Vec<&[f32]> {
    let mut rows: Vec<_> = table.chunks(5).collect();
    rows.sort_by(|left, right| left.partial_cmp(right).unwrap());
    rows
}

#[test]
fn the_serial_program_keeps_its_energy_while_particles_are_spent() {
    let energy = |(plate, particles): &(Plate, Vec<Particle>)| {
        let carried = particles.iter().map(|particle| QUANTUM * particle.energy as f32);
        plate.as_flattened().iter().copied().chain(carried).map(f64::from).sum::<f64>()
    };

    let start = serial(0);
    let end = serial(STEPS);

    assert!((energy(&end) / energy(&start) - 1.0).abs() < 1e-6);
    assert!((PARTICLES / 10..PARTICLES * 2 / 3).contains(&end.1.len()), "{} are left", end.1.len());
}

#[test]
fn every_checkpoint_has_the_serial_program_s_bits_on_every_backend_and_one_to_three_ranks() {
    on_every_backend(|backend| {
        for ranks in 1..=3 {
            let folder = tempfile::tempdir().unwrap();

            on_ranks(backend, ranks, async |comm| simulate(&comm, folder.path()).await)?;

            for step in [STEPS_PER_CHECKPOINT, STEPS] {
                let read = |what| -> Vec<f32> {
                    let paths = (0..ranks).map(|rank| checkpoint::path(folder.path(), what, step, rank));
                    paths
                        .flat_map(|path| read_dense(path).unwrap().into_values())
                        .map(|value| value as f32)
                        .collect()
                };
                let (plate, particles) = serial(step);
                let table: Vec<_> = particles.iter().flat_map(checkpoint::columns).collect();
                assert!(read("heat") == plate.as_flattened(), "the heat at step {step}, on {ranks} ranks");
                assert!(sorted(&read("particles")) == sorted(&table), "at step {step}, on {ranks} ranks");
            }
        }
        Ok(())
    });
}

#[test]
fn a_checkpoint_that_cannot_be_written_fails_the_job() {
    on_every_backend(|backend| {
        let folder = tempfile::tempdir().unwrap();

        let outcome =
            on_ranks(backend, 1, async |comm| simulate(&comm, &folder.path().join("missing")).await);

        assert!(outcome.is_err_and(|error| error.to_string().contains("checkpoint")));
        Ok(())
    });
}

//! The wave equation in a box with fixed walls, by finite differences. The same code runs on one device, on several and under MPI.
//!
//! ```sh
//! cargo run --release --example wave_equation -- cuda:0 cuda:1            # or any other devices
//! mpirun --bind-to none -n 4 target/release/examples/wave_equation mpi    # built with --features mpi
//! ```

use std::f64::consts::PI;

use wakeline::Result;
use wakeline_arrays::math::{abs, linspace, max, sin};
use wakeline_arrays::{Array, Devices, NewAxis, s};

const POINTS: usize = 33;
/// The square of the distance that a wave goes in one step, in spacings of the grid.
const COURANT_SQUARED: f64 = 0.25;
const STEPS: u32 = 40;

/// One step of the leapfrog scheme. In NumPy:
///
/// ```python
/// i = s_[1:-1]
/// neighbours = u[2:, i, i] + u[:-2, i, i] + u[i, 2:, i] + u[i, :-2, i] + u[i, i, 2:] + u[i, i, :-2]
/// change = c2 * (neighbours - 6 * u[i, i, i])
/// before[i, i, i] = 2 * u[i, i, i] - before[i, i, i] + change
/// u, before = before, u
/// ```
#[rustfmt::skip]
async fn step(u: &mut Array, before: &mut Array) -> Result<()> {
    let inside = s![1..-1, 1..-1, 1..-1];
    let neighbours = u.slice(s![2.., 1..-1, 1..-1]) + u.slice(s![..-2, 1..-1, 1..-1])
                   + u.slice(s![1..-1, 2.., 1..-1]) + u.slice(s![1..-1, ..-2, 1..-1])
                   + u.slice(s![1..-1, 1..-1, 2..]) + u.slice(s![1..-1, 1..-1, ..-2]);
    let change = COURANT_SQUARED * (neighbours - 6 * u.slice(&inside));
    before.update(&inside, |old| 2 * u.slice(&inside) - old + change).await?;
    std::mem::swap(u, before);
    Ok(())
}

/// What a run has found. The counts are for this process, over all steps but the first.
#[derive(Debug)]
struct Outcome {
    /// The largest distance from the scheme's exact solution.
    error: f64,
    /// The planes of the grid that have come from other shards in one step.
    planes_a_step: f64,
    allocations: u64,
}

/// The lowest mode of the box only swings, so its exact solution is known.
async fn simulate(devices: &Devices) -> Result<Outcome> {
    let line = sin(linspace(devices, 0.0, PI, POINTS));
    let mode = line.slice(s![.., NewAxis, NewAxis]) * line.slice(s![.., NewAxis]) * &line;
    let turn = 2.0 * ((3.0 * COURANT_SQUARED).sqrt() * (PI / 2.0 / (POINTS - 1) as f64).sin()).asin();
    let mut u = mode.eval().await?;
    let mut before = (&mode * turn.cos()).eval().await?;

    step(&mut u, &mut before).await?;
    devices.finish().await?;
    let allocations = || devices.devices().map(|device| device.counters().device_allocations).sum::<u64>();
    let [moved, allocated] = [devices.traffic().between_shards, allocations()];
    for _ in 1..STEPS {
        step(&mut u, &mut before).await?;
    }
    let planes =
        (devices.traffic().between_shards - moved) as f64 / (POINTS * POINTS * size_of::<f64>()) as f64;
    let allocations = allocations() - allocated;

    let error = max(abs(u - mode * (turn * f64::from(STEPS)).cos())).eval().await?.to_vec().await?[0];
    Ok(Outcome { error, planes_a_step: planes / f64::from(STEPS - 1), allocations })
}

fn run(names: &[String]) -> Result<Outcome> {
    #[cfg(feature = "mpi")]
    if names == ["mpi"] {
        let open = |local_rank| wakeline::Selection::new("auto")?.open(local_rank);
        return wakeline::comm::Mpi::init()?
            .run(open, async |comm| simulate(&Devices::of_ranks(&comm).await?).await);
    }
    let devices = names.iter().map(|name| wakeline::open(name)).collect::<Result<Vec<_>>>()?;
    pollster::block_on(simulate(&Devices::new(devices)?))
}

fn main() -> Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    let Outcome { error, planes_a_step, allocations } =
        if names.is_empty() { run(&["auto".into()]) } else { run(&names) }?;
    println!("error {error:.1e}, {planes_a_step:.2} planes received in a step, {allocations} allocations");
    Ok(())
}

#[cfg(test)]
mod tests {
    use wakeline_tests::{backends, within_deadline};

    use super::*;

    /// A halo is the inside of a plane, so a little less than one.
    fn check(names: &[&str], halos: f64) {
        let names: Vec<_> = names.iter().map(|&name| name.into()).collect();
        let outcome = within_deadline(|| run(&names)).unwrap();
        assert!(outcome.error < 1e-12 && outcome.allocations == 0, "{outcome:?} on {names:?}");
        assert!((0.85 * halos..=halos).contains(&outcome.planes_a_step), "{outcome:?} on {names:?}");
    }

    #[test]
    fn on_one_device_and_on_four_only_halos_move_and_a_step_allocates_nothing() {
        for name in backends().iter().map(|backend| backend.backend()).filter(|&name| name != "sim") {
            check(&[name], 0.0);
            check(&[name; 4], 6.0);
        }
    }

    #[cfg(feature = "mpi")]
    #[test]
    fn it_is_the_same_under_mpirun() {
        if wakeline_tests::role().is_some() {
            check(&["mpi"], 1.0);
            return println!("<agrees>");
        }
        let Some(launcher) = wakeline_tests::mpirun(2) else { return };
        let job = wakeline_tests::rerun(Some(launcher), "rank");
        assert!(job.status == Some(0) && job.stdout.matches("<agrees>").count() == 2, "{job:#?}");
    }
}

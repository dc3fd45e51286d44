//! One program for one device, for several, for mixed backends and for MPI: a wave packet spreads, by the split-step Fourier method.
//!
//! ```sh
//! cargo run --release --example waves -- cuda:0 cuda:1                 # or any other devices
//! cargo run --release --example waves --features opencl -- reference opencl
//! mpirun --bind-to none -n 4 target/release/examples/waves mpi         # built with --features mpi
//! ```

use std::f64::consts::TAU;

use wakeline::Result;
use wakeline_arrays::math::{abs, exp, fft2, ifft2, power, sum};
use wakeline_arrays::{Array, Complex, Devices};

const POINTS: usize = 60;
const SIDE: f64 = 20.0;
const STEP: f64 = 0.02;
const STEPS: u32 = 25;

/// The mean of x² + y² at the end, in a harmonic well. Nothing here knows where the arrays are.
async fn spread(devices: &Devices) -> Result<f64> {
    let signed = |at: usize| ((at + POINTS / 2) % POINTS) as f64 - (POINTS / 2) as f64;
    let rows = Array::from_fn(devices, &[POINTS, 1], signed).await?;
    let columns = Array::from_fn(devices, &[POINTS], signed).await?;
    let squares = (&rows * &rows + &columns * &columns).eval().await?;
    let r2 = &squares * (SIDE / POINTS as f64).powi(2);
    let k2 = &squares * (TAU / SIDE).powi(2);
    let kick = exp(&r2 * Complex::new(0.0, -STEP / 4.0));
    let drift = exp(k2 * Complex::new(0.0, -STEP / 2.0));

    let mut wave = exp(-&r2).eval().await?;
    for _ in 0..STEPS {
        wave = (&kick * ifft2(&drift * fft2(&kick * wave))).eval().await?;
    }
    let density = power(abs(wave), 2);
    Ok((sum(&density * r2) / sum(density)).eval().await?.to_vec().await?[0])
}

fn run(names: &[String]) -> Result<f64> {
    #[cfg(feature = "mpi")]
    if names == ["mpi"] {
        let open = |local_rank| wakeline::Selection::new("auto")?.open(local_rank);
        return wakeline::comm::Mpi::init()?
            .run(open, async |comm| spread(&Devices::of_ranks(&comm).await?).await);
    }
    let devices = names.iter().map(|name| wakeline::open(name)).collect::<Result<Vec<_>>>()?;
    pollster::block_on(spread(&Devices::new(devices)?))
}

/// The packet breathes between its own width and the well's.
fn exact() -> f64 {
    let (sin, cos) = (STEP * f64::from(STEPS)).sin_cos();
    0.5 * cos * cos + 2.0 * sin * sin
}

fn main() -> Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    let found = if names.is_empty() { run(&["auto".into()]) } else { run(&names) }?;
    println!("<r²> is {found:.4}, and in theory {:.4}", exact());
    Ok(())
}

#[cfg(test)]
mod tests {
    use wakeline_tests::{backends, within_deadline};

    use super::*;

    fn check(names: &[&str]) {
        let found =
            within_deadline(|| run(&names.iter().map(|&name| name.into()).collect::<Vec<_>>())).unwrap();
        assert!((found - exact()).abs() < 2e-4, "{found} on {names:?}");
    }

    #[test]
    fn it_runs_on_one_device_on_four_and_on_mixed_backends() {
        for name in backends().iter().map(|backend| backend.backend()).filter(|&name| name != "sim") {
            [&[name][..], &[name; 4], &["reference", name]].into_iter().for_each(check);
        }
    }

    #[cfg(feature = "mpi")]
    #[test]
    fn it_runs_under_mpirun() {
        if wakeline_tests::role().is_some() {
            check(&["mpi"]);
            return println!("<agrees>");
        }
        let Some(launcher) = wakeline_tests::mpirun(2) else { return };
        let job = wakeline_tests::rerun(Some(launcher), "rank");
        assert!(job.status == Some(0) && job.stdout.matches("<agrees>").count() == 2, "{job:#?}");
    }
}

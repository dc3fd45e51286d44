//! The apps on wgpu beside the same apps on CUDA, on one card, and a launch beside one through wgpu alone. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda,wgpu --bench wgpu_cuda [-- [small] [CASE...]]`
//!
//! The cases are `arrays`, `dense`, `sparse` and `launches`. `small` only tries the benchmark, beside the reference backend.

mod launches;

use std::error::Error;
use std::time::Instant;

use wakeline::comm::InProcess;
use wakeline::{Buffer, Device, Queue};
use wakeline_arrays::math::{abs, cast, complex, fft2, matmul, max, sin, sum};
use wakeline_arrays::{Array, DType, Devices, Expr};
use wakeline_spmv::{DistributedMatrix, Generator, Method, Options, Partition, Solver};
use wakeline_tests::{Random, median};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The first warms up.
const ROUNDS: usize = 6;

/// The median of the seconds that one of `calls` takes.
async fn time(calls: u32, mut work: impl AsyncFnMut(u32) -> wakeline::Result<()>) -> wakeline::Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        work(calls).await?;
        seconds.push(start.elapsed().as_secs_f64() / f64::from(calls));
    }
    Ok(median(seconds[1..].to_vec()))
}

/// A case's time on one backend, and its result.
struct Run {
    name: String,
    seconds: f64,
    values: Vec<f64>,
}

/// Prints wgpu's runs beside the peer's, whose results they must have.
fn compare([ours, theirs]: [Vec<Run>; 2]) {
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let largest = theirs.values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        let is_close =
            ours.values.iter().zip(&theirs.values).all(|(one, other)| (one - other).abs() <= 1e-4 * largest);
        assert!(
            is_close && largest > 0.0 && ours.values.len() == theirs.values.len(),
            "{} differs",
            ours.name
        );
        let share = 100.0 * theirs.seconds / ours.seconds;
        println!("| {} | {:.4} | {:.4} | {share:.0}% |", ours.name, 1e3 * ours.seconds, 1e3 * theirs.seconds);
    }
}

async fn random(devices: &Devices, seed: u64, shape: &[usize]) -> Result<Array> {
    let values = Random::new(seed).values(shape.iter().product());
    Ok(Array::from_fn(devices, shape, |at| values[at] as f32).await?)
}

/// Each call builds its expression anew.
async fn evaluate(devices: &Devices, name: String, calls: u32, make: impl Fn() -> Expr) -> Result<Run> {
    let work = async |calls| {
        for _ in 0..calls {
            make().eval().await?;
        }
        devices.finish().await
    };
    let seconds = time(calls, work).await?;
    let values: Vec<f32> = cast(abs(make()), DType::F32).eval().await?.to_vec().await?;
    assert!(max(abs(make())).eval().await?.to_vec::<f32>().await?[0].is_finite());
    Ok(Run { name, seconds, values: values.into_iter().step_by(97).map(f64::from).collect() })
}

async fn arrays(device: &Device, len: usize) -> Result<Vec<Run>> {
    let devices = Devices::new([device.clone()])?;
    let a = random(&devices, 0, &[len]).await?;
    let b = random(&devices, 1, &[len]).await?;
    let c = random(&devices, 2, &[len]).await?;
    Ok(vec![
        evaluate(&devices, format!("`a*b + sin(c)*2` of {len}"), 100, || &a * &b + sin(&c) * 2.0).await?,
        evaluate(&devices, format!("Sum of {len}"), 200, || sum(&a)).await?,
    ])
}

async fn dense(device: &Device, side: usize) -> Result<Vec<Run>> {
    let devices = Devices::new([device.clone()])?;
    let a = random(&devices, 0, &[side; 2]).await?;
    let b = random(&devices, 1, &[side; 2]).await?;
    let z = complex(&a, &b).eval().await?;
    Ok(vec![
        evaluate(&devices, format!("Product of {side}³"), 3, || matmul(&a, &b)).await?,
        evaluate(&devices, format!("`fft2` of {side}²"), 10, || fft2(&z)).await?,
    ])
}

async fn fetch(queue: &Queue, buffer: &Buffer<f64>) -> wakeline::Result<Vec<f64>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

/// The product with a stencil in `f64`, and perhaps an iteration of CG.
fn sparse(device: &Device, generator: Generator, solves: bool) -> Result<Vec<Run>> {
    let mut runs = InProcess::new().run(vec![device.clone()], async |comm| {
        let queue = comm.device().queue()?;
        let rows = Partition::even(generator.size()?, 1)?;
        let own = generator.rows::<f64>(&rows, 0)?;
        let mut a = DistributedMatrix::from_rows(&comm, rows.clone(), rows, own).await?;
        let x = queue.upload_new(Random::new(1).values(a.local_rows()))?;
        let mut y = queue.alloc(x.len())?;
        let multiply = async |calls| {
            for _ in 0..calls {
                a.apply(&queue, &x, &mut y)?;
            }
            queue.event()?.await
        };
        let seconds = time(100, multiply).await?;
        let mut runs =
            vec![Run { name: format!("SpMV, {generator:?}"), seconds, values: fetch(&queue, &y).await? }];
        if solves {
            let iterations = if x.len() > 1 << 20 { 200 } else { 10 };
            let mut solver = Solver::new(&comm, Options::new(Method::Cg).max_iter(iterations)).await?;
            let solve = async |_| {
                queue.zero(&mut y)?;
                assert_eq!(solver.solve(&queue, &mut a, None, &x, &mut y).await?.iterations, iterations);
                Ok(())
            };
            let seconds = time(iterations as u32, solve).await?;
            runs.push(Run {
                name: format!("An iteration of CG, {generator:?}"),
                seconds,
                values: fetch(&queue, &y).await?,
            });
        }
        Ok::<_, wakeline::Error>(runs)
    })?;
    Ok(runs.remove(0))
}

#[pollster::main]
async fn main() -> Result<()> {
    let mut cases: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let is_small = cases.extract_if(.., |case| case == "small").count() > 0;
    let is_wanted = |name| cases.is_empty() || cases.iter().any(|case| case == name);
    let ours = wakeline::open("wgpu")?;
    let peer = wakeline::open(if is_small { "reference" } else { "cuda" })?;
    let [len, side, seven, twenty_seven] =
        if is_small { [10_000, 32, 16, 8] } else { [100_000_000, 8192, 256, 160] };

    println!("{}\n\n| Case | wgpu, ms | CUDA, ms | Of CUDA's speed |\n|---|--:|--:|--:|", ours.info().name);
    if is_wanted("arrays") {
        compare([arrays(&ours, len).await?, arrays(&peer, len).await?]);
    }
    if is_wanted("sparse") {
        for (generator, solves) in
            [(Generator::Stencil7(seven as u64), true), (Generator::Stencil27(twenty_seven as u64), false)]
        {
            compare([sparse(&ours, generator, solves)?, sparse(&peer, generator, solves)?]);
        }
    }
    if is_wanted("dense") {
        compare([dense(&ours, side).await?, dense(&peer, side).await?]);
    }
    if is_wanted("launches") {
        launches::race(&ours).await?;
    }
    Ok(())
}

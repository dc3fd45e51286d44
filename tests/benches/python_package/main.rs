//! A fit and a solve from the Python package, beside the same from Rust. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench python_package -- cuda`, or `reference`, with a `python3` that has the package and PyTorch.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use wakeline::comm::Communicator;
use wakeline::{Buffer, Device, DeviceKind, Queue};
use wakeline_formats::write_npy;
use wakeline_kmeans::{KMeans, Points};
use wakeline_spmv::{AutoOptions, AutoSolver, DistributedMatrix, Generator, Partition};
use wakeline_tests::{Random, median};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The first warms up.
const ROUNDS: usize = 10;
const DIMS: usize = 128;

struct Python(Child);

impl Python {
    /// Takes turns with Python's case of that name. Each gives a number that tells its result, and those must agree.
    async fn race(&mut self, case: &str, mut work: impl AsyncFnMut() -> Result<f64>) -> Result<()> {
        let mut rounds = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let start = Instant::now();
            let ours = work().await?;
            rounds[0].push(start.elapsed().as_secs_f64());

            writeln!(self.0.stdin.as_mut().ok_or("no pipe")?, "{case}")?;
            let line = BufReader::new(self.0.stdout.as_mut().ok_or("no pipe")?).lines().next();
            let [seconds, theirs]: [f64; 2] = serde_json::from_str(&line.ok_or("Python failed")??)?;
            assert_eq!(ours, theirs, "{case} differs");
            rounds[1].push(seconds);
        }
        let [rust, python] = rounds.map(|all| median(all[1..].to_vec()));
        println!("| {case} | {:.2} | {:.2} | {:.3}× |", 1e3 * rust, 1e3 * python, python / rust);
        Ok(())
    }
}

async fn fits(python: &mut Python, device: &Device, folder: &Path, rows: usize, k: usize) -> Result<()> {
    let values: Vec<f32> = Random::new(0).values(rows * DIMS).into_iter().map(|value| value as f32).collect();
    write_npy(folder.join("rows.npy"), &[rows as u64, DIMS as u64], &values)?;
    let queue = device.queue()?;
    let on_device = Arc::new(queue.upload_new(values.clone())?);
    let fit = async |points: &Points| -> Result<(f64, Buffer<u32>)> {
        let mut labels = device.alloc(rows)?;
        let inertia = KMeans::new(k).max_iter(20).labels_into(&mut labels).fit(device, points).await?.inertia;
        labels.idle().await?;
        Ok((inertia, labels))
    };
    let from_device = async || Ok(fit(&Points::from_buffer(on_device.clone(), DIMS).await?).await?.0);
    python.race(&format!("fit from the device, k {k}"), from_device).await?;

    let on_host = Points::from_vec(values, DIMS)?;
    let from_host = async || {
        let (inertia, labels) = fit(&on_host).await?;
        queue.download(&labels)?.await?;
        Ok(inertia)
    };
    python.race(&format!("fit from the host, k {k}"), from_host).await
}

async fn solve_once(
    queue: &Queue,
    solver: &mut AutoSolver<'_, f64>,
    a: &mut DistributedMatrix<f64>,
    b: &Buffer<f64>,
) -> Result<f64> {
    let mut x = queue.alloc(b.len())?;
    let report = solver.solve(queue, a, b, &mut x).await?;
    report.check()?;
    x.idle().await?;
    Ok(report.relative_residual)
}

async fn solves(python: &mut Python, device: &Device, folder: &Path, side: u64) -> Result<()> {
    let generator = Generator::Stencil7(side);
    let rows = Partition::even(generator.size()?, 1)?;
    let own = generator.rows::<f64>(&rows, 0)?;
    let offsets: Vec<_> = own.offsets.iter().map(|&offset| offset as i64).collect();
    let indices: Vec<_> = own.columns.iter().map(|&column| column as i64).collect();
    let b = Random::new(1).values(rows.len() as usize);
    write_npy(folder.join("offsets.npy"), &[offsets.len() as u64], &offsets)?;
    write_npy(folder.join("indices.npy"), &[indices.len() as u64], &indices)?;
    write_npy(folder.join("values.npy"), &[indices.len() as u64], &own.values)?;
    write_npy(folder.join("b.npy"), &[rows.len()], &b)?;

    let queue = device.queue()?;
    let [offsets, indices] = [queue.upload_new(offsets)?, queue.upload_new(indices)?];
    let [values, b] = [queue.upload_new(own.values)?, queue.upload_new(b)?];
    let prepare = async || -> Result<_> {
        let comm = Communicator::single(device.clone())?;
        let mut a =
            DistributedMatrix::from_csr(&comm, rows.clone(), rows.clone(), &offsets, &indices, &values)
                .await?;
        Ok((AutoSolver::new(&mut a, AutoOptions::default()).await?, a))
    };
    let whole = async || {
        let (mut solver, mut a) = prepare().await?;
        solve_once(&queue, &mut solver, &mut a, &b).await
    };
    python.race(&format!("solve with its set-up, side {side}"), whole).await?;
    let (mut solver, mut a) = prepare().await?;
    python
        .race(&format!("solve again, side {side}"), async || {
            solve_once(&queue, &mut solver, &mut a, &b).await
        })
        .await
}

#[pollster::main]
async fn main() -> Result<()> {
    let device = wakeline::open(
        &std::env::args().skip(1).find(|name| name != "--bench").unwrap_or("reference".into()),
    )?;
    let is_gpu = device.info().kind == DeviceKind::Gpu;
    let folder = tempfile::tempdir()?;
    let mut command = Command::new("python3");
    command.args(["-c", include_str!("peer.py"), if is_gpu { "cuda" } else { "cpu" }]).current_dir(&folder);
    let mut python = Python(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);

    println!("{}\n\n| Work | Rust, ms | Python, ms | Python's time |\n|---|--:|--:|--:|", device.info().name);
    let (rows, k) = if is_gpu { (1_000_000, 1024) } else { (50_000, 64) };
    fits(&mut python, &device, folder.path(), rows, k).await?;
    for side in if is_gpu { [64, 160] } else { [24, 48] } {
        solves(&mut python, &device, folder.path(), side).await?;
    }
    // This closes its input, which ends it.
    python.0.wait()?;
    Ok(())
}

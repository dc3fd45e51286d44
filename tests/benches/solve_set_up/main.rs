//! Times what a user of the solvers waits for: a matrix's set-up beside its product and its upload, multigrid's beside its solve, and
//! whole answers with default settings.
//!
//! `cargo bench --features cuda --bench solve_set_up [-- BACKEND [SIDE_OF_STENCIL7 SIDE_OF_STENCIL27 SIDE_OF_BODY] [TABLE...]]`
//!
//! The tables are `matrix`, `multigrid`, `memory`, `columns` and `elasticity`. The default is all.

mod columns;
mod elasticity;

use std::time::Instant;

use wakeline::backend::Space;
use wakeline::comm::{Communicator, InProcess};
use wakeline::{Buffer, Error, Queue, Result, Selection};
use wakeline_spmv::{DistributedMatrix, Generator, Multigrid, Options, Partition, Solver};
use wakeline_tests::Random;

/// A time is the median of this many, after one that has loaded the kernels.
const ROUNDS: usize = 3;
/// The budgets that are tried, as multiples of the matrix in CSR.
const BUDGETS: [f64; 7] = [5.0, 5.5, 6.0, 6.5, 7.0, 8.0, 10.0];

const TABLES: [&str; 5] = ["matrix", "multigrid", "memory", "columns", "elasticity"];

fn main() -> Result<()> {
    let arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (tables, arguments): (Vec<_>, Vec<_>) =
        arguments.partition(|argument| TABLES.contains(&argument.as_str()));
    let is_wanted = |table| tables.is_empty() || tables.iter().any(|wanted| wanted == table);
    let selection = Selection::new(arguments.first().map_or("auto", String::as_str))?;
    let side = |index: usize, default| {
        let parsed = arguments.get(index).map_or(Ok(default), |text| text.parse());
        parsed.map_err(|_| Error::InvalidArgument("a side is not a number".into()))
    };
    let stencils = [Generator::Stencil7(side(1, 256)?), Generator::Stencil27(side(2, 160)?)];
    let power_law = Generator::PowerLaw { rows: stencils[1].size()?, seed: 0 };
    let body_side = side(3, 120)?;
    let devices = |ranks| (0..ranks).map(|rank| selection.open(rank)).collect::<Result<Vec<_>>>();

    if is_wanted("matrix") {
        println!(
            "| Matrix | Product, ms | From device CSR, ms | In products | From host rows, ms | Their upload, ms |"
        );
        println!("|---|--:|--:|--:|--:|--:|");
        for generator in [stencils[0], stencils[1], power_law] {
            InProcess::new().run(devices(1)?, async |comm| time_matrix(&comm, generator).await)?;
        }
    }
    if is_wanted("multigrid") {
        println!(
            "\n| Matrix | Ranks | Iterations | Set-up, ms | Solve, ms | New values, ms |\n|---|--:|--:|--:|--:|--:|"
        );
        for (generator, ranks) in stencils.into_iter().flat_map(|generator| [(generator, 1), (generator, 4)])
        {
            InProcess::new().run(devices(ranks)?, async |comm| time_multigrid(&comm, generator).await)?;
        }
    }
    for generator in stencils.into_iter().filter(|_| is_wanted("memory")) {
        let mut least = None;
        for multiple in BUDGETS {
            if InProcess::new().run(devices(1)?, async |comm| fits(&comm, generator, multiple).await)?[0] {
                least = Some(multiple);
                break;
            }
        }
        println!("\n{generator:?} is solved within {least:?} times its size in CSR, of {BUDGETS:?}.");
    }
    if is_wanted("columns") {
        println!("\n{}", columns::HEADING);
        for generator in [Generator::Stencil7(48), stencils[0], stencils[1]] {
            InProcess::new().run(devices(1)?, async |comm| columns::time_stencil(&comm, generator).await)?;
        }
        InProcess::new().run(devices(1)?, async |comm| columns::time_body(&comm, body_side / 2).await)?;
    }
    if is_wanted("elasticity") {
        println!("\n{}", elasticity::HEADING);
        for ranks in [1, 4] {
            InProcess::new()
                .run(devices(ranks)?, async |comm| elasticity::time_answer(&comm, body_side).await)?;
        }
    }
    Ok(())
}

/// The median of the milliseconds that `work` takes, on the slowest rank, with an input that `prepare` makes beforehand.
async fn time<I, R>(
    comm: &Communicator,
    mut prepare: impl FnMut() -> I,
    mut work: impl AsyncFnMut(I) -> Result<R>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..=ROUNDS {
        let input = prepare();
        comm.barrier()?.await?;
        let start = Instant::now();
        let _result = work(input).await?;
        let all = comm.allgather_value(1e3 * start.elapsed().as_secs_f64()).await?;
        times.push(all.into_iter().fold(0.0, f64::max));
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + ROUNDS / 2])
}

async fn time_matrix(comm: &Communicator, generator: Generator) -> Result<()> {
    const PRODUCTS: usize = 20;
    let queue = comm.device().queue()?;
    let rows = Partition::even(generator.size()?, 1)?;
    let own = generator.rows::<f64>(&rows, 0)?;
    let offsets = queue.upload_new(own.offsets.iter().map(|&at| at as i32).collect::<Vec<_>>())?;
    let indices = queue.upload_new(own.columns.iter().map(|&at| at as i32).collect::<Vec<_>>())?;
    let values = queue.upload_new(own.values.clone())?;
    let x = Random::new(1).values(own.offsets.len() - 1);
    let x_on_device = queue.upload_new(x.clone())?;
    let mut y = queue.alloc(x.len())?;

    let build = async |()| {
        DistributedMatrix::from_csr(comm, rows.clone(), rows.clone(), &offsets, &indices, &values).await
    };
    let from_device = time(comm, || (), &build).await?;
    let from_rows = async |own| DistributedMatrix::from_rows(comm, rows.clone(), rows.clone(), own).await;
    let from_host = time(comm, || own.clone(), from_rows).await?;
    let upload = async |(columns, values)| {
        let buffers: (Buffer<u64>, Buffer<f64>) = (queue.upload_new(columns)?, queue.upload_new(values)?);
        queue.event()?.await.map(|()| buffers)
    };
    let uploading = time(comm, || (own.columns.clone(), own.values.clone()), upload).await?;
    let mut a = build(()).await?;
    let multiply = async |()| {
        for _ in 0..PRODUCTS {
            a.apply(&queue, &x_on_device, &mut y)?;
        }
        queue.event()?.await
    };
    let product = time(comm, || (), multiply).await? / PRODUCTS as f64;

    for (found, ends) in queue.download(&y)?.await?.iter().zip(own.offsets.windows(2)) {
        let wanted: f64 = (ends[0]..ends[1]).map(|at| own.values[at] * x[own.columns[at] as usize]).sum();
        assert!((found - wanted).abs() < 1e-9, "{found} is not {wanted}");
    }
    let ratio = from_device / product;
    println!(
        "| {generator:?} | {product:.3} | {from_device:.1} | {ratio:.0} | {from_host:.0} | {uploading:.0} |"
    );
    Ok(())
}

/// A matrix, a random solution and its right-hand side.
async fn system(
    comm: &Communicator,
    queue: &Queue,
    generator: Generator,
) -> Result<(DistributedMatrix<f64>, Vec<f64>, Buffer<f64>)> {
    let rows = Partition::even(generator.size()?, comm.size())?;
    let own = generator.rows(&rows, comm.rank())?;
    let mut a = DistributedMatrix::from_rows(comm, rows.clone(), rows, own).await?;
    let wanted = Random::new(comm.rank() as u64).values(a.local_rows());
    let mut b = comm.device().alloc(wanted.len())?;
    a.apply(queue, &queue.upload_new(wanted.clone())?, &mut b)?.await?;
    Ok((a, wanted, b))
}

async fn time_multigrid(comm: &Communicator, generator: Generator) -> Result<()> {
    let queue = comm.device().queue()?;
    let (mut a, wanted, b) = system(comm, &queue, generator).await?;
    let make = async |a: &mut _| Ok((Multigrid::new(a).await?, Solver::new(comm, Options::default()).await?));
    let set_up = time(comm, || (), async |()| make(&mut a).await).await?;
    let (mut multigrid, mut solver) = make(&mut a).await?;
    let update = time(comm, || (), async |()| multigrid.update(&mut a).await).await?;
    let mut x = queue.alloc(wanted.len())?;
    let mut iterations = 0;
    let solve = async |()| {
        queue.zero(&mut x)?;
        let report = solver.solve(&queue, &mut a, Some(&mut multigrid), &b, &mut x).await?;
        iterations = report.iterations;
        report.check()
    };
    let solving = time(comm, || (), solve).await?;

    assert!(
        queue.download(&x)?.await?.iter().zip(&wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-4)
    );
    if comm.rank() == 0 {
        println!(
            "| {generator:?} | {} | {iterations} | {set_up:.0} | {solving:.0} | {update:.0} |",
            comm.size()
        );
    }
    Ok(())
}

/// Whether the matrix, its vectors, the set-up and the solve stay within a multiple of the matrix's size in CSR.
async fn fits(comm: &Communicator, generator: Generator, multiple: f64) -> Result<bool> {
    let queue = comm.device().queue()?;
    let (mut a, _, b) = system(comm, &queue, generator).await?;
    let bytes = 12 * a.nnz() + 4 * a.local_rows() as u64;
    comm.device().trim();
    comm.device().set_budget(Space::Device, Some((multiple * bytes as f64) as u64));
    let mut solve = async || {
        let mut x = queue.alloc(b.len())?;
        let mut multigrid = Multigrid::new(&mut a).await?;
        Solver::new(comm, Options::default())
            .await?
            .solve(&queue, &mut a, Some(&mut multigrid), &b, &mut x)
            .await?
            .check()
    };
    match solve().await {
        Err(Error::OutOfMemory { .. }) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

//! Eight right-hand sides in one solve, beside eight solves.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{AutoOptions, AutoSolver, DistributedMatrix, Generator, Partition, Report, SparseMatrix};
use wakeline_tests::Random;

use crate::elasticity::Body;
use crate::time;

pub(crate) const HEADING: &str = "| Matrix | Eight products, ms | Together | Eight solves, each with a set-up, ms | Together | Eight solves, with no set-up, ms | Together | Preconditioners and iterations |\n|---|--:|--:|--:|--:|--:|--:|---|";
const COLUMNS: usize = 8;

pub(crate) async fn time_stencil(comm: &Communicator, generator: Generator) -> Result<()> {
    let rows = Partition::even(generator.size()?, 1)?;
    let own = generator.rows(&rows, 0)?;
    let a = DistributedMatrix::from_rows(comm, rows.clone(), rows, own).await?;
    compare(&format!("{generator:?}"), a, AutoOptions::default()).await
}

pub(crate) async fn time_body(comm: &Communicator, side: u64) -> Result<()> {
    let body = Body::new(comm, &comm.device().queue()?, side).await?;
    let a =
        DistributedMatrix::from_rows(comm, body.rows.clone(), body.rows.clone(), body.own.clone()).await?;
    compare(&format!("Elasticity({side})"), a, body.options()).await
}

/// On one rank, for random right-hand sides. The solves with no set-up all use the preconditioner that was chosen for eight.
async fn compare(name: &str, mut a: DistributedMatrix<f64>, options: AutoOptions<'_, f64>) -> Result<()> {
    let comm = &a.comm().clone();
    let queue = &comm.device().queue()?;
    let values = Random::new(1).values(COLUMNS * a.local_rows());
    let column =
        |index| queue.upload_new(values.iter().skip(index).step_by(COLUMNS).copied().collect::<Vec<_>>());
    let single_bs = (0..COLUMNS).map(column).collect::<Result<Vec<_>>>()?;
    let b = queue.upload_new(values)?;
    let mut single_x = queue.alloc(a.local_rows())?;
    let mut x = queue.alloc(b.len())?;
    let mut times = Vec::new();

    for (inputs, output, columns) in
        [(&single_bs[..], &mut single_x, 1), (std::slice::from_ref(&b), &mut x, COLUMNS)]
    {
        const REPEATS: usize = 10;
        let multiply = async |()| {
            for input in inputs.iter().cycle().take(REPEATS * inputs.len()) {
                a.multiply(queue, input, &mut *output, columns)?;
            }
            queue.event()?.await
        };
        times.push(time(comm, || (), multiply).await? / REPEATS as f64);
    }
    let mut solver = AutoSolver::new(&mut a, options.clone()).await?;
    solver.solve_columns(queue, &mut a, &b, &mut x, COLUMNS).await?.iter().try_for_each(Report::check)?;
    let mut choices = Vec::new();
    for sets_up in [true, false] {
        for (inputs, output, columns) in
            [(&single_bs[..], &mut single_x, 1), (std::slice::from_ref(&b), &mut x, COLUMNS)]
        {
            let mut choice = String::new();
            let solve = async |()| {
                for input in inputs {
                    let mut fresh =
                        if sets_up { Some(AutoSolver::new(&mut a, options.clone()).await?) } else { None };
                    let solver = fresh.as_mut().unwrap_or(&mut solver);
                    queue.zero(&mut *output)?;
                    let reports = solver.solve_columns(queue, &mut a, input, &mut *output, columns).await?;
                    reports.iter().try_for_each(Report::check)?;
                    choice = format!("{} {}", solver.attempts()[0].preconditioner, reports[0].iterations);
                }
                Ok(())
            };
            times.push(time(comm, || (), solve).await?);
            choices.push(choice);
        }
    }

    let together = queue.download(&x)?.await?;
    let alone = queue.download(&single_x)?.await?;
    let largest = alone.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let mut pairs = together.iter().skip(COLUMNS - 1).step_by(COLUMNS).zip(alone.iter());
    assert!(pairs.all(|(together, alone)| (together - alone).abs() <= 1e-5 * largest));
    let cells: Vec<_> = times
        .chunks(2)
        .map(|pair| format!("{:.2} | {:.2} ({:.2})", pair[0], pair[1], pair[1] / pair[0]))
        .collect();
    println!("| {name} | {} | {} |", cells.join(" | "), choices.join(", "));
    Ok(())
}

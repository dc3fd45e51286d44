//! `wakeline solve`.

mod flags;
mod modes;
mod summary;

use std::ops::ControlFlow;
use std::time::Instant;

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_formats::InputFile;
use wakeline_spmv::{Attempt, AutoSolver, Scalar, Solver, load_vector, save_vector, summarize};

use crate::files::{Takes, destination};
use crate::job::Job;
use crate::matrix::Dtype;
use crate::report::{Report, progress};
pub(crate) use flags::SolveOptions;
use modes::ModeFiles;
use summary::Summary;

/// The bar shows how far the residual's logarithm has come, in this many steps.
const STEPS: f64 = 1000.0;

struct Inputs {
    rhs: Option<InputFile>,
    guess: Option<InputFile>,
    modes: ModeFiles,
}

pub(crate) fn run(job: &mut Job, options: &SolveOptions) -> Result<Report> {
    job.files.read_by(&options.reading);
    options.matrix.declare(&mut job.files);
    let rhs = options.rhs.as_ref().map(|path| job.files.input("rhs", path, Takes::AllFlags));
    let takes = if rhs.is_some() { Takes::OwnFlags } else { Takes::AllFlags };
    let guess = options.guess.as_ref().map(|path| job.files.input("guess", path, takes));
    let inputs = Inputs { rhs, guess, modes: ModeFiles::declare(options, &mut job.files) };
    job.files.output("--output", options.output.as_ref(), Some("guess"));
    job.run(async |comm| match options.matrix.dtype {
        Dtype::F32 => on_rank::<f32>(&comm, options, &inputs).await,
        Dtype::F64 => on_rank::<f64>(&comm, options, &inputs).await,
    })
}

async fn on_rank<T: Scalar>(comm: &Communicator, options: &SolveOptions, inputs: &Inputs) -> Result<Report> {
    let device = comm.device();
    let queue = comm.device().queue()?.named("solver");
    let bar = progress(comm.rank() == 0, STEPS as u64).with_message("loading");
    let mut a = options.matrix.load::<T>(comm).await?;
    let mut b = device.alloc(a.local_rows())?;
    let mut x = device.alloc(a.local_columns())?;
    match &inputs.rhs {
        Some(file) => drop(queue.upload(load_vector(comm, file, a.row_partition()).await?, &mut b)?),
        None => drop(a.apply(&queue, &queue.upload_new(vec![T::ONE; a.local_columns()])?, &mut b)?),
    }
    if let Some(file) = &inputs.guess {
        queue.upload(load_vector(comm, file, a.column_partition()).await?, &mut x)?;
    }
    let mut modes = inputs.modes.read(&queue, &mut a, options.node_rows()).await?;
    let mut null_space = modes.null_space.take();
    let mut null_share = None;
    if let Some(null_space) = &mut null_space {
        let before = queue.download(&b)?.await?;
        null_space.project(&queue, &mut b)?;
        let after = queue.download(&b)?.await?;
        let removed = queue
            .upload_new(before.iter().zip(after.iter()).map(|(&old, &new)| old - new).collect::<Vec<_>>())?;
        let whole = summarize(comm, &queue.upload_new(before)?).await?.norm2;
        null_share = Some(summarize(comm, &removed).await?.norm2 / whole.max(f64::MIN_POSITIVE));
    }
    queue.event()?.await?;
    comm.barrier()?.await?;

    bar.set_message("setting up");
    let start = Instant::now();
    let mut solver = AutoSolver::new(&mut a, options.for_solver().multigrid(modes.for_multigrid())).await?;
    let show = |attempt: &Attempt, iteration, residual: f64| {
        let goal = options.rtol.unwrap_or(1e-8).clamp(1e-16, 0.5);
        bar.set_position((STEPS * residual.ln() / goal.ln()) as u64);
        let Attempt { method, preconditioner, .. } = attempt;
        bar.set_message(format!(
            "{method} with {preconditioner}, iteration {iteration}, residual {residual:.1e}"
        ));
        ControlFlow::Continue(())
    };
    let mut outcome = if bar.is_hidden() {
        solver.solve(&queue, &mut a, &b, &mut x).await?
    } else {
        solver.solve_with(&queue, &mut a, &b, &mut x, show).await?
    };
    let whole_time = start.elapsed();
    bar.finish_and_clear();
    let mut is_x_projected = false;
    if let Some(null_space) = &mut null_space {
        // If the matrix is only nearly singular, the projection spoils the residual. The x that was measured then stays.
        let mut projected = queue.alloc(x.len())?;
        queue.copy(&x, &mut projected)?;
        null_space.project(&queue, &mut projected)?;
        let mut measurer = Solver::new(comm, options.for_method().max_iter(0)).await?;
        let measured = measurer.solve(&queue, &mut a, None, &b, &mut projected).await?;
        if measured.converged && outcome.converged {
            x = projected;
            outcome.relative_residual = measured.relative_residual;
            outcome.row_scaled_residual = measured.row_scaled_residual;
            is_x_projected = true;
        }
    }

    let (output, failure) =
        destination(options.output.as_ref(), options.guess.as_deref(), outcome.check().err());
    if let Some(path) = &output {
        save_vector(comm, path, a.column_partition(), &x).await?;
    }
    let summary =
        Summary { a: &a, solver: &solver, outcome: &outcome, whole_time, null_share, is_x_projected };
    Ok(Report { failure, ..summary.report(comm, options.history) })
}

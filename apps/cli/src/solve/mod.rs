//! `wakeline solve`.

mod advice;
mod flags;
mod modes;
mod null_space;
mod summary;

use std::ops::ControlFlow;
use std::time::Instant;

use wakeline::comm::Communicator;
use wakeline::{Buffer, Error, Queue, Result, View, ViewMut};
use wakeline_formats::InputFile;
use wakeline_spmv::{AutoSolver, Field, Scalar, SparseMatrix, load_vectors, save_vectors};

use crate::files::{Takes, destination};
use crate::job::Job;
use crate::matrix::{dtype_name, for_dtype};
use crate::report::{Report, progress};
pub(crate) use flags::SolveOptions;
use modes::ModeFiles;
use summary::{Summary, failure_of};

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
    let dtype = options.matrix.dtype(options.rhs.iter().chain(&options.guess));
    job.run(async |comm| for_dtype!(dtype, on_rank(&comm, options, &inputs)))
}

impl Inputs {
    /// b and the guess, with their number of columns.
    async fn vectors<T: Scalar, M: SparseMatrix<T>>(
        &self,
        comm: &Communicator,
        queue: &Queue,
        a: &mut M,
    ) -> Result<([Buffer<M::Value>; 2], usize)> {
        let rows = a.partitions().0.clone();
        let columns = a.partitions().1.clone();
        let own_columns = columns.local_len(comm.rank());
        let (b, count) = match &self.rhs {
            Some(file) => {
                let (values, count) = load_vectors(comm, file, &rows).await?;
                (queue.upload_new(values)?, count)
            }
            None => {
                let mut b = queue.alloc(rows.local_len(comm.rank()))?;
                a.multiply(
                    queue,
                    &queue.upload_new(vec![M::Value::from_parts(&[1.0]); own_columns])?,
                    &mut b,
                    1,
                )?;
                (b, 1)
            }
        };
        let Some(file) = &self.guess else { return Ok(([b, queue.alloc(own_columns * count)?], count)) };
        let (guess, guesses) = load_vectors(comm, file, &columns).await?;
        if guesses != count {
            let path = file.path().display();
            return Err(Error::Data(format!(
                "{path}: it has {guesses} columns, but the right-hand side has {count}"
            )));
        }
        Ok(([b, queue.upload_new(guess)?], count))
    }
}

async fn on_rank<T: Scalar, M: SparseMatrix<T>>(
    comm: &Communicator,
    options: &SolveOptions,
    inputs: &Inputs,
) -> Result<Report> {
    if M::Value::PARTS > 1 && options.null_space.is_some() {
        return Err(Error::Unsupported(
            "--null-space takes only a real system, and this one is complex".into(),
        ));
    }
    let queue = comm.device().queue()?.named("solver");
    let bar = progress(comm.rank() == 0, STEPS as u64).with_message("loading");
    let preload = options.for_solver::<T>().preload(comm.device());
    let mut a = options.matrix.load::<T, M>(comm).await?;
    let rows = a.partitions().0.clone();
    let ([mut b, mut x], count) = inputs.vectors(comm, &queue, &mut a).await?;
    let mut modes = inputs.modes.read(&queue, a.real_form(), &rows, options.node_rows()).await?;
    let mut projection = None;
    if let Some(space) = modes.null_space.take() {
        projection = Some(
            null_space::Projection::of_b(comm, &queue, space, ViewMut::from(&mut b).cast()?, count).await?,
        );
    }
    preload.await;
    queue.event()?.await?;
    comm.barrier()?.await?;

    bar.set_message("setting up");
    let start = Instant::now();
    let mut solver = AutoSolver::new(&mut a, options.for_solver().multigrid(modes.for_multigrid())).await?;
    if !bar.is_hidden() {
        solver.on_progress(|attempt, iteration, residual| {
            let goal = options.rtol.unwrap_or(1e-8).clamp(1e-16, 0.5);
            bar.set_position((STEPS * residual.ln() / goal.ln()) as u64);
            let choice = format!("{} with {}", attempt.method, attempt.preconditioner);
            bar.set_message(format!("{choice}, iteration {iteration}, residual {residual:.1e}"));
            ControlFlow::Continue(())
        });
    }
    let mut outcomes = solver.solve_columns(&queue, &mut a, &b, &mut x, count).await?;
    let whole_time = start.elapsed();
    bar.finish_and_clear();
    if let Some(projection) = &mut projection {
        let vectors = (View::from(&b).cast()?, ViewMut::from(&mut x).cast()?);
        projection.of_x(&queue, a.real_form(), vectors, options.for_method(), &mut outcomes).await?;
    }

    let mut failure = failure_of(&outcomes);
    if let Some(error) = failure.as_mut().filter(|_| M::Value::PARTS == 1)
        && let Some(advice) =
            advice::after_failure(&queue, a.real_form(), (View::from(&b).cast()?, count), options).await?
    {
        *error = Error::Data(format!("{error}; {advice}"));
    }
    let (output, failure) = destination(options.output.as_ref(), options.guess.as_deref(), failure);
    if let Some(path) = &output {
        save_vectors(comm, path, &rows, &x, count).await?;
    }
    let summary = Summary {
        rows: rows.len(),
        nnz: a.nnz(),
        dtype: dtype_name::<T, M>(),
        findings: solver.findings(),
        attempts: solver.attempts(),
        outcomes: &outcomes,
        whole_time,
        hint: advice::on_multigrid(solver.attempts(), options),
        projected: projection.map(|projection| (projection.share, projection.is_x_projected)),
    };
    Ok(Report { failure, ..summary.report(comm, options.history) })
}

//! `wakeline solve`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum, value_parser};
use serde_json::json;
use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_formats::InputFile;
use wakeline_spmv::{
    BlockJacobi, Chebyshev, DistributedMatrix, Jacobi, Level, Method, Multigrid, Options, Preconditioner,
    Scalar, Solver, load_vector, save_vector,
};

use crate::arguments::tolerance;
use crate::files::{ReadOptions, Takes, destination};
use crate::job::Job;
use crate::matrix::{Dtype, MatrixOptions};
use crate::report::{Report, backend_line, progress};

#[derive(Args)]
pub(crate) struct SolveOptions {
    #[command(flatten)]
    matrix: MatrixOptions,

    /// Both kinds of CG need a symmetric positive definite matrix
    #[arg(long, value_enum, default_value = "cg")]
    method: MethodName,

    /// The preconditioner
    #[arg(long, value_enum, default_value = "jacobi")]
    precond: PreconditionerName,

    /// Stop at a residual of this times the norm of b [default: 1e-8; in f32 1e-5, or up to 1e-3 if it stalls]
    #[arg(long, value_parser = tolerance, allow_negative_numbers = true)]
    rtol: Option<f64>,

    /// Or at this residual
    #[arg(long, default_value = "0", value_parser = tolerance, allow_negative_numbers = true)]
    atol: f64,

    /// The most iterations
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    max_iter: u64,

    /// The right-hand side, as .npy, text, CSV or Matrix Market [default: the matrix times ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,

    /// The initial guess, in the same formats [default: zero]
    #[arg(long, value_name = "FILE")]
    guess: Option<PathBuf>,

    /// Write the solution to this .npy file; if it has not converged and the file exists, to NAME.partial.npy
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The iterations after which GMRES restarts
    #[arg(long, default_value_t = 30, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    restart: u16,

    /// The rows in a block of block-jacobi
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    block_size: u16,

    /// The terms of chebyshev
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u16).range(1..=32))]
    degree: u16,

    /// Report the relative residual after every iteration
    #[arg(long)]
    history: bool,

    #[command(flatten)]
    reading: ReadOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum MethodName {
    Cg,
    PipelinedCg,
    Bicgstab,
    Gmres,
}

#[derive(Clone, Copy, ValueEnum)]
enum PreconditionerName {
    None,
    Jacobi,
    BlockJacobi,
    Chebyshev,
    #[value(alias = "amg")]
    Multigrid,
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
}

pub(crate) fn run(job: &mut Job, options: &SolveOptions) -> Result<Report> {
    job.files.read_by(&options.reading);
    options.matrix.declare(&mut job.files);
    let rhs = options.rhs.as_ref().map(|path| job.files.input("rhs", path, Takes::AllFlags));
    let takes = if rhs.is_some() { Takes::OwnFlags } else { Takes::AllFlags };
    let guess = options.guess.as_ref().map(|path| job.files.input("guess", path, takes));
    job.files.output("--output", options.output.as_ref(), Some("guess"));
    job.run(async |comm| match options.matrix.dtype {
        Dtype::F32 => on_rank::<f32>(&comm, options, rhs.as_ref(), guess.as_ref()).await,
        Dtype::F64 => on_rank::<f64>(&comm, options, rhs.as_ref(), guess.as_ref()).await,
    })
}

async fn on_rank<T: Scalar>(
    comm: &Communicator,
    options: &SolveOptions,
    rhs: Option<&InputFile>,
    guess: Option<&InputFile>,
) -> Result<Report> {
    /// The bar shows how far the residual's logarithm has come.
    const STEPS: f64 = 1000.0;
    let device = comm.device();
    let queue = comm.device().queue()?.named("solver");
    let bar = progress(comm.rank() == 0, STEPS as u64).with_message("loading");
    let mut a = options.matrix.load::<T>(comm).await?;
    let mut b = device.alloc(a.local_rows())?;
    let mut x = device.alloc(a.local_columns())?;
    match rhs {
        Some(file) => drop(queue.upload(load_vector(comm, file, a.row_partition()).await?, &mut b)?),
        None => drop(a.apply(&queue, &queue.upload_new(vec![T::ONE; a.local_columns()])?, &mut b)?),
    }
    if let Some(file) = guess {
        queue.upload(load_vector(comm, file, a.column_partition()).await?, &mut x)?;
    }

    bar.set_message("setting up");
    let start = Instant::now();
    let (mut m, levels) = options.preconditioner(comm, &mut a).await?;
    let mut solver = Solver::new(comm, options.for_solver()).await?;
    let m = m.as_deref_mut().map(|m| m as _);
    queue.event()?.await?;
    comm.barrier()?.await?;
    let setup_seconds = start.elapsed().as_secs_f64();
    let start = Instant::now();
    let show = |iteration, residual: f64| {
        bar.set_position(
            (STEPS * residual.ln() / options.rtol.unwrap_or(1e-8).clamp(1e-16, 0.5).ln()) as u64,
        );
        bar.set_message(format!("iteration {iteration}, residual {residual:.1e}"));
        ControlFlow::Continue(())
    };
    let outcome = if bar.is_hidden() {
        solver.solve(&queue, &mut a, m, &b, &mut x).await?
    } else {
        solver.solve_with(&queue, &mut a, m, &b, &mut x, show).await?
    };
    let seconds = start.elapsed().as_secs_f64();
    bar.finish_and_clear();
    let (output, failure) =
        destination(options.output.as_ref(), options.guess.as_deref(), outcome.check().err());
    if let Some(path) = &output {
        save_vector(comm, path, a.column_partition(), &x).await?;
    }

    let info = device.info();
    let rows = a.row_partition().len();
    let nnz = a.nnz();
    let dtype = T::NAME;
    let method = name(options.method);
    let precond = name(options.precond);
    let iterations = outcome.iterations;
    let mut json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype, "rows": rows, "nnz": nnz,
        "method": method, "precond": precond, "converged": outcome.converged, "reason": outcome.stop.to_string(),
        "iterations": iterations, "relative_residual": outcome.relative_residual, "seconds": seconds, "setup_seconds": setup_seconds,
    });
    let mut text = vec![
        backend_line(comm),
        format!("matrix   {rows} × {rows}, {nnz} entries, {dtype}"),
        format!("solver   {method}, preconditioner {precond}"),
    ];
    if !levels.is_empty() {
        json["levels"] = levels.iter().map(|level| json!({ "rows": level.rows, "nnz": level.nnz })).collect();
        text.push(format!(
            "levels   {} rows",
            levels.iter().map(|level| level.rows.to_string()).collect::<Vec<_>>().join(", ")
        ));
    }
    if options.history {
        json["history"] = json!(outcome.history);
        text.extend(
            outcome
                .history
                .iter()
                .enumerate()
                .map(|(iteration, residual)| format!("{iteration:<8} {residual:.6e}")),
        );
    }
    let ending = if outcome.converged { "converged" } else { "not converged" };
    text.push(format!(
        "result   {ending} after {iterations} iterations, relative residual {:.3e}",
        outcome.relative_residual
    ));
    if let Some(residual) = outcome.row_scaled_residual {
        json["row_scaled_residual"] = json!(residual);
        text.push(format!("         {residual:.3e} with each row scaled"));
    }
    text.push(format!("time     {seconds:.4} s, after {setup_seconds:.3} s to set up"));
    Ok(Report { failure, ..Report::new(json, text.join("\n")) })
}

impl SolveOptions {
    fn for_solver(&self) -> Options {
        let method = match self.method {
            MethodName::Cg => Method::Cg,
            MethodName::PipelinedCg => Method::PipelinedCg,
            MethodName::Bicgstab => Method::BiCgStab,
            MethodName::Gmres => Method::Gmres,
        };
        let options =
            Options::new(method).atol(self.atol).max_iter(self.max_iter).restart(self.restart.into());
        match self.rtol {
            Some(rtol) => options.rtol(rtol),
            None => options,
        }
    }

    /// With its levels, if it has any.
    async fn preconditioner<T: Scalar>(
        &self,
        comm: &Communicator,
        a: &mut DistributedMatrix<T>,
    ) -> Result<(Option<Box<dyn Preconditioner<T>>>, Vec<Level>)> {
        let mut levels = Vec::new();
        let m: Box<dyn Preconditioner<T>> = match self.precond {
            PreconditionerName::None => return Ok((None, levels)),
            PreconditionerName::Jacobi => Box::new(Jacobi::new(a).await?),
            PreconditionerName::BlockJacobi => Box::new(BlockJacobi::new(a, self.block_size.into()).await?),
            PreconditionerName::Chebyshev => {
                let jacobi = Jacobi::new(a).await?;
                Box::new(Chebyshev::new(comm, a, jacobi, self.degree.into()).await?)
            }
            PreconditionerName::Multigrid => {
                let multigrid = Multigrid::new(a).await?;
                levels = multigrid.levels().into();
                Box::new(multigrid)
            }
        };
        Ok((Some(m), levels))
    }
}

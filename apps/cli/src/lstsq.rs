//! `wakeline lstsq`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_arrays::math::{cast, reshape};
use wakeline_arrays::{Array, DType, Devices, LinearMap, Lsqr};
use wakeline_formats::{InputFile, is_complex, is_sparse};
use wakeline_spmv::{ComplexMatrix, DistributedMatrix, Distribution, MatrixSource};

use crate::arguments::tolerance;
use crate::eval::Budget;
use crate::files::{ReadOptions, Takes, destination};
use crate::job::Job;
use crate::report::{Report, backend_line, progress};

#[derive(Args)]
pub(crate) struct LstsqOptions {
    /// The matrix: dense as .npy, text or CSV, or sparse as Matrix Market or SciPy's .npz
    a: PathBuf,

    /// The right-hand side, or one in each column, in any dense format
    b: PathBuf,

    /// Minimize |Ax - b|² + D²|x|²
    #[arg(long, default_value = "0", value_name = "D", value_parser = tolerance)]
    damp: f64,

    /// Stop early at this tolerance; with 0, go on until only rounding is left
    #[arg(long, default_value = "0", value_name = "R", value_parser = tolerance)]
    rtol: f64,

    /// The most iterations of a run [default: 20 × the shorter side, and at least 2000]
    #[arg(long, value_name = "N")]
    max_iter: Option<u64>,

    /// Write the solution to this .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    budget: Budget,

    #[command(flatten)]
    reading: ReadOptions,
}

pub(crate) fn run(job: &mut Job, options: &LstsqOptions) -> Result<Report> {
    job.files.read_by(&options.reading);
    let a = job.files.input("a", &options.a, Takes::AllFlags);
    let b = job.files.input("b", &options.b, Takes::OwnFlags);
    job.files.output("--output", options.output.as_ref(), None);
    job.run(async |comm| on_rank(&comm, options, &a, &b).await)
}

async fn on_rank(
    comm: &Communicator,
    options: &LstsqOptions,
    a: &InputFile,
    b: &InputFile,
) -> Result<Report> {
    let bar = progress(comm.rank() == 0, 2).with_message("loading");
    options.budget.set(comm);
    // The arrays get what a sparse matrix leaves of the budget.
    let mut sparse = None;
    let mut has_one_row = false;
    // With flags for text, the dense reader says that they do not apply.
    // No dense reader takes a .npz, so the sparse one says what is wrong with it.
    let is_npz = options.a.extension().is_some_and(|extension| extension == "npz");
    if (is_npz || is_sparse(&options.a)) && *a == InputFile::new(&options.a) {
        let source = MatrixSource::File(options.a.clone());
        sparse = Some(if is_complex(&options.a) || is_complex(&options.b) {
            let a = ComplexMatrix::load(comm, &source, Distribution::Balanced).await?;
            has_one_row = a.row_partition().len() == 1;
            LinearMap::complex_sparse(a).await?
        } else {
            let a = DistributedMatrix::<f64>::load(comm, &source, Distribution::Balanced).await?;
            has_one_row = a.row_partition().len() == 1;
            LinearMap::sparse(a).await?
        });
    }
    let devices = Devices::of_ranks(comm).await?;
    let b = Array::load(&devices, b.clone().of_vectors()).await?;
    let b_len = b.shape().iter().product();
    let mut map = match sparse {
        Some(map) => map,
        None => {
            // Text of one column, or of one row, has one axis.
            let a = Array::load(&devices, a).await?;
            let len = a.shape().iter().product();
            let shape = if a.shape().len() > 1 {
                a.shape()
            } else if b_len == 1 {
                &[1, len]
            } else {
                &[len, 1]
            };
            has_one_row = shape[0] == 1;
            LinearMap::dense(&reshape(&a, shape).eval().await?).map_err(|error| blame(options, error))?
        }
    };
    // One row is one right-hand side, unless the matrix has one row too.
    let b_shape = match b.shape() {
        [1, (2..)] if has_one_row => b.shape().to_vec(),
        shape if shape.iter().filter(|&&len| len != 1).count() <= 1 => vec![b_len],
        shape => shape.to_vec(),
    };
    let rows = b_shape[0];
    let dtype = if [DType::C64, DType::C128].contains(&b.dtype()) { DType::C128 } else { DType::F64 };
    let b = cast(reshape(b, &b_shape), dtype).eval().await?;

    bar.inc(1);
    bar.set_message("solving");
    let start = Instant::now();
    let method = Lsqr::new().damp(options.damp).rtol(options.rtol);
    let method = options.max_iter.into_iter().fold(method, Lsqr::max_iter);
    let solution = method.solve(&mut map, &b).await.map_err(|error| blame(options, error))?;
    let seconds = start.elapsed().as_secs_f64();
    let info = comm.device().info();
    let (output, failure) = destination(options.output.as_ref(), None, solution.check().err());
    if let Some(path) = &output {
        solution.x.save(path).await?;
    }

    let cols = solution.x.shape()[0];
    let iterations = solution.iterations;
    let residual = solution.residual_norm;
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "rows": rows, "cols": cols,
        "converged": solution.converged, "iterations": iterations, "residual_norm": residual, "residual_norms": solution.residual_norms,
        "seconds": seconds,
    });
    let text = [
        backend_line(comm),
        format!("matrix   {rows} × {cols}"),
        format!("solve    {iterations} iterations, {seconds:.4} s"),
        format!(
            "residual {}",
            solution.residual_norms.iter().map(|norm| format!("{norm:?}")).collect::<Vec<_>>().join(", ")
        ),
    ];
    Ok(Report { failure, ..Report::new(json, text.join("\n")) })
}

/// Names the files whose content the library has refused.
fn blame(options: &LstsqOptions, error: Error) -> Error {
    let Error::InvalidArgument(cause) = error else { return error };
    let path = if cause.contains("right-hand side") { &options.b } else { &options.a };
    Error::Data(format!("{}: {cause}", path.display()))
}

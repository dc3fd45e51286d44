//! `wakeline spmv`.

use std::time::Instant;

use serde_json::json;
use wakeline::Result;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline_formats::InputFile;
use wakeline_spmv::{Scalar, Schedule, load_vector, save_vector, summarize};

use crate::arguments::{ScheduleName, SpmvOptions};
use crate::files::Takes;
use crate::job::Job;
use crate::matrix::Dtype;
use crate::report::{Report, backend_line, progress};

pub(crate) fn run(job: &mut Job, options: &SpmvOptions) -> Result<Report> {
    job.files.read_by(&options.reading);
    options.matrix.declare(&mut job.files);
    let x = options.x.as_ref().map(|path| job.files.input("x", path, Takes::AllFlags));
    job.files.output("--output", options.output.as_ref(), None);
    job.run(async |comm| match options.matrix.dtype {
        Dtype::F32 => on_rank::<f32>(&comm, options, x.as_ref()).await,
        Dtype::F64 => on_rank::<f64>(&comm, options, x.as_ref()).await,
    })
}

async fn on_rank<T: Scalar>(
    comm: &Communicator,
    options: &SpmvOptions,
    x: Option<&InputFile>,
) -> Result<Report> {
    let device = comm.device();
    let rank = comm.rank();
    let bar = progress(rank == 0, options.repeat.into()).with_message("loading");
    let mut matrix = options.matrix.load::<T>(comm).await?;
    matrix.set_schedule(match options.schedule {
        ScheduleName::Blocking => Schedule::Blocking,
        ScheduleName::Event => Schedule::Event,
        ScheduleName::Async => Schedule::Async,
    });
    let x = match x {
        Some(file) => load_vector(comm, file, matrix.column_partition()).await?,
        None => matrix.column_partition().map_local(rank, |i| T::from_f64(1.0 + (i % 7) as f64 / 7.0))?,
    };
    let queue = device.queue()?.named("product");
    let x = queue.upload_new(x)?;
    let mut y = device.alloc(matrix.local_rows())?;

    bar.set_message("multiplying");
    matrix.apply(&queue, &x, &mut y)?.await?;
    let mut times = Vec::new();
    for _ in 0..options.repeat {
        comm.barrier()?.wait()?;
        let start = Instant::now();
        matrix.apply(&queue, &x, &mut y)?.wait()?;
        times.push(start.elapsed().as_secs_f64());
        bar.inc(1);
    }
    // A product takes as long as its slowest rank.
    let mut times = queue.upload_new(times)?;
    comm.allreduce(ReduceOp::Max, &mut times)?;
    let mut times = queue.download(&times)?.await?;
    times.sort_by(f64::total_cmp);
    let seconds = times[times.len() / 2].midpoint(times[(times.len() - 1) / 2]);

    let summary = summarize(comm, &y).await?;
    if let Some(path) = &options.output {
        save_vector(comm, path, matrix.row_partition(), &y).await?;
    }

    let info = device.info();
    let ranks = comm.size();
    let dtype = T::NAME;
    let rows = matrix.row_partition().len();
    let cols = matrix.column_partition().len();
    let nnz = matrix.nnz();
    let json = json!({
        "backend": info.backend, "ranks": ranks, "device": info.name, "dtype": dtype,
        "rows": rows, "cols": cols, "nnz": nnz,
        "y_norm2": summary.norm2, "y_sum": summary.sum, "seconds_per_apply": seconds,
    });
    let text = [
        backend_line(comm),
        format!("matrix   {rows} × {cols}, {nnz} entries, {dtype}"),
        format!("y        norm {:?}, sum {:?}", summary.norm2, summary.sum),
        format!(
            "product  {:.3} ms (median of {}), {:.1} GFLOP/s",
            1e3 * seconds,
            times.len(),
            2e-9 * nnz as f64 / seconds
        ),
    ];
    Ok(Report::new(json, text.join("\n")))
}

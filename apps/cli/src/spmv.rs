//! `wakeline spmv`.

use std::time::Instant;

use serde_json::json;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline::{Buffer, Queue, Result, View};
use wakeline_formats::InputFile;
use wakeline_spmv::{Field, Scalar, Schedule, SparseMatrix, load_vectors, save_vectors, summarize};

use crate::arguments::{ScheduleName, SpmvOptions};
use crate::files::Takes;
use crate::job::Job;
use crate::matrix::{dtype_name, for_dtype};
use crate::report::{Report, backend_line, progress};

pub(crate) fn run(job: &mut Job, options: &SpmvOptions) -> Result<Report> {
    job.files.read_by(&options.reading);
    options.matrix.declare(&mut job.files);
    let x = options.x.as_ref().map(|path| job.files.input("x", path, Takes::AllFlags));
    job.files.output("--output", options.output.as_ref(), None);
    let dtype = options.matrix.dtype(&options.x);
    job.run(async |comm| for_dtype!(dtype, on_rank(&comm, options, x.as_ref())))
}

async fn on_rank<T: Scalar, M: SparseMatrix<T>>(
    comm: &Communicator,
    options: &SpmvOptions,
    x: Option<&InputFile>,
) -> Result<Report> {
    let device = comm.device();
    let rank = comm.rank();
    let bar = progress(rank == 0, options.repeat.into()).with_message("loading");
    let mut matrix = options.matrix.load::<T, M>(comm).await?;
    matrix.real_form().set_schedule(match options.schedule {
        ScheduleName::Blocking => Schedule::Blocking,
        ScheduleName::Event => Schedule::Event,
        ScheduleName::Async => Schedule::Async,
    });
    let rows = matrix.partitions().0.clone();
    let columns = matrix.partitions().1.clone();
    let (x, vectors) = match x {
        Some(file) => load_vectors(comm, file, &columns).await?,
        None => (columns.map_local(rank, |i| M::Value::from_parts(&[1.0 + (i % 7) as f64 / 7.0]))?, 1),
    };
    let queue = device.queue()?.named("product");
    let x = queue.upload_new(x)?;
    let mut y = device.alloc(rows.local_len(rank) * vectors)?;

    bar.set_message("multiplying");
    matrix.multiply(&queue, &x, &mut y, vectors)?.await?;
    let mut times = Vec::new();
    for _ in 0..options.repeat {
        comm.barrier()?.wait()?;
        let start = Instant::now();
        matrix.multiply(&queue, &x, &mut y, vectors)?.wait()?;
        times.push(start.elapsed().as_secs_f64());
        bar.inc(1);
    }
    // A product takes as long as its slowest rank.
    let mut times = queue.upload_new(times)?;
    comm.allreduce(ReduceOp::Max, &mut times)?;
    let mut times = queue.download(&times)?.await?;
    times.sort_by(f64::total_cmp);
    let seconds = times[times.len() / 2].midpoint(times[(times.len() - 1) / 2]);

    let (sums, norm) = sums_and_norm(comm, &queue, &y).await?;
    if let Some(path) = &options.output {
        save_vectors(comm, path, &rows, &y, vectors).await?;
    }

    let info = device.info();
    let dtype = dtype_name::<T, M>();
    let rows = rows.len();
    let cols = columns.len();
    let nnz = matrix.nnz();
    let mut json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype,
        "rows": rows, "cols": cols, "nnz": nnz, "vectors": vectors,
        "y_norm2": norm, "y_sum": sums[0], "seconds_per_apply": seconds,
    });
    let mut sum = format!("{:?}", sums[0]);
    if let Some(imaginary) = sums.get(1) {
        json["y_sum_imag"] = json!(imaginary);
        sum += &format!("{imaginary:+?}i");
    }
    let several = if vectors == 1 { String::new() } else { format!("{vectors} vectors, ") };
    let operations = 2.0 * nnz as f64 * (vectors * M::Value::PARTS.pow(2)) as f64;
    let text = [
        backend_line(comm),
        format!("matrix   {rows} × {cols}, {nnz} entries, {dtype}"),
        format!("y        {several}norm {norm:?}, sum {sum}"),
        format!(
            "product  {:.3} ms (median of {}), {:.1} GFLOP/s",
            1e3 * seconds,
            times.len(),
            1e-9 * operations / seconds
        ),
    ];
    Ok(Report::new(json, text.join("\n")))
}

/// The sum of the real parts and of any imaginary ones, and the Euclidean norm of all.
async fn sums_and_norm<V: Field>(
    comm: &Communicator,
    queue: &Queue,
    y: &Buffer<V>,
) -> Result<(Vec<f64>, f64)> {
    let numbers = queue.download(View::from(y).cast::<V::Real>()?)?.await?;
    let mut sums = Vec::new();
    let mut norm = 0.0f64;
    for part in 0..V::PARTS {
        let own: Vec<_> = numbers.iter().skip(part).step_by(V::PARTS).copied().collect();
        let summary = summarize(comm, &queue.upload_new(own)?).await?;
        sums.push(summary.sum);
        norm = norm.hypot(summary.norm2);
    }
    Ok((sums, norm))
}

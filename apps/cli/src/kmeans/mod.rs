//! `wakeline kmeans`.

mod options;

use std::sync::OnceLock;
use std::time::Instant;

pub(crate) use options::KmeansOptions;
use options::PointsName;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_kmeans::{Init, Points};

use crate::job::Job;
use crate::report::{Report, backend_line, progress, warning};

pub(crate) fn run(job: &mut Job, options: &KmeansOptions) -> Result<Report> {
    // The ranks of a process share what one of them has opened.
    let (inputs, is_one_of_many) = (OnceLock::new(), job.has_other_processes());
    job.run(async |comm| {
        let (points, init) = inputs.get_or_init(|| open(options, is_one_of_many)).clone()?;
        on_rank(&comm, options, &points, init).await
    })
}

fn open(options: &KmeansOptions, is_one_of_many: bool) -> Result<(Points, Init)> {
    let mut points = match &options.points {
        &PointsName::Blobs { rows, dims } => {
            Points::blobs(rows, dims, options.blobs.unwrap_or(options.k), options.seed)?
        }
        PointsName::File(path) => {
            if is_one_of_many && path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
                return Err(Error::Data(format!(
                    "{}: every process opens it, so it must not be a pipe",
                    path.display()
                )));
            }
            Points::open(path)?
        }
    };
    if let Some(path) = &options.weights {
        let weights = wakeline_formats::read_dense(path).map_err(Error::data)?;
        let weighted = points.with_weights(weights.into_values());
        points = weighted.map_err(|error| Error::Data(format!("{}: {error}", path.display())))?;
    }
    options.init(points.dims()).map(|init| (points, init))
}

async fn on_rank(
    comm: &Communicator,
    options: &KmeansOptions,
    points: &Points,
    init: Init,
) -> Result<Report> {
    let (device, own, k) = (comm.device(), points.shard(comm.rank(), comm.size())?, options.k);
    let steps = options.max_iter.saturating_mul(options.restarts as u64);
    let (bar, mut times) = (progress(comm.rank() == 0, steps).with_message("starting"), Vec::new());
    let mut kmeans = options.kmeans(init).on_iteration(|iteration| {
        bar.set_position(
            ((iteration.restart as u64).saturating_mul(options.max_iter)).saturating_add(iteration.number),
        );
        bar.set_message(format!("iteration {}, inertia {:.6e}", iteration.number, iteration.inertia));
        times.push(iteration.seconds);
        Ok(())
    });

    let (uploaded, start) = (device.counters().bytes_uploaded, Instant::now());
    let fit = kmeans.fit(comm, &own).await?;
    let (seconds, uploaded) = (start.elapsed().as_secs_f64(), device.counters().bytes_uploaded - uploaded);
    drop(kmeans);
    bar.finish_and_clear();
    let of_ranks = comm.allgather_value([uploaded, fit.resident_rows, fit.sketched_rows]).await?;
    let [uploaded, resident, sketched] =
        [0, 1, 2].map(|field| of_ranks.iter().map(|own| own[field]).sum::<u64>());
    if fit.empty_clusters > 0 && comm.rank() == 0 {
        let used = k - fit.empty_clusters;
        warning(&format!(
            "only {used} of the {k} clusters have rows: there may be fewer distinct rows than k"
        ));
    }

    let (info, rows, dims, dtype) =
        (device.info(), points.rows(), points.dims(), format!("{:?}", points.dtype()).to_lowercase());
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype,
        "rows": rows, "dims": dims, "k": k, "iterations": fit.iterations, "converged": fit.converged, "inertia": fit.inertia,
        "fit_seconds": seconds, "bytes_uploaded": uploaded, "empty_clusters": fit.empty_clusters,
        "assignment": fit.assignment.to_string(), "rechecked": fit.rechecked, "batches": fit.batches,
        "resident_rows": resident, "sketched_rows": sketched, "iteration_seconds": times,
    });
    let ending = if fit.converged { "converged" } else { "stopped" };
    let text = [
        backend_line(comm),
        format!(
            "points   {rows} × {dims}, {dtype}: {resident} stay on the device, and {sketched} as 16-bit copies"
        ),
        format!("fit      k {k}, {ending} after {} iterations, inertia {:?}", fit.iterations, fit.inertia),
        format!(
            "labels   by the {} kernel, {:.2}% rechecked in full precision",
            fit.assignment,
            100.0 * fit.rechecked
        ),
        format!("time     {seconds:.3} s, {:.3} GB uploaded", 1e-9 * uploaded as f64),
    ];
    Ok(Report::new(json, text.join("\n")))
}

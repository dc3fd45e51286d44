//! `wakeline kmeans`.

mod options;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

pub(crate) use options::KmeansOptions;
use options::PointsName;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_formats::{InputFile, read_dense, unfinished_path};
use wakeline_kmeans::{Init, Points};

use crate::files::Takes;
use crate::interrupt::on_interrupt;
use crate::job::Job;
use crate::report::{Report, backend_line, progress, warning};

struct Inputs {
    points: Option<InputFile>,
    weights: Option<InputFile>,
    init: Option<InputFile>,
}

pub(crate) fn run(job: &mut Job, options: &KmeansOptions) -> Result<Report> {
    let files = &mut job.files;
    files.read_by(&options.reading);
    let inputs = Inputs {
        points: match &options.points {
            PointsName::File(path) => Some(files.input("points", path, Takes::AllFlags)),
            PointsName::Blobs { .. } => None,
        },
        weights: options.weights.as_ref().map(|path| files.input("weights", path, Takes::OwnFlags)),
        init: options.init_path().map(|path| files.input("init", path, Takes::OwnFlags)),
    };
    files.output("--centroids", options.centroids.as_ref(), Some("init"));
    files.output("--labels", options.labels.as_ref(), None);

    let checkpoint = options.centroids.as_ref().filter(|_| job.reports());
    let checkpoint = checkpoint.map(|path| Checkpoint::new(unfinished_path(path, options.init_path())));
    if let Some(checkpoint) = checkpoint.clone() {
        on_interrupt(move || {
            checkpoint.note().iter().for_each(|note| warning(&format!("interrupted: {note}")))
        });
    }
    // The ranks of a process share what one of them has opened.
    let opened = OnceLock::new();
    let is_one_of_many = job.has_other_processes();
    let outcome = job.run(async |comm| {
        let (points, init) = opened.get_or_init(|| open(options, &inputs, is_one_of_many)).clone()?;
        on_rank(&comm, options, &points, init).await
    });
    outcome.map_err(|error| match checkpoint.and_then(|checkpoint| checkpoint.note()) {
        Some(note) => Error::Data(format!("{error}; {note}")),
        None => error,
    })
}

/// The file of the unfinished centroids, and when it was last written before the run.
#[derive(Clone)]
struct Checkpoint(PathBuf, Option<SystemTime>);

impl Checkpoint {
    fn new(path: PathBuf) -> Self {
        let written =
            path.metadata().ok().filter(|file| file.is_file()).and_then(|file| file.modified().ok());
        Self(path, written)
    }

    /// What to tell the user, if the run has written it.
    fn note(&self) -> Option<String> {
        let written = Self::new(self.0.clone()).1;
        (written.is_some() && written != self.1)
            .then(|| format!("the unfinished centroids are in {}", self.0.display()))
    }
}

fn open(options: &KmeansOptions, inputs: &Inputs, is_one_of_many: bool) -> Result<(Points, Option<Init>)> {
    let mut points = match (&options.points, &inputs.points) {
        (&PointsName::Blobs { rows, dims }, _) => {
            Points::blobs(rows, dims, options.blobs.unwrap_or(options.k), options.seed)?
        }
        (PointsName::File(path), file) => {
            if is_one_of_many && path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
                return Err(Error::Data(format!(
                    "{}: every process opens it, so it must not be a pipe",
                    path.display()
                )));
            }
            Points::open(file.as_ref().expect("a file has been declared"))?
        }
    };
    if let Some(file) = &inputs.weights {
        let about = |cause: String| Error::Data(format!("{}: {cause}", file.path().display()));
        let weights = read_dense(file).map_err(Error::data)?;
        if weights.shape().iter().filter(|&&len| len > 1).count() > 1 {
            return Err(about(format!(
                "weights must be one row or one column, not of shape {:?}",
                weights.shape()
            )));
        }
        points = points.with_weights(weights.into_values()).map_err(|error| about(error.to_string()))?;
    }
    options.init(inputs.init.as_ref(), points.dims()).map(|init| (points, init))
}

async fn on_rank(
    comm: &Communicator,
    options: &KmeansOptions,
    points: &Points,
    init: Option<Init>,
) -> Result<Report> {
    let device = comm.device();
    let own = points.shard(comm.rank(), comm.size())?;
    let k = options.k;
    let steps = options.max_iter.saturating_mul(options.restarts as u64);
    let bar = progress(comm.rank() == 0, steps).with_message("seeding");
    let mut times = Vec::new();
    let mut kmeans = options.kmeans(init).on_iteration(|iteration| {
        bar.set_position(
            ((iteration.restart as u64).saturating_mul(options.max_iter)).saturating_add(iteration.number),
        );
        bar.set_message(format!("iteration {}, inertia {:.6e}", iteration.number, iteration.inertia));
        times.push(iteration.seconds);
        Ok(())
    });

    let uploaded = device.counters().bytes_uploaded;
    let start = Instant::now();
    let fit = kmeans.fit(comm, &own).await?;
    let seconds = start.elapsed().as_secs_f64();
    let uploaded = device.counters().bytes_uploaded - uploaded;
    drop(kmeans);
    bar.finish_and_clear();
    let of_ranks = comm.allgather_value([uploaded, fit.resident_rows, fit.sketched_rows]).await?;
    let [uploaded, resident, sketched] =
        [0, 1, 2].map(|field| of_ranks.iter().map(|own| own[field]).sum::<u64>());
    if fit.empty_clusters > 0 && comm.rank() == 0 {
        let used = k - fit.empty_clusters;
        let cause = if options.balanced {
            "a split may have failed to divide its rows, or there are fewer distinct rows with weight than k"
        } else {
            "there may be fewer distinct rows than k"
        };
        warning(&format!("only {used} of the {k} clusters have rows: {cause}"));
    }

    let info = device.info();
    let rows = points.rows();
    let dims = points.dims();
    let dtype = format!("{:?}", points.dtype()).to_lowercase();
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype,
        "rows": rows, "dims": dims, "k": k, "iterations": fit.iterations, "converged": fit.converged, "inertia": fit.inertia,
        "fit_seconds": seconds, "seeding_seconds": fit.seeding_seconds, "imbalance": fit.imbalance,
        "bytes_uploaded": uploaded, "empty_clusters": fit.empty_clusters,
        "assignment": fit.assignment.to_string(), "rechecked": fit.rechecked, "batches": fit.batches,
        "resident_rows": resident, "sketched_rows": sketched, "iteration_seconds": times,
    });
    let ending = if options.has_groups() {
        "fitted in groups, and ended"
    } else if fit.converged {
        "converged"
    } else {
        "stopped"
    };
    let text = [
        backend_line(comm),
        format!(
            "points   {rows} × {dims}, {dtype}: {resident} stay on the device, and {sketched} as 16-bit copies"
        ),
        format!("fit      k {k}, {ending} after {} iterations, inertia {:?}", fit.iterations, fit.inertia),
        format!("sizes    imbalance {:.2}, where 1 is even", fit.imbalance),
        format!(
            "labels   by the {} kernel, {:.2}% rechecked in full precision",
            fit.assignment,
            100.0 * fit.rechecked
        ),
        format!(
            "time     {seconds:.3} s, of which {:.3} seeding; {:.3} GB uploaded",
            fit.seeding_seconds,
            1e-9 * uploaded as f64
        ),
    ];
    Ok(Report::new(json, text.join("\n")))
}

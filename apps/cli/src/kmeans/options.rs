//! The flags of `wakeline kmeans`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{OsStringValueParser, RangedU64ValueParser, TypedValueParser};
use wakeline::{Error, Result};
use wakeline_formats::InputFile;
use wakeline_kmeans::{Assignment, Empty, Init, KMeans, Metric, Model, Residency, Resources};

use crate::arguments::{names, tolerance};
use crate::files::ReadOptions;
use crate::size;

#[derive(Args)]
pub(crate) struct KmeansOptions {
    /// A .npy, .fbin, .u8bin, .i8bin, .fvecs, .bvecs or CSV file, or blobs:ROWSxDIMS
    #[arg(value_parser = OsStringValueParser::new().try_map(points))]
    pub(super) points: PointsName,

    /// The number of clusters
    #[arg(short, value_parser = RangedU64ValueParser::<usize>::new().range(1..=Model::MAX_K as u64))]
    pub(super) k: usize,

    /// kmeans++, kmeans-parallel, random, or a file of centroids [default: kmeans++, or random with --balanced]
    #[arg(long, value_name = "NAME|FILE")]
    init: Option<PathBuf>,

    /// For a large k: cluster up to 32 groups of rows by themselves, and then iterate once on all
    #[arg(long)]
    two_level: bool,

    /// Make clusters of about equal size, as for a vector index, by a two-level fit
    #[arg(long, conflicts_with = "empty")]
    pub(super) balanced: bool,

    /// The most iterations; 0 only assigns
    #[arg(long, default_value_t = 300, value_name = "N")]
    pub(super) max_iter: u64,

    /// Stop when the centroids' squared moves add up to this times the mean variance; 0 runs until no label changes
    #[arg(long, default_value = "1e-4", value_parser = tolerance, allow_negative_numbers = true)]
    tol: f64,

    /// Chooses the start, the samples and the blobs
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,

    /// What makes a centroid near
    #[arg(long, value_enum, default_value = "l2")]
    metric: MetricName,

    /// Train on a sample of N rows, and then label all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    train_rows: Option<u64>,

    /// Whether an empty cluster splits off the farthest row, or keeps its centroid
    #[arg(long, value_enum, default_value = "split")]
    empty: EmptyName,

    /// Fit this many times, and keep the best
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    pub(super) restarts: usize,

    /// A weight for each row, in any dense format
    #[arg(long, value_name = "FILE")]
    pub(super) weights: Option<PathBuf>,

    /// The sample that kmeans++ works on [default: 32 k, and at least 32768]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeding_rows: Option<u64>,

    /// How many blobs to generate [default: k]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub(super) blobs: Option<usize>,

    /// Write the centroids to this .npy file, as it goes and at the end
    #[arg(long, value_name = "FILE")]
    pub(super) centroids: Option<PathBuf>,

    /// Write the labels to this .npy file
    #[arg(long, value_name = "FILE")]
    pub(super) labels: Option<PathBuf>,

    /// Each rank's budget on its device [default: most of it]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = "Resources")]
    device_memory: Option<usize>,

    /// Each rank's budget on the host
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = "Resources")]
    host_memory: Option<usize>,

    /// The most rows in a batch
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..), help_heading = "Resources")]
    batch_rows: Option<usize>,

    /// Upload a batch only when the work on the last has ended
    #[arg(long, help_heading = "Resources")]
    no_prefetch: bool,

    /// What may stay on the device: rows or their 16-bit copies, only rows, or nothing
    #[arg(long, value_enum, default_value = "auto", help_heading = "Resources")]
    residency: ResidencyName,

    /// The kernel that assigns rows [default: the fastest]
    #[arg(long, value_enum, help_heading = "Resources")]
    assignment: Option<AssignmentName>,

    #[command(flatten)]
    pub(super) reading: ReadOptions,
}

#[derive(Clone)]
pub(super) enum PointsName {
    File(PathBuf),
    Blobs { rows: u64, dims: usize },
}

fn points(text: OsString) -> Result<PointsName, &'static str> {
    let Some(shape) = text.to_str().and_then(|text| text.strip_prefix("blobs:")) else {
        return Ok(PointsName::File(text.into()));
    };
    let sizes =
        shape.split_once(['x', 'X']).and_then(|(rows, dims)| rows.parse().ok().zip(dims.parse().ok()));
    let (rows, dims) = sizes
        .filter(|&(rows, dims)| rows > 0 && dims > 0)
        .ok_or("expected blobs:ROWSxDIMS, such as blobs:100000x64")?;
    Ok(PointsName::Blobs { rows, dims })
}

names! {
    MetricName for Metric: L2, Cosine;
    EmptyName for Empty: Split, Keep;
    ResidencyName for Residency: Auto, Rows, Off;
    AssignmentName for Assignment: Host, Portable, Mma, Wgmma;
}

impl KmeansOptions {
    fn named_init(&self) -> Option<Init> {
        match self.init.as_ref()?.to_str()? {
            "kmeans++" | "k-means++" => Some(Init::PlusPlus),
            "kmeans-parallel" | "k-means||" => Some(Init::Parallel),
            "random" => Some(Init::Random),
            _ => None,
        }
    }

    pub(super) fn init_path(&self) -> Option<&Path> {
        self.init.as_deref().filter(|_| self.named_init().is_none())
    }

    pub(super) fn has_groups(&self) -> bool {
        (self.two_level || self.balanced) && self.init_path().is_none()
    }

    /// `file` is that of [`init_path`](Self::init_path), and `dims` that of the points.
    pub(super) fn init(&self, file: Option<&InputFile>, dims: usize) -> Result<Option<Init>> {
        let Some(file) = file else { return Ok(self.named_init()) };
        let model = Model::load(file)?;
        if (model.k(), model.dims()) != (self.k, dims) {
            let cause = format!(
                "it has {} × {} values, and {} centroids of {dims} are needed",
                model.k(),
                model.dims(),
                self.k
            );
            return Err(Error::Data(format!("{}: {cause}", file.path().display())));
        }
        Ok(Some(Init::Given(model)))
    }

    pub(super) fn kmeans<'a>(&self, init: Option<Init>) -> KMeans<'a> {
        /// Applies an option if it was given.
        fn with<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
            match value {
                Some(value) => set(builder, value),
                None => builder,
            }
        }
        let resources = Resources::new().prefetch(!self.no_prefetch).residency(self.residency.into());
        let resources =
            with(resources, self.device_memory.map(|bytes| bytes as u64), Resources::device_memory);
        let resources = with(resources, self.host_memory.map(|bytes| bytes as u64), Resources::host_memory);
        let resources = with(resources, self.batch_rows, Resources::batch_rows);
        let resources = with(resources, self.assignment.map(Into::into), Resources::assignment);

        let kmeans = with(KMeans::new(self.k), init, KMeans::init)
            .two_level(self.two_level)
            .balanced(self.balanced)
            .max_iter(self.max_iter)
            .tol(self.tol)
            .seed(self.seed)
            .restarts(self.restarts);
        let kmeans = kmeans.metric(self.metric.into()).empty(self.empty.into()).resources(resources);
        let kmeans = with(kmeans, self.train_rows, KMeans::train_rows);
        let kmeans = with(kmeans, self.seeding_rows, KMeans::seeding_rows);
        let kmeans = with(kmeans, self.centroids.clone(), KMeans::save_centroids);
        with(kmeans, self.labels.clone(), KMeans::save_labels)
    }
}

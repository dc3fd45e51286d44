//! The commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use wakeline::comm::{DEFAULT_TIMEOUT, InProcess};
use wakeline::{Error, Selection};

use crate::allreduce::AllreduceOptions;
use crate::eval::EvalOptions;
use crate::files::ReadOptions;
use crate::kmeans::KmeansOptions;
use crate::lstsq::LstsqOptions;
use crate::matrix::MatrixOptions;
use crate::sample::SampleOptions;
use crate::solve::SolveOptions;

/// Asynchronous GPU pipelines over in-process or MPI ranks.
#[derive(Parser)]
#[command(
    name = "wakeline",
    version,
    after_help = "Examples:\n  wakeline devices\n  wakeline solve stencil7:64 --ranks 4\n  mpirun --bind-to none -n 4 wakeline kmeans points.npy -k 100 --mpi"
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,

    #[command(flatten, next_help_heading = "Everywhere")]
    pub(crate) ranks: RankOptions,

    /// Print one JSON object on standard output, and nothing else
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Arguments {
    /// How long a rank waits for a peer. `doctor` has no long steps, and is run when a path may be dead.
    pub(crate) fn timeout(&self) -> Duration {
        let is_doctor = matches!(self.command, Command::Doctor);
        self.ranks.timeout.unwrap_or(if is_doctor { Duration::from_secs(30) } else { DEFAULT_TIMEOUT })
    }
}

#[derive(Args, Clone)]
pub(crate) struct RankOptions {
    /// auto, cuda, wgpu, opencl, reference or sim; `cuda:1` or `cuda:0,2` names devices, and `sim:7` a seed
    #[arg(long, global = true, default_value = "auto", value_name = "NAME", value_parser = backend)]
    pub(crate) backend: String,

    /// Run N ranks in this process, spread over the backend's devices [default: 1]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=InProcess::MAX_RANKS as u64))]
    pub(crate) ranks: Option<usize>,

    /// Run one rank in each process of mpirun or srun; rank 0 reports
    #[arg(long, global = true, conflicts_with = "ranks")]
    pub(crate) mpi: bool,

    /// Give MPI device memory; the library must be CUDA-aware, with that switched on
    #[arg(long, global = true)]
    pub(crate) cuda_aware_mpi: bool,

    /// Have ranks send messages, and share no memory
    #[arg(long, global = true)]
    pub(crate) no_shared_memory: bool,

    /// Keep devices out of each other's memory
    #[arg(long, global = true)]
    pub(crate) no_peer_access: bool,

    /// Write a Perfetto timeline of every queue and message to this file
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,

    /// How long a rank waits for a peer [default: 600, or 30 for doctor]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List each backend's devices, or why it is unavailable
    #[command(after_help = "Example:\n  wakeline devices --json")]
    Devices,
    /// Check and time the paths between a job's ranks, and say which are in use
    #[command(after_help = "Example:\n  mpirun --bind-to none -n 8 wakeline doctor --mpi")]
    Doctor,
    /// Multiply a sparse matrix by a vector, and time it
    #[command(after_help = "Example:\n  wakeline spmv stencil27:64 --ranks 4")]
    Spmv(SpmvOptions),
    /// Solve a sparse linear system
    #[command(after_help = "Example:\n  wakeline solve stencil7:64 --precond multigrid --output x.npy")]
    Solve(SolveOptions),
    /// Cluster rows, however many there are
    #[command(after_help = "Example:\n  wakeline kmeans blobs:1000000x64 -k 100 --labels labels.npy")]
    Kmeans(Box<KmeansOptions>),
    /// Check and time an allreduce, or another collective, over a range of sizes
    #[command(after_help = "Example:\n  wakeline allreduce --ranks 4 --max-bytes 6MiB")]
    Allreduce(AllreduceOptions),
    /// Sample minibatches of a graph's neighbourhoods, in PyG's form
    #[command(after_help = "Example:\n  wakeline sample rmat:14 --fanout 15,10,5 --output batches")]
    Sample(SampleOptions),
    /// Evaluate an array expression over files, in NumPy's spelling
    #[command(after_help = "Example:\n  wakeline eval 'a*b + sin(c)' a=a.npy b=b.npy c=c.npy --output r.npy")]
    Eval(EvalOptions),
    /// Solve a damped least-squares problem by LSQR
    #[command(after_help = "Example:\n  wakeline lstsq a.npy b.npy --damp 0.1 --output x.npy")]
    Lstsq(LstsqOptions),
    /// Print the script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(wakeline completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct SpmvOptions {
    #[command(flatten)]
    pub(crate) matrix: MatrixOptions,

    /// The vector, or one in each column, as .npy, text, CSV or Matrix Market [default: 1 + (i mod 7)/7]
    #[arg(long, value_name = "FILE")]
    pub(crate) x: Option<PathBuf>,

    /// Write the product to this .npy file
    #[arg(long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,

    /// How many products to time, after one to warm up
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub(crate) repeat: u32,

    /// The order of packing, exchange and local product
    #[arg(long, value_enum, default_value = "async")]
    pub(crate) schedule: ScheduleName,

    #[command(flatten)]
    pub(crate) reading: ReadOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ScheduleName {
    Blocking,
    Event,
    Async,
}

/// A name that means nothing is wrong usage. One that this machine cannot serve is a failure, reported later.
fn backend(name: &str) -> Result<String, Error> {
    // The parser checks the default even when another is given, and `auto` would load every driver.
    if name == "auto" {
        return Ok(name.to_owned());
    }
    match Selection::new(name) {
        Err(error @ Error::InvalidArgument(_)) => Err(error),
        _ => Ok(name.to_owned()),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive number of seconds")
}

pub(crate) fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|tolerance| (0.0..f64::INFINITY).contains(tolerance))
        .ok_or("expected a number from 0 up")
}

/// Names on the command line for the variants of a library's enum.
macro_rules! names {
    ($($name:ident for $target:ident: $($variant:ident),*;)*) => {$(
        #[derive(Clone, Copy, clap::ValueEnum)]
        enum $name {
            $($variant),*
        }

        impl From<$name> for $target {
            fn from(name: $name) -> Self {
                match name {
                    $($name::$variant => Self::$variant),*
                }
            }
        }
    )*};
}
pub(crate) use names;

//! `wakeline sample`.

mod folder;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use folder::Folder;
use futures::TryStreamExt;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Element, Error, Result};
use wakeline_formats::{DType, NpyElement, RowFile, read_ids};
use wakeline_primitives::{FileFailure, HostCollectives};
use wakeline_sampling::{FeatureStore, Graph, GraphSource, Loader, Options, Seeds};

use crate::job::Job;
use crate::report::{Report, backend_line, progress, wrong_usage};

#[derive(Args)]
pub(crate) struct SampleOptions {
    /// An edge list as text, CSV or .npy, a Matrix Market file, or rmat:SCALE
    graph: GraphSource,

    /// How many incoming edges a node gets in each hop; -1 takes all
    #[arg(long, required = true, value_delimiter = ',', allow_hyphen_values = true, value_name = "N,N")]
    #[arg(action = clap::ArgAction::Set, num_args = 1, value_parser = value_parser!(i64).range(-1..=4096))]
    fanout: Vec<i64>,

    /// The seeds in a batch
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    batch_size: usize,

    /// The ids of the seed nodes, as .npy, text, CSV or Matrix Market [default: every node, in order of id]
    #[arg(long, value_name = "FILE")]
    seeds: Option<PathBuf>,

    /// Chooses the random numbers
    #[arg(long, default_value_t = 0, value_name = "S")]
    seed: u64,

    /// A row for each node, in order of id, to gather as x
    #[arg(long, value_name = "FILE")]
    features: Option<PathBuf>,

    /// Write batch-000000.npz and so on to this folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// Take the seeds in a random order
    #[arg(long)]
    shuffle: bool,

    /// Draw with replacement
    #[arg(long)]
    replace: bool,

    /// Draw by the weights in the third column, or by a matrix's values
    #[arg(long)]
    weighted: bool,

    /// Give each seed a subgraph of its own
    #[arg(long)]
    disjoint: bool,

    /// The most features on each rank's device; the rest stay in pinned memory
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    device_memory: Option<usize>,
}

pub(crate) fn run(job: &mut Job, options: &SampleOptions) -> Result<Report> {
    if options.fanout.len() > Options::MAX_HOPS {
        wrong_usage(&format!("--fanout has more than the limit of {} hops", Options::MAX_HOPS));
    }
    // The ranks of a process share what one of them has opened.
    let opened = OnceLock::new();
    job.run(async |comm| {
        let (Some(path), budget) = (&options.features, options.device_memory.map(|bytes| bytes as u64))
        else {
            return on_rank::<f32>(&comm, options, None).await;
        };
        let open = || {
            FileFailure::check_shareable(path, comm.size())?;
            Ok(opened.get_or_init(|| RowFile::open(path)).as_ref().map_err(Clone::clone)?)
        };
        match HostCollectives::new(&comm)?.agree(open()).await? {
            file if file.dtype() == DType::F64 => {
                on_rank(&comm, options, Some(FeatureStore::<f64>::load(&comm, file, budget).await?)).await
            }
            file => {
                on_rank(&comm, options, Some(FeatureStore::<f32>::load(&comm, file, budget).await?)).await
            }
        }
    })
}

async fn on_rank<T: Element + NpyElement>(
    comm: &Communicator,
    options: &SampleOptions,
    features: Option<FeatureStore<T>>,
) -> Result<Report> {
    let (host, bar) = (HostCollectives::new(comm)?, progress(comm.rank() == 0, 1).with_message("loading"));
    let seeds = match &options.seeds {
        Some(path) => Seeds::nodes(
            0,
            host.agree(if comm.rank() == 0 { read_ids(path).map_err(Into::into) } else { Ok(Vec::new()) })
                .await?,
        ),
        None => Seeds::all_nodes(0),
    };
    let graph = Graph::load(comm, &options.graph, options.weighted).await?;
    let choices = Options::new(&options.fanout[..])
        .batch_size(options.batch_size)
        .seed(options.seed)
        .shuffle(options.shuffle);
    let choices = choices.replace(options.replace).weighted(options.weighted).disjoint(options.disjoint);
    let mut loader =
        Loader::new(&graph, seeds, choices).await.map_err(|error| blame(&options.seeds, error))?;
    let x = features.map(|store| loader.node_features(0, &store).map(|x| (x, store.dims())));
    let x = x.transpose().map_err(|error| blame(&options.features, error))?;
    let folder = options.output.as_deref().map(Folder::create).transpose()?;

    bar.set_length(loader.steps());
    bar.set_message("sampling");
    comm.barrier()?.await?;
    let (start, batches, mut sampled) = (Instant::now(), loader.batches(), [0; 2]);
    let mut epoch = loader.epoch(0)?;
    while let Some(batch) = epoch.try_next().await? {
        sampled =
            [sampled[0] + batch.nodes[0].n_id.len() as u64, sampled[1] + batch.edges[0].e_id.len() as u64];
        if let Some(folder) = &folder {
            folder.write(&host.queue, &batch, x).await?;
        }
        bar.inc(1);
    }
    let all = comm.allgather_value(sampled).await?;
    let (seconds, [sampled_nodes, sampled_edges]) =
        (start.elapsed().as_secs_f64(), [0, 1].map(|kind| all.iter().map(|own| own[kind]).sum::<u64>()));
    folder.filter(|_| comm.rank() == 0).map_or(Ok(()), |folder| folder.remove_from(batches))?;

    let (info, nodes, edges) = (comm.device().info(), graph.node_counts()[0], graph.edge_counts()[0]);
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "nodes": nodes, "edges": edges, "batches": batches,
        "sampled_nodes": sampled_nodes, "sampled_edges": sampled_edges, "seconds": seconds,
    });
    let text = [
        backend_line(comm),
        format!("graph    {nodes} nodes, {edges} edges"),
        format!("sampled  {batches} batches, with {sampled_nodes} nodes and {sampled_edges} edges in all"),
        format!("time     {seconds:.4} s, {:.1} M edges/s", 1e-6 * sampled_edges as f64 / seconds),
    ];
    Ok(Report::new(json, text.join("\n")))
}

/// Names the file whose content the library has refused.
fn blame(path: &Option<PathBuf>, error: Error) -> Error {
    match (path, error) {
        (Some(path), Error::InvalidArgument(cause)) => {
            Error::Data(format!("{}: {}", path.display(), cause.trim_start_matches("on rank 0, ")))
        }
        (_, error) => error,
    }
}

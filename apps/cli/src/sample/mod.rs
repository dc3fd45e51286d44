//! `wakeline sample`.

mod batch_file;
mod staging;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use futures::TryStreamExt;
use serde_json::json;
use staging::Staging;
use wakeline::comm::Communicator;
use wakeline::{Element, Error, Result};
use wakeline_formats::{DType, InputFile, NpyElement, RowFile, read_ids};
use wakeline_formats::{Error as FileError, check_shareable};
use wakeline_sampling::{FeatureStore, Graph, GraphSource, Loader, Options, Seeds};

use crate::files::{ReadOptions, Takes};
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

    /// Write batch-000000.npz and so on to this folder, all or none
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

    /// Give each edge its reverse, unless the file lists that too
    #[arg(long, conflicts_with = "directed")]
    undirected: bool,

    /// Take the edges as they are listed, whatever the file's comments say
    #[arg(long)]
    directed: bool,

    /// The nodes are 0 to N - 1, with or without edges [default: the ids that occur]
    #[arg(long, value_name = "N")]
    num_nodes: Option<u64>,

    #[command(flatten)]
    reading: ReadOptions,
}

struct Inputs {
    graph: GraphSource,
    seeds: Option<InputFile>,
    features: Option<InputFile>,
}

fn declare_files(job: &mut Job, options: &SampleOptions) -> Inputs {
    let files = &mut job.files;
    files.read_by(&options.reading);
    files.other_output("--output", options.output.as_ref(), None);
    let has_direction = options.undirected || options.directed;
    let graph = match &options.graph {
        GraphSource::File(path) => {
            let mut file = files.input("graph", path, Takes::AllFlags);
            if has_direction {
                file = file.undirected(options.undirected);
            }
            GraphSource::Input(options.num_nodes.into_iter().fold(file, InputFile::num_nodes))
        }
        _ if has_direction || options.num_nodes.is_some() => {
            wrong_usage("--undirected, --directed and --num-nodes apply only to a file")
        }
        generated => generated.clone(),
    };
    Inputs {
        graph,
        seeds: options.seeds.as_ref().map(|path| files.input("seeds", path, Takes::OwnFlags)),
        features: options.features.as_ref().map(|path| files.input("features", path, Takes::OwnFlags)),
    }
}

pub(crate) fn run(job: &mut Job, options: &SampleOptions) -> Result<Report> {
    if options.fanout.len() > Options::MAX_HOPS {
        wrong_usage(&format!("--fanout has more than the limit of {} hops", Options::MAX_HOPS));
    }
    let inputs = declare_files(job, options);
    // The ranks of a process share what one of them has opened.
    let opened = OnceLock::new();
    job.run(async |comm| {
        let folder = match &options.output {
            Some(path) => Some(Staging::create(&comm, path).await?),
            None => None,
        };
        let Some(file) = &inputs.features else {
            return on_rank::<f32>(&comm, options, &inputs, folder, None).await;
        };
        let open = || {
            check_shareable(file.path(), comm.size())?;
            opened.get_or_init(|| RowFile::open(file)).as_ref().map_err(Clone::clone)
        };
        let file = comm.agree_on_file(open(), FileError::line).await?;
        let budget = options.device_memory.map(|bytes| bytes as u64);
        if file.dtype() == DType::F64 {
            on_rank(
                &comm,
                options,
                &inputs,
                folder,
                Some(FeatureStore::<f64>::load(&comm, file, budget).await?),
            )
            .await
        } else {
            on_rank(
                &comm,
                options,
                &inputs,
                folder,
                Some(FeatureStore::<f32>::load(&comm, file, budget).await?),
            )
            .await
        }
    })
}

async fn on_rank<T: Element + NpyElement>(
    comm: &Communicator,
    options: &SampleOptions,
    inputs: &Inputs,
    folder: Option<Staging>,
    features: Option<FeatureStore<T>>,
) -> Result<Report> {
    let queue = comm.device().queue()?;
    let bar = progress(comm.rank() == 0, 1).with_message("loading");
    let seeds = match &inputs.seeds {
        Some(file) => Seeds::nodes(
            0,
            comm.agree_on_file(
                if comm.rank() == 0 { read_ids(file) } else { Ok(Vec::new()) },
                FileError::line,
            )
            .await?,
        ),
        None => Seeds::all_nodes(0),
    };
    let graph = Graph::load(comm, &inputs.graph, options.weighted).await?;
    let choices = Options::new(&options.fanout[..])
        .batch_size(options.batch_size)
        .seed(options.seed)
        .shuffle(options.shuffle);
    let choices = choices.replace(options.replace).weighted(options.weighted).disjoint(options.disjoint);
    let mut loader =
        Loader::new(&graph, seeds, choices).await.map_err(|error| blame(&options.seeds, error))?;
    let x = features.map(|store| loader.node_features(0, &store).map(|x| (x, store.dims())));
    let x = x.transpose().map_err(|error| blame(&options.features, error))?;
    if let Some(path) = options.output.as_ref().filter(|_| loader.batches() == 0) {
        let source = options
            .seeds
            .as_ref()
            .map_or("the graph has no nodes".into(), |seeds| format!("{} has no seeds", seeds.display()));
        return Err(Error::Data(format!("{source}, so there are no batches to write to {}", path.display())));
    }

    bar.set_length(loader.steps());
    bar.set_message("sampling");
    comm.barrier()?.await?;
    let start = Instant::now();
    let batches = loader.batches();
    let mut sampled = [0; 2];
    let mut epoch = loader.epoch(0)?;
    while let Some(batch) = epoch.try_next().await? {
        sampled =
            [sampled[0] + batch.nodes[0].n_id.len() as u64, sampled[1] + batch.edges[0].e_id.len() as u64];
        if let Some(folder) = &folder {
            batch_file::write(folder, &queue, &batch, x).await?;
        }
        bar.inc(1);
    }
    let all = comm.allgather_value(sampled).await?;
    let seconds = start.elapsed().as_secs_f64();
    let [sampled_nodes, sampled_edges] = [0, 1].map(|kind| all.iter().map(|own| own[kind]).sum::<u64>());
    comm.agree(folder.map_or(Ok(()), Staging::commit)).await?;

    let info = comm.device().info();
    let nodes = graph.node_counts()[0];
    let edges = graph.edge_counts()[0];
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

//! `wakeline sample`.

mod batch_file;
mod graph;
mod lists;
mod node_rows;
mod options;
mod staging;

use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use futures::TryStreamExt;
use serde_json::json;
use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_formats::{Error as FileError, InputFile, RowFile, check_shareable};
use wakeline_sampling::Loader;

use crate::job::Job;
use crate::report::{Report, backend_line, progress};
use batch_file::Contents;
use lists::Lists;
use node_rows::NodeRows;
use options::Inputs;
pub(crate) use options::SampleOptions;
use staging::Staging;

/// What one rank of a process reads for all of them.
struct SharedFiles {
    features: Option<RowFile>,
    labels: Option<RowFile>,
    lists: Lists,
}

impl SharedFiles {
    fn open(inputs: &Inputs, options: &SampleOptions, ranks: usize) -> Result<Self, FileError> {
        let open = |file: &InputFile| check_shareable(file.path(), ranks).and_then(|()| RowFile::open(file));
        Ok(Self {
            features: inputs.features.as_ref().map(open).transpose()?,
            labels: inputs.labels.as_ref().map(open).transpose()?,
            lists: Lists::read(inputs, options, ranks)?,
        })
    }
}

pub(crate) fn run(job: &mut Job, options: &SampleOptions) -> Result<Report> {
    options.check_usage();
    let inputs = options.declare_files(job);
    let shared = OnceLock::new();
    job.run(async |comm| on_rank(&comm, options, &inputs, &shared).await)
}

async fn on_rank(
    comm: &Communicator,
    options: &SampleOptions,
    inputs: &Inputs,
    shared: &OnceLock<Result<SharedFiles, FileError>>,
) -> Result<Report> {
    let start = Instant::now();
    let folder = match &options.output {
        Some(path) => Some(Staging::create(comm, path).await?),
        None => None,
    };
    let bar = progress(comm.rank() == 0, 1).with_message("loading");
    let files = shared.get_or_init(|| SharedFiles::open(inputs, options, comm.size()));
    let files = comm.agree_on_file(files.as_ref(), |error| error.line()).await?;
    let seeds = comm.agree_on_file(files.lists.seeds(inputs, options, comm.rank()), FileError::line).await?;
    let graph = graph::load(comm, options, inputs, &files.lists).await?;
    let seed_file = inputs.seeds.as_ref().or(inputs.links.as_ref()).map(InputFile::path);
    let mut loader =
        Loader::new(&graph, seeds, options.for_loader()).await.map_err(|error| blame(seed_file, error))?;
    let contents = Contents {
        node_rows: attach_rows(comm, &mut loader, options, files).await?,
        lists: &files.lists,
        has_links: inputs.links.is_some(),
        negatives: options.negatives(),
    };
    let batches = loader.batches();
    if let Some(path) = options.output.as_ref().filter(|_| batches == 0) {
        let source = seed_file
            .map_or("the graph has no nodes".into(), |seeds| format!("{} has no seeds", seeds.display()));
        return Err(Error::Data(format!("{source}, so there are no batches to write to {}", path.display())));
    }
    comm.barrier()?.await?;
    let load_seconds = start.elapsed().as_secs_f64();

    bar.set_length(loader.steps());
    bar.set_message("sampling");
    let queue = comm.device().queue()?;
    let start = Instant::now();
    let mut own_nodes = 0;
    let mut own_edges = 0;
    let mut epoch = loader.epoch(0)?;
    while let Some(batch) = epoch.try_next().await? {
        own_nodes += batch.nodes[0].n_id.len() as u64;
        own_edges += batch.edges.iter().map(|edges| edges.e_id.len() as u64).sum::<u64>();
        // A batch with no number is empty, and only fills a step.
        if let Some((folder, number)) = folder.as_ref().zip(batch.number) {
            contents.write(&folder.path_of(number), &queue, &batch).await?;
        }
        bar.inc(1);
    }
    let all = comm.allgather_value([own_nodes, own_edges, graph.resident_edge_counts().iter().sum()]).await?;
    let seconds = start.elapsed().as_secs_f64();
    let [sampled_nodes, sampled_edges, resident_edges] =
        [0, 1, 2].map(|kind| all.iter().map(|own| own[kind]).sum::<u64>());
    comm.agree(folder.map_or(Ok(()), Staging::commit)).await?;

    let info = comm.device().info();
    let nodes = graph.node_counts()[0];
    let edges: u64 = graph.edge_counts().iter().sum();
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name, "nodes": nodes, "edges": edges, "batches": batches,
        "sampled_nodes": sampled_nodes, "sampled_edges": sampled_edges, "seconds": seconds, "load_seconds": load_seconds,
        "resident_edges": resident_edges,
    });
    let pinned = if resident_edges < edges {
        format!(", {} of them in pinned memory", edges - resident_edges)
    } else {
        String::new()
    };
    let text = [
        backend_line(comm),
        format!("graph    {nodes} nodes, {edges} edges{pinned}"),
        format!("sampled  {batches} batches, with {sampled_nodes} nodes and {sampled_edges} edges in all"),
        format!(
            "time     {seconds:.4} s, {:.1} M edges/s, after {load_seconds:.4} s of loading",
            1e-6 * sampled_edges as f64 / seconds
        ),
    ];
    Ok(Report::new(json, text.join("\n")))
}

/// Has the loader gather the features and the labels. It is a collective.
async fn attach_rows(
    comm: &Communicator,
    loader: &mut Loader,
    options: &SampleOptions,
    files: &SharedFiles,
) -> Result<Vec<NodeRows>> {
    let mut attached = Vec::new();
    if let Some(file) = &files.features {
        let budget = options.device_memory.map(|bytes| bytes as u64);
        attached.push(NodeRows::features(comm, loader, file, budget).await?);
    }
    if let Some(file) = &files.labels {
        attached.push(NodeRows::labels(comm, loader, file).await?);
    }
    Ok(attached)
}

/// Names the file whose content the library has refused.
fn blame(path: Option<&Path>, error: Error) -> Error {
    match (path, error) {
        (Some(path), Error::InvalidArgument(cause)) => {
            Error::Data(format!("{}: {}", path.display(), cause.trim_start_matches("on rank 0, ")))
        }
        (_, error) => error,
    }
}

//! The flags of `wakeline sample`, and the files that they name.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use wakeline_formats::InputFile;
use wakeline_sampling::{GraphSource, Negatives, Options, Temporal};

use crate::files::{ReadOptions, Takes};
use crate::job::Job;
use crate::report::wrong_usage;

const MAX_FANOUT: i64 = 4096;

#[derive(Args)]
#[command(group(ArgGroup::new("listed").args(["seeds", "links"])))]
pub(crate) struct SampleOptions {
    /// An edge list as text, CSV or .npy, a Matrix Market file, or rmat:SCALE
    graph: GraphSource,

    /// How many incoming edges a node gets in each hop; -1 takes all
    #[arg(long, required = true, value_delimiter = ',', allow_hyphen_values = true, value_name = "N,N")]
    #[arg(action = clap::ArgAction::Set, num_args = 1, value_parser = value_parser!(i64).range(-1..=MAX_FANOUT))]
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

    /// A label or a row of them for each node, in order of id, to gather as y
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,

    /// Write batch-000000.npz and so on to this folder, all or none
    #[arg(long, value_name = "DIR")]
    pub(super) output: Option<PathBuf>,

    /// Take the seeds in a random order
    #[arg(long)]
    shuffle: bool,

    /// Draw with replacement
    #[arg(long)]
    replace: bool,

    /// Draw by the weights in the third column, or by a matrix's values
    #[arg(long)]
    pub(super) weighted: bool,

    /// Give each seed a subgraph of its own
    #[arg(long)]
    disjoint: bool,

    /// The most features on each rank's device; the rest stay in pinned memory
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    pub(super) device_memory: Option<usize>,

    /// The most of the graph on each rank's device; the rest stays in pinned memory
    #[arg(long, value_name = "SIZE", value_parser = crate::size::parse)]
    pub(super) graph_memory: Option<usize>,

    /// Give each edge its reverse, unless the file lists that too
    #[arg(long, conflicts_with = "directed")]
    undirected: bool,

    /// Take the edges as they are listed, whatever the file's comments say
    #[arg(long)]
    directed: bool,

    /// The nodes are 0 to N - 1, with or without edges [default: the ids that occur]
    #[arg(long, value_name = "N")]
    num_nodes: Option<u64>,

    /// An edge list of pairs of nodes to take as the seeds; both ends are sampled from
    #[arg(long, value_name = "FILE", help_heading = "Links")]
    links: Option<PathBuf>,

    /// Add N pairs that are not edges for each link
    #[arg(long, value_name = "N", requires = "links", conflicts_with = "seeds", help_heading = "Links")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    negatives: Option<usize>,

    /// binary draws both ends of a negative, and triplet only its target [default: binary]
    #[arg(long, value_name = "MODE", requires = "negatives", help_heading = "Links")]
    negative_mode: Option<NegativeMode>,

    /// The links' edge type: no negative is an edge of that type
    #[arg(
        long,
        value_name = "TYPE",
        requires = "negatives",
        requires = "edge_types",
        help_heading = "Links"
    )]
    pub(super) link_type: Option<usize>,

    /// A time for each edge, in the graph's order; a subgraph keeps to edges no later than its seed
    #[arg(long, value_name = "FILE", requires = "seed_times", help_heading = "Times and types")]
    times: Option<PathBuf>,

    /// A time for each of --seeds or --links
    #[arg(
        long,
        value_name = "FILE",
        requires = "times",
        requires = "listed",
        help_heading = "Times and types"
    )]
    seed_times: Option<PathBuf>,

    /// Take the latest of those edges, in place of a draw
    #[arg(long, requires = "times", conflicts_with_all = ["replace", "weighted"], help_heading = "Times and types")]
    latest: bool,

    /// A type from 0 for each edge, in the graph's order; each type gets the fanout
    #[arg(long, value_name = "FILE", help_heading = "Times and types")]
    edge_types: Option<PathBuf>,

    /// Give one edge type a fanout of its own; it can be repeated
    #[arg(long, value_name = "TYPE=N,N", requires = "edge_types", help_heading = "Times and types")]
    #[arg(value_parser = parse_fanout_of)]
    fanout_of: Vec<(usize, Vec<i64>)>,

    #[command(flatten)]
    reading: ReadOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum NegativeMode {
    Binary,
    Triplet,
}

fn parse_fanout_of(text: &str) -> Result<(usize, Vec<i64>), String> {
    let parse = || {
        let (edge_type, list) = text.split_once('=')?;
        let hop = |word: &str| word.parse().ok().filter(|fanout| (-1..=MAX_FANOUT).contains(fanout));
        Some((edge_type.parse().ok()?, list.split(',').map(hop).collect::<Option<_>>()?))
    };
    parse().ok_or(format!("it takes a type and fanouts from -1 to {MAX_FANOUT}, as in `1=10,5`"))
}

/// The inputs, each with the reading flags that apply to it.
pub(super) struct Inputs {
    pub(super) graph: GraphSource,
    pub(super) seeds: Option<InputFile>,
    pub(super) links: Option<InputFile>,
    pub(super) features: Option<InputFile>,
    pub(super) labels: Option<InputFile>,
    pub(super) times: Option<InputFile>,
    pub(super) seed_times: Option<InputFile>,
    pub(super) edge_types: Option<InputFile>,
}

impl SampleOptions {
    /// Exits if the flags do not go together.
    pub(super) fn check_usage(&self) {
        if self.fanout.len() > Options::MAX_HOPS {
            wrong_usage(&format!("--fanout has more than the limit of {} hops", Options::MAX_HOPS));
        }
        if let Some((edge_type, _)) = self.fanout_of.iter().find(|(_, own)| own.len() != self.fanout.len()) {
            wrong_usage(&format!("--fanout-of must give type {edge_type} as many hops as --fanout has"));
        }
        if self.negatives.is_some() && self.edge_types.is_some() && self.link_type.is_none() {
            wrong_usage(
                "--negatives with --edge-types needs --link-type, the type that they must be no edges of",
            );
        }
    }

    pub(super) fn declare_files(&self, job: &mut Job) -> Inputs {
        let files = &mut job.files;
        files.read_by(&self.reading);
        files.other_output("--output", self.output.as_ref(), None);
        let has_direction = self.undirected || self.directed;
        let graph = match &self.graph {
            GraphSource::File(path) => {
                let mut file = files.input("graph", path, Takes::AllFlags);
                if has_direction {
                    file = file.undirected(self.undirected);
                }
                GraphSource::Input(self.num_nodes.into_iter().fold(file, InputFile::num_nodes))
            }
            _ if has_direction || self.num_nodes.is_some() => {
                wrong_usage("--undirected, --directed and --num-nodes apply only to a file")
            }
            _ if self.times.is_some() || self.edge_types.is_some() => {
                wrong_usage("--times and --edge-types apply only to a file")
            }
            generated => generated.clone(),
        };
        let mut input =
            |role, path: &Option<PathBuf>| path.as_ref().map(|path| files.input(role, path, Takes::OwnFlags));
        Inputs {
            graph,
            seeds: input("seeds", &self.seeds),
            links: input("links", &self.links),
            features: input("features", &self.features),
            labels: input("labels", &self.labels).map(InputFile::of_labels),
            times: input("times", &self.times),
            seed_times: input("seed_times", &self.seed_times),
            edge_types: input("edge_types", &self.edge_types),
        }
    }

    pub(super) fn negatives(&self) -> Option<Negatives> {
        self.negatives.map(match self.negative_mode {
            None | Some(NegativeMode::Binary) => Negatives::Pairs,
            Some(NegativeMode::Triplet) => Negatives::Targets,
        })
    }

    /// The greatest edge type that a flag names.
    pub(super) fn last_named_type(&self) -> Option<usize> {
        self.fanout_of.iter().map(|(edge_type, _)| *edge_type).chain(self.link_type).max()
    }

    pub(super) fn for_loader(&self) -> Options {
        let mut options = Options::new(&self.fanout[..])
            .batch_size(self.batch_size)
            .seed(self.seed)
            .shuffle(self.shuffle)
            .replace(self.replace)
            .weighted(self.weighted)
            .disjoint(self.disjoint);
        for (edge_type, fanout) in &self.fanout_of {
            options = options.fanout_of(*edge_type, &fanout[..]);
        }
        if self.times.is_some() {
            options = options.temporal(if self.latest { Temporal::Latest } else { Temporal::Any });
        }
        options
    }
}

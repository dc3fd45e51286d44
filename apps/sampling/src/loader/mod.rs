//! Loaders of nodes and of links.

mod attached;
mod epoch;
mod negatives;
mod plan;
mod producer;
mod seeds;
mod shuffle;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::{Either, Ready, ready};
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Element, Error, Request, Result, ensure};

use crate::steps::Worker;
use crate::{Feature, FeatureStore, Graph, Options, sampler};
use attached::{Attached, Of};
pub use epoch::Epoch;
pub use negatives::Negatives;
use plan::{Plan, can_grow, usual_group_bytes};
use producer::Producer;
use seeds::SeedTable;
pub use seeds::Seeds;
pub(crate) use seeds::share;
pub(crate) use shuffle::Shuffle;

/// Yields the batches of some seeds, epoch after epoch.
///
/// It samples and gathers on a thread, a queue and a communicator of its own, so the consumer is free to make collectives meanwhile.
///
/// ```
/// use futures::TryStreamExt;
/// use wakeline_sampling::{Edges, Graph, Loader, Nodes, Options, Seeds};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let path = Edges::new(vec![0, 1, 2], vec![1, 2, 3]); // 0 → 1 → 2 → 3
/// let graph = Graph::new(&comm, vec![Nodes::Count(4)], vec![path]).await?;
/// let two_hops = Options::new([5, 5]);
/// let mut loader = Loader::new(&graph, Seeds::nodes(0, vec![3]), two_hops).await?;
///
/// let mut epoch = loader.epoch(0)?;
/// let batch = epoch.try_next().await?.expect("there is a seed");
///
/// assert_eq!(*queue.download(&batch.nodes[0].n_id)?.await?, [3, 2, 1]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Loader {
    plan: Arc<Plan>,
    features: Vec<Attached>,
    /// The worker's.
    comm: Communicator,
    /// From the start, or else when the last epoch's task has ended.
    worker: Either<Ready<Result<Worker>>, Request<Worker>>,
}

impl Loader {
    /// It is a collective on the communicator that the graph was made with, and if one rank has bad seeds or other options, all fail.
    pub fn new(graph: &Graph, seeds: Seeds, options: Options) -> impl Future<Output = Result<Self>> + Send {
        async move {
            // A group is a chain of short kernels, and without priority each would wait for one of the consumer's long ones.
            let worker =
                Worker::new(&graph.0.comm, graph.0.comm.device().side_queue()?.named("sampling")).await?;
            let seeds = SeedTable::new(&worker.comm, &graph.0, seeds, &options).await?;
            let own = options.group_bytes.unwrap_or_else(|| usual_group_bytes(graph.0.comm.device()));
            let group_bytes = worker.comm.allreduce_values(ReduceOp::Min, &[own]).await?[0];
            sampler::compile(&worker, &options).await?;
            let can_grow = can_grow(graph.0.comm.device(), &options);
            let plan = Arc::new(Plan { graph: graph.clone(), seeds, options, group_bytes, can_grow });
            Ok(Self {
                plan,
                features: Vec::new(),
                comm: worker.comm.clone(),
                worker: Either::Left(ready(Ok(worker))),
            })
        }
        .boxed()
    }

    /// Has later epochs gather a row for each sampled node of one type. All ranks must add the same features in the same order.
    pub fn node_features<T: Element>(
        &mut self,
        node_type: usize,
        store: &FeatureStore<T>,
    ) -> Result<Feature<T>> {
        let counts = self.plan.graph.node_counts();
        let rows = store.rows();
        ensure!(node_type < counts.len(), "there is no node type {node_type} among {}", counts.len());
        ensure!(
            rows == counts[node_type],
            "the features have {rows} rows, but there are {} nodes",
            counts[node_type]
        );
        let nodes = &self.plan.graph.0.nodes[node_type].range;
        if let Some(ids) = store.id_range.as_ref().filter(|&ids| ids != nodes) {
            return Err(Error::InvalidArgument(format!(
                "the features' ids run from {} to {}, but the nodes' from {} to {}: if the rows are in the nodes' order all the same, \
                 leave the ids out with --columns",
                ids.start(),
                ids.end(),
                nodes.start(),
                nodes.end()
            )));
        }
        self.attach(Of::Nodes(node_type), store)
    }

    /// The same for each sampled edge of one type, whose id is its row.
    pub fn edge_features<T: Element>(
        &mut self,
        edge_type: usize,
        store: &FeatureStore<T>,
    ) -> Result<Feature<T>> {
        let types = self.plan.graph.0.edges.len();
        ensure!(edge_type < types, "there is no edge type {edge_type} among {types}");
        self.attach(Of::Edges(edge_type), store)
    }

    fn attach<T: Element>(&mut self, of: Of, store: &FeatureStore<T>) -> Result<Feature<T>> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let [ours, theirs] = [&self.plan.graph.0.comm, store.comm()].map(|comm| (comm.rank(), comm.size()));
        ensure!(ours == theirs, "the features and the graph are divided among different ranks");
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        self.features.push(Attached { serial, of, rows: store.shard.clone() });
        Ok(Feature { serial, element: PhantomData })
    }

    /// The batches of an epoch, over all ranks.
    pub fn batches(&self) -> u64 {
        self.plan.batches()
    }

    /// The batches that each rank gets in an epoch, with any empty one.
    pub fn steps(&self) -> u64 {
        self.plan.steps()
    }

    /// Starts on the epoch with this number, as all ranks must. The same number gives the same batches again.
    ///
    /// If sampling itself fails on any rank, even in a group that was only prefetched, so do all later epochs and the job.
    pub fn epoch(&mut self, number: u64) -> Result<Epoch<'_>> {
        self.start(number)
    }

    /// The same for a loader's last epoch, which borrows nothing and so can be stored or sent anywhere.
    pub fn into_epoch(mut self, number: u64) -> Result<Epoch<'static>> {
        self.start(number)
    }

    fn start<'a>(&mut self, number: u64) -> Result<Epoch<'a>> {
        let lost =
            Either::Left(ready(Err(Error::System("an earlier epoch of this loader did not start".into()))));
        let producer = Producer { plan: self.plan.clone(), features: self.features.clone(), epoch: number };
        let (epoch, task) = Epoch::start(producer, &self.comm, std::mem::replace(&mut self.worker, lost))?;
        self.worker = Either::Right(task);
        Ok(epoch)
    }
}

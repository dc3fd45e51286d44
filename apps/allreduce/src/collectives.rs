//! The calls that a program makes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use wakeline_core::comm::{Communicator, Meeting, ReduceOp, Topology};
use wakeline_core::{Arg, Buffer, Element, Error, Request, Result, View, ensure};

use crate::call::{Call, Collective};
use crate::node::Node;
use crate::number::NumberType;
use crate::plan::{RankSet, Shards};
use crate::regions::Regions;
use crate::selector::Selector;
use crate::survey::Survey;
use crate::worker::Worker;
use crate::{Algorithm, Number, Operands, Options};

/// One rank's handle on collectives among all the ranks of a communicator.
///
/// Every rank must make the same calls in the same order. They run one at a time, so give each concurrent pipeline a
/// handle of its own. Between cards, at most four handles may have calls in flight that the ranks make in different orders.
/// It can be dropped while calls are in flight.
///
/// An `Err` from a call means that nothing was submitted. A call that differs between ranks fails on all of them with an
/// [`Error::Mismatch`] that describes both forms, and one that a rank never makes with an [`Error::Timeout`] that names it.
/// After any such failure, or an input that is poisoned, all later calls fail too.
///
/// ```
/// use wakeline_allreduce::{Collectives, ReduceOp};
/// use wakeline_core::comm::InProcess;
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let shards = InProcess::new().run(devices, async |comm| {
///     let collectives = Collectives::new(&comm).await?;
///     let queue = comm.device().queue()?;
///     let gradient = queue.upload_new(vec![1.0f32, 2.0, 3.0])?;
///     let mut shard = comm.device().alloc(collectives.shard(3).len())?;
///
///     collectives.reduce_scatter(ReduceOp::Sum, (&gradient, &mut shard))?;
///     queue.download(&shard)?.await.map(|sums| sums.to_vec())
/// })?;
/// assert_eq!(shards, [vec![2.0, 4.0], vec![6.0]]);
/// # Ok(()) }
/// ```
pub struct Collectives {
    meeting: Meeting,
    selector: Arc<Selector>,
    regions: Arc<Regions>,
    comm: Communicator,
    topology: Topology,
    algorithm: Algorithm,
    rank: usize,
    ranks: usize,
}

impl Collectives {
    /// Sets them up. That is itself a collective on `comm`, which stays free for other use afterwards.
    pub async fn new(comm: &Communicator) -> Result<Self> {
        Self::with_options(comm, Options::new()).await
    }

    /// The same with other than the default options.
    pub fn with_options(comm: &Communicator, options: Options) -> impl Future<Output = Result<Self>> + Send {
        async move {
            // Addresses travel on it, so nothing that the program sends may be taken for them.
            let comm = &comm.duplicate().await?;
            let survey = Survey::take(comm, &options).await?;
            let node = Node::new(comm, &survey, &options).await?;
            Ok(Self {
                selector: node.selector.clone(),
                regions: node.regions.clone(),
                meeting: Worker::start(comm, &survey, node, &options).await?,
                comm: comm.clone(),
                topology: survey.topology,
                algorithm: Algorithm::Auto,
                rank: comm.rank(),
                ranks: comm.size(),
            })
        }
        .boxed()
    }

    /// Allocates `len` zeroed elements in memory that the other ranks map. It is a collective, and is slow, so keep
    /// the buffer. Lengths may differ.
    ///
    /// It is an ordinary buffer, but makes calls faster between processes or cards. If all ranks' inputs come from one
    /// `alloc`, and all their outputs do, [`Algorithm::SharedMemory`] and [`Algorithm::Direct`] stage nothing, except in a
    /// reduce or a broadcast out of place. Where neither of
    /// those would stage, this is [`Device::alloc`](wakeline_core::Device::alloc).
    ///
    /// If a call that writes it fails, it stays poisoned for good, since a peer that has stalled may still write it.
    pub async fn alloc<T: Element>(&mut self, len: usize) -> Result<Buffer<T>> {
        if self.selector.stages() {
            self.regions.alloc(&self.comm, &self.topology, len).await
        } else {
            self.comm.device().alloc(len)
        }
    }

    /// How many calls, or steps of them, have gone through staging for want of buffers from [`alloc`](Self::alloc).
    pub fn staged_calls(&self) -> u64 {
        self.regions.staged.load(Ordering::Relaxed)
    }

    /// Fails, with the reason, if these ranks cannot use `algorithm`. Whether NCCL accepts their cards shows only at its
    /// first call.
    pub fn check(&self, algorithm: Algorithm) -> Result<()> {
        self.selector.check(algorithm)
    }

    /// Makes later calls use `algorithm`, if it passes [`check`](Self::check). All ranks must choose alike.
    pub fn set_algorithm(&mut self, algorithm: Algorithm) -> Result<()> {
        self.check(algorithm).map(|()| self.algorithm = algorithm)
    }

    /// What a call on a whole array of this many bytes would use now. It is never [`Algorithm::Auto`].
    pub fn algorithm_for(&self, bytes: usize) -> Algorithm {
        if self.algorithm == Algorithm::Auto { self.selector.choose(bytes) } else { self.algorithm }
    }

    /// What [`Algorithm::Hierarchical`] uses among the ranks of this node, for a step of this many bytes.
    pub fn algorithm_within_node(&self, bytes: usize) -> Algorithm {
        self.selector.within_node(bytes)
    }

    /// Fails, with the reason, if the kernels of this node's ranks cannot use each other's memory.
    pub fn check_peers(&self) -> Result<()> {
        self.selector.peers.clone().map(drop)
    }

    /// This rank's *shard* of `len` elements. Shards are in order of rank, and the first `len % ranks` have one more element.
    pub fn shard(&self, len: usize) -> Range<usize> {
        Shards::new(len, self.ranks, 1).of(self.rank)
    }

    /// Gives every rank the combination of all ranks' inputs, element by element.
    pub fn allreduce<'a, T: Number>(
        &self,
        op: ReduceOp,
        data: impl Into<Operands<'a, T>>,
    ) -> Result<Request> {
        self.submit(Collective::Allreduce(op), data.into())
    }

    /// Gives each rank its [`shard`](Self::shard) of the combination. Out of place, the output is only that shard. In place,
    /// the rest of the buffer stays as it is.
    pub fn reduce_scatter<'a, T: Number>(
        &self,
        op: ReduceOp,
        data: impl Into<Operands<'a, T>>,
    ) -> Result<Request> {
        self.submit(Collective::ReduceScatter(op), data.into())
    }

    /// Gives the combination to `root` alone. On other ranks nothing is written, and an output may have any length.
    pub fn reduce<'a, T: Number>(
        &self,
        op: ReduceOp,
        root: usize,
        data: impl Into<Operands<'a, T>>,
    ) -> Result<Request> {
        self.submit(Collective::Reduce(op, root), data.into())
    }

    /// Gives every rank each rank's [`shard`](Self::shard). Out of place, the input is only that shard.
    pub fn allgather<'a, T: Number>(&self, data: impl Into<Operands<'a, T>>) -> Result<Request> {
        self.submit(Collective::Allgather, data.into())
    }

    /// Gives every rank the input of `root`. On other ranks an input is not read, and may have any length.
    pub fn broadcast<'a, T: Number>(&self, root: usize, data: impl Into<Operands<'a, T>>) -> Result<Request> {
        self.submit(Collective::Broadcast(root), data.into())
    }

    fn submit<T: Number>(
        &self,
        collective: Collective,
        Operands { input, output }: Operands<'_, T>,
    ) -> Result<Request> {
        if let Collective::Reduce(_, root) | Collective::Broadcast(root) = collective {
            ensure!(root < self.ranks, "there is no rank {root} among {}", self.ranks);
        }
        let only_moves = matches!(collective, Collective::Allgather | Collective::Broadcast(_));
        if T::KIND == NumberType::F64 && !only_moves && !self.comm.device().info().capabilities.has_f64() {
            return Err(Error::Unsupported("this device cannot compute in f64".into()));
        }
        let len = input.filter(|_| !only_moves).map_or(output.len(), |input| input.len());
        let call =
            Call { collective, kind: T::KIND, len, algorithm: self.algorithm_for(len * size_of::<T>()) };
        let plan = call.plan(self.ranks);
        let subject = call.encode()?;

        let takes_part = |rank_set: RankSet| rank_set.includes(self.rank, self.rank);
        let check = |role, rank_set, len| {
            let needed = plan.share(rank_set, self.rank).len() / size_of::<T>();
            ensure!(
                len == needed,
                "{call} needs an {role} of {needed} elements on rank {}, not {len}",
                self.rank
            );
            Ok(())
        };
        // The worker takes one buffer to be the whole array.
        match input {
            _ if !takes_part(plan.source) => self.meeting.submit(subject, &[Arg::overwrite(output)]),
            _ if !takes_part(plan.target) => {
                self.meeting.submit(subject, &[input.unwrap_or(View::from(&output)).into()])
            }
            None => self.meeting.submit(subject, &[output.into()]),
            Some(input) => {
                check("input", plan.source, input.len())?;
                check("output", plan.target, output.len())?;
                self.meeting.submit(subject, &[input.into(), Arg::overwrite(output)])
            }
        }
    }
}

impl fmt::Debug for Collectives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collectives(rank {} of {}, {})", self.rank, self.ranks, self.algorithm)
    }
}

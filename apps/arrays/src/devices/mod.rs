//! The devices or ranks that arrays are divided among.

mod agreement;
mod shard;

use std::fmt;
use std::sync::Arc;

use agreement::Agreement;
pub(crate) use agreement::{Arguments, Aspect};
pub(crate) use shard::Shard;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Device, Result, ensure};
use wakeline_formats::Error as FileError;

use crate::array::Layout;

/// Up to this size, a result whose rows are new is kept whole on every shard, where whatever it is broadcast with finds it.
const MAX_COPIED_BYTES: usize = 64 << 10;

/// Where arrays live: several devices in this process, or one on each rank of a job. Each holds a *shard* of every array. Clones are cheap.
///
/// It notes each device's [budget](Device::set_budget) when it is made. Arrays may fill half of what is left of that, and the other half
/// is for streaming those that came too late.
///
/// ```
/// use wakeline_arrays::{Array, Devices};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let devices = Devices::new([wakeline_reference::open()?, wakeline_reference::open()?])?;
/// let even = Array::from_vec(&devices, &[4], vec![1f32; 4]).await?;
/// assert_eq!(even.shard_rows(), [0..2, 2..4]);
///
/// let weighted = Array::from_vec(&devices.with_weights(&[3, 1])?, &[4], vec![1f32; 4]).await?;
/// assert_eq!(weighted.shard_rows(), [0..3, 3..4]);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Devices(Arc<Set>);

#[derive(Clone)]
struct Set {
    /// This process's shards, which are consecutive from `first`.
    own: Vec<Arc<Shard>>,
    first: usize,
    programs_comm: Option<Communicator>,
    /// A duplicate of that.
    comm: Option<Communicator>,
    agreement: Arc<Agreement>,
    weights: Vec<u64>,
    /// The least that any shard has for streaming.
    working_bytes: Option<usize>,
    /// The most buffers that a kernel can take on every shard.
    max_kernel_buffers: usize,
}

/// The bytes that have moved to or from this process's shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// What they have got from other shards.
    pub between_shards: u64,
    /// What they have got from the host.
    pub uploaded: u64,
    /// What they have given to the host.
    pub downloaded: u64,
}

impl Devices {
    /// One or more devices, of any backends, that one task drives.
    pub fn new(devices: impl IntoIterator<Item = Device>) -> Result<Self> {
        let own = devices.into_iter().map(|device| Shard::new(&device)).collect::<Result<Vec<_>>>()?;
        ensure!(!own.is_empty(), "arrays need at least one device");
        for (at, shard) in own.iter().enumerate().filter(|(_, shard)| shard.budget.working_bytes().is_some())
        {
            let is_same = |other: &Arc<Shard>| other.device() == shard.device();
            ensure!(
                !own[..at].iter().any(is_same),
                "two shards cannot share one `Device` that has a budget: open it twice"
            );
        }
        Ok(Self::of_shards(own))
    }

    fn of_shards(own: Vec<Arc<Shard>>) -> Self {
        let working_bytes = own.iter().filter_map(|shard| shard.budget.working_bytes()).min();
        Self(Arc::new(Set {
            first: 0,
            programs_comm: None,
            comm: None,
            agreement: Arc::default(),
            weights: vec![1; own.len()],
            working_bytes,
            max_kernel_buffers: own.iter().map(|shard| shard.max_kernel_buffers()).min().unwrap_or(0),
            own,
        }))
    }

    /// The device of each rank. It is a collective, and `comm` stays free for other use.
    pub async fn of_ranks(comm: &Communicator) -> Result<Self> {
        let shard = Shard::new(comm.device())?;
        let programs_comm = Some(comm.clone());
        let comm = comm.duplicate().await?;
        let all = comm
            .allgather_value([shard.budget.working_bytes().unwrap_or(usize::MAX), shard.max_kernel_buffers()])
            .await?;
        let weights = vec![1; all.len()];
        let working_bytes = all.iter().map(|own| own[0]).min().filter(|&bytes| bytes < usize::MAX);
        Ok(Self(Arc::new(Set {
            own: vec![shard],
            first: comm.rank(),
            programs_comm,
            comm: Some(comm),
            agreement: Arc::default(),
            weights,
            working_bytes,
            max_kernel_buffers: all.iter().map(|own| own[1]).min().unwrap_or(0),
        })))
    }

    /// The same devices, which divide the rows of new arrays in proportion to a weight for each shard, and not evenly.
    pub fn with_weights(&self, weights: &[u64]) -> Result<Self> {
        self.check_weights(weights)?;
        Ok(Self(Arc::new(Set { weights: weights.to_vec(), ..(*self.0).clone() })))
    }

    /// The number of shards, over all ranks.
    pub fn shards(&self) -> usize {
        self.0.weights.len()
    }

    /// The devices of this process's shards, in order.
    pub fn devices(&self) -> impl ExactSizeIterator<Item = &Device> {
        self.0.own.iter().map(|shard| shard.device())
    }

    /// The communicator that it was [made of](Self::of_ranks), if any. The arrays' own messages travel on another.
    pub fn communicator(&self) -> Option<&Communicator> {
        self.0.programs_comm.as_ref()
    }

    /// What has moved since they were made.
    pub fn traffic(&self) -> Traffic {
        self.0.own.iter().fold(Traffic::default(), |all, shard| Traffic {
            between_shards: all.between_shards + shard.received.get(),
            uploaded: all.uploaded + shard.uploaded.get(),
            downloaded: all.downloaded + shard.downloaded.get(),
        })
    }

    /// Waits for all the work of this process's shards, and fails if any of it has.
    pub async fn finish(&self) -> Result<()> {
        futures::future::try_join_all(self.0.own.iter().map(|shard| shard.finish())).await.map(drop)
    }

    /// One shard by itself, so that its part of a step can be written as expressions.
    pub(crate) fn alone(shard: &Arc<Shard>) -> Self {
        Self::of_shards(vec![shard.clone()])
    }

    pub(crate) fn own(&self) -> &[Arc<Shard>] {
        &self.0.own
    }

    /// The number of the first of [`own`](Self::own) among all shards.
    pub(crate) fn first(&self) -> usize {
        self.0.first
    }

    /// A shard's position among those of this process, if it is one of them.
    pub(crate) fn position(&self, shard: usize) -> Option<usize> {
        shard.checked_sub(self.first()).filter(|&position| position < self.own().len())
    }

    /// Whether this thread is recording on any of this process's devices.
    pub(crate) fn is_recording(&self) -> bool {
        self.devices().any(Device::is_recording)
    }

    /// The ranks' values, added element by element.
    pub(crate) async fn sum_over_ranks(&self, values: Vec<i64>) -> Result<Vec<i64>> {
        self.finish_check().await?;
        match self.comm() {
            Some(comm) => comm.allreduce_values(ReduceOp::Sum, &values).await,
            None => Ok(values),
        }
    }

    /// Runs `step` for all of this process's shards at once. It gets each one's position among those.
    pub(crate) async fn on_each<T, F: Future<Output = Result<T>>>(
        &self,
        mut step: impl FnMut(usize) -> F,
    ) -> Result<Vec<T>> {
        match self.0.own.len() {
            1 => Ok(vec![step(0).await?]),
            count => futures::future::try_join_all((0..count).map(step)).await,
        }
    }

    /// Passes `outcome` on if every rank's is good.
    pub(crate) async fn agree<T>(&self, outcome: Result<T, FileError>) -> Result<T> {
        match self.comm() {
            Some(comm) => comm.agree_on_file(outcome, FileError::line).await,
            None => outcome.map_err(wakeline_core::Error::data),
        }
    }

    /// `None` unless there are other ranks.
    pub(crate) fn comm(&self) -> Option<&Communicator> {
        self.0.comm.as_ref().filter(|comm| comm.size() > 1)
    }

    /// Each shard's share of the rows of a new array.
    pub(crate) fn weights(&self) -> &[u64] {
        &self.0.weights
    }

    /// It is the same on all ranks.
    pub(crate) fn working_bytes(&self) -> Option<usize> {
        self.0.working_bytes
    }

    /// The most arrays that a fused kernel may read. A selection cannot do with fewer than three.
    pub(crate) fn max_inputs(&self) -> usize {
        self.0.max_kernel_buffers.saturating_sub(1).max(3)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.own[0], &other.0.own[0])
    }

    pub(crate) fn check_weights(&self, weights: &[u64]) -> Result<()> {
        ensure!(
            weights.len() == self.shards(),
            "{} weights were given for {} shards",
            weights.len(),
            self.shards()
        );
        ensure!(weights.iter().any(|&weight| weight > 0), "the weights are all zero");
        Ok(())
    }

    /// How a new array is divided.
    pub(crate) fn layout(&self, shape: &[usize]) -> Layout {
        shape.first().map_or(Layout::Copied, |&rows| Layout::by_weights(rows, &self.0.weights))
    }

    /// The same for a result that no operand's rows decide.
    pub(crate) fn result_layout(&self, shape: &[usize], element_bytes: usize) -> Layout {
        if shape.iter().product::<usize>() * element_bytes <= MAX_COPIED_BYTES {
            Layout::Copied
        } else {
            self.layout(shape)
        }
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own: Vec<_> = self.devices().collect();
        write!(f, "Devices({own:?} of {})", self.shards())
    }
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn without_cuda(library: &str) -> wakeline_core::Error {
    wakeline_core::Error::Unsupported(format!(
        "this needs {library} on a CUDA device: enable the `cuda` feature of `wakeline-arrays`"
    ))
}

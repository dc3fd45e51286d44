//! The ranks that work together, which may be just one.

use wakeline_allreduce::{Collectives, ReduceOp};
use wakeline_core::comm::{Communicator, Topology};
use wakeline_core::{Buffer, Device, DeviceKind, Element, Error, Queue, Result, Space, ViewMut};
use wakeline_formats::host_memory::filled;

use crate::DType;
use crate::real::with_real;

/// Where k-means runs: `&device` alone, or `&comm` for all its ranks together, each with its own rows.
#[derive(Clone, Copy, Debug)]
pub struct On<'a> {
    device: &'a Device,
    comm: Option<&'a Communicator>,
}

impl<'a> From<&'a Device> for On<'a> {
    fn from(device: &'a Device) -> Self {
        Self { device, comm: None }
    }
}

impl<'a> From<&'a Communicator> for On<'a> {
    fn from(comm: &'a Communicator) -> Self {
        Self { device: comm.device(), comm: Some(comm).filter(|comm| comm.size() > 1) }
    }
}

/// Its async methods are collectives.
pub(crate) struct Ranks {
    /// For all the kernels.
    pub(crate) queue: Queue,
    pub(crate) rank: usize,
    pub(crate) count: usize,
    /// The device memory to use unless told otherwise.
    pub(crate) usual_budget: u64,
    others: Option<(Communicator, Collectives)>,
}

impl Ranks {
    pub(crate) async fn join(On { device, comm }: On<'_>) -> Result<Self> {
        let info = device.info();
        let mut sharers = 1;
        let mut others = None;
        if !info.capabilities.has_f64() || info.capabilities.max_group_size < 256 {
            return Err(Error::Unsupported(format!(
                "k-means needs f64 and groups of 256, which {} lacks",
                info.name
            )));
        }
        if let Some(comm) = comm {
            let comm = comm.duplicate().await?;
            let topology = Topology::discover(&comm, 0).await?;
            let card = info.uuid.unwrap_or([info.index as u8; 16]);
            let cards = comm.allgather_value(card).await?;
            let is_sharer =
                |&rank: &usize| topology.share_a_machine(rank, comm.rank()) && cards[rank] == card;
            sharers = (0..comm.size()).filter(is_sharer).count() as u64;
            others = Some((comm.clone(), Collectives::new(&comm).await?));
        }
        let budget =
            device.budget(Space::Device).unwrap_or(match (info.capabilities.memory_bytes, info.kind) {
                (0, _) => u64::MAX / 2,
                (bytes, DeviceKind::Cpu) => bytes / 2 / sharers,
                (bytes, _) => bytes / 5 * 4 / sharers,
            });
        let usual_budget = budget.saturating_sub(device.counters().device_bytes_in_use);
        let (rank, count) = comm.map_or((0, 1), |comm| (comm.rank(), comm.size()));
        Ok(Self { queue: device.queue()?.named("k-means"), rank, count, usual_budget, others })
    }

    pub(crate) fn device(&self) -> &Device {
        self.queue.device()
    }

    pub(crate) fn comm(&self) -> Option<&Communicator> {
        self.others.as_ref().map(|(comm, _)| comm)
    }

    pub(crate) async fn gather<T: Element>(&self, value: T) -> Result<Vec<T>> {
        match self.comm() {
            Some(comm) => comm.allgather_value(value).await,
            None => Ok(vec![value]),
        }
    }

    /// Where this rank's `rows` start among those of all, and how many those are.
    pub(crate) async fn place(&self, rows: u64) -> Result<(u64, u64)> {
        let all = self.gather(rows).await?;
        Ok((all[..self.rank].iter().sum(), all.iter().sum()))
    }

    /// Submits a sum over the ranks.
    pub(crate) fn sum_on_device(&self, values: &mut Buffer<f64>) -> Result<()> {
        self.others
            .iter()
            .try_for_each(|(_, collectives)| collectives.allreduce(ReduceOp::Sum, &mut *values).map(drop))
    }

    /// The same for the bytes of a type to compute in.
    pub(crate) fn sum_reals(&self, real: DType, values: &mut Buffer<u8>) -> Result<()> {
        if let Some((_, collectives)) = &self.others {
            with_real!(real, |R| collectives.allreduce(ReduceOp::Sum, ViewMut::from(values).cast::<R>()?))?;
        }
        Ok(())
    }

    /// It goes a piece at a time, to take little of the device.
    pub(crate) async fn sum(&self, values: &mut [f64]) -> Result<()> {
        for piece in values.chunks_mut(1 << 16).filter(|_| self.count > 1) {
            let mut buffer = self.queue.upload_new(piece.to_vec())?;
            self.sum_on_device(&mut buffer)?;
            piece.copy_from_slice(&self.queue.download(&buffer)?.await?);
        }
        Ok(())
    }

    /// Every rank's values, in order of rank.
    pub(crate) async fn concatenate(&self, own: &[f64]) -> Result<Vec<f64>> {
        let (start, len) = self.place(own.len() as u64).await?;
        let mut all = filled(0.0, len as usize)?;
        all[start as usize..][..own.len()].copy_from_slice(own);
        self.sum(&mut all).await.map(|()| all)
    }

    /// Fails on all ranks with the message of the first that has one.
    pub(crate) async fn agree(&self, own: Result<()>) -> Result<()> {
        let Some(comm) = self.comm() else { return own };
        comm.agree(own).await
    }

    /// The same for a check of each rank's own arguments. Among several ranks, the error names the rank.
    pub(crate) async fn agree_on_arguments(&self, own: Result<()>) -> Result<()> {
        let Some(comm) = self.comm() else { return own };
        comm.agree_on_arguments(own).await
    }
}

/// A key that orders sums from 0 up, without their last 20 bits. Those depend on the number of ranks, and must not decide a tie.
pub(crate) fn rounded(sum: f64) -> u64 {
    (sum.abs().to_bits() + (1 << 19)) >> 20
}

//! The ways that messages between in-process ranks can take.

use std::time::Duration;

use wakeline::comm::{Communicator, InProcess, JointRecorder};
use wakeline::{Device, Result, Selection};

use crate::on_every_backend;

/// How the ranks of a test's jobs reach each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessagePath {
    /// The default, which is from device to device if the backend can.
    Best,
    /// Through pinned memory, as under MPI.
    Staged,
    /// The odd ranks switch peer access off once the job runs, so their halves of messages are staged and the others' are not.
    Mixed,
    /// Each of up to eight ranks has a context of its own, which on CUDA stands in for a card.
    OwnContexts,
    /// The same, and each half of the ranks counts as a node. Only the simulator has a fabric within one process.
    TwoNodes,
}

/// Runs jobs on one backend and by one path.
#[derive(Clone, Copy, Debug)]
pub struct Jobs<'a> {
    /// The backend.
    pub backend: &'a Selection,
    /// The path.
    pub path: MessagePath,
}

/// Runs a test on [every backend](on_every_backend), by every path that it has.
pub fn on_every_path(test: impl Fn(&Jobs<'_>) -> Result<()>) {
    use MessagePath::*;
    on_every_backend(|backend| {
        let paths: &[_] = match backend.backend() {
            "sim" => &[Best, Staged, Mixed, OwnContexts, TwoNodes],
            "cuda" => &[Best, Staged, Mixed, OwnContexts],
            "opencl" | "wgpu" => &[Best, Staged],
            _ => &[Best, Staged, Mixed],
        };
        for &path in paths {
            println!("by the path {path:?}");
            test(&Jobs { backend, path })?;
        }
        Ok(())
    });
}

impl Jobs<'_> {
    /// Whether no message of a device buffer is staged.
    pub fn are_direct(&self) -> bool {
        !matches!(self.path, MessagePath::Staged | MessagePath::Mixed)
    }

    /// Whether several ranks can replay one graph.
    pub fn share_graphs(&self) -> bool {
        self.path == MessagePath::Best && ["cuda", "sim"].contains(&self.backend.backend())
    }

    /// Whether a [`recorder`](Self::recorder) plans, with one graph for all ranks or one for each.
    pub fn plan(&self) -> bool {
        self.share_graphs() || matches!(self.path, MessagePath::OwnContexts | MessagePath::TwoNodes)
    }

    /// One that plans wherever it can, however slow that is on one card.
    pub async fn recorder(comm: &Communicator) -> Result<JointRecorder> {
        JointRecorder::on_a_shared_card(comm).await
    }

    /// A fresh device for a rank.
    pub fn open(&self, rank: usize) -> Result<Device> {
        match (self.path, self.backend.simulation()) {
            (MessagePath::OwnContexts | MessagePath::TwoNodes, Some(simulation)) => {
                simulation.separate_device()
            }
            #[cfg(feature = "cuda")]
            (MessagePath::OwnContexts, None) => open_in_context(rank),
            _ => self.backend.open(rank),
        }
    }

    /// Runs ranks, each on a fresh device, and returns their values in order.
    pub fn run<T: Send>(
        &self,
        ranks: usize,
        body: impl AsyncFn(Communicator) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.run_within(Duration::from_secs(120), ranks, body)
    }

    /// The same with another timeout.
    pub fn run_within<T: Send>(
        &self,
        timeout: Duration,
        ranks: usize,
        body: impl AsyncFn(Communicator) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let devices = (0..ranks).map(|rank| self.open(rank)).collect::<Result<_>>()?;
        let mut job = InProcess::new().timeout(timeout).shared_memory(self.path != MessagePath::Staged);
        if self.path == MessagePath::TwoNodes {
            job = job.ranks_per_node(ranks.div_ceil(2).try_into().expect("a job has ranks"));
        }
        job.run(devices, async |comm| {
            comm.device().set_peer_access(self.path != MessagePath::Mixed || comm.rank() % 2 == 0);
            body(comm).await
        })
    }
}

/// A device in one of eight contexts of the first card, which all tests share.
#[cfg(feature = "cuda")]
fn open_in_context(number: usize) -> Result<Device> {
    use std::sync::{Arc, OnceLock};

    use cudarc::driver::CudaContext;
    static CONTEXTS: [OnceLock<Arc<CudaContext>>; 8] = [const { OnceLock::new() }; 8];
    let context =
        CONTEXTS[number].get_or_init(|| CudaContext::new_non_primary(0, 0).expect("the card opens"));
    // SAFETY: the context is never destroyed.
    unsafe { wakeline::cuda::adopt(context.cu_ctx() as usize, ()) }
}

//! The ways that messages between in-process ranks can take.

use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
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
    /// The ranks are on two CUDA contexts of one card in turn, which stand in for two cards.
    TwoContexts,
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
            "cuda" => &[Best, Staged, Mixed, TwoContexts],
            // Its devices each have a context, and so always stage.
            "opencl" => &[Best],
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
        matches!(self.path, MessagePath::Best | MessagePath::TwoContexts)
            && self.backend.backend() != "opencl"
    }

    /// Whether several ranks can replay one graph.
    pub fn share_graphs(&self) -> bool {
        self.path == MessagePath::Best && ["cuda", "sim"].contains(&self.backend.backend())
    }

    /// A fresh device for a rank.
    pub fn open(&self, rank: usize) -> Result<Device> {
        #[cfg(feature = "cuda")]
        if self.path == MessagePath::TwoContexts {
            use std::sync::{Arc, LazyLock};

            use cudarc::driver::CudaContext;
            static CONTEXTS: LazyLock<[Arc<CudaContext>; 2]> = LazyLock::new(|| {
                [(); 2].map(|()| CudaContext::new_non_primary(0, 0).expect("the card opens"))
            });
            // SAFETY: the context is never destroyed.
            return unsafe { wakeline::cuda::adopt(CONTEXTS[rank % 2].cu_ctx() as usize, ()) };
        }
        self.backend.open(rank)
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
        let job = InProcess::new().timeout(timeout).shared_memory(self.path != MessagePath::Staged);
        job.run(devices, async |comm| {
            comm.device().set_peer_access(self.path != MessagePath::Mixed || comm.rank() % 2 == 0);
            body(comm).await
        })
    }
}

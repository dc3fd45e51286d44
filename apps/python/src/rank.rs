//! Where a job runs: on a device, alone or as one of several processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use wakeline::Result;
use wakeline::comm::Communicator;

use crate::device::Device;
use crate::waiting::{self, Interrupt};

/// A device, and perhaps a communicator among processes.
#[pyclass(frozen, module = "wakeline._native")]
#[derive(Clone)]
pub(crate) struct Rank {
    #[pyo3(get)]
    pub(crate) device: Device,
    /// Without one, each job gets a communicator of its own, so that threads can run jobs side by side.
    comm: Option<Communicator>,
    /// A job was interrupted, and the other ranks may have gone on with it. It orders nothing.
    is_out_of_step: Arc<AtomicBool>,
}

impl Rank {
    pub(crate) fn of(device: Device, comm: Option<Communicator>) -> Self {
        Self { device, comm, is_out_of_step: Arc::default() }
    }

    /// Runs a job, as [`waiting::run`] does.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        job: impl AsyncFnOnce(Communicator, Interrupt) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let device = self.device.get().clone();
        let comm = self.comm.clone();
        let has_peers = comm.as_ref().is_some_and(|comm| comm.size() > 1);
        let job = async move |interrupt| {
            job(comm.map_or_else(|| Communicator::single(device), Ok)?, interrupt).await
        };
        waiting::run(py, self.device.get(), job)
            .inspect_err(|_| self.is_out_of_step.store(has_peers, Ordering::Relaxed))?
    }
}

#[pymethods]
impl Rank {
    #[new]
    fn alone(device: &Device) -> Self {
        Self::of(device.clone(), None)
    }

    #[getter]
    fn is_out_of_step(&self) -> bool {
        self.is_out_of_step.load(Ordering::Relaxed)
    }
}

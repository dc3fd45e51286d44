//! A device, with the queues through which arrays come and go.

use std::collections::HashMap;
use std::sync::Arc;

use dlpark::ffi::DLDevice;
use parking_lot::Mutex;
use pyo3::prelude::*;
use wakeline::backend::QueueHandle;
use wakeline::prefetch::StagingRing;
use wakeline::{Queue, Result, Selection};

use crate::errors::raise;
use crate::interpreter::check_not_forked;

/// An open device. Clones share its memory pools and kernels.
#[pyclass(frozen, module = "wakeline._native")]
#[derive(Clone)]
pub(crate) struct Device {
    /// Other libraries make this wait for the arrays that they lend.
    pub(crate) inbound: Arc<Queue>,
    pub(crate) staging: Arc<Mutex<StagingRing>>,
    /// Other libraries' streams, by their handles.
    streams: Arc<Mutex<HashMap<usize, Arc<Queue>>>>,
}

impl Device {
    pub(crate) fn get(&self) -> &wakeline::Device {
        self.inbound.device()
    }

    /// DLPack's name for the memory that its kernels use, if it has one.
    pub(crate) fn memory(&self) -> Option<DLDevice> {
        let info = self.get().info();
        match info.backend {
            "cuda" => Some(DLDevice::cuda(info.index as i32)),
            wakeline::reference::NAME => Some(DLDevice::CPU),
            _ => None,
        }
    }

    /// # Safety
    ///
    /// The device is CUDA's, and `handle` is a stream of its primary context that outlives all work submitted to the result.
    pub(crate) unsafe fn adopt_stream(&self, handle: usize) -> Arc<Queue> {
        // SAFETY: our caller vouches for the stream.
        let adopt = || Arc::new(unsafe { self.get().adopt_queue(QueueHandle(handle), ()) });
        self.streams.lock().entry(handle).or_insert_with(adopt).clone()
    }
}

#[pymethods]
impl Device {
    #[new]
    fn open(py: Python<'_>, name: &str) -> PyResult<Self> {
        check_not_forked()?;
        let inbound = py.detach(|| wakeline::open(name)?.queue()).map_err(raise)?;
        let staging = StagingRing::new(StagingRing::FULL_SPEED_BYTES, 1, usize::MAX);
        Ok(Self {
            inbound: Arc::new(inbound.named("inbound")),
            staging: Arc::new(staging.into()),
            streams: Arc::default(),
        })
    }

    #[getter]
    pub(crate) fn name(&self) -> String {
        let info = self.get().info();
        format!("{}:{}", info.backend, info.index)
    }

    /// What to pass to `__dlpack__`.
    #[getter]
    fn stream(&self) -> usize {
        self.inbound.raw().0
    }

    #[getter]
    fn bytes_in_use(&self) -> u64 {
        self.get().counters().device_bytes_in_use
    }

    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        check_not_forked()?;
        py.detach(|| self.get().trim());
        Ok(())
    }
}

/// The devices that a name stands for, and why `auto` passed over others.
#[pyfunction]
pub(crate) fn select(py: Python<'_>, name: &str) -> PyResult<(Vec<String>, Vec<String>)> {
    check_not_forked()?;
    let selection = py.detach(|| Selection::new(name)).map_err(raise)?;
    let names = selection.devices().iter().map(|info| format!("{}:{}", info.backend, info.index));
    Ok((names.collect(), selection.passed_over().iter().map(ToString::to_string).collect()))
}

/// The name and the model of each device that can be used.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> PyResult<Vec<(String, String)>> {
    check_not_forked()?;
    let backends = wakeline::backends().into_iter().filter(|backend| backend.name() != wakeline::sim::NAME);
    let all: Vec<_> =
        py.detach(|| backends.map(|backend| backend.devices()).flat_map(Result::unwrap_or_default).collect());
    let usable = all.into_iter().filter(|info| info.unusable.is_none());
    Ok(usable.map(|info| (format!("{}:{}", info.backend, info.index), info.name)).collect())
}

//! What a rank may use. None of it changes a result by more than rounding.

use std::fmt;

/// One rank's budgets, and how it spends them.
#[derive(Clone, Debug)]
pub struct Resources {
    pub(crate) device_bytes: Option<u64>,
    pub(crate) host_bytes: Option<u64>,
    pub(crate) batch_rows: Option<usize>,
    pub(crate) prefetches: bool,
    pub(crate) residency: Residency,
    pub(crate) assignment: Option<Assignment>,
}

/// What may stay on the device from one pass to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residency {
    /// The rows that fit. If those are under four fifths and tensor cores are in use, 16-bit copies stay in their place.
    #[default]
    Auto,
    /// The rows that fit, and never copies alone. It suits a source that is slow at scattered rows.
    Rows,
    /// Nothing: every pass streams every row.
    Off,
}

/// How rows find their nearest centroids. All give the same labels, but for ties within rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignment {
    /// Blocked, vectorized and threaded, on a backend that runs on the host.
    Host,
    /// A tiled kernel of squared differences, on CUDA or OpenCL.
    Portable,
    /// Candidates from tensor cores, on CUDA with compute capability 8.0 or more.
    Mma,
    /// The same by the instructions of compute capability 9.0.
    Wgmma,
}

impl Resources {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            device_bytes: None,
            host_bytes: None,
            batch_rows: None,
            prefetches: true,
            residency: Residency::Auto,
            assignment: None,
        }
    }

    /// Limits the device memory. The default is the device's own [budget](wakeline_core::Device::set_budget), or else four fifths
    /// of a GPU or half of the host's memory, divided among the ranks that share it, less what the device's buffers hold already.
    /// It does not know of other programs. With several ranks, the allreduce has scratch of its own.
    #[must_use]
    pub fn device_memory(self, bytes: u64) -> Self {
        Self { device_bytes: Some(bytes), ..self }
    }

    /// Limits the host memory for rows on their way to the device, and for results on their way back. Weights, a few
    /// copies of the centroids for each restart, and a sample of up to 8 MiB are apart from that.
    #[must_use]
    pub fn host_memory(self, bytes: u64) -> Self {
        Self { host_bytes: Some(bytes), ..self }
    }

    /// Sets the most rows in a batch. Smaller ones are used if a budget needs that.
    #[must_use]
    pub fn batch_rows(self, rows: usize) -> Self {
        Self { batch_rows: Some(rows), ..self }
    }

    /// Sets whether uploads overlap the work on earlier batches, as they do by default.
    #[must_use]
    pub fn prefetch(self, prefetches: bool) -> Self {
        Self { prefetches, ..self }
    }

    /// Sets what may stay on the device.
    #[must_use]
    pub fn residency(self, residency: Residency) -> Self {
        Self { residency, ..self }
    }

    /// Insists on one way to assign rows. By default, the fastest that suits the device, the sizes and the budget is used.
    #[must_use]
    pub fn assignment(self, assignment: Assignment) -> Self {
        Self { assignment: Some(assignment), ..self }
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self::new()
    }
}

impl Assignment {
    pub(crate) fn uses_tensor_cores(self) -> bool {
        matches!(self, Self::Mma | Self::Wgmma)
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

//! Timelines of what devices and their ranks did, for Perfetto.

mod clock;
pub(crate) mod json;
mod tracer;

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use crate::error::ensure;
use crate::order::Runtime;
use crate::{Device, Result};
use tracer::Tracer;

/// A trace in progress, from [`Device::trace`](crate::Device::trace). Dropping it stops the trace.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let device = wakeline_reference::open()?;
/// let tracing = device.trace()?;
/// device.queue()?.named("input").upload_new(vec![0u8; 100])?;
/// let trace = tracing.finish().await?;
///
/// assert_eq!((&*trace.spans()[0].lane, &*trace.spans()[0].name), ("input", "upload"));
/// let mut file = Vec::new();
/// trace.write_json(&mut file).unwrap(); // open it at ui.perfetto.dev
/// # Ok(()) }) }
/// ```
pub struct Tracing {
    runtime: Arc<Runtime>,
    tracer: Arc<Tracer>,
}

/// What one or more ranks did, and when.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// By rank, then by start.
    spans: Vec<TraceSpan>,
    /// Each rank's device.
    devices: Vec<String>,
    omitted: u64,
}

/// One kernel, copy, host task or message in a [`Trace`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TraceSpan {
    /// The position of its device in the trace.
    pub rank: usize,
    /// The name of its queue, or `messages`, or `host tasks`.
    pub lane: String,
    /// What it was.
    pub name: String,
    /// When it began, in nanoseconds since the Unix epoch. For a message, that is when it was posted.
    pub start: u64,
    /// When it ended, likewise.
    pub end: u64,
    /// What it moved, if it is a copy or a message.
    pub bytes: Option<u64>,
}

impl Device {
    /// Starts a trace of this device's work and messages. It costs two device timestamps for each operation.
    pub fn trace(&self) -> Result<Tracing> {
        let runtime = self.runtime().clone();
        let tracer = Arc::new(Tracer::new(&runtime)?);
        ensure!(runtime.issue_observer.fill(tracer.clone()), "this device is being traced already");
        Ok(Tracing { runtime, tracer })
    }
}

impl Tracing {
    /// Stops the trace, and waits for the work that the device has been given. Held work and unfinished messages are
    /// left out, so await them first.
    pub async fn finish(self) -> Result<Trace> {
        let tracer = self.tracer.clone();
        let info = self.runtime.executor.info().clone();
        drop(self);
        let (mut spans, omitted) = tracer.finish().await?;
        spans.sort_by_key(|span| span.start);
        Ok(Trace { spans, devices: vec![format!("{}, {}", info.backend, info.name)], omitted })
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        self.runtime.issue_observer.clear();
    }
}

impl Trace {
    /// The most spans that one device keeps.
    pub const MAX_SPANS: usize = 1 << 20;

    /// The spans, by rank and then by start.
    pub fn spans(&self) -> &[TraceSpan] {
        &self.spans
    }

    /// How many spans came after their device had [`MAX_SPANS`](Self::MAX_SPANS).
    pub fn omitted(&self) -> u64 {
        self.omitted
    }

    /// Adds another trace's devices as the next ranks.
    pub fn append(&mut self, other: Self) {
        let first = self.devices.len();
        self.spans.extend(other.spans.into_iter().map(|span| TraceSpan { rank: first + span.rank, ..span }));
        self.devices.extend(other.devices);
        self.omitted += other.omitted;
    }

    /// Writes it in Chrome's JSON format, which Perfetto opens: a process for each rank, and a thread for each lane.
    /// Times count from the first span.
    pub fn write_json(&self, to: impl Write) -> io::Result<()> {
        json::write(self, io::BufWriter::new(to))
    }
}

impl fmt::Debug for Tracing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracing").finish_non_exhaustive()
    }
}

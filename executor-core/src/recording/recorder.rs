//! Takes note of what one thread submits to one device.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::{Action, Recording, Step, merge};
use crate::backend::Access;
use crate::error::ensure;
use crate::runtime::{Node, Runtime, Span};
use crate::{Error, Result};

/// The recordings in progress on a device. They live under the lock of its order of submission.
#[derive(Default)]
pub(crate) struct Recorders(Vec<Recorder>);

struct Recorder {
    thread: ThreadId,
    steps: Vec<Step>,
    /// The step of each piece of work, by its address. Keeping the work keeps that unique.
    numbers: HashMap<usize, (usize, Arc<Node>)>,
}

impl Recorders {
    #[inline]
    fn position(&self) -> Option<usize> {
        self.0.iter().position(|recorder| recorder.thread == thread::current().id())
    }

    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.position().is_some()
    }

    /// Adds a step, if this thread is recording. Inputs from before the recording bind only this first time.
    pub(crate) fn note<'a>(
        &mut self,
        node: Option<&Arc<Node>>,
        uses: impl Iterator<Item = (Span<'a>, Access)>,
        inputs: &[Arc<Node>],
        action: impl FnOnce() -> Action,
    ) {
        let Some(position) = self.position() else { return };
        let Recorder { steps, numbers, .. } = &mut self.0[position];
        let address = |node: &Arc<Node>| Arc::as_ptr(node).addr();
        let inputs = inputs.iter().filter_map(|input| Some(numbers.get(&address(input))?.0)).collect();
        let (number, uses) = (steps.len(), uses.map(|(span, access)| (span.owned(), access)).collect());
        numbers.extend(node.map(|node| (address(node), (number, node.clone()))));
        steps.push(Step { uses, inputs, number, action: action() });
    }
}

impl Runtime {
    /// Refuses what a recording could not repeat.
    pub(crate) fn check_not_recording(&self, what: &str) -> Result<()> {
        match self.order.lock().recorders.is_recording() {
            true => Err(Error::Unsupported(format!("{what} cannot be recorded"))),
            false => Ok(()),
        }
    }
}

/// Ends this thread's recording, even if its body panics.
struct InProgress<'a>(&'a Runtime);

impl InProgress<'_> {
    fn take(&self) -> Option<Recorder> {
        let recorders = &mut self.0.order.lock().recorders;
        recorders.position().map(|position| recorders.0.swap_remove(position))
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

pub(crate) fn record(runtime: &Arc<Runtime>, body: impl FnOnce() -> Result<()>) -> Result<Recording> {
    let mut order = runtime.order.lock();
    ensure!(!order.recorders.is_recording(), "this thread is recording on this device already");
    let recorder = Recorder { thread: thread::current().id(), steps: Vec::new(), numbers: HashMap::new() };
    order.recorders.0.push(recorder);
    drop(order);

    let in_progress = InProgress(runtime);
    body()?;
    let mut steps = in_progress.take().map_or(Vec::new(), |recorder| recorder.steps);
    let runs = if runtime.capabilities.graphs { merge::into_runs(runtime, &mut steps)? } else { Vec::new() };
    let spans =
        steps.iter().flat_map(|step| &step.uses).map(|(span, _)| (span.span().identity(), span.clone()));
    let mut buffers: Vec<_> = spans.collect();
    buffers.sort_by_key(|(identity, _)| *identity);
    buffers.dedup_by_key(|(identity, _)| *identity);
    let buffers = buffers.into_iter().map(|(_, span)| span).collect();
    Ok(Recording { runtime: runtime.clone(), steps, runs, buffers })
}

//! Work that is recorded once and submitted again.

mod merge;
mod recorder;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::Access;
use crate::error::ensure;
use crate::runtime::{Lane, Mark, Node, Operation, OwnedSpan, Runtime, Span};
use crate::{Completion, Result};
use merge::Run;
pub(crate) use recorder::{Recorders, record};

/// Work that [`Device::record`](crate::Device::record) saw being submitted, ready to be submitted again.
///
/// It keeps its queues, buffers and communicators alive. Values passed to kernels are fixed, so keep what changes
/// between replays in a buffer.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> {
/// let device = wakeline_reference::open()?;
/// let queue = device.queue()?;
/// let (mut x, mut y) = (queue.upload_new(vec![1, 2])?, device.alloc::<u8>(2)?);
/// let recording = device.record(|| queue.copy(&x, &mut y).map(drop))?;
///
/// queue.upload(vec![3, 4], &mut x)?;
/// recording.replay()?; // follows the upload, and the download follows it
/// assert_eq!(*queue.download(&y)?.wait()?, [3, 4]);
/// # Ok(()) }
/// ```
pub struct Recording {
    runtime: Arc<Runtime>,
    steps: Vec<Step>,
    /// Steps that one graph can stand for. Each run's steps are consecutive.
    runs: Vec<Run>,
    /// One span of each storage that it uses.
    buffers: Vec<OwnedSpan>,
}

struct Step {
    uses: Vec<(OwnedSpan, Access)>,
    /// The earlier steps that it was told to follow, by number.
    inputs: Vec<usize>,
    /// Its place in the order of submission.
    number: usize,
    action: Action,
}

/// How to submit one step again.
pub(crate) enum Action {
    Submit {
        lane: Arc<Lane>,
        mark: Mark,
        operation: Operation<'static>,
    },
    /// Anything else. It gets the step's inputs, and returns its work if there is any.
    Call(Box<Repeat>),
}

type Repeat = dyn Fn(&mut Renumbering, &[Arc<Node>]) -> Option<Arc<Node>> + Send + Sync;

/// The tags that one replay has taken for the recorded collectives, by communicator and recorded tag.
pub(crate) type Renumbering = HashMap<(usize, u32), u32>;

/// One replay in progress.
#[derive(Default)]
struct Replay {
    /// With the number of each one's step.
    submitted: SmallVec<[(usize, Arc<Node>); 2]>,
    tags: Renumbering,
}

fn borrowed(uses: &[(OwnedSpan, Access)]) -> impl Iterator<Item = (Span<'_>, Access)> + Clone {
    uses.iter().map(|(span, access)| (span.span(), *access))
}

impl Recording {
    /// Submits the work again, to the same queues, and orders it against other work by its buffers as usual. The
    /// event is for the end of all of it.
    ///
    /// Recorded collectives count as new ones, so the other ranks must take part, by a replay or by the same calls.
    /// It is refused if one of its buffers has been [split](crate::Buffer::split).
    pub fn replay(&self) -> Result<Completion> {
        let order = self.runtime.order.lock();
        let is_intact = !self.buffers.iter().any(|buffer| buffer.span().was_split(&order));
        // An outer recording makes its own graphs, from the steps.
        let runs = if order.recorders.is_recording() { &[] } else { &*self.runs };
        drop(order);
        ensure!(is_intact, "a buffer of this recording has been split since it was used");

        let (mut replay, mut next) = (Replay::default(), 0);
        for run in runs {
            self.submit_steps(next..run.steps.start, &mut replay)?;
            next = run.steps.start;
            if let Some(node) = run.launch()? {
                replay.submitted.push((self.steps[next].number, node));
                next = run.steps.end;
            }
        }
        self.submit_steps(next..self.steps.len(), &mut replay)?;
        Ok(Completion::of(replay.submitted.into_iter().map(|(_, node)| node)))
    }

    fn submit_steps(&self, steps: Range<usize>, replay: &mut Replay) -> Result<()> {
        for step in &self.steps[steps] {
            let node_of = |input: &usize| replay.submitted.iter().rfind(|(number, _)| number == input);
            let inputs: Vec<_> =
                step.inputs.iter().filter_map(node_of).map(|(_, node)| node.clone()).collect();
            let node = match &step.action {
                Action::Submit { lane, mark, operation } => {
                    Some(lane.submit(borrowed(&step.uses), &inputs, *mark, operation)?)
                }
                Action::Call(call) => call(&mut replay.tags, &inputs),
            };
            replay.submitted.extend(node.map(|node| (step.number, node)));
        }
        Ok(())
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("steps", &self.steps.len())
            .field("graphs", &self.runs.len())
            .finish()
    }
}

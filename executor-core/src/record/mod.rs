//! Work that is recorded once and submitted again.

mod frozen;
mod merge;
mod recorder;

use std::any::Any;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::Access;
use crate::order::{Lane, Mark, Node, Operation, OwnedSpan, Runtime, Use};
use crate::{Completion, Request, Result};
pub use frozen::Frozen;
use merge::Run;
pub(crate) use recorder::{call_as_one_step, note_call};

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
/// let mut recording = device.record(|| queue.copy(&x, &mut y))?;
///
/// queue.upload(vec![3, 4], &mut x)?;
/// recording.replay()?; // follows the upload, and the download follows it
/// assert_eq!(*queue.download(&y)?.wait()?, [3, 4]);
/// # Ok(()) }
/// ```
pub struct Recording {
    steps: Vec<Step>,
    /// Steps that one graph can stand for. Each run's steps are consecutive.
    runs: Vec<Run>,
    kept: Vec<Kept>,
}

/// A value that lives as long as a recording on this runtime does.
#[derive(Clone)]
struct Kept {
    runtime: Arc<Runtime>,
    _value: Arc<dyn Any + Send + Sync>,
}

/// The steps of a recording in order of submission, before any are merged.
pub(crate) struct Recorded {
    pub(crate) steps: Arc<Vec<Step>>,
    kept: Vec<Kept>,
    /// If not, its work was deferred, and is submitted when this is dropped. Code that has submitted work may rely on its output.
    pub(crate) has_run: bool,
}

pub(crate) struct Step {
    pub(crate) uses: Vec<(OwnedSpan, Access)>,
    /// The earlier steps that it was told to follow, by number.
    pub(crate) inputs: Vec<usize>,
    /// Its place in the order of submission.
    pub(crate) number: usize,
    pub(crate) action: Action,
}

/// How to submit one step again.
pub(crate) enum Action {
    Submit { lane: Arc<Lane>, mark: Mark, operation: Operation<'static> },
    Call(Box<dyn Replay>),
}

/// A recorded call that submits its work anew, as a message or a collective does.
pub(crate) trait Replay: Any + Send + Sync {
    /// Makes the call again. `next` is the step after it, if that is a call too.
    fn replay(&self, next: Option<&dyn Replay>) -> Result<Request>;

    /// What the call does, for a layer that can plan it.
    fn pattern(&self) -> Option<&dyn Any>;
}

/// The work of one replay, with the number of each piece's step.
type Submitted = SmallVec<[(usize, Arc<Node>); 4]>;

fn borrowed(uses: &[(OwnedSpan, Access)]) -> impl Iterator<Item = Use<'_>> + Clone {
    uses.iter().map(|(span, access)| (span.span(), *access))
}

impl Recorded {
    /// Submits its work, unless that has run. Nothing else may have its steps.
    pub(crate) fn into_recording(mut self, runtime: &Runtime) -> Result<Recording> {
        self.run_once()?;
        let mut steps = Arc::into_inner(std::mem::take(&mut self.steps)).expect("the steps are not lent");
        let kept = std::mem::take(&mut self.kept);
        let runs =
            if runtime.capabilities.graphs { merge::into_runs(runtime, &mut steps)? } else { Vec::new() };
        Ok(Recording { steps, runs, kept })
    }

    fn run_once(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_run, true) {
            Ok(())
        } else {
            submit_steps(&self.steps, &mut Submitted::new())
        }
    }

    /// What all the steps together do to each buffer.
    pub(crate) fn uses(&self) -> Vec<(OwnedSpan, Access)> {
        merge::combined_uses(&self.steps)
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // Whoever drops it has an error to report already.
        let _ = self.run_once();
    }
}

/// The numbers of the steps that others were told to follow.
fn awaited(steps: &[Step]) -> HashSet<usize> {
    steps.iter().flat_map(|step| step.inputs.clone()).collect()
}

impl Recording {
    /// Submits the work again, to the same queues, and orders it against other work by its buffers as usual. The
    /// event is for the end of all of it.
    ///
    /// Recorded collectives count as new ones, so the other ranks must take part, by a replay or by the same calls. If a
    /// step is refused, as on a communicator that has failed, those before it have been submitted.
    pub fn replay(&mut self) -> Result<Completion> {
        // A recording of this replay relies on the same things.
        self.kept.iter().for_each(recorder::keep);
        let mut submitted = Submitted::new();
        let mut next = 0;
        for run in &self.runs {
            submit_steps(&self.steps[next..run.steps.start], &mut submitted)?;
            next = run.steps.start;
            match run.launch()? {
                Some(node) if run.steps.len() == self.steps.len() => return Ok(Completion::one(node)),
                Some(node) => submitted.push((self.steps[next].number, node)),
                None => continue,
            }
            next = run.steps.end;
        }
        submit_steps(&self.steps[next..], &mut submitted)?;
        Ok(Completion::of(submitted.into_iter().map(|(_, node)| node)))
    }
}

fn submit_steps(steps: &[Step], submitted: &mut Submitted) -> Result<()> {
    for (index, Step { uses, inputs, number, action }) in steps.iter().enumerate() {
        match action {
            Action::Submit { lane, mark, operation } => {
                let nodes_of = |input| submitted.iter().filter(move |(number, _)| number == input);
                let inputs: Vec<_> = inputs.iter().flat_map(nodes_of).map(|(_, node)| node.clone()).collect();
                let uses: SmallVec<[_; 16]> = borrowed(uses).collect();
                submitted.push((*number, lane.submit(&uses, &inputs, *mark, operation)?));
            }
            Action::Call(call) => {
                let next = match steps.get(index + 1) {
                    Some(Step { action: Action::Call(next), .. }) => Some(&**next),
                    _ => None,
                };
                submitted.extend(call.replay(next)?.nodes().map(|node| (*number, node.clone())));
            }
        }
    }
    Ok(())
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("steps", &self.steps.len())
            .field("graphs", &self.runs.len())
            .finish()
    }
}

//! Takes note of what one thread submits to one device.

use std::any::Any;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Action, Kept, Recorded, Recording, Replay, Step, awaited};
use crate::backend::Access;
use crate::error::ensure;
use crate::order::{Body, Mark, Node, Operation, Order, OwnedSpan, Runtime, Span, SubmitObserver, Use, Work};
use crate::{Device, Error, Request, Result};

/// A recording in progress.
#[derive(Default)]
struct Recorder {
    id: u64,
    /// The work does not run while it is recorded.
    defers: bool,
    steps: Vec<Step>,
    /// The step of each piece of work, by its address. Keeping the work keeps that unique.
    numbers: HashMap<usize, (usize, Arc<Node>)>,
    /// Work within a call that its request does not stand for, so that a replay could not wait for it.
    hidden: Vec<Arc<Node>>,
    waits_for_hidden: bool,
    kept: Vec<Kept>,
}

fn includes(nodes: &[Arc<Node>], node: &Arc<Node>) -> bool {
    nodes.iter().any(|other| Arc::ptr_eq(other, node))
}

impl SubmitObserver for Recorder {
    /// Work that is not an operation is either refused, or recorded as the call that made it.
    fn submitted(&mut self, work: &Work<'_>, node: &Arc<Node>) {
        if let Body::Operation { lane, operation, mark } = work.body
            && !matches!(operation, Operation::Stamp(_))
        {
            // An event is recorded as a point to wait for. Failures are left for the program's next event.
            let mark = mark.min(Mark::AtOnce);
            let action = Action::Submit { lane: lane.clone(), mark, operation: operation.to_static() };
            self.add_step([node], work.uses, work.inputs, action);
        }
    }

    fn defers(&self) -> bool {
        self.defers
    }

    fn deferred_users(&self, span: Span<'_>) -> Vec<Arc<Node>> {
        let overlaps = |own: Span<'_>| {
            Arc::ptr_eq(own.allocation(), span.allocation())
                && own.whole().offset < span.whole().offset + span.whole().bytes
                && span.whole().offset < own.whole().offset + own.whole().bytes
        };
        let uses_it = |number: usize| self.steps[number].uses.iter().any(|(own, _)| overlaps(own.span()));
        let users = self.numbers.values().filter(|(number, _)| self.defers && uses_it(*number));
        users.map(|(_, node)| node.clone()).collect()
    }
}

impl Recorder {
    /// This thread's.
    fn own(order: &mut Order) -> Option<&mut Self> {
        (order.observers.own()? as &mut dyn Any).downcast_mut()
    }

    /// Ends this thread's recording, or pauses it.
    fn detach(runtime: &Runtime) -> Option<Box<Self>> {
        let observer: Box<dyn Any> = runtime.order.lock().observers.detach()?;
        observer.downcast().ok()
    }

    /// Adds a step that became `nodes`. Inputs from before the recording bind only this once.
    fn add_step<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n Arc<Node>>,
        uses: &[Use<'_>],
        inputs: &[Arc<Node>],
        action: Action,
    ) {
        self.waits_for_hidden |= inputs.iter().any(|input| includes(&self.hidden, input));
        let address = |node: &Arc<Node>| Arc::as_ptr(node).addr();
        let mut inputs: Vec<_> =
            inputs.iter().filter_map(|input| Some(self.numbers.get(&address(input))?.0)).collect();
        inputs.dedup();
        let number = self.steps.len();
        self.numbers.extend(nodes.into_iter().map(|node| (address(node), (number, node.clone()))));
        let uses = uses.iter().map(|(span, access)| (span.owned(), *access)).collect();
        self.steps.push(Step { uses, inputs, number, action });
    }

    fn finish(self, runtime: &Runtime) -> Result<Recorded> {
        let Self { mut steps, waits_for_hidden, kept, defers, .. } = self;
        if waits_for_hidden {
            return Err(Error::Unsupported(
                "a wait for a buffer to be idle after a send cannot be recorded".into(),
            ));
        }
        let awaited = awaited(&steps);
        let is_idle = |step: &Step| {
            matches!(step.action, Action::Submit { operation: Operation::Nothing, .. })
                && step.inputs.is_empty()
                && step.uses.is_empty()
        };
        steps.retain(|step| !is_idle(step) || awaited.contains(&step.number));

        // So that a buffer and a part of it are seen to conflict. Under one lock, so that all steps see the same parts.
        let mut wholes = Vec::new();
        let order = runtime.order.lock();
        for step in &mut steps {
            for (span, access) in std::mem::take(&mut step.uses) {
                span.span().for_each_part(&order, &mut |part| step.uses.push((part.owned(), access)));
                wholes.push(span);
            }
        }
        drop(order);
        Ok(Recorded { steps: Arc::new(steps), kept, has_run: !defers })
    }
}

impl Device {
    /// Calls `body`, and records the work that this thread submits to this device meanwhile. That work also runs. The value of
    /// `body` is dropped.
    ///
    /// A recording holds kernels, native operations, copies between buffers, zeroing (of new buffers too), messages, and
    /// waits for recorded work. It leaves out timestamps, and waits for other work. Uploads, downloads, host tasks,
    /// new host buffers, copies between devices and duplicating a communicator are refused.
    pub fn record<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<Recording> {
        let (recorded, outcome) = self.record_steps(false, body)?;
        outcome.and_then(|()| recorded.into_recording(self.runtime()))
    }

    /// If it `defers` the work, the futures that `body` gets for it are resolved from the start. The steps come with the outcome of `body`.
    pub(crate) fn record_steps<T>(
        &self,
        defers: bool,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<(Recorded, Result<()>)> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let runtime = self.runtime();
        ensure!(!runtime.is_observed(), "this thread is recording on this device already");
        let recorder =
            Recorder { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), defers, ..Recorder::default() };
        runtime.order.lock().observers.attach(Box::new(recorder));

        let outcome = catch_unwind(AssertUnwindSafe(|| body().map(drop)));
        let recorder = Recorder::detach(runtime).expect("only this call ends it");
        let recorded = recorder.finish(runtime);
        match (recorded, outcome.unwrap_or_else(|panic| resume_unwind(panic))) {
            (Ok(recorded), outcome) => Ok((recorded, outcome)),
            (Err(error), outcome) => outcome.and(Err(error)),
        }
    }

    /// Whether this thread is within [`record`](Self::record), so that a library can refuse work that a replay would get wrong.
    pub fn is_recording(&self) -> bool {
        self.runtime().is_observed()
    }

    /// A number for the recording that this thread is making, which no other has. A replay can run at any time and on any thread, so
    /// a library that keeps scratch memory gives each recording its own.
    pub fn recording_id(&self) -> Option<u64> {
        Recorder::own(&mut self.runtime().order.lock()).map(|recorder| recorder.id)
    }

    /// If this thread is recording, has the recording keep `value` until it is dropped, and so any recording of its replay. By the
    /// count of an `Arc`, a library can tell whether a replay may still use some memory.
    pub fn keep_with_recording(&self, value: Arc<dyn Any + Send + Sync>) {
        keep(&Kept { runtime: self.runtime().clone(), _value: value });
    }
}

/// If this thread is recording on that device, adds a value to those that the recording keeps.
pub(super) fn keep(kept: &Kept) {
    if let Some(recorder) = Recorder::own(&mut kept.runtime.order.lock()) {
        recorder.kept.push(kept.clone());
    }
}

/// If this thread is recording, adds a call that has become `nodes` as one step.
pub(crate) fn note_call<'n, R: Replay>(
    runtime: &Runtime,
    nodes: impl IntoIterator<Item = &'n Arc<Node>>,
    uses: &[Use<'_>],
    call: impl FnOnce() -> R,
) {
    if let Some(recorder) = Recorder::own(&mut runtime.order.lock()) {
        recorder.add_step(nodes, uses, &[], Action::Call(Box::new(call())));
    }
}

/// Submits some work on `N` spans, given a context.
pub(crate) trait Call<C, const N: usize>:
    Fn(&C, [Span<'_>; N]) -> Result<Request> + Clone + Send + Sync + 'static
{
}

impl<C, const N: usize, F: Fn(&C, [Span<'_>; N]) -> Result<Request> + Clone + Send + Sync + 'static>
    Call<C, N> for F
{
}

struct RecordedCall<C, F, const N: usize> {
    runtime: Arc<Runtime>,
    context: C,
    uses: [(OwnedSpan, Access); N],
    pattern: Arc<dyn Any + Send + Sync>,
    call: F,
}

impl<C: Clone + Send + Sync + 'static, F: Call<C, N>, const N: usize> Replay for RecordedCall<C, F, N> {
    fn replay(&self, _: Option<&dyn Replay>) -> Result<Request> {
        let uses = self.uses.each_ref().map(|(span, access)| (span.span(), *access));
        // The pattern was true only of the first call.
        call_as_one_step(&self.runtime, &self.context, uses, || Arc::new(()), self.call.clone())
    }

    fn pattern(&self) -> Option<&dyn Any> {
        Some(&*self.pattern)
    }
}

/// Makes `call` with `context` and these spans. A recording takes it as one step, whatever it submits, and keeps its [`pattern`](Replay::pattern).
pub(crate) fn call_as_one_step<C: Clone + Send + Sync + 'static, const N: usize>(
    runtime: &Arc<Runtime>,
    context: &C,
    uses: [Use<'_>; N],
    pattern: impl FnOnce() -> Arc<dyn Any + Send + Sync>,
    call: impl Call<C, N>,
) -> Result<Request> {
    runtime.check_not_frozen(&uses)?;
    let request = unrecorded(runtime, &uses, &|| call(context, uses.map(|(span, _)| span)))?;
    note_call(runtime, request.nodes(), &uses, || RecordedCall {
        runtime: runtime.clone(),
        context: context.clone(),
        uses: uses.map(|(span, access)| (span.owned(), access)),
        pattern: pattern(),
        call,
    });
    Ok(request)
}

/// Makes `call` with this thread's recording paused, unless that defers its work.
fn unrecorded(
    runtime: &Arc<Runtime>,
    uses: &[Use<'_>],
    call: &dyn Fn() -> Result<Request>,
) -> Result<Request> {
    let Some(mut recorder) = Recorder::detach(runtime) else { return call() };
    if recorder.defers {
        runtime.order.lock().observers.attach(recorder);
        uses.iter().try_for_each(|(span, _)| span.check_device(runtime))?;
        return Ok(Request::of([Node::finished()]));
    }
    let users = || uses.iter().flat_map(|(span, _)| span.users()).collect::<Vec<_>>();
    let mut known = users();
    let outcome = catch_unwind(AssertUnwindSafe(call));
    if let Ok(Ok(request)) = &outcome {
        known.extend(request.nodes().cloned());
    }
    recorder.hidden.extend(users().into_iter().filter(|user| !includes(&known, user)));
    runtime.order.lock().observers.attach(recorder);
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

//! Takes note of what one thread submits to one device.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};

use super::{Action, Recording, Step, merge};
use crate::backend::Access;
use crate::error::ensure;
use crate::runtime::{Node, Operation, Runtime, Span, inner};
use crate::{Error, Request, Result};

/// The recordings in progress on a device. They live under the lock of its order of submission.
#[derive(Default)]
pub(crate) struct Recorders(Vec<Recorder>);

struct Recorder {
    author: Author,
    id: u64,
    steps: Vec<Step>,
    /// The step of each piece of work, by its address. Keeping the work keeps that unique.
    numbers: HashMap<usize, (usize, Arc<Node>)>,
    /// Work within a call that its request does not stand for, so that a replay could not wait for it.
    hidden: Vec<Arc<Node>>,
    waits_for_hidden: bool,
}

/// A thread, and how deep it is in joint operations.
type Author = (ThreadId, u32);

fn author() -> Author {
    (thread::current().id(), inner::depth())
}

fn includes(nodes: &[Arc<Node>], node: &Arc<Node>) -> bool {
    nodes.iter().any(|other| Arc::ptr_eq(other, node))
}

impl Recorders {
    #[inline]
    fn position(&self) -> Option<usize> {
        self.0.iter().position(|recorder| recorder.author == author())
    }

    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.position().is_some()
    }

    pub(crate) fn id(&self) -> Option<u64> {
        self.position().map(|position| self.0[position].id)
    }

    fn take(&mut self) -> Option<Recorder> {
        self.position().map(|position| self.0.swap_remove(position))
    }

    /// Adds a step that became `nodes`, if this thread is recording. Inputs from before the recording bind only this once.
    pub(crate) fn note<'a, 'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n Arc<Node>>,
        uses: impl Iterator<Item = (Span<'a>, Access)>,
        inputs: &[Arc<Node>],
        action: Action,
    ) {
        let Some(position) = self.position() else { return };
        let Recorder { steps, numbers, hidden, waits_for_hidden, .. } = &mut self.0[position];
        *waits_for_hidden |= inputs.iter().any(|input| includes(hidden, input));
        let address = |node: &Arc<Node>| Arc::as_ptr(node).addr();
        let mut inputs: Vec<_> =
            inputs.iter().filter_map(|input| Some(numbers.get(&address(input))?.0)).collect();
        inputs.dedup();
        let (number, uses) = (steps.len(), uses.map(|(span, access)| (span.owned(), access)).collect());
        numbers.extend(nodes.into_iter().map(|node| (address(node), (number, node.clone()))));
        steps.push(Step { uses, inputs, number, action });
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

    /// Makes `call` with `context` and these spans. A recording takes it as one step, whatever it submits.
    pub(crate) fn call_as_one_step<C: Clone + Send + Sync + 'static, const N: usize>(
        self: &Arc<Self>,
        context: &C,
        uses: [(Span<'_>, Access); N],
        call: impl Fn(&C, [Span<'_>; N]) -> Result<Request> + Clone + Send + Sync + 'static,
    ) -> Result<Request> {
        let (paused, spans) = (self.order.lock().recorders.take(), uses.map(|(span, _)| span));
        let Some(mut recorder) = paused else { return call(context, spans) };
        let users = || {
            let (order, mut users) = (self.order.lock(), Vec::new());
            spans.iter().for_each(|span| {
                span.for_each_conflict(&order, Access::Update, |user| users.push(user.clone()))
            });
            users
        };
        let (mut known, outcome) = (users(), catch_unwind(AssertUnwindSafe(|| call(context, spans))));
        if let Ok(Ok(request)) = &outcome {
            known.extend(request.event().nodes().cloned());
        }
        recorder.hidden.extend(users().into_iter().filter(|user| !includes(&known, user)));
        self.order.lock().recorders.0.push(recorder);

        let (request, runtime, context) =
            (outcome.unwrap_or_else(|panic| resume_unwind(panic))?, self.clone(), context.clone());
        let (completion, owned) = (request.event(), uses.map(|(span, access)| (span.owned(), access)));
        let repeat = move || {
            runtime.call_as_one_step(
                &context,
                owned.each_ref().map(|(span, access)| (span.span(), *access)),
                call.clone(),
            )
        };
        self.order.lock().recorders.note(
            completion.nodes(),
            uses.into_iter(),
            &[],
            Action::Call(Box::new(repeat)),
        );
        Ok(request)
    }
}

/// Ends this thread's recording, even if its body panics.
struct InProgress<'a>(&'a Runtime);

impl InProgress<'_> {
    fn end(&self) -> Option<Recorder> {
        self.0.order.lock().recorders.take()
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) fn record(runtime: &Arc<Runtime>, body: impl FnOnce() -> Result<()>) -> Result<Recording> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let mut order = runtime.order.lock();
    ensure!(!order.recorders.is_recording(), "this thread is recording on this device already");
    let (steps, numbers, hidden, waits_for_hidden) = Default::default();
    let recorder = Recorder {
        author: author(),
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        steps,
        numbers,
        hidden,
        waits_for_hidden,
    };
    order.recorders.0.push(recorder);
    drop(order);

    let in_progress = InProgress(runtime);
    body()?;
    let Recorder { mut steps, waits_for_hidden, .. } = in_progress.end().expect("only this call ends it");
    if waits_for_hidden {
        return Err(Error::Unsupported(
            "a wait for a buffer to be idle after a send cannot be recorded".into(),
        ));
    }

    let awaited: HashSet<_> = steps.iter().flat_map(|step| step.inputs.clone()).collect();
    let is_idle = |step: &Step| {
        matches!(step.action, Action::Submit { operation: Operation::Nothing, .. })
            && step.inputs.is_empty()
            && step.uses.is_empty()
    };
    steps.retain(|step| !is_idle(step) || awaited.contains(&step.number));
    // So that a buffer and a part of it are seen to conflict. Under one lock, so that all steps see the same parts.
    let (order, mut wholes) = (runtime.order.lock(), Vec::new());
    for step in &mut steps {
        for (span, access) in std::mem::take(&mut step.uses) {
            span.span().for_each_part(&order, &mut |part| step.uses.push((part.owned(), access)));
            wholes.push(span);
        }
    }
    drop((order, wholes));
    let runs = if runtime.capabilities.graphs {
        merge::into_runs(runtime, &mut steps, &awaited)?
    } else {
        Vec::new()
    };
    Ok(Recording { steps, runs })
}

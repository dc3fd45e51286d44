//! Submission: finds what an operation must follow, and issues or holds it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use qcell::QCell;
use wakeline_ir::Program;

use super::timeline::RETIRE_INTERVAL;
use super::{
    Access, Backlog, Dependencies, Held, Kind, Mark, Node, Operation, Order, Overrun, Runtime, Span, Stage,
    Stamp, Status, Timeline,
};
use crate::backend::{Priority, QueueHandle, Scheduler};
use crate::recording::Action;
use crate::{Error, Result};

/// What a lane is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Work in order of submission: a held operation holds those behind it.
    Main,
    /// The same at high priority. Unless the backend is eager, the device's thread issues it.
    Side,
    /// Copies of messages that are bound to follow each other, in order and at high priority.
    Serial,
    /// Copies of unrelated messages, at high priority. Each is issued only when all that it follows is done, so none
    /// waits on the device with others behind it.
    Staging,
}

/// The submitting side of a [`Timeline`].
pub(crate) struct Lane {
    timeline: Arc<Timeline>,
    role: Role,
    tail: QCell<Tail>,
}

#[derive(Default)]
struct Tail {
    /// The latest operations, the oldest first.
    recent: VecDeque<Arc<Node>>,
    backlog: Backlog,
}

/// By the time that this many have followed it, an operation has usually been retired, and its node can be used again.
const RECENT: usize = RETIRE_INTERVAL as usize + 32;

impl Tail {
    /// Adds a node, which follows the last if the lane keeps its work `in_order`.
    #[inline(always)]
    fn extend(
        &mut self,
        timeline: &Arc<Timeline>,
        in_order: bool,
        after: &mut Dependencies,
    ) -> (Arc<Node>, Option<Overrun>) {
        let node = self.next_node(timeline);
        let overrun = self.backlog.note(&node);
        if let Some(last) = self.recent.back().filter(|_| in_order) {
            after.add(&node, last, false);
        }
        self.recent.push_back(node.clone());
        (node, overrun)
    }

    #[inline]
    fn next_node(&mut self, timeline: &Arc<Timeline>) -> Arc<Node> {
        if self.recent.len() >= RECENT
            && let Some(mut oldest) = self.recent.pop_front()
            && let Some(node) = Arc::get_mut(&mut oldest)
        {
            node.reset();
            return oldest;
        }
        Node::new(Kind::Other, Some(timeline.clone()))
    }
}

impl Lane {
    pub(crate) fn new(runtime: &Arc<Runtime>, role: Role, name: &str) -> Result<Arc<Self>> {
        runtime.check()?;
        let priority = if role == Role::Main { Priority::Normal } else { Priority::High };
        Ok(Self::on(Timeline::new(runtime, runtime.executor.create_queue(priority)?, None, name), role))
    }

    /// A lane on a queue that `owner` keeps alive.
    pub(crate) fn adopt(runtime: &Arc<Runtime>, queue: QueueHandle, owner: Box<dyn Send>) -> Arc<Self> {
        Self::on(Timeline::new(runtime, queue, Some(owner), "queue"), Role::Main)
    }

    fn on(timeline: Arc<Timeline>, role: Role) -> Arc<Self> {
        let lane = Arc::new(Self { tail: timeline.runtime.order_id.cell(Tail::default()), timeline, role });
        lane.runtime().lanes.add(&lane);
        lane
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.timeline.runtime
    }

    pub(crate) fn handle(&self) -> QueueHandle {
        self.timeline.handle
    }

    /// A word for the failed checks of one launch of `program` here.
    #[inline]
    pub(crate) fn status(&self, program: &Arc<Program>) -> Result<Arc<Status>> {
        self.timeline.status_words.take(self.runtime(), program)
    }

    pub(crate) fn rename(&self, name: &str) {
        *self.timeline.name.lock() = name.into();
    }

    pub(crate) fn set_speculative(&self) {
        self.timeline.is_speculative.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_speculative(&self) -> bool {
        self.timeline.is_speculative.load(Ordering::Relaxed)
    }

    /// The operation that was submitted last.
    pub(super) fn last(&self) -> Option<Arc<Node>> {
        self.runtime().order.lock().key.ro(&self.tail).recent.back().cloned()
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.runtime().order.lock().key.ro(&self.tail).recent.is_empty()
    }

    /// An operation between one and two marker intervals from the tail.
    pub(crate) fn checkpoint(&self) -> Option<Arc<Node>> {
        self.timeline.is_paced.store(true, Ordering::Relaxed);
        self.runtime().order.lock().key.ro(&self.tail).backlog.checkpoint()
    }

    /// Submits `operation`, which makes the given uses of memory and also takes `inputs` as inputs. An error
    /// means that nothing was submitted.
    #[inline(never)]
    pub(crate) fn submit<'a>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        inputs: &[Arc<Node>],
        mut mark: Mark,
        operation: &Operation<'_>,
    ) -> Result<Arc<Node>> {
        let (timeline, runtime) = (&self.timeline, self.runtime());
        runtime.check()?;
        uses.clone().try_for_each(|(span, _)| span.check_device(runtime))?;
        let mut after = Dependencies::default();
        let queue = (self.role != Role::Staging).then_some(timeline.id);

        let mut order = runtime.order.lock();
        let (node, overrun) = order.key.rw(&self.tail).extend(timeline, queue.is_some(), &mut after);
        if order.recorders.is_recording() && !matches!(operation, Operation::Stamp(_)) {
            self.record(&mut order, &node, uses.clone(), inputs, mark, operation);
        }
        for (span, access) in uses {
            if span.track(&mut order, access, &node, queue, &mut after) {
                mark = mark.max(Mark::AtOnce);
            }
        }
        drop(order);
        inputs.iter().for_each(|input| after.add(&node, input, true));

        if let Some(scheduler) = &runtime.scheduler {
            self.tell_story(scheduler, &node, &after, operation);
        }
        if let Operation::Native(native) = operation {
            node.keep(native.clone());
        }
        if queue.is_none() {
            // No tail stands for these when the lane is dropped.
            node.watch();
        }
        if after.is_empty() && self.role != Role::Side {
            timeline.issue(&node, &after, mark, operation);
        } else {
            self.issue_or_hold(&node, after, mark, operation);
        }
        self.after_submitting(overrun);
        Ok(node)
    }

    /// [`submit`](Self::submit) for a launch, which joins the node before it if it can.
    #[inline]
    pub(crate) fn launch<'a>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        launch: &Operation<'_>,
    ) -> Result<Arc<Node>> {
        match self.join_last(uses.clone(), launch) {
            Some(Ok(node)) => Ok(node),
            // It has done nothing, so it can take a later place: a node that poisons its outputs and spares the one before.
            Some(Err(error)) => self.submit(uses, &[], Mark::OnDemand, &Operation::Refused(error)),
            None => self.submit(uses, &[], Mark::OnDemand, launch),
        }
    }

    /// `None` if nothing was done.
    #[inline(always)]
    fn join_last<'a>(
        &self,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        launch: &Operation<'_>,
    ) -> Option<Result<Arc<Node>, Box<Error>>> {
        let (timeline, runtime) = (&self.timeline, self.runtime());
        // Stories and traces tell operations apart by their nodes.
        if self.role != Role::Main || runtime.scheduler.is_some() || runtime.tracer.is_filled() {
            return None;
        }
        let (end, mut order) = (timeline.open_end()?, runtime.order.lock());
        let is_private = |span: Span<'_>| span.is_of(runtime) && span.is_private_to(&order, timeline);
        if order.recorders.is_recording() || !uses.clone().all(|(span, _)| is_private(span)) {
            return None;
        }
        let tail = order.key.rw(&self.tail);
        let node = tail.recent.back().filter(|last| end.is(last))?.clone();
        let overrun = tail.backlog.note(&node);
        uses.for_each(|(span, access)| span.track_private(&mut order, access, &node));
        drop(order);
        let outcome = end.issue(launch);
        self.after_submitting(overrun);
        Some(outcome.map(|()| node))
    }

    /// The waits that a submission owes, to be made with no lock held.
    #[inline]
    pub(crate) fn after_submitting(&self, overrun: Option<Overrun>) {
        if let Some(overrun) = overrun {
            overrun.wait();
        }
        if let Some(scheduler) = &self.runtime().scheduler {
            scheduler.pause();
        }
    }

    /// Tracks work that the caller will issue, on a lane that has only such work. A recording takes it as `step`.
    pub(crate) fn hold<'a>(
        &self,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        step: impl FnOnce() -> Action,
        describe: impl FnOnce() -> String,
    ) -> Result<(Held, Option<Overrun>)> {
        let (timeline, runtime, mut after) = (&self.timeline, self.runtime(), Dependencies::default());
        runtime.check()?;
        let mut order = runtime.order.lock();
        let (node, overrun) = order.key.rw(&self.tail).extend(timeline, true, &mut after);
        if order.recorders.is_recording() {
            order.recorders.note([&node], uses.clone(), &[], step());
        }
        let mut is_shared = false;
        for (span, access) in uses {
            is_shared |= span.track(&mut order, access, &node, Some(timeline.id), &mut after);
        }
        drop(order);
        runtime
            .scheduler
            .as_ref()
            .inspect(|scheduler| scheduler.tell_story(&node, describe(), after.nodes()));
        Ok((Held { node, after, is_shared }, overrun))
    }

    #[cold]
    fn record<'a>(
        self: &Arc<Self>,
        order: &mut Order,
        node: &Arc<Node>,
        uses: impl Iterator<Item = (Span<'a>, Access)>,
        inputs: &[Arc<Node>],
        mark: Mark,
        operation: &Operation<'_>,
    ) {
        // An event is recorded as a point to wait for. Failures are left for the program's next event.
        let (lane, mark, operation) = (self.clone(), mark.min(Mark::AtOnce), operation.to_static());
        order.recorders.note([node], uses, inputs, Action::Submit { lane, mark, operation });
    }

    #[cold]
    fn tell_story(
        &self,
        scheduler: &Scheduler,
        node: &Arc<Node>,
        after: &Dependencies,
        operation: &Operation<'_>,
    ) {
        let name = operation.name(self.runtime()).map_or("a point".into(), |name| format!("`{name}`"));
        scheduler.tell_story(node, format!("{name} on {}", self.timeline.name.lock()), after.nodes());
    }

    fn issue_or_hold(&self, node: &Arc<Node>, after: Dependencies, mark: Mark, operation: &Operation<'_>) {
        let (timeline, runtime, role) = (&self.timeline, self.runtime(), self.role);
        let required = move |timeline: &Arc<Timeline>, earlier: &Node| match role {
            Role::Staging => Stage::Done,
            Role::Main | Role::Side | Role::Serial => timeline.requires(earlier),
        };
        let ready = after.nodes().all(|earlier| earlier.has_reached(required(timeline, earlier)));
        let background =
            runtime.capabilities.events && (role == Role::Side || (role == Role::Serial && !ready));
        if ready && !background {
            return timeline.issue(node, &after, mark, operation);
        }
        runtime.counts.held.add(usize::from(!ready));
        let (timeline, held, operation) = (timeline.clone(), node.clone(), operation.to_static());
        let task = async move {
            for earlier in after.nodes() {
                earlier.reached(required(&timeline, earlier)).await;
            }
            timeline.issue(&held, &after, mark, &operation);
        };
        runtime.issuer.run(background, task);
    }

    /// Whether no work on another queue would hold `uses`, none of `inputs` is poisoned, and this thread is not recording.
    pub(crate) fn has_clear_way<'a>(
        &self,
        uses: impl Iterator<Item = (Span<'a>, Access)>,
        inputs: impl Iterator<Item = Span<'a>>,
    ) -> bool {
        let (timeline, order) = (&self.timeline, self.runtime().order.lock());
        let mut is_clear = !order.recorders.is_recording();
        for (span, access) in uses {
            span.for_each_conflict(&order, access, |earlier| {
                is_clear &= earlier.is_on(timeline) || earlier.has_reached(timeline.requires(earlier));
            });
        }
        for span in inputs {
            span.for_each_conflict(&order, Access::Read, |writer| is_clear &= !writer.has_failed());
        }
        is_clear
    }

    /// Submits a point that follows `inputs`.
    pub(crate) fn point(self: &Arc<Self>, inputs: &[Arc<Node>], mark: Mark) -> Result<Arc<Node>> {
        self.submit(std::iter::empty(), inputs, mark, &Operation::Nothing)
    }

    /// Submits a reading of the device's clock, which is in the slot once the node is done.
    pub(crate) fn stamp(self: &Arc<Self>) -> Result<(Arc<OnceLock<Stamp>>, Arc<Node>)> {
        let slot = Arc::new(OnceLock::new());
        let node = self.submit(std::iter::empty(), &[], Mark::AtOnce, &Operation::Stamp(slot.clone()))?;
        Ok((slot, node))
    }

    /// Submits a copy between spans of the same size, one of them at least on the device.
    pub(crate) fn copy(self: &Arc<Self>, from: Span<'_>, to: Span<'_>) -> Result<Arc<Node>> {
        assert_eq!(from.bytes, to.bytes);
        let uses = [(from, Access::Read), (to, Access::Overwrite)];
        self.submit(
            uses.into_iter(),
            &[],
            Mark::AtOnce,
            &Operation::copy(from.place(), to.place(), from.bytes),
        )
    }
}

impl Drop for Lane {
    /// Nodes in flight and their timeline refer to each other until the nodes are retired.
    fn drop(&mut self) {
        if let Some(last) = self.tail.get_mut().recent.back() {
            self.timeline.runtime.lanes.add_orphan(last);
            last.watch();
        }
    }
}

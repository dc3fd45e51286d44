//! Submission: finds what an operation must follow, and issues or holds it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::timeline::MARKER_INTERVAL;
use super::{Access, Dependencies, Mark, Node, Runtime, Span, Stage, Timeline, Work};
use crate::Result;
use crate::backend::{Place, Priority, QueueHandle};

/// What a lane is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Work in order of submission: a held operation holds those behind it.
    Main,
    /// The same at high priority. Unless the backend is eager, the device's thread issues it.
    Side,
    /// Copies of messages that are bound to follow each other, in order and at high priority.
    Serial,
    /// Copies of unrelated messages, at high priority. Each is issued only when all that it follows is done, so none waits
    /// on the device with others behind it.
    Staging,
}

/// The submitting side of a [`Timeline`].
pub(crate) struct Lane {
    timeline: Arc<Timeline>,
    role: Role,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    last: Option<Arc<Node>>,
    submitted: u64,
    /// The last two operations that get a periodic marker, the older first.
    checkpoints: [Option<Arc<Node>>; 2],
}

impl Lane {
    pub(crate) fn new(runtime: &Arc<Runtime>, role: Role) -> Result<Self> {
        let priority = if role == Role::Main { Priority::Normal } else { Priority::High };
        Ok(Self { timeline: Timeline::new(runtime, priority)?, role, tail: Mutex::default() })
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.timeline.runtime
    }

    /// An operation between one and two marker intervals from the tail.
    pub(crate) fn checkpoint(&self) -> Option<Arc<Node>> {
        self.tail.lock().checkpoints[0].clone()
    }

    /// Submits `work`, which makes the given uses of memory and also takes `inputs` as inputs. An error
    /// means that nothing was submitted.
    pub(crate) fn submit<'a>(
        &self,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        inputs: &[Arc<Node>],
        mut mark: Mark,
        work: impl Work,
    ) -> Result<Arc<Node>> {
        let (timeline, runtime) = (&self.timeline, self.runtime());
        runtime.check()?;
        uses.clone().try_for_each(|(span, _)| span.check_device(runtime))?;

        let mut after = Dependencies::default();
        let node = self.append(&mut after);
        let queue = (self.role != Role::Staging).then_some(timeline.id);
        for (span, access) in uses {
            if span.track(access, &node, queue, &mut after) {
                mark = mark.max(Mark::AtOnce);
            }
        }
        inputs.iter().for_each(|input| after.add(&node, input, true));

        let role = self.role;
        let required = move |timeline: &Arc<Timeline>, earlier: &Node| match role {
            Role::Staging => Stage::Done,
            Role::Main | Role::Side | Role::Serial => timeline.requires(earlier),
        };
        let ready = after.nodes().all(|earlier| earlier.has_reached(required(timeline, earlier)));
        let background =
            runtime.capabilities.events && (role == Role::Side || (role == Role::Serial && !ready));
        if ready && !background {
            timeline.issue(&node, &after, mark, work);
            return Ok(node);
        }
        runtime.counts.held.add(usize::from(!ready));
        let (timeline, held) = (timeline.clone(), node.clone());
        let task = async move {
            for earlier in after.nodes() {
                earlier.reached(required(&timeline, earlier)).await;
            }
            timeline.issue(&held, &after, mark, work);
        };
        runtime.issuer.run(node.ticket, background, task);
        Ok(node)
    }

    /// Makes the next node, and has it follow the one before if the lane is ordered.
    fn append(&self, after: &mut Dependencies) -> Arc<Node> {
        let mut tail = self.tail.lock();
        let node = Node::new(self.runtime().ticket(), Some(self.timeline.clone()));
        if self.role == Role::Staging {
            // No tail stands for these when the lane is dropped.
            node.watch();
            return node;
        }
        if let Some(last) = tail.last.replace(node.clone()) {
            after.add(&node, &last, false);
        }
        tail.submitted += 1;
        if tail.submitted.is_multiple_of(MARKER_INTERVAL) {
            tail.checkpoints = [tail.checkpoints[1].take(), Some(node.clone())];
        }
        node
    }

    /// Submits a point that fails with the first failure since the last such point.
    pub(crate) fn report(&self) -> Result<Arc<Node>> {
        self.submit(std::iter::empty(), &[], Mark::Report, |_: &Runtime, _| Ok(()))
    }

    /// Submits a copy between spans of the same size, one of them at least on the device.
    pub(crate) fn copy(&self, from: Span<'_>, to: Span<'_>) -> Result<Arc<Node>> {
        assert_eq!(from.bytes, to.bytes);
        let uses = [(from, Access::Read), (to, Access::Overwrite)];
        // SAFETY: both spans are tracked, so they outlive the copy, and nothing that conflicts overlaps it.
        unsafe { self.copy_places(&uses, from.place(), to.place(), from.bytes) }
    }

    /// Submits a copy that may involve untracked host memory.
    ///
    /// # Safety
    ///
    /// The places are disjoint and hold `bytes` each. Each is one of `uses`, or else is valid and reserved for
    /// this copy until the returned node is done.
    pub(crate) unsafe fn copy_places(
        &self,
        uses: &[(Span<'_>, Access)],
        from: Place,
        to: Place,
        bytes: usize,
    ) -> Result<Arc<Node>> {
        let work = move |runtime: &Runtime, queue: QueueHandle| {
            if bytes == 0 {
                return Ok(());
            }
            let counts = &runtime.counts;
            counts.copies.add(1);
            match (from, to) {
                (Place::Host(_), _) => counts.bytes_uploaded.add(bytes),
                (_, Place::Host(_)) => counts.bytes_downloaded.add(bytes),
                _ => {}
            }
            // SAFETY: the timeline keeps the queue alive, and the caller vouches for the places.
            unsafe { runtime.executor.copy(queue, from, to, bytes) }
        };
        self.submit(uses.iter().copied(), &[], Mark::AtOnce, work)
    }
}

impl Drop for Lane {
    /// Nodes in flight and their timeline refer to each other until the nodes are retired.
    fn drop(&mut self) {
        if let Some(last) = &self.tail.get_mut().last {
            last.watch();
        }
    }
}

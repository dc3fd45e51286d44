//! One piece of work, as those who wait for it see it.
//!
//! Failed work passes through the same [`Stage`]s as other work, in the same order among its neighbours, so "done"
//! always means that all earlier conflicting work is done too. An error is set before the node is issued, except for
//! a device fault, which fails all later work anyway, and for a node that is [unchecked](super::pending_checks).

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use super::description::Description;
use super::signal::Signal;
use super::{Failure, Stage, Timeline};
use crate::Result;
use crate::host::engine;

/// What a node stands for, where that matters to others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WorkKind {
    /// If it fails, its transport may go on reading its memory.
    Send,
    /// If it fails, its transport may go on writing its memory.
    Receive,
    /// If it fails, a peer may go on writing those of its buffers that peers have mapped.
    Joint,
    /// A send that reads its buffer until the peer takes it. It counts as *issued* once somebody is [waiting](Node::wanted) for its end.
    Loan,
    /// Only the program can finish it.
    Gate,
    Other,
}

pub(crate) struct Node {
    pub(crate) kind: WorkKind,
    /// Where it runs. Messages, host work and gates have none.
    pub(super) timeline: Option<Arc<Timeline>>,
    /// Its place on the timeline. Like `error`, it is published by the change of stage.
    sequence: AtomicU64,
    signal: Signal,
    /// The program's own futures that have left a waker here. It orders nothing.
    awaiters: AtomicU32,
    error: OnceLock<Box<Failure>>,
    /// Cleared with `Release` after any late error is set, for the `Acquire` in `is_unchecked`.
    unchecked: AtomicBool,
    pub(super) description: OnceLock<Box<Description>>,
}

impl Node {
    #[inline]
    pub(super) fn new(kind: WorkKind, timeline: Option<Arc<Timeline>>) -> Arc<Self> {
        Arc::new(Self {
            kind,
            timeline,
            sequence: AtomicU64::new(0),
            signal: Signal::default(),
            awaiters: AtomicU32::new(0),
            error: OnceLock::new(),
            unchecked: AtomicBool::new(false),
            description: OnceLock::new(),
        })
    }

    /// Makes it stand for new work on the same timeline.
    #[inline]
    pub(super) fn reset(&mut self, kind: WorkKind) {
        self.kind = kind;
        (self.signal, self.error, self.unchecked, self.description) = Default::default();
    }

    /// A node on no timeline, which its maker must [`finish`](Self::finish).
    pub(crate) fn external(kind: WorkKind) -> Arc<Self> {
        Self::new(kind, None)
    }

    /// A node that is done.
    pub(crate) fn finished() -> Arc<Self> {
        let node = Self::external(WorkKind::Other);
        node.finish(Ok(()));
        node
    }

    #[inline]
    pub(crate) fn has_reached(&self, stage: Stage) -> bool {
        let own = self.signal.stage();
        // Two threads may finish a timeline's nodes at once. Its count keeps what they report in order.
        let passed = || self.timeline.as_ref().is_some_and(|timeline| timeline.has_passed(self.sequence()));
        own >= stage || (own == Stage::Issued && passed())
    }

    #[inline]
    pub(super) fn sequence(&self) -> u64 {
        self.sequence.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, timeline))
    }

    pub(crate) fn outcome(&self) -> Result<()> {
        self.error.get().map_or(Ok(()), |error| Err(error.error().clone()))
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.error.get().map(Box::as_ref)
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.error.get().is_some()
    }

    #[inline]
    pub(super) fn is_unchecked(&self) -> bool {
        self.unchecked.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn set_unchecked(&self, is_unchecked: bool) {
        self.unchecked.store(is_unchecked, Ordering::Release);
    }

    /// Whether it has failed, or is issued and still may. The flag is read first, since it is cleared after a late failure is set.
    #[inline]
    pub(super) fn may_be_poison(&self) -> bool {
        self.is_unchecked() || self.has_failed()
    }

    /// Fails it while it is unchecked.
    pub(super) fn fail_late(&self, failure: Box<Failure>) {
        self.error.get_or_init(|| failure);
    }

    /// Whether it is on a backend's queue, where only a fault can still fail it.
    #[inline]
    pub(super) fn is_issued_and_sound(&self) -> bool {
        self.timeline.is_some() && self.signal.stage() >= Stage::Issued && !self.may_be_poison()
    }

    pub(super) fn is_failed_send(&self) -> bool {
        self.kind == WorkKind::Send && self.has_failed()
    }

    pub(super) fn has_awaiters(&self) -> bool {
        self.awaiters.load(Ordering::Relaxed) > 0
    }

    /// Notes the node's place and outcome, before other threads can find it on its timeline.
    #[inline]
    pub(super) fn place(&self, sequence: u64, outcome: Result<(), Box<Failure>>) {
        self.sequence.store(sequence, Ordering::Relaxed);
        if let Err(error) = outcome {
            self.error.get_or_init(|| error);
        }
    }

    #[inline]
    pub(crate) fn mark_issued(&self) {
        let Some((watched, woken)) = self.signal.issue() else { return };
        if let Some(timeline) = self.timeline.as_ref().filter(|_| watched) {
            timeline.watch(self.sequence());
        }
        woken.into_iter().for_each(engine::wake);
    }

    pub(crate) fn finish(&self, outcome: Result<()>) {
        self.finish_like(&outcome.map_err(Into::into));
    }

    #[inline]
    pub(crate) fn finish_like(&self, outcome: &Result<(), Box<Failure>>) {
        if let Err(error) = outcome {
            self.error.get_or_init(|| error.clone());
        }
        self.signal.finish(|retained| self.release(retained), engine::wake);
    }

    /// Keeps `value` alive until the node is done, and sees to it that this is noticed.
    pub(crate) fn retain(self: &Arc<Self>, value: impl Send + 'static) {
        if self.has_reached(Stage::Done) {
            return self.release(value);
        }
        if self.keep(value) {
            self.note_holds_memory();
            // Nobody waits for a buffer that has been dropped.
            if self.kind != WorkKind::Loan {
                self.watch();
            }
        }
    }

    /// Tells the pool that some memory comes back no sooner than it is done.
    pub(crate) fn note_holds_memory(self: &Arc<Self>) {
        if let Some(timeline) = &self.timeline {
            timeline.runtime.note_draining(self);
        }
    }

    /// Keeps `value` alive until the node is seen to be done. Returns whether that is still to come.
    pub(crate) fn keep(&self, value: impl Send + 'static) -> bool {
        self.signal.retain(Box::new(value)).map(|value| self.release(value)).is_none()
    }

    /// After a fault, nothing proves that the device has let go of the memory.
    fn release<T>(&self, value: T) {
        if self.has_failed() && self.timeline.as_ref().is_some_and(|line| line.runtime.check().is_err()) {
            std::mem::forget(value);
        }
    }

    /// Makes sure that the node gets done even if nobody asks about it again.
    pub(crate) fn watch(&self) {
        match &self.timeline {
            Some(timeline) if self.signal.watch() => timeline.watch(self.sequence()),
            None if self.kind == WorkKind::Loan => self.mark_issued(),
            _ => {}
        }
    }

    /// For a [loan](WorkKind::Loan): resolves when somebody waits for its end, or asks about that.
    pub(crate) fn wanted(self: &Arc<Self>) -> Reached {
        self.reached(Stage::Issued)
    }

    /// Asks the backend, without blocking, and says whether the node is done.
    pub(crate) fn test(&self) -> bool {
        if let Some(timeline) = self.running_on() {
            timeline.request_marker(self.sequence());
            timeline.advance();
        } else if self.kind == WorkKind::Loan {
            self.watch();
        }
        self.has_reached(Stage::Done)
    }

    /// If a backend has it, blocks until it is finished. That needs nothing from anyone else.
    pub(super) fn settle(&self) {
        while let Some(timeline) = self.timeline.as_ref().filter(|_| self.signal.stage() == Stage::Issued) {
            // Asking for the marker could leave it to the device's thread, which may be this one.
            timeline.marker_for(self.sequence());
            timeline.advance();
            if !self.let_others_run() {
                std::thread::yield_now();
            }
        }
    }

    /// Whether a backend is working on it now.
    pub(crate) fn is_running(&self) -> bool {
        self.running_on().is_some()
    }

    fn running_on(&self) -> Option<&Arc<Timeline>> {
        self.timeline.as_ref().filter(|_| self.has_reached(Stage::Issued) && !self.has_reached(Stage::Done))
    }

    /// A future that resolves when the node has reached `stage`, failed or not.
    pub(crate) fn reached(self: &Arc<Self>, stage: Stage) -> Reached {
        Reached { node: self.clone(), stage, key: None, is_programs: false }
    }
}

/// See [`Node::reached`]. It keeps only its latest waker, and takes that back when dropped.
pub(crate) struct Reached {
    node: Arc<Node>,
    stage: Stage,
    key: Option<u64>,
    /// It belongs to the program, and not to one of the runtime's tasks.
    is_programs: bool,
}

impl Reached {
    /// The program's own wait for the end of `node`.
    #[inline]
    pub(crate) fn end_of(node: Arc<Node>) -> Self {
        Self { node, stage: Stage::Done, key: None, is_programs: true }
    }

    #[inline]
    fn forget_waker(&mut self) -> Option<u64> {
        let key = self.key.take()?;
        self.node.awaiters.fetch_sub(self.is_programs.into(), Ordering::Relaxed);
        Some(key)
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.node
    }
}

impl Future for Reached {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let Self { node, stage, key, is_programs } = this;
        let is_first = key.is_none();
        if node.has_reached(*stage) || node.signal.register(key, *stage, cx.waker().clone()).0 {
            this.forget_waker();
            return Poll::Ready(());
        }
        node.awaiters.fetch_add((is_first && *is_programs).into(), Ordering::Relaxed);
        if *stage == Stage::Done {
            node.watch();
        }
        Poll::Pending
    }
}

impl Drop for Reached {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.forget_waker() {
            self.node.signal.unregister(key);
        }
    }
}

//! One piece of work, as those who wait for it see it.
//!
//! A node goes from *held* to *issued* to *done*, and never back. Failed work passes through the same stages, in
//! the same order among its neighbours, so "done" always means that all earlier conflicting work is done too. An
//! error is set before the node is issued, except for a device fault, which fails all later work anyway.

use std::pin::Pin;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::{Timeline, engine};
use crate::{Error, Result};

/// How far a [`Node`] has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    /// It waits in the core.
    Held,
    /// The backend or the transport has it.
    Issued,
    /// It has ended, and touches no memory any more.
    Done,
}

pub(crate) struct Node {
    /// Its place in its device's order of submission.
    pub(crate) ticket: u64,
    /// Where it runs. Messages, host work and gates have none.
    pub(super) timeline: Option<Arc<Timeline>>,
    /// Its place on the timeline, once issued.
    sequence: AtomicU64,
    /// Stored with `Release` under the lock of `waiting`. The `Acquire` in `has_reached` pairs with it, and makes
    /// `sequence`, `error` and the work's writes visible.
    stage: AtomicU8,
    error: OnceLock<Error>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// Wakers, each with its owner's key and the stage that it waits for.
    wakers: Vec<(u64, Stage, Waker)>,
    keys_made: u64,
    /// What must live until the node is done.
    retained: Vec<Box<dyn Send>>,
    /// Its timeline must be polled as soon as it is issued.
    watched: bool,
}

impl Node {
    pub(super) fn new(ticket: u64, timeline: Option<Arc<Timeline>>) -> Arc<Self> {
        Arc::new(Self {
            ticket,
            timeline,
            sequence: AtomicU64::new(0),
            stage: AtomicU8::new(Stage::Held as u8),
            error: OnceLock::new(),
            waiting: Mutex::default(),
        })
    }

    /// A node on no timeline, which its maker must [`finish`](Self::finish).
    pub(crate) fn external(ticket: u64) -> Arc<Self> {
        Self::new(ticket, None)
    }

    pub(crate) fn has_reached(&self, stage: Stage) -> bool {
        let own = self.stage.load(Ordering::Acquire);
        // Two threads may finish a timeline's nodes at once. Its count keeps what they report in order.
        let passed = || self.timeline.as_ref().is_some_and(|timeline| timeline.has_passed(self.sequence()));
        own >= stage as u8 || (own == Stage::Issued as u8 && passed())
    }

    pub(super) fn sequence(&self) -> u64 {
        self.sequence.load(Ordering::Relaxed)
    }

    pub(super) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, timeline))
    }

    pub(crate) fn outcome(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.error.get().is_some()
    }

    /// Notes the node's place and outcome, before other threads can find it on its timeline.
    pub(super) fn place(&self, sequence: u64, outcome: Result<()>) {
        self.sequence.store(sequence, Ordering::Relaxed);
        self.set_outcome(outcome);
    }

    fn set_outcome(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error.get_or_init(|| error);
        }
    }

    pub(crate) fn mark_issued(&self) {
        let mut waiting = self.waiting.lock();
        self.stage.fetch_max(Stage::Issued as u8, Ordering::Release);
        let watched = waiting.watched;
        let woken: Vec<_> = waiting.wakers.extract_if(.., |(_, stage, _)| *stage == Stage::Issued).collect();
        drop(waiting);
        if let Some(timeline) = self.timeline.as_ref().filter(|_| watched) {
            timeline.watch(self.sequence());
        }
        woken.into_iter().for_each(|(_, _, waker)| engine::wake(waker));
    }

    pub(crate) fn finish(&self, outcome: Result<()>) {
        self.set_outcome(outcome);
        // Before the stage changes, so that whoever sees it finds the memory back in its pool.
        let retained = std::mem::take(&mut self.waiting.lock().retained);
        self.release(retained);
        let mut waiting = self.waiting.lock();
        self.stage.store(Stage::Done as u8, Ordering::Release);
        let (woken, retained) = (std::mem::take(&mut waiting.wakers), std::mem::take(&mut waiting.retained));
        drop(waiting);
        self.release(retained);
        woken.into_iter().for_each(|(_, _, waker)| engine::wake(waker));
    }

    /// Keeps `value` alive until the node is done.
    pub(crate) fn retain(self: &Arc<Self>, value: impl Send + 'static) {
        let mut waiting = self.waiting.lock();
        if self.has_reached(Stage::Done) {
            drop(waiting);
            return self.release(value);
        }
        waiting.retained.push(Box::new(value));
        drop(waiting);
        if let Some(timeline) = &self.timeline {
            timeline.runtime.note_draining(self);
        }
        self.watch();
    }

    /// After a fault, nothing proves that the device has let go of the memory.
    fn release<T>(&self, value: T) {
        if self.has_failed() && self.timeline.as_ref().is_some_and(|line| line.runtime.check().is_err()) {
            std::mem::forget(value);
        }
    }

    /// Makes sure that the node gets done even if nobody asks about it again.
    pub(crate) fn watch(&self) {
        let Some(timeline) = &self.timeline else { return };
        let mut waiting = self.waiting.lock();
        let was_watched = std::mem::replace(&mut waiting.watched, true);
        let issued = self.stage.load(Ordering::Acquire) == Stage::Issued as u8;
        drop(waiting);
        if issued && !was_watched {
            timeline.watch(self.sequence());
        }
    }

    /// Asks the backend, without blocking, and says whether the node is done.
    pub(crate) fn test(&self) -> bool {
        if let Some(timeline) = self.running_on() {
            timeline.request_marker(self.sequence());
            timeline.advance();
        }
        self.has_reached(Stage::Done)
    }

    /// If a backend has it, blocks until it is finished. That needs nothing from anyone else.
    pub(super) fn settle(&self) {
        while self.timeline.is_some() && self.stage.load(Ordering::Acquire) == Stage::Issued as u8 {
            self.test();
            std::thread::yield_now();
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
        Reached::new(self.clone(), stage)
    }
}

/// See [`Node::reached`]. It keeps only its latest waker, and takes that back when dropped.
pub(crate) struct Reached {
    node: Arc<Node>,
    stage: Stage,
    key: Option<u64>,
}

impl Reached {
    pub(crate) fn new(node: Arc<Node>, stage: Stage) -> Self {
        Self { node, stage, key: None }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.node
    }

    fn take_waker(&self, waiting: &mut Waiting) -> Option<Waker> {
        let own = self.key?;
        let position = waiting.wakers.iter().position(|(key, ..)| *key == own)?;
        Some(waiting.wakers.swap_remove(position).2)
    }
}

impl Future for Reached {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        if this.node.has_reached(this.stage) {
            this.key = None;
            return Poll::Ready(());
        }
        // Wakers are cloned and dropped outside the lock, since both run foreign code.
        let waker = cx.waker().clone();
        let mut waiting = this.node.waiting.lock();
        if this.node.has_reached(this.stage) {
            drop(waiting);
            return Poll::Ready(());
        }
        let replaced = this.take_waker(&mut waiting);
        waiting.keys_made += 1;
        let key = *this.key.insert(waiting.keys_made);
        waiting.wakers.push((key, this.stage, waker));
        drop(waiting);
        drop(replaced);
        if this.stage == Stage::Done {
            this.node.watch();
        }
        Poll::Pending
    }
}

impl Drop for Reached {
    fn drop(&mut self) {
        if self.key.is_some() {
            let waker = self.take_waker(&mut self.node.waiting.lock());
            drop(waker);
        }
    }
}

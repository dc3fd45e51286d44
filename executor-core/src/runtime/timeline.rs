//! One queue of the backend, and the work in flight on it.
//!
//! Issued work is numbered from 1. A *marker* is a backend event that covers all work up to some number. Drivers
//! record only at a queue's tail, so work that others are likely to wait for gets a marker at once, and other
//! work gets one when somebody asks.
//!
//! So launches between two markers end together for all that anyone can see. One that follows nothing on other queues
//! can [join](Timeline::open_end) the node before it, which saves most of the cost of tracking.
//!
//! `driver` is held across calls that may block, so `poll` and the engine never wait for it. `flight` is held only
//! for bookkeeping. `driver` is taken before `flight` and the device's order, and no thread holds the locks of two timelines.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::doubts::{Doubts, Grounds};
use super::engine::{self, Progress, Source};
use super::signal::Demand;
use super::status::StatusWords;
use super::{Dependencies, Failure, Node, Operation, Runtime, Scope, Stage, Stamp};
use crate::backend::{Event, QueueHandle};
use crate::error::catch_panic;
use crate::{Error, Result};

/// Every this many operations, the issuing thread records a marker and retires what has ended. Each of those costs a
/// driver about as much as a launch.
pub(super) const RETIRE_INTERVAL: u64 = 128;
/// A queue that is paced by [`Queue::ready`](crate::Queue::ready) gets a marker this often.
pub(super) const MARKER_INTERVAL: u64 = 32;
/// With more than this in flight, a driver's queue may be full, and recording would block.
const SHALLOW: u64 = 256;
/// How many other timelines a timeline remembers having waited for.
const REMEMBERED_WAITS: usize = 8;

/// The last number that an event covers, and the event.
type Marker = (u64, Arc<dyn Event>);

/// When an operation gets its marker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    OnDemand,
    AtOnce,
    /// At once, and the operation fails with the first failure here since the last such.
    Report,
}

pub(crate) struct Timeline {
    /// Unique on its device.
    pub(super) id: u64,
    pub(super) handle: QueueHandle,
    /// What keeps the queue alive, if it is adopted.
    owner: Mutex<Option<Box<dyn Send>>>,
    /// For traces and reports.
    pub(super) name: Mutex<String>,
    /// It orders nothing.
    pub(super) is_paced: AtomicBool,
    /// See [`Queue::speculative`](crate::Queue::speculative). It orders nothing.
    pub(super) is_speculative: AtomicBool,
    pub(super) status_words: Arc<StatusWords>,
    pub(super) doubts: Doubts,
    driver: Mutex<Driver>,
    flight: Mutex<Flight>,
    /// All work up to this number has ended. Its `Release` in `retire` pairs with the `Acquire` in `has_passed`.
    passed: AtomicU64,
    /// Declared last, so that the markers go before their executor can.
    pub(super) runtime: Arc<Runtime>,
}

#[derive(Default)]
pub(super) struct Driver {
    /// The number of the last operation, even if that has joined a node.
    count: u64,
    /// The number of the last node, while that is sound and has no marker.
    open: Option<u64>,
}

/// A timeline whose last node can stand for one more launch. No marker is recorded while this lives.
pub(super) struct OpenEnd<'a> {
    timeline: &'a Timeline,
    driver: MutexGuard<'a, Driver>,
}

impl OpenEnd<'_> {
    #[inline]
    pub(super) fn is(&self, node: &Node) -> bool {
        self.driver.open == Some(node.sequence()) && node.is_issued_and_sound()
    }

    /// Hands `launch` to the backend as a part of that node, unless it is refused.
    #[inline]
    pub(super) fn issue(mut self, launch: &Operation<'_>) -> Result<(), Box<Error>> {
        self.driver.count += 1;
        self.timeline.attempt(|| launch.issue(&self.timeline.runtime, self.timeline.handle))
    }
}

#[derive(Default)]
struct Flight {
    nodes: VecDeque<Arc<Node>>,
    markers: VecDeque<Marker>,
    /// The number of the last node.
    issued: u64,
    recorded: u64,
    demand: Demand,
    marker_deferred: bool,
    /// Other timelines' ids, and the latest number of each that this one has waited for.
    waited: VecDeque<(u64, u64)>,
    /// The first failure since the last [`Mark::Report`], which stands for the later ones too.
    failure: Option<Box<Failure>>,
}

impl Timeline {
    pub(super) fn new(
        runtime: &Arc<Runtime>,
        handle: QueueHandle,
        owner: Option<Box<dyn Send>>,
        name: &str,
    ) -> Arc<Self> {
        let id = runtime.queues.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            handle,
            owner: Mutex::new(owner),
            name: Mutex::new(format!("{name} {id}")),
            is_paced: AtomicBool::new(false),
            is_speculative: AtomicBool::new(false),
            status_words: Arc::default(),
            doubts: Doubts::default(),
            driver: Mutex::default(),
            flight: Mutex::default(),
            passed: AtomicU64::new(0),
            runtime: runtime.clone(),
        })
    }

    #[inline]
    pub(super) fn has_passed(&self, sequence: u64) -> bool {
        self.passed.load(Ordering::Acquire) >= sequence
    }

    pub(super) fn operations_passed(&self) -> u64 {
        self.passed.load(Ordering::Relaxed)
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.flight.lock().nodes.is_empty()
    }

    /// How far `node` must have come before work that follows it can be issued here.
    pub(super) fn requires(self: &Arc<Self>, node: &Node) -> Stage {
        let same_device = node.timeline.as_ref().is_some_and(|t| Arc::ptr_eq(&t.runtime, &self.runtime));
        let backend_waits = node.is_on(self) || (same_device && self.runtime.capabilities.queue_waits);
        if backend_waits { Stage::Issued } else { Stage::Done }
    }

    /// `None` if the next operation needs a node of its own, as it does when a marker may be due.
    #[inline]
    pub(super) fn open_end(&self) -> Option<OpenEnd<'_>> {
        let driver = self.driver.try_lock()?;
        let is_open = driver.open.is_some() && !(driver.count + 1).is_multiple_of(MARKER_INTERVAL);
        is_open.then_some(OpenEnd { timeline: self, driver })
    }

    /// Hands `operation` to the backend, behind `after`, whose nodes have come as far as [`Self::requires`] says. If
    /// an input is poisoned, the work is left out but the node still takes its place.
    pub(super) fn issue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        after: &Dependencies,
        mark: Mark,
        operation: &Operation<'_>,
    ) {
        self.issue_with(node, after, mark, operation, Grounds::default());
    }

    /// The same for work that may have `grounds` for doubt besides those in `after` and `operation`.
    pub(super) fn issue_with(
        self: &Arc<Self>,
        node: &Arc<Node>,
        after: &Dependencies,
        mark: Mark,
        operation: &Operation<'_>,
        mut grounds: Grounds,
    ) {
        let runtime = &*self.runtime;
        let mut driver;
        // Most work follows only issued work on its own queue, and is not traced.
        let mut outcome = if after.is_empty() && !runtime.tracer.is_filled() {
            driver = self.driver.lock();
            self.attempt(|| operation.issue(runtime, self.handle))
                .map_err(|error| self.fail(operation, &error))
        } else {
            let outcome;
            (driver, outcome) = self.issue_in_full(node, after, operation);
            outcome
        };

        if outcome.is_ok() {
            grounds.statuses.extend(operation.statuses().iter().cloned());
            grounds.inputs.extend(after.doubtful_inputs());
        }
        driver.count += 1;
        let (sequence, mut flight) = (driver.count, self.flight.lock());
        (flight.issued, driver.open) = (sequence, outcome.is_ok().then_some(sequence));
        if mark == Mark::Report {
            outcome = flight.failure.take().map_or(outcome, Err);
        } else if let Err(failure) = &outcome {
            flight.failure.get_or_insert_with(|| failure.clone()).absorb(failure);
        }
        self.doubts.place(node, sequence, outcome, grounds, mark == Mark::Report);
        flight.nodes.push_back(node.clone());
        drop(flight);

        let is_eager = !runtime.capabilities.events;
        let retire = is_eager || sequence.is_multiple_of(RETIRE_INTERVAL);
        let is_checkpoint = sequence.is_multiple_of(MARKER_INTERVAL) && self.is_paced.load(Ordering::Relaxed);
        if mark != Mark::OnDemand || retire || is_checkpoint {
            self.record(&mut driver);
        }
        drop(driver);
        if retire {
            self.advance();
        }
        node.mark_issued();
    }

    /// Takes the driver, and issues the operation behind its waits and between the stamps of a trace.
    #[inline(never)]
    fn issue_in_full(
        self: &Arc<Self>,
        node: &Arc<Node>,
        after: &Dependencies,
        operation: &Operation<'_>,
    ) -> (MutexGuard<'_, Driver>, Result<(), Box<Failure>>) {
        let runtime = &*self.runtime;
        let traced =
            runtime.tracer.get().and_then(|tracer| Some((tracer.begin(operation.name(runtime)?), tracer)));

        let driver = self.wait_for(after);
        if let Err(failure) = runtime.health().and_then(|()| after.inputs()) {
            return (driver, Err(failure));
        }
        let outcome = self.attempt(|| {
            let Some((begun, tracer)) = traced else { return operation.issue(runtime, self.handle) };
            // SAFETY: the queue lives as long as `self`, and we hold the driver.
            let stamp = || unsafe { Stamp::take(runtime, self.handle) };
            let start = stamp();
            operation.issue(runtime, self.handle)?;
            let (end, queue) = (stamp(), (self.id, self.name.lock().clone()));
            tracer.add_work(begun, queue, operation.bytes(), node, (start, end));
            Ok(())
        });
        (driver, outcome.map_err(|error| self.fail(operation, &error)))
    }

    /// The failure of an operation whose own attempt gave `error`.
    #[cold]
    fn fail(&self, operation: &Operation<'_>, error: &Error) -> Box<Failure> {
        if let Err(fault) = self.runtime.health() {
            return fault;
        }
        self.note_failure(error.clone(), operation.named_error(&self.runtime, error))
    }

    /// A failure that ends the device's jobs with `if_unseen` unless the program sees it, or this queue is speculative.
    #[cold]
    pub(super) fn note_failure(&self, error: Error, if_unseen: Error) -> Box<Failure> {
        if self.is_speculative.load(Ordering::Relaxed) {
            return error.into();
        }
        Failure::noted(error, if_unseen, &Scope::of_device(&self.runtime))
    }

    /// Takes the driver, and makes the backend's queue wait for the unfinished work of other queues in `after`.
    pub(super) fn wait_for(self: &Arc<Self>, after: &Dependencies) -> MutexGuard<'_, Driver> {
        let (runtime, waits) = (&*self.runtime, self.markers_to_wait_for(after));
        let driver = self.driver.lock();
        for (other, (sequence, marker)) in waits {
            // SAFETY: the queue lives as long as `self`, and the marker is from a timeline of the same executor.
            if self.call(|| unsafe { runtime.executor.wait(self.handle, &*marker) }).is_some() {
                runtime.counts.queue_waits.add(1);
                self.flight.lock().note_wait(other, sequence);
            }
        }
        driver
    }

    /// Makes backend calls whose failure is their operation's alone, unless it is a fault.
    #[inline]
    fn attempt(&self, calls: impl FnOnce() -> Result<()>) -> Result<(), Box<Error>> {
        self.runtime.check()?;
        let error = match catch_panic(|| calls().map_err(Box::new)) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(panic) => Box::new(backend_panic(&panic)),
        };
        if let Error::DeviceFault(_) = *error {
            self.runtime.set_fault((*error).clone());
        }
        Err(error)
    }

    /// For each other timeline with unfinished work in `after`: its id, and the marker for that work.
    fn markers_to_wait_for(self: &Arc<Self>, after: &Dependencies) -> SmallVec<[(u64, Marker); 2]> {
        let mut waits = SmallVec::<[(u64, Marker); 2]>::new();
        for node in after.nodes().filter(|node| !node.is_on(self) && !node.has_reached(Stage::Done)) {
            let other = node.timeline.as_ref().expect("work on no timeline is awaited until it is done");
            let covers = |id: u64, sequence: u64| id == other.id && sequence >= node.sequence();
            if waits.iter().any(|(id, (sequence, _))| covers(*id, *sequence))
                || self.flight.lock().waited.iter().any(|&(id, sequence)| covers(id, sequence))
            {
                continue;
            }
            waits.extend(other.marker_for(node.sequence()).map(|marker| (other.id, marker)));
        }
        waits
    }

    /// The first marker that covers `sequence`, recorded now if need be. `None` if that work has ended or the
    /// device has faulted.
    fn marker_for(&self, sequence: u64) -> Option<Marker> {
        if self.flight.lock().recorded < sequence {
            self.record(&mut self.driver.lock());
        }
        let flight = self.flight.lock();
        let first = flight.markers.partition_point(|(covered, _)| *covered < sequence);
        flight.markers.get(first).filter(|_| !self.has_passed(sequence)).cloned()
    }

    /// Records a marker for all that is issued, unless there is one.
    fn record(&self, driver: &mut Driver) {
        driver.open = None;
        let flight = self.flight.lock();
        let sequence = flight.issued;
        if flight.recorded == sequence {
            return;
        }
        drop(flight);
        if self.doubts.has_had_any() {
            self.call(|| self.status_words.copy_back(&*self.runtime.executor, self.handle));
        }
        // SAFETY: the queue lives as long as `self`.
        let Some(event) = self.call(|| unsafe { self.runtime.executor.record_event(self.handle) }) else {
            return;
        };
        self.runtime.counts.events_recorded.add(1);
        let mut flight = self.flight.lock();
        flight.recorded = sequence;
        flight.markers.push_back((sequence, event.into()));
    }

    /// Makes a backend call on which the ordering depends, so that its failure is a fault.
    fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Option<T> {
        self.runtime.check().ok()?;
        let result = catch_panic(call).unwrap_or_else(|panic| Err(backend_panic(&panic)));
        result.map_err(|error| self.runtime.set_fault(error)).ok()
    }

    /// Makes sure, without blocking, that a marker will cover `sequence`.
    pub(super) fn request_marker(self: &Arc<Self>, sequence: u64) {
        let flight = self.flight.lock();
        if flight.recorded >= sequence || flight.marker_deferred {
            return;
        }
        let shallow = flight.nodes.front().is_none_or(|oldest| flight.issued - oldest.sequence() < SHALLOW);
        drop(flight);
        if let Some(mut driver) = self.driver.try_lock().filter(|_| shallow) {
            return self.record(&mut driver);
        }
        self.flight.lock().marker_deferred = true;
        let this = self.clone();
        self.runtime.issuer.defer(async move {
            let mut driver = this.driver.lock();
            // Cleared with the driver held: nothing can be issued between this and the marker.
            this.flight.lock().marker_deferred = false;
            this.record(&mut driver);
        });
    }

    /// Has the engine poll until `sequence` has passed.
    pub(super) fn watch(self: &Arc<Self>, sequence: u64) {
        if self.has_passed(sequence) {
            return;
        }
        self.request_marker(sequence);
        let mut flight = self.flight.lock();
        if flight.demand.raise(sequence) {
            drop(flight);
            match &self.runtime.scheduler {
                Some(scheduler) => scheduler.watch(self.clone()),
                None => engine::watch(self.clone()),
            }
        }
    }

    /// Finishes the nodes whose work has ended, without blocking, and says whether there were any.
    pub(super) fn advance(&self) -> bool {
        // A marker covers those before it, so a long run of ended work takes few queries.
        let (mut reach, mut advanced) = (0, false);
        loop {
            let marker = self.flight.lock().markers.get(reach).cloned();
            let has_ended = |event: &dyn Event| {
                let query = || Ok(event.status()?.is_ready() && self.runtime.alarms.check().map(|()| true)?);
                self.call(query) == Some(true)
            };
            match marker.filter(|(_, event)| has_ended(&**event)) {
                Some((sequence, _)) => {
                    self.resolve_doubts(sequence);
                    self.retire(sequence, &Ok(()));
                    (reach, advanced) = (2 * reach + 1, true);
                }
                None if reach > 0 => reach = 0,
                None => break,
            }
        }
        let health = self.runtime.health();
        if health.is_err() {
            self.retire(u64::MAX, &health);
            self.forget_doubts();
        }
        advanced
    }

    fn retire(&self, sequence: u64, outcome: &Result<(), Box<Failure>>) {
        let mut flight = self.flight.lock();
        // Work that another thread has already failed must not pass later.
        let outcome = &outcome.clone().and_then(|()| self.runtime.health());
        if outcome.is_ok() {
            self.passed.fetch_max(sequence, Ordering::Release);
        }
        let count = flight.nodes.partition_point(|node| node.sequence() <= sequence);
        let nodes: SmallVec<[_; 4]> = flight.nodes.drain(..count).collect();
        let count = flight.markers.partition_point(|(covered, _)| *covered <= sequence);
        let markers: SmallVec<[_; 4]> = flight.markers.drain(..count).collect();
        drop(flight);
        nodes.iter().for_each(|node| node.finish_like(outcome));
        drop(markers);
    }
}

fn backend_panic(panic: &str) -> Error {
    Error::DeviceFault(format!("the backend {panic}"))
}

impl Flight {
    fn note_wait(&mut self, other: u64, sequence: u64) {
        self.waited.retain(|(id, _)| *id != other);
        self.waited.truncate(REMEMBERED_WAITS - 1);
        self.waited.push_front((other, sequence));
    }
}

impl Source for Timeline {
    fn poll(&self) -> Progress {
        let advanced = self.advance();
        let mut flight = self.flight.lock();
        let oldest = flight.nodes.front().map(|oldest| oldest.sequence());
        if flight.demand.is_met(oldest) {
            Progress::Finished
        } else if advanced {
            Progress::Advanced
        } else {
            Progress::Waiting
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.status_words.release(&self.runtime);
        let owner = self.owner.get_mut().take();
        if self.runtime.check().is_err() {
            std::mem::forget(owner);
        } else if let Some(owner) = owner {
            engine::dispose(owner);
        } else {
            let (executor, handle) = (self.runtime.executor.clone(), self.handle);
            // SAFETY: this was the queue's only owner. Its nodes refer to the timeline, so all of them are done.
            self.runtime.issuer.defer(async move { unsafe { executor.destroy_queue(handle) } });
        }
    }
}

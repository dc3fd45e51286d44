//! One queue of the backend, and the work in flight on it.
//!
//! Issued work is numbered from 1. A *marker* is a backend's event or transfer that covers all work up to some number. Drivers
//! record only at a queue's tail, so work that others are likely to wait for gets a marker at once, and other
//! work gets one when somebody asks.
//!
//! So launches between two markers end together for all that anyone can see. One that follows nothing on other queues
//! can [join](Timeline::open_end) the node before it, which saves most of the cost of tracking.
//!
//! `driver` is held across calls that may block, so `poll` and the progress task never wait for it. `flight` is held only
//! for bookkeeping. `driver` is taken before `flight` and the device's order, and no thread holds the locks of two timelines.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::marker::{BackendFuture, Marker};
use super::pending_checks::{Checks, PendingChecks};
use super::signal::Demand;
use super::status::StatusWords;
use super::{Dependencies, Failure, Issued, Node, Operation, Runtime, Scope, Stage, Stamp};
use crate::backend::QueueHandle;
use crate::error::catch_panic;
use crate::host::{Placement, dispose};
use crate::{Error, Result};

/// Every this many operations, the issuing thread records a marker and retires what has ended. Each of those costs a
/// driver about as much as a launch.
pub(super) const RETIRE_INTERVAL: u64 = 128;
/// A queue that is paced by [`Queue::ready`](crate::Queue::ready) gets a marker this often.
pub(super) const MARKER_INTERVAL: u64 = 32;
/// How many other timelines a timeline remembers having waited for.
const REMEMBERED_WAITS: usize = 8;

type Waits = SmallVec<[(Option<u64>, Arc<Marker>); 2]>;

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
    pub(super) pending_checks: PendingChecks,
    pub(super) driver: Mutex<Driver>,
    pub(super) flight: Mutex<Flight>,
    /// Wakes the [progress task](super::progress).
    pub(super) progress_waker: AtomicWaker,
    /// All work up to this number has ended. Its `Release` in `retire` pairs with the `Acquire` in `has_passed`.
    pub(super) passed: AtomicU64,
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
pub(super) struct Flight {
    pub(super) nodes: VecDeque<Arc<Node>>,
    pub(super) markers: VecDeque<Arc<Marker>>,
    /// The number of the last node.
    pub(super) issued: u64,
    /// The number of the last node that a marker covers.
    pub(super) recorded: u64,
    pub(super) demand: Demand,
    /// The device's thread has been asked to record a marker.
    pub(super) is_marker_deferred: bool,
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
            pending_checks: PendingChecks::default(),
            progress_waker: AtomicWaker::new(),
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
    ///
    /// `checks` are those that it waits for, besides the ones of `after` and `operation`.
    pub(super) fn issue(
        self: &Arc<Self>,
        node: &Arc<Node>,
        after: &Dependencies,
        mark: Mark,
        operation: &Operation<'_>,
        mut checks: Checks,
    ) {
        let runtime = &*self.runtime;
        let observer =
            runtime.issue_observer.get().and_then(|observer| Some((observer, operation.name(runtime)?)));
        let is_observed = observer.as_ref().inspect(|(observer, _)| observer.before_issue()).is_some();

        let mut driver = self.wait_for(after);
        let mut outcome = runtime.health().and_then(|()| after.inputs()).and_then(|()| {
            if operation.is_transfer() {
                self.copy_status_words_back();
            }
            let attempt = self.attempt(|| {
                let Some((observer, name)) = observer else { return operation.issue(runtime, self.handle) };
                observer.issued(self.issue_between_stamps(node, operation, name)?);
                Ok(())
            });
            attempt.map_err(|error| self.fail(operation, &error))
        });
        let transfer = operation.after_issue(node, outcome.is_ok());
        if outcome.is_ok() {
            // There are usually none, for which `extend` is the slower.
            operation.statuses().iter().for_each(|status| checks.statuses.push(status.clone()));
            after.unchecked_inputs().for_each(|input| checks.inputs.push(input));
        }

        driver.count += 1;
        let sequence = driver.count;
        driver.open = outcome.is_ok().then_some(sequence);
        let mut flight = self.flight.lock();
        flight.issued = sequence;
        if mark == Mark::Report {
            outcome = flight.failure.take().map_or(outcome, Err);
        } else if let Err(failure) = &outcome {
            flight.failure.get_or_insert_with(|| failure.clone()).absorb(failure);
        }
        self.pending_checks.place(node, sequence, outcome, checks, mark == Mark::Report);
        flight.nodes.push_back(node.clone());
        drop(flight);

        if let Some(transfer) = transfer {
            // An observer's last stamp comes after the transfer, so the operation needs an event too.
            self.add_marker(sequence - u64::from(is_observed), BackendFuture::Transfer(transfer));
        }
        let should_retire = !runtime.capabilities.events || sequence.is_multiple_of(RETIRE_INTERVAL);
        let is_checkpoint = sequence.is_multiple_of(MARKER_INTERVAL) && self.is_paced.load(Ordering::Relaxed);
        if mark != Mark::OnDemand || should_retire || is_checkpoint {
            self.record(&mut driver);
        }
        drop(driver);
        if should_retire {
            self.advance();
        }
        node.mark_issued();
    }

    /// The caller holds the driver.
    #[cold]
    fn issue_between_stamps<'a>(
        &self,
        node: &'a Arc<Node>,
        operation: &Operation<'_>,
        name: String,
    ) -> Result<Issued<'a>> {
        // SAFETY: the queue lives as long as `self`, and our caller holds the driver.
        let stamp = || unsafe { Stamp::take(&self.runtime, self.handle) };
        let start = stamp();
        operation.issue(&self.runtime, self.handle)?;
        let stamps = start.and_then(|start| Ok([start, stamp()?]));
        let queue_name = self.name.lock().clone();
        Ok(Issued { name, queue_id: self.id, queue_name, bytes: operation.bytes(), node, stamps })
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
    #[inline]
    pub(super) fn wait_for(self: &Arc<Self>, after: &Dependencies) -> MutexGuard<'_, Driver> {
        if after.is_empty() {
            return self.driver.lock();
        }
        let waits = self.markers_to_wait_for(after);
        let driver = self.driver.lock();
        for (other, marker) in waits {
            // SAFETY: the queue lives as long as `self`, and the marker is from the same executor or one that it waits for.
            let wait =
                || marker.with_event(|event| unsafe { self.runtime.executor.wait(self.handle, event) });
            if self.call(wait).is_some() {
                self.runtime.counts.queue_waits.add(1);
                other.inspect(|&other| self.flight.lock().note_wait(other, marker.sequence));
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

    /// For each other timeline with unfinished work in `after`: its id if it is of this device, and the marker for that work.
    fn markers_to_wait_for(self: &Arc<Self>, after: &Dependencies) -> Waits {
        let mut waits = Waits::new();
        for node in after.nodes().filter(|node| !node.is_on(self) && !node.has_reached(Stage::Done)) {
            let other = node.timeline.as_ref().expect("work on no timeline is awaited until it is done");
            if !Arc::ptr_eq(&other.runtime, &self.runtime) {
                waits.extend(other.marker_for(node.sequence()).map(|marker| (None, marker)));
                // There is no telling when that work will end.
                if let Err(fault) = other.runtime.check() {
                    self.runtime.set_fault(fault);
                }
                continue;
            }
            let covers = |id: u64, sequence: u64| id == other.id && sequence >= node.sequence();
            if waits.iter().any(|(id, marker)| id.is_some_and(|id| covers(id, marker.sequence)))
                || self.flight.lock().waited.iter().any(|&(id, sequence)| covers(id, sequence))
            {
                continue;
            }
            waits.extend(other.marker_for(node.sequence()).map(|marker| (Some(other.id), marker)));
        }
        waits
    }

    /// The first marker that covers `sequence`, recorded now if need be. `None` if that work has ended or the
    /// device has faulted.
    pub(super) fn marker_for(&self, sequence: u64) -> Option<Arc<Marker>> {
        if self.flight.lock().recorded < sequence {
            self.record(&mut self.driver.lock());
        }
        let flight = self.flight.lock();
        let first = flight.markers.partition_point(|marker| marker.sequence < sequence);
        flight.markers.get(first).filter(|_| !self.has_passed(sequence)).cloned()
    }

    /// Records a marker for all that is issued, unless there is one.
    pub(super) fn record(&self, driver: &mut Driver) {
        driver.open = None;
        let flight = self.flight.lock();
        let sequence = flight.issued;
        if flight.recorded == sequence {
            return;
        }
        drop(flight);
        self.copy_status_words_back();
        // SAFETY: the queue lives as long as `self`.
        if let Some(event) = self.call(|| unsafe { self.runtime.executor.record_event(self.handle) }) {
            self.add_marker(sequence, BackendFuture::Event(event));
        }
    }

    /// To be called before each marker, with the driver held.
    fn copy_status_words_back(&self) {
        if self.pending_checks.has_had_any() {
            self.call(|| self.status_words.copy_back(&*self.runtime.executor, self.handle));
        }
    }

    fn add_marker(&self, sequence: u64, future: BackendFuture) {
        self.runtime.counts.events_recorded.add(1);
        let marker = Arc::new(Marker::new(sequence, future));
        let mut flight = self.flight.lock();
        flight.recorded = sequence;
        flight.markers.push_back(marker);
        let is_oldest = flight.markers.len() == 1;
        drop(flight);
        if is_oldest {
            self.progress_waker.wake();
        }
    }

    /// Makes a backend call on which the ordering depends, so that its failure is a fault.
    pub(super) fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Option<T> {
        self.runtime.check().ok()?;
        let result = catch_panic(call).unwrap_or_else(|panic| Err(backend_panic(&panic)));
        result.map_err(|error| self.runtime.set_fault(error)).ok()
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

impl Drop for Timeline {
    fn drop(&mut self) {
        self.status_words.release(&self.runtime);
        let owner = self.owner.get_mut().take();
        if self.runtime.check().is_err() {
            std::mem::forget(owner);
        } else if let Some(owner) = owner {
            dispose(owner);
        } else {
            let executor = self.runtime.executor.clone();
            let handle = self.handle;
            // SAFETY: this was the queue's only owner. Its nodes refer to the timeline, so all of them are done.
            self.runtime.spawn(Placement::Urgent, async move { unsafe { executor.destroy_queue(handle) } });
        }
    }
}

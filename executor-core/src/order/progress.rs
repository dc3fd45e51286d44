//! Sees a timeline's work end.
//!
//! Anyone may [advance](Timeline::advance) a timeline, by asking its markers. While somebody needs its work to be seen to end, it also
//! has a *progress task*, which awaits the oldest marker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use futures::FutureExt;
use smallvec::SmallVec;

use super::marker::Marker;
use super::{Failure, Timeline};
use crate::Result;
use crate::host::Placement;

/// With more than this in flight, a driver's queue may be full, and recording would block.
const SHALLOW: u64 = 256;

impl Timeline {
    /// Makes sure, without blocking, that a marker will cover `sequence`.
    pub(super) fn request_marker(self: &Arc<Self>, sequence: u64) {
        let flight = self.flight.lock();
        if flight.recorded >= sequence || flight.is_marker_deferred {
            return;
        }
        let is_shallow =
            flight.nodes.front().is_none_or(|oldest| flight.issued - oldest.sequence() < SHALLOW);
        drop(flight);
        if let Some(mut driver) = self.driver.try_lock().filter(|_| is_shallow) {
            return self.record(&mut driver);
        }
        self.flight.lock().is_marker_deferred = true;
        let this = self.clone();
        self.runtime.spawn(Placement::Urgent, async move {
            let mut driver = this.driver.lock();
            // Cleared with the driver held: nothing can be issued between this and the marker.
            this.flight.lock().is_marker_deferred = false;
            this.record(&mut driver);
        });
    }

    /// Makes sure that the work up to `sequence` is seen to end, even if nobody asks again.
    pub(super) fn watch(self: &Arc<Self>, sequence: u64) {
        if self.has_passed(sequence) {
            return;
        }
        self.request_marker(sequence);
        let needs_task = self.flight.lock().demand.raise(sequence);
        if needs_task {
            self.runtime.spawn(Placement::Progress, self.clone().make_progress());
        }
    }

    /// The progress task. It is also woken when a marker is recorded, when another thread retires one, and by a fault.
    async fn make_progress(self: Arc<Self>) {
        let mut faulted = self.runtime.faulted();
        // It is kept between polls, so that an event that the engine is querying is dropped here, before its executor can be.
        let mut awaited: Option<Arc<Marker>> = None;
        poll_fn(|cx| {
            loop {
                self.advance();
                self.progress_waker.register(cx.waker());
                let mut flight = self.flight.lock();
                let oldest = flight.nodes.front().map(|oldest| oldest.sequence());
                if flight.demand.is_met(oldest) {
                    return Poll::Ready(());
                }
                let marker = flight.markers.front().cloned();
                drop(flight);

                awaited = marker;
                let has_ended =
                    awaited.as_ref().and_then(|marker| self.call(|| Ok(marker.poll(cx)?.is_ready())));
                if has_ended != Some(true) && faulted.poll_unpin(cx).is_pending() {
                    return Poll::Pending;
                }
            }
        })
        .await;
    }

    /// Finishes the nodes whose work has ended, without blocking.
    pub(super) fn advance(&self) {
        // An event covers those before it, so a long run of ended work takes few queries. Each transfer has memory to hand back.
        let mut reach = 0;
        loop {
            let flight = self.flight.lock();
            let transfer = flight.markers.iter().take(reach).find(|marker| marker.is_transfer);
            let marker = transfer.or(flight.markers.get(reach)).cloned();
            drop(flight);
            match marker.filter(|marker| self.has_ended(marker)) {
                Some(marker) => {
                    self.resolve_checks(marker.sequence);
                    self.retire(Some(&marker), &Ok(()));
                    reach = if marker.is_transfer { 0 } else { 2 * reach + 1 };
                }
                None if reach > 0 => reach = 0,
                None => break,
            }
        }
        let health = self.runtime.health();
        if health.is_err() {
            self.retire(None, &health);
            self.forget_checks();
        }
    }

    fn has_ended(&self, marker: &Marker) -> bool {
        let query = || Ok(marker.status()?.is_ready() && self.runtime.alarms.check().map(|()| true)?);
        self.call(query) == Some(true)
    }

    /// Finishes the nodes that `marker` covers, or else all.
    fn retire(&self, marker: Option<&Arc<Marker>>, outcome: &Result<(), Box<Failure>>) {
        let sequence = marker.map_or(u64::MAX, |marker| marker.sequence);
        let mut flight = self.flight.lock();
        // Work that another thread has already failed must not pass later.
        let outcome = &outcome.clone().and_then(|()| self.runtime.health());
        if outcome.is_ok() {
            self.passed.fetch_max(sequence, Ordering::Release);
        }
        let count = flight.nodes.partition_point(|node| node.sequence() <= sequence);
        let nodes = take_oldest(&mut flight.nodes, count);
        // A traced transfer has the number of the marker before it, and may not have ended.
        let count = marker.map_or(flight.markers.len(), |marker| {
            let mut covered = flight.markers.iter().take_while(|other| other.sequence <= sequence);
            covered.position(|other| Arc::ptr_eq(other, marker)).map_or(0, |position| position + 1)
        });
        let markers = take_oldest(&mut flight.markers, count);
        drop(flight);
        for node in nodes {
            node.finish_like(outcome);
        }
        if !markers.is_empty() {
            self.progress_waker.wake();
        }
    }
}

/// The first `count` of `queue`. There is usually one, for which `drain` is the slower.
#[inline]
fn take_oldest<T>(queue: &mut VecDeque<T>, count: usize) -> SmallVec<[T; 4]> {
    let mut oldest = SmallVec::with_capacity(count);
    std::iter::from_fn(|| queue.pop_front()).take(count).for_each(|one| oldest.push(one));
    oldest
}

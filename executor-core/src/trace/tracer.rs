//! Collects the spans of one device.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::clock::{Anchor, Clock, nanoseconds, time_of};
use super::{Trace, TraceSpan};
use crate::error::ensure;
use crate::runtime::{Node, Runtime, Stage, Stamp};
use crate::{Completion, Error, Result};

/// A device's tracer, while it has one.
#[derive(Default)]
pub(crate) struct TracerSlot {
    /// Spares every operation the lock. `tracer` is what counts.
    is_filled: AtomicBool,
    tracer: Mutex<Option<Arc<Tracer>>>,
}

impl TracerSlot {
    #[inline]
    pub(crate) fn is_filled(&self) -> bool {
        self.is_filled.load(Ordering::Relaxed)
    }

    pub(crate) fn get(&self) -> Option<Arc<Tracer>> {
        self.is_filled().then(|| self.tracer.lock().clone())?
    }

    pub(super) fn fill(&self, tracer: Arc<Tracer>) -> Result<()> {
        let mut slot = self.tracer.lock();
        ensure!(slot.is_none(), "this device is being traced already");
        *slot = Some(tracer);
        self.is_filled.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn clear(&self) {
        let mut slot = self.tracer.lock();
        self.is_filled.store(false, Ordering::Relaxed);
        *slot = None;
    }
}

pub(crate) struct Tracer {
    clock: Clock,
    collected: Mutex<Collected>,
}

#[derive(Default)]
struct Collected {
    spans: Vec<TraceSpan>,
    /// By the id of their queue.
    queues: HashMap<u64, QueueSpans>,
    /// All that were added, with those omitted.
    count: u64,
    failure: Option<Error>,
}

#[derive(Default)]
struct QueueSpans {
    /// Work whose timestamps cannot be read yet, the oldest first.
    unread: VecDeque<Unread>,
    last_end: u64,
}

struct Unread {
    span: TraceSpan,
    node: Arc<Node>,
    stamps: [Stamp; 2],
    anchor: Option<Arc<Anchor>>,
}

/// Work that is about to be issued.
pub(crate) struct Begun {
    name: String,
    anchor: Option<Arc<Anchor>>,
}

impl Tracer {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        Ok(Self { clock: Clock::new(runtime)?, collected: Mutex::default() })
    }

    pub(crate) fn begin(&self, name: String) -> Begun {
        Begun { name, anchor: self.clock.anchor() }
    }

    /// Adds work that was issued between two stamps.
    pub(crate) fn add_work(
        &self,
        Begun { name, anchor }: Begun,
        (queue, lane): (u64, String),
        bytes: Option<usize>,
        node: &Arc<Node>,
        (start, end): (Result<Stamp>, Result<Stamp>),
    ) {
        let mut collected = self.collected.lock();
        match start.and_then(|start| Ok([start, end?])) {
            Ok(stamps) if collected.has_room() => {
                let span = TraceSpan {
                    rank: 0,
                    lane,
                    name,
                    start: 0,
                    end: 0,
                    bytes: bytes.map(|bytes| bytes as u64),
                };
                let unread = Unread { span, node: node.clone(), stamps, anchor };
                collected.queues.entry(queue).or_default().unread.push_back(unread);
                collected.read(queue);
            }
            Ok(_) => {}
            Err(error) => _ = collected.failure.get_or_insert(error),
        }
    }

    /// Adds a message or a host task that has just ended.
    pub(crate) fn add_ended(&self, lane: &str, name: String, start: Instant, bytes: Option<usize>) {
        let (start, end, bytes) =
            (nanoseconds(start), nanoseconds(Instant::now()), bytes.map(|bytes| bytes as u64));
        let mut collected = self.collected.lock();
        if collected.has_room() {
            collected.spans.push(TraceSpan { rank: 0, lane: lane.into(), name, start, end, bytes });
        }
    }

    /// The spans, and how many were omitted.
    pub(super) async fn finish(&self) -> Result<(Vec<TraceSpan>, u64)> {
        let mut collected = std::mem::take(&mut *self.collected.lock());
        let mut queues: Vec<_> = collected.queues.keys().copied().collect();
        queues.sort_unstable();
        for queue in queues {
            let unread = collected.queues[&queue].unread.iter().map(|unread| unread.node.clone());
            Completion::of(unread).await?;
            collected.read(queue);
        }
        let omitted = collected.count.saturating_sub(Trace::MAX_SPANS as u64);
        collected.failure.map_or(Ok((collected.spans, omitted)), Err)
    }
}

impl Collected {
    fn has_room(&mut self) -> bool {
        self.count += 1;
        self.count <= Trace::MAX_SPANS as u64
    }

    /// Reads the timestamps of a queue's work that has ended, which gives the backend its events back.
    fn read(&mut self, queue: u64) {
        let QueueSpans { unread, last_end } = self.queues.entry(queue).or_default();
        while unread.front().is_some_and(|oldest| oldest.node.has_reached(Stage::Done)) {
            let Some(Unread { span, node, stamps, anchor }) = unread.pop_front() else { break };
            let time = |stamp| node.outcome().and_then(|()| time_of(stamp, anchor.as_deref()));
            match time(&stamps[0]).and_then(|start| Ok((start, time(&stamps[1])?))) {
                Ok((start, end)) => {
                    // A new anchor can move the clock back by its error.
                    let start = start.max(*last_end);
                    *last_end = end.max(start);
                    self.spans.push(TraceSpan { start, end: *last_end, ..span });
                }
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }
}

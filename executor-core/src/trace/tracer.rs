//! Collects the spans of one device.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::clock::{Anchor, Clock, nanoseconds, time_of};
use super::{Trace, TraceSpan};
use crate::order::{IssueObserver, Issued, Node, Runtime, Stage, Stamp};
use crate::{Completion, Error, Result};

pub(super) struct Tracer {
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

impl IssueObserver for Tracer {
    fn before_issue(&self) {
        self.clock.renew_if_due();
    }

    fn issued(&self, Issued { name, queue_id, queue_name, bytes, node, stamps }: Issued<'_>) {
        let anchor = self.clock.anchor();
        let mut collected = self.collected.lock();
        match stamps {
            Ok(stamps) if collected.has_room() => {
                let bytes = bytes.map(|bytes| bytes as u64);
                let span = TraceSpan { rank: 0, lane: queue_name, name, start: 0, end: 0, bytes };
                let unread = Unread { span, node: node.clone(), stamps, anchor };
                collected.queues.entry(queue_id).or_default().unread.push_back(unread);
                collected.read(queue_id);
            }
            Ok(_) => {}
            Err(error) => _ = collected.failure.get_or_insert(error),
        }
    }

    fn host_work_ended(&self, category: &str, name: String, start: Instant, bytes: Option<usize>) {
        let start = nanoseconds(start);
        let end = nanoseconds(Instant::now());
        let bytes = bytes.map(|bytes| bytes as u64);
        let mut collected = self.collected.lock();
        if collected.has_room() {
            collected.spans.push(TraceSpan { rank: 0, lane: category.into(), name, start, end, bytes });
        }
    }
}

impl Tracer {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        Ok(Self { clock: Clock::new(runtime)?, collected: Mutex::default() })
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

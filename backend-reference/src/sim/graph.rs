//! A simulated graph. Each launch runs its parts in an order that their dependencies allow, and the seed chooses.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use wakeline_core::Result;
use wakeline_core::backend::{Graph, QueueHandle};
use wakeline_core::host::Host;

use super::Fault;
use super::executor::Queues;
use super::queue::{Command, Work};
use super::scheduler::Scheduler;

/// The queue on which every simulated device captures.
pub(super) const CAPTURING: QueueHandle = QueueHandle(usize::MAX);

thread_local! {
    /// The part that this thread is capturing.
    static PART: RefCell<Vec<Work>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn add(work: Work) {
    PART.with_borrow_mut(|part| part.push(work));
}

pub(super) struct SimGraph {
    queues: Arc<Queues>,
    scheduler: Scheduler,
    parts: Vec<Part>,
}

struct Part {
    work: Vec<Work>,
    /// How many parts it follows, and which follow it.
    earlier: usize,
    later: Vec<usize>,
}

impl SimGraph {
    pub(super) fn capture(
        queues: Arc<Queues>,
        scheduler: Scheduler,
        follows: &[Vec<usize>],
        issue: &mut dyn FnMut(usize, QueueHandle) -> Result<()>,
    ) -> Result<Self> {
        let mut parts = Vec::<Part>::new();
        for (index, earlier) in follows.iter().enumerate() {
            let issued = issue(index, CAPTURING);
            parts.push(Part { work: PART.take(), earlier: earlier.len(), later: Vec::new() });
            issued?;
            earlier.iter().for_each(|&part| parts[part].later.push(index));
        }
        Ok(Self { queues, scheduler, parts })
    }
}

impl Graph for SimGraph {
    unsafe fn launch(&self, queue: QueueHandle) -> Result<()> {
        self.queues.hardware.faults.pass(Fault::Launch)?;
        let mut missing: Vec<_> = self.parts.iter().map(|part| part.earlier).collect();
        let mut ready: VecDeque<_> = (0..missing.len()).filter(|&part| missing[part] == 0).collect();
        // Taking the latest lets one branch run far ahead of the others.
        while let Some(part) =
            if ready.len() > 1 && self.scheduler.toss_coin() { ready.pop_back() } else { ready.pop_front() }
        {
            for work in &self.parts[part].work {
                self.queues.push(queue, None, Command::Work(work.clone()))?;
            }
            for &later in &self.parts[part].later {
                missing[later] -= 1;
                ready.extend((missing[later] == 0).then_some(later));
            }
        }
        Ok(())
    }
}

//! Where others watch the order. A recording observes what one thread submits, and a trace what a device issues.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::Instant;

use parking_lot::Mutex;

use super::{Node, Runtime, Span, Stamp, Work, joint_depth};
use crate::{Error, Result};

/// Sees the work that one thread submits, in order to repeat it.
pub(crate) trait SubmitObserver: Any + Send {
    /// It is called under the lock of the order.
    fn submitted(&mut self, work: &Work<'_>, node: &Arc<Node>);

    /// Whether it takes the work in place of the device, and submits it later.
    fn defers(&self) -> bool;

    /// The nodes that stand for the work on `span` that it has deferred.
    fn deferred_users(&self, span: Span<'_>) -> Vec<Arc<Node>>;
}

/// A thread, and how deep it is in joint operations.
type Submitter = (ThreadId, u32);

fn this_submitter() -> Submitter {
    (thread::current().id(), joint_depth::get())
}

#[derive(Default)]
pub(crate) struct SubmitObservers(Vec<(Submitter, Box<dyn SubmitObserver>)>);

impl SubmitObservers {
    #[inline]
    fn position(&self) -> Option<usize> {
        self.0.iter().position(|(submitter, _)| *submitter == this_submitter())
    }

    #[inline]
    pub(crate) fn has_own(&self) -> bool {
        self.position().is_some()
    }

    /// This thread's observer.
    #[inline]
    pub(crate) fn own(&mut self) -> Option<&mut dyn SubmitObserver> {
        self.position().map(|position| &mut *self.0[position].1)
    }

    /// Gives this thread an observer. It has none.
    pub(crate) fn attach(&mut self, observer: Box<dyn SubmitObserver>) {
        self.0.push((this_submitter(), observer));
    }

    pub(crate) fn detach(&mut self) -> Option<Box<dyn SubmitObserver>> {
        self.position().map(|position| self.0.swap_remove(position).1)
    }
}

impl Runtime {
    /// Whether what this thread submits may be repeated.
    pub(crate) fn is_observed(&self) -> bool {
        self.order.lock().observers.has_own()
    }

    /// Refuses work that could not be repeated, if this thread has an observer.
    pub(crate) fn check_unobserved(&self, what: &str) -> Result<()> {
        if self.is_observed() {
            Err(Error::Unsupported(format!("{what} cannot be recorded")))
        } else {
            Ok(())
        }
    }
}

/// Sees when a device's work runs.
pub(crate) trait IssueObserver: Send + Sync {
    /// An operation is about to be issued. No lock is held.
    fn before_issue(&self);

    /// An operation has been issued.
    fn issued(&self, operation: Issued<'_>);

    /// A message, a host task or a joint operation has just ended.
    fn host_work_ended(&self, category: &str, name: String, start: Instant, bytes: Option<usize>);
}

pub(crate) struct Issued<'a> {
    pub(crate) name: String,
    pub(crate) queue_id: u64,
    pub(crate) queue_name: String,
    pub(crate) bytes: Option<usize>,
    pub(crate) node: &'a Arc<Node>,
    /// The device's clock before and after it.
    pub(crate) stamps: Result<[Stamp; 2]>,
}

/// A device's [`IssueObserver`], while it has one.
#[derive(Default)]
pub(crate) struct IssueObserverSlot {
    /// Spares every operation the lock. `observer` is what counts.
    is_filled: AtomicBool,
    observer: Mutex<Option<Arc<dyn IssueObserver>>>,
}

impl IssueObserverSlot {
    #[inline]
    pub(super) fn is_filled(&self) -> bool {
        self.is_filled.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Arc<dyn IssueObserver>> {
        self.is_filled().then(|| self.observer.lock().clone())?
    }

    /// Returns whether it was empty. If not, it stays as it is.
    pub(crate) fn fill(&self, observer: Arc<dyn IssueObserver>) -> bool {
        let mut slot = self.observer.lock();
        let was_empty = slot.is_none();
        slot.get_or_insert(observer);
        self.is_filled.store(true, Ordering::Relaxed);
        was_empty
    }

    pub(crate) fn clear(&self) {
        let mut slot = self.observer.lock();
        self.is_filled.store(false, Ordering::Relaxed);
        *slot = None;
    }
}

//! Finds all the unfinished work on a device's queues, for the end of a job.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Lane, Node, Stage, Timeline};

/// The lanes of one device. It keeps nothing alive, and none of its locks is held while another is taken.
#[derive(Default)]
pub(crate) struct Lanes {
    live: Mutex<Vec<Weak<Lane>>>,
    /// The tails of the lanes that have been dropped.
    orphans: Mutex<Vec<Weak<Node>>>,
}

fn push<T>(list: &Mutex<Vec<Weak<T>>>, item: &Arc<T>) {
    let mut list = list.lock();
    if list.len() == list.capacity() {
        list.retain(|other| other.strong_count() > 0);
        let kept = list.len();
        list.reserve(kept);
    }
    list.push(Arc::downgrade(item));
}

fn alive<T>(list: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    list.lock().iter().filter_map(Weak::upgrade).collect()
}

impl Lanes {
    pub(super) fn add(&self, lane: &Arc<Lane>) {
        push(&self.live, lane);
    }

    pub(super) fn add_orphan(&self, tail: &Arc<Node>) {
        push(&self.orphans, tail);
    }

    /// The last operation of each queue that has had any.
    fn tails(&self) -> Vec<Arc<Node>> {
        let mut tails: Vec<_> = alive(&self.live).iter().filter_map(|lane| lane.last()).collect();
        tails.extend(alive(&self.orphans));
        tails
    }

    pub(super) fn unfinished_tails(&self) -> Vec<Arc<Node>> {
        let mut tails = self.tails();
        tails.retain(|tail| !tail.has_reached(Stage::Done));
        tails
    }

    fn timelines(&self) -> impl Iterator<Item = Arc<Timeline>> {
        self.tails().into_iter().filter_map(|tail| tail.timeline.clone())
    }

    /// How many operations have ended on the queues that are left.
    pub(super) fn operations_passed(&self) -> u64 {
        self.timelines().map(|timeline| timeline.operations_passed()).sum()
    }

    /// Whether the backend has work that has not been seen to end.
    pub(super) fn is_busy(&self) -> bool {
        self.timelines().any(|timeline| timeline.is_busy())
    }
}

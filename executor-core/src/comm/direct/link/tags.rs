//! Gives each long message in flight to a peer two tags that no other has.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::Result;
use crate::error::ensure;

pub(super) struct Tags {
    /// How many pairs the transport has.
    count: u32,
    /// By peer.
    pools: Mutex<Vec<TagPool>>,
}

#[derive(Clone, Default)]
struct TagPool {
    next_unused: u32,
    free: BTreeSet<u32>,
}

/// The tags of one message.
#[derive(Clone, Copy)]
pub(super) struct TagPair(pub(super) u32);

impl TagPair {
    /// For what the sender sends.
    pub(super) fn forward(self) -> u32 {
        2 * self.0
    }

    /// For the receiver's answer.
    pub(super) fn back(self) -> u32 {
        2 * self.0 + 1
    }
}

impl Tags {
    pub(super) fn new(ranks: usize, max_tag: u32) -> Self {
        Self { count: max_tag.div_ceil(2), pools: Mutex::new(vec![TagPool::default(); ranks]) }
    }

    pub(super) fn take(&self, peer: usize) -> Result<TagPair> {
        let pool = &mut self.pools.lock()[peer];
        if let Some(pair) = pool.free.pop_first() {
            return Ok(TagPair(pair));
        }
        let count = self.count;
        ensure!(
            pool.next_unused < count,
            "MPI has no tags for more than {count} unfinished long messages to rank {peer}"
        );
        pool.next_unused += 1;
        Ok(TagPair(pool.next_unused - 1))
    }

    /// For a message that has succeeded. Its receiver has then posted all that it will with these tags.
    pub(super) fn give_back(&self, peer: usize, pair: TagPair) {
        self.pools.lock()[peer].free.insert(pair.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_stay_within_the_highest_and_are_reused() {
        let tags = Tags::new(2, 5);
        let taken = [(); 3].map(|()| tags.take(1).unwrap());
        assert_eq!(taken.map(|pair| [pair.forward(), pair.back()]), [[0, 1], [2, 3], [4, 5]]);
        assert!(tags.take(1).is_err_and(|error| error.to_string().contains("more than 3 unfinished")));
        assert_eq!(tags.take(0).unwrap().0, 0);
        tags.give_back(1, taken[1]);
        assert_eq!(tags.take(1).unwrap().0, 1);
    }
}

//! What is left under a limit.

/// The reserve is one part in this many of a limit, up to [`MAX_RESERVE`].
const RESERVE_SHARE: u64 = 32;
const MAX_RESERVE: u64 = 256 << 20;

/// The state of one limit on the process's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Headroom {
    pub(crate) limit: u64,
    /// What is unused, or holds only the page cache.
    pub(crate) free: u64,
}

impl Headroom {
    /// What no large request gets. It is for code, stacks, small allocations, and what other threads are touching just now.
    pub(crate) fn reserve(self) -> u64 {
        (self.limit / RESERVE_SHARE).min(MAX_RESERVE)
    }

    /// Whether half of the reserve has gone.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.free < self.reserve() / 2
    }

    pub(crate) fn available(self) -> u64 {
        self.free.saturating_sub(self.reserve())
    }
}

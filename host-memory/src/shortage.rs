//! The error.

use std::fmt;

/// The host lacks the memory for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortage {
    /// The bytes that were asked for.
    pub wanted: u64,
    /// The bytes that could have been had. `None` if it was the allocator that refused, as under `ulimit -v`.
    pub available: Option<u64>,
}

impl Shortage {
    /// The allocator has refused this many bytes.
    pub fn of_allocator(bytes: usize) -> Self {
        Self { wanted: bytes as u64, available: None }
    }

    /// The shortage of a larger whole, which has `held` bytes already.
    #[must_use]
    pub fn on_top_of(self, held: u64) -> Self {
        let available = self.available.map(|available| available + held);
        Self { wanted: self.wanted.saturating_add(held), available }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "out of host memory: {} bytes requested, but ", self.wanted)?;
        match self.available {
            Some(available) => write!(f, "only {available} are available"),
            None => f.write_str("the allocator refused them"),
        }
    }
}

impl std::error::Error for Shortage {}

//! Data on its way to a device, ahead of its use.
//!
//! A [`StagingRing`] uploads what host tasks produce, such as the contents of a file, through a bounded amount of pinned memory. A
//! [`Prefetcher`] uses one to keep a few slots on the device filled. Nothing here waits: a chunk follows the copy out of its place in
//! the ring, and a copy follows the work on the slot's last piece, because they use the same buffers.

mod prefetcher;
mod staging_ring;

pub use prefetcher::{Fetched, Piece, Prefetcher, Slots};
pub use staging_ring::StagingRing;

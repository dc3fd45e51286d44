//! What several of Wakeline's apps share. It is theirs alone, and not a stable API.

mod host_collectives;
mod host_memory;
mod library;
mod prefetch;

pub use host_collectives::{FileFailure, HostCollectives};
pub use host_memory::{collected, filled, parts, with_room};
pub use prefetch::{Fetched, Piece, Prefetcher, Slots};

//! What several of Wakeline's apps share. It is theirs alone, and not a stable API.
//!
//! ```
//! let stream = wakeline_primitives::Random::new(7);
//! assert_eq!(stream.child(1).below(5, 100), stream.child(1).below(5, 100));
//! ```

mod host_collectives;
mod host_memory;
mod library;
mod prefetch;
mod random;
mod take;

pub use host_collectives::{FileFailure, HostCollectives};
pub use host_memory::{collected, filled, parts, with_room};
pub use prefetch::{Fetched, Piece, Prefetcher, Slots};
pub use random::{Random, mix, uniform};
pub use take::Take;

//! Stable radix sort, from the lowest digit of 8 bits to the highest. A CPU first divides wide keys into buckets.

mod buckets;
mod chunks;
mod digit;
mod one_sweep;
mod radix;
mod segmented;
mod side;

pub use radix::{Sort, SortOrder};
pub use segmented::SegmentedSort;

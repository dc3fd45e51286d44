//! Stable radix sort, from the lowest digit of 8 bits to the highest.

mod chunks;
mod digit;
mod one_sweep;
mod radix;
mod segmented;

pub use radix::{Sort, SortOrder};
pub use segmented::SegmentedSort;

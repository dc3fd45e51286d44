//! Parallel algorithms on the buffers of any backend. `docs/algorithms.md` shows them at work.
//!
//! ```
//! use wakeline_algorithms::{Counted, NonZero, Reduce, Select, Sum};
//!
//! # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
//! let device = wakeline_reference::open()?;
//! let queue = device.queue()?;
//! let x = queue.upload_new(vec![0u32, 7, 0, 5])?;
//! let (mut kept, mut count, mut total) = (device.alloc(4)?, device.alloc(1)?, device.alloc(1)?);
//!
//! Select::load(&device).await?.run(&queue, NonZero, &x, &mut kept, &mut count)?;
//! Reduce::load(&device).await?.run(&queue, Sum, Counted::new(&kept, &count), &mut total)?;
//!
//! assert_eq!(*queue.download(&total)?.await?, [12]);
//! # Ok(()) }) }
//! ```
//!
//! # Design choices
//!
//! - **Load once, run often.** An algorithm owns its kernels and its scratch memory, which it keeps while the length of its input
//!   stays the same. Runs can be recorded.
//! - **Nothing waits for the host.** A count is a buffer of one `u32`, and [`Counted`] makes it the length of the next input.
//! - **Your own code goes in as a value** that implements [`Operator`], [`Predicate`] or [`Binning`].
//! - **Results repeat.** On one device, the same input gives the same bits, except from [`ScatterAdd`] on floats and from a
//!   [`Scatter`] whose indices repeat.
//! - **Bad indices and offsets fail the run**, as a failed check in any kernel does.

mod counted;
mod extremum;
mod fill;
mod fold;
mod gather;
mod hash_table;
mod histogram;
mod operator;
mod order;
mod random;
mod reduce;
mod scan;
mod scatter;
mod scratch;
mod search;
mod sort;

pub use counted::Counted;
pub use extremum::{
    ArgMax, ArgMin, Extremum, FindExtremum, SegmentedArgMax, SegmentedArgMin, SegmentedExtremum,
};
pub use fill::{Fill, Iota};
pub use gather::Gather;
pub use hash_table::{HashKey, HashTable, hash_find, hash_insert};
pub use histogram::{Binning, EvenBins, Histogram, Labels};
pub use operator::{Max, Min, NonZero, Operator, Predicate, SaturatingSum, Sum};
pub use random::{Random, RandomFill, mix};
pub use reduce::Reduce;
pub use scan::{Partition, ReduceByKey, RunLengths, Scan, SegmentedReduce, SegmentedScan, Select, SelectBy};
pub use scatter::{Scatter, ScatterAdd};
pub use search::{Search, lower_bound, upper_bound};
pub use sort::{SegmentedSort, Sort, SortOrder};

/// Implements `Debug` for an algorithm as its name alone.
macro_rules! opaque_debug {
    ($name:ident[$($generics:tt)*][$($arguments:tt)*]) => {
        impl<$($generics)*> std::fmt::Debug for $name<$($arguments)*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
use opaque_debug;

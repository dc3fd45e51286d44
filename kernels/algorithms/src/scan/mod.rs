//! The algorithms that are scans at heart: each element learns the combination of all before it, and then does something with that.
//!
//! A [`Job`](job::Job) says what is combined and what is done, and the [`Scanner`](scanner::Scanner) runs any job.

mod by_key;
mod chunks;
mod job;
mod look_back;
mod prefix;
mod scanner;
mod segmented;
mod select;
mod tiles;
mod votes;

pub use by_key::{ReduceByKey, RunLengths};
pub use prefix::Scan;
pub(crate) use segmented::{SegmentFolder, check_offset};
pub use segmented::{SegmentedReduce, SegmentedScan};
pub use select::{Partition, Select, SelectBy};

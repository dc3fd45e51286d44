//! Refuses host memory that Linux would grant, and then kill the process for.
//!
//! Linux finds memory for a page only when the page is first written. So an allocation that succeeds proves nothing, and
//! the kernel's figures leave it out until it is used. A [`Grant`] compares a size with those figures, and then writes to each
//! page while it keeps comparing. Whatever has been granted is thus counted, by this process and by all others.
//!
//! ```
//! use wakeline_host_memory::Grant;
//!
//! let grant = Grant::new(8 << 20)?;
//! let mut bytes = Vec::<u8>::with_capacity(8 << 20);
//! grant.touch(bytes.spare_capacity_mut())?;
//! # Ok::<(), wakeline_host_memory::Shortage>(())
//! ```
//!
//! Other systems are not asked, and there nothing is refused. Nor is anything with `WAKELINE_CHECK_HOST_MEMORY=0`.

mod caches;
mod grant;
mod headroom;
mod limits;
mod shortage;
mod watch;

pub use caches::{Cache, register_cache};
pub use grant::{Grant, check};
pub use limits::max_bytes;
pub use shortage::Shortage;
pub use watch::wait_until_exhausted;

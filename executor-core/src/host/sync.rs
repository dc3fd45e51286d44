//! The primitives under the wake-up protocol. `tests/wake_up.rs` builds the same protocol on loom's instead.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8};

pub(crate) use parking_lot::{Condvar, Mutex};

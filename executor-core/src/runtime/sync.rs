//! The primitives under the wake-up protocol. `tests/wake_up.rs` builds the same protocol on loom's instead.

pub(super) use std::sync::atomic::{AtomicBool, AtomicU8};

pub(super) use parking_lot::{Condvar, Mutex};

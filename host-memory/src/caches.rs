//! The caches that give their memory back before anything is refused.

use std::sync::{Mutex, PoisonError, Weak};

static CACHES: Mutex<Vec<Weak<dyn Cache>>> = Mutex::new(Vec::new());

/// Host memory that is kept only to save time.
pub trait Cache: Send + Sync {
    /// Frees it. Any thread that finds the host short of memory may call this.
    fn release(&self);
}

/// Has `cache` released whenever the host is short of memory, for as long as it lives.
pub fn register_cache(cache: Weak<dyn Cache>) {
    let mut caches = CACHES.lock().unwrap_or_else(PoisonError::into_inner);
    caches.retain(|cache| cache.strong_count() > 0);
    caches.push(cache);
}

pub(crate) fn release_all() {
    let caches = CACHES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for cache in caches.iter().filter_map(Weak::upgrade) {
        cache.release();
    }
}

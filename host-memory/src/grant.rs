//! Asking for memory, and making it the process's own.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Shortage, caches, limits};

/// No system has smaller pages.
const PAGE_BYTES: usize = 4096;
/// The bytes that are touched at a time. A smaller grant is not touched, since its user will fill it before it matters.
const STEP_BYTES: usize = 1 << 20;
/// The allowance is one part in this many of what is to spare, so that as many processes may all use theirs.
const ALLOWANCE_SHARE: u64 = 256;
const MAX_ALLOWANCE: u64 = 64 << 20;

/// The bytes that may be taken before the kernel is asked again. It orders nothing.
static ALLOWANCE: AtomicU64 = AtomicU64::new(STEP_BYTES as u64);

/// Fails unless the host has this many bytes to give. It reserves nothing, so it is for memory that is about to be written.
///
/// Most small sizes cost one atomic operation.
pub fn check(bytes: usize) -> Result<(), Shortage> {
    admit(bytes as u64, bytes as u64)
}

/// Takes `step` bytes, provided that `wanted` bytes, which include them, are to be had.
fn admit(step: u64, wanted: u64) -> Result<(), Shortage> {
    if ALLOWANCE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(step)).is_ok() {
        return Ok(());
    }
    let Some(mut headroom) = limits::tightest() else { return Ok(()) };
    // A small request may be part of the work that reports a shortage, or of a collective that other ranks wait in.
    if wanted < STEP_BYTES as u64 && wanted > headroom.available() && !headroom.is_exhausted() {
        return Ok(());
    }
    if wanted > headroom.available() && wanted <= headroom.limit {
        caches::release_all();
        headroom = limits::tightest().unwrap_or(headroom);
    }
    let available = headroom.available();
    let spare = available.saturating_sub(wanted);
    ALLOWANCE.store((spare / ALLOWANCE_SHARE).min(MAX_ALLOWANCE), Relaxed);
    if wanted > available { Err(Shortage { wanted, available: Some(available) }) } else { Ok(()) }
}

/// Leave to make an allocation of some size, which is then to be [touched](Self::touch).
#[derive(Debug)]
pub struct Grant {
    bytes: u64,
    /// It orders nothing.
    touched: AtomicU64,
}

impl Grant {
    /// Fails unless the host has this many bytes to give.
    pub fn new(bytes: usize) -> Result<Self, Shortage> {
        check(bytes)?;
        Ok(Self { bytes: bytes as u64, touched: AtomicU64::new(0) })
    }

    /// Writes to each page of the allocation, or of one part of it while other threads do the rest.
    ///
    /// It fails if other threads or processes have meanwhile taken the memory. The caller then frees the allocation.
    pub fn touch<T>(&self, part: &mut [MaybeUninit<T>]) -> Result<(), Shortage> {
        if self.bytes < STEP_BYTES as u64 {
            return Ok(());
        }
        let len = size_of_val(part);
        let start = part.as_mut_ptr().cast::<u8>();
        for first in (0..len).step_by(STEP_BYTES) {
            let step = STEP_BYTES.min(len - first);
            let touched = self.touched.fetch_add(step as u64, Relaxed);
            admit(step as u64, self.bytes.saturating_sub(touched))
                .map_err(|shortage| shortage.on_top_of(touched))?;
            for offset in (first..first + step).step_by(PAGE_BYTES) {
                // SAFETY: the byte is within `part`, which is ours alone and may hold anything.
                unsafe { start.add(offset).write_volatile(0) };
            }
        }
        Ok(())
    }
}

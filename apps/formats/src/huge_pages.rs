//! Huge pages for large results.
//!
//! Faulting in a result 4 KiB at a time takes about as long as computing it.

/// Asks the kernel to back a large vector's allocation with huge pages. It is only a hint.
#[cfg(target_os = "linux")]
pub fn advise<T>(vector: &Vec<T>) {
    /// Smaller allocations gain little, and may share their mapping with others.
    const LEAST_BYTES: usize = 8 << 20;
    let bytes = vector.capacity() * size_of::<T>();
    if bytes < LEAST_BYTES {
        return;
    }
    // SAFETY: `sysconf` has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    // Rounding outwards keeps the mapping in one piece, which lets the allocator grow it without a copy.
    let lead = vector.as_ptr().addr() % page;
    let start = vector.as_ptr().wrapping_byte_sub(lead);
    // SAFETY: every page in the range holds part of the live allocation, and this advice changes neither
    // the content nor the protection of memory.
    unsafe { libc::madvise(start.cast_mut().cast(), lead + bytes, libc::MADV_HUGEPAGE) };
}

/// Does nothing here.
#[cfg(not(target_os = "linux"))]
pub fn advise<T>(_: &Vec<T>) {}

//! Large arrays on the host. Running out of memory for one is an error, and not an abort.

use std::collections::TryReserveError;

use rayon::prelude::*;

/// An empty vector with room for `len` elements, or an error if the host lacks the memory.
pub fn with_room<T>(len: usize) -> Result<Vec<T>, TryReserveError> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len)?;
    advise_huge_pages(&vector);
    Ok(vector)
}

/// Collects in parallel, or fails if the host lacks the memory.
pub fn collected<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Result<Vec<T>, TryReserveError> {
    let mut vector = with_room(items.len())?;
    vector.par_extend(items);
    Ok(vector)
}

/// `len` copies of `value`, or an error if the host lacks the memory.
pub fn filled<T: Clone + Send>(value: T, len: usize) -> Result<Vec<T>, TryReserveError> {
    collected(rayon::iter::repeat_n(value, len))
}

/// Cuts `items` into consecutive parts of these lengths, for threads to fill.
///
/// # Panics
///
/// If they add up to more than there is.
pub fn parts<T>(mut items: &mut [T], lens: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lens.map(|len| items.split_off_mut(..len).expect("the parts add up to the whole")).collect()
}

/// Asks the kernel to back a large vector's allocation with huge pages. It is only a hint. Faulting in a result 4 KiB at a time
/// takes about as long as computing it.
#[cfg(target_os = "linux")]
pub(crate) fn advise_huge_pages<T>(vector: &Vec<T>) {
    /// Smaller allocations gain little, and may share their mapping with others.
    const MIN_BYTES: usize = 8 << 20;
    let bytes = vector.capacity() * size_of::<T>();
    if bytes < MIN_BYTES {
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
pub(crate) fn advise_huge_pages<T>(_: &Vec<T>) {}

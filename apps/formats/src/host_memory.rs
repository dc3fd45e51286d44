//! Large arrays on the host. Running out of memory for one is an error, and neither an abort nor a kill.

use std::mem::MaybeUninit;
use std::slice;

use rayon::prelude::*;
use wakeline_host_memory::Grant;
pub use wakeline_host_memory::{Shortage, check};

/// The bytes of a new vector that one thread touches at a time.
const BYTES_A_TASK: usize = 4 << 20;
/// A vector that grows asks the host each time that it passes a multiple of this.
const BYTES_A_CHECK: usize = 1 << 20;

/// An empty vector with room for `len` elements, or an error if the host lacks the memory.
pub fn with_room<T>(len: usize) -> Result<Vec<T>, Shortage> {
    let bytes = len.saturating_mul(size_of::<T>());
    let grant = Grant::new(bytes)?;
    let mut vector = Vec::<T>::new();
    vector.try_reserve_exact(len).map_err(|_| Shortage::of_allocator(bytes))?;
    advise_huge_pages(&vector);
    // SAFETY: the vector is empty, and has room for this many bytes, which may hold anything.
    let room = unsafe { slice::from_raw_parts_mut(vector.as_mut_ptr().cast::<MaybeUninit<u8>>(), bytes) };
    if bytes <= BYTES_A_TASK {
        grant.touch(room)?;
    } else {
        room.par_chunks_mut(BYTES_A_TASK).try_for_each(|part| grant.touch(part))?;
    }
    Ok(vector)
}

/// Makes room for `more` elements that are about to be appended, or fails if the host lacks the memory.
///
/// The capacity doubles, but only what is used of it counts.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<(), Shortage> {
    let held = size_of_val(vector.as_slice());
    let wanted = held.saturating_add(more.saturating_mul(size_of::<T>()));
    if wanted / BYTES_A_CHECK > held / BYTES_A_CHECK {
        check((wanted - held).max(BYTES_A_CHECK)).map_err(|shortage| shortage.on_top_of(held as u64))?;
    }
    if vector.capacity() - vector.len() < more {
        vector.try_reserve(more).map_err(|_| Shortage::of_allocator(wanted))?;
        advise_huge_pages(vector);
    }
    Ok(())
}

/// Collects in parallel, or fails if the host lacks the memory.
pub fn collected<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Result<Vec<T>, Shortage> {
    let mut vector = with_room(items.len())?;
    vector.par_extend(items);
    Ok(vector)
}

/// `len` copies of `value`, or an error if the host lacks the memory.
pub fn filled<T: Clone + Send>(value: T, len: usize) -> Result<Vec<T>, Shortage> {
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
fn advise_huge_pages<T>(vector: &Vec<T>) {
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
fn advise_huge_pages<T>(_: &Vec<T>) {}

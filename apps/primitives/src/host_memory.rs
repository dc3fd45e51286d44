//! Large arrays on the host. Running out of memory for one is an error, and not an abort.

use rayon::prelude::*;
use wakeline_core::{Error, Result};

/// An empty vector with room for `len` elements, or an error if the host lacks the memory.
pub fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| {
        Error::System(format!("out of host memory: no room for {len} elements of {} bytes", size_of::<T>()))
    })?;
    wakeline_formats::huge_pages::advise(&vector);
    Ok(vector)
}

/// Collects in parallel, or fails if the host lacks the memory.
pub fn collected<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = with_room(items.len())?;
    vector.par_extend(items);
    Ok(vector)
}

/// `len` copies of `value`, or an error if the host lacks the memory.
pub fn filled<T: Clone + Send>(value: T, len: usize) -> Result<Vec<T>> {
    collected(rayon::iter::repeat_n(value, len))
}

/// Cuts `items` into consecutive parts of these lengths.
pub fn parts<T>(mut items: &mut [T], lens: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lens.map(|len| items.split_off_mut(..len).expect("the parts add up to the whole")).collect()
}

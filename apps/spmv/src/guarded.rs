//! Accesses that stop at the end of a buffer. They leave a kernel no check that could fail, and let an empty buffer mean "none".

use wakeline_core::lang::{Relaxed, helper};

use crate::Scalar;

#[helper]
pub(crate) fn read_or<T: Scalar>(buffer: &[T], at: usize, fallback: T) -> T {
    if at < buffer.len() { buffer[at] } else { fallback }
}

#[helper]
pub(crate) fn load_if<T: Scalar>(is_wanted: bool, buffer: &[Relaxed<T>], at: usize) -> T {
    if is_wanted && at < buffer.len() { buffer[at].load() } else { T::ZERO }
}

#[helper]
pub(crate) fn store_if<T: Scalar>(is_wanted: bool, buffer: &[Relaxed<T>], at: usize, value: T) {
    if is_wanted && at < buffer.len() {
        buffer[at].store(value);
    }
}

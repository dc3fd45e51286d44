//! Elements that any work-item may write.

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::{self, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use wakeline_ir::Type;
use wakeline_ir::rust::Sharing;

use super::support::Reader;
use super::{Integer, Number, Value};
use crate::Element;

/// Atomics order nothing but themselves. The end of a phase or of a launch orders all.
const RELAXED: atomic::Ordering = atomic::Ordering::Relaxed;

/// A number that work-items update atomically. A launch passes a buffer of `T` for it.
///
/// Each operation returns the old value. Floats are added in no particular order, so their sums may differ from run to run in the
/// last bits.
///
/// ```
/// use wakeline_core::lang::*;
///
/// #[kernel]
/// fn tally(_: Item, #[each] label: &u32, counts: &[Atomic<u32>]) {
///     counts[*label as usize].fetch_add(1);
/// }
/// ```
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

/// An element that any work-item may load and store, as a scatter does. A launch passes a buffer of `T` for it.
///
/// If two stores race, one of them wins, except that a struct may get fields from both. A load that races with a store may see
/// either value. A GPU may keep what it has loaded, so an item that waits for another's store needs an [`Atomic`].
#[repr(transparent)]
pub struct Relaxed<T>(UnsafeCell<T>);

// SAFETY: the cell is reached only through atomic operations of one size.
unsafe impl<T: Element> Sync for Atomic<T> {}
// SAFETY: as for `Atomic`.
unsafe impl<T: Element> Sync for Relaxed<T> {}

/// A number that can be [`Atomic`]: an integer or a float of 32 or 64 bits.
pub trait AtomicNumber: Number {}
impl AtomicNumber for u32 {}
impl AtomicNumber for i32 {}
impl AtomicNumber for f32 {}
impl AtomicNumber for u64 {}
impl AtomicNumber for i64 {}
impl AtomicNumber for f64 {}

/// Evaluates `$body` with the cell as the standard library's atomic of its size, and gives the result as a `T`.
macro_rules! with_word {
    ($cell:expr, |$word:ident| $body:expr) => {{
        const { assert!(align_of::<T>() == size_of::<T>()) };
        if size_of::<T>() == 4 {
            // SAFETY: the cell has this size and alignment, and all that reach it do so in this way.
            let $word = unsafe { AtomicU32::from_ptr($cell.0.get().cast()) };
            T::from_bits(<u32 as Number>::cast($body))
        } else {
            // SAFETY: as above.
            let $word = unsafe { AtomicU64::from_ptr($cell.0.get().cast()) };
            T::from_bits(<u64 as Number>::cast($body))
        }
    }};
}

impl<T: AtomicNumber> Atomic<T> {
    /// Its value.
    #[inline]
    pub fn load(&self) -> T {
        with_word!(self, |word| word.load(RELAXED))
    }

    /// Replaces its value.
    #[inline]
    pub fn store(&self, value: T) {
        self.swap(value);
    }

    /// Replaces its value, and returns the old one.
    #[inline]
    pub fn swap(&self, value: T) -> T {
        with_word!(self, |word| word.swap(value.to_bits().cast(), RELAXED))
    }

    /// Replaces its value with `new` if it has the bits of `expected`.
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T) -> T {
        let expected = expected.to_bits();
        let new = new.to_bits();
        with_word!(self, |word| word
            .compare_exchange(expected.cast(), new.cast(), RELAXED, RELAXED)
            .unwrap_or_else(|old| old))
    }

    #[inline]
    fn update(&self, change: impl Fn(T) -> T) -> T {
        let mut old = self.load();
        loop {
            let new = change(old);
            let found = if new.to_bits() == old.to_bits() { old } else { self.compare_and_swap(old, new) };
            if found.to_bits() == old.to_bits() {
                return old;
            }
            old = found;
        }
    }

    /// Adds to it. Integers wrap.
    #[inline]
    pub fn fetch_add(&self, value: T) -> T {
        if T::IS_FLOAT {
            return self.update(|old| old + value);
        }
        with_word!(self, |word| word.fetch_add(value.to_bits().cast(), RELAXED))
    }

    /// Subtracts from it. Integers wrap.
    #[inline]
    pub fn fetch_sub(&self, value: T) -> T {
        self.fetch_add(value.negated())
    }

    /// Lowers it to `value`. A NaN loses to a number.
    #[inline]
    pub fn fetch_min(&self, value: T) -> T {
        self.update(|old| old.lesser(value))
    }

    /// Raises it to `value`. A NaN loses to a number.
    #[inline]
    pub fn fetch_max(&self, value: T) -> T {
        self.update(|old| old.greater(value))
    }
}

impl<T: AtomicNumber + Integer> Atomic<T> {
    /// Clears the bits that `value` lacks.
    #[inline]
    pub fn fetch_and(&self, value: T) -> T {
        self.update(|old| old & value)
    }

    /// Sets the bits of `value`.
    #[inline]
    pub fn fetch_or(&self, value: T) -> T {
        self.update(|old| old | value)
    }

    /// Flips the bits of `value`.
    #[inline]
    pub fn fetch_xor(&self, value: T) -> T {
        self.update(|old| old ^ value)
    }
}

/// Runs `$body` for each word of the cell and of `$value`, a `T`. A word is as wide as the alignment allows.
macro_rules! for_each_word {
    ($cell:expr, $value:ident, |$word:ident, $own:ident| $body:expr) => {
        match align_of::<T>() {
            1 => for_each_word!(AtomicU8, u8, $cell, $value, $word, $own, $body),
            2 => for_each_word!(AtomicU16, u16, $cell, $value, $word, $own, $body),
            4 => for_each_word!(AtomicU32, u32, $cell, $value, $word, $own, $body),
            _ => for_each_word!(AtomicU64, u64, $cell, $value, $word, $own, $body),
        }
    };
    ($atomic:ty, $plain:ty, $cell:expr, $value:ident, $word:ident, $own:ident, $body:expr) => {
        for position in 0..size_of::<T>() / size_of::<$plain>() {
            // SAFETY: both words lie within a `T` and are aligned. `T` is plain data with no padding, and all that reach the cell
            // do so by words of this size.
            let ($word, $own) = unsafe {
                (
                    <$atomic>::from_ptr($cell.0.get().cast::<$plain>().add(position)),
                    &mut *(&raw mut $value).cast::<$plain>().add(position),
                )
            };
            $body;
        }
    };
}

impl<T: Value + Element> Relaxed<T> {
    /// Its value.
    #[inline(always)]
    pub fn load(&self) -> T {
        let mut value = T::zeroed();
        for_each_word!(self, value, |word, own| *own = word.load(RELAXED));
        value
    }

    /// Replaces its value.
    #[inline(always)]
    pub fn store(&self, mut value: T) {
        for_each_word!(self, value, |word, own| word.store(*own, RELAXED));
    }
}

/// What shared memory can hold: a [`Value`], an [`Atomic`] or a [`Relaxed`].
pub trait SharedElement: Sized {
    #[doc(hidden)]
    fn layout() -> (Type, Sharing);
    #[doc(hidden)]
    fn zeroed_element() -> Self;
}

impl<T: Value> SharedElement for T {
    fn layout() -> (Type, Sharing) {
        (T::ty(), Sharing::Plain)
    }

    #[inline(always)]
    fn zeroed_element() -> Self {
        Reader::new(&[]).take()
    }
}

impl<T: AtomicNumber> SharedElement for Atomic<T> {
    fn layout() -> (Type, Sharing) {
        (T::ty(), Sharing::Atomic)
    }

    #[inline(always)]
    fn zeroed_element() -> Self {
        Self(T::ZERO.into())
    }
}

impl<T: Value + Element> SharedElement for Relaxed<T> {
    fn layout() -> (Type, Sharing) {
        (T::ty(), Sharing::Relaxed)
    }

    #[inline(always)]
    fn zeroed_element() -> Self {
        Self(T::zeroed().into())
    }
}

impl<T: AtomicNumber> fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.load(), f)
    }
}

impl<T: Value + Element + fmt::Debug> fmt::Debug for Relaxed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.load().fmt(f)
    }
}

//! Host memory that transfers can own.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;

use crate::backend::{Space, bytes_of};
use crate::order::{Allocation, Storage};
use crate::{Buffer, Device, Element, Result};

/// An array in pinned host memory, which a device copies at full speed and without blocking the caller.
///
/// It is used as a slice. A transfer takes it and hands it back, so it is never in flight while you hold it.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut x = device.alloc::<u32>(2)?;
/// let mut staging = device.alloc_pinned::<u32>(2)?;
///
/// for step in 1..=3 {
///     staging.fill(step);
///     staging = queue.upload(staging, &mut x)?.await?;
/// }
///
/// assert_eq!(*queue.download(&x)?.await?, [3, 3]);
/// # Ok(()) }) }
/// ```
pub struct Pinned<T> {
    allocation: Allocation,
    device: Device,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Pinned<T> {
    /// The caller must overwrite all of it before it is dereferenced.
    pub(crate) fn uninitialized(device: &Device, len: usize) -> Result<Self> {
        let allocation = Allocation::new(device.runtime(), Space::Pinned, bytes_of::<T>(len)?)?;
        Ok(Self { allocation, device: device.clone(), len, element: PhantomData })
    }

    pub(crate) fn zeroed(device: &Device, len: usize) -> Result<Self> {
        let pinned = Self::uninitialized(device, len)?;
        // SAFETY: the allocation is ours alone and holds `len` elements, and zero bits are an `Element`.
        unsafe { pinned.start().write_bytes(0, len) };
        Ok(pinned)
    }

    pub(crate) fn copy_of(device: &Device, values: &[T]) -> Result<Self> {
        let pinned = Self::uninitialized(device, values.len())?;
        // SAFETY: the allocation is ours alone, and holds as many elements.
        unsafe { pinned.start().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(pinned)
    }

    fn start(&self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.allocation.memory.address)
    }
}

/// Makes it a [host buffer](crate::Device::alloc_host), without a copy.
impl<T: Element> From<Pinned<T>> for Buffer<T> {
    fn from(pinned: Pinned<T>) -> Self {
        Self::of(&pinned.device, Storage::whole(pinned.allocation, pinned.len * size_of::<T>()))
    }
}

impl<T: Element> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the allocation is aligned, initialized and ours alone, and holds `len` elements.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T: Element> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl<T: Element> AsRef<[T]> for Pinned<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T: Element> IntoIterator for &'a Pinned<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Element + PartialEq> PartialEq for Pinned<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

/// Host memory that a transfer can own: a [`Pinned`] array or a `Vec`.
///
/// A `Vec` suits data that is copied once. Drivers copy it more slowly, and may block the caller meanwhile.
pub trait HostMemory<T>: sealed::Elements<T> + Send + 'static {}

impl<T: Element> HostMemory<T> for Pinned<T> {}
impl<T: Element> HostMemory<T> for Vec<T> {}

mod sealed {
    /// Memory that stays where it is when its owner moves.
    pub trait Elements<T> {
        /// The address and the number of its elements.
        fn elements(&mut self) -> (usize, usize);
    }

    impl<T: crate::Element> Elements<T> for super::Pinned<T> {
        fn elements(&mut self) -> (usize, usize) {
            (self.allocation.memory.address, self.len)
        }
    }

    impl<T> Elements<T> for Vec<T> {
        fn elements(&mut self) -> (usize, usize) {
            (self.as_mut_ptr().expose_provenance(), self.len())
        }
    }
}

//! What a buffer can hold.

use super::Memory;
use crate::{Error, Result};

/// What a buffer can hold: plain data, of which every bit pattern is a value.
///
/// Every [`bytemuck::Pod`] type is one. Its size must not be 0, nor its alignment above 64.
#[diagnostic::on_unimplemented(
    note = "for a struct of your own, add `#[repr(C)]` and derive `bytemuck::Pod` and `bytemuck::Zeroable`"
)]
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// The size in bytes of `len` elements.
pub(crate) fn bytes_of<T: Element>(len: usize) -> Result<usize> {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= Memory::ALIGN) };
    len.checked_mul(size_of::<T>()).ok_or_else(|| {
        Error::InvalidArgument(format!("{len} elements of {} bytes exceed the address space", size_of::<T>()))
    })
}

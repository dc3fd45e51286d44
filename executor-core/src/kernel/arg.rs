//! The arguments of a launch.

use std::fmt;

use smallvec::SmallVec;

use super::type_code::TypeCode;
use crate::backend::{Access, RawArg, ValueBytes};
use crate::order::Span;
use crate::{Buffer, Element, View, ViewMut};

/// Builds the arguments of [`Queue::launch`](crate::Queue::launch) from anything that converts into an [`Arg`].
///
/// Given `x: &mut Buffer`, pass `&mut *x` to keep using it, and take its length beforehand. Cast a `usize` to `u64`.
#[macro_export]
macro_rules! args {
    ($($arg:expr),* $(,)?) => { [$($crate::Arg::from($arg)),*] };
}

/// One argument of a kernel, with what the kernel does to it.
///
/// `&buffer` and a [`View`] convert into one that is read, `&mut buffer` and a [`ViewMut`] into one that is read
/// and written, and a number into a value.
pub struct Arg<'a>(pub(super) Passed<'a>);

pub(super) enum Passed<'a> {
    Buffer(Span<'a>, Access, TypeCode),
    Value(SmallVec<[u8; 16]>, TypeCode),
}

impl<'a> Arg<'a> {
    /// Any plain value, such as a `#[repr(C)]` struct. The backend aligns it as the kernel declares.
    pub fn value<T: Element>(value: T) -> Self {
        Self(Passed::Value(SmallVec::from_slice(bytemuck::bytes_of(&value)), TypeCode::of::<T>()))
    }

    /// A buffer of which the kernel writes every element without reading it, so earlier poison does not matter. The
    /// simulator holds the kernel to that, by spoiling the buffer first.
    pub fn overwrite<T: Element>(buffer: impl Into<ViewMut<'a, T>>) -> Self {
        Self(Passed::Buffer(buffer.into().0.span, Access::Overwrite, TypeCode::of::<T>()))
    }

    #[inline]
    pub(crate) fn usage(&self) -> Option<(Span<'a>, Access)> {
        match self.0 {
            Passed::Buffer(span, access, _) => Some((span, access)),
            Passed::Value(..) => None,
        }
    }

    #[inline]
    pub(crate) fn write_raw(&self, raw: &mut RawArg) {
        match &self.0 {
            Passed::Buffer(span, access, _) => *raw = span.raw_arg(*access),
            Passed::Value(bytes, _) => *raw = RawArg::Value(ValueBytes(SmallVec::from_slice(bytes))),
        }
    }

    pub(crate) fn to_raw(&self) -> RawArg {
        let mut raw = RawArg::UNSET;
        self.write_raw(&mut raw);
        raw
    }
}

impl<'a, T: Element> From<View<'a, T>> for Arg<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self(Passed::Buffer(view.span, Access::Read, TypeCode::of::<T>()))
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for Arg<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self(Passed::Buffer(view.0.span, Access::Update, TypeCode::of::<T>()))
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Arg<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        View::from(buffer).into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Arg<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        ViewMut::from(buffer).into()
    }
}

impl<'a, T: Element> From<&'a ViewMut<'_, T>> for Arg<'a> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        View::from(view).into()
    }
}

impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for Arg<'a> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        ViewMut::from(view).into()
    }
}

macro_rules! numbers_are_values {
    ($($number:ty),*) => {$(
        impl From<$number> for Arg<'_> {
            fn from(value: $number) -> Self {
                Self::value(value)
            }
        }
    )*};
}
numbers_are_values!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Passed::Buffer(span, access, _) => write!(f, "{access:?}({} bytes)", span.bytes),
            Passed::Value(bytes, _) => write!(f, "Value({bytes:?})"),
        }
    }
}

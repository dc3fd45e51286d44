//! Borrowed ranges of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use crate::backend::Access;
use crate::error::ensure;
use crate::order::Span;
use crate::{Buffer, Completion, Device, Element, RawBuffer, Result};

/// A range of a [`Buffer`] to read. `&buffer` converts into one.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![0.5f32, 1.0, 2.0])?;
///
/// let bits = x.slice(1..2)?.cast::<u32>()?;
///
/// assert_eq!(*queue.download(bits)?.await?, [1.0f32.to_bits()]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) span: Span<'a>,
    device: &'a Device,
    element: PhantomData<T>,
}

/// A range of a [`Buffer`] to write. `&mut buffer` converts into one.
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>);

/// What a [kernel](crate::lang) writes. `&mut buffer` and a [`ViewMut`] convert into one that it may also read.
pub struct Output<'a, T> {
    pub(crate) view: ViewMut<'a, T>,
    pub(crate) access: Access,
}

impl<'a, T: Element> Output<'a, T> {
    /// One of which the kernel writes every element without reading it, so earlier poison does not matter. The simulator holds
    /// the kernel to that, by spoiling the buffer first.
    pub fn overwrite(buffer: impl Into<ViewMut<'a, T>>) -> Self {
        Self { view: buffer.into(), access: Access::Overwrite }
    }
}

impl<'a, T: Element> From<ViewMut<'a, T>> for Output<'a, T> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self { view, access: Access::Update }
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Output<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        ViewMut::from(buffer).into()
    }
}

impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for Output<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        ViewMut::from(view).into()
    }
}

impl<'a, T: Element> View<'a, T> {
    /// The device of its buffer.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.bytes / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where its elements are. Nothing orders other code's use of them: see [`Queue::native`](crate::Queue::native) and
    /// [`Buffer::idle`].
    pub fn raw(&self) -> RawBuffer {
        RawBuffer::of(self.span)
    }

    /// [`Buffer::idle`] of its whole buffer.
    pub fn idle(&self) -> Completion {
        Completion::of(self.span.whole().users())
    }

    /// A range within this one.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        ensure!(
            start <= end && end <= self.len(),
            "{start}..{end} is not a range of {} elements",
            self.len()
        );
        Ok(Self { span: self.span.part(start * size_of::<T>()..end * size_of::<T>()), ..self })
    }

    /// The same memory as elements of another type, if it is a whole number of them and aligned for them.
    pub fn cast<U: Element>(self) -> Result<View<'a, U>> {
        let raw = self.raw();
        let name = std::any::type_name::<U>();
        ensure!(
            size_of::<U>() > 0 && raw.bytes.is_multiple_of(size_of::<U>()),
            "{} bytes are not a whole number of {name}",
            raw.bytes
        );
        ensure!(
            align_of::<U>() <= crate::backend::Memory::ALIGN
                && (raw.offset | raw.address).is_multiple_of(align_of::<U>()),
            "the view is not aligned for {name}"
        );
        Ok(View { span: self.span, device: self.device, element: PhantomData })
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> View<'a, u8> {
        View { span: self.span, device: self.device, element: PhantomData }
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// The device of its buffer.
    pub fn device(&self) -> &'a Device {
        self.0.device
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A range within this one.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The same memory as elements of another type, if it is a whole number of them and aligned for them.
    pub fn cast<U: Element>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> ViewMut<'a, u8> {
        ViewMut(self.0.into_bytes())
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self { span: buffer.storage.span(), device: buffer.device(), element: PhantomData }
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for ViewMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self(View::from(&*buffer))
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::from(&*buffer)
    }
}

impl<'a, T: Element> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.0
    }
}

/// Lends the view to one operation, so that it can be used again.
impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        Self(view.0)
    }
}

impl<T: Element> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View<{}>[{}]", std::any::type_name::<T>(), self.len())
    }
}

impl<T: Element> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut<{}>[{}]", std::any::type_name::<T>(), self.len())
    }
}

impl<T: Element> fmt::Debug for Output<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?})", self.access, self.view)
    }
}

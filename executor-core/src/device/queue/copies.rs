//! Copies within a device, and between it and the host.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Queue;
use crate::backend::{Access, HostBytes, Rows};
use crate::error::ensure;
use crate::order::{Mark, Operation, TransferDirection};
use crate::{Buffer, Completion, Element, HostMemory, Pinned, Request, Result, View, ViewMut};

impl Queue {
    /// Copies host memory into a buffer of the same length. The request hands the host memory back.
    pub fn upload<'a, T: Element, H: HostMemory<T>>(
        &self,
        from: H,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request<H>> {
        self.transfer(TransferDirection::Upload, from, to.into().0)
    }

    /// Copies a slice into a buffer of the same length, through pinned memory from the pool. The slice is free again when this returns.
    pub fn upload_slice<'a, T: Element>(
        &self,
        from: &[T],
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        Ok(self.upload(Pinned::copy_of(&self.device, from)?, to)?.event())
    }

    /// Makes a new buffer with the contents of `from`, which is dropped once it has been copied.
    pub fn upload_new<T: Element>(&self, mut from: impl HostMemory<T>) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialized(&self.device, from.elements().1)?;
        self.upload(from, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies a buffer into pinned memory from the pool.
    pub fn download<'a, T: Element>(&self, from: impl Into<View<'a, T>>) -> Result<Request<Pinned<T>>> {
        let from = from.into();
        self.download_into(from, Pinned::uninitialized(&self.device, from.len())?)
    }

    /// Copies a buffer into host memory of the same length, which the request hands back.
    pub fn download_into<'a, T: Element, H: HostMemory<T>>(
        &self,
        from: impl Into<View<'a, T>>,
        to: H,
    ) -> Result<Request<H>> {
        self.transfer(TransferDirection::Download, to, from.into())
    }

    /// Submits a copy between a buffer and `host`, which the backend's request owns until the copy is done.
    fn transfer<T: Element, H: HostMemory<T>>(
        &self,
        direction: TransferDirection,
        mut host: H,
        buffer: View<'_, T>,
    ) -> Result<Request<H>> {
        let (address, len) = host.elements();
        let access = match direction {
            TransferDirection::Upload => check_lengths(len, buffer.len()).map(|()| Access::Overwrite),
            TransferDirection::Download => check_lengths(buffer.len(), len).map(|()| Access::Read),
        }?;
        let span = buffer.span;
        ensure!(!span.is_on_host(), "{BOTH_ON_HOST}");
        self.runtime().check_unobserved("an upload or a download, unlike a copy with a host buffer,")?;
        let slot = Arc::new(Mutex::new(Some(host)));
        let transfer =
            Operation::transfer(direction, span, HostBytes::new(address, span.bytes, slot.clone()));
        Ok(Request::with_slot(self.lane.submit(&[(span, access)], &[], Mark::AtOnce, &transfer)?, slot))
    }

    /// Copies one buffer into another of the same length. One of them may be a
    /// [host buffer](crate::Device::alloc_host).
    pub fn copy<'a, T: Element>(
        &self,
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let from = from.into();
        let to = to.into().0;
        check_lengths(from.len(), to.len())?;
        ensure!(!(from.span.is_on_host() && to.span.is_on_host()), "{BOTH_ON_HOST}");
        self.lane.copy(from.span, to.span).map(Completion::one)
    }

    /// Sets every byte of a device buffer to zero.
    pub fn zero<'a, T: Element>(&self, buffer: impl Into<ViewMut<'a, T>>) -> Result<Completion> {
        let span = buffer.into().0.span;
        ensure!(!span.is_on_host(), "a host buffer cannot be zeroed on the device: use a host task");
        let uses = [(span, Access::Overwrite)];
        self.lane.submit(&uses, &[], Mark::AtOnce, &Operation::zero(span)).map(Completion::one)
    }

    /// Copies a rectangle, counted in elements, from the start of one buffer to the start of another. Slice them to
    /// start elsewhere. One of them may be a [host buffer](crate::Device::alloc_host).
    ///
    /// ```
    /// # use wakeline_core::Rows;
    /// # fn main() -> wakeline_core::Result<()> {
    /// let device = wakeline_reference::open()?;
    /// let queue = device.queue()?;
    /// let (matrix, mut column) = (queue.upload_new(vec![1u8, 2, 3, 4, 5, 6])?, device.alloc(2)?);
    /// queue.copy_2d(matrix.slice(1..)?, &mut column, Rows::new(2, 1).with_strides(3, 1))?;
    /// assert_eq!(*queue.download(&column)?.wait()?, [2, 5]);
    /// # Ok(()) }
    /// ```
    pub fn copy_2d<'a, T: Element>(
        &self,
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
        rows: Rows,
    ) -> Result<Completion> {
        let from = from.into();
        let to = to.into().0;
        let Rows { count, len, .. } = rows;
        ensure!(!(from.span.is_on_host() && to.span.is_on_host()), "{BOTH_ON_HOST}");
        // The part of a buffer that the rows span, and their stride in bytes.
        let extent = |view: View<'a, T>, stride: usize| {
            if count <= 1 || len == 0 {
                let part = view.slice(..count.min(1) * len)?.span;
                return Ok((part, part.bytes));
            }
            ensure!(stride >= len, "rows of {len} elements cannot start {stride} apart");
            let end = (count - 1).saturating_mul(stride).saturating_add(len);
            ensure!(
                end <= view.len(),
                "{count} rows of {len} elements, {stride} apart, do not fit in {}",
                view.len()
            );
            Ok((view.slice(..end)?.span, stride * size_of::<T>()))
        };
        let (from, from_stride) = extent(from, rows.from_stride)?;
        let (to, to_stride) = extent(to, rows.to_stride)?;
        let rows = Rows { count, len: len.saturating_mul(size_of::<T>()), from_stride, to_stride };
        let uses = [
            (from, Access::Read),
            (to, if to_stride == rows.len { Access::Overwrite } else { Access::Update }),
        ];
        let copy = Operation::copy_rows(from.place(), to.place(), rows);
        self.lane.submit(&uses, &[], Mark::AtOnce, &copy).map(Completion::one)
    }
}

const BOTH_ON_HOST: &str = "one side of a copy must be on the device: use a host task";

pub(super) fn check_lengths(from: usize, to: usize) -> Result<()> {
    ensure!(from == to, "cannot copy {from} elements into {to}");
    Ok(())
}

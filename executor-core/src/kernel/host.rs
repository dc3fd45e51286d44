//! The host's form of a kernel.

use std::{ptr, slice};

use crate::backend::{Access, KernelSource, RawArg};
use crate::error::catch_panic;
use crate::{Element, Error, Result};

/// A kernel as a Rust function. It is called once for a launch and does all the work, with threads if it likes.
/// A panic fails the launch. It must not wait for other work of its device.
pub type HostFn = fn(&mut HostArgs<'_>);

/// The arguments of a [`HostFn`], to be taken in order. Taking one as the wrong kind or size panics.
#[derive(Debug)]
pub struct HostArgs<'a> {
    args: &'a [RawArg],
    taken: usize,
}

impl KernelSource {
    /// Calls the host function, for a backend whose memory handles are host addresses. A panic becomes an error.
    ///
    /// # Safety
    ///
    /// Every buffer in `args` is initialized host memory at `memory + offset`, with exposed provenance. Nothing
    /// else writes to any of them during the call, or reads a writable one.
    pub unsafe fn run_on_host(&self, args: &[RawArg]) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        catch_panic(|| (self.host)(&mut unsafe { HostArgs::new(args) }))
            .map_err(|reason| Error::Kernel { kernel: self.name.clone(), reason })
    }
}

impl<'a> HostArgs<'a> {
    /// # Safety
    ///
    /// As for [`KernelSource::run_on_host`], while this lives.
    pub(crate) unsafe fn new(args: &'a [RawArg]) -> Self {
        Self { args, taken: 0 }
    }

    /// Takes the next argument as a buffer to read.
    pub fn read<T: Element>(&mut self) -> &'a [T] {
        let (start, bytes) = self.buffer(false);
        // SAFETY: the caller of `new` promised this memory, and an argument is taken only once.
        bytemuck::cast_slice(unsafe { slice::from_raw_parts(start, bytes) })
    }

    /// Takes the next argument as a buffer to write.
    pub fn write<T: Element>(&mut self) -> &'a mut [T] {
        let (start, bytes) = self.buffer(true);
        // SAFETY: as in `read`. The buffer is writable, so it was borrowed exclusively and no other overlaps it.
        bytemuck::cast_slice_mut(unsafe { slice::from_raw_parts_mut(start, bytes) })
    }

    /// Takes the next argument as a value.
    pub fn value<T: Element>(&mut self) -> T {
        match self.next() {
            (_, RawArg::Value(bytes)) if bytes.len() == size_of::<T>() => bytemuck::pod_read_unaligned(bytes),
            (index, _) => panic!("argument {index} is not a value of {} bytes", size_of::<T>()),
        }
    }

    fn buffer(&mut self, to_write: bool) -> (*mut u8, usize) {
        match self.next() {
            (_, &RawArg::Buffer { memory, offset, bytes, access }) if access != Access::Read || !to_write => {
                (ptr::with_exposed_provenance_mut(memory.0 + offset), bytes)
            }
            (index, _) => {
                panic!("argument {index} is not a {}buffer", if to_write { "writable " } else { "" })
            }
        }
    }

    fn next(&mut self) -> (usize, &'a RawArg) {
        let index = self.taken;
        self.taken += 1;
        (index, self.args.get(index).unwrap_or_else(|| panic!("argument {index} was not passed")))
    }
}

//! The host's form of a kernel.

use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, slice};

use wakeline_ir::interpreter::{self, Argument};

use crate::backend::failed_check::FailedCheck;
use crate::backend::{Access, KernelSource, RawArg};
use crate::error::describe_panic;
use crate::{Element, Error, Result};

/// A kernel as a Rust function. It is called once for a launch and does all the work, with threads if it likes:
/// rayon's are best used within [`in_pool`](crate::host::in_pool).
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
    /// else writes to any of them during the call, or reads a writable one. They are the arguments of a launch of this kernel.
    pub unsafe fn run_on_host(&self, args: &[RawArg]) -> Result<()> {
        let failed = |kernel: &str, reason| Error::Kernel { kernel: kernel.into(), reason };
        let name = self.program.as_ref().map_or(&self.name, |program| &program.name);
        // SAFETY: our caller makes the same promise.
        let mut host_args = unsafe { HostArgs::new(args) };
        let Some(host) = self.host else {
            return self.interpret(host_args).map_err(|reason| failed(name, reason));
        };
        let Err(payload) = FailedCheck::catch(|| host(&mut host_args)) else { return Ok(()) };
        let Some(FailedCheck(site)) = payload.downcast_ref() else {
            return Err(failed(name, describe_panic(&*payload)));
        };
        let position =
            self.program.as_ref().and_then(|program| program.checks.iter().position(|check| check == site));
        let (Some(position), Some(RawArg::Value(status))) = (position, args.last()) else {
            return Err(failed(name, (*site).into()));
        };
        let address = bytemuck::pod_read_unaligned::<u64>(status) as usize;
        // SAFETY: the core ends the arguments of a program that has checks with the address of its status word.
        unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) }
            .store(position as u32 + 1, Ordering::Release);
        Ok(())
    }

    /// Runs a program that has no host function. The core has put its grid after its arguments.
    fn interpret(&self, mut args: HostArgs<'_>) -> Result<(), String> {
        let (Some(program), Some((RawArg::Value(grid), own))) = (&self.program, args.args.split_last())
        else {
            return Err("it has no form for the host".into());
        };
        let [groups, group_size] = bytemuck::pod_read_unaligned::<[[usize; 3]; 2]>(grid);
        let take = |arg: &RawArg| match arg {
            RawArg::Value(_) => Argument::Read(args.value_bytes()),
            RawArg::Buffer { access: Access::Read, .. } => Argument::Read(args.read()),
            RawArg::Buffer { .. } => Argument::Write(args.write()),
        };
        let mut arguments: Vec<_> = own.iter().map(take).collect();
        interpreter::run(program, groups, group_size.map(|along| along as u32), &mut arguments)
            .map_err(|error| error.to_string())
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

    /// Takes the next argument as the bytes of a value.
    pub(crate) fn value_bytes(&mut self) -> &'a [u8] {
        match self.next() {
            (_, RawArg::Value(bytes)) => bytes,
            (index, _) => panic!("argument {index} is not a value"),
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

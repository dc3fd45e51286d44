//! The raw values that cross from the core to a backend.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;
use wakeline_ir::Program;

use crate::HostFn;

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Space {
    /// Memory that kernels use.
    Device,
    /// Host memory that the device can copy to and from asynchronously.
    Pinned,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
        })
    }
}

/// How a queue's work competes with that of other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For bulk work.
    #[default]
    Normal,
    /// For short work that others wait on. It takes the next free place on a busy device.
    High,
}

/// A backend's raw handle on an allocation, such as a `CUdeviceptr` or a `cl_mem`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryHandle(pub usize);

/// A backend's raw handle on a queue, such as a `CUstream` or a `cl_command_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueHandle(pub usize);

/// A backend's raw handle on a loaded kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelHandle(pub usize);

/// An allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Memory {
    /// The backend's handle.
    pub handle: MemoryHandle,
    /// The host address of pinned memory. For device memory, its address if it has one, or else 0.
    pub address: usize,
}

impl Memory {
    /// The least alignment of an allocation, and so the most that an element can ask for.
    pub const ALIGN: usize = 64;

    /// Memory with a handle, and an [`address`](Self::address) that may be 0.
    pub fn new(handle: MemoryHandle, address: usize) -> Self {
        Self { handle, address }
    }

    /// Memory whose handle is its address, as on CUDA and on the host.
    pub fn at(address: usize) -> Self {
        Self { handle: MemoryHandle(address), address }
    }
}

/// What another process needs to map an allocation, such as a `CUipcMemHandle`.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct MemoryTicket(pub [u8; 64]);

/// One side of a copy. A backend must handle every case, so none will be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A byte offset into a device allocation.
    Device(MemoryHandle, usize),
    /// A host address, pinned or not.
    Host(usize),
}

impl Place {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Device(memory, offset) => Self::Device(memory, offset + bytes),
            Self::Host(address) => Self::Host(address + bytes),
        }
    }

    /// The address, for a backend whose memory handles are addresses.
    pub fn address(self) -> usize {
        match self {
            Self::Device(memory, offset) => memory.0 + offset,
            Self::Host(address) => address,
        }
    }
}

/// The shape of a two-dimensional copy: in elements for [`Queue::copy_2d`](crate::Queue::copy_2d), and in bytes for a
/// backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rows {
    /// The number of rows.
    pub count: usize,
    /// The length of each.
    pub len: usize,
    /// From the start of one row to the start of the next, in the source.
    pub from_stride: usize,
    /// The same in the target.
    pub to_stride: usize,
}

impl Rows {
    /// `count` rows of `len`, packed on both sides.
    pub fn new(count: usize, len: usize) -> Self {
        Self { count, len, from_stride: len, to_stride: len }
    }

    /// Sets how far apart they start in the source and in the target.
    #[must_use]
    pub fn with_strides(self, from_stride: usize, to_stride: usize) -> Self {
        Self { from_stride, to_stride, ..self }
    }

    /// Where each row starts on both sides, for a backend that copies them singly.
    pub fn starts(self, from: Place, to: Place) -> impl Iterator<Item = (Place, Place)> {
        (0..self.count).map(move |row| (from.plus(row * self.from_stride), to.plus(row * self.to_stride)))
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.from_stride == self.len && self.to_stride == self.len
    }
}

/// Words in memory for a queue to [wait for](super::Executor::wait_for_words). Each is the address of a `u64` that is used only atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Words {
    /// The word that the others are compared with. Only this queue's work writes it.
    pub base: usize,
    /// Each word that other devices' kernels raise, and by how much it must exceed the base.
    pub leads: Vec<(usize, u64)>,
}

/// What an operation does with a range of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It only reads.
    Read,
    /// It reads and writes.
    Update,
    /// It writes all of the range, and reads nothing that it has not written.
    Overwrite,
}

/// A kernel argument as a backend sees it. A backend must handle every case, so none will be added.
#[derive(Clone, Debug)]
pub enum RawArg {
    /// A range of a device allocation. Several arguments may lie in one allocation, but a range that is written overlaps no other.
    #[non_exhaustive]
    Buffer {
        /// The allocation.
        memory: MemoryHandle,
        /// Where the range starts, in bytes. A view can start at any element, so this need not be aligned to more than one.
        offset: usize,
        /// Its length in bytes, which may be 0.
        bytes: usize,
        /// What the kernel does with it.
        access: Access,
    },
    /// The bytes of a value.
    Value(ValueBytes),
}

impl RawArg {
    /// Stands in an array until an argument is written there.
    pub(crate) const UNSET: Self =
        Self::Buffer { memory: MemoryHandle(0), offset: 0, bytes: 0, access: Access::Read };
}

/// The bytes of a value that is passed to a kernel, with no particular alignment.
#[derive(Clone, Debug)]
pub struct ValueBytes(pub(crate) SmallVec<[u8; 16]>);

impl std::ops::Deref for ValueBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// A kernel in the form that the core chose for a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(unpredictable_function_pointer_comparisons, reason = "a false difference only loads a kernel twice")]
pub struct KernelSource {
    /// The entry point.
    pub name: String,
    /// The definitions and the source, to follow the [prelude](super::Dialect::prelude). Empty unless the dialect is C.
    pub text: String,
    /// The source uses features of one architecture alone, as `sm_90a` allows.
    pub exact_architecture: bool,
    /// The typed form, unless the kernel is written in C or the device gets a variant. `text` is generated from it. With
    /// [`Dialect::Typed`](super::Dialect::Typed), it is always there.
    pub program: Option<Arc<Program>>,
    /// `None` if the host interprets the program.
    pub(crate) host: Option<HostFn>,
}

/// Hashing a program takes about half as long as lowering it, so that is done only if nothing else tells it from others.
impl Hash for KernelSource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.text, self.host).hash(state);
        if self.text.is_empty() && self.host.is_none() {
            self.program.hash(state);
        }
    }
}

//! What a device is and what it can do.

/// A device's identity and capabilities.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's bare name, such as `cuda`.
    pub backend: &'static str,
    /// The device's position in its backend's list.
    pub index: usize,
    /// The name that the vendor gives it.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// What it can do.
    pub capabilities: Capabilities,
    /// What tells the hardware from any other, in any process, if the backend knows.
    pub uuid: Option<[u8; 16]>,
    /// Why it cannot be opened, if it cannot. It is listed all the same, so that the others keep their indices.
    pub unusable: Option<String>,
}

impl DeviceInfo {
    /// Describes a device.
    pub fn new(
        backend: &'static str,
        index: usize,
        name: impl Into<String>,
        kind: DeviceKind,
        capabilities: Capabilities,
    ) -> Self {
        Self { backend, index, name: name.into(), kind, capabilities, uuid: None, unusable: None }
    }
}

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The host's processor.
    Cpu,
    /// Anything else, such as an FPGA or an emulator of one.
    Other,
}

/// The form in which a backend takes kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// The kernel's Rust function.
    Host,
    /// CUDA C++.
    Cuda,
    /// OpenCL C.
    OpenCl,
    /// The [typed form](super::KernelSource::program), which the backend lowers to a language of its own. It cannot run kernels
    /// that are written in C.
    Typed,
}

impl Dialect {
    /// What defines the macros of portable C in it, to go before a [source](super::KernelSource::text). Empty if it is not C.
    pub fn prelude(self) -> &'static str {
        match self {
            Self::Host | Self::Typed => "",
            Self::Cuda => include_str!("../kernel/prelude.cu"),
            Self::OpenCl => include_str!("../kernel/prelude.cl"),
        }
    }
}

/// What a device can do. A backend starts from [`Capabilities::new`] and sets what differs.
///
/// ```
/// use wakeline_core::{Capabilities, DeviceInfo, DeviceKind, Dialect};
///
/// let mut capabilities = Capabilities::new(Dialect::Typed);
/// capabilities.events = true;
/// capabilities.fp64 = false;
/// capabilities.max_group_size = 1024;
/// let info = DeviceInfo::new("mine", 0, "My accelerator", DeviceKind::Gpu, capabilities);
/// assert!(!info.capabilities.has_f64());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    /// The form in which it takes kernels.
    pub dialect: Dialect,
    /// Recording an event does not wait for the queue. If false, events are born complete.
    pub events: bool,
    /// A queue can wait for another queue's event by itself. If false, the core holds the dependent work.
    pub queue_waits: bool,
    /// Recorded work can be captured in a graph. If false, it is replayed one operation at a time.
    pub graphs: bool,
    /// All memory is given as [`Memory::at`](super::Memory::at), and a range of an allocation can stand for one in every call but `free` and
    /// `export`. The core then cuts small buffers out of larger allocations.
    pub divisible_memory: bool,
    /// A queue can [wait for words in memory](super::Executor::wait_for_words), in a graph too.
    pub waits_for_words: bool,
    /// The hardware computes in `f64`.
    pub fp64: bool,
    /// It does not, but the backend emulates that in kernels that have a typed form, as `wakeline-emulation` lets it. The results are
    /// the same, and each operation takes dozens of instructions.
    pub emulates_fp64: bool,
    /// The hardware may take a subnormal `f32`, which is one below 1.2 × 10⁻³⁸, for zero, and may give zero for one. In kernels that have
    /// a typed form the backend mends that, as `wakeline-emulation` lets it, at the cost of a check of each result.
    pub flushes_subnormals: bool,
    /// The work-items that run in lockstep and can exchange values, as the 32 of a CUDA warp do. It is a power of two up to 64, and 1
    /// unless the backend lowers [subgroup operations](crate::ir::SubgroupOp).
    pub subgroup_size: u32,
    /// The groups of a launch start in order, and one that has started keeps running while others wait. So a group may wait for an
    /// earlier one.
    pub groups_start_in_order: bool,
    /// A kernel can write pinned memory through its host address, passed as a value where the kernel takes a buffer.
    pub maps_pinned: bool,
    /// Launches can group their work-groups in clusters.
    pub clusters: bool,
    /// The CUDA compute capability as 10 × major + minor; 0 on other backends.
    pub compute_capability: u32,
    /// Set if the card is newer than the compiler. Kernels are then compiled to PTX for this lower compute capability, and
    /// can use only what it has.
    pub ptx_capability: Option<u32>,
    /// The latest CUDA that the driver supports, as 1000 × major + 10 × minor; 0 on other backends.
    pub driver_version: u32,
    /// The number of multiprocessors or cores.
    pub compute_units: u32,
    /// The size of device memory, in bytes; 0 if it is not known.
    pub memory_bytes: u64,
    /// The size of the largest device buffer, in bytes. OpenCL drivers often allow a quarter of the memory.
    pub max_buffer_bytes: u64,
    /// The most buffers that one kernel can take. Array expressions keep to it, and the backend refuses a kernel that does not.
    pub max_kernel_buffers: u32,
    /// The size of the cache in front of device memory, in bytes; 0 if it is not known.
    pub cache_bytes: u64,
    /// The most work-items in a group.
    pub max_group_size: u32,
    /// The most shared memory that a group can have, in bytes.
    pub max_shared_bytes: u32,
}

impl Capabilities {
    /// A synchronous device with `f64`, one compute unit, no subgroups and no limits on launches. Every other flag is off.
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            events: false,
            queue_waits: false,
            graphs: false,
            divisible_memory: false,
            waits_for_words: false,
            fp64: true,
            emulates_fp64: false,
            flushes_subnormals: false,
            subgroup_size: 1,
            groups_start_in_order: false,
            maps_pinned: false,
            clusters: false,
            compute_capability: 0,
            ptx_capability: None,
            driver_version: 0,
            compute_units: 1,
            memory_bytes: 0,
            max_buffer_bytes: u64::MAX,
            max_kernel_buffers: u32::MAX,
            cache_bytes: 0,
            max_group_size: u32::MAX,
            max_shared_bytes: u32::MAX,
        }
    }

    /// Whether kernels that are written in Rust can use `f64`, in hardware or [emulated](Self::emulates_fp64).
    pub fn has_f64(&self) -> bool {
        self.fp64 || self.emulates_fp64
    }
}

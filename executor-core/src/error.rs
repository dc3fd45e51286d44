//! The one error type.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use wakeline_host_memory::Shortage;

use crate::backend::Space;

/// The result of anything in Wakeline that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed.
///
/// Work that depends on failed work fails with a clone of the same error, so what reaches the caller is
/// always the first cause. `Debug` shows the message, as `Display` does, since that is what `main` and `unwrap` print.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call was refused, and nothing was submitted.
    #[error("{0}")]
    InvalidArgument(String),

    /// A file or other outside data could not be read or written.
    #[error("{0}")]
    Data(String),

    /// The program was built without the Cargo feature for this backend or transport.
    #[error("{0} support is not compiled in: build with `--features {0}`")]
    NotCompiledIn(&'static str),

    /// The backend is compiled in, but this machine cannot run it.
    #[error("{backend} is unavailable: {reason}")]
    Unavailable {
        /// The backend's or transport's name.
        backend: &'static str,
        /// What is missing, and what to install.
        reason: String,
    },

    /// The device lacks a capability that the call needs.
    #[error("{0}")]
    Unsupported(String),

    /// An allocation failed or would exceed the budget, even after the pool gave back all that it had cached.
    #[error("out of {space} memory: {requested} bytes requested with {in_use} in use{}", limits(*.budget, *.max_buffer_bytes, *.host_available))]
    #[non_exhaustive]
    OutOfMemory {
        /// The kind of memory.
        space: Space,
        /// The size of the allocation that failed.
        requested: u64,
        /// What this [`Device`](crate::Device) held of that kind.
        in_use: u64,
        /// Its [budget](crate::Device::set_budget) for that kind.
        budget: Option<u64>,
        /// The size of the device's [largest buffer](crate::Capabilities::max_buffer_bytes), if the request was above it.
        max_buffer_bytes: Option<u64>,
        /// The bytes that the host had left, if the memory was to come from there and they were too few.
        host_available: Option<u64>,
    },

    /// The host lacks the memory for an array that is not a device's, such as a matrix that is being read or built.
    #[error(transparent)]
    OutOfHostMemory(#[from] Shortage),

    /// A kernel's source did not compile.
    #[error("kernel `{kernel}` did not compile: {log}")]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// The compiler's messages.
        log: String,
    },

    /// A launch was refused by the driver, or a host kernel or a native operation panicked. The device is still usable. On a
    /// backend that defers its host kernels, as the simulator does, a panic is a [`DeviceFault`](Self::DeviceFault) instead.
    #[error("kernel `{kernel}` failed: {reason}")]
    Kernel {
        /// The kernel's name.
        kernel: String,
        /// The driver's or the panic's message.
        reason: String,
    },

    /// A host task panicked. At the end of a job, it may also have failed unseen, or never ended.
    #[error("host task `{task}` failed: {reason}")]
    #[non_exhaustive]
    HostTask {
        /// The task's name.
        task: String,
        /// The panic's or the error's message.
        reason: String,
    },

    /// A call to a driver, a library or the operating system failed.
    #[error("{0}")]
    System(String),

    /// The device can do no more work. All that is in flight on it, or submitted later, fails.
    #[error("device fault: {0}")]
    DeviceFault(String),

    /// A [`Gate`](crate::Gate) was dropped without being opened.
    #[error("a gate was dropped without being opened")]
    GateDropped,

    /// A peer did not take its part in time.
    #[error("rank {rank} timed out after {after:?} waiting for rank {peer}{}", in_operation(.operation.as_deref()))]
    #[non_exhaustive]
    Timeout {
        /// The rank that waited.
        rank: usize,
        /// The rank that it waited for.
        peer: usize,
        /// How long it waited.
        after: Duration,
        /// The send or receive that it waited in, if it was one, with the tag or the collective.
        operation: Option<String>,
    },

    /// A message could not be delivered.
    #[error("the message from rank {from} to rank {to} failed: {reason}")]
    Message {
        /// The sender.
        from: usize,
        /// The receiver.
        to: usize,
        /// What went wrong.
        reason: String,
    },

    /// The simulator found that nothing can ever run again. The text has a line for each wait.
    #[error("deadlock:{0}")]
    Deadlock(String),

    /// The ranks' calls differ. For most of a communicator's own collectives, only the simulator compares more than their sizes.
    #[error("mismatched collectives: {0}")]
    Mismatch(String),

    /// A rank returned an error or panicked, which ended the job.
    #[error("rank {rank} failed: {reason}")]
    #[non_exhaustive]
    RankFailed {
        /// The rank that failed.
        rank: usize,
        /// Its error's or panic's message.
        reason: String,
    },

    /// The program's own error, from a host task, a native operation or a callback. See [`Error::other`].
    #[error(transparent)]
    Other(Cause),
}

/// The error in [`Error::Other`]. It is equal only to its clones.
#[derive(Clone)]
pub struct Cause {
    error: Arc<dyn AsRef<dyn std::error::Error + Send + Sync> + Send + Sync>,
    /// The host task that returned it.
    task: Option<Arc<str>>,
}

impl Cause {
    pub(crate) fn new(
        error: impl AsRef<dyn std::error::Error + Send + Sync> + Send + Sync + 'static,
    ) -> Self {
        Self { error: Arc::new(error), task: None }
    }

    fn error(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        (*self.error).as_ref()
    }

    /// The error, if it is of this type.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.error().downcast_ref()
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task {
            Some(task) => f.write_str(&in_host_task(self.error(), task)),
            None => fmt::Display::fmt(self.error(), f),
        }
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error().source()
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.error, &other.error)
    }
}

impl Eq for Cause {}

fn in_host_task(message: impl fmt::Display, task: &str) -> String {
    format!("{message} (in the host task `{task}`)")
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The result is an [`Error::Other`], from which the cause can be had again.
impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::other(cause)
    }
}

fn in_operation(operation: Option<&str>) -> String {
    operation.map_or_else(String::new, |operation| format!(", in the {operation}"))
}

fn limits(budget: Option<u64>, max_buffer_bytes: Option<u64>, host_available: Option<u64>) -> String {
    if let Some(bytes) = host_available {
        return format!(", but only {bytes} are available on the host");
    }
    match (budget, max_buffer_bytes) {
        (_, Some(bytes)) => format!(
            ", but the driver allows no buffer above {bytes}: use more ranks, or a memory budget below that"
        ),
        (Some(bytes), None) => format!(", of a budget of {bytes}"),
        (None, None) => String::new(),
    }
}

/// Returns [`Error::InvalidArgument`] with a formatted message unless the condition holds.
///
/// ```
/// fn half(len: usize) -> wakeline_core::Result<usize> {
///     wakeline_core::ensure!(len % 2 == 0, "{len} elements cannot be halved");
///     Ok(len / 2)
/// }
/// assert_eq!(half(3).unwrap_err().to_string(), "3 elements cannot be halved");
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid_argument(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl Error {
    /// Makes [`Data`](Self::Data) of another library's error, as in `File::open(path).map_err(Error::data)?`.
    pub fn data(cause: impl fmt::Display) -> Self {
        Self::Data(cause.to_string())
    }

    /// Makes [`OutOfMemory`](Self::OutOfMemory) with no budget.
    pub fn out_of_memory(space: Space, requested: u64, in_use: u64) -> Self {
        Self::OutOfMemory {
            space,
            requested,
            in_use,
            budget: None,
            max_buffer_bytes: None,
            host_available: None,
        }
    }

    /// Makes [`InvalidArgument`](Self::InvalidArgument). It is out of line, so that a check with [`ensure!`] costs a branch.
    #[cold]
    #[doc(hidden)]
    pub fn invalid_argument(message: fmt::Arguments<'_>) -> Self {
        Self::InvalidArgument(message.to_string())
    }

    /// The same kind of error, whose message names the host task that returned it. One with fields of its own stays as it is.
    pub(crate) fn returned_by(mut self, task: &str) -> Self {
        match &mut self {
            Self::InvalidArgument(text) | Self::Data(text) | Self::Unsupported(text) | Self::System(text) => {
                *text = in_host_task(&text, task);
            }
            Self::Other(cause) => cause.task = Some(task.into()),
            _ => {}
        }
        self
    }
}

/// Runs `call`, and turns a panic into its message.
#[inline]
pub fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).map_err(|payload| describe_panic(&*payload))
}

pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}

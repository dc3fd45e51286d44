//! The few functions of NCCL that are used, found at run time.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use wakeline_core::{Error, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct UniqueId([u8; 128]);

/// Buffers, communicators and streams are passed as the integers that their pointers are.
type Handle = usize;

wakeline_core::dynamic_library!(pub(super) Library {
error_text = ncclGetErrorString(c_int) -> *const c_char;
    unique_id = ncclGetUniqueId(*mut UniqueId) -> c_int;
    connect = ncclCommInitRank(*mut Handle, c_int, UniqueId, c_int) -> c_int;
    destroy = ncclCommDestroy(Handle) -> c_int;
    start_group = ncclGroupStart() -> c_int;
    end_group = ncclGroupEnd() -> c_int;
    // From, to, count, type, then operation and root where they apply, communicator and stream.
    allreduce = ncclAllReduce(Handle, Handle, usize, c_int, c_int, Handle, Handle) -> c_int;
    reduce_scatter = ncclReduceScatter(Handle, Handle, usize, c_int, c_int, Handle, Handle) -> c_int;
    reduce = ncclReduce(Handle, Handle, usize, c_int, c_int, c_int, Handle, Handle) -> c_int;
    allgather = ncclAllGather(Handle, Handle, usize, c_int, Handle, Handle) -> c_int;
    broadcast = ncclBroadcast(Handle, Handle, usize, c_int, c_int, Handle, Handle) -> c_int;
});

impl Library {
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
            // SAFETY: loading runs only NCCL's own initializers, and each type is that of `nccl.h` since version 2.
            unsafe { Library::load(&["libnccl.so.2"]) }.map_err(|error| Error::Unavailable {
                backend: "nccl",
                reason: format!(
                    "libnccl.so.2 did not load ({error}): install NCCL, or put it on LD_LIBRARY_PATH"
                ),
            })
        });
        LIBRARY.as_ref().map_err(Error::clone)
    }

    /// Turns the code that a function returned into an error about `doing`.
    pub(super) fn check(&self, doing: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any code.
        let text = unsafe { CStr::from_ptr((self.error_text)(code)) }.to_string_lossy();
        Err(Error::System(format!("NCCL failed {doing}: {text}. It needs a card for each rank")))
    }
}

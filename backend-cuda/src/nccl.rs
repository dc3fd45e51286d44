//! NCCL's send and receive as a [`Fabric`]. The library is found at run time.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use cudarc::driver::sys::{self, CUresult};
use wakeline_core::backend::{Fabric, FabricGroup, FabricId, QueueHandle};
use wakeline_core::host::delay_exit;
use wakeline_core::{Error, Result};

use crate::context::Context;

/// Buffers, communicators and streams are passed as the integers that their pointers are.
type Handle = usize;

/// `ncclUniqueId`, which is passed by value.
#[repr(C)]
struct UniqueId([u8; 128]);

/// `ncclUint8`.
const BYTES: c_int = 1;

wakeline_core::dynamic_library!(Library {
    error_text = ncclGetErrorString(c_int) -> *const c_char;
    unique_id = ncclGetUniqueId(*mut UniqueId) -> c_int;
    connect = ncclCommInitRank(*mut Handle, c_int, UniqueId, c_int) -> c_int;
    destroy = ncclCommDestroy(Handle) -> c_int;
    abort = ncclCommAbort(Handle) -> c_int;
    start_group = ncclGroupStart() -> c_int;
    end_group = ncclGroupEnd() -> c_int;
    // The buffer, count, type, peer, communicator and stream.
    send = ncclSend(Handle, usize, c_int, c_int, Handle, Handle) -> c_int;
    receive = ncclRecv(Handle, usize, c_int, c_int, Handle, Handle) -> c_int;
});

fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        if !cfg!(feature = "nccl") {
            return Err(Error::Unsupported("this build lacks the feature `nccl`".into()));
        }
        // SAFETY: loading runs only NCCL's own initializers, and each type is that of `nccl.h` since version 2.7.
        unsafe { Library::load(&["libnccl.so.2"]) }
            .map_err(|error| Error::Unsupported(format!("libnccl.so.2 did not load ({error})")))
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

impl Library {
    fn check(&self, doing: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any code.
        let text = unsafe { CStr::from_ptr((self.error_text)(code)) }.to_string_lossy();
        Err(Error::System(format!("NCCL failed {doing}: {text}")))
    }
}

pub(crate) fn check() -> Result<()> {
    library().map(drop)
}

pub(crate) fn new_id() -> Result<FabricId> {
    let library = library()?;
    let mut id = UniqueId([0; 128]);
    // SAFETY: the output is a local.
    library.check("to start", unsafe { (library.unique_id)(&mut id) })?;
    Ok(FabricId(id.0))
}

/// A communicator of NCCL's.
pub(crate) struct Nccl {
    library: &'static Library,
    context: Arc<Context>,
    handle: Handle,
    /// It has been aborted or destroyed. It orders nothing.
    has_ended: AtomicBool,
}

/// A peer, an address and a number of bytes.
type Piece = (usize, usize, usize);

impl Nccl {
    /// It blocks until all ranks have joined.
    pub(crate) fn join(
        context: Arc<Context>,
        id: FabricId,
        rank: usize,
        ranks: usize,
        peers: &[usize],
    ) -> Result<Self> {
        let library = library()?;
        let mut handle = 0;
        // SAFETY: the output is a local.
        let connect =
            || unsafe { (library.connect)(&mut handle, ranks as c_int, UniqueId(id.0), rank as c_int) };
        library.check("to connect", within(&context, connect)?)?;
        let nccl = Self { library, context, handle, has_ended: AtomicBool::new(false) };
        nccl.greet(peers)?;
        Ok(nccl)
    }

    /// NCCL connects two ranks in their first group, which blocks. A byte each way gets that done here, and not during a capture.
    fn greet(&self, peers: &[usize]) -> Result<()> {
        let context = &self.context;
        let mut memory = 0;
        let mut stream = std::ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the outputs are locals, and each message has a byte of its own. A failure leaks the memory and the stream, which may be in use.
        unsafe {
            context.call("cuMemAlloc", || sys::cuMemAlloc_v2(&mut memory, 1 + peers.len()))?;
            context.call("cuStreamCreate", || sys::cuStreamCreate(&mut stream, flags))?;
            context.call("cuMemsetD8Async", || sys::cuMemsetD8Async(memory, 0, 1, stream))?;
            let sends = peers.iter().map(|&peer| (peer, memory as usize, 1));
            let receives = peers.iter().zip(memory as usize + 1..).map(|(&peer, address)| (peer, address, 1));
            self.group(stream as Handle, sends, receives)?;
            context.call("cuStreamSynchronize", || sys::cuStreamSynchronize(stream))?;
            context.call("cuStreamDestroy", || sys::cuStreamDestroy_v2(stream))?;
            context.call("cuMemFree", || sys::cuMemFree_v2(memory))
        }
    }

    /// # Safety
    ///
    /// The stream is of this context, and the pieces are its memory until the group has ended.
    unsafe fn group(
        &self,
        stream: Handle,
        sends: impl Iterator<Item = Piece>,
        receives: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        let Self { library, handle, .. } = *self;
        let calls =
            sends.map(|piece| (library.send, piece)).chain(receives.map(|piece| (library.receive, piece)));
        // SAFETY: our caller vouches for the stream and the pieces, and the group is ended in every case.
        let first_failure = || unsafe {
            let mut codes = vec![(library.start_group)()];
            codes.extend(calls.map(|(call, (peer, address, bytes))| {
                call(address, bytes, BYTES, peer as c_int, handle, stream)
            }));
            codes.push((library.end_group)());
            codes.into_iter().find(|&code| code != 0).unwrap_or(0)
        };
        library.check("to send or receive", within(&self.context, first_failure)?)
    }

    /// Both ways to end a communicator wait until its graphs have been destroyed, and may wait for other ranks. So they get a thread.
    fn end(&self, end: unsafe extern "C" fn(Handle) -> c_int) {
        if self.has_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        let context = self.context.clone();
        let handle = self.handle;
        let run = move || {
            let _running = delay_exit();
            // SAFETY: it is ended once, and no later group is issued. A failure leaks it.
            let _ = within(&context, || unsafe { end(handle) });
        };
        // Without the thread it is leaked.
        let _ = thread::Builder::new().name("wakeline-nccl".into()).spawn(run);
    }
}

/// NCCL works in the thread's current context.
fn within(context: &Context, call: impl FnOnce() -> c_int) -> Result<c_int> {
    let mut code = 0;
    context.call("cuCtxSetCurrent", || {
        code = call();
        CUresult::CUDA_SUCCESS
    })?;
    Ok(code)
}

impl Fabric for Nccl {
    unsafe fn exchange(&self, queue: QueueHandle, group: &FabricGroup) -> Result<()> {
        if self.has_ended.load(Ordering::Relaxed) {
            return Err(Error::System("NCCL has been aborted".into()));
        }
        let [sends, receives] = [&group.sends, &group.receives]
            .map(|messages| messages.iter().map(|message| (message.peer, message.address, message.bytes)));
        // SAFETY: our caller makes the same promise.
        unsafe { self.group(queue.0, sends, receives) }
    }

    fn abort(&self) {
        self.end(self.library.abort);
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.end(self.library.destroy);
    }
}

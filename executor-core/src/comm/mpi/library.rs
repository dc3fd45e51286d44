//! The MPI library, behind the one lock that serializes every call to it.

use std::ffi::{CStr, c_char, c_int};

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::task::Poll;

use mpi::ffi;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::backend::Status;
use crate::{Error, Result};

/// Proof that MPI is initialized, and that no other thread is calling it.
pub(super) struct Access {
    /// How many runs have ended.
    run: u64,
}

pub(super) struct Library {
    /// `None` once finalized.
    access: Mutex<Option<Access>>,
    /// Transfers that MPI has not been seen to finish.
    pub(super) unfinished: AtomicUsize,
    /// The chunks that this rank has sent, less those that it has matched.
    pub(super) unmatched: AtomicI64,
    /// Communicators out of use. Open MPI would give a message that nobody received on one to the next with its id,
    /// so they are freed only when the ranks agree that there is none.
    retired: Mutex<Vec<Retired>>,
    pub(super) cuda_aware: bool,
}

/// Turns an MPI return code into an error with MPI's own description.
pub(super) fn check(code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut len) = ([0 as c_char; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the array is longer than the longest description, so it stays terminated. The call only looks up text.
    let text = unsafe {
        ffi::MPI_Error_string(code, text.as_mut_ptr(), &mut len);
        CStr::from_ptr(text.as_ptr())
    };
    Err(Error::System(format!("MPI error {code}: {}", text.to_string_lossy())))
}

impl Library {
    pub(super) fn init() -> Result<Arc<Self>> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        let unavailable = |reason: &str| Error::Unavailable { backend: "mpi", reason: reason.into() };
        if CLAIMED.swap(true, Ordering::Relaxed) || mpi::environment::is_initialized() {
            return Err(unavailable("it has already been initialized in this process"));
        }
        let mut level = 0;
        // SAFETY: MPI is not initialized, only this thread got past the claim, and the arguments may be null.
        unsafe {
            check(ffi::MPI_Init_thread(
                ptr::null_mut(),
                ptr::null_mut(),
                ffi::RSMPI_THREAD_SERIALIZED,
                &mut level,
            ))?;
            if level < ffi::RSMPI_THREAD_SERIALIZED {
                ffi::MPI_Finalize();
                return Err(unavailable(
                    "this library lacks MPI_THREAD_SERIALIZED: install one with threads",
                ));
            }
            // Duplicates inherit this.
            check(ffi::MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN))?;
        }
        let access = Mutex::new(Some(Access { run: 0 }));
        let (unfinished, unmatched, retired) = Default::default();
        Ok(Arc::new(Self { access, unfinished, unmatched, retired, cuda_aware: is_cuda_aware() }))
    }

    pub(super) fn lock(&self) -> Result<MappedMutexGuard<'_, Access>> {
        Self::open(self.access.lock())
    }

    /// `None` while another thread is in MPI.
    pub(super) fn try_lock(&self) -> Option<Result<MappedMutexGuard<'_, Access>>> {
        self.access.try_lock().map(Self::open)
    }

    fn open(guard: MutexGuard<'_, Option<Access>>) -> Result<MappedMutexGuard<'_, Access>> {
        MutexGuard::try_map(guard, Option::as_mut).map_err(|_| Error::System("MPI has been finalized".into()))
    }

    /// Makes the transfers of the present run fail from now on, and says whether MPI still has any.
    pub(super) fn end_run(&self) -> Result<bool> {
        self.lock()?.run += 1;
        Ok(self.unfinished.load(Ordering::Relaxed) > 0)
    }

    pub(super) fn free_retired(&self) -> Result<()> {
        let _access = self.lock()?;
        let retired = std::mem::take(&mut *self.retired.lock());
        // SAFETY: we hold the lock, and nothing else has these handles.
        retired.into_iter().try_for_each(|mut comm| check(unsafe { ffi::MPI_Comm_free(&mut comm.0) }))
    }

    /// A blocking collective, for the start of a job.
    pub(super) fn duplicate_world(self: &Arc<Self>) -> Result<Comm> {
        let access = self.lock()?;
        let (mut rank, mut size) = (0, 0);
        // SAFETY: we hold the lock, and every output is a local.
        unsafe {
            let mut raw = ffi::RSMPI_COMM_NULL;
            check(ffi::MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank))?;
            check(ffi::MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size))?;
            check(ffi::MPI_Comm_dup(ffi::RSMPI_COMM_WORLD, &mut raw))?;
            Ok(Comm { library: self.clone(), raw, rank: rank as usize, size: size as usize, run: access.run })
        }
    }

    pub(super) fn finalize(&self) {
        let mut access = self.access.lock();
        if access.take().is_some() {
            // SAFETY: we hold the lock, and with the access gone nothing calls MPI again.
            unsafe { ffi::MPI_Finalize() };
        }
    }

    pub(super) fn abort(&self) -> ! {
        if let Ok(_access) = self.lock() {
            // SAFETY: we hold the lock.
            unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 1) };
        }
        std::process::exit(1)
    }
}

/// Asks Open MPI's extension, which is looked up by name because other libraries lack it.
fn is_cuda_aware() -> bool {
    // SAFETY: the name is a C string, and where the function exists it is `int (void)`.
    unsafe {
        let query = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr());
        !query.is_null() && std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> c_int>(query)() == 1
    }
}

/// A communicator of our own.
pub(super) struct Comm {
    pub(super) library: Arc<Library>,
    pub(super) raw: ffi::MPI_Comm,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The run that it belongs to.
    run: u64,
}

struct Retired(ffi::MPI_Comm);

// SAFETY: the handle is used only under the library's lock.
unsafe impl Send for Retired {}

// SAFETY: the handle is used only under the library's lock, which MPI_THREAD_SERIALIZED allows from any thread.
unsafe impl Send for Comm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Comm {}

impl Comm {
    /// Takes over a duplicate of this one.
    pub(super) fn sibling(&self, raw: ffi::MPI_Comm) -> Self {
        Self { library: self.library.clone(), raw, ..*self }
    }

    pub(super) fn check_current(&self, access: &Access) -> Result<()> {
        if access.run == self.run { Ok(()) } else { Err(Error::System("its rank has ended".into())) }
    }

    /// The rank among the processes that share this node. It is a blocking collective.
    pub(super) fn local_rank(&self) -> Result<usize> {
        let _access = self.library.lock()?;
        let mut rank = 0;
        // SAFETY: we hold the lock, the communicator is live, and every output is a local.
        unsafe {
            let (mut node, shared) = (ffi::RSMPI_COMM_NULL, ffi::RSMPI_COMM_TYPE_SHARED);
            check(ffi::MPI_Comm_split_type(
                self.raw,
                shared,
                self.rank as c_int,
                ffi::RSMPI_INFO_NULL,
                &mut node,
            ))?;
            check(ffi::MPI_Comm_rank(node, &mut rank))?;
            check(ffi::MPI_Comm_free(&mut node))?;
        }
        Ok(rank as usize)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.library.retired.lock().push(Retired(self.raw));
    }
}

/// A raw request. Whoever starts it keeps its buffers alive.
pub(super) struct Pending(ffi::MPI_Request);

// SAFETY: every use takes the library's `Access`.
unsafe impl Send for Pending {}

impl Pending {
    pub(super) fn start(_: &Access, start: impl FnOnce(*mut ffi::MPI_Request) -> c_int) -> Result<Self> {
        // SAFETY: it is a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        check(start(&mut request))?;
        Ok(Self(request))
    }

    /// Drives MPI on. Once the request has ended, it is spent.
    pub(super) fn test(&mut self, _: &Access) -> Status {
        let mut ended = 0;
        // SAFETY: we have access, and the request is live or null.
        check(unsafe { ffi::MPI_Test(&mut self.0, &mut ended, ffi::RSMPI_STATUS_IGNORE) })?;
        if ended == 0 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

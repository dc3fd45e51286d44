//! The MPI library, behind the one lock that serializes every call to it.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::task::Poll;

use mpi::ffi;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::confined::Confinement;
use super::reuse::{Retired, RetiredComms, UNNAMED};
use crate::backend::Status;
use crate::error::ensure;
use crate::{Error, Result};

/// Proof that MPI is initialized, and that no other thread is calling it.
pub(super) struct Access {
    /// How many runs have ended.
    run: u64,
}

pub(super) struct Library {
    /// `None` once closed.
    access: Mutex<Option<Access>>,
    /// Transfers that MPI has not been seen to finish: of runs, and of communicators that last for the job.
    unfinished: [AtomicUsize; 2],
    /// The chunks that this rank has sent, less those that it has matched.
    pub(super) unmatched: AtomicI64,
    pub(super) retired: Mutex<RetiredComms>,
    /// The program has asked for device memory to be given to MPI. It orders nothing.
    pub(super) is_cuda_aware: AtomicBool,
    /// If only one thread may call MPI.
    pub(super) confinement: Option<Arc<Confinement>>,
    /// The program initialized MPI, and will finalize it.
    is_adopted: bool,
}

/// Wakeline has initialized MPI, or tried to.
static CLAIMED: AtomicBool = AtomicBool::new(false);

fn unavailable(reason: &str) -> Error {
    Error::Unavailable { backend: "mpi", reason: reason.into() }
}

/// Turns an MPI return code into an error with MPI's own description.
pub(super) fn check(code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let mut text = [0 as c_char; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    let mut len = 0;
    // SAFETY: the array is longer than the longest description, so it stays terminated. The call only looks up text.
    let text = unsafe {
        ffi::MPI_Error_string(code, text.as_mut_ptr(), &mut len);
        CStr::from_ptr(text.as_ptr())
    };
    Err(Error::System(format!("MPI error {code}: {}", text.to_string_lossy())))
}

impl Library {
    /// Initializes MPI, and returns a duplicate of the world.
    pub(super) fn init() -> Result<Comm> {
        if mpi::environment::is_initialized() || CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(unavailable("it has already been initialized in this process: adopt a communicator"));
        }
        let mut level = 0;
        // SAFETY: MPI is not initialized, only this thread got past the claim, and the arguments may be null.
        unsafe {
            check(ffi::MPI_Init_thread(
                ptr::null_mut(),
                ptr::null_mut(),
                ffi::RSMPI_THREAD_MULTIPLE,
                &mut level,
            ))?;
            // For the calls that name no communicator.
            check(ffi::MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN))?;
            Self::new(level, false).duplicate(ffi::RSMPI_COMM_WORLD)
        }
    }

    /// Returns a duplicate of the program's communicator.
    ///
    /// # Safety
    ///
    /// As for [`Mpi::adopt`](super::Mpi::adopt).
    pub(super) unsafe fn adopt(handle: i32) -> Result<Comm> {
        if CLAIMED.load(Ordering::Relaxed) {
            return Err(unavailable(
                "Wakeline initialized it, so there is no program's communicator to adopt",
            ));
        }
        if !mpi::environment::is_initialized() || mpi::environment::is_finalized() {
            return Err(unavailable("the program has not initialized it, or has finalized it"));
        }
        let mut level = 0;
        let mut is_main = 0;
        let mut is_inter = 0;
        // SAFETY: any thread may ask the first two, the caller vouches for the handle, and the outputs are locals.
        unsafe {
            check(ffi::MPI_Query_thread(&mut level))?;
            check(ffi::MPI_Is_thread_main(&mut is_main))?;
            ensure!(
                level >= ffi::RSMPI_THREAD_SERIALIZED || is_main != 0,
                "at this thread level, only the thread that initialized MPI may adopt it"
            );
            let raw = ffi::RSMPI_Comm_f2c(handle);
            ensure!(raw != ffi::RSMPI_COMM_NULL, "the null communicator cannot be adopted");
            check(ffi::MPI_Comm_test_inter(raw, &mut is_inter))?;
            ensure!(is_inter == 0, "an inter-communicator cannot be adopted");
            Self::new(level, true).duplicate(raw)
        }
    }

    /// Below `MPI_THREAD_MULTIPLE`, only this thread calls MPI. A lock is not enough there: Open MPI before 4.1.7 and 5.0.4 then
    /// makes a UCX worker for one thread, which calls from others can corrupt.
    fn new(thread_level: c_int, is_adopted: bool) -> Arc<Self> {
        // SAFETY: it is a constant.
        let is_confined = thread_level < unsafe { ffi::RSMPI_THREAD_MULTIPLE };
        Arc::new(Self {
            access: Mutex::new(Some(Access { run: 0 })),
            unfinished: Default::default(),
            unmatched: AtomicI64::new(0),
            retired: Mutex::default(),
            is_cuda_aware: AtomicBool::new(false),
            confinement: is_confined.then(Confinement::here),
            is_adopted,
        })
    }

    pub(super) fn lock(&self) -> Result<MappedMutexGuard<'_, Access>> {
        self.open(self.access.lock())
    }

    /// `None` while another thread is in MPI.
    pub(super) fn try_lock(&self) -> Option<Result<MappedMutexGuard<'_, Access>>> {
        self.access.try_lock().map(|guard| self.open(guard))
    }

    fn open<'a>(&self, guard: MutexGuard<'a, Option<Access>>) -> Result<MappedMutexGuard<'a, Access>> {
        assert!(self.confinement.as_ref().is_none_or(|confinement| confinement.is_here()));
        MutexGuard::try_map(guard, Option::as_mut).map_err(|_| Error::System("the MPI job has ended".into()))
    }

    /// Makes the transfers of the present run fail from now on, and says whether MPI still has any.
    pub(super) fn end_run(&self) -> Result<bool> {
        self.lock()?.run += 1;
        Ok(self.unfinished[0].load(Ordering::Relaxed) > 0)
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.iter().any(|count| count.load(Ordering::Relaxed) > 0)
    }

    pub(super) fn free_retired(&self) -> Result<()> {
        let _access = self.lock()?;
        let retired = self.retired.lock().take_all();
        for mut comm in retired {
            // SAFETY: we hold the lock, and nothing else has this handle.
            check(unsafe { ffi::MPI_Comm_free(&mut comm.raw) })?;
        }
        Ok(())
    }

    /// A blocking collective, for the start of a job.
    ///
    /// # Safety
    ///
    /// `parent` is live.
    unsafe fn duplicate(self: &Arc<Self>, parent: ffi::MPI_Comm) -> Result<Comm> {
        let access = self.lock()?;
        let mut rank = 0;
        let mut size = 0;
        // SAFETY: we hold the lock, and every output is a local.
        unsafe {
            let mut raw = ffi::RSMPI_COMM_NULL;
            check(ffi::MPI_Comm_rank(parent, &mut rank))?;
            check(ffi::MPI_Comm_size(parent, &mut size))?;
            check(ffi::MPI_Comm_dup(parent, &mut raw))?;
            // Its own duplicates inherit this.
            check(ffi::MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN))?;
            Ok(Comm {
                library: self.clone(),
                raw,
                rank: rank as usize,
                size: size as usize,
                run: Some(access.run),
                name: AtomicI64::new(UNNAMED),
                unmatched: AtomicI64::new(0),
            })
        }
    }

    /// Ends all use of MPI, and finalizes it unless it is the program's.
    pub(super) fn close(&self) {
        self.confinement.as_deref().map(Confinement::close);
        let mut access = self.access.lock();
        if access.take().is_some() && !self.is_adopted {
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

/// Whether the library says that it cannot take CUDA memory. Only a no can be trusted: in Open MPI 4.1 the answer is a constant of
/// the build, whatever is switched on. The function is looked up by name, since it is an extension.
#[cfg(unix)]
pub(super) fn denies_cuda() -> bool {
    // SAFETY: the name is a C string, and where the function exists it is `int (void)`.
    unsafe {
        let query = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr());
        !query.is_null() && std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> c_int>(query)() == 0
    }
}

#[cfg(not(unix))]
pub(super) fn denies_cuda() -> bool {
    false
}

/// A communicator of our own.
pub(super) struct Comm {
    pub(super) library: Arc<Library>,
    pub(super) raw: ffi::MPI_Comm,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The run that it belongs to, unless it lasts for the job.
    run: Option<u64>,
    /// What all ranks know it by, if it may be [reused](super::reuse). It orders nothing, and nor does the next.
    name: AtomicI64,
    /// Its part of [`Library::unmatched`].
    unmatched: AtomicI64,
}

// SAFETY: the handle is used only under the library's lock, and on a thread that may call MPI.
unsafe impl Send for Comm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Comm {}

impl Comm {
    /// Takes over a communicator among the same ranks, on which no message is waiting.
    pub(super) fn sibling(&self, raw: ffi::MPI_Comm, name: i64) -> Self {
        let library = self.library.clone();
        Self { library, raw, name: AtomicI64::new(name), unmatched: AtomicI64::new(0), ..*self }
    }

    /// Counts a chunk that was sent as 1, and one that was matched as −1.
    pub(super) fn count_chunk(&self, change: i64) {
        self.unmatched.fetch_add(change, Ordering::Relaxed);
        self.library.unmatched.fetch_add(change, Ordering::Relaxed);
    }

    pub(super) fn forbid_reuse(&self) {
        self.name.store(UNNAMED, Ordering::Relaxed);
    }

    /// A blocking collective. The duplicate is for the present run, or else for the whole job.
    pub(super) fn duplicate(&self, for_one_run: bool) -> Result<Self> {
        // SAFETY: it is live until it is retired.
        let mut duplicate = unsafe { self.library.duplicate(self.raw) }?;
        duplicate.run = duplicate.run.filter(|_| for_one_run);
        Ok(duplicate)
    }

    pub(super) fn unfinished(&self) -> &AtomicUsize {
        &self.library.unfinished[usize::from(self.run.is_none())]
    }

    pub(super) fn check_current(&self, access: &Access) -> Result<()> {
        if self.run.is_none_or(|run| run == access.run) {
            Ok(())
        } else {
            Err(Error::System("its rank has ended".into()))
        }
    }

    /// The highest tag, which is at least 32,767.
    pub(super) fn max_tag(&self) -> Result<u32> {
        let _access = self.library.lock()?;
        let mut value = ptr::null::<c_int>();
        let mut is_set = 0;
        // SAFETY: we hold the lock, and the outputs are locals. The world's attribute is a pointer to an `int` of the library's.
        unsafe {
            let key = ffi::MPI_TAG_UB as c_int;
            check(ffi::MPI_Comm_get_attr(ffi::RSMPI_COMM_WORLD, key, (&raw mut value).cast(), &mut is_set))?;
            Ok(if is_set == 0 { i16::MAX as u32 } else { *value as u32 })
        }
    }

    /// The rank among the processes that share this node. It is a blocking collective.
    pub(super) fn local_rank(&self) -> Result<usize> {
        let _access = self.library.lock()?;
        let mut rank = 0;
        // SAFETY: we hold the lock, the communicator is live, and every output is a local.
        unsafe {
            let mut node = ffi::RSMPI_COMM_NULL;
            let shared = ffi::RSMPI_COMM_TYPE_SHARED;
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
        let retired =
            Retired { raw: self.raw, name: *self.name.get_mut(), unmatched: *self.unmatched.get_mut() };
        self.library.retired.lock().add(retired);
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

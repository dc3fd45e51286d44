//! The words in which kernels report a failed check.
//!
//! Each launch of a kernel with checks has a word of its own, which a recording keeps for all its replays. The kernel writes it only
//! if a check fails. Where kernels cannot write host memory, the word lies on the device, and is copied back before each marker.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use wakeline_ir::Program;

use super::Runtime;
use crate::backend::{Access, Dialect, Executor, Memory, Place, QueueHandle, RawArg, Space, ValueBytes};
use crate::{Error, Result};

const WORDS_PER_PAGE: usize = 1024;
const WORD_BYTES: usize = size_of::<u32>();
const PAGE_BYTES: usize = WORDS_PER_PAGE * WORD_BYTES;

/// Memory for words. It lasts as long as its device, and counts against no budget.
pub(super) struct Page {
    host: HostWords,
    device: Option<Memory>,
}

enum HostWords {
    Heap(Box<[AtomicU32]>),
    Pinned(Memory),
}

impl Page {
    fn new(runtime: &Runtime) -> Result<Self> {
        if runtime.capabilities.dialect == Dialect::Host {
            return Ok(Self {
                host: HostWords::Heap((0..WORDS_PER_PAGE).map(|_| 0.into()).collect()),
                device: None,
            });
        }
        let allocate = |space| {
            let memory = runtime.executor.allocate(space, PAGE_BYTES)?;
            memory.ok_or_else(|| Error::System(format!("out of {space} memory for the status of kernels")))
        };
        let mut page = Self { host: HostWords::Pinned(allocate(Space::Pinned)?), device: None };
        if !runtime.capabilities.maps_pinned {
            match allocate(Space::Device) {
                Ok(memory) => page.device = Some(memory),
                Err(error) => {
                    page.free(&*runtime.executor);
                    return Err(error);
                }
            }
        }
        Ok(page)
    }

    fn address(&self) -> usize {
        match &self.host {
            HostWords::Heap(words) => words.as_ptr().expose_provenance(),
            HostWords::Pinned(memory) => memory.address,
        }
    }

    /// No work may use it any more.
    pub(super) fn free(self, executor: &dyn Executor) {
        let host =
            if let HostWords::Pinned(memory) = self.host { Some((Space::Pinned, memory)) } else { None };
        for (space, memory) in host.into_iter().chain(self.device.map(|memory| (Space::Device, memory))) {
            // SAFETY: it came from this executor with this size, and the queues that used it have ended.
            unsafe { executor.free(space, memory, PAGE_BYTES) };
        }
    }
}

/// One word of a page.
#[derive(Clone, Copy)]
struct Word {
    page: usize,
    address: usize,
    on_device: Option<Place>,
}

impl Word {
    fn on_host(&self) -> &AtomicU32 {
        // SAFETY: the page outlives the queue and its recordings, the word is aligned, and kernels and copies store to it whole.
        unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(self.address)) }
    }
}

/// The words of one queue.
#[derive(Default)]
pub(super) struct StatusWords(Mutex<Words>);

#[derive(Default)]
struct Words {
    pages: Vec<Page>,
    /// The free words, and whether each holds a failure.
    free: Vec<(Word, bool)>,
    /// The pages before this one have been cleared on the device.
    cleared: usize,
    /// The pages that launches have used since the last marker.
    to_copy: Vec<usize>,
}

/// The word of one launch.
pub(crate) struct Status {
    word: Word,
    home: Arc<StatusWords>,
    program: Arc<Program>,
    /// The launches that use it and have not been resolved. It is cleared only while there are none, so a replay that is issued
    /// before an earlier one's failure has been seen fails too.
    in_flight: AtomicU32,
    /// The word holds a failure that has been reported. The `Release` of `in_flight` in `finish` publishes it.
    is_stale: AtomicBool,
}

impl StatusWords {
    /// A word for a launch of `program`.
    #[inline]
    pub(super) fn take(self: &Arc<Self>, runtime: &Runtime, program: &Arc<Program>) -> Result<Arc<Status>> {
        let (word, is_stale) = loop {
            let free = self.0.lock().free.pop();
            match free {
                Some(free) => break free,
                None => self.add_page(runtime)?,
            }
        };
        let in_flight = 0.into();
        let is_stale = is_stale.into();
        Ok(Arc::new(Status { word, home: self.clone(), program: program.clone(), in_flight, is_stale }))
    }

    #[cold]
    fn add_page(&self, runtime: &Runtime) -> Result<()> {
        let spare = runtime.status_pages.lock().pop();
        let page = spare.map_or_else(|| Page::new(runtime), Ok)?;
        // SAFETY: the page is the host's, of this size, and no work uses it.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(page.address()).write_bytes(0, PAGE_BYTES) };
        let mut words = self.0.lock();
        let number = words.pages.len();
        for offset in (0..PAGE_BYTES).step_by(WORD_BYTES).rev() {
            let on_device = page.device.map(|memory| Place::Device(memory.handle, offset));
            words.free.push((Word { page: number, address: page.address() + offset, on_device }, false));
        }
        words.pages.push(page);
        Ok(())
    }

    /// Queues the copies that bring the words of issued launches to the host. The caller holds the queue's driver.
    pub(super) fn copy_back(&self, executor: &dyn Executor, queue: QueueHandle) -> Result<()> {
        loop {
            let mut words = self.0.lock();
            let Some(number) = words.to_copy.pop() else { return Ok(()) };
            let address = words.pages[number].address();
            let device = words.pages[number].device;
            drop(words);
            if let Some(device) = device {
                // SAFETY: the queue is live, and both sides are whole pages that outlive it.
                unsafe {
                    executor.copy(queue, Place::Device(device.handle, 0), Place::Host(address), PAGE_BYTES)
                }?;
            }
        }
    }

    /// Hands the pages back to the device, once the queue's work has ended.
    pub(super) fn release(&self, runtime: &Runtime) {
        let pages = std::mem::take(&mut self.0.lock().pages);
        runtime.status_pages.lock().extend(pages);
    }
}

impl Status {
    /// The kernel's last argument.
    #[inline]
    pub(crate) fn argument(&self) -> RawArg {
        match self.word.on_device {
            Some(Place::Device(memory, offset)) => {
                RawArg::Buffer { memory, offset, bytes: WORD_BYTES, access: Access::Update }
            }
            _ => RawArg::Value(ValueBytes(smallvec::SmallVec::from_slice(
                &(self.word.address as u64).to_ne_bytes(),
            ))),
        }
    }

    /// Readies the word for a launch that is about to be issued. The caller holds the queue's driver, and must call
    /// [`finish`](Self::finish) or [`abandon`](Self::abandon) whatever this returns.
    #[inline]
    pub(super) fn begin(&self, executor: &dyn Executor, queue: QueueHandle) -> Result<()> {
        let needs_clearing =
            self.in_flight.fetch_add(1, Ordering::Acquire) == 0 && self.is_stale.load(Ordering::Relaxed);
        if let Some(Place::Device(memory, offset)) = self.word.on_device {
            self.prepare_page(executor, queue)?;
            if needs_clearing {
                // SAFETY: the queue is live, and the word lies in a page that outlives it.
                unsafe { executor.zero(queue, memory, offset, WORD_BYTES) }?;
            }
        } else if needs_clearing {
            self.word.on_host().store(0, Ordering::Relaxed);
        }
        if needs_clearing {
            self.is_stale.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    fn prepare_page(&self, executor: &dyn Executor, queue: QueueHandle) -> Result<()> {
        let mut words = self.home.0.lock();
        if !words.to_copy.contains(&self.word.page) {
            words.to_copy.push(self.word.page);
        }
        while let Some(device) = words.pages.get(words.cleared).and_then(|page| page.device) {
            drop(words);
            // SAFETY: the queue is live, and the page outlives it.
            unsafe { executor.zero(queue, device.handle, 0, PAGE_BYTES) }?;
            words = self.home.0.lock();
            words.cleared += 1;
        }
        Ok(())
    }

    /// Ends a launch that the backend refused.
    pub(super) fn abandon(&self) {
        self.in_flight.fetch_sub(1, Ordering::Release);
    }

    /// Ends a launch behind which a marker has passed, and returns its outcome.
    #[inline]
    pub(super) fn finish(&self) -> Result<()> {
        let check = self.word.on_host().load(Ordering::Acquire);
        if check != 0 {
            self.is_stale.store(true, Ordering::Relaxed);
        }
        self.in_flight.fetch_sub(1, Ordering::Release);
        if check == 0 { Ok(()) } else { Err(self.error(check)) }
    }

    #[cold]
    fn error(&self, check: u32) -> Error {
        let reason = self.program.checks.get(check as usize - 1).map_or("a check failed", String::as_str);
        Error::Kernel { kernel: self.program.name.clone(), reason: reason.into() }
    }
}

impl Drop for Status {
    #[inline]
    fn drop(&mut self) {
        self.home.0.lock().free.push((self.word, *self.is_stale.get_mut()));
    }
}

//! Ends the command with a message when it is about to be killed for lack of memory.
//!
//! Buffers and large arrays are refused one by one, with an ordinary error. This is for the memory that no such check sees.

use wakeline::Error;

use crate::{interrupt, report};

/// Starts the thread that watches.
pub(crate) fn watch() {
    std::thread::spawn(|| {
        let Some((held, free)) = wakeline_host_memory::wait_until_exhausted() else { return };
        let _until_the_end = interrupt::clean_up();
        report::failure(&Error::System(format!(
            "out of host memory: the job needs more than the {held} bytes that it holds, but only {free} are available"
        )));
        // SAFETY: it has no preconditions. Unlike `exit`, it does not tear down drivers that other threads are using.
        unsafe { libc::_exit(1) }
    });
}

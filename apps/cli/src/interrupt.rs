//! Last steps before Ctrl-C or a launcher ends the process.

use std::sync::{Mutex, MutexGuard, PoisonError};

type Cleanup = Box<dyn FnOnce() + Send>;

static CLEANUPS: Mutex<Vec<Cleanup>> = Mutex::new(Vec::new());

/// While the guard lives, a signal does not end the process.
pub(crate) fn defer() -> MutexGuard<'static, Vec<Cleanup>> {
    CLEANUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `step` run if a signal ends the process. That is only so on Unix.
pub(crate) fn on_interrupt(step: impl FnOnce() + Send + 'static) {
    defer().push(Box::new(step));
}

/// Runs the steps. While the guard lives, nothing that is [deferred](defer) begins.
#[cfg(unix)]
pub(crate) fn clean_up() -> MutexGuard<'static, Vec<Cleanup>> {
    let mut steps = defer();
    steps.drain(..).for_each(|step| step());
    steps
}

/// Starts the thread that runs the steps. If that fails, signals end the process at once.
///
/// It must come before any driver loads. LLVM, inside PoCL, installs a handler that puts back the one before it and raises the
/// signal again, so the default one would end the process first.
#[cfg(unix)]
pub(crate) fn listen() {
    // `nohup` and a shell's `&` ask for some to be ignored.
    let is_ignored = |signal| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    };
    let wanted =
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = signal_hook::iterator::Signals::new(wanted) else { return };
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let _until_the_end = clean_up();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

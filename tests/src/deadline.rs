//! Deadlines, so that a hang is a failure.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// Far above any test's time, even under a sanitizer on a busy machine.
const DEADLINE: Duration = Duration::from_secs(300);

/// Runs `test`. If it hangs, this names it and ends the process, since a thread cannot be stopped.
pub fn within_deadline<T>(test: impl FnOnce() -> T) -> T {
    let name = thread::current().name().unwrap_or("a test").to_owned();
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(std::io::stderr(), "{name} did not end within {DEADLINE:?}");
            std::process::abort();
        }
    });
    test()
}

/// Waits until `condition` holds. Nothing is concluded from how long that takes, short of a hang.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE / 5, "it never happened that {what}");
        thread::sleep(Duration::from_micros(100));
    }
}

/// How a child process ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status, unless a signal ended it.
    pub status: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs a command under the deadline.
pub fn run_to_end(command: &mut Command) -> Finished {
    let output = within_deadline(|| command.stdin(Stdio::null()).output()).expect("the command starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Finished { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A barrier among the ranks' threads, for a benchmark. One made of messages would have their delay, and release them unevenly.
pub fn start_together(ranks: usize) {
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    let everyone = (ARRIVED.fetch_add(1, Ordering::Relaxed) + 1).next_multiple_of(ranks);
    let start = Instant::now();
    while ARRIVED.load(Ordering::Relaxed) < everyone {
        assert!(start.elapsed() < Duration::from_secs(120), "another rank has stopped");
        std::thread::yield_now();
    }
}

//! What this machine can test.

use std::collections::BTreeSet;
use std::env;
use std::fmt::Display;
use std::io::Write;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::{Device, Error, Result, Selection};

use crate::within_deadline;

/// Says, once, that the tests that need `what` are skipped.
///
/// # Panics
///
/// If `WAKELINE_REQUIRE` lists it. Requiring `cuda` also requires `nvrtc`.
pub fn skip(what: &str, why: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    assert!(!is_required(what), "WAKELINE_REQUIRE lists {what}, but {why}");
    if SAID.lock().is_ok_and(|mut said| said.insert(what.to_owned())) {
        // Not `eprintln!`, which the test harness hides when a test passes.
        let _ = writeln!(std::io::stderr(), "skipped the tests that need {what}: {why}");
    }
}

fn is_required(what: &str) -> bool {
    let list = env::var("WAKELINE_REQUIRE").unwrap_or_default();
    list.split(',').any(|name| name.trim() == what || (name.trim(), what) == ("cuda", "nvrtc"))
}

/// Every backend that runs here. `WAKELINE_ONLY` narrows the tests to one.
pub fn backends() -> Vec<Selection> {
    let only = env::var("WAKELINE_ONLY").ok();
    let usable = |name| match Selection::new(name) {
        Ok(selection) => Some(selection),
        Err(Error::NotCompiledIn(_)) if !is_required(name) => None,
        Err(why) => {
            skip(name, why);
            None
        }
    };
    let names = wakeline::backends().into_iter().map(|backend| backend.name());
    let found: Vec<_> =
        names.filter(|name| only.as_ref().is_none_or(|only| only == name)).filter_map(usable).collect();
    assert!(!found.is_empty(), "WAKELINE_ONLY names no backend that runs here");
    found
}

/// Runs a test on every backend, under the deadline.
pub fn on_every_backend(test: impl Fn(&Selection) -> Result<()>) {
    for backend in backends() {
        // The harness shows this only if the test fails.
        println!("on {}", backend.backend());
        within_deadline(|| test(&backend))
            .unwrap_or_else(|error| panic!("on {}: {error}", backend.backend()));
    }
}

/// Runs a test on a fresh device of every backend.
pub fn on_every_device(test: impl AsyncFn(Device) -> Result<()>) {
    on_every_backend(|backend| pollster::block_on(test(backend.open(0)?)));
}

/// Runs in-process ranks, each on a fresh device.
pub fn on_ranks<T: Send>(
    backend: &Selection,
    ranks: usize,
    body: impl AsyncFn(Communicator) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let devices = (0..ranks).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    InProcess::new().timeout(Duration::from_secs(120)).run(devices, body)
}

/// Open MPI's launcher, set up for this many processes on this machine alone. `None` if it is not installed.
pub fn mpirun(processes: usize) -> Option<Command> {
    if let Err(why) = Command::new("mpirun").arg("--version").output() {
        skip("mpi", format!("mpirun did not start: {why}"));
        return None;
    }
    let options = "--allow-run-as-root --oversubscribe --bind-to none --timeout 120 \
                   --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
    let mut command = Command::new("mpirun");
    command.args(options.split_whitespace()).args(["-n", &processes.to_string()]);
    Some(command)
}

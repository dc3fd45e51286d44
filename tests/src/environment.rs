//! What this machine can test.

use std::collections::BTreeSet;
use std::env;
use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::sim::{self, Simulation};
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

pub(crate) fn is_selected(backend: &str) -> bool {
    env::var("WAKELINE_ONLY").map_or(true, |only| only.split(',').any(|name| name.trim() == backend))
}

/// This many seeds for a test, or as many times more as `WAKELINE_EFFORT` says.
pub fn seeds(count: u64) -> Range<u64> {
    0..count
        * env::var("WAKELINE_EFFORT").map_or(1, |times| times.parse().expect("WAKELINE_EFFORT is a number"))
}

/// Every backend that runs here, or those of them that `WAKELINE_ONLY` lists.
pub fn backends() -> Vec<Selection> {
    backends_where(is_selected)
}

/// The backends for a test under `mpirun`. Listing `mpi` selects them all.
pub fn mpi_backends() -> Vec<Selection> {
    backends_where(|name| is_selected("mpi") || is_selected(name))
}

pub(crate) fn backends_where(is_selected: impl Fn(&str) -> bool) -> Vec<Selection> {
    let usable = |name| match Selection::new(name) {
        Ok(selection) => Some(selection),
        Err(Error::NotCompiledIn(_)) if !is_required(name) => None,
        Err(why) => {
            skip(name, why);
            None
        }
    };
    let names = wakeline::backends().into_iter().map(|backend| backend.name());
    let found: Vec<_> = names.filter(|name| is_selected(name)).filter_map(usable).collect();
    assert!(!found.is_empty(), "WAKELINE_ONLY names no backend that runs here");
    found
}

/// Runs a test on every backend, and on the simulator under several seeds, with a deadline for each. It panics if the test fails.
///
/// A backend that is compiled in but has no device is skipped with a line on standard error, unless `WAKELINE_REQUIRE` lists it.
pub fn on_every_backend(test: impl Fn(&Selection) -> Result<()>) {
    let more_seeds =
        seeds(3).skip(1).filter(|_| is_selected(sim::NAME)).map(|seed| Simulation::new(seed).into());
    for backend in backends().into_iter().chain(more_seeds) {
        let seed = backend.simulation().map_or(String::new(), |simulation| {
            // Some tests make their ranks meet at a barrier of their own.
            simulation.set_patience(Duration::from_millis(100));
            format!(":{}", simulation.seed())
        });
        // The harness shows this only if the test fails.
        println!("on {}{seed}", backend.backend());
        within_deadline(|| test(&backend))
            .unwrap_or_else(|error| panic!("on {}{seed}: {error}", backend.backend()));
    }
}

/// Runs a test on a fresh device of [every backend](on_every_backend).
pub fn on_every_device(test: impl AsyncFn(Device) -> Result<()>) {
    on_every_backend(|backend| match (backend.simulation(), test(backend.open(0)?)) {
        (Some(simulation), test) => simulation.run(test),
        (None, test) => pollster::block_on(test),
    });
}

/// Runs in-process ranks, each on a fresh device, and returns their values in order.
pub fn on_ranks<T: Send>(
    backend: &Selection,
    ranks: usize,
    body: impl AsyncFn(Communicator) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let devices = (0..ranks).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    InProcess::new().timeout(Duration::from_secs(120)).run(devices, body)
}

/// The launcher of Open MPI or MPICH, set up for this many processes on this machine alone. `None` if there is none.
pub fn mpirun(processes: usize) -> Option<Command> {
    let version = match Command::new("mpirun").arg("--version").output() {
        Ok(output) => output.stdout,
        Err(why) => {
            skip("mpi", format!("mpirun did not start: {why}"));
            return None;
        }
    };
    let options = if version.starts_with(b"HYDRA") {
        "-launcher fork -hosts 127.0.0.1 -iface lo"
    } else {
        "--allow-run-as-root --oversubscribe --bind-to none --timeout 280 \
         --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0"
    };
    // Open MPI's launchers race to make and to remove the folder that they would share.
    static LAUNCHES: AtomicU32 = AtomicU32::new(0);
    let folder = format!("wakeline-mpi-{}-{}", std::process::id(), LAUNCHES.fetch_add(1, Ordering::Relaxed));
    let mut command = Command::new("mpirun");
    command
        .env("OMPI_MCA_orte_top_session_dir", env::temp_dir().join(folder))
        .env("MPIEXEC_TIMEOUT", "280")
        .args(options.split_whitespace())
        .args(["-n", &processes.to_string()]);
    Some(command)
}

//! Jobs that do not fit the host. `ulimit -m` stands for a small one: Linux does not enforce it, but the command heeds it.

use std::path::Path;
use std::process::Command;

use wakeline_tests::{Finished, run_to_end};

use crate::{WAKELINE, folder_with, message};

const HOST_BYTES: u64 = 64 << 20;

fn on_a_small_host(folder: &Path, arguments: &str) -> Finished {
    let script = format!("ulimit -m {}; exec \"$@\" --backend reference", HOST_BYTES >> 10);
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-c", &script, "sh", WAKELINE]).args(arguments.split(' '));
    run_to_end(command.env("RAYON_NUM_THREADS", "2"))
}

/// The bytes that a refusal says were requested, and those that it says are available.
fn figures(refusal: &str) -> [u64; 2] {
    [" bytes requested", " are available"].map(|after| {
        let (before, _) = refusal.split_once(after).expect(refusal);
        before.rsplit(' ').next().unwrap().parse().expect(refusal)
    })
}

#[test]
fn a_job_that_does_not_fit_is_refused_with_both_figures() {
    let banner = "%%MatrixMarket matrix coordinate real general";
    let folder = folder_with(&[("wide.mtx", &format!("{banner}\n1 20000000 1\n1 1 1\n")), ("b.txt", "1\n")]);
    for arguments in [
        "spmv stencil7:100",
        "spmv wide.mtx",
        "solve stencil27:60 --ranks 2",
        "kmeans blobs:100000x1000 -k 20000 --init random",
        "sample rmat:20 --fanout 2",
        "eval sort(zeros(20000000))",
        "lstsq wide.mtx b.txt",
    ] {
        let run = on_a_small_host(folder.path(), arguments);

        let [requested, available] = figures(message(&run, 1));
        assert!(requested > available && available < HOST_BYTES, "{arguments}: {run:?}");
    }
}

#[test]
fn arrays_that_each_fit_are_refused_together() {
    let folder = folder_with(&[]);
    let one = "a = zeros(5000000); a[0] = 1; a[0]";
    let two = "a = zeros(5000000); a[0] = 1; b = zeros(5000000); b[0] = 1; a[0] + b[0]";
    let eval = |formula: &str| on_a_small_host(folder.path(), &format!("eval {}", formula.replace(' ', "")));

    assert_eq!(eval(one).status, Some(0));
    let [requested, available] = figures(message(&eval(two), 1));
    assert!(available < requested && requested < HOST_BYTES);
}

#[test]
fn allreduce_compares_its_arrays_with_the_limit_before_it_starts() {
    let run = on_a_small_host(Path::new("."), "allreduce --ranks 2 --max-bytes 24MiB");

    assert!(message(&run, 1).contains(&format!("do not fit in {HOST_BYTES} bytes")), "{run:?}");
}

#[test]
fn the_checks_can_be_switched_off() {
    let script =
        "ulimit -m 1000; WAKELINE_CHECK_HOST_MEMORY=0 exec \"$0\" spmv stencil7:40 --backend reference";

    let run = run_to_end(Command::new("sh").args(["-c", script, WAKELINE]));

    assert_eq!(run.status, Some(0), "{run:?}");
}

#[test]
fn a_direct_solve_that_does_not_fit_names_its_factors() {
    let run = on_a_small_host(Path::new("."), "solve stencil7:36 --precond lu --ranks 2");

    assert!(message(&run, 1).contains("too large for a direct solve"), "{run:?}");
}

//! The command, as a script would use it.

mod allreduce;
mod arrays;
mod complex_and_columns;
mod doctor;
mod faults;
#[cfg(target_os = "linux")]
mod host_memory;
mod kmeans;
#[cfg(target_os = "linux")]
mod linux;
mod outputs;
mod reading;
mod sample;
mod solve;
mod spmv;
mod stored;
#[cfg(all(target_os = "linux", feature = "mpi"))]
mod two_hosts;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wakeline_tests::{Finished, backends, run_to_end};

const WAKELINE: &str = env!("CARGO_BIN_EXE_wakeline");

fn wakeline(folder: &Path, arguments: &str) -> Finished {
    run_to_end(Command::new(WAKELINE).current_dir(folder).args(arguments.split(' ')))
}

fn report(run: &Finished) -> Value {
    assert_eq!(run.status, Some(0), "{run:#?}");
    serde_json::from_str(&run.stdout).expect("standard output is one JSON object")
}

/// The one message of a run that failed.
fn message(run: &Finished, status: i32) -> &str {
    let messages: Vec<_> = run.stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect();
    assert!(run.status == Some(status) && run.stdout.is_empty() && messages.len() == 1, "{run:#?}");
    messages[0]
}

fn values(folder: &Path, name: &str) -> Vec<f64> {
    wakeline_formats::read_dense(folder.join(name)).unwrap().into_values()
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

#[test]
fn devices_lists_every_backend_as_usable_or_not() {
    let report = report(&wakeline(Path::new("."), "devices --json --backend reference"));

    let names =
        |key: &str| report[key].as_array().unwrap().iter().map(|entry| entry["backend"].as_str().unwrap());
    assert_eq!((&report["backend"], &report["ranks"]), (&json!("reference"), &json!(1)));
    assert!(backends().iter().all(|backend| names("devices").any(|name| name == backend.backend())));
    for backend in ["cuda", "wgpu", "opencl", "reference"] {
        assert_ne!(
            names("devices").any(|name| name == backend),
            names("unavailable").any(|name| name == backend)
        );
    }
}

#[test]
fn every_command_has_an_example_in_its_help_and_is_completed() {
    let script = wakeline(Path::new("."), "completions bash").stdout;
    for command in [
        "devices",
        "doctor",
        "spmv",
        "solve",
        "kmeans",
        "allreduce",
        "sample",
        "eval",
        "lstsq",
        "completions",
    ] {
        let help = wakeline(Path::new("."), &format!("{command} --help")).stdout;
        assert!(
            help.split_once("Example:")
                .is_some_and(|(_, example)| example.contains(&format!("wakeline {command}"))),
            "{help}"
        );
        assert!(script.contains(&format!("wakeline,{command})")), "{command}");
    }
}

//! Every command on two hosts with two ranks each, which share only files and a TCP link. `two_hosts.sh` makes them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use wakeline_tests::{Finished, Random, run_to_end, skip};

use crate::{WAKELINE, folder_with, message, report, values, wakeline};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/two_hosts.sh");

/// `None` if this machine cannot make the hosts.
fn across_hosts(folder: &Path, arguments: &str) -> Option<Finished> {
    static TRIAL: LazyLock<Finished> = LazyLock::new(|| run_to_end(Command::new(SCRIPT).arg("true")));
    if TRIAL.status != Some(0) {
        skip("namespaces", format!("two hosts under Open MPI could not be made: {}", TRIAL.stderr.trim()));
        return None;
    }
    let mut command = Command::new(SCRIPT);
    command.current_dir(folder).arg(WAKELINE).args(arguments.split(' '));
    Some(run_to_end(command.args(["--mpi", "--json", "--backend", "reference"])))
}

fn alone(folder: &Path, arguments: &str) -> Value {
    report(&wakeline(folder, &format!("{arguments} --json --backend reference")))
}

fn as_text(values: &[f64], columns: usize) -> String {
    let line = |row: &[f64]| row.iter().map(|value| format!("{value} ")).collect::<String>() + "\n";
    values.chunks(columns).map(line).collect()
}

#[track_caller]
fn assert_close(got: &[f64], right: &[f64], tolerance: f64) {
    assert_eq!(got.len(), right.len());
    let worst =
        got.iter().zip(right).position(|(got, right)| !(0.0..=tolerance).contains(&(got - right).abs()));
    assert_eq!(worst.map(|at| (at, got[at], right[at])), None);
}

/// The product of `stencil7:side` with `x`.
fn stencil(side: usize, x: &[f64]) -> Vec<f64> {
    let row = |at: usize| {
        let neighbours = |stride: usize| {
            let place = at / stride % side;
            (if place > 0 { x[at - stride] } else { 0.0 })
                + if place + 1 < side { x[at + stride] } else { 0.0 }
        };
        6.0 * x[at] - neighbours(1) - neighbours(side) - neighbours(side * side)
    };
    (0..x.len()).map(row).collect()
}

#[test]
fn devices_reports_once() {
    let Some(run) = across_hosts(folder_with(&[]).path(), "devices") else { return };

    assert_eq!(report(&run)["ranks"], 4);
}

#[test]
fn doctor_finds_two_machines_and_checks_the_paths_within_and_between_them() {
    let Some(run) = across_hosts(folder_with(&[]).path(), "doctor") else { return };

    let report = report(&run);
    let links = report["messages"].as_array().unwrap().iter();
    let links: Vec<_> = links.map(|link| json!([link["distance"], link["pairs"], link["wrong"]])).collect();
    assert_eq!([&report["machines"], &report["nodes"]], [&json!([[0, 1], [2, 3]]); 2]);
    assert_eq!(links, [json!(["node", 2, 0]), json!(["network", 4, 0])]);
    assert_eq!(report["auto"], json!({ "small": "hierarchical", "large": "hierarchical" }));
    let node = json!({ "small": "shared-memory", "large": "shared-memory", "no_peers": null });
    assert_eq!(report["within_nodes"], json!([node, node]));
}

#[test]
fn spmv_writes_the_product_and_the_trace_of_all_ranks() {
    let x = Random::new(1).values(1000);
    let folder = folder_with(&[("x.txt", &as_text(&x, 1))]);
    let arguments = "spmv stencil7:10 --x x.txt --output y.npy --trace t.json";
    let Some(run) = across_hosts(folder.path(), arguments) else { return };

    report(&run);
    assert_close(&values(folder.path(), "y.npy"), &stencil(10, &x), 1e-13);
    assert!(fs::read_to_string(folder.path().join("t.json")).unwrap().contains("rank 3"));
}

#[test]
fn solve_finds_a_known_solution() {
    let x = Random::new(2).values(4096);
    let folder = folder_with(&[("b.txt", &as_text(&stencil(16, &x), 1))]);
    for flags in ["--precond multigrid", "--method gmres --precond ilu"] {
        let arguments = format!("solve stencil7:16 --rhs b.txt --rtol 1e-11 --output x.npy {flags}");
        let Some(run) = across_hosts(folder.path(), &arguments) else { return };

        report(&run);
        assert_close(&values(folder.path(), "x.npy"), &x, 1e-7);
    }
}

#[test]
fn kmeans_gives_one_rank_s_labels() {
    let folder = folder_with(&[]);
    let arguments = "kmeans blobs:40000x5 -k 4 --max-iter 3 --labels";
    let Some(run) = across_hosts(folder.path(), &format!("{arguments} all.npy")) else { return };

    report(&run);
    alone(folder.path(), &format!("{arguments} alone.npy"));
    assert!(values(folder.path(), "all.npy") == values(folder.path(), "alone.npy"));
}

#[test]
fn every_collective_is_hierarchical_and_right() {
    for collective in ["allreduce", "reduce-scatter", "allgather", "broadcast", "reduce"] {
        let arguments = format!("allreduce --collective {collective} --min-bytes 100KB --max-bytes 100KB");
        let Some(run) = across_hosts(folder_with(&[]).path(), &arguments) else { return };

        let result = &report(&run)["results"][0];
        assert_eq!((&result["algorithm"], &result["wrong"]), (&json!("hierarchical"), &json!(0)));
    }
}

#[test]
fn sample_writes_one_rank_s_batches() {
    let folder = folder_with(&[("x.txt", &as_text(&Random::new(3).values(3 * 1024), 3))]);
    let arguments = "sample rmat:10 --fanout 5,3 --batch-size 100 --shuffle --features x.txt --output";
    let Some(run) = across_hosts(folder.path(), &format!("{arguments} all")) else { return };

    assert_eq!(report(&run)["batches"], 11);
    alone(folder.path(), &format!("{arguments} alone"));
    for batch in 0..11 {
        let bytes =
            |name: &str| fs::read(folder.path().join(name).join(format!("batch-{batch:06}.npz"))).unwrap();
        assert!(bytes("all") == bytes("alone"), "batch {batch}");
    }
}

#[test]
fn eval_and_lstsq_use_rows_from_both_hosts() {
    let a = Random::new(4).values(200 * 7);
    let x = Random::new(5).values(7);
    let b: Vec<f64> = a.chunks(7).map(|row| row.iter().zip(&x).map(|(a, x)| a * x).sum()).collect();
    let folder = folder_with(&[("a.txt", &as_text(&a, 7)), ("x.txt", &as_text(&x, 1))]);

    let Some(run) = across_hosts(folder.path(), "eval a@x a=a.txt x=x.txt --output b.npy") else { return };
    report(&run);
    report(&across_hosts(folder.path(), "lstsq a.txt b.npy --output x.npy").unwrap());

    assert_close(&values(folder.path(), "b.npy"), &b, 1e-13);
    assert_close(&values(folder.path(), "x.npy"), &x, 1e-10);
}

#[test]
fn a_bad_line_that_the_second_host_reads_ends_the_job_with_one_message() {
    let entries: String = (1..1000).map(|row| format!("{row} {row} 1.5\n")).collect();
    let matrix =
        format!("%%MatrixMarket matrix coordinate real general\n1000 1000 1000\n{entries}1000 1000 x\n");
    let folder = folder_with(&[("a.mtx", &matrix)]);
    let Some(run) = across_hosts(folder.path(), "spmv a.mtx --output y.npy") else { return };

    assert!(message(&run, 1).starts_with("a.mtx: line 1002"), "{run:#?}");
    assert!(!folder.path().join("y.npy").exists());
}

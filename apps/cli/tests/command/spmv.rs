//! `wakeline spmv`, and the flags that every command has.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wakeline_tests::{backends, run_to_end, samples};

use crate::{WAKELINE, folder_with, message, report, wakeline};

/// [[2, 0, 1], [0, 3, 0]]
const WIDE: &str = "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 2\n2 2 3\n1 3 1\n";

#[test]
fn a_stencil_gives_the_same_report_on_every_backend_schedule_and_type() {
    // On a 2³ grid every point touches every other, so y = 27x − sum(x).
    let x = (0..8).map(|i| 1.0 + f64::from(i % 7) / 7.0);
    let y = x.clone().map(|own| 27.0 * own - x.clone().sum::<f64>());
    let (sum, norm) = (y.clone().sum::<f64>(), y.map(|y| y * y).sum::<f64>().sqrt());
    let cases =
        [("--schedule blocking", 1e-14), ("--schedule event --partition even", 1e-14), ("--dtype f32", 1e-6)];

    for (backend, (flags, tolerance)) in backends().iter().flat_map(|b| cases.map(|case| (b.backend(), case)))
    {
        let report = report(&wakeline(
            Path::new("."),
            &format!("spmv stencil27:2 --json --ranks 3 --backend {backend} {flags}"),
        ));

        let fixed = ["backend", "ranks", "rows", "cols", "nnz"].map(|key| report[key].clone());
        assert_eq!(json!(fixed), json!([backend, 3, 8, 8, 64]));
        assert!((report["y_sum"].as_f64().unwrap() / sum - 1.0).abs() < tolerance, "{report}");
        assert!((report["y_norm2"].as_f64().unwrap() / norm - 1.0).abs() < tolerance, "{report}");
        assert!(report["seconds_per_apply"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn the_power_law_depends_on_the_seed_and_not_on_the_ranks() {
    let nnz = |flags| {
        report(&wakeline(Path::new("."), &format!("spmv powerlaw:500 --json --backend reference {flags}")))["nnz"].clone()
    };
    assert_eq!(nnz("--seed 0"), nnz("--ranks 7"));
    assert_ne!(nnz("--seed 0"), nnz("--seed 1"));
}

#[test]
fn x_is_read_and_y_is_written_in_global_order() {
    let folder = folder_with(&[("a.mtx", WIDE), ("x.csv", "x\n1\n10\n100\n")]);
    for flags in ["--ranks 1", "--ranks 4", "--dtype f32"] {
        report(&wakeline(folder.path(), &format!("spmv a.mtx --x x.csv --output y.npy --json {flags}")));

        let y = wakeline_formats::read_dense(folder.path().join("y.npy")).unwrap();
        assert_eq!((y.shape(), y.values()), (&[2][..], &[102.0, 30.0][..]));
    }
}

#[test]
fn a_failure_is_one_message_and_leaves_no_output() {
    let huge = "%%MatrixMarket matrix coordinate real general\n1000000000000000 1 0\n";
    let folder = folder_with(&[("a.mtx", WIDE), ("x.txt", "1 2\n"), ("huge.mtx", huge)]);
    for (arguments, start) in [
        ("none.mtx --output y.npy", "none.mtx: "),
        ("a.mtx --x x.txt --output y.npy", "x.txt: its shape is [1, 2], but a vector of 3 is needed"),
        ("a.mtx --output nowhere/y.npy", "nowhere/y.npy: "),
        ("huge.mtx", "huge.mtx: rank 0 would own 500000000000000 rows or columns, and the limit is"),
        ("stencil7:2000", "rank 0 would own 4000000000 rows or columns"),
        ("stencil7:99999999999", "a grid of 99999999999³ points has more than 2⁶⁴ rows"),
    ] {
        let run = wakeline(folder.path(), &format!("spmv {arguments} --ranks 2 --json --backend reference"));
        assert!(message(&run, 1).starts_with(start), "{run:#?}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn wrong_usage_exits_with_2() {
    for (arguments, cause) in [
        ("spmv stencil7:x", "`x` in `stencil7:x` is not a size"),
        ("spmv stencil7:2 --backend metal", "`metal` is not a backend"),
        ("spmv stencil7:2 --ranks 0", "--ranks"),
        ("spmv stencil7:2 --ranks 2 --mpi", "--mpi"),
        ("--ranks 2 spmv stencil7:2 --mpi", "--mpi"),
        ("spmv stencil7:2 --repeat 0", "--repeat"),
        ("spmv stencil7:2 --timeout nan", "a positive number of seconds"),
    ] {
        let run = wakeline(Path::new("."), arguments);
        assert!(message(&run, 2).contains(cause), "{run:#?}");
    }
}

#[test]
fn a_launcher_without_the_flag_gets_a_warning() {
    let run = run_to_end(Command::new(WAKELINE).args(["devices", "--json"]).env("OMPI_COMM_WORLD_SIZE", "2"));
    assert_eq!(report(&run)["ranks"], 1);
    assert!(run.stderr.starts_with("warning: started by an MPI launcher without --mpi"), "{run:#?}");
}

#[test]
#[cfg(all(feature = "opencl", target_os = "linux"))]
fn opencl_without_a_driver_says_what_to_install() {
    let empty = tempfile::tempdir().unwrap();
    let mut command = Command::new(WAKELINE);
    command.args(["spmv", "stencil7:2", "--backend", "opencl"]).env("OCL_ICD_VENDORS", empty.path());
    assert!(message(&run_to_end(command.env_remove("OCL_ICD_FILENAMES")), 1).contains("install"));
}

#[test]
fn every_invalid_sample_is_refused_with_its_name_and_line() {
    for sample in samples().iter().filter(|sample| sample.is_invalid() && !sample.is_complex()) {
        let run =
            run_to_end(Command::new(WAKELINE).args(["spmv", "--backend", "reference"]).arg(&sample.path));
        assert!(message(&run, 1).starts_with(&format!("{}: line ", sample.path.display())), "{run:#?}");
    }
}

/// The names of a trace's spans on each rank, in order of time.
fn spans_by_rank(path: &Path, ranks: u64) -> Vec<Vec<String>> {
    let trace: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let of_rank = |rank| events.iter().filter(move |event| event["ph"] == "X" && event["pid"] == rank);
    (0..ranks)
        .map(|rank| of_rank(rank).map(|span| span["name"].as_str().unwrap().to_owned()).collect())
        .collect()
}

/// For a job on two ranks with `--repeat 3`.
fn assert_traces_four_products(path: &Path) {
    for (rank, names) in spans_by_rank(path, 2).iter().enumerate() {
        // The set-up gathers too, and ends by packing the values.
        let names = &names[names.iter().rposition(|name| name.starts_with("pack_")).unwrap()..];
        for name in ["gather_".to_owned(), format!("receive from rank {} (exchange)", 1 - rank)] {
            assert_eq!(names.iter().filter(|own| own.starts_with(&name)).count(), 4, "{name} in {names:?}");
        }
    }
}

#[test]
fn a_trace_has_every_ranks_kernels_and_messages() {
    for backend in backends() {
        let (folder, name) = (folder_with(&[]), backend.backend());

        report(&wakeline(
            folder.path(),
            &format!("spmv stencil7:4 --ranks 2 --repeat 3 --trace t.json --json --backend {name}"),
        ));

        assert_traces_four_products(&folder.path().join("t.json"));
    }
}

#[test]
fn a_trace_is_written_whole_or_not_at_all() {
    let folder = folder_with(&[]);

    let unwritable = wakeline(folder.path(), "spmv stencil7:4 --trace absent/t.json");
    let failed = wakeline(folder.path(), "spmv absent.mtx --trace t.json");

    assert!(message(&unwritable, 1).starts_with("absent/t.json: cannot write"));
    assert!(message(&failed, 1).starts_with("absent.mtx") && fs::read_dir(&folder).unwrap().count() == 0);
}

#[test]
fn the_simulators_seed_fixes_the_order_of_a_run() {
    let folder = folder_with(&[]);
    let order = |seed| {
        let run = wakeline(
            folder.path(),
            &format!("spmv stencil7:4 --ranks 3 --trace t.json --json --backend sim:{seed}"),
        );
        assert_eq!(report(&run)["backend"], "sim");
        spans_by_rank(&folder.path().join("t.json"), 3)
    };

    assert!(order(7) == order(7) && order(7) != order(8));
}

#[cfg(feature = "mpi")]
mod under_mpirun {
    use wakeline_tests::mpirun;

    use super::*;

    fn check_samples(name: &str) {
        if !wakeline_tests::mpi_backends().iter().any(|backend| backend.backend() == name) {
            return;
        }
        for sample in samples().iter().filter(|sample| !sample.is_complex()) {
            let Some(mut command) = mpirun(3) else { return };
            command
                .args([WAKELINE, "spmv", "--mpi", "--json", "--repeat", "1", "--backend", name])
                .arg(&sample.path);
            let run = run_to_end(&mut command);

            if sample.is_invalid() {
                assert!(
                    message(&run, 1).starts_with(&format!("{}: line ", sample.path.display())),
                    "{run:#?}"
                );
            } else {
                let report = report(&run);
                assert_eq!((&report["backend"], &report["ranks"]), (&json!(name), &json!(3)));
                sample.assert_matches(&report, 1e-13);
            }
        }
    }

    #[test]
    fn every_sample_gives_its_values_or_its_error_on_reference() {
        check_samples("reference");
    }

    #[test]
    #[cfg(feature = "opencl")]
    fn every_sample_gives_its_values_or_its_error_on_opencl() {
        check_samples("opencl");
    }

    #[test]
    #[cfg(feature = "wgpu")]
    fn every_sample_gives_its_values_or_its_error_on_wgpu() {
        check_samples("wgpu");
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn every_sample_gives_its_values_or_its_error_on_cuda() {
        check_samples("cuda");
    }

    #[test]
    fn rank_0_writes_the_trace_of_all_ranks() {
        let folder = folder_with(&[]);
        let Some(mut command) = mpirun(2) else { return };
        command
            .current_dir(&folder)
            .arg(WAKELINE)
            .args("spmv stencil7:4 --repeat 3 --trace t.json --mpi --json".split(' '));

        report(&run_to_end(&mut command));

        assert_traces_four_products(&folder.path().join("t.json"));
    }

    #[test]
    fn rank_0_writes_the_whole_output() {
        let folder = folder_with(&[("a.mtx", WIDE), ("x.txt", "1 10 100")]);
        let Some(mut command) = mpirun(3) else { return };
        command
            .current_dir(&folder)
            .arg(WAKELINE)
            .args("spmv a.mtx --x x.txt --output y.npy --mpi --json".split(' '));

        report(&run_to_end(&mut command));

        assert_eq!(
            wakeline_formats::read_dense(folder.path().join("y.npy")).unwrap().values(),
            [102.0, 30.0]
        );
    }
}

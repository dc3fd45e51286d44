//! `wakeline allreduce`.

use std::path::Path;

use serde_json::{Value, json};
use wakeline_tests::{Finished, backends};

use crate::{message, report, wakeline};

fn allreduce(flags: &str) -> Finished {
    wakeline(Path::new("."), &format!("allreduce {flags}"))
}

fn column(report: &Value, key: &str) -> Value {
    report["results"].as_array().unwrap().iter().map(|result| result[key].clone()).collect()
}

#[test]
fn sizes_double_and_the_figures_follow_from_the_time() {
    for backend in backends().iter().map(|backend| backend.backend()) {
        let report = report(&allreduce(&format!(
            "--json --ranks 4 --backend {backend} --min-bytes 1001 --max-bytes 4KB"
        )));

        assert_eq!((&report["backend"], &report["ranks"]), (&json!(backend), &json!(4)));
        assert_eq!(
            [column(&report, "bytes"), column(&report, "wrong")],
            [json!([1000, 2000, 4000]), json!([0, 0, 0])]
        );
        for result in report["results"].as_array().unwrap() {
            let [bytes, time, algbw, busbw] =
                ["bytes", "time_us", "algbw_gbs", "busbw_gbs"].map(|key| result[key].as_f64().unwrap());
            assert!(
                (1e3 * algbw * time / bytes - 1.0).abs() < 1e-9 && (busbw / algbw - 1.5).abs() < 1e-9,
                "{result}"
            );
            assert!(result["algorithm"].as_str().is_some_and(|name| name != "auto"));
        }
    }
}

#[test]
fn every_type_operation_and_collective_has_no_wrong_element() {
    let (ops, collectives) =
        (["sum", "prod", "min", "max", "avg"], ["reduce-scatter", "allgather", "broadcast", "reduce"]);
    for (turn, dtype) in
        ["f16", "bf16", "f32", "f64", "i8", "u8", "i32", "u32", "i64", "u64"].into_iter().enumerate()
    {
        for (op, collective) in [(ops[turn % 5], "allreduce"), (ops[(turn + 4) % 5], collectives[turn % 4])] {
            let flags = format!(
                "--json --backend sim --ranks 5 --max-bytes 9000 --dtype {dtype} --op {op} --collective {collective}"
            );

            let report = report(&allreduce(&flags));

            assert_eq!((&report["dtype"], column(&report, "wrong")), (&json!(dtype), json!([0])), "{flags}");
        }
    }
}

#[test]
fn the_text_has_the_columns_of_nccl_tests_and_the_choice() {
    let run =
        allreduce("--backend reference --ranks 4 --ranks-per-node 2 --min-bytes 0 --max-bytes 8 --no-replay");

    let lines: Vec<Vec<_>> = run.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        lines[3].join(" "),
        "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong algorithm"
    );
    let fixed = |line: &Vec<&str>| [0, 1, 2, 3, 4, 8, 12, 13].map(|column| line[column]).join(" ");
    let expected = ["0 0", "4 1", "8 2"].map(|size| format!("{size} f32 sum -1 0 0 hierarchical"));
    assert_eq!((run.status, lines[5..].iter().map(fixed).collect::<Vec<_>>()), (Some(0), expected.to_vec()));
}

#[test]
fn wrong_usage_and_what_cannot_run_are_named() {
    for (flags, status, part) in [
        ("--min-bytes 2MiB --max-bytes 1MiB", 2, "--min-bytes (2097152) is more than --max-bytes (1048576)"),
        ("--max-bytes 3parsecs", 2, "expected a size"),
        ("--algorithm ring", 2, "invalid value 'ring'"),
        ("--dtype f8", 2, "invalid value 'f8'"),
        ("--ranks-per-node 0", 2, "invalid value '0'"),
        (
            "--backend reference --algorithm two-shot",
            1,
            "the two-shot algorithm is unavailable: it needs every rank on CUDA",
        ),
        ("--backend reference --algorithm nccl", 1, "nccl"),
        ("--backend reference --max-bytes 900TiB", 1, "do not fit"),
    ] {
        let run = allreduce(flags);
        assert!(message(&run, status).contains(part), "{run:#?}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn under_mpirun_rank_0_reports_and_host_memory_is_shared() {
    for flags in ["--seed 1", "--no-map"] {
        let Some(mut command) = wakeline_tests::mpirun(3) else { return };
        command
            .arg(crate::WAKELINE)
            .args("allreduce --mpi --json --backend reference --min-bytes 1MiB --max-bytes 1MiB".split(' '))
            .args(flags.split(' '));

        let report = report(&wakeline_tests::run_to_end(&mut command));

        assert_eq!(
            [column(&report, "algorithm"), column(&report, "wrong")],
            [json!(["shared-memory"]), json!([0])]
        );
    }
}

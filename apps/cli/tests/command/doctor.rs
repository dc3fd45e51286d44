//! `wakeline doctor`.

use std::path::Path;

use serde_json::{Value, json};
use wakeline_tests::backends;

use crate::{report, wakeline};

fn doctor(flags: &str) -> Value {
    report(&wakeline(Path::new("."), &format!("doctor --json {flags}")))
}

fn entry<'a>(report: &'a Value, algorithm: &Value) -> &'a Value {
    report["allreduce"].as_array().unwrap().iter().find(|entry| entry["algorithm"] == *algorithm).unwrap()
}

#[test]
fn it_checks_and_times_the_messages_and_the_sums_of_every_backend() {
    for backend in backends() {
        let report = doctor(&format!("--ranks 3 --backend {}", backend.backend()));

        let [link] = &report["messages"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!((&report["processes"], &report["broken_pairs"]), (&json!([[0, 1, 2]]), &json!([])));
        assert_eq!(
            json!([link["distance"], link["pairs"], link["staged"], link["wrong"]]),
            json!(["process", 3, false, 0])
        );
        assert_eq!(report["planned"], ["cuda", "sim"].contains(&backend.backend()), "{report}");
        assert!(
            link["latency_us"].as_f64() > Some(0.0) && link["bandwidth_gbs"].as_f64() > Some(0.0),
            "{link}"
        );
        for algorithm in [&report["auto"]["small"], &report["auto"]["large"], &json!("chunked")] {
            let entry = entry(&report, algorithm);
            assert!(entry["wrong"] == 0 && entry["large_us"].as_f64() > Some(0.0), "{entry}");
        }
    }
}

#[test]
fn it_says_why_a_path_is_not_in_use() {
    let report = doctor("--ranks 2 --backend reference --no-shared-memory");

    let reason = entry(&report, &json!("shared-memory"))["unavailable"].as_str().unwrap();
    assert!(reason.ends_with("the ranks are on 2 nodes"), "{reason}");
    assert_eq!((&report["machines"], &report["nodes"]), (&json!([[0, 1]]), &json!([[0], [1]])));
    assert_eq!(
        json!([report["messages"][0]["distance"], report["messages"][0]["staged"]]),
        json!(["machine", true])
    );
    assert!(report["not_planned"].as_str().unwrap().contains("no graphs"), "{report}");
    assert_eq!(report["auto"], json!({ "small": "recursive-doubling", "large": "chunked" }));
}

#[test]
fn one_rank_is_told_how_to_test_messages() {
    let run = wakeline(Path::new("."), "doctor --backend reference");

    assert!(run.status == Some(0) && run.stdout.contains("pass --ranks or --mpi"), "{run:#?}");
}

#[test]
fn a_check_that_fails_is_named_and_the_report_until_then_is_printed() {
    let run = wakeline(Path::new("."), "doctor --backend reference --ranks 4 --timeout 1e-9");

    assert!(run.status == Some(1) && run.stdout.starts_with("backend  reference"), "{run:#?}");
    assert!(run.stderr.contains("while ") && run.stderr.contains("timed out"), "{run:#?}");
    assert!(!run.stdout.contains("All data arrived right"), "{run:#?}");
}

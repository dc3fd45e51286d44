//! `wakeline kmeans`.

use serde_json::json;
use wakeline_tests::backends;

use crate::{folder_with, message, report, values, wakeline};

const POINTS: &str = "x,y\n0,0\n0,2\n10,0\n10,2\n10,4\n";

#[test]
fn it_reports_and_writes_the_same_on_every_backend_and_rank_count() {
    for (backend, ranks) in
        backends().iter().map(|backend| backend.backend()).zip([3, 1, 7].into_iter().cycle())
    {
        let folder = folder_with(&[("p.csv", POINTS), ("c.txt", "1 1\n2 1\n")]);
        let flags = format!(
            "--init c.txt --centroids c.npy --labels l.npy --json --backend {backend} --ranks {ranks}"
        );

        let report = report(&wakeline(folder.path(), &format!("kmeans p.csv -k 2 {flags}")));

        let fixed =
            ["backend", "ranks", "rows", "dims", "k", "iterations", "inertia"].map(|key| report[key].clone());
        assert_eq!(json!(fixed), json!([backend, ranks, 5, 2, 2, 2, 10.0]));
        assert!(
            report["fit_seconds"].as_f64() > Some(0.0) && report["bytes_uploaded"].as_u64() >= Some(80),
            "{report}"
        );
        assert_eq!(
            [values(folder.path(), "c.npy"), values(folder.path(), "l.npy")],
            [&[0.0, 1.0, 10.0, 2.0][..], &[0.0, 0.0, 1.0, 1.0, 1.0]]
        );
        assert!(
            std::fs::read(folder.path().join("l.npy")).unwrap().windows(5).any(|bytes| bytes == b"'<i8'")
        );
    }
}

#[test]
fn a_run_that_is_resumed_from_its_centroids_ends_as_one_that_was_not_stopped() {
    let folder = folder_with(&[]);
    let run = |flags| {
        report(&wakeline(
            folder.path(),
            &format!("kmeans blobs:2000x3 -k 9 --json --backend reference --tol 0 {flags}"),
        ))
    };

    let whole = run("--init random");
    run("--init random --max-iter 2 --centroids c.npy");
    let resumed = run("--init c.npy --centroids c.npy");

    assert_eq!(resumed["iterations"].as_u64().map(|rest| 2 + rest), whole["iterations"].as_u64());
    let only_assigned = run("--init c.npy --max-iter 0");
    for other in [resumed, only_assigned] {
        assert!(
            (other["inertia"].as_f64().unwrap() / whole["inertia"].as_f64().unwrap() - 1.0).abs() < 1e-9,
            "{other}"
        );
    }
}

#[test]
fn more_clusters_than_distinct_rows_is_a_warning() {
    let folder = folder_with(&[("p.txt", "1\n1\n5\n5\n5\n")]);

    let run =
        wakeline(folder.path(), "kmeans p.txt -k 4 --json --backend reference --ranks 2 --centroids c.npy");

    assert_eq!(report(&run)["inertia"], 0.0);
    assert_eq!(
        run.stderr,
        "warning: only 2 of the 4 clusters have rows: there may be fewer distinct rows than k\n"
    );
    assert!(values(folder.path(), "c.npy").iter().all(|centre| [1.0, 5.0].contains(centre)));
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let folder = folder_with(&[
        ("p.csv", POINTS),
        ("nan.csv", "1,2.5\n3,nan\n"),
        ("c.txt", "1 2 3\n4 5 6\n"),
        ("w.txt", "1\n2\n-3\n4\n5\n"),
    ]);
    wakeline_formats::write_npy(
        folder.path().join("nan.npy"),
        &[3, 2],
        &[1.0f32, 2.0, 3.0, 4.0, 5.0, f32::NAN],
    )
    .unwrap();
    for (flags, status, part) in [
        ("p.csv -k 6", 1, "k is 6, and there are only 5 rows"),
        ("nan.npy -k 2 --ranks 3", 1, "nan.npy: row 2: column 1 is NaN"),
        ("nan.csv -k 1", 1, "nan.csv: line 2: "),
        ("p.csv -k 2 --metric cosine", 1, "p.csv: row 0: it is all zeros"),
        ("p.csv -k 2 --init c.txt", 1, "c.txt: it has 2 × 3 values, and 2 centroids of 2 are needed"),
        ("p.csv -k 2 --init kmeans+", 1, "kmeans+: cannot open"),
        ("p.csv -k 2 --weights w.txt", 1, "w.txt: the weight of row 2 is -3"),
        ("p.csv -k 2 --device-memory 1KB", 1, "a device budget of 1000 bytes is too small"),
        ("p.csv -k 2 --host-memory 10", 1, "a host budget of 10 bytes is too small"),
        ("p.csv -k 3 --train-rows 2", 1, "only 2 rows to train on"),
        ("p.csv -k 2 --assignment wgmma", 1, "cannot assign rows by wgmma"),
        ("blobs:10x70000 -k 2", 1, "from 1 to 65536 values"),
        ("p.csv -k 0", 2, "invalid value '0'"),
        ("p.csv -k 2 --tol -1", 2, "expected a number from 0 up"),
        ("blobs:10 -k 2", 2, "expected blobs:ROWSxDIMS"),
    ] {
        let run = wakeline(
            folder.path(),
            &format!("kmeans {flags} --backend reference --labels l.npy --centroids out.npy"),
        );
        assert!(message(&run, status).contains(part), "{run:#?}");
    }
    let run = wakeline(
        folder.path(),
        "kmeans p.csv -k 2 --backend reference --ranks 2 --labels l.npy --centroids no/c.npy",
    );
    assert!(message(&run, 1).starts_with("no/c.npy: cannot write"), "{run:#?}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 5);
}

#[cfg(feature = "mpi")]
#[test]
fn under_mpirun_rank_0_writes_all_the_labels() {
    let folder = folder_with(&[]);
    let flags = "kmeans blobs:40000x5 -k 4 --json --backend reference --max-iter 3 --labels";
    let alone = report(&wakeline(folder.path(), &format!("{flags} alone.npy")));
    let Some(mut command) = wakeline_tests::mpirun(3) else { return };

    let together = report(&wakeline_tests::run_to_end(
        command.current_dir(&folder).arg(crate::WAKELINE).args(flags.split(' ')).args(["all.npy", "--mpi"]),
    ));

    assert!(
        (together["inertia"].as_f64().unwrap() / alone["inertia"].as_f64().unwrap() - 1.0).abs() < 1e-9,
        "{together}"
    );
    assert!(values(folder.path(), "all.npy") == values(folder.path(), "alone.npy"));
}

#[test]
fn it_reports_the_imbalance_of_its_labels_and_evens_them_out_when_asked() {
    // The rows thin out fast, so most of them are near the first few.
    let rows: String = (1..=400).map(|row| format!("{}\n", 1e4 / f64::from(row))).collect();
    let folder = folder_with(&[("p.csv", &rows)]);
    let imbalance = |flags: &str| {
        let command = format!("kmeans p.csv -k 16 --labels l.npy --json --backend reference {flags}");
        let report = report(&wakeline(folder.path(), &command));
        let labels = values(folder.path(), "l.npy");
        let sizes =
            (0..16).map(|cluster| labels.iter().filter(|&&label| label == f64::from(cluster)).count());
        let expected = sizes.map(|size| (size * size) as f64).sum::<f64>() / 16.0 / (25.0 * 25.0);
        assert!((report["imbalance"].as_f64().unwrap() - expected).abs() < 1e-9, "{report}");
        assert!(report["seeding_seconds"].as_f64() > Some(0.0), "{report}");
        assert!(report["seeding_seconds"].as_f64() < report["fit_seconds"].as_f64(), "{report}");
        (expected, report["iterations"].clone())
    };

    assert!(imbalance("--seed 1").0 > 3.0);
    assert!(imbalance("--balanced --ranks 2").0 < 1.5);
    assert_eq!(imbalance("--two-level").1, 1);
}

#[test]
fn a_column_of_labels_beside_ids_is_not_taken_for_points() {
    let folder = folder_with(&[("p.csv", "id,label\n1,0\n2,1\n3,0\n")]);
    let output = wakeline(folder.path(), "kmeans p.csv -k 2 --backend reference");
    assert_eq!(output.status, Some(1));
    assert!(output.stderr.contains("column 2 (`label`) may label the rows"));
}

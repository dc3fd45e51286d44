//! `wakeline eval` and `wakeline lstsq`.

use serde_json::json;
use wakeline_formats::{read_dense, write_npy};
use wakeline_tests::backends;

use crate::{folder_with, message, report, wakeline};

#[test]
fn eval_gives_the_same_on_any_ranks_and_under_a_budget() {
    let folder = folder_with(&[("b.csv", "1,2,3\n")]);
    let a: Vec<_> = (0..30_000).map(|at| (at % 101) as f32).collect();
    write_npy(folder.path().join("a.npy"), &[10_000, 3], &a).unwrap();
    for backend in backends() {
        for flags in ["--ranks 1", "--ranks 3 --device-memory 16KiB"] {
            let command = format!(
                "eval -a*b+1 a=a.npy b=b.csv unused=absent.npy --output r.npy --json --backend {} {flags}",
                backend.backend()
            );
            let (found, result) = (
                report(&wakeline(folder.path(), &command)),
                read_dense(folder.path().join("r.npy")).unwrap(),
            );

            assert_eq!((&found["shape"], &found["dtype"]), (&json!([10_000, 3]), &json!("float64")));
            assert!(
                result
                    .values()
                    .iter()
                    .enumerate()
                    .all(|(at, &value)| value == 1.0 - f64::from(a[at]) * (1 + at % 3) as f64)
            );
        }
    }
    assert!(
        wakeline(folder.path(), "eval sum(b)*2 b=b.csv --backend reference").stdout.contains("value    12.0")
    );
    let statements = "eval b[1:]+=b[:-1];sum(b[b>1]) b=b.csv --backend reference --ranks 2";
    assert!(wakeline(folder.path(), statements).stdout.contains("value    8.0"));
    assert!(
        wakeline(folder.path(), "eval arange(5).sum() --backend reference").stdout.contains("value    10")
    );
}

#[test]
fn lstsq_solves_dense_and_sparse_alike_and_reports_when_it_stops_short() {
    let sparse = "%%MatrixMarket matrix coordinate real general\n3 2 5\n1 1 1\n2 1 1\n3 1 1\n2 2 1\n3 2 2\n";
    let folder = folder_with(&[("a.csv", "1,0\n1,1\n1,2\n"), ("a.mtx", sparse), ("b.txt", "6\n0\n0\n")]);
    // The normal equations are [3 + D², 3; 3, 5 + D²]·x = [6, 0].
    for (flags, expected) in [
        ("a.csv b.txt", [5.0, -3.0]),
        ("a.mtx b.txt --ranks 2", [5.0, -3.0]),
        ("a.csv b.txt --damp 1 --ranks 4", [2.4, -1.2]),
    ] {
        let found = report(&wakeline(
            folder.path(),
            &format!("lstsq {flags} --output x.npy --json --backend reference"),
        ));
        let x = read_dense(folder.path().join("x.npy")).unwrap().into_values();
        let residual = (0..3)
            .map(|row| (x[0] + x[1] * f64::from(row) - if row == 0 { 6.0 } else { 0.0 }).powi(2))
            .sum::<f64>()
            .sqrt();
        assert!(
            found["converged"] == true && (x[0] - expected[0]).abs() + (x[1] - expected[1]).abs() < 1e-10,
            "{x:?}"
        );
        assert!((found["residual_norm"].as_f64().unwrap() - residual).abs() < 1e-10);
    }
    let short =
        wakeline(folder.path(), "lstsq a.csv b.txt --max-iter 1 --output y.npy --json --backend reference");
    assert!(
        short.status == Some(1)
            && short.stdout.contains("\"converged\":false")
            && folder.path().join("y.npy").exists(),
        "{short:#?}"
    );
}

#[test]
fn bad_input_gets_one_message_and_no_output() {
    let folder =
        folder_with(&[("a.csv", "1,0\n1,1\n1,2\n"), ("v.txt", "1\n2\n3\n4\n"), ("nan.txt", "1\nnan\n3\n")]);
    let cases = [
        ("eval a+v a=a.csv v=v.txt", 1, "column 2: the shapes (3, 2) and (4,) cannot be broadcast together"),
        ("eval a+*2 a=a.csv", 1, "column 3: expected a name"),
        ("eval a a=absent.npy", 1, "absent.npy"),
        ("eval a a.csv", 2, "expected NAME=FILE"),
        ("eval a a=a.csv a=v.txt", 2, "two arrays are named `a`"),
        ("eval a+1 a=a.csv --device-memory 100", 1, "out of device memory"),
        (
            "lstsq a.csv v.txt",
            1,
            "v.txt: an operator of shape (3, 2) needs a right-hand side with 3 rows, and not one of shape (4,)",
        ),
        ("lstsq a.csv nan.txt", 1, "nan.txt"),
    ];
    for (command, status, cause) in cases {
        let run = wakeline(folder.path(), &format!("{command} --output r.npy --backend reference --ranks 2"));
        assert!(message(&run, status).contains(cause) && !folder.path().join("r.npy").exists(), "{run:#?}");
    }
}

//! Complex files and several vectors, in `spmv`, `solve` and `lstsq`.

use std::path::Path;

use serde_json::{Value, json};
use wakeline_formats::{read_complex_dense, read_dense};

use crate::{folder_with, message, report, values, wakeline};

/// [2, 1 − i; 1 + i, 3]
const HERMITIAN: &str =
    "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 2 0\n2 1 1 1\n2 2 3 0\n";
/// [4, 1; 1, 3]
const REAL: &str = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n";
/// The Hermitian matrix times [i; 1].
const COMPLEX_B: &str = "%%MatrixMarket matrix array complex general\n2 1\n1 1\n2 1\n";

fn files() -> tempfile::TempDir {
    folder_with(&[
        ("h.mtx", HERMITIAN),
        ("r.mtx", REAL),
        ("z.mtx", COMPLEX_B),
        ("three.csv", "6,0,4\n7,0,1\n"),
        ("one.txt", "1\n2\n"),
    ])
}

fn run(folder: &Path, command: &str) -> Value {
    report(&wakeline(folder, &format!("{command} --backend reference --ranks 3 --json --output out.npy")))
}

fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64) {
    let is_close = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= tolerance);
    assert!(is_close && found.len() == wanted.len(), "{found:?} is not {wanted:?}");
}

#[test]
fn a_complex_matrix_or_vector_makes_the_result_complex() {
    let folder = files();
    let cases = [
        ("spmv h.mtx --x one.txt", [4.0, -2.0, 7.0, 1.0]),
        ("spmv r.mtx --x z.mtx", [6.0, 5.0, 7.0, 4.0]),
        ("solve h.mtx --rhs z.mtx", [0.0, 1.0, 1.0, 0.0]),
        ("solve h.mtx --rhs z.mtx --dtype f32 --method cg --precond jacobi", [0.0, 1.0, 1.0, 0.0]),
        ("solve h.mtx", [1.0, 0.0, 1.0, 0.0]),
        ("lstsq h.mtx z.mtx", [0.0, 1.0, 1.0, 0.0]),
    ];
    for (command, wanted) in cases {
        run(folder.path(), command);

        let found = read_complex_dense(folder.path().join("out.npy")).unwrap();
        assert_close(
            found.values().as_flattened(),
            &wanted,
            if command.contains("f32") { 1e-5 } else { 1e-9 },
        );
    }
    let found = run(folder.path(), "spmv h.mtx --x one.txt");
    assert_eq!(
        [&found["dtype"], &found["nnz"], &found["y_sum_imag"]],
        [&json!("c128"), &json!(4), &json!(-1.0)]
    );
}

#[test]
fn a_table_has_a_vector_in_each_column() {
    let folder = files();
    let solution = [1.0, 0.0, 1.0, 2.0, 0.0, 0.0];
    let cases = [
        ("spmv r.mtx --x three.csv", [31.0, 0.0, 17.0, 27.0, 0.0, 7.0]),
        ("solve r.mtx --rhs three.csv", solution),
        ("lstsq r.mtx three.csv", solution),
    ];
    for (command, wanted) in cases {
        run(folder.path(), command);

        let found = read_dense(folder.path().join("out.npy")).unwrap();
        assert_eq!(found.shape(), [2, 3]);
        assert_close(found.values(), &wanted, 1e-9);
    }
}

#[test]
fn a_column_that_fails_is_named_and_a_guess_must_have_as_many() {
    let folder = files();
    let common = "solve r.mtx --rhs three.csv --backend reference --json";

    let short = wakeline(folder.path(), &format!("{common} --max-iter 0"));
    let uneven = wakeline(folder.path(), &format!("{common} --guess one.txt"));

    let found: Value = serde_json::from_str(&short.stdout).unwrap();
    let converged: Vec<_> = (0..3).map(|column| found["columns"][column]["converged"] == true).collect();
    assert!(short.status == Some(1) && short.stderr.contains("for column 0"), "{short:#?}");
    assert_eq!((converged, &found["converged"]), (vec![false, true, false], &json!(false)));
    assert_eq!(message(&uneven, 1), "one.txt: it has 1 columns, but the right-hand side has 3");
}

#[test]
fn scipys_npz_is_read_as_a_sparse_matrix() {
    let folder = folder_with(&[("b.txt", "1\n2\n0\n4\n5\n6\n")]);
    let npz = Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats/tests/data/csr_float64.npz");
    std::fs::copy(npz, folder.path().join("a.npz")).unwrap();
    let entry = |row: usize, column: usize| {
        f64::from((2 * row + column) % 5 < 2 && row != 2) * (1 + 10 * row + column) as f64
    };
    let times = |x: &[f64]| -> Vec<f64> {
        (0..6).map(|row| (0..9).map(|column| entry(row, column) * x[column]).sum()).collect()
    };

    run(folder.path(), "spmv a.npz");
    let default_x: Vec<_> = (0..9).map(|at| 1.0 + f64::from(at % 7) / 7.0).collect();
    assert_close(&values(folder.path(), "out.npy"), &times(&default_x), 1e-12);

    run(folder.path(), "lstsq a.npz b.txt");
    assert_close(&times(&values(folder.path(), "out.npy")), &values(folder.path(), "b.txt"), 1e-6);
}

#[test]
fn a_matrix_of_one_row_takes_a_row_of_right_hand_sides() {
    let folder = folder_with(&[
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n1 2 2\n1 1 3\n1 2 4\n"),
        ("b.mtx", "%%MatrixMarket matrix array real general\n1 3\n25\n50\n-25\n"),
    ]);

    run(folder.path(), "lstsq a.mtx b.mtx");

    let found = read_dense(folder.path().join("out.npy")).unwrap();
    assert_eq!(found.shape(), [2, 3]);
    assert_close(found.values(), &[3.0, 6.0, -3.0, 4.0, 8.0, -4.0], 1e-9);
}

#[test]
fn a_table_that_may_not_be_plain_vectors_is_refused() {
    let diagonal: String = (1..=5).map(|row| format!("{row} {row} 2\n")).collect();
    let rows = |row: fn(u32) -> String| (1..=5).map(row).collect::<String>();
    let folder = folder_with(&[
        ("a.mtx", &format!("%%MatrixMarket matrix coordinate real general\n5 5 5\n{diagonal}")),
        ("nodes.csv", &format!("node,fx\n{}", rows(|row| format!("{row},{}.5\n", 7 - row)))),
        ("parts.csv", &format!("real,imag\n{}", rows(|row| format!("{}.5,{row}.25\n", 7 - row)))),
        ("across.csv", "3,1,4,1,5\n9,2,6,5,3\n"),
    ]);
    let cases = [
        ("solve a.mtx --rhs nodes.csv", "the first column counts the rows"),
        ("lstsq a.mtx nodes.csv", "the first column counts the rows"),
        ("spmv a.mtx --x parts.csv", "column 2 (`imag`) may be an imaginary part"),
        ("solve a.mtx --rhs across.csv", "transpose it"),
    ];
    for (command, cause) in cases {
        let refused = wakeline(folder.path(), &format!("{command} --backend reference"));
        assert!(message(&refused, 1).contains(cause), "{refused:?}");
    }

    run(folder.path(), "solve a.mtx --rhs nodes.csv --columns 2-");
    assert_close(&values(folder.path(), "out.npy"), &[3.25, 2.75, 2.25, 1.75, 1.25], 1e-12);
}

#[test]
fn a_failure_is_that_of_the_worst_column_and_names_a_constant_null_vector() {
    let folder = folder_with(&[
        ("a.mtx", "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 1\n2 1 -1\n2 2 1\n"),
        ("b.csv", "1,1,3\n-1,-0.9,1\n"),
    ]);

    let failed = wakeline(folder.path(), "solve a.mtx --rhs b.csv --backend reference --json");

    let found: Value = serde_json::from_str(&failed.stdout).unwrap();
    assert_eq!(found["relative_residual"], found["columns"][2]["relative_residual"]);
    let causes = ["for column 2", "--null-space constant"];
    assert!(causes.iter().all(|cause| failed.stderr.contains(cause)), "{failed:?}");
}

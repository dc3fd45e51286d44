//! `wakeline solve`.

use std::path::Path;

use serde_json::Value;
use wakeline_formats::read_dense;

use crate::{folder_with, message, report, wakeline};

const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";

fn solution(folder: &Path) -> Vec<f64> {
    read_dense(folder.join("x.npy")).unwrap().into_values()
}

#[test]
fn every_method_and_preconditioner_finds_the_ones() {
    let folder = folder_with(&[]);
    let cases = [
        ("cg", "jacobi"),
        ("cg", "multigrid"),
        ("pipelined-cg", "chebyshev"),
        ("bicgstab", "block-jacobi"),
        ("gmres", "none"),
        ("minres", "ilu"),
        ("fgmres", "lu"),
    ];
    for (ranks, (method, precond)) in (1..=5).cycle().zip(cases) {
        let flags = format!("--method {method} --precond {precond} --ranks {ranks}");

        let found = report(&wakeline(
            folder.path(),
            &format!("solve stencil27:9 {flags} --backend reference --json --history --output x.npy"),
        ));

        assert!(
            found["converged"] == true
                && found["relative_residual"].as_f64().unwrap() <= 1e-8
                && found["seconds"].is_f64(),
            "{found}"
        );
        assert_eq!(
            found["history"].as_array().unwrap().len() as u64,
            found["iterations"].as_u64().unwrap() + 1
        );
        assert_eq!(found["levels"][0]["rows"] == 729, precond == "multigrid");
        assert_eq!(
            solution(folder.path()).iter().filter(|x| (*x - 1.0).abs() < 1e-6).count(),
            729,
            "{flags}"
        );
    }
}

#[test]
fn it_takes_a_right_hand_side_and_a_guess() {
    let matrix = format!("{BANNER}2 2 4\n1 1 4\n1 2 1\n2 1 1\n2 2 3\n");
    let folder = folder_with(&[
        ("a.mtx", &matrix),
        ("b.txt", "6\n7\n"),
        ("guess.txt", "1\n2\n"),
        ("zero.txt", "0\n0\n"),
    ]);
    for (flags, iterations, x) in
        [("b.txt", 1, [1.0, 2.0]), ("b.txt --guess guess.txt", 0, [1.0, 2.0]), ("zero.txt", 0, [0.0; 2])]
    {
        let found = report(&wakeline(
            folder.path(),
            &format!("solve a.mtx --backend reference --ranks 3 --json --output x.npy --rhs {flags}"),
        ));

        assert_eq!(found["iterations"], iterations, "{flags}");
        assert!(solution(folder.path()).iter().zip(x).all(|(found, x)| (found - x).abs() < 1e-14), "{flags}");
    }
}

#[test]
fn a_solve_that_does_not_converge_reports_and_writes_and_then_fails() {
    let (indefinite, rotation) =
        (format!("{BANNER}2 2 2\n1 1 1\n2 2 -1\n"), format!("{BANNER}2 2 2\n1 2 1\n2 1 -1\n"));
    let cases = [
        (
            "stencil7:9 --precond jacobi --max-iter 3",
            "after 3 iterations: it reached the limit on iterations",
        ),
        ("indefinite.mtx --method cg --precond none", "the matrix is indefinite"),
        ("indefinite.mtx --method cg --precond jacobi", "the preconditioner is indefinite"),
        ("rotation.mtx --precond none --method bicgstab", "a breakdown"),
    ];
    for (flags, cause) in cases {
        let folder = folder_with(&[("indefinite.mtx", &indefinite), ("rotation.mtx", &rotation)]);

        let run = wakeline(
            folder.path(),
            &format!("solve {flags} --backend reference --ranks 2 --json --output x.npy"),
        );

        let found: Value = serde_json::from_str(&run.stdout).unwrap();
        assert!(
            run.status == Some(1) && run.stderr.contains(cause) && run.stderr.lines().count() == 1,
            "{run:#?}"
        );
        assert!(found["converged"] == false && !solution(folder.path()).is_empty());
    }
}

#[test]
fn a_system_that_cannot_be_started_gets_one_message_and_no_file() {
    let cases = [
        ("2 3 1\n1 1 1\n", "a solver needs a square matrix, and this one is 2 × 3"),
        (
            "2 2 2\n1 1 1\n2 1 1\n",
            "the matrix has a zero on the diagonal, in row 1, and a Jacobi step would divide by it",
        ),
        (
            "2 2 3\n1 1 1\n2 1 nan\n2 2 1\n",
            "the matrix has a NaN or an infinity in row 1, or its product with the guess overflows there",
        ),
    ];
    for (entries, cause) in cases {
        let folder = folder_with(&[("a.mtx", &format!("{BANNER}{entries}"))]);
        assert_eq!(
            message(
                &wakeline(
                    folder.path(),
                    "solve a.mtx --precond jacobi --backend reference --ranks 2 --output x.npy"
                ),
                1
            ),
            cause
        );
        assert!(!folder.path().join("x.npy").exists());
    }
    assert!(
        message(&wakeline(Path::new("."), "solve stencil7:2 --rtol -1"), 2).contains("a number from 0 up")
    );
}

/// A chain of springs in the plane with both ends free, which has `nodes` nodes.
fn chain(nodes: usize) -> String {
    let mut entries = Vec::new();
    for row in 1..=2 * nodes - 2 {
        let next = row + 2;
        entries.extend([format!("{row} {row} 1"), format!("{next} {next} 1")]);
        entries.extend([format!("{row} {next} -1"), format!("{next} {row} -1")]);
    }
    format!("{BANNER}{0} {0} {1}\n{2}\n", 2 * nodes, entries.len(), entries.join("\n"))
}

#[test]
fn with_no_flags_it_says_what_it_chose_and_why_it_moved_on() {
    let folder = folder_with(&[("a.mtx", &format!("{BANNER}2 2 4\n1 1 1\n1 2 2\n2 1 2\n2 2 4\n"))]);

    let run = wakeline(folder.path(), "solve a.mtx --backend reference");
    let found = report(&wakeline(folder.path(), "solve stencil7:20 --backend reference --json"));

    let lines = [
        "found    the matrix is symmetric, with 2 rows and one sign on its diagonal",
        "solver   gmres, preconditioner lu: a direct solve takes any matrix that is small enough",
        "         given up after 0 iterations: the matrix is singular to working precision",
        "solver   cg, preconditioner jacobi: ",
    ];
    assert!(run.status == Some(0) && run.stdout.contains(&lines.join("\n")), "{run:#?}");
    assert!(found["method"] == "cg" && found["attempts"][0]["precond"] == "jacobi", "{found}");
}

#[test]
fn a_null_space_is_left_out_of_b_and_of_x() {
    let folder =
        folder_with(&[("a.mtx", &chain(2)), ("b.txt", "4\n0\n0\n0\n"), ("null.csv", "1,0\n0,1\n1,0\n0,1\n")]);
    let flags = "--rhs b.txt --null-space null.csv --ranks 3 --backend reference --json --output x.npy";

    let found = report(&wakeline(folder.path(), &format!("solve a.mtx {flags}")));

    assert!((found["null_share"].as_f64().unwrap() - 0.5f64.sqrt()).abs() < 1e-14, "{found}");
    assert!(
        solution(folder.path()).iter().zip([1.0, 0.0, -1.0, 0.0]).all(|(found, x)| (found - x).abs() < 1e-7)
    );
}

#[test]
fn the_residual_is_that_of_the_x_that_is_written_even_if_the_null_space_is_inexact() {
    let matrix = format!("{BANNER}2 2 4\n1 1 1.000001\n1 2 -1\n2 1 -1\n2 2 1\n");
    let folder = folder_with(&[("a.mtx", &matrix), ("b.txt", "1\n-1\n")]);
    let flags = "--rhs b.txt --null-space constant --backend reference --json --output x.npy";

    let found = report(&wakeline(folder.path(), &format!("solve a.mtx {flags}")));

    let x = solution(folder.path());
    assert!((1.000001 * x[0] - x[1] - 1.0).abs() < 1e-8 && found["x_projected"] == false, "{x:?}, {found}");
}

#[test]
fn multigrid_takes_coordinates_by_node_or_by_row_and_refuses_others() {
    let table = |rows: usize, rows_a_node: usize| -> String {
        (0..rows).map(|row| format!("{}.5 {}.25\n", row / rows_a_node, row / rows_a_node % 3)).collect()
    };
    let b: String = (0..1000).map(|row| ["1\n", "2\n", "-1\n", "-2\n"][row % 4]).collect();
    let folder = folder_with(&[
        ("a.mtx", &chain(500)),
        ("b.txt", &b),
        ("nodes.txt", &table(500, 1)),
        ("rows.txt", &table(1000, 2)),
        ("apart.txt", &table(1000, 1)),
        ("few.txt", &table(499, 1)),
    ]);
    let run = |flags: &str| {
        let common = "solve a.mtx --rhs b.txt --precond multigrid --backend reference --ranks 3";
        wakeline(folder.path(), &format!("{common} {flags}"))
    };

    let by_node = report(&run("--coordinates nodes.txt --json"));

    assert_eq!(report(&run("--coordinates rows.txt --json"))["levels"], by_node["levels"]);
    assert_eq!(by_node["levels"][1]["rows"].as_u64().unwrap() % 3, 0);
    for (flags, cause) in [
        ("--coordinates apart.txt", "row 1 is not where the one before it is"),
        ("--coordinates few.txt", "its shape is [499, 2], but 2 or 3 coordinates are needed"),
        ("--coordinates nodes.txt --block-size 3", "has 2 displacements, but --block-size is 3"),
        ("--near-null-space nodes.txt", "its shape is [500, 2], but a vector of 1000 is needed"),
        ("--block-size 3", "1000 rows are not a whole number of nodes with 3 each"),
    ] {
        assert!(message(&run(flags), 1).contains(cause), "{flags}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn multigrid_runs_under_mpirun() {
    let Some(mut command) = wakeline_tests::mpirun(3) else { return };
    let flags = "solve stencil7:20 --precond multigrid --backend reference --json";

    let found =
        report(&wakeline_tests::run_to_end(command.args([crate::WAKELINE, "--mpi"]).args(flags.split(' '))));

    let alone = report(&wakeline(Path::new("."), flags));
    assert!(
        found["ranks"] == 3
            && found["iterations"] == alone["iterations"]
            && found["levels"] == alone["levels"],
        "{found}"
    );
}

//! The public sample matrices, beside what SciPy does with them.

use std::path::Path;

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_formats::MatrixMarket;
use wakeline_spmv::Method;
use wakeline_tests::{files_of, seeds};

use super::{System, With, everywhere};
use crate::Triplets;

/// The matrix, and its product with ones.
fn read(path: &Path) -> (Triplets, Vec<f64>) {
    let file = MatrixMarket::open(path).unwrap();
    let shape = (file.rows() as usize, file.columns() as usize);
    let entries = file
        .read_part(0, 1)
        .unwrap()
        .iter()
        .map(|entry| (entry.row as usize, entry.column as usize, entry.value))
        .collect();
    let a = Triplets { shape, entries };
    let b = a.times(&vec![1.0; shape.1]).iter().map(|b| b.0).collect();
    (a, b)
}

async fn check_counts(comm: &Communicator) -> Result<()> {
    // The longest solve has 61,632 iterations. `WAKELINE_EFFORT=500` takes it everywhere.
    let longest = match (comm.device().info().backend, comm.size()) {
        ("cuda", 1) => 100_000,
        ("reference", _) | ("opencl", 1) | ("cuda", _) => 2500,
        _ => 130,
    };
    for (path, expected) in files_of("matrices").iter().filter(|(_, expected)| expected["spd"] == true) {
        let (a, b) = read(path);
        for (name, with) in [("none", With::Nothing), ("jacobi", With::Jacobi)] {
            let wanted = expected["cg"][name]["iterations"].as_u64().unwrap();
            if wanted <= seeds(longest).end {
                let found = System::<f64>::new(comm, &a, with).await?.count(Method::Cg, &b).await?;
                assert!(
                    found.abs_diff(wanted) <= (wanted / 20).max(2),
                    "{}, {name}: {found}, not {wanted}",
                    path.display()
                );
            }
        }
    }
    Ok(())
}

#[test]
fn cg_takes_scipys_iterations_on_every_definite_sample() {
    everywhere(&[1, 3], check_counts);
}

#[cfg(feature = "mpi")]
#[test]
fn it_does_so_under_mpi_too() {
    let body = async |comm: Communicator| check_counts(&comm).await;
    wakeline_tests::under_mpirun(2, std::time::Duration::from_secs(100), body, |job| {
        job.ends_in_order(&["passed"; 2])
    });
}

#[test]
fn bicgstab_and_gmres_solve_the_unsymmetric_samples_that_scipys_do() {
    // Found with SciPy 1.17.1, which solves neither cryg2500 nor west0067, and by BiCGStab no skew-symmetric matrix.
    let both = &[Method::BiCgStab, Method::Gmres][..];
    let solved = [
        ("nist_ex1.mtx", both),
        ("umfpack_di_demo.mtx", both),
        ("skew_int32.mtx", &both[1..]),
        ("coordinate_skew_symmetric_row.mtx", &both[1..]),
    ];
    let files = files_of("matrices");
    everywhere(&[1, 3], async |comm| {
        for (name, methods) in solved.into_iter().filter(|_| !files.is_empty()) {
            let (a, b) = read(&files.iter().find(|(path, _)| path.ends_with(name)).expect(name).0);
            let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
            for &method in methods {
                system.count(method, &b).await?;
            }
        }
        Ok(())
    });
}

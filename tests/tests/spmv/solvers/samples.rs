//! The public sample matrices, beside what SciPy does with them.

use std::path::Path;

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_formats::MatrixMarket;
use wakeline_spmv::{Method, Options};
use wakeline_tests::{files_of, seeds};

use super::{System, With, dot, everywhere};
use crate::Triplets;

/// Terms in the rows of LFAT5, which is among the samples in two spellings, cancel exactly if each is rounded, as in SciPy. On
/// a device, the sliced product fuses them into the sum instead, and then CG with no preconditioner takes [`FUSED_COUNT`] iterations.
fn is_sensitive(path: &Path) -> bool {
    ["LFAT5.mtx", "LFAT5_fortran_D.mtx"].iter().any(|name| path.ends_with(name))
}

/// SciPy's is 20.
const FUSED_COUNT: u64 = 23;

/// The matrix, and its product with ones.
pub(super) fn read(path: &Path) -> (Triplets, Vec<f64>) {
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
    // SciPy's longest solve has 61,632 iterations. `WAKELINE_EFFORT=500` takes it everywhere.
    let longest = match (comm.device().info().backend, comm.size()) {
        ("cuda", 1) => 100_000,
        ("reference", _) | ("opencl", 1) | ("cuda", _) => 2500,
        _ => 130,
    };
    let may_fuse = ["cuda", "opencl", "wgpu"].contains(&comm.device().info().backend);
    for (path, expected) in files_of("matrices").iter().filter(|(_, expected)| expected["spd"] == true) {
        let (a, b) = read(path);
        for (name, with) in [("none", With::Nothing), ("jacobi", With::Jacobi)] {
            let wanted = expected["cg"][name]["iterations"].as_u64().unwrap();
            if wanted > seeds(longest).end {
                continue;
            }
            if path.to_string_lossy().contains("bcsstk13") && with == With::Nothing {
                // SciPy stops with an error of 0.4, since the plain norm is blind to most rows.
                let mut system = System::<f64>::new(comm, &a, with).await?;
                let (report, x) = system.solve(Options::new(Method::Cg), &b).await?;
                let is_right = x.iter().all(|value| (value - 1.0).abs() < 0.05);
                assert!(report.iterations > wanted && (is_right || !report.converged), "{}", report.stop);
            } else {
                let found = System::<f64>::new(comm, &a, with).await?.count(Method::Cg, &b).await?;
                let is_fused =
                    may_fuse && is_sensitive(path) && with == With::Nothing && found == FUSED_COUNT;
                assert!(
                    found.abs_diff(wanted) <= (wanted / 20).max(2) || is_fused,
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

#[test]
fn fusing_alone_moves_the_textbooks_count_on_the_sensitive_sample() {
    for (path, expected) in files_of("matrices").iter().filter(|(path, _)| is_sensitive(path)) {
        let (a, b) = read(path);
        let count = |multiply_add: fn(f64, f64, f64) -> f64| {
            let (mut r, mut p) = (b.clone(), b.clone());
            (1..100).find(|_| {
                let (mut q, rho) = (vec![0.0; b.len()], dot(&r, &r));
                for &(row, column, value) in &a.entries {
                    q[row] = multiply_add(value, p[column], q[row]);
                }
                let alpha = rho / dot(&p, &q);
                r.iter_mut().zip(&q).for_each(|(r, q)| *r -= alpha * q);
                let beta = dot(&r, &r) / rho;
                p.iter_mut().zip(&r).for_each(|(p, r)| *p = r + beta * *p);
                (dot(&r, &r) / dot(&b, &b)).sqrt() <= 1e-8
            })
        };
        assert_eq!(count(|a, x, sum| a * x + sum), expected["cg"]["none"]["iterations"].as_u64());
        assert_eq!(count(f64::mul_add), Some(FUSED_COUNT));
    }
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

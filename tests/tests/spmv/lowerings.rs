//! The kernels as CUDA gets them, with shuffles, on an interpreter that also catches stray accesses.

use wakeline::comm::{Communicator, InProcess};
use wakeline_spmv::{
    AutoOptions, AutoSolver, DistributedMatrix, Distribution, Ilu, IluOptions, Jacobi, Method, Multigrid,
    Options, Preconditioner, PreconditionerKind, Solver, SparseMatrix,
};
use wakeline_tests::{Compiled, Random, interpreted_into, on_every_lowering, within_deadline};

use crate::construction::check_product;
use crate::products::{KINDS, random_matrix};

#[test]
fn every_lowering_multiplies_in_every_format() {
    on_every_lowering(async |device| {
        let ranks = InProcess::new().run(vec![device], async |comm| {
            let queue = comm.device().queue()?;
            for kind in 0..KINDS {
                let mut random = Random::new(kind as u64);
                let (a, _) = random_matrix(kind, &mut random);
                let mut matrix = a.distribute_evenly(&comm).await?;
                for columns in if [0, 5, 6].contains(&kind) { &[1, 5][..] } else { &[1] } {
                    let x = random.values(a.shape.1 * columns);
                    let mut y = queue.upload_new(vec![f64::NAN; a.shape.0 * columns])?;

                    matrix.multiply(&queue, &queue.upload_new(x.clone())?, &mut y, *columns)?;

                    let y = queue.download(&y)?.await?;
                    for index in 0..*columns {
                        let column =
                            |all: &[f64]| all[index..].iter().step_by(*columns).copied().collect::<Vec<_>>();
                        for (found, (wanted, size)) in column(&y).iter().zip(a.times(&column(&x))) {
                            assert!(
                                (found - wanted).abs() <= 1e-14 * (1.0 + size),
                                "kind {kind}, column {index} of {columns}: {found}, not {wanted}"
                            );
                        }
                    }
                }
            }
            Ok(())
        });
        ranks.map(drop)
    });
}

#[test]
fn every_lowering_solves_with_every_method() {
    on_every_lowering(async |device| {
        let ranks = InProcess::new().run(vec![device], async |comm| {
            let queue = comm.device().queue()?;
            let mut a = DistributedMatrix::load(&comm, &"stencil7:4".parse()?, Distribution::Even).await?;
            let mut jacobi = Jacobi::new(&a).await?;
            let mut b = comm.device().alloc(64)?;
            a.apply(&queue, &queue.upload_new(vec![1.0f64; 64])?, &mut b)?;
            for method in [
                Method::Cg,
                Method::PipelinedCg,
                Method::Minres,
                Method::BiCgStab,
                Method::Gmres,
                Method::FlexibleGmres,
            ] {
                let mut solver = Solver::new(&comm, Options::new(method).restart(6).check_every(1)).await?;
                let mut x = comm.device().alloc(64)?;

                solver.solve(&queue, &mut a, Some(&mut jacobi), &b, &mut x).await?.check()?;

                assert!(queue.download(&x)?.await?.iter().all(|x| (x - 1.0).abs() < 1e-7), "{method:?}");
            }
            Ok(())
        });
        ranks.map(drop)
    });
}

#[test]
fn every_lowering_multiplies_matrices() {
    on_every_lowering(async |device| {
        InProcess::new().run(vec![device], async |comm| check_product(&comm, 1).await).map(drop)
    });
}

/// Two iterations of CG with the preconditioner that `make` gives take the residual far down.
fn check_preconditioner<M: Preconditioner<f64>>(
    make: impl AsyncFn(&mut DistributedMatrix<f64>) -> wakeline::Result<M> + Sync,
) {
    on_every_lowering(async |device| {
        let ranks = InProcess::new().run(vec![device], async |comm| {
            let queue = comm.device().queue()?;
            let mut a = DistributedMatrix::load(&comm, &"stencil7:7".parse()?, Distribution::Even).await?;
            let mut b = comm.device().alloc(343)?;
            a.apply(&queue, &queue.upload_new(vec![1.0f64; 343])?, &mut b)?;
            let mut m = make(&mut a).await?;
            let mut solver = Solver::new(&comm, Options::default().max_iter(2).check_every(1)).await?;

            let report =
                solver.solve(&queue, &mut a, Some(&mut m), &b, &mut comm.device().alloc(343)?).await?;

            assert!(report.relative_residual < 0.02, "{report:?}");
            Ok(())
        });
        ranks.map(drop)
    });
}

#[test]
fn every_lowering_sets_multigrid_up() {
    check_preconditioner(async |a| Multigrid::new(a).await);
}

#[test]
fn every_lowering_substitutes_with_incomplete_factors() {
    check_preconditioner(async |a| Ilu::cholesky(a, IluOptions::default()).await);
}

#[test]
fn a_solve_with_multigrid_finds_its_kernels_preloaded() {
    let compiled = Compiled::default();
    let job = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let mut a = DistributedMatrix::<f64>::load(&comm, &"stencil7:7".parse()?, Distribution::Even).await?;
        let options = AutoOptions::default().preconditioner(PreconditionerKind::Multigrid);
        options.preload(comm.device()).await;
        let preloaded = compiled.names().len();

        let b = queue.upload_new(Random::new(1).values(a.local_rows()))?;
        let mut solver = AutoSolver::new(&mut a, options).await?;
        solver.solve(&queue, &mut a, &b, &mut queue.alloc(b.len())?).await?.check()?;

        Ok::<_, wakeline::Error>(compiled.names().split_off(preloaded))
    };

    let late = within_deadline(|| InProcess::new().run(vec![interpreted_into(1, &compiled)?], job));

    assert_eq!(late.unwrap()[0], [""; 0]);
}

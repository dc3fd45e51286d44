//! What each preconditioner computes, and how well multigrid converges.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{
    DistributedMatrix, Distribution, Generator, MatrixSource, Method, Multigrid, Options, Partition, Solver,
};
use wakeline_tests::{Random, on_ranks, seeds, within_deadline};

use super::{System, With, dot, everywhere, grid, on_the_cpu, whole};
use crate::{Triplets, part_of};

impl System<'_, f64> {
    pub(super) async fn precondition(&mut self, r: &[f64]) -> Result<Vec<f64>> {
        let (queue, rows) = (self.comm.device().queue()?, self.matrix.row_partition().clone());
        let r = queue.upload_new(part_of::<f64>(r, &rows, self.comm.rank()))?;
        let mut z = queue.upload_new(vec![f64::NAN; r.len()])?;
        self.m.as_mut().unwrap().apply(&queue, &mut self.matrix, (&r).into(), (&mut z).into())?;
        whole(self.comm, &rows, &queue.download(&z)?.await?).await
    }
}

#[test]
fn block_jacobi_inverts_blocks_that_cross_ranks() {
    let (values, r) = (Random::new(1).values(17 * 17), Random::new(2).values(17));
    let entries =
        (0..17 * 17).map(|at| (at / 17, at % 17, if at / 17 == at % 17 { 0.0 } else { values[at] }));
    let a = Triplets { shape: (17, 17), entries: entries.clone().collect() };
    let blocks =
        Triplets { shape: (17, 17), entries: entries.filter(|entry| entry.0 / 5 == entry.1 / 5).collect() };
    everywhere(&[1, 5], async |comm| {
        let z = System::new(comm, &a, With::Blocks(5)).await?.precondition(&r).await?;
        assert!(blocks.times(&z).iter().zip(&r).all(|(found, r)| (found.0 - r).abs() <= 1e-13 * found.1));
        Ok(())
    });
}

#[test]
fn chebyshev_leaves_the_polynomials_share_of_each_eigenvector() {
    // Lanczos's method is exact on so few rows.
    let (a, angle) = (grid(3, 1.0, 0.0), std::f64::consts::PI / 4.0);
    let eigenvalue = |i: f64, j: f64| 1.0 - ((i * angle).cos() + (j * angle).cos()) / 2.0;
    let (high, cubic) = (1.1 * eigenvalue(3.0, 3.0), |t: f64| 4.0 * t.powi(3) - 3.0 * t);
    let left = |at: f64| cubic((high + high / 10.0 - 2.0 * at) / (high - high / 10.0));
    everywhere(&[2], async |comm| {
        let mut system = System::new(comm, &a, With::Chebyshev(3)).await?;
        for (i, j) in [(1.0, 1.0), (1.0, 2.0), (3.0, 3.0)] {
            let x: Vec<_> = (0..9)
                .map(|at| {
                    (f64::from(at % 3 + 1) * i * angle).sin() * (f64::from(at / 3 + 1) * j * angle).sin()
                })
                .collect();
            let z = system.precondition(&a.times(&x).iter().map(|b| b.0).collect::<Vec<_>>()).await?;
            assert!(
                z.iter().zip(&x).all(|(z, x)| (x - z - left(eigenvalue(i, j)) / left(0.0) * x).abs() < 1e-9),
                "{z:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_cycle_is_symmetric_and_the_same_however_the_rows_are_divided() {
    let (a, [u, v]) = (grid(50, 1.0, 0.0), [1, 2].map(|seed| Random::new(seed).values(2500)));
    let first = std::sync::OnceLock::new();
    everywhere(&[1, 3], async |comm| {
        let mut system = System::new(comm, &a, With::Multigrid).await?;
        let (of_u, of_v) = (system.precondition(&u).await?, system.precondition(&v).await?);
        assert!((dot(&of_u, &v) - dot(&u, &of_v)).abs() < 1e-12 * dot(&of_u, &u));
        assert!(
            first
                .get_or_init(|| of_u.clone())
                .iter()
                .zip(&of_u)
                .all(|(first, own)| (first - own).abs() < 1e-9)
        );
        Ok(())
    });
}

#[test]
fn multigrid_copes_with_anisotropy_no_boundary_a_hub_no_coupling_and_scattered_rows() {
    let (plain, size) = (grid(50, 1.0, 0.0), 2500);
    let changed = |more: &mut dyn Iterator<Item = (usize, usize, f64)>| Triplets {
        entries: plain.entries.iter().copied().chain(more).collect(),
        ..plain.clone()
    };
    let floating =
        changed(&mut plain.times(&vec![1.0; size]).iter().enumerate().map(|(row, sum)| (row, row, -sum.0)));
    let hub = changed(
        &mut (1..size)
            .step_by(7)
            .flat_map(|row| [(0, 0, 0.1), (row, row, 0.1), (0, row, -0.1), (row, 0, -0.1)]),
    );
    let diagonal = Triplets {
        shape: (size, size),
        entries: (0..size).map(|row| (row, row, 1.0 + row as f64)).collect(),
    };
    let x = Random::new(3).values(size);
    on_the_cpu(&[3], async |comm| {
        let cyclic = Partition::from_owners(&(0..size).map(|row| row % 3).collect::<Vec<_>>(), 3)?;
        for (name, a) in [
            ("anisotropic", &grid(50, 1e-3, 0.0)),
            ("floating", &floating),
            ("hub", &hub),
            ("diagonal", &diagonal),
        ] {
            let mut matrix = a.distribute::<f64>(comm, &cyclic, &cyclic).await?;
            let mut system = System { comm, a, m: With::Multigrid.make(comm, &mut matrix).await?, matrix };
            let count =
                system.count(Method::Cg, &a.times(&x).iter().map(|b| b.0).collect::<Vec<_>>()).await?;
            assert!(count <= 20, "{name}: {count}");
        }
        Ok(())
    });
}

#[test]
fn multigrid_cg_takes_at_most_30_iterations_on_the_7_point_stencil() {
    for backend in wakeline_tests::backends().iter().filter(|backend| backend.backend() != "sim") {
        let is_thorough = seeds(1).end > 1 || backend.backend() == "cuda";
        for side in [32, 64, 128].into_iter().take(if is_thorough { 3 } else { 1 }) {
            let job = async |comm: Communicator| {
                let (source, queue) =
                    (MatrixSource::Generated(Generator::Stencil7(side)), comm.device().queue()?);
                let mut a = DistributedMatrix::<f64>::load(&comm, &source, Distribution::Even).await?;
                let wanted = Random::new(comm.rank() as u64).values(a.local_rows());
                let (mut b, mut x) = (comm.device().alloc(wanted.len())?, comm.device().alloc(wanted.len())?);
                a.apply(&queue, &queue.upload_new(wanted.clone())?, &mut b)?;
                let (mut multigrid, mut solver) =
                    (Multigrid::new(&mut a).await?, Solver::new(&comm, Options::default()).await?);

                let report = solver.solve(&queue, &mut a, Some(&mut multigrid), &b, &mut x).await?;

                assert!(report.converged && report.iterations <= 30, "{side}: {report:?}");
                assert!(
                    queue
                        .download(&x)?
                        .await?
                        .iter()
                        .zip(wanted)
                        .all(|(x, wanted)| (x - wanted).abs() < 1e-5)
                );
                Ok(multigrid.levels().to_vec())
            };
            let [alone, shared] =
                [1, 4].map(|ranks| within_deadline(|| on_ranks(backend, ranks, job)).unwrap().remove(0));
            assert!(
                alone == shared && alone.iter().map(|level| level.nnz).sum::<u64>() < 2 * alone[0].nnz,
                "{alone:?}, {shared:?}"
            );
        }
    }
}

#[test]
fn rows_of_another_scale_and_a_floating_part_spoil_neither_chebyshev_nor_multigrid() {
    let mut a = grid(20, 1.0, 0.0);
    a.entries.iter_mut().for_each(|entry| entry.2 *= 2e11);
    a.entries.extend((400..480).map(|row| (row, row, 1.0)));
    a.entries.extend([(480, 480, 1.0), (480, 481, -1.0), (481, 480, -1.0), (481, 481, 1.0)]);
    a.shape = (482, 482);
    let b: Vec<_> = a.times(&Random::new(5).values(482)).iter().map(|b| b.0).collect();
    on_the_cpu(&[1, 3], async |comm| {
        for (with, most) in [(With::Chebyshev(4), 30), (With::Multigrid, 12)] {
            let count = System::<f64>::new(comm, &a, with).await?.count(Method::Cg, &b).await?;
            assert!(count <= most, "{with:?} took {count}");
        }
        Ok(())
    });
}

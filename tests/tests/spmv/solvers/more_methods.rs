//! MINRES, flexible GMRES, and what CG says of a matrix that is not symmetric.

use wakeline::{Queue, Result, View, ViewMut};
use wakeline_spmv::{Jacobi, Method, Operator, Options, Preconditioner, Stop};
use wakeline_tests::Random;

use super::{System, With, everywhere, grid, on_the_cpu};
use crate::{Triplets, part_of};

/// The Laplacian, shifted so that a few of its eigenvalues are negative.
pub(super) fn helmholtz(side: usize, shift: f64) -> Triplets {
    let mut a = grid(side, 1.0, 0.0);
    a.entries.extend((0..side * side).map(|row| (row, row, -shift)));
    a
}

/// The Laplacian, with rows of the identity for the grid's first line, as many programs impose boundary values.
pub(super) fn with_identity_rows(side: usize) -> Triplets {
    let mut a = grid(side, 1.0, 0.0);
    a.entries.retain(|entry| entry.0 >= side);
    a.entries.extend((0..side).map(|row| (row, row, 1.0)));
    a
}

#[test]
fn minres_has_the_residuals_of_gmres_without_restarts() {
    let a = helmholtz(8, 1.1);
    let b = Random::new(1).values(64);
    everywhere(&[1, 3], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let (found, x) = system.solve(Options::new(Method::Minres).max_iter(12), &b).await?;
        let (wanted, wanted_x) = system.solve(Options::new(Method::Gmres).max_iter(12), &b).await?;
        let mut pairs = found.history.iter().zip(&wanted.history).chain(x.iter().zip(&wanted_x));
        assert!(found.iterations == 12 && pairs.all(|(found, wanted)| (found - wanted).abs() < 1e-9));
        Ok(())
    });
}

#[test]
fn minres_takes_a_diagonal_of_both_signs_and_a_general_preconditioner() {
    let definite = grid(20, 1.0, 0.0);
    let negative =
        Triplets { entries: definite.entries.iter().map(|e| (e.0, e.1, -e.2)).collect(), ..definite };
    let mut both_signs = definite.clone();
    both_signs.entries.extend((0..400).step_by(3).map(|row| (row, row, -10.0 - (row % 7) as f64)));
    let b = Random::new(2).values(400);
    on_the_cpu(&[1, 3], async |comm| {
        for (a, with, most) in [
            (&both_signs, With::Jacobi, 100),
            (&definite, With::Multigrid, 12),
            (&negative, With::Multigrid, 12),
        ] {
            let found = System::<f64>::new(comm, a, with).await?.count(Method::Minres, &b).await?;
            assert!(found <= most, "{with:?}: {found}");
        }
        Ok(())
    });
}

/// Takes its preconditioners in turn.
struct Changing(Vec<Jacobi<f64>>);

impl Preconditioner<f64> for Changing {
    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<f64>,
        r: View<'_, f64>,
        z: ViewMut<'_, f64>,
    ) -> Result<()> {
        self.0.rotate_left(1);
        self.0[0].apply(queue, a, r, z)
    }

    fn can_be_replayed(&self) -> bool {
        false
    }
}

#[test]
fn only_flexible_gmres_keeps_its_residual_true_under_a_changing_preconditioner() {
    let a = grid(7, 1.0, 0.4);
    let b = Random::new(3).values(49);
    everywhere(&[2], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let rows = system.matrix.row_partition().clone();
        let mut all = Vec::new();
        for seed in 0..3 {
            let diagonal: Vec<_> = Random::new(seed).values(49).iter().map(|value| 4.0 + value).collect();
            all.push(
                Jacobi::from_diagonal(comm, &rows, &part_of::<f64>(&diagonal, &rows, comm.rank())).await?,
            );
        }
        system.m = Some(Box::new(Changing(all)));
        for (method, is_true) in [(Method::FlexibleGmres, true), (Method::Gmres, false)] {
            let (report, _) = system.solve(Options::new(method).restart(8).max_iter(12), &b).await?;
            assert_eq!(
                (report.history[12] / report.relative_residual - 1.0).abs() < 1e-8,
                is_true,
                "{report:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn cg_soon_says_that_identity_rows_spoil_the_symmetry_unless_they_do_no_harm() {
    let mut a = with_identity_rows(40);
    a.entries.iter_mut().filter(|entry| entry.0 >= 40).for_each(|entry| entry.2 *= 1600.0);
    let b = Random::new(4).values(1600);
    let zero_on_the_boundary = [&[0.0; 40], &b[40..]].concat();
    on_the_cpu(&[1, 3], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Jacobi).await?;
        for method in [Method::Cg, Method::PipelinedCg, Method::Minres] {
            let (report, _) = system.solve(Options::new(method), &b).await?;
            assert!(
                (report.stop == Stop::NotSymmetric || report.converged && method != Method::Minres)
                    && report.iterations < 2000,
                "{method:?}: {:?}",
                report.check()
            );
            system.count(method, &zero_on_the_boundary).await?;
        }
        Ok(())
    });
}

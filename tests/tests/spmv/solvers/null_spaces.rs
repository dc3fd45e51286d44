//! Problems with no boundary condition, whose solutions are defined only up to a constant.

use wakeline_spmv::{Method, NullSpace, Options};
use wakeline_tests::{Random, refusal};

use super::{METHODS, System, With, grid, on_the_cpu};
use crate::{Triplets, part_of, rows_of};

/// The Laplacian on a square grid with pure Neumann conditions: each row sums to zero.
pub(super) fn neumann(side: usize) -> Triplets {
    let mut a = grid(side, 1.0, 0.0);
    let sums = a.times(&vec![1.0; side * side]);
    a.entries.extend(sums.iter().enumerate().map(|(row, sum)| (row, row, -sum.0)));
    a
}

pub(super) fn with_mean(len: usize, mean: f64) -> Vec<f64> {
    let values = Random::new(7).values(len);
    let own_mean = values.iter().sum::<f64>() / len as f64;
    values.iter().map(|value| value - own_mean + mean).collect()
}

#[test]
fn multigrid_does_not_amplify_a_trace_of_the_null_space() {
    on_the_cpu(&[1, 3], async |comm| {
        // The smallest grid is inverted whole, and the largest has three levels.
        for side in [12, 40, 70] {
            let a = neumann(side);
            let mut system = System::<f64>::new(comm, &a, With::Multigrid).await?;
            for mean in [0.0, 1e-12, 1e-10] {
                for method in METHODS {
                    let count = system.count(method, &with_mean(side * side, mean)).await?;
                    assert!(count <= 20, "side {side}, mean {mean}, {method:?}: {count}");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn nor_does_it_with_two_parts_in_f32_or_with_a_rounded_diagonal() {
    let mut two_parts = neumann(24);
    two_parts
        .entries
        .extend(neumann(24).entries.iter().map(|entry| (entry.0 + 576, entry.1 + 576, 3.0 * entry.2)));
    two_parts.shape = (1152, 1152);
    let mut rounded = neumann(40);
    rounded.entries.extend((0..1600).map(|row| (row, row, -1e-12)));
    let plain = neumann(40);
    on_the_cpu(&[2], async |comm| {
        let b = [with_mean(576, 1e-11), with_mean(576, -1e-12)].concat();
        let mut system = System::<f64>::new(comm, &two_parts, With::Multigrid).await?;
        assert!(system.count(Method::Cg, &b).await? <= 20);

        let b = with_mean(1600, 1e-12);
        let mut system = System::<f64>::new(comm, &rounded, With::Multigrid).await?;
        assert!(system.count(Method::Cg, &b).await? <= 20);

        let mut system = System::<f32>::new(comm, &plain, With::Multigrid).await?;
        let (report, _) = system.solve(Options::default(), &with_mean(1600, 1e-7)).await?;
        assert!(report.converged && report.iterations <= 12, "{report:?}");
        Ok(())
    });
}

#[test]
fn a_part_that_is_only_weakly_held_is_not_taken_for_a_null_space() {
    let mut a = neumann(40);
    a.entries.push((0, 0, 1e-4));
    let b: Vec<_> = a.times(&Random::new(8).values(1600)).iter().map(|b| b.0 + 1e-6).collect();
    on_the_cpu(&[1], async |comm| {
        let count = System::<f64>::new(comm, &a, With::Multigrid).await?.count(Method::Cg, &b).await?;
        assert!(count <= 16, "{count}");
        Ok(())
    });
}

#[test]
fn a_system_with_no_solution_leaves_an_x_that_is_no_worse_than_the_guess() {
    let a = neumann(40);
    let b = with_mean(1600, 0.1);
    on_the_cpu(&[1, 2], async |comm| {
        for (with, guess) in [(With::Multigrid, vec![0.0; 1600]), (With::Jacobi, Random::new(9).values(1600))]
        {
            let mut system = System::<f64>::new(comm, &a, with).await?;
            for method in METHODS {
                let (report, _) = system.solve_from(Options::new(method).max_iter(150), &b, &guess).await?;
                assert!(!report.converged, "{method:?} with {with:?}");
                assert!(
                    report.relative_residual <= report.history[0],
                    "{method:?} with {with:?}: {report:?}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_null_space_is_projected_out_and_other_vectors_are_refused() {
    let mut two_parts = neumann(6);
    two_parts.entries.extend(neumann(6).entries.iter().map(|entry| (entry.0 + 36, entry.1 + 36, entry.2)));
    two_parts.shape = (72, 72);
    let table = |second: fn(usize) -> f64| (0..72).flat_map(|row| [3.0, second(row)]).collect::<Vec<_>>();
    let wanted = [with_mean(36, 0.0), with_mean(36, 0.0)].concat();
    let b = [with_mean(36, 0.5), with_mean(36, -2.0)].concat();
    on_the_cpu(&[1, 3], async |comm| {
        let queue = comm.device().queue()?;
        let mut a = two_parts.distribute_evenly(comm).await?;
        let rows = a.row_partition().clone();
        let mut make =
            async |table: Vec<f64>| NullSpace::new(&mut a, &rows_of(&table, 2, &rows, comm.rank()), 2).await;
        let mut space = make(table(|row| (row / 36) as f64)).await?;
        for factors in [&[1.0][..], &[2.0, 0.0, -0.5]] {
            let own_rows = |whole: &[f64]| -> Vec<f64> {
                let own = part_of::<f64>(whole, &rows, comm.rank());
                own.iter().flat_map(|value| factors.iter().map(move |factor| factor * value)).collect()
            };
            let mut own = queue.upload_new(own_rows(&b))?;

            space.project(&queue, &mut own, factors.len())?;

            let found = queue.download(&own)?.await?;
            assert!(
                found.iter().zip(own_rows(&wanted)).all(|(found, wanted)| (found - wanted).abs() < 1e-14)
            );
        }
        assert_eq!(
            refusal(make(table(|row| row as f64)).await),
            "the matrix does not take null vector 1 to zero: it leaves 2.7e-2 of what it does of a random vector"
        );
        assert_eq!(
            refusal(make(table(|_| 1.0)).await),
            "null vector 1 is zero, or depends on those before it"
        );
        Ok(())
    });
}

#[test]
fn a_solve_with_no_solution_returns_a_good_iterate_that_it_has_passed() {
    let a = neumann(40);
    let b = with_mean(1600, 1e-6);
    on_the_cpu(&[1, 3], async |comm| {
        let cases = [
            (Method::Cg, With::Multigrid),
            (Method::Cg, With::Jacobi),
            (Method::Minres, With::Nothing),
            (Method::Minres, With::Multigrid),
        ];
        for (method, with) in cases {
            let mut system = System::<f64>::new(comm, &a, with).await?;

            let (report, _) = system.solve(Options::new(method).max_iter(800), &b).await?;

            let residual = report.relative_residual;
            assert!(!report.converged && residual < 3e-3, "{method:?} with {with:?}: {residual}");
        }
        Ok(())
    });
}

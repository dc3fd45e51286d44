//! Several right-hand sides in one solve.

use std::ops::ControlFlow;

use wakeline::backend::Space;
use wakeline::{Error, Queue, Result, View, ViewMut};
use wakeline_spmv::{
    AutoOptions, AutoSolver, Method, Operator, Options, Preconditioner, PreconditionerKind, Report, Solver,
    Stop,
};
use wakeline_tests::{Random, refusal};

use super::control::{Copying, Hidden};
use super::null_spaces::{neumann, with_mean};
use super::{System, With, everywhere, grid, norm, on_the_cpu, whole};
use crate::rows_of;

/// The vectors as the columns of one, which is stored by row.
fn side_by_side(columns: &[Vec<f64>]) -> Vec<f64> {
    (0..columns[0].len()).flat_map(|row| columns.iter().map(move |column| column[row])).collect()
}

/// Random right-hand sides whose sizes are far apart.
fn right_hand_sides(rows: usize, count: usize) -> Vec<Vec<f64>> {
    let column = |index: usize| {
        let size = 1e40f64.powi(index as i32 % 3 - 1);
        Random::new(index as u64).values(rows).iter().map(|value| size * value).collect()
    };
    (0..count).map(column).collect()
}

impl System<'_, f64> {
    /// Solves from zero, and checks each column's report by a serial product.
    async fn solve_columns(&mut self, options: Options, bs: &[Vec<f64>]) -> Result<Vec<Report>> {
        let queue = self.comm.device().queue()?;
        let b = queue.upload_new(self.own_rows(bs))?;
        let mut x = queue.alloc(b.len())?;
        let mut solver = Solver::new(self.comm, options).await?;

        let reports = solver
            .solve_columns(&queue, &mut self.matrix, self.m.as_deref_mut(), &b, &mut x, bs.len())
            .await?;

        self.check_columns(bs, &queue.download(&x)?.await?, &reports).await?;
        Ok(reports)
    }

    fn own_rows(&self, columns: &[Vec<f64>]) -> Vec<f64> {
        rows_of(&side_by_side(columns), columns.len(), self.matrix.row_partition(), self.comm.rank())
    }

    async fn check_columns(&self, bs: &[Vec<f64>], own_x: &[f64], reports: &[Report]) -> Result<()> {
        assert_eq!(reports.len(), bs.len());
        for (index, (b, report)) in bs.iter().zip(reports).enumerate() {
            let own: Vec<_> = own_x.iter().skip(index).step_by(bs.len()).copied().collect();
            let x = whole(self.comm, self.matrix.row_partition(), &own).await?;
            let size = norm(b.iter().copied()).max(f64::MIN_POSITIVE);
            let product = self.a.times(&x);
            let residual = norm(product.iter().zip(b).map(|(ax, b)| b - ax.0)) / size;
            let rounding = 1e-15 * (1.0 + norm(product.iter().map(|ax| ax.1)) / size);
            assert!(
                (residual - report.relative_residual).abs() <= rounding
                    && report.converged == (residual <= 1e-8),
                "column {index} has the residual {residual}, but {report:?}"
            );
            assert_eq!(report.history.len() as u64, report.iterations + 1);
        }
        Ok(())
    }
}

#[test]
fn columns_of_any_size_each_reach_the_tolerance_in_about_the_iterations_of_one() {
    let a = grid(18, 1.0, 0.0);
    let bs = right_hand_sides(324, 5);
    let cases = [
        (Method::Cg, With::Multigrid),
        (Method::Cg, With::Jacobi),
        (Method::PipelinedCg, With::Chebyshev(3)),
        (Method::Minres, With::Nothing),
        (Method::BiCgStab, With::Blocks(6)),
        (Method::Gmres, With::Ilu),
        (Method::FlexibleGmres, With::Lu),
    ];
    on_the_cpu(&[1, 3], async |comm| {
        for (method, with) in cases {
            let mut system = System::<f64>::new(comm, &a, with).await?;

            let reports = system.solve_columns(Options::new(method), &bs).await?;

            let alone = system.count(method, &bs[1]).await?;
            assert!(
                reports.iter().all(|report| report.converged && report.iterations <= alone + alone / 4 + 2),
                "{method:?} with {with:?}: {reports:?}, and {alone} iterations alone"
            );
        }
        Ok(())
    });
}

#[test]
fn multigrid_takes_several_columns_on_every_backend() {
    let a = grid(18, 1.0, 0.0);
    let bs = right_hand_sides(324, 3);
    everywhere(&[2], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Multigrid).await?;
        let reports = system.solve_columns(Options::default(), &bs).await?;
        assert!(reports.iter().all(|report| report.converged && report.iterations <= 12), "{reports:?}");
        Ok(())
    });
}

#[test]
fn one_preconditioner_serves_any_number_of_columns_in_turn() {
    let a = grid(18, 1.0, 0.3);
    on_the_cpu(&[2], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Multigrid).await?;
        for count in [2, 35, 1, 8] {
            let bs = right_hand_sides(324, count);
            let reports = system.solve_columns(Options::new(Method::BiCgStab), &bs).await?;
            assert!(reports.iter().all(|report| report.converged), "{count}: {reports:?}");
        }
        Ok(())
    });
}

#[test]
fn a_column_that_is_zero_or_has_no_solution_does_not_keep_the_others_from_theirs() {
    let a = neumann(12);
    let bs = [with_mean(144, 0.0), vec![0.0; 144], with_mean(144, 0.1), with_mean(144, 1e-12)];
    on_the_cpu(&[1, 3], async |comm| {
        let cases = [
            (Method::Cg, With::Jacobi),
            (Method::Minres, With::Nothing),
            (Method::BiCgStab, With::Multigrid),
            (Method::Gmres, With::Jacobi),
        ];
        for (method, with) in cases {
            let mut system = System::<f64>::new(comm, &a, with).await?;

            let reports = system.solve_columns(Options::new(method).max_iter(120), &bs).await?;

            let converged: Vec<_> = reports.iter().map(|report| report.converged).collect();
            assert_eq!(converged, [true, true, false, true], "{method:?}");
            assert!(reports[2].relative_residual <= 1.0);
        }
        Ok(())
    });
}

#[test]
fn an_operator_or_a_preconditioner_that_takes_one_vector_gets_the_columns_in_turn() {
    let a = grid(9, 1.0, 0.0);
    let bs = right_hand_sides(81, 3);
    on_the_cpu(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let mut hidden = Hidden(a.distribute_evenly(comm).await?, 0, |_: &Queue, _| Ok(()));
        let b = queue.upload_new(system.own_rows(&bs))?;
        let mut x = queue.alloc(b.len())?;
        let mut solver = Solver::new(comm, Options::default()).await?;

        let mut reports = solver.solve_columns(&queue, &mut hidden, None, &b, &mut x, 3).await?;
        system.check_columns(&bs, &queue.download(&x)?.await?, &reports).await?;
        system.m = Some(Box::new(Copying));
        reports.extend(system.solve_columns(Options::default(), &bs).await?);

        assert!(reports.iter().all(|report| report.converged), "{reports:?}");
        Ok(())
    });
}

#[test]
fn bad_columns_are_refused_before_any_changes() {
    let a = grid(6, 1.0, 0.0);
    let mut bs = right_hand_sides(36, 3);
    bs[2][30] = f64::NAN;
    on_the_cpu(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let b = queue.upload_new(system.own_rows(&bs))?;
        let mut x = queue.upload_new(vec![7.0; b.len()])?;
        let mut solver = Solver::new(comm, Options::default()).await?;
        let cases = [
            (3, "column 2: the right-hand side has a NaN or an infinity in row 30"),
            (0, "there must be from 1 to 65536 vectors, not 0"),
            (4, "b has 54 elements, but this rank owns 18 rows for each of 4 vectors"),
            (3 + comm.rank(), "numbers of right-hand sides"),
        ];
        for (count, cause) in cases {
            let found =
                refusal(solver.solve_columns(&queue, &mut system.matrix, None, &b, &mut x, count).await);
            assert!(found.contains(cause), "{found}");
        }
        assert!(queue.download(&x)?.await?.iter().all(|&x| x == 7.0));
        Ok(())
    });
}

#[test]
fn a_guess_that_overflows_in_a_later_column_is_refused_before_any_changes() {
    let a = grid(6, 1.0, 0.0);
    let mut guesses = vec![vec![0.0; 36]; 2];
    guesses[1][20] = 1e308;
    on_the_cpu(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let b = queue.upload_new(system.own_rows(&right_hand_sides(36, 2)))?;
        let mut x = queue.upload_new(system.own_rows(&guesses))?;
        let mut solver = Solver::new(comm, Options::default()).await?;

        let found = refusal(solver.solve_columns(&queue, &mut system.matrix, None, &b, &mut x, 2).await);

        assert!(found.contains("column 1") && found.contains("overflows"), "{found}");
        assert_eq!(queue.download(&x)?.await?[..], system.own_rows(&guesses));
        Ok(())
    });
}

#[test]
fn columns_that_would_not_fit_the_budget_together_go_in_bands() {
    let a = grid(40, 1.0, 0.2);
    let bs = right_hand_sides(1600, 12);
    on_the_cpu(&[1], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Ilu).await?;
        // The basis alone of twelve columns has 4.8 MB.
        comm.device().set_budget(Space::Device, Some(4 << 20));

        let reports = system.solve_columns(Options::new(Method::Gmres), &bs).await?;

        assert!(reports.iter().all(|report| report.converged), "{reports:?}");
        Ok(())
    });
}

/// The identity, which checks the operator that it is given. It may claim to take several columns and then refuse them.
struct Inspecting {
    refuses: bool,
}

impl Preconditioner<f64> for Inspecting {
    fn apply(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<f64>,
        r: View<'_, f64>,
        z: ViewMut<'_, f64>,
    ) -> Result<()> {
        queue.copy(r, z).map(drop)
    }

    fn prepare_several(&mut self, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<f64>,
        r: View<'_, f64>,
        z: ViewMut<'_, f64>,
        columns: usize,
    ) -> Result<()> {
        assert_eq!(a.row_partition().local_len(0) * columns, r.len());
        if self.refuses {
            Err(Error::InvalidArgument("no columns".into()))
        } else {
            self.apply(queue, a, r, z)
        }
    }
}

#[test]
fn a_preconditioner_of_several_columns_gets_the_users_operator_and_its_error_is_passed_on() {
    let a = grid(6, 1.0, 0.0);
    let bs = right_hand_sides(36, 3);
    on_the_cpu(&[1], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        system.m = Some(Box::new(Inspecting { refuses: false }));
        assert!(system.solve_columns(Options::default(), &bs).await?.iter().all(|report| report.converged));

        system.m = Some(Box::new(Inspecting { refuses: true }));
        assert!(refusal(system.solve_columns(Options::default(), &bs).await).contains("no columns"));
        Ok(())
    });
}

#[test]
fn the_solver_that_chooses_shares_one_set_up_and_its_callback_stops_every_column() {
    let a = grid(72, 1.0, 0.0);
    let bs = right_hand_sides(5184, 4);
    on_the_cpu(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let b = queue.upload_new(system.own_rows(&bs))?;
        for (choice, stop) in
            [(PreconditionerKind::Multigrid, Stop::Converged), (PreconditionerKind::None, Stop::Callback)]
        {
            let mut x = queue.alloc(b.len())?;
            let options = AutoOptions::default().preconditioner(choice);
            let mut solver = AutoSolver::new(&mut system.matrix, options).await?;
            let stops_at = if comm.rank() == 1 { 40 } else { u64::MAX };
            solver.on_progress(move |_, iteration, _| {
                if iteration < stops_at { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });

            let reports = solver.solve_columns(&queue, &mut system.matrix, &b, &mut x, 4).await?;

            system.check_columns(&bs, &queue.download(&x)?.await?, &reports).await?;
            assert!(reports.iter().all(|report| report.stop == stop), "{reports:?}");
            assert_eq!(solver.attempts().len(), 1);
        }
        Ok(())
    });
}

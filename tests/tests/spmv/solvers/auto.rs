//! The solver that chooses.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{
    Assembly, AutoOptions, AutoSolver, Method, MultigridOptions, Options, PreconditionerKind, Report, Stop,
};
use wakeline_tests::{Random, files_of, on_ranks, within_deadline};

use super::factors::scrambled;
use super::more_methods::{helmholtz, with_identity_rows};
use super::null_spaces::{neumann, with_mean};
use super::samples::read;
use super::{grid, norm, on_the_cpu, whole};
use crate::{Triplets, part_of};

/// Solves twice with one solver, and gives the second report, and what each solve tried. It recomputes the residual.
async fn solve(
    comm: &Communicator,
    a: &Triplets,
    b: &[f64],
    options: AutoOptions<'_, f64>,
) -> Result<(Report, [String; 2])> {
    let queue = comm.device().queue()?;
    let mut matrix = a.distribute_evenly(comm).await?;
    let rows = matrix.row_partition().clone();
    let own_b = queue.upload_new(part_of::<f64>(b, &rows, comm.rank()))?;
    let mut solver = AutoSolver::new(&mut matrix, options).await?;
    let mut tried = [String::new(), String::new()];
    let mut last = None;
    for tried in &mut tried {
        let mut x = queue.alloc(own_b.len())?;
        let report = solver.solve(&queue, &mut matrix, &own_b, &mut x).await?;
        let x = whole(comm, &rows, &queue.download(&x)?.await?).await?;
        let residual = norm(a.times(&x).iter().zip(b).map(|(ax, b)| b - ax.0));
        assert!(
            !report.converged || residual <= 1.001e-8 * norm(b.iter().copied()),
            "{residual}: {report:?}"
        );
        assert_eq!(
            report.iterations,
            solver.attempts().iter().map(|attempt| attempt.iterations).sum::<u64>()
        );
        let names =
            solver.attempts().iter().map(|attempt| format!("{} {}", attempt.method, attempt.preconditioner));
        *tried = names.collect::<Vec<_>>().join(", ");
        last = Some(report);
    }
    Ok((last.unwrap(), tried))
}

#[test]
fn it_chooses_by_symmetry_diagonal_and_size_and_keeps_what_has_worked() {
    let mut saddle = grid(72, 1.0, 0.0);
    saddle.entries.extend((0..100).flat_map(|at| [(5184 + at, 50 * at, 1.0), (50 * at, 5184 + at, 1.0)]));
    saddle.shape = (5284, 5284);
    let cases = [
        (grid(10, 1.0, 0.0), "gmres lu"),
        (scrambled(300, 1), "gmres lu"),
        (neumann(72), "cg multigrid"),
        (helmholtz(72, -1.0), "cg jacobi"),
        (grid(72, 1.0, 0.9), "bicgstab ilu"),
        (with_identity_rows(72), "bicgstab ilu"),
        (saddle, "gmres lu"),
        (helmholtz(72, 0.05), "cg multigrid, gmres lu"),
    ];
    on_the_cpu(&[1, 3], async |comm| {
        for (a, wanted) in &cases {
            let (report, tried) = solve(comm, a, &with_mean(a.shape.0, 0.0), AutoOptions::default()).await?;
            assert!(report.converged, "{tried:?}: {report:?}");
            assert_eq!(tried, [wanted, wanted.rsplit(", ").next().unwrap()]);
        }
        Ok(())
    });
}

#[test]
fn it_solves_every_square_sample_that_has_a_right_hand_side_in_its_range() {
    on_the_cpu(&[1, 3], async |comm| {
        for (path, expected) in files_of("matrices").iter().filter(|(_, expected)| expected["nnz"].is_u64()) {
            let (a, b) = read(path);
            if a.shape.0 == a.shape.1 && a.shape.0 <= 10_000 {
                let (report, tried) = solve(comm, &a, &b, AutoOptions::default()).await?;
                assert!(report.converged, "{}, {tried:?}: {report:?}, {expected}", path.display());
            }
        }
        Ok(())
    });
}

#[test]
fn what_is_named_is_kept_and_the_limit_on_iterations_is_for_all_attempts() {
    let indefinite = helmholtz(72, 0.05);
    let b = Random::new(2).values(5184);
    on_the_cpu(&[2], async |comm| {
        let auto = AutoOptions::default;
        let (report, tried) =
            solve(comm, &indefinite, &b, auto().preconditioner(PreconditionerKind::Jacobi)).await?;
        assert!(report.converged && tried[0] == "cg jacobi, minres jacobi", "{tried:?}");

        let named = auto().method(Method::Cg).preconditioner(PreconditionerKind::None);
        let (report, tried) = solve(comm, &indefinite, &b, named).await?;
        assert!(report.stop == Stop::IndefiniteMatrix && tried[0] == "cg none", "{tried:?}");

        let (report, tried) =
            solve(comm, &indefinite, &b, auto().solver(Options::new(Method::Minres))).await?;
        assert!(report.converged && tried[0].starts_with("minres"), "{tried:?}");

        let limited = auto().preconditioner(PreconditionerKind::None).solver(Options::default().max_iter(60));
        let (report, tried) = solve(comm, &indefinite, &b, limited).await?;
        assert_eq!(
            (report.stop, report.iterations, &*tried[0]),
            (Stop::IterationLimit, 60, "cg none, minres none")
        );
        Ok(())
    });
}

#[test]
fn a_singular_system_is_solved_only_if_it_has_a_solution() {
    let mut a = neumann(12);
    a.entries.iter_mut().for_each(|entry| entry.2 *= 0.1);
    on_the_cpu(&[1, 2], async |comm| {
        for (mean, has_solution) in [(0.0, true), (2e-9, true), (1e-4, false)] {
            let (report, tried) = solve(comm, &a, &with_mean(144, mean), AutoOptions::default()).await?;
            assert_eq!(report.stop, if has_solution { Stop::Converged } else { Stop::Singular }, "{tried:?}");
        }
        Ok(())
    });
}

#[test]
fn an_update_keeps_multigrid_while_it_suits_and_else_chooses_again() {
    on_the_cpu(&[1, 2], async |comm| {
        let queue = comm.device().queue()?;
        let first = grid(72, 1.0, 0.0);
        let mut matrix = first.distribute_evenly(comm).await?;
        let rows = matrix.row_partition().clone();
        let is_own = |entry: &&(usize, usize, f64)| entry.0 % comm.size() == comm.rank();
        let positions: Vec<_> =
            first.entries.iter().filter(is_own).map(|entry| (entry.0 as u64, entry.1 as u64)).collect();
        let mut assembly = Assembly::new(&matrix, &positions).await?;
        let b = Random::new(3).values(72 * 72);
        let own_b = queue.upload_new(part_of::<f64>(&b, &rows, comm.rank()))?;
        // A size of block makes it prefer multigrid to Jacobi.
        let options = AutoOptions::default().multigrid(MultigridOptions::default().block_size(2));
        let mut solver = AutoSolver::new(&mut matrix, options).await?;

        let mut counts = Vec::new();
        for (scale, wind, wanted) in
            [(1.0, 0.0, "cg multigrid"), (1e3, 0.0, "cg multigrid"), (1.0, 0.9, "bicgstab ilu")]
        {
            let mut a = grid(72, 1.0, wind);
            a.entries.iter_mut().for_each(|entry| entry.2 *= scale);
            let values: Vec<_> = a.entries.iter().filter(is_own).map(|entry| entry.2).collect();
            assembly.apply(&queue, &queue.upload_new(values)?, &mut matrix)?;
            let mut x = queue.alloc(own_b.len())?;

            solver.update(&mut matrix).await?;
            let report = solver.solve(&queue, &mut matrix, &own_b, &mut x).await?;

            let x = whole(comm, &rows, &queue.download(&x)?.await?).await?;
            let residual = norm(a.times(&x).iter().zip(&b).map(|(ax, b)| b - ax.0));
            assert!(residual <= 1.001e-8 * norm(b.iter().copied()), "{residual}: {report:?}");
            let [attempt] = solver.attempts() else { panic!("{:?}", solver.attempts()) };
            assert_eq!(format!("{} {}", attempt.method, attempt.preconditioner), wanted);
            counts.push(report.iterations);
        }
        // A stale smoother would diverge on the scaled matrix.
        assert!(counts[1].abs_diff(counts[0]) <= 1, "{counts:?}");
        Ok(())
    });
}

#[test]
fn a_rank_that_skips_an_assembly_is_an_error_and_not_a_wrong_answer() {
    let job = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let mut matrix = grid(4, 1.0, 0.0).distribute_evenly(&comm).await?;
        let own = matrix.row_partition().indices(comm.rank());
        let diagonal: Vec<_> = own.map(|row| (row, row)).collect();
        let mut assembly = Assembly::new(&matrix, &diagonal).await?;
        let b = queue.upload_new(vec![1.0; diagonal.len()])?;
        if comm.rank() == 0 {
            assembly.apply(&queue, &b, &mut matrix)?;
        }
        let mut solver = AutoSolver::new(&mut matrix, AutoOptions::default()).await?;
        solver.solve(&queue, &mut matrix, &b, &mut queue.alloc(b.len())?).await.map(drop)
    };

    let outcome = within_deadline(|| on_ranks(&wakeline::Selection::new("reference")?, 2, job));

    assert_eq!(
        outcome.unwrap_err().to_string(),
        "mismatched collectives: rank 0 has replaced the matrix's values 1 times, and rank 1 0 times: every rank must apply each assembly"
    );
}

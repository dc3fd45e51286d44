//! Complex matrices, against serial complex arithmetic.

use wakeline::comm::Communicator;
use wakeline::lang::Complex;
use wakeline::{Result, Selection};
use wakeline_spmv::{
    AutoOptions, AutoSolver, ComplexMatrix, CsrRows, Partition, PreconditionerKind, SparseMatrix, Stop,
};
use wakeline_tests::{Random, on_ranks, refusal};

use crate::random_partition;
use crate::solvers::{everywhere, grid, on_the_cpu, whole};

type Z = Complex<f64>;
type Entries = Vec<(u64, u64, Z)>;

fn random_values(len: usize, random: &mut Random) -> Vec<Z> {
    random.values(2 * len).chunks(2).map(|parts| Z::new(parts[0], parts[1])).collect()
}

/// Y = AX, where both have `count` columns and A has that many `rows`.
fn times(entries: &Entries, rows: usize, x: &[Z], count: usize) -> Vec<Z> {
    let mut y = vec![Z::default(); rows * count];
    for &(row, column, value) in entries {
        for index in 0..count {
            y[row as usize * count + index] += value * x[column as usize * count + index];
        }
    }
    y
}

fn own_rows(all: &[Z], count: usize, partition: &Partition, rank: usize) -> Vec<Z> {
    partition.indices(rank).flat_map(|row| &all[row as usize * count..][..count]).copied().collect()
}

async fn check_products(matrix: &mut ComplexMatrix<f64>, entries: &Entries) -> Result<()> {
    let queue = matrix.comm().device().queue()?;
    let rank = matrix.comm().rank();
    let rows = matrix.row_partition().clone();
    let columns = matrix.column_partition().clone();
    for count in [1, 3] {
        let x = random_values(columns.len() as usize * count, &mut Random::new(count as u64));
        let own_x = queue.upload_new(own_rows(&x, count, &columns, rank))?;
        let mut y = queue.upload_new(vec![Z::new(f64::NAN, f64::NAN); rows.local_len(rank) * count])?;

        matrix.multiply(&queue, &own_x, &mut y, count)?;

        let wanted = own_rows(&times(entries, rows.len() as usize, &x, count), count, &rows, rank);
        assert!(
            queue
                .download(&y)?
                .await?
                .iter()
                .zip(wanted)
                .all(|(found, wanted)| (found - wanted).norm() < 1e-13)
        );
    }
    Ok(())
}

#[test]
fn triplets_rows_and_buffers_give_the_same_products_and_so_does_the_adjoint() {
    everywhere(&[1, 3], async |comm| {
        let queue = comm.device().queue()?;
        let mut random = Random::new(comm.size() as u64);
        let mut entries: Entries = random_values(300, &mut random)
            .into_iter()
            .map(|value| (random.below(50) as u64, random.below(37) as u64, value))
            .collect();
        // Some entries are real and some imaginary, and some positions come twice.
        entries.iter_mut().step_by(3).for_each(|entry| entry.2.im = 0.0);
        entries.iter_mut().step_by(5).for_each(|entry| entry.2.re = 0.0);
        let positions: std::collections::BTreeSet<_> =
            entries.iter().map(|entry| (entry.0, entry.1)).collect();
        let rows = random_partition(50, comm.size(), &mut random)?;
        let columns = random_partition(37, comm.size(), &mut random)?;
        let mut own = CsrRows { offsets: vec![0], columns: Vec::new(), values: Vec::new() };
        for row in rows.indices(comm.rank()) {
            for &(_, column, value) in entries.iter().filter(|entry| entry.0 == row) {
                own.columns.push(column);
                own.values.push(value);
            }
            own.offsets.push(own.columns.len());
        }
        let offsets = queue.upload_new(own.offsets.iter().map(|&at| at as i32).collect::<Vec<_>>())?;
        let indices = queue.upload_new(own.columns.iter().map(|&at| at as i32).collect::<Vec<_>>())?;
        let values = queue.upload_new(own.values.clone())?;
        let share = entries.iter().copied().skip(comm.rank()).step_by(comm.size());

        let mut matrices = [
            ComplexMatrix::from_triplets(comm, rows.clone(), columns.clone(), share).await?,
            ComplexMatrix::from_rows(comm, rows.clone(), columns.clone(), own).await?,
            ComplexMatrix::from_csr(comm, rows, columns, &offsets, &indices, &values).await?,
        ];

        for matrix in &mut matrices {
            assert_eq!(matrix.nnz(), positions.len() as u64);
            check_products(matrix, &entries).await?;
        }
        let adjoint = entries.iter().map(|&(row, column, value)| (column, row, value.conj())).collect();
        check_products(&mut matrices[0].adjoint().await?, &adjoint).await
    });
}

/// Solves for two right-hand sides, recomputes their residuals, and gives the last choice.
async fn solve(comm: &Communicator, entries: &Entries, options: AutoOptions<'_, f64>) -> Result<String> {
    let queue = comm.device().queue()?;
    let size = entries.iter().map(|entry| entry.0 as usize + 1).max().unwrap();
    let rows = Partition::even(size as u64, comm.size())?;
    let share = entries.iter().copied().skip(comm.rank()).step_by(comm.size());
    let mut a = ComplexMatrix::from_triplets(comm, rows.clone(), rows.clone(), share).await?;
    let b = random_values(2 * size, &mut Random::new(5));
    let own_b = queue.upload_new(own_rows(&b, 2, &rows, comm.rank()))?;
    let mut x = queue.alloc(own_b.len())?;
    let mut solver = AutoSolver::new(&mut a, options).await?;

    let reports = solver.solve_columns(&queue, &mut a, &own_b, &mut x, 2).await?;

    let own_x: Vec<_> = queue.download(&x)?.await?.iter().flat_map(|x| [x.re, x.im]).collect();
    let bounds: Vec<_> =
        (0..=comm.size()).map(|end| (0..end).map(|rank| 4 * rows.local_len(rank) as u64).sum()).collect();
    let x = whole(comm, &Partition::from_bounds(&bounds)?, &own_x).await?;
    let product = times(entries, size, &x.chunks(2).map(|x| Z::new(x[0], x[1])).collect::<Vec<_>>(), 2);
    for (index, report) in reports.iter().enumerate() {
        let norm =
            |of: &dyn Fn(usize) -> Z| (0..size).map(|row| of(2 * row + index).norm()).fold(0.0, f64::hypot);
        let residual = norm(&|at| b[at] - product[at]) / norm(&|at| b[at]);
        assert!(report.converged && residual <= 1.001e-8, "{residual}: {:?}", solver.attempts());
    }
    let last = solver.attempts().last().unwrap();
    Ok(format!("{} {}", last.method, last.preconditioner))
}

/// The Laplacian on a square grid, with each entry changed by a function of its row, its column and its value.
fn changed_grid(side: usize, change: impl Fn(usize, usize, f64) -> Z) -> Entries {
    let entries = grid(side, 1.0, 0.0).entries.into_iter();
    entries.map(|(row, column, value)| (row as u64, column as u64, change(row, column, value))).collect()
}

#[test]
fn a_hermitian_matrix_gets_cg_and_a_wave_that_is_absorbed_a_direct_solve() {
    let phase =
        |row: usize, column: usize| 0.01 * row.cmp(&column) as i8 as f64 * ((row + column) % 7) as f64;
    let magnetic = changed_grid(52, |row, column, value| Z::from_polar(value, phase(row, column)));
    let wave = changed_grid(20, |row, column, value| value - f64::from(row == column) * Z::new(0.4, 0.01));
    on_the_cpu(&[1, 3], async |comm| {
        assert!(solve(comm, &magnetic, AutoOptions::default()).await?.starts_with("cg"));
        assert_eq!(solve(comm, &wave, AutoOptions::default()).await?, "gmres lu");
        Ok(())
    });
}

#[test]
fn every_preconditioner_takes_a_complex_matrix_and_jacobi_an_imaginary_diagonal() {
    use PreconditionerKind::*;
    let damped = changed_grid(15, |row, column, value| {
        Z::new(value, f64::from(row == column) * 0.01 * (row % 5) as f64)
    });
    let turned = changed_grid(15, |_, _, value| Z::new(0.0, value));
    on_the_cpu(&[2], async |comm| {
        for kind in [None, Jacobi, BlockJacobi(3), Chebyshev(2), Multigrid, Ilu, Lu] {
            solve(comm, &damped, AutoOptions::default().preconditioner(kind)).await?;
        }
        solve(comm, &turned, AutoOptions::default().preconditioner(Jacobi)).await.map(drop)
    });
}

#[test]
fn errors_count_complex_rows_and_elements() {
    on_the_cpu(&[1], async |comm| {
        let queue = comm.device().queue()?;
        let two = Partition::even(2, 1)?;
        let build = async |row| {
            ComplexMatrix::from_triplets(comm, two.clone(), two.clone(), [(row, 1, Z::i())]).await
        };
        assert!(refusal(build(2).await).ends_with("the position (2, 1) is outside a 2 × 2 matrix"));
        assert_eq!(
            refusal(build(0).await?.apply(&queue, &queue.alloc(4)?, &mut queue.alloc(2)?)),
            "x has 4 elements, but this rank owns 2 columns"
        );
        Ok(())
    });
}

#[test]
fn a_system_with_no_solution_is_called_singular() {
    on_ranks(&Selection::new("reference").unwrap(), 1, async |comm| {
        let queue = comm.device().queue()?;
        let rows = Partition::even(2, 1)?;
        let entries = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| (row, column, Z::new(1.0, 2.0)));
        let mut a = ComplexMatrix::from_triplets(&comm, rows.clone(), rows, entries).await?;
        let b = queue.upload_new(vec![Z::new(1.0, 0.0), Z::new(0.0, 3.0)])?;
        let mut solver = AutoSolver::new(&mut a, AutoOptions::default()).await?;

        let report = solver.solve(&queue, &mut a, &b, &mut queue.alloc(2)?).await?;

        assert_eq!(report.stop, Stop::Singular, "{:?}", solver.attempts());
        Ok(())
    })
    .unwrap();
}

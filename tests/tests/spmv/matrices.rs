//! Triplets, transposes, several columns and new values, in every format.

use std::collections::BTreeMap;

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{
    Assembly, DistributedMatrix, DistributedVector, Jacobi, Partition, Preconditioner, VectorAssembly,
};
use wakeline_tests::{Random, on_every_backend, on_ranks, refusal};

use crate::products::{KINDS, random_matrix};
use crate::{Triplets, random_partition, rows_of};

/// Runs `check` on a matrix of each kind, whose entries the ranks have contributed in turn.
pub(crate) fn on_every_kind(
    check: impl AsyncFn(&Communicator, &Triplets, DistributedMatrix<f64>, Random) -> Result<()> + Sync,
) {
    let cases: Vec<_> = (0..KINDS).map(|kind| random_matrix(kind, &mut Random::new(kind as u64)).0).collect();
    let job = async |comm: Communicator| {
        // The simulator, which runs several times, takes half of the kinds on each number of ranks.
        for (kind, a) in cases
            .iter()
            .enumerate()
            .filter(|(kind, _)| kind % 2 == comm.size() / 3 || comm.device().info().backend != "sim")
        {
            let mut random = Random::new(kind as u64);
            let [rows, columns] =
                [a.shape.0, a.shape.1].map(|len| random_partition(len, comm.size(), &mut random));
            check(
                &comm,
                a,
                DistributedMatrix::from_triplets(&comm, rows?, columns?, share(a, &comm)).await?,
                random,
            )
            .await?;
        }
        Ok(())
    };
    on_every_backend(|backend| {
        [1, 3].into_iter().try_for_each(|ranks| on_ranks(backend, ranks, job).map(drop))
    });
}

pub(crate) fn share(a: &Triplets, comm: &Communicator) -> Vec<(u64, u64, f64)> {
    a.entries
        .iter()
        .skip(comm.rank())
        .step_by(comm.size())
        .map(|&(row, column, value)| (row as u64, column as u64, value))
        .collect()
}

pub(crate) async fn assert_holds(
    matrix: &DistributedMatrix<f64>,
    rank: usize,
    entries: impl Iterator<Item = (usize, usize, f64)>,
) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for (row, column, value) in entries {
        if let Some((_, local)) =
            matrix.row_partition().locate(row as u64).filter(|(owner, _)| *owner == rank)
        {
            *wanted.entry((local, column as u64)).or_insert(0.0) += value;
        }
    }
    let found = matrix.to_rows().await?;
    assert_eq!((found.offsets.len() - 1, found.columns.len()), (matrix.local_rows(), wanted.len()));
    for (entry, (&(row, column), value)) in wanted.iter().enumerate() {
        assert!(
            (found.offsets[row]..found.offsets[row + 1]).contains(&entry) && found.columns[entry] == column
        );
        assert!(
            (found.values[entry] - value).abs() < 1e-14,
            "({row}, {column}) is {}, not {value}",
            found.values[entry]
        );
    }
    Ok(())
}

#[test]
fn triplets_are_summed_at_their_owners_and_can_be_transposed_and_replaced() {
    on_every_kind(async |comm, a, mut matrix, _| {
        let (entries, queue) = (a.entries.iter().copied(), comm.device().queue()?);
        assert_holds(&matrix, comm.rank(), entries.clone()).await?;
        if a.shape.1 < 50_000 {
            assert_holds(
                &matrix.transposed().await?,
                comm.rank(),
                entries.clone().map(|(row, column, value)| (column, row, value)),
            )
            .await?;
        }

        // Every fifth row is left out, and so becomes zero.
        let own: Vec<_> = share(a, comm).into_iter().filter(|entry| entry.0 % 5 != 0).collect();
        let mut assembly =
            Assembly::new(&matrix, &own.iter().map(|entry| (entry.0, entry.1)).collect::<Vec<_>>()).await?;
        for round in [1.0, 2.0] {
            assembly.apply(
                &queue,
                &queue.upload_new(own.iter().map(|entry| round - entry.2).collect::<Vec<_>>())?,
                &mut matrix,
            )?;
        }
        assert_holds(
            &matrix,
            comm.rank(),
            entries.map(|(row, column, value)| (row, column, if row % 5 == 0 { 0.0 } else { 2.0 - value })),
        )
        .await
    });
}

#[test]
fn products_with_several_columns_match_serial_ones() {
    on_every_kind(async |comm, a, mut matrix, mut random| {
        let (queue, rank, rows) = (comm.device().queue()?, comm.rank(), matrix.row_partition().clone());
        let (columns, beta) =
            [(2, 0.0), (6, -2.0), (8, 0.0), (13, 1.0)][if a.shape.1 < 50_000 { random.below(4) } else { 0 }];
        let (xs, ys) = (random.values(a.shape.1 * columns), random.values(a.shape.0 * columns));
        let mut x = DistributedVector::new(comm, matrix.column_partition().clone(), columns).await?;
        let mut y = DistributedVector::new(comm, rows.clone(), columns).await?;
        queue.upload(rows_of::<f64>(&xs, columns, x.partition(), rank), &mut x)?;
        queue.upload(rows_of::<f64>(&ys, columns, &rows, rank), &mut y)?;

        matrix.apply_columns(&queue, 0.5, &x, beta, &mut y)?;

        let found = queue.download(&y)?.await?;
        for column in 0..columns {
            let product = a.times(&xs[column..].iter().step_by(columns).copied().collect::<Vec<_>>());
            for (row, found) in rows.indices(rank).map(|row| row as usize).zip(found.chunks(columns)) {
                let wanted = 0.5 * product[row].0 + beta * ys[row * columns + column];
                assert!(
                    (found[column] - wanted).abs() <= 1e-14 * (1.0 + product[row].1),
                    "row {row}, column {column} of {columns}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn new_values_reach_the_diagonal_and_bad_positions_are_named() {
    let job = async |comm: Communicator| {
        let (two, queue, other) = (Partition::even(2, 2)?, comm.device().queue()?, 1 - comm.rank() as u64);
        let build = async |row| {
            DistributedMatrix::from_triplets(&comm, two.clone(), two.clone(), [(row, other, 1.0)]).await
        };
        let mut matrix = build(other).await?;
        let mut assembly = Assembly::new(&matrix, &[(other, other), (0, 0)]).await?;
        let values = queue.upload_new(vec![2.0, 1.0])?;

        assembly.apply(&queue, &values, &mut matrix)?;

        let jacobi = Jacobi::new(&matrix).await?;
        assert_eq!(*queue.download(jacobi.diagonal().unwrap())?.await?, [[0.25, 0.5][comm.rank()]]);
        assert_eq!(
            refusal(build(2 * other).await),
            "on rank 0, the position (2, 1) is outside a 2 × 2 matrix"
        );
        assert_eq!(
            refusal(Assembly::new(&matrix, &[(1, other)]).await),
            "on rank 1, the position (1, 0) is not in the matrix's pattern"
        );
        assert_eq!(
            refusal(Assembly::new(&matrix, &[(1, comm.rank() as u64)]).await),
            "on rank 0, the position (1, 0) is not in the matrix's pattern"
        );
        assert_eq!(
            refusal(assembly.apply(&queue, values.slice(1..)?, &mut matrix)),
            "1 values were given for 2 positions"
        );
        assert_eq!(
            refusal(assembly.apply(&queue, &values, &mut build(other).await?)),
            "this assembly was planned for another matrix"
        );
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 2, job).map(drop));
}

#[test]
fn a_vector_is_summed_from_the_terms_of_all_ranks() {
    const LEN: usize = 300;
    let rows_named_by = |rank: usize| {
        let mut random = Random::new(rank as u64);
        // Rank 1 names none, and nobody names the last ten.
        Vec::from_iter((0..[500, 0, 130][rank]).map(|_| random.below(LEN - 10) as u64))
    };
    let value = |rank: usize, at: usize, round: usize| (1000 * rank + 7 * at + round) as f64;
    let job = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let partition = random_partition(LEN, comm.size(), &mut Random::new(5))?;
        let rows = rows_named_by(comm.rank());
        let mut assembly = VectorAssembly::new(&comm, &partition, &rows).await?;
        let mut vector = queue.upload_new(vec![f64::NAN; partition.local_len(comm.rank())])?;
        for round in 0..2 {
            let values = Vec::from_iter((0..rows.len()).map(|at| value(comm.rank(), at, round)));

            assembly.apply(&queue, &queue.upload_new(values)?, &mut vector)?;

            let mut whole = vec![0.0; LEN];
            for rank in 0..comm.size() {
                for (at, row) in rows_named_by(rank).into_iter().enumerate() {
                    whole[row as usize] += value(rank, at, round);
                }
            }
            assert_eq!(
                *queue.download(&vector)?.await?,
                crate::part_of::<f64>(&whole, &partition, comm.rank())
            );
        }

        let outside = [LEN as u64 * u64::from(comm.rank() == 0)];
        assert_eq!(
            refusal(VectorAssembly::<f64>::new(&comm, &partition, &outside).await),
            "on rank 0, row 300 is outside a vector of 300"
        );
        let too_long = refusal(assembly.apply(&queue, &queue.alloc(rows.len())?, &mut queue.alloc(LEN + 1)?));
        assert!(too_long.starts_with("the vector has 301 elements, but this rank owns"), "{too_long}");
        Ok(())
    };
    on_every_backend(|backend| {
        on_ranks(backend, 1, job)?;
        on_ranks(backend, 3, job).map(drop)
    });
}

//! Matrices from buffers on the device, and products of matrices, against sums in a map.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{DistributedMatrix, Partition};
use wakeline_tests::{Random, on_every_backend, on_ranks, refusal};

use crate::matrices::{assert_holds, on_every_kind, share};
use crate::{Triplets, random_partition};

#[test]
fn rows_and_entries_on_the_device_give_the_matrix_that_triplets_do() {
    on_every_kind(async |comm, a, matrix, _| {
        let queue = comm.device().queue()?;
        let rows = matrix.row_partition();
        let columns = matrix.column_partition();
        let own = share(a, comm);
        let row_indices = queue.upload_new(own.iter().map(|entry| entry.0).collect::<Vec<_>>())?;
        let column_indices = queue.upload_new(own.iter().map(|entry| entry.1).collect::<Vec<_>>())?;
        let values = queue.upload_new(own.iter().map(|entry| entry.2).collect::<Vec<_>>())?;
        let from_entries = DistributedMatrix::from_coo(
            comm,
            rows.clone(),
            columns.clone(),
            &row_indices,
            &column_indices,
            &values,
        );
        assert_holds(&from_entries.await?, comm.rank(), a.entries.iter().copied()).await?;

        // The rows keep their repeats, and their columns are in no order.
        let mut own: Vec<_> = a
            .entries
            .iter()
            .filter_map(|entry| {
                Some((rows.locate(entry.0 as u64).filter(|at| at.0 == comm.rank())?.1, entry))
            })
            .collect();
        own.sort_by_key(|entry| entry.0);
        let start = |row| own.partition_point(|entry| entry.0 < row) as i32;
        let offsets = queue.upload_new((0..=matrix.local_rows()).map(start).collect::<Vec<_>>())?;
        let indices = queue.upload_new(own.iter().map(|(_, entry)| entry.1 as i32).collect::<Vec<_>>())?;
        let values = queue.upload_new(own.iter().map(|(_, entry)| entry.2).collect::<Vec<_>>())?;
        let from_rows =
            DistributedMatrix::from_csr(comm, rows.clone(), columns.clone(), &offsets, &indices, &values);
        assert_holds(&from_rows.await?, comm.rank(), a.entries.iter().copied()).await
    });
}

#[test]
fn bad_buffers_on_one_rank_are_refused_on_all_with_their_cause() {
    let job = async |comm: Communicator| {
        let queue = comm.device().queue()?;
        let four = Partition::even(4, 2)?;
        let build = async |offsets: &[i32], indices: &[i32]| {
            let (offsets, indices) =
                if comm.rank() == 1 { (offsets, indices) } else { (&[0, 1, 2][..], &[0, 3][..]) };
            let offsets = queue.upload_new(offsets.to_vec())?;
            let indices = queue.upload_new(indices.to_vec())?;
            let values = queue.upload_new(vec![1.0f64; 2])?;
            DistributedMatrix::from_csr(&comm, four.clone(), four.clone(), &offsets, &indices, &values).await
        };
        let cases: [(&[i32], &[i32], &str); 8] = [
            (&[], &[0, 1], "0 offsets were given for this rank's 2 rows"),
            (&[1, 1, 2], &[0, 1], "the first row starts at entry 1, not 0"),
            (&[0, 3, 2], &[0, 1], "local row 1 ends before it starts"),
            (&[0, -1, 2], &[0, 1], "offset 1 is negative"),
            (&[0, 1, 3], &[0, 1], "the rows have 3 entries, but [2, 2] columns and values"),
            (&[0, 1, 1], &[0], "the rows have 1 entries, but [1, 2] columns and values"),
            (&[0, 1, 2], &[0, 4], "index 4 is out of range for a length of 4"),
            (&[0, 1, 2], &[-1, 1], "index -1 is negative"),
        ];
        for (offsets, indices, cause) in cases {
            assert_eq!(refusal(build(offsets, indices).await), format!("on rank 1, {cause}"));
        }

        let square = build(&[0, 1, 2], &[1, 2]).await?;
        let tall = Triplets { shape: (5, 2), entries: vec![] }.distribute_evenly(&comm).await?;
        assert_eq!(
            refusal(square.times(&tall).await),
            "a matrix with 4 columns cannot be multiplied by one with 5 rows"
        );
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 2, job).map(drop));
}

/// Two matrices whose product has empty rows, short ones, ones for each size of team, and ones beyond every hash table.
fn factors(random: &mut Random) -> [Triplets; 2] {
    let mut draw = |shape: (usize, usize), len: fn(usize) -> usize| {
        let rows = (0..shape.0).flat_map(|row| std::iter::repeat_n(row, len(row)));
        let entries = rows.map(|row| (row, random.below(shape.1), random.values(1)[0] / 8.0)).collect();
        Triplets { shape, entries }
    };
    [
        draw((150, 60), |row| if row % 50 == 7 { 40 + row } else { row % 4 }),
        draw((60, 5000), |row| if row % 20 == 3 { [30, 200, 1300][row / 20] } else { row % 5 }),
    ]
}

pub(crate) async fn check_product(comm: &Communicator, seed: u64) -> Result<()> {
    let mut random = Random::new(seed);
    let [left, right] = factors(&mut random);
    let [rows, inner, columns] = [left.shape.0, right.shape.0, right.shape.1]
        .map(|len| random_partition(len, comm.size(), &mut random));
    let inner = inner?;
    let a = left.distribute::<f64>(comm, &rows?, &inner).await?;
    let b = right.distribute::<f64>(comm, &inner, &columns?).await?;

    let product = a.times(&b).await?;

    let terms = left.entries.iter().flat_map(|&(row, inner, factor)| {
        let of_row = right.entries.iter().filter(move |entry| entry.0 == inner);
        of_row.map(move |&(_, column, value)| (row, column, factor * value))
    });
    assert_holds(&product, comm.rank(), terms).await?;
    let own = product.to_rows().await?;
    assert!(product.index_map().ghosts().iter().all(|ghost| own.columns.contains(ghost)));
    assert_eq!(a.times(&b).await?.to_rows().await?, own);
    Ok(())
}

#[test]
fn a_product_of_matrices_has_every_term_and_the_same_bits_each_time() {
    on_every_backend(|backend| {
        for ranks in [1, 4] {
            on_ranks(backend, ranks, async |comm| check_product(&comm, ranks as u64).await)?;
        }
        Ok(())
    });
}

//! Products of every shape, partition, format and schedule.

use wakeline::{Result, Selection};
use wakeline_spmv::{CsrRows, DistributedMatrix, Format, Partition, Scalar, Schedule};
use wakeline_tests::{Random, on_every_backend, on_ranks};

use crate::{Triplets, part_of, random_partition};

/// y = Ax on even partitions, in global order, and the messages that the product sent.
fn multiply(backend: &Selection, ranks: usize, a: &Triplets, x: &[f64]) -> Result<(Vec<f64>, u64)> {
    let parts = on_ranks(backend, ranks, async |comm| {
        let (mut matrix, queue) = (a.distribute_evenly(&comm).await?, comm.device().queue()?);
        let x = queue.upload_new(part_of(x, matrix.column_partition(), comm.rank()))?;
        let mut y = queue.upload_new(vec![f64::NAN; matrix.local_rows()])?;
        let before = comm.device().counters().receives_posted;
        matrix.apply(&queue, &x, &mut y)?;
        Ok((queue.download(&y)?.await?.to_vec(), comm.device().counters().receives_posted - before))
    })?;
    Ok((parts.iter().flat_map(|part| part.0.clone()).collect(), parts.iter().map(|part| part.1).sum()))
}

#[test]
fn diag_2_3_on_four_ranks() {
    let a = Triplets { shape: (2, 2), entries: vec![(0, 0, 2.0), (1, 1, 3.0)] };
    on_every_backend(|backend| {
        assert_eq!(multiply(backend, 4, &a, &[5.0, 7.0])?.0, [10.0, 21.0]);
        Ok(())
    });
}

#[test]
fn the_column_1_2_3_4_on_two_ranks() {
    let a = Triplets { shape: (4, 1), entries: (0..4).map(|row| (row, 0, row as f64 + 1.0)).collect() };
    on_every_backend(|backend| {
        assert_eq!(multiply(backend, 2, &a, &[10.0])?.0, [10.0, 20.0, 30.0, 40.0]);
        Ok(())
    });
}

#[test]
fn a_diagonal_matrix_needs_no_ghost_and_sends_nothing() {
    let a = Triplets { shape: (100, 100), entries: (0..100).map(|i| (i, i, i as f64)).collect() };
    let (x, y): (Vec<_>, Vec<_>) = (0..100).map(f64::from).map(|i| (i + 1.0, i * (i + 1.0))).unzip();
    on_every_backend(|backend| {
        assert_eq!(multiply(backend, 3, &a, &x)?, (y.clone(), 0));
        Ok(())
    });
}

#[test]
fn the_exchange_talks_to_neighbours_only() {
    let a = Triplets {
        shape: (10, 10),
        entries: (0..9).flat_map(|i| [(i, i + 1, 1.0), (i + 1, i, 1.0)]).collect(),
    };
    let x: Vec<_> = (0..10).map(f64::from).collect();
    let y = vec![1.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0, 8.0];
    on_every_backend(|backend| {
        assert_eq!(multiply(backend, 5, &a, &x)?, (y.clone(), 8));
        Ok(())
    });
}

#[test]
fn matrices_without_rows_columns_or_entries_are_ordinary() {
    on_every_backend(|backend| {
        for shape in [(0, 0), (0, 3), (3, 0), (70, 2)] {
            let (y, _) = multiply(backend, 2, &Triplets { shape, entries: Vec::new() }, &vec![1.0; shape.1])?;
            assert_eq!(y, vec![0.0; shape.0]);
        }
        Ok(())
    });
}

pub(crate) const KINDS: usize = 7;

/// Structures that between them reach every format, every width of offset, long and short carries, and rows that are left out.
pub(crate) fn random_matrix(kind: usize, random: &mut Random) -> (Triplets, Format) {
    use Format::*;
    let rows = 400 + random.below(300);
    let (cols, format) = [
        (rows, Sliced),
        (900, Sliced),
        (200_000, Sliced),
        (20_000, Balanced),
        (20_000, Balanced),
        (3000, Mixed),
        (900, Sliced),
    ][kind];
    let mut entries = Vec::new();
    for row in 0..rows {
        let (len, band) = match kind {
            0 => (0, &[-40, -1, 0, 1, 2, 33][..]),
            1 | 2 => (3 + random.below(9), &[][..]),
            3 if row % 311 == 7 => (9000, &[][..]),
            3 => ([0, 0, 1, 2, 5, 60, 160][random.below(7)], &[][..]),
            5 => (if row % 150 == 9 { 1000 } else { 0 }, &[0, 1][..]),
            6 => ([4 + row % 3, 0, 0, 0][random.below(4)], &[][..]),
            // Rows that end exactly where lanes and tiles do.
            _ => (0, &[][..]),
        };
        let diagonals =
            band.iter().filter_map(|&step| row.checked_add_signed(step)).filter(|&column| column < cols);
        let aligned =
            (0..if kind == 4 { [8, 248, 256, 512, 0, 7][row % 6] } else { 0 }).map(|place| row + 31 * place);
        let columns: Vec<_> = diagonals.chain(aligned).chain((0..len).map(|_| random.below(cols))).collect();
        entries.extend(
            columns.iter().zip(random.values(columns.len())).map(|(&column, value)| (row, column, value)),
        );
    }
    (Triplets { shape: (rows, cols), entries }, format)
}

fn check_random_products<T: Scalar>(backend: &Selection, tolerance: f64) -> Result<()> {
    for (seed, (kind, ranks)) in (0..KINDS).flat_map(|kind| [(kind, 1), (kind, 4)]).enumerate() {
        let mut random = Random::new(seed as u64);
        let (a, format) = random_matrix(kind, &mut random);
        let rows = random_partition(a.shape.0, ranks, &mut random)?;
        let columns = random_partition(a.shape.1, ranks, &mut random)?;
        let cases = [
            (Schedule::Async, 1.0, 0.0),
            (Schedule::Async, -0.5, 2.0),
            (Schedule::Event, 3.0, 1.0),
            (Schedule::Blocking, 2.0, 0.0),
        ];
        let cases = cases.map(|case| (case, random.values(a.shape.1), random.values(a.shape.0)));

        on_ranks(backend, ranks, async |comm| {
            let (mut matrix, queue) =
                (a.distribute::<T>(&comm, &rows, &columns).await?, comm.device().queue()?);
            // The host keeps plain rows, unless they are pieces of diagonals or very long.
            let is_plain =
                ["reference", "sim"].contains(&comm.device().info().backend) && ![0, 3].contains(&kind);
            let format = if is_plain && format != Format::Mixed { Format::Plain } else { format };
            assert!(ranks > 1 || matrix.format() == format, "kind {kind} is not {format:?}");
            for ((schedule, alpha, beta), x, y) in &cases {
                // Both vectors start one element into their buffers.
                let padded =
                    |whole, partition| [vec![T::ONE], part_of(whole, partition, comm.rank())].concat();
                let (own_x, mut own_y) =
                    (queue.upload_new(padded(x, &columns))?, queue.upload_new(padded(y, &rows))?);
                matrix.set_schedule(*schedule);

                matrix.apply_scaled(
                    &queue,
                    T::from_f64(*alpha),
                    own_x.slice(1..)?,
                    T::from_f64(*beta),
                    own_y.slice_mut(1..)?,
                )?;

                let (found, product) = (queue.download(&own_y)?.await?, a.times(x));
                assert_eq!(found[0], T::ONE);
                for (row, &found) in rows.indices(comm.rank()).map(|row| row as usize).zip(&found[1..]) {
                    let (found, wanted): (f64, _) = (found.into(), alpha * product[row].0 + beta * y[row]);
                    let close = (found - wanted).abs() <= tolerance * (1.0 + product[row].1);
                    assert!(close, "seed {seed}, {schedule:?}: row {row} is {found}, not {wanted}");
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn random_products_match_a_serial_one_in_f64() {
    on_every_backend(|backend| check_random_products::<f64>(backend, 1e-14));
}

#[test]
fn random_products_match_a_serial_one_in_f32() {
    on_every_backend(|backend| check_random_products::<f32>(backend, 5e-6));
}

#[test]
fn blocks_large_enough_for_many_host_threads_match_too() {
    for generator in
        [wakeline_spmv::Generator::Stencil7(40), wakeline_spmv::Generator::PowerLaw { rows: 40_000, seed: 1 }]
    {
        let size = generator.size().unwrap();
        let whole = generator.rows::<f64>(&Partition::even(size, 1).unwrap(), 0).unwrap();
        let in_row = |(row, ends): (usize, &[usize])| (ends[0]..ends[1]).map(move |entry| (row, entry));
        let entries = whole.offsets.windows(2).enumerate().flat_map(in_row);
        // The second half of each row moves far away, so that the ghost blocks are large as well.
        let moved = |(row, entry): (usize, usize)| {
            (row, (whole.columns[entry] + entry as u64 % 2 * size / 2) % size, whole.values[entry])
        };
        let entries = entries.map(moved).map(|(row, column, value)| (row, column as usize, value)).collect();
        let (a, x) = (
            Triplets { shape: (size as usize, size as usize), entries },
            Random::new(1).values(size as usize),
        );

        on_every_backend(|backend| {
            let (y, _) = multiply(backend, 2, &a, &x)?;
            assert!(
                y.iter()
                    .zip(a.times(&x))
                    .all(|(found, (wanted, scale))| (found - wanted).abs() <= 1e-14 * scale)
            );
            assert!(y == multiply(backend, 2, &a, &x)?.0, "a second run gives the same bits");
            Ok(())
        });
    }
}

#[test]
fn columns_scattered_beyond_the_cache_are_multiplied_in_panels() {
    on_every_backend(|backend| {
        let (cache, mut random) = (backend.devices()[0].capabilities.cache_bytes as usize, Random::new(4));
        let cols = (cache / 8).clamp(1000, 10_000_000);
        let mut entry = |row| (row, random.below(cols), random.values(1)[0]);
        let rows = (0..300).flat_map(|row| std::iter::repeat_n(row, [0, 1, 2, 700][row % 4]));
        let (a, x) =
            (Triplets { shape: (300, cols), entries: rows.map(&mut entry).collect() }, random.values(cols));

        let launches = on_ranks(backend, 1, async |comm| {
            let (mut matrix, queue) = (a.distribute_evenly(&comm).await?, comm.device().queue()?);
            let mut y = queue.upload_new(x[..300].to_vec())?;
            let before = comm.device().counters().launches;
            matrix.apply_scaled(&queue, 2.0, &queue.upload_new(x.clone())?, -3.0, &mut y)?;
            for ((found, old), (product, scale)) in queue.download(&y)?.await?.iter().zip(&x).zip(a.times(&x))
            {
                assert!((found - (2.0 * product - 3.0 * old)).abs() <= 1e-14 * (1.0 + scale));
            }
            Ok(comm.device().counters().launches - before)
        })?;

        assert_eq!(
            launches[0] > 2,
            cache > 0 && cols * 8 > cache * 2 / 5,
            "a panel takes at most two launches"
        );
        Ok(())
    });
}

#[test]
fn one_ranks_bad_rows_fail_every_rank_and_leave_them_in_step() {
    on_every_backend(|backend| {
        let errors = on_ranks(backend, 2, async |comm| {
            let (partition, columns) = (Partition::even(2, 2)?, vec![7 * comm.rank() as u64]);
            let own = CsrRows { offsets: vec![0, 1], columns, values: vec![1.0] };
            let error = DistributedMatrix::<f64>::from_rows(&comm, partition.clone(), partition, own)
                .await
                .unwrap_err();
            comm.barrier()?.await.map(|()| error.to_string())
        })?;
        assert_eq!(errors, ["on rank 1, index 7 is out of range for a length of 2"; 2]);
        Ok(())
    });
}

#[test]
fn an_infinity_in_x_reaches_only_the_rows_that_use_it() {
    on_every_backend(|backend| {
        for kind in 0..KINDS {
            let (a, _) = random_matrix(kind, &mut Random::new(9));
            let mut x = Random::new(10).values(a.shape.1);
            [0, 64, a.entries[50].1].into_iter().for_each(|column| x[column] = f64::INFINITY);

            let (y, _) = multiply(backend, 1, &a, &x)?;

            let finite: Vec<_> = y.iter().map(|y| y.is_finite()).collect();
            assert_eq!(
                finite,
                a.times(&x).iter().map(|y| y.0.is_finite()).collect::<Vec<_>>(),
                "kind {kind}"
            );
        }
        Ok(())
    });
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    on_every_backend(|backend| {
        let build = |column, bounds: [[u64; 3]; 2]| {
            let outcome = on_ranks(backend, 2, async |comm| {
                let partition = Partition::from_bounds(&bounds[comm.rank()])?;
                let own = CsrRows { offsets: vec![0, 1], columns: vec![column], values: vec![1.0] };
                let mut matrix =
                    DistributedMatrix::<f64>::from_rows(&comm, partition.clone(), partition, own).await?;
                matrix.apply(&comm.device().queue()?, &comm.device().alloc(2)?, &mut comm.device().alloc(1)?)
            });
            outcome.unwrap_err().to_string()
        };
        assert_eq!(build(2, [[0, 1, 2]; 2]), "on rank 0, index 2 is out of range for a length of 2");
        assert_eq!(
            build(0, [[0, 1, 2], [0, 2, 3]]),
            "mismatched collectives: ranks 0 and 1 were given different partitions"
        );
        assert_eq!(build(0, [[0, 1, 2]; 2]), "x has 2 elements, but this rank owns 1 columns");
        Ok(())
    });
}

#[test]
fn ranks_that_load_different_matrices_of_one_size_get_a_mismatch() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 2, async |comm| {
            let source = ["stencil7:3", "stencil27:3"][comm.rank()].parse()?;
            DistributedMatrix::<f64>::load(&comm, &source, wakeline_spmv::Distribution::Even).await.map(drop)
        });
        assert!(matches!(outcome, Err(wakeline::Error::Mismatch(_))), "{outcome:?}");
        Ok(())
    });
}

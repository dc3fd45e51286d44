//! The column-sorted format, which a GPU takes for short rows in `f32` whose columns are scattered.

use wakeline::comm::{Communicator, InProcess};
use wakeline::{Device, DeviceKind, Dialect, Result, Space};
use wakeline_spmv::{Assembly, DistributedMatrix, Format, Partition, SparseMatrix};
use wakeline_tests::{Random, interpreted, on_every_backend, on_every_lowering, on_ranks, within_deadline};

use crate::{Triplets, part_of};

/// A little more than the fewest that are sorted.
const COLUMNS: usize = (1 << 19) + 5077;

/// A matrix just large enough for the device. Row `row` has up to `len(row)` entries, which are near each other if `is_narrow(row)`.
fn scattered(device: &Device, len: impl Fn(usize) -> usize, is_narrow: impl Fn(usize) -> bool) -> Triplets {
    let rows = (4200 * device.info().capabilities.compute_units as usize).max(12_000);
    let mut random = Random::new(6);
    let mut entries = Vec::new();
    for row in 0..rows {
        let reach = if is_narrow(row) { 20 * len(row).max(1) } else { COLUMNS };
        let first = random.below(COLUMNS - reach + 1);
        let mut own = Vec::from_iter((0..len(row)).map(|_| first + random.below(reach)));
        own.sort_unstable();
        own.dedup();
        entries.extend(own.into_iter().map(|column| (row, column, single(&mut random, 1)[0])));
    }
    Triplets { shape: (rows, COLUMNS), entries }
}

/// Random numbers that `f32` holds exactly.
fn single(random: &mut Random, len: usize) -> Vec<f64> {
    random.values(len).into_iter().map(|value| f64::from(value as f32)).collect()
}

async fn distribute(comm: &Communicator, a: &Triplets) -> Result<DistributedMatrix<f32>> {
    let even = |len| Partition::even(len as u64, comm.size());
    a.distribute(comm, &even(a.shape.0)?, &even(a.shape.1)?).await
}

fn assert_near(found: impl Iterator<Item = f32>, wanted: impl Iterator<Item = (f64, f64)>) {
    for (row, (found, (wanted, size))) in found.zip(wanted).enumerate() {
        assert!((f64::from(found) - wanted).abs() <= 2e-6 * size, "row {row}: {found}, not {wanted}");
    }
}

/// The product in `f32`, term by term.
fn in_order(a: &Triplets, x: &[f64]) -> Vec<f32> {
    let mut y = vec![0.0; a.shape.0];
    for &(row, column, value) in &a.entries {
        y[row] += value as f32 * x[column] as f32;
    }
    y
}

fn sorts(device: &Device) -> bool {
    let info = device.info();
    info.kind == DeviceKind::Gpu
        && info.capabilities.dialect != Dialect::Host
        && info.capabilities.max_shared_bytes >= 48 << 10
}

#[test]
fn each_row_is_summed_in_order_of_column() {
    on_every_lowering(async |device| {
        let a = scattered(&device, |row| if row == 3 { 128 } else { row % 12 }, |row| row % 12 == 3);
        let x = single(&mut Random::new(1), COLUMNS);
        let job = async |comm: Communicator| -> Result<()> {
            let queue = comm.device().queue()?;
            let mut matrix = distribute(&comm, &a).await?;
            let mut y = queue.upload_new(vec![f32::NAN; a.shape.0])?;

            matrix.apply(&queue, &queue.upload_new(part_of(&x, matrix.column_partition(), 0))?, &mut y)?;

            let y = queue.download(&y)?.await?;
            assert_near(y.iter().copied(), a.times(&x).into_iter());
            assert_eq!(matrix.format() == Format::ColumnSorted, sorts(comm.device()));
            assert!(!sorts(comm.device()) || *y == in_order(&a, &x));
            Ok(())
        };
        InProcess::new().run(vec![device], job).map(drop)
    });
}

#[test]
fn so_is_each_row_of_a_block_of_ghosts() {
    on_every_backend(|backend| {
        let a = scattered(&backend.open(0)?, |row| if row % 100 == 0 { 0 } else { 3 + row % 12 }, |_| false);
        let x = single(&mut Random::new(1), COLUMNS);
        let rows = Partition::from_bounds(&[0, a.shape.0 as u64, a.shape.0 as u64])?;
        let columns = Partition::from_bounds(&[0, 0, COLUMNS as u64])?;

        let ranks = on_ranks(backend, 2, async |comm| {
            let queue = comm.device().queue()?;
            let mut matrix = a.distribute::<f32>(&comm, &rows, &columns).await?;
            let mut y = queue.upload_new(vec![f32::NAN; matrix.local_rows()])?;
            matrix.apply(&queue, &queue.upload_new(part_of(&x, &columns, comm.rank()))?, &mut y)?;
            Ok((queue.download(&y)?.await?.to_vec(), sorts(comm.device())))
        })?;

        let (y, is_sorted) = &ranks[0];
        assert_near(y.iter().copied(), a.times(&x).into_iter());
        assert!(!is_sorted || *y == in_order(&a, &x));
        Ok(())
    });
}

#[test]
fn long_rows_new_values_and_several_columns_go_with_it() {
    on_every_lowering(async |device| {
        let mut a =
            scattered(&device, |row| if row % 900 == 7 { 140 + row % 1000 } else { row % 12 }, |_| false);
        let first = a.clone();
        let mut random = Random::new(2);
        a.entries.iter_mut().for_each(|entry| entry.2 = single(&mut random, 1)[0]);
        let xs = [single(&mut random, COLUMNS), single(&mut random, COLUMNS)];
        let old_y = single(&mut random, a.shape.0);
        let job = async |comm: Communicator| -> Result<()> {
            let queue = comm.device().queue()?;
            let upload =
                |values: Vec<f64>| queue.upload_new(Vec::from_iter(values.iter().map(|&value| value as f32)));
            let mut matrix = distribute(&comm, &first).await?;
            let values = upload(a.entries.iter().map(|entry| entry.2).collect())?;
            let mut y = upload(old_y.clone())?;
            let mut both = queue.alloc(2 * a.shape.0)?;

            let positions = Vec::from_iter(a.entries.iter().map(|entry| (entry.0 as u64, entry.1 as u64)));
            Assembly::new(&matrix, &positions).await?.apply(&queue, &values, &mut matrix)?;
            matrix.apply_scaled(&queue, 2.0, &upload(xs[0].clone())?, -3.0, &mut y)?;
            let by_row = (0..COLUMNS).flat_map(|row| [xs[0][row], xs[1][row]]).collect();
            matrix.multiply(&queue, &upload(by_row)?, &mut both, 2)?;

            let scaled =
                |((product, size), old): ((f64, f64), &f64)| (2.0 * product - 3.0 * old, 2.0 * size + 3.0);
            assert_near(
                queue.download(&y)?.await?.iter().copied(),
                a.times(&xs[0]).into_iter().zip(&old_y).map(scaled),
            );
            let both = queue.download(&both)?.await?;
            for (index, x) in xs.iter().enumerate() {
                assert_near(both[index..].iter().step_by(2).copied(), a.times(x).into_iter());
            }
            assert!(matrix.to_rows().await?.values == *queue.download(&values)?.await?);
            assert!(matrix.format() == Format::Mixed || !sorts(comm.device()));
            Ok(())
        };
        InProcess::new().run(vec![device], job).map(drop)
    });
}

/// The format that a device chooses, once its product has been checked.
fn format_on(device: &Device, a: &Triplets) -> Format {
    let x = single(&mut Random::new(1), COLUMNS);
    let job = async |comm: Communicator| -> Result<Format> {
        let queue = comm.device().queue()?;
        let mut matrix = distribute(&comm, a).await?;
        let mut y = queue.upload_new(vec![f32::NAN; a.shape.0])?;
        matrix.apply(&queue, &queue.upload_new(part_of(&x, matrix.column_partition(), 0))?, &mut y)?;
        assert_near(queue.download(&y)?.await?.iter().copied(), a.times(&x).into_iter());
        Ok(matrix.format())
    };
    within_deadline(|| InProcess::new().run(vec![device.clone()], job)).unwrap()[0]
}

#[test]
fn mostly_empty_rows_are_sorted_too_but_not_under_a_budget() -> Result<()> {
    let device = interpreted(1)?;
    let a = scattered(&device, |row| if row < 5000 { 6 } else { 0 }, |_| false);
    assert_eq!(format_on(&device, &a), Format::ColumnSorted);

    device.set_budget(Space::Device, Some(1 << 30));

    assert_eq!(format_on(&device, &a), Format::Sliced);
    Ok(())
}

#[test]
fn rows_whose_own_columns_are_close_together_are_not_sorted() -> Result<()> {
    let device = interpreted(1)?;
    let a = scattered(&device, |row| if row < 700 { 40 } else { 0 }, |_| true);

    assert_eq!(format_on(&device, &a), Format::Sliced);
    Ok(())
}

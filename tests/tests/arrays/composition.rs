//! Arrays with the program's own kernels, the solvers, k-means and sampled batches.

use futures::TryStreamExt;
use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline::lang::*;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, Devices, Function, s};
use wakeline_kmeans::{KMeans, Points};
use wakeline_sampling::{Edges, FeatureStore, Graph, Loader, Nodes, Options, Seeds};
use wakeline_spmv::{AutoOptions, AutoSolver, CsrRows, DistributedMatrix, Partition};
use wakeline_tests::{on_every_backend, on_every_device, on_ranks};

use crate::{UNEVEN, WITH_AN_EMPTY_RANK, everywhere, refusal};

#[derive(Clone, Copy, Value)]
struct Steps(i32);

#[helper]
impl Function<i32, 2> for Steps {
    fn call(self, arguments: [i32; 2]) -> i32 {
        let [mut value, factor] = arguments;
        for _ in 0..self.0 {
            value = if value % 2 == 0 { value / 2 } else { factor * value + 1 };
        }
        value
    }
}

#[kernel]
fn add_shard(_: Item, shard: i32, #[each] x: &mut i32) {
    *x += 1000 * shard;
}

fn over_ranks(ranks: usize, test: impl AsyncFn(&Communicator, &Devices) -> Result<()> + Sync) {
    on_every_backend(|backend| {
        on_ranks(backend, ranks, async |comm| test(&comm, &Devices::of_ranks(&comm).await?).await).map(drop)
    });
}

/// Its diagonal is 4, with −1 below it and −2 above.
async fn tridiagonal(comm: &Communicator, rows: u64) -> Result<DistributedMatrix<f64>> {
    let partition = Partition::even(rows, comm.size())?;
    let mut own = CsrRows { offsets: vec![0], columns: Vec::new(), values: Vec::new() };
    for row in partition.indices(comm.rank()) {
        for (column, value) in [(row.wrapping_sub(1), -1.0), (row, 4.0), (row + 1, -2.0)]
            .into_iter()
            .filter(|entry| entry.0 < rows)
        {
            own.columns.push(column);
            own.values.push(value);
        }
        own.offsets.push(own.values.len());
    }
    DistributedMatrix::from_rows(comm, partition.clone(), partition, own).await
}

#[test]
fn a_helper_is_a_function_in_an_expression() {
    everywhere(&[UNEVEN, WITH_AN_EMPTY_RANK.within(32 << 10)], async |devices| {
        let x = Array::from_fn(devices, &[3000, 2], |at| at as i32).await?;
        let factors = Array::from_vec(devices, &[2], vec![3u8, 5]).await?;
        let found = (apply(Steps(3), [&x + 1, factors.into()]) * 2).eval().await?;
        let expected = (0..6000).map(|at| 2 * Steps(3).call([at + 1, 3 + 2 * (at % 2)]));
        assert!(found.to_vec::<i32>().await?.into_iter().eq(expected));
        Ok(())
    });
}

#[derive(Clone, Copy, Value)]
struct Quotient;

#[helper]
impl Function<i32, 2> for Quotient {
    fn call(self, arguments: [i32; 2]) -> i32 {
        arguments[0] / arguments[1]
    }
}

#[test]
fn a_helpers_failure_spoils_its_own_result_and_no_later_one() {
    crate::on_the_cpu(&[crate::ONE], async |devices| {
        let quotients = apply(Quotient, [arange(devices, 0, 4, 1), 0.into()]).eval().await;
        assert!(refusal(async { quotients?.to_vec::<i32>().await }.await).contains("divides by zero"));
        let large = Array::from_fn(devices, &[1 << 24], |at| at as u8).await?;
        assert_eq!(large.slice(s![-1]).eval().await?.to_vec::<u8>().await?, [255]);
        assert!(refusal(devices.finish().await).contains("divides by zero"));
        Ok(())
    });
}

#[test]
fn a_kernel_writes_each_shard_and_leaves_clones_alone() {
    everywhere(&[UNEVEN], async |devices| {
        let mut x = Array::from_fn(devices, &[5], |at| at as i32).await?;
        let clone = x.clone();
        for (shard, view) in (0..).zip(x.views_mut::<i32>().await?) {
            let device = view.device();
            add_shard::load(device).await?.launch(&device.queue()?, shard + 1, view)?;
        }
        assert_eq!(x.to_vec::<i32>().await?, [1000, 2001, 2002, 2003, 2004]);
        assert_eq!(clone.to_vec::<i32>().await?, [0, 1, 2, 3, 4]);
        assert_eq!(
            (roll(&x, 1, 0) - roll(&clone, 1, 0)).eval().await?.to_vec::<i32>().await?,
            [2000, 1000, 2000, 2000, 2000]
        );
        let rows = ones(devices, &[2, 5], wakeline_arrays::DType::I32).eval().await?;
        assert_eq!(sum(&rows * &x - &rows * &clone).eval().await?.to_vec::<i64>().await?, [18_000]);
        Ok(())
    });
}

#[test]
fn buffers_are_lent_and_given_back_where_they_lie() {
    on_every_device(async |device| {
        let queue = device.queue()?;
        let devices = Devices::new([device.clone()])?;
        let buffer = queue.upload_new(vec![1, 2, 3, 4])?;
        let place = |raw: wakeline::RawBuffer| (raw.address, raw.offset);
        let original = place(buffer.raw());
        let mut x = Array::from_buffers(&devices, &[2], vec![buffer]).await?;
        x.update(s![1], |old| old * 10).await?;
        let buffer = x.into_buffers::<i32>().await?.remove(0);
        assert_eq!(place(buffer.raw()), original);

        let mut x = Array::from_buffers(&devices, &[], vec![buffer]).await?;
        let shared = x.share::<i32>().await?.remove(0);
        assert_eq!(
            [place(shared.raw()), place(x.share::<i32>().await?[0].raw()), place(x.views::<i32>()?[0].raw())],
            [original; 3]
        );
        x.assign(s![0], 7).await?;
        assert_eq!(*queue.download(&*shared)?.await?, [1, 2, 30, 40]);
        assert_eq!(*queue.download(&x.clone().into_buffers::<i32>().await?[0])?.await?, [7, 2, 30, 40]);
        assert_eq!(x.to_vec::<i32>().await?, [7, 2, 30, 40]);
        Ok(())
    });
}

#[test]
fn each_rank_gives_and_reads_only_its_own_rows() {
    over_ranks(3, async |comm, devices| {
        let own: &[u16] = [&[1, 2][..], &[], &[3, 4, 5, 6]][comm.rank()];
        let x = Array::from_own_rows(devices, &[2], own).await?;
        assert_eq!((x.shard_rows(), x.own_rows::<u16>().await?), (vec![0..1, 1..1, 1..3], own.to_vec()));
        assert_eq!(devices.traffic().between_shards, 0);
        assert_eq!(x.to_vec::<u16>().await?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(
            refusal(Array::from_own_rows(devices, &[4], own).await),
            "2 values are not whole rows of shape (4,)"
        );
        Ok(())
    });
}

#[test]
fn a_sparse_matrix_multiplies_arrays_and_a_solver_takes_them_as_they_lie() {
    over_ranks(2, async |comm, devices| {
        let mut a = tridiagonal(comm, 10).await?;
        let columns = Array::from_fn(devices, &[10, 3], |at| (at * at % 11) as f64).await?;
        let padded = pad(&columns, &[[1, 1], [0, 0]], Pad::Constant(0.into()));
        let by_slices = 4 * &columns - padded.slice(s![..-2]) - 2 * padded.slice(s![2..]);
        let product = sparse_matmul(&mut a, &columns).await?;
        assert_eq!(product.to_vec::<f64>().await?, by_slices.eval().await?.to_vec::<f64>().await?);
        assert!(
            refusal(sparse_matmul(&mut a, columns.slice(s![1..])).await)
                .starts_with("the shapes (10, 10) and (9, 3) do not match")
        );

        let b = sparse_matmul(&mut a, columns.slice(s![.., 1])).await?;
        let mut x = (&b * 0).eval().await?;
        let queue = comm.device().queue()?;
        let mut solver = AutoSolver::new(&mut a, AutoOptions::default()).await?;
        solver
            .solve(&queue, &mut a, b.views::<f64>()?[0], x.views_mut::<f64>().await?.remove(0))
            .await?
            .check()?;
        assert!(norm(x - columns.slice(s![.., 1])).eval().await?.to_vec::<f64>().await?[0] < 1e-6);
        Ok(())
    });
}

#[test]
fn k_means_fits_the_shards_where_they_lie() {
    over_ranks(2, async |comm, devices| {
        let raw = Array::from_fn(devices, &[40, 2], |at| (at / 2 % 2 * 100 + at % 2) as f32).await?;
        let mut centred = (&raw - mean_along(&raw, &[0])).eval().await?;
        let points = Points::from_buffer(centred.share::<f32>().await?.remove(0), 2).await?;
        let mut labels = comm.device().alloc(20)?;
        KMeans::new(2).labels_into(&mut labels).fit(comm, &points).await?;
        let labels = Array::from_buffers(devices, &[], vec![labels]).await?;
        assert_eq!(all(not_equal(diff(labels, 1, 0), 0)).eval().await?.to_vec::<u8>().await?, [1]);
        Ok(())
    });
}

#[test]
fn an_array_borrows_the_features_of_a_batch() {
    over_ranks(1, async |comm, devices| {
        let graph = Graph::new(comm, vec![Nodes::Count(4)], vec![Edges::new(vec![3, 0], vec![0, 2])]).await?;
        let store = FeatureStore::new(comm, (0..8).map(|at| at as f32).collect::<Vec<_>>(), 2, None).await?;
        let mut loader =
            Loader::new(&graph, Seeds::nodes(0, vec![0, 2]), Options::new([2]).batch_size(1)).await?;
        let feature = loader.node_features(0, &store)?;
        let mut epoch = loader.epoch(0)?;
        for expected in [[6.0, 8.0], [4.0, 6.0]] {
            let batch = epoch.try_next().await?.unwrap();
            let rows = Array::from_shared(devices, &[2], vec![batch.shared_feature(feature)?]).await?;
            assert_eq!(rows.views::<f32>()?[0].raw().offset, batch.feature(feature)?.raw().offset);
            drop(batch);
            assert_eq!(sum_along(rows, &[0]).eval().await?.to_vec::<f32>().await?, expected);
        }
        assert_eq!(devices.traffic().uploaded, 0);
        Ok(())
    });
}

#[cfg(feature = "conversions")]
#[test]
fn ndarray_and_sprs_convert_both_ways() {
    over_ranks(2, async |comm, devices| {
        let dense =
            ndarray::Array2::from_shape_fn((3, 5), |(row, column)| ((row * 7 + column * column) % 4) as f64);
        let x = Array::from_ndarray(devices, dense.t()).await?;
        assert_eq!(x.to_ndarray::<f64>().await?, dense.t().into_dyn());

        let mut entries = sprs::TriMat::new((3, 5));
        for ((row, column), &value) in dense.indexed_iter().filter(|(_, value)| **value != 0.0) {
            entries.add_triplet(row, column, value);
        }
        let mut a = DistributedMatrix::from_sprs(comm, entries.to_csc::<usize>().view()).await?;
        assert_eq!(
            sparse_matmul(&mut a, &x).await?.to_ndarray::<f64>().await?,
            dense.dot(&dense.t()).into_dyn()
        );
        let own = a.row_partition().ranges().nth(comm.rank()).unwrap().0;
        assert_eq!(
            a.to_sprs().await?.to_dense(),
            dense.slice(ndarray::s![own.start as usize..own.end as usize, ..])
        );
        Ok(())
    });
}

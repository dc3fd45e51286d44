//! What `f32` must not lose: the end of a long sum, and values outside its range.

use wakeline::comm::Communicator;
use wakeline_spmv::{
    Assembly, CsrRows, DistributedMatrix, Distribution, MatrixSource, Partition, load_vector,
};
use wakeline_tests::{on_every_backend, on_ranks, refusal, within_deadline};

#[test]
fn a_long_row_and_many_repeats_are_summed_to_full_precision() {
    let job = async |comm: Communicator| {
        // One work-item sums the repeats, and lavapipe limits its loops.
        let len: usize = if comm.device().info().name.contains("llvmpipe") { 1 << 14 } else { 1 << 19 };
        // Once a chain of additions has reached the first term, it drops each of the others, and each tile's sum of them too.
        let values: Vec<f32> =
            (0..len).map(|at| if at == 0 { 1e10 } else { 1.0 + (at % 3) as f32 / 4.0 }).collect();
        let wanted: f64 = values.iter().map(|&value| f64::from(value)).sum();
        let queue = comm.device().queue()?;
        let product = async |a: &mut DistributedMatrix<f32>| {
            let mut y = comm.device().alloc(1)?;
            a.apply(&queue, &queue.upload_new(vec![1.0; a.local_columns()])?, &mut y)?;
            queue.download(&y)?.await.map(|y| f64::from(y[0]))
        };
        let one_row = async |columns: Vec<u64>| {
            let width = Partition::even(columns[len - 1] + 1, 1)?;
            let own = CsrRows { offsets: vec![0, len], columns, values: values.clone() };
            DistributedMatrix::from_rows(&comm, Partition::even(1, 1)?, width, own).await
        };

        let long = product(&mut one_row((0..len as u64).collect()).await?).await?;
        let mut single = one_row(vec![0; len]).await?;
        let repeated = product(&mut single).await?;
        let mut assembly = Assembly::new(&single, &vec![(0, 0); len]).await?;
        assembly.apply(&queue, &queue.upload_new(values.clone())?, &mut single)?;
        let assembled = product(&mut single).await?;

        for found in [long, repeated, assembled] {
            assert!((found / wanted - 1.0).abs() < 1e-6, "{:?}, not {wanted}", [long, repeated, assembled]);
        }
        Ok(())
    };
    on_every_backend(
        |backend| if backend.backend() == "sim" { Ok(()) } else { on_ranks(backend, 1, job).map(drop) },
    );
}

#[test]
fn values_outside_the_range_are_refused_with_their_place() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    for (value, fits) in
        [("1e39", false), ("-1e-50", false), ("3e-42", false), ("-3e38", true), ("2e-38", true)]
    {
        let header = "%%MatrixMarket matrix coordinate real general\n3 3 2\n";
        let matrix = MatrixSource::File(write("a.mtx", format!("{header}1 1 0\n3 2 {value}\n")));
        let vector = write("b.txt", format!("0.5\n0\n{value}\n"));
        let job = async |comm: Communicator| {
            let rows = Partition::even(3, 2)?;
            DistributedMatrix::<f64>::load(&comm, &matrix, Distribution::Even).await?;
            load_vector::<f64>(&comm, &vector, &rows).await?;
            let a = DistributedMatrix::<f32>::load(&comm, &matrix, Distribution::Even).await;
            let b = load_vector::<f32>(&comm, &vector, &rows).await;
            if fits {
                return a.and(b).map(drop);
            }
            let cause = "counted from 0, is outside the range of f32: use f64 (--dtype f64)";
            assert!(
                refusal(a).ends_with(&format!("a.mtx: the value {value} in row 2 and column 1, {cause}"))
            );
            assert!(refusal(b).ends_with(&format!("b.txt: the value {value} in row 2, {cause}")));
            Ok(())
        };
        within_deadline(|| on_ranks(&wakeline::Selection::new("reference")?, 2, job)).unwrap();
    }
}

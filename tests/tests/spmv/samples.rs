//! Matrices from files.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};
use wakeline::comm::{Communicator, InProcess};
use wakeline::{Result, Selection};
use wakeline_spmv::{DistributedMatrix, Distribution, MatrixSource, Partition, summarize};
use wakeline_tests::{on_every_backend, on_ranks, samples};

/// Loads a file, multiplies it by x = 1 + (i mod 7)/7, and returns this rank's rows of y with a report.
async fn multiply(comm: &Communicator, path: &Path, distribution: Distribution) -> Result<(Vec<f64>, Value)> {
    let mut matrix = DistributedMatrix::load(comm, &MatrixSource::File(path.into()), distribution).await?;
    let x: Vec<_> =
        matrix.column_partition().indices(comm.rank()).map(|i| 1.0 + (i % 7) as f64 / 7.0).collect();
    let (queue, mut y) = (comm.device().queue()?, comm.device().alloc(matrix.local_rows())?);
    matrix.apply(&queue, &queue.upload_new(x)?, &mut y)?;
    let (summary, rows, cols) =
        (summarize(comm, &y).await?, matrix.row_partition().len(), matrix.column_partition().len());
    let report = json!({ "rows": rows, "cols": cols, "nnz": matrix.nnz(), "y_norm2": summary.norm2, "y_sum": summary.sum });
    Ok((queue.download(&y)?.await?.to_vec(), report))
}

fn multiply_text(
    backend: &Selection,
    ranks: usize,
    text: &str,
    distribution: &Distribution,
) -> Result<Vec<Vec<f64>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    on_ranks(backend, ranks, async |comm| Ok(multiply(&comm, file.path(), distribution.clone()).await?.0))
}

#[test]
fn every_sample_gives_its_values_or_its_error_on_1_2_3_and_7_ranks() {
    let samples = samples();
    for ranks in [1, 2, 3, 7] {
        on_every_backend(|backend| {
            let devices = (0..ranks).map(|rank| backend.open(rank)).collect::<Result<Vec<_>>>()?;
            for sample in &samples {
                let job = async |comm| multiply(&comm, &sample.path, Distribution::Balanced).await;
                match InProcess::new().run(devices.clone(), job) {
                    Ok(all) if !sample.is_invalid() => {
                        all.iter().for_each(|rank| sample.assert_matches(&rank.1, 1e-13))
                    }
                    Err(error) if sample.is_invalid() => {
                        assert!(
                            error.to_string().starts_with(&format!("{}: line ", sample.path.display())),
                            "{error}"
                        );
                    }
                    other => panic!("{} gave {other:?}", sample.path.display()),
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_skew_symmetric_file_with_one_entry() {
    let text = "%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 1\n2 1 7\n";
    on_every_backend(|backend| {
        assert_eq!(multiply_text(backend, 2, text, &Distribution::Even)?, [[-8.0], [7.0]]);
        Ok(())
    });
}

#[test]
fn values_without_a_leading_digit_or_with_a_fortran_exponent() {
    let text = "%%MatrixMarket matrix coordinate real general\n2 1 2\n1 1 -.25\n2 1 2.5D-02\n";
    on_every_backend(|backend| {
        assert_eq!(multiply_text(backend, 1, text, &Distribution::Even)?, [[-0.25, 0.025]]);
        Ok(())
    });
}

#[test]
fn a_file_is_divided_as_asked() {
    // Row 1 has three entries, as many as the other rows together.
    let text = "%%MatrixMarket matrix coordinate integer general\n4 1 6\n1 1 1\n1 1 2\n1 1 4\n2 1 8\n3 1 16\n4 1 32\n";
    on_every_backend(|backend| {
        let divided = |distribution| multiply_text(backend, 2, text, &distribution);
        let given =
            Distribution::Given(Partition::from_owners(&[1, 0, 1, 0], 2)?, Partition::from_owners(&[1], 2)?);
        assert_eq!(divided(Distribution::Even)?, [[7.0, 8.0], [16.0, 32.0]]);
        assert_eq!(divided(Distribution::Balanced)?, [&[7.0][..], &[8.0, 16.0, 32.0]]);
        assert_eq!(divided(given)?, [[8.0, 32.0], [7.0, 16.0]]);
        Ok(())
    });
}

#[test]
fn a_file_that_takes_several_rounds_to_shuffle_arrives_whole() -> Result<()> {
    let mut text = String::from("%%MatrixMarket matrix coordinate integer general\n1000 1 700000\n");
    let mut expected = vec![0.0; 1000];
    for entry in 0..700_000 {
        writeln!(text, "{} 1 {entry}", entry * 7 % 1000 + 1).unwrap();
        expected[entry * 7 % 1000] += entry as f64;
    }
    let backend = Selection::new("reference")?;

    let y = wakeline_tests::within_deadline(|| multiply_text(&backend, 2, &text, &Distribution::Balanced))?;

    assert_eq!(y.concat(), expected);
    Ok(())
}

#[test]
fn every_rank_count_reports_the_first_bad_line() {
    let entry = |row| if row % 5 == 0 { "1 1 oops\n".into() } else { format!("{row} 1 1\n") };
    let text = format!(
        "%%MatrixMarket matrix coordinate real general\n20 1 20\n{}",
        (1..=20).map(entry).collect::<String>()
    );
    on_every_backend(|backend| {
        for ranks in [1, 2, 7] {
            let error = multiply_text(backend, ranks, &text, &Distribution::Even).unwrap_err().to_string();
            assert!(error.contains(": line 7: "), "{error}");
        }
        Ok(())
    });
}

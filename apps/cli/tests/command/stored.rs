//! Files that the command of release 0.1.0 wrote. `tests/released/stored/README.md` says how.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use wakeline_tests::backends;

use crate::{folder_with, report, values, wakeline};

fn stored_files() -> TempDir {
    let folder = folder_with(&[]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released/stored");
    for file in fs::read_dir(stored).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

#[test]
fn its_centroids_resume_a_fit_to_the_end_that_it_reached() {
    for backend in backends().iter().map(|backend| backend.backend()) {
        let folder = stored_files();
        let files = "--init centroids_after_2.npy --centroids resumed.npy --labels relabelled.npy";

        let run = wakeline(
            folder.path(),
            &format!("kmeans points.npy -k 7 --tol 0 {files} --json --backend {backend}"),
        );

        let read = |name| values(folder.path(), name);
        assert_eq!(report(&run)["iterations"], 14 - 2);
        assert_eq!(read("relabelled.npy"), read("labels.npy"));
        let ends = [read("resumed.npy"), read("centroids.npy")];
        assert!(ends[0].iter().zip(&ends[1]).all(|(new, old)| (new - old).abs() < 1e-6), "{ends:?}");
    }
}

#[test]
fn its_solution_is_a_guess_that_needs_no_iteration() {
    let folder = stored_files();

    let run =
        wakeline(folder.path(), "solve stencil7:5 --guess x.npy --method cg --json --backend reference");

    assert_eq!(report(&run)["iterations"], 0);
}

#[test]
fn the_same_command_writes_its_batch_again() {
    let folder = stored_files();

    report(&wakeline(folder.path(), "sample rmat:6 --fanout 3,2 --output again --json --backend reference"));

    let read = |name| fs::read(folder.path().join(name)).unwrap();
    assert!(read("again/batch-000000.npz") == read("batch-000000.npz"));
}

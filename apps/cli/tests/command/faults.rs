//! Every command, when device memory or the kernel cache gets in its way.

use std::fs;
use std::path::Path;
use std::process::Command;

use wakeline_tests::{backends, run_to_end};

use crate::{WAKELINE, folder_with, message, report, wakeline};

const MATRIX: &str = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 2\n2 1 1\n2 2 3\n";
/// Each reads `a.mtx`, and ends with the flag for its output.
pub(crate) const COMMANDS: [&str; 7] = [
    "spmv a.mtx --output",
    "solve a.mtx --method gmres --precond jacobi --output",
    "kmeans a.mtx -k 2 --labels",
    "sample a.mtx --fanout 1 --output",
    "eval a@a a=a.mtx --output",
    "lstsq a.mtx b.txt --output",
    "allreduce --max-bytes 24KiB --trace",
];

pub(crate) fn folder() -> tempfile::TempDir {
    folder_with(&[("a.mtx", MATRIX), ("b.txt", "1\n2\n")])
}

/// Hidden ones too, in any folder below.
pub(crate) fn count_files(folder: &Path) -> usize {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| if path.is_dir() { count_files(&path) } else { 1 })
        .sum()
}

#[test]
fn too_little_device_memory_is_one_message() {
    for arguments in [COMMANDS[2], COMMANDS[4], COMMANDS[5]] {
        let folder = folder();
        let run = wakeline(
            folder.path(),
            &format!("{arguments} out --backend reference --ranks 2 --device-memory 64"),
        );
        assert!(message(&run, 1).contains("budget of 64") && count_files(folder.path()) == 2, "{run:#?}");
    }
}

#[test]
fn eight_processes_share_a_kernel_cache_that_is_empty_or_corrupt() {
    for backend in
        backends().iter().map(|backend| backend.backend()).filter(|name| ["cuda", "opencl"].contains(name))
    {
        let (folder, cache) = (folder(), tempfile::tempdir().unwrap());
        for round in 0..2 {
            let run = |number: usize| {
                let mut command = Command::new(WAKELINE);
                command.current_dir(&folder).env("WAKELINE_CACHE_DIR", cache.path());
                report(&run_to_end(command.args([
                    "eval",
                    "a+1",
                    "a=a.mtx",
                    "--json",
                    "--backend",
                    backend,
                    "--output",
                    &format!("{number}.npy"),
                ])));
                assert_eq!(
                    wakeline_formats::read_dense(folder.path().join(format!("{number}.npy")))
                        .unwrap()
                        .values(),
                    [3.0, 1.0, 2.0, 4.0]
                );
            };
            std::thread::scope(|scope| {
                (0..8).for_each(|number| _ = scope.spawn(move || run(8 * round + number)))
            });
            let entries: Vec<_> =
                fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
            assert_eq!(entries.len(), 1, "{entries:?}");
            let bytes = fs::read(&entries[0]).unwrap();
            fs::write(&entries[0], &bytes[..bytes.len() / 2]).unwrap();
        }
    }
}

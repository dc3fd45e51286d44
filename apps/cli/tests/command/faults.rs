//! Every command, when the machine or the user gets in its way.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use wakeline_tests::{backends, eventually, run_to_end, within_deadline};

use crate::{WAKELINE, folder_with, message, report, wakeline};

const MATRIX: &str = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 2\n2 1 1\n2 2 3\n";
/// Each reads `a.mtx`, and ends with the flag for its output.
const COMMANDS: [&str; 7] = [
    "spmv a.mtx --output",
    "solve a.mtx --method gmres --output",
    "kmeans a.mtx -k 2 --labels",
    "sample a.mtx --fanout 1 --output",
    "eval a@a a=a.mtx --output",
    "lstsq a.mtx b.txt --output",
    "allreduce --max-bytes 24KiB --trace",
];

fn folder() -> tempfile::TempDir {
    folder_with(&[("a.mtx", MATRIX), ("b.txt", "1\n2\n")])
}

fn on_the_cpu(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(WAKELINE);
    command.current_dir(folder).args(arguments.split(' ')).args(["--backend", "reference"]);
    command
}

/// Hidden ones too, in any folder below.
fn count_files(folder: &Path) -> usize {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| if path.is_dir() { count_files(&path) } else { 1 })
        .sum()
}

#[test]
fn a_full_disk_is_one_message_and_leaves_no_partial_file() {
    for arguments in COMMANDS {
        // With the signal ignored, a write past this limit fails as one to a full disk does.
        let (folder, script) =
            (folder(), "trap '' XFSZ; ulimit -f 0; exec \"$@\" out --backend reference --ranks 2 2>&1");
        let mut command = Command::new("sh");
        command.current_dir(&folder).args(["-c", script, "sh", WAKELINE]).args(arguments.split(' '));
        let run = within_deadline(|| command.output()).unwrap();
        let text = String::from_utf8_lossy(&run.stdout);
        assert!(
            run.status.code() == Some(1) && text.lines().count() == 1 && text.contains("File too large"),
            "{arguments}: {run:?}"
        );
        assert_eq!(count_files(folder.path()), 2, "{arguments}");
    }
}

#[test]
fn a_closed_pipe_or_a_full_standard_output_is_one_message() {
    for arguments in COMMANDS {
        let (folder, (_, closed)) = (folder(), std::io::pipe().unwrap());
        for output in [Stdio::from(closed), File::create("/dev/full").unwrap().into()] {
            let run = within_deadline(|| {
                on_the_cpu(folder.path(), &format!("{arguments} out")).stdout(output).output()
            })
            .unwrap();
            let text = String::from_utf8_lossy(&run.stderr);
            assert!(
                run.status.code() == Some(1)
                    && text.lines().count() == 1
                    && text.starts_with("error: standard output:"),
                "{arguments}: {run:?}"
            );
        }
    }
}

/// Whether a process has a file open in this folder.
fn has_begun(process: u32, folder: &Path) -> bool {
    let open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|path| path.starts_with(folder))
}

fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

/// A pipe with no writer stands for the matrix, and holds a command while its trace is open.
fn folder_with_a_pipe() -> tempfile::TempDir {
    let folder = folder_with(&[("b.txt", "1\n2\n")]);
    assert!(Command::new("mkfifo").arg(folder.path().join("a.mtx")).status().unwrap().success());
    folder
}

/// Those that such a pipe holds, and one that takes long.
fn held_commands() -> impl Iterator<Item = String> {
    let held = COMMANDS[..6].iter().map(|arguments| format!("{arguments} out"));
    held.chain(["allreduce --max-bytes 1GiB".into()])
}

#[test]
fn ctrl_c_or_a_kill_ends_it_at_once_and_leaves_no_file() {
    for (arguments, name) in held_commands().zip(["INT", "KILL"].into_iter().cycle()) {
        let folder = folder_with_a_pipe();
        // A shell that runs the tests in the background makes its children ignore Ctrl-C.
        let mut command = Command::new("env");
        command.current_dir(&folder).args(["--default-signal=INT", WAKELINE]).args(arguments.split(' '));
        let mut child = command
            .args(["--backend", "reference", "--trace", "t.json"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        eventually("it has begun", || has_begun(child.id(), folder.path()));
        signal(name, child.id());
        assert_eq!(within_deadline(|| child.wait()).unwrap().code(), None, "{arguments}");
        assert_eq!(count_files(folder.path()), 2, "{arguments}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn a_killed_rank_ends_the_job_and_leaves_no_file() {
    // Each rank has a folder, and in the second the matrix is a pipe with no writer.
    let script =
        "cd $OMPI_COMM_WORLD_RANK; echo $$ > process; exec \"$@\" --trace t.json --mpi --backend reference";
    for arguments in held_commands() {
        let (Some(mut command), top) = (wakeline_tests::mpirun(2), folder_with(&[])) else { return };
        let ranks = ["0", "1"].map(|rank| top.path().join(rank));
        fs::rename(folder(), &ranks[0]).unwrap();
        fs::rename(folder_with_a_pipe(), &ranks[1]).unwrap();
        command.current_dir(&top).args(["sh", "-c", script, "sh", WAKELINE]).args(arguments.split(' '));
        let mut job = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let process = |rank: usize| fs::read_to_string(ranks[rank].join("process")).ok()?.trim().parse().ok();
        eventually("both ranks have begun", || {
            process(0).zip(process(1)).is_some_and(|(first, _)| has_begun(first, &ranks[0]))
        });
        signal("KILL", process(1).unwrap());
        assert_eq!(within_deadline(|| job.wait()).unwrap().code(), Some(128 + 9), "{arguments}");
        assert_eq!(count_files(top.path()), 6, "{arguments}");
    }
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

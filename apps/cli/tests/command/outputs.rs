//! No run destroys a file that it was not asked to replace by a finished result.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use wakeline_formats::{read_dense, write_npy};

use crate::{folder_with, message, report};

const MATRIX: &str =
    "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 4\n2 1 1\n2 2 3\n3 2 1\n3 3 2\n";
const RING: &str = "0 1\n1 2\n2 3\n3 4\n4 0\n";

fn wakeline(folder: &Path, arguments: &str) -> wakeline_tests::Finished {
    crate::wakeline(folder, &format!("{arguments} --backend reference"))
}

fn folder() -> tempfile::TempDir {
    let folder = folder_with(&[("a.mtx", MATRIX), ("g.txt", RING), ("none.txt", "")]);
    write_npy(folder.path().join("p.npy"), &[3], &[1.0, 2.0, 9.0]).unwrap();
    write_npy(folder.path().join("c.npy"), &[2], &[0.0, 7.0]).unwrap();
    folder
}

/// Every file and folder under it, with each file's content.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            all.extend(
                contents(&entry.path()).into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)),
            );
        }
        all.insert(name, fs::read(entry.path()).unwrap_or_default());
    }
    all
}

#[track_caller]
fn assert_refused_with_no_change(folder: &Path, arguments: &str, cause: &str) {
    let before = contents(folder);
    let run = wakeline(folder, arguments);
    assert!(message(&run, 1).contains(cause), "{arguments}: {run:?}");
    assert_eq!(contents(folder), before, "{arguments}");
}

#[test]
fn an_output_that_is_an_input_or_another_output_is_refused() {
    let folder = folder();
    fs::hard_link(folder.path().join("p.npy"), folder.path().join("hard.npy")).unwrap();
    for (arguments, cause) in [
        ("kmeans p.npy -k 2 --labels p.npy", "p.npy: --labels would replace the input p.npy"),
        ("kmeans p.npy -k 2 --centroids ./hard.npy", "would replace the input p.npy"),
        ("kmeans p.npy -k 2 --init c.npy --labels c.npy", "would replace the input c.npy"),
        (
            "kmeans p.npy -k 2 --centroids new.npy --labels ./new.npy",
            "would replace the output of --centroids",
        ),
        (
            "kmeans p.npy -k 2 --centroids c.npy --labels c.partial.npy",
            "would replace the unfinished centroids",
        ),
        ("spmv a.mtx --x p.npy --output p.npy", "would replace the input p.npy"),
        ("spmv a.mtx --trace a.mtx", "would replace the input a.mtx"),
        ("spmv a.mtx --trace out --output out", "would replace the output of --trace"),
        ("solve a.mtx --rhs p.npy --guess p.npy --output p.npy", "would replace the input p.npy"),
        ("eval a+1 a=p.npy --output p.npy", "would replace the input p.npy"),
        ("lstsq a.mtx p.npy --output p.npy", "would replace the input p.npy"),
        ("sample g.txt --fanout 1 --output g.txt", "would replace the input g.txt"),
    ] {
        assert_refused_with_no_change(folder.path(), arguments, cause);
    }
}

#[cfg(unix)]
#[test]
fn symbolic_links_hide_no_clash() {
    let folder = folder();
    std::os::unix::fs::symlink("p.npy", folder.path().join("soft.npy")).unwrap();
    std::os::unix::fs::symlink("new.npy", folder.path().join("dangling.npy")).unwrap();
    for arguments in
        ["kmeans p.npy -k 2 --labels soft.npy", "kmeans p.npy -k 2 --labels new.npy --centroids dangling.npy"]
    {
        assert_refused_with_no_change(folder.path(), arguments, "would replace");
    }
}

#[test]
fn a_bad_output_is_found_before_any_input_is_read() {
    let folder = folder();
    for command in ["spmv absent", "solve absent", "eval a a=absent", "lstsq absent absent"] {
        assert_refused_with_no_change(
            folder.path(),
            &format!("{command} --output y.csv"),
            "must not end in .csv",
        );
        assert_refused_with_no_change(
            folder.path(),
            &format!("{command} --output no/y.npy"),
            "no/y.npy: cannot write",
        );
    }
    assert_refused_with_no_change(folder.path(), "kmeans absent -k 2 --labels y.TXT", "must not end in .txt");
    assert_refused_with_no_change(folder.path(), "spmv absent --trace y.npy", "must not end in .npy");
    assert_refused_with_no_change(
        folder.path(),
        "sample absent --fanout 1 --output p.npy/out",
        "cannot write the folder",
    );
}

#[test]
fn a_run_can_resume_in_place() {
    let folder = folder();
    let values = |name| read_dense(folder.path().join(name)).unwrap().into_values();

    report(&wakeline(folder.path(), "kmeans p.npy -k 2 --init c.npy --centroids c.npy --json"));
    let unfinished =
        wakeline(folder.path(), "solve a.mtx --guess p.npy --output p.npy --precond none --max-iter 1");
    report(&wakeline(folder.path(), "solve a.mtx --guess p.npy --output p.npy --json"));

    assert!(unfinished.stderr.ends_with("the unfinished result is in p.npy\n"), "{unfinished:?}");
    assert_eq!(values("c.npy"), [1.5, 9.0]);
    assert!(values("p.npy").iter().all(|x| (x - 1.0).abs() < 1e-7));
    assert_eq!(contents(folder.path()).len(), 5);
}

#[test]
fn a_solve_that_fails_keeps_an_earlier_result_and_says_where_its_own_is() {
    let folder = folder();
    let earlier = fs::read(folder.path().join("c.npy")).unwrap();
    for (command, name) in
        [("solve a.mtx --precond none", "c.partial.npy"), ("lstsq a.mtx p.npy --ranks 2", "c.partial.2.npy")]
    {
        let run = wakeline(folder.path(), &format!("{command} --max-iter 1 --output c.npy"));

        assert!(run.status == Some(1) && run.stderr.ends_with(&format!("result is in {name}\n")), "{run:?}");
        assert_eq!(read_dense(folder.path().join(name)).unwrap().shape(), [3]);
        assert_eq!(fs::read(folder.path().join("c.npy")).unwrap(), earlier);
    }
}

#[test]
fn a_folder_of_batches_is_replaced_whole_and_other_files_stay() {
    let folder = folder();
    let sample =
        |flags: &str| report(&wakeline(folder.path(), &format!("sample g.txt --fanout 1 --json {flags}")));
    let names = || contents(&folder.path().join("out")).into_keys().collect::<Vec<_>>();

    sample("--batch-size 1 --output out --ranks 2");
    assert_refused_with_no_change(
        folder.path(),
        "sample g.txt --fanout 1 --seeds none.txt --output out",
        "no seeds",
    );
    assert_refused_with_no_change(folder.path(), "sample absent --fanout 1 --output fresh", "absent");
    sample("--batch-size 2 --output out/");
    assert_eq!(names(), ["batch-000000.npz", "batch-000001.npz", "batch-000002.npz"]);

    fs::write(folder.path().join("out/notes.txt"), "mine").unwrap();
    sample("--batch-size 5 --output out");
    assert_eq!(names(), ["batch-000000.npz", "notes.txt"]);
    sample("--batch-size 5 --output .");
    assert_eq!(contents(folder.path()).len(), 9);
}

#[test]
fn batches_that_cannot_all_be_put_in_place_leave_the_earlier_ones() {
    let folder = folder();
    report(&wakeline(folder.path(), "sample g.txt --fanout 1 --batch-size 5 --output out --json"));
    fs::create_dir_all(folder.path().join("out/batch-000001.npz/in the way")).unwrap();

    assert_refused_with_no_change(
        folder.path(),
        "sample g.txt --fanout 1 --batch-size 2 --output out",
        "out: ",
    );
}

#[cfg(unix)]
mod with_a_shell {
    use std::process::{Command, Stdio};

    use wakeline_tests::{eventually, run_to_end, within_deadline};

    use super::*;
    use crate::WAKELINE;

    /// Interrupts a command once `has_begun`, and returns its standard error.
    fn interrupt(folder: &Path, arguments: &str, has_begun: impl Fn() -> bool) -> String {
        let mut command = Command::new(WAKELINE);
        command.current_dir(folder).args(arguments.split(' ')).args(["--backend", "reference"]);
        let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("it has begun", has_begun);
        assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
        let output = within_deadline(|| child.wait_with_output()).unwrap();
        assert_eq!(output.status.code(), None);
        String::from_utf8(output.stderr).unwrap()
    }

    #[test]
    fn an_interrupted_fit_keeps_earlier_centroids_and_says_where_its_own_are() {
        let folder = folder();
        let earlier = fs::read(folder.path().join("c.npy")).unwrap();
        let partial = folder.path().join("c.partial.npy");

        let arguments = "kmeans blobs:20000x8 -k 50 --init random --restarts 10000 --centroids c.npy";
        let said = interrupt(folder.path(), arguments, || partial.exists());

        assert_eq!(said, "warning: interrupted: the unfinished centroids are in c.partial.npy\n");
        assert_eq!(read_dense(partial).unwrap().shape(), [50, 8]);
        assert_eq!(fs::read(folder.path().join("c.npy")).unwrap(), earlier);
    }

    #[test]
    fn an_interrupted_sampler_leaves_the_earlier_batches_and_nothing_else() {
        let folder = folder();
        report(&wakeline(folder.path(), "sample g.txt --fanout 1 --batch-size 2 --output out --json"));
        let before = contents(folder.path());
        let has_written = || {
            let mut entries = fs::read_dir(&folder).unwrap().flatten();
            entries.any(|entry| entry.path().join("batch-000300.npz").exists())
        };

        interrupt(folder.path(), "sample rmat:16 --fanout 2 --batch-size 1 --output out", has_written);

        assert_eq!(contents(folder.path()), before);
    }

    #[test]
    fn a_descriptor_gets_only_the_final_centroids() {
        let points: String = (0..100).map(|point| format!("{point}\n")).collect();
        let folder = folder_with(&[("p.txt", &points), ("i.txt", "0.0\n1.0\n")]);
        let script =
            "\"$0\" kmeans p.txt -k 2 --init i.txt --tol 0 --backend reference --centroids /dev/fd/3 3>c.npy";

        let run = run_to_end(Command::new("sh").current_dir(&folder).args(["-c", script, WAKELINE]));

        assert_eq!(run.status, Some(0), "{run:?}");
        assert_eq!(read_dense(folder.path().join("c.npy")).unwrap().values(), [24.5, 74.5]);
    }

    #[test]
    fn a_link_to_no_folder_is_refused_before_the_graph_is_read() {
        let folder = folder();
        std::os::unix::fs::symlink("nowhere", folder.path().join("out")).unwrap();

        assert_refused_with_no_change(
            folder.path(),
            "sample absent --fanout 1 --output out",
            "a link to nothing",
        );
    }

    #[test]
    fn a_trace_on_the_standard_output_is_added_to_its_log() {
        let folder = folder_with(&[("log", "earlier\n")]);
        let run = |flags: &str| {
            let script = format!("\"$0\" spmv stencil7:2 --backend reference {flags} >> log");
            run_to_end(Command::new("sh").current_dir(&folder).args(["-c", &script, WAKELINE]))
        };

        assert_eq!(run("--trace /dev/stdout").status, Some(0));
        assert!(run("--trace log").stderr.contains("would replace the standard output"));

        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(
            log.starts_with("earlier\n") && log.contains("traceEvents") && log.ends_with("GFLOP/s\n"),
            "{log}"
        );
    }
}

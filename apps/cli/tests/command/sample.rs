//! `wakeline sample`.

use std::fs;
use std::path::Path;

use serde_json::json;
use wakeline_tests::{backends, files_of};

use crate::{folder_with, message, report, wakeline};

const GRAPH: &str = "src,dst,weight\n7,100,1\n30,100,0\n100,7,2\n5,30,1\n30,100,3\n";

/// The header and the 8-byte values of an array in a stored zip.
fn array(file: &Path, name: &str) -> (String, Vec<[u8; 8]>) {
    let bytes = fs::read(file).unwrap();
    let find = |from: usize, text: &[u8]| {
        from + bytes[from..].windows(text.len()).position(|window| window == text).unwrap()
    };
    // Its name follows the entry's lengths, of which the last byte is zero.
    let start = find(find(0, format!("\0{name}.npy").as_bytes()), b"{'descr'");
    let end = find(start, b"\n") + 1;
    let header = String::from_utf8_lossy(&bytes[start..end]).into_owned();
    let sides = header
        .split(['(', ')'])
        .nth(1)
        .unwrap()
        .split(',')
        .filter_map(|side| side.trim().parse::<usize>().ok());
    (header.clone(), bytes[end..].as_chunks().0[..sides.product()].to_vec())
}

fn integers(file: &Path, name: &str) -> Vec<i64> {
    let (header, values) = array(file, name);
    assert!(header.contains("'<i8'"), "{header}");
    values.into_iter().map(i64::from_le_bytes).collect()
}

#[test]
fn a_batch_has_the_files_ids_and_lines_and_the_features_in_order_of_id() {
    let folder = folder_with(&[
        ("g.csv", GRAPH),
        ("seeds.txt", "100\n5\n7\n"),
        ("x.csv", "0.5,5\n0.7,7\n3,30\n10,100\n"),
    ]);
    let (out, flags) = (
        folder.path().join("out"),
        "sample g.csv --fanout -1,-1 --seeds seeds.txt --features x.csv --output out --json",
    );
    for (backend, ranks) in
        backends().iter().flat_map(|backend| [(backend.backend(), 1), (backend.backend(), 3)])
    {
        let found = report(&wakeline(
            folder.path(),
            &format!("{flags} --batch-size 2 --backend {backend} --ranks {ranks}"),
        ));

        let keys = ["nodes", "edges", "batches", "sampled_edges"].map(|key| found[key].clone());
        assert_eq!(keys, [4, 5, 2, 9].map(|count| json!(count)));
        let first = out.join("batch-000000.npz");
        assert_eq!(integers(&first, "n_id"), [100, 5, 7, 30]);
        assert_eq!(integers(&first, "edge_index"), [2, 3, 3, 0, 1, 0, 0, 0, 2, 3]);
        assert_eq!(integers(&first, "e_id"), [0, 1, 4, 2, 3]);
        assert_eq!(
            ["input_id", "seed_index"].map(|name| integers(&out.join("batch-000001.npz"), name)),
            [[2], [0]]
        );
        assert_eq!(
            (integers(&first, "num_sampled_nodes"), integers(&first, "num_sampled_edges")),
            (vec![2, 2, 0], vec![3, 2])
        );
        let (header, x) = array(&first, "x");
        assert!(header.contains("'<f8'") && header.contains("(4, 2)"), "{header}");
        assert_eq!(
            x.into_iter().map(f64::from_le_bytes).collect::<Vec<_>>(),
            [10.0, 100.0, 0.5, 5.0, 0.7, 7.0, 3.0, 30.0]
        );
    }

    fs::write(out.join("batch-1.npz"), "not ours").unwrap();
    report(&wakeline(folder.path(), &format!("{flags} --backend reference")));
    assert_eq!(
        ["batch-000000.npz", "batch-000001.npz", "batch-1.npz"].map(|name| out.join(name).exists()),
        [true, false, true]
    );
}

#[test]
fn the_files_are_the_same_bytes_on_any_ranks_and_backend_and_change_with_the_seed() {
    let folder = folder_with(&[]);
    let run = |flags: &str| {
        report(&wakeline(
            folder.path(),
            &format!(
                "sample rmat:7 --fanout 3,2 --batch-size 50 --shuffle --weighted --output out --json {flags}"
            ),
        ));
        [0, 1, 2].map(|number| fs::read(folder.path().join(format!("out/batch-00000{number}.npz"))).unwrap())
    };
    let expected = run("--backend reference");
    assert!(
        backends()
            .iter()
            .all(|backend| run(&format!("--backend {} --ranks 2", backend.backend())) == expected)
    );
    assert!(run("--backend reference --seed 1") != expected);
}

#[test]
fn every_sample_has_its_nodes_and_edges() {
    for (path, expected) in files_of("graphs") {
        let found = report(&wakeline(
            Path::new("."),
            &format!("sample {} --fanout -1 --json --backend reference --ranks 2", path.display()),
        ));
        let edges =
            &expected[if path.extension().unwrap() == "mtx" { "directed_edges" } else { "edge_lines" }];
        assert_eq!(
            [&found["nodes"], &found["edges"], &found["sampled_edges"]],
            [&expected["nodes"], edges, edges],
            "{}",
            path.display()
        );
    }
}

#[test]
fn bad_input_gets_one_message_and_writes_nothing() {
    let folder = folder_with(&[
        ("g.csv", GRAPH),
        ("bad.csv", "src,dst\n1,2\n3,x\n"),
        ("seeds.txt", "100\n6\n"),
        ("x.csv", "1\n2\n"),
    ]);
    let cases = [
        ("bad.csv --fanout 2", 1, "bad.csv: line 3: "),
        (
            "g.csv --fanout 2 --seeds seeds.txt",
            1,
            "seeds.txt: row 1 of the seeds has the id 6, which no node",
        ),
        ("g.csv --fanout 2 --features x.csv", 1, "x.csv: the features have 2 rows, but there are 4 nodes"),
        ("g.csv --fanout 2 --features none.npy", 1, "none.npy: "),
        ("g.csv --fanout 2,-2", 2, "invalid value '-2'"),
        ("g.csv --fanout 2 --batch-size 0", 2, "invalid value '0'"),
        ("rmat:99 --fanout 2", 2, "invalid value 'rmat:99'"),
        (
            "rmat:31 --fanout 2",
            1,
            "on rank 0, `rmat:31` has 68719476736 edges, which are too many for 2 ranks",
        ),
    ];
    for (flags, status, start) in cases {
        let run =
            wakeline(folder.path(), &format!("sample {flags} --output out --backend reference --ranks 2"));
        assert!(message(&run, status).starts_with(start) && !folder.path().join("out").exists(), "{run:#?}");
    }
}

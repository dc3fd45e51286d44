//! `wakeline sample`.

use std::fs;
use std::path::{Path, PathBuf};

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
        ("links.txt", "7 100\n5 6\n"),
        ("five.txt", "0\n1\n1\n0\n1\n"),
        ("ids.txt", "0\n1\n5000\n0\n1\n"),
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
        ("g.csv --fanout 2 --labels x.csv", 1, "x.csv: the labels have 2 rows, but there are 4 nodes"),
        ("g.csv --fanout 2 --links links.txt", 1, "links.txt: row 1 of the seeds has the id 6"),
        ("g.csv --fanout 2 --edge-types x.csv", 1, "x.csv: it has 2 values, but there are 5 edges"),
        ("g.csv --fanout 2 --edge-types ids.txt", 1, "ids.txt: there is an edge type 5000"),
        (
            "g.csv --fanout 2 --edge-types five.txt --fanout-of 2=1",
            1,
            "five.txt: a flag names the edge type 2",
        ),
        (
            "g.csv --fanout 2 --times five.txt --seeds seeds.txt --seed-times five.txt",
            1,
            "five.txt: it has 5 values, but there are 2 seeds",
        ),
        (
            "g.csv --fanout 2 --edge-types five.txt --fanout-of 1=1,1",
            2,
            "--fanout-of must give type 1 as many",
        ),
        ("g.csv --fanout 2 --times five.txt --seed-times x.csv", 2, "the following required arguments"),
        ("g.csv --fanout 2 --negatives 1", 2, "the following required arguments"),
        (
            "g.csv --fanout 2 --seeds seeds.txt --links links.txt",
            2,
            "the argument '--seeds <FILE>' cannot be used",
        ),
        ("rmat:3 --fanout 2 --edge-types five.txt", 2, "--times and --edge-types apply only to a file"),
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

/// Runs `sample` on one rank and on three, and gives the first batch, which must be the same bytes.
fn first_batch(folder: &Path, flags: &str) -> PathBuf {
    let path = folder.join("out/batch-000000.npz");
    let [one, three] = [1, 3].map(|ranks| {
        report(&wakeline(
            folder,
            &format!("sample {flags} --output out --json --backend reference --ranks {ranks}"),
        ));
        fs::read(&path).unwrap()
    });
    assert!(one == three, "{flags}");
    path
}

#[test]
fn labels_are_integers_if_all_are_whole() {
    let folder = folder_with(&[
        ("g.csv", GRAPH),
        ("seeds.txt", "100\n5\n"),
        ("classes.csv", "id,class\n5,2\n7,-1\n30,0\n100,11\n"),
        ("scores.csv", "1,2\n3,4\n5,6.5\n7,8\n"),
    ]);
    let flags = "g.csv --fanout -1 --seeds seeds.txt --labels";

    let batch = first_batch(folder.path(), &format!("{flags} classes.csv"));
    assert_eq!(integers(&batch, "n_id"), [100, 5, 7, 30]);
    assert_eq!(integers(&batch, "y"), [11, 2, -1, 0]);
    assert!(array(&batch, "y").0.contains("(4,)"));

    let (header, y) = array(&first_batch(folder.path(), &format!("{flags} scores.csv")), "y");
    assert!(header.contains("'<f8'") && header.contains("(4, 2)"), "{header}");
    assert_eq!(
        y.into_iter().map(f64::from_le_bytes).collect::<Vec<_>>(),
        [7.0, 8.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.5]
    );
}

/// The ids of the nodes at the positions in an array.
fn ids_at(batch: &Path, name: &str) -> Vec<i64> {
    let n_id = integers(batch, "n_id");
    integers(batch, name).into_iter().map(|position| n_id[position as usize]).collect()
}

#[test]
fn links_come_with_negatives_that_are_no_edges() {
    let folder = folder_with(&[("g.csv", GRAPH), ("links.txt", "% sym\n7 100\n5 7\n")]);
    let is_negative =
        |pair: (i64, i64)| pair.0 != pair.1 && !GRAPH.contains(&format!("\n{},{},", pair.0, pair.1));
    let flags = "g.csv --fanout 1 --links links.txt";

    assert_eq!(ids_at(&first_batch(folder.path(), flags), "edge_label_index"), [7, 5, 100, 7]);

    let batch = first_batch(folder.path(), &format!("{flags} --negatives 3"));
    let ends = ids_at(&batch, "edge_label_index");
    assert!(array(&batch, "edge_label_index").0.contains("(2, 8)"));
    assert_eq!([&ends[..2], &ends[8..10]], [[7, 5], [100, 7]]);
    assert!((2..8).all(|pair| is_negative((ends[pair], ends[8 + pair]))), "{ends:?}");
    let (header, labels) = array(&batch, "edge_label");
    assert!(header.contains("'<f4'") && header.contains("(8,)"), "{header}");
    assert_eq!(
        labels.concat()[..32],
        [1f32, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0].map(f32::to_le_bytes).concat()
    );

    let batch = first_batch(folder.path(), &format!("{flags} --negatives 3 --negative-mode triplet"));
    assert_eq!([ids_at(&batch, "src_index"), ids_at(&batch, "dst_pos_index")], [[7, 5], [100, 7]]);
    assert!(array(&batch, "dst_neg_index").0.contains("(2, 3)"));
    assert!([7, 7, 7, 5, 5, 5].into_iter().zip(ids_at(&batch, "dst_neg_index")).all(is_negative));
}

#[test]
fn a_subgraph_keeps_to_the_edges_that_are_no_later_than_its_seed() {
    let folder = folder_with(&[
        ("g.csv", "src,dst,time\n1,0,30\n2,0,10\n3,0,20\n0,2,5\n1,2,25\n"),
        ("seeds.txt", "0\n2\n"),
        ("links.txt", "3 0\n1 2\n"),
        ("when.txt", "20\n25\n"),
    ]);
    let flags = "g.csv --times g.csv --columns times=time --seed-times when.txt";

    let batch = first_batch(folder.path(), &format!("{flags} --seeds seeds.txt --fanout -1,-1"));
    assert_eq!(integers(&batch, "e_id"), [1, 2, 3, 4, 3, 1, 2]);
    assert_eq!(integers(&batch, "edge_time"), [10, 20, 5, 25, 5, 10, 20]);
    assert_eq!(integers(&batch, "seed_time"), [20, 25]);
    assert_eq!(integers(&batch, "batch")[..2], [0, 1]);

    let batch = first_batch(folder.path(), &format!("{flags} --seeds seeds.txt --fanout 1 --latest"));
    assert_eq!(integers(&batch, "e_id"), [2, 4]);

    let batch = first_batch(folder.path(), &format!("{flags} --links links.txt --negatives 2 --fanout 1"));
    assert_eq!(integers(&batch, "edge_label_time"), [20, 25, 20, 20, 25, 25]);
}

#[test]
fn edges_are_in_order_of_hop_and_type_and_each_type_has_its_fanout() {
    let folder = folder_with(&[
        ("g.txt", "1 0\n2 0\n3 0\n4 1\n5 2\n6 3\n"),
        ("types.txt", "2\n0\n2\n0\n2\n0\n"),
        ("seeds.txt", "0\n"),
    ]);
    let flags = "g.txt --seeds seeds.txt --edge-types types.txt --fanout -1,-1";

    let batch = first_batch(folder.path(), flags);
    assert_eq!(integers(&batch, "e_id"), [1, 0, 2, 3, 5, 4]);
    assert_eq!(integers(&batch, "edge_type"), [0, 2, 2, 0, 0, 2]);
    assert_eq!(ids_at(&batch, "edge_index"), [2, 1, 3, 4, 6, 5, 0, 0, 0, 1, 3, 2]);
    assert_eq!(integers(&batch, "num_sampled_edges"), [3, 3]);

    let batch = first_batch(folder.path(), &format!("{flags} --fanout-of 0=0,-1 --graph-memory 0"));
    assert_eq!(integers(&batch, "e_id"), [0, 2, 3, 5]);
}

#[test]
fn a_budget_for_the_graph_changes_no_batch_and_is_reported_with_the_time_of_loading() {
    let folder = folder_with(&[]);
    let flags = "rmat:7 --fanout 3,2 --weighted";
    let expected = fs::read(first_batch(folder.path(), flags)).unwrap();

    let found = fs::read(first_batch(folder.path(), &format!("{flags} --graph-memory 16KiB"))).unwrap();
    let summary = report(&wakeline(
        folder.path(),
        &format!("sample {flags} --graph-memory 64KiB --json --backend reference"),
    ));

    assert!(found == expected);
    assert!((1..=2048).contains(&summary["resident_edges"].as_u64().unwrap()), "{summary}");
    assert!(summary["load_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_list_goes_with_all_the_entries_of_a_matrix_and_links_go_one_way() {
    let folder = folder_with(&[
        ("g.mtx", "%%MatrixMarket matrix array real general\n2 2\n1\n0\n1\n0\n"),
        ("types.txt", "1\n0\n0\n0\n"),
        ("links.txt", "# This may be undirected or directed\n1 0\n"),
    ]);

    let batch = first_batch(folder.path(), "g.mtx --fanout -1 --edge-types types.txt --links links.txt");

    assert_eq!(ids_at(&batch, "edge_label_index"), [1, 0]);
    assert_eq!([integers(&batch, "e_id"), integers(&batch, "edge_type")], [[2, 0], [0, 1]]);
}

#[test]
fn files_that_would_give_wrong_batches_are_refused_with_the_cause() {
    let folder = folder_with(&[
        ("g.csv", "src,dst,type\n0,1,0\n1,0,1\n1,2,0\n"),
        ("names.csv", "id,label\n0,b\n1,a\n2,b\n"),
        ("unsorted.csv", "node,y\n2,7\n0,5\n1,6\n"),
        ("pairs.csv", "src,dst,label\n0,1,1\n0,2,0\n"),
        ("words.csv", "edge_label,src,dst\nTrue,0,1\nFalse,0,2\n"),
        ("both.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 3\n2 1\n1 2\n3 2\n"),
    ]);
    let types = "--edge-types g.csv --columns edge-types=type";
    for (flags, status, cause) in [
        ("--labels names.csv", 1, "column 2 (`label`) holds names"),
        ("--labels unsorted.csv", 1, "sort the rows by id"),
        ("--links pairs.csv", 1, "column 3 (`label`) marks this pair as no link"),
        ("--links words.csv", 1, "column 1 (`edge_label`) marks this pair as no link"),
        (&format!("{types} --undirected"), 1, "lists some pairs both ways"),
        (&format!("{types} --links g.csv --negatives 1"), 2, "needs --link-type"),
    ] {
        let run = wakeline(folder.path(), &format!("sample g.csv --fanout 2 --backend reference {flags}"));
        assert!(message(&run, status).contains(cause), "{run:#?}");
    }
    for ranks in [1, 3] {
        let run = wakeline(
            folder.path(),
            &format!("sample both.mtx --fanout 2 --backend reference {types} --ranks {ranks}"),
        );
        assert!(message(&run, 1).contains("lists some pairs both ways"), "{run:#?}");
    }
}

//! Published files, against values from SciPy. They lie outside the repository, in `../shared/data`.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;
use wakeline_formats::{DType, Entry, MatrixMarket, Result, RowFile, read_dense, read_edges, read_ids};

use crate::edge_shares::read_together;
use crate::point_files::read_rows;
use crate::{assert_refused, sparse_npz};

/// A row, a column and a complex value.
type Cell = (u64, u64, [f64; 2]);

/// The entries of the complex samples, by rows.
const COMPLEX: [(&str, &[Cell]); 2] = [
    (
        "coordinate_hermitian_row",
        &[
            (0, 2, [10.0, -1.0]),
            (1, 2, [20.0, -2.0]),
            (2, 0, [10.0, 1.0]),
            (2, 1, [20.0, 2.0]),
            (2, 2, [30.0, 0.0]),
        ],
    ),
    ("eye3_complex", &[(0, 0, [1.0, 0.0]), (1, 1, [1.0, 0.0]), (2, 2, [1.0, 0.0])]),
];

const INVALID: [(&str, u64, &str); 11] = [
    ("invalid_bad_banner", 1, "banner"),
    ("invalid_bad_field", 1, "field"),
    ("invalid_dimensions_out_of_range_1", 3, "negative"),
    ("invalid_indices_out_of_range_1", 5, "5000"),
    ("invalid_indices_out_of_range_3", 5, "start at 1"),
    ("invalid_matrix_coord_too_long", 7, "more entries"),
    ("invalid_symmetric_rectangular", 2, "square"),
    ("invalid_too_few_entries", 7, "ends after 2 of its 3"),
    ("invalid_truncated_header_1", 3, "size line"),
    ("invalid_truncated_line_1", 5, "ROW COLUMN VALUE"),
    ("invalid_words_for_numbers", 5, "`zero`"),
];

/// Each sample of a section of `expected.json` with its expected values; none if the folder is absent.
fn samples(section: &str) -> Vec<(PathBuf, Value)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    if !folder.is_dir() {
        let required = env::var("WAKELINE_REQUIRE").unwrap_or_default();
        assert!(!required.split(',').any(|what| what.trim() == "data"), "{} is absent", folder.display());
        // Unlike `eprintln!`, this is not captured.
        let _ = writeln!(io::stderr(), "skipped the sample {section}: {} is absent", folder.display());
        return Vec::new();
    }
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    expected[section]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, facts)| (folder.join(name), facts.clone()))
        .collect()
}

fn read_in_parts(path: &Path, parts: usize) -> Result<Vec<Entry>> {
    let mut shares: Vec<_> =
        (0..parts).map(|part| MatrixMarket::open(path)?.read_part(part, parts)).collect();
    shares.sort_by_key(|share| share.as_ref().err().map(|error| error.line()));
    Ok(shares.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn check_matrix(path: &Path, entries: &[Entry], facts: &Value) {
    let matrix = MatrixMarket::open(path).unwrap();
    assert_eq!([&facts["rows"], &facts["cols"]], [matrix.rows(), matrix.columns()], "{path:?}");
    let positions: HashSet<_> = entries.iter().map(|entry| (entry.row, entry.column)).collect();
    assert_eq!(facts["nnz"], positions.len(), "{path:?}");

    let mut y = vec![0.0; matrix.rows() as usize];
    for entry in entries {
        y[entry.row as usize] += entry.value * (1.0 + (entry.column % 7) as f64 / 7.0);
    }
    let fact = |key: &str| facts[key].as_f64().unwrap();
    let norm = y.iter().map(|y| y * y).sum::<f64>().sqrt();
    assert!((norm - fact("y_norm2")).abs() <= 1e-12 * fact("y_norm2"), "{path:?}");
    assert!((y.iter().sum::<f64>() - fact("y_sum")).abs() <= 1e-13 * fact("y_abs_scale"), "{path:?}");
}

#[test]
fn matrices_match_scipy_or_are_refused_at_the_right_line() {
    for (path, facts) in samples("matrices") {
        for parts in [1, 2, 5] {
            let entries = read_in_parts(&path, parts);
            if let Some((_, cells)) = COMPLEX.iter().find(|(name, _)| path.file_stem().unwrap() == *name) {
                assert_refused(entries, Some(1), "complex");
                let entries = sparse_npz::read_together(&path, parts).unwrap();
                let found: Vec<_> =
                    entries.iter().map(|entry| (entry.row, entry.column, entry.value)).collect();
                assert_eq!(found, *cells, "{path:?}");
            } else if facts.get("error").is_some() {
                let (_, line, cause) =
                    INVALID.iter().find(|(name, ..)| path.file_stem().unwrap() == *name).unwrap();
                assert_refused(entries, Some(*line), cause);
            } else {
                check_matrix(&path, &entries.unwrap(), &facts);
            }
        }
    }
}

#[test]
fn point_sets_have_the_right_shape_and_distinct_rows() {
    for (path, facts) in samples("points") {
        let array = read_dense(&path).unwrap();
        assert_eq!([&facts["rows"], &facts["dims"]], array.shape(), "{path:?}");
        let bits: &[u64] = bytemuck::cast_slice(array.values());
        let distinct: HashSet<_> = bits.chunks(array.shape()[1] as usize).collect();
        assert_eq!(facts["distinct_rows"], distinct.len(), "{path:?}");
    }
}

#[test]
fn point_sets_keep_their_type_and_the_digits_agree_in_every_format() {
    let mut digits = Vec::new();
    for (path, facts) in samples("points") {
        let file = RowFile::open(&path).unwrap();
        assert_eq!([&facts["rows"], &facts["dims"]], [file.rows(), file.dims() as u64], "{path:?}");

        let bytes = read_rows(&file, 0..file.rows() as usize).unwrap();
        let values: Vec<f64> = match (facts["dtype"].as_str().unwrap(), file.dtype()) {
            ("uint8", DType::U8) => bytes.into_iter().map(f64::from).collect(),
            ("float32", DType::F32) => {
                bytes.as_chunks().0.iter().map(|&value| f32::from_ne_bytes(value).into()).collect()
            }
            ("float64", DType::F64) => bytemuck::pod_collect_to_vec(&bytes),
            types => panic!("{path:?}: {types:?}"),
        };
        assert!(values == read_dense(&path).unwrap().values(), "{path:?}");
        if path.file_stem().unwrap() == "digits" {
            digits.push(values);
        }
    }
    assert!(digits.is_empty() || (digits.len() == 3 && digits.iter().all(|values| *values == digits[0])));
}

#[test]
fn graphs_have_the_right_nodes_edges_and_degrees() {
    for (path, facts) in samples("graphs") {
        let edges = read_together(&path, 1, false).unwrap();
        assert!(edges == read_together(&path, 3, false).unwrap(), "{path:?}");

        let lines: HashSet<_> = edges.iter().map(|edge| edge.0).collect();
        let pairs: HashSet<_> = edges.iter().map(|edge| [edge.1, edge.2]).collect();
        let nodes: HashSet<_> = match read_edges(&path, 0, 1, false).unwrap().nodes {
            Some(count) => (0..count).collect(),
            None => pairs.iter().flatten().copied().collect(),
        };
        let max_degree = |end: usize| {
            let mut degrees = HashMap::new();
            pairs.iter().for_each(|pair| *degrees.entry(pair[end]).or_insert(0) += 1);
            degrees.into_values().max().unwrap()
        };
        for (key, found) in [
            ("nodes", nodes.len() as u64),
            ("min_id", *nodes.iter().min().unwrap()),
            ("max_id", *nodes.iter().max().unwrap()),
            ("edge_lines", lines.len() as u64),
            ("edge_lines", lines.iter().max().unwrap() + 1),
            ("directed_edges", pairs.len() as u64),
            ("self_loops", pairs.iter().filter(|[source, target]| source == target).count() as u64),
            ("max_out_degree", max_degree(0)),
            ("max_in_degree", max_degree(1)),
        ] {
            assert_eq!(facts[key], found, "{key} of {path:?}");
        }
        if path.ends_with("cora.edges.csv") {
            assert_eq!(facts["nodes"], read_ids(path.with_file_name("cora.labels.txt")).unwrap().len());
            let features = read_edges(path.with_file_name("cora.features.mtx.gz"), 0, 1, false);
            assert!(features.unwrap_err().to_string().contains("square"));
        }
    }
}

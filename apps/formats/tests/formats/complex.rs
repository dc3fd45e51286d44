//! Complex Matrix Market and `.npy` files.

use wakeline_formats::{
    ArrayFile, ComplexEntry, DType, MatrixMarket, RowFile, SparseFile, is_complex, read_complex_dense,
    read_dense, read_edges, read_ids,
};

use crate::npy_reader::npy;
use crate::sparse_npz::read_together;
use crate::{assert_refused, file, gzip, named};

const SIZE: u64 = 5;
const SYMMETRIES: [&str; 4] = ["general", "symmetric", "skew-symmetric", "hermitian"];

fn mtx(rest: &str) -> String {
    format!("%%MatrixMarket matrix {rest}")
}

/// A cell of a matrix that has this symmetry by its formula.
fn cell(symmetry: &str, row: u64, column: u64) -> [f64; 2] {
    let even = (1 + row * column + 7 * (row + column)) as f64;
    let odd = row.pow(3) as f64 - column.pow(3) as f64;
    match symmetry {
        "general" => [even + odd, odd - 0.5],
        "symmetric" => [even, 0.25 - even],
        "skew-symmetric" => [odd, odd * even],
        _ => [even, odd],
    }
}

/// Every cell, by rows, less the diagonal of a skew-symmetric matrix.
fn entries(symmetry: &str) -> Vec<ComplexEntry> {
    let cells = (0..SIZE * SIZE).map(|at| (at / SIZE, at % SIZE));
    cells
        .filter(|(row, column)| symmetry != "skew-symmetric" || row != column)
        .map(|(row, column)| ComplexEntry { row, column, value: cell(symmetry, row, column) })
        .collect()
}

/// A file of the entries that `is_listed` chooses, by columns.
fn text(layout: &str, symmetry: &str, is_listed: fn(&ComplexEntry) -> bool) -> String {
    let mut listed = entries(symmetry);
    listed.retain(|entry| symmetry == "general" || is_listed(entry));
    listed.sort_by_key(|entry| entry.column);
    let count = if layout == "array" { String::new() } else { listed.len().to_string() };
    let mut text = mtx(&format!("{layout} complex {symmetry}\n{SIZE} {SIZE} {count}\n"));
    for ComplexEntry { row, column, value: [real, imaginary] } in listed {
        if layout != "array" {
            text += &format!("{} {} ", row + 1, column + 1);
        }
        // Fortran's exponent takes the slower parser.
        text += &format!("{real}\t{imaginary}{}\n", if row == 3 { "D0" } else { "" });
    }
    text
}

#[test]
fn every_symmetry_is_expanded_whichever_triangles_are_listed() {
    for symmetry in SYMMETRIES {
        for text in [
            text("array", symmetry, |entry| entry.row >= entry.column),
            text("coordinate", symmetry, |entry| entry.row >= entry.column),
            text("coordinate", symmetry, |entry| entry.row <= entry.column),
            text("coordinate", symmetry, |_| true),
        ] {
            let cells: Vec<_> = (0..SIZE * SIZE).map(|at| cell(symmetry, at / SIZE, at % SIZE)).collect();
            let matrix = file(gzip(&text));

            assert!(is_complex(&matrix) && SparseFile::open(&matrix).unwrap().is_complex());
            assert_eq!(read_complex_dense(&matrix).unwrap().values(), cells, "{text}");
            for parts in [1, 3] {
                assert_eq!(read_together(&matrix, parts), Ok(entries(symmetry)), "{text}");
            }
        }
    }
}

#[test]
fn an_invalid_complex_file_is_refused_at_its_line() {
    for (rest, line, cause) in [
        ("coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 2 1 -3\n", 4, "must be real, not 1.0-3.0i"),
        ("array complex hermitian\n1 1\n1 1\n", 3, "must be real"),
        ("coordinate complex skew-symmetric\n2 2 1\n1 1 0 2\n", 3, "must be 0, not 0.0+2.0i"),
        ("coordinate complex hermitian\n2 2 2\n2 1 1 2\n1 2 1 2\n", 2, "do not mirror"),
        ("coordinate complex symmetric\n2 2 2\n2 1 1 2\n1 2 1 -2\n", 2, "do not mirror"),
        ("coordinate complex hermitian\n2 3 0\n", 2, "hermitian matrix must be square"),
        ("coordinate complex general\n2 2 1\n1 1 1.000000\n", 3, "ROW COLUMN REAL IMAGINARY"),
        ("coordinate complex general\n2 2 1\n1 1 1.000000-2\n", 3, "not a number"),
        ("coordinate complex general\n2 2 1\n1 1 1 1e999999\n", 3, "too large"),
        ("array complex general\n1 1\n1 2 3\n", 3, "REAL IMAGINARY"),
    ] {
        for parts in [1, 2] {
            assert_refused(read_together(file(mtx(rest)), parts), Some(line), cause);
        }
    }
}

#[test]
fn readers_of_real_values_refuse_a_complex_matrix_at_its_banner() {
    let cause = "the matrix is complex, but real values are needed";
    for rest in ["array complex general\n1 1\n1 0\n", "coordinate complex general\n1 1 0\n"] {
        let matrix = file(format!("\n{}", mtx(rest)));

        assert_refused(SparseFile::open(&matrix).unwrap().read_part(0, 1), Some(2), cause);
        assert_refused(MatrixMarket::open(&matrix), Some(2), cause);
        assert_refused(read_dense(&matrix), Some(2), cause);
        assert_refused(read_edges(&matrix, 0, 1, false), Some(2), cause);
        assert_refused(read_ids(&matrix), Some(2), cause);
        assert_refused(RowFile::open(&matrix), Some(2), cause);
    }
}

#[test]
fn an_array_file_sums_a_complex_matrix_into_complex128() {
    let text = mtx("coordinate complex general\n1 3 3\n1 3 1 2\n1 1 3 4\n1 3 10 20\n");
    let array = ArrayFile::open(file(text)).unwrap();
    let mut values = [[9.0; 2]; 3];

    array.read(0, bytemuck::cast_slice_mut::<[f64; 2], u8>(&mut values)).unwrap();

    assert_eq!((array.shape(), array.dtype()), (&[1, 3][..], DType::C128));
    assert_eq!(values, [[3.0, 4.0], [0.0, 0.0], [11.0, 22.0]]);
}

#[test]
fn a_complex_npy_file_is_read_in_every_width_and_order() {
    let value = |at: u64| cell("general", at / 3, at % 3);
    for descr in ["'<c8'", "'>c8'", "'<c16'", "'>c16'"] {
        let encode = |number: f64| match descr {
            "'<c8'" => (number as f32).to_le_bytes().to_vec(),
            "'>c8'" => (number as f32).to_be_bytes().to_vec(),
            "'<c16'" => number.to_le_bytes().to_vec(),
            _ => number.to_be_bytes().to_vec(),
        };
        for (fortran, order) in [("False", [0, 1, 2, 3, 4, 5]), ("True", [0, 3, 1, 4, 2, 5])] {
            let data: Vec<u8> = order.into_iter().flat_map(value).flat_map(encode).collect();
            let content = npy(descr, fortran, "(2, 3)", &data);
            for path in [file(&content), file(gzip(&content))] {
                let array = read_complex_dense(&path).unwrap();

                assert!(is_complex(&path));
                assert_eq!(array.shape(), [2, 3]);
                assert_eq!(array.values(), [0, 1, 2, 3, 4, 5].map(value), "{descr} {fortran}");
            }
        }
    }
}

#[test]
fn a_real_file_is_not_complex_and_gets_imaginary_parts_of_0() {
    for path in [
        file("1,2\n2,3\n"),
        file(mtx("array real hermitian\n2 2\n1\n2\n3\n")),
        file(npy("'>i2'", "False", "(2, 2)", &[0, 1, 0, 2, 0, 2, 0, 3])),
        named(".u8bin", [2, 0, 0, 0, 2, 0, 0, 0, 1, 2, 2, 3]),
    ] {
        let array = read_complex_dense(&path).unwrap();

        assert!(!is_complex(&path));
        assert_eq!(array.shape(), [2, 2]);
        assert_eq!(array.into_values(), [[1.0, 0.0], [2.0, 0.0], [2.0, 0.0], [3.0, 0.0]]);
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(!is_complex(&folder) && !is_complex(folder.path().join("absent.mtx")));
}

//! SciPy's sparse `.npz`. `tests/data/make.py` wrote the fixtures, and the other archives are built here.

use std::io::Write;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use wakeline_formats::{ComplexEntry, Result, SparseFile, is_complex, is_sparse};

use crate::mutations::{damage, edits};
use crate::npy_reader::npy;
use crate::{assert_refused, file, gzip, seeded};

const FIXTURES: [&str; 9] = [
    "csr_float64",
    "csr_bool",
    "csr_zip64_int64",
    "csc_complex64",
    "coo_uint8",
    "dia_float32",
    "dia_fortran_complex128",
    "bsr_complex128",
    "bsr_fortran_int16",
];

/// The names and `.npy` bytes of an archive's arrays. Of two with the same name, the last counts.
type Arrays = Vec<(&'static str, Vec<u8>)>;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/{name}.npz"))
}

/// The nonzero entries of a fixture, by rows.
fn expected(name: &str) -> Vec<ComplexEntry> {
    let cells = (0..6).flat_map(|row| (0..9).map(move |column| (row, column)));
    let entry = |(row, column): (u64, u64)| {
        let real = if name.contains("bool") { 1 } else { 1 + 10 * row + column };
        let imaginary = if name.contains("complex") { row as f64 - 2.0 * column as f64 + 0.5 } else { 0.0 };
        ComplexEntry { row, column, value: [real as f64, imaginary] }
    };
    cells.filter(|&(row, column)| (2 * row + column) % 5 < 2 && row != 2).map(entry).collect()
}

/// The entries of all parts, by rows.
pub(crate) fn read_together(path: impl AsRef<Path>, parts: usize) -> Result<Vec<ComplexEntry>> {
    let mut entries = Vec::new();
    for part in 0..parts {
        entries.extend(SparseFile::open(&path)?.read_complex_part(part, parts)?);
    }
    entries.sort_by_key(|entry| (entry.row, entry.column));
    Ok(entries)
}

fn nonzero(mut entries: Vec<ComplexEntry>) -> Vec<ComplexEntry> {
    entries.retain(|entry| entry.value != [0.0; 2]);
    entries
}

fn zip(arrays: &Arrays) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut bytes);
    for (name, content) in arrays {
        let name = format!("{name}.npy");
        let (mut entry, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(content).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

fn shaped_integers(fortran: &str, shape: &str, values: &[i64]) -> Vec<u8> {
    npy("'>i8'", fortran, shape, &values.iter().flat_map(|value| value.to_be_bytes()).collect::<Vec<_>>())
}

fn integers(values: &[i64]) -> Vec<u8> {
    shaped_integers("False", &format!("({},)", values.len()), values)
}

fn format_name(name: &str) -> Vec<u8> {
    npy("'|S3'", "False", "()", name.as_bytes())
}

/// The matrix `[[5, 0, 6], [0, 7, 0]]`.
fn small(format: &str) -> Arrays {
    let mut arrays = vec![("format", format_name(format)), ("shape", integers(&[2, 3]))];
    let data = ("data", integers(&[5, 6, 7]));
    arrays.extend(match format {
        "csr" => vec![data, ("indices", integers(&[0, 2, 1])), ("indptr", integers(&[0, 2, 3]))],
        "coo" => vec![data, ("row", integers(&[0, 0, 1])), ("col", integers(&[0, 2, 1]))],
        "bsr" => vec![
            ("data", shaped_integers("False", "(3, 2, 1)", &[5, 0, 0, 7, 6, 0])),
            ("indices", integers(&[0, 1, 2])),
            ("indptr", integers(&[0, 3])),
        ],
        // Each 9 lies outside the matrix.
        _ => vec![
            ("data", shaped_integers("False", "(2, 4)", &[5, 7, 9, 9, 9, 9, 6, 9])),
            ("offsets", integers(&[0, 2])),
        ],
    });
    arrays
}

#[test]
fn every_format_gives_the_matrix_that_scipy_saved() {
    for name in FIXTURES {
        let path = fixture(name);
        let matrix = SparseFile::open(&path).unwrap();
        let complex = name.contains("complex");

        assert_eq!((matrix.rows(), matrix.columns(), matrix.is_complex()), (6, 9, complex), "{name}");
        assert_eq!([is_sparse(&path), is_complex(&path)], [true, complex], "{name}");
        for parts in [1, 2, 5, 40] {
            let entries = read_together(&path, parts).unwrap();
            // Only blocks hold explicit zeros.
            let entries = if name.starts_with("bsr") { nonzero(entries) } else { entries };
            assert_eq!(entries, expected(name), "{name} in {parts} parts");
        }
    }
    assert_eq!(read_together(fixture("empty"), 2), Ok(Vec::new()));
}

#[test]
fn real_entries_are_read_only_from_a_real_matrix() {
    for name in FIXTURES {
        let open = || SparseFile::open(fixture(name)).unwrap();
        let real = open().read_part(1, 2);
        if name.contains("complex") {
            assert_refused(real, None, "the matrix is complex, but real values are needed");
        } else {
            let real = real.unwrap().into_iter().map(|entry| (entry.row, entry.column, entry.value));
            let complex = open().read_complex_part(1, 2).unwrap();
            assert!(real.eq(complex.iter().map(|entry| (entry.row, entry.column, entry.value[0]))), "{name}");
        }
    }
}

#[test]
fn the_variants_that_scipy_loads_are_read() {
    let entries = [(0, 0, 5.0), (0, 2, 6.0), (1, 1, 7.0)];
    let entries = entries.map(|(row, column, value)| ComplexEntry { row, column, value: [value, 0.0] });
    for (format, changes) in [
        ("dia", vec![]),
        ("bsr", vec![]),
        ("coo", vec![("row", vec![]), ("coords", shaped_integers("False", "(2, 3)", &[0, 0, 1, 0, 2, 1]))]),
        ("coo", vec![("row", vec![]), ("coords", shaped_integers("True", "(2, 3)", &[0, 0, 0, 2, 1, 1]))]),
        ("csr", vec![("format", npy("'<U3'", "False", "()", b"c\0\0\0s\0\0\0r\0\0\0"))]),
        ("csr", vec![("indices", npy("'|u1'", "False", "(3,)", &[0, 2, 1]))]),
        ("csr", vec![("data", integers(&[5, 6, 7, 8])), ("indices", integers(&[0, 2, 1, -1]))]),
    ] {
        let archive = file(zip(&[small(format), changes].concat()));
        for parts in [1, 2] {
            assert_eq!(nonzero(read_together(&archive, parts).unwrap()), entries, "{format}");
        }
    }
}

#[test]
fn a_share_of_a_matrix_of_many_batches_holds_only_its_part() {
    const COUNT: i64 = 150_000;
    let column = |at: i64| (at % 3) << 40 | at;
    let archive = file(zip(&vec![
        ("format", format_name("csr")),
        ("shape", integers(&[COUNT / 3, 1 << 42])),
        ("data", integers(&(0..COUNT).collect::<Vec<_>>())),
        ("indices", integers(&(0..COUNT).map(column).collect::<Vec<_>>())),
        ("indptr", integers(&(0..=COUNT).step_by(3).collect::<Vec<_>>())),
    ]));

    let share = SparseFile::open(&archive).unwrap().read_part(1, 3).unwrap();

    let expected = (COUNT / 3..2 * COUNT / 3).map(|at| (at as u64 / 3, column(at) as u64, at as f64));
    assert!(share.iter().map(|entry| (entry.row, entry.column, entry.value)).eq(expected));
}

#[test]
fn inconsistent_arrays_are_refused_by_their_cause() {
    for (format, name, content, cause) in [
        ("csr", "indptr", integers(&[0, 3, 2]), "`indptr`: element 2: the pointers decrease from 3 to 2"),
        ("csr", "indptr", integers(&[1, 2, 3]), "start at 0"),
        ("csr", "indptr", integers(&[0, 2, 4]), "beyond the 3 elements"),
        ("csr", "indptr", integers(&[0, 3]), "must have [3] to agree with `shape`"),
        ("csr", "indices", integers(&[0, 3, 1]), "element 1: the column index 3 is out of range"),
        ("csr", "indices", integers(&[0, 1]), "must have [3] to agree with `data`"),
        ("csr", "indices", npy("'<f4'", "False", "(3,)", &[0; 12]), "must hold integers"),
        ("csr", "data", npy("'|O'", "False", "(3,)", b"pickle"), "`data`: the array holds Python objects"),
        ("csr", "data", npy("'<f8'", "False", "(1000000000000000,)", &[0; 24]), "the archive has 24"),
        ("csr", "data", shaped_integers("False", "(3, 1)", &[5, 6, 7]), "must be 1-D"),
        ("csr", "data", b"some other file".to_vec(), "not in the .npy format"),
        ("csr", "shape", integers(&[i64::MAX, 3]), "to agree with `shape`"),
        ("csr", "shape", integers(&[2, -3]), "the column count -3 is negative"),
        ("csr", "format", format_name("lil"), "`lil` is not"),
        ("csr", "format", format_name("coo"), "lacks its array `row`"),
        ("coo", "row", integers(&[0, -1, 1]), "the row index -1 is out of range"),
        ("coo", "col", integers(&[0, 1, 2, 0]), "to agree with `data`"),
        ("bsr", "shape", integers(&[3, 3]), "do not tile"),
        ("bsr", "data", shaped_integers("False", "(3, 0, 1)", &[]), "do not tile"),
        ("dia", "offsets", integers(&[2, 2]), "listed twice"),
        ("dia", "offsets", integers(&[2]), "to agree with `data`"),
    ] {
        let archive = file(zip(&[small(format), vec![(name, content)]].concat()));
        assert_refused(read_together(archive, 1), None, cause);
    }
}

#[test]
fn an_archive_that_is_no_sparse_matrix_is_refused() {
    let dense = file(zip(&vec![("data", npy("'<c8'", "False", "(1,)", &[0; 8]))]));

    assert!(!is_sparse(&dense) && !is_complex(&dense));
    assert_refused(SparseFile::open(&dense), None, "not a sparse matrix");
    assert_refused(SparseFile::open(fixture("one_axis")), None, "is 1-D");
    assert_refused(SparseFile::open(fixture("three_axes")), None, "is 3-D");
    assert_refused(SparseFile::open(file(gzip(zip(&small("csr"))))), Some(1), "gzipped zip archive");
}

#[test]
fn damage_is_named_rather_than_the_index_that_it_spoils() {
    let mut bytes = zip(&small("csr"));
    assert_refused(SparseFile::open(file(&bytes[..bytes.len() - 30])), None, "cut off");

    let indices = integers(&[0, 2, 1]);
    let start = bytes.windows(indices.len()).position(|window| window == indices).unwrap();
    bytes[start + indices.len() - 1] = 77;

    assert_refused(
        read_together(file(&bytes), 1),
        None,
        "`indices`: the zip archive is damaged: Invalid checksum",
    );
}

#[cfg(unix)]
#[test]
fn one_rank_reads_an_archive_from_a_pipe() {
    use std::os::fd::AsRawFd;

    let read_piped = |parts| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&std::fs::read(fixture("csc_complex64")).unwrap()).unwrap();
        drop(writer);
        let path = format!("/dev/fd/{}", reader.as_raw_fd());
        assert!(!is_sparse(&path) && !is_complex(&path));
        read_together(path, parts)
    };

    assert_eq!(read_piped(1), Ok(expected("csc_complex64")));
    assert_refused(read_piped(2), None, "pipe");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_archive_is_refused_or_read_unchanged(
        name in select(&FIXTURES[..]),
        edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..3),
        cut in prop::option::weighted(0.1, any::<Index>()),
        parts in 1..4usize,
    ) {
        let mut bytes = std::fs::read(fixture(name)).unwrap();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(bytes.len(), |cut| cut.index(bytes.len())));

        if let Ok(entries) = read_together(file(bytes), parts) {
            prop_assert_eq!(nonzero(entries), expected(name));
        }
    }

    /// The archive's checksums are right here, so the damage reaches the reader of each array's header.
    #[test]
    fn a_damaged_array_in_a_sound_archive_gives_no_entry_outside_the_matrix(
        format in select(&["csr", "coo", "bsr", "dia"][..]),
        array in any::<Index>(),
        edits in edits(1..3),
        parts in 1..4usize,
    ) {
        let mut arrays = small(format);
        let content = &mut array.get_mut(&mut arrays).1;
        // Byte 8 holds the length of the header, which starts at byte 10.
        let end = 10 + usize::from(content[8]);
        let mut header = content[10..end].to_vec();
        damage(&mut header, edits);
        content[8] = header.len() as u8;
        content.splice(10..end, header);
        let archive = file(zip(&arrays));

        for entry in read_together(&archive, parts).into_iter().flatten() {
            let matrix = SparseFile::open(&archive).unwrap();
            prop_assert!(entry.row < matrix.rows() && entry.column < matrix.columns());
        }
    }

    #[test]
    fn parts_agree_with_the_whole_whatever_the_arrays_hold(
        format in select(&["csr", "coo", "bsr", "dia"][..]),
        edits in prop::collection::vec(
            (any::<Index>(), 1..3usize, prop_oneof![-1..5i64, Just(i64::MAX), Just(i64::MIN)]),
            1..3,
        ),
        parts in 2..5usize,
    ) {
        let mut arrays = small(format);
        for (array, from_end, value) in edits {
            let content = &mut array.get_mut(&mut arrays[1..]).1;
            let at = content.len() - 8 * from_end;
            content[at..at + 8].copy_from_slice(&value.to_be_bytes());
        }
        let archive = file(zip(&arrays));

        let whole = read_together(&archive, 1).ok();

        prop_assert_eq!(&read_together(&archive, parts).ok(), &whole);
        for entry in whole.into_iter().flatten() {
            let matrix = SparseFile::open(&archive).unwrap();
            prop_assert!(entry.row < matrix.rows() && entry.column < matrix.columns());
        }
    }
}

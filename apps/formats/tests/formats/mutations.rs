//! Every reader meets damaged files of every format, and agrees with the others.

use std::ops::Range;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use wakeline_formats::{
    ArrayFile, EdgeArray, InputFile, MatrixMarket, RowFile, SparseFile, is_complex, is_sparse,
    read_complex_dense, read_dense, read_ids,
};

use crate::edge_shares::read_together;
use crate::npy_reader::npy;
use crate::{gzip, named, seeded};

const PIECES: [&str; 22] = [
    "",
    "\n",
    "\r",
    "\t",
    " ",
    ",",
    ";",
    "\"",
    "#",
    "%",
    "-",
    ".000",
    "e9",
    "x",
    "\0",
    "9999999999999999999",
    "0",
    "4294967296",
    "|",
    "(",
    "'",
    "é",
];

/// Lists for `--columns`, which are damaged like the files.
const COLUMNS: [&str; 5] = ["1", "2,1", "2-", "1-3", "src,dst"];

/// Replaces a few bytes at each place with a piece.
pub(crate) type Edits = Vec<(Index, usize, &'static str)>;

pub(crate) fn edits(count: Range<usize>) -> impl Strategy<Value = Edits> {
    prop::collection::vec((any::<Index>(), 0..3usize, select(&PIECES[..])), count)
}

pub(crate) fn damage(content: &mut Vec<u8>, edits: Edits) {
    for (place, removed, piece) in edits {
        let at = place.index(content.len() + 1);
        content.splice(at..content.len().min(at + removed), piece.bytes());
    }
}

fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let texts = [
        "A title,\n,\n,src,dst,kind\n0,7,3,x\n1,3,9,y\n",
        "sep=;\n\"a\";\"b\"\n1,5;2\n3;4 # note\n",
        "# FromNodeId\tToNodeId\n3\t2\n0\t1\n",
        "node\n3\n1e+05\n",
        "name,x,y\na,1,2\nb,3,4\nc,5,6\ntotal,9,12\n",
        "# Undirected graph\n# Nodes: 3 Edges: 2\n0 1 0.5\n1 2 1.5\n",
        "src|dst|label\n0|1|1\n2|1|0\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 3\n2 1\n1 2\n3 3\n",
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 4\n3 1 2.5D-1\n",
        "%%MatrixMarket matrix coordinate complex hermitian\n3 3 2\n1 1 4 0\n3 1 2.5 -1\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    ];
    let mut samples: Vec<_> = texts.map(|text| ("", text.into())).into();
    samples.extend([
        ("", npy("'>i2'", "True", "(3, 2)", &[1; 12])),
        ("", npy("'<f2'", "False", "(1, 2, 2)", &[0; 8])),
        ("", npy("'<u1'", "False", "(2, 3)", &[0, 1, 2, 1, 2, 0])),
        ("", npy("'<c8'", "True", "(2, 1)", &[0; 16])),
        (".u8bin", vec![2, 0, 0, 0, 1, 0, 0, 0, 7, 8]),
        (".fvecs", [[1, 0, 0, 0], 2f32.to_le_bytes()].concat().repeat(2)),
    ]);
    samples
}

fn read_as_edges(file: &InputFile) {
    for with_weights in [false, true] {
        let whole = read_together(file.clone(), 1, with_weights);
        assert_eq!(read_together(file.clone(), 3, with_weights), whole);
        if let (Ok(Some(array)), Ok(edges)) = (EdgeArray::open(file, with_weights), whole) {
            let mut sources = vec![0; array.count() as usize];
            array.read_sources(0, &mut sources).unwrap();
            assert!(sources.into_iter().eq(edges.iter().map(|edge| edge.1)));
        }
    }
}

/// Whether it is a valid sparse matrix that is slow to fill with zeros.
fn is_slow_as_dense(path: &Path) -> bool {
    SparseFile::open(path)
        .is_ok_and(|matrix| (1 << 16..=1 << 27).contains(&matrix.rows().saturating_mul(matrix.columns())))
}

fn read_in_every_way(path: &Path) {
    read_as_edges(&InputFile::new(path));
    let _ = (is_sparse(path), is_complex(path));
    if let Ok(matrix) = SparseFile::open(path) {
        let _ = matrix.read_complex_part(0, 1);
        let _ = MatrixMarket::open(path).and_then(MatrixMarket::read);
    }
    if is_slow_as_dense(path) {
        return;
    }
    let count = read_dense(path).map(|array| array.values().len());
    let complex_count = read_complex_dense(path).map(|array| array.values().len());
    assert!(count.is_err() || complex_count == count, "{complex_count:?}");
    if let Ok(file) = RowFile::open(path) {
        let values = file.rows() as usize * file.dims();
        if file.read(0, &mut vec![0; values * file.dtype().size()]).is_ok() {
            assert_eq!(count, Ok(values));
        }
    }
    if let Ok(file) = ArrayFile::open(path) {
        let values = file.shape().iter().product::<u64>() as usize;
        let outcome = file.read(0, &mut vec![0; values * file.dtype().size()]);
        assert!(count.is_err() || (outcome.is_ok() && count == Ok(values)));
    }
    if let (Ok(ids), Ok(count)) = (read_ids(path), count) {
        assert_eq!(ids.len(), count);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_reader_panics_or_disagrees(
        (suffix, mut content) in select(samples()),
        edits in edits(1..4),
        is_gzipped in prop::bool::weighted(0.1),
    ) {
        damage(&mut content, edits);
        let file = if is_gzipped { named(&format!("{suffix}.gz"), gzip(content)) } else { named(suffix, content) };
        read_in_every_way(file.path());
    }

    #[test]
    fn no_options_make_a_reader_panic_or_disagree(
        (suffix, mut content) in select(samples()),
        edits in edits(0..3),
        columns in prop::option::of((select(&COLUMNS[..]), edits(0..2))),
        header in any::<Option<bool>>(),
        undirected in prop::option::weighted(0.2, any::<bool>()),
        nodes in prop::option::weighted(0.2, select(&[0, 3, 10, u64::MAX][..])),
        purpose in 0..4,
    ) {
        damage(&mut content, edits);
        let stored = named(suffix, content);
        let mut file = InputFile::new(stored.path());
        if let Some((list, edits)) = columns {
            let mut list = list.into();
            damage(&mut list, edits);
            file = String::from_utf8_lossy(&list).parse().into_iter().fold(file, InputFile::columns);
        }
        file = header.into_iter().fold(file, InputFile::header);
        file = undirected.into_iter().fold(file, InputFile::undirected);
        file = nodes.into_iter().fold(file, InputFile::num_nodes);
        file = match purpose {
            0 => file.of_vectors(),
            1 => file.of_labels(),
            2 => file.of_links(),
            _ => file,
        };

        read_as_edges(&file);
        if !is_slow_as_dense(stored.path()) {
            if let Ok(array) = read_dense(&file) {
                prop_assert_eq!(array.shape().iter().product::<u64>(), array.values().len() as u64);
            }
            let _ = (read_ids(&file), RowFile::open(&file), ArrayFile::open(&file));
        }
    }
}

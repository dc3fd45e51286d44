//! Every reader meets damaged files of every format, and agrees with the others.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use wakeline_formats::{ArrayFile, MatrixMarket, RowFile, SparseFile, read_dense, read_ids};

use crate::edge_shares::read_together;
use crate::npy_reader::npy;
use crate::{gzip, named, seeded};

const PIECES: [&str; 16] = [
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
];

fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let texts = [
        "A title,\n,\n,src,dst,kind\n0,7,3,x\n1,3,9,y\n",
        "sep=;\n\"a\";\"b\"\n1,5;2\n3;4 # note\n",
        "# FromNodeId\tToNodeId\n3\t2\n0\t1\n",
        "node\n3\n1e+05\n",
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 4\n3 1 2.5D-1\n",
        "%%MatrixMarket matrix coordinate complex hermitian\n3 3 2\n1 1 4 0\n3 1 2.5 -1\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    ];
    let mut samples: Vec<_> = texts.map(|text| ("", text.into())).into();
    samples.extend([
        ("", npy("'>i2'", "True", "(3, 2)", &[1; 12])),
        ("", npy("'<f2'", "False", "(1, 2, 2)", &[0; 8])),
        (".u8bin", vec![2, 0, 0, 0, 1, 0, 0, 0, 7, 8]),
        (".fvecs", [[1, 0, 0, 0], 2f32.to_le_bytes()].concat().repeat(2)),
    ]);
    samples
}

fn read_in_every_way(path: &Path) {
    for with_weights in [false, true] {
        assert_eq!(read_together(path, 3, with_weights), read_together(path, 1, with_weights));
    }
    if let Ok(matrix) = SparseFile::open(path) {
        let cells = matrix.rows().saturating_mul(matrix.columns());
        let _ = matrix.read_complex_part(0, 1);
        let _ = MatrixMarket::open(path).and_then(MatrixMarket::read);
        // These are valid, but slow to fill with zeros.
        if (1 << 16..=1 << 27).contains(&cells) {
            return;
        }
    }
    let count = read_dense(path).map(|array| array.values().len());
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
        edits in prop::collection::vec((any::<Index>(), 0..3usize, select(&PIECES[..])), 1..4),
        is_gzipped in prop::bool::weighted(0.1),
    ) {
        for (place, removed, piece) in edits {
            let at = place.index(content.len() + 1);
            content.splice(at..content.len().min(at + removed), piece.bytes());
        }
        let file = if is_gzipped { named(&format!("{suffix}.gz"), gzip(content)) } else { named(suffix, content) };
        read_in_every_way(file.path());
    }
}

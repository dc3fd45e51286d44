//! Any range of the edges in a `.npy` file.

use proptest::prelude::*;
use proptest::sample::select;
use wakeline_formats::{EdgeArray, InputFile};

use crate::npy_reader::npy;
use crate::{assert_refused, file, gzip, seeded};

fn encode(descr: &str, value: u64) -> Vec<u8> {
    match descr {
        "|u1" => vec![value as u8],
        ">i2" => (value as i16).to_be_bytes().into(),
        "<i4" => (value as i32).to_le_bytes().into(),
        ">u4" => (value as u32).to_be_bytes().into(),
        "<f4" => (value as f32).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

fn rows_of(values: &[f64]) -> Vec<u8> {
    npy("'<f8'", "False", &format!("({}, 3)", values.len() / 3), bytemuck::cast_slice(values))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, ..seeded() })]

    #[test]
    fn any_range_is_read_in_any_layout_and_type(
        descr in select(&["|u1", ">i2", "<i4", ">u4", "<f4", "<i8"][..]),
        (fields, transposed) in select(&[(2, false), (3, false), (2, true)][..]),
        (first, len, after, fortran) in (0..9u64, 0..20_000u64, 4..9u64, any::<bool>()),
    ) {
        let count = first + len + after;
        let value = |edge: u64, field: u64| (edge * (7 + 2 * field) + field) % 251;
        let stored = |at: u64| if fortran == transposed { value(at / fields, at % fields) } else { value(at % count, at / count) };
        let data: Vec<_> = (0..count * fields).flat_map(|at| encode(descr, stored(at))).collect();
        let shape = if transposed { (fields, count) } else { (count, fields) };
        let file = file(npy(&format!("'{descr}'"), if fortran { "True" } else { "False" }, &format!("{shape:?}"), &data));
        let expected = |field| (first..first + len).map(move |edge| value(edge, field));

        let array = EdgeArray::open(&file, fields == 3)?.unwrap();

        let mut ids = vec![0; len as usize];
        prop_assert_eq!(array.count(), count);
        array.read_sources(first, &mut ids)?;
        prop_assert!(expected(0).eq(ids.iter().copied()));
        array.read_targets(first, &mut ids)?;
        prop_assert!(expected(1).eq(ids));
        if fields == 3 {
            let mut weights = vec![0.0; len as usize];
            array.read_weights(first, &mut weights)?;
            prop_assert!(expected(2).map(|weight| weight as f64).eq(weights));
        }
    }
}

#[test]
fn a_read_that_fails_names_the_first_fault_of_its_edges() {
    let file = file(rows_of(&[0.0, 9.0, 1.0, 1.0, 2.0, -3.0, 2.0, 0.5, 1.0, -4.0, 1.0, 1.0]));
    let open = |file: &InputFile, with_weights| EdgeArray::open(file, with_weights).unwrap().unwrap();
    let input = InputFile::new(&file);
    let out = &mut [0; 4];

    assert_refused(open(&input, true).read_sources(0, out), None, "edge 1: the weight -3.0 is negative");
    assert_refused(
        open(&input, false).read_sources(0, out),
        None,
        "edge 2: the target id 0.5 is not a whole",
    );
    assert_refused(open(&input, false).read_sources(3, &mut out[..1]), None, "edge 3: the source id -4.0 is");
    assert_refused(open(&input, false).read_sources(1, out), None, "passes the end of 4 edges");
    assert_refused(open(&input, false).read_weights(0, &mut [0.0]), None, "opened without its weights");
    assert_refused(open(&input.num_nodes(9), true).read_targets(0, out), None, "is 9, but there is a node 9");
}

#[test]
fn only_a_plain_and_whole_array_is_opened() {
    let bytes = rows_of(&[1.0; 12]);
    let plain = file(&bytes);

    assert!(EdgeArray::open(file(gzip(&bytes)), false).unwrap().is_none());
    assert!(EdgeArray::open(file("1 2\n"), false).unwrap().is_none());
    assert!(EdgeArray::open(InputFile::new(&plain).undirected(true), false).unwrap().is_none());
    assert_refused(EdgeArray::open(InputFile::new(&plain).header(true), false), None, "does not apply");
    assert_refused(EdgeArray::open(file(&bytes[..bytes.len() - 1]), false), None, "ends after 11 of its 12");
    assert_refused(EdgeArray::open(file([&bytes[..], &[0]].concat()), false), None, "more data follows");
}

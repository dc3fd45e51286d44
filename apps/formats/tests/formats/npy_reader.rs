use proptest::prelude::*;
use proptest::sample::Index;

use crate::{assert_refused, dense, gzip, seeded};

fn with_dictionary(version: u8, dictionary: &str, data: &[u8]) -> Vec<u8> {
    let length = (dictionary.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, dictionary.as_bytes(), data].concat()
}

pub(crate) fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_dictionary(
        1,
        &format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }} \n"),
        data,
    )
}

#[test]
fn every_real_type_is_read_in_both_byte_orders() {
    for (code, big_endian, value) in [
        ("b1", &[2][..], 1.0),
        ("i1", &[0xfe], -2.0),
        ("u1", &[0xfe], 254.0),
        ("i2", &(-300i16).to_be_bytes(), -300.0),
        ("u2", &60_000u16.to_be_bytes(), 60_000.0),
        ("i4", &(-70_000i32).to_be_bytes(), -70_000.0),
        ("u4", &4_000_000_000u32.to_be_bytes(), 4e9),
        ("i8", &(-5_000_000_000i64).to_be_bytes(), -5e9),
        ("u8", &10_000_000_000_000_000_000u64.to_be_bytes(), 1e19),
        ("f2", &[0xc1, 0x00], -2.5),
        ("f2", &[0x7b, 0xff], 65_504.0),
        ("f2", &[0x00, 0x01], 1.0 / 16_777_216.0),
        ("f2", &[0xfc, 0x00], f64::NEG_INFINITY),
        ("f4", &0.1f32.to_be_bytes(), f64::from(0.1f32)),
        ("f8", &0.1f64.to_be_bytes(), 0.1),
    ] {
        let little_endian: Vec<u8> = big_endian.iter().rev().copied().collect();
        for (order, bytes) in [('>', big_endian), ('<', &little_endian)] {
            let array = dense(npy(&format!("'{order}{code}'"), "False", "()", bytes)).unwrap();
            assert_eq!((array.shape(), array.values()), (&[][..], &[value][..]), "{order}{code}");
        }
    }
}

#[test]
fn every_version_and_spelling_of_the_header_is_read() {
    for version in 1..=3 {
        let bytes =
            with_dictionary(version, r#"{"shape":(1L,2L),"fortran_order":False,"descr":"|u1"}"#, &[4, 5]);
        assert_eq!(dense(&bytes).unwrap().shape(), [1, 2]);
        assert_eq!(dense(gzip(&bytes)).unwrap().into_values(), [4.0, 5.0]);
    }
}

#[test]
fn fortran_order_becomes_c_order() {
    let stored = [0, 100, 10, 110, 20, 120, 1, 101, 11, 111, 21, 121];
    let array = dense(npy("'|u1'", "True", "(2, 3, 2)", &stored)).unwrap();
    assert_eq!(array.values(), [0, 1, 10, 11, 20, 21, 100, 101, 110, 111, 120, 121].map(f64::from));
}

#[test]
fn an_invalid_file_is_refused() {
    for (bytes, cause) in [
        (npy("'<c16'", "False", "(0,)", &[]), "complex"),
        (npy("'|O'", "False", "(0,)", &[]), "objects"),
        (npy("[('a', '<f8')]", "False", "(0,)", &[]), "structured"),
        (npy("'|u1'", "Maybe", "(0,)", &[]), "malformed"),
        (npy("'|u1'", "False", "(-1,)", &[]), "negative"),
        (npy("'<f8'", "False", "(4294967296, 4294967296)", &[]), "too large"),
        (npy("'<f8'", "False", "(1000000000000,)", &[0; 20]), "row 2: the file ends after 2 of"),
        (npy("'|u1'", "False", "(3, 2)", &[0; 3]), "row 1: "),
        (npy("'|u1'", "True", "(3, 2)", &[0; 5]), "row 2: "),
        (npy("'|u1'", "False", "(1,)", &[0; 2]), "more data"),
        (with_dictionary(1, "{}", &[]), "lacks"),
        (with_dictionary(4, "{}", &[]), "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "claims 4294967295 bytes"),
        (b"\x93NUMPY\x01\x00\x40\x00{".to_vec(), "ends inside"),
    ] {
        assert_refused(dense(gzip(&bytes)), None, cause);
        assert_refused(dense(bytes), None, cause);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_is_refused_or_fills_its_shape(
        edits in prop::collection::vec((any::<Index>(), prop::sample::select(&b"0129,() '{}L\xff"[..])), 1..3),
    ) {
        let mut bytes = npy("'<i2'", "True", "(2, 3, 1)", &[7; 12]);
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        if let Ok(array) = dense(bytes) {
            prop_assert_eq!(array.shape().iter().product::<u64>(), array.values().len() as u64);
        }
    }
}

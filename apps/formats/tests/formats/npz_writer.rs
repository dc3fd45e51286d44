use std::fs;

use tempfile::tempdir;
use wakeline_formats::{NpyElement, NpzWriter, write_npy};

use crate::{assert_refused, file};

fn npy_bytes(shape: &[u64], values: &[impl NpyElement]) -> Vec<u8> {
    let file = file("");
    write_npy(&file, shape, values).unwrap();
    fs::read(&file).unwrap()
}

fn crc32(bytes: &[u8]) -> usize {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift)) as usize
}

/// The members of a small zip archive, by way of its directory. Each must be stored, undated and intact.
fn unzip(zip: &[u8]) -> Vec<(&str, Vec<u8>)> {
    let number =
        |at: usize, size| zip[at..][..size].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let end = zip.len() - 22;
    assert_eq!(&zip[end..][..4], b"PK\x05\x06");
    let (mut at, mut members) = (number(end + 16, 4), Vec::new());
    for _ in 0..number(end + 10, 2) {
        let local = number(at + 42, 4);
        assert_eq!([&zip[at..][..4], &zip[local..][..4]], [b"PK\x01\x02", b"PK\x03\x04"]);
        let data = &zip[local + 30 + number(local + 26, 2) + number(local + 28, 2)..][..number(at + 24, 4)];
        assert_eq!([number(at + 10, 2), number(at + 12, 2), number(at + 16, 4)], [0, 0, crc32(data)]);
        members.push((str::from_utf8(&zip[at + 46..][..number(at + 28, 2)]).unwrap(), data.to_vec()));
        at += 46 + number(at + 28, 2) + number(at + 30, 2) + number(at + 32, 2);
    }
    members
}

#[test]
fn each_array_is_a_stored_npy_file() {
    let file = file("old");

    let mut writer = NpzWriter::create(&file).unwrap();
    writer.add("x", &[1, 2], &[0.5f32, -1.0]).unwrap();
    writer.add::<i64>("edge_index", &[2, 0], &[]).unwrap();
    writer.finish().unwrap();

    let expected =
        [("x.npy", npy_bytes(&[1, 2], &[0.5f32, -1.0])), ("edge_index.npy", npy_bytes(&[2, 0], &[0i64; 0]))];
    assert_eq!(unzip(&fs::read(&file).unwrap()), expected);
}

#[test]
fn a_failed_writer_leaves_only_the_old_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npz");
    fs::write(&path, "old").unwrap();
    for (name, length, cause) in [
        ("a", 1, "two arrays"),
        ("", 1, "no plain"),
        ("../b", 1, "no plain"),
        ("b", 2, "1 values"),
        ("b", u64::MAX, "too large"),
    ] {
        let mut writer = NpzWriter::create(&path).unwrap();
        writer.add("a", &[], &[1u8]).unwrap();

        assert_refused(writer.add(name, &[length], &[1u8]), None, cause);
        assert_refused(writer.finish(), None, cause);

        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
    assert_refused(NpzWriter::create(folder.path()), None, "cannot write");
}

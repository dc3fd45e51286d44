use std::fs;

use proptest::prelude::*;
use tempfile::tempdir;
use wakeline_formats::{NpyElement, NpyWriter, read_dense, write_npy};

use crate::{assert_refused, file, seeded};

#[test]
#[cfg(target_endian = "little")]
fn the_bytes_are_those_of_numpy_save() {
    let file = file("old");

    write_npy(&file, &[2], &[1i32, -2]).unwrap();

    let dictionary = format!("{:117}\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (2,), }");
    let expected = [b"\x93NUMPY\x01\x00v\x00", dictionary.as_bytes(), b"\x01\0\0\0\xfe\xff\xff\xff"].concat();
    assert_eq!(fs::read(&file).unwrap(), expected);
}

#[test]
fn every_element_type_keeps_its_value() {
    fn round_trip(value: impl NpyElement) -> f64 {
        let file = file("");
        write_npy(&file, &[], &[value]).unwrap();
        read_dense(&file).unwrap().values()[0]
    }
    assert_eq!(
        [round_trip(0.5f32), round_trip(0.1f64), round_trip(-1i32), round_trip(-1i64)],
        [0.5, 0.1, -1., -1.]
    );
    assert_eq!([round_trip(200u8), round_trip(4e9 as u32), round_trip(1e19 as u64)], [200.0, 4e9, 1e19]);
}

#[test]
fn an_unfinished_writer_leaves_only_the_old_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npy");
    fs::write(&path, "old").unwrap();

    drop(NpyWriter::<u8>::create(&path, &[2]).unwrap());
    assert_refused(write_npy(&path, &[2], &[1u8]), None, "1 values were given");
    let mut writer = NpyWriter::<u8>::create(&path, &[2]).unwrap();
    writer.write(&[1, 2]).unwrap();
    assert_refused(writer.write(&[3]), None, "3 values were given");
    assert_refused(writer.finish(), None, "3 values were given");

    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn an_impossible_target_or_shape_is_refused_at_once() {
    let folder = tempdir().unwrap();
    let create = |name, shape| NpyWriter::<f64>::create(folder.path().join(name), shape);
    for name in [".", "new/", "absent/a.npy"] {
        assert_refused(create(name, &[1]), None, "cannot write");
    }
    assert_refused(create("a.npy", &[u64::MAX, 2]), None, "too large");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::{process, thread};

    use super::*;

    #[test]
    fn a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode() {
        let folder = tempdir().unwrap();
        let (plain, array) = (folder.path().join("plain"), folder.path().join("a.npy"));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();

        write_npy(&array, &[1], &[1u8]).unwrap();
        assert_eq!(mode(&array), mode(&plain));

        fs::set_permissions(&array, fs::Permissions::from_mode(0o600)).unwrap();
        write_npy(&array, &[1], &[2u8]).unwrap();
        assert_eq!(mode(&array), 0o600);
    }

    #[test]
    fn a_link_is_followed_whether_or_not_its_target_exists() {
        let folder = tempdir().unwrap();
        let link = folder.path().join("link.npy");
        symlink("a.npy", &link).unwrap();
        for value in [1.0, 2.0] {
            write_npy(&link, &[1], &[value]).unwrap();
            assert!(link.is_symlink());
            assert_eq!(read_dense(folder.path().join("a.npy")).unwrap().values(), [value]);
        }
    }

    #[test]
    fn a_pipe_is_written_to_and_not_replaced() {
        let folder = tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let reader = thread::spawn({
            let pipe = pipe.clone();
            || read_dense(pipe)
        });

        write_npy(&pipe, &[2], &[1.0, 2.0]).unwrap();

        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
        assert_eq!(reader.join().unwrap().unwrap().values(), [1.0, 2.0]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

    #[test]
    fn an_array_written_in_pieces_reads_back(
        shape in prop::collection::vec(0..40u64, 0..4),
        piece in 1..99usize,
    ) {
        let values: Vec<f64> = (0..shape.iter().product()).map(|i: u64| i as f64 / 3.0).collect();
        let file = file("");

        let mut writer = NpyWriter::create(&file, &shape)?;
        values.chunks(piece).try_for_each(|piece| writer.write(piece))?;
        writer.finish()?;

        let array = read_dense(&file)?;
        prop_assert_eq!((array.shape(), array.values()), (&shape[..], &values[..]));
    }
}
